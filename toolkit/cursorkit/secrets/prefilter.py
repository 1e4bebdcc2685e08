"""Picks out the few rows that may hold a secret, without parsing any."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

from cursorkit.format import keys
from cursorkit.format.texts import ENCODED_MEMBER, decode_member
from cursorkit.secrets.patterns import BytePattern, any_of, literal
from cursorkit.secrets.rules import rule_book
from cursorkit.secrets.user_rules import UserRules

_BATCH_BYTES = 512 << 10
_ENCODED = f'"{ENCODED_MEMBER}":"'
# JSON may spell any character as an escape, which hides it from the rules until it is parsed.
_ESCAPED_ASCII = r"\\/|\\u00[2-7][0-9a-fA-F]"
# In a protobuf, the byte before a string is its length, which may well read as a letter.
_FIELD_START = r"[\x0a\x12\x1a\x22\x2a\x80-\xff][0-9A-Za-z]"
_ENCODED_VALUE = re.compile(_ENCODED.encode() + rb'([^"]*)')
_ESCAPES = ((b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\t", b"\t"), (b'\\"', b'"'))
_CONTENT = keys.CONTENT.prefix.encode()
_CONTENT_KEY = f'"{literal(_CONTENT)}[0-9a-f]{{64}}'

KeyedValue = tuple[str, bytes]


@dataclass
class Sifted:
    rows: int
    suspects: list[KeyedValue] = field(default_factory=list)
    citations: list[tuple[str, str]] = field(default_factory=list)
    """The key of a file's content, and the key of a row that cites it."""


@cache
def _filter(*, is_exact: bool) -> BytePattern:
    """The cues keep the automaton small, and so fast. Only rows that have one meet the rules."""
    book = rule_book()
    rules = [rule.cue for rule in book.marked]
    rules += [rule.pattern if is_exact else rule.cue for rule in book.placed]
    start = f"(?:{book.word_start}|{_FIELD_START})"
    rules = [each.replace(book.word_start, start) for each in (book.any_token, *rules)]
    return any_of([_ENCODED, _ESCAPED_ASCII, *rules, *([] if is_exact else [_CONTENT_KEY])])


def _sift(batch: list[KeyedValue], pattern: BytePattern) -> Sifted:
    """One search over many rows, since each call costs as much as a kilobyte of searching."""
    sifted = Sifted(len(batch))
    data = b"\n".join(value for _, value in batch)
    ends = list(accumulate(len(value) + 1 for _, value in batch))
    position = 0
    while position < len(data) and (match := pattern.search(data, position)):
        start, position = match.span()
        # A match may begin with the line break between two rows, or run on into the next row.
        number = bisect_right(ends, start + 1)
        key, value = batch[number]
        if data.startswith(_CONTENT, start + 1) and data[start] == ord('"'):
            position = start + 1
            sifted.citations += [(each, key) for each in _cited(data, position, ends[number], 1)]
            continue
        if match.group() == _ENCODED.encode():
            end = max(data.find(b'"', position, ends[number]), position)
            if not pattern.search(decode_member(data[position:end])):
                position = end
                continue
        if _filter(is_exact=True).search(value):
            sifted.suspects.append((key, value))
        sifted.citations += [(each, key) for each in _cited(data, start, ends[number])]
        position = ends[number] - 1
    return sifted


def _cited(data: bytes, start: int, end: int, most: int = 1000) -> Iterator[str]:
    for _ in range(most):
        if (start := data.find(_CONTENT, start, end)) < 0:
            return
        yield data[start : start + len(_CONTENT) + 64].decode("latin-1")
        start += len(_CONTENT)


def _batches(rows: Iterable[KeyedValue]) -> Iterator[list[KeyedValue]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[1]) + len(row[0])
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _readings(value: bytes) -> bytes:
    """The value as it is and with its escapes undone, for rules that know nothing of JSON."""
    readings = [value, *map(decode_member, _ENCODED_VALUE.findall(value))]
    if b"\\" in value:
        plain = value
        while b"\\\\" in plain:
            plain = plain.replace(b"\\\\", b"\\")
        readings += [plain] if plain != value else []
        for escape, character in _ESCAPES:
            plain = plain.replace(escape, character)
        readings.append(plain)
    return b"\n".join(readings)


def sift(rows: Iterable[KeyedValue], user_rules: UserRules | None = None) -> Iterator[Sifted]:
    for batch in _batches(rows):
        sifted = _sift(batch, _filter(is_exact=False))
        if user_rules:
            known = set(sifted.suspects)
            sifted.suspects = [
                row for row in batch if row in known or user_rules.may_match(_readings(row[1]))
            ]
        yield sifted
