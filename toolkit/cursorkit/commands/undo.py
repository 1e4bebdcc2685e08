"""`undo`: takes an operation back. A removed chat returns with all that the archive holds."""

import os
from dataclasses import replace

from cursorkit.change.apply.archiving import not_in_archive
from cursorkit.change.apply.guards import require_cursor_closed
from cursorkit.change.perishable import keeping_before_advice
from cursorkit.change.plan.model import Plan, PlannedChat
from cursorkit.change.undo.planner import Reversal, choose_operation, reversing
from cursorkit.change.waiting import plan_cancellation
from cursorkit.chats.profile import Profile
from cursorkit.edits.adding.chats import ChatAdder, IncomingChat
from cursorkit.edits.adding.places import ImportPlaces
from cursorkit.errors import CursorkitError
from cursorkit.format.model import Conversation, Format, State
from cursorkit.sources.archive import MARKER
from cursorkit.system.files import native_path


def plan_undo(profile: Profile, operation: str | None = None, *, dry_run: bool = False) -> Plan:
    """Work out how to take an operation back. It reads in place, so it needs no room for a copy.

    With no `operation`, a change that is waiting for Cursor to quit is cancelled instead.
    """
    if operation in (None, "waiting") and (cancellation := plan_cancellation(profile)):
        return cancellation
    journal = choose_operation(profile.layout, operation)
    if journal.is_applied and journal.is_readable and journal.intent.is_final:
        raise CursorkitError(
            f"Operation {journal.id} kept no archive, so it can't be undone. To undo an earlier "
            f"one, give its number; see: {profile.layout.command('log')}"
        )
    if not dry_run:
        with keeping_before_advice(profile):
            require_cursor_closed(profile.layout)
    profile.forget()
    if not dry_run:
        profile.reader.read_in_place()
    with reversing(profile, journal) as reversal:
        root = journal.intent.archive and native_path(journal.intent.archive)
        if root and os.path.exists(root / MARKER):
            with profile.open_other(root) as archive:
                _complete(reversal, archive)
                archive.warnings.drop_other_chats(())
        elif root and reversal.changed_chats and journal.is_applied:
            raise not_in_archive(journal.intent, f"chat {min(reversal.changed_chats)}")
        return reversal.finish()


def _complete(reversal: Reversal, archive: Profile) -> None:
    """Adds what the journal does not know of.

    A chat may have shared blobs, files and subagents with others that have gone since. It may also
    be back in another version, as when Cursor has gone back to a backup, and is then imported.
    """
    builder, profile = reversal.builder, reversal.builder.profile
    stated = list(builder.intent.chats)
    returning = [name for name in reversal.returning_chats if name in archive.catalog.conversations]
    places = ImportPlaces(archive, profile, [])
    adder = ChatAdder(archive, builder, places)
    for chat in archive.catalog.with_families(returning).values():
        present = profile.catalog.conversations.get(chat.id)
        incoming = _incoming(places, chat, present)
        if chat.id in reversal.changed_chats:
            adder.add(incoming)
        elif chat.id in reversal.returning_chats:
            adder.add_shared_parts(incoming)
        elif chat.state is not State.DELETED and _is_gone(present):
            adder.add(incoming)
    moves = list(builder.intent.moves)
    adder.finish()
    builder.intent.moves = moves
    builder.intent.chats = _each_once(stated, builder.intent.chats[len(stated) :])


def _incoming(
    places: ImportPlaces, chat: Conversation, present: Conversation | None
) -> IncomingChat:
    target = None if chat.format is Format.CLI else places.workspace_of(chat, present)
    return IncomingChat(chat, target, chat.location)


def _is_gone(present: Conversation | None) -> bool:
    return present is None or present.state is State.DELETED or present.format is Format.TRANSCRIPT


def _each_once(stated: list[PlannedChat], imported: list[PlannedChat]) -> list[PlannedChat]:
    chats = {chat.id: replace(chat, arrival=None) for chat in imported}
    return list((chats | {chat.id: chat for chat in stated}).values())
