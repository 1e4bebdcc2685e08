r"""Defines what is searched for, and rules stored values out from their raw bytes.

To rule a value out, a `Prefilter` cuts the literal at every character that JSON has a short escape
for. The pieces are stored just as they are read, at any depth of JSON inside JSON, with three
exceptions. Each exception has its own check:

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
from typing import Protocol

from cursorkit.errors import UsageError
from cursorkit.limits import MAX_NESTING
from cursorkit.text.bytesearch import contains, translate
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import folded, pointing_at

Span = tuple[int, int]
"""The start and the end of a match in a text."""

# Every character that folds to any ASCII, and the dotless i, which `re` takes for an `i`.
FOLDS_TO_ASCII = "ßİıŉſ\u037eẚẞ\u1fef\u212aﬀﬁﬂﬃﬄﬅﬆ"

_ASCII_BYTES = bytes(range(128))
_TO_LOWER = bytes(range(256)).lower()
_UNICODE_ESCAPE = re.compile(rb"\\u([0-9a-f]{4})")
_ESCAPE_CHARACTERS = frozenset("\\u" + string.hexdigits)
_ASCII_RUN = re.compile(r"[ !#-.0-\[\]-~]+")  # printable, less the quote and both slashes
_NON_ASCII_RUN = re.compile("[^\x00-\x7f\ud800-\udfff\ufffd]+")
_MAX_ASCII_RUNS = 3  # only a literal's longest runs of ASCII are looked for

# A long text is folded and searched in windows, which double from the first size to the largest.
_FIRST_WINDOW = 256
_MAX_WINDOW = 8192
_MAX_FOLD_RATIO = 4  # at most this many characters fold to one
# One token of a regular expression: an escape, a class, a group's start, a count or a character.
_REGEX_TOKEN = re.compile(
    r"\\(?:x..|u.{4}|U.{8}|N\{.*?\}|\d+|.)|\[\^?+\]?+(?:\\.|[^\]\\])*\]|"
    r"\(\?(?:P<\w+>|[ims-]*:|<?[=!])?|\{\d*,?\d*\}|.",
    re.DOTALL,
)
_ASCII_CHARACTER = re.compile(r"[\x00-\x7f]")


def _decomposed(text: str) -> str:
    """Returns a text with its case folded and its accents split from their letters."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold())


def _as_ascii(character: str) -> bytes:
    """Returns the ASCII that a character folds to, which is empty for most non-ASCII ones."""
    return b"i" if character == "ı" else folded(character).encode("ascii", "ignore")


def _non_ascii_runs(text: str) -> list[str]:
    """Returns the runs of non-ASCII characters in a text, and each combining mark on its own.

    Combining marks can change places. Iota counts as a mark, because one of them folds to it.
    """
    marks = {
        character for character in text if unicodedata.combining(character) or character == "ι"
    }
    unmarked = text.translate(dict.fromkeys(map(ord, marks), " "))
    return [*_NON_ASCII_RUN.findall(unmarked), *sorted(marks)]


class _LiteralFilter:
    """Tests whether the raw bytes of a stored value may hold one literal text."""

    def __init__(self, text: str, skips_member_names: bool) -> None:
        longest_first = sorted(_ASCII_RUN.findall(folded(text)), key=len, reverse=True)
        self.ascii_runs = [run.encode() for run in longest_first[:_MAX_ASCII_RUNS]]
        self.non_ascii_runs = _non_ascii_runs(_decomposed(text))
        letters = set(b"".join(self.ascii_runs))
        self._ascii_foldings = {
            character.encode(): _as_ascii(character)
            for character in FOLDS_TO_ASCII
            if not letters.isdisjoint(_as_ascii(character))
        }
        """The non-ASCII characters that fold to letters of the literal, with what they fold to."""
        pieces = b"\0".join(self.ascii_runs)
        for letter in b"".join(self._ascii_foldings.values()):
            pieces = pieces.replace(bytes([letter]), b"\0")
        self._invariant_piece = max(pieces.split(b"\0"), key=len)
        """The longest piece that no such character can be part of. It rules out most values."""
        # A string that a colon follows is a member's name, which is never searched.
        self._word_in_value: re.Pattern[bytes] | None = None
        if skips_member_names and re.fullmatch(r"\w+", text, re.ASCII):
            self._word_in_value = re.compile(self.ascii_runs[0] + rb'(?!\w*+":)')

    def may_be_in(self, lowered: bytes) -> bool:
        """Returns True if lower-cased bytes may hold the literal without any Unicode escape."""
        if self._invariant_piece and not contains(lowered, self._invariant_piece):
            return False
        is_ascii = lowered.isascii()
        if (is_ascii and self.non_ascii_runs) or not self._has_ascii_runs(lowered, is_ascii):
            return False
        if not self.non_ascii_runs:
            return True
        non_ascii = _decomposed(lowered.translate(None, _ASCII_BYTES).decode("utf-8", "replace"))
        return all(run in non_ascii for run in self.non_ascii_runs)

    def _has_ascii_runs(self, lowered: bytes, is_ascii: bool) -> bool:
        """Returns True if the bytes hold the literal's ASCII runs, as they are or once folded."""
        missing = [run for run in self.ascii_runs if not contains(lowered, run)]
        if self._word_in_value and not missing and not self._word_in_value.search(lowered):
            missing = self.ascii_runs
        if not missing:
            return True
        if is_ascii:
            return False
        for character, letters in self._ascii_foldings.items():
            if contains(lowered, character):
                lowered = lowered.replace(character, letters)
        if self._word_in_value:
            return contains(lowered, missing[0]) and self._word_in_value.search(lowered) is not None
        return all(contains(lowered, run) for run in missing)

    def may_include(self, character: str) -> bool:
        """Returns True if a character can be part of the runs that this filter looks for."""
        if not set(_as_ascii(character)).isdisjoint(b"".join(self.ascii_runs)):
            return True
        is_surrogate = "\ud800" <= character <= "\udfff"
        return any(
            is_surrogate or set(run) & set(_decomposed(character)) for run in self.non_ascii_runs
        )


