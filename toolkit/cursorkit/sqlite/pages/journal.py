"""The rollback journal: https://www.sqlite.org/fileformat2.html#the_rollback_journal"""

import struct
from itertools import groupby
from typing import BinaryIO

from cursorkit.sqlite.pages.wal import PAGE_SIZES, Frame, FrameRun, Log

_MAGIC = bytes.fromhex("d9d505f920a163d7")
_HEADER = struct.Struct(">8sIIIII")
_USUAL_SECTOR = 512


def read_journal(file: BinaryIO, page_size: int) -> Log:
    """The pages as they were before a transaction.

    A journal with its header is hot: its pages are the database's true content. One that was
    committed by zeroing the header still holds the pages, as an earlier state.
    """
    log = Log()
    file.seek(0)
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return log
    magic, _, _, page_count, sector, declared_size = _HEADER.unpack(header)
    sector = sector if sector in PAGE_SIZES else _USUAL_SECTOR
    hot: list[Frame] = []
    end = sector
    if magic == _MAGIC and declared_size == page_size:
        hot, end = _hot_frames(file, page_size, sector)
    if hot:
        log.current.commit(hot, page_count)
    # The records of one transaction share the random number that their checksums start from.
    for _, records in groupby(_records(file, page_size, end), key=lambda record: record[1]):
        frames = [frame for frame, _ in records]
        if len(frames) == 1:
            log.unverified += frames
        else:
            log.earlier.append(run := FrameRun())
            run.commit(frames, 0)
    return log


def _hot_frames(file: BinaryIO, page_size: int, sector: int) -> tuple[list[Frame], int]:
    """The records that SQLite would play back, from each segment, and the offset after them."""
    frames: list[Frame] = []
    start = end = 0
    while True:
        file.seek(start)
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(_MAGIC):
            return frames, end
        _, count, nonce, *_ = _HEADER.unpack(header)
        end = start + sector
        for _ in range(count):
            record = _record_at(file, page_size, end)
            if record is None or record[1] != nonce:
                return frames, end
            frames.append(record[0])
            end += page_size + 8
        start = -(-end // sector) * sector


def _records(file: BinaryIO, page_size: int, offset: int) -> list[tuple[Frame, int]]:
    records = []
    while record := _record_at(file, page_size, offset):
        records.append(record)
        offset += page_size + 8
    return records


def _record_at(file: BinaryIO, page_size: int, offset: int) -> tuple[Frame, int] | None:
    """A record, and the nonce that would make its checksum right."""
    file.seek(offset)
    data = file.read(page_size + 8)
    if len(data) < page_size + 8:
        return None
    sampled = sum(data[4 + at] for at in range(page_size - 200, 0, -200))
    nonce = (int.from_bytes(data[-4:]) - sampled) & 0xFFFFFFFF
    return Frame(int.from_bytes(data[:4]), offset + 4), nonce
