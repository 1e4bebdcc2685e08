"""Finds the rows whose raw bytes pass a test, reading in the order of the file's pages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Progress, no_progress
from cursorkit.sqlite.database import Database, after_prefix, quoted
from cursorkit.sqlite.parallel import Rowids, map_parts
from cursorkit.text.jsontext import to_bytes, to_text

Test = Callable[[bytes], bool]


def keys_passing(
    database: Database,
    table: str,
    prefixes: Sequence[str],
    passes: Test,
    progress: Progress = no_progress,
) -> Iterator[str]:
    """Keys under any of the prefixes whose value passes. No other value is read.

    NULL values and those past the size limit are left out.
    """
    # The unary plus keeps SQLite off the key index, which would jump about in the file.
    ranges = " OR ".join(["(+key >= CAST(? AS TEXT) AND +key < CAST(? AS TEXT))"] * len(prefixes))
    bounds = [bound for low in map(to_bytes, prefixes) for bound in (low, after_prefix(low))]
    sql = (
        f"SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM {quoted(table)} WHERE rowid BETWEEN ? "
        f"AND ? AND ({ranges}) AND octet_length(value) <= {MAX_VALUE_BYTES} ORDER BY rowid"
    )
    scan = partial(_scan, sql, bounds, passes)
    for keys in map_parts(database, table, scan, "Searching", progress):
        yield from map(to_text, keys)


def _scan(
    sql: str, bounds: list[bytes], passes: Test, database: Database, rowids: Rowids
) -> list[bytes]:
    return [key for key, value in database.query(sql, [*rowids, *bounds]) if passes(value or b"")]
