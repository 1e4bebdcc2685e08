"""Fetches the blobs of an agent state, checked against their hashes, and decodes its tool calls.

There is no protobuf schema here, so fields are read by their numbers.
"""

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

_EMPTY_DIGEST = hashlib.sha256().digest()
_MOST_REPEATS = 20_000
_MOST_REPEATED_BYTES = 4 * MAX_VALUE_BYTES
_HASH_MISMATCH = "its stored content is encrypted or damaged"

UNKNOWN_TOOL = "protobuf tool"
# The fields of a tool call. Each tool has a field of its own, whose number identifies the tool.
CALL_ID, STARTED_AT, ENDED_AT = 57, 59, 60
TASK, TRUNCATED = 19, 34
_SHELL, _DELETE, _READ, _EDIT, _MCP = 1, 3, 8, 12, 15
_NOT_TOOLS = (54, CALL_ID)
# The fields within a tool's field.
_ARGUMENTS, _RESULT = 1, 2
# The fields of a result. The one that is present says how the call ended.
_SUCCESS, _SHELL_FAILURE = 1, 2
# For each tool that works on a file, the field of a successful result that holds the file's text.
_FILE_TEXT_FIELDS = {_READ: 1, _EDIT: 7, _DELETE: 4}

ReadText = Callable[[bytes], str]


class EndlessStateError(Exception):
    """Signals that an agent state cites the same blobs too many times to be read to its end.

    A few blobs that cite each other many times can stand for billions of messages.
    """


@dataclass
class BlobSource:
    """Reads the blobs in one table by their SHA-256, and limits how often they may be read again.

    A blob that matches its hash can't be part of a cycle. The methods that read raise
    `BadJsonError` for a blob that is absent or damaged, and `EndlessStateError` once the limit is
    passed.
    """

    database: Database
    table: str
    prefix: str = ""
    _seen: set[bytes] = field(default_factory=set)
    _repeats: int = 0
    _repeated_bytes: int = 0

    def afresh(self) -> "BlobSource":
        """Returns a copy for another pass over the blobs, with no repeated reads counted yet."""
        return replace(self, _seen=set(), _repeats=0, _repeated_bytes=0)

    def source(self, digest: bytes) -> Source:
        """Returns the database, table and key at which a blob is stored."""
        return Source(self.database.path, self.table, self.prefix + digest[:32].hex())

    def stored(self, digest: bytes) -> bytes:
        """Returns a blob's bytes, whether or not they match its hash."""
        row = self.database.get(self.table, self.prefix + digest[:33].hex())
        if digest in self._seen:
            self._repeats += 1
            if row:
                self._repeated_bytes += row.size
            if self._repeats > _MOST_REPEATS or self._repeated_bytes > _MOST_REPEATED_BYTES:
                raise EndlessStateError
        self._seen.add(digest)
        if digest == _EMPTY_DIGEST:
            return b""
        if row is None or row.is_null:
            raise BadJsonError("its stored content is absent")
        data = row.data()
        with suppress(binascii.Error):  # the global database may keep a blob as hex text
            if row.storage == "text" and hashlib.sha256(data).digest() != digest:
                return binascii.unhexlify(data)
        return data

    def data(self, digest: bytes) -> bytes:
        """Returns a blob's bytes, after checking that they match its hash."""
        data = self.stored(digest)
        if hashlib.sha256(data).digest() != digest:
            raise BadJsonError(_HASH_MISMATCH)
        return data

    def fields(self, digest: bytes) -> Fields:
        """Returns a blob parsed as a protobuf message, after checking its hash."""
        message = Fields(self.data(digest), may_be_cut=True)
        if message.flaw:
            raise BadJsonError(f"its stored content is cut off or malformed: {message.flaw}")
        return message

    def text(self, digest: bytes) -> str:
        """Returns a blob decoded as UTF-8 text, after checking its hash."""
        return self.data(digest).decode("utf-8", "replace")

    def message(self, digest: bytes) -> Json:
        """Returns a blob that holds one JSON message that the model saw.

        Such a blob cites no other, so it is accepted even if it does not match its hash.
        """
        data = self.stored(digest)
        value = try_parse(data)
        if not dig(value, "role"):
            matches_hash = hashlib.sha256(data).digest() == digest
            raise BadJsonError(
                "its stored content is no message" if matches_hash else _HASH_MISMATCH
            )
        return value


class _Tool(NamedTuple):
    """Describes how the calls of one of the agent's tools are encoded."""

    name: str
    arguments: dict[int, str]
    """The name of each text argument, by field number. If none is named, every text is shown."""
    rejected: int = 0
    """The field of the result that means that the user rejected the call."""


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


