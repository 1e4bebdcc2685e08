"""Reads where each chat of an operation was listed before it and after it, and is listed now."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from cursorkit.change.journal import Journal
from cursorkit.change.rows import read_spool
from cursorkit.change.steps import EditRows, Move
from cursorkit.change.views import index_versions
from cursorkit.chats.listing import indexes_in, workspace_id_of
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.model import Source
from cursorkit.format.workspaces import is_plain_id
from cursorkit.sources.layout import DATABASE_NAME
from cursorkit.sqlite.rows import Rows

Slot = tuple[Path, Index]
"""One index of one database."""


@dataclass
class Entries:
    """A chat's entries as the operation found them, as it meant to leave them, and now."""

    before: dict[Slot, Entry] = field(default_factory=dict)
    after: dict[Slot, Entry] = field(default_factory=dict)
    now: dict[Slot, Entry] = field(default_factory=dict)
    expected: set[Slot] = field(default_factory=set)
    """Where it should be listed, going by how far the operation got."""

    @property
    def is_used_since(self) -> bool:
        return any(
            entry not in (self.after[slot], self.before.get(slot))
            for slot, entry in self.now.items()
            if slot in self.after
        )

    def arrival(self, home: Slot) -> Slot | None:
        """Where the entry that left `home` was put."""
        return next((slot for slot in self.after if slot[1] is home[1]), None)


class EntryHistory:
    def __init__(self, profile: Profile, journal: Journal) -> None:
        self._layout, self._open, self._journal = profile.layout, profile.reader.open, journal
        self.entries: dict[str, Entries] = defaultdict(Entries)
        self.homes: set[Path] = set()
        """The databases that entries left."""
        self._read_journal()
        stated = (chat.id for chat in journal.intent.chats)
        changed = (name for name, each in self.entries.items() if each.before != each.after)
        self.chat_ids = list(dict.fromkeys(chain(stated, changed)))
        self._read_present(set(self.chat_ids))

    def _slots(
        self, path: Path, rows: Rows, only: set[str] | None = None
    ) -> list[tuple[Slot, Entry]]:
        workspace_id = workspace_id_of(self._layout, path)
        is_read = workspace_id or path == self._layout.global_database
        found = indexes_in(self._layout, path) if is_read else []
        # Without its source, an entry is the same wherever its database lies.
        return [
            ((path, i), entry._replace(source=Source(path)))
            for i in found
            for entry in i.entries(rows, workspace_id, only)
        ]

    def _read_journal(self) -> None:
        journal = self._journal
        for number, step in enumerate(journal.steps):
            sides: list[list[tuple[Slot, Entry]]] = [[], []]
            if isinstance(step, EditRows):
                changes = read_spool(journal.directory, step.spool, step.count)
                sides = [
                    self._slots(step.path, each) for each in index_versions(step.path, changes)
                ]
            elif isinstance(step, Move) and step.path.parent == self._layout.workspace_storage:
                places = (each / DATABASE_NAME for each in (journal.displaced(number), step.path))
                if found := next(filter(os.path.exists, places), None):
                    sides[0] = self._slots(step.path / DATABASE_NAME, self._open(found))
            for slot, entry in reversed(sides[0]):
                self.entries[entry.chat_id].before[slot] = entry
            for slot, entry in reversed(sides[1]):
                self.entries[entry.chat_id].after[slot] = entry
            old, new = ({(slot, entry.chat_id) for slot, entry in side} for side in sides)
            self.homes |= {path for (path, _), _ in old - new}
            done = journal.steps_done
            for slot, chat_id in new if number < done else old if number > done else old & new:
                self.entries[chat_id].expected.add(slot)
        storage = self._layout.workspace_storage
        for chat in journal.intent.chats if journal.is_applied and storage else ():
            entries = self.entries[chat.id]
            if storage and chat.workspace_id and not entries.after:  # it was listed there already
                database = storage / chat.workspace_id / DATABASE_NAME
                entries.expected |= {(database, index) for _, index in entries.before}

    def _read_present(self, chat_ids: set[str]) -> None:
        paths = {path for each in self.entries.values() for path, _ in (*each.before, *each.after)}
        touched = set(paths)
        if storage := self._layout.workspace_storage:
            named = {
                w for c in self._journal.intent.chats for w in (c.old_workspace_id, c.workspace_id)
            }
            paths |= {
                storage / name / DATABASE_NAME for name in named if name and is_plain_id(name)
            }
        for path in sorted(filter(None, {*paths, self._layout.global_database})):
            try:
                found = self._slots(path, self._open(path), chat_ids) if path.exists() else []
            except UnreadableError:
                if path in touched or path == self._layout.global_database:
                    raise
                continue  # Cursor lists nothing from it either
            for slot, entry in reversed(found):
                self.entries[entry.chat_id].now[slot] = entry
