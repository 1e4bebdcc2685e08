r"""Rules out a stored JSON value from its raw bytes, and never one that holds a match.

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
from collections.abc import Sequence

from cursorkit.text.bytesearch import contains, translate
from cursorkit.text.wording import folded

# Every character that folds to any ASCII, and the dotless i, which `re` takes for an `i`.
FOLDS_TO_ASCII = "ßİıŉſ\u037eẚẞ\u1fef\u212aﬀﬁﬂﬃﬄﬅﬆ"

_ASCII = bytes(range(128))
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
        others = _decomposed(lowered.translate(None, _ASCII).decode("utf-8", "replace"))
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
