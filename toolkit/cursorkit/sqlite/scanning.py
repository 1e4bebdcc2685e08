"""Searches, counts and measures a whole table inside SQLite."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from cursorkit.limits import LARGE_VALUE_BYTES, MAX_VALUE_BYTES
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


Tally = tuple[bytes, int, int, int]
"""A key, or the start that several share; then their rows, their NULL rows and their bytes."""

_KEY = "ifnull(CAST(key AS BLOB), x'')"


def tally_work(table: str, by_id: bytes, together: bytes) -> partial[list[Tally]]:
    """For `map_parts`. Large rows come alone, and so do keys with neither prefix.

    Keys `<by_id><id>:…` come summed by id, and those that begin with `together` as one.
    """
    rest = f"instr(substr(name, {len(by_id) + 1}), x'3a')"
    # The LIMIT keeps the subquery apart; merged into the outer one, its values would be sorted.
    sql = (
        f"SELECT CASE WHEN size > {LARGE_VALUE_BYTES} THEN name "
        "WHEN name >= ?5 AND name < ?6 THEN ?5 WHEN name >= ?3 AND name < ?4 "
        f"THEN ifnull(substr(name, 1, {len(by_id)} + nullif({rest}, 0)), name) ELSE name END, "
        "count(*), count(*) - count(size), ifnull(sum(size), 0) "
        f"FROM (SELECT {_KEY} AS name, octet_length(value) AS size FROM {quoted(table)} "
        "WHERE rowid BETWEEN ?1 AND ?2 LIMIT -1) GROUP BY 1"
    )
    return partial(_tally, sql, (by_id, after_prefix(by_id), together, after_prefix(together)))


def _tally(sql: str, bounds: tuple[bytes, ...], database: Database, rowids: Rowids) -> list[Tally]:
    return list(database.query(sql, [*rowids, *bounds]))


_RECORD_HEADER, _CELL_HEADER, _PAGE_HEADER = 5, 7, 8
_INDEX_ENTRY = 10
_INDEX_FILL = 0.88  # of a b-tree whose keys came in no order


def table_pages(rows: Iterable[tuple[int, int]], page_size: int) -> int:
    """Of a table and its key index, given the length of each row's key and value, in order."""
    most_local, least_local = page_size - 35, (page_size - 12) * 32 // 255 - 23
    pages, room, index_bytes = 1, page_size - _PAGE_HEADER, 0
    for key, value in rows:
        local = payload = _RECORD_HEADER + key + value
        if payload > most_local:
            local = least_local + (payload - least_local) % (page_size - 4)
            local = local if local <= most_local else least_local
            pages -= (local - payload) // (page_size - 4)
            local += 4
        if local + _CELL_HEADER > room:
            pages, room = pages + 1, page_size - _PAGE_HEADER
        room -= local + _CELL_HEADER
        index_bytes += key + _INDEX_ENTRY
    return pages + 1 + int(index_bytes / _INDEX_FILL / page_size)
