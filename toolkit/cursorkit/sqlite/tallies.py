"""Counts a table's rows and bytes inside SQLite, without reading a value."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from cursorkit.limits import LARGE_VALUE_BYTES
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database, after_prefix, quoted
from cursorkit.sqlite.parallel import Rowids, map_parts

Tally = tuple[bytes, int, int, int]
"""A key, or the start that several share; then their rows, their NULL rows and their bytes."""

_KEY = "ifnull(CAST(key AS BLOB), x'')"


def tally_table(
    database: Database, table: str, prefix: bytes, progress: Progress
) -> Iterator[Tally]:
    """Keys `<prefix><id>:…` come summed by id, in several parts. Large rows come alone."""
    rest = f"instr(substr(name, {len(prefix) + 1}), x'3a')"
    # The LIMIT keeps the subquery apart; merged into the outer one, its values would be sorted.
    sql = (
        f"SELECT CASE WHEN name >= ?3 AND name < ?4 AND ifnull(size, 0) <= {LARGE_VALUE_BYTES} "
        f"THEN ifnull(substr(name, 1, {len(prefix)} + nullif({rest}, 0)), name) ELSE name END, "
        "count(*), count(*) - count(size), ifnull(sum(size), 0) "
        f"FROM (SELECT {_KEY} AS name, octet_length(value) AS size FROM {quoted(table)} "
        "WHERE rowid BETWEEN ?1 AND ?2 LIMIT -1) GROUP BY 1"
    )

    tally = partial(_tally, sql, [prefix, after_prefix(prefix)])
    return chain.from_iterable(map_parts(database, table, tally, "Counting rows", progress))


def _tally(sql: str, bounds: list[bytes], database: Database, rowids: Rowids) -> list[Tally]:
    return list(database.query(sql, [*rowids, *bounds]))
