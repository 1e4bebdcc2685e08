"""Checks that a write loses no part of any chat: on the plan, and again on the written data.

It works from the steps, so it also covers the chats that a plan touches without saying so.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from cursorkit.change.plan.model import (
    ExpectedListings,
    Intent,
    PlannedChat,
    Removal,
    RequiredParts,
)
from cursorkit.change.plan.steps import Step
from cursorkit.change.plan.views import PlannedData, PresentData, index_versions
from cursorkit.chats.listing import Listing, chats_in, indexes_in, pinned_or_planned, read_listings
from cursorkit.chats.references import RowCitations, SharedParts, still_cited
from cursorkit.errors import ChatLossError, UnreadableError
from cursorkit.format import keys
from cursorkit.format.blobs.cited_files import (
    CitedFile,
    CitedFiles,
    directories_of,
    file_at,
    folder_kind,
    is_other_version,
)
from cursorkit.format.indexes.workspaces import is_plain_id
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Format
from cursorkit.format.stores import chat_of_file
from cursorkit.reporting import Progress, Warnings, no_progress
from cursorkit.sources.layout import DATABASE_NAME, Layout
from cursorkit.sqlite.reader import DatabaseReader
from cursorkit.system import disk
from cursorkit.text.wording import first_few


def lost_shared_parts(
    layout: Layout, planned: PlannedData, progress: Progress, known: RowCitations | None
) -> Iterator[str]:
    """Names each blob, file text, image, plan or canvas that would go while a chat cites it."""
    removed = filter(None, (file_at(layout, path) for path in planned.removed_files))
    files = (file for file in removed if not is_other_version(file.name))
    candidates = SharedParts(
        planned.removed_shared_rows.get(layout.global_database or Path(), set()),
        {file for file in files if not _has_equal_file_elsewhere(layout, planned, file)},
    )
    leaving, arriving = planned.leaving_rows, planned.arriving_rows()
    lost = still_cited(layout, planned.reader, candidates, leaving, arriving, progress, known)
    for key in sorted(lost.rows):
        what = "a piece of agent memory" if keys.is_shared(key) else "a file's text"
        yield f"a row that stays has come to cite {what} that was to go ({key})"
    for file in sorted(lost.files):
        yield f"a chat that stays links to {file.path}, which would go"


def _has_equal_file_elsewhere(layout: Layout, planned: PlannedData, file: CitedFile) -> bool:
    """Returns True if an equal file stays in another folder, as when workspaces are merged."""
    for folder in CitedFiles(layout, Warnings()).folders():
        if folder_kind(folder) != folder_kind(file.folder):
            continue
        for other in (directory / file.name for directory in directories_of(layout, folder)):
            is_left = other != file.path and os.path.isfile(other) and planned.exists(other)
            if is_left and os.path.isfile(file.path) and disk.has_same_content(other, file.path):
                return True
    return False


def unplanned_parts(layout: Layout, planned: PlannedData, required: RequiredParts) -> Iterator[str]:
    """Names each part of an arriving chat that the steps would not put in place."""
    database = layout.global_database or Path()
    staying = required.rows - planned.added_shared_rows.get(database, set())
    removed = staying & planned.removed_shared_rows.get(database, set())
    absent = [*sorted(removed), *_absent_rows(layout, planned.reader, staying)]
    absent += [str(path) for path in sorted(required.files) if not planned.exists(path)]
    return (f"a chat would come without {name}" for name in absent)


def absent_parts(layout: Layout, reader: DatabaseReader, required: RequiredParts) -> Iterator[str]:
    """Names each part of an arrived chat that is not there."""
    absent = list(_absent_rows(layout, reader, required.rows))
    absent += [str(path) for path in sorted(required.files) if not os.path.exists(path)]
    return (f"{name} is missing" for name in absent)


def _absent_rows(layout: Layout, reader: DatabaseReader, wanted: set[str]) -> Iterator[str]:
    """Yields those of the keys that the global database has no value for."""
    path = layout.global_database
    database = reader.open(path) if wanted and path and os.path.exists(path) else None
    for key in sorted(wanted):
        if database is None or database.size_of(DISK_KV, key) is None:
            yield key


def check_conservation(
    layout: Layout,
    reader: DatabaseReader,
    intent: Intent,
    steps: Iterable[Step],
    spool: Path,
    required: RequiredParts,
    *,
    is_resumed: bool = False,
    progress: Progress = no_progress,
    citations: RowCitations | None = None,
) -> ExpectedListings:
    """Works out where the steps would leave each chat, and returns that to verify later.

    Raises `ChatLossError` if a chat would lose a part, or end up elsewhere than `intent` states.
    `citations` are what the rows cite, if the planner has read them all.
    """
    with closing(PlannedData(reader, steps, spool, is_resumed)) as planned:
        return _check_planned(layout, intent, planned, required, is_resumed, progress, citations)


def _check_planned(
    layout: Layout,
    intent: Intent,
    planned: PlannedData,
    required: RequiredParts,
    is_resumed: bool,
    progress: Progress,
    citations: RowCitations | None,
) -> ExpectedListings:
    """Compares the data as it is with a view of it as planned, for `check_conservation`."""
    present = PresentData(planned.reader)
    databases = _databases_to_check(layout, intent, planned)
    chat_ids = {chat.id for chat in intent.chats} | _touched_chats(
        layout, present, planned, databases
    )
    before, after = (
        read_listings(layout, view, databases, chat_ids) for view in (present, planned)
    )
    if is_resumed:  # the user may have deleted a chat meanwhile
        intent.chats[:] = [
            chat
            for chat in intent.chats
            if chat.removes or not chat.was_listed or before[chat.id].is_present
        ]
    stated = {chat.id: chat for chat in intent.chats}
    moved = defaultdict(set)
    for move in intent.moves:
        moved[move.old_id].add(move.new_id)
    lost_rows = _lost_rows(layout, planned)
    problems = []
    for chat_id in sorted({*chat_ids, *before}):
        chat = stated.get(chat_id) or PlannedChat(chat_id, None, None, None, listed=False)
        allowed = {*intent.also_listed.get(chat_id, ())}
        # An entry that the plan says nothing of may only go where its workspace goes.
        carried = {new for old in before[chat_id].workspaces for new in moved[old]}
        found = _listing_problems(chat, before[chat_id], after[chat_id], allowed, carried)
        losses = _losses(chat, before[chat_id], after[chat_id], lost_rows.get(chat_id))
        if problem := next(chain(found, losses), None):
            problems.append(f"chat {chat.name} would {problem}")
    problems = problems or [
        *lost_shared_parts(layout, planned, progress, citations),
        *unplanned_parts(layout, planned, required),
    ]
    if problems:
        raise ChatLossError(f"This can't be done safely: {first_few(problems)}.")
    intent.chats[:] = [
        replace(
            chat,
            messages=_message_count(after[chat.id]),
            missing_messages=after[chat.id].absent_messages,
            was_listed=bool(before[chat.id].workspaces),
        )
        for chat in intent.chats
    ]
    listings = {chat_id: after[chat_id] for chat_id in {*chat_ids, *before}}
    return ExpectedListings(databases, listings, required)


def _lost_rows(layout: Layout, planned: PlannedData) -> dict[str, str]:
    """Returns the chats that would have fewer rows in the global database, each with a family."""
    gains = planned.rows_gained[layout.global_database or Path()]
    return {chat_id: family for (chat_id, family), gain in gains.items() if gain < 0}


def _message_count(listing: Listing) -> int:
    """Returns a chat's messages in the editor or in its command-line store, whichever is more."""
    return max(listing.messages, listing.files[Format.CLI])


