"""Fetches the blobs of an agent state, checked against their hashes, and decodes its tool calls."""

import binascii
import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cursorkit.format.model import Source
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import BadJsonError, Json, dig, try_parse
from cursorkit.text.protobuf import Fields, strings_in

_EMPTY = hashlib.sha256().digest()
_MOST_REPEATS = 20_000
_MOST_REPEATED_BYTES = 4 * MAX_VALUE_BYTES
_NOT_ITS_HASH = "its blob is encrypted or damaged"


class EndlessStateError(Exception):
    """A few blobs that cite each other many times can stand for billions of messages."""


@dataclass
class BlobSource:
    """A blob that matches its hash can't be part of a cycle."""

    database: Database
    table: str
    prefix: str = ""
    _seen: set[bytes] = field(default_factory=set)
    _repeats: int = 0
    _repeated_bytes: int = 0

    def afresh(self) -> "BlobSource":
        """For another pass over the same blobs."""
        return replace(self, _seen=set(), _repeats=0, _repeated_bytes=0)

    def source(self, digest: bytes) -> Source:
        return Source(self.database.path, self.table, self.prefix + digest[:32].hex())

    def stored(self, digest: bytes) -> bytes:
        """Unchecked. Raises `BadJsonError`, as the other methods do."""
        row = self.database.get(self.table, self.prefix + digest[:33].hex())
        if digest in self._seen:
            self._repeats += 1
            self._repeated_bytes += row.size if row else 0
            if self._repeats > _MOST_REPEATS or self._repeated_bytes > _MOST_REPEATED_BYTES:
                raise EndlessStateError
        self._seen.add(digest)
        if digest == _EMPTY:
            return b""
        if row is None or row.is_null:
            raise BadJsonError("its blob is absent")
        data = row.data()
        with suppress(binascii.Error):  # the global database may keep one as hex text
            if row.storage == "text" and hashlib.sha256(data).digest() != digest:
                return binascii.unhexlify(data)
        return data

    def data(self, digest: bytes) -> bytes:
        data = self.stored(digest)
        if hashlib.sha256(data).digest() != digest:
            raise BadJsonError(_NOT_ITS_HASH)
        return data

    def fields(self, digest: bytes) -> Fields:
        message = Fields(self.data(digest), may_be_cut=True)
        if message.flaw:
            raise BadJsonError(f"its blob is cut off or malformed: {message.flaw}")
        return message

    def text(self, digest: bytes) -> str:
        return self.data(digest).decode("utf-8", "replace")

    def message(self, digest: bytes) -> Json:
        """One that the model saw. It cites nothing, so it is taken whatever its hash."""
        data = self.stored(digest)
        if not dig(value := try_parse(data), "role"):
            is_whole = hashlib.sha256(data).digest() == digest
            raise BadJsonError("its blob is no message" if is_whole else _NOT_ITS_HASH)
        return value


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
