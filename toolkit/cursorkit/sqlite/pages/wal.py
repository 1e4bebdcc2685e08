"""Parses a write-ahead log: https://www.sqlite.org/fileformat2.html#the_write_ahead_log

A log is overwritten from its start after each checkpoint, so frames of earlier generations, with
other salts, often lie behind the ones that SQLite still honours.
"""

import struct
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

PAGE_SIZES = tuple(1 << power for power in range(9, 17))

_BYTE_ORDERS = {0x377F0682: "<", 0x377F0683: ">"}
_HEADER = struct.Struct(">IIII8sII")
_FRAME_HEADER = struct.Struct(">II8sII")


class Frame(NamedTuple):
    """One stored image of a page: the page's number, and the image's offset in a log or journal."""

    number: int
    offset: int


@dataclass(eq=False)
class FrameRun:
    """Consecutive, committed frames with valid checksums.

    A frame's position is its index in `frames`. A moment is the position of a commit frame, and
    stands for the state of the database just after that commit.
    """

    frames: list[Frame] = field(default_factory=list)
    commits: list[int] = field(default_factory=list)
    """The position of the last frame of each transaction."""
    page_count: int = 0
    """The size of the database after the last commit."""
    positions: dict[int, list[int]] = field(default_factory=dict)
    """The positions of each page's frames, by page number."""

    def commit(self, frames: list[Frame], page_count: int) -> None:
        """Appends one transaction's frames, after which the database has `page_count` pages."""
        for frame in frames:
            self.positions.setdefault(frame.number, []).append(len(self.frames))
            self.frames.append(frame)
        self.commits.append(len(self.frames) - 1)
        self.page_count = page_count

    def latest(self, number: int, moment: int) -> Frame | None:
        """Returns the last frame for page `number` at or before position `moment`, if any."""
        positions = self.positions.get(number, ())
        index = bisect_right(positions, moment)
        return self.frames[positions[index - 1]] if index else None

    def transaction_of(self, position: int) -> tuple[int, int]:
        """Returns the first and last position of the transaction that holds a given frame."""
        index = bisect_left(self.commits, position)
        first = self.commits[index - 1] + 1 if index else 0
        return first, self.commits[index]

    def last_moment(self, number: int, position: int) -> int:
        """Returns the position of the last commit at which a page's image was still current.

        The image is the frame at `position`, or the page in the main file if that is -1.
        """
        positions = self.positions.get(number, ())
        index = bisect_right(positions, position)
        if index == len(positions):
            return len(self.frames) - 1
        replacing_start, _ = self.transaction_of(positions[index])
        return replacing_start - 1


@dataclass
class Log:
    """The frames of a WAL or a rollback journal, grouped by how far they can be trusted."""

    current: FrameRun = field(default_factory=FrameRun)
    """The frames that SQLite would apply to the database."""
    earlier: list[FrameRun] = field(default_factory=list)
    """Valid frames that SQLite no longer uses."""
    unverified: list[Frame] = field(default_factory=list)
    """Frames that are uncommitted or have a bad checksum."""


def checksum(data: bytes, order: str, seed: tuple[int, int]) -> tuple[int, int]:
    """Continues a WAL's running checksum over `data`. `order` is a `struct` byte order."""
    first, second = seed
    for even, odd in struct.iter_unpack(order + "II", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return first, second


def wal_page_size(file: BinaryIO) -> int | None:
    """Returns the page size that a WAL's header declares, or None if the header is invalid."""
    file.seek(0)
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    magic, _, page_size, *_ = _HEADER.unpack(header)
    return page_size if magic in _BYTE_ORDERS and page_size in PAGE_SIZES else None


def read_wal(file: BinaryIO, page_size: int) -> Log:
    """Reads every frame of a WAL, and classifies it as current, earlier or unverified."""
    log = Log()
    file.seek(0)
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return log
    magic, _, declared_size, _, salt, checksum_1, checksum_2 = _HEADER.unpack(header)
    order = _BYTE_ORDERS.get(magic, "<")
    seed = (checksum_1, checksum_2)
    is_header_valid = declared_size == page_size and checksum(header[:24], order, (0, 0)) == seed
    run = log.current if is_header_valid and magic in _BYTE_ORDERS else None
    pending: list[Frame] = []
    offset = _HEADER.size
    frame_size = _FRAME_HEADER.size + page_size
    while len(data := file.read(frame_size)) == frame_size:
        number, page_count, frame_salt, checksum_1, checksum_2 = _FRAME_HEADER.unpack_from(data)
        pending.append(Frame(number, offset + _FRAME_HEADER.size))
        checksummed = data[:8] + data[_FRAME_HEADER.size :]
        if (
            not number
            or frame_salt != salt
            or checksum(checksummed, order, seed) != (checksum_1, checksum_2)
        ):
            log.unverified += pending
            pending = []
            run = None
        elif page_count:  # only a commit frame states the size of the database
            if run is None:
                run = FrameRun()
                log.earlier.append(run)
            run.commit(pending, page_count)
            pending = []
        # A frame that can't be verified still seeds the checksum of the next one.
        salt = frame_salt
        seed = (checksum_1, checksum_2)
        offset += frame_size
    log.unverified += pending
    return log
