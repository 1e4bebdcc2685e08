"""Proves that the pages read from a live database all belong to one commit.

A checkpoint changes only pages that a committed frame of the WAL holds, and the WAL's header
changes before any such frame is overwritten. So while the header stands, a page that no committed
frame holds is as it was when the WAL was copied. SQLite takes the others from that copy.

With no header, the file must be untouched. Where its time may hide a write, `rereading` steps in.

While its WAL is empty, a database file holds exactly one commit. So pages that read the same
before and after such an instant all belong to that commit.
"""

import os
import struct
import sys
import time
from array import array
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import repeat
from operator import floordiv
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

from cursorkit.errors import DataChangedError
from cursorkit.system import copying
from cursorkit.system.files import sidecar

_WAL_HEADER_BYTES = 32
_SALT = slice(16, 24)
_FRAME = struct.Struct(">II8s8s")
_HEADER_BYTES = 100
_CLOCK_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 3  # FAT's is 2, and a second is to spare
_WRITE_VERSION = slice(18, 19)
_WAL_MODE = b"\x02"


def _identity(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino


def _inode_changed_ns(file: BinaryIO) -> int | None:
    """Returns the one time that a program can't set back. Windows gives the birth time for it."""
    return None if sys.platform == "win32" else os.fstat(file.fileno()).st_ctime_ns


def _has_wal_file(path: Path) -> bool:
    return copying.stamp(sidecar(path, "-wal")) is not None


def _time_may_hide_a_write(path: Path, modified_ns: int) -> bool:
    """Says whether a database in WAL mode could be written and keep its modification time.

    Windows may put off the update while a writer has the file open, which a WAL file shows.
    A file system that keeps whole seconds gives a write the time of another in the same tick.
    """
    is_coarse = modified_ns % 10**9 == 0
    is_recent = time.time() - modified_ns / 1e9 < _COARSE_TICK_SECONDS
    return _has_wal_file(path) or (is_coarse and is_recent)


@dataclass
class ConsistencyCheck:
    """Note it with `begin`, and then copy the WAL."""

    path: Path
    identity: tuple[int, int]
    wal_header: bytes | None
    stamps: list[copying.FileStamp | None]
    size: int
    first_page: bytes
    """SQLite reads it before it opens the WAL, so it is kept from before that was copied."""
    page_size: int
    inode_changed_ns: int | None
    needs_rereading: bool = False
    """`holds_for` is not proof enough: what was fetched must also be read again."""
    _written: set[int] = field(default_factory=set)
    """The pages that committed frames hold, counted from 0."""
    _fewest_pages: int = 2**32
    _settled: tuple[int, bytes] | None = None
    """The offset and header of a commit frame. Its checksum covers all before it."""
    _latest: tuple[int, bytes] | None = None

    @classmethod
    def begin(cls, path: Path) -> "ConsistencyCheck":
        header, stamps = copying.wal_header(path), copying.content_stamps(path)
        if header is None:  # a write in the same tick as the last would leave the times as they are
            newest = max((each.modified_ns for each in stamps if each), default=0) / 1e9
            time.sleep(_CLOCK_TICK_SECONDS * (abs(time.time() - newest) < _CLOCK_TICK_SECONDS))
        with copying.open_source(path) as file:
            status, changed_ns = os.fstat(file.fileno()), _inode_changed_ns(file)
            identity, start = _identity(file), file.read(1 << 16)
        stated = int.from_bytes(start[16:18])
        page_size = 1 << 16 if stated == 1 else max(stated, 512)
        first_page = start[:page_size]
        moment = cls(
            path, identity, header, stamps, status.st_size, first_page, page_size, changed_ns
        )
        if header is None and moment._is_in_wal_mode:
            moment.needs_rereading = _time_may_hide_a_write(path, status.st_mtime_ns)
        return moment

    @property
    def _is_in_wal_mode(self) -> bool:
        return self.first_page[_WRITE_VERSION] == _WAL_MODE

    def open(self) -> BinaryIO:
        file = copying.open_source(self.path)
        if _identity(file) != self.identity:
            file.close()
            raise self.changed()
        return file

    def changed(self) -> DataChangedError:
        return DataChangedError(
            f"{self.path} kept changing while it was read. Wait until Cursor is idle, and run the "
            "command again. --full-copy avoids this, given the room for a copy."
        )

    def holds_for(self, offsets: Collection[int]) -> bool:
        """Ask after reading the main file at those offsets."""
        try:
            if self.wal_header is None:
                return self._is_untouched()
            with copying.open_source(sidecar(self.path, "-wal")) as wal:
                self._read_new_frames(wal)
                wal.seek(0)
                if wal.read(_WAL_HEADER_BYTES) != self.wal_header:  # last, to cover the frames too
                    return False
        except OSError:
            return False
        # A database that shrank may have grown again, with holes.
        is_within = max(offsets, default=0) < self._fewest_pages * self.page_size
        return is_within and self._written.isdisjoint(
            map(floordiv, offsets, repeat(self.page_size))
        )

    def _is_untouched(self) -> bool:
        """With no WAL there are no frames to go by. A rollback journal's commits are counted."""
        with copying.open_source(self.path) as file:
            is_same = file.read(_HEADER_BYTES) == self.first_page[:_HEADER_BYTES]
            is_same &= _inode_changed_ns(file) == self.inode_changed_ns
        if self._is_in_wal_mode and not self.needs_rereading and _has_wal_file(self.path):
            return False  # a program has opened it, so its time no longer proves anything
        is_same &= copying.wal_header(self.path) is None
        return is_same and copying.content_stamps(self.path) == self.stamps

    def _read_new_frames(self, wal: BinaryIO) -> None:
        """A transaction that is rolled back leaves frames for the next to overwrite. So frames are
        passed over only once they were read again with their commit already in place."""

        def still_stands(frame: tuple[int, bytes] | None) -> tuple[int, bytes] | None:
            return frame if frame and (wal.seek(frame[0]), wal.read(_FRAME.size)) == frame else None

        step, salt = _FRAME.size + self.page_size, (self.wal_header or b"")[_SALT]
        settled, self._settled = still_stands(self._settled), still_stands(self._latest)
        offset, pending = settled[0] + step if settled else _WAL_HEADER_BYTES, []
        while wal.seek(offset) and len(header := wal.read(_FRAME.size)) == _FRAME.size:
            page, pages_after, frame_salt, _ = _FRAME.unpack(header)
            if frame_salt != salt:
                break
            pending.append(page - 1)
            if pages_after:
                self._written.update(pending)
                self._fewest_pages = min(self._fewest_pages, pages_after)
                self._latest, pending = (offset, header), []
            offset += step


ReadAt = Callable[[int, int], bytes]
"""Reads an amount at an offset."""


class RereadCheck:
    """Notes what is fetched from a database, and checks that the file still holds it.

    A command may ask for proof after every chat, which would take quadratic time. So once as much
    has been read again as the file holds, a checksum is taken of each of its pages. From then on
    that is the first reading of a page, and fetching it is the second.
    """

    def __init__(self, moment: ConsistencyCheck) -> None:
        self._moment = moment
        self._offsets = array("Q", [0])
        self._amounts = array("I", [len(moment.first_page)])
        self._checksum = crc32(moment.first_page)
        """Covers all that was fetched, in order."""
        self._reads_proven = 0
        self._bytes_reread = 0
        self._page_checksums: array[int] | None = None
        self._has_changed = False

    def fetch(self, read_at: ReadAt, amount: int, offset: int) -> bytes:
        """Reads a page, or a part of one, for SQLite."""
        if self._page_checksums is None:
            data = read_at(amount, offset)
            self._offsets.append(offset)
            self._amounts.append(amount)
            self._checksum = crc32(data, self._checksum)
            return data
        number, start = divmod(offset, self._moment.page_size)
        page = read_at(self._moment.page_size, offset - start)
        if number < len(self._page_checksums):
            self._has_changed |= crc32(page) != self._page_checksums[number]
        elif page:  # the file has grown
            self._has_changed = True
        return page[start : start + amount]

    def holds(self) -> bool:
        """Says whether all that was fetched so far belongs to one commit."""
        if not self._has_changed and self._reads_proven < len(self._offsets):
            try:
                with self._moment.open() as file:
                    self._has_changed = not self._reads_the_same(copying.positioned_reader(file))
            except (OSError, DataChangedError):
                self._has_changed = True
            self._reads_proven = len(self._offsets)
        return not self._has_changed

    def _reads_the_same(self, read_at: ReadAt) -> bool:
        if self._bytes_reread > self._moment.size:
            page_size = self._moment.page_size
            starts = range(0, self._moment.size, page_size)
            pages = (read_at(page_size, start) for start in starts)
            self._page_checksums = array("I", map(crc32, pages))
        # The WAL must be seen empty between the two readings, or both may see half a checkpoint.
        if not self._moment.holds_for(()):
            return False
        checksum = 0
        for data in map(read_at, self._amounts, self._offsets):
            checksum = crc32(data, checksum)
        self._bytes_reread += sum(self._amounts)
        return checksum == self._checksum
