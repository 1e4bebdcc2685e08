"""A tool call as a heading and a few listings. Members that we don't know are still shown."""

from collections.abc import Iterator
from dataclasses import dataclass

from cursorkit.format.tool_text import readable
from cursorkit.text.jsontext import Json, as_dict, as_list, as_text, dig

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
