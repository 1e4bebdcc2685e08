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

# The role of a page says what it is used for:
#   LOST          no tree leads to it, and the freelist does not list it
#   FREE, TRUNK   a leaf or a trunk of the freelist
#   RESERVED      the lock-byte page, or one of auto-vacuum's pointer maps
#   OVERFLOW      an overflow page that is full; OVERFLOW_END is a last one with room left
#   SCHEMA_LEAF   a leaf of the schema table, until it has been read
#   TREE          any other b-tree page, except the leaves of Cursor's tables
# The leaves of TABLES take the roles from _FIRST_TABLE on, in that order.
LOST, FREE, TRUNK, RESERVED, OVERFLOW, OVERFLOW_END, TREE, SCHEMA_LEAF, _FIRST_TABLE = range(9)
TABLE_BY_ROLE = dict(enumerate(TABLES, _FIRST_TABLE))

# The offsets of fields in the file header.
_PAGE_COUNT = 28
_FIRST_TRUNK = 32
_LARGEST_ROOT = 52  # this field is zero unless auto-vacuum is on
_ENCODING = 56

_LOCK_BYTE = 1 << 30
_LAST_EARLY_ROOT = 7  # three tables with their indexes, after a pointer map
_MAX_PROBLEMS = 5
_POINTER_MAP_TREE_PAGE = b"\5"  # the entry type for a b-tree page that is not a root

# The flags that SparePages keeps for each page.
_POINTED_TO = 1  # another spare page names it as the next of a chain
_CLAIMED = 2  # it is part of a row or a stray text that was found

_MAX_STRAY_PAGES = 256
_MIN_STRAY_BYTES = 16
_match_text = re.compile(rb"[^\x00-\x08\x0e-\x1a]*").match

_CACHED_BYTES = 4 << 20
_MAX_KEY_BYTES = 1 << 16


@dataclass
class PageMap:
    """Records the role of every page of a database, its root pages and any damage."""

    roles: bytearray  # by page number
    has_remains: bytearray  # by page number: 1 for a tree page whose free space is not blank
    tables: dict[str, int] = field(default_factory=dict)  # root pages, by table
    key_indexes: dict[str, int] = field(default_factory=dict)  # root pages, by table
    problems: list[str] = field(default_factory=list)  # the first few signs of damage
    freelist_sound: bool = False
    is_utf8: bool = True

    @property
    def free_pages(self) -> int:
        """Counts the pages of the freelist, its trunks included."""
        return self.roles.count(FREE) + self.roles.count(TRUNK)

    def is_lost(self, number: int) -> bool:
        """Returns True if a page is in the database, but neither in use nor on the freelist."""
        return number < len(self.roles) and self.roles[number] == LOST

    def add_problem(self, problem: str) -> None:
        """Records a sign of damage, unless enough of them are recorded already."""
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(problem)


def map_pages(database: RawDatabase, progress: Progress = no_progress) -> PageMap:
    """Gives every page of a database its role, by walking the b-trees and the freelist."""
    page_map = PageMap(bytearray(database.page_count + 1), bytearray(database.page_count + 1))
    if not database.page_count:
        return page_map
    _check_header(database, page_map)
    _mark_reserved(database, page_map)
    walker = _TreeWalker(database, page_map, progress)
    walker.walk(1, SCHEMA_LEAF)
    for name, table, root in _read_schema(database, page_map):
        leaf_role = TREE
        if name in TABLES:
            page_map.tables[name] = root
            leaf_role = _FIRST_TABLE + TABLES.index(name)
        elif name == f"sqlite_autoindex_{table}_1":
            page_map.key_indexes[table] = root
        walker.walk(root, leaf_role)
    if not page_map.tables and page_map.problems:
        _guess_roots(database, page_map, walker)
    try:
        first_trunk = database.header_field(_FIRST_TRUNK)
        for number, role in walk_freelist(database, database.locate, first_trunk):
            if number > database.page_count or page_map.roles[number]:
                raise MalformedError(f"it lists page {number}, which is missing or in use")
            page_map.roles[number] = role
        page_map.freelist_sound = database.header_sound
    except MalformedError as error:
        page_map.add_problem(f"the freelist is broken: {error}")
    lost = page_map.roles.count(LOST) - 1  # there is no page 0
    if lost:
        page_map.add_problem(f"{lost} pages belong to no table and are not free")
    return page_map


