"""Writes planned row changes to a live database, holding its lock only briefly.

A Cursor that starts and finds its database locked for a few seconds throws it away. So rows are
read and worked out with no lock, and each batch has a connection of its own.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import apsw

from cursorkit.change.apply.crash_files import (
    BUSY_SECONDS,
    GAP_SECONDS,
    LOCK_SECONDS,
    fold_in_pending_files,
)
from cursorkit.change.apply.resuming import remaining_change
from cursorkit.change.plan.rows import RowChange
from cursorkit.errors import JournalError, StalePlanError
from cursorkit.format import keys
from cursorkit.format.keys import KEY_VALUE_SCHEMA, KEY_VALUE_TABLES
from cursorkit.sqlite.database import Database, explain_sqlite_error, quoted
from cursorkit.sqlite.reader import connect_unlocked
from cursorkit.sqlite.rows import CASTS, Scalar
from cursorkit.sqlite.writing import OwnDatabase
from cursorkit.system import disk
from cursorkit.system.copying import PENDING_SUFFIXES, pending_files
from cursorkit.system.files import sidecar
from cursorkit.system.hashing import digest_of
from cursorkit.text.jsontext import to_text

BATCH_BYTES = 12 * 1024 * 1024
"""The most that a transaction holds of several chats. A slow disk gets less."""
CHAT_BYTES = 16 * 1024 * 1024
"""Only a chat that is larger than this is written in more than one transaction."""
_ROW_BYTES = 4096  # the least that changing a row costs: a page


@contextmanager
def open_live(path: Path) -> Iterator[Database]:
    """Opens Cursor's real database for writing. Any other connection makes this fail.

    Opening it would fold in a pending WAL under one lock, so call `recover` first.
    """
    try:
        with closing(
            apsw.Connection(os.fspath(path), flags=apsw.SQLITE_OPEN_READWRITE)
        ) as connection:
            connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
            connection.set_busy_timeout(int(BUSY_SECONDS * 1000))
            connection.pragma("locking_mode", "exclusive")
            connection.pragma("synchronous", "full")
            connection.pragma("fullfsync", 1)
            connection.execute("BEGIN EXCLUSIVE; ROLLBACK")
            if connection.pragma("journal_mode") != "wal":
                # An exclusive connection keeps its spent journal, which a kill would leave behind.
                connection.pragma("locking_mode", "normal")
            yield Database(connection, path)
            connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    except apsw.Error as error:
        raise explain_sqlite_error(error, path) from error


def recover(path: Path, before_lock: Callable[[], None]) -> None:
    """Folds in the WAL, or rolls back the journal, that a crash left."""
    for suffix in PENDING_SUFFIXES:
        disk.remove(disk.partial_name(sidecar(path, suffix)))
    if not (path.exists() and (pending_files(path) or sidecar(path, "-wal").exists())):
        return
    if pending_files(path):
        fold_in_pending_files(path, before_lock)
    with open_live(path):  # closing it removes what else SQLite keeps beside it
        pass


@contextmanager
def open_unlocked(path: Path) -> Iterator[Database]:
    """Opens a database and its WAL for reading with no lock. Nothing may be writing to it."""
    try:
        with closing(connect_unlocked(path)) as connection:
            yield Database(connection, path)
    except apsw.Error as error:
        raise explain_sqlite_error(error, path) from error


def create_database(path: Path) -> None:
    """Fills an empty file with Cursor's two key-value tables."""
    try:
        with closing(apsw.Connection(os.fspath(path))) as connection:
            connection.pragma("journal_mode", "off")
            connection.pragma("user_version", 1)
            for table in KEY_VALUE_TABLES:
                connection.execute(KEY_VALUE_SCHEMA.format(table))
    except apsw.Error as error:
        raise explain_sqlite_error(error, path) from error


class _RowWrite(NamedTuple):
    """Holds a row change with its old and new values, ready to be written under the lock."""

    change: RowChange
    old: bytes | None
    new: bytes | None

    @property
    def cost(self) -> int:
        """Estimates the bytes that the write adds to the WAL."""
        return max(len(self.old or b""), len(self.new or b""), _ROW_BYTES)


