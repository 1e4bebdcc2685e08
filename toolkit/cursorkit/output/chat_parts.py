"""Decides what a reader sees of a chat. The terminal, Markdown and HTML only lay it out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from cursorkit.chats.shown import ChatCopy, ChatSummary, ShownMessage
from cursorkit.format.messages.parsing import REDACTED
from cursorkit.format.messages.tool_outline import Excerpt, Tool, present_call
from cursorkit.format.model import State
from cursorkit.text.wording import count

UNTITLED = "(untitled)"
_UNLISTED = "The chat's list does not name the messages below, so their order may not be true."


@dataclass(frozen=True)
class Speaker:
    """Starts a turn: a run of messages by one role."""

    role: str
    detail: str


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class Thinking:
    text: str


@dataclass(frozen=True)
class Notice:
    """Our own words, as for a gap."""

    text: str


@dataclass(frozen=True)
class Actions:
    """A run of tool calls, in one line."""

    text: str


Part = Speaker | Actions | Prose | Thinking | Tool | Excerpt | Notice


def when(time: datetime | None) -> str | None:
    return time.strftime("%Y-%m-%d %H:%M UTC") if time else None


def facts(chat: ChatSummary) -> list[tuple[str, str]]:
    is_plain = chat.state is State.ACTIVE and not chat.archived
    state = chat.state.value + (", archived" if chat.archived else "")
    found = {
        "Chat": chat.id,
        "Workspace": chat.location or chat.workspace_id,
        "Subagent of": chat.parent_id,
        "Started": when(chat.created_at),
        "Last change": when(chat.updated_at),
        "Messages": f"{chat.messages:,} ({chat.format.value})",
        "State": None if is_plain else state,
        "Model": chat.model,
        "Copy": f"{chat.copy} of {len(chat.copies)}" if chat.copies else None,
    }
    return [(name, value) for name, value in found.items() if value]


def chat_parts(
    chat: ChatSummary, messages: Iterable[ShownMessage]
) -> Iterator[tuple[int | None, list[Part]]]:
    """The parts of each message, with its position."""
    if chat.problem:
        yield None, [Notice(f"This chat is damaged: {chat.problem}.")]
    elif chat.state is State.DELETED and chat.messages:
        yield None, [Notice("This chat was deleted in Cursor. Below is what is left of it.")]
    for each in chat.copies:
        if each.number != chat.copy and (each.diverges or each.number == 1):
            yield None, [Notice(_other_copy(each))]
    role, listed, is_empty = None, True, True
    for message in messages:
        parts: list[Part] = [Notice(_UNLISTED)] if listed and not message.listed else []
        listed, is_empty = message.listed, False
        if message.gap:
            named = f" ({message.id})" if message.id else ""
            parts.append(Notice(f"Gap at message {message.position}{named}: {message.gap}."))
            role = None
        else:
            if message.role == "tool" and role == "assistant":
                message = replace(message, role="assistant")  # a result belongs with its call
            if message.role != role or role == "user":
                model = None if message.role == "user" else message.model
                detail = ", ".join(filter(None, (when(message.created_at), model)))
                parts.append(Speaker(message.role, detail))
            role = message.role
            parts += _content(message) or [Notice("This message has no text.")]
        yield message.position, parts
    if is_empty and not chat.problem:
        is_deleted = chat.state is State.DELETED
        cause = "was deleted. `cursorkit recover` may find it" if is_deleted else "has no messages"
        yield None, [Notice(f"This chat {cause}.")]


def _other_copy(copy: ChatCopy) -> str:
    how = "went on separately" if copy.diverges else "is fuller"
    place = f", in {copy.location}" if copy.location else ""
    return (
        f"Copy {copy.number} of this chat {how}: "
        f"{count(copy.messages, 'message')} ({copy.format.value}{place}). "
        f"`show --copy {copy.number}` prints it."
    )


def _content(message: ShownMessage) -> list[Part]:
    parts: list[Part] = []
    if message.thinking.strip() not in ("", REDACTED):
        parts.append(Thinking(message.thinking.strip()))
    if message.text.strip():
        is_said = message.role != "system"
        parts.append(Prose(message.text.strip("\n")) if is_said else Excerpt("Text", message.text))
    if message.context:
        parts.append(Excerpt("Sent with it", message.context))
    if message.actions:
        parts.append(Actions(message.actions))
    if message.error:
        parts.append(Notice(f"The turn failed: {message.error}"))
    parts += [Notice(f"Not understood: {each}.") for each in message.unknown]
    parts += map(present_call, message.tool_calls)
    for block in message.code_blocks:
        if block.content.strip() not in message.text:  # Cursor also lists the text's own blocks
            label = f"Code for {block.path}" if block.path else "Code"
            parts.append(Excerpt(label, block.content, block.language or ""))
    return parts
