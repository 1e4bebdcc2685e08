"""Finds the cells of live and deleted rows in one database's pages, its WAL and its journal."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import lru_cache, partial
from itertools import chain

from cursorkit.reporting import Progress
from cursorkit.salvage.page_map import (
    FREE,
    LOST,
    OVERFLOW_END,
    TABLE_BY_ROLE,
    TRUNK,
    LiveRowLookup,
    SparePages,
    is_used_by_pointer_map,
    map_pages,
)
from cursorkit.sqlite.pages.btree import (
    INDEX_INTERIOR,
    INDEX_LEAF,
    TABLE_LEAF,
    Cell,
    Page,
    is_blank,
    page_number_at,
)
from cursorkit.sqlite.pages.carve import Carved, carve, carve_among_entries
from cursorkit.sqlite.pages.database import JOURNAL, WAL, Place, RawDatabase, View
from cursorkit.sqlite.pages.record import MalformedError
from cursorkit.sqlite.pages.wal import FrameRun

_SMALLEST_CELL = 8
_ALWAYS_SEARCHED_ROLES = frozenset((FREE, LOST, TRUNK, OVERFLOW_END))


class Area(StrEnum):
    """Names the part of a database's files in which a cell was found."""

    TABLE = "table"
    FREELIST = "freelist-page"
    LOST_PAGE = "unreachable-page"
    FREE_BLOCK = "free-block"
    UNALLOCATED = "unallocated"
    REPLACED = "replaced-page"
    WAL = "wal-frame"
    JOURNAL = "journal"


class ChainTrust(IntEnum):
    """Grades how sure it is that a cell's overflow pages still hold that cell's bytes.

    A `CandidateRow` keeps this grade in its field `link`.
    """

    INFERRED = 1  # the pages are free now, and could have served another row since
    WITNESSED = 2  # the pages were written, or were lost, together with the cell
    PROVEN = 3  # a table led to the cell at the time when the pages had these bytes


@dataclass(slots=True)
class PageImage:
    """Holds the bytes of one version of one page, and says where they were found."""

    number: int
    place: Place
    data: bytes
    area: Area
    table: str | None = None  # the table that the page is or was a leaf of, if that is known
    unverified: bool = False  # True if the write may never have been committed


OldImage = tuple[PageImage, FrameRun | None, int]
"""An old page image, the run of log frames that it goes with, and its position in that run.

The run is None if the image can't be trusted. The position is -1 if the image is not in the run.
"""


@dataclass(slots=True)
class FoundCell:
    """Holds a cell that may be a row, with its page and the way to its overflow pages."""

    cell: Cell
    image: PageImage
    area: Area
    view: View  # the state of the database in which to follow the overflow pages
    trust: ChainTrust = ChainTrust.INFERRED
    carved: Carved | None = None  # None for a cell that its page lists
    last_live_commit: int | None = None  # a position in the current log


