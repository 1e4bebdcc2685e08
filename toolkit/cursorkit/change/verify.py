"""Reads the data back after a change, and fails unless it is what was planned."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from cursorkit.change.journal import Journal
from cursorkit.change.pending import Pending
from cursorkit.change.plan import Intent
from cursorkit.change.rows import read_spool
from cursorkit.change.steps import AddFile, EditRows, Move, Step, WriteFile
from cursorkit.errors import VerificationError
from cursorkit.history import families, index
from cursorkit.history.model import Attribution
from cursorkit.jsontext import try_parse
from cursorkit.reporting import Warnings
from cursorkit.storage.database import ITEMS
from cursorkit.storage.hashing import hash_file
from cursorkit.storage.layout import DATABASE_NAME, Layout
from cursorkit.storage.reader import Reader
from cursorkit.wording import some


def verify(journal: Journal, layout: Layout) -> None:
    with closing(Reader(frozen=True)) as reader:
        problems = [
            *_step_problems(journal, reader),
            *_index_problems(journal.intent, layout, reader),
        ]
    if problems:
        raise VerificationError(f"The change did not read back as planned: {some(problems)}.")


def _step_problems(journal: Journal, reader: Reader) -> Iterator[str]:
    # Later steps may have moved what an earlier one made; going backwards tells where to.
    later = Pending()
    for number, step in reversed(list(enumerate(journal.steps))):
        if isinstance(step, Move):
            target = step.target or journal.displaced(number)
            if later.locate(target) is None:
                yield f"{target} is missing"
            later.record(Move(target, step.path))
        elif isinstance(step, EditRows | WriteFile | AddFile):
            found = later.locate(step.path)
            yield from (
                _content_problems(step, found, journal, reader)
                if found
                else [f"{step.path} is missing"]
            )


def _content_problems(step: Step, path: Path, journal: Journal, reader: Reader) -> Iterator[str]:
    if isinstance(step, EditRows):
        for change in read_spool(journal.directory, step.spool, step.count):
            if not change.find(reader.open(path))[2]:
                yield f"{change.name} in {path} differs"
                return
    elif (isinstance(step, WriteFile) and path.read_bytes() != step.after) or (
        isinstance(step, AddFile) and hash_file(path) != step.sha256
    ):
        yield f"{path} differs"


def _index_problems(intent: Intent, layout: Layout, reader: Reader) -> Iterator[str]:
    """Look each chat up as a window on its workspace would."""
    expected = {chat.id: chat.workspace_id for chat in intent.chats if chat.listed}
    if not expected:
        return
    owners: dict[str, list[str | None]] = defaultdict(list)
    if layout.global_database and layout.global_database.exists():
        database = reader.open(layout.global_database)
        columns = index.workspace_columns(database)
        for entry in index.global_entries(database, Warnings()):
            if entry.chat_id in expected and entry.claim.workspace_id:
                owner: str | None = entry.claim.workspace_id
                if entry.claim.attribution is Attribution.HEADER_TABLE and intent.undoes is None:
                    owner = owner if columns.get(entry.chat_id, owner) == owner else None
                owners[entry.chat_id].append(owner)
    # An undo restores stale copies of a header too, whichever workspace they named.
    left = {m.old_id for m in intent.moves if m.old_id != m.new_id and intent.undoes is None}
    local = {
        workspace_id: _listed_locally(layout, workspace_id, reader)
        for workspace_id in {expected[chat_id] for chat_id in expected if chat_id not in owners}
    }
    for chat_id, workspace_id in expected.items():
        found = owners.get(chat_id)
        if not (found[0] == workspace_id if found else chat_id in local[workspace_id]):
            yield f"chat {chat_id} is not listed under workspace {workspace_id}"
        elif left.intersection(found or ()) - {workspace_id}:
            yield f"chat {chat_id} is still listed under its old workspace"


def _listed_locally(layout: Layout, workspace_id: str | None, reader: Reader) -> set[str]:
    storage = layout.workspace_storage
    path = storage / workspace_id / DATABASE_NAME if storage and workspace_id else None
    if path is None or not os.path.exists(path):
        return set()
    rows = (
        reader.open(path).get(ITEMS, key) for key in (families.WORKSPACE_LIST, families.CHAT_TABS)
    )
    values = [try_parse(row.value) for row in rows if row]
    readers = (index.listed_headers, index.listed_tabs)
    return {chat_id for value in values for entries in readers for chat_id, _ in entries(value)}
