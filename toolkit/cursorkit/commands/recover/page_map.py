"""Accounts for every page of a database file, and finds live rows through its b-trees."""

import re
import struct
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from cursorkit.format.keys import ITEMS
from cursorkit.format.stores.raw_rows import TABLES, read_row
from cursorkit.reporting import Progress, no_progress
from cursorkit.sqlite.pages.btree import (
    INDEX_INTERIOR,
    INDEX_LEAF,
    MAX_DEPTH,
    TABLE_INTERIOR,
    TABLE_LEAF,
    Cell,
    Page,
    index_local_limit,
    page_number_at,
)
from cursorkit.sqlite.pages.database import MAIN, Chain, Place, RawDatabase, View
from cursorkit.sqlite.pages.record import MalformedError, read_header, read_record, value_size

# What a page is used for. The last roles are the leaves of TABLES, in that order.
LOST, FREE, TRUNK, RESERVED, OVERFLOW, OVERFLOW_END, TREE, UNNAMED_LEAF, _FIRST_TABLE = range(9)
LEAF_ROLES = dict(enumerate(TABLES, _FIRST_TABLE))

_FIRST_TRUNK, _PAGE_COUNT, _LARGEST_ROOT, _ENCODING = 32, 28, 52, 56
_LOCK_BYTE = 1 << 30
_LAST_EARLY_ROOT = 7  # three tables with their indexes, after a pointer map
_MAX_PROBLEMS = 5
_MAPPED_AS_TREE = b"\5"


@dataclass
class PageMap:
    roles: bytearray  # by page number
    has_remains: bytearray  # by page number: a page in a tree whose free space is not blank
    tables: dict[str, int] = field(default_factory=dict)  # root pages
    key_indexes: dict[str, int] = field(default_factory=dict)  # root pages, by table
    problems: list[str] = field(default_factory=list)  # the first few
    freelist_sound: bool = False
    utf8: bool = True

    @property
    def free_pages(self) -> int:
        return self.roles.count(FREE) + self.roles.count(TRUNK)

    def is_free(self, number: int) -> bool:
        return number >= len(self.roles) or self.roles[number] != LOST

    def note(self, problem: str) -> None:
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(problem)


def survey(database: RawDatabase, progress: Progress = no_progress) -> PageMap:
    result = PageMap(bytearray(database.page_count + 1), bytearray(database.page_count + 1))
    if not database.page_count:
        return result
    _check_header(database, result)
    _mark_reserved(database, result)
    walker = _Walker(database, result, progress)
    walker.walk(1, UNNAMED_LEAF)
    for name, table, root in _schema(database, result):
        if name in TABLES:
            result.tables[name] = root
        elif name == f"sqlite_autoindex_{table}_1":
            result.key_indexes[table] = root
        walker.walk(root, _FIRST_TABLE + TABLES.index(name) if name in TABLES else TREE)
    if not result.tables and result.problems:
        _adopt_roots(database, result, walker)
    try:
        for number, role in freelist(
            database, database.locate, database.header_field(_FIRST_TRUNK)
        ):
            if number > database.page_count or result.roles[number]:
                raise MalformedError(f"it lists page {number}, which is missing or in use")
            result.roles[number] = role
        result.freelist_sound = database.header_sound
    except MalformedError as error:
        result.note(f"the freelist is broken: {error}")
    if lost := result.roles.count(LOST) - 1:
        result.note(f"{lost} pages belong to no table and are not free")
    return result


def freelist(database: RawDatabase, view: View, trunk: int) -> Iterator[tuple[int, int]]:
    """Each free page and its role: https://www.sqlite.org/fileformat2.html#the_freelist"""
    trunks = set()
    while trunk:
        place = view(trunk)
        data = database.read(place) if place else b""
        count = page_number_at(data, 4)
        if trunk in trunks or 8 + 4 * count > len(data):
            raise MalformedError(f"page {trunk} is missing, repeated or no trunk")
        trunks.add(trunk)
        yield trunk, TRUNK
        for leaf in struct.unpack_from(f">{count}I", data, 8):
            if not leaf:
                raise MalformedError(f"page {trunk} lists page 0")
            yield leaf, FREE
        trunk = page_number_at(data, 0)


def free_before_log(database: RawDatabase) -> set[int]:
    """The pages that the log has put to new use, and whose old content the main file still has."""
    pages: set[int] = set()
    first = database.before_log(1) or database.in_file(1)
    if not database.overlay.frames or first is None:
        return pages
    try:
        trunk = page_number_at(database.read(first), _FIRST_TRUNK)
        for number, role in freelist(database, database.before_log, trunk):
            reused = number in database.overlay.positions or number > database.page_count
            if role == FREE and reused and database.before_log(number):
                pages.add(number)
    except MalformedError:
        pass  # a checkpoint has overwritten the rest of the old freelist
    return pages


