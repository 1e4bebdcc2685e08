"""Turns a tool call into what a person would read: a heading, excerpts of its data, and a diff."""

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

# Members that a reader does not need: ids, settings and copies of what another member says.
_BOOKKEEPING_MEMBERS = frozenset(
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

# The arguments that say what a call is about. The first one that a call has goes in its heading.
_SUBJECT_MEMBERS = (
    *("command", "query", "searchTerm", "pattern", "globPattern", "glob_pattern", "url"),
    *("targetFile", "target_file", "relativeWorkspacePath", "filePath", "file_path", "path"),
    *("targetDirectory", "target_directory", "description"),
)
_OUTPUT_MEMBERS = ("output", "contents", "resultForModel")
_UNDISPLAYED_MEMBERS = ("options", "topK", "codeResults", "precomputedDiff")
_USUALLY_FALSE = ("cloudAgentEdit", "rejected", "caseInsensitive", "multiline")
_MAX_SUBJECT_LENGTH = 200

_DIFF_MARKS = {"added": "+", "removed": "-"}
_CONTEXT_LINES = 3
_MAX_COMPARED_LINES = 2000  # difflib's time can grow with the square of this
_MAX_REQUESTED_LINES = 20_000  # the higher limit for a single diff that the user asked for
_HUNK_START = re.compile(r"(?<=[-+])\d+")

ReadContent = Callable[[str], bytes | None]
"""Takes the key of a stored file content, and returns its bytes or None if it is gone."""


def parsed_call_value(value: Json) -> Json:
    """Returns a call's arguments or result, parsed from JSON text, with secret members hidden."""
    return _cleaned_copy(_parse_if_json(value), 0, for_display=False)


def readable(value: Json) -> Json:
    """Returns a call's arguments or result for display, without secret or bookkeeping members.

    Unlike `parsed_call_value`, it also parses JSON in nested strings. Nested JSON of several
    lines is a file or a command's output, so that stays text.
    """
    return _cleaned_copy(_parse_if_json(value), 0, for_display=True)


def _parse_if_json(value: Json) -> Json:
    """Parses a string that holds a JSON object, array, string or null.

    Other values are unchanged.
    """
    if isinstance(value, str) and value[:1] in ("{", "[", '"'):
        inner = try_parse(value)
        return value if inner is None else inner
    return None if value == "null" else value


def _cleaned_copy(value: Json, depth: int, *, for_display: bool) -> Json:
    """Copies a value with its secret members hidden, also inside one-line JSON strings.

    With `for_display`, it drops bookkeeping members, and leaves such strings parsed.
    """
    if isinstance(value, str) and value.startswith(('{"', '[{"')) and "\n" not in value:
        inner = _cleaned_copy(try_parse(value), depth, for_display=for_display)
        if for_display:
            return value if inner is None else inner
        return value if inner == try_parse(value) else json.dumps(inner, ensure_ascii=False)
    if not isinstance(value, dict | list):
        return value
    if depth >= MAX_NESTING:
        return TOO_DEEP
    if isinstance(value, list):
        return [_cleaned_copy(item, depth + 1, for_display=for_display) for item in value]
    return {
        name: HIDDEN
        if is_secret_member(name)
        else _cleaned_copy(item, depth + 1, for_display=for_display)
        for name, item in value.items()
        if not (for_display and name in _BOOKKEEPING_MEMBERS)
    }


def strings_in(value: Json) -> Iterator[str]:
    """Yields each stored string of a value from `readable`, in order, but no member names."""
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
    """Yields each readable string in a tool call's arguments, result, details and error."""
    raw = None if call.raw_arguments is call.arguments else call.raw_arguments
    for value in (call.arguments, raw, call.result, call.details, call.error):
        yield from strings_in(readable(value))


@dataclass(frozen=True)
class ShownCall:
    """Holds a tool call with its JSON text parsed and its secret members hidden."""

    name: str
    id: str | None
    status: str | None
    decision: str | None
    arguments: Json
    raw_arguments: Json
    """The arguments that the model sent, if they differ from `arguments`."""
    result: Json
    details: Json
    diff: str | None
    """The change that the call made to a file, in the style of a unified diff."""
    error: str | None = None


@dataclass(frozen=True)
class Excerpt:
    """Holds one labelled block of a displayed tool call, such as its arguments or its output."""

    label: str
    text: str
    language: str = ""


@dataclass(frozen=True)
class Tool:
    """Holds a tool call as it is displayed: the parts of its heading, and its excerpts."""

    name: str
    subject: str
    outcome: str
    """The call's status and the user's decision. Empty for a call that simply completed."""
    listings: list[Excerpt]


def present_call(call: ShownCall) -> Tool:
    """Lays out a tool call for display, as a heading and its non-empty excerpts."""
    arguments = readable(call.arguments)
    subject = ""
    if isinstance(arguments, dict):
        arguments = _with_model_arguments(arguments, readable(call.raw_arguments), call)
        name = next((member for member in _SUBJECT_MEMBERS if as_text(arguments.get(member))), "")
        if name and "\n" not in arguments[name] and len(arguments[name]) <= _MAX_SUBJECT_LENGTH:
            subject = arguments.pop(name)
    details = _without(as_dict(readable(call.details)), *_UNDISPLAYED_MEMBERS)
    status = as_text(details.pop("status", None))
    excerpts = [
        Excerpt("Arguments", outline(arguments)),
        Excerpt("Change", call.diff or "", "diff"),
        *_result_excerpts(readable(call.result), has_diff=bool(call.diff)),
        Excerpt("Error", call.error or ""),
        Excerpt("Details", outline(details)),
    ]
    states = dict.fromkeys((call.status, status, call.decision))
    notable = [state for state in states if state and state not in ("completed", "success")]
    non_empty = [excerpt for excerpt in excerpts if excerpt.text.strip()]
    return Tool(call.name, subject, ", ".join(notable), non_empty)


def _without(value: dict[str, Json], *names: str) -> dict[str, Json]:
    """Returns a copy of an object without the named members."""
    return {name: item for name, item in value.items() if name not in names}


def _without_false_flags(value: dict[str, Json]) -> dict[str, Json]:
    """Returns a copy of an object without the flags that are off, as they usually are."""
    return {name: item for name, item in value.items() if item or name not in _USUALLY_FALSE}


def _with_model_arguments(arguments: Json, sent: Json, call: ShownCall) -> dict[str, Json]:
    """Returns the arguments to display: Cursor's own, and any further text that the model sent.

    Cursor's own arguments often leave out the code of an edit, which the model's arguments have.
    """
    shown = _without_false_flags(_without(arguments, *_UNDISPLAYED_MEMBERS))
    for name, item in as_dict(sent).items():
        is_shown = item in shown.values() or (name == "patch" and call.diff)
        if as_text(item) and name not in shown and not is_shown:
            shown[name] = item
    return shown


def _result_excerpts(result: Json, *, has_diff: bool) -> Iterator[Excerpt]:
    """Yields the excerpts for a call's result: its output, its search hits, and the rest."""
    if not isinstance(result, dict):
        yield Excerpt("Result", outline(result))
        return
    rest = dict(result)
    if has_diff and dig(result, "diff", "chunks"):
        del rest["diff"]
    for name in _OUTPUT_MEMBERS:
        if isinstance(rest.get(name), str):
            yield Excerpt("Output", rest.pop(name))
    if hits := "\n".join(_code_search_lines(rest.get("codeResults"))):
        del rest["codeResults"]
        yield Excerpt("Found", hits)
    if hits := "\n".join(_grep_lines(dig(rest, "success", "workspaceResults"))):
        del rest["success"]
        yield Excerpt("Found", hits)
    yield Excerpt("Result", outline(_without_false_flags(rest)))


def _code_search_lines(results: Json) -> Iterator[str]:
    """Yields display lines for the hits of a code search: each file's path, then its code."""
    for result in as_list(results):
        block = as_dict(dig(result, "codeBlock"))
        path = as_text(block.get("relativeWorkspacePath"))
        contents = as_text(block.get("contents"))
        if path and contents:
            line_number = dig(block, "range", "startPosition", "line")
            yield f"{path}:{line_number}" if isinstance(line_number, int) else path
            yield from (f"  {line}" for line in contents.strip("\n").split("\n"))
        else:
            yield outline(result)


def _grep_lines(workspaces: Json) -> Iterator[str]:
    """Yields display lines for the hits of a grep call: each file's path, then its matches."""
    for workspace_result in as_dict(workspaces).values():
        files = as_list(dig(workspace_result, "content", "matches"))
        for file in files:
            yield outline(dig(file, "file"))
            for line in map(as_dict, as_list(dig(file, "matches"))):
                mark = "-" if line.get("isContextLine") else ":"
                yield f"  {outline(line.get('lineNumber'))}{mark} {outline(line.get('content'))}"
        if not files:
            yield outline(workspace_result) or "No matches"


def outline(value: Json) -> str:
    """Formats a JSON value as indented `name: value` lines, unquoted and without empty members."""
    return "\n".join(_outline_lines(value))


def _has_members(value: Json) -> bool:
    """Returns True if a value is an object, or a list with an object in it."""
    return any(isinstance(item, dict) for item in (value, *as_list(value)))


def _outline_lines(value: Json) -> list[str]:
    """Returns the lines that show a JSON value as an outline: `name: value`, and `- item`."""
    lines: list[str] = []
    if isinstance(value, dict):
        for name, item in value.items():
            inner = _outline_lines(item)
            if len(inner) == 1 and not _has_members(item):
                text = inner[0].removeprefix("- ") if isinstance(item, list) else inner[0]
                lines.append(f"{name}: {text}")
            elif inner:
                lines += [f"{name}:", *(f"  {line}" for line in inner)]
    elif isinstance(value, list):
        for item in value:
            for number, line in enumerate(_outline_lines(item)):
                bullet = "-" if number == 0 else " "
                lines.append(f"{bullet} {line}")
    elif isinstance(value, bool):
        lines.append(str(value).lower())
    elif value is not None and value != "":
        lines = str(value).rstrip("\n").split("\n")
    return lines


def code_change(result: Json, details: Json, content: ReadContent) -> str | None:
    """Returns the diff of a call's edit, from whichever form Cursor stored it in, or None."""
    lines = (
        _diff_from_chunks(result)
        or _diff_from_lines(details)
        or _diff_from_contents(result, content)
    )
    return "\n".join(lines) or None


def _diff_from_chunks(result: Json) -> list[str]:
    """Returns the text of a diff that a call's result stores as chunks."""
    lines = []
    for chunk in as_list(dig(result, "diff", "chunks")):
        if text := as_text(dig(chunk, "diffString")):
            old, new = chunk.get("oldStart"), chunk.get("newStart")
            has_line_numbers = isinstance(old, int) and isinstance(new, int)
            lines.append(f"@@ -{old} +{new} @@" if has_line_numbers else "@@")
            lines.append(text.rstrip("\n"))
    return lines


def _diff_from_lines(details: Json) -> list[str]:
    """Returns the lines of a diff that a call's details store as a `precomputedDiff`."""
    return [
        _DIFF_MARKS.get(str(line.get("type")), " ") + (as_text(line.get("content")) or "")
        for line in as_list(dig(details, "precomputedDiff", "lines"))
        if isinstance(line, dict)
    ]


def _diff_from_contents(result: Json, content: ReadContent) -> list[str]:
    """Computes the lines of a diff from the stored file contents that a call's result cites."""
    old_key = as_text(dig(result, "beforeContentId"))
    new_key = as_text(dig(result, "afterContentId"))
    if new_key is None:
        return []
    old = content(old_key) if old_key else b""
    new = content(new_key)
    if old is None or new is None:
        return ["@@ the file's contents are no longer stored @@"]
    before, after = (side.decode("utf-8", "replace").splitlines() for side in (old, new))
    hunks = _hunks(before, after, _MAX_COMPARED_LINES)
    return ["@@" if line.startswith("@@") else line for line in hunks]


def unified_diff(old: bytes, new: bytes, old_name: str, new_name: str) -> str:
    """Returns a diff of two file contents that `patch` can apply, or "" if they are equal."""
    before = [to_text(line) for line in io.BytesIO(old)]
    after = [to_text(line) for line in io.BytesIO(new)]
    lines = []
    for line in _hunks(before, after, _MAX_REQUESTED_LINES):
        if line.endswith("\n"):
            lines.append(line)
        elif line.startswith("@"):
            lines.append(f"{line}\n")
        else:
            lines.append(f"{line}\n\\ No newline at end of file\n")
    if not lines:
        return ""
    return "".join([f"--- {old_name}\n+++ {new_name}\n", *lines])


def _hunks(before: list[str], after: list[str], max_lines: int) -> Iterator[str]:
    """Yields the hunks of a unified diff between two lists of lines, one line at a time.

    The start and the end that both share are cut off first. If more than `max_lines` remain, they
    are not compared, and one hunk replaces them all.
    """
    start = max(_common_prefix_length(before, after) - _CONTEXT_LINES, 0)
    before, after = before[start:], after[start:]
    end = max(_common_prefix_length(before[::-1], after[::-1]) - _CONTEXT_LINES, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    if max(len(before), len(after)) > max_lines:
        yield f"@@ -{_hunk_range(start, before)} +{_hunk_range(start, after)} @@"
        yield from (f"-{line}" for line in before)
        yield from (f"+{line}" for line in after)
        return
    diff = difflib.unified_diff(before, after, lineterm="", n=_CONTEXT_LINES)
    for line in islice(diff, 2, None):  # the first two lines name the files
        if line.startswith("@@"):  # its line numbers must count the start that was cut off
            yield _HUNK_START.sub(lambda number: str(int(number[0]) + start), line)
        else:
            yield line


def _hunk_range(skipped: int, lines: list[str]) -> str:
    """Formats one side of a hunk's heading. An empty side is numbered by the line before it."""
    first_line = skipped + 1 if lines else skipped
    return f"{first_line},{len(lines)}"


def _common_prefix_length(first: list[str], second: list[str]) -> int:
    """Counts the lines at the start of two lists that are the same in both."""
    for position, (first_line, second_line) in enumerate(zip(first, second, strict=False)):
        if first_line != second_line:
            return position
    return min(len(first), len(second))
