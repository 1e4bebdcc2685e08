"""Picks out the few rows that may hold a secret, without parsing any."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

from cursorkit.format import keys
from cursorkit.format.texts import ENCODED_MEMBER, decode_member
from cursorkit.secrets.patterns import EndFinder, literal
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
# No rule matches across this, so a match ends in the row in which it began.
_BETWEEN_ROWS = b"\n\"'\nzz\n"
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
def _filter(*, is_exact: bool) -> EndFinder:
    """The cues keep the automaton small, and so fast. Only rows that have one meet the rules."""
    book = rule_book()
    rules = [rule.cue for rule in book.marked]
    rules += [rule.pattern if is_exact else rule.cue for rule in book.placed]
    start = f"(?:{book.word_start}|{_FIELD_START})"
    rules = [each.replace(book.word_start, start) for each in (book.any_token, *rules)]
    return EndFinder([_ENCODED, _ESCAPED_ASCII, *rules, *([] if is_exact else [_CONTENT_KEY])])


def _sift(batch: list[KeyedValue]) -> Sifted:
    """One search over many rows, since each call costs as much as a kilobyte of searching."""
    sifted, next_cue = Sifted(len(batch)), _filter(is_exact=False)
    data = _BETWEEN_ROWS.join(value for _, value in batch)
    ends = list(accumulate(len(value) + len(_BETWEEN_ROWS) for _, value in batch))
    position = 0
    while position < len(data) and (end := next_cue(data, position)):
        number = bisect_left(ends, end)
        key, value = batch[number]
        row_end = ends[number] - len(_BETWEEN_ROWS)
        cited = end - len(_CONTENT) - 64
        if cited > 0 and data.startswith(b'"' + _CONTENT, cited - 1):
            sifted.citations += [(each, key) for each in _cited(data, cited, end, 1)]
            position = end
            continue
        if data.endswith(_ENCODED.encode(), 0, end):
            close = max(data.find(b'"', end, row_end), end)
            if not next_cue(decode_member(data[end:close])):
                position = close
                continue
        if _filter(is_exact=True)(value):
            sifted.suspects.append((key, value))
        start = max(position, row_end - len(value))
        sifted.citations += [(each, key) for each in _cited(data, start, row_end)]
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


def _unescaped(value: bytes) -> Iterator[bytes]:
    """With single backslashes, and then with none."""
    while b"\\\\" in value:
        value = value.replace(b"\\\\", b"\\")
    yield value
    for escape, character in _ESCAPES:
        value = value.replace(escape, character)
    yield value


def _may_match(user_rules: UserRules, value: bytes) -> bool:
    """The user's rules know nothing of JSON, so they are shown each way to read the value."""
    if any(user_rules.may_match(decode_member(each)) for each in _ENCODED_VALUE.findall(value)):
        return True
    if user_rules.lacks_keywords(value):
        return False
    return any(map(user_rules.may_match, {value, *_unescaped(value)}))


def sift(rows: Iterable[KeyedValue], user_rules: UserRules | None = None) -> Iterator[Sifted]:
    for batch in _batches(rows):
        sifted = _sift(batch)
        if user_rules:
            known = {key for key, _ in sifted.suspects}
            sifted.suspects = [
                (key, value)
                for key, value in batch
                if key in known or _may_match(user_rules, value)
            ]
        yield sifted
