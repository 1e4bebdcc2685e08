"""A private copy of a database whose pages are fetched only as SQLite asks for them.

SQLite opens an empty stand-in beside a real copy of the WAL, through a VFS that answers for the
stand-in with bytes that we read from the original.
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
from cursorkit.sqlite.consistency import ConsistencyCheck, RereadCheck
from cursorkit.system import copying

VFS_NAME = "cursorkit-pages"
_MOST_UNPROVEN = 4096
_SUBPAGE_READ = 0x8000  # lets SQLite read a long value past its cache
_READS_PER_LOOK = 64
_TIME_PER_PROOF = 50  # so that proving takes a fiftieth of a scan
_by_name: "WeakValueDictionary[str, PagedCopy]" = WeakValueDictionary()


class PagedCopy:
    """Nothing that was read through it may be used before `prove` has returned."""

    def __init__(self, moment: ConsistencyCheck, file: Path) -> None:
        self.moment, self.file = moment, file
        self.unproven: list[int] = []
        self.rereading = RereadCheck(moment) if moment.needs_rereading else None
        self._has_failed = False
        self._next_proof = 0.0
        self.name = hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
        _by_name[self.name] = self

    @classmethod
    def make(cls, path: Path, file: Path, copy: copying.CopyFile) -> "PagedCopy":
        moment = ConsistencyCheck.begin(path)
        copying.create_private(file).close()
        try:
            copying.copy_pending(path, file, copy)
        except FileNotFoundError:
            raise moment.changed() from None
        if not moment.holds_for(()):
            raise moment.changed()
        return cls(moment, file)

    def __reduce__(self) -> tuple[Callable[..., "PagedCopy"], tuple[ConsistencyCheck, Path]]:
        return PagedCopy, (self.moment, self.file)

    @property
    def uri_parameters(self) -> str:
        """The connection must be in exclusive locking mode, which needs no shared memory."""
        _vfs()
        mode = "mode=ro" if copying.pending_files(self.file) else "immutable=1"
        return f"?vfs={VFS_NAME}&copy={self.name}&{mode}"

    def prove(self) -> None:
        """Raises `DataChangedError`, and from then on always does."""
        self._prove_new_pages()
        if self.rereading and not self.rereading.holds():
            self._has_failed = True
            raise self.moment.changed()

    def _prove_new_pages(self) -> None:
        if self.unproven and not self._has_failed:
            started, offsets = time.monotonic(), self.unproven[:]
            self._has_failed = not self.moment.holds_for(offsets)
            del self.unproven[: len(offsets)]
            self._next_proof = started + _TIME_PER_PROOF * (time.monotonic() - started)
        if self._has_failed:
            raise self.moment.changed()

    def prove_if_due(self) -> None:
        """A page that is proven soon may change afterwards. Reading again is left to `prove`."""
        if len(self.unproven) >= _MOST_UNPROVEN or time.monotonic() > self._next_proof:
            self._prove_new_pages()


class _PagedFile:
    """SQLite's view of the stand-in. The system reads ahead, which beats doing so here."""

    def __init__(self, copy: PagedCopy) -> None:
        self._copy, self._unproven = copy, copy.unproven
        self._original = copy.moment.open()
        self._read_at = copying.positioned_reader(self._original)
        if copy.rereading:
            self._read_at = partial(copy.rereading.fetch, self._read_at)
        self._first_page = copy.moment.first_page
        self._first_size = len(self._first_page)

    def xRead(self, amount: int, offset: int) -> bytes:
        if offset < self._first_size:
            return self._first_page[offset : offset + amount]
        try:
            data = self._read_at(amount, offset)
        except OSError as error:
            raise UnreadableError(explain_os_error(error, self._copy.moment.path)) from error
        self._unproven.append(offset)
        if not len(self._unproven) % _READS_PER_LOOK:
            self._copy.prove_if_due()
        return data

    def xFileSize(self) -> int:
        return self._copy.moment.size

    def xClose(self) -> None:
        self._original.close()

    def xLock(self, level: int) -> None:
        """Nothing else uses the stand-in."""

    xUnlock = xLock

    def xCheckReservedLock(self) -> bool:
        return False

    def xFileControl(self, operation: int, pointer: int) -> bool:
        return False

    def xSectorSize(self) -> int:
        return 4096

    def xDeviceCharacteristics(self) -> int:
        return _SUBPAGE_READ


class _Vfs(apsw.VFS):
    def xOpen(self, name: Any, flags: list[int]) -> Any:
        if flags[0] & apsw.SQLITE_OPEN_MAIN_DB and isinstance(name, apsw.URIFilename):
            flags[1] = apsw.SQLITE_OPEN_READONLY
            return _PagedFile(_by_name[name.uri_parameter("copy") or ""])
        return apsw.VFSFile("", name, flags)


@cache
def _vfs() -> apsw.VFS:
    return _Vfs(VFS_NAME, base="")
