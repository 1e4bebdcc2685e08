"""Writes to a database that belongs to cursorkit: an archive or a private copy."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import apsw

from cursorkit.sqlite.bulk import BulkInserter
from cursorkit.sqlite.database import Database, explain_sqlite_error, quoted
from cursorkit.sqlite.rows import CASTS, Row, Scalar
from cursorkit.system.copying import start_write_back
from cursorkit.text.jsontext import to_bytes


class OwnDatabase(Database):
    """A writable database that belongs to cursorkit.

    It is never one of Cursor's databases: only the `change` package writes to those.
    """

    def __init__(self, path: Path) -> None:
        try:
            flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI
            super().__init__(apsw.Connection(os.fspath(path), flags=flags), path)
            self.connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
        except apsw.Error as error:
            raise explain_sqlite_error(error, path) from error
        self._inserts: dict[tuple[object, ...], tuple[str, str]] = {}
        self._bulk = BulkInserter(self.connection)
        self._file: BinaryIO | None = None

    def write_back_early(self) -> None:
        """Has queued rows go to disk as they come, for a file that will not be read soon."""
        # It stays open as long as the connection, since closing it would end SQLite's locks.
        self._file = self.path.open("rb")
        self._bulk.now_and_then = partial(start_write_back, self._file)

    def queue(self, start: str, placeholders: str, values: tuple[Scalar, ...], size: int) -> None:
        """Has a row inserted in the background, as `BulkInserter.add` describes.

        Any later statement waits for it, and raises the error if it has failed.
        """
        try:
            self._bulk.add(start, placeholders, values, size)
        except apsw.Error as error:
            raise explain_sqlite_error(error, self.path) from error

    def wait(self) -> None:
        """Returns once every queued row is inserted. Call it before using `connection` itself."""
        try:
            self._bulk.wait()
        except apsw.Error as error:
            raise explain_sqlite_error(error, self.path) from error

    def query(self, sql: str, bindings: Sequence[Scalar] = ()) -> Iterator[tuple[Any, ...]]:
        self.wait()
        return super().query(sql, bindings)

    def _single_row(self, sql: str, bindings: Sequence[Scalar]) -> tuple[Any, ...] | None:
        self.wait()
        return super()._single_row(sql, bindings)

    def run(self, sql: str, *bindings: Scalar) -> None:
        """Executes SQL to completion and discards any rows that it returns."""
        self.wait()
        try:
            self.connection.execute(sql, bindings).fetchall()
        except apsw.Error as error:
            raise explain_sqlite_error(error, self.path) from error

    def define(self, schema: str) -> None:
        """Executes SQL that changes the schema, and drops the cached table layouts."""
        self.run(schema)
        for name in ("tables", "key_value_columns"):
            self.__dict__.pop(name, None)

    def put(self, table: str, row: Row, columns: Mapping[str, Scalar] | None = None) -> None:
        """Inserts or replaces a row, keeping its exact bytes and its storage class.

        `columns` holds the values of any columns besides the key and the value.
        """
        self.queue_row(table, to_bytes(row.key), row.storage, row.value, columns)
        self.wait()

    def queue_row(
        self,
        table: str,
        key: bytes,
        storage: str,
        value: bytes | None,
        columns: Mapping[str, Scalar] | None = None,
        *,
        may_replace: bool = True,
    ) -> None:
        """Has a row put in the background. Without `may_replace`, a row of that key stays."""
        columns = columns or {}
        shape = (table, storage, may_replace, *columns)
        if shape not in self._inserts:
            names = ", ".join(map(quoted, (*self.key_value_columns[table], *columns)))
            conflict = "REPLACE" if may_replace else "IGNORE"
            self._inserts[shape] = (
                f"INSERT OR {conflict} INTO {quoted(table)} ({names}) VALUES ",
                f"(CAST(? AS TEXT), CAST(? AS {CASTS[storage]}){', ?' * len(columns)})",
            )
        start, placeholders = self._inserts[shape]
        self.queue(start, placeholders, (key, value, *columns.values()), len(value or b""))

    def delete(self, table: str, key: str) -> None:
        """Deletes the row with this key. Does nothing if the table or the row is missing."""
        if self.has(table):
            where = f"{self._key_column(table)} = CAST(? AS TEXT)"
            self.run(f"DELETE FROM {quoted(table)} WHERE {where}", to_bytes(key))

    def close(self) -> None:
        """Closes the connection, even if cursors are still open. Queued rows are dropped."""
        self._bulk.close()
        self.connection.close(True)
        if self._file:
            self._file.close()


def copy_of(database: Database, target: Path) -> OwnDatabase:
    """Copies an open database into one owner-only file, and opens the copy for writing.

    The copy holds the state that `database` sees, including the changes in its WAL.
    """
    target.touch(mode=0o600)
    copy = OwnDatabase(target)
    try:
        copy.run("PRAGMA synchronous = OFF")
        with copy.connection.backup("main", database.connection, "main") as backup:
            backup.step()
    except apsw.Error as error:
        copy.close()
        failed_path = target if isinstance(error, apsw.FullError) else database.path
        raise explain_sqlite_error(error, failed_path) from error
    return copy
