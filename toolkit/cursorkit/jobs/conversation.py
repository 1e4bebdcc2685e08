"""One conversation with its messages, as `show` prints it and `export` writes it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from cursorkit.history.model import CodeBlock, Conversation, Message, ToolCall
from cursorkit.history.tool_text import opened
from cursorkit.jobs.chat_reader import ChatReader
from cursorkit.jobs.chats import ChatSummary
from cursorkit.jobs.code_changes import code_change
from cursorkit.jsontext import Json
from cursorkit.profile import Profile


@dataclass(frozen=True)
class ShownCall:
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


@dataclass(frozen=True)
class ShownMessage:
    position: int
    """Counted from 1, gaps included."""
    id: str | None
    role: str
    created_at: datetime | None
    model: str | None
    text: str
    thinking: str
    tool_calls: list[ShownCall]
    code_blocks: list[CodeBlock]
    gap: str | None
    listed: bool


@dataclass(frozen=True)
class ShownChat:
    conversation: ChatSummary
    messages: list[ShownMessage]


def shown_messages(
    profile: Profile, chat: Conversation, reader: ChatReader | None = None
) -> Iterable[ShownMessage]:
    """One at a time, in their true order."""
    for message in (reader or ChatReader(profile)).messages(chat):
        yield ShownMessage(
            message.position + 1,
            message.id,
            message.role,
            message.created_at,
            message.model,
            message.text,
            message.thinking,
            [_shown_call(profile, message, call) for call in message.tool_calls],
            list(message.code_blocks),
            message.gap,
            message.listed,
        )


def _shown_call(profile: Profile, message: Message, call: ToolCall) -> ShownCall:
    result, details = opened(call.result), opened(call.details)
    return ShownCall(
        call.name,
        call.id,
        call.status,
        call.decision,
        opened(call.arguments),
        None if call.raw_arguments == call.arguments else opened(call.raw_arguments),
        result,
        details,
        code_change(profile, message.source, result, details),
    )
