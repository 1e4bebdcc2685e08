"""Gives two views of the data: as it is, and as a plan's steps would leave it."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from cursorkit.change.apply.live_database import write_to_copy
from cursorkit.change.apply.resuming import remaining_change
from cursorkit.change.plan.pending import PlannedFilesystem
from cursorkit.change.plan.rows import RowChange, RowValue, apply_delta
from cursorkit.change.plan.spool import (
    PAYLOAD,
    NewValues,
    pack_change,
    read_spool,
    read_with_values,
    unpack_change,
)
from cursorkit.change.plan.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    Move,
    RemoveFile,
    ReplaceDatabase,
    Step,
    WriteArchive,
    WriteFile,
)
from cursorkit.chats import listing
from cursorkit.format import keys
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import DATABASE_NAME
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.reader import DatabaseReader
from cursorkit.sqlite.rows import Row, Rows, Scalar
from cursorkit.sqlite.writing import copy_of
from cursorkit.system.copying import copy_file
from cursorkit.system.files import SIDECARS, files_in, list_directory, sidecar
from cursorkit.text.jsontext import to_text


class PresentData:
    """Gives the files and rows as they are on disk now."""

    def __init__(self, reader: DatabaseReader) -> None:
        self.reader = reader

    def list_directory(self, path: Path) -> list[Path]:
        """Returns the entries of a directory, or none if it can't be read."""
        return list_directory(path, Warnings())

    def size(self, path: Path) -> int:
        """Returns a file's size in bytes, or 0 if there is no such file."""
        return os.path.getsize(path) if os.path.isfile(path) else 0

    def database(self, path: Path) -> Database | None:
        """Opens the database at a path for reading, or returns None if there is none."""
        return self.reader.open(path) if os.path.exists(path) else None

    def rows(self, path: Path) -> Rows | None:
        """Returns a reader of the rows in the database at a path, or None if there is none."""
        return self.database(path)


class ChangedRows:
    """Lays planned rows over those of a database, if any. Values are read when asked for."""

    def __init__(self, path: Path, open_base: Callable[[], Database] | None = None) -> None:
        self.path = path
        self.counts: Counter[tuple[str, str]] = Counter()
        """How many rows each table gains under a prefix."""
        self._open_base = open_base
        self._rows: dict[str, dict[str, tuple[RowValue, Callable[[], bytes | None]] | None]] = (
            defaultdict(dict)
        )
        self._by_prefix: dict[tuple[str, str], set[str]] = defaultdict(set)

    def set(
        self,
        table: str,
        key: str,
        version: RowValue | None,
        read: Callable[[], bytes | None] | None = None,
    ) -> None:
        """Plans a row's new value, which `read` gives if `version` lacks it.

        None removes the row.
        """
        self._rows[table][key] = (version, read or (lambda: version.value)) if version else None
        for prefix in ("", key[: key.find(":") + 1], key[: key.rfind(":") + 1]):
            self._by_prefix[table, prefix].add(key)

    def has(self, table: str) -> bool:
        """Returns True if a table exists, or the plan puts rows into it."""
        return bool(self._rows[table]) or bool(self._open_base and self._open_base().has(table))

    def get(self, table: str, key: str) -> Row | None:
        """Returns a row as the plan would leave it, or None if it would be absent."""
        if key not in self._rows[table]:
            return self._open_base().get(table, key) if self._open_base else None
        if (changed := self._rows[table][key]) is None:
            return None
        value = changed[1]()
        return Row(key, changed[0].storage, len(value or b""), value)

    def keys(self, table: str, prefix: str = "") -> Iterator[str]:
        """Yields the planned keys under a prefix, which ends at a key's first or last colon."""
        stored = self._open_base().keys(table, prefix) if self._open_base else ()
        yield from (key for key in stored if key not in self._rows[table])
        yield from filter(self._rows[table].get, sorted(self._by_prefix[table, prefix]))

    def scan(self, table: str) -> Iterator[Row]:
        """Yields every row of a table as the plan would leave it."""
        return filter(None, (self.get(table, key) for key in self.keys(table)))

    def count(self, table: str, prefix: str) -> int:
        """Counts the rows that the plan would leave under a key prefix."""
        stored = self._open_base().count(table, prefix) if self._open_base else 0
        return stored + self.counts[table, prefix]

    def columns(self, table: str, key: str, names: Sequence[str]) -> dict[str, Scalar]:
        """Returns the named columns of a row as the plan would leave them."""
        stored = self._open_base().columns(table, key, names) if self._open_base else {}
        changed = self._rows[table].get(key)
        planned = changed[0].columns if changed else {}
        return stored | {name: planned[name] for name in names if name in planned}


