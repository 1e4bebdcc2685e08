"""Finds deleted rows in free pages, the WAL and backups, and grades each."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import lru_cache, partial
from itertools import chain

from cursorkit.commands.recover.page_map import (
    FREE,
    LEAF_ROLES,
    LOST,
    OVERFLOW_END,
    TRUNK,
    LiveRowLookup,
    SparePages,
    is_mapped_as_used,
    survey,
)
from cursorkit.reporting import Progress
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
_SEARCHED_WHOLE = frozenset((FREE, LOST, TRUNK, OVERFLOW_END))


class Area(StrEnum):
    TABLE = "table"
    FREELIST = "freelist-page"
    LOST_PAGE = "unreachable-page"
    FREE_BLOCK = "free-block"
    UNALLOCATED = "unallocated"
    REPLACED = "replaced-page"
    WAL = "wal-frame"
    JOURNAL = "journal"


class Link(IntEnum):
    """How sure it is that a cell's overflow pages still hold that cell's bytes."""

    INFERRED = 1  # they are free now, and could have served another row since
    WITNESSED = 2  # they were written, or were lost, together with the cell
    PROVEN = 3  # a table led to the cell at the moment of these pages


@dataclass(slots=True)
class Image:
    """One version of one page."""

    number: int
    place: Place
    data: bytes
    area: Area
    table: str | None = None
    unverified: bool = False


OldImage = tuple[Image, FrameRun | None, int]
"""With the run that it belongs to, if it can be trusted, and its position there."""


@dataclass(slots=True)
class FoundCell:
    cell: Cell
    image: Image
    area: Area
    view: View  # in which to follow its overflow pages
    link: Link = Link.INFERRED
    carved: Carved | None = None  # None for a cell that its page lists
    moment: int | None = None  # the last commit of the current log at which it was live


class PageScanner:
    def __init__(self, database: RawDatabase, progress: Progress) -> None:
        self.database = database
        self.survey = survey(database, progress)
        self.lookup = LiveRowLookup(database, self.survey)
        self.spare = SparePages(database, self.survey)
        self._progress = progress
        self._view_at = lru_cache(1024)(
            partial(database.view_at, database.overlay_file, database.overlay)
        )
        self._disputed = lru_cache(1)(self._find_disputed)

    @property
    def damaged(self) -> bool:
        return bool(self.survey.problems)

    def live_rows(self, other: "PageScanner | None" = None) -> Iterator[FoundCell]:
        """The rows that the tables lead to, less the pages that `other` has just the same."""
        database, roles = self.database, self.survey.roles
        for number, role in enumerate(roles):
            if role in LEAF_ROLES and (place := database.locate(number)):
                self._progress("Reading rows", number, len(roles))
                image = Image(number, place, database.read(place), Area.TABLE, LEAF_ROLES[role])
                if other is None or not other._has_leaf(image):
                    for cell in _listed_cells(image):
                        yield FoundCell(cell, image, Area.TABLE, database.locate, Link.PROVEN)

    def _has_leaf(self, image: Image) -> bool:
        place = self.database.locate(image.number)
        return (
            place is not None
            and LEAF_ROLES.get(self.survey.roles[image.number]) == image.table
            and self.database.read(place) == image.data
        )

    def former_rows(self) -> Iterator[FoundCell]:
        """Every other cell, the best attested first."""
        for image, run, position in chain(self.old_images(), self._freed_images()):
            if run is not None:
                yield from self._attested(image, run, position)
        for image, _, _ in chain(self._replaced_images(), self._log_images()):
            yield from self._remains(image)
        database, roles = self.database, self.survey.roles
        has_remains = self.survey.has_remains
        for number, role in enumerate(roles):
            if role not in _SEARCHED_WHOLE and not has_remains[number]:
                continue
            if not (place := database.locate(number)):
                continue
            self._progress("Searching free space", number, len(roles))
            area = Area.LOST_PAGE if role == LOST else Area.FREELIST
            image = Image(number, place, database.read(place), area, LEAF_ROLES.get(role))
            if role == TRUNK:
                yield from self._carved(image, 8 + 4 * page_number_at(image.data, 4), area)
            elif role in (FREE, LOST):
                yield from self._remains(image)
            elif role == OVERFLOW_END:
                yield from self._carved(image, 4, Area.UNALLOCATED)
            else:
                for index, (start, end) in enumerate(Page(image.data, number).free_regions()):
                    area = Area.FREE_BLOCK if index else Area.UNALLOCATED
                    yield from self._carved(image, start, area, end)

    def old_images(self) -> Iterator[OldImage]:
        """Pages that are no part of the current state, newest first."""
        return chain(self._log_images(), self._replaced_images())

    def _log_images(self) -> Iterator[OldImage]:
        database = self.database
        for file, log in database.logs.items():
            area = Area.JOURNAL if file == JOURNAL else Area.WAL
            for run in (log.current, *log.earlier):
                for position in reversed(range(len(run.frames))):
                    self._progress("Reading the log", len(run.frames) - position, len(run.frames))
                    number, offset = run.frames[position]
                    if database.locate(number) != (place := Place(file, offset)):
                        yield Image(number, place, database.read(place), area), run, position
            for number, offset in log.unverified:
                place = Place(file, offset)
                yield Image(number, place, database.read(place), area, unverified=True), None, -1

    def _replaced_images(self) -> Iterator[OldImage]:
        database = self.database
        # Under a hot journal the main file holds what a transaction never committed.
        is_hot = database.overlay_file == JOURNAL
        beyond = range(database.page_count + 1, database.file_pages + 1)
        for number in sorted({*database.overlay.positions, *beyond}):
            if place := database.before_log(number):
                image = Image(number, place, database.read(place), Area.REPLACED, unverified=is_hot)
                yield image, None if is_hot else database.overlay, -1

    def _freed_images(self) -> Iterator[OldImage]:
        """Freeing a page does not write it, so the log may show a free leaf while it was in use."""
        database, run, number = self.database, self.database.overlay, 0
        while database.overlay_file == WAL and run.frames:
            if (number := self.survey.roles.find(FREE, number + 1)) < 0:
                return
            place = database.locate(number)
            if place and database.read_bytes(*place, 1) == bytes([TABLE_LEAF]):
                image = Image(number, place, database.read(place), Area.FREELIST)
                yield image, run, run.positions.get(number, [-1])[-1]

    def _attested(self, image: Image, run: FrameRun, position: int) -> Iterator[FoundCell]:
        """The cells of an old page whose overflow pages the log has from the same moment."""
        if not (cells := _listed_cells(image)):
            return
        database = self.database
        if run is not database.overlay:
            first, commit = run.transaction_of(position)
            # A run's first transaction may have lost frames to a newer generation of the log.
            if first or image.area is Area.JOURNAL:
                view = database.view_at(image.place.file, run, commit)
                disputed = self._disputed(image.place.file, run, first, commit)
                # VACUUM journals free pages too, so there the table must lead to the leaf.
                is_witnessed = image.area is not Area.JOURNAL or self.lookup.table_with(
                    cells[0], image.number, view
                )
                link = Link.WITNESSED if is_witnessed else Link.INFERRED
                for cell in cells:
                    if cell.overflow not in disputed:
                        yield FoundCell(cell, image, image.area, view, link)
            return

        # A page is in its table or is not, so one cell answers for all.
        def table_at(moment: int) -> str | None:
            return self.lookup.table_with(cells[0], image.number, self._view_at(moment))

        moment = run.last_moment(image.number, position)
        if not table_at(moment):
            # It was freed before it was written again, if it was ever in use.
            first, last = bisect_left(run.commits, position), bisect_right(run.commits, moment)
            moments = [-1] * (position < 0) + run.commits[first:last]
            if not moments or not table_at(moments[0]):
                return
            moment = moments[bisect_left(moments, True, key=lambda at: not table_at(at)) - 1]
        image.table = table_at(moment)
        for cell in cells if image.table else ():
            view = self._view_at(moment)
            yield FoundCell(cell, image, image.area, view, Link.PROVEN, moment=moment)

    def _find_disputed(self, file: str, run: FrameRun, first: int, commit: int) -> set[int]:
        """The pages that no chain can be trusted to start at, after one transaction.

        It may have freed a leaf, deleted a row that the leaf still lists, and reused its pages.
        """
        starts: dict[int, bytes] = {}
        disputed = set()
        for number, offset in run.frames[first : commit + 1]:
            place = Place(file, offset)
            image = Image(number, place, self.database.read(place), Area.WAL)
            disputed.add(page_number_at(image.data, 0))
            for cell in _listed_cells(image):
                if cell.overflow and starts.setdefault(cell.overflow, cell.local) != cell.local:
                    disputed.add(cell.overflow)
        return disputed - {0}

    def _remains(self, image: Image) -> Iterator[FoundCell]:
        """Whatever a page that is out of use still holds."""
        data = image.data
        page = _as_page(image) if len(data) == self.database.usable else None
        if page is None:
            # An overflow page that points to another is full, and has nothing else in it.
            if not 0 < page_number_at(data, 0) <= max(self.database.page_count, 0xFFFFFF):
                yield from self._carved(image, 0 if data[:1] != b"\0" else 4, image.area)
            return
        # With the freelist whole, a page that is neither free nor reachable is a live one.
        is_live = image.area is Area.LOST_PAGE and (
            self.survey.freelist_sound or is_mapped_as_used(self.database, image.number)
        )
        link = Link.WITNESSED if is_live else Link.INFERRED
        for cell in _listed_cells(image):
            yield FoundCell(cell, image, image.area, self.spare.view_for(image.place), link)
        for start, end in page.free_regions():
            yield from self._carved(image, start, image.area, end)

    def _carved(
        self, image: Image, start: int, area: Area, end: int | None = None
    ) -> Iterator[FoundCell]:
        data = image.data
        end = len(data) if end is None else end
        if end - start < _SMALLEST_CELL or is_blank(data[start:end]):
            return
        search = carve_among_entries if data[0] in (INDEX_INTERIOR, INDEX_LEAF) else carve
        for carved in search(data.ljust(self.database.usable, b"\0"), start, end):
            yield FoundCell(
                carved.cell, image, area, self.spare.view_for(image.place), carved=carved
            )


def _as_page(image: Image) -> Page | None:
    try:
        return Page(image.data, image.number)
    except MalformedError:
        return None


def _listed_cells(image: Image) -> list[Cell]:
    page = _as_page(image)
    return page.cells() if page and page.kind == TABLE_LEAF else []