def _prepare(database: Database, planned: RowChange, is_resumed: bool) -> _RowWrite | None:
    """Reads a row and works out its new value, or returns None if it is as planned already."""
    row, change = remaining_change(planned, database, is_resumed=is_resumed)
    if change is None:
        return None
    old = row.value if row else None
    new = change.value_after(old)
    # A value that is kept apart is compared with its checksum by whoever reads it from there.
    is_made_here = change.after is not None and not change.after.is_kept_apart
    if change.after and is_made_here and digest_of(new) != change.after.digest:
        raise JournalError(
            f"The journal's entry for {change.name} does not give the planned value."
        )
    return _RowWrite(change, old, new)


def write_to_copy(copy: OwnDatabase, changes: Iterable[RowChange], is_resumed: bool) -> None:
    """Applies row changes in one transaction to a private copy that nothing else uses.

    Unless the operation is resumed, new rows are added without a look at their keys. If a key is
    taken, its row stays as it is, and reading back shows that.
    """
    # Not `with`: on a full disk its rollback fails too, and that error hides the cause.
    copy.run("BEGIN")
    try:
        for change in changes:
            new = change.after
            is_simply_added = not (is_resumed or change.before) and copy.has(change.table)
            if is_simply_added and new and new.is_kept_apart:
                copy.queue_row(change.table, change.key, new.storage, new.value, may_replace=False)
            elif write := _prepare(copy, change, is_resumed):
                copy.wait()
                _write(copy, write)
    except apsw.Error as error:
        raise explain_sqlite_error(error, copy.path) from error
    copy.run("COMMIT")


@dataclass
class LiveDatabase:
    """Writes to Cursor's own database file, a short batch at a time."""

    path: Path
    before_batch: Callable[[], None]
    """Is called before each lock is taken, and raises to stop the work."""
    is_resumed: bool = False
    now_and_then: Callable[[], None] = lambda: None
    """Is called during long work that holds no lock, and raises to stop it."""
    before_swap: Callable[[], None] = lambda: None
    """Is called before a new file takes this one's place, when no lock shows an idle reader."""
    is_read_back: bool = False
    """True once a new file has taken this one's place, whose changed rows were read back first."""

    def __post_init__(self) -> None:
        self.batch_bytes = BATCH_BYTES // 4
        self._reading = ExitStack()
        self._database: Database | None = None
        self._held = self._released_at = 0.0

    def prepare(self, planned: RowChange) -> _RowWrite | None:
        """Reads a row with no lock and works out its write, unless it is as planned already."""
        if self._database is None:
            self._database = self._reading.enter_context(open_unlocked(self.path))
        return _prepare(self._database, planned, self.is_resumed)

    def stop_reading(self) -> None:
        """Closes the connection that reads with no lock, as is needed before a write."""
        self._database = None
        self._reading.close()

    def commit(self, batch: list[_RowWrite]) -> None:
        """Writes a batch of rows in one short transaction."""
        with self.locked(sum(write.cost for write in batch)) as database:
            for write in batch:
                _write(database, write)

    @contextmanager
    def locked(self, cost: int) -> Iterator[Database]:
        """Yields the database within one transaction, after a pause if the lock was held long.

        The time that its `cost` in bytes took decides the size of the next batch.
        """
        self.stop_reading()
        gap = time.monotonic() - self._released_at
        if gap >= GAP_SECONDS or self._held >= LOCK_SECONDS / 2:
            time.sleep(max(GAP_SECONDS - gap, 0))
            self._held = 0
        self.before_batch()
        if pending_files(self.path):  # another program has come and crashed since the last batch
            recover(self.path, self.before_batch)
        started = time.monotonic()
        with open_live(self.path) as database:
            database.connection.execute("BEGIN IMMEDIATE")
            yield database
            database.connection.execute("COMMIT")
        self._released_at = time.monotonic()
        self._held += (seconds := self._released_at - started)
        fitting = cost * LOCK_SECONDS / max(seconds, 0.001)
        self.batch_bytes = int(min(max(fitting, BATCH_BYTES / 16), BATCH_BYTES))


