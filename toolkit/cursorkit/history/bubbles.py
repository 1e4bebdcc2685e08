"""Turns one stored message, of any format, into a `Message`."""

from cursorkit import jsontext
from cursorkit.history.model import CodeBlock, Message, Source, ToolCall
from cursorkit.history.times import TIME_MEMBERS, first_time
from cursorkit.jsontext import Json, as_dict, as_list, as_text, dig
from cursorkit.paths.location import parse_uri_object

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
        gap = "the message is not a JSON object"
        return Message(conversation_id, message_id, source, position=position, gap=gap)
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
