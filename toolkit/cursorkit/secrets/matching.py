"""Applies the built-in rules and the user's rules to one piece of text."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from cursorkit.secrets.rules import (
    ByteMatch,
    PatternSet,
    Rule,
    compiled,
    rule_book,
)

_LONGEST_LINE = 4096  # to either side of a match, so that a huge line is not read for each one
_ESCAPED_IN_JSON = re.compile(rb'[^ -~]|["\\\\]')


@dataclass(frozen=True)
class Allowlist:
    patterns: tuple[str, ...]
    target: str
    """What the patterns are shown: the `secret`, the whole `match` or its `line`."""
    stop_words: tuple[bytes, ...]
    needs_all: bool

    def allows(self, text: bytes, match: ByteMatch, secret: bytes) -> bool:
        answers = []
        if self.patterns:
            shown = {"secret": secret, "match": match.group()}.get(self.target) or _line(
                text, match
            )
            answers.append(any(compiled(each).search(shown) for each in self.patterns))
        if self.stop_words:
            answers.append(any(word in secret.lower() for word in self.stop_words))
        return any(answers) and (all(answers) or not self.needs_all)


@dataclass(frozen=True)
class UserRule(Rule):
    """A rule of a user's gitleaks configuration, applied as gitleaks does."""

    loose_pattern: str
    """Without anchors and word boundaries, which mean nothing in a row that is not parsed yet."""
    keywords: tuple[bytes, ...]
    group: int
    """That of the secret. With 0 it is the first that holds anything, or else the whole match."""
    entropy: float
    allowlists: tuple[Allowlist, ...]

    def values(self, text: bytes) -> Iterator[tuple[int, bytes]]:
        pattern = compiled(self.pattern)
        groups = [self.group] if self.group else [*range(1, pattern.groups + 1), 0]
        for match in pattern.finditer(text):
            start, end = next((s for s in map(match.span, groups) if s[0] < s[1]), (0, 0))
            secret = text[start:end]
            if not secret or (self.entropy and _entropy(secret) <= self.entropy):
                continue
            if not any(each.allows(text, match, secret) for each in self.allowlists):
                yield start, secret


class UserRules:
    """It can be pickled, for the processes that share a scan."""

    def __init__(self, rules: list[UserRule]) -> None:
        self.rules = rules

    def __reduce__(self) -> tuple[Any, ...]:
        return UserRules, (self.rules,)

    @cached_property
    def _cues(self) -> PatternSet:
        return PatternSet(rule.cue for rule in self.rules)

    def cued(self, text: bytes) -> Iterator[UserRule]:
        return (self.rules[number] for number in self._cues.matching(text))

    @cached_property
    def _has_plain_keywords(self) -> bool:
        return all(
            rule.keywords and not _ESCAPED_IN_JSON.search(b"".join(rule.keywords))
            for rule in self.rules
        )

    def lacks_keywords(self, data: bytes) -> bool:
        """Whether no rule can match in this JSON, however it is unescaped."""
        return self._has_plain_keywords and not self._cues.matching(data)

    def may_match(self, data: bytes) -> bool:
        return any(compiled(rule.loose_pattern).search(data) for rule in self.cued(data))


def _line(text: bytes, match: ByteMatch) -> bytes:
    start, end = match.span()
    before = text[max(0, start - _LONGEST_LINE) : start].rpartition(b"\n")[2]
    after = text[end - 1 : end + _LONGEST_LINE].partition(b"\n")[0]
    return before + text[start : end - 1] + after


def _entropy(value: bytes) -> float:
    """Shannon's, in bits a byte."""
    shares = (times / len(value) for times in Counter(value).values())
    return -sum(share * math.log2(share) for share in shares)


_FINGERPRINT_DIGITS = 12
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
    """A value that a rule has matched, and that may or may not be a real secret."""

    rule: Rule
    start: int
    value: bytes


@cache
def _cues() -> PatternSet:
    book = rule_book()
    marked, placed = ([rule.cue for rule in rules] for rules in (book.marked, book.placed))
    return PatternSet([*marked, book.any_token, *placed])


@cache
def _token_cues() -> PatternSet:
    return PatternSet(rule.cue for rule in rule_book().tokens)


def _candidates(text: bytes, user_rules: UserRules | None) -> Iterator[_Candidate]:
    book, numbers = rule_book(), _cues().matching(text)
    tokens = len(book.marked)
    for number in numbers:
        if number < tokens:
            yield from _matches(book.marked[number], text)
        elif number == tokens:
            yield from _token_matches(text)
    if user_rules:
        for rule in user_rules.cued(text):
            yield from _matches(rule, text)
    for number in numbers:
        if number > tokens:
            yield from _matches(book.placed[number - tokens - 1], text)


def _token_matches(text: bytes) -> list[_Candidate]:
    """From left to right, since a long random token may hold another kind's prefix by chance."""
    rules = rule_book().tokens
    found = (each for n in _token_cues().matching(text) for each in _matches(rules[n], text))
    return sorted(found, key=lambda each: each.start)


def _matches(rule: Rule, text: bytes) -> Iterator[_Candidate]:
    return (_Candidate(rule, start, value) for start, value in rule.values(text))


def find_hits(text: bytes, user_rules: UserRules | None = None) -> Iterator[Hit]:
    """Yields the secrets in a text that are worth an alarm. What two rules match counts once."""
    taken = bytearray()
    for rule, start, value in _candidates(text, user_rules):
        taken = taken or bytearray(len(text))
        end = start + len(value)
        if taken.find(1, start, end) < 0 and rule.is_real(text, start, value):
            taken[start:end] = b"\1" * len(value)
            yield Hit(rule.kind, value)


def spans_to_mask(text: bytes, user_rules: UserRules | None = None) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each secret in a text, doubtful ones included."""
    for rule, start, value in _candidates(text, user_rules):
        if rule.is_masked(text, start, value):
            yield start, start + len(value)
