"""Defines one row's change, as a plan and a journal hold it."""

from collections.abc import Iterable, Iterator
from itertools import compress
from operator import ne

import msgspec

from cursorkit.format import indexes
from cursorkit.format.configuration.secret_members import printable_key
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row, Scalar
from cursorkit.system.hashing import digest_of
from cursorkit.text.jsontext import to_bytes, to_text

_ENDING_STEP = 4096

Delta = list[tuple[int, bytes, bytes]]
"""The pieces between quote marks that differ in a value: each one's position, old and new bytes."""


class RowValue(msgspec.Struct, omit_defaults=True, gc=False):
    """Holds a row's storage class, checksum and perhaps its value, at one moment."""

    storage: str
    digest: bytes
    value: bytes | None = None
    """Left out when a delta, the payload or a source gives it."""
    columns: dict[str, str | int | float | None] = {}
    payload_size: int | None = None
    source: int | None = None
    """Which of its step's `sources` has the value, under the same key."""

    @property
    def is_kept_apart(self) -> bool:
        """Returns True if the value is in the payload or in a source, and not in the journal."""
        return self.payload_size is not None or self.source is not None

    @classmethod
    def of(cls, row: Row, columns: dict[str, Scalar] | None = None) -> "RowValue":
        """Takes the value and checksum of a row, with any other columns that it has."""
        if not columns:
            return cls(row.storage, digest_of(row.value), row.value)
        plain = {
            name: to_text(cell) if isinstance(cell, bytes) else cell
            for name, cell in columns.items()
        }
        return cls(row.storage, digest_of(row.value), row.value, plain)

    def bare(self) -> "RowValue":
        """Returns a copy without the value itself, which leaves its checksum."""
        return RowValue(self.storage, self.digest, None, self.columns)


class RowChange(msgspec.Struct, omit_defaults=True, gc=False):
    """Holds one row before and after a change, as a journal keeps it."""

    table: str
    key: bytes
    before: RowValue | None
    """None if the row is added."""
    after: RowValue | None
    """None if the row is removed."""
    new_key: bytes | None = None
    delta: Delta | None = None
    chat: str | None = None
    """The chat that the row belongs to, where the key does not say or the chat is imported."""

    @classmethod
    def rewriting(
        cls,
        table: str,
        row: Row,
        value: bytes | None,
        new_key: str | None = None,
        chat: str | None = None,
    ) -> "RowChange":
        """Builds the change of some strings in a row, or of its key, as a delta if that can be."""
        before = RowValue.of(row)
        after = before if value == row.value else RowValue(row.storage, digest_of(value), value)
        delta = [] if after is before else make_delta(row.value or b"", value or b"")
        if delta is not None:
            before, after = before.bare(), after.bare()
        renamed = to_bytes(new_key) if new_key else None
        return cls(table, to_bytes(row.key), before, after, renamed, delta, chat)

    @property
    def owner(self) -> str | None:
        """Returns the id of the chat that the row belongs to, if any."""
        return self.chat or indexes.owner_of(self.table, to_text(self.key))

    @property
    def is_in_index(self) -> bool:
        """Returns True if the row is, or holds, index entries."""
        return indexes.index_of_row(self.table, to_text(self.key)) is not None

    @property
    def is_guard(self) -> bool:
        """Returns True if this changes nothing, and only records that the row was there."""
        if self.before is None or self.after is None or self.new_key is not None:
            return False
        return self.before.digest == self.after.digest and self.before.bare() == self.after.bare()

    @property
    def is_archived(self) -> bool:
        """Returns True if the old value is in the operation's archive, and not in the journal."""
        old = self.before
        is_bare = old is not None and old.value is None and old.storage != "null"
        return is_bare and self.delta is None and not self.is_guard

    @property
    def name(self) -> str:
        """Names the row for a message, without any secret in its key."""
        return f"{self.table} '{printable_key(to_text(self.key))}'"

    def value_after(self, before: bytes | None) -> bytes | None:
        """Returns the row's new value, given its old one."""
        if self.delta is not None and before is not None:
            return apply_delta(before, self.delta)
        return self.after.value if self.after else None

    def find(self, database: Database) -> tuple[Row | None, bool, bool]:
        """Reads the row as it stands, with whether it is as before, and whether as after."""
        old = database.get(self.table, to_text(self.key))
        new = database.get(self.table, to_text(self.new_key)) if self.new_key else old
        digest = old and digest_of(old.value)
        is_before = self._matches(database, old, digest, self.before)
        is_after = not (is_before and self.before != self.after and not self.is_guard)
        if is_after:
            digest = digest if new is old else new and digest_of(new.value)
            is_after = self._matches(database, new, digest, self.after)
        if self.new_key:
            return new or old, is_before and new is None, is_after and old is None
        return old, is_before, is_after

    def _matches(
        self, database: Database, row: Row | None, digest: bytes | None, version: RowValue | None
    ) -> bool:
        """Returns True if a stored row, or its absence, is just what `version` describes."""
        if row is None or version is None:
            return row is None and version is None
        if not version.columns:
            return row.storage == version.storage and digest == version.digest
        columns = database.columns(self.table, row.key, list(version.columns))
        return RowValue.of(row, columns).bare() == version.bare()


def make_delta(before: bytes, after: bytes) -> Delta | None:
    """Returns the pieces between quote marks that differ, or None if their number differs.

    Relinking changes strings and no structure, so this is small.
    """
    kept = _common_ending(before, after)
    old, new = (side[: len(side) - kept].split(b'"') for side in (before, after))
    if len(old) != len(new):
        return None
    return [
        (position, old[position], new[position])
        for position in compress(range(len(old)), map(ne, old, new))
    ]


def _common_ending(before: bytes, after: bytes) -> int:
    """Returns the length of an ending, from a quote mark on, that two values share.

    A tool's long result follows its links, and need not be split into pieces.
    """
    length, view = 0, memoryview(after)
    while (longer := length + _ENDING_STEP) <= min(len(before), len(after)):
        if not before.endswith(view[-longer : len(after) - length], 0, len(before) - length):
            break
        length = longer
    quote = before.find(b'"', len(before) - length)
    return 0 if quote < 0 else len(before) - quote


def apply_delta(value: bytes, delta: Delta) -> bytes:
    """Returns a value with the pieces of a delta replaced."""
    if not delta:
        return value
    pieces = value.split(b'"', max(index for index, _, _ in delta) + 1)
    for index, _, piece in delta:
        pieces[index] = piece
    return b'"'.join(pieces)


def checksum_rows(rows: Iterable[tuple[str, bytes, bytes]]) -> str:
    """Sums rows up in any order. Each is given as its table, its key and its value's digest."""
    total = 0
    for table, key, digest in rows:
        total ^= int.from_bytes(digest_of(to_bytes(table) + digest + key))
    return f"{total:032x}"


def row_digests(database: Database) -> Iterator[tuple[str, bytes, bytes]]:
    """Yields each row of a database's key-value tables, in the form that `checksum_rows` takes."""
    for table in database.key_value_columns:
        for row in database.scan(table):
            yield table, to_bytes(row.key), digest_of(row.value)
