"""Writes to a database that belongs to cursorkit: an archive or a private copy."""

import os
from collections.abc import Mapping
from pathlib import Path

import apsw

from cursorkit.sqlite.database import Database, explain_sqlite_error, quoted
from cursorkit.sqlite.rows import CASTS, Row, Scalar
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
        self._insert_statements: dict[tuple[str, ...], str] = {}

    def run(self, sql: str, *bindings: Scalar) -> None:
        """Executes SQL to completion and discards any rows that it returns."""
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
        columns = columns or {}
        cache_key = (table, row.storage, *columns)
        sql = self._insert_statements.get(cache_key)
        if sql is None:
            names = ", ".join(map(quoted, (*self.key_value_columns[table], *columns)))
            placeholders = f"CAST(? AS TEXT), CAST(? AS {CASTS[row.storage]})"
            placeholders += ", ?" * len(columns)
            sql = f"REPLACE INTO {quoted(table)} ({names}) VALUES ({placeholders})"
            self._insert_statements[cache_key] = sql
        self.run(sql, to_bytes(row.key), row.value, *columns.values())

    def delete(self, table: str, key: str) -> None:
        """Deletes the row with this key. Does nothing if the table or the row is missing."""
        if self.has(table):
            where = f"{self._key_column(table)} = CAST(? AS TEXT)"
            self.run(f"DELETE FROM {quoted(table)} WHERE {where}", to_bytes(key))

    def close(self) -> None:
        """Closes the connection, even if cursors are still open."""
        self.connection.close(True)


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
