"""Finds a live row by key or by rowid, through the file's own b-trees."""

from bisect import bisect_left
from functools import lru_cache

from cursorkit.commands.recover.pages.survey import PageSurvey
from cursorkit.sqlite.pages.btree import MAX_DEPTH, TABLE_INTERIOR, TABLE_LEAF, Cell, Page
from cursorkit.sqlite.pages.database import RawDatabase, View
from cursorkit.sqlite.pages.record import MalformedError, read_header, value_size

_CACHED_BYTES = 4 << 20
_MAX_KEY_BYTES = 1 << 16


class Lookup:
    """Finds live rows. A damaged tree makes a row absent; it raises nothing."""

    def __init__(self, database: RawDatabase, survey: PageSurvey) -> None:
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
