"""Parses b-tree pages and their cells: https://www.sqlite.org/fileformat2.html#b_tree_pages"""

import struct
from dataclasses import dataclass

from cursorkit.sqlite.pages.record import MalformedError, read_varint

INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF = 2, 5, 10, 13
PAGE_KINDS = frozenset((INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF))
FILE_HEADER_BYTES = 100
MAX_DEPTH = 20  # as in SQLite

_ZEROS = bytes(65536)
_PAGE_HEADER = struct.Struct(">BHHH")
read_freeblock_header = struct.Struct(">HH").unpack_from
"""Reads a free block's header at an offset: the offset of the next block, and this one's size."""


@dataclass(slots=True)
class Cell:
    """The part of a row, or of an index entry, that lies in one page."""

    start: int
    end: int
    rowid: int | None
    size: int  # of the whole payload
    local: bytes  # as much of the payload as the page holds
    overflow: int  # the number of the first overflow page, or 0


def index_local_limit(usable: int) -> int:
    """Returns the largest payload that an index page holds without overflow pages."""
    return (usable - 12) * 64 // 255 - 23


def is_blank(data: bytes) -> bool:
    """Returns True if the bytes, at most a page of them, are all zero."""
    return _ZEROS.startswith(data)


def local_size(size: int, usable: int, max_local: int) -> int:
    """Returns how many bytes of a payload stay in its page, given that at most `max_local` may."""
    if size <= max_local:
        return size
    min_local = (usable - 12) * 32 // 255 - 23
    fitted = min_local + (size - min_local) % (usable - 4)
    return fitted if fitted <= max_local else min_local


def page_number_at(data: bytes, offset: int) -> int:
    """Reads the four-byte, big-endian page number at an offset."""
    return int.from_bytes(data[offset : offset + 4])


class Page:
    """One b-tree page. Creating it raises `MalformedError` if its header is implausible."""

    __slots__ = ("content", "data", "first_freeblock", "header", "kind", "offsets", "unallocated")

    def __init__(self, data: bytes, number: int) -> None:
        """Parses a page's header and cell pointers. `data` is the usable part of the page."""
        self.data = data
        self.header = header = FILE_HEADER_BYTES if number == 1 else 0
        """The offset of the page header. On page 1 it follows the file header."""
        if len(data) < header + 12 or data[header] not in PAGE_KINDS:
            raise MalformedError("not a b-tree page")
        kind, first_freeblock, cell_count, content = _PAGE_HEADER.unpack_from(data, header)
        self.kind: int = kind
        self.first_freeblock: int = first_freeblock
        self.content: int = content or 65536
        """The offset at which the cells begin."""
        pointers_start = header + (8 if kind >= INDEX_LEAF else 12)
        self.unallocated: int = pointers_start + 2 * cell_count
        """The offset of the unused gap between the cell pointers and the cells."""
        if not self.unallocated <= self.content <= len(data):
            raise MalformedError("an impossible cell count")
        self.offsets: tuple[int, ...] = struct.unpack_from(f">{cell_count}H", data, pointers_start)
        """The offset of each cell, in key order."""
        if cell_count and (min(self.offsets) < self.content or max(self.offsets) > len(data) - 4):
            raise MalformedError("a cell pointer leaves the page")

    def children(self) -> list[int]:
        """Returns the numbers of this page's child pages, from left to right."""
        if self.kind >= INDEX_LEAF:
            return []
        return [page_number_at(self.data, offset) for offset in (*self.offsets, self.header + 8)]

    def rowids(self) -> list[int]:
        """Returns the rowids in a table page, in order."""
        data = self.data
        if self.kind == TABLE_INTERIOR:
            return [read_varint(data, offset + 4)[0] for offset in self.offsets]
        # In a leaf cell, the rowid follows the varint that gives the payload's size.
        return [read_varint(data, read_varint(data, offset)[1])[0] for offset in self.offsets]

    def cell(self, start: int) -> Cell:
        """Parses the cell at offset `start`.

        It is not for the interior pages of a table, whose cells have no payload.
        """
        data = self.data
        usable = len(data)
        size, payload_start = read_varint(data, start + 4 if self.kind == INDEX_INTERIOR else start)
        rowid = None
        if self.kind == TABLE_LEAF:
            rowid, payload_start = read_varint(data, payload_start)
            max_local = usable - 35
        else:
            max_local = index_local_limit(usable)
        overflows = size > max_local
        if overflows:
            payload_end = payload_start + local_size(size, usable, max_local)
            end = payload_end + 4  # the number of the first overflow page follows the payload
        else:
            payload_end = end = payload_start + size
        if end > usable:
            raise MalformedError("a cell leaves the page")
        overflow = page_number_at(data, payload_end) if overflows else 0
        return Cell(start, end, rowid, size, data[payload_start:payload_end], overflow)

    def cells(self) -> list[Cell]:
        """Parses the page's cells, skipping malformed ones.

        It stops once their payloads add up to twice the page's size. The cells of a real page don't
        overlap, so together they fit in it.
        """
        cells = []
        bytes_left = 2 * len(self.data)
        for offset in dict.fromkeys(self.offsets):
            try:
                cells.append(self.cell(offset))
            except MalformedError:
                continue
            bytes_left -= len(cells[-1].local)
            if bytes_left < 0:
                break
        return cells

    def has_remains(self) -> bool:
        """Returns True if the page has free blocks or non-zero unallocated bytes to search."""
        if self.first_freeblock:
            return True
        return not is_blank(self.data[self.unallocated : self.content])

    def free_regions(self) -> list[tuple[int, int]]:
        """Returns the start and end of the unallocated gap, and then of each free block."""
        regions = [(self.unallocated, self.content)]
        block_start = self.first_freeblock
        usable = len(self.data)
        # Blocks are chained in rising order, which also rules out a cycle.
        while regions[-1][1] <= block_start <= usable - 4:
            next_block, size = read_freeblock_header(self.data, block_start)
            if size < 4 or block_start + size > usable:
                break
            regions.append((block_start, block_start + size))
            block_start = next_block
        return regions
