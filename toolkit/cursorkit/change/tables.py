"""Writes planned row changes to a live database."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from cursorkit.change.editor import BATCH_BYTES
from cursorkit.change.rows import RowChange, Version, digest_of
from cursorkit.errors import JournalError, StalePlanError
from cursorkit.storage.copying import pending_files
from cursorkit.storage.database import (
    KEY_VALUE_SCHEMA,
    KEY_VALUE_TABLES,
    Database,
    Row,
    Scalar,
    explain,
    key_column,
    quoted,
)

_BUSY_MS = 500
_CASTS = {"text": "TEXT", "blob": "BLOB", "integer": "INTEGER", "real": "REAL", "null": "BLOB"}


@contextmanager
def open_live(path: Path, *, only_looking: bool = False) -> Iterator[Database]:
    """Open the real file, alone: any other connection, even an idle one, makes this fail."""
    try:
        has_pending = bool(pending_files(path))
        with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
            connection.config(
                apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(only_looking and has_pending)
            )
            connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
            connection.set_busy_timeout(_BUSY_MS)
            connection.pragma("locking_mode", "exclusive")
            connection.pragma("synchronous", "full")
            connection.pragma("fullfsync", 1)
            connection.execute("BEGIN EXCLUSIVE; ROLLBACK")
            if connection.pragma("journal_mode") != "wal":
                # An exclusive connection keeps its spent journal, which a kill would leave behind.
                connection.pragma("locking_mode", "normal")
                if has_pending and not only_looking:
                    # Leaving this mode deletes a journal that a kill left before it took effect.
                    connection.pragma("journal_mode", "persist")
                    connection.pragma("journal_mode", "delete")
            yield Database(connection, path)
            if not only_looking:
                connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    except apsw.Error as error:
        raise explain(error, path) from error


def create_database(path: Path) -> None:
    """Fill an empty file with the two key-value tables."""
    try:
        with closing(apsw.Connection(str(path))) as connection:
            connection.pragma("journal_mode", "off")
            connection.pragma("user_version", 1)
            for table in KEY_VALUE_TABLES:
                connection.execute(KEY_VALUE_SCHEMA.format(table))
    except apsw.Error as error:
        raise explain(error, path) from error


def changed_row(database: Database, change: RowChange) -> StalePlanError:
    return StalePlanError(f"{change.name} in {database.path} changed after the preview.")


def write_changes(database: Database, changes: Iterable[RowChange]) -> None:
    """A row that is already as planned is passed over, so this can be run again."""
    connection, batch = database.connection, 0
    connection.execute("BEGIN IMMEDIATE")
    for change in changes:
        row, is_before, is_after = change.find(database)
        if is_after:
            continue
        if not is_before:
            raise changed_row(database, change)
        batch += _write(database, change, row)
        if batch > BATCH_BYTES:
            connection.execute("COMMIT; BEGIN IMMEDIATE")
            batch = 0
    connection.execute("COMMIT")


def _write(database: Database, change: RowChange, row: Row | None) -> int:
    table, key = quoted(change.table), key_column(change.table)
    execute = database.connection.execute
    if change.after is None:
        execute(f"DELETE FROM {table} WHERE {key} = CAST(? AS TEXT)", (change.key,))
        return row.size if row else 0
    value = change.value_after(row.value if row else None)
    if digest_of(value) != change.after.digest:
        raise JournalError(
            f"The journal's entry for {change.name} does not give the planned value."
        )
    cells: dict[str, tuple[str, Scalar]] = {}
    if row is None or change.new_key:
        cells[key] = ("CAST(? AS TEXT)", change.new_key or change.key)
    if row is None or (value, change.after.storage) != (row.value, row.storage):
        cells["value"] = (_cast(change.after), value)
    cells |= {quoted(name): ("?", cell) for name, cell in change.after.columns.items()}
    bindings = [binding for _, binding in cells.values()]
    # OR ABORT overrides the schema's ON CONFLICT REPLACE, which would delete the other row.
    if row is None:
        if change.table in KEY_VALUE_TABLES and change.table not in database.tables:
            execute(KEY_VALUE_SCHEMA.format(change.table))
            database.tables[change.table] = ["key", "value"]
        marks = ", ".join(mark for mark, _ in cells.values())
        execute(f"INSERT OR ABORT INTO {table} ({', '.join(cells)}) VALUES ({marks})", bindings)
    else:
        settings = ", ".join(f"{name} = {mark}" for name, (mark, _) in cells.items())
        sql = f"UPDATE OR ABORT {table} SET {settings} WHERE {key} = CAST(? AS TEXT)"
        execute(sql, [*bindings, change.key])
    return len(value or b"")


def _cast(version: Version) -> str:
    return f"CAST(? AS {_CASTS[version.storage]})"
