"""Chats, prompts, tool calls and file edits, in the order of their times."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from cursorkit.history.model import Conversation, Source, State
from cursorkit.jobs.activity.actions import Action
from cursorkit.jobs.activity.places import Places
from cursorkit.jobs.activity.reading import read_actions
from cursorkit.jobs.activity.scope import EVERYTHING, Scope
from cursorkit.jobs.activity.spilling import SpillingSorter
from cursorkit.jobs.activity.tools import UNSUCCESSFUL, Act, Outcome
from cursorkit.jobs.secrets.masking import Masker
from cursorkit.jobs.secrets.survey import survey_secrets
from cursorkit.profile import Profile

LONGEST_MESSAGE = 500


class EventKind(StrEnum):
    """Events of one instant come in this order."""

    CHAT_CREATED = "chat-created"
    PROMPT = "prompt"
    TOOL_CALL = "tool-call"
    FILE_EDIT = "file-edit"
    CHAT_UPDATED = "chat-updated"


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
    """Flat, and with the three fields that Timesketch asks for. Every text is masked."""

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
    dated: dict[str, int]
    undated: dict[str, int]
    """Of each kind, the events with no stored time. They are not in the timeline."""


@dataclass(frozen=True)
class Timeline:
    counts: EventCounts
    events: list[Event]


class _Happening(NamedTuple):
    kind: EventKind
    text: str
    time: datetime | None
    origin: tuple[Source, str | None] | None
    action: Action | None = None


def stream_timeline(
    profile: Profile, scope: Scope = EVERYTHING
) -> tuple[EventCounts, Iterator[Event]]:
    """In bounded memory. Read the events before the profile is closed."""
    sorter = SpillingSorter(profile.reader.scratch, _order)
    dated: Counter[EventKind] = Counter()
    undated: Counter[EventKind] = Counter()
    with survey_secrets(profile) as survey:
        mask, catalog = survey.mask, profile.catalog
        chats = scope.chats(catalog)
        workspaces = {chat.id: mask(catalog.display(chat.location)) for chat in chats.values()}
        for chat, happening in _happenings(profile, chats, mask):
            if happening.time is None:
                undated[happening.kind] += 1
            elif scope.includes(happening.time):
                dated[happening.kind] += 1
                sorter.add(_event(happening, chat, workspaces[chat.id], mask))
    counts = ({kind.value: each[kind] for kind in EventKind} for each in (dated, undated))
    return EventCounts(*counts), sorter.in_order()


def _order(event: Event) -> tuple[datetime, int]:
    return event.datetime, _RANKS[event.kind]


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
            if time := chat.updated_at:
                yield chat, _Happening(EventKind.CHAT_UPDATED, title, time, chat.updated_from)
    places = Places(profile.catalog)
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
