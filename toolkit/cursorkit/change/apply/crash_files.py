"""Folds in a WAL, or rolls back a journal, of any size, without ever holding a long lock.

SQLite does the work, through a file layer of ours that ignores its requests for locks. That layer
takes the real lock only to write, and gives it up again after a fraction of a second. At each such
pause the files are as after a crash, which a Cursor that starts then can recover from by itself.
"""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import apsw

from cursorkit.errors import StalePlanError
from cursorkit.sqlite.database import explain_sqlite_error
from cursorkit.system import disk
from cursorkit.system.copying import PENDING_SUFFIXES, FileStamp, stamp
from cursorkit.system.files import real_path, sidecar

LOCK_SECONDS = 0.12
GAP_SECONDS = 0.11  # a program that waits for SQLite's lock tries again every 0.1 s
BUSY_SECONDS = 0.2
_LEVELS = (apsw.SQLITE_LOCK_SHARED, apsw.SQLITE_LOCK_RESERVED, apsw.SQLITE_LOCK_EXCLUSIVE)


class FileLock:
    """Takes SQLite's own exclusive lock on a database, without reading the file or its WAL.

    A connection to a database with a WAL holds a shared lock while it is open, so even an idle one
    keeps this lock from being taken.
    """

    def __init__(self, path: Path) -> None:
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_MAIN_DB
        self.file = apsw.VFSFile("", os.fspath(real_path(path)), [flags, 0])

    def acquire(self) -> None:
        """Takes the lock, or raises `apsw.BusyError` if another program has the database in use."""
        gives_up_at = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                for level in _LEVELS:
                    self.file.xLock(level)
                return
            except apsw.BusyError:
                self.release()
                if time.monotonic() > gives_up_at:
                    raise
                time.sleep(BUSY_SECONDS / 10)

    def release(self) -> None:
        """Gives up SQLite's lock on the database file."""
        self.file.xUnlock(apsw.SQLITE_LOCK_NONE)

    def close(self) -> None:
        """Closes the database file, which also drops any lock on it."""
        self.file.xClose()


def require_unused(path: Path) -> None:
    """Raises if another program has a database in use, even an idle connection."""
    try:
        with closing(FileLock(path)) as lock:
            lock.acquire()
    except apsw.Error as error:
        raise explain_sqlite_error(error, path) from error


class _ShortLocks:
    """Holds the lock for a short while at a time, and checks that nobody wrote in between."""

    def __init__(self, path: Path, lock: FileLock, before_lock: Callable[[], None]) -> None:
        self._path, self._lock, self._before_lock = path, lock, before_lock
        self._stamps = self._pending_stamps()
        self._locked_at: float | None = None
        self._released_at = 0.0

    def _pending_stamps(self) -> list[FileStamp | None]:
        """Returns the size and time of the database's WAL and of its rollback journal."""
        return [stamp(sidecar(self._path, suffix)) for suffix in PENDING_SUFFIXES]

    def hold(self) -> None:
        """Holds the lock for the next write, after a pause if it was held long."""
        if self._locked_at is not None and time.monotonic() - self._locked_at < LOCK_SECONDS:
            return
        self.release()
        self._lock.file.xSync(apsw.SQLITE_SYNC_NORMAL)  # or the system may stall a later write
        time.sleep(max(self._released_at + GAP_SECONDS - time.monotonic(), 0))
        self._before_lock()
        self._lock.acquire()
        self._locked_at = time.monotonic()
        if self._pending_stamps() != self._stamps:
            raise StalePlanError(f"{self._path} changed after the preview.")

    def release(self) -> None:
        """Unlocks the database if it is locked, and remembers when."""
        if self._locked_at is not None:
            self._lock.release()
            self._locked_at, self._released_at = None, time.monotonic()