def call_part(call: Fields, read_text: ReadText | None = None) -> dict[str, Json]:
    """Converts a protobuf tool call into the JSON `tool-call` part of an agent's message.

    `read_text` fetches a blob that holds a long result. Raises `NotProtobufError`.
    """
    numbers = [number for number in call if number not in _NOT_TOOLS]
    known_numbers = (number for number in numbers if number in _TOOLS)
    tool_number = next(known_numbers, min(numbers, default=0))
    tool = _TOOLS.get(tool_number) or _Tool(f"{UNKNOWN_TOOL} {tool_number}", {})
    body = call.inner(tool_number)
    part = {
        "type": "tool-call",
        "toolName": tool.name,
        "toolCallId": call.text(CALL_ID),
        "args": _decode_arguments(tool_number, tool, body.inner(_ARGUMENTS)),
    }
    result = body.inner(_RESULT)
    kind = min(result, default=None)
    if kind is None:
        return part
    content = result.inner(kind)
    is_failed_command = tool_number == _SHELL and kind == _SHELL_FAILURE
    if kind == _SUCCESS or is_failed_command:
        is_mcp_error = tool_number == _MCP and content.number(2)
        status = "error" if is_failed_command or is_mcp_error else "completed"
        return part | {"status": status, "result": _decode_result(tool_number, content, read_text)}
    status = "rejected" if kind == tool.rejected else "error"
    return part | {"status": status, "error": _joined_strings(content)}


def time_of(call: Fields) -> int | None:
    """Returns when a protobuf tool call started, or failing that ended, in epoch milliseconds."""
    return call.number(STARTED_AT) or call.number(ENDED_AT)


def file_path(call: Fields) -> str:
    """Returns the path that a protobuf tool call read, edited or deleted; "" for other calls."""
    for tool_number in (_READ, _EDIT, _DELETE):
        if tool_number in call:
            return call.text(tool_number, _ARGUMENTS, 1)
    return ""


def file_result(call: Fields, read_blob: Callable[[bytes], bytes]) -> dict[str, Json]:
    """Returns the file contents and sizes in the result of a protobuf read, edit or delete call.

    The members have the names that the call's JSON form uses, and the contents are bytes. Raises
    `BadJsonError` if the blob with a read's text is absent or damaged.
    """
    edit = call.inner(_EDIT, _RESULT, _SUCCESS)
    delete = call.inner(_DELETE, _RESULT, _SUCCESS)
    read = call.inner(_READ, _RESULT, _SUCCESS)
    texts = {
        "beforeFullFileContent": edit.all(6),
        "afterFullFileContent": edit.all(7),
        "prevContent": delete.all(4),
        "content": read.all(1) or read.all(6),
    }
    result: dict[str, Json] = {name: bytes(values[-1]) for name, values in texts.items() if values}
    digest = read.raw(10) or read.raw(9)  # the blob with a text file, or with a binary one
    if digest:
        result["content"] = read_blob(digest)
    numbers = {
        "exceededLimit": read.number(3),
        "totalLines": read.number(4),
        "fileSize": read.number(5) or delete.number(3),
    }
    return result | {name: number for name, number in numbers.items() if number}


def _joined_strings(message: Fields) -> str:
    """Returns all the strings in a protobuf message, one on each line."""
    return "\n".join(strings_in(message.data))


def _decode_arguments(tool_number: int, tool: _Tool, encoded: Fields) -> Json:
    """Returns a tool call's known arguments by name, or if it has none, all their text."""
    arguments: dict[str, Json] = {
        name: encoded.text(field_number) for field_number, name in tool.arguments.items()
    }
    if tool_number == _MCP:
        entries = map(Fields, encoded.all(2))  # a map from each argument's name to its value
        arguments["arguments"] = {
            entry.text(1): _joined_strings(entry.inner(2)) for entry in entries
        }
    non_empty = {name: value for name, value in arguments.items() if value}
    return non_empty or _joined_strings(encoded)


def _decode_result(tool_number: int, content: Fields, read_text: ReadText | None) -> Json:
    """Converts a tool's protobuf result to JSON: command output, a diff, file contents or text."""
    if tool_number == _SHELL:
        return {"output": content.text(5) + content.text(6), "exitCode": content.number(3) or 0}
    if tool_number == _EDIT and content.raw(5):
        return {"diff": {"chunks": [{"diffString": content.text(5)}]}}
    if tool_number == _READ and content.raw(10) and read_text:
        try:
            return {"contents": read_text(content.raw(10))}
        except BadJsonError as error:
            return {"lost": str(error)}
    if tool_number in _FILE_TEXT_FIELDS:
        return {"contents": content.text(_FILE_TEXT_FIELDS[tool_number])}
    return _joined_strings(content)
