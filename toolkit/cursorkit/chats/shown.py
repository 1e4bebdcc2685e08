"""A conversation and its messages as results show them: flat, and with secret members hidden."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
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
    Source,
    State,
    ToolCall,
)
from cursorkit.format.tool_outline import ShownCall
from cursorkit.format.tool_text import opened

_Shown = TypeVar("_Shown")


@dataclass(frozen=True)
class ChatCopy:
    """One of several copies of a conversation."""

    number: int
    """From 1, the fullest first."""
    format: Format
    messages: int
    location: str | None
    source: Source | None
    diverges: bool
    """It has something that the fullest lacks."""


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
    is_named: bool = True
    """If not, `title` is the start of its first prompt."""
    model: str | None = None
    """The one that it used last, where its store says so."""
    sources: list[Source] = field(default_factory=list)
    copies: list[ChatCopy] = field(default_factory=list)
    """Empty unless there are several."""
    copy: int = 1
    """The one that the other fields describe."""


def fields_of(kind: Callable[..., _Shown], source: object, /, **others: object) -> _Shown:
    """A result whose fields are the source's of the same names, but for `others`."""
    names = kind.__dataclass_fields__.keys() - others  # type: ignore[attr-defined]
    return kind(**{name: getattr(source, name) for name in names}, **others)


def summarise(chat: Conversation, catalog: Catalog, *, with_size: bool = True) -> ChatSummary:
    copies = [
        fields_of(
            ChatCopy,
            each,
            number=number,
            location=catalog.display(each.location),
            source=each.record or each.row_store,
        )
        for number, each in enumerate(chat.versions if chat.versions[1:] else (), 1)
    ]
    location = catalog.display(chat.location)
    quick = {} if with_size else {"bytes": 0, "messages": catalog.quick_count(chat)}
    return fields_of(
        ChatSummary, chat, location=location, copies=copies, copy=chat.copy_number, **quick
    )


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
    context: str = ""
    """What Cursor sent to the model around a prompt."""
    error: str | None = None
    """Why the turn failed."""
    unknown: list[str] = field(default_factory=list)
    """What cursorkit does not understand in it."""
    actions: str | None = None
    """In a dialogue: the run of tool calls that this stands for."""


def shown_messages(profile: Profile, chat: Conversation) -> Iterator[ShownMessage]:
    """One at a time, in their true order."""
    return (shown_message(profile, each) for each in profile.chats.messages(chat))


def shown_message(profile: Profile, message: Message) -> ShownMessage:
    return fields_of(
        ShownMessage,
        message,
        position=message.position + 1,
        tool_calls=[_shown_call(profile, message, call) for call in message.tool_calls],
        code_blocks=list(message.code_blocks),
        unknown=list(message.unknown),
        actions=None,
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
        call.error,
    )
