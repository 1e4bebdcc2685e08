"""Turns one stored message, of any format, into a `Message`."""

from collections.abc import Iterable, Iterator

import msgspec

from cursorkit.format.model import CodeBlock, Message, Source, ToolCall
from cursorkit.format.times import TIME_MEMBERS, first_time
from cursorkit.paths.location import parse_uri_object
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig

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


_MEMBERS = (
    *("type", "role", "text", "rawText", "content", "message", "toolFormerData", "codeBlocks"),
    *("modelInfo", "modelType", "context"),
    *(name.partition(".")[0] for name in TIME_MEMBERS),
)
_DECODER = msgspec.json.Decoder(
    msgspec.defstruct("Needed", [(name, Json, None) for name in _MEMBERS], gc=False)
)
_ANSWER = 2
_SIGNS_OF_ACTION = (
    *("toolFormerData", "codeBlocks", "modelInfo", "modelType", "role", "content", "message"),
)


def parse_message(
    value: Json,
    conversation_id: str,
    message_id: str | None,
    source: Source,
    *,
    position: int = 0,
    listed: bool = True,
) -> Message:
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
    return Message(
        conversation_id,
        message_id or as_text(value.get("bubbleId")) or as_text(value.get("id")),
        source,
        role=_role(value),
        text=_text(value) or as_text(content) or _join(parts, thoughts=False),
        thinking=_thinking(value) or _join(parts, thoughts=True),
        tool_calls=(*_tool_call(as_dict(value.get("toolFormerData"))), *_tool_parts(parts)),
        code_blocks=_code_blocks(value),
        created_at=created_at,
        time_field=time_field,
        model=as_text(dig(value, "modelInfo", "modelName")) or as_text(value.get("modelType")),
        position=position,
        listed=listed,
    )


def _role(value: Json) -> str:
    for name in ("role", "type", "sender"):
        stored = value.get(name)
        if role := _ROLES.get(str(stored).lower() if isinstance(stored, str | int) else ""):
            return role
    return "unknown"


def _text(value: Json) -> str | None:
    text = as_text(value.get("text")) or as_text(value.get("rawText"))
    return text or as_text(dig(value, "delegate", "a"))


def _thinking(value: Json) -> str | None:
    if thinking := as_text(dig(value, "thinking", "text")) or as_text(value.get("thinking")):
        return thinking
    blocks = as_list(value.get("allThinkingBlocks"))
    return "\n\n".join(filter(as_text, (dig(block, "text") for block in blocks)))


def _join(parts: list[Json], *, thoughts: bool) -> str:
    """The text of a part of unknown type counts as said, so that it is never lost."""
    texts = (
        part.get("text") or part.get("reasoning") or part.get("thinking")
        for part in parts
        if (part.get("type") in ("reasoning", "thinking")) is thoughts
    )
    return "\n\n".join(filter(as_text, texts))


def _parsed(value: Json) -> Json:
    return (jsontext.try_parse(value) or value) if isinstance(value, str) else value


def _tool_call(data: dict[str, Json]) -> tuple[ToolCall, ...]:
    # Plain messages often carry a `toolFormerData` with only a status in it.
    if not any(data.get(name) for name in ("name", "tool", "params", "rawArgs", "result")):
        return ()
    raw_arguments = _parsed(data.get("rawArgs"))
    number = data.get("tool") if isinstance(data.get("tool"), str | int) else "unknown"
    call = ToolCall(
        name=as_text(data.get("name")) or f"tool {number}",
        id=as_text(data.get("toolCallId")),
        status=as_text(data.get("status")),
        arguments=_parsed(data.get("params")) or raw_arguments,
        raw_arguments=raw_arguments,
        result=data.get("result"),
        details=data.get("additionalData"),
        decision=as_text(data.get("userDecision")),
    )
    return (call,)


def _tool_parts(parts: list[Json]) -> list[ToolCall]:
    """Calls and results in transcripts and CLI chats, where each is a part of a message."""
    return [
        ToolCall(
            name=as_text(part.get("name")) or as_text(part.get("toolName")) or "unknown",
            id=as_text(part.get("toolCallId")) or as_text(part.get("id")),
            arguments=part.get("input") or part.get("args"),
            result=part.get("result") or part.get("content"),
        )
        for part in parts
        if part.get("type") in ("tool_use", "tool-call", "tool_result", "tool-result")
    ]


def _code_blocks(value: Json) -> tuple[CodeBlock, ...]:
    blocks = []
    for block in as_list(value.get("codeBlocks")):
        if content := as_text(dig(block, "content")):
            location = parse_uri_object(block.get("uri"))
            path = location.path if location else None
            blocks.append(CodeBlock(content, path, as_text(block.get("languageId"))))
    return tuple(blocks)


def attached_files(value: Json) -> Iterator[str]:
    for holder in (dig(value, "context"), value):
        for name in ("fileSelections", "selections"):
            for selection in as_list(dig(holder, name)):
                if location := parse_uri_object(dig(selection, "uri")):
                    yield location.uri()


def members_if_action(data: bytes) -> dict[str, Json] | None:
    """What `parse_message` needs to tell a message's actions. None for a plain answer."""
    try:
        # A message has some 70 members. A struct skips the others without building them.
        value = msgspec.structs.asdict(_DECODER.decode(data))
    except (ValueError, RecursionError):
        value = jsontext.parse_faithfully(data)
    if not isinstance(value, dict):
        raise BadJsonError("not a JSON object")
    return value if value.get("type") != _ANSWER or any(map(value.get, _SIGNS_OF_ACTION)) else None


def cited_strings(values: Iterable[Json]) -> Iterator[tuple[bool, str]]:
    """Each string and member name that may be a path, and whether it may be a relative one."""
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
                yield name in ("relativeWorkspacePath", "relevantFiles"), value
