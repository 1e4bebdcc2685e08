"""Applies Cursor's line diffs, each of which is against a base text and never another diff."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cursorkit.format.file_versions.model import holds_mask
from cursorkit.text.jsontext import BadJsonError, Json, dig, to_bytes

_LINE_END = re.compile(rb"\r\n|\r|\n")


class Hunk(NamedTuple):
    start: int
    end: int
    """Counted from 1, and not included."""
    lines: list[str]

    @classmethod
    def checked(cls, start: Json, end: Json, lines: Json) -> "Hunk":
        is_text = isinstance(lines, list) and all(type(line) is str for line in lines)
        if not (type(start) is int and type(end) is int and is_text):
            raise BadJsonError("its diff is malformed")
        return cls(start, end, lines)


class BaseLines:
    def __init__(self, data: bytes) -> None:
        self.data, self.has_mask = data, holds_mask(data)
        self._lines = _LINE_END.split(data) if b"\r" in data else data.split(b"\n")
        # The editor holds one ending for a file: the one that most of its lines have.
        self._ending = b"\r\n" if 2 * data.count(b"\r") > len(self._lines) - 1 else b"\n"

    def changed(self, hunks: Iterable[Hunk]) -> bytes:
        """Raises `BadJsonError` if a hunk does not fit, for then this is not its base."""
        lines: list[bytes] = []
        taken, is_changed = 0, False
        for hunk in sorted(hunks, key=lambda each: (each.start, each.end)):
            if not 1 <= hunk.start <= hunk.end <= len(self._lines) + 1:
                raise BadJsonError("a hunk of its diff lies outside the base text")
            if hunk.start <= taken:
                raise BadJsonError("two hunks of its diff overlap")
            lines += [*self._lines[taken : hunk.start - 1], *map(to_bytes, hunk.lines)]
            taken, is_changed = hunk.end - 1, True
        return self._ending.join([*lines, *self._lines[taken:]]) if is_changed else self.data


def count_lines(data: bytes) -> int:
    """As the editor does, with the empty one after a last line ending."""
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") + 1


def count_units(data: bytes) -> int:
    """The length that JavaScript gives the text."""
    return len(data.decode(errors="replace").encode("utf-16-le")) // 2


def review_hunks(diff: Json) -> list[Hunk]:
    """Of a checkpoint or a code block."""
    return [
        Hunk.checked(
            dig(each, "original", "startLineNumber"),
            dig(each, "original", "endLineNumberExclusive"),
            dig(each, "modified"),
        )
        for each in _listed(diff)
    ]


def folder_hunks(diff: Json) -> list[Hunk]:
    """Of a checkpoint folder, which leaves out a member that is empty."""
    return [
        Hunk.checked(
            dig(each, "originalStartLineNumberOneIndexed"),
            dig(each, "originalEndLineNumberExclusiveOneIndexed"),
            dig(each, "addedLines") or [],
        )
        for each in _listed(diff)
    ]


def _listed(diff: Json) -> list[Json]:
    if not isinstance(diff, list):
        raise BadJsonError("its diff is malformed")
    return diff
