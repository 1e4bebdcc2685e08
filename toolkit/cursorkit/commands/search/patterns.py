r"""Defines what is searched for, and rules stored values out from their raw bytes.

The literal is cut at every character that JSON has a short escape for. What remains is stored as
it is read, at any depth of JSON inside JSON, with three exceptions. Each has its own check:

- Any character may be written `\uXXXX`, even one of an inner escape. A value passes if it has
  such an escape for a character that could be part of the match or of another escape.
- A few characters fold to ASCII, as `ß` does to `ss`. They are replaced by that ASCII before
  the literal is looked for again.
- Other letters have case, and accents may be composed or not. They are looked for among the
  value's non-ASCII characters, folded and decomposed.
"""

import re
import string
import unicodedata
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from cursorkit.errors import UsageError
from cursorkit.limits import MAX_NESTING
from cursorkit.text.bytesearch import contains, translate
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import folded, pointing_at

# Every character that folds to any ASCII, and the dotless i, which `re` takes for an `i`.
FOLDS_TO_ASCII = "ßİıŉſ\u037eẚẞ\u1fef\u212aﬀﬁﬂﬃﬄﬅﬆ"

_ASCII_BYTES = bytes(range(128))
_LOWER = bytes(range(256)).lower()
_ESCAPE = re.compile(rb"\\u([0-9a-f]{4})")
_ESCAPE_PARTS = frozenset("\\u" + string.hexdigits)
_ASCII_RUN = re.compile(r"[ !#-.0-\[\]-~]+")  # printable, less the quote and both slashes
_WIDE_RUN = re.compile("[^\x00-\x7f\ud800-\udfff\ufffd]+")
_MOST_RUNS = 3


def _decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold())


def _as_ascii(character: str) -> bytes:
    return b"i" if character == "ı" else folded(character).encode("ascii", "ignore")


def _wide_runs(text: str) -> list[str]:
    """Combining marks can change places, so each stands alone. One of them folds to iota."""
    marks = {each for each in text if unicodedata.combining(each) or each == "ι"}
    unmarked = text.translate(dict.fromkeys(map(ord, marks), " "))
    return [*_WIDE_RUN.findall(unmarked), *sorted(marks)]


class _Literal:
    def __init__(self, text: str, skips_names: bool) -> None:
        runs = sorted(_ASCII_RUN.findall(folded(text)), key=len, reverse=True)[:_MOST_RUNS]
        self.ascii = [run.encode() for run in runs]
        self.wide = _wide_runs(_decomposed(text))
        letters = set(b"".join(self.ascii))
        self._stand_ins = {
            each.encode(): _as_ascii(each)
            for each in FOLDS_TO_ASCII
            if not letters.isdisjoint(_as_ascii(each))
        }
        # The longest piece that no stand-in can be part of. It rules out most values in one pass.
        steady = b"\0".join(self.ascii)
        for letter in b"".join(self._stand_ins.values()):
            steady = steady.replace(bytes([letter]), b"\0")
        self._steady = max(steady.split(b"\0"), key=len)
        # A string that a colon follows is a member's name, which is never searched.
        is_word = skips_names and re.fullmatch(r"\w+", text, re.ASCII)
        self._in_a_value = re.compile(self.ascii[0] + rb'(?!\w*+":)') if is_word else None

    def may_be_in(self, lowered: bytes) -> bool:
        if self._steady and not contains(lowered, self._steady):
            return False
        is_ascii = lowered.isascii()
        if (is_ascii and self.wide) or not self._has_ascii_runs(lowered, is_ascii):
            return False
        if not self.wide:
            return True
        others = _decomposed(lowered.translate(None, _ASCII_BYTES).decode("utf-8", "replace"))
        return all(run in others for run in self.wide)

    def _has_ascii_runs(self, lowered: bytes, is_ascii: bool) -> bool:
        missing = [run for run in self.ascii if not contains(lowered, run)]
        if self._in_a_value and not missing and not self._in_a_value.search(lowered):
            missing = self.ascii
        if not missing or is_ascii:
            return not missing
        for stand_in, letters in self._stand_ins.items():
            if contains(lowered, stand_in):
                lowered = lowered.replace(stand_in, letters)
        if self._in_a_value:
            return contains(lowered, missing[0]) and self._in_a_value.search(lowered) is not None
        return all(contains(lowered, run) for run in missing)

    def may_hold(self, character: str) -> bool:
        """Whether the character can be one of those that the checks above look for."""
        if not set(_as_ascii(character)).isdisjoint(b"".join(self.ascii)):
            return True
        is_half = "\ud800" <= character <= "\udfff"
        return any(is_half or set(run) & set(_decomposed(character)) for run in self.wide)


class Prefilter:
    def __init__(self, required: Sequence[str], *, is_json: bool = False) -> None:
        """`required` are literals of which a match holds at least one."""
        self._literals = [_Literal(text, is_json) for text in required]
        self._escapes: dict[bytes, bool] = {}
        self.is_useful = bool(required) and all(each.ascii or each.wide for each in self._literals)

    def passes(self, raw: bytes) -> bool:
        if not self.is_useful:
            return True
        lowered = translate(raw, _LOWER)
        for literal in self._literals:
            if literal.may_be_in(lowered):
                return True
        if not contains(raw, b"\\u"):
            return False
        return any(self._escape_matters(match[1]) for match in _ESCAPE.finditer(lowered))

    def _escape_matters(self, digits: bytes) -> bool:
        if digits not in self._escapes:
            character = chr(int(digits, 16))
            self._escapes[digits] = character in _ESCAPE_PARTS or any(
                literal.may_hold(character) for literal in self._literals
            )
        return self._escapes[digits]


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
