"""Counts the rows of one table by family and by chat, without reading a value."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from cursorkit.format import keys
from cursorkit.format.keys import Owner, chat_of, family_name, family_of
from cursorkit.format.tables import DISK_KV
from cursorkit.limits import LARGE_VALUE_BYTES
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import begin_parts, map_parts
from cursorkit.sqlite.tallies import Tally, tally_work
from cursorkit.text.jsontext import to_text

# Most keys are counted by their family and chat alone, without being decoded.
_GROUP = re.compile(
    "|".join(
        re.escape(family.prefix) + ("[^:]*:" if family.owner is Owner.CHAT else "")
        for family in keys.families(is_setting=False)
    ).encode()
)


@dataclass
class Census:
    rows: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)
    unknown_families: set[str] = field(default_factory=set)
    chat_sizes: Counter[str] = field(default_factory=Counter)
    chat_messages: Counter[str] = field(default_factory=Counter)
    """Message rows that are not NULL."""
    large_rows: dict[str, int] = field(default_factory=dict)


def _tally(table: str) -> partial[list[Tally]]:
    return tally_work(table, keys.MESSAGE.prefix.encode(), keys.BLOB.prefix.encode())


def begin_census(database: Database) -> None:
    """Of the table that takes long."""
    begin_parts(database, DISK_KV, _tally(DISK_KV))


def take_census(database: Database, table: str, progress: Progress) -> Census:
    census, parts = Census(), map_parts(database, table, _tally(table), "Counting rows", progress)
    tallies: dict[bytes, list[int]] = defaultdict(lambda: [0, 0, 0])
    for key, rows, nulls, size in chain.from_iterable(parts):
        if group := _GROUP.match(key):
            tally = tallies[group[0]]
            tally[0] += rows
            tally[1] += nulls
            tally[2] += size
        else:
            _count_other(census, to_text(key), rows, size)
        if size > LARGE_VALUE_BYTES and rows == 1:
            census.large_rows[to_text(key)] = size
    for head, (rows, nulls, size) in tallies.items():
        start = to_text(head)
        name, chat_id = family_name(start), chat_of(start)
        census.rows[name] += rows
        census.sizes[name] += size
        if chat_id is not None:
            census.chat_sizes[chat_id] += size
            if keys.MESSAGE.has(start) and rows > nulls:
                census.chat_messages[chat_id] = rows - nulls
    return census


def _count_other(census: Census, key: str, rows: int, size: int) -> None:
    family, name = family_of(key), family_name(key)
    census.rows[name] += rows
    census.sizes[name] += size
    if family is None or family.is_setting:
        census.unknown_families.add(name)
    elif family.owner is Owner.CHAT and family is not keys.MESSAGE:
        census.chat_sizes[keys.parse(key).owner_id] += size