def write_changes(live: LiveDatabase, changes: Iterable[RowChange]) -> None:
    """Writes row changes in batches. It skips rows that are as planned, so it can run again."""
    disk.sync(live.path)  # what others left unwritten must not be flushed under our lock
    recover(live.path, live.before_batch)
    batch: list[_RowWrite] = []
    size = 0
    try:
        for group in _grouped_by_chat(filter(None, map(live.prepare, changes))):
            cost = sum(write.cost for write in group)
            if batch and size + cost > live.batch_bytes:
                live.commit(batch)
                batch, size = [], 0
            batch += group
            size += cost
        if batch:
            live.commit(batch)
    finally:
        live.stop_reading()


def _grouped_by_chat(writes: Iterator[_RowWrite]) -> Iterator[list[_RowWrite]]:
    """Groups the writes that must be in one transaction: those of one chat.

    A huge chat gives up its message rows first, since a restored checkpoint needs only the others
    to agree.
    """
    for owner, rows in groupby(writes, lambda write: write.change.owner):
        group: list[_RowWrite] = []
        size = messages = 0
        for write in rows:
            while group and (owner is None or size + write.cost > CHAT_BYTES):
                cut = messages or len(group)
                yield group[:cut]
                group, messages = group[cut:], 0
                size = sum(kept.cost for kept in group)
            has_only_messages = messages == len(group)
            if has_only_messages and keys.MESSAGE.has(to_text(write.change.key)):
                messages += 1
            group.append(write)
            size += write.cost
        yield group


def _write(database: Database, write: _RowWrite) -> None:
    """Writes one row, or raises `StalePlanError` if it is no longer what was read."""
    change, execute = write.change, database.connection.execute
    if change.table in KEY_VALUE_TABLES and not database.has(change.table):
        execute(KEY_VALUE_SCHEMA.format(change.table))
        database.key_value_columns[change.table] = ("key", "value")
    new, is_added = change.after, change.before is None
    bindings: list[Scalar] = []
    if is_added or change.new_key:
        bindings.append(change.new_key or change.key)
    if new:
        bindings += [write.new, *new.columns.values()]
    if not is_added:
        bindings += [change.key, write.old]
    sql = _statement(
        change.table,
        *database.key_value_columns[change.table],
        new.storage if new else None,
        tuple(new.columns) if new else (),
        is_added,
        bool(change.new_key),
    )
    execute(sql, bindings)
    if database.connection.changes() != 1:
        raise StalePlanError(f"{change.name} in {database.path} changed after the preview.")


@lru_cache
def _statement(
    table: str,
    key_column: str,
    value_column: str,
    storage: str | None,
    columns: tuple[str, ...],
    is_added: bool,
    is_renamed: bool,
) -> str:
    """Returns the SQL that adds or changes one row, or with no `storage` removes it.

    Its parameters are any new key, the new value and the `columns`, and then for a row that exists
    its key and its old value.
    """
    table, key, value = quoted(table), quoted(key_column), quoted(value_column)
    unchanged = f"WHERE {key} = CAST(? AS TEXT) AND CAST({value} AS BLOB) IS ?"
    if storage is None:
        return f"DELETE FROM {table} {unchanged}"
    marks = {key: "CAST(? AS TEXT)"} if is_added or is_renamed else {}
    marks[value] = f"CAST(? AS {CASTS[storage]})"
    marks |= dict.fromkeys(map(quoted, columns), "?")
    # OR IGNORE overrides the schema's ON CONFLICT REPLACE, which would delete the other row.
    if is_added:
        names, values = ", ".join(marks), ", ".join(marks.values())
        return f"INSERT OR IGNORE INTO {table} ({names}) VALUES ({values})"
    settings = ", ".join(f"{name} = {mark}" for name, mark in marks.items())
    return f"UPDATE OR IGNORE {table} SET {settings} {unchanged}"
