"""Plans `undo`, which takes an operation back.

A chat that the operation removed returns with everything that the operation's archive holds of it.
"""

import os
from dataclasses import replace

from cursorkit.change.apply.archiving import not_in_archive
from cursorkit.change.apply.guards import require_cursor_closed
from cursorkit.change.perishable import keeping_before_advice
from cursorkit.change.plan.model import Plan, PlannedChat
from cursorkit.change.undo.planner import Reversal, choose_operation, reversing
from cursorkit.change.undo.replaced_databases import plan_undo_of_swaps, put_ruined_databases_back
from cursorkit.change.waiting import plan_cancellation
from cursorkit.chats.profile import Profile
from cursorkit.edits.adding.chats import ChatAdder, IncomingChat
from cursorkit.edits.adding.places import ImportPlaces
from cursorkit.errors import CursorkitError
from cursorkit.format.model import Conversation, Format, State
from cursorkit.sources.archive import MARKER
from cursorkit.system.files import native_path


def plan_undo(profile: Profile, operation: str | None = None, *, dry_run: bool = False) -> Plan:
    """Plans taking an operation back. The databases are read in place, so no copy needs room.

    With no `operation`, a change that is waiting for Cursor to quit is cancelled instead. A dry run
    reads as other commands do, and does not need Cursor to be closed.
    """
    if operation in (None, "waiting"):
        cancellation = plan_cancellation(profile)
        if cancellation:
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
    if swaps := plan_undo_of_swaps(profile, journal):
        return swaps
    with reversing(profile, journal) as reversal:
        archive_root = journal.intent.archive and native_path(journal.intent.archive)
        if archive_root and os.path.exists(archive_root / MARKER):
            with profile.open_other(archive_root) as archive:
                _restore_from_archive(reversal, archive)
                archive.warnings.drop_other_chats(())
        elif archive_root and reversal.changed_chats and journal.is_applied:
            raise not_in_archive(journal.intent, f"chat {min(reversal.changed_chats)}")
        plan = reversal.finish()
    put_ruined_databases_back(plan, journal)
    return plan


def _restore_from_archive(reversal: Reversal, archive: Profile) -> None:
    """Plans restoring, from the operation's archive, the parts that its journal does not record.

    A removed chat may have shared blobs, files and subagents with other chats that have gone since.
    The chat may also be back in another version, as when Cursor has gone back to a backup. The
    archived version is then imported.
    """
    builder = reversal.builder
    profile = builder.profile
    already_planned = list(builder.intent.chats)
    returning_ids = [
        chat_id for chat_id in reversal.returning_chats if chat_id in archive.catalog.conversations
    ]
    places = ImportPlaces(archive, profile, [])
    adder = ChatAdder(archive, builder, places)
    chats = archive.catalog.with_families(returning_ids).values()
    adder.look_ahead(chats, finds_absent=bool(reversal.changed_chats))
    for chat in chats:
        present = profile.catalog.conversations.get(chat.id)
        incoming = _as_incoming(places, chat, present)
        if chat.id in reversal.changed_chats:
            adder.add(incoming)
        elif chat.id in reversal.returning_chats:
            adder.add_shared_parts(incoming)
        elif chat.state is not State.DELETED and _is_gone(present):
            adder.add(incoming)
    moves = list(builder.intent.moves)
    adder.finish()
    builder.intent.moves = moves
    imported = builder.intent.chats[len(already_planned) :]
    builder.intent.chats = _merge_planned_chats(already_planned, imported)


def _as_incoming(
    places: ImportPlaces, chat: Conversation, present: Conversation | None
) -> IncomingChat:
    """Pairs an archived chat with the workspace it returns to. A command-line chat has none."""
    target = None if chat.format is Format.CLI else places.workspace_of(chat, present)
    return IncomingChat(chat, target, chat.location)


def _is_gone(present: Conversation | None) -> bool:
    """Returns True if the live version of a chat is absent, deleted, or only a transcript."""
    return present is None or present.state is State.DELETED or present.format is Format.TRANSCRIPT


def _merge_planned_chats(
    already_planned: list[PlannedChat], imported: list[PlannedChat]
) -> list[PlannedChat]:
    """Lists each chat once, preferring the undo's own entry to the one that its import added."""
    chats = {chat.id: replace(chat, arrival=None) for chat in imported}
    chats.update({chat.id: chat for chat in already_planned})
    return list(chats.values())