def _check_header(database: RawDatabase, result: PageMap) -> None:
    if not database.header_sound:
        result.note(f"the file header is ruined (pages of {database.page_size} bytes assumed)")
    declared = database.header_field(_PAGE_COUNT)
    if declared > database.page_count or database.size % database.page_size:
        result.note("the file is cut short")
    result.utf8 = database.header_field(_ENCODING) not in (2, 3)


def _mark_reserved(database: RawDatabase, result: PageMap) -> None:
    lock_page = _LOCK_BYTE // database.page_size + 1
    numbers = [lock_page]
    if database.header_field(_LARGEST_ROOT):  # auto-vacuum keeps pointer-map pages
        maps = range(2, database.page_count + 1, database.usable // 5 + 1)
        numbers += [number + (number == lock_page) for number in maps]
    for number in numbers:
        if number <= database.page_count:
            result.roles[number] = RESERVED


def is_mapped_as_used(database: RawDatabase, number: int) -> bool:
    """Whether auto-vacuum's pointer map says that the page is part of a tree."""
    if not database.header_field(_LARGEST_ROOT):
        return False
    map_page = number - (number - 2) % (database.usable // 5 + 1)
    map_page += map_page == _LOCK_BYTE // database.page_size + 1
    if number <= map_page or not (place := database.locate(map_page)):
        return False
    entry = database.read_bytes(place.file, place.offset + 5 * (number - map_page - 1), 1)
    return entry == _MAPPED_AS_TREE


def _schema(database: RawDatabase, result: PageMap) -> list[tuple[str, str, int]]:
    """The name, table and root page of each tree, from the leaves marked as unnamed."""
    trees = []
    number = 0
    while (number := result.roles.find(UNNAMED_LEAF, number + 1)) > 0:
        result.roles[number] = TREE
        page = database.page(number)
        for offset in page.offsets:
            try:
                cell = page.cell(offset)
                # The SQL text, which may overflow, comes after what is needed.
                values = read_record(cell.local + _first_overflow(database, cell))
            except MalformedError as error:
                result.note(f"the schema is unreadable: {error}")
                continue
            match values:
                case [_, bytes(name), bytes(table), int(root), _]:
                    if root:
                        trees.append((name.decode("latin-1"), table.decode("latin-1"), root))
                case _:
                    result.note("the schema is unreadable")
    return trees


def _adopt_roots(database: RawDatabase, result: PageMap, walker: "_Walker") -> None:
    """With no schema, rely on each table being created with its key index, on the first pages."""
    for number in range(2, _LAST_EARLY_ROOT + 1):
        try:
            is_pair = database.page(number + 1).kind in (INDEX_INTERIOR, INDEX_LEAF)
            name = _table_by_content(database, number) if is_pair else None
        except MalformedError:
            name = None
        if name and name not in result.tables and not result.roles[number]:
            result.tables[name], result.key_indexes[name] = number, number + 1
            walker.walk(number, _FIRST_TABLE + TABLES.index(name))
            walker.walk(number + 1, TREE)


def _table_by_content(database: RawDatabase, root: int) -> str | None:
    page = database.page(root)
    for _ in range(MAX_DEPTH):
        if page.kind == TABLE_INTERIOR:
            page = database.page(page.children()[0])
    if page.kind != TABLE_LEAF or not (cells := page.cells()):
        return None
    votes = Counter(read_row(cell.local, cell.size).evident_table or ITEMS for cell in cells)
    return votes.most_common(1)[0][0]


def _first_overflow(database: RawDatabase, cell: Cell) -> bytes:
    place = database.locate(cell.overflow)
    return database.read(place)[4:] if place else b""


class _Walker:
    """Marks each page of a tree once, so a cycle ends where it closes."""

    def __init__(self, database: RawDatabase, result: PageMap, progress: Progress) -> None:
        self._database, self._result, self._progress = database, result, progress
        self._done = 0

    def walk(self, root: int, leaf_role: int) -> None:
        database, roles = self._database, self._result.roles
        has_remains = self._result.has_remains
        stack, kinds = [root], None
        while stack:
            number = stack.pop()
            try:
                if not 0 < number < len(roles):
                    raise MalformedError("the page is beyond the end of the file")
                if roles[number]:
                    raise MalformedError("the page is used twice, or is part of a cycle")
                page = database.page(number)
                if kinds is None:
                    is_table = leaf_role != TREE or page.kind in (TABLE_INTERIOR, TABLE_LEAF)
                    kinds = (
                        (TABLE_INTERIOR, TABLE_LEAF) if is_table else (INDEX_INTERIOR, INDEX_LEAF)
                    )
                if page.kind not in kinds:
                    raise MalformedError("the page is of another tree's kind")
            except MalformedError as error:
                self._result.note(f"page {number}: {error}")
                continue
            roles[number] = leaf_role if page.kind == TABLE_LEAF else TREE
            has_remains[number] = page.has_remains()
            stack += reversed(page.children())
            if page.kind != TABLE_INTERIOR:
                self._mark_overflow(page, number)
            self._done += 1
            if not self._done & 0x3FF:
                self._progress("Mapping pages", self._done, database.page_count)

    def _mark_overflow(self, page: Page, number: int) -> None:
        data = page.data
        skip = 4 if page.kind == INDEX_INTERIOR else 0
        # A size's first byte counts in units of 128, which clears most cells without parsing them.
        most = len(data) - 35 if page.kind == TABLE_LEAF else index_local_limit(len(data))
        one_byte, two_bytes = min(most, 0x7F), 0x80 + min(most >> 7, 0x7F)
        for offset in page.offsets:
            if offset + skip + 1 < len(data):
                first = data[offset + skip]
                if first <= one_byte or (
                    0x80 < first < two_bytes and data[offset + skip + 1] < 0x80
                ):
                    continue
            try:
                cell = page.cell(offset)
                if cell.size > len(cell.local):
                    self._mark_chain(cell)
            except MalformedError as error:
                self._result.note(f"page {number}: {error}")

    def _mark_chain(self, cell: Cell) -> None:
        database, roles = self._database, self._result.roles
        room = database.usable - 4
        remaining, number = cell.size - len(cell.local), cell.overflow
        while remaining > 0:
            following = database.next_page(number)
            if following is None or roles[number]:
                raise MalformedError("an overflow chain is cut, shared or a cycle")
            roles[number] = OVERFLOW_END if remaining < room else OVERFLOW
            remaining -= room
            self._done += 1
            number = following


_ENTERED, _TAKEN = 1, 2
_MAX_STRAY_PAGES = 256
_MIN_STRAY_BYTES = 16
_text_run = re.compile(rb"[^\x00-\x08\x0e-\x1a]*").match


class Stray(NamedTuple):
    """Text from overflow pages whose cell is gone, so that its key is unknown."""

    number: int
    places: list[Place]
    text: bytes


class SparePages:
    def __init__(self, database: RawDatabase, survey: PageMap) -> None:
        self._database, self._roles = database, survey.roles
        self._free_before_log = free_before_log(database)
        self._marks = bytearray(max(len(survey.roles), database.file_pages + 1))
        for _, place in self._places():
            following = int.from_bytes(database.read_bytes(*place, 4))
            if 0 < following < len(self._marks):
                self._marks[following] = _ENTERED

    def locate(self, number: int) -> Place | None:
        """A view of spare pages only, as the main file has them where it still does."""
        if number in self._free_before_log:
            return self._database.in_file(number)
        return self.locate_now(number)

    def view_for(self, place: Place) -> View:
        """A cell in the log may be younger than anything in the main file."""
        return self.locate if place.file == MAIN else self.locate_now

    def locate_now(self, number: int) -> Place | None:
        if number < len(self._roles) and self._roles[number] in (FREE, LOST):
            return self._database.locate(number)
        return None

    def is_reused(self, number: int) -> bool:
        """Whether a table, an index or a live row has the page now."""
        return 0 < number < len(self._roles) and self._roles[number] not in (FREE, LOST, TRUNK)

    def is_mid_chain(self, number: int) -> bool:
        """Whether another spare page leads to this one, so that no chain should start here."""
        return number < len(self._marks) and bool(self._marks[number] & _ENTERED)

    def copies_of(self, chain: Chain) -> Iterator[Place]:
        """The spare pages that hold the same bytes as the pages of a chain in the log."""
        read = self._database.read
        for number, place in zip(chain.numbers, chain.places, strict=True):
            for spare in {self.locate(number), self.locate_now(number)}:
                if spare and spare != place and read(spare) == read(place):
                    yield spare

    def take(self, numbers: list[int]) -> None:
        """Note that these pages are part of a row that was found."""
        for number in numbers:
            if number < len(self._marks):
                self._marks[number] |= _TAKEN

    def strays(self) -> Iterator[Stray]:
        """The text in the overflow pages that nothing took, joined along their chains."""
        for skipped in (_TAKEN | _ENTERED, _TAKEN):  # the heads of chains first
            for number, _ in self._places():
                if not self._marks[number] & skipped:
                    stray = self._stray_from(number)
                    if len(stray.text) >= _MIN_STRAY_BYTES:
                        yield stray

    def _stray_from(self, first: int) -> Stray:
        number, places, parts = first, [], []
        for _ in range(_MAX_STRAY_PAGES):
            place = self.locate(number)
            if place is None or self._marks[number] & _TAKEN:
                break
            self._marks[number] |= _TAKEN
            data = self._database.read(place)
            run = _text_run(data, 4)
            if data[:1] != b"\0" or not run:
                break
            places.append(place)
            parts.append(run[0])
            if run.end() < len(data):
                break
            number = int.from_bytes(data[:4])
        return Stray(first, places, b"".join(parts))

    def _places(self) -> Iterator[tuple[int, Place]]:
        for role in (FREE, LOST):
            number = 0
            while (number := self._roles.find(role, number + 1)) > 0:
                if number not in self._free_before_log and (place := self._database.locate(number)):
                    yield number, place
        for number in sorted(self._free_before_log):
            if place := self._database.in_file(number):
                yield number, place


_CACHED_BYTES = 4 << 20
_MAX_KEY_BYTES = 1 << 16


class LiveRowLookup:
    """Finds live rows. A damaged tree makes a row absent; it raises nothing."""

    def __init__(self, database: RawDatabase, survey: PageMap) -> None:
        self._database, self._survey = database, survey
        cached = lru_cache(_CACHED_BYTES // database.page_size)
        self._index_page = cached(self._read_index_page)
        self._table_page = cached(self._read_table_page)

    def by_key(self, table: str, key: bytes) -> Cell | None:
        found = self.find(table, key)
        return found[1] if found else None

    def find(self, table: str, key: bytes) -> tuple[int, Cell] | None:
        """A row's page and cell."""
        number = self._survey.key_indexes.get(table)
        if number is None or table not in self._survey.tables:
            return None
        try:
            for _ in range(MAX_DEPTH):
                keys, rowids, children = self._index_page(number)
                index = bisect_left(keys, key)
                if index < len(keys) and keys[index] == key:
                    return self._descend(table, rowids[index], None)
                if not children:
                    break
                number = children[index]
        except MalformedError:
            pass
        return None

    def table_with(self, cell: Cell, number: int, view: View) -> str | None:
        """The table in which this cell of page `number` was a live row, in an earlier view."""
        for table in self._survey.tables:
            try:
                if self._descend(table, cell.rowid or 0, view) == (number, cell):
                    return table
            except MalformedError:
                continue
        return None

    def _descend(self, table: str, rowid: int, view: View | None) -> tuple[int, Cell] | None:
        number = self._survey.tables[table]
        for _ in range(MAX_DEPTH):
            page, rowids, children = self._table_page(number, view)
            index = bisect_left(rowids, rowid)
            if not children:
                found = index < len(rowids) and rowids[index] == rowid
                return (number, page.cell(page.offsets[index])) if found else None
            number = children[index]
        return None

    def _read_table_page(self, number: int, view: View | None) -> tuple[Page, list[int], list[int]]:
        page = self._database.page(number, view)
        if page.kind not in (TABLE_INTERIOR, TABLE_LEAF):
            raise MalformedError("not a table page")
        return page, page.rowids(), page.children()

    def _read_index_page(self, number: int) -> tuple[list[bytes], list[int], list[int]]:
        database = self._database
        page = database.page(number)
        keys, rowids = [], []
        cells = page.cells()
        if len(cells) != len(page.offsets):
            raise MalformedError("an index page has unreadable entries")
        for cell in cells:
            payload = cell.local
            if cell.overflow and cell.size <= _MAX_KEY_BYTES:
                payload = database.follow(cell, database.locate).payload
            types, body = read_header(payload)
            if len(types) != 2:
                raise MalformedError("not an entry of a key index")
            key_end = body + value_size(types[0])
            # SQLite sorts NULL and numbers before text, and blobs after it.
            key = payload[body:key_end] if types[0] >= 12 else b""
            keys.append(key if types[0] & 1 or types[0] < 12 else b"\xff" + key)
            rowids.append(1 if types[1] == 9 else int.from_bytes(payload[key_end:]))
        return keys, rowids, page.children()