def walk_freelist(database: RawDatabase, view: View, trunk: int) -> Iterator[tuple[int, int]]:
    """Yields the number and role of each page of the freelist that starts at the page `trunk`.

    See https://www.sqlite.org/fileformat2.html#the_freelist
    """
    visited = set()
    while trunk:
        place = view(trunk)
        data = database.read(place) if place else b""
        leaf_count = page_number_at(data, 4)
        if trunk in visited or 8 + 4 * leaf_count > len(data):
            raise MalformedError(f"page {trunk} is missing, repeated or no trunk")
        visited.add(trunk)
        yield trunk, TRUNK
        for leaf in struct.unpack_from(f">{leaf_count}I", data, 8):
            if not leaf:
                raise MalformedError(f"page {trunk} lists page 0")
            yield leaf, FREE
        trunk = page_number_at(data, 0)


def free_before_log(database: RawDatabase) -> set[int]:
    """Returns the free pages that the log has reused, whose old bytes the main file still has."""
    pages: set[int] = set()
    first_page = database.before_log(1) or database.in_file(1)
    if not database.overlay.frames or first_page is None:
        return pages
    try:
        trunk = page_number_at(database.read(first_page), _FIRST_TRUNK)
        for number, role in walk_freelist(database, database.before_log, trunk):
            reused = number in database.overlay.positions or number > database.page_count
            if role == FREE and reused and database.before_log(number):
                pages.add(number)
    except MalformedError:
        pass  # a checkpoint has overwritten the rest of the old freelist
    return pages


def _check_header(database: RawDatabase, page_map: PageMap) -> None:
    """Records in the page map a ruined file header, a truncated file and the text encoding."""
    if not database.header_sound:
        page_map.add_problem(
            f"the file header is ruined (pages of {database.page_size} bytes assumed)"
        )
    declared_pages = database.header_field(_PAGE_COUNT)
    if declared_pages > database.page_count or database.size % database.page_size:
        page_map.add_problem("the file is cut short")
    page_map.is_utf8 = database.header_field(_ENCODING) not in (2, 3)  # the two kinds of UTF-16