class _MainFile:
    """Stands for the database's file towards SQLite, and takes the lock before each write."""

    def __init__(self, file: apsw.VFSFile, locks: _ShortLocks) -> None:
        self._file, self._locks = file, locks
        self.xRead, self.xFileSize = file.xRead, file.xFileSize
        self.xSectorSize = file.xSectorSize
        self.xDeviceCharacteristics = file.xDeviceCharacteristics

    def xWrite(self, data: bytes, offset: int) -> None:
        """Writes bytes to the database file for SQLite, under a short lock."""
        self._locks.hold()
        self._file.xWrite(data, offset)

    def xTruncate(self, size: int) -> None:
        """Shortens the database file for SQLite, under a short lock."""
        self._locks.hold()
        self._file.xTruncate(size)

    def xSync(self, flags: int) -> None:
        """Flushes the database file to disk, after giving up the lock, since that can be slow."""
        self._locks.release()
        self._file.xSync(flags)

    def xLock(self, level: int) -> None:
        """Ignores SQLite's request, since `_ShortLocks` takes the lock when it is needed."""

    xUnlock = xLock

    def xCheckReservedLock(self) -> bool:
        """Tells SQLite that no other connection is writing to the database."""
        return False

    def xFileControl(self, operation: int, pointer: int) -> bool:
        """Tells SQLite that this file handles no special request."""
        return False

    def xClose(self) -> None:
        """Does nothing, since the `FileLock` closes the file."""


class _PendingFile(apsw.VFSFile):
    """Stands for the WAL or journal, and ignores writes until all of it has taken effect."""

    def xWrite(self, data: Any, offset: int) -> None:
        """Ignores SQLite's write, so that the WAL or journal stays as it is."""

    def xTruncate(self, newsize: int) -> None:
        """Ignores SQLite's request to shorten the WAL or journal."""

    def xSync(self, flags: int) -> None:
        """Ignores SQLite's request to flush, since nothing was written."""


class _Vfs(apsw.VFS):
    """Gives SQLite our own objects for the database and for its WAL or journal."""

    def __init__(self, name: str, main: _MainFile) -> None:
        super().__init__(name, base="")
        self._main = main

    def xOpen(self, name: Any, flags: list[int]) -> Any:
        """Gives SQLite our wrapper for the database file, or for its WAL or journal."""
        if flags[0] & apsw.SQLITE_OPEN_MAIN_DB:
            flags[1] = apsw.SQLITE_OPEN_READWRITE
            return self._main
        return _PendingFile("", name, flags)

    def xDelete(self, filename: str, syncdir: bool) -> None:
        """Does nothing, since `fold_in_pending_files` removes the file afterwards."""


@contextmanager
def _connect(path: Path, main: _MainFile) -> Iterator[apsw.Connection]:
    """Opens a connection to a database that goes through our file layer."""
    name = f"cursorkit-{uuid.uuid4().hex}"
    vfs = _Vfs(name, main)
    try:
        flags = apsw.SQLITE_OPEN_READWRITE
        file = os.fspath(real_path(path))  # a file layer in Python fails on a path with a link
        with closing(apsw.Connection(file, flags=flags, vfs=name)) as connection:
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
            connection.pragma("locking_mode", "exclusive")  # the WAL's index stays in memory
            yield connection
    finally:
        vfs.unregister()


def fold_in_pending_files(path: Path, before_lock: Callable[[], None]) -> None:
    """Brings a database's file up to date with its WAL or journal, and removes those.

    `before_lock` may raise to stop the work.
    """
    pending = [sidecar(path, suffix) for suffix in PENDING_SUFFIXES]
    try:
        with closing(FileLock(path)) as lock:
            locks = _ShortLocks(path, lock, before_lock)
            with _connect(path, _MainFile(lock.file, locks)) as connection:
                connection.pragma("schema_version")  # the first read rolls a journal back
                frames, folded = connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
            if folded != frames:
                raise StalePlanError(f"{path} changed after the preview.")
            locks.release()
            lock.file.xSync(apsw.SQLITE_SYNC_FULL)
            locks.hold()
            for file in filter(os.path.exists, pending):  # deleting a large file takes long
                disk.rename(file, disk.partial_name(file), replacing=True)
    except apsw.Error as error:
        raise explain_sqlite_error(error, path) from error
    disk.sync(real_path(path).parent)
    for file in pending:
        disk.remove(disk.partial_name(file))
