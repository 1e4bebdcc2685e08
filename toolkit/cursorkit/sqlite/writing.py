"""Writes to a database that is cursorkit's own: an archive's, or a private copy."""

import os
from collections.abc import Mapping
from pathlib import Path

import apsw

from cursorkit.sqlite.database import Database, explain, quoted
from cursorkit.sqlite.rows import CASTS, Row, Scalar
from cursorkit.text.jsontext import to_bytes


class OwnDatabase(Database):
    """Never one of Cursor's: only `change` writes to those."""

    def __init__(self, path: Path) -> None:
        try:
            super().__init__(
                apsw.Connection(
                    os.fspath(path), flags=apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI
                ),
                path,
            )
            self.connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
        except apsw.Error as error:
            raise explain(error, path) from error
        self._inserts: dict[tuple[str, ...], str] = {}

    def run(self, sql: str, *bindings: Scalar) -> None:
        try:
            self.connection.execute(sql, bindings).fetchall()
        except apsw.Error as error:
            raise explain(error, self.path) from error

    def define(self, schema: str) -> None:
        self.run(schema)
        for name in ("tables", "pairs"):
            self.__dict__.pop(name, None)

    def put(self, table: str, row: Row, columns: Mapping[str, Scalar] | None = None) -> None:
        """Byte for byte, and in the same storage class."""
        columns = columns or {}
        if (sql := self._inserts.get(shape := (table, row.storage, *columns))) is None:
            names = ", ".join(map(quoted, (*self.pairs[table], *columns)))
            marks = f"CAST(? AS TEXT), CAST(? AS {CASTS[row.storage]}){', ?' * len(columns)}"
            sql = self._inserts[shape] = f"REPLACE INTO {quoted(table)} ({names}) VALUES ({marks})"
        self.run(sql, to_bytes(row.key), row.value, *columns.values())

    def delete(self, table: str, key: str) -> None:
        if self.has(table):
            where = f"{self._key(table)} = CAST(? AS TEXT)"
            self.run(f"DELETE FROM {quoted(table)} WHERE {where}", to_bytes(key))

    def close(self) -> None:
        self.connection.close(True)


def copy_of(database: Database, target: Path) -> OwnDatabase:
    """The same moment in one owner-only file, with whatever was pending folded in."""
    target.touch(mode=0o600)
    copy = OwnDatabase(target)
    try:
        copy.run("PRAGMA synchronous = OFF")
        with copy.connection.backup("main", database.connection, "main") as backup:
            backup.step()
    except apsw.Error as error:
        copy.close()
        raise explain(
            error, target if isinstance(error, apsw.FullError) else database.path
        ) from error
    return copy
