"""B-tree pages and their cells: https://www.sqlite.org/fileformat2.html#b_tree_pages"""

import struct
from dataclasses import dataclass

from cursorkit.sqlite.pages.record import MalformedError, read_varint

INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF = 2, 5, 10, 13
PAGE_KINDS = frozenset((INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF))
FILE_HEADER_BYTES = 100
MAX_DEPTH = 20  # as in SQLite

_ZEROS = bytes(65536)
_PAGE_HEADER = struct.Struct(">BHHH")
read_pair = struct.Struct(">HH").unpack_from


@dataclass(slots=True)
class Cell:
    """The part of a row, or of an index entry, that lies in one page."""

    start: int
    end: int
    rowid: int | None
    size: int  # of the whole payload
    local: bytes  # as much of the payload as the page holds
    overflow: int  # the page with the next part, or 0


def index_local_limit(usable: int) -> int:
    return (usable - 12) * 64 // 255 - 23


def is_blank(data: bytes) -> bool:
    return _ZEROS.startswith(data)


def local_size(size: int, usable: int, most: int) -> int:
    """How much of a payload stays in its page, when at most `most` bytes may."""
    if size <= most:
        return size
    least = (usable - 12) * 32 // 255 - 23
    fitted = least + (size - least) % (usable - 4)
    return fitted if fitted <= most else least


def page_number_at(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 4])


class Page:
    """One b-tree page whose header makes sense."""

    __slots__ = ("content", "data", "first_freeblock", "header", "kind", "offsets", "unallocated")

    def __init__(self, data: bytes, number: int) -> None:
        """`data` is the usable part of the page."""
        self.data = data
        self.header = header = FILE_HEADER_BYTES if number == 1 else 0
        if len(data) < header + 12 or data[header] not in PAGE_KINDS:
            raise MalformedError("not a b-tree page")
        kind, first_freeblock, count, content = _PAGE_HEADER.unpack_from(data, header)
        self.kind: int = kind
        self.first_freeblock: int = first_freeblock
        self.content: int = content or 65536
        pointers = header + (8 if kind >= INDEX_LEAF else 12)
        self.unallocated: int = pointers + 2 * count
        if not self.unallocated <= self.content <= len(data):
            raise MalformedError("an impossible cell count")
        self.offsets: tuple[int, ...] = struct.unpack_from(f">{count}H", data, pointers)
        if count and (min(self.offsets) < self.content or max(self.offsets) > len(data) - 4):
            raise MalformedError("a cell pointer leaves the page")

    def children(self) -> list[int]:
        """The pages below this one, from left to right."""
        if self.kind >= INDEX_LEAF:
            return []
        return [page_number_at(self.data, at) for at in (*self.offsets, self.header + 8)]

    def rowids(self) -> list[int]:
        """The keys of a table page, in order."""
        data = self.data
        if self.kind == TABLE_INTERIOR:
            return [read_varint(data, at + 4)[0] for at in self.offsets]
        return [read_varint(data, read_varint(data, at)[1])[0] for at in self.offsets]

    def cell(self, start: int) -> Cell:
        """The cell at an offset of any page but a table's interior one, which has no payloads."""
        data = self.data
        usable = len(data)
        size, at = read_varint(data, start + 4 if self.kind == INDEX_INTERIOR else start)
        rowid = None
        if self.kind == TABLE_LEAF:
            rowid, at = read_varint(data, at)
            most = usable - 35
        else:
            most = index_local_limit(usable)
        spills = size > most
        stop = at + (local_size(size, usable, most) if spills else size)
        end = stop + 4 if spills else stop
        if end > usable:
            raise MalformedError("a cell leaves the page")
        overflow = page_number_at(data, stop) if spills else 0
        return Cell(start, end, rowid, size, data[at:stop], overflow)

    def cells(self) -> list[Cell]:
        """The readable cells. Those of a real page don't overlap, so together they fit in it."""
        cells, room = [], 2 * len(self.data)
        for offset in dict.fromkeys(self.offsets):
            try:
                cells.append(self.cell(offset))
            except MalformedError:
                continue
            if (room := room - len(cells[-1].local)) < 0:
                break
        return cells

    def has_remains(self) -> bool:
        return bool(self.first_freeblock) or not is_blank(
            self.data[self.unallocated : self.content]
        )

    def free_regions(self) -> list[tuple[int, int]]:
        """The unallocated gap and each free block, as (start, end)."""
        regions = [(self.unallocated, self.content)]
        at, usable = self.first_freeblock, len(self.data)
        # Blocks are chained in rising order, which also rules out a cycle.
        while regions[-1][1] <= at <= usable - 4:
            following, size = read_pair(self.data, at)
            if size < 4 or at + size > usable:
                break
            regions.append((at, at + size))
            at = following
        return regions
