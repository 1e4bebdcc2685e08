"""Turns one stored message, of any format, into a `Message`, and reads the files that it cites."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from cursorkit.format.blobs.fetching import call_part
from cursorkit.format.configuration.secret_members import hide_secret_members
from cursorkit.format.messages.texts import ENCODED_MEMBER
from cursorkit.format.messages.times import TIME_MEMBERS, first_time, parse_prompt_time
from cursorkit.format.messages.tool_calls import is_understood
from cursorkit.format.model import CodeBlock, Message, Source, ToolCall
from cursorkit.paths.location import parse_uri_object
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig
from cursorkit.text.protobuf import Fields, NotProtobufError, decode_base64

CHECKPOINT_BEFORE, CHECKPOINT_AFTER = "checkpointId", "afterCheckpointId"
TIME_TAG = "<timestamp>"
_QUERY_OPENING, _QUERY_CLOSING = "<user_query>", "</user_query>"
_TIMESTAMP = re.compile(r"<timestamp>([^<]{0,200})</timestamp>")
# The start of a message that has the user's role, but that Cursor wrote itself.
_NOT_TYPED = re.compile(
    r"\s*(<(user_info|project_layout|rules|git_status|system[_-]reminder|attached_files|"
    r"(system|task|agent)_notification)[\s>]|\[Previous conversation summary\])"
)
# What Cursor sends in the user's name, as when a background task ends.
_INJECTED = re.compile(r"\s*(?:<timestamp>[^<]*</timestamp>\s*)?<system_notification[\s>]")
_TITLE_LENGTH = 60
# A word that might be a secret, or announce one. It ends a title, as titles are printed unmasked.
_ENDS_A_TITLE = re.compile(
    r"\S{31}|(?=\S*\d)\S{8}|\S*(=|://|\w:\S)|-\w|--|"
    r"\S*(pass|pwd|secret|token|key|auth|credential)\w*\W*:|bearer$|password$|is:$",
    re.IGNORECASE,
)

REDACTED = "[REDACTED]"
UNNAMED_TOOL = "unknown"
_ROLES = {
    "1": "user",
    "2": "assistant",
    "user": "user",
    "human": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "tool": "tool",
    "system": "system",
}
_TEXT_MEMBER_TYPES = (("text", str), ("content", str | list), ("message", str | list | dict))
_ANSWER_TYPE = 2
_KNOWN_VERSIONS = (None, 1, 2, 3)

# The types of the parts in a message's content.
_CALL_PARTS = ("tool_use", "tool-call")
_RESULT_PARTS = ("tool_result", "tool-result")
_REDACTED_PARTS = ("redacted-reasoning", "redacted_thinking")
_THOUGHT_PARTS = ("reasoning", "thinking", *_REDACTED_PARTS)
_KNOWN_PARTS = (None, "text", "image", "file", *_CALL_PARTS, *_RESULT_PARTS, *_THOUGHT_PARTS)

# The members that `parse_message` needs in order to tell what a message did.
_ACTION_MEMBERS = (
    "isSimulatedMsg",
    *("type", "role", "text", "rawText", "content", "message", "toolFormerData", "codeBlocks"),
    *("modelInfo", "modelType", "context", "_v"),
    *(name.partition(".")[0] for name in TIME_MEMBERS),
)
_SIGNS_OF_ACTION = (
    "toolFormerData",
    "codeBlocks",
    "modelInfo",
    "modelType",
    "role",
    "content",
    "message",
)


class Prompt(NamedTuple):
    """Holds a prompt's text, separated from the context and the timestamp that Cursor added."""

    text: str
    context: str = ""
    """The text that Cursor sent with the prompt, such as attached files."""
    time: datetime | None = None
    is_typed: bool = True
    """False if Cursor wrote the message itself, and only gave it the user's role."""
    has_unread_time: bool = False
    """True if the prompt has a timestamp that could not be parsed."""


def unwrap_prompt(text: str) -> Prompt:
    """Splits a prompt as the model saw it into the typed text, the context and the timestamp."""
    start = text.find(_QUERY_OPENING)
    end = text.rfind(_QUERY_CLOSING)
    is_wrapped = start >= 0 and (end > start or text.lstrip().startswith("<"))
    if is_wrapped:
        if end <= start:  # the closing tag is missing
            end = len(text)
        before = text[:start]
        typed = text[start + len(_QUERY_OPENING) : end]
        after = text[end + len(_QUERY_CLOSING) :]
        timestamp = _TIMESTAMP.search(before)
        context = _TIMESTAMP.sub("", before, count=1).strip() + "\n" + after.strip()
    elif timestamp := _TIMESTAMP.match(text):
        typed = text[timestamp.end() :]
        context = ""
    else:
        return Prompt(text, is_typed=not _NOT_TYPED.match(text))
    time = None
    has_unread_time = False
    if timestamp:
        time = parse_prompt_time(timestamp[1])
        if time is None:
            has_unread_time = True
            context = f"{timestamp[1]}\n{context.strip()}"
    is_typed = not (_INJECTED if is_wrapped else _NOT_TYPED).match(typed)
    return Prompt(typed.strip(), context.strip(), time, is_typed, has_unread_time)


