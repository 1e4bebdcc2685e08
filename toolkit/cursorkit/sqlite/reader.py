"""Opens databases for reading so that the originals stay byte for byte as they are."""

import errno
import os
import shutil
import sys
from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from pathlib import Path
from urllib.parse import quote

import apsw

from cursorkit import limits
from cursorkit.errors import CursorkitError, UnreadableError, explain_os_error
from cursorkit.reporting import Progress, no_progress
from cursorkit.sqlite.database import Database, explain
from cursorkit.sqlite.paged_copy import PagedCopy
from cursorkit.system import copying
from cursorkit.system.files import SIDECARS, plain, real_path, sidecar
from cursorkit.system.scratch import Scratch, remove_abandoned

_ROOM_TO_SPARE = 50_000_000
_CACHE_KIB = 20_000
_MOST_OPEN = 24  # macOS allows a process 256 open files


def file_uri(path: Path) -> str:
    name = os.path.abspath(path)
    if name != plain(name):
        return f"file:{quote(os.fsencode(name), safe='')}"
    if sys.platform == "win32":
        name = name.replace("\\", "/")
    return f"file://{'' if name.startswith('/') else '/'}{quote(os.fsencode(name), safe='/:')}"


def connect_immutable(path: Path) -> apsw.Connection:
    """SQLite takes no lock, creates no file and ignores any WAL."""
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    return apsw.Connection(file_uri(path) + "?immutable=1", flags=flags)


def connect_unlocked(path: Path) -> apsw.Connection:
    """Like `connect_immutable`, but it reads the WAL too. Nothing may be writing meanwhile."""
    if not copying.pending_files(path):
        return connect_immutable(path)
    vfs = "win32-none" if sys.platform == "win32" else "unix-none"
    connection = apsw.Connection(os.fspath(path), flags=apsw.SQLITE_OPEN_READONLY, vfs=vfs)
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    connection.pragma("locking_mode", "exclusive")  # the WAL's index stays in memory: no -shm
    return connection


def open_without_wal(path: Path) -> Database:
    """A quick look at a copy, as of its last checkpoint. The caller closes the connection."""
    try:
        return Database(connect_immutable(path), path)
    except apsw.Error as error:
        raise explain(error, path) from error


def _is_fault_of(source: Path, error: OSError) -> bool:
    """Whether a copy failed on its source, which costs one file, or on its target."""
    if error.filename is None:  # in mid-file: a bad sector, or a range that Windows has locked
        return error.errno in (errno.EIO, errno.EACCES)
    return plain(str(error.filename)).startswith((str(source), str(real_path(source))))


def _require_whole_pages(database: Database, size: int) -> None:
    """SQLite fills a last page that was cut short with zeros, and says nothing."""
    pages = database.scalar("PRAGMA page_count") or 1
    if 0 < size < pages * database.scalar("PRAGMA page_size"):
        raise explain(apsw.CorruptError(), database.path)


def _connect(path: Path, file: Path, has_pending: bool, pages: PagedCopy | None) -> Database:
    """A function of plain values, so that another process can do the same."""
    try:
        if pages:
            flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
            connection = apsw.Connection(file_uri(file) + pages.uri_parameters, flags=flags)
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.pragma("locking_mode", "exclusive")
            connection.pragma("cache_size", -_CACHE_KIB)
        elif has_pending and file == path:
            connection = connect_unlocked(path)
        elif has_pending:
            connection = apsw.Connection(os.fspath(file), flags=apsw.SQLITE_OPEN_READWRITE)
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.set_busy_timeout(10_000)  # two of our own may start at once
        else:
            connection = connect_immutable(file)
        connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
    except apsw.Error as error:
        raise explain(error, path) from error
    if pages and pages.rereading:
        # Helpers would each prove only their own pages, and those may be of different commits.
        return Database(connection, path, None, pages.prove)
    reopen = partial(_connect, path, file, has_pending, pages)
    return Database(connection, path, reopen, pages.prove if pages else None)


class ReadMode(Enum):
    """How a database is read without changing it. A small one is always copied whole."""

    COPY_PAGES = auto()
    """Copy only the pages that are read. This fails if Cursor changes one of them meanwhile."""
    COPY_WHOLE_IF_ROOM = auto()
    """Copy the whole file, or only its pages if the disk is too full for that."""
    COPY_WHOLE = auto()
    NO_COPY = auto()
    """Read in place, and refuse a database with a pending WAL or journal."""
    SNAPSHOT = auto()
    """Read in place, since the files are copies already. One with pending changes is copied."""
    CLOSED = auto()
    """Read in place, the WAL too, since no other program has the data open."""

    @property
    def reads_in_place(self) -> bool:
        return self in (ReadMode.NO_COPY, ReadMode.SNAPSHOT, ReadMode.CLOSED)


