"""A database's files as numbered pages, now and at the earlier moments that its log preserves."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from cursorkit.sqlite.pages.btree import FILE_HEADER_BYTES, Cell, Page, page_number_at
from cursorkit.sqlite.pages.journal import read_journal
from cursorkit.sqlite.pages.record import MalformedError
from cursorkit.sqlite.pages.wal import PAGE_SIZES, FrameRun, Log, read_wal, wal_page_size
from cursorkit.system.copying import positioned_reader

MAIN, WAL, JOURNAL = "", "-wal", "-journal"

_MAGIC = b"SQLite format 3\0"
_PAYLOAD_FRACTIONS = bytes((64, 32, 32))
_SAMPLE_BYTES = 2 << 20


class Place(NamedTuple):
    """Where a page's image lies: the suffix of its file's name, and the offset in that file."""

    file: str
    offset: int


View = Callable[[int], Place | None]
"""Finds a page by number, in one state of the database."""


@dataclass(slots=True)
class Chain:
    """A payload as far as its overflow pages could be followed."""

    payload: bytes
    numbers: list[int]
    places: list[Place]
    missing: int | None = None  # the page that the view does not have
    misshapen: bool = False  # it loops, or ends too early or too late

    @property
    def complete(self) -> bool:
        return self.missing is None and not self.misshapen


class RawDatabase:
    """Reads open files and never writes to them."""

    def __init__(
        self, main: BinaryIO, wal: BinaryIO | None = None, journal: BinaryIO | None = None
    ) -> None:
        named = {MAIN: main, WAL: wal, JOURNAL: journal}
        self._readers = {name: positioned_reader(file) for name, file in named.items() if file}
        self._checkpointed: dict[int, bool] = {}
        self.size = main.seek(0, os.SEEK_END)
        header = self.read_bytes(MAIN, 0, FILE_HEADER_BYTES)
        declared = _declared_page_size(header)
        self.page_size = declared or (wal and wal_page_size(wal)) or self._guess_page_size()
        self.usable = self.page_size - (header[20] if declared else 0)
        self.file_pages = -(-self.size // self.page_size)
        self.logs: dict[str, Log] = {}
        if wal:
            self.logs[WAL] = read_wal(wal, self.page_size)
        if journal:
            self.logs[JOURNAL] = read_journal(journal, self.page_size)
        self.overlay_file = next(
            (name for name, log in self.logs.items() if log.current.frames), WAL
        )
        self.overlay = self.logs.get(self.overlay_file, Log()).current
        self._overlaid = {
            frame.number: Place(self.overlay_file, frame.offset) for frame in self.overlay.frames
        }
        # A count from the log is believed only as far as there are bytes for it.
        present = self.file_pages + len(self._overlaid) + len(self.overlay.frames) + 1
        self.page_count = min(self.overlay.page_count or self.file_pages, present)
        first = self.locate(1)
        self.header = self.read(first)[:FILE_HEADER_BYTES] if first else b""
        self.header_sound = _declared_page_size(self.header) == self.page_size
        # A file may be longer than its database. The count is good if the change counters agree.
        if self.header_field(28) and self.header[24:28] == self.header[92:96]:
            self.page_count = min(self.page_count, self.header_field(28))

    @property
    def log_frames(self) -> int:
        return sum(
            len(log.unverified) + sum(len(run.frames) for run in (log.current, *log.earlier))
            for log in self.logs.values()
        )

    def header_field(self, offset: int) -> int:
        """A four-byte field of the file header, or 0 if the header is ruined."""
        return page_number_at(self.header, offset) if self.header_sound else 0

    def read_bytes(self, file: str, offset: int, size: int) -> bytes:
        return self._readers[file](size, offset)

    def read(self, place: Place) -> bytes:
        """A page's usable bytes; fewer where the file was cut."""
        return self._readers[place[0]](self.usable, place[1])

    def in_file(self, number: int) -> Place | None:
        """The view of the main file alone."""
        if 0 < number <= self.file_pages:
            return Place(MAIN, (number - 1) * self.page_size)
        return None

    def locate(self, number: int) -> Place | None:
        """The view that SQLite would have now."""
        if number > self.page_count:
            return None
        return self._overlaid.get(number) or self.in_file(number)

    def _current_bytes(self, number: int, size: int) -> bytes:
        """`read(locate(number))` without the objects: every page of the file goes through here."""
        if not 0 < number <= self.page_count:
            return b""
        if number in self._overlaid:
            return self.read_bytes(*self._overlaid[number], size)
        return self._readers[MAIN](size, (number - 1) * self.page_size)

    def next_page(self, number: int) -> int | None:
        """The page after an overflow page: 0 after the last, None if this one is missing."""
        data = self._current_bytes(number, 4)
        return int.from_bytes(data) if len(data) == 4 else None

    def page(self, number: int, view: View | None = None) -> Page:
        if view is None:
            data = self._current_bytes(number, self.usable)
        else:
            data = self.read(place) if (place := view(number)) else b""
        if len(data) < self.usable:
            raise MalformedError("the page is beyond the end of the file")
        return Page(data, number)

    def before_log(self, number: int) -> Place | None:
        """The view from before the log's first frame, less what a checkpoint has overwritten."""
        place = self.in_file(number)
        if place is None or number not in self._overlaid:
            return place
        if number not in self._checkpointed:
            data, run = self.read(place), self.overlay
            self._checkpointed[number] = any(
                self.read(Place(self.overlay_file, run.frames[position].offset)) == data
                for position in run.positions[number]
            )
        return None if self._checkpointed[number] else place

    def view_at(self, file: str, run: FrameRun, moment: int) -> View:
        """The view just after the commit at position `moment` of a run."""

        def view(number: int) -> Place | None:
            if frame := run.latest(number, moment):
                return Place(file, frame.offset)
            return self.before_log(number) if run is self.overlay else None

        return view

    def follow(self, cell: Cell, view: View) -> Chain:
        """Join a cell and its overflow pages."""
        remaining = cell.size - len(cell.local)
        chain = Chain(cell.local, [], [])
        if not remaining:
            return chain
        parts, visited, number = [cell.local], set(), cell.overflow
        while remaining:
            if not number or number in visited:
                chain.misshapen = True
                break
            visited.add(number)
            place = view(number)
            data = self.read(place) if place else b""
            part = data[4 : 4 + remaining]
            parts.append(part)
            if place is None or len(part) < min(remaining, self.usable - 4):
                chain.missing = number
                break
            chain.numbers.append(number)
            chain.places.append(place)
            remaining -= len(part)
            number = page_number_at(data, 0)
        else:
            chain.misshapen = number != 0
        chain.payload = b"".join(parts)
        return chain

    def _guess_page_size(self) -> int:
        """The size at which most b-tree pages line up, in samples from across the file."""
        starts = {self.size * part // 4 // _SAMPLE_BYTES * _SAMPLE_BYTES for part in range(4)}
        samples = [self.read_bytes(MAIN, start, _SAMPLE_BYTES) for start in starts]

        def score(size: int) -> tuple[int, bool]:
            pages = (data[at : at + size] for data in samples for at in range(0, len(data), size))
            return sum(map(_is_btree_page, pages)), size == 4096

        return max(PAGE_SIZES, key=score)


def _is_btree_page(data: bytes) -> bool:
    try:
        page = Page(data, 0)
    except MalformedError:
        return False
    return bool(page.offsets) or page.content == len(data)


def _declared_page_size(header: bytes) -> int | None:
    """The page size in a file header that SQLite would accept."""
    if len(header) < FILE_HEADER_BYTES or not header.startswith(_MAGIC):
        return None
    size = int.from_bytes(header[16:18])
    size = 65536 if size == 1 else size
    sound = header[21:24] == _PAYLOAD_FRACTIONS and header[19] <= 2 and header[47] <= 4
    return size if sound and size in PAGE_SIZES and size - header[20] >= 480 else None
