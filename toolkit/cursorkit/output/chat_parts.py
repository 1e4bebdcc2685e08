"""Decides what a reader sees of a chat. The terminal, Markdown and HTML only lay it out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from cursorkit.chats.shown import Abridgement, ChatCopy, ChatSummary, ShownMessage
from cursorkit.format.messages.parsing import REDACTED
from cursorkit.format.messages.tool_outline import Excerpt, Tool, present_call
from cursorkit.format.model import Format, State
from cursorkit.text.dates import UTC_CLOCK, Clock
from cursorkit.text.wording import count

UNTITLED = "(untitled)"
OUTSIDE_FORMATS = (Format.TRANSCRIPT, Format.CLI, Format.SDK, Format.AGENT_HOST, Format.AGENT_STATE)
"""The formats that are worth naming to a reader, as they are not the editor's usual ones."""
_UNLISTED_NOTICE = (
    "The chat's list does not name the messages below, so their order may not be true."
)


@dataclass(frozen=True)
class Speaker:
    """Starts a turn, which is a run of messages by one role. `detail` is its time and model."""

    role: str
    detail: str


@dataclass(frozen=True)
class Prose:
    """Holds the text that the user or the model wrote in a message."""

    text: str


@dataclass(frozen=True)
class Thinking:
    """Holds the model's reasoning for a message."""

    text: str


@dataclass(frozen=True)
class Notice:
    """Holds a remark by cursorkit itself, for example that a message is missing."""

    text: str


@dataclass(frozen=True)
class Actions:
    """Summarises a run of tool calls in one line."""

    text: str


Part = Speaker | Actions | Prose | Thinking | Tool | Excerpt | Notice


def _format_time(time: datetime | None, clock: Clock) -> str | None:
    """Returns a time to the minute with its zone, or None if there is none."""
    return clock.with_zone(time) if time else None


def chat_facts(chat: ChatSummary, clock: Clock = UTC_CLOCK) -> list[tuple[str, str]]:
    """Returns the labelled facts to show above a chat, such as its id, workspace and dates."""
    is_plain = chat.state is State.ACTIVE and not chat.archived
    state = chat.state.value + (", archived" if chat.archived else "")
    facts = {
        "Chat": chat.id,
        "Workspace": chat.location or chat.workspace_id,
        "Subagent of": chat.parent_id,
        "Started": _format_time(chat.created_at, clock),
        "Last change": _format_time(chat.updated_at, clock),
        "Messages": f"{chat.messages:,}"
        + (f" ({chat.format.value})" if chat.format in OUTSIDE_FORMATS else ""),
        "State": None if is_plain else state,
        "Model": chat.model,
        "Copy": f"{chat.copy} of {len(chat.copies)}" if chat.copies else None,
    }
    return [(name, value) for name, value in facts.items() if value]


def chat_parts(
    chat: ChatSummary,
    messages: Iterable[ShownMessage],
    abridgement: Abridgement | None = None,
    clock: Clock = UTC_CLOCK,
) -> Iterator[tuple[int | None, list[Part]]]:
    """Yields each message's position with the parts to show for that message.

    A notice about the whole chat has None for its position.
    """
    if chat.problem:
        yield None, [Notice(f"This chat is damaged: {chat.problem}.")]
    elif chat.state is State.DELETED and chat.messages:
        yield None, [Notice("This chat was deleted in Cursor. Below is what is left of it.")]
    for copy in chat.copies:
        if copy.number != chat.copy and (copy.diverges or copy.number == 1):
            yield None, [Notice(_describe_other_copy(copy))]
    previous_role = None
    was_listed = True
    is_empty = True
    for message in messages:
        if abridgement and abridgement.tail_start == message.position and abridgement.omitted:
            yield None, _abridgement_parts(abridgement)
            abridgement = previous_role = None
        parts: list[Part] = []
        if was_listed and not message.listed:
            parts.append(Notice(_UNLISTED_NOTICE))
        was_listed = message.listed
        is_empty = False
        if message.gap:
            id_note = f" ({message.id})" if message.id else ""
            parts.append(Notice(f"Gap at message {message.position}{id_note}: {message.gap}."))
            previous_role = None
        else:
            if message.role == "tool" and previous_role == "assistant":
                message = replace(message, role="assistant")  # a result belongs with its call
            if message.role != previous_role or previous_role == "user":
                model = None if message.role == "user" else message.model
                detail = ", ".join(filter(None, (_format_time(message.created_at, clock), model)))
                parts.append(Speaker(message.role, detail))
            previous_role = message.role
            parts += _message_parts(message) or [Notice("This message has no text.")]
        yield message.position, parts
    if abridgement and (abridgement.omitted or abridgement.files):
        yield None, _abridgement_parts(abridgement)
    elif is_empty and not chat.problem:
        is_deleted = chat.state is State.DELETED
        cause = "was deleted. `cursorkit recover` may find it" if is_deleted else "has no messages"
        yield None, [Notice(f"This chat {cause}.")]


def _abridgement_parts(abridgement: Abridgement) -> list[Part]:
    """Returns the parts that stand for the messages which are left out."""
    parts: list[Part] = []
    if abridgement.omitted:
        parts.append(
            Notice(f"{count(abridgement.omitted, 'message is', 'messages are')} left out.")
        )
    if abridgement.files:
        lines = (f"{file.action:<8}{file.path}" for file in abridgement.files)
        parts.append(Excerpt("Files that were touched", "\n".join(lines)))
    return parts


def _describe_other_copy(copy: ChatCopy) -> str:
    """Returns a notice that another copy of the chat is fuller or has diverged."""
    difference = "went on separately" if copy.diverges else "is fuller"
    place = f", in {copy.location}" if copy.location else ""
    return (
        f"Copy {copy.number} of this chat {difference}: "
        f"{count(copy.messages, 'message')} ({copy.format.value}{place}). "
        f"`show --copy {copy.number}` prints it."
    )


def _message_parts(message: ShownMessage) -> list[Part]:
    """Returns the parts of one message: its thinking, text, context, tool calls and code."""
    parts: list[Part] = []
    if message.thinking.strip() not in ("", REDACTED):
        parts.append(Thinking(message.thinking.strip()))
    if message.text.strip():
        if message.role == "system":
            parts.append(Excerpt("Text", message.text))
        else:
            parts.append(Prose(message.text.strip("\n")))
    if message.context:
        parts.append(Excerpt("Sent with it", message.context))
    if message.actions:
        parts.append(Actions(message.actions))
    if message.error:
        parts.append(Notice(f"The turn failed: {message.error}"))
    parts += [Notice(f"Not understood: {item}.") for item in message.unknown]
    parts += map(present_call, message.tool_calls)
    for block in message.code_blocks:
        if block.content.strip() not in message.text:  # Cursor also lists the text's own blocks
            label = f"Code for {block.path}" if block.path else "Code"
            parts.append(Excerpt(label, block.content, block.language or ""))
    return parts
