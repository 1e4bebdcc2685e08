"""Presents a conversation and its messages as results show them, whole or as dialogue only."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TypeVar

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.format.messages.tool_calls import UNSUCCESSFUL, Act, act_of, outcome_of, paths_of
from cursorkit.format.messages.tool_outline import ShownCall, code_change, opened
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
from cursorkit.text.wording import count, some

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
    if with_size:
        catalog.measured(chat)
    copies = [
        fields_of(
            ChatCopy,
            catalog.measured(each),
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


_COUNTED = {
    Act.COMMAND: ("ran {}", "command", None),
    Act.READ: ("read {}", "file", None),
    Act.SEARCH: ("{}", "search", "searches"),
}
_NAMED = {Act.CHANGE: "edited", Act.DELETE: "deleted", Act.PROPOSE: "proposed code for"}
_LONGEST_NAME = 40


@dataclass
class _Run:
    """Tool calls with nothing said between them."""

    first: Message
    counts: Counter[Act] = field(default_factory=Counter)
    files: dict[Act, dict[str, None]] = field(default_factory=dict)
    failures: int = 0

    def add(self, call: ToolCall) -> None:
        act = act_of(call)
        has_failed = outcome_of(call, act)[0] in UNSUCCESSFUL
        self.failures += has_failed
        named = [pair for pair in paths_of(call, act) if pair[0] in _NAMED and not has_failed]
        for kind, path in named:
            self.add_file(kind, path)
        if not (named or call.is_result):
            self.counts[act if act in _COUNTED else Act.OTHER] += 1

    def add_file(self, act: Act, path: str) -> None:
        name = path.replace("\\", "/").rpartition("/")[2]
        self.files.setdefault(act, {})[name if len(name) <= _LONGEST_NAME else "a file"] = None

    def message(self) -> Iterator[ShownMessage]:
        parts = [
            form.format(count(self.counts[act], one, many))
            for act, (form, one, many) in _COUNTED.items()
            if self.counts[act]
        ]
        parts += [f"{_NAMED[act]} {some(names)}" for act, names in self.files.items()]
        if others := self.counts[Act.OTHER]:
            parts.append(count(others, "other tool call" if parts else "tool call"))
        line = ", ".join(parts) + f" ({self.failures:,} did not succeed)" * bool(self.failures)
        if line := line.strip():
            role = "user" if self.first.role == "user" else "assistant"
            yield _bare(self.first, role, actions=line[0].upper() + line[1:])


def _bare(message: Message, role: str, text: str = "", actions: str | None = None) -> ShownMessage:
    place = message.position + 1, message.id, role, message.created_at, message.model
    error, unknown = (None, []) if actions else (message.error, list(message.unknown))
    return ShownMessage(
        *place, text, "", [], [], message.gap, message.listed, "", error, unknown, actions
    )


def dialogue_of(messages: Iterable[Message]) -> Iterator[ShownMessage]:
    """Prompts and answers, with gaps and failed turns, which explain a missing answer."""
    run: _Run | None = None
    for message in messages:
        text = "" if message.role in ("system", "tool") else message.text.strip("\n")
        is_said = text.strip() or message.gap or message.error
        if run and (is_said or message.role == "user" or run.first.role == "user"):
            yield from run.message()
            run = None
        if is_said:
            yield _bare(message, message.role, text)
        code = [b.path for b in message.code_blocks if b.path and b.content.strip() not in text]
        if message.tool_calls or code:
            run = run or _Run(message)
            for call in message.tool_calls:
                run.add(call)
            for path in () if message.tool_calls else code:
                run.add_file(Act.PROPOSE, path)
    yield from run.message() if run else ()
