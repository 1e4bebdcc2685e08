"""A conversation and its messages as results show them: flat, and with secret members hidden."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TypeVar

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.format.code_changes import code_change
from cursorkit.format.model import (
    Attribution,
    CodeBlock,
    Conversation,
    Format,
    Message,
    State,
    ToolCall,
)
from cursorkit.format.tool_outline import ShownCall
from cursorkit.format.tool_text import opened

_Shown = TypeVar("_Shown")


@dataclass(frozen=True)
class ChatSummary:
    """A conversation without its messages."""

    id: str
    title: str | None
    state: State
    messages: int
    workspace_id: str | None
    location: str | None
    created_at: datetime | None
    updated_at: datetime | None
    format: Format
    attribution: Attribution
    bytes: int
    archived: bool
    parent_id: str | None
    problem: str | None


def fields_of(kind: Callable[..., _Shown], source: object, **others: object) -> _Shown:
    """A result whose fields are the source's of the same names, but for `others`."""
    names = kind.__dataclass_fields__.keys() - others  # type: ignore[attr-defined]
    return kind(**{name: getattr(source, name) for name in names}, **others)


def summarise(chat: Conversation, catalog: Catalog) -> ChatSummary:
    return fields_of(ChatSummary, chat, location=catalog.display(chat.location))


@dataclass(frozen=True)
class ShownMessage:
    """A message as `show` and `export` give it, or a gap where one is lost."""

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


def shown_messages(profile: Profile, chat: Conversation) -> Iterator[ShownMessage]:
    """One at a time, in their true order."""
    for message in profile.chats.messages(chat):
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
        code_change(result, details, partial(profile.chats.content, message.source)),
    )