def title_from(prompt: str) -> str | None:
    """Makes a title from a prompt's first words, stopping before anything that may be a secret."""
    first_line = prompt[:1000].strip().partition("\n")[0]
    title = ""
    for word in first_line.split():
        if not word.isascii() and not title and not any(map(str.isdigit, word)):
            word = word[: _TITLE_LENGTH // 2]  # some scripts have no spaces
        elif _ENDS_A_TITLE.match(word) or len(title) + len(word) > _TITLE_LENGTH:
            return f"{title}..." if title else None
        title = f"{title} {word}".lstrip()
    return title or None


def parse_message(
    value: Json,
    conversation_id: str,
    message_id: str | None,
    source: Source,
    *,
    position: int = 0,
    listed: bool = True,
) -> Message:
    """Parses a stored message of any format. A value that is unreadable gives a gap."""
    if isinstance(value, str):
        value = {"text": value}
    if not isinstance(value, dict):
        gap = str(value) if isinstance(value, BadJsonError) else "the message is not a JSON object"
        return Message(
            conversation_id, message_id, source, position=position, gap=gap, listed=listed
        )
    content = dig(value, "message", "content") or value.get("content") or value.get("message")
    parts = [as_dict(part) or {"type": "text", "text": part} for part in as_list(content)]
    created_at, time_field = first_time(value, TIME_MEMBERS)
    role = _role(value)
    calls = (*_editor_tool_call(value.get("toolFormerData")), *_agent_tool_calls(parts, value))
    text = _text(value) or as_text(content) or _join_parts(parts, thoughts=False)
    context = ""
    unknown = _not_understood(value, role, parts, calls)
    if role == "user" and "role" in value:  # the editor stores its prompts unwrapped, with no role
        prompt = unwrap_prompt(text)
        text, context = prompt.text, prompt.context
        if prompt.time and not created_at:
            created_at, time_field = prompt.time, TIME_TAG
        if not prompt.is_typed or dig(value, "providerOptions", "cursor", "isSummary"):
            role = "system"
        elif calls and not text and all(call.is_result for call in calls):
            role = "tool"
        if prompt.has_unread_time:
            unknown.append("prompt time in another format")
    if role == "user" and (value.get("isSimulatedMsg") is True or _INJECTED.match(text)):
        role = "system"
    return Message(
        conversation_id,
        message_id or as_text(value.get("bubbleId")) or as_text(value.get("id")),
        source,
        role=role,
        text=text,
        thinking=_thinking(value) or _join_parts(parts, thoughts=True),
        tool_calls=calls,
        code_blocks=_code_blocks(value),
        created_at=created_at,
        time_field=time_field,
        model=as_text(dig(value, "modelInfo", "modelName")) or as_text(value.get("modelType")),
        position=position,
        listed=listed,
        context=context,
        error=_error_text(value.get("errorDetails") or value.get("error")),
        unknown=tuple(unknown),
    )


def kind_name(stored: Json) -> str:
    """Returns a stored type name or version, cut down to what is safe to print."""
    return re.sub(r"[^\w .-]", "", str(stored)[:24]) if isinstance(stored, str | int) else "?"


def _not_understood(
    value: Json, role: str, parts: list[Json], calls: Iterable[ToolCall]
) -> list[str]:
    """Lists descriptions of whatever in a stored message cursorkit does not understand."""
    unknown = []
    for part in parts:
        if part.get("type") not in _KNOWN_PARTS:
            unknown.append(f"part type '{kind_name(part['type'])}'")
    if value.get("_v") not in _KNOWN_VERSIONS:
        unknown.append(f"message version {kind_name(value['_v'])}")
    if not all(isinstance(value.get(name) or "", types) for name, types in _TEXT_MEMBER_TYPES):
        unknown.append("shape of a message's text")
    if role == "unknown":
        kind = value.get("role") or value.get("type")
        if kind:
            unknown.append(f"message type '{kind_name(kind)}'")
    tool_data = value.get("toolFormerData")
    if tool_data and not calls and not _is_bare_status(tool_data):
        unknown.append("shape of a tool call")
    for call in calls:
        if not is_understood(call):
            unknown.append(f"tool call '{kind_name(call.name)}'")
    return unknown


def _is_bare_status(data: Json) -> bool:
    """Returns True if a `toolFormerData` holds only a status, as a plain message's often does."""
    status_members = (
        "additionalData",
        "status",
        "toolCallId",
        "modelCallId",
        "toolIndex",
        "userDecision",
    )
    return isinstance(data, dict) and not any(
        data[name] for name in data if name not in status_members
    )


def _error_text(stored: Json) -> str | None:
    """Returns the text of a stored error, or else its JSON with secret members hidden."""
    parsed = _parse_if_json(stored)
    if not isinstance(parsed, dict):
        return as_text(parsed)
    names = ("clientVisibleErrorMessage", "modelVisibleErrorMessage", "message", "error")
    texts = dict.fromkeys(filter(None, (as_text(parsed.get(name)) for name in names)))
    if texts:
        return "\n".join(texts)
    return jsontext.dumps(hide_secret_members(parsed)) if parsed else None


def _role(value: Json) -> str:
    """Returns a stored message's role, from whichever member its format uses, or "unknown"."""
    for name in ("role", "type", "sender"):
        stored = value.get(name)
        if not isinstance(stored, str | int):
            continue
        if role := _ROLES.get(str(stored).lower()):
            return role
    return "unknown"


def _text(value: Json) -> str | None:
    """Returns a message's text from the members that the editor uses for it."""
    text = as_text(value.get("text")) or as_text(value.get("rawText"))
    return text or as_text(dig(value, "delegate", "a"))


def _thinking(value: Json) -> str | None:
    """Returns the model's reasoning from the members that the editor uses for it."""
    thinking = as_text(dig(value, "thinking", "text")) or as_text(value.get("thinking"))
    if thinking:
        return thinking
    blocks = as_list(value.get("allThinkingBlocks"))
    return "\n\n".join(filter(as_text, (dig(block, "text") for block in blocks)))


def _join_parts(parts: list[Json], *, thoughts: bool) -> str:
    """Joins the texts of a message's reasoning parts, or with `thoughts` off, of its other parts.

    A part of unknown type counts as ordinary text, so that its text is never lost.
    """
    texts = []
    for part in parts:
        is_thought = part.get("type") in _THOUGHT_PARTS
        if is_thought is not thoughts:
            continue
        text = part.get("text") or part.get("reasoning") or part.get("thinking")
        if not text and part.get("type") in _REDACTED_PARTS:
            text = REDACTED
        if as_text(text):
            texts.append(text)
    return "\n\n".join(texts)


def _parse_if_json(value: Json) -> Json:
    """Parses a string that holds JSON. Any other value, and empty JSON, is returned as it is."""
    return (jsontext.try_parse(value) or value) if isinstance(value, str) else value


def _editor_tool_call(data: Json) -> tuple[ToolCall, ...]:
    """Returns the tool call in an editor message's `toolFormerData`, as a tuple of one or none."""
    if not isinstance(data, dict):
        return ()
    raw_arguments = _parse_if_json(data.get("rawArgs"))
    arguments = _parse_if_json(data.get("params")) or raw_arguments
    encoded = {} if arguments else _decode_call(data.get(ENCODED_MEMBER))
    call_members = ("name", "tool", "params", "rawArgs", "result", "error")
    if not encoded and not any(map(data.get, call_members)):
        return ()
    number = data.get("tool") if isinstance(data.get("tool"), str | int) else "unknown"
    call = ToolCall(
        name=as_text(data.get("name")) or encoded.get("toolName") or f"tool {number}",
        id=as_text(data.get("toolCallId")),
        status=as_text(data.get("status")) or encoded.get("status"),
        arguments=arguments or encoded.get("args"),
        raw_arguments=raw_arguments,
        result=data.get("result", encoded.get("result")),
        details=data.get("additionalData"),
        decision=as_text(data.get("userDecision")),
        error=_error_text(data.get("error") or encoded.get("error")),
    )
    return (call,)


def _decode_call(stored: Json) -> dict[str, Json]:
    """Decodes a tool call that is stored as a base64 protobuf. Returns {} if it is unreadable."""
    if not as_text(stored):
        return {}
    data = decode_base64(jsontext.to_bytes(stored))
    if data:
        with suppress(NotProtobufError):
            return call_part(Fields(data))
    return {}


def _agent_tool_calls(parts: list[Json], message: Json) -> Iterator[ToolCall]:
    """Yields the tool calls and tool results among the parts of an agent's message."""
    for part in parts:
        if part.get("type") not in (*_CALL_PARTS, *_RESULT_PARTS):
            continue
        summary = dig(message, "providerOptions", "cursor", "highLevelToolCallResult")
        implied_status = None
        if "rejected" in as_dict(dig(summary, "output")):
            implied_status = "rejected"
        elif part.get("is_error") or part.get("isError") or dig(summary, "isError"):
            implied_status = "error"
        ids = (as_text(part.get(name)) for name in ("toolCallId", "tool_use_id", "id"))
        results = (part.get(name) for name in ("result", "content", "output"))
        yield ToolCall(
            name=as_text(part.get("name")) or as_text(part.get("toolName")) or UNNAMED_TOOL,
            id=next(filter(None, ids), None),
            status=as_text(part.get("status")) or implied_status,
            arguments=_parse_if_json(part.get("input") or part.get("args")) or None,
            result=next((result for result in results if result is not None), None),
            error=_error_text(part.get("error")),
            is_result=part["type"] in _RESULT_PARTS,
        )


def _code_blocks(value: Json) -> tuple[CodeBlock, ...]:
    """Returns the non-empty code blocks that a stored message keeps apart from its text."""
    blocks = []
    for block in as_list(value.get("codeBlocks")):
        if content := as_text(dig(block, "content")):
            location = parse_uri_object(block.get("uri"))
            path = location.path if location else None
            blocks.append(CodeBlock(content, path, as_text(block.get("languageId"))))
    return tuple(blocks)


def attached_files(value: Json) -> Iterator[str]:
    """Yields the URI of each file or selection that the user attached to a stored prompt."""
    for holder in (dig(value, "context"), value):
        for name in ("fileSelections", "selections"):
            for selection in as_list(dig(holder, name)):
                if location := parse_uri_object(dig(selection, "uri")):
                    yield location.uri()


def members_if_action(data: bytes) -> dict[str, Json] | None:
    """Parses only the members of a message that `parse_message` needs to tell what it did.

    Returns None for a plain answer, which did nothing. Raises `BadJsonError` for a damaged message.
    """
    value = jsontext.parse_members(data, _ACTION_MEMBERS)
    if not isinstance(value, dict):
        raise BadJsonError("not a JSON object")
    is_plain_answer = value.get("type") == _ANSWER_TYPE and not any(
        map(value.get, _SIGNS_OF_ACTION)
    )
    return None if is_plain_answer else value


def cited_strings(values: Iterable[Json]) -> Iterator[tuple[bool, str]]:
    """Yields each string and member name in stored values that may be a path.

    Each comes after a flag that is True if the path may be relative to the workspace.
    """
    for root in values:
        pending = [("", root)]
        while pending:
            name, value = pending.pop()
            if isinstance(value, dict):
                yield from ((False, key) for key in value if "://" in key)
                # A search result names files that the chat never used.
                pending += [(key, item) for key, item in value.items() if item and key != "result"]
            elif isinstance(value, list):
                pending += [(name, item) for item in value]
            elif isinstance(value, str) and name == "params":
                pending.append(("", jsontext.try_parse(value)))
            elif isinstance(value, str):
                may_be_relative = name in ("relativeWorkspacePath", "relevantFiles")
                yield may_be_relative, value


def with_named_results(messages: Iterable[Message]) -> Iterator[Message]:
    """Yields the messages, giving each unnamed tool result the name of the call it answers."""
    names_by_call_id: dict[str | None, str] = {}

    def with_name(call: ToolCall) -> ToolCall:
        """Gives an unnamed result its call's name, which is then forgotten."""
        if call.is_result and call.name == UNNAMED_TOOL:
            return replace(call, name=names_by_call_id.pop(call.id, call.name))
        return call

    for message in messages:
        calls = message.tool_calls
        for call in calls:
            if call.result is None and not call.is_result:
                names_by_call_id[call.id] = call.name
        if any(call.is_result for call in calls):
            message = replace(message, tool_calls=tuple(map(with_name, calls)))
        yield message


def stated_folders(value: Json) -> list[str]:
    """Returns the URIs of the folders that were open when a stored message was written."""
    return list(filter(as_text, as_list(dig(value, "workspaceUris"))))


def checkpoints_of(message: Json) -> list[str]:
    """Returns the ids of the checkpoints from before and after a message."""
    ids = (as_text(dig(message, member)) for member in (CHECKPOINT_BEFORE, CHECKPOINT_AFTER))
    return list(filter(None, ids))


def request_id_of(message: Json) -> str | None:
    """Returns the id of the request that a prompt began, which also names its checkpoint folder."""
    return as_text(dig(message, "requestId"))
