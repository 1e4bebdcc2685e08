"""Finds a word as it may really be spelled: one letter more, fewer, different, or two swapped."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from cursorkit.commands.search.patterns import Prefilter, Span
from cursorkit.secrets.rules import compiled

_SHORTEST_WORD = 4  # a shorter word is near too many others
_LONGEST_WORD = 30
_ANY_LETTER = None


def may_be_misspelled(text: str) -> bool:
    """Returns True for a plain word, of a length at which a near spelling says something."""
    return text.isalpha() and _SHORTEST_WORD <= len(text) <= _LONGEST_WORD


def _variants(word: str) -> Iterator[list[str | None]]:
    """Yields each way to make one slip in a word, as its letters. None stands for any letter."""
    letters: list[str | None] = list(word)
    for index in range(len(letters) + 1):
        before, after = letters[:index], letters[index:]
        yield [*before, _ANY_LETTER, *after]
        if after:
            yield [*before, _ANY_LETTER, *after[1:]]
        if after and len(word) > _SHORTEST_WORD:
            yield [*before, *after[1:]]
        if len(after) > 1:
            yield [*before, after[1], after[0], *after[2:]]


def _alternatives(word: str, any_letter: str) -> str:
    """Returns a regular expression for a word's variants, given one for any letter."""
    variants = ("".join(letter or any_letter for letter in each) for each in _variants(word))
    return "|".join(dict.fromkeys(variants))


@lru_cache
def _raw_pattern(word: str) -> str:
    """Returns a pattern for an ASCII word's variants in raw JSON, where `\\n` may precede it."""
    any_letter = r"(?:[a-z]|[\x80-\xff]+|\\+u[0-9a-f]{4})"
    before = r"(?:^|[^a-z]|\\[nrt]|\\u[0-9a-f]{4})"
    return f"(?i){before}(?:{_alternatives(word, any_letter)})(?:[^a-z]|$)"


def _may_hold(word: str, prefilter: Prefilter, raw: bytes) -> bool:
    """Returns False if a row's bytes hold no variant of a word."""
    if not prefilter.passes(raw):
        return False
    return not word.isascii() or compiled(_raw_pattern(word), capture=False).search(raw) is not None


class NearSpelling:
    """Finds the whole words that differ from a given one by a single slip."""

    def __init__(self, text: str) -> None:
        word = text.lower()
        letter = r"[^\W\d_]"
        pattern = f"(?<!{letter})(?:{_alternatives(word, letter)})(?!{letter})"
        self._compiled = re.compile(pattern, re.IGNORECASE)
        middle = len(word) // 2
        self.required = [word[:middle], word[middle + 1 :]]
        """The two halves without the letter between them. One slip leaves one of them whole."""
        self.row_test: Callable[[bytes], bool] | None = partial(
            _may_hold, word, Prefilter(self.required)
        )

    def find(self, text: str) -> Span | None:
        """Returns the span of the first near spelling in a text, or None."""
        match = self._compiled.search(text)
        return match.span() if match else None