class PageScanner:
    """Finds the cells of live and deleted rows in one database file and its logs."""

    def __init__(self, database: RawDatabase, progress: Progress) -> None:
        self.database = database
        self.page_map = map_pages(database, progress)
        self.lookup = LiveRowLookup(database, self.page_map)
        self.spare_pages = SparePages(database, self.page_map)
        self._progress = progress
        self._view_at = lru_cache(1024)(
            partial(database.view_at, database.overlay_file, database.overlay)
        )
        self._disputed_pages = lru_cache(1)(self._find_disputed_pages)

    @property
    def damaged(self) -> bool:
        """Returns True if mapping the database's pages showed any damage."""
        return bool(self.page_map.problems)

    def live_rows(self, other: "PageScanner | None" = None) -> Iterator[FoundCell]:
        """Yields the cells that the tables lead to, except on pages that `other` has unchanged."""
        database = self.database
        roles = self.page_map.roles
        for number, role in enumerate(roles):
            if role in TABLE_BY_ROLE and (place := database.locate(number)):
                self._progress("Reading rows", number, len(roles))
                table = TABLE_BY_ROLE[role]
                image = PageImage(number, place, database.read(place), Area.TABLE, table)
                if other is None or not other._has_same_leaf(image):
                    for cell in _listed_cells(image):
                        yield FoundCell(cell, image, Area.TABLE, database.locate, ChainTrust.PROVEN)

    def _has_same_leaf(self, image: PageImage) -> bool:
        """Returns True if this database has a leaf with the same number, table and bytes."""
        place = self.database.locate(image.number)
        return (
            place is not None
            and TABLE_BY_ROLE.get(self.page_map.roles[image.number]) == image.table
            and self.database.read(place) == image.data
        )

    def former_rows(self) -> Iterator[FoundCell]:
        """Yields every cell that no table leads to now, those with the best evidence first."""
        database = self.database
        for image, run, position in chain(self.old_images(), self._freed_images()):
            if run is database.overlay:
                yield from self._cells_from_current_log(image, run, position)
            elif run is not None:
                yield from self._cells_from_earlier_log(image, run, position)
        for image, _, _ in chain(self._replaced_images(), self._log_images()):
            yield from self._cells_in_unused_page(image)
        roles = self.page_map.roles
        has_remains = self.page_map.has_remains
        for number, role in enumerate(roles):
            if role not in _ALWAYS_SEARCHED_ROLES and not has_remains[number]:
                continue
            place = database.locate(number)
            if place is None:
                continue
            self._progress("Searching free space", number, len(roles))
            area = Area.LOST_PAGE if role == LOST else Area.FREELIST
            image = PageImage(number, place, database.read(place), area, TABLE_BY_ROLE.get(role))
            if role == TRUNK:
                end_of_leaf_list = 8 + 4 * page_number_at(image.data, 4)
                yield from self._carve_region(image, end_of_leaf_list, area)
            elif role in (FREE, LOST):
                yield from self._cells_in_unused_page(image)
            elif role == OVERFLOW_END:
                yield from self._carve_region(image, 4, Area.UNALLOCATED)
            else:
                for index, (start, end) in enumerate(Page(image.data, number).free_regions()):
                    area = Area.FREE_BLOCK if index else Area.UNALLOCATED
                    yield from self._carve_region(image, start, area, end)

    def old_images(self) -> Iterator[OldImage]:
        """Yields the page images that are no part of the database's current state, newest first."""
        return chain(self._log_images(), self._replaced_images())

    def _log_images(self) -> Iterator[OldImage]:
        """Yields the page images in the WAL and the journal that are outdated or unverified."""
        database = self.database
        for file, log in database.logs.items():
            area = Area.JOURNAL if file == JOURNAL else Area.WAL
            for run in (log.current, *log.earlier):
                for position in reversed(range(len(run.frames))):
                    self._progress("Reading the log", len(run.frames) - position, len(run.frames))
                    number, offset = run.frames[position]
                    place = Place(file, offset)
                    if database.locate(number) != place:
                        yield PageImage(number, place, database.read(place), area), run, position
            for number, offset in log.unverified:
                place = Place(file, offset)
                image = PageImage(number, place, database.read(place), area, unverified=True)
                yield image, None, -1

    def _replaced_images(self) -> Iterator[OldImage]:
        """Yields the main file's pages that the log replaces, or that lie past the last page."""
        database = self.database
        # Under a hot journal the main file holds what a transaction never committed.
        is_hot = database.overlay_file == JOURNAL
        run = None if is_hot else database.overlay
        past_the_end = range(database.page_count + 1, database.file_pages + 1)
        for number in sorted({*database.overlay.positions, *past_the_end}):
            if place := database.before_log(number):
                data = database.read(place)
                yield PageImage(number, place, data, Area.REPLACED, unverified=is_hot), run, -1

    def _freed_images(self) -> Iterator[OldImage]:
        """Yields the free pages that still look like table leaves, if the WAL has any frames.

        Freeing a page does not write it, so the log may show a time when such a leaf was in use.
        """
        database = self.database
        run = database.overlay
        if database.overlay_file != WAL or not run.frames:
            return
        number = 0
        while (number := self.page_map.roles.find(FREE, number + 1)) > 0:
            place = database.locate(number)
            if place and database.read_bytes(*place, 1) == bytes([TABLE_LEAF]):
                image = PageImage(number, place, database.read(place), Area.FREELIST)
                last_position = run.positions.get(number, [-1])[-1]
                yield image, run, last_position

    def _cells_from_earlier_log(
        self, image: PageImage, run: FrameRun, position: int
    ) -> Iterator[FoundCell]:
        """Yields the cells of a leaf in an earlier generation of the WAL, or in a stale journal.

        Each cell's overflow pages are to be read as of the transaction that wrote the leaf.
        """
        cells = _listed_cells(image)
        if not cells:
            return
        first_frame, commit = run.transaction_of(position)
        is_journal = image.area is Area.JOURNAL
        if first_frame == 0 and not is_journal:
            return  # a run's first transaction may have lost frames to a newer generation
        view = self.database.view_at(image.place.file, run, commit)
        disputed = self._disputed_pages(image.place.file, run, first_frame, commit)
        trust = ChainTrust.WITNESSED
        # VACUUM journals free pages too, so in a journal a table must lead to the leaf.
        if is_journal and not self.lookup.table_leading_to(cells[0], image.number, view):
            trust = ChainTrust.INFERRED
        for cell in cells:
            if cell.overflow not in disputed:
                yield FoundCell(cell, image, image.area, view, trust)

    def _cells_from_current_log(
        self, image: PageImage, run: FrameRun, position: int
    ) -> Iterator[FoundCell]:
        """Yields the cells of an old leaf, if a table led to it at some commit of the current log.

        Each cell's overflow pages are to be read as of the last such commit.
        """
        cells = _listed_cells(image)
        if not cells:
            return

        def table_at(commit: int) -> str | None:
            """Returns the table that led to the leaf just after a commit, or None."""
            # A page is in its table or is not, so one cell answers for all.
            return self.lookup.table_leading_to(cells[0], image.number, self._view_at(commit))

        last_live = run.last_moment(image.number, position)
        if not table_at(last_live):
            # The leaf was freed before its page was written again, if it was ever in use.
            start = bisect_left(run.commits, position)
            end = bisect_right(run.commits, last_live)
            commits = run.commits[start:end]
            if position < 0:
                commits.insert(0, -1)  # the state before the log's first commit
            if not commits or not table_at(commits[0]):
                return
            first_freed = bisect_left(commits, True, key=lambda commit: not table_at(commit))
            last_live = commits[first_freed - 1]
        image.table = table_at(last_live)
        if not image.table:
            return
        for cell in cells:
            view = self._view_at(last_live)
            yield FoundCell(
                cell, image, image.area, view, ChainTrust.PROVEN, last_live_commit=last_live
            )

    def _find_disputed_pages(
        self, file: str, run: FrameRun, first_frame: int, commit: int
    ) -> set[int]:
        """Returns the pages at which no overflow chain can be trusted to start after a transaction.

        The transaction may have freed a leaf, deleted a row that the leaf still lists, and reused
        the row's pages. So a page is disputed if another page points to it, or if two cells do.
        """
        cell_by_first_page: dict[int, bytes] = {}
        disputed = set()
        for number, offset in run.frames[first_frame : commit + 1]:
            place = Place(file, offset)
            image = PageImage(number, place, self.database.read(place), Area.WAL)
            disputed.add(page_number_at(image.data, 0))
            for cell in _listed_cells(image):
                if cell.overflow:
                    first_claimant = cell_by_first_page.setdefault(cell.overflow, cell.local)
                    if first_claimant != cell.local:
                        disputed.add(cell.overflow)
        return disputed - {0}

    def _cells_in_unused_page(self, image: PageImage) -> Iterator[FoundCell]:
        """Yields the cells that a page out of use still lists, then those carved from its gaps."""
        data = image.data
        page = _as_btree_page(image) if len(data) == self.database.usable else None
        if page is None:
            # An overflow page that points to another is full, and has nothing else in it.
            if not 0 < page_number_at(data, 0) <= max(self.database.page_count, 0xFFFFFF):
                start = 4 if data[:1] == b"\0" else 0  # past what may be a page number
                yield from self._carve_region(image, start, image.area)
            return
        # With the freelist whole, a page that is neither free nor reachable is a live one.
        is_live = image.area is Area.LOST_PAGE and (
            self.page_map.freelist_sound or is_used_by_pointer_map(self.database, image.number)
        )
        trust = ChainTrust.WITNESSED if is_live else ChainTrust.INFERRED
        for cell in _listed_cells(image):
            yield FoundCell(cell, image, image.area, self.spare_pages.view_for(image.place), trust)
        for start, end in page.free_regions():
            yield from self._carve_region(image, start, image.area, end)

    def _carve_region(
        self, image: PageImage, start: int, area: Area, end: int | None = None
    ) -> Iterator[FoundCell]:
        """Yields the cells that can be recognised in a range of a page's bytes."""
        data = image.data
        if end is None:
            end = len(data)
        if end - start < _SMALLEST_CELL or is_blank(data[start:end]):
            return
        carve_cells = carve_among_entries if data[0] in (INDEX_INTERIOR, INDEX_LEAF) else carve
        for carved in carve_cells(data.ljust(self.database.usable, b"\0"), start, end):
            yield FoundCell(
                carved.cell, image, area, self.spare_pages.view_for(image.place), carved=carved
            )


def _as_btree_page(image: PageImage) -> Page | None:
    """Parses a page image as a b-tree page, or returns None if it is not one."""
    try:
        return Page(image.data, image.number)
    except MalformedError:
        return None


def _listed_cells(image: PageImage) -> list[Cell]:
    """Returns the cells that a table leaf's cell pointers list, or none for any other page."""
    page = _as_btree_page(image)
    return page.cells() if page and page.kind == TABLE_LEAF else []
