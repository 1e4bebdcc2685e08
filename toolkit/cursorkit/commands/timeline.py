"""Chats, prompts, tool calls and file edits, in the order of their times."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

import msgspec

from cursorkit.chats.actions import Action
from cursorkit.chats.activity import read_actions
from cursorkit.chats.file_paths import PathResolver
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.format.model import Conversation, Source, State
from cursorkit.format.tool_calls import UNSUCCESSFUL, Act, Outcome
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.survey import survey_secrets
from cursorkit.sqlite.sorting import Sorter
from cursorkit.text import jsontext
from cursorkit.text.jsontext import dumps, to_bytes, try_dump

LONGEST_MESSAGE = 500


class EventKind(StrEnum):
    """What happened. Events of one instant come in this order."""

    CHAT_CREATED = "chat-created"
    PROMPT = "prompt"
    TOOL_CALL = "tool-call"
    FILE_EDIT = "file-edit"
    CHAT_UPDATED = "chat-updated"


_EPOCH = datetime.fromtimestamp(0, UTC)
_RANKS = {kind: rank for rank, kind in enumerate(EventKind)}
_DESCRIPTIONS = {
    EventKind.CHAT_CREATED: "Chat created",
    EventKind.PROMPT: "Prompt sent",
    EventKind.TOOL_CALL: "Tool called",
    EventKind.FILE_EDIT: "File edited",
    EventKind.CHAT_UPDATED: "Chat last updated",
}
_EDITS = {Act.CHANGE: "Changed", Act.DELETE: "Deleted", Act.PROPOSE: "Proposed code for"}


@dataclass(slots=True)
class Event:
    """One thing that happened, with the fields that Timesketch asks for. Every text is masked."""

    datetime: datetime
    timestamp_desc: str
    message: str
    kind: EventKind
    conversation_id: str
    message_id: str | None
    workspace: str | None
    tool: str | None
    outcome: Outcome | None
    file: str
    table: str | None
    key: str | None
    time_field: str


@dataclass(frozen=True)
class EventCounts:
    """How many events there are of each kind."""

    dated: dict[str, int]
    undated: dict[str, int]
    """Of each kind, the events with no stored time. They are not in the timeline."""


@dataclass(frozen=True)
class Timeline:
    """Events in time order. They are read as they are taken, while the profile is open."""

    counts: EventCounts
    events: Iterable[Event]


class _Happening(NamedTuple):
    kind: EventKind
    text: str
    time: datetime | None
    origin: tuple[Source, str | None] | None
    action: Action | None = None


def build_timeline(profile: Profile, chosen: ChatFilter = EVERY_CHAT) -> Timeline:
    """List chats, prompts, tool calls and file edits by time. The filter's dates apply to each."""
    sorter = Sorter(profile.reader.scratch)
    dated: Counter[EventKind] = Counter()
    undated: Counter[EventKind] = Counter()
    with survey_secrets(profile) as survey:
        mask, catalog = survey.mask, profile.catalog
        chats = chosen.select_for_events(catalog)
        workspaces = {chat.id: mask(catalog.display(chat.location)) for chat in chats.values()}
        for chat, happening in _happenings(profile, chats, mask):
            if happening.time is None:
                undated[happening.kind] += 1
            elif chosen.includes(happening.time):
                dated[happening.kind] += 1
                event = _event(happening, chat, workspaces[chat.id], mask)
                instant = (event.datetime - _EPOCH) // timedelta(microseconds=1)
                sorter.add(
                    instant * len(_RANKS) + _RANKS[event.kind],
                    try_dump(event) or to_bytes(dumps(msgspec.to_builtins(event))),
                )
    counts = ({kind.value: each[kind] for kind in EventKind} for each in (dated, undated))
    events = (msgspec.convert(jsontext.parse(data), Event) for data in sorter.in_order())
    return Timeline(EventCounts(*counts), events)


def _happenings(
    profile: Profile, chats: dict[str, Conversation], mask: Masker
) -> Iterator[tuple[Conversation, _Happening]]:
    for chat in chats.values():
        if chat.state is not State.EMPTY:  # Cursor makes a blank draft for each new tab
            title = mask(chat.title) or "(untitled)"
            yield (
                chat,
                _Happening(EventKind.CHAT_CREATED, title, chat.created_at, chat.created_from),
            )
            if time := chat.saved_at:
                yield chat, _Happening(EventKind.CHAT_UPDATED, title, time, chat.saved_from)
    places = PathResolver(profile.catalog)
    for action in read_actions(profile, chats):
        chat, origin = chats[action.chat_id], (action.source, action.time_field)
        paths = [(act, places.resolve(chat, mask(path)).path) for act, path in action.paths]
        for kind, text in _described(action, paths, mask):
            yield chat, _Happening(kind, text, action.time, origin, action)


def _described(
    action: Action, paths: list[tuple[Act, str]], mask: Masker
) -> Iterator[tuple[EventKind, str]]:
    if action.act is Act.PROMPT:
        yield EventKind.PROMPT, action.text or "(no text)"
    if action.tool:
        named = action.mcp if action.mcp and action.mcp != (None, action.tool) else ()
        subject = mask(action.text) or ", ".join(path for _, path in paths)
        subject = subject or " ".join(filter(None, named))
        yield EventKind.TOOL_CALL, f"{action.tool}: {subject}" if subject else action.tool
    for act, path in paths:
        if act in _EDITS and action.outcome not in UNSUCCESSFUL:
            yield EventKind.FILE_EDIT, f"{_EDITS[act]} {path}"


def _event(happening: _Happening, chat: Conversation, workspace: str | None, mask: Masker) -> Event:
    kind, text, time, origin, action = happening
    assert time and origin, "a time is always read from somewhere"
    source = mask.source(origin[0])
    return Event(
        datetime=time,
        timestamp_desc=_DESCRIPTIONS[kind],
        message=mask.excerpt(text, LONGEST_MESSAGE),
        kind=kind,
        conversation_id=mask(chat.id),
        message_id=mask(action.message_id) if action else None,
        workspace=workspace,
        tool=mask(action.tool) if action else None,
        outcome=action.outcome if action and action.tool else None,
        file=str(source.file),
        table=source.table,
        key=source.key,
        time_field=origin[1] or "",
    )
