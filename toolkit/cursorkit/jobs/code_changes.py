"""The diff of an edit, from whichever of its three stored forms a tool call has."""

import difflib
from itertools import islice

from cursorkit.errors import UnreadableError
from cursorkit.history import families
from cursorkit.history.model import Source
from cursorkit.jsontext import Json, as_list, as_text, dig
from cursorkit.profile import Profile

_MARKS = {"added": "+", "removed": "-"}
_CONTEXT = 3
_MOST_COMPARED_LINES = 2000  # difflib's time can grow with the square of this


def code_change(profile: Profile, source: Source, result: Json, details: Json) -> str | None:
    lines = _from_chunks(result) or _from_lines(details) or _from_contents(profile, source, result)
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


def _from_contents(profile: Profile, source: Source, result: Json) -> list[str]:
    keys = [as_text(dig(result, name)) for name in ("beforeContentId", "afterContentId")]
    if keys[1] is None:
        return []
    before, after = (_content(profile, source, key) if key else [] for key in keys)
    if before is None or after is None:
        return ["@@ the file's contents are no longer stored @@"]
    start = max(_shared_start(before, after) - _CONTEXT, 0)
    before, after = before[start:], after[start:]
    end = max(_shared_start(before[::-1], after[::-1]) - _CONTEXT, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    if max(len(before), len(after)) > _MOST_COMPARED_LINES:
        return ["@@", *(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    diff = islice(difflib.unified_diff(before, after, lineterm="", n=_CONTEXT), 2, None)
    return ["@@" if line.startswith("@@") else line for line in diff]


def _shared_start(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))


def _content(profile: Profile, source: Source, key: str) -> list[str] | None:
    # The key comes from stored data, and must not be able to name a row that holds a secret.
    if source.table is None or not key.startswith(families.CONTENT):
        return None
    try:
        row = profile.reader.open(source.file).get(source.table, key)
    except UnreadableError as error:
        profile.warnings.add_unreadable(source.file, str(error))
        return None
    if row is None or row.value is None:
        return None
    return row.value.decode("utf-8", "replace").splitlines()
