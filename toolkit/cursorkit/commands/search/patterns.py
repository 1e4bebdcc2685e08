"""What is searched for: where it is in a text, and which literals any match must hold."""

import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from cursorkit.commands.search.prefilter import Prefilter
from cursorkit.errors import UsageError
from cursorkit.limits import MAX_NESTING
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import folded, pointing_at

Span = tuple[int, int]

_FIRST_WINDOW, _WINDOW = 256, 8192
_SPREAD = 4  # at most this many characters fold to one
_TOKEN = re.compile(
    r"\\(?:x..|u.{4}|U.{8}|N\{.*?\}|\d+|.)|\[\^?+\]?+(?:\\.|[^\]\\])*\]|"
    r"\(\?(?:P<\w+>|[ims-]*:|<?[=!])?|\{\d*,?\d*\}|.",
    re.DOTALL,
)
_ASCII = re.compile(r"[\x00-\x7f]")


def _row_test(required: Sequence[str]) -> Callable[[bytes], bool] | None:
    """What the raw bytes of a message's row must pass. None if any row may hold a match."""
    prefilter = Prefilter(required, is_json=True)
    return prefilter.passes if prefilter.is_useful else None


class Literal:
    """Text, in any letter case and however its accents are composed."""

    def __init__(self, text: str) -> None:
        self._folded = folded(text)
        self._prefilter = Prefilter([text])
        self.required = [text]
        """Every match holds one of these. Empty if nothing is known."""
        self.row_test = _row_test(self.required)

    def find(self, text: str) -> Span | None:
        """A window at a time, since folding is slow and takes many times a text's memory."""
        start, size = 0, min(_FIRST_WINDOW, _WINDOW)  # a common word is found early
        if len(text) <= size or text.isascii():
            return self._find_within(text)
        while start < len(text):
            following = _next_cut(text, start + size)
            window = text[start : _next_cut(text, following + _SPREAD * len(self._folded))]
            if self._prefilter.passes(to_bytes(window)) and (span := self._find_within(window)):
                return start + span[0], start + span[1]
            start, size = following, min(2 * size, _WINDOW)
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
        tokens = _TOKEN.findall(text.removeprefix("(?i)"))
        # Comments, flags and conditions change how the rest is read.
        is_plain = "(?" not in tokens and text.count("(") < MAX_NESTING
        self.required = _required_in(iter(tokens)) if is_plain else []
        self.row_test = _row_test(self.required)

    def find(self, text: str) -> Span | None:
        match = self._compiled.search(text)
        return match.span() if match else None


Pattern = Literal | Regex


def compile_pattern(text: str, *, regex: bool = False) -> Pattern:
    if not text:
        raise UsageError("The text to search for is empty. `cursorkit chats` lists every chat.")
    return Regex(text) if regex else Literal(text)


def compile_patterns(texts: Sequence[str], *, regex: bool = False) -> list[Pattern]:
    return [compile_pattern(text, regex=regex) for text in texts or [""]]


def _bad_regex(cause: str, text: str, index: int) -> UsageError:
    return UsageError(
        f"The regular expression is not valid: {cause}.\n{pointing_at(text, index)}\n"
        "Correct it, or leave out --regex to search for the text as it is."
    )


def _required_in(tokens: Iterator[str]) -> list[str]:
    """Reads to the end of a group. Each of its branches gives its longest literals."""
    branches: list[list[str | list[str]]] = [[]]
    for token in tokens:
        items = branches[-1]
        if token == ")":
            break
        if token == "|":
            branches.append([])
        elif token[0] == "(":
            inner = _required_in(tokens)
            items.append([] if token.endswith(("=", "!")) else inner)
        elif re.match(r"\{0*[1-9]", token):
            items.append([])
        elif token[0] in "*?{":  # what came before may be absent
            items[-1:] = [[]]
        elif token[0] == "\\":
            items.append([] if token[1].isalnum() else token[1])
        else:  # `re` takes the two Turkish letters for an `i`, and case folding does not
            items.append([] if token[0] in "[.^$+İı" else token)
    found = list(map(_longest, branches))
    return [text for texts in found for text in texts] if all(found) else []


def _longest(items: list[str | list[str]]) -> list[str]:
    """An item is a character, or the literals of which a group holds one."""
    choices: list[list[str]] = [[]]
    for is_run, group in groupby(items, lambda item: isinstance(item, str)):
        members = list(group)
        choices += [["".join(map(str, members))]] if is_run else map(list, members)
    return max(choices, key=lambda texts: min(map(len, texts), default=0))
