"""Presents a conversation and its messages as results show them, whole or as dialogue only."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TypeVar

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import ChatStore
from cursorkit.errors import UsageError
from cursorkit.format.messages.tool_calls import (
    UNSUCCESSFUL,
    ActionKind,
    act_of,
    outcome_of,
    paths_of,
)
from cursorkit.format.messages.tool_outline import ShownCall, code_change, parsed_call_value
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
from cursorkit.text.wording import count, first_few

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
    """Builds a dataclass from the attributes of `source` with the same names, and `others`."""
    names = kind.__dataclass_fields__.keys() - others  # type: ignore[attr-defined]
    return kind(**{name: getattr(source, name) for name in names}, **others)


def summarise(chat: Conversation, catalog: Catalog, *, with_size: bool = True) -> ChatSummary:
    """Describes a chat for a result. Without `with_size`, its bytes are not read and are 0."""
    if with_size:
        catalog.measured(chat)
    versions = chat.versions if len(chat.versions) > 1 else []
    copies = [
        fields_of(
            ChatCopy,
            catalog.measured(version),
            number=number,
            location=catalog.display(version.location),
            source=version.record or version.row_store,
        )
        for number, version in enumerate(versions, 1)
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


def shown_message(store: ChatStore, message: Message) -> ShownMessage:
    """Converts a message to the form that `show` and `export` give."""
    return fields_of(
        ShownMessage,
        message,
        position=message.position + 1,
        tool_calls=[_shown_call(store, message, call) for call in message.tool_calls],
        code_blocks=list(message.code_blocks),
        unknown=list(message.unknown),
        actions=None,
    )


def _shown_call(store: ChatStore, message: Message, call: ToolCall) -> ShownCall:
    """Converts a tool call for a result: nested JSON is parsed, and an edit gets its diff."""
    result, details = parsed_call_value(call.result), parsed_call_value(call.details)
    return ShownCall(
        call.name,
        call.id,
        call.status,
        call.decision,
        parsed_call_value(call.arguments),
        None if call.raw_arguments == call.arguments else parsed_call_value(call.raw_arguments),
        result,
        details,
        code_change(result, details, partial(store.content, message.source)),
        call.error,
    )


_COUNTED = {
    ActionKind.COMMAND: ("ran {}", "command", None),
    ActionKind.READ: ("read {}", "file", None),
    ActionKind.SEARCH: ("{}", "search", "searches"),
}
_NAMED = {
    ActionKind.CHANGE: "edited",
    ActionKind.DELETE: "deleted",
    ActionKind.PROPOSE: "proposed code for",
}
_LONGEST_NAME = 40


@dataclass
class _ToolCallRun:
    """Sums up consecutive tool calls with nothing said between them."""

    first: Message
    counts: Counter[ActionKind] = field(default_factory=Counter)
    files: dict[ActionKind, dict[str, None]] = field(default_factory=dict)
    failures: int = 0

    def add(self, call: ToolCall) -> None:
        """Counts one tool call, and notes the files that it changed."""
        act = act_of(call)
        has_failed = outcome_of(call, act)[0] in UNSUCCESSFUL
        if has_failed:
            self.failures += 1
        named = [pair for pair in paths_of(call, act) if pair[0] in _NAMED and not has_failed]
        for kind, path in named:
            self.add_file(kind, path)
        if not (named or call.is_result):
            self.counts[act if act in _COUNTED else ActionKind.OTHER] += 1

    def add_file(self, act: ActionKind, path: str) -> None:
        """Notes the name of a file that a tool call read, changed or deleted, for a summary."""
        name = path.replace("\\", "/").rpartition("/")[2]
        self.files.setdefault(act, {})[name if len(name) <= _LONGEST_NAME else "a file"] = None

    def message(self) -> Iterator[ShownMessage]:
        """Yields one message that sums the calls up, such as "Ran 2 commands, edited app.py"."""
        parts = [
            form.format(count(self.counts[act], one, many))
            for act, (form, one, many) in _COUNTED.items()
            if self.counts[act]
        ]
        parts += [f"{_NAMED[act]} {first_few(names)}" for act, names in self.files.items()]
        if others := self.counts[ActionKind.OTHER]:
            parts.append(count(others, "other tool call" if parts else "tool call"))
        line = ", ".join(parts)
        if self.failures:
            line += f" ({self.failures:,} did not succeed)"
        if line := line.strip():
            role = "user" if self.first.role == "user" else "assistant"
            yield _without_tool_calls(self.first, role, actions=line[0].upper() + line[1:])


def _without_tool_calls(
    message: Message, role: str, text: str = "", actions: str | None = None
) -> ShownMessage:
    """Builds a message of a dialogue, which has only a text or a summary of actions."""
    place = message.position + 1, message.id, role, message.created_at, message.model
    error, unknown = (None, []) if actions else (message.error, list(message.unknown))
    return ShownMessage(
        *place, text, "", [], [], message.gap, message.listed, "", error, unknown, actions
    )


def dialogue_of(messages: Iterable[Message]) -> Iterator[ShownMessage]:
    """Yields only what was said in a chat, with each run of tool calls summed up in a line.

    Gaps and failed turns stay, since they explain a missing answer.
    """
    run: _ToolCallRun | None = None
    for message in messages:
        text = "" if message.role in ("system", "tool") else message.text.strip("\n")
        is_said = text.strip() or message.gap or message.error
        if run and (is_said or message.role == "user" or run.first.role == "user"):
            yield from run.message()
            run = None
        if is_said:
            yield _without_tool_calls(message, message.role, text)
        code = [
            block.path
            for block in message.code_blocks
            if block.path and block.content.strip() not in text
        ]
        if message.tool_calls or code:
            run = run or _ToolCallRun(message)
            for call in message.tool_calls:
                run.add(call)
            if not message.tool_calls:
                for path in code:
                    run.add_file(ActionKind.PROPOSE, path)
    if run:
        yield from run.message()


@dataclass(frozen=True)
class TouchedFile:
    """Names a file that the agent changed, deleted or read."""

    path: str
    action: str
    """`edited`, `deleted` or `read`: the last change, or else that it was only read."""


@dataclass(frozen=True)
class Abridgement:
    """Stands for the middle of a chat, of which only the first prompt and the end are shown."""

    omitted: int
    """How many messages are left out."""
    files: list[TouchedFile]
    """The files that the whole chat touched, the changed ones first."""
    tail_start: int | None
    """The position of the first of the last messages. None if none is shown."""


_TOUCHES = {ActionKind.CHANGE: "edited", ActionKind.DELETE: "deleted", ActionKind.READ: "read"}


def _noting_files(messages: Iterable[Message], files: dict[str, str]) -> Iterator[Message]:
    """Yields the messages, and notes in `files` what their successful calls did to each path."""
    for message in messages:
        for call in message.tool_calls:
            act = act_of(call)
            if outcome_of(call, act)[0] in UNSUCCESSFUL:
                continue
            for kind, path in paths_of(call, act):
                if kind in _TOUCHES and (kind is not ActionKind.READ or path not in files):
                    files[path] = _TOUCHES[kind]
        yield message


def messages_to_show(
    profile: Profile, chat: Conversation, *, dialogue: bool, tail: int | None
) -> tuple[Iterable[ShownMessage], Abridgement | None]:
    """Returns a chat's messages, or with `tail` its first prompt and so many of its last ones."""
    files: dict[str, str] = {}
    stored = profile.chats.messages(chat)
    if tail is not None:
        stored = _noting_files(stored, files)
    messages = (
        dialogue_of(stored) if dialogue else map(partial(shown_message, profile.chats), stored)
    )
    if tail is None:
        return messages, None
    if tail < 0:
        raise UsageError("The number of last messages can't be negative.")
    first_prompt, total = None, 0
    last: deque[ShownMessage] = deque(maxlen=tail)
    for message in messages:
        total += 1
        last.append(message)
        if first_prompt is None and message.role == "user" and message.text.strip():
            first_prompt = message
    shown = list(last)
    if first_prompt and not any(message is first_prompt for message in last):
        shown.insert(0, first_prompt)
    touched = [TouchedFile(path, action) for path, action in files.items()]
    touched.sort(key=lambda file: file.action == _TOUCHES[ActionKind.READ])
    return shown, Abridgement(total - len(shown), touched, last[0].position if last else None)
