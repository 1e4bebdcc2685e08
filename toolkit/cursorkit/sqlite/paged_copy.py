"""Provides a private copy of a database whose pages are fetched only as SQLite asks for them.

SQLite opens an empty placeholder file beside a real copy of the WAL. A custom VFS answers each read
of the placeholder with bytes from the original database.
"""

import hashlib
import os
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import apsw

from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.sqlite.consistency import ConsistencyCheck, ReadAt, RereadCheck
from cursorkit.system import copying

VFS_NAME = "cursorkit-pages"
_MAX_UNPROVEN_READS = 4096
_SUBPAGE_READ = 0x8000  # lets SQLite bypass its page cache when it reads a long value
_READS_PER_DUE_CHECK = 64
_PROOF_INTERVAL_FACTOR = 50  # spaces proofs so that they take a fiftieth of a scan's time
_copies_by_name: "WeakValueDictionary[str, PagedCopy]" = WeakValueDictionary()


class PagedCopy:
    """A copy of a database's WAL, plus on-demand reads of the original's pages.

    Nothing that was read through it may be used before `prove` has returned.
    """

    def __init__(self, consistency: ConsistencyCheck, file: Path, is_idle: bool = False) -> None:
        self.is_idle = is_idle and consistency.shows_every_write
        """No program has the original open. Reads then go unrecorded, and any write spoils them."""
        self.consistency = consistency
        """The state of the original when the copy was made, against which reads are checked."""
        self.file = file
        """The empty placeholder that SQLite opens."""
        self.unproven_offsets: list[int] = []
        """The offsets that were read since the last proof."""
        self.reread_check = RereadCheck(consistency) if consistency.needs_rereading else None
        self._has_failed = False
        self._next_proof_time = 0.0
        self.name = hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
        _copies_by_name[self.name] = self

    @classmethod
    def make(
        cls, path: Path, file: Path, copy: copying.CopyFile, *, is_idle: bool = False
    ) -> "PagedCopy":
        """Creates the empty placeholder `file`, and copies the WAL of `path` beside it.

        Raises `DataChangedError` if a concurrent write has made that copy unusable.
        """
        consistency = ConsistencyCheck.begin(path)
        copying.create_private(file).close()
        try:
            copying.copy_pending(path, file, copy)
        except FileNotFoundError:
            raise consistency.changed() from None
        if not consistency.holds_for(()):
            raise consistency.changed()
        return cls(consistency, file, is_idle)

    def __reduce__(self) -> tuple[Callable[..., "PagedCopy"], tuple[ConsistencyCheck, Path, bool]]:
        """Tells pickle to send a helper process only what it needs to open the same copy."""
        return PagedCopy, (self.consistency, self.file, self.is_idle)

    @property
    def uri_parameters(self) -> str:
        """Returns the URI query string that makes SQLite open this copy through the VFS.

        The connection must be in exclusive locking mode, which needs no shared memory.
        """
        _register_vfs()
        mode = "mode=ro" if copying.pending_files(self.file) else "immutable=1"
        return f"?vfs={VFS_NAME}&copy={self.name}&{mode}"

    def prove(self) -> None:
        """Checks that all pages read so far belong to one commit.

        Raises `DataChangedError` if they may not, and then does so on every later call.
        """
        if self.is_idle and not self.consistency.holds_for_all():
            self._has_failed = True
        self._prove_new_pages()
        if self.reread_check and not self.reread_check.holds():
            self._has_failed = True
            raise self.consistency.changed()

    def _prove_new_pages(self) -> None:
        """Checks the pages read since the last proof, and schedules the next proof."""
        if self.unproven_offsets and not self._has_failed:
            started = time.monotonic()
            offsets = self.unproven_offsets[:]
            self._has_failed = not self.consistency.holds_for(offsets)
            del self.unproven_offsets[: len(offsets)]
            duration = time.monotonic() - started
            self._next_proof_time = started + _PROOF_INTERVAL_FACTOR * duration
        if self._has_failed:
            raise self.consistency.changed()

    def prove_if_due(self) -> None:
        """Checks the newly read pages if there are many, or if the next proof is due.

        Early proofs help, because a page may safely change once it is proven. The `RereadCheck`
        runs only in `prove`.
        """
        has_many = len(self.unproven_offsets) >= _MAX_UNPROVEN_READS
        if has_many or time.monotonic() > self._next_proof_time:
            self._prove_new_pages()


class _PagedFile:
    """Serves SQLite's reads of the placeholder from the original, as an apsw VFS file.

    It does not read ahead, because the operating system does that faster.
    """

    def __init__(self, copy: PagedCopy) -> None:
        self._copy = copy
        self._unproven_offsets = copy.unproven_offsets
        self._original = copy.consistency.open()
        self._read_at = copying.positioned_reader(self._original)
        if copy.reread_check:
            self._read_at = partial(copy.reread_check.fetch, self._read_at)
        self._first_page = copy.consistency.first_page
        self._first_page_size = len(self._first_page)
        self.xRead: ReadAt = self._read_at if copy.is_idle else self._read_and_record
        """Answers a read. For an idle database that is one system call, with no Python code."""

    def _read_and_record(self, amount: int, offset: int) -> bytes:
        """Reads bytes from the original database, and records their offset as unproven."""
        if offset < self._first_page_size:
            return self._first_page[offset : offset + amount]
        try:
            data = self._read_at(amount, offset)
        except OSError as error:
            raise UnreadableError(explain_os_error(error, self._copy.consistency.path)) from error
        self._unproven_offsets.append(offset)
        if not len(self._unproven_offsets) % _READS_PER_DUE_CHECK:
            self._copy.prove_if_due()
        return data

    def xFileSize(self) -> int:
        """Returns the size that the original had when the copy was made."""
        return self._copy.consistency.size

    def xClose(self) -> None:
        """Closes the original database file."""
        self._original.close()
        del self.xRead  # it may refer back to this object

    def xLock(self, level: int) -> None:
        """Does nothing, because nothing else uses the placeholder."""

    xUnlock = xLock

    def xCheckReservedLock(self) -> bool:
        """Tells SQLite that no writer holds a lock."""
        return False

    def xFileControl(self, operation: int, pointer: int) -> bool:
        """Tells SQLite that no file control operation is supported."""
        return False

    def xSectorSize(self) -> int:
        """Returns SQLite's default sector size."""
        return 4096

    def xDeviceCharacteristics(self) -> int:
        """Tells SQLite that it may read parts of pages."""
        return _SUBPAGE_READ


class _PagedVfs(apsw.VFS):
    """An SQLite VFS that opens the main database as a `_PagedFile`, and other files normally."""

    def xOpen(self, name: Any, flags: list[int]) -> Any:
        """Opens a file for SQLite. The `copy` parameter of the URI selects the `PagedCopy`."""
        if flags[0] & apsw.SQLITE_OPEN_MAIN_DB and isinstance(name, apsw.URIFilename):
            flags[1] = apsw.SQLITE_OPEN_READONLY
            return _PagedFile(_copies_by_name[name.uri_parameter("copy") or ""])
        return apsw.VFSFile("", name, flags)


@cache
def _register_vfs() -> apsw.VFS:
    """Registers the VFS with SQLite on the first call, and keeps it alive."""
    return _PagedVfs(VFS_NAME, base="")
