"""Applies the rules to one piece of text."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from cursorkit.secrets import plausible
from cursorkit.secrets.patterns import BytePattern, PatternSet, compile_bytes
from cursorkit.secrets.rules import Rule, rule_book
from cursorkit.secrets.user_rules import UserRules

_FINGERPRINT_DIGITS = 12
_PUNCTUATION = b".,;)"
_QUOTES = (b'"', b"'")
_CONTEXT_BYTES = 64
_NEXT_SETTING = re.compile(rb"[;&,](?=[A-Za-z_][\w.-]{0,40}[=:])")
_KEY_LINE = re.compile(rb"[A-Za-z0-9/][A-Za-z0-9+/=]{19,}")
_LAID_OUT_IN_LINES = ("private-key", "putty-key", "openvpn-key")


class Hit(NamedTuple):
    kind: str
    value: bytes

    @property
    def fingerprint(self) -> str:
        """The same wherever the secret occurs, however a private key's lines were laid out."""
        value = self.value
        if self.kind in _LAID_OUT_IN_LINES:
            value = b"".join(_KEY_LINE.findall(value.replace(b"\\n", b"\n"))) or value
        return hashlib.sha256(value).hexdigest()[:_FINGERPRINT_DIGITS]


class _Candidate(NamedTuple):
    kind: str
    start: int
    value: bytes
    rule: Rule | None
    """None for a match of the user's rules, which have judged it already."""
    is_placed: bool = False

    def is_real(self, text: bytes) -> bool:
        if self.rule is None:
            return True
        before = text[max(0, self.start - _CONTEXT_BYTES) : self.start]
        if not self.is_placed:
            return self.rule.is_real(self.value) and not plausible.is_in_base64(before, self.value)
        return self.rule.is_real(self.value) and not plausible.is_harmless(before, self.value)


@cache
def _cues() -> PatternSet:
    book = rule_book()
    marked, placed = ([rule.cue for rule in rules] for rules in (book.marked, book.placed))
    return PatternSet([*marked, book.any_token, *placed])


@cache
def _token_cues() -> PatternSet:
    return PatternSet(rule.cue for rule in rule_book().tokens)


_compiled = cache(compile_bytes)


def _candidates(text: bytes, user_rules: UserRules | None) -> Iterator[_Candidate]:
    book, numbers = rule_book(), _cues().matching(text)
    tokens = len(book.marked)
    for number in numbers:
        if number < tokens:
            yield from _matches(book.marked[number], text)
        elif number == tokens:
            yield from _token_matches(text)
    if user_rules:
        for kind, start, end in user_rules.find(text):
            yield _Candidate(kind, start, text[start:end], None)
    for number in numbers:
        if number > tokens:
            yield from _matches(book.placed[number - tokens - 1], text, is_placed=True)


def _token_matches(text: bytes) -> list[_Candidate]:
    """From left to right, since a long random token may hold another kind's prefix by chance."""
    rules = rule_book().tokens
    found = (each for n in _token_cues().matching(text) for each in _matches(rules[n], text))
    return sorted(found, key=lambda each: each.start)


def _matches(rule: Rule, text: bytes, *, is_placed: bool = False) -> Iterator[_Candidate]:
    for start, value in _values(_compiled(rule.pattern), text, 0):
        yield _Candidate(rule.kind, start, value, rule, is_placed)


def _values(pattern: BytePattern, text: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
    for match in pattern.finditer(text):
        start, end = match.span(match.lastindex or 0)
        if text[start - 1 : start] in _QUOTES or text[end : end + 1] == b"@":
            yield offset + start, text[start:end]
            continue
        # Outside quotes, a value ends where the sentence does, or the next setting begins.
        value, *others = _NEXT_SETTING.split(text[start:end])
        yield offset + start, value.rstrip(_PUNCTUATION)
        position = offset + start + len(value) + 1
        for other in others:
            yield from _values(pattern, other, position)
            position += len(other) + 1


def find_hits(text: bytes, user_rules: UserRules | None = None) -> Iterator[Hit]:
    """The secrets that are worth an alarm. Text that two rules match counts once."""
    taken = bytearray()
    for each in _candidates(text, user_rules):
        taken = taken or bytearray(len(text))
        start, end = each.start, each.start + len(each.value)
        if taken.find(1, start, end) < 0 and each.is_real(text):
            taken[start:end] = b"\1" * len(each.value)
            yield Hit(each.kind, each.value)


def spans_to_mask(text: bytes, user_rules: UserRules | None = None) -> Iterator[tuple[int, int]]:
    """Where the secrets are, doubtful ones included."""
    for each in _candidates(text, user_rules):
        if each.rule and (not each.value or plausible.is_reference(each.value)):
            continue
        if (each.rule and each.rule.masks_doubtful) or each.is_real(text):
            yield each.start, each.start + len(each.value)