def index_versions(path: Path, changes: Iterable[RowChange]) -> tuple[ChangedRows, ChangedRows]:
    """Returns the lists of chats that some changes touch, as they were and as they become."""
    before, after = ChangedRows(path), ChangedRows(path)
    for change in changes:
        if listing.lists_chats(change.table, to_text(change.key)) and change.delta is None:
            before.set(change.table, to_text(change.key), change.before)
            after.set(change.table, to_text(change.key), change.after)
    return before, after


class PlannedData(PresentData):
    """Gives the data as some steps would leave it, as far as it says what chats there are."""

    def __init__(
        self, reader: DatabaseReader, steps: Iterable[Step], spool: Path, is_resumed: bool
    ):
        super().__init__(reader)
        self.owners: set[str] = set()
        """The chats that own a changed row."""
        self.index_changes: dict[Path, list[RowChange]] = defaultdict(list)
        self.paths: set[Path] = set()
        """Every file and directory that a step makes, moves or changes."""
        self.removed_files: set[Path] = set()
        """The files that are deleted, or set aside into the journal."""
        self.rows_gained: dict[Path, Counter[tuple[str, str]]] = defaultdict(Counter)
        """By database, then by chat and family, how many rows come less how many go."""
        self.leaving_rows: dict[tuple[Path, str], set[str]] = defaultdict(set)
        """By database and table, the rows that go, or that cite other things afterwards."""
        self.removed_shared_rows: dict[Path, set[str]] = defaultdict(set)
        self.added_shared_rows: dict[Path, set[str]] = defaultdict(set)
        """These two are, by database, the keys of rows that chats besides an owner may cite."""
        self._spool, self._is_resumed = spool, is_resumed
        self._values: dict[str, NewValues] = {}
        self._files = PlannedFilesystem()
        self._made: dict[Path, Step] = {}
        self._changed: dict[Path, ChangedRows] = {}
        self._arriving: dict[Path, set[Path]] = defaultdict(set)
        self._row_steps: dict[Path, list[EditRows]] = defaultdict(list)
        for step in steps:
            self._take_step(step)

    def _take_step(self, step: Step) -> None:
        """Applies one step to this view."""
        if isinstance(step, WriteArchive | ReplaceDatabase):  # the reader has the new file already
            return
        if isinstance(step, RemoveFile) or (isinstance(step, Move) and step.target is None):
            self._note_removal(step.path)
        if isinstance(step, EditRows):
            self._take_rows(step)
        else:
            self._files.record(step)
        if isinstance(step, WriteFile | AddFile | CreateDatabase):
            self._made[step.path] = step
        for path in filter(None, (step.path, step.target if isinstance(step, Move) else None)):
            self.paths.add(path)
            while path != path.parent and path not in self._arriving[path.parent]:
                self._arriving[path.parent].add(path)
                path = path.parent

    def _note_removal(self, path: Path) -> None:
        """Records the files that go when a file or a folder is removed or set aside."""
        found = self._files.locate(path)
        files = [path / name for name in files_in(found)] if found and found.is_dir() else [path]
        self.removed_files.update(filter(self._files.locate, files))

    def exists(self, path: Path) -> bool:
        """Returns True if a file or folder would be at a path after the plan's steps."""
        return self._files.exists(path)

    def _take_rows(self, step: EditRows) -> None:
        """Applies a step's row changes to this view."""
        found = self._files.locate(step.path)
        open_base = partial(self.reader.open, found) if found else None
        self._row_steps[step.path].append(step)
        path = found or step.path
        rows = self._changed.setdefault(path, ChangedRows(step.path, open_base))
        offset = 0
        for planned in read_spool(self._spool, step):
            start = offset
            change = None if planned.is_guard else planned
            offset += (planned.after and planned.after.payload_size) or 0
            if change and self._is_resumed and open_base:
                change = remaining_change(change, open_base(), is_resumed=True)[1]
            if change is None:
                continue
            key = sys.intern(to_text(change.key))  # the planner's sets may hold it already
            if owner := change.owner:
                self.owners.add(owner)
            if change.delta is None:  # a delta changes only links
                self._note_coming_and_going(path, change, key, owner)
            if keys.BLOB.has(key):
                continue
            if keys.MESSAGE.has(key):
                self._count_message(rows, change)
                continue
            if listing.lists_chats(change.table, key):
                self.index_changes[step.path].append(change)
            if listing.counts_for_listing(change.table, key):
                read = self._value_reader(step, change, start, open_base)
                rows.set(change.table, key, None)
                rows.set(change.table, to_text(change.new_key or change.key), change.after, read)

    def _note_coming_and_going(
        self, path: Path, change: RowChange, key: str, owner: str | None
    ) -> None:
        """Records that a row is added, replaced or removed, for the checks of a chat's parts."""
        was_there = change.before is not None and change.before.storage != "null"
        is_there = change.after is not None and change.after.storage != "null"
        if was_there:
            self.leaving_rows[path, change.table].add(key)
        is_shared = keys.is_shared(key) or (keys.ORIGINAL_FILE.has(key) and change.chat)
        if is_shared and is_there:
            self.added_shared_rows[path].add(key)
        elif is_shared and was_there:
            self.removed_shared_rows[path].add(key)
        if owner and not (change.is_in_index or keys.is_cache(key)):
            self.rows_gained[path][owner, keys.family_name(key)] += int(is_there) - int(was_there)

    def arriving_rows(self) -> Iterator[tuple[str, Row]]:
        """Yields each row that is added or replaced in an editor's database, with its table."""
        for path, steps in self._row_steps.items():
            if path.name != DATABASE_NAME:
                continue
            for step in steps:
                for change in read_with_values(self._spool, step):
                    if change.after and (value := change.after.value) is not None:
                        key = to_text(change.new_key or change.key)
                        yield change.table, Row(key, change.after.storage, len(value), value)

    @staticmethod
    def _count_message(rows: ChangedRows, change: RowChange) -> None:
        """Updates a chat's count of message rows for one change."""
        sides = ((change.key, change.before, -1), (change.new_key or change.key, change.after, 1))
        for key, version, sign in sides:
            if version and version.storage != "null":
                prefix = keys.MESSAGE.under(keys.parse(to_text(key)).owner_id)
                if to_text(key).startswith(prefix):
                    rows.counts[change.table, prefix] += sign

    def _value_reader(
        self,
        step: EditRows,
        change: RowChange,
        offset: int,
        open_base: Callable[[], Database] | None,
    ) -> Callable[[], bytes | None] | None:
        """Returns a function that reads a changed row's new value, unless the change holds it."""
        is_kept_apart = change.after is not None and change.after.is_kept_apart
        if not is_kept_apart and change.delta is None:
            return None
        packed = pack_change(change)  # the delta of a record has an entry for each of its links

        def read() -> bytes | None:
            """Reads the row's new value from where it is kept, or makes it with the delta."""
            kept = unpack_change(packed)
            if kept.after and kept.after.is_kept_apart:
                return self._new_values(step).read(kept, kept.after, offset)
            row = open_base().get(kept.table, to_text(kept.key)) if open_base else None
            return row and row.value and apply_delta(row.value, kept.delta or [])

        return read

    def _new_values(self, step: EditRows) -> NewValues:
        """Returns the reader of a step's new values, which stays open until `close`."""
        if step.spool not in self._values:
            self.close()  # a plan may have more steps than a process may have open files
            self._values[step.spool] = NewValues(self._spool, step)
        return self._values[step.spool]

    def close(self) -> None:
        """Closes the files that new values were read from."""
        while self._values:
            self._values.popitem()[1].close()

    def list_directory(self, path: Path) -> list[Path]:
        """Returns the entries that a directory would have after the plan's steps."""
        found = self._files.locate(path)
        names = {entry.name for entry in super().list_directory(found)} if found else set()
        if path not in self._arriving:
            return [path / name for name in sorted(names)]
        named = self._arriving[path]
        entries = sorted(named | {path / name for name in names})
        return [entry for entry in entries if entry not in named or self._files.exists(entry)]

    def _content_source(self, path: Path) -> Path | None:
        """Returns the file that now holds what will be at a path."""
        if isinstance(step := self._made.get(path), AddFile):
            return self._spool / PAYLOAD / step.payload
        return self._files.locate(path)

    def size(self, path: Path) -> int:
        """Returns the size that a file would have after the plan's steps, or 0 if it is absent."""
        if isinstance(step := self._made.get(path), WriteFile):
            return len(step.after)
        origin = self._content_source(path)
        return super().size(origin) if origin else 0

    def database(self, path: Path) -> Database | None:
        """Opens a small database as the steps would leave it, making a changed copy if need be."""
        origin = self._content_source(path)
        beside = {end: self._content_source(sidecar(path, end)) for end in SIDECARS}
        if origin and any(file and file != sidecar(origin, end) for end, file in beside.items()):
            # Staged files have other names, so SQLite would not find the WAL.
            joined = self.reader.scratch.new_path(path.name)
            for end, file in {"": origin, **beside}.items():
                if file:
                    copy_file(file, sidecar(joined, end))
            origin = joined
        if origin and self._row_steps[path]:
            changed = self.reader.scratch.new_path(path.name)
            with closing(copy_of(self.reader.open(origin), changed)) as copy:
                for step in self._row_steps[path]:
                    write_to_copy(
                        copy,
                        read_with_values(self._spool, step),
                        self._is_resumed,
                    )
            origin = changed
        return super().database(origin) if origin else None

    def rows(self, path: Path) -> Rows | None:
        """Returns a database's rows as the plan would leave them, or None if it would be absent."""
        found = self._files.locate(path)
        if found is None and path not in self._made:
            return None
        open_base = partial(self.reader.open, found) if found else None
        rows = self._changed.get(found or path) or ChangedRows(path, open_base)
        rows.path = path  # it may have been changed where it was before a move
        return rows
