"""Turns one stored message, of any format, into a `Message`."""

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
_OPENING, _CLOSING = "<user_query>", "</user_query>"
_TIME = re.compile(r"<timestamp>([^<]{0,200})</timestamp>")
_NOT_TYPED = re.compile(
    r"\s*(<(user_info|project_layout|rules|git_status|system[_-]reminder|attached_files|"
    r"(system|task|agent)_notification)[\s>]|\[Previous conversation summary\])"
)
_TITLE_LENGTH = 60
# Whatever might be a secret, or say that one follows. Titles are printed unmasked.
_ENDS_A_TITLE = re.compile(
    r"\S{31}|(?=\S*\d)\S{8}|\S*(=|://|\w:\S)|-\w|--|"
    r"\S*(pass|pwd|secret|token|key|auth|credential)\w*\W*:|bearer$|password$|is:$",
    re.IGNORECASE,
)


class Prompt(NamedTuple):
    text: str
    context: str = ""
    """What Cursor sent with it, such as attached files."""
    time: datetime | None = None
    is_typed: bool = True
    has_unread_time: bool = False


def unwrap_prompt(text: str) -> Prompt:
    start, end = text.find(_OPENING), text.rfind(_CLOSING)
    is_wrapped = start >= 0 and (end > start or text.lstrip().startswith("<"))
    if is_wrapped:
        end = end if end > start else len(text)
        before, after = text[:start], text[end + len(_CLOSING) :]
        typed, stamp = text[start + len(_OPENING) : end], _TIME.search(before)
        context = _TIME.sub("", before, count=1).strip() + "\n" + after.strip()
    elif stamp := _TIME.match(text):
        typed, context = text[stamp.end() :], ""
    else:
        return Prompt(text, is_typed=not _NOT_TYPED.match(text))
    time = stamp and parse_prompt_time(stamp[1])
    if stamp and not time:
        context = f"{stamp[1]}\n{context.strip()}"
    is_typed = is_wrapped or not _NOT_TYPED.match(typed)
    return Prompt(typed.strip(), context.strip(), time, is_typed, bool(stamp and not time))


def title_from(prompt: str) -> str | None:
    """The prompt's first words."""
    words, title = prompt[:1000].strip().partition("\n")[0].split(), ""
    for word in words:
        if not word.isascii() and not title and not any(map(str.isdigit, word)):
            word = word[: _TITLE_LENGTH // 2]  # some scripts have no spaces
        elif _ENDS_A_TITLE.match(word) or len(title) + len(word) > _TITLE_LENGTH:
            return f"{title}..." if title else None
        title = f"{title} {word}".lstrip()
    return title or None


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
    *("modelInfo", "modelType", "context", "_v"),
    *(name.partition(".")[0] for name in TIME_MEMBERS),
)
_SHAPES = (("text", str), ("content", str | list), ("message", str | list | dict))
_ANSWER = 2
_VERSIONS = (None, 1, 2, 3)
_CALLS, _RESULTS = ("tool_use", "tool-call"), ("tool_result", "tool-result")
_THOUGHTS = ("reasoning", "thinking", "redacted-reasoning", "redacted_thinking")
_PARTS = (None, "text", "image", "file", *_CALLS, *_RESULTS, *_THOUGHTS)
REDACTED = "[REDACTED]"
UNNAMED = "unknown"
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
    role, calls = (
        _role(value),
        (*_tool_call(value.get("toolFormerData")), *_tool_parts(parts, value)),
    )
    text, context = _text(value) or as_text(content) or _join(parts, thoughts=False), ""
    unknown = _not_understood(value, role, parts, calls)
    if role == "user" and "role" in value:  # the editor's own prompts are as they were typed
        prompt = unwrap_prompt(text)
        text, context = prompt.text, prompt.context
        if prompt.time and not created_at:
            created_at, time_field = prompt.time, TIME_TAG
        if not prompt.is_typed or dig(value, "providerOptions", "cursor", "isSummary"):
            role = "system"
        elif calls and not text and all(call.is_result for call in calls):
            role = "tool"
        unknown += ["prompt time in another format"] if prompt.has_unread_time else []
    return Message(
        conversation_id,
        message_id or as_text(value.get("bubbleId")) or as_text(value.get("id")),
        source,
        role=role,
        text=text,
        thinking=_thinking(value) or _join(parts, thoughts=True),
        tool_calls=calls,
        code_blocks=_code_blocks(value),
        created_at=created_at,
        time_field=time_field,
        model=as_text(dig(value, "modelInfo", "modelName")) or as_text(value.get("modelType")),
        position=position,
        listed=listed,
        context=context,
        error=_error(value.get("errorDetails") or value.get("error")),
        unknown=tuple(unknown),
    )


def kind_name(stored: Json) -> str:
    """A stored type or version, cut down to what is safe to print."""
    return re.sub(r"[^\w .-]", "", str(stored)[:24]) if isinstance(stored, str | int) else "?"


