"""Applies the rules of a user's own file, as gitleaks would to a text with no path."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from cursorkit.secrets.patterns import ByteMatch, PatternSet, compile_bytes, literal

_LONGEST_LINE = 4096  # to either side of a match, so that a huge line is not read for each one
_ESCAPED_IN_JSON = re.compile(rb'[^ -~]|["\\\\]')
_compiled = lru_cache(maxsize=4096)(compile_bytes)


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
            answers.append(any(_compiled(each).search(shown) for each in self.patterns))
        if self.stop_words:
            answers.append(any(word in secret.lower() for word in self.stop_words))
        return any(answers) and (all(answers) or not self.needs_all)


@dataclass(frozen=True)
class UserRule:
    kind: str
    pattern: str
    loose_pattern: str
    """Without anchors and word boundaries, which mean nothing in a row that is not parsed yet."""
    keywords: tuple[bytes, ...]
    group: int
    """That of the secret. With 0 it is the first that holds anything, or else the whole match."""
    entropy: float
    allowlists: tuple[Allowlist, ...]

    @property
    def cue(self) -> str:
        words = "|".join(map(literal, self.keywords))
        return f"(?i:{words})" if words else self.loose_pattern

    def find(self, text: bytes) -> Iterator[tuple[int, int]]:
        pattern = _compiled(self.pattern)
        groups = [self.group] if self.group else [*range(1, pattern.groups + 1), 0]
        for match in pattern.finditer(text):
            start, end = next((s for s in map(match.span, groups) if s[0] < s[1]), (0, 0))
            secret = text[start:end]
            if not secret or (self.entropy and _entropy(secret) <= self.entropy):
                continue
            if not any(each.allows(text, match, secret) for each in self.allowlists):
                yield start, end


class UserRules:
    """It can be pickled, for the processes that share a scan."""

    def __init__(self, rules: list[UserRule]) -> None:
        self.rules = rules

    def __reduce__(self) -> tuple[Any, ...]:
        return UserRules, (self.rules,)

    @cached_property
    def _cues(self) -> PatternSet:
        return PatternSet(rule.cue for rule in self.rules)

    def _cued(self, text: bytes) -> Iterator[UserRule]:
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
        return any(_compiled(rule.loose_pattern).search(data) for rule in self._cued(data))

    def find(self, text: bytes) -> Iterator[tuple[str, int, int]]:
        """The kind, start and end of each secret."""
        return ((rule.kind, *span) for rule in self._cued(text) for span in rule.find(text))


def _line(text: bytes, match: ByteMatch) -> bytes:
    start, end = match.span()
    before = text[max(0, start - _LONGEST_LINE) : start].rpartition(b"\n")[2]
    after = text[end - 1 : end + _LONGEST_LINE].partition(b"\n")[0]
    return before + text[start : end - 1] + after


def _entropy(value: bytes) -> float:
    """Shannon's, in bits a byte."""
    shares = (times / len(value) for times in Counter(value).values())
    return -sum(share * math.log2(share) for share in shares)
