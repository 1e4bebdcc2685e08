"""How large a database will be once it has been written afresh, by SQLite's file format."""

from collections.abc import Iterable

_RECORD_HEADER, _CELL_HEADER, _PAGE_HEADER = 5, 7, 8
_INDEX_ENTRY = 10
_INDEX_FILL = 0.88  # of a b-tree whose keys came in no order


def table_pages(rows: Iterable[tuple[int, int]], page_size: int) -> int:
    """Of a table and its key index, given the length of each row's key and value, in order."""
    most_local, least_local = page_size - 35, (page_size - 12) * 32 // 255 - 23
    pages, room, index_bytes = 1, page_size - _PAGE_HEADER, 0
    for key, value in rows:
        local = payload = _RECORD_HEADER + key + value
        if payload > most_local:
            local = least_local + (payload - least_local) % (page_size - 4)
            local = local if local <= most_local else least_local
            pages -= (local - payload) // (page_size - 4)
            local += 4
        if local + _CELL_HEADER > room:
            pages, room = pages + 1, page_size - _PAGE_HEADER
        room -= local + _CELL_HEADER
        index_bytes += key + _INDEX_ENTRY
    return pages + 1 + int(index_bytes / _INDEX_FILL / page_size)
