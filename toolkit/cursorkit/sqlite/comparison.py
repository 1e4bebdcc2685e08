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
    """A row that was added, removed or changed between two databases."""

    table: str
    key: str
    size_before: int | None
    """The length of the value, or None if the row is absent. A NULL value has size 0."""
    size_after: int | None


class ComparedTables(NamedTuple):
    """One side of a comparison: a database, and the tables of it that are compared."""

    path: Path
    file: Path
    """The file that is read: a private copy of `path`, or `path` itself."""
    columns: dict[str, list[str]]
    """The column names of each compared table: its key, its value, and then the others."""
    pages: PagedCopy | None = None


def side_of(
    reader: DatabaseReader, path: Path | None, tables: Iterable[str]
) -> ComparedTables | None:
    """Opens a database as one side of a `Comparison`. Returns None if `path` is None."""
    if path is None:
        return None
    database = reader.open(path)
    columns = {
        name: [*database.key_value_columns[name], *database.other_columns(name)]
        for name in tables
        if database.has(name)
    }
    return ComparedTables(path, reader.readable_file(path), columns, reader.paged.get(path))


class Comparison:
    """Compares the rows of two databases. Close it when done.

    If a database is large, background threads start comparing at once.
    """

    def __init__(self, before: ComparedTables | None, after: ComparedTables | None) -> None:
        self._sides = {schema: side for schema, side in (("a", before), ("b", after)) if side}
        """Each database that exists, by the schema name under which it is attached."""
        self._connections: list[apsw.Connection] = []
        self._pool = ThreadPoolExecutor(_THREADS)
        self._tasks: list[Future[None]] = []
        self._is_closed = False
        files = [side.file for side in self._sides.values()]
        self._is_paged = any(side.pages for side in self._sides.values())
        # A paged copy is read through Python code, so threads would only wait for each other.
        if not self._is_paged and any(file.stat().st_size > _SMALL_FILE for file in files):
            self._tasks = [
                self._pool.submit(self._compare_part, part, _THREADS) for part in range(_THREADS)
            ]

    def differences(self) -> Iterator[RowDifference]:
        """Yields each row that was added, removed or changed.

        Raises `UnreadableError` before the first row if either database is damaged.
        """
        try:
            for task in self._tasks:
                task.result()
            if not self._tasks and not self._are_identical_files():
                self._compare_part(0, 1)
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
        """Interrupts any comparison that is still running, and closes the connections."""
        self._is_closed = True
        self._pool.shutdown()
        for connection in self._connections:
            connection.close(True)

    def _are_identical_files(self) -> bool:
        """Returns True if both database files have identical bytes, and no WAL or journal."""
        files = [side.file for side in self._sides.values()]
        if len(files) < 2 or self._is_paged or any(map(pending_files, files)):
            return False
        filecmp.clear_cache()  # the cache would trust a file's size and modification time
        return filecmp.cmp(files[0], files[1], shallow=False)

    def _compare_part(self, part: int, parts: int) -> None:
        """Compares one of `parts` shares of the rows, on a connection of its own.

        The differing keys go to a temporary table, so that memory does not grow with their number.
        """
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE | apsw.SQLITE_OPEN_URI
        connection = apsw.Connection("", flags=flags)
        self._connections.append(connection)
        connection.set_progress_handler(lambda: self._is_closed, 200_000)
        connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        connection.execute("CREATE TABLE found (name, key, size_before, size_after)")
        if self._is_paged:
            connection.pragma("locking_mode", "exclusive")
        for schema, side in self._sides.items():
            is_copy = side.file != side.path  # `mode=ro` would leave files beside an original
            mode = "?mode=ro" if is_copy and pending_files(side.file) else "?immutable=1"
            if side.pages:
                mode = side.pages.uri_parameters
            connection.execute(f"ATTACH ? AS {schema}", [file_uri(side.file) + mode])
        for table in sorted({table for side in self._sides.values() for table in side.columns}):
            for select in self._difference_queries(connection, table, part, parts):
                connection.execute(f"INSERT INTO main.found {select}")

    def _difference_queries(
        self, connection: apsw.Connection, table: str, part: int, parts: int
    ) -> Iterator[str]:
        """Yields the SELECT statements that find one share of a table's differences.

        Part 0 finds all added and removed rows. The changed rows are divided among the parts by
        rowid.
        """
        schemas = [schema for schema, side in self._sides.items() if table in side.columns]
        is_in_both = len(schemas) == 2
        key, value = map(quoted, self._sides[schemas[0]].columns[table][:2])
        size = f"ifnull(octet_length(x.{value}), 0)"
        if part == 0:
            for schema in schemas:
                only_here = "1"
                if is_in_both:
                    other_schema = "b" if schema == "a" else "a"
                    only_here = _absent_condition(table, key, value, schema, other_schema)
                sizes = f"{size}, NULL" if schema == "a" else f"NULL, {size}"
                yield (
                    f"SELECT '{table}', CAST({key} AS BLOB), {sizes} FROM {schema}.{table} x "
                    f"WHERE {only_here}"
                )
        if is_in_both:
            last_rowid = connection.execute(f"SELECT ifnull(max(rowid), 0) FROM a.{table}").get
            inner_bounds = [last_rowid * index // parts for index in range(1, parts)]
            bounds = [-(2**63), *inner_bounds, 2**63 - 1]
            rowid_condition = f"x.rowid > {bounds[part]} AND x.rowid <= {bounds[part + 1]}"
            yield self._changed_rows_query(connection, table, rowid_condition)

    def _changed_rows_query(
        self, connection: apsw.Connection, table: str, rowid_condition: str
    ) -> str:
        """Builds the SELECT for the rows that both databases have, but with different content.

        `rowid_condition` is SQL that limits the rows of the first database.
        """
        before, after = (side.columns[table] for side in self._sides.values())
        key = quoted(before[0])
        value = before[1]
        other_columns = [quoted(name) for name in before[2:] if name in after]
        connection.create_scalar_function(
            "streams_differ", partial(_large_values_differ, connection, table, value), 2
        )
        old, new = f"x.{value}", f"y.{value}"
        # A row that was not saved again keeps its rowid, which spares a search of the index.
        return f"""
            SELECT '{table}', CAST(x.{key} AS BLOB),
                   ifnull(octet_length({old}), 0), ifnull(octet_length({new}), 0)
            FROM a.{table} x CROSS JOIN b.{table} y ON y.rowid = coalesce(
                (SELECT rowid FROM b.{table} WHERE rowid = x.rowid AND +{key} = x.{key}),
                (SELECT rowid FROM b.{table} WHERE {key} = x.{key}))
            WHERE {rowid_condition} AND (CASE
                WHEN typeof({old}) != typeof({new}) THEN 1
                WHEN octet_length({old}) != octet_length({new}) THEN 1
                WHEN octet_length({old}) > {_STREAMED_VALUE} THEN streams_differ(x.rowid, y.rowid)
                ELSE {old} IS NOT {new} END
                {"".join(f" OR x.{name} IS NOT y.{name}" for name in other_columns)})"""


def _absent_condition(table: str, key: str, value: str, here: str, there: str) -> str:
    """Builds the SQL condition for the rows of database `here` that database `there` lacks.

    It is answered from the two key indexes. A row with a NULL key counts as present if its value
    is.
    """
    return f"""
        rowid IN (SELECT rowid FROM {here}.{table} h
                  WHERE NOT EXISTS (SELECT 1 FROM {there}.{table} WHERE {key} = h.{key}))
        AND ({key} NOT NULL OR NOT EXISTS (
            SELECT 1 FROM {there}.{table} WHERE {key} IS NULL AND {value} IS x.{value}))"""


def _large_values_differ(
    connection: apsw.Connection, table: str, column: str, *rowids: object
) -> bool:
    """Returns True if two large values of equal length differ, comparing them chunk by chunk."""
    old_rowid, new_rowid = (rowid for rowid in rowids if isinstance(rowid, int))
    with (
        connection.blob_open("a", table, column, old_rowid, False) as old_blob,
        connection.blob_open("b", table, column, new_rowid, False) as new_blob,
    ):
        chunk_starts = range(0, old_blob.length(), _CHUNK)
        if all(old_blob.read(_CHUNK) == new_blob.read(_CHUNK) for _ in chunk_starts):
            return False
    return True
