"""Proves that the pages read from a live database all belong to one commit.

A checkpoint changes only pages that a committed frame of the WAL holds, and the WAL's header
changes before any such frame is overwritten. So while the header is unchanged, a page that no
committed frame holds is as it was when the WAL was copied. SQLite takes the other pages from that
copy.

If there is no WAL header, the database file must be unmodified. Where its modification time may
hide a write, `RereadCheck` reads the pages a second time. While its WAL is empty, a database file
holds exactly one commit. So pages that read the same before and after such an instant all belong to
that commit.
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
_FRAME_HEADER = struct.Struct(">II8s8s")
_FILE_HEADER_BYTES = 100
_CLOCK_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 3  # FAT keeps times to 2 seconds, and the third is a margin
_WRITE_VERSION = slice(18, 19)
_WAL_MODE = b"\x02"

ReadAt = Callable[[int, int], bytes]
"""Reads from a file, given a number of bytes and then an offset."""


def _file_identity(file: BinaryIO) -> tuple[int, int]:
    """Returns the device and inode numbers of an open file."""
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino


def _inode_changed_ns(file: BinaryIO) -> int | None:
    """Returns a file's inode change time, the one timestamp that a program can't set back.

    Returns None on Windows, which reports the creation time in its place.
    """
    return None if sys.platform == "win32" else os.fstat(file.fileno()).st_ctime_ns


def _has_wal_file(path: Path) -> bool:
    """Returns True if a database has a WAL file, even an empty one."""
    return copying.stamp(sidecar(path, "-wal")) is not None


def _time_may_hide_a_write(path: Path, modified_ns: int) -> bool:
    """Returns True if a database in WAL mode could be written and keep its modification time.

    Windows may put off updating the time while a writer has the file open, and a WAL file is the
    sign of such a writer. A file system that keeps whole seconds gives the same time to two writes
    in one tick.
    """
    is_coarse = modified_ns % 10**9 == 0
    is_recent = time.time() - modified_ns / 1e9 < _COARSE_TICK_SECONDS
    return _has_wal_file(path) or (is_coarse and is_recent)


@dataclass
class ConsistencyCheck:
    """Detects writes to the pages that were read from a live database.

    Create it with `begin`, then copy the WAL, and call `holds_for` after reading pages.
    """

    path: Path
    identity: tuple[int, int]
    wal_header: bytes | None
    stamps: list[copying.FileStamp | None]
    size: int
    first_page: bytes
    """Page 1 from before the WAL was copied, because SQLite reads it before it opens the WAL."""
    page_size: int
    inode_changed_ns: int | None
    needs_rereading: bool = False
    """True if `holds_for` is not proof enough, so that a `RereadCheck` is needed as well."""
    _committed_pages: set[int] = field(default_factory=set)
    """The pages that committed frames hold, counted from 0."""
    _min_page_count: int = 2**32
    """The smallest size, in pages, that any commit in the WAL gave the database."""
    _confirmed_commit: tuple[int, bytes] | None = None
    """The offset and header of the commit frame after which reading the WAL may resume.

    The checksum in that header covers all earlier frames.
    """
    _last_commit: tuple[int, bytes] | None = None
    """The offset and header of the last commit frame that was read."""

    @classmethod
    def begin(cls, path: Path) -> "ConsistencyCheck":
        """Records the current state of a database, as the baseline for later checks."""
        wal_header = copying.wal_header(path)
        stamps = copying.content_stamps(path)
        if wal_header is None:
            # A write in the same clock tick as the last one would leave the timestamps unchanged.
            last_write = max((stamp.modified_ns for stamp in stamps if stamp), default=0) / 1e9
            if abs(time.time() - last_write) < _CLOCK_TICK_SECONDS:
                time.sleep(_CLOCK_TICK_SECONDS)
        with copying.open_source(path) as file:
            status = os.fstat(file.fileno())
            changed_ns = _inode_changed_ns(file)
            identity = _file_identity(file)
            first_bytes = file.read(1 << 16)
        declared_size = int.from_bytes(first_bytes[16:18])
        page_size = 1 << 16 if declared_size == 1 else max(declared_size, 512)
        first_page = first_bytes[:page_size]
        check = cls(
            path, identity, wal_header, stamps, status.st_size, first_page, page_size, changed_ns
        )
        if wal_header is None and check._is_in_wal_mode:
            check.needs_rereading = _time_may_hide_a_write(path, status.st_mtime_ns)
        return check

    @property
    def _is_in_wal_mode(self) -> bool:
        """Returns True if the database's header says that it uses a write-ahead log."""
        return self.first_page[_WRITE_VERSION] == _WAL_MODE

    def open(self) -> BinaryIO:
        """Opens the database file. Raises `DataChangedError` if it was replaced since `begin`."""
        file = copying.open_source(self.path)
        if _file_identity(file) != self.identity:
            file.close()
            raise self.changed()
        return file

    def changed(self) -> DataChangedError:
        """Builds the error that tells the user the database changed while it was read."""
        return DataChangedError(
            f"{self.path} kept changing while it was read. Wait until Cursor is idle, and run the "
            "command again. --full-copy avoids this, given the room for a copy."
        )

    def holds_for(self, offsets: Collection[int]) -> bool:
        """Returns True if no write since `begin` can have changed the pages at these offsets.

        Call it after reading the main file at those offsets.
        """
        try:
            if self.wal_header is None:
                return self._is_untouched()
            with copying.open_source(sidecar(self.path, "-wal")) as wal:
                self._read_new_frames(wal)
                # The header is checked last, so that it also vouches for the frames just read.
                wal.seek(0)
                if wal.read(_WAL_HEADER_BYTES) != self.wal_header:
                    return False
        except OSError:
            return False
        # A database that shrank may have grown again, with holes.
        if max(offsets, default=0) >= self._min_page_count * self.page_size:
            return False
        pages_read = map(floordiv, offsets, repeat(self.page_size))
        return self._committed_pages.isdisjoint(pages_read)

    @property
    def shows_every_write(self) -> bool:
        """Returns True if `holds_for_all` can be relied on, as it can't with a coarse clock."""
        main_stamp = self.stamps[0]
        is_coarse = main_stamp is not None and main_stamp.modified_ns % 10**9 == 0
        return not (self.needs_rereading or is_coarse)

    def holds_for_all(self) -> bool:
        """Returns True if nothing at all has been written since `begin`."""
        return copying.content_stamps(self.path) == self.stamps and self.holds_for(())

    def _is_untouched(self) -> bool:
        """Returns True if a database that had no WAL header shows no sign of a write.

        There are no frames to check, so it compares timestamps and the file's header, in which
        SQLite counts the commits made with a rollback journal.
        """
        with copying.open_source(self.path) as file:
            has_same_header = file.read(_FILE_HEADER_BYTES) == self.first_page[:_FILE_HEADER_BYTES]
            has_same_change_time = _inode_changed_ns(file) == self.inode_changed_ns
        if self._is_in_wal_mode and not self.needs_rereading and _has_wal_file(self.path):
            return False  # a program has opened the database, so its timestamps prove nothing
        has_no_wal_header = copying.wal_header(self.path) is None
        if not (has_same_header and has_same_change_time and has_no_wal_header):
            return False
        return copying.content_stamps(self.path) == self.stamps

    def _read_new_frames(self, wal: BinaryIO) -> None:
        """Reads the WAL's new frame headers, and records which pages were committed.

        A transaction that is rolled back leaves frames for the next one to overwrite. So frames are
        skipped only after they were read a second time with their commit frame already in place.
        """

        def if_unchanged(frame: tuple[int, bytes] | None) -> tuple[int, bytes] | None:
            """Returns `frame` if the WAL still has that header at that offset, or else None."""
            if frame is None:
                return None
            frame_offset, frame_header = frame
            wal.seek(frame_offset)
            return frame if wal.read(_FRAME_HEADER.size) == frame_header else None

        frame_size = _FRAME_HEADER.size + self.page_size
        salt = (self.wal_header or b"")[_SALT]
        resume_after = if_unchanged(self._confirmed_commit)
        self._confirmed_commit = if_unchanged(self._last_commit)
        offset = resume_after[0] + frame_size if resume_after else _WAL_HEADER_BYTES
        uncommitted_pages = []
        while True:
            wal.seek(offset)
            header = wal.read(_FRAME_HEADER.size)
            if len(header) != _FRAME_HEADER.size:
                break
            page_number, page_count, frame_salt, _ = _FRAME_HEADER.unpack(header)
            if frame_salt != salt:
                break
            uncommitted_pages.append(page_number - 1)
            if page_count:  # only a commit frame states the size of the database
                self._committed_pages.update(uncommitted_pages)
                self._min_page_count = min(self._min_page_count, page_count)
                self._last_commit = (offset, header)
                uncommitted_pages = []
            offset += frame_size


