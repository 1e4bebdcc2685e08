"""Counts a table's rows and bytes inside SQLite, without reading a value."""

from functools import partial

from cursorkit.limits import LARGE_VALUE_BYTES
from cursorkit.sqlite.database import Database, after_prefix, quoted
from cursorkit.sqlite.parallel import Rowids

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
