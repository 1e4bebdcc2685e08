"""Plans `attach`, which assigns chats to a workspace. No file path in the chats changes."""

import os
from collections.abc import Sequence

from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.plan.builder import PlanBuilder, require_writable
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.chats.profile import Profile
from cursorkit.edits.arguments import absolute_argument
from cursorkit.edits.attaching import attach_chats, obstacle_to_attaching
from cursorkit.edits.destination import Destinations
from cursorkit.errors import CursorkitError


def plan_attachment(profile: Profile, chats: Sequence[str], to: str | os.PathLike[str]) -> Plan:
    """Plans assigning chats, named by id or title, to the workspace of `to`.

    Their subagents go with them.
    """
    require_writable(profile.layout)
    chats = [chats] if isinstance(chats, str) else chats
    arguments = [*chats, "--to", absolute_argument(to)]
    if resumption := plan_resumption(profile, "attach", arguments):
        return resumption
    catalog = profile.catalog
    named_chats = [catalog.find_chat(name) for name in chats]
    for chat in named_chats:
        if obstacle := obstacle_to_attaching(chat):
            raise CursorkitError(f"Chat {chat.id} can't be attached: {obstacle}")
    builder = PlanBuilder(profile, Intent("attach", arguments))
    target = Destinations(catalog, profile.warnings).require(os.fspath(to))
    attach_chats(builder, named_chats, target)
    return builder.finish()
