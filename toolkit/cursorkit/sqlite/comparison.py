"""Finds the rows that differ between two databases, comparing their bytes inside SQLite."""

import filecmp
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import apsw

from cursorkit.errors import UnreadableError
from cursorkit.sqlite.database import quoted
from cursorkit.sqlite.paged_copy import PagedCopy
from cursorkit.sqlite.reader import DatabaseReader, file_uri
from cursorkit.system.copying import pending_files
from cursorkit.text.jsontext import to_text

_SMALL_FILE = 16 * 1024 * 1024
_STREAMED_VALUE = 8 * 1024 * 1024
_CHUNK = 1024 * 1024
_THREADS = 2


class RowDifference(NamedTuple):
    table: str
    key: str
    size_before: int | None
    """None if the row is absent. A NULL value has size 0."""
    size_after: int | None


class ComparedTables(NamedTuple):
    path: Path
    file: Path
    """The copy that is read."""
    columns: dict[str, list[str]]
    """Of each table that is compared: its key, its value, and then the others."""
    pages: PagedCopy | None = None


def side_of(
    reader: DatabaseReader, path: Path | None, tables: Iterable[str]
) -> ComparedTables | None:
    if path is None:
        return None
    database = reader.open(path)
    known = {
        name: [*database.pairs[name], *database.other_columns(name)]
        for name in tables
        if database.has(name)
    }
    return ComparedTables(path, reader.readable_file(path), known, reader.paged.get(path))


