"""Turns a tool call into what a person would read: a heading, its listings and its diff."""

import difflib
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from cursorkit.format.configuration.secret_members import HIDDEN, is_secret_member
from cursorkit.format.model import ToolCall
from cursorkit.limits import MAX_NESTING
from cursorkit.text.jsontext import Json, as_dict, as_list, as_text, dig, to_text, try_parse

TOO_DEEP = f"[nested more than {MAX_NESTING} levels deep]"

# Ids, settings and second copies of what another member says.
_BOOKKEEPING = frozenset(
    {
        "afterContentId",
        "beforeContentId",
        "charsLimit",
        "codeblockId",
        "detailedLines",
        "editor",
        "effectiveUri",
        "noCodeblock",
        "notInterrupted",
        "numCharactersInRequestedRange",
        "parsingResult",
        "repositoryInfo",
        "requestedSandboxPolicy",
        "reviewData",
        "shouldAutoFixLints",
        "startedAtMs",
        "totalLinesInFile",
    }
)


def opened(value: Json) -> Json:
    """A call's arguments or result, parsed if stored as JSON text, with secret members hidden."""
    return _rebuilt(_parsed(value), 0, readable=False)


def readable(value: Json) -> Json:
    """Like `opened`, less the bookkeeping, and with JSON in deeper strings parsed too.

    JSON of several lines is a file or a command's output, so it stays the text that it is.
    """
    return _rebuilt(_parsed(value), 0, readable=True)


def _parsed(value: Json) -> Json:
    if isinstance(value, str) and value[:1] in ("{", "[", '"'):
        inner = try_parse(value)
        return value if inner is None else inner
    return None if value == "null" else value


def _rebuilt(value: Json, depth: int, *, readable: bool) -> Json:
    if isinstance(value, str) and value.startswith(('{"', '[{"')) and "\n" not in value:
        inner = _rebuilt(try_parse(value), depth, readable=readable)
        if readable:
            return value if inner is None else inner
        return value if inner == try_parse(value) else json.dumps(inner, ensure_ascii=False)
    if not isinstance(value, dict | list):
        return value
    if depth >= MAX_NESTING:
        return TOO_DEEP
    if isinstance(value, list):
        return [_rebuilt(item, depth + 1, readable=readable) for item in value]
    return {
        name: HIDDEN if is_secret_member(name) else _rebuilt(item, depth + 1, readable=readable)
        for name, item in value.items()
        if not (readable and name in _BOOKKEEPING)
    }


