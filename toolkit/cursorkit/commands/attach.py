"""Gives chats to a workspace. No file path in them changes."""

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
    """Work out how to give chats, by id or prefix, to the workspace of `to`. Subagents follow."""
    require_writable(profile.layout)
    chats = [chats] if isinstance(chats, str) else chats
    arguments = [*chats, "--to", absolute_argument(to)]
    if resumption := plan_resumption(profile, "attach", arguments):
        return resumption
    catalog = profile.catalog
    named = [catalog.find_chat(text) for text in chats]
    for chat in named:
        if obstacle := obstacle_to_attaching(chat):
            raise CursorkitError(f"Chat {chat.id} can't be attached: {obstacle}")
    builder = PlanBuilder(profile, Intent("attach", arguments))
    attach_chats(builder, named, Destinations(catalog, profile.warnings).require(os.fspath(to)))
    return builder.finish()
