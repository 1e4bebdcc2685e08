"""Searches, counts and measures a whole table inside SQLite."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from cursorkit.limits import LARGE_VALUE_BYTES, MAX_VALUE_BYTES
from cursorkit.reporting import Progress, no_progress
from cursorkit.sqlite.database import Database, after_prefix, quoted
from cursorkit.sqlite.parallel import Rowids, begin_parts, map_parts
from cursorkit.text.jsontext import to_bytes, to_text

ValuePredicate = Callable[[bytes], bool]
"""Returns True for a row's value that the caller is searching for."""

Tally = tuple[bytes, int, int, int]
"""Holds a key or a shared key prefix, then its counts of rows, of NULL rows and of bytes."""

_KEY_AS_BLOB = "ifnull(CAST(key AS BLOB), x'')"

# Typical overheads, for estimating the size of a table.
_RECORD_HEADER_BYTES = 5
_CELL_HEADER_BYTES = 7
_PAGE_HEADER_BYTES = 8
_INDEX_ENTRY_BYTES = 10
_INDEX_FILL = 0.88  # how full the pages of a b-tree are if its keys arrived in random order


def keys_passing(
    database: Database,
    table: str,
    prefixes: Sequence[str],
    passes: ValuePredicate,
    progress: Progress = no_progress,
) -> Iterator[str]:
    """Yields the keys that start with one of `prefixes` and whose value passes a test.

    The values of other keys are not read. NULL values and values over the size limit are skipped.
    """
    job = _search_job(table, prefixes, passes)
    for keys in map_parts(database, table, job, "Searching", progress):
        yield from keys


def begin_keys_passing(
    database: Database, table: str, prefixes: Sequence[str], passes: ValuePredicate
) -> None:
    """Starts helper processes on the search that `keys_passing` will be asked for later."""
    begin_parts(database, table, _search_job(table, prefixes, passes))


def _search_job(table: str, prefixes: Sequence[str], passes: ValuePredicate) -> partial[list[str]]:
    """Builds the picklable job that searches one range of rowids for `keys_passing`."""
    # The unary plus stops SQLite from using the key index, which would read pages out of order.
    ranges = " OR ".join(["(+key >= CAST(? AS TEXT) AND +key < CAST(? AS TEXT))"] * len(prefixes))
    bounds = [bound for low in map(to_bytes, prefixes) for bound in (low, after_prefix(low))]
    sql = (
        f"SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM {quoted(table)} WHERE rowid BETWEEN ? "
        f"AND ? AND ({ranges}) AND octet_length(value) <= {MAX_VALUE_BYTES} ORDER BY rowid"
    )
    return partial(_search_range, sql, tuple(bounds), passes)


def _search_range(
    sql: str, bounds: tuple[bytes, ...], passes: ValuePredicate, database: Database, rowids: Rowids
) -> list[str]:
    """Runs a search query on one range of rowids, and returns the keys whose value passes."""
    rows = database.query(sql, [*rowids, *bounds])
    return [to_text(key) for key, value in rows if passes(value or b"")]


def tally_work(table: str, by_id: bytes, together: bytes) -> partial[list[Tally]]:
    """Builds the `map_parts` job that counts rows and bytes in one range of rowids.

    Keys of the form `<by_id><id>:…` are summed per id, and all keys that start with `together` are
    summed as one. Large rows, and keys with neither prefix, each get a tally of their own.
    """
    colon = f"instr(substr(name, {len(by_id) + 1}), x'3a')"
    # The LIMIT stops SQLite from flattening the subquery, which would make it sort the values.
    sql = (
        f"SELECT CASE WHEN size > {LARGE_VALUE_BYTES} THEN name "
        "WHEN name >= ?5 AND name < ?6 THEN ?5 WHEN name >= ?3 AND name < ?4 "
        f"THEN ifnull(substr(name, 1, {len(by_id)} + nullif({colon}, 0)), name) ELSE name END, "
        "count(*), count(*) - count(size), ifnull(sum(size), 0) "
        f"FROM (SELECT {_KEY_AS_BLOB} AS name, octet_length(value) AS size FROM {quoted(table)} "
        "WHERE rowid BETWEEN ?1 AND ?2 LIMIT -1) GROUP BY 1"
    )
    return partial(
        _tally_range, sql, (by_id, after_prefix(by_id), together, after_prefix(together))
    )


def _tally_range(
    sql: str, bounds: tuple[bytes, ...], database: Database, rowids: Rowids
) -> list[Tally]:
    """Runs a tally query on one range of rowids."""
    return list(database.query(sql, [*rowids, *bounds]))


def table_pages(rows: Iterable[tuple[int, int]], page_size: int) -> int:
    """Estimates how many pages a table and its key index would occupy.

    `rows` gives the length of each row's key and value, in the table's order.
    """
    # A row's "local" bytes stay in its leaf page. The rest of its payload goes to overflow pages.
    max_local = page_size - 35
    min_local = (page_size - 12) * 32 // 255 - 23
    pages = 1
    free_in_page = page_size - _PAGE_HEADER_BYTES
    index_bytes = 0
    for key_size, value_size in rows:
        local = payload = _RECORD_HEADER_BYTES + key_size + value_size
        if payload > max_local:
            local = min_local + (payload - min_local) % (page_size - 4)
            if local > max_local:
                local = min_local
            pages -= (local - payload) // (page_size - 4)  # adds the overflow pages, rounded up
            local += 4  # the number of the first overflow page
        if local + _CELL_HEADER_BYTES > free_in_page:
            pages += 1
            free_in_page = page_size - _PAGE_HEADER_BYTES
        free_in_page -= local + _CELL_HEADER_BYTES
        index_bytes += key_size + _INDEX_ENTRY_BYTES
    return pages + 1 + int(index_bytes / _INDEX_FILL / page_size)
