"""Applies the built-in rules and the user's rules to one piece of text."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.secrets.fingerprints import fingerprint_of
from cursorkit.secrets.literals import key_lines
from cursorkit.secrets.rules import (
    ByteMatch,
    PatternSet,
    Rule,
    compiled,
    rule_book,
)

# The bytes to take on either side of a match, so that a huge line is not read for every match.
_MAX_LINE_CONTEXT = 4096
_STAND_IN = b"q7Zr2Lx9Vb4Nm1Kd8Tw3Hs6Yc5Jf0Ge7Pa2Ru9Wo"  # what any rule takes for a real value
_ESCAPED_IN_JSON = re.compile(rb'[^ -~]|["\\\\]')


@dataclass(frozen=True)
class Allowlist:
    """Exempts some of a user rule's matches, as an allowlist in a gitleaks configuration does."""

    patterns: tuple[str, ...]
    target: str
    """The text that the patterns are tried on: the `secret`, the whole `match` or its `line`."""
    stop_words: tuple[bytes, ...]
    """Lower-case words that exempt a secret which contains one of them."""
    needs_all: bool
    """True if the patterns and the stop words, where both are given, must both apply."""

    def allows(self, text: bytes, match: ByteMatch, secret: bytes) -> bool:
        """Returns True if this allowlist exempts a match from being reported."""
        conditions_met = []
        if self.patterns:
            subject = {"secret": secret, "match": match.group()}.get(self.target)
            if not subject:
                subject = _line_around(text, match)
            has_match = any(compiled(pattern).search(subject) for pattern in self.patterns)
            conditions_met.append(has_match)
        if self.stop_words:
            has_stop_word = any(word in secret.lower() for word in self.stop_words)
            conditions_met.append(has_stop_word)
        if self.needs_all:
            return bool(conditions_met) and all(conditions_met)
        return any(conditions_met)


@dataclass(frozen=True)
class UserRule(Rule):
    """Applies one rule of a user's gitleaks configuration, in the way that gitleaks does."""

    loose_pattern: str
    """The pattern without anchors and word boundaries, which mean nothing in an unparsed row."""
    keywords: tuple[bytes, ...]
    group: int
    """The group that holds the secret. 0 means the first non-empty one, or else the whole match."""
    entropy: float
    """The entropy, in bits a byte, that a secret must exceed. 0 sets no limit."""
    allowlists: tuple[Allowlist, ...]

    def values(self, text: bytes) -> Iterator[tuple[int, bytes]]:
        """Yields each secret that this rule of the user's finds in a text."""
        pattern = compiled(self.pattern)
        groups = [self.group] if self.group else [*range(1, pattern.groups + 1), 0]
        for match in pattern.finditer(text):
            start, end = _first_nonempty_span(match, groups)
            secret = text[start:end]
            if not secret or (self.entropy and _entropy(secret) <= self.entropy):
                continue
            if not any(allowlist.allows(text, match, secret) for allowlist in self.allowlists):
                yield start, secret


class UserRules:
    """Holds a user's gitleaks rules, and picks the ones worth trying on a text.

    It can be pickled, for the processes that share a scan.
    """

    def __init__(self, rules: list[UserRule]) -> None:
        self.rules = rules

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserRules) and self.rules == other.rules

    def __hash__(self) -> int:
        return hash(tuple(self.rules))

    def __reduce__(self) -> tuple[Any, ...]:
        """Tells pickle to send only the rules to a helper process, which compiles them again."""
        return UserRules, (self.rules,)

    @cached_property
    def _cues(self) -> PatternSet:
        """Compiles the rules' cues, the cheap patterns that are tried first, into one set."""
        return PatternSet(rule.cue for rule in self.rules)

    def cued(self, text: bytes) -> Iterator[UserRule]:
        """Yields the rules worth trying on a text, because their cheap cue pattern occurs in it."""
        return (self.rules[index] for index in self._cues.matching(text))

    @cached_property
    def _has_plain_keywords(self) -> bool:
        """Returns True if every rule has keywords, and JSON needs no escape to spell them."""
        return all(
            rule.keywords and not _ESCAPED_IN_JSON.search(b"".join(rule.keywords))
            for rule in self.rules
        )

    def cannot_match_json(self, data: bytes) -> bool:
        """Returns True if raw JSON lacks every rule's keywords, however it is later unescaped."""
        return self._has_plain_keywords and not self._cues.matching(data)

    def may_match(self, data: bytes) -> bool:
        """Returns True if some rule matches raw data once the rule's anchors are ignored."""
        return any(compiled(rule.loose_pattern).search(data) for rule in self.cued(data))


def _first_nonempty_span(match: ByteMatch, groups: list[int]) -> tuple[int, int]:
    """Returns the span of the first of these groups that matched any text, or (0, 0)."""
    for group in groups:
        start, end = match.span(group)
        if start < end:
            return start, end
    return 0, 0