class Comparison:
    """Compares two databases; large ones in the background from the start. Close it when done."""

    def __init__(self, before: ComparedTables | None, after: ComparedTables | None) -> None:
        self._sides = {name: side for name, side in (("a", before), ("b", after)) if side}
        self._connections: list[apsw.Connection] = []
        self._pool = ThreadPoolExecutor(_THREADS)
        self._running: list[Future[None]] = []
        self._is_closed = False
        files = [side.file for side in self._sides.values()]
        self._is_paged = any(side.pages for side in self._sides.values())
        # Pages come through Python, so threads would only wait for each other.
        if not self._is_paged and any(file.stat().st_size > _SMALL_FILE for file in files):
            self._running = [self._pool.submit(self._find, n, _THREADS) for n in range(_THREADS)]

    def differences(self) -> Iterator[RowDifference]:
        """Raises `UnreadableError` before the first row if either database is damaged."""
        try:
            for task in self._running:
                task.result()
            if not self._running and not self._are_same_files():
                self._find(0, 1)
            for connection in self._connections:
                for table, key, *sizes in connection.execute("SELECT * FROM main.found"):
                    yield RowDifference(table, to_text(key or b""), *sizes)
        except apsw.Error as error:
            names = " with ".join(str(side.path) for side in self._sides.values())
            raise UnreadableError(
                f"Can't compare {names}: {error}. `cursorkit recover` salvages the rows of a "
                "damaged database."
            ) from error

    def close(self) -> None:
        self._is_closed = True
        self._pool.shutdown()
        for connection in self._connections:
            connection.close(True)

    def _are_same_files(self) -> bool:
        files = [side.file for side in self._sides.values()]
        if len(files) < 2 or self._is_paged or any(map(pending_files, files)):
            return False
        filecmp.clear_cache()  # it would trust a file's size and time
        return filecmp.cmp(files[0], files[1], shallow=False)

    def _find(self, part: int, parts: int) -> None:
        """Keys go to a temporary table, so that memory does not grow with their number."""
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE | apsw.SQLITE_OPEN_URI
        connection = apsw.Connection("", flags=flags)
        self._connections.append(connection)
        connection.set_progress_handler(lambda: self._is_closed, 200_000)
        connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        connection.execute("CREATE TABLE found (name, key, size_before, size_after)")
        if self._is_paged:
            connection.pragma("locking_mode", "exclusive")
        for name, side in self._sides.items():
            is_copy = side.file != side.path  # `mode=ro` would leave files beside an original
            mode = "?mode=ro" if is_copy and pending_files(side.file) else "?immutable=1"
            mode = side.pages.uri_parameters if side.pages else mode
            connection.execute(f"ATTACH ? AS {name}", [file_uri(side.file) + mode])
        for table in sorted({table for side in self._sides.values() for table in side.columns}):
            for select in self._selects(connection, table, part, parts):
                connection.execute(f"INSERT INTO main.found {select}")

    def _selects(
        self, connection: apsw.Connection, table: str, part: int, parts: int
    ) -> Iterator[str]:
        holders = [name for name, side in self._sides.items() if table in side.columns]
        key, value = map(quoted, self._sides[holders[0]].columns[table][:2])
        size = f"ifnull(octet_length(x.{value}), 0)"
        for name in holders if part == 0 else ():
            only_here = "1"
            if len(holders) == 2:
                only_here = _absent_from(table, key, value, name, "b" if name == "a" else "a")
            sizes = f"{size}, NULL" if name == "a" else f"NULL, {size}"
            yield (
                f"SELECT '{table}', CAST({key} AS BLOB), {sizes} FROM {name}.{table} x "
                f"WHERE {only_here}"
            )
        if len(holders) == 2:
            last = connection.execute(f"SELECT ifnull(max(rowid), 0) FROM a.{table}").get
            bounds = [-(2**63), *(last * n // parts for n in range(1, parts)), 2**63 - 1]
            rows = f"x.rowid > {bounds[part]} AND x.rowid <= {bounds[part + 1]}"
            yield self._changed(connection, table, rows)

    def _changed(self, connection: apsw.Connection, table: str, rows: str) -> str:
        before, after = (side.columns[table] for side in self._sides.values())
        key, value = quoted(before[0]), before[1]
        others = [quoted(name) for name in before[2:] if name in after]
        connection.create_scalar_function(
            "streams_differ", partial(_differ, connection, table, value), 2
        )
        old, new = f"x.{value}", f"y.{value}"
        # A row that was not saved again keeps its rowid, which spares a search of the index.
        return f"""
            SELECT '{table}', CAST(x.{key} AS BLOB),
                   ifnull(octet_length({old}), 0), ifnull(octet_length({new}), 0)
            FROM a.{table} x CROSS JOIN b.{table} y ON y.rowid = coalesce(
                (SELECT rowid FROM b.{table} WHERE rowid = x.rowid AND +{key} = x.{key}),
                (SELECT rowid FROM b.{table} WHERE {key} = x.{key}))
            WHERE {rows} AND (CASE
                WHEN typeof({old}) != typeof({new}) THEN 1
                WHEN octet_length({old}) != octet_length({new}) THEN 1
                WHEN octet_length({old}) > {_STREAMED_VALUE} THEN streams_differ(x.rowid, y.rowid)
                ELSE {old} IS NOT {new} END
                {"".join(f" OR x.{name} IS NOT y.{name}" for name in others)})"""


def _absent_from(table: str, key: str, value: str, here: str, there: str) -> str:
    """From the two key indexes. A row with no key counts as present if its value is."""
    return f"""
        rowid IN (SELECT rowid FROM {here}.{table} h
                  WHERE NOT EXISTS (SELECT 1 FROM {there}.{table} WHERE {key} = h.{key}))
        AND ({key} NOT NULL OR NOT EXISTS (
            SELECT 1 FROM {there}.{table} WHERE {key} IS NULL AND {value} IS x.{value}))"""


def _differ(connection: apsw.Connection, table: str, column: str, *rowids: object) -> bool:
    """For two values of one length that are too large to hold in memory."""
    old, new = (rowid for rowid in rowids if isinstance(rowid, int))
    with (
        connection.blob_open("a", table, column, old, False) as first,
        connection.blob_open("b", table, column, new, False) as second,
    ):
        chunks = range(0, first.length(), _CHUNK)
        if all(first.read(_CHUNK) == second.read(_CHUNK) for _ in chunks):
            return False
    return True
