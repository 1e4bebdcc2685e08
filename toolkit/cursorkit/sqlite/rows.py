"""A row of a key-value table, and what can be asked for such rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, to_bytes

Scalar = str | int | float | bytes | None

CASTS = {"text": "TEXT", "blob": "BLOB", "integer": "INTEGER", "real": "REAL", "null": "BLOB"}
"""What turns a row's bytes back into its storage class."""


class Row(NamedTuple):
    key: str
    storage: str
    """SQLite's storage class: `text`, `blob`, `null`, `integer` or `real`."""
    size: int
    value: bytes | None
    """None for NULL, and for a value past the size limit."""

    @property
    def is_null(self) -> bool:
        return self.storage == "null"

    def data(self) -> bytes:
        if self.value is None:
            limit = f"larger than the limit of {MAX_VALUE_BYTES >> 20} MiB ({self.size:,} bytes)"
            raise BadJsonError("the value is NULL" if self.is_null else limit)
        return self.value

    def json(self) -> Json:
        """Raises `BadJsonError`, which says why."""
        return jsontext.parse(self.data())


def text_row(key: str, value: Json) -> Row:
    """JSON as TEXT, never as a BLOB."""
    data = to_bytes(jsontext.dumps(value))
    return Row(key, "text", len(data), data)


class Rows(Protocol):
    """What a `Database` and a database with planned changes have in common."""

    @property
    def path(self) -> Path: ...

    def has(self, table: str) -> bool: ...

    def get(self, table: str, key: str) -> Row | None: ...

    def keys(self, table: str, prefix: str = "") -> Iterator[str]: ...

    def scan(self, table: str) -> Iterator[Row]: ...

    def count(self, table: str, prefix: str) -> int: ...

    def columns(self, table: str, key: str, names: Sequence[str]) -> dict[str, Scalar]: ...
