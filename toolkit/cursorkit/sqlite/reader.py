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
from cursorkit.sqlite.database import Database, explain_sqlite_error
from cursorkit.sqlite.paged_copy import PagedCopy
from cursorkit.system import copying
from cursorkit.system.files import SIDECARS, real_path, sidecar, without_long_path_prefix
from cursorkit.system.scratch import Scratch, remove_abandoned

_SPARE_DISK_BYTES = 50_000_000
_CACHE_KIB = 4_000
_MAX_OPEN_DATABASES = 24  # macOS allows a process 256 open files


def file_uri(path: Path) -> str:
    """Returns the `file:` URI by which SQLite opens a path, including a long Windows path."""
    name = os.path.abspath(path)
    if name != without_long_path_prefix(name):  # it has Windows's prefix for long paths
        return f"file:{quote(os.fsencode(name), safe='')}"
    if sys.platform == "win32":
        name = name.replace("\\", "/")
    if not name.startswith("/"):
        name = "/" + name
    return f"file://{quote(os.fsencode(name), safe='/:')}"


def connect_immutable(path: Path) -> apsw.Connection:
    """Opens a database read-only: SQLite takes no lock, creates no file and ignores any WAL."""
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    return apsw.Connection(file_uri(path) + "?immutable=1", flags=flags)


def connect_unlocked(path: Path) -> apsw.Connection:
    """Opens a database and its WAL read-only, without taking a lock or creating a file.

    No program may write to the database while the connection is open.
    """
    if not copying.pending_files(path):
        return connect_immutable(path)
    vfs = "win32-none" if sys.platform == "win32" else "unix-none"
    connection = apsw.Connection(os.fspath(path), flags=apsw.SQLITE_OPEN_READONLY, vfs=vfs)
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    connection.pragma("locking_mode", "exclusive")  # the WAL's index stays in memory: no -shm
    return connection


def open_without_wal(path: Path) -> Database:
    """Opens a copy of a database as of its last checkpoint, for a quick look.

    The caller closes the connection.
    """
    try:
        return Database(connect_immutable(path), path)
    except apsw.Error as error:
        raise explain_sqlite_error(error, path) from error


def _failed_on_source(source: Path, error: OSError) -> bool:
    """Returns True if a failed copy was caused by its source, and False if by its target.

    A bad source loses only that one file.
    """
    if error.filename is None:  # in mid-file: a bad sector, or a range that Windows has locked
        return error.errno in (errno.EIO, errno.EACCES)
    return without_long_path_prefix(str(error.filename)).startswith(
        (str(source), str(real_path(source)))
    )


def _require_whole_pages(database: Database, file_size: int) -> None:
    """Raises `UnreadableError` if the file is shorter than its pages add up to.

    SQLite itself silently fills a truncated last page with zeros.
    """
    page_count = database.scalar("PRAGMA page_count") or 1
    if 0 < file_size < page_count * database.scalar("PRAGMA page_size"):
        raise explain_sqlite_error(apsw.CorruptError(), database.path)


def _connect(path: Path, file: Path, has_pending: bool, paged_copy: PagedCopy | None) -> Database:
    """Opens `file`, which is either the database at `path` or a copy of it, for reading.

    All its arguments can be pickled, so that a helper process can repeat the call.
    """
    try:
        if paged_copy:
            flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
            # A file layer in Python fails on a path with a link.
            uri = file_uri(real_path(file)) + paged_copy.uri_parameters
            connection = apsw.Connection(uri, flags=flags)
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.pragma("locking_mode", "exclusive")
        elif has_pending and file == path:
            connection = connect_unlocked(path)
        elif has_pending:
            connection = apsw.Connection(os.fspath(file), flags=apsw.SQLITE_OPEN_READWRITE)
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.set_busy_timeout(10_000)  # two of our processes may open it at once
        else:
            connection = connect_immutable(file)
        connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
        connection.pragma("cache_size", -_CACHE_KIB)
    except apsw.Error as error:
        raise explain_sqlite_error(error, path) from error
    if paged_copy and paged_copy.reread_check:
        # No `reopen`: each helper process would prove only its own pages, and the helpers might
        # see different commits.
        return Database(connection, path, None, paged_copy.prove)
    reopen = partial(_connect, path, file, has_pending, paged_copy)
    return Database(connection, path, reopen, paged_copy.prove if paged_copy else None)