def _mark_reserved(database: RawDatabase, page_map: PageMap) -> None:
    """Marks the lock-byte page and auto-vacuum's pointer-map pages as reserved."""
    lock_page = _LOCK_BYTE // database.page_size + 1
    reserved = [lock_page]
    if database.header_field(_LARGEST_ROOT):
        for map_page in range(2, database.page_count + 1, database.usable // 5 + 1):
            # A pointer map that would fall on the lock-byte page takes the next page.
            reserved.append(map_page + 1 if map_page == lock_page else map_page)
    for number in reserved:
        if number <= database.page_count:
            page_map.roles[number] = RESERVED


def is_used_by_pointer_map(database: RawDatabase, number: int) -> bool:
    """Returns True if auto-vacuum's pointer map says that a page is part of a b-tree."""
    if not database.header_field(_LARGEST_ROOT):
        return False
    map_page = number - (number - 2) % (database.usable // 5 + 1)
    lock_page = _LOCK_BYTE // database.page_size + 1
    if map_page == lock_page:
        map_page += 1
    if number <= map_page:
        return False
    place = database.locate(map_page)
    if place is None:
        return False
    entry_type = database.read_bytes(place.file, place.offset + 5 * (number - map_page - 1), 1)
    return entry_type == _POINTER_MAP_TREE_PAGE


def _read_schema(database: RawDatabase, page_map: PageMap) -> list[tuple[str, str, int]]:
    """Returns the name, table and root page of each b-tree that the schema lists.

    It reads the pages whose role is SCHEMA_LEAF, and changes their role to TREE.
    """
    trees = []
    number = 0
    while (number := page_map.roles.find(SCHEMA_LEAF, number + 1)) > 0:
        page_map.roles[number] = TREE
        page = database.page(number)
        for offset in page.offsets:
            try:
                cell = page.cell(offset)
                # The SQL text, which may overflow, comes after what is needed.
                values = read_record(cell.local + _first_overflow_content(database, cell))
            except MalformedError as error:
                page_map.add_problem(f"the schema is unreadable: {error}")
                continue
            match values:
                case [_, bytes(name), bytes(table), int(root), _]:
                    if root:
                        trees.append((name.decode("latin-1"), table.decode("latin-1"), root))
                case _:
                    page_map.add_problem("the schema is unreadable")
    return trees


def _guess_roots(database: RawDatabase, page_map: PageMap, walker: "_TreeWalker") -> None:
    """Finds and walks Cursor's tables in a database whose schema is lost.

    Each table is created together with its key index, so their roots are neighbours among the
    first pages.
    """
    for number in range(2, _LAST_EARLY_ROOT + 1):
        try:
            is_before_index = database.page(number + 1).kind in (INDEX_INTERIOR, INDEX_LEAF)
            name = _guess_table_name(database, number) if is_before_index else None
        except MalformedError:
            name = None
        if name and name not in page_map.tables and not page_map.roles[number]:
            page_map.tables[name] = number
            page_map.key_indexes[name] = number + 1
            walker.walk(number, _FIRST_TABLE + TABLES.index(name))
            walker.walk(number + 1, TREE)


def _guess_table_name(database: RawDatabase, root: int) -> str | None:
    """Returns the table that most rows in a b-tree's first leaf seem to belong to, or None."""
    page = database.page(root)
    for _ in range(MAX_DEPTH):
        if page.kind == TABLE_INTERIOR:
            page = database.page(page.children()[0])
    if page.kind != TABLE_LEAF:
        return None
    cells = page.cells()
    if not cells:
        return None
    votes = Counter(read_row(cell.local, cell.size).evident_table or ITEMS for cell in cells)
    return votes.most_common(1)[0][0]


def _first_overflow_content(database: RawDatabase, cell: Cell) -> bytes:
    """Returns the payload bytes in a cell's first overflow page, or no bytes if it has none."""
    place = database.locate(cell.overflow)
    return database.read(place)[4:] if place else b""


class _TreeWalker:
    """Gives the pages of b-trees their roles. It marks each page once, so a cycle can't trap it."""

    def __init__(self, database: RawDatabase, page_map: PageMap, progress: Progress) -> None:
        self._database = database
        self._page_map = page_map
        self._progress = progress
        self._pages_done = 0

    def walk(self, root: int, leaf_role: int) -> None:
        """Marks all the pages of one b-tree, and gives its table leaves the role `leaf_role`."""
        database = self._database
        roles = self._page_map.roles
        has_remains = self._page_map.has_remains
        stack = [root]
        allowed_kinds = None  # decided at the root
        while stack:
            number = stack.pop()
            try:
                if not 0 < number < len(roles):
                    raise MalformedError("the page is beyond the end of the file")
                if roles[number]:
                    raise MalformedError("the page is used twice, or is part of a cycle")
                page = database.page(number)
                if allowed_kinds is None:
                    if leaf_role != TREE or page.kind in (TABLE_INTERIOR, TABLE_LEAF):
                        allowed_kinds = (TABLE_INTERIOR, TABLE_LEAF)
                    else:
                        allowed_kinds = (INDEX_INTERIOR, INDEX_LEAF)
                if page.kind not in allowed_kinds:
                    raise MalformedError("the page is of another tree's kind")
            except MalformedError as error:
                self._page_map.add_problem(f"page {number}: {error}")
                continue
            roles[number] = leaf_role if page.kind == TABLE_LEAF else TREE
            has_remains[number] = page.has_remains()
            stack += reversed(page.children())
            if page.kind != TABLE_INTERIOR:
                self._mark_overflow(page, number)
            self._pages_done += 1
            if not self._pages_done & 0x3FF:  # at each multiple of 1024
                self._progress("Mapping pages", self._pages_done, database.page_count)

    def _mark_overflow(self, page: Page, number: int) -> None:
        """Marks the overflow pages of all the cells on one page."""
        data = page.data
        size_offset = 4 if page.kind == INDEX_INTERIOR else 0  # a child pointer comes first
        max_local = len(data) - 35 if page.kind == TABLE_LEAF else index_local_limit(len(data))
        # The payload size is a varint, and the first byte of a two-byte varint counts in units of
        # 128. So for most cells the first byte shows, without parsing, that nothing overflows.
        one_byte_limit = min(max_local, 0x7F)
        two_byte_limit = 0x80 + min(max_local >> 7, 0x7F)
        for offset in page.offsets:
            if offset + size_offset + 1 < len(data):
                first_byte = data[offset + size_offset]
                if first_byte <= one_byte_limit:
                    continue
                if 0x80 < first_byte < two_byte_limit and data[offset + size_offset + 1] < 0x80:
                    continue
            try:
                cell = page.cell(offset)
                if cell.size > len(cell.local):
                    self._mark_chain(cell)
            except MalformedError as error:
                self._page_map.add_problem(f"page {number}: {error}")

    def _mark_chain(self, cell: Cell) -> None:
        """Marks the pages of one cell's overflow chain. Raises if the chain is broken."""
        database = self._database
        roles = self._page_map.roles
        capacity = database.usable - 4
        remaining = cell.size - len(cell.local)
        number = cell.overflow
        while remaining > 0:
            following = database.next_page(number)
            if following is None or roles[number]:
                raise MalformedError("an overflow chain is cut, shared or a cycle")
            roles[number] = OVERFLOW_END if remaining < capacity else OVERFLOW
            remaining -= capacity
            self._pages_done += 1
            number = following


class StrayText(NamedTuple):
    """Holds text from overflow pages whose cell is gone, so that its key is unknown."""

    first_page: int
    places: list[Place]
    text: bytes


class SparePages:
    """Tracks the spare pages, which are free or lost and so may hold the rest of deleted rows."""

    def __init__(self, database: RawDatabase, page_map: PageMap) -> None:
        self._database = database
        self._roles = page_map.roles
        self._free_before_log = free_before_log(database)
        self._flags = bytearray(max(len(page_map.roles), database.file_pages + 1))
        for _, place in self._all_pages():
            following = int.from_bytes(database.read_bytes(*place, 4))
            if 0 < following < len(self._flags):
                self._flags[following] = _POINTED_TO

    def locate(self, number: int) -> Place | None:
        """Returns where a free page's bytes are: in the main file, even if the WAL reused it."""
        if number in self._free_before_log:
            return self._database.in_file(number)
        return self.locate_now(number)

    def view_for(self, place: Place) -> View:
        """Returns the view of spare pages in which to follow the chain of a cell found at `place`.

        A cell in the log may be younger than anything in the main file, so it gets no old copies.
        """
        return self.locate if place.file == MAIN else self.locate_now

    def locate_now(self, number: int) -> Place | None:
        """Finds a page in the database's current state, or returns None unless it is spare now."""
        if number < len(self._roles) and self._roles[number] in (FREE, LOST):
            return self._database.locate(number)
        return None

    def is_reused(self, number: int) -> bool:
        """Returns True if a page is in use now, such as by a table, an index or a live row."""
        return 0 < number < len(self._roles) and self._roles[number] not in (FREE, LOST, TRUNK)

    def is_mid_chain(self, number: int) -> bool:
        """Returns True if a spare page points to this page, so that no chain should start here."""
        return number < len(self._flags) and bool(self._flags[number] & _POINTED_TO)

    def copies_of(self, chain: Chain) -> Iterator[Place]:
        """Yields the spare pages that hold the same bytes as the pages of a chain in the log."""
        read = self._database.read
        for number, place in zip(chain.numbers, chain.places, strict=True):
            for spare in {self.locate(number), self.locate_now(number)}:
                if spare and spare != place and read(spare) == read(place):
                    yield spare

    def claim(self, numbers: list[int]) -> None:
        """Marks pages as part of a row that was found, so that `strays` passes over them."""
        for number in numbers:
            if number < len(self._flags):
                self._flags[number] |= _CLAIMED

    def strays(self) -> Iterator[StrayText]:
        """Yields the text in the overflow pages that no row claimed, joined along their chains."""
        for skipped_flags in (_CLAIMED | _POINTED_TO, _CLAIMED):  # the heads of chains first
            for number, _ in self._all_pages():
                if not self._flags[number] & skipped_flags:
                    stray = self._read_stray(number)
                    if len(stray.text) >= _MIN_STRAY_BYTES:
                        yield stray

    def _read_stray(self, first_page: int) -> StrayText:
        """Reads and claims a chain of unclaimed spare pages, for as long as they hold text."""
        number = first_page
        places = []
        parts = []
        for _ in range(_MAX_STRAY_PAGES):
            place = self.locate(number)
            if place is None or self._flags[number] & _CLAIMED:
                break
            self._flags[number] |= _CLAIMED
            data = self._database.read(place)
            text_match = _match_text(data, 4)
            if data[:1] != b"\0" or not text_match:
                break
            places.append(place)
            parts.append(text_match[0])
            if text_match.end() < len(data):
                break
            number = int.from_bytes(data[:4])
        return StrayText(first_page, places, b"".join(parts))

    def _all_pages(self) -> Iterator[tuple[int, Place]]:
        """Yields the number and place of every spare page."""
        for role in (FREE, LOST):
            number = 0
            while (number := self._roles.find(role, number + 1)) > 0:
                if number not in self._free_before_log and (place := self._database.locate(number)):
                    yield number, place
        for number in sorted(self._free_before_log):
            if place := self._database.in_file(number):
                yield number, place


class LiveRowLookup:
    """Finds live rows through the b-trees. In a damaged tree it finds nothing, and never raises."""

    def __init__(self, database: RawDatabase, page_map: PageMap) -> None:
        self._database = database
        self._page_map = page_map
        cached = lru_cache(_CACHED_BYTES // database.page_size)
        self._index_page = cached(self._read_index_page)
        self._table_page = cached(self._read_table_page)

    def cell_by_key(self, table: str, key: bytes) -> Cell | None:
        """Returns the cell of the live row that has this key, or None."""
        page_and_cell = self.find_by_key(table, key)
        return page_and_cell[1] if page_and_cell else None

    def find_by_key(self, table: str, key: bytes) -> tuple[int, Cell] | None:
        """Returns the page number and the cell of the live row that has this key, or None."""
        number = self._page_map.key_indexes.get(table)
        if number is None or table not in self._page_map.tables:
            return None
        try:
            for _ in range(MAX_DEPTH):
                keys, rowids, children = self._index_page(number)
                index = bisect_left(keys, key)
                if index < len(keys) and keys[index] == key:
                    return self._find_by_rowid(table, rowids[index], None)
                if not children:
                    break
                number = children[index]
        except MalformedError:
            pass
        return None

    def table_leading_to(self, cell: Cell, number: int, view: View) -> str | None:
        """Returns the table in which a cell of page `number` was a live row, in an earlier view."""
        for table in self._page_map.tables:
            try:
                if self._find_by_rowid(table, cell.rowid or 0, view) == (number, cell):
                    return table
            except MalformedError:
                continue
        return None

    def _find_by_rowid(self, table: str, rowid: int, view: View | None) -> tuple[int, Cell] | None:
        """Descends a table's b-tree to a rowid, and returns the row's page number and cell."""
        number = self._page_map.tables[table]
        for _ in range(MAX_DEPTH):
            page, rowids, children = self._table_page(number, view)
            index = bisect_left(rowids, rowid)
            if not children:
                is_present = index < len(rowids) and rowids[index] == rowid
                return (number, page.cell(page.offsets[index])) if is_present else None
            number = children[index]
        return None

    def _read_table_page(self, number: int, view: View | None) -> tuple[Page, list[int], list[int]]:
        """Returns a page of a table's b-tree, with its rowids and its child pages."""
        page = self._database.page(number, view)
        if page.kind not in (TABLE_INTERIOR, TABLE_LEAF):
            raise MalformedError("not a table page")
        return page, page.rowids(), page.children()

    def _read_index_page(self, number: int) -> tuple[list[bytes], list[int], list[int]]:
        """Returns the keys, rowids and child pages of one page of a key index."""
        database = self._database
        page = database.page(number)
        keys = []
        rowids = []
        cells = page.cells()
        if len(cells) != len(page.offsets):
            raise MalformedError("an index page has unreadable entries")
        for cell in cells:
            payload = cell.local
            if cell.overflow and cell.size <= _MAX_KEY_BYTES:
                payload = database.follow(cell, database.locate).payload
            types, key_start = read_header(payload)
            if len(types) != 2:
                raise MalformedError("not an entry of a key index")
            key_type, rowid_type = types
            key_end = key_start + value_size(key_type)
            # SQLite sorts NULL and numbers before text, and blobs after it.
            if key_type < 12:  # NULL or a number
                keys.append(b"")
            elif key_type & 1:  # text
                keys.append(payload[key_start:key_end])
            else:
                keys.append(b"\xff" + payload[key_start:key_end])
            # Serial type 9 is the integer 1, which takes no bytes.
            rowids.append(1 if rowid_type == 9 else int.from_bytes(payload[key_end:]))
        return keys, rowids, page.children()
