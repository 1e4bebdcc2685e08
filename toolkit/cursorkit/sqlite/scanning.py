"""Finds the rows whose raw bytes pass a test, reading in the order of the file's pages."""

from collections.abc import Callable, Iterator, Sequence

from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Progress, no_progress
from cursorkit.sqlite.database import Database, after_prefix, quoted
from cursorkit.sqlite.parallel import map_parts
from cursorkit.text.jsontext import to_bytes, to_text

_ROWS_AT_ONCE = 48
_SMALL = 1024 * 1024


def keys_passing(
    database: Database,
    table: str,
    prefixes: Sequence[str],
    passes: Callable[[bytes], bool],
    progress: Progress = no_progress,
) -> Iterator[str]:
    """Keys under any of the prefixes whose value passes. No other value is read.

    Small values are first tested joined by line breaks, so `passes` must hold for any text
    that has a passing value in it. NULL values and those past the size limit are left out.
    """
    # The unary plus keeps SQLite off the key index, which would jump about in the file.
    ranges = " OR ".join(["(+key >= CAST(? AS TEXT) AND +key < CAST(? AS TEXT))"] * len(prefixes))
    bounds = [bound for low in map(to_bytes, prefixes) for bound in (low, after_prefix(low))]
    wanted = f"FROM {quoted(table)} WHERE rowid BETWEEN ? AND ? AND ({ranges})"
    joined = (
        "SELECT max(number), max(size), CAST(group_concat(small, char(10)) AS BLOB) FROM (SELECT "
        f"rowid AS number, octet_length(value) AS size, CASE WHEN octet_length(value) <= {_SMALL} "
        f"THEN value END AS small {wanted} ORDER BY rowid LIMIT {_ROWS_AT_ONCE})"
    )
    singly = (
        f"SELECT CAST(key AS BLOB), CAST(value AS BLOB) {wanted} "
        f"AND octet_length(value) BETWEEN ? AND {MAX_VALUE_BYTES} ORDER BY rowid"
    )

    def scan(part: Database, first: int, last: int) -> list[bytes]:
        keys = []
        while first <= last:
            [(end, largest, values)] = part.query(joined, [first, last, *bounds])
            if end is None:
                break
            least = 0 if passes(values or b"") else _SMALL + 1
            if (largest or 0) >= least:
                rows = part.query(singly, [first, end, *bounds, least])
                keys += [key for key, value in rows if passes(value)]
            first = end + 1
        return keys

    for keys in map_parts(database, table, scan, "Searching", progress):
        yield from map(to_text, keys)
