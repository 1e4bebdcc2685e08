"""Keeps an archive's lists of chats, pins and plans, in the form and place that Cursor had them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

from cursorkit.archives.writing import ArchiveWriter, Slot, create_tables
from cursorkit.errors import CursorkitError
from cursorkit.format import indexes, pins, plans
from cursorkit.format.indexes.base import Index, RowWriter
from cursorkit.format.plans import RegisteredPlan
from cursorkit.format.tables import ITEMS
from cursorkit.sources.layout import DATABASE_NAME
from cursorkit.sqlite.reader import open_without_wal
from cursorkit.sqlite.rows import Row, Scalar, text_row
from cursorkit.sqlite.writing import OwnDatabase
from cursorkit.system.copying import copy_file
from cursorkit.system.files import list_directory
from cursorkit.system.scratch import Scratch
from cursorkit.text.jsontext import BadJsonError, Json, parse_faithfully


def workspace_directory(workspace_id: str) -> str:
    return f"User/workspaceStorage/{workspace_id}"


def _index(slot: Slot) -> Index:
    return next(each for each in indexes.INDEXES if each.attribution == slot[0])


class _ListWriter:
    """What an `Index` needs in order to change itself."""

    def __init__(self, database: OwnDatabase, archive: ArchiveWriter | None = None) -> None:
        self.path, self._database, self._archive = database.path, database, archive

    def __getattr__(self, name: str) -> Any:
        return getattr(self._database, name)

    def set_index_row(self, table: str, row: Row, columns: dict[str, Scalar] | None = None) -> None:
        if self._archive:
            self._archive.put_row(table, row, indexes.owner_of(table, row.key), columns)
        else:
            self._database.put(table, row, columns)

    def drop(self, table: str, key: str) -> None:
        (self._archive.remove_row if self._archive else self._database.delete)(table, key)

    def edit_json(
        self, table: str, key: str, edit: Callable[[Json], Json], *, create: bool = False
    ) -> bool:
        row = self.get(table, key)
        try:
            if row or create:
                self.set_index_row(
                    table, text_row(key, edit(parse_faithfully(row.data()) if row else {}))
                )
        except BadJsonError as error:
            self.note_damaged(table, key, error)
        return True

    def note_damaged(self, table: str, key: str, error: BadJsonError) -> None:
        raise CursorkitError(
            f"A chat list of the archive is damaged: {error}. See `cursorkit verify`."
        )


class ArchiveLists:
    """Gathers changes, so that each list is rewritten once for many chats."""

    def __init__(self, archive: ArchiveWriter, scratch: Scratch) -> None:
        self._archive, self._scratch = archive, scratch
        self._read: dict[Slot, dict[str, Json]] = {}
        self._arriving: dict[Slot, dict[str, Json]] = defaultdict(dict)
        self._leaving: dict[Slot, set[str]] = defaultdict(set)
        self._changed_pins: set[str] = set()

    def _file(self, workspace_id: str) -> str:
        return f"{workspace_directory(workspace_id)}/{DATABASE_NAME}"

    def entry(self, slot: Slot, chat_id: str) -> Json:
        index, file = _index(slot), self._archive.root / self._file(slot[1])
        if index.chat_of(chat_id):
            return next(
                (e.header for e in index.entries(self._archive.database, only=[chat_id])), None
            )
        if slot not in self._read and index.is_global:
            self._read[slot] = {e.chat_id: e.header for e in index.entries(self._archive.database)}
        elif slot not in self._read and file.exists():
            self._read = {
                each: found
                for each, found in self._read.items()
                if not each[1] or each[1] == slot[1]
            }
            with closing((database := open_without_wal(file)).connection):
                self._read[slot] = {e.chat_id: e.header for e in index.entries(database)}
        return self._read.get(slot, {}).get(chat_id)

    def put(self, slot: Slot, chat_id: str, header: Json) -> None:
        self._arriving[slot][chat_id] = header

    def remove(self, slot: Slot, chat_id: str) -> None:
        self._leaving[slot].add(chat_id)

    def put_plan(self, plan: RegisteredPlan) -> bool:
        """Returns whether anything changed."""
        return plans.follow(_ListWriter(self._archive.database, self._archive), plan)

    @cached_property
    def _pins(self) -> dict[str, list[str]]:
        """The pinned chats by workspace id, and under "" those of the global database."""
        found = defaultdict(list, {"": pins.pinned_chats(self._archive.database)})
        for directory in list_directory(self._archive.root / workspace_directory("")):
            if (directory / DATABASE_NAME).exists():
                with closing(open_without_wal(directory / DATABASE_NAME)) as database:
                    found[directory.name] = pins.pinned_chats(database)
        return found

    def pinned_in(self, chat_id: str) -> set[str]:
        """Returns the workspaces that pin a chat here, with "" for the global database."""
        return {workspace_id for workspace_id, chats in self._pins.items() if chat_id in chats}

    def set_pins(self, chat_id: str, workspace_ids: set[str]) -> bool:
        """Returns whether anything changed."""
        changed = workspace_ids ^ self.pinned_in(chat_id)
        for workspace_id in changed:
            if workspace_id in workspace_ids:
                self._pins[workspace_id].append(chat_id)
            else:
                self._pins[workspace_id].remove(chat_id)
        self._changed_pins |= changed
        return bool(changed)

    def commit(self) -> None:
        """A chat leaves one list only once another has it."""
        for workspace_id in sorted({owner for _, owner in self._arriving} | self._changed_pins):
            with self._editing(workspace_id) as writer:
                for slot, headers in self._arriving.items():
                    if slot[1] == workspace_id:
                        _index(slot).put(writer, headers)
                if workspace_id in self._changed_pins:
                    writer.set_index_row(ITEMS, text_row(pins.PINS, self._pins[workspace_id]))
        self._archive.commit()
        for workspace_id in sorted({owner for _, owner in self._leaving}):
            with self._editing(workspace_id) as writer:
                for slot, chat_ids in self._leaving.items():
                    if slot[1] == workspace_id:
                        _index(slot).remove(writer, chat_ids)
        for gathered in (self._arriving, self._leaving, self._read, self._changed_pins):
            gathered.clear()

    @contextmanager
    def _editing(self, workspace_id: str) -> Iterator[RowWriter]:
        """A workspace's database is edited as a copy, which then takes its place."""
        if not workspace_id:
            yield _ListWriter(self._archive.database, self._archive)
            return
        present = self._archive.root / self._file(workspace_id)
        copy = self._scratch.new_path(DATABASE_NAME)
        if present.exists():
            copy_file(present, copy)
        else:
            copy.touch(mode=0o600)
        with closing(OwnDatabase(copy)) as database:
            database.run("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON")
            create_tables(database)
            yield _ListWriter(database)
        self._archive.put_file(self._file(workspace_id), copy)
        copy.unlink()
