"""Reads the tables of one open SQLite database, and explains SQLite's errors."""

from collections.abc import Callable, Container, Generator, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from cursorkit import limits
from cursorkit.errors import CursorkitError, CursorRunningError, UnreadableError
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row, Scalar
from cursorkit.text.jsontext import to_bytes, to_text


def explain(error: apsw.Error, path: Path) -> CursorkitError:
    """Turn an SQLite error into one that names the file, the cause and the next step."""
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
    return UnreadableError(f"{path} {cause}. `cursorkit recover` salvages the rows that are left.")


_VALUE = (
    "typeof({0}), ifnull(octet_length({0}), 0), "
    f"CASE WHEN octet_length({{0}}) <= {MAX_VALUE_BYTES} THEN CAST({{0}} AS BLOB) END"
)


def after_prefix(prefix: bytes) -> bytes:
    """The first key past all those that start with `prefix`."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


@lru_cache
def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class BegunScan(NamedTuple):
    job: object
    results: Generator[Any]


class Database:
    """An open database. `path` is the original's, even when the connection is to a copy."""

    def __init__(
        self,
        connection: apsw.Connection,
        path: Path,
        reopen: Callable[[], "Database"] | None = None,
        prove: Callable[[], None] | None = None,
    ) -> None:
        self.connection = connection
        self.reopen = reopen
        """Opens the same moment of the same file again, also in another process."""
        self.prove = prove
        """Set if what is read must be proven to be of one moment."""
        self.path = path
        self.begun: list[BegunScan] = []
        """The scans that other processes are making ahead of need."""
        self._lookups: dict[tuple[str, str], str] = {}

    def close(self) -> None:
        while self.begun:
            self.begun.pop().results.close()
        self.connection.close(True)

    def query(self, sql: str, bindings: Sequence[Scalar] = ()) -> Iterator[tuple[Any, ...]]:
        try:
            # Not `yield from`, which would close a cursor whose connection may be gone.
            for row in self.connection.execute(sql, tuple(bindings)):  # noqa: UP028
                yield row
        except (apsw.Error, UnicodeDecodeError) as error:
            raise self._explained(error) from error

    def _first(self, sql: str, bindings: Sequence[Scalar]) -> tuple[Any, ...] | None:
        """Of a query that gives one row at most. It is run to its end, and so holds no lock."""
        try:
            rows = self.connection.execute(sql, bindings).fetchall()
        except (apsw.Error, UnicodeDecodeError) as error:
            raise self._explained(error) from error
        return rows[0] if rows else None

    def _explained(self, error: Exception) -> CursorkitError:
        """Text that can't be decoded is in a name, or in SQLite's message that quotes one."""
        return explain(error if isinstance(error, apsw.Error) else apsw.CorruptError(), self.path)

    def scalar(self, sql: str, bindings: Sequence[Scalar] = ()) -> Any:
        row = self._first(sql, bindings)
        return row[0] if row else None

    @cached_property
    def tables(self) -> dict[str, list[str]]:
        """The columns of each ordinary table."""
        names = self.query("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        return {
            name: [row[0] for row in self.query("SELECT name FROM pragma_table_info(?)", [name])]
            for (name,) in list(names)
        }

    @cached_property
    def pairs(self) -> dict[str, tuple[str, str]]:
        """The key and the value column of each table that has such."""
        return {
            table: ("key" if "key" in names else names[0], value)
            for table, names in self.tables.items()
            if (value := next((each for each in ("value", "data") if each in names[1:]), None))
        }

    def has(self, table: str) -> bool:
        return table in self.pairs

    def _key(self, table: str) -> str:
        return quoted(self.pairs[table][0])

    def other_columns(self, table: str) -> list[str]:
        return [
            name for name in self.tables.get(table, ()) if name not in self.pairs.get(table, ())
        ]

    def _select(
        self,
        table: str,
        columns: str,
        prefix: str = "",
        order: str = "key",
        rowids: tuple[int, int] | None = None,
    ) -> Iterator[tuple[Any, ...]]:
        if not self.has(table):
            return iter(())
        key, columns = self._key(table), columns.format(self.pairs[table][1])
        sql = f"SELECT ifnull(CAST({key} AS BLOB), x''){columns} FROM {quoted(table)}"
        bounds: list[Scalar] = []
        if prefix:
            low = to_bytes(prefix)
            bounds = [low, after_prefix(low)]
            # `+` keeps SQLite off the index, from which it would have to sort every value.
            tested = key if order == "key" else f"+{key}"
            sql += f" WHERE {tested} >= CAST(? AS TEXT) AND {tested} < CAST(? AS TEXT)"
        if rowids:
            sql += f" {'AND' if prefix else 'WHERE'} rowid BETWEEN ? AND ?"
            bounds += rowids
        return self.query(f"{sql} ORDER BY {key if order == 'key' else 'rowid'}", bounds)

    def _one(self, table: str, columns: str, key: str) -> tuple[Any, ...] | None:
        if (sql := self._lookups.get((table, columns))) is None:
            if not self.has(table):
                return None
            where = f"FROM {quoted(table)} WHERE {self._key(table)} = CAST(? AS TEXT)"
            sql = f"SELECT {columns.format(self.pairs[table][1])} {where}"
            self._lookups[table, columns] = sql
        return self._first(sql, (to_bytes(key),))

    def get(self, table: str, key: str) -> Row | None:
        found = self._one(table, _VALUE, key)
        return Row(key, *found) if found else None

    def size_of(self, table: str, key: str) -> int | None:
        """None for a row that is absent or NULL. The value is not read."""
        found = self._one(table, "octet_length({0})", key)
        return found[0] if found else None

    def rows(self, table: str, prefix: str = "") -> Iterator[Row]:
        """The rows whose key starts with `prefix`, in key order."""
        for key, storage, size, value in self._select(table, f", {_VALUE}", prefix):
            yield Row(to_text(key), storage, size, value)

    def rows_as_written(self, table: str, prefix: str) -> Iterator[Row]:
        """The same rows, oldest write first, which is also the order of the file's pages."""
        if self.has(table):
            key, low, name = self._key(table), to_bytes(prefix), quoted(table)
            sql = (
                f"SELECT CAST({key} AS BLOB), {_VALUE.format(self.pairs[table][1])} FROM {name} "
                f"WHERE rowid IN (SELECT rowid FROM {name} WHERE {key} >= CAST(? AS TEXT) "
                f"AND {key} < CAST(? AS TEXT)) ORDER BY rowid"
            )
            for found, storage, size, value in self.query(sql, [low, after_prefix(low)]):
                yield Row(to_text(found), storage, size, value)

    def rowids(self, table: str, prefix: str) -> Iterator[tuple[bytes, int]]:
        """Each raw key with its rowid, from the index alone."""
        return self._select(table, ", rowid", prefix)

    def scan(
        self, table: str, prefix: str = "", rowids: tuple[int, int] | None = None
    ) -> Iterator[Row]:
        """Every row in the order of the file's pages: the fast way to read a whole table."""
        for key, storage, size, value in self._select(
            table, f", {_VALUE}", prefix, "rowid", rowids
        ):
            yield Row(to_text(key), storage, size, value)

    def scan_past_damage(
        self, table: str, prefix: str, rowids: tuple[int, int], warnings: Warnings
    ) -> Iterator[Row]:
        """As `scan`, but it names a damaged page, and goes on past it in ever longer steps."""
        (start, end), step = rowids, 1
        while start <= end:
            try:
                rows = self._select(table, f", rowid, {_VALUE}", prefix, "rowid", (start, end))
                for key, rowid, storage, size, value in rows:
                    start, step = max(start, rowid + 1), 1
                    yield Row(to_text(key), storage, size, value)
                return
            except UnreadableError as error:
                warnings.add_unreadable(self.path, str(error))
                start, step = start + step, step * 2

    def keys(self, table: str, prefix: str = "") -> Iterator[str]:
        """Keys in order, from the index alone."""
        return (to_text(key) for (key,) in self._select(table, "", prefix))

    def count(self, table: str, prefix: str) -> int:
        """The rows under `prefix` that are not NULL."""
        return sum(size is not None for _, size in self.sizes(table, prefix))

    def prefixes(
        self, table: str, prefix_of: Callable[[str], str | None], under: str = ""
    ) -> Iterator[str]:
        """Each prefix that some key has, or the key where it has none, by skipping in the index."""
        if not self.has(table):
            return
        key, start = self._key(table), to_bytes(under)
        sql = (
            f"SELECT CAST({key} AS BLOB) FROM {quoted(table)} WHERE {key} >= CAST(? AS TEXT) "
            f"AND {key} < x'' ORDER BY {key} LIMIT 1"  # every text sorts before a BLOB
        )
        while (found := self.scalar(sql, [start])) is not None and to_text(found).startswith(under):
            prefix = prefix_of(to_text(found))
            yield prefix or to_text(found)
            start = after_prefix(to_bytes(prefix)) if prefix else found + b"\0"

    def keys_as_written(self, table: str, prefix: str, but: Container[str] = ()) -> list[str]:
        """Keys of non-NULL rows, oldest write first. Saving a row again makes it the newest.

        The rows of the keys in `but` are not touched.
        """
        found = sorted((rowid, to_text(key)) for key, rowid in self.rowids(table, prefix))
        return [key for _, key in found if key not in but and self.size_of(table, key) is not None]

    def last_written(self, table: str, prefix: str) -> str | None:
        """The newest key under `prefix`, from the index alone."""
        key, low = self._key(table), to_bytes(prefix)
        sql = (
            f"SELECT CAST({key} AS BLOB), max(+rowid) FROM {quoted(table)} "
            f"WHERE {key} >= CAST(? AS TEXT) AND {key} < CAST(? AS TEXT)"
        )
        found = self.scalar(sql, [low, after_prefix(low)])
        return to_text(found) if found else None

    def sizes(self, table: str, prefix: str = "") -> Iterator[tuple[bytes, int | None]]:
        """Each raw key with its value's length, None for NULL. No value is read."""
        order = "key" if prefix else "rowid"
        return self._select(table, ", octet_length({0})", prefix, order)

    def columns(self, table: str, key: str, names: Sequence[str]) -> dict[str, Scalar]:
        """Those of the named columns that the table has, for one row."""
        present = names and [name for name in names if name in self.tables.get(table, ())]
        if not (present and self.has(table)):
            return {}
        sql = f"SELECT {', '.join(map(quoted, present))} FROM {quoted(table)} "
        found = self._first(f"{sql} WHERE {self._key(table)} = CAST(? AS TEXT)", (to_bytes(key),))
        return dict(zip(present, found, strict=True)) if found else {}

    def records(
        self, table: str, column: str | None = None, value: Scalar = None, *, order: str = ""
    ) -> Iterator[dict[str, str | None]]:
        """The rows of any table, as text; with `column`, those in which it has `value`."""
        names = self.tables.get(table, [])
        if not names or (column and column not in names):
            return
        texts = (
            f"CASE WHEN octet_length({name}) <= {MAX_VALUE_BYTES} THEN CAST({name} AS BLOB) END"
            for name in map(quoted, names)
        )
        sql = f"SELECT {', '.join(texts)} FROM {quoted(table)}"
        sql += f" WHERE {quoted(column)} = CAST(? AS TEXT)" if column else ""
        sql += f" ORDER BY {quoted(order)}" if order in names else ""
        for row in self.query(sql, [to_bytes(str(value))] if column else []):
            yield {
                name: to_text(cell) if cell else None for name, cell in zip(names, row, strict=True)
            }

    def measure(self, table: str) -> tuple[int, int]:
        """Rows and bytes of a table of any shape."""
        lengths = " + ".join(f"ifnull(octet_length({quoted(c)}), 0)" for c in self.tables[table])
        rows, size = next(self.query(f"SELECT count(*), sum({lengths}) FROM {quoted(table)}"))
        return rows, size or 0

    @cached_property
    def size(self) -> int:
        return int(self.scalar("PRAGMA page_count") * self.scalar("PRAGMA page_size"))

    @property
    def is_small(self) -> bool:
        return self.size <= limits.SMALL_DATABASE_BYTES

    def count_keys(self, table: str, prefix: str) -> int:
        """NULL rows included, from the index alone."""
        key, low = self._key(table), to_bytes(prefix)
        where = f"{key} >= CAST(? AS TEXT) AND {key} < CAST(? AS TEXT)"
        sql = f"SELECT count(*) FROM {quoted(table)} WHERE {where}"
        return int(self.scalar(sql, [low, after_prefix(low)]))

    def free_bytes(self) -> int:
        """What VACUUM would give back, at least."""
        return int(self.scalar("PRAGMA freelist_count") * self.scalar("PRAGMA page_size"))

    def integrity_problems(self, *, deep: bool) -> list[str]:
        check = "integrity_check" if deep else "quick_check"
        return [line for (line,) in self.query(f"PRAGMA {check}(5)") if line != "ok"]
