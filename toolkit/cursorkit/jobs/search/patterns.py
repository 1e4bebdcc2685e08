"""What is searched for: where it is in a text, and which literals any match must hold."""

import importlib
import re
import warnings
from bisect import bisect_left, bisect_right
from typing import Any

from cursorkit.errors import UsageError
from cursorkit.jobs.search.prefilter import Prefilter
from cursorkit.jsontext import to_bytes
from cursorkit.wording import folded, pointing_at

Span = tuple[int, int]

_WINDOW = 8192
_SPREAD = 4  # at most this many characters fold to one
_ASCII = re.compile(r"[\x00-\x7f]")


class Literal:
    """Text, in any letter case and however its accents are composed."""

    def __init__(self, text: str) -> None:
        self._folded = folded(text)
        self._prefilter = Prefilter([text])
        self.required = [text]
        """Every match holds one of these. Empty if nothing is known."""

    def find(self, text: str) -> Span | None:
        """A window at a time, since folding is slow and takes many times a text's memory."""
        if len(text) <= _WINDOW or text.isascii():
            return self._find_within(text)
        start = 0
        while start < len(text):
            following = _next_cut(text, start + _WINDOW)
            window = text[start : _next_cut(text, following + _SPREAD * len(self._folded))]
            if self._prefilter.passes(to_bytes(window)) and (span := self._find_within(window)):
                return start + span[0], start + span[1]
            start = following
        return None

    def _find_within(self, text: str) -> Span | None:
        searched = folded(text)
        start = searched.find(self._folded)
        if start < 0:
            return None
        end = start + len(self._folded)
        if text.isascii():
            return start, end
        # Folding changes lengths, though never across a line break.
        line_start = searched.rfind("\n", 0, start) + 1
        offset = len(text) - len(text.split("\n", searched.count("\n", 0, start))[-1])
        places = range(offset, min(len(text), offset + _SPREAD * (end - line_start + 2)) + 1)

        def folded_place(place: int) -> int:
            return line_start + len(folded(text[offset:place]))

        first = bisect_right(places, start, key=folded_place) - 1
        reached = folded_place(places[bisect_left(places, end, key=folded_place)])
        return places[first], places[bisect_right(places, reached, key=folded_place) - 1]


def _next_cut(text: str, index: int) -> int:
    """An ASCII character never combines with the one before it."""
    found = _ASCII.search(text, index)
    return found.start() if found else len(text)


class Regex:
    """A Python regular expression that ignores case, with `^` and `$` matching at each line."""

    def __init__(self, text: str) -> None:
        flags = re.IGNORECASE | re.MULTILINE
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about what later Pythons may read differently
            try:
                self._compiled = re.compile(text, flags)
            except re.error as error:
                raise _bad_regex(error.msg, text, error.pos or 0) from None
            except (OverflowError, RecursionError, ValueError) as error:
                raise _bad_regex(str(error), text, 0) from None
            self.required = _required_by(text, flags)

    def find(self, text: str) -> Span | None:
        match = self._compiled.search(text)
        return match.span() if match else None


Pattern = Literal | Regex


def compile_pattern(text: str, *, regex: bool = False) -> Pattern:
    if not text:
        raise UsageError("The text to search for is empty. `cursorkit chats` lists every chat.")
    return Regex(text) if regex else Literal(text)


def _bad_regex(cause: str, text: str, index: int) -> UsageError:
    return UsageError(
        f"The regular expression is not valid: {cause}.\n{pointing_at(text, index)}\n"
        "Correct it, or leave out --regex to search for the text as it is."
    )


def _required_by(text: str, flags: int) -> list[str]:
    # Only a private module gives the syntax tree. If it changes, search is slower and still right.
    try:
        return _required_in(importlib.import_module("re._parser").parse(text, flags))
    except (ImportError, AttributeError, TypeError, ValueError, IndexError, RecursionError):
        return []


def _required_in(sequence: Any) -> list[str]:
    """Each item of a sequence must match, so take the item whose literals are longest."""
    choices: list[list[str]] = []
    run = ""
    for operation, argument in sequence:
        # `re` takes these two for an `i`, and case folding does not.
        if operation.name == "LITERAL" and chr(argument) not in "İı":
            run += chr(argument)
            continue
        choices.append([run])
        run = ""
        if operation.name == "SUBPATTERN":
            choices.append(_required_in(argument[3]))
        elif operation.name.endswith("_REPEAT") and argument[0] > 0:
            choices.append(_required_in(argument[2]))
        elif operation.name == "BRANCH":
            branches = [_required_in(branch) for branch in argument[1]]
            choices.append([text for each in branches for text in each] if all(branches) else [])
    best = max([*choices, [run]], key=lambda texts: min(map(len, texts), default=0))
    return best if all(best) else []
