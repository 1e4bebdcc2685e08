"""A private copy of a database whose pages are fetched only as SQLite asks for them.

SQLite opens an empty stand-in beside a real copy of the WAL, through a VFS that answers for the
stand-in with bytes that we read from the original.
"""

import hashlib
import os
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

import apsw

from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.sqlite.moment import Moment
from cursorkit.system import copying

VFS_NAME = "cursorkit-pages"
_MOST_UNPROVEN = 4096
_SUBPAGE_READ = 0x8000  # lets SQLite read a long value past its cache
_BLOCK_BYTES = 64 * 1024
_BLOCKS_KEPT = 16
_NEAR_BYTES = 8 * _BLOCK_BYTES
_SCAN_AFTER = 48
_LOCKED_BLOCK = (1 << 30) // _BLOCK_BYTES  # Windows may refuse a read of SQLite's lock bytes
_by_name: "WeakValueDictionary[str, PagedCopy]" = WeakValueDictionary()


class PagedCopy:
    """Nothing that was read through it may be used before `prove` has returned."""

    def __init__(self, moment: Moment, file: Path) -> None:
        self.moment, self.file = moment, file
        self.unproven: list[int] = []
        self._has_failed = False
        self._next_proof = 0.0
        self.name = hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
        _by_name[self.name] = self

    @classmethod
    def make(cls, path: Path, file: Path, copy: copying.CopyFile) -> "PagedCopy":
        moment = Moment.begin(path)
        copying.create_private(file).close()
        try:
            copying.copy_pending(path, file, copy)
        except FileNotFoundError:
            raise moment.changed() from None
        if not moment.holds_for(()):
            raise moment.changed()
        return cls(moment, file)

    def __reduce__(self) -> tuple[Callable[..., "PagedCopy"], tuple[Moment, Path]]:
        return PagedCopy, (self.moment, self.file)

    @property
    def uri_parameters(self) -> str:
        """The connection must be in exclusive locking mode, which needs no shared memory."""
        _vfs()
        mode = "mode=ro" if copying.pending_files(self.file) else "immutable=1"
        return f"?vfs={VFS_NAME}&copy={self.name}&{mode}"

    def prove(self) -> None:
        """Raises `DataChangedError`, and from then on always does."""
        if self.unproven and not self._has_failed:
            started, offsets = time.monotonic(), self.unproven[:]
            self._has_failed = not self.moment.holds_for(offsets)
            del self.unproven[: len(offsets)]
            self._next_proof = started + 20 * (time.monotonic() - started)
        if self._has_failed:
            raise self.moment.changed()

    def prove_if_due(self) -> None:
        """A page that is proven soon may change afterwards."""
        if len(self.unproven) > _MOST_UNPROVEN or (
            len(self.unproven) > 64 and time.monotonic() > self._next_proof
        ):
            self.prove()


class _PagedFile:
    """SQLite's view of the stand-in. It reads whole blocks once SQLite seems to be scanning."""

    def __init__(self, copy: PagedCopy) -> None:
        self._copy, self._note = copy, copy.unproven.append
        self._original: BinaryIO = copy.moment.open()
        self._first_page = copy.moment.first_page
        self._blocks: dict[int, bytes] = {}
        self._last = self._streak = 0

    def xRead(self, amount: int, offset: int) -> bytes:
        if offset < len(self._first_page):
            return self._first_page[offset : offset + amount]
        number, at = divmod(offset, _BLOCK_BYTES)
        block = self._blocks.get(number)
        data = block[at : at + amount] if block else self._fetch(amount, offset)
        self._note(offset)
        return data

    def _fetch(self, amount: int, offset: int) -> bytes:
        self._copy.prove_if_due()
        is_near = abs(offset - self._last) < _NEAR_BYTES
        self._streak = min(self._streak + 1, 4 * _SCAN_AFTER) if is_near else self._streak // 2
        self._last, (number, at) = offset, divmod(offset, _BLOCK_BYTES)
        try:
            if self._streak < _SCAN_AFTER or number == _LOCKED_BLOCK:
                self._original.seek(offset)
                return self._original.read(amount)
            self._original.seek(offset - at)
            block = self._blocks[number] = self._original.read(_BLOCK_BYTES)
        except OSError as error:
            raise UnreadableError(explain_os_error(error, self._copy.moment.path)) from error
        if len(self._blocks) > _BLOCKS_KEPT:
            del self._blocks[next(iter(self._blocks))]
        return block[at : at + amount]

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
