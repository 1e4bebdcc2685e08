"""Turns a protobuf tool call into the part that a model's message would have for it."""

from collections.abc import Callable
from typing import NamedTuple

from cursorkit.text.jsontext import BadJsonError, Json
from cursorkit.text.protobuf import Fields, strings_in

CALL_ID, STARTED_AT, ENDED_AT = 57, 59, 60
TASK, TRUNCATED = 19, 34
UNKNOWN_TOOL = "protobuf tool"
_ARGUMENTS, _RESULT, _SUCCESS = 1, 2, 1
_SHELL, _DELETE, _READ, _EDIT, _MCP = 1, 3, 8, 12, 15
_SHELL_FAILURE = 2
_NOT_TOOLS = (54, CALL_ID)


class _Tool(NamedTuple):
    name: str
    arguments: dict[int, str]
    """Those that are text. With none named, every text is shown."""
    rejected: int = 0
    """The kind of result that says that the user refused."""


_TOOLS = {
    _SHELL: _Tool("Shell", {1: "command", 2: "working_directory"}, 4),
    _DELETE: _Tool("Delete", {1: "path"}, 6),
    4: _Tool("Glob", {1: "target_directory", 2: "glob_pattern"}),
    5: _Tool("Grep", {1: "pattern", 2: "path", 3: "glob"}),
    _READ: _Tool("Read", {1: "path"}),
    9: _Tool("TodoWrite", {}),
    10: _Tool("TodoRead", {}),
    _EDIT: _Tool("Edit", {1: "path", 6: "contents"}, 6),
    13: _Tool("LS", {1: "path"}, 3),
    14: _Tool("ReadLints", {1: "paths"}),
    _MCP: _Tool("CallMcpTool", {4: "serverName", 5: "toolName", 1: "name"}, 3),
    16: _Tool("SemanticSearch", {1: "query", 2: "target_directories"}),
    17: _Tool("CreatePlan", {4: "name", 3: "overview", 1: "plan"}),
    18: _Tool("WebSearch", {1: "query"}, 3),
    TASK: _Tool("Task", {1: "description", 2: "prompt", 4: "model"}),
    20: _Tool("ListMcpResources", {}),
    21: _Tool("ReadMcpResource", {}),
    23: _Tool("AskQuestion", {}, 3),
    24: _Tool("Fetch", {1: "url"}),
    25: _Tool("SwitchMode", {}),
    28: _Tool("GenerateImage", {}),
    30: _Tool("ComputerUse", {}),
    31: _Tool("WriteShellStdin", {2: "command"}),
    TRUNCATED: _Tool("Truncated", {}),
    37: _Tool("WebFetch", {1: "url"}, 3),
    42: _Tool("Await", {}),
}

ReadText = Callable[[bytes], str]


def call_part(call: Fields, read_text: ReadText | None = None) -> dict[str, Json]:
    """Raises `NotProtobufError`. `read_text` fetches a blob that holds a long result."""
    numbers = [each for each in call if each not in _NOT_TOOLS]
    number = next((each for each in numbers if each in _TOOLS), min(numbers, default=0))
    tool, body = _TOOLS.get(number) or _Tool(f"{UNKNOWN_TOOL} {number}", {}), call.inner(number)
    part = {
        "type": "tool-call",
        "toolName": tool.name,
        "toolCallId": call.text(CALL_ID),
        "args": _arguments(number, tool, body.inner(_ARGUMENTS)),
    }
    result = body.inner(_RESULT)
    if (kind := min(result, default=None)) is None:
        return part
    content = result.inner(kind)
    if kind == _SUCCESS or (number, kind) == (_SHELL, _SHELL_FAILURE):
        has_failed = kind != _SUCCESS or (number == _MCP and content.number(2))
        status = "error" if has_failed else "completed"
        return part | {"status": status, "result": _result(number, content, read_text)}
    status = "rejected" if kind == tool.rejected else "error"
    return part | {"status": status, "error": _texts(content)}


def time_of(call: Fields) -> int | None:
    return call.number(STARTED_AT) or call.number(ENDED_AT)


def file_path(call: Fields) -> str:
    """The file that it read, edited or deleted. Empty for any other call."""
    return next((call.text(n, _ARGUMENTS, 1) for n in (_READ, _EDIT, _DELETE) if n in call), "")


def file_result(call: Fields, read_blob: Callable[[bytes], bytes]) -> dict[str, Json]:
    """What such a call tells of the file, under the names that its JSON form has. Texts are bytes.

    Raises `BadJsonError` if the blob with a read's text is absent or damaged.
    """
    edit, delete, read = (call.inner(n, _RESULT, _SUCCESS) for n in (_EDIT, _DELETE, _READ))
    texts = {
        "beforeFullFileContent": edit.all(6),
        "afterFullFileContent": edit.all(7),
        "prevContent": delete.all(4),
        "content": read.all(1) or read.all(6),
    }
    result: dict[str, Json] = {name: bytes(found[-1]) for name, found in texts.items() if found}
    if digest := read.raw(10) or read.raw(9):
        result["content"] = read_blob(digest)
    numbers = {
        "exceededLimit": read.number(3),
        "totalLines": read.number(4),
        "fileSize": read.number(5) or delete.number(3),
    }
    return result | {name: number for name, number in numbers.items() if number}


def _texts(message: Fields) -> str:
    return "\n".join(strings_in(message.data))


def _arguments(number: int, tool: _Tool, given: Fields) -> Json:
    named: dict[str, Json] = {name: given.text(n) for n, name in tool.arguments.items()}
    if number == _MCP:
        entries = map(Fields, given.all(2))
        named["arguments"] = {each.text(1): _texts(each.inner(2)) for each in entries}
    return {name: value for name, value in named.items() if value} or _texts(given)


def _result(number: int, content: Fields, read_text: ReadText | None) -> Json:
    if number == _SHELL:
        return {"output": content.text(5) + content.text(6), "exitCode": content.number(3) or 0}
    if number == _EDIT and content.raw(5):
        return {"diff": {"chunks": [{"diffString": content.text(5)}]}}
    if number == _READ and content.raw(10) and read_text:
        try:
            return {"contents": read_text(content.raw(10))}
        except BadJsonError as error:
            return {"lost": str(error)}
    if text := {_READ: 1, _EDIT: 7, _DELETE: 4}.get(number):
        return {"contents": content.text(text)}
    return _texts(content)
