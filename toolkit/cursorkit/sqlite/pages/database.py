"""Reads a database's files as numbered pages, both now and at earlier commits in its log."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from cursorkit.sqlite.pages.btree import FILE_HEADER_BYTES, Cell, Page, page_number_at
from cursorkit.sqlite.pages.journal import read_journal
from cursorkit.sqlite.pages.record import MalformedError
from cursorkit.sqlite.pages.wal import PAGE_SIZES, FrameRun, Log, read_wal, wal_page_size
from cursorkit.system.copying import positioned_reader

# The files of a database, each named by the suffix of its file name.
MAIN = ""
WAL = "-wal"
JOURNAL = "-journal"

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
    """A cell's payload, as far as its chain of overflow pages could be followed."""

    payload: bytes
    numbers: list[int]  # of the overflow pages that were read
    places: list[Place]  # of the same pages
    missing: int | None = None  # the number of the page that the view does not have
    misshapen: bool = False  # the chain loops, or ends too early or too late

    @property
    def complete(self) -> bool:
        """Returns True if the whole payload was read and the chain ended where it should."""
        return self.missing is None and not self.misshapen


class RawDatabase:
    """Reads pages from the open files of a database, its WAL and its journal. It never writes."""

    def __init__(
        self, main: BinaryIO, wal: BinaryIO | None = None, journal: BinaryIO | None = None
    ) -> None:
        files = {MAIN: main, WAL: wal, JOURNAL: journal}
        self._readers = {name: positioned_reader(file) for name, file in files.items() if file}
        self._is_checkpointed: dict[int, bool] = {}
        self.size = main.seek(0, os.SEEK_END)
        header = self.read_bytes(MAIN, 0, FILE_HEADER_BYTES)
        declared_size = _declared_page_size(header)
        self.page_size = declared_size or (wal and wal_page_size(wal)) or self._guess_page_size()
        reserved_bytes = header[20] if declared_size else 0
        self.usable = self.page_size - reserved_bytes
        """The size of a page without the bytes that are reserved at its end."""
        self.file_pages = -(-self.size // self.page_size)
        """The number of pages in the main file, counting a truncated last one."""
        self.logs: dict[str, Log] = {}
        if wal:
            self.logs[WAL] = read_wal(wal, self.page_size)
        if journal:
            self.logs[JOURNAL] = read_journal(journal, self.page_size)
        self.overlay_file = next(
            (name for name, log in self.logs.items() if log.current.frames), WAL
        )
        """The log whose frames take precedence over the main file: `WAL` or `JOURNAL`."""
        self.overlay = self.logs.get(self.overlay_file, Log()).current
        """The frames of that log that SQLite would apply."""
        self._overlay_places = {
            frame.number: Place(self.overlay_file, frame.offset) for frame in self.overlay.frames
        }
        # The log's page count is trusted only up to the number of pages that the files can hold.
        max_pages = self.file_pages + len(self._overlay_places) + len(self.overlay.frames) + 1
        self.page_count = min(self.overlay.page_count or self.file_pages, max_pages)
        first_page = self.locate(1)
        self.header = self.read(first_page)[:FILE_HEADER_BYTES] if first_page else b""
        self.header_sound = _declared_page_size(self.header) == self.page_size
        # A file may be longer than its database. The page count in the header, at offset 28, is
        # valid if the two change counters agree.
        if self.header_field(28) and self.header[24:28] == self.header[92:96]:
            self.page_count = min(self.page_count, self.header_field(28))

    @property
    def log_frames(self) -> int:
        """Counts all frames in the WAL and the journal, including old and unverified ones."""
        return sum(
            len(log.unverified) + sum(len(run.frames) for run in (log.current, *log.earlier))
            for log in self.logs.values()
        )

    def header_field(self, offset: int) -> int:
        """Returns a four-byte field of the file header, or 0 if the header is ruined."""
        return page_number_at(self.header, offset) if self.header_sound else 0

    def read_bytes(self, file: str, offset: int, size: int) -> bytes:
        """Reads bytes from one of the database's files: `MAIN`, `WAL` or `JOURNAL`."""
        return self._readers[file](size, offset)

    def read(self, place: Place) -> bytes:
        """Reads the usable bytes of a page image, or fewer if its file is truncated."""
        return self._readers[place[0]](self.usable, place[1])

    def in_file(self, number: int) -> Place | None:
        """Locates a page in the main file, ignoring the log. None if the file has no such page."""
        if 0 < number <= self.file_pages:
            return Place(MAIN, (number - 1) * self.page_size)
        return None

    def locate(self, number: int) -> Place | None:
        """Locates the current image of a page as SQLite would, in the log or else the main file."""
        if number > self.page_count:
            return None
        return self._overlay_places.get(number) or self.in_file(number)

    def _current_bytes(self, number: int, size: int) -> bytes:
        """Reads the first `size` bytes of a page's current image.

        It avoids the objects that `read(locate(number))` would build, because every page of the
        file passes through here.
        """
        if not 0 < number <= self.page_count:
            return b""
        if number in self._overlay_places:
            return self.read_bytes(*self._overlay_places[number], size)
        return self._readers[MAIN](size, (number - 1) * self.page_size)

    def next_page(self, number: int) -> int | None:
        """Returns the number of the overflow page that follows page `number`.

        That is 0 after the last page of a chain, and None if page `number` is missing.
        """
        data = self._current_bytes(number, 4)
        return int.from_bytes(data) if len(data) == 4 else None

    def page(self, number: int, view: View | None = None) -> Page:
        """Parses a b-tree page, as it is now or as `view` has it. Raises `MalformedError`."""
        if view is None:
            data = self._current_bytes(number, self.usable)
        else:
            data = self.read(place) if (place := view(number)) else b""
        if len(data) < self.usable:
            raise MalformedError("the page is beyond the end of the file")
        return Page(data, number)

    def before_log(self, number: int) -> Place | None:
        """Locates a page as it was before the log's first frame.

        Returns None if a checkpoint has since overwritten that image.
        """
        place = self.in_file(number)
        if place is None or number not in self._overlay_places:
            return place
        if number not in self._is_checkpointed:
            data = self.read(place)
            run = self.overlay
            self._is_checkpointed[number] = any(
                self.read(Place(self.overlay_file, run.frames[position].offset)) == data
                for position in run.positions[number]
            )
        return None if self._is_checkpointed[number] else place

    def view_at(self, file: str, run: FrameRun, moment: int) -> View:
        """Returns a `View` of the database just after the commit at position `moment` of a run."""

        def view(number: int) -> Place | None:
            """Locates a page in the run's frames, or else as it was before the log."""
            if frame := run.latest(number, moment):
                return Place(file, frame.offset)
            return self.before_log(number) if run is self.overlay else None

        return view

    def follow(self, cell: Cell, view: View) -> Chain:
        """Follows a cell's overflow pages in `view`, and joins the pieces of its payload."""
        remaining = cell.size - len(cell.local)
        chain = Chain(cell.local, [], [])
        if not remaining:
            return chain
        parts = [cell.local]
        visited = set()
        number = cell.overflow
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
        """Returns the page size at which the most b-tree pages line up, in samples of the file."""
        starts = {self.size * quarter // 4 // _SAMPLE_BYTES * _SAMPLE_BYTES for quarter in range(4)}
        samples = [self.read_bytes(MAIN, start, _SAMPLE_BYTES) for start in starts]

        def score(size: int) -> tuple[int, bool]:
            """Counts the b-tree pages at this page size. SQLite's default size wins a tie."""
            pages = (
                sample[offset : offset + size]
                for sample in samples
                for offset in range(0, len(sample), size)
            )
            return sum(map(_is_btree_page, pages)), size == 4096

        return max(PAGE_SIZES, key=score)


def _is_btree_page(data: bytes) -> bool:
    """Returns True if the bytes parse as a b-tree page that has cells or an empty cell area."""
    try:
        page = Page(data, 0)
    except MalformedError:
        return False
    return bool(page.offsets) or page.content == len(data)


def _declared_page_size(header: bytes) -> int | None:
    """Returns the page size in a file header, or None if SQLite would reject the header."""
    if len(header) < FILE_HEADER_BYTES or not header.startswith(_MAGIC):
        return None
    size = int.from_bytes(header[16:18])
    if size == 1:
        size = 65536
    # Byte 19 is the read version, 20 the reserved bytes per page, and 47 the schema format.
    is_valid = header[21:24] == _PAYLOAD_FRACTIONS and header[19] <= 2 and header[47] <= 4
    return size if is_valid and size in PAGE_SIZES and size - header[20] >= 480 else None
