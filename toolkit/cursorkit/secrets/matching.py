"""Applies the rules to one piece of text."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from cursorkit.secrets.patterns import BytePattern, PatternSet, compile_bytes
from cursorkit.secrets.plausible import is_reference
from cursorkit.secrets.rules import RULES, Rule

_FINGERPRINT_DIGITS = 12
_PUNCTUATION = b".,;)"
_NEXT_SETTING = re.compile(rb"[;&,](?=[A-Za-z_][\w.-]{0,40}[=:])")
_KEY_LINE = re.compile(rb"[A-Za-z0-9/][A-Za-z0-9+/=]{19,}")


class Hit(NamedTuple):
    kind: str
    value: bytes

    @property
    def fingerprint(self) -> str:
        """The same wherever the secret occurs, however a private key's lines were laid out."""
        value = self.value
        if self.kind == "private-key":
            value = b"".join(_KEY_LINE.findall(value.replace(b"\\n", b"\n")))
        return hashlib.sha256(value).hexdigest()[:_FINGERPRINT_DIGITS]


@cache
def _all_rules() -> PatternSet:
    return PatternSet(rule.pattern for rule in RULES)


@cache
def _pattern(number: int) -> BytePattern:
    return compile_bytes(RULES[number].pattern)


def _candidates(text: bytes) -> Iterator[tuple[Rule, int, bytes]]:
    for number in _all_rules().matching(text):
        for start, value in _values(_pattern(number), text):
            yield RULES[number], start, value


def _values(pattern: BytePattern, text: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    for match in pattern.finditer(text):
        start, end = match.span(match.lastindex or 0)
        if text[start - 1 : start] in (b'"', b"'") or text[end : end + 1] == b"@":
            yield offset + start, text[start:end]
            continue
        # Outside quotes, a value ends where the sentence does, or the next setting begins.
        value, *others = _NEXT_SETTING.split(text[start:end])
        yield offset + start, value.rstrip(_PUNCTUATION)
        position = offset + start + len(value) + 1
        for other in others:
            yield from _values(pattern, other, position)
            position += len(other) + 1


def find_hits(text: bytes) -> Iterator[Hit]:
    """The secrets that are worth an alarm. Text that two rules match counts once."""
    taken = bytearray()
    for rule, start, value in _candidates(text):
        taken = taken or bytearray(len(text))
        end = start + len(value)
        if taken.find(1, start, end) < 0 and rule.is_real(value):
            taken[start:end] = b"\1" * len(value)
            yield Hit(rule.kind, value)


def spans_to_mask(text: bytes) -> Iterator[tuple[int, int]]:
    """Where the secrets are, doubtful ones included."""
    for rule, start, value in _candidates(text):
        if value and not is_reference(value) and (rule.masks_doubtful or rule.is_real(value)):
            yield start, start + len(value)