class Prefilter:
    """Rules out stored values that can't hold a match, without parsing or decoding them.

    Every match holds at least one of the literals in `required`.
    """

    def __init__(self, required: Sequence[str], *, is_json: bool = False) -> None:
        self._literals = [_LiteralFilter(text, is_json) for text in required]
        self._escape_cache: dict[bytes, bool] = {}
        self.is_useful = bool(required) and all(
            literal.ascii_runs or literal.non_ascii_runs for literal in self._literals
        )
        """False if the literals give nothing to look for, so that every value passes."""

    def passes(self, raw: bytes) -> bool:
        """Returns False only if a value with these raw bytes certainly holds no match."""
        if not self.is_useful:
            return True
        lowered = translate(raw, _TO_LOWER)
        for literal in self._literals:
            if literal.may_be_in(lowered):
                return True
        if not contains(raw, b"\\u"):
            return False
        return any(self._escape_matters(match[1]) for match in _UNICODE_ESCAPE.finditer(lowered))

    def _escape_matters(self, digits: bytes) -> bool:
        """Returns True if a Unicode escape may spell a part of a literal, or of another escape."""
        if digits not in self._escape_cache:
            character = chr(int(digits, 16))
            self._escape_cache[digits] = character in _ESCAPE_CHARACTERS or any(
                literal.may_include(character) for literal in self._literals
            )
        return self._escape_cache[digits]


def _row_test(required: Sequence[str]) -> Callable[[bytes], bool] | None:
    """Returns the test that a message's raw row must pass, or None if any row may hold a match."""
    prefilter = Prefilter(required, is_json=True)
    return prefilter.passes if prefilter.is_useful else None


class Literal:
    """Finds a plain text, in any letter case and however its accents are composed."""

    def __init__(self, text: str) -> None:
        self._folded = folded(text)
        self._prefilter = Prefilter([text])
        self.required = [text]
        """The literals of which every match holds one. A `Regex` may know of none."""
        self.row_test = _row_test(self.required)

    def find(self, text: str) -> Span | None:
        """Returns the span of the literal's first occurrence in a text, or None.

        A long text is searched a window at a time, since folding is slow and takes many times the
        text's memory.
        """
        size = min(_FIRST_WINDOW, _MAX_WINDOW)  # small, since a common word is found early
        if len(text) <= size or text.isascii():
            return self._find_in_window(text)
        start = 0
        while start < len(text):
            next_start = _next_safe_cut(text, start + size)
            # Windows overlap by the longest text that can fold to the literal.
            end = _next_safe_cut(text, next_start + _MAX_FOLD_RATIO * len(self._folded))
            window = text[start:end]
            if self._prefilter.passes(to_bytes(window)) and (span := self._find_in_window(window)):
                return start + span[0], start + span[1]
            start = next_start
            size = min(2 * size, _MAX_WINDOW)
        return None

    def _find_in_window(self, text: str) -> Span | None:
        """Folds a text, finds the literal in it, and maps the span back to the unfolded text."""
        folded_text = folded(text)
        start = folded_text.find(self._folded)
        if start < 0:
            return None
        end = start + len(self._folded)
        if text.isascii():
            return start, end
        # Folding changes lengths, though never across a line break. So the span is mapped back
        # by bisection, from the start of the match's line.
        folded_line_start = folded_text.rfind("\n", 0, start) + 1
        lines_before = folded_text.count("\n", 0, start)
        line_start = len(text) - len(text.split("\n", lines_before)[-1])
        furthest = line_start + _MAX_FOLD_RATIO * (end - folded_line_start + 2)
        positions = range(line_start, min(len(text), furthest) + 1)

        def folded_position(position: int) -> int:
            """Returns where a position in the text lies in the folded text."""
            return folded_line_start + len(folded(text[line_start:position]))

        first = bisect_right(positions, start, key=folded_position) - 1
        # The match may end inside what one character folds to. It then takes all of that.
        rounded_end = folded_position(positions[bisect_left(positions, end, key=folded_position)])
        last = bisect_right(positions, rounded_end, key=folded_position) - 1
        return positions[first], positions[last]


