"""Writes planned row changes to a live database, holding its lock only briefly.

A Cursor that starts and finds its database locked for a few seconds throws it away. So rows are
read and worked out with no lock, and each batch has a connection of its own.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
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
from cursorkit.sqlite.database import Database, explain, quoted
from cursorkit.sqlite.reader import connect_unlocked
from cursorkit.sqlite.rows import CASTS, Scalar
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
    """Open the real file, alone: any other connection, even an idle one, makes this fail.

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
        raise explain(error, path) from error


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
    try:
        with closing(connect_unlocked(path)) as connection:
            yield Database(connection, path)
    except apsw.Error as error:
        raise explain(error, path) from error


def create_database(path: Path) -> None:
    """Fill an empty file with the two key-value tables."""
    try:
        with closing(apsw.Connection(os.fspath(path))) as connection:
            connection.pragma("journal_mode", "off")
            connection.pragma("user_version", 1)
            for table in KEY_VALUE_TABLES:
                connection.execute(KEY_VALUE_SCHEMA.format(table))
    except apsw.Error as error:
        raise explain(error, path) from error


class _Write(NamedTuple):
    change: RowChange
    old: bytes | None
    new: bytes | None

    @property
    def cost(self) -> int:
        return max(len(self.old or b""), len(self.new or b""), _ROW_BYTES)


def _prepare(database: Database, planned: RowChange, is_resumed: bool) -> _Write | None:
    row, change = remaining_change(planned, database, is_resumed=is_resumed)
    if change is None:
        return None
    old = row.value if row else None
    new = change.value_after(old)
    if change.after and digest_of(new) != change.after.digest:
        raise JournalError(
            f"The journal's entry for {change.name} does not give the planned value."
        )
    return _Write(change, old, new)


def write_to_copy(copy: Database, changes: Iterable[RowChange], is_resumed: bool) -> None:
    """To a database that nothing else uses, and that is thrown away if this fails."""
    try:
        # Not `with`: on a full disk its rollback fails too, and that error hides the cause.
        copy.connection.execute("BEGIN")
        for change in changes:
            if write := _prepare(copy, change, is_resumed):
                _write(copy, write)
        copy.connection.execute("COMMIT")
    except apsw.Error as error:
        raise explain(error, copy.path) from error


@dataclass
class LiveDatabase:
    """Cursor's own file, written a short batch at a time."""

    path: Path
    before_batch: Callable[[], None]
    """Raises to stop the work."""
    is_resumed: bool = False
    now_and_then: Callable[[], None] = lambda: None
    """The same, for work that holds no lock."""
    before_swap: Callable[[], None] = lambda: None
    """The same, before another file takes this one's place. No lock shows an idle reader then."""

    def __post_init__(self) -> None:
        self.batch_bytes = BATCH_BYTES // 4
        self._reading = ExitStack()
        self._database: Database | None = None
        self._held = self._released_at = 0.0

    def prepare(self, planned: RowChange) -> _Write | None:
        if self._database is None:
            self._database = self._reading.enter_context(open_unlocked(self.path))
        return _prepare(self._database, planned, self.is_resumed)

    def stop_reading(self) -> None:
        self._database = None
        self._reading.close()

    def commit(self, batch: list[_Write]) -> None:
        with self.locked(sum(write.cost for write in batch)) as database:
            for write in batch:
                _write(database, write)

    @contextmanager
    def locked(self, cost: int) -> Iterator[Database]:
        """One transaction. How long its `cost` in bytes took decides the size of the next."""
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
    """A row that is already as planned is passed over, so this can be run again."""
    disk.sync(live.path)  # what others left unwritten must not be flushed under our lock
    recover(live.path, live.before_batch)
    batch: list[_Write] = []
    size = 0
    try:
        for group in _groups(filter(None, map(live.prepare, changes))):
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


def _groups(writes: Iterator[_Write]) -> Iterator[list[_Write]]:
    """The rows that change together: those of one chat.

    A huge chat gives up its message rows first, since a restored checkpoint needs only the others
    to agree.
    """
    for owner, rows in groupby(writes, lambda write: write.change.owner):
        group: list[_Write] = []
        size = messages = 0
        for write in rows:
            while group and (owner is None or size + write.cost > CHAT_BYTES):
                cut = messages or len(group)
                yield group[:cut]
                group, messages = group[cut:], 0
                size = sum(each.cost for each in group)
            messages += messages == len(group) and keys.MESSAGE.has(to_text(write.change.key))
            group.append(write)
            size += write.cost
        yield group


def _write(database: Database, write: _Write) -> None:
    """Only if the row is still what was read without a lock."""
    change, execute = write.change, database.connection.execute
    if change.table in KEY_VALUE_TABLES and not database.has(change.table):
        execute(KEY_VALUE_SCHEMA.format(change.table))
        database.pairs[change.table] = ("key", "value")
    table, key = quoted(change.table), quoted(database.pairs[change.table][0])
    value = quoted(database.pairs[change.table][1])
    unchanged = f"WHERE {key} = CAST(? AS TEXT) AND CAST({value} AS BLOB) IS ?"
    cells: dict[str, tuple[str, Scalar]] = {}
    if change.before is None or change.new_key:
        cells[key] = ("CAST(? AS TEXT)", change.new_key or change.key)
    if change.after:
        cells[value] = (f"CAST(? AS {CASTS[change.after.storage]})", write.new)
        cells |= {quoted(name): ("?", cell) for name, cell in change.after.columns.items()}
    bindings = [binding for _, binding in cells.values()]
    # OR IGNORE overrides the schema's ON CONFLICT REPLACE, which would delete the other row.
    if change.after is None:
        execute(f"DELETE FROM {table} {unchanged}", (change.key, write.old))
    elif change.before is None:
        marks = ", ".join(mark for mark, _ in cells.values())
        execute(f"INSERT OR IGNORE INTO {table} ({', '.join(cells)}) VALUES ({marks})", bindings)
    else:
        settings = ", ".join(f"{name} = {mark}" for name, (mark, _) in cells.items())
        sql = f"UPDATE OR IGNORE {table} SET {settings} {unchanged}"
        execute(sql, [*bindings, change.key, write.old])
    if database.connection.changes() != 1:
        raise StalePlanError(f"{change.name} in {database.path} changed after the preview.")
