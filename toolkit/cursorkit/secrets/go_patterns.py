"""Rewrites a regular expression of Go's, which is RE2's syntax, so that Python reads it too."""

import re
from collections.abc import Iterator

_PIECE = re.compile(
    r"\\Q.*?(?:\\E|$)|\\[Ppx]\{[^}]*\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]"
    r"|\(\?P?<\w+>|\(\?[a-zA-Z-]+\)|.",
    re.DOTALL,
)
_FLAGS = re.compile(r"\(\?([a-zA-Z-]+)\)")
_IN_CLASS = re.compile(r"\[:\^?\w+:\]|\\.|[\[&|~]")
_ASSERTIONS = frozenset(("^", "$", r"\A", r"\z", r"\b", r"\B"))
_NAMED_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": r" \t",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\t-\r ",
    "[:upper:]": "A-Z",
    "[:word:]": r"\w",
    "[:xdigit:]": "0-9A-Fa-f",
}


def for_python(pattern: str) -> str:
    """What has no counterpart, such as `\\pL`, is left in for the compiler to refuse."""
    return "".join(_scoped(map(_in_python, _PIECE.findall(pattern))))


def without_assertions(pattern: str) -> str:
    """A pattern that matches at least what this one does, whatever stands around it."""
    return "".join("(?:)" if each in _ASSERTIONS else each for each in _PIECE.findall(pattern))


def _in_python(piece: str) -> str:
    if piece.startswith(r"\Q"):
        return re.escape(piece[2:].removesuffix(r"\E"))
    if piece.startswith("[") and len(piece) > 1:
        return "[" + _IN_CLASS.sub(_class_member, piece[1:])
    if piece.startswith("(?") and piece.endswith(">"):
        return "("
    return r"\Z" if piece == r"\z" else piece


def _class_member(match: re.Match[str]) -> str:
    member = match[0]
    if member.startswith("[:"):
        return _NAMED_CLASSES.get(member, r"\p")
    return member if member.startswith("\\") else "\\" + member


def _scoped(pieces: Iterator[str]) -> Iterator[str]:
    """In Go, `(?i)` holds to the end of its group. Python takes it only as a group of its own."""
    opened: list[list[str]] = [[]]
    for piece in pieces:
        if flags := _FLAGS.fullmatch(piece):
            opened[-1].append(f"(?{flags[1]}:")
            yield opened[-1][-1]
        elif piece == "|":
            yield ")" * len(opened[-1]) + "|" + "".join(opened[-1])
        elif piece == ")" and len(opened) > 1:
            yield ")" * (len(opened.pop()) + 1)
        else:
            opened += [[]] if piece == "(" else []
            yield piece
    yield ")" * len(opened[-1])
