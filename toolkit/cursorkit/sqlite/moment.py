"""Proves that pages which were read from a live database all belong to one commit.

A checkpoint changes only pages that a committed frame of the WAL holds, and the WAL's header
changes before any such frame is overwritten. So while the header stands, a page that no committed
frame holds is as it was when the WAL was copied. SQLite takes the others from that copy.

With no header, the file must be untouched. Where its time may hide a write, `rereading` steps in.
"""

import os
import struct
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import repeat
from operator import floordiv
from pathlib import Path
from typing import BinaryIO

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
class Moment:
    """Note it with `begin`, and then copy the WAL."""

    path: Path
    identity: tuple[int, int]
    wal_header: bytes | None
    stamps: list[copying.Stamp | None]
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
    def begin(cls, path: Path) -> "Moment":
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
