"""Reads what is left of key indexes, to learn which rowid a deleted key had last."""

import re
from collections.abc import Collection, Iterator

from cursorkit.commands.recover.pages.scan import PageScanner
from cursorkit.commands.recover.pages.survey import FREE, LOST, TREE
from cursorkit.sqlite.pages.btree import INDEX_INTERIOR, INDEX_LEAF
from cursorkit.sqlite.pages.record import value_size

# The rowid's serial type, then the key: all that a free-block header always spares.
_entries = re.compile(rb"[\x01-\x06](?=([\x20-\x7e\x80-\xff]{8,1000}))").finditer
_INDEX_KINDS = (bytes([INDEX_INTERIOR]), bytes([INDEX_LEAF]))


def last_rowids(scanner: PageScanner, keys: Collection[bytes]) -> dict[bytes, int]:
    """The highest rowid that any index entry, live or not, gives for each of `keys`."""
    lengths = {len(key) for key in keys}
    last: dict[bytes, int] = {}
    for data in _index_pages(scanner) if keys else ():
        for entry in _entries(data):
            size, run = value_size(entry[0][0]), entry[1]
            for length in lengths:
                # The rowid, and the next entry's start, may read as more of the key.
                if length <= len(run) and (key := run[:length]) in keys:
                    at = entry.end() + length
                    last[key] = max(last.get(key, 0), int.from_bytes(data[at : at + size]))
    return last


def _index_pages(scanner: PageScanner) -> Iterator[bytes]:
    database = scanner.database
    for number, role in enumerate(scanner.survey.roles):
        place = database.locate(number) if role in (FREE, LOST, TREE) else None
        if place and database.read_bytes(*place, 1) in _INDEX_KINDS:
            yield database.read(place)
    for image, _, _ in scanner.old_images():
        if image.data[:1] in _INDEX_KINDS:
            yield image.data