def _line_around(text: bytes, match: ByteMatch) -> bytes:
    """Returns the line or lines that a match lies in, cut to a limited length on either side."""
    start, end = match.span()
    before = text[max(0, start - _MAX_LINE_CONTEXT) : start].rpartition(b"\n")[2]
    after = text[end - 1 : end + _MAX_LINE_CONTEXT].partition(b"\n")[0]
    return before + text[start : end - 1] + after


def _entropy(value: bytes) -> float:
    """Returns the Shannon entropy of a value, in bits a byte."""
    frequencies = (occurrences / len(value) for occurrences in Counter(value).values())
    return -sum(frequency * math.log2(frequency) for frequency in frequencies)


class Hit(NamedTuple):
    """Holds one secret that was found, and the kind of secret that it is."""

    kind: str
    value: bytes

    @property
    def identity(self) -> bytes:
        """Returns what is the same in each occurrence of the secret, however a key is wrapped."""
        return b"".join(key_lines(self.value)) or self.value

    @property
    def fingerprint(self) -> str:
        """Returns a short hash that names the secret in output."""
        return fingerprint_of(self.value)


class _Candidate(NamedTuple):
    """Holds a value that a rule has matched, and that may or may not be a real secret."""

    rule: Rule
    start: int
    value: bytes


@cache
def _built_in_cues() -> PatternSet:
    """Compiles the built-in rules' cues into one set, to learn which rules to try on a text.

    The set has the cue of each `marked` rule, then one cue for all tokens, then the cue of each
    `placed` rule.
    """
    book = rule_book()
    marked_cues = [rule.cue for rule in book.marked]
    placed_cues = [rule.cue for rule in book.placed]
    return PatternSet([*marked_cues, book.any_token, *placed_cues])


@cache
def _token_cues() -> PatternSet:
    """Compiles the cues of the token rules into one set, to tell which tokens a text has."""
    return PatternSet(rule.cue for rule in rule_book().tokens)


def _all_candidates(text: bytes, user_rules: UserRules | None) -> Iterator[_Candidate]:
    """Yields every value that a rule matches in a text, in the rules' order of precedence.

    That order is: `marked` rules, tokens, the user's rules, `placed` rules.
    """
    book = rule_book()
    cue_indexes = _built_in_cues().matching(text)
    token_cue_index = len(book.marked)
    for index in cue_indexes:
        if index < token_cue_index:
            yield from _candidates_of_rule(book.marked[index], text)
        elif index == token_cue_index:
            yield from _token_candidates(text)
    if user_rules:
        for rule in user_rules.cued(text):
            yield from _candidates_of_rule(rule, text)
    for index in cue_indexes:
        if index > token_cue_index:
            yield from _candidates_of_rule(book.placed[index - token_cue_index - 1], text)


def _token_candidates(text: bytes) -> list[_Candidate]:
    """Returns the values that the token rules match in a text, from left to right.

    The order matters, since a long random token may hold another kind's prefix by chance.
    """
    rules = rule_book().tokens
    candidates: list[_Candidate] = []
    for index in _token_cues().matching(text):
        candidates += _candidates_of_rule(rules[index], text)
    return sorted(candidates, key=lambda candidate: candidate.start)


def _candidates_of_rule(rule: Rule, text: bytes) -> Iterator[_Candidate]:
    """Yields the values that one rule matches in a text."""
    return (_Candidate(rule, start, value) for start, value in rule.values(text))


def find_hits(text: bytes, user_rules: UserRules | None = None) -> Iterator[Hit]:
    """Yields the secrets in a text that are worth an alarm. What two rules match counts once."""
    reported = bytearray()  # 1 for each byte of the text that is part of an earlier hit
    for rule, start, value in _all_candidates(text, user_rules):
        if not reported:  # allocated late, since most texts have no candidate
            reported = bytearray(len(text))
        end = start + len(value)
        overlaps_earlier_hit = reported.find(1, start, end) >= 0
        if not overlaps_earlier_hit and rule.is_real(text, start, value):
            reported[start:end] = b"\1" * len(value)
            yield Hit(rule.kind, value)


def spans_to_mask(text: bytes, user_rules: UserRules | None = None) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each secret in a text, doubtful ones included."""
    for rule, start, value in _all_candidates(text, user_rules):
        if rule.is_masked(text, start, value):
            yield start, start + len(value)


def has_marker_for_a_secret(text: bytes) -> bool:
    """Returns True if the marker that masking writes stands where a rule expects a secret."""
    filled_in = text.replace(HIDDEN.encode(), _STAND_IN)
    return any(_STAND_IN in hit.value for hit in find_hits(filled_in))
