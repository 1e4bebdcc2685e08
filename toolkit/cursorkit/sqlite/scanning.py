"""Finds the rows whose raw bytes pass a test, reading in the order of the file's pages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Progress, no_progress
from cursorkit.sqlite.database import Database, after_prefix, quoted
from cursorkit.sqlite.parallel import Rowids, begin_parts, map_parts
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
    for keys in map_parts(database, table, _work(table, prefixes, passes), "Searching", progress):
        yield from keys


def begin_keys_passing(
    database: Database, table: str, prefixes: Sequence[str], passes: Test
) -> None:
    begin_parts(database, table, _work(table, prefixes, passes))


def _work(table: str, prefixes: Sequence[str], passes: Test) -> partial[list[str]]:
    # The unary plus keeps SQLite off the key index, which would jump about in the file.
    ranges = " OR ".join(["(+key >= CAST(? AS TEXT) AND +key < CAST(? AS TEXT))"] * len(prefixes))
    bounds = [bound for low in map(to_bytes, prefixes) for bound in (low, after_prefix(low))]
    sql = (
        f"SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM {quoted(table)} WHERE rowid BETWEEN ? "
        f"AND ? AND ({ranges}) AND octet_length(value) <= {MAX_VALUE_BYTES} ORDER BY rowid"
    )
    return partial(_scan, sql, tuple(bounds), passes)


def _scan(
    sql: str, bounds: tuple[bytes, ...], passes: Test, database: Database, rowids: Rowids
) -> list[str]:
    rows = database.query(sql, [*rowids, *bounds])
    return [to_text(key) for key, value in rows if passes(value or b"")]