class ReadMode(Enum):
    """Says how a database is read without changing it. The copy modes copy a small one whole."""

    COPY_PAGES = auto()
    """Copy only the pages that are read. This fails if Cursor changes one of them meanwhile."""
    COPY_PAGES_IF_IDLE = auto()
    """Copy the needed pages while no program has the data open, and else the whole file if room."""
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
        """Returns True for the modes that read the original file where they can."""
        return self in (ReadMode.NO_COPY, ReadMode.SNAPSHOT, ReadMode.CLOSED)


class DatabaseReader:
    """Opens databases for reading, and makes at most one private copy of each."""

    def __init__(
        self,
        mode: ReadMode = ReadMode.COPY_WHOLE_IF_ROOM,
        *,
        check: Callable[[Path], None] = lambda path: None,
        is_idle: Callable[[], bool] = lambda: False,
        progress: Progress = no_progress,
    ) -> None:
        """Creates a reader. `check` gets each file before it is read, and may raise to stop it.

        `is_idle` says whether no program has the data open. It is asked only for a large database.
        """
        remove_abandoned()
        self.scratch = Scratch()
        self.stamps: dict[Path, list[copying.FileStamp | None]] = {}
        """The size and modification time of each database's files when reading began."""
        self._configured_mode = self._mode = mode
        self._check = check
        self.paged: dict[Path, PagedCopy] = {}
        """The databases of which only the needed pages are copied."""
        self._is_idle = is_idle
        self.expects_full_scan = False
        self._done_with: list[Database] = []
        self._progress = progress
        self._readable_files: dict[Path, Path] = {}
        self._stand_ins: dict[Path, Path] = {}
        self._open_databases: OrderedDict[Path, Database] = OrderedDict()

    def read_in_place(self) -> None:
        """Makes no more copies until `release`. No other program may have the data open."""
        self._mode = ReadMode.CLOSED

    def expect_full_scan(self) -> None:
        """Says that most of each database that is not open yet will be read.

        If no program has the data open, its pages are then fetched in a quicker way, which any
        write at all spoils.
        """
        self.expects_full_scan = True

    def end_full_scan(self) -> None:
        """Proves what was read in that quicker way, after which a write does no harm.

        Whatever is asked for later is read through a new copy.
        """
        self.prove()
        self.expects_full_scan = False
        for path in [path for path, copy in self.paged.items() if copy.is_idle]:
            del self.paged[path]
            self._readable_files.pop(path, None)
            if database := self._open_databases.pop(path, None):
                self._done_with.append(database)

    def substitute(self, path: Path, stand_in: Path) -> None:
        """Reads another file wherever the database at `path` is asked for, until `release`."""
        self.discard(path)
        self.stamps.setdefault(path, copying.content_stamps(path))
        self._stand_ins[path] = stand_in

    def has_stand_in(self, path: Path) -> bool:
        """Returns True if another file is read in the place of this database."""
        return path in self._stand_ins

    def open(self, path: Path) -> Database:
        """Opens a database for reading, or returns it if it is open already.

        Raises `UnreadableError` for a file that can't be read as a database.
        """
        if path in self._open_databases:
            self._open_databases.move_to_end(path)
            return self._open_databases[path]
        file = self.readable_file(path)
        if file != path and not file.exists():
            raise CursorkitError(f"The copy of {path} is gone. Read it before the profile closes.")
        # An original may have gained a WAL since it was checked. Only a copy, or a database that
        # no other program has open, may replay one.
        may_replay = file != path or self._mode is ReadMode.CLOSED
        has_pending = may_replay and bool(copying.pending_files(file))
        paged_copy = self.paged.get(path)
        database = _connect(path, file, has_pending, paged_copy)
        try:
            database.tables  # noqa: B018 (SQLite reads nothing until asked)
            if not has_pending:
                file_size = paged_copy.consistency.size if paged_copy else file.stat().st_size
                _require_whole_pages(database, file_size)
        except CursorkitError:
            database.connection.close()
            raise
        self._open_databases[path] = database
        if len(self._open_databases) > _MAX_OPEN_DATABASES:
            oldest_idle = next(
                open_path
                for open_path, opened in self._open_databases.items()
                if not opened.background_scans
            )
            del self._open_databases[oldest_idle]  # it closes once its last cursor is done
        return database

    def readable_file(self, path: Path) -> Path:
        """Returns a database's private copy, made on first use, or `path` if none is needed."""
        if path in self._stand_ins:
            return self._stand_ins[path]
        if path not in self._readable_files:
            self._check(path)
            for suffix in copying.PENDING_SUFFIXES:
                self._check(sidecar(path, suffix))
            self._readable_files[path] = self._copy_if_needed(path, self._wants_pages)
        return self._readable_files[path]

    def raw_copy(self, path: Path, *, may_be_paged: bool = False) -> Path:
        """Makes a new, whole copy of a database and its WAL or journal, untouched by SQLite.

        Returns the original's path if the mode reads in place and nothing is pending. If
        `may_be_paged` is set and the disk has no room, only the WAL is copied and the database is
        added to `paged`.
        """

        def wants_pages(_: Path, copy: Path) -> bool:
            return may_be_paged and self._wants_pages(path, copy, only_if_no_room=True)

        return self._copy_if_needed(path, wants_pages)

    def _wants_pages(self, path: Path, copy: Path, only_if_no_room: bool = False) -> bool:
        """Returns True if a database should be copied page by page, and False if whole.

        This is the only place where that choice is made.
        """
        size = path.stat().st_size
        has_journal = any(file.name.endswith("-journal") for file in copying.pending_files(path))
        if self._mode is ReadMode.COPY_WHOLE or has_journal:
            return False
        has_room = size + _SPARE_DISK_BYTES < shutil.disk_usage(copy.parent).free
        prefers_whole = only_if_no_room or self._mode is ReadMode.COPY_WHOLE_IF_ROOM
        if has_room and (prefers_whole or size <= limits.SMALL_DATABASE_BYTES):
            return False
        if has_room and self._mode is ReadMode.COPY_PAGES_IF_IDLE and not self._is_idle():
            return False
        try:  # where the file system can clone, a whole copy costs nothing
            return not copying.clone_file(path, copy)
        finally:
            copy.unlink(missing_ok=True)

    def _copy_if_needed(self, path: Path, wants_pages: Callable[[Path, Path], bool]) -> Path:
        """Makes the copy that the read mode calls for, and returns the path of the file to read."""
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
                is_idle = self.expects_full_scan and self._is_idle()
                self.paged[path] = PagedCopy.make(path, copy, copy_file, is_idle=is_idle)
            else:
                copying.copy_database(path, copy, copy_file)
        except OSError as error:
            if not _failed_on_source(path, error):
                raise CursorkitError(f"Can't copy {path}. {explain_os_error(error)}") from error
            raise UnreadableError(explain_os_error(error, path)) from error
        return copy

    def prove(self) -> None:
        """Raises `DataChangedError` unless each paged copy has read pages of only one commit."""
        for paged_copy in self.paged.values():
            paged_copy.prove()

    def discard(self, path: Path) -> None:
        """Closes a database and deletes its copy. Opening the database again makes a new copy."""
        if database := self._open_databases.pop(path, None):
            database.close()
        if paged_copy := self.paged.get(path):
            paged_copy.prove()
            del self.paged[path]
        file = self._readable_files.get(path, path)
        if file != path:
            del self._readable_files[path]
            for suffix in ("", *SIDECARS):
                sidecar(file, suffix).unlink(missing_ok=True)

    def check_unchanged(self) -> None:
        """Raises an error if a database that is read in place, or page by page, has changed."""
        self.prove()
        for path, file in self._readable_files.items():
            if file == path and copying.content_stamps(path) != self.stamps[path]:
                advice = "Close the program that wrote to it, and run the command again."
                if self._mode is ReadMode.NO_COPY:
                    advice = "Wait until Cursor is idle, or run without --no-copy."
                raise CursorkitError(
                    f"{path} changed while it was read in place, so the result can't be trusted. "
                    f"{advice}"
                )

    def release(self) -> None:
        """Closes every database and removes the copies, as is needed before a write."""
        for path in [*self._readable_files, *self._stand_ins]:
            self.discard(path)
        while self._done_with:
            self._done_with.pop().close()
        self._stand_ins.clear()
        self._readable_files.clear()
        self.stamps.clear()
        self._mode = self._configured_mode

    def close(self) -> None:
        """Closes every database and removes the scratch directory."""
        try:
            while self._open_databases:
                _, database = self._open_databases.popitem()
                database.close()
            while self._done_with:
                self._done_with.pop().close()
        finally:
            self.scratch.close()
