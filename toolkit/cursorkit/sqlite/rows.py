"""Defines a row of a key-value table, and the interface for reading such rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, to_bytes

Scalar = str | int | float | bytes | None

CASTS = {"text": "TEXT", "blob": "BLOB", "integer": "INTEGER", "real": "REAL", "null": "BLOB"}
"""Maps each storage class to the SQL type that casts a row's bytes back into that class."""


class Row(NamedTuple):
    """One row of a key-value table, with its value as raw bytes."""

    key: str
    storage: str
    """SQLite's storage class: `text`, `blob`, `null`, `integer` or `real`."""
    size: int
    value: bytes | None
    """The stored bytes. None if the value is NULL or exceeds the size limit."""

    @property
    def is_null(self) -> bool:
        """Returns True if the row's value is SQL's NULL, as Cursor leaves a deleted chat's."""
        return self.storage == "null"

    def data(self) -> bytes:
        """Returns the value's bytes. Raises `BadJsonError` if the value is NULL or too large."""
        if self.value is None:
            limit = f"larger than the limit of {MAX_VALUE_BYTES >> 20} MiB ({self.size:,} bytes)"
            raise BadJsonError("the value is NULL" if self.is_null else limit)
        return self.value

    def json(self) -> Json:
        """Parses the value as JSON. Raises `BadJsonError` with the reason if that fails."""
        return jsontext.parse(self.data())


def text_row(key: str, value: Json) -> Row:
    """Builds a row that holds `value` as JSON, stored as TEXT and never as a BLOB."""
    data = to_bytes(jsontext.dumps(value))
    return Row(key, "text", len(data), data)


class Rows(Protocol):
    """Reads rows, either from a `Database` or from a database with planned changes applied."""

    @property
    def path(self) -> Path:
        """Returns the path of the original database file."""

    def has(self, table: str) -> bool:
        """Returns True if the database has a key-value table of this name."""

    def get(self, table: str, key: str) -> Row | None:
        """Returns the row with this key, or None if there is none."""

    def keys(self, table: str, prefix: str = "") -> Iterator[str]:
        """Yields the keys that start with `prefix`."""

    def scan(self, table: str) -> Iterator[Row]:
        """Yields every row of a table."""

    def count(self, table: str, prefix: str) -> int:
        """Counts the rows whose key starts with `prefix` and whose value is not NULL."""

    def columns(self, table: str, key: str, names: Sequence[str]) -> dict[str, Scalar]:
        """Returns one row's values in the named columns, omitting columns the table lacks."""
