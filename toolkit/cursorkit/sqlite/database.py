"""Reads the tables of one open SQLite database, and explains SQLite's errors."""

from collections.abc import Callable, Container, Generator, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from cursorkit import limits
from cursorkit.errors import CursorkitError, CursorRunningError, UnreadableError, explain_os_error
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row, Scalar
from cursorkit.text.jsontext import to_bytes, to_text

_VALUE = (
    "typeof({0}), ifnull(octet_length({0}), 0), "
    f"CASE WHEN octet_length({{0}}) <= {MAX_VALUE_BYTES} THEN CAST({{0}} AS BLOB) END"
)
"""Selects the storage class, size and bytes of a `Row`. `{0}` stands for the value column."""


def explain_sqlite_error(error: apsw.Error, path: Path) -> CursorkitError:
    """Turns an SQLite error into one that names the file, the cause and the next step."""
    if isinstance(error, apsw.BusyError | apsw.LockedError):
        return CursorRunningError(
            f"{path} is locked: Cursor or another program has it open. Close that program and "
            "run the command again."
        )
    if isinstance(error, apsw.FullError):
        return CursorkitError(f"{path}: the disk is full. Free some space and run it again.")
    if isinstance(error, apsw.NotADBError):
        cause = "is not an SQLite database, or its header is ruined"
    elif isinstance(error, apsw.CorruptError):
        cause = "is damaged or truncated"
    else:
        return UnreadableError(
            f"{path}: {error}. Check the file's permissions and the disk's free space."
        )
    return UnreadableError(
        f"{path} {cause}. `cursorkit recover` saves the rows that are left. If Cursor uses this "
        "file, `cursorkit repair` rebuilds it."
    )


