r"""Rules out a stored JSON value from its raw bytes, and never one that holds a match.

The literal is cut at every character that JSON has a short escape for. What remains is stored as
it is read, at any depth of JSON inside JSON, with three exceptions. Each has its own check:

- Any character may be written `\uXXXX`, even one of an inner escape. A value passes if it has
  such an escape for a character that could be part of the match or of another escape.
- A few characters fold to ASCII, as `ß` does to `ss`. A value passes if it has one that folds to
  a character of the literal.
- Other letters have case, and accents may be composed or not. They are looked for among the
  value's non-ASCII characters, folded and decomposed.
"""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence

import stringzilla  # type: ignore[import-not-found, unused-ignore]

from cursorkit.wording import folded

# Every character that folds to any ASCII, and the dotless i, which `re` takes for an `i`.
FOLDS_TO_ASCII = "ßİıŉſ\u037eẚẞ\u1fef\u212aﬀﬁﬂﬃﬄﬅﬆ"

_ASCII = bytes(range(128))
_LOWER = bytes(range(256)).lower()
_ESCAPE = re.compile(rb"\\u([0-9a-f]{4})")
_ESCAPE_PARTS = frozenset("\\u" + string.hexdigits)
_ASCII_RUN = re.compile(r"[ !#-.0-\[\]-~]+")  # printable, less the quote and both slashes
_WIDE_RUN = re.compile("[^\x00-\x7f\ud800-\udfff\ufffd]+")
_MOST_RUNS = 3

_contains: Callable[[bytes, bytes], bool] = stringzilla.contains


def _decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold())


def _parts(character: str) -> set[str]:
    return {"i", "ı"} if character == "ı" else set(_decomposed(character))


def _wide_runs(text: str) -> list[str]:
    """Combining marks can change places, so each stands alone. One of them folds to iota."""
    marks = {each for each in text if unicodedata.combining(each) or each == "ι"}
    unmarked = text.translate(dict.fromkeys(map(ord, marks), " "))
    return [*_WIDE_RUN.findall(unmarked), *sorted(marks)]


class _Literal:
    def __init__(self, text: str) -> None:
        runs = sorted(_ASCII_RUN.findall(folded(text)), key=len, reverse=True)[:_MOST_RUNS]
        letters = set("".join(runs))
        self.ascii = [run.encode() for run in runs]
        self.stand_ins = [each.encode() for each in FOLDS_TO_ASCII if _parts(each) & letters]
        self.wide = _wide_runs(_decomposed(text))
        self.characters = letters | set("".join(self.wide))

    def may_be_in(self, raw: bytes, lowered: bytes, is_ascii: bool) -> bool:
        if is_ascii and self.wide:
            return False
        for run in self.ascii:
            if not _contains(lowered, run):
                if is_ascii or not any(_contains(raw, each) for each in self.stand_ins):
                    return False
                break
        if not self.wide:
            return True
        others = _decomposed(raw.translate(None, _ASCII).decode("utf-8", "replace"))
        return all(run in others for run in self.wide)


class Prefilter:
    def __init__(self, required: Sequence[str]) -> None:
        """`required` are literals of which a match holds at least one."""
        self._literals = [_Literal(text) for text in required]
        self._characters = {each for literal in self._literals for each in literal.characters}
        self._has_wide = any(literal.wide for literal in self._literals)
        self._escapes: dict[bytes, bool] = {}
        self.is_useful = bool(required) and all(each.characters for each in self._literals)

    def passes(self, raw: bytes) -> bool:
        if not self.is_useful:
            return True
        lowered: bytes = stringzilla.translate(raw, _LOWER)
        is_ascii = raw.isascii()
        for literal in self._literals:
            if literal.may_be_in(raw, lowered, is_ascii):
                return True
        if not _contains(raw, b"\\u"):
            return False
        return any(self._escape_matters(match[1]) for match in _ESCAPE.finditer(lowered))

    def _escape_matters(self, digits: bytes) -> bool:
        if digits not in self._escapes:
            character = chr(int(digits, 16))
            self._escapes[digits] = (
                character in _ESCAPE_PARTS
                or not self._characters.isdisjoint(_parts(character))
                or (self._has_wide and "\ud800" <= character <= "\udfff")
            )
        return self._escapes[digits]
