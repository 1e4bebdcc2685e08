"""Builds a timeline: the events of each user's chats and configuration files, in time order."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from cursorkit.archives.reading import verify_data
from cursorkit.chats.actions import Action, PathResolver, read_actions
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.configuration import read_configuration
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import UNKNOWN, Profile, as_profiles, for_each_user, subject_of
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.configuration.model import Configuration
from cursorkit.format.messages.tool_calls import Act, Approval, Outcome
from cursorkit.format.model import Conversation, Source, State
from cursorkit.format.stores.recovered import Provenance, provenance_of
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.survey import KnownSecrets, survey_secrets
from cursorkit.sources.hosts import user_of
from cursorkit.sqlite.sorting import Sorter
from cursorkit.system.files import absolute_path
from cursorkit.text import jsontext
from cursorkit.text.jsontext import dumps, to_bytes, try_dump
from cursorkit.text.wording import some


class EventKind(StrEnum):
    """What happened. Events of one instant come in this order."""

    CHAT_CREATED = "chat-created"
    PROMPT = "prompt"
    STATEMENT = "statement"
    TOOL_CALL = "tool-call"
    FILE_EDIT = "file-edit"
    CONFIGURATION_CHANGED = "configuration-changed"
    CHAT_UPDATED = "chat-updated"


@dataclass(slots=True)
class Event:
    """One thing that happened, with the fields that Timesketch asks for. Every text is masked."""

    datetime: datetime
    timestamp_desc: str
    message: str
    kind: EventKind
    conversation_id: str
    """Empty for a configuration file."""
    message_id: str | None
    workspace: str | None
    tool: str | None
    outcome: Outcome | None
    file: str
    table: str | None
    key: str | None
    time_field: str
    approval: Approval | None = None
    recovered: str | None = None
    """For a row that `recover` found, its status there, such as `exact` or `doubtful`."""
    user: str = UNKNOWN
    host: str = UNKNOWN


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


_EPOCH = datetime.fromtimestamp(0, UTC)
_RANKS = {kind: rank for rank, kind in enumerate(EventKind)}


def build_timeline(
    profile: Profile | Sequence[Profile],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    statements: bool = False,
    configuration: bool = False,
    recovered: str | os.PathLike[str] | None = None,
    rules: str | os.PathLike[str] | None = None,
) -> Timeline:
    """List chats, prompts, tool calls and file edits by time. The filter's dates apply to each.

    `statements` adds what the agent said, `configuration` the last change of each configuration
    file, and `recovered` the rows in a directory made by `recover_rows`.
    `rules` is as for `audit_profile`. The events of several profiles are merged.
    """
    profiles = as_profiles(profile)
    if recovered is not None and len(profiles) > 1:
        raise UsageError("Recovered rows belong to one user. Name that one with --user.")
    each_users = for_each_user(
        profiles, lambda each: _timeline(each, chosen, statements, configuration, recovered, rules)
    )
    timelines = [timeline for _, timeline in each_users]
    counts = EventCounts(
        _summed([each.counts.dated for each in timelines]),
        _summed([each.counts.undated for each in timelines]),
    )
    if len(timelines) == 1:
        return timelines[0]
    return Timeline(counts, heapq.merge(*(each.events for each in timelines), key=_rank))


def _summed(numbers: list[dict[str, int]]) -> dict[str, int]:
    return {kind: sum(each[kind] for each in numbers) for kind in numbers[0]}


def _rank(event: Event) -> int:
    instant = (event.datetime - _EPOCH) // timedelta(microseconds=1)
    return instant * len(_RANKS) + _RANKS[event.kind]


def _timeline(
    profile: Profile,
    chosen: ChatFilter,
    statements: bool,
    configuration: bool,
    recovered: str | os.PathLike[str] | None,
    rules: str | os.PathLike[str] | None,
) -> Timeline:
    sorter = Sorter(profile.reader.scratch)
    dated: Counter[EventKind] = Counter()
    undated: Counter[EventKind] = Counter()
    with ExitStack() as stack:
        surveys = [stack.enter_context(survey_secrets(profile, rules))]
        parts = _parts(profile, recovered, stack)
        surveys += [stack.enter_context(survey_secrets(each.profile, rules)) for each in parts[1:]]
        stored = read_configuration(profile)
        secrets = KnownSecrets(surveys, [stored])
        user, host = map(secrets.mask, subject_of(profile))
        found = chat_events(parts, chosen, secrets, statements)
        changes = configuration_events(stored.configuration, secrets.mask) if configuration else ()
        for kind, event in chain(found, changes):
            if event is None:
                undated[kind] += 1
            elif chosen.includes(event.datetime):
                dated[kind] += 1
                event.user, event.host = user, host
                sorter.add(
                    _rank(event), try_dump(event) or to_bytes(dumps(msgspec.to_builtins(event)))
                )
    verify_data(profile)
    profile.warnings.rewrite(secrets.mask)
    left_out = {
        EventKind.STATEMENT: not statements,
        EventKind.CONFIGURATION_CHANGED: not configuration,
    }
    kinds = [kind for kind in EventKind if not left_out.get(kind)]
    counts = ({kind.value: each[kind] for kind in kinds} for each in (dated, undated))
    events = (msgspec.convert(jsontext.parse(data), Event) for data in sorter.in_order())
    return Timeline(EventCounts(*counts), events)


def _parts(
    profile: Profile, recovered: str | os.PathLike[str] | None, stack: ExitStack
) -> list[EventSource]:
    """The profile first. It may itself be what `recover` wrote."""
    lone = profile.layout.lone_database
    parts = [EventSource(profile, provenance_of(profile.layout))]
    if recovered is not None:
        provenance = Provenance(absolute_path(recovered))
        _refuse_another_users(profile, provenance)
        others = (path for path in provenance.databases() if path != lone)
        parts += [
            EventSource(stack.enter_context(profile.open_other(p)), provenance) for p in others
        ]
    return parts


def _refuse_another_users(profile: Profile, provenance: Provenance) -> None:
    """Its events would be given as this user's."""
    places = (PurePosixPath(each.replace("\\", "/")).parents for each in provenance.sources)
    owners = {next(filter(None, map(user_of, parents)), None) for parents in places} - {None}
    if (user := profile.layout.user) and profile.layout.tree and owners and user not in owners:
        raise UsageError(
            f"Those rows were recovered from the data of {some(map(str, owners))}, not of {user}."
        )
