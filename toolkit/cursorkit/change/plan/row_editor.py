"""Collects the planned changes to one database's rows."""

import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cursorkit.change.plan.rows import RowChange, RowValue
from cursorkit.change.plan.spool import SpoolWriter
from cursorkit.change.plan.steps import EditRows, Shrink
from cursorkit.format import indexes
from cursorkit.format.keys import DISK_KV, chat_rows
from cursorkit.format.model import Source
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row, Scalar, text_row
from cursorkit.system.hashing import digest_of
from cursorkit.text import jsontext, splicing
from cursorkit.text.jsontext import BadJsonError, Json, to_bytes

_LEAST_WAL_BYTES = 2 * 1024 * 1024
_MOST_WAL_BYTES = 32 * 1024 * 1024
_STREAMED, _HELD, _AFTER_INDEX = range(3)
"""The positions of an editor's three steps."""


@dataclass
class _HeldRow:
    """Holds an index row in memory: as it was, and as it will be."""

    before: RowValue | None
    row: Row | None
    columns: dict[str, Scalar]


class _Spool:
    """Writes one step's row changes to disk, and counts them in the step."""

    def __init__(self, step: EditRows, directory: Path) -> None:
        self.step = step
        self._writer = SpoolWriter(directory, step.spool)
        self._added_bytes = self.new_size = 0

    def write(self, change: RowChange, size: int, payload: bytes | None = None) -> None:
        """Appends one row change to the step's file, with the row's new value if it is given."""
        self.step.count += 1
        if not change.is_guard:
            self.step.changed += 1
            self.step.row_bytes += size
        if payload is not None or (change.after and change.after.source is not None):
            self._added_bytes += size
        self._writer.write(change, size, payload)

    def number_of(self, source: Path) -> int:
        """Returns a database's place among the step's sources, to which it is added if need be."""
        if source not in self.step.sources:
            self.step.sources.append(source)
        return self.step.sources.index(source)

    def finish(self) -> None:
        """Flushes the changes, and estimates the free space that applying them needs."""
        self._writer.flush()
        self.step.space_needed = self._added_bytes + 2 * min(self.step.row_bytes, _MOST_WAL_BYTES)
        if self.step.shrink:  # the pages of a row that is removed are not written
            self.step.space_needed = self.new_size or min(self.step.row_bytes, _LEAST_WAL_BYTES)