def _databases_to_check(layout: Layout, intent: Intent, planned: PlannedData) -> list[Path]:
    """Returns the global database, any that a step touches, and the chats' workspaces'."""
    found = {path for path in planned.paths if path.name == DATABASE_NAME}
    if layout.global_database:
        found.add(layout.global_database)
    if storage := layout.workspace_storage:
        named = {
            workspace_id
            for chat in intent.chats
            for workspace_id in (chat.old_workspace_id, chat.workspace_id)
        }
        named |= {path.name for path in planned.paths if path.parent == storage}
        found |= {storage / name / DATABASE_NAME for name in named if name and is_plain_id(name)}
    return sorted(path for path in found if _is_in_use(path) and _is_readable(planned, path))


def _is_in_use(database: Path) -> bool:
    """Returns False for a database that was set aside into a journal, which Cursor can't read."""
    return database.parent.parent.name != "displaced"


def _is_readable(planned: PlannedData, database: Path) -> bool:
    """Returns whether a database can be opened. Cursor lists nothing from one that can't."""
    with suppress(UnreadableError):
        PresentData(planned.reader).database(database)
        return True
    return False


def _touched_chats(
    layout: Layout, present: PresentData, planned: PlannedData, databases: list[Path]
) -> set[str]:
    """Returns the ids of all chats whose rows, files, entries, pins or plans the steps change."""
    chat_ids = planned.owners | set(
        filter(None, (chat_of_file(layout, path) for path in planned.paths))
    )
    for path in databases:
        rows_before, rows_after = present.rows(path), planned.rows(path)
        had = pinned_or_planned(rows_before) if rows_before else set()
        has = pinned_or_planned(rows_after) if rows_after else set()
        chat_ids |= {chat_id for chat_id, _ in had - has}
        if path != layout.global_database:
            for rows in filter(None, (rows_before, rows_after)):
                chat_ids |= chats_in(layout, rows)
            continue
        versions = index_versions(path, planned.index_changes[path])
        for index in indexes_in(layout, path):
            old, new = (
                {entry.chat_id: entry for entry in index.entries(rows)} for rows in versions
            )
            chat_ids |= {
                chat_id for chat_id in {*old, *new} if old.get(chat_id) != new.get(chat_id)
            }
    return chat_ids