def after_prefix(prefix: bytes) -> bytes:
    """Returns the first key that sorts after all keys that start with `prefix`."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


@lru_cache
def quoted(name: str) -> str:
    """Quotes a table or column name for use in SQL."""
    return '"' + name.replace('"', '""') + '"'


class BackgroundScan(NamedTuple):
    """A table scan that helper processes started before its results were asked for."""

    job: object
    """Identifies the scan, so that a later request for the same one can find it."""
    results: Generator[Any]


class Database:
    """Reads an open database. `path` is the original's, even if the connection is to a copy."""

    def __init__(
        self,
        connection: apsw.Connection,
        path: Path,
        reopen: Callable[[], "Database"] | None = None,
        prove: Callable[[], None] | None = None,
    ) -> None:
        self.connection = connection
        self.reopen = reopen
        """Opens the same state of the same file again, in this process or another."""
        self.prove = prove
        """Checks that the pages read so far are of one commit. None if that needs no check."""
        self.path = path
        self.background_scans: list[BackgroundScan] = []
        """The scans that helper processes have started, and that nobody has asked for yet."""
        self._lookup_statements: dict[tuple[str, str], str] = {}

    def close(self) -> None:
        """Stops any background scans and closes the connection."""
        while self.background_scans:
            self.background_scans.pop().results.close()
        self.connection.close(True)

    def query(self, sql: str, bindings: Sequence[Scalar] = ()) -> Iterator[tuple[Any, ...]]:
        """Yields the rows of an SQL query, and turns SQLite's errors into cursorkit's."""
        try:
            # Not `yield from`, which would close a cursor whose connection may be gone.
            for row in self.connection.execute(sql, tuple(bindings)):  # noqa: UP028
                yield row
        except (apsw.Error, UnicodeDecodeError, OSError) as error:
            raise self._explain_error(error) from error

    def _single_row(self, sql: str, bindings: Sequence[Scalar]) -> tuple[Any, ...] | None:
        """Returns the row of a query that gives at most one, or None.

        The query is run to its end, so that it holds no lock.
        """
        try:
            rows = self.connection.execute(sql, bindings).fetchall()
        except (apsw.Error, UnicodeDecodeError, OSError) as error:
            raise self._explain_error(error) from error
        return rows[0] if rows else None

    def _explain_error(self, error: Exception) -> CursorkitError:
        """Turns an error of SQLite, of the disk or of decoding into a `CursorkitError`.

        Undecodable text counts as damage: it comes from a name in the schema, or from an SQLite
        message that quotes one.
        """
        if isinstance(error, OSError):
            return UnreadableError(explain_os_error(error, self.path))
        sqlite_error = error if isinstance(error, apsw.Error) else apsw.CorruptError()
        return explain_sqlite_error(sqlite_error, self.path)

    def scalar(self, sql: str, bindings: Sequence[Scalar] = ()) -> Any:
        """Returns the first column of a query's only row, or None if it gives no row."""
        row = self._single_row(sql, bindings)
        return row[0] if row else None

    @cached_property
    def tables(self) -> dict[str, list[str]]:
        """Maps the name of each ordinary table to the names of its columns."""
        names = self.query("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        return {
            name: [row[0] for row in self.query("SELECT name FROM pragma_table_info(?)", [name])]
            for (name,) in list(names)
        }

    @cached_property
    def key_value_columns(self) -> dict[str, tuple[str, str]]:
        """Maps each key-value table to the names of its key column and its value column."""
        pairs: dict[str, tuple[str, str]] = {}
        for table, names in self.tables.items():
            value_column = next((name for name in ("value", "data") if name in names[1:]), None)
            if value_column:
                key_column = "key" if "key" in names else names[0]
                pairs[table] = (key_column, value_column)
        return pairs

    def has(self, table: str) -> bool:
        """Returns True if the database has a key-value table of this name."""
        return table in self.key_value_columns

    def _key_column(self, table: str) -> str:
        """Returns the quoted name of a table's key column."""
        return quoted(self.key_value_columns[table][0])

    def other_columns(self, table: str) -> list[str]:
        """Returns the names of a table's columns other than its key and its value."""
        return [
            name
            for name in self.tables.get(table, ())
            if name not in self.key_value_columns.get(table, ())
        ]

    def _select(
        self,
        table: str,
        columns: str,
        prefix: str = "",
        order: str = "key",
        rowids: tuple[int, int] | None = None,
    ) -> Iterator[tuple[Any, ...]]:
        """Yields the raw key and further columns of each row whose key starts with `prefix`.

        `columns` is SQL that is empty or starts with a comma, in which `{0}` stands for the value
        column. `order` is "key" or "rowid". A missing table gives no rows.
        """
        if not self.has(table):
            return iter(())
        key_column = self._key_column(table)
        columns = columns.format(self.key_value_columns[table][1])
        sql = f"SELECT ifnull(CAST({key_column} AS BLOB), x''){columns} FROM {quoted(table)}"
        bounds: list[Scalar] = []
        if prefix:
            low = to_bytes(prefix)
            bounds = [low, after_prefix(low)]
            # `+` stops SQLite from using the key index, which would make it sort every value.
            compared = key_column if order == "key" else f"+{key_column}"
            sql += f" WHERE {compared} >= CAST(? AS TEXT) AND {compared} < CAST(? AS TEXT)"
        if rowids:
            sql += f" {'AND' if prefix else 'WHERE'} rowid BETWEEN ? AND ?"
            bounds += rowids
        order_by = key_column if order == "key" else "rowid"
        return self.query(f"{sql} ORDER BY {order_by}", bounds)

    def _select_by_key(self, table: str, columns: str, key: bytes) -> tuple[Any, ...] | None:
        """Returns some columns of the row with this key, or None if there is no such row.

        `columns` is SQL in which `{0}` stands for the value column.
        """
        sql = self._lookup_statements.get((table, columns))
        if sql is None:
            if not self.has(table):
                return None
            where = f"FROM {quoted(table)} WHERE {self._key_column(table)} = CAST(? AS TEXT)"
            sql = f"SELECT {columns.format(self.key_value_columns[table][1])} {where}"
            self._lookup_statements[table, columns] = sql
        return self._single_row(sql, (key,))

    def get(self, table: str, key: str) -> Row | None:
        """Returns the row with this key, or None if the row or the table is missing."""
        cells = self._select_by_key(table, _VALUE, to_bytes(key))
        return Row(key, cells[0], cells[1], cells[2]) if cells else None

    def value_of(self, table: str, key: bytes) -> bytes | None:
        """Returns the bytes of a row's value, given its raw key. None if it is absent or NULL."""
        cells = self._select_by_key(table, "CAST({0} AS BLOB)", key)
        return cells[0] if cells else None

    def size_of(self, table: str, key: str) -> int | None:
        """Returns the length of a row's value without reading it. None if it is absent or NULL."""
        cells = self._select_by_key(table, "octet_length({0})", to_bytes(key))
        return cells[0] if cells else None

    def rows(self, table: str, prefix: str = "") -> Iterator[Row]:
        """Yields the rows whose key starts with `prefix`, in key order."""
        for key, storage, size, value in self._select(table, f", {_VALUE}", prefix):
            yield Row(to_text(key), storage, size, value)

    def rows_as_written(self, table: str, prefix: str) -> Iterator[Row]:
        """Yields the rows whose key starts with `prefix`, oldest write first.

        That is also the order of the file's pages.
        """
        if self.has(table):
            key_column = self._key_column(table)
            low = to_bytes(prefix)
            quoted_table = quoted(table)
            value_columns = _VALUE.format(self.key_value_columns[table][1])
            sql = (
                f"SELECT CAST({key_column} AS BLOB), {value_columns} FROM {quoted_table} "
                f"WHERE rowid IN (SELECT rowid FROM {quoted_table} "
                f"WHERE {key_column} >= CAST(? AS TEXT) AND {key_column} < CAST(? AS TEXT)) "
                "ORDER BY rowid"
            )
            for raw_key, storage, size, value in self.query(sql, [low, after_prefix(low)]):
                yield Row(to_text(raw_key), storage, size, value)

    def rows_at(self, table: str, rowids: Sequence[int]) -> Iterator[Row]:
        """Yields the rows that have these rowids, in the order of the file's pages."""
        key_column, value_column = map(quoted, self.key_value_columns[table])
        sql = (
            f"SELECT CAST({key_column} AS BLOB), {_VALUE.format(value_column)} "
            f"FROM {quoted(table)} WHERE rowid IN (SELECT value FROM json_each(?)) ORDER BY rowid"
        )
        for key, storage, size, value in self.query(sql, [str(list(rowids))]):
            yield Row(to_text(key), storage, size, value)

    def rowids(self, table: str, prefix: str) -> Iterator[tuple[bytes, int]]:
        """Yields the raw key and the rowid of each row under `prefix`, reading only the index."""
        return self._select(table, ", rowid", prefix)

    def scan(
        self, table: str, prefix: str = "", rowids: tuple[int, int] | None = None
    ) -> Iterator[Row]:
        """Yields rows in the order of the file's pages, which is the fast way to read a table."""
        rows = self._select(table, f", {_VALUE}", prefix, "rowid", rowids)
        for key, storage, size, value in rows:
            yield Row(to_text(key), storage, size, value)

    def scan_past_damage(
        self, table: str, prefix: str, rowids: tuple[int, int], warnings: Warnings
    ) -> Iterator[Row]:
        """Yields the rows in a range of rowids, skipping damaged pages with a warning.

        After each consecutive failure, it skips twice as many rowids as before.
        """
        start, end = rowids
        step = 1
        while start <= end:
            try:
                rows = self._select(table, f", rowid, {_VALUE}", prefix, "rowid", (start, end))
                for key, rowid, storage, size, value in rows:
                    start = max(start, rowid + 1)
                    step = 1
                    yield Row(to_text(key), storage, size, value)
                return
            except UnreadableError as error:
                warnings.add_unreadable(self.path, str(error))
                start += step
                step *= 2

    def keys(self, table: str, prefix: str = "") -> Iterator[str]:
        """Yields the keys that start with `prefix`, in order, reading only the index."""
        return (to_text(key) for (key,) in self._select(table, "", prefix))

    def count(self, table: str, prefix: str) -> int:
        """Counts the rows whose key starts with `prefix` and whose value is not NULL."""
        return sum(size is not None for _, size in self.sizes(table, prefix))

    def prefixes(
        self, table: str, prefix_of: Callable[[str], str | None], under: str = ""
    ) -> Iterator[str]:
        """Yields each distinct prefix that `prefix_of` finds in the keys that start with `under`.

        A key that has no prefix is yielded whole. The other keys with a yielded prefix are skipped
        by seeking in the index.
        """
        if not self.has(table):
            return
        key_column = self._key_column(table)
        start = to_bytes(under)
        sql = (
            f"SELECT CAST({key_column} AS BLOB) FROM {quoted(table)} "
            f"WHERE {key_column} >= CAST(? AS TEXT) "
            f"AND {key_column} < x'' "  # every text sorts before a BLOB
            f"ORDER BY {key_column} LIMIT 1"
        )
        while (raw_key := self.scalar(sql, [start])) is not None:
            key = to_text(raw_key)
            if not key.startswith(under):
                return
            prefix = prefix_of(key)
            yield prefix or key
            start = after_prefix(to_bytes(prefix)) if prefix else raw_key + b"\0"

    def keys_as_written(self, table: str, prefix: str, skipped: Container[str] = ()) -> list[str]:
        """Returns the keys of the non-NULL rows under `prefix`, oldest write first.

        Saving a row again makes it the newest. Keys in `skipped` are left out, and their rows are
        not read.
        """
        by_rowid = sorted((rowid, to_text(key)) for key, rowid in self.rowids(table, prefix))
        return [
            key
            for _, key in by_rowid
            if key not in skipped and self.size_of(table, key) is not None
        ]

    def last_written(self, table: str, prefix: str) -> str | None:
        """Returns the most recently written key under `prefix`, reading only the index."""
        key_column = self._key_column(table)
        low = to_bytes(prefix)
        sql = (
            f"SELECT CAST({key_column} AS BLOB), max(+rowid) FROM {quoted(table)} "
            f"WHERE {key_column} >= CAST(? AS TEXT) AND {key_column} < CAST(? AS TEXT)"
        )
        raw_key = self.scalar(sql, [low, after_prefix(low)])
        return to_text(raw_key) if raw_key else None

    def sizes(self, table: str, prefix: str = "") -> Iterator[tuple[bytes, int | None]]:
        """Yields each raw key with its value's length, or None for NULL. No value is read."""
        order = "key" if prefix else "rowid"
        return self._select(table, ", octet_length({0})", prefix, order)

    def columns(self, table: str, key: str, names: Sequence[str]) -> dict[str, Scalar]:
        """Returns one row's values in the named columns, omitting columns the table lacks."""
        if not names:
            return {}
        present = [name for name in names if name in self.tables.get(table, ())]
        if not present or not self.has(table):
            return {}
        select = f"SELECT {', '.join(map(quoted, present))} FROM {quoted(table)} "
        sql = f"{select} WHERE {self._key_column(table)} = CAST(? AS TEXT)"
        cells = self._single_row(sql, (to_bytes(key),))
        return dict(zip(present, cells, strict=True)) if cells else {}

    def records(
        self, table: str, column: str | None = None, value: Scalar = None, *, order: str = ""
    ) -> Iterator[dict[str, str | None]]:
        """Yields the rows of a table of any shape, as dictionaries of text.

        With `column`, it yields only the rows in which that column equals `value`. A cell that is
        NULL, empty or over the size limit becomes None.
        """
        names = self.tables.get(table, [])
        if not names or (column and column not in names):
            return
        expressions = (
            f"CASE WHEN octet_length({name}) <= {MAX_VALUE_BYTES} THEN CAST({name} AS BLOB) END"
            for name in map(quoted, names)
        )
        sql = f"SELECT {', '.join(expressions)} FROM {quoted(table)}"
        bindings = []
        if column:
            sql += f" WHERE {quoted(column)} = CAST(? AS TEXT)"
            bindings.append(to_bytes(str(value)))
        if order in names:
            sql += f" ORDER BY {quoted(order)}"
        for row in self.query(sql, bindings):
            yield {
                name: to_text(cell) if cell else None for name, cell in zip(names, row, strict=True)
            }

    def measure(self, table: str) -> tuple[int, int]:
        """Returns the number of rows and the total bytes in a table of any shape."""
        lengths = " + ".join(
            f"ifnull(octet_length({quoted(column)}), 0)" for column in self.tables[table]
        )
        rows, size = next(self.query(f"SELECT count(*), sum({lengths}) FROM {quoted(table)}"))
        return rows, size or 0

    @cached_property
    def size(self) -> int:
        """Returns the size of the database in bytes, including pages that only its WAL holds."""
        return int(self.scalar("PRAGMA page_count") * self.scalar("PRAGMA page_size"))

    @property
    def is_small(self) -> bool:
        """Returns True if reading the whole database costs next to nothing."""
        return self.size <= limits.SMALL_DATABASE_BYTES

    def count_keys(self, table: str, prefix: str) -> int:
        """Counts the keys that start with `prefix`, NULL rows included, reading only the index."""
        key_column = self._key_column(table)
        low = to_bytes(prefix)
        where = f"{key_column} >= CAST(? AS TEXT) AND {key_column} < CAST(? AS TEXT)"
        sql = f"SELECT count(*) FROM {quoted(table)} WHERE {where}"
        return int(self.scalar(sql, [low, after_prefix(low)]))

    def free_bytes(self) -> int:
        """Returns the size of the free pages, which is the least that VACUUM would reclaim."""
        return int(self.scalar("PRAGMA freelist_count") * self.scalar("PRAGMA page_size"))

    def integrity_problems(self, *, deep: bool) -> list[str]:
        """Returns up to five findings of SQLite's quick check, or with `deep` of its full check."""
        check = "integrity_check" if deep else "quick_check"
        return [line for (line,) in self.query(f"PRAGMA {check}(5)") if line != "ok"]