class DatabaseReader:
    """Opens databases for reading, and makes at most one private copy of each."""

    def __init__(
        self,
        mode: ReadMode = ReadMode.COPY_WHOLE_IF_ROOM,
        *,
        check: Callable[[Path], None] = lambda path: None,
        progress: Progress = no_progress,
    ) -> None:
        """`check` is called with each file before it is read, and may raise to refuse it."""
        remove_abandoned()
        self.scratch = Scratch()
        self.stamps: dict[Path, list[copying.FileStamp | None]] = {}
        """How each database stood on disk when we began to read it."""
        self._usual_mode = self._mode = mode
        self._check = check
        self.paged: dict[Path, PagedCopy] = {}
        """The databases of which only the needed pages are copied."""
        self._progress = progress
        self._files: dict[Path, Path] = {}
        self._open: OrderedDict[Path, Database] = OrderedDict()

    def read_in_place(self) -> None:
        """Makes no more copies until `release`. No other program may have the data open."""
        self._mode = ReadMode.CLOSED

    def open(self, path: Path) -> Database:
        """Raises `UnreadableError` for a file that can't be read as a database."""
        if path in self._open:
            self._open.move_to_end(path)
            return self._open[path]
        file = self.readable_file(path)
        if file != path and not file.exists():
            raise CursorkitError(f"The copy of {path} is gone. Read it before the profile closes.")
        # An original may have gained a WAL since we looked. Only a copy may replay one.
        may_replay = file != path or self._mode is ReadMode.CLOSED
        has_pending = may_replay and bool(copying.pending_files(file))
        pages = self.paged.get(path)
        database = _connect(path, file, has_pending, pages)
        try:
            database.tables  # noqa: B018 (SQLite reads nothing until asked)
            if not has_pending:
                _require_whole_pages(database, pages.moment.size if pages else file.stat().st_size)
        except CursorkitError:
            database.connection.close()
            raise
        self._open[path] = database
        if len(self._open) > _MOST_OPEN:
            idle = next(name for name, each in self._open.items() if not each.begun)
            del self._open[idle]  # it closes once its last cursor is done
        return database

    def readable_file(self, path: Path) -> Path:
        """The file that stands in for `path`: its private copy, or itself if none is needed."""
        if path not in self._files:
            self._check(path)
            for suffix in copying.PENDING_SUFFIXES:
                self._check(sidecar(path, suffix))
            self._files[path] = self._stand_in(path, self._wants_pages)
        return self._files[path]

    def raw_copy(self, path: Path, *, may_be_paged: bool = False) -> Path:
        """A new, whole copy, with any WAL or journal beside it, that SQLite has not opened.

        The original itself where copies are off and nothing is pending. With `may_be_paged` and
        no room, only its WAL is copied, and it is among `paged`.
        """
        return self._stand_in(
            path, lambda _, copy: may_be_paged and self._wants_pages(path, copy, True)
        )

    def _wants_pages(self, path: Path, copy: Path, only_for_room: bool = False) -> bool:
        """The one choice between the two kinds of copy."""
        size, pending = path.stat().st_size, copying.pending_files(path)
        if self._mode is ReadMode.COPY_WHOLE or any(
            file.name.endswith("-journal") for file in pending
        ):
            return False
        has_room = size + _ROOM_TO_SPARE < shutil.disk_usage(copy.parent).free
        prefers_whole = only_for_room or self._mode is ReadMode.COPY_WHOLE_IF_ROOM
        if has_room and (prefers_whole or size <= limits.SMALL_DATABASE_BYTES):
            return False
        try:
            return not copying.clone_file(path, copy)
        finally:
            copy.unlink(missing_ok=True)

    def _stand_in(self, path: Path, wants_pages: Callable[[Path, Path], bool]) -> Path:
        try:
            self.stamps.setdefault(path, copying.content_stamps(path))
            pending = copying.pending_files(path)
            if self._mode is ReadMode.CLOSED:
                pending = [file for file in pending if not file.name.endswith("-wal")]
            if pending and self._mode is ReadMode.NO_COPY:
                raise CursorkitError(
                    f"{pending[0]} holds changes that --no-copy would miss. Run without "
                    "--no-copy: a large database needs no room for a copy."
                )
            if not pending and self._mode.reads_in_place:
                copying.open_source(path).close()
                return path
            copy = self.scratch.new_path("copy.db")
            copy_file = partial(copying.copy_file, progress=self._progress)
            if wants_pages(path, copy):
                self.paged[path] = PagedCopy.make(path, copy, copy_file)
            else:
                copying.copy_database(path, copy, copy_file)
        except OSError as error:
            if not _is_fault_of(path, error):
                raise CursorkitError(f"Can't copy {path}. {explain_os_error(error)}") from error
            raise UnreadableError(explain_os_error(error, path)) from error
        return copy

    def prove(self) -> None:
        """Raises `DataChangedError` unless all that was read so far is of one moment."""
        for each in self.paged.values():
            each.prove()

    def discard(self, path: Path) -> None:
        """Give back the space of one copy. Opening the database again copies it again."""
        if database := self._open.pop(path, None):
            database.close()
        if pages := self.paged.get(path):
            pages.prove()
            del self.paged[path]
        file = self._files.get(path, path)
        if file != path:
            del self._files[path]
            for suffix in ("", *SIDECARS):
                sidecar(file, suffix).unlink(missing_ok=True)

    def check_unchanged(self) -> None:
        """Fail if a database that we read in place, or page by page, changed under us."""
        self.prove()
        for path, file in self._files.items():
            if file == path and copying.content_stamps(path) != self.stamps[path]:
                raise CursorkitError(
                    f"{path} changed while it was read in place, so the result can't be trusted. "
                    "Wait until Cursor is idle, or run without --no-copy."
                )

    def release(self) -> None:
        """Close every database and remove the copies, as before a write."""
        for path in list(self._files):
            self.discard(path)
        self._files.clear()
        self.stamps.clear()
        self._mode = self._usual_mode

    def close(self) -> None:
        try:
            while self._open:
                self._open.popitem()[1].close()
        finally:
            self.scratch.close()