def _next_safe_cut(text: str, index: int) -> int:
    """Returns the position of the next ASCII character from `index` on, or the text's length.

    A text can be cut there, since an ASCII character never combines with the one before it.
    """
    match = _ASCII_CHARACTER.search(text, index)
    return match.start() if match else len(text)


class Regex:
    """Finds a Python regular expression, ignoring case, with `^` and `$` matching at each line."""

    def __init__(self, text: str) -> None:
        flags = re.IGNORECASE | re.MULTILINE
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about what later Pythons may read differently
            try:
                self._compiled = re.compile(text, flags)
            except re.error as error:
                raise _bad_regex_error(error.msg, text, error.pos or 0) from None
            except (OverflowError, RecursionError, ValueError) as error:
                raise _bad_regex_error(str(error), text, 0) from None
        tokens = _REGEX_TOKEN.findall(text.removeprefix("(?i)"))
        # Comments, flags and conditions change how the rest is read.
        is_plain = "(?" not in tokens and text.count("(") < MAX_NESTING
        self.required = _required_literals(iter(tokens)) if is_plain else []
        self.row_test = _row_test(self.required)

    def find(self, text: str) -> Span | None:
        """Returns the span of the expression's first match in a text, or None."""
        match = self._compiled.search(text)
        return match.span() if match else None


class Pattern(Protocol):
    """Declares what a search needs of anything that it looks for."""

    required: list[str]
    row_test: Callable[[bytes], bool] | None

    def find(self, text: str) -> Span | None:
        """Returns the span of the first match in a text, or None."""


def compile_pattern(text: str, *, regex: bool = False) -> Pattern:
    """Compiles a text to search for. Raises `UsageError` if it is empty, or an invalid regex."""
    if not text:
        raise UsageError("The text to search for is empty. `cursorkit chats` lists every chat.")
    return Regex(text) if regex else Literal(text)


def compile_patterns(texts: Sequence[str], *, regex: bool = False) -> list[Pattern]:
    """Compiles each text to search for. No text at all is refused, just as an empty text is."""
    return [compile_pattern(text, regex=regex) for text in texts or [""]]


def _bad_regex_error(cause: str, text: str, index: int) -> UsageError:
    """Builds the error for an invalid regular expression, with a caret under the faulty place."""
    return UsageError(
        f"The regular expression is not valid: {cause}.\n{pointing_at(text, index)}\n"
        "Correct it, or leave out --regex to search for the text as it is."
    )


def _required_literals(tokens: Iterator[str]) -> list[str]:
    """Returns literals of which every match of a regex group holds one, or none if that's unknown.

    It consumes the tokens up to the end of the group. Each branch gives its longest literals.
    """
    # A branch is a list of items. An item is a literal character, or the literals of which an
    # inner group holds one. An empty list stands for anything else, and ends a run of characters.
    branches: list[list[str | list[str]]] = [[]]
    for token in tokens:
        items = branches[-1]
        if token == ")":
            break
        if token == "|":
            branches.append([])
        elif token[0] == "(":
            inner = _required_literals(tokens)
            is_lookaround = token.endswith(("=", "!"))
            items.append([] if is_lookaround else inner)
        elif re.match(r"\{0*[1-9]", token):  # what came before occurs at least once
            items.append([])
        elif token[0] in "*?{":  # what came before may be absent
            items[-1:] = [[]]
        elif token[0] == "\\":
            items.append([] if token[1].isalnum() else token[1])
        else:  # `re` takes the two Turkish letters for an `i`, and case folding does not
            items.append([] if token[0] in "[.^$+İı" else token)
    literals_by_branch = [_longest_literals(branch) for branch in branches]
    if not all(literals_by_branch):
        return []
    return [literal for literals in literals_by_branch for literal in literals]


def _longest_literals(items: list[str | list[str]]) -> list[str]:
    """Picks the longest requirement of a regex branch: a run of characters, or a group's literals.

    An item is a character, or the literals of which a group holds one. A group counts as long as
    its shortest literal.
    """
    choices: list[list[str]] = [[]]
    for is_run, group in groupby(items, lambda item: isinstance(item, str)):
        if is_run:
            choices.append(["".join(map(str, group))])
        else:
            choices.extend(list(literals) for literals in group)
    return max(choices, key=lambda literals: min(map(len, literals), default=0))
