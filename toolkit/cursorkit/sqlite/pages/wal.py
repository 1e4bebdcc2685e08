"""The write-ahead log: https://www.sqlite.org/fileformat2.html#the_write_ahead_log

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
    """A page's image in a log or a journal."""

    number: int
    offset: int


@dataclass(eq=False)
class FrameRun:
    """Consecutive, committed frames whose checksums hold."""

    frames: list[Frame] = field(default_factory=list)
    commits: list[int] = field(default_factory=list)  # positions of the frames that end one
    page_count: int = 0  # of the database after the last commit
    positions: dict[int, list[int]] = field(default_factory=dict)  # by page number

    def commit(self, frames: list[Frame], page_count: int) -> None:
        for frame in frames:
            self.positions.setdefault(frame.number, []).append(len(self.frames))
            self.frames.append(frame)
        self.commits.append(len(self.frames) - 1)
        self.page_count = page_count

    def latest(self, number: int, moment: int) -> Frame | None:
        """The page's last frame at or before the position `moment`."""
        positions = self.positions.get(number, ())
        index = bisect_right(positions, moment)
        return self.frames[positions[index - 1]] if index else None

    def transaction_of(self, position: int) -> tuple[int, int]:
        """The positions of the first and last frame of the transaction that wrote this one."""
        index = bisect_left(self.commits, position)
        return self.commits[index - 1] + 1 if index else 0, self.commits[index]

    def last_moment(self, number: int, position: int) -> int:
        """The last commit before a later frame replaced this image. Position -1 is the file."""
        positions = self.positions.get(number, ())
        index = bisect_right(positions, position)
        if index == len(positions):
            return len(self.frames) - 1
        return self.transaction_of(positions[index])[0] - 1


@dataclass
class Log:
    """What a write-ahead log or a rollback journal holds."""

    current: FrameRun = field(default_factory=FrameRun)  # what SQLite would lay over the database
    earlier: list[FrameRun] = field(default_factory=list)
    unverified: list[Frame] = field(default_factory=list)  # uncommitted, or with a bad checksum


def checksum(data: bytes, order: str, seed: tuple[int, int]) -> tuple[int, int]:
    first, second = seed
    for even, odd in struct.iter_unpack(order + "II", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return first, second


def wal_page_size(file: BinaryIO) -> int | None:
    file.seek(0)
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    magic, _, page_size, *_ = _HEADER.unpack(header)
    return page_size if magic in _BYTE_ORDERS and page_size in PAGE_SIZES else None


def read_wal(file: BinaryIO, page_size: int) -> Log:
    """Sort every frame of the log by how far it can be trusted."""
    log = Log()
    file.seek(0)
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return log
    magic, _, declared_size, _, salt, first, second = _HEADER.unpack(header)
    order = _BYTE_ORDERS.get(magic, "<")
    seed = (first, second)
    header_holds = declared_size == page_size and checksum(header[:24], order, (0, 0)) == seed
    run = log.current if header_holds and magic in _BYTE_ORDERS else None
    pending: list[Frame] = []
    offset, frame_size = _HEADER.size, _FRAME_HEADER.size + page_size
    while len(data := file.read(frame_size)) == frame_size:
        number, page_count, frame_salt, first, second = _FRAME_HEADER.unpack_from(data)
        pending.append(Frame(number, offset + _FRAME_HEADER.size))
        summed = data[:8] + data[_FRAME_HEADER.size :]
        if not number or frame_salt != salt or checksum(summed, order, seed) != (first, second):
            log.unverified += pending
            pending, run = [], None
        elif page_count:
            if run is None:
                log.earlier.append(run := FrameRun())
            run.commit(pending, page_count)
            pending = []
        # A frame that can't be verified still seeds the checksum of the next one.
        salt, seed = frame_salt, (first, second)
        offset += frame_size
    log.unverified += pending
    return log
