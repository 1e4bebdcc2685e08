"""Collects the planned changes to one database's rows."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cursorkit import jsontext, splicing
from cursorkit.change.rows import RowChange, SpoolWriter, Version, make_delta
from cursorkit.change.steps import EditRows
from cursorkit.history.model import Source
from cursorkit.jsontext import BadJsonError, Json, to_bytes
from cursorkit.storage.database import HEADERS, Database, Row, Scalar

BATCH_BYTES = 32 * 1024 * 1024
"""A transaction ends after this much, which bounds both the lock's time and the WAL's size."""


@dataclass
class _Held:
    before: Version | None
    row: Row
    columns: dict[str, Scalar]
    chat: str | None = None


class RowEditor:
    """A chat's own rows stream to disk, and each may be changed once.

    Index rows are held in memory, may be changed many times, and are journalled whole, so that
    an undo can tell our changes from Cursor's later ones.
    """

    def __init__(
        self,
        step: EditRows,
        spool: Path,
        open_database: Callable[[], Database] | None,
        note: Callable[[str], None],
    ) -> None:
        """`open_database` is None for a database that the plan creates."""
        self.step = step
        self._open = open_database
        self._note = note
        self._writer = SpoolWriter(spool, step.spool)
        self._held: dict[tuple[str, str], _Held] = {}
        self._arriving: set[tuple[str, str]] = set()
        self._rewritten_bytes = 0
        self._added_bytes = 0

    @property
    def database(self) -> Database | None:
        return self._open() if self._open else None

    def get(self, table: str, key: str) -> Row | None:
        """The row with the held changes made."""
        if held := self._held.get((table, key)):
            return held.row
        return self._open().get(table, key) if self._open else None

    def is_held(self, table: str, key: str) -> bool:
        return (table, key) in self._held

    def is_taken(self, table: str, key: str) -> bool:
        return (table, key) in self._arriving or self.get(table, key) is not None

    def hold(
        self,
        table: str,
        row: Row,
        columns: dict[str, Scalar] | None = None,
        chat: str | None = None,
    ) -> None:
        """Set an index row, and in the header table some of its columns."""
        database, held = self.database, self._held.get((table, row.key))
        known = database.tables.get(table, []) if database else []
        if held is None:
            stored = self.get(table, row.key)
            present: dict[str, Scalar] = {}
            if stored and database and table == HEADERS:
                others = [name for name in known if name not in ("composerId", "value")]
                present = database.columns(table, row.key, others)
            held = _Held(Version.of(stored, present) if stored else None, row, present, chat)
            self._held[table, row.key] = held
        held.row = row
        held.columns = held.columns | {n: c for n, c in (columns or {}).items() if n in known}

    def edit_json(
        self, table: str, key: str, edit: Callable[[Json], Json], *, create: bool = False
    ) -> bool:
        """Hold `edit(value)`. A damaged row is left as it is and named; that gives False."""
        row = self.get(table, key)
        if row is None or row.is_null:
            if create:
                self.hold(table, text_row(key, edit({})))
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
            self.hold(table, row._replace(value=changed, size=len(changed)))
        return True

    def note_damaged(self, table: str, key: str, error: BadJsonError) -> None:
        self._note(f"Left as it is: {Source(self.step.path, table, key)}: {error}.")

    def note_collision(self, table: str, key: str, new_key: str) -> None:
        source = Source(self.step.path, table, key)
        self._note(f"Left as it is: {source} would collide with '{new_key}', which exists.")

    def rewrite(
        self, table: str, row: Row, value: bytes | None, new_key: str | None = None
    ) -> None:
        """Change some strings in a row, or its key. Only the difference is journalled."""
        if self.is_held(table, row.key):
            self.hold(table, row._replace(value=value))
            return
        before = Version.of(row)
        after = before if value == row.value else Version.of(row._replace(value=value))
        delta = [] if after is before else make_delta(row.value or b"", value or b"")
        if delta is not None:
            before, after = before.bare(), after.bare()
        if new_key:
            self._arriving.add((table, new_key))
        renamed = to_bytes(new_key) if new_key else None
        self.write(RowChange(table, to_bytes(row.key), before, after, renamed, delta), row.size)

    def put(self, table: str, row: Row, stored: Row | None, chat: str | None = None) -> None:
        """Add a row, or replace `stored`. Of the new value only a hash is kept."""
        after = Version.of(row).bare()
        change = RowChange(table, to_bytes(row.key), Version.of(stored) if stored else None, after)
        change.chat = chat
        self._added_bytes += row.size
        self._count(row.size)
        self._writer.write(change, row.value)

    def remove(self, table: str, row: Row) -> None:
        """The journal keeps its value."""
        self.write(RowChange(table, to_bytes(row.key), Version.of(row), None), row.size)

    def reserve(self, table: str, key: str) -> None:
        """Remember a key that `put` was given, where a later source may offer it again."""
        self._arriving.add((table, key))

    def guard(self, table: str, row: Row, chat: str) -> None:
        """Record that a chat had this row already, so that an undo does not take it for new."""
        version = Version.of(row).bare()
        self.step.count += 1
        self._writer.write(RowChange(table, to_bytes(row.key), version, version, chat=chat))

    def write(self, change: RowChange, size: int) -> None:
        self._count(size)
        self._writer.write(change)

    def _count(self, size: int) -> None:
        self.step.count += 1
        self.step.changed += 1
        self._rewritten_bytes += size

    def finish(self) -> None:
        """Index rows go last, so that a chat is listed only once all of it is there."""
        for (table, key), held in self._held.items():
            after = Version.of(held.row, held.columns)
            if after != held.before:
                change = RowChange(table, to_bytes(key), held.before, after, chat=held.chat)
                self.write(change, held.row.size)
        self._writer.flush()
        self.step.space_needed = self._added_bytes + 2 * min(self._rewritten_bytes, BATCH_BYTES)


def text_row(key: str, value: Json) -> Row:
    """JSON must be stored as TEXT: Cursor drops or fails on a BLOB."""
    data = to_bytes(jsontext.dumps(value))
    return Row(key, "text", len(data), data)