class RereadCheck:
    """Records what is read from a database, and checks that the file still holds the same bytes.

    A command may ask for proof after every chat, which would take quadratic time. So once more
    bytes have been reread than the file holds, a checksum is taken of each of its pages. From then
    on, that checksum is the first reading of a page, and `fetch` is the second.
    """

    def __init__(self, baseline: ConsistencyCheck) -> None:
        self._baseline = baseline
        self._offsets = array("Q", [0])
        self._amounts = array("I", [len(baseline.first_page)])
        self._checksum = crc32(baseline.first_page)
        """The running CRC-32 of all recorded reads, in order."""
        self._reads_proven = 0
        self._bytes_reread = 0
        self._page_checksums: array[int] | None = None
        self._has_changed = False

    def fetch(self, read_at: ReadAt, amount: int, offset: int) -> bytes:
        """Reads a page, or part of one, for SQLite, and records or verifies its checksum."""
        if self._page_checksums is None:
            data = read_at(amount, offset)
            self._offsets.append(offset)
            self._amounts.append(amount)
            self._checksum = crc32(data, self._checksum)
            return data
        page_index, start = divmod(offset, self._baseline.page_size)
        page = read_at(self._baseline.page_size, offset - start)
        if page_index < len(self._page_checksums):
            if crc32(page) != self._page_checksums[page_index]:
                self._has_changed = True
        elif page:  # the file has grown
            self._has_changed = True
        return page[start : start + amount]

    def holds(self) -> bool:
        """Returns True if everything fetched so far belongs to one commit."""
        if not self._has_changed and self._reads_proven < len(self._offsets):
            try:
                with self._baseline.open() as file:
                    read_at = copying.positioned_reader(file)
                    self._has_changed = not self._rereading_matches(read_at)
            except (OSError, DataChangedError):
                self._has_changed = True
            self._reads_proven = len(self._offsets)
        return not self._has_changed

    def _rereading_matches(self, read_at: ReadAt) -> bool:
        """Repeats all recorded reads, and returns True if they give the same bytes."""
        if self._bytes_reread > self._baseline.size:
            page_size = self._baseline.page_size
            starts = range(0, self._baseline.size, page_size)
            pages = (read_at(page_size, start) for start in starts)
            self._page_checksums = array("I", map(crc32, pages))
        # The WAL must be seen empty between the two readings, or both may see half a checkpoint.
        if not self._baseline.holds_for(()):
            return False
        checksum = 0
        for data in map(read_at, self._amounts, self._offsets):
            checksum = crc32(data, checksum)
        self._bytes_reread += sum(self._amounts)
        return checksum == self._checksum
