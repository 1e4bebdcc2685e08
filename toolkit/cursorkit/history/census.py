"""Counts the rows of one table by family and by chat, without reading a value."""

from collections import Counter
from dataclasses import dataclass, field

from cursorkit.history.families import MESSAGE, Owner, family_name, family_of
from cursorkit.jsontext import to_text
from cursorkit.limits import LARGE_VALUE_BYTES
from cursorkit.reporting import Progress
from cursorkit.storage.database import Database

_MESSAGE = MESSAGE.encode()
_REPORT_EVERY = 0x3FFF


@dataclass
class Census:
    rows: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)
    unknown_families: set[str] = field(default_factory=set)
    chat_sizes: Counter[str] = field(default_factory=Counter)
    chat_messages: Counter[str] = field(default_factory=Counter)
    """Message rows that are not NULL."""
    large_rows: dict[str, int] = field(default_factory=dict)
    odd_message_keys: list[str] = field(default_factory=list)
    """`bubbleId:` keys with one id where Cursor writes two."""


def take_census(database: Database, table: str, progress: Progress) -> Census:
    census = Census()
    total = database.scalar(f"SELECT max(rowid) FROM {table}") or 0
    start = len(_MESSAGE)
    # Most rows are messages, so they get a path with no decoding: [rows, live rows, bytes].
    tallies: dict[bytes, list[int]] = {}
    for done, (key, size) in enumerate(database.sizes(table), 1):
        if key.startswith(_MESSAGE) and (end := key.find(b":", start)) > 0:
            tally = tallies.get(key[start:end]) or tallies.setdefault(key[start:end], [0, 0, 0])
            tally[0] += 1
            if size is not None:
                tally[1] += 1
                tally[2] += size
        else:
            _count_other(census, to_text(key), size or 0)
        if size and size > LARGE_VALUE_BYTES:
            census.large_rows[to_text(key)] = size
        if not done & _REPORT_EVERY:
            progress("Counting rows", done, total)
    name = family_name(MESSAGE)
    for chat, (rows, live, size) in tallies.items():
        census.rows[name] += rows
        census.sizes[name] += size
        census.chat_sizes[to_text(chat)] += size
        if live:
            census.chat_messages[to_text(chat)] = live
    return census


def _count_other(census: Census, key: str, size: int) -> None:
    family = family_of(key)
    name = family.name if family else family_name(key)
    census.rows[name] += 1
    census.sizes[name] += size
    if family is None:
        census.unknown_families.add(name)
    elif family.prefix == MESSAGE:
        census.odd_message_keys.append(key)
    elif family.owner is Owner.CHAT:
        census.chat_sizes[key[len(family.prefix) :].partition(":")[0]] += size