def _listing_problems(
    chat: PlannedChat, before: Listing, after: Listing, allowed: set[str], carried: set[str]
) -> Iterator[str]:
    """Names each way in which a chat would not be listed where the plan states.

    `allowed` are other places that may list it, as they once did. `carried` are the places that its
    workspaces move to.
    """
    if chat.removes is Removal.CHAT:
        if after.workspaces - after.tombstones or chat.old_cli_folder in after.cli_folders:
            yield "still be listed"
        return
    if chat.listed and chat.workspace_id not in after.workspaces:
        yield f"not be listed under workspace {chat.workspace_id}"
    if before.workspaces and not after.workspaces and chat.removes is None:
        yield "be listed nowhere"
    others = after.workspaces - allowed - {chat.workspace_id}
    if chat.listed and chat.old_workspace_id in others:
        yield "still be listed under its old workspace"
    if len(after.workspaces - allowed) > max(len(before.workspaces), 1):
        yield "be listed under two workspaces"
    if others - before.workspaces - carried:
        yield "go to a workspace that the plan does not name"
    if after.repeats > before.repeats:
        yield "be listed twice"
    if chat.cli_folder and chat.cli_folder not in after.cli_folders:
        yield "not be among the command-line chats of its folder"
    if chat.old_cli_folder in after.cli_folders - allowed - {chat.cli_folder}:
        yield "still be among the command-line chats of its old folder"
    if len(after.cli_folders - allowed) > max(len(before.cli_folders), 1):
        yield "be among the command-line chats of two folders"
    if after.cli_folders - before.cli_folders - allowed - {chat.cli_folder}:
        yield "be among the command-line chats of a folder that the plan does not name"


def _losses(
    chat: PlannedChat, before: Listing, after: Listing, lost_family: str | None
) -> Iterator[str]:
    """Names what a chat would lose, unless the preview says that it does."""
    if chat.removes in (Removal.CHAT, Removal.ADDITIONS):
        return
    if _has_less_content(after, before) or _message_count(after) < chat.messages:
        yield "lose messages"
    if not (before.workspaces - before.tombstones or before.cli_folders or before.messages):
        return  # rows, a pin or a plan can outlive their chat
    if lost_family:
        yield f"lose one of its {lost_family} rows"
    if part := _lost_part(before, after):
        yield f"lose {part}"


def _lost_part(before: Listing, after: Listing) -> str | None:
    """Names the draft, plan or pin that a chat has lost between two listings, if any.

    A pin counts only in the list of the window that shows the chat.
    """
    if not all(any(old in new for new in after.drafts) for old in before.drafts):
        return "its unsent draft"
    if not before.plans <= after.plans:
        return "a plan"
    is_unpinned_at_home = before.pins & before.workspaces and not after.pins & after.workspaces
    if (before.pins and not after.pins) or (is_unpinned_at_home and after.workspaces):
        return "its pin"
    return None


def _has_less_content(after: Listing, before: Listing) -> bool:
    """Returns True if a chat has fewer messages or files in `after` than in `before`."""
    return (
        after.messages < before.messages
        or after.listed_messages < before.listed_messages
        or not before.files <= after.files
        or not before.held <= after.held
        or (bool(before.cli_folders) and not after.cli_folders)
    )


def outcome_problems(
    layout: Layout, reader: DatabaseReader, outcome: ExpectedListings
) -> Iterator[str]:
    """Looks each chat up after the write, as Cursor would, and names what is not as planned."""
    found = read_listings(layout, PresentData(reader), outcome.databases, outcome.listings)
    for chat_id, expected in outcome.listings.items():
        now = found[chat_id]
        if (now.workspaces, now.cli_folders) != (expected.workspaces, expected.cli_folders):
            places = first_few(sorted(now.workspaces | now.cli_folders)) or "nothing"
            yield f"chat {chat_id} is listed under {places}"
        elif now.repeats > expected.repeats or _has_less_content(now, expected):
            yield f"chat {chat_id} is not whole"
        elif part := _lost_part(expected, now):
            yield f"chat {chat_id} lacks {part}"
    yield from absent_parts(layout, reader, outcome.required)