def _not_understood(
    value: Json, role: str, parts: list[Json], calls: Iterable[ToolCall]
) -> list[str]:
    found = [f"part type '{kind_name(p['type'])}'" for p in parts if p.get("type") not in _PARTS]
    if value.get("_v") not in _VERSIONS:
        found.append(f"message version {kind_name(value['_v'])}")
    if not all(isinstance(value.get(name) or "", kinds) for name, kinds in _SHAPES):
        found.append("shape of a message's text")
    if role == "unknown" and (kind := value.get("role") or value.get("type")):
        found.append(f"message type '{kind_name(kind)}'")
    if (data := value.get("toolFormerData")) and not (calls or _is_bare_status(data)):
        found.append("shape of a tool call")
    return found + [f"tool call '{kind_name(c.name)}'" for c in calls if not is_understood(c)]


def _is_bare_status(data: Json) -> bool:
    """Plain messages often carry a `toolFormerData` with only a status in it."""
    known = ("additionalData", "status", "toolCallId", "modelCallId", "toolIndex", "userDecision")
    return isinstance(data, dict) and not any(data[name] for name in data if name not in known)


def _error(stored: Json) -> str | None:
    parsed = _parsed(stored)
    if not isinstance(parsed, dict):
        return as_text(parsed)
    names = ("clientVisibleErrorMessage", "modelVisibleErrorMessage", "message", "error")
    texts = dict.fromkeys(filter(None, (as_text(parsed.get(name)) for name in names)))
    return "\n".join(texts) or (jsontext.dumps(hide_secret_members(parsed)) if parsed else None)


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
        part.get("text")
        or part.get("reasoning")
        or part.get("thinking")
        or (part.get("type") in _THOUGHTS[2:] and REDACTED)
        for part in parts
        if (part.get("type") in _THOUGHTS) is thoughts
    )
    return "\n\n".join(filter(None, map(as_text, texts)))


def _parsed(value: Json) -> Json:
    return (jsontext.try_parse(value) or value) if isinstance(value, str) else value


def _tool_call(data: Json) -> tuple[ToolCall, ...]:
    if not isinstance(data, dict):
        return ()
    raw_arguments = _parsed(data.get("rawArgs"))
    arguments = _parsed(data.get("params")) or raw_arguments
    encoded = {} if arguments else _encoded_call(data.get(ENCODED_MEMBER))
    if not (
        encoded or any(map(data.get, ("name", "tool", "params", "rawArgs", "result", "error")))
    ):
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
        error=_error(data.get("error") or encoded.get("error")),
    )
    return (call,)


def _encoded_call(stored: Json) -> dict[str, Json]:
    with suppress(NotProtobufError):
        if as_text(stored) and (data := decode_base64(jsontext.to_bytes(stored))):
            return call_part(Fields(data))
    return {}


def _tool_parts(parts: list[Json], message: Json) -> Iterator[ToolCall]:
    """Calls and results in the agent's messages, where each is a part."""
    for part in parts:
        if part.get("type") not in (*_CALLS, *_RESULTS):
            continue
        stated = dig(message, "providerOptions", "cursor", "highLevelToolCallResult")
        has_failed = part.get("is_error") or part.get("isError") or dig(stated, "isError")
        refused = "rejected" in as_dict(dig(stated, "output")) and "rejected"
        ids = (as_text(part.get(name)) for name in ("toolCallId", "tool_use_id", "id"))
        results = (part.get(name) for name in ("result", "content", "output"))
        yield ToolCall(
            name=as_text(part.get("name")) or as_text(part.get("toolName")) or UNNAMED,
            id=next(filter(None, ids), None),
            status=as_text(part.get("status")) or refused or ("error" if has_failed else None),
            arguments=_parsed(part.get("input") or part.get("args")) or None,
            result=next((each for each in results if each is not None), None),
            error=_error(part.get("error")),
            is_result=part["type"] in _RESULTS,
        )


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
    value = jsontext.parse_members(data, _MEMBERS)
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


def with_named_results(messages: Iterable[Message]) -> Iterator[Message]:
    """A result that gives only its call's id takes the call's name."""
    names: dict[str | None, str] = {}
    for message in messages:
        calls = message.tool_calls
        names |= {
            call.id: call.name for call in calls if call.result is None and not call.is_result
        }
        if any(call.is_result for call in calls):
            named = (
                replace(c, name=names.pop(c.id, c.name)) if c.is_result and c.name == UNNAMED else c
                for c in calls
            )
            message = replace(message, tool_calls=tuple(named))
        yield message


def stated_folders(value: Json) -> list[str]:
    """Those that were open when a message was written."""
    return list(filter(as_text, as_list(dig(value, "workspaceUris"))))


def checkpoints_of(message: Json) -> list[str]:
    """Returns the ids of the checkpoints from before and after a message."""
    names = (as_text(dig(message, member)) for member in (CHECKPOINT_BEFORE, CHECKPOINT_AFTER))
    return list(filter(None, names))


def request_id_of(message: Json) -> str | None:
    """Returns the id of the request that a prompt began, which also names its checkpoint folder."""
    return as_text(dig(message, "requestId"))
