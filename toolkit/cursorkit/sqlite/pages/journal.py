"""Parses a rollback journal: https://www.sqlite.org/fileformat2.html#the_rollback_journal"""

import struct
from itertools import groupby
from typing import BinaryIO

from cursorkit.sqlite.pages.wal import PAGE_SIZES, Frame, FrameRun, Log

_MAGIC = bytes.fromhex("d9d505f920a163d7")
_HEADER = struct.Struct(">8sIIIII")
_DEFAULT_SECTOR_SIZE = 512


def read_journal(file: BinaryIO, page_size: int) -> Log:
    """Reads a rollback journal, which holds pages as they were before a transaction.

    A journal with its header is hot: its pages are the database's true content. One that was
    committed by zeroing the header still holds the pages, as an earlier state.
    """
    log = Log()
    file.seek(0)
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return log
    magic, _, _, page_count, sector_size, declared_size = _HEADER.unpack(header)
    if sector_size not in PAGE_SIZES:
        sector_size = _DEFAULT_SECTOR_SIZE
    hot: list[Frame] = []
    end = sector_size
    if magic == _MAGIC and declared_size == page_size:
        hot, end = _hot_frames(file, page_size, sector_size)
    if hot:
        log.current.commit(hot, page_count)
    # The records of one transaction share a nonce: the random start value of their checksums.
    for _, records in groupby(_records_from(file, page_size, end), key=lambda record: record[1]):
        frames = [frame for frame, _ in records]
        if len(frames) == 1:
            log.unverified += frames
        else:
            run = FrameRun()
            log.earlier.append(run)
            run.commit(frames, 0)
    return log


def _hot_frames(file: BinaryIO, page_size: int, sector_size: int) -> tuple[list[Frame], int]:
    """Returns all journal records that SQLite would play back, and the offset after them."""
    frames: list[Frame] = []
    segment_start = end = 0
    while True:
        file.seek(segment_start)
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(_MAGIC):
            return frames, end
        _, count, nonce, *_ = _HEADER.unpack(header)
        end = segment_start + sector_size
        for _ in range(count):
            record = _record_at(file, page_size, end)
            if record is None or record[1] != nonce:
                return frames, end
            frames.append(record[0])
            end += page_size + 8
        segment_start = -(-end // sector_size) * sector_size  # rounds up to a whole sector


def _records_from(file: BinaryIO, page_size: int, offset: int) -> list[tuple[Frame, int]]:
    """Reads all records from `offset` to the end of the journal, each with its nonce."""
    records = []
    while record := _record_at(file, page_size, offset):
        records.append(record)
        offset += page_size + 8
    return records


def _record_at(file: BinaryIO, page_size: int, offset: int) -> tuple[Frame, int] | None:
    """Reads one journal record, and returns it with the nonce that would make its checksum right.

    Returns None if the file ends before the record does.
    """
    file.seek(offset)
    data = file.read(page_size + 8)
    if len(data) < page_size + 8:
        return None
    sampled = sum(data[4 + index] for index in range(page_size - 200, 0, -200))
    nonce = (int.from_bytes(data[-4:]) - sampled) & 0xFFFFFFFF
    return Frame(int.from_bytes(data[:4]), offset + 4), nonce
