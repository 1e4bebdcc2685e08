"""Makes the events of chats and of configuration files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from cursorkit.chats.actions import Action
from cursorkit.chats.activity import read_actions
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.file_paths import PathResolver
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.commands.timeline.model import Event, EventKind
from cursorkit.errors import CursorkitError
from cursorkit.format.configuration.model import Configuration
from cursorkit.format.model import Conversation, Source, State
from cursorkit.format.provenance import Provenance
from cursorkit.format.tool_calls import Act
from cursorkit.secrets.known import KnownSecrets
from cursorkit.secrets.masking import Masker

LONGEST_MESSAGE = 500
_DESCRIPTIONS = {
    EventKind.CHAT_CREATED: "Chat created",
    EventKind.PROMPT: "Prompt sent",
    EventKind.STATEMENT: "Agent said",
    EventKind.CONFIGURATION_CHANGED: "Configuration file last modified",
    EventKind.TOOL_CALL: "Tool called",
    EventKind.FILE_EDIT: "File edited",
    EventKind.CHAT_UPDATED: "Chat last updated",
}
_EDITS = {Act.CHANGE: "Changed", Act.DELETE: "Deleted", Act.PROPOSE: "Proposed code for"}


class _Happening(NamedTuple):
    kind: EventKind
    text: str
    time: datetime | None
    origin: tuple[Source, str | None] | None
    action: Action | None = None


class EventSource(NamedTuple):
    """Data that events come from."""

    profile: Profile
    provenance: Provenance | None


def _selected(chosen: ChatFilter, catalogs: Sequence[Catalog]) -> list[dict[str, Conversation]]:
    """A chat or a workspace that is named need be in only one of the catalogs."""
    if len(catalogs) == 1 or not chosen.names_chats:
        return [chosen.select_for_events(catalog) for catalog in catalogs]

    def ids(single: ChatFilter) -> set[str]:
        found, errors = set[str](), []
        for catalog in catalogs:
            try:
                found |= single.select_for_events(catalog).keys()
            except CursorkitError as error:
                errors.append(error)
        if len(errors) == len(catalogs):
            raise errors[0]
        return found

    wanted = ids(replace(chosen, chats=(), workspaces=()))
    for singles in (
        [ChatFilter(chats=[each]) for each in chosen.chats],
        [ChatFilter(workspaces=[each]) for each in chosen.workspaces],
    ):
        wanted &= set[str]().union(*map(ids, singles)) if singles else wanted
    every = (EVERY_CHAT.select_for_events(catalog) for catalog in catalogs)
    return [{name: chat for name, chat in each.items() if name in wanted} for each in every]


def chat_events(
    parts: list[EventSource], chosen: ChatFilter, secrets: KnownSecrets, statements: bool
) -> Iterator[tuple[EventKind, Event | None]]:
    """None for what has no time. A recovered event that the data has too is given once."""
    mask, selections = secrets.mask, _selected(chosen, [each.profile.catalog for each in parts])
    repeated = {chat_id for chats in selections[1:] for chat_id in chats}
    workspaces: dict[str, str | None] = {}
    earlier: set[int] = set()
    for (profile, provenance), chats in zip(parts, selections, strict=True):
        for chat in chats.values():
            place = workspaces.get(chat.id) or mask(profile.catalog.display(chat.location))
            workspaces[chat.id] = place
        seen = set()
        for chat, happening in _happenings(profile, chats, secrets, statements):
            if chat.id in repeated:
                message_id = happening.action and happening.action.message_id
                seen.add(identity := hash((chat.id, message_id, happening.kind, happening.time)))
                if identity in earlier:
                    continue
            event = _event(happening, chat, workspaces[chat.id], mask) if happening.time else None
            if event and provenance and happening.origin:
                event.recovered = provenance.status_of(happening.origin[0])
            yield happening.kind, event
        earlier |= seen


def configuration_events(
    configuration: Configuration, mask: Masker
) -> Iterator[tuple[EventKind, Event | None]]:
    kind = EventKind.CONFIGURATION_CHANGED
    for file in configuration.files:
        if file.modified_at is None:
            yield kind, None
            continue
        yield (
            kind,
            Event(
                datetime=file.modified_at,
                timestamp_desc=_DESCRIPTIONS[kind],
                message=mask(": ".join(filter(None, (file.project, file.file)))),
                kind=kind,
                conversation_id="",
                message_id=None,
                workspace=mask(file.project),
                tool=None,
                outcome=None,
                file=str(mask.path(file.source.file)),
                table=None,
                key=None,
                time_field="mtime",
            ),
        )


def _happenings(
    profile: Profile, chats: dict[str, Conversation], secrets: KnownSecrets, statements: bool
) -> Iterator[tuple[Conversation, _Happening]]:
    mask = secrets.mask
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
    for action in read_actions(profile, chats, statements=statements):
        chat, origin = chats[action.chat_id], (action.source, action.time_field)
        paths = [(act, places.resolve(chat, mask(path)).path) for act, path in action.paths]
        for kind, text in _described(action, paths, secrets):
            yield chat, _Happening(kind, text, action.time, origin, action)


def _described(
    action: Action, paths: list[tuple[Act, str]], secrets: KnownSecrets
) -> Iterator[tuple[EventKind, str]]:
    if action.act is Act.PROMPT:
        yield EventKind.PROMPT, action.text or "(no text)"
    if action.act is Act.ANSWER and action.text:
        yield EventKind.STATEMENT, action.text
    if action.tool:
        subject = secrets.mask(action.text) or ", ".join(path for _, path in paths)
        if request := action.request:
            target = request.target if request.target != action.tool else None
            subject = " ".join(filter(None, (target, secrets.spelled(request.arguments))))
        yield EventKind.TOOL_CALL, f"{action.tool}: {subject}" if subject else action.tool
    for act, path in paths:
        if act in _EDITS and not action.is_unsuccessful:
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
        approval=action.approval if action and action.tool else None,
    )
