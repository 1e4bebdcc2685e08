"""Counts the rows of one table by family and by chat, without reading a value."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from cursorkit.history.families import FAMILIES, MESSAGE, Owner, chat_of, family_name, family_of
from cursorkit.jsontext import to_text
from cursorkit.limits import LARGE_VALUE_BYTES
from cursorkit.reporting import Progress
from cursorkit.storage.database import Database

# Most keys are counted by their family and chat alone, without being decoded.
_GROUP = re.compile(
    "|".join(
        re.escape(family.prefix) + ("[^:]*:" if family.owner is Owner.CHAT else "")
        for family in FAMILIES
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
    odd_message_keys: list[str] = field(default_factory=list)
    """`bubbleId:` keys with one id where Cursor writes two."""


def take_census(
    database: Database, table: str, progress: Progress, *, sizes: bool = True
) -> Census:
    """Without `sizes` only the key index is read, and a NULL row counts like any other."""
    census, done = Census(), 0
    total = database.scalar(f"SELECT max(rowid) FROM {table}") or 0
    tallies: dict[bytes, list[int]] = defaultdict(lambda: [0, 0, 0])  # rows, NULL rows, bytes
    for keys, lengths in (database.size_batches if sizes else database.key_batches)(table):
        for group, key, size in zip(map(_GROUP.match, keys), keys, lengths, strict=True):
            if group is None:
                _count_other(census, to_text(key), size or 0)
                continue
            tally = tallies[group[0]]
            tally[0] += 1
            if size is None:
                tally[1] += 1
            else:
                tally[2] += size
        if max(filter(None, lengths), default=0) > LARGE_VALUE_BYTES:
            large = zip(keys, lengths, strict=True)
            census.large_rows |= {to_text(k): n for k, n in large if n and n > LARGE_VALUE_BYTES}
        progress("Counting rows", done := done + len(keys), total)
    for head, (rows, nulls, size) in tallies.items():
        prefix = to_text(head)
        name, chat_id = family_name(prefix), chat_of(prefix)
        census.rows[name] += rows
        census.sizes[name] += size
        if chat_id is not None:
            census.chat_sizes[chat_id] += size
            if prefix.startswith(MESSAGE) and rows > nulls:
                census.chat_messages[chat_id] = rows - nulls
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