class RowEditor:
    """Collects the planned changes to one database.

    A chat's own rows are streamed to disk, and each may be changed once. Index rows are held in
    memory and may be changed many times. They are journalled whole, so that an undo can tell our
    changes from Cursor's later ones.
    """

    def __init__(
        self,
        steps: Sequence[EditRows],
        spool: Path,
        open_database: Callable[[], Database] | None,
        note: Callable[[str], None],
    ) -> None:
        """The three `steps` take the streamed rows, the held ones, and removals after the index.
        `open_database` is None for a database that the plan creates.
        """
        self.path = steps[0].path
        self.origins: dict[Path, str] = {}
        """The databases being merged into this one, each with the digest of its chat lists."""
        self._spools = [_Spool(step, spool) for step in steps]
        self._open = open_database
        self._note = note
        self._held: dict[tuple[str, str], _HeldRow] = {}
        self._arriving: dict[str, set[str]] = defaultdict(set)
        self._discarded: dict[str, set[str]] = defaultdict(set)
        self._put_ahead: dict[str, set[str]] = defaultdict(set)
        self._streamed_gain = 0

    @property
    def database(self) -> Database | None:
        """Opens the database as it is now, or returns None if the plan is to create it."""
        return self._open() if self._open else None

    def get(self, table: str, key: str) -> Row | None:
        """Returns a row with the held changes made. Streamed changes do not show."""
        if held := self._held.get((table, key)):
            return held.row
        return self._open().get(table, key) if self._open else None

    def has(self, table: str) -> bool:
        """Returns True if the database has a key-value table of this name."""
        return bool(self._open and self._open().has(table))

    def keys(self, table: str, prefix: str = "") -> Iterator[str]:
        """Yields a table's keys under a prefix, counting the planned changes to index rows."""
        held = (key for name, key in self._held if name == table and key.startswith(prefix))
        stored = self._open().keys(table, prefix) if self._open else ()
        return (key for key in dict.fromkeys([*stored, *held]) if self.get(table, key))

    def scan(self, table: str) -> Iterator[Row]:
        """Yields every row of a table, counting the planned changes to index rows."""
        return filter(None, (self.get(table, key) for key in self.keys(table)))

    def count(self, table: str, prefix: str) -> int:
        """Counts the rows that are stored now under a key prefix. No planned change counts."""
        return self._open().count(table, prefix) if self._open else 0

    def columns(self, table: str, key: str, names: Sequence[str]) -> dict[str, Scalar]:
        """Returns the named columns of a row, as the planned changes to index rows leave them."""
        if held := self._held.get((table, key)):
            return {name: cell for name, cell in held.columns.items() if name in names}
        return self._open().columns(table, key, names) if self._open else {}

    @property
    def rows_gained(self) -> int:
        """Returns how many rows the plan adds, less how many it removes."""
        rows_after = sum(held.row is not None for held in self._held.values())
        rows_before = sum(held.before is not None for held in self._held.values())
        return self._streamed_gain + rows_after - rows_before

    @property
    def changed_rows(self) -> int:
        """Returns how many streamed changes have been planned so far."""
        return sum(spool.step.changed for spool in self._spools)

    def is_held(self, table: str, key: str) -> bool:
        """Returns True if a row has a change that is held in memory."""
        return (table, key) in self._held

    def is_arriving(self, table: str, key: str) -> bool:
        """Returns True if a streamed row is planned under this key, and was reserved."""
        return key in self._arriving[table]

    def is_taken(self, table: str, key: str) -> bool:
        """Returns True if a row has this key, or is planned to."""
        return self.is_arriving(table, key) or self.get(table, key) is not None

    def set_index_row(self, table: str, row: Row, columns: dict[str, Scalar] | None = None) -> None:
        """Holds a new value for an index row, with those of the `columns` that its table has."""
        known = self._open().tables.get(table, []) if self._open else []
        held = self._hold(table, row.key)
        held.row = row
        held.columns = held.columns | {
            name: cell for name, cell in (columns or {}).items() if name in known
        }

    def drop(self, table: str, key: str) -> None:
        """Plans the removal of an index row."""
        self._hold(table, key).row = None

    def _hold(self, table: str, key: str) -> _HeldRow:
        """Returns the held state of a row, reading the row first if it is not held yet."""
        if (table, key) not in self._held:
            stored, database = self.get(table, key), self.database
            present = (
                database.columns(table, key, database.other_columns(table)) if database else {}
            )
            before = RowValue.of(stored, present) if stored else None
            self._held[table, key] = _HeldRow(before, stored, present)
        return self._held[table, key]

    def edit_json(
        self, table: str, key: str, edit: Callable[[Json], Json], *, create: bool = False
    ) -> bool:
        """Holds `edit(value)` as a row's new value. A damaged row is noted, and gives False."""
        row = self.get(table, key)
        if row is None or row.is_null:
            if create:
                self.set_index_row(table, text_row(key, edit({})))
            return create
        try:
            data = row.data()
            value = jsontext.parse_faithfully(data)
            if not isinstance(value, dict | list):
                raise BadJsonError("not a JSON object or array")
            changed = splicing.splice_bytes(data, value, edit(value))
        except BadJsonError as error:
            self.note_damaged(table, key, error)
            return False
        if changed != data:
            self.set_index_row(table, row._replace(value=changed, size=len(changed)))
        return True

    def note_damaged(self, table: str, key: str, error: BadJsonError) -> None:
        """Notes in the preview that a damaged row is left as it is."""
        self._note(f"Left as it is: {Source(self.path, table, key)}: {error}.")

    def note_collision(self, table: str, key: str, new_key: str) -> None:
        """Notes in the preview that a row keeps its key, because the new one is taken."""
        source = Source(self.path, table, key)
        self._note(f"Left as it is: {source} would collide with '{new_key}', which exists.")

    def rewrite(
        self,
        table: str,
        row: Row,
        value: bytes | None,
        new_key: str | None = None,
        chat: str | None = None,
    ) -> None:
        """Plans to change some strings in a row, or its key. Only the difference is journalled."""
        if self.is_held(table, row.key):
            self.set_index_row(table, row._replace(value=value))
            return
        if new_key:
            self._arriving[table].add(new_key)
        self.write(RowChange.rewriting(table, row, value, new_key, chat), row.size)

    def rename(self, table: str, key: str, new_key: str) -> None:
        """Plans to give a row a new key, unless that key is taken."""
        row = self.get(table, key)
        if row and row.value is not None and not self.is_taken(table, new_key):
            self.rewrite(table, row, row.value, new_key)

    def put(
        self,
        table: str,
        row: Row,
        stored: Row | None,
        chat: str | None = None,
        source: Path | None = None,
        digest: bytes | None = None,
    ) -> None:
        """Plans to add a row, or to replace `stored`. The journal keeps only the new value's hash.

        `source` is a database that outlasts the operation and has just this row, which then needs
        no copy in the payload. `digest` is the value's hash, if that is known.
        """
        spool = self._spools[_STREAMED]
        after = RowValue(row.storage, digest or digest_of(row.value))
        before = RowValue.of(stored) if stored else None
        change = RowChange(table, to_bytes(row.key), before, after, chat=chat)
        if stored is None:
            self._streamed_gain += 1
        if source:
            after.source = spool.number_of(source)
        spool.write(change, row.size, None if source else row.value)

    def put_and_reserve(self, row: Row, chat: str | None) -> None:
        """Plans to add or replace a row of a chat or a blob, unless its key is reserved already."""
        if not self.is_arriving(DISK_KV, row.key):
            self.put(DISK_KV, row, self.get(DISK_KV, row.key), chat)
            self.reserve(DISK_KV, row.key)
            if chat:
                self._put_ahead[chat].add(row.key)

    def remove(self, table: str, row: Row) -> None:
        """Plans to remove a row, whose value the journal keeps."""
        self.write(RowChange(table, to_bytes(row.key), RowValue.of(row), None), row.size)

    def discard(
        self, table: str, row: Row, chat: str | None = None, *, leaves_null: bool = False
    ) -> None:
        """Plans to remove a row once the index has changed. The journal keeps only its hash."""
        after = RowValue.of(Row(row.key, "null", 0, None)) if leaves_null else None
        change = RowChange(table, to_bytes(row.key), RowValue.of(row).bare(), after, chat=chat)
        self.write(change, row.size, last=True)
        self._discarded[table].add(sys.intern(row.key))

    def leaving_keys(self) -> dict[str, set[str]]:
        """Returns, by table, the keys of the rows that are discarded or held so far."""
        leaving = defaultdict(set, {table: set(keys) for table, keys in self._discarded.items()})
        for table, key in self._held:
            leaving[table].add(key)
        return dict(leaving)

    def held_rows(self) -> Iterator[tuple[str, Row]]:
        """Yields each held row as it will be, with its table."""
        return ((table, held.row) for (table, _), held in self._held.items() if held.row)

    def shrink(self, how: Shrink, new_size: int = 0) -> None:
        """Plans to give back the discarded rows' space. A rebuild needs room for its `new_size`."""
        self._spools[_AFTER_INDEX].step.shrink = how
        self._spools[_AFTER_INDEX].new_size = new_size

    def reserve(self, table: str, key: str) -> None:
        """Remembers a key that `put` was given, where a later source may offer it again."""
        self._arriving[table].add(sys.intern(key))

    def record_existing(self, table: str, row: Row, chat: str) -> None:
        """Records that a chat had this row already, so that an undo does not take it for new."""
        version = RowValue.of(row).bare()
        self.write(RowChange(table, to_bytes(row.key), version, version, chat=chat), 0)

    def record_other_rows(self, chat: str, written: Container[str] = ()) -> None:
        """Calls `record_existing` for a chat's rows, except those `written` or put already."""
        if self.database is None:
            return
        for _, row in chat_rows(self.database, DISK_KV, chat):
            if row.key not in written and row.key not in self._put_ahead.get(chat, ()):
                self.record_existing(DISK_KV, row, chat)

    def write(self, change: RowChange, size: int, *, last: bool = False) -> None:
        """Streams a row change. With `last`, it is applied after the index has changed."""
        if change.before is None:
            self._streamed_gain += 1
        if change.after is None:
            self._streamed_gain -= 1
        self._spools[_AFTER_INDEX if last else _STREAMED].write(change, size)

    def finish(self) -> None:
        """Writes out the held rows, index entries last, so that only a whole chat is listed."""
        entries_last = sorted(self._held, key=lambda name: bool(indexes.index_of_row(*name)))
        for table, key in entries_last:
            held = self._held[table, key]
            after = held.row and RowValue.of(held.row, held.columns)
            if after != held.before:
                change = RowChange(table, to_bytes(key), held.before, after)
                self._spools[_HELD].write(change, held.row.size if held.row else 0)
        for spool in self._spools:
            spool.finish()
        if first := next((spool.step for spool in self._spools if spool.step.changed), None):
            first.origins, first.origin_digests = [*self.origins], [*self.origins.values()]