def strings_in(value: Json) -> Iterator[str]:
    """Every stored string of a readable value, in order. Member names are not among them."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += reversed(value.values())
        elif isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, str) and value is not HIDDEN and value is not TOO_DEEP:
            yield value


def tool_strings(call: ToolCall) -> Iterator[str]:
    raw = None if call.raw_arguments is call.arguments else call.raw_arguments
    for value in (call.arguments, raw, call.result, call.details, call.error):
        yield from strings_in(readable(value))


# The argument that says best what a call is about; the first that it has wins.
_SUBJECTS = (
    *("command", "query", "searchTerm", "pattern", "globPattern", "glob_pattern", "url"),
    *("targetFile", "target_file", "relativeWorkspacePath", "filePath", "file_path", "path"),
    *("targetDirectory", "target_directory", "description"),
)
_OUTPUTS = ("output", "contents", "resultForModel")
_NOT_FOR_READING = ("options", "topK", "codeResults", "precomputedDiff")
_USUALLY_FALSE = ("cloudAgentEdit", "rejected", "caseInsensitive", "multiline")
_LONGEST_SUBJECT = 200


@dataclass(frozen=True)
class ShownCall:
    """A tool call with its nested JSON opened, and secret members hidden."""

    name: str
    id: str | None
    status: str | None
    decision: str | None
    arguments: Json
    raw_arguments: Json
    """What the model sent, where that differs from `arguments`."""
    result: Json
    details: Json
    diff: str | None
    """The change that it made to a file, in the unified style."""
    error: str | None = None


@dataclass(frozen=True)
class Excerpt:
    label: str
    text: str
    language: str = ""


@dataclass(frozen=True)
class Tool:
    name: str
    subject: str
    outcome: str
    """Empty for a call that simply completed."""
    listings: list[Excerpt]


def present_call(call: ShownCall) -> Tool:
    arguments = readable(call.arguments)
    subject = ""
    if isinstance(arguments, dict):
        arguments = _with_model_arguments(arguments, readable(call.raw_arguments), call)
        name = next((each for each in _SUBJECTS if as_text(arguments.get(each))), "")
        if name and "\n" not in arguments[name] and len(arguments[name]) <= _LONGEST_SUBJECT:
            subject = arguments.pop(name)
    details = _without(as_dict(readable(call.details)), *_NOT_FOR_READING)
    status = as_text(details.pop("status", None))
    listings = [
        Excerpt("Arguments", outline(arguments)),
        Excerpt("Change", call.diff or "", "diff"),
        *_result(readable(call.result), has_diff=bool(call.diff)),
        Excerpt("Error", call.error or ""),
        Excerpt("Details", outline(details)),
    ]
    states = dict.fromkeys((call.status, status, call.decision))
    outcome = ", ".join(each for each in states if each and each not in ("completed", "success"))
    return Tool(call.name, subject, outcome, [each for each in listings if each.text.strip()])


def _without(value: dict[str, Json], *names: str) -> dict[str, Json]:
    return {name: item for name, item in value.items() if name not in names}


def _without_usual(value: dict[str, Json]) -> dict[str, Json]:
    return {name: item for name, item in value.items() if item or name not in _USUALLY_FALSE}


def _with_model_arguments(arguments: Json, sent: Json, call: ShownCall) -> dict[str, Json]:
    """Cursor's own arguments often leave out the code of an edit, which the model's have."""
    shown = _without_usual(_without(arguments, *_NOT_FOR_READING))
    for name, item in as_dict(sent).items():
        is_shown = item in shown.values() or (name == "patch" and call.diff)
        if as_text(item) and name not in shown and not is_shown:
            shown[name] = item
    return shown


def _result(result: Json, *, has_diff: bool) -> Iterator[Excerpt]:
    if not isinstance(result, dict):
        yield Excerpt("Result", outline(result))
        return
    rest = _without(result, "diff") if has_diff and dig(result, "diff", "chunks") else dict(result)
    for name in _OUTPUTS:
        if isinstance(rest.get(name), str):
            yield Excerpt("Output", rest.pop(name))
    if found := "\n".join(_code_results(rest.get("codeResults"))):
        del rest["codeResults"]
        yield Excerpt("Found", found)
    if found := "\n".join(_grep_lines(dig(rest, "success", "workspaceResults"))):
        del rest["success"]
        yield Excerpt("Found", found)
    yield Excerpt("Result", outline(_without_usual(rest)))


def _code_results(results: Json) -> Iterator[str]:
    for result in as_list(results):
        block = as_dict(dig(result, "codeBlock"))
        path, contents = as_text(block.get("relativeWorkspacePath")), as_text(block.get("contents"))
        if path and contents:
            line = dig(block, "range", "startPosition", "line")
            yield f"{path}:{line}" if isinstance(line, int) else path
            yield from (f"  {each}" for each in contents.strip("\n").split("\n"))
        else:
            yield outline(result)


def _grep_lines(workspaces: Json) -> Iterator[str]:
    for found in as_dict(workspaces).values():
        files = as_list(dig(found, "content", "matches"))
        for file in files:
            yield outline(dig(file, "file"))
            for line in map(as_dict, as_list(dig(file, "matches"))):
                mark = "-" if line.get("isContextLine") else ":"
                yield f"  {outline(line.get('lineNumber'))}{mark} {outline(line.get('content'))}"
        if not files:
            yield outline(found) or "No matches"


def outline(value: Json) -> str:
    """Indented `name: value` lines, with strings as they read. Empty members are left out."""
    return "\n".join(_outline(value))


def _has_members(value: Json) -> bool:
    return any(isinstance(each, dict) for each in (value, *as_list(value)))


def _outline(value: Json) -> list[str]:
    lines: list[str] = []
    if isinstance(value, dict):
        for name, item in value.items():
            inner = _outline(item)
            if len(inner) == 1 and not _has_members(item):
                lines.append(f"{name}: {inner[0].removeprefix('- ' * isinstance(item, list))}")
            elif inner:
                lines += [f"{name}:", *(f"  {line}" for line in inner)]
    elif isinstance(value, list):
        for item in value:
            lines += (f"{' ' if n else '-'} {line}" for n, line in enumerate(_outline(item)))
    elif isinstance(value, bool):
        lines.append(str(value).lower())
    elif value is not None and value != "":
        lines = str(value).rstrip("\n").split("\n")
    return lines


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
