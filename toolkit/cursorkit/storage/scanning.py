"""Finds the rows whose raw bytes pass a test, reading in the order of the file's pages."""

from collections.abc import Callable, Iterator, Sequence

from cursorkit.jsontext import to_bytes, to_text
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Progress, no_progress
from cursorkit.storage.database import Database, quoted

_ROWIDS_PER_STEP = 4096


def keys_passing(
    database: Database,
    table: str,
    prefixes: Sequence[str],
    passes: Callable[[bytes], bool],
    progress: Progress = no_progress,
) -> Iterator[str]:
    """Keys under any of the prefixes whose value passes. No other value is read.

    NULL values and those past the size limit are left out.
    """
    # The unary plus keeps SQLite off the key index, which would jump about in the file.
    ranges = " OR ".join(["(+key >= CAST(? AS TEXT) AND +key < CAST(? AS TEXT))"] * len(prefixes))
    bounds = [
        bound for low in map(to_bytes, prefixes) for bound in (low, low[:-1] + bytes([low[-1] + 1]))
    ]
    sql = (
        f"SELECT rowid, CAST(key AS BLOB), CAST(value AS BLOB) FROM {quoted(table)} "
        f"WHERE ({ranges}) AND octet_length(value) <= {MAX_VALUE_BYTES} ORDER BY rowid"
    )
    last = database.scalar(f"SELECT max(rowid) FROM {quoted(table)}") or 0
    for done, (rowid, key, value) in enumerate(database.query(sql, bounds)):
        if passes(value):
            yield to_text(key)
        if not done % _ROWIDS_PER_STEP:
            progress("Searching", rowid, last)
