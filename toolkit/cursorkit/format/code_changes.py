"""The diff of an edit, from whichever of its three stored forms a tool call has."""

import difflib
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice

from cursorkit.text.jsontext import Json, as_list, as_text, dig, to_text

_MARKS = {"added": "+", "removed": "-"}
ReadContent = Callable[[str], bytes | None]
_CONTEXT = 3
_MOST_COMPARED_LINES = 2000  # difflib's time can grow with the square of this
_MOST_ASKED_LINES = 20_000  # for one diff that the user waits for
_HUNK_START = re.compile(r"(?<=[-+])\d+")


def code_change(result: Json, details: Json, content: ReadContent) -> str | None:
    lines = _from_chunks(result) or _from_lines(details) or _from_contents(result, content)
    return "\n".join(lines) or None


def _from_chunks(result: Json) -> list[str]:
    lines = []
    for chunk in as_list(dig(result, "diff", "chunks")):
        if text := as_text(dig(chunk, "diffString")):
            old, new = chunk.get("oldStart"), chunk.get("newStart")
            is_placed = isinstance(old, int) and isinstance(new, int)
            lines += [f"@@ -{old} +{new} @@" if is_placed else "@@", text.rstrip("\n")]
    return lines


def _from_lines(details: Json) -> list[str]:
    return [
        _MARKS.get(str(line.get("type")), " ") + (as_text(line.get("content")) or "")
        for line in as_list(dig(details, "precomputedDiff", "lines"))
        if isinstance(line, dict)
    ]


def _from_contents(result: Json, content: ReadContent) -> list[str]:
    cited = [as_text(dig(result, name)) for name in ("beforeContentId", "afterContentId")]
    if cited[1] is None:
        return []
    old, new = (content(key) if key else b"" for key in cited)
    if old is None or new is None:
        return ["@@ the file's contents are no longer stored @@"]
    before, after = (side.decode("utf-8", "replace").splitlines() for side in (old, new))
    hunks = _hunks(before, after, _MOST_COMPARED_LINES)
    return ["@@" if line.startswith("@@") else line for line in hunks]


def unified_diff(old: bytes, new: bytes, old_name: str, new_name: str) -> str:
    """One that `patch` can apply. Empty if the two are equal."""
    before, after = ([to_text(line) for line in io.BytesIO(side)] for side in (old, new))
    lines = [
        line
        if line.endswith("\n")
        else f"{line}\n" + "\\ No newline at end of file\n" * (line[0] != "@")
        for line in _hunks(before, after, _MOST_ASKED_LINES)
    ]
    return "".join([f"--- {old_name}\n+++ {new_name}\n", *lines]) if lines else ""


def _hunks(before: list[str], after: list[str], most: int) -> Iterator[str]:
    start = max(_shared_start(before, after) - _CONTEXT, 0)
    before, after = before[start:], after[start:]
    end = max(_shared_start(before[::-1], after[::-1]) - _CONTEXT, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    if max(len(before), len(after)) > most:
        old, new = (f"{start + bool(side)},{len(side)}" for side in (before, after))
        yield f"@@ -{old} +{new} @@"
        yield from (f"-{line}" for line in before)
        yield from (f"+{line}" for line in after)
        return
    for line in islice(difflib.unified_diff(before, after, lineterm="", n=_CONTEXT), 2, None):
        is_heading = line.startswith("@@")
        yield _HUNK_START.sub(lambda n: str(int(n[0]) + start), line) if is_heading else line


def _shared_start(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))
