"""Builds a timeline: the events of each user's chats and configuration files, in time order."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from cursorkit.archives.reading import verify_data
from cursorkit.chats.actions import Action, PathResolver, read_actions
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.losses import deletions
from cursorkit.chats.profile import UNKNOWN, Profile, as_profiles, for_each_user, subject_of
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.configuration.model import Configuration
from cursorkit.format.messages.tool_calls import ActionKind, Approval, Outcome
from cursorkit.format.model import Conversation, Source, State
from cursorkit.format.stores.recovered import Provenance
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.survey import KnownSecrets, survey_secrets
from cursorkit.sources.hosts import user_of
from cursorkit.sqlite.sorting import Sorter
from cursorkit.system.files import absolute_path
from cursorkit.text import jsontext
from cursorkit.text.jsontext import dumps, to_bytes, try_dump
from cursorkit.text.wording import first_few

_MAX_MESSAGE_LENGTH = 500
_EPOCH = datetime.fromtimestamp(0, UTC)
_EDIT_VERBS = {
    ActionKind.CHANGE: "Changed",
    ActionKind.DELETE: "Deleted",
    ActionKind.PROPOSE: "Proposed code for",
}


class EventKind(StrEnum):
    """Names a kind of timeline event. Events with the same time are sorted in this order."""

    CHAT_CREATED = "chat-created"
    PROMPT = "prompt"
    STATEMENT = "statement"
    TOOL_CALL = "tool-call"
    FILE_EDIT = "file-edit"
    CONFIGURATION_CHANGED = "configuration-changed"
    CHAT_UPDATED = "chat-updated"
    CHAT_DELETED = "chat-deleted"


_KIND_RANKS = {kind: rank for rank, kind in enumerate(EventKind)}
_TIMESTAMP_DESCRIPTIONS = {
    EventKind.CHAT_CREATED: "Chat created",
    EventKind.PROMPT: "Prompt sent",
    EventKind.STATEMENT: "Agent said",
    EventKind.CONFIGURATION_CHANGED: "Configuration file last modified",
    EventKind.TOOL_CALL: "Tool called",
    EventKind.FILE_EDIT: "File edited",
    EventKind.CHAT_UPDATED: "Chat last updated",
    EventKind.CHAT_DELETED: "Chat deleted",
}


@dataclass(slots=True)
class Event:
    """Describes one timeline event, with the fields that Timesketch needs. Every text is masked."""

    datetime: datetime
    timestamp_desc: str
    message: str
    kind: EventKind
    conversation_id: str
    """The id of the event's chat. Empty for a change to a configuration file."""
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
    """The status that `recover` gave the row, such as `exact` or `doubtful`, if it found it."""
    user: str = UNKNOWN
    host: str = UNKNOWN
    time_is_approximate: bool = False
    """True if the time is that of the prompt before the event, as in a transcript."""


@dataclass(frozen=True)
class EventCounts:
    """Counts the events of each kind."""

    dated: dict[str, int]
    undated: dict[str, int]
    """The number of events of each kind that have no stored time, and so are left out."""


@dataclass(frozen=True)
class Timeline:
    """Holds events in time order. The events are lazy: read them while the profile is open."""

    counts: EventCounts
    events: Iterable[Event]


class _RawEvent(NamedTuple):
    """Holds a chat's event as it was read, which may be undated and is not yet fully masked."""

    kind: EventKind
    text: str
    time: datetime | None
    origin: tuple[Source, str | None] | None
    """The row or file that the time was read from, and the name of the field in it."""
    action: Action | None = None


class EventSource(NamedTuple):
    """Pairs a profile that events are read from with the record of its recovery, if it has one."""

    profile: Profile
    provenance: Provenance | None


def _select_chats(chosen: ChatFilter, catalogs: Sequence[Catalog]) -> list[dict[str, Conversation]]:
    """Applies a chat filter to several catalogs, and returns the selected chats of each.

    A chat or a workspace that the filter names needs to be in only one of the catalogs.
    """
    if len(catalogs) == 1 or not chosen.names_chats:
        return [chosen.select_for_events(catalog) for catalog in catalogs]
    wanted_ids = _matching_ids([replace(chosen, chats=(), workspaces=())], catalogs)
    if chosen.chats:
        by_chat = [ChatFilter(chats=[name]) for name in chosen.chats]
        wanted_ids &= _matching_ids(by_chat, catalogs)
    if chosen.workspaces:
        by_workspace = [ChatFilter(workspaces=[name]) for name in chosen.workspaces]
        wanted_ids &= _matching_ids(by_workspace, catalogs)
    selections = []
    for catalog in catalogs:
        chats = EVERY_CHAT.select_for_events(catalog)
        selections.append(
            {chat_id: chat for chat_id, chat in chats.items() if chat_id in wanted_ids}
        )
    return selections


def _matching_ids(filters: list[ChatFilter], catalogs: Sequence[Catalog]) -> set[str]:
    """Returns the ids of the chats that any of the filters selects in any of the catalogs.

    A filter's error is raised only if that filter fails in every catalog.
    """
    chat_ids: set[str] = set()
    for chat_filter in filters:
        errors = []
        for catalog in catalogs:
            try:
                chat_ids.update(chat_filter.select_for_events(catalog))
            except CursorkitError as error:
                errors.append(error)
        if len(errors) == len(catalogs):
            raise errors[0]
    return chat_ids


def chat_events(
    sources: list[EventSource], chosen: ChatFilter, secrets: KnownSecrets, statements: bool
) -> Iterator[tuple[EventKind, Event | None]]:
    """Yields each event of the chosen chats with its kind, and None in place of an undated event.

    A recovered event that an earlier source also has is yielded only once.
    """
    mask = secrets.mask
    selections = _select_chats(chosen, [source.profile.catalog for source in sources])
    recovered_chat_ids = {chat_id for chats in selections[1:] for chat_id in chats}
    workspaces: dict[str, str | None] = {}
    in_earlier_sources: set[int] = set()
    for (profile, provenance), chats in zip(sources, selections, strict=True):
        for chat in chats.values():
            if not workspaces.get(chat.id):
                workspaces[chat.id] = mask(profile.catalog.display(chat.location))
        in_this_source = set()
        for chat, raw in _raw_events(profile, chats, secrets, statements):
            if chat.id in recovered_chat_ids:
                message_id = raw.action.message_id if raw.action else None
                identity = hash((chat.id, message_id, raw.kind, raw.time))
                in_this_source.add(identity)
                if identity in in_earlier_sources:
                    continue
            event = None
            if raw.time:
                event = _masked_event(raw, chat, workspaces[chat.id], mask)
                if provenance and raw.origin:
                    event.recovered = provenance.status_of(raw.origin[0])
            yield raw.kind, event
        in_earlier_sources |= in_this_source


def configuration_events(
    configuration: Configuration, mask: Masker
) -> Iterator[tuple[EventKind, Event | None]]:
    """Yields an event for the last change of each configuration file, or None if it is undated."""
    kind = EventKind.CONFIGURATION_CHANGED
    for file in configuration.files:
        if file.modified_at is None:
            yield kind, None
            continue
        event = Event(
            datetime=file.modified_at,
            timestamp_desc=_TIMESTAMP_DESCRIPTIONS[kind],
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
        )
        yield kind, event


def _raw_events(
    profile: Profile, chats: dict[str, Conversation], secrets: KnownSecrets, statements: bool
) -> Iterator[tuple[Conversation, _RawEvent]]:
    """Yields the creation, last update and deletion of each chat, and then their actions."""
    mask = secrets.mask
    deletions_by_chat = {found.chat.id: found for found in deletions(profile, chats.values())}
    for chat in chats.values():
        if chat.state is State.EMPTY:  # Cursor makes a blank draft for each new tab
            continue
        if chat.version_of:
            continue
        title = mask(chat.title) or "(untitled)"
        deletion = deletions_by_chat.get(chat.id)
        if deletion:
            origin = (deletion.source, deletion.time_field)
            yield chat, _RawEvent(EventKind.CHAT_DELETED, title, deletion.time, origin)
        yield chat, _RawEvent(EventKind.CHAT_CREATED, title, chat.created_at, chat.created_from)
        if chat.saved_at and not (deletion and deletion.time == chat.saved_at):
            yield chat, _RawEvent(EventKind.CHAT_UPDATED, title, chat.saved_at, chat.saved_from)
    resolver = PathResolver(profile.catalog)
    for action in read_actions(profile, chats, statements=statements):
        chat = chats[action.chat_id]
        origin = (action.source, action.time_field)
        paths = [(act, resolver.resolve(chat, mask(path)).path) for act, path in action.paths]
        for kind, text in _describe_action(action, paths, secrets):
            yield chat, _RawEvent(kind, text, action.time, origin, action)


def _describe_action(
    action: Action, paths: list[tuple[ActionKind, str]], secrets: KnownSecrets
) -> Iterator[tuple[EventKind, str]]:
    """Yields the kind and text of each event in one action, such as a tool call and its edits."""
    if action.act is ActionKind.PROMPT:
        yield EventKind.PROMPT, action.text or "(no text)"
    if action.act is ActionKind.ANSWER and action.text:
        yield EventKind.STATEMENT, action.text
    if action.tool:
        subject = secrets.mask(action.text) or ", ".join(path for _, path in paths)
        if request := action.request:
            target = request.target if request.target != action.tool else None
            subject = " ".join(filter(None, (target, secrets.spelled(request.arguments))))
        text = f"{action.tool}: {subject}" if subject else action.tool
        yield EventKind.TOOL_CALL, text
    for act, path in paths:
        if act in _EDIT_VERBS and not action.is_unsuccessful:
            yield EventKind.FILE_EDIT, f"{_EDIT_VERBS[act]} {path}"


def _masked_event(raw: _RawEvent, chat: Conversation, workspace: str | None, mask: Masker) -> Event:
    """Builds the timeline's `Event` from a dated raw event, masking every text."""
    kind, text, time, origin, action = raw
    assert time and origin, "a time is always read from somewhere"
    stored_source, time_field = origin
    source = mask.source(stored_source)
    description = _TIMESTAMP_DESCRIPTIONS[kind]
    is_approximate = action is not None and action.is_time_approximate
    if is_approximate:
        description += " (approximate: the time of its prompt)"
    return Event(
        datetime=time,
        timestamp_desc=description,
        time_is_approximate=is_approximate,
        message=mask.excerpt(text, _MAX_MESSAGE_LENGTH),
        kind=kind,
        conversation_id=mask(chat.id),
        message_id=mask(action.message_id) if action else None,
        workspace=workspace,
        tool=mask(action.tool) if action else None,
        outcome=action.outcome if action and action.tool else None,
        file=str(source.file),
        table=source.table,
        key=source.key,
        time_field=time_field or "",
        approval=action.approval if action and action.tool else None,
    )


def build_timeline(
    profile: Profile | Sequence[Profile],
    chosen: ChatFilter = EVERY_CHAT,
    *,
    statements: bool = False,
    configuration: bool = False,
    recovered: str | os.PathLike[str] | None = None,
    rules: str | os.PathLike[str] | None = None,
) -> Timeline:
    """Lists chats, prompts, tool calls and file edits in time order.

    The filter's dates apply to each event. `statements` adds what the agent said, `configuration`
    the last change of each configuration file, and `recovered` the rows in a directory made by
    `recover_rows`. `rules` is as for `audit_profile`. The events of several profiles are merged.
    """
    profiles = as_profiles(profile)
    owner = owner_of_recovered_rows(profiles, recovered)
    results = for_each_user(
        profiles,
        lambda user_profile: _user_timeline(
            user_profile,
            profiles,
            chosen,
            statements,
            configuration,
            recovered if user_profile is owner else None,
            rules,
        ),
    )
    timelines = [timeline for _, timeline in results]
    if len(timelines) == 1:
        return timelines[0]
    counts = EventCounts(
        _sum_by_kind([timeline.counts.dated for timeline in timelines]),
        _sum_by_kind([timeline.counts.undated for timeline in timelines]),
    )
    events = heapq.merge(*(timeline.events for timeline in timelines), key=_sort_key)
    return Timeline(counts, events)


def _sum_by_kind(user_counts: list[dict[str, int]]) -> dict[str, int]:
    """Adds up several users' counts of each kind of event."""
    return {kind: sum(counts[kind] for counts in user_counts) for kind in user_counts[0]}


def _sort_key(event: Event) -> int:
    """Returns one integer that orders events by time, and then by kind."""
    microseconds = (event.datetime - _EPOCH) // timedelta(microseconds=1)
    return microseconds * len(_KIND_RANKS) + _KIND_RANKS[event.kind]


def _user_timeline(
    profile: Profile,
    everyone: Sequence[Profile],
    chosen: ChatFilter,
    statements: bool,
    configuration: bool,
    recovered: str | os.PathLike[str] | None,
    rules: str | os.PathLike[str] | None,
) -> Timeline:
    """Builds one user's timeline, using scratch space to sort the events."""
    sorter = Sorter(profile.reader.scratch)
    dated: Counter[EventKind] = Counter()
    undated: Counter[EventKind] = Counter()
    with ExitStack() as stack:
        sources = open_event_sources(profile, recovered, stack)
        others = [*everyone, *(source.profile for source in sources)]
        secrets = stack.enter_context(survey_secrets(profile, rules, also=others))
        stored = secrets.survey.configuration
        for source in sources:
            verify_data(source.profile)
        user, host = map(secrets.mask, subject_of(profile))
        unsorted = chat_events(sources, chosen, secrets, statements)
        if configuration:
            unsorted = chain(unsorted, configuration_events(stored.configuration, secrets.mask))
        for kind, event in unsorted:
            if event is None:
                undated[kind] += 1
            elif chosen.includes(event.datetime):
                dated[kind] += 1
                event.user = user
                event.host = host
                encoded = try_dump(event) or to_bytes(dumps(msgspec.to_builtins(event)))
                sorter.add(_sort_key(event), encoded)
    kinds = list(EventKind)
    if not statements:
        kinds.remove(EventKind.STATEMENT)
    if not configuration:
        kinds.remove(EventKind.CONFIGURATION_CHANGED)
    counts = EventCounts(
        dated={kind.value: dated[kind] for kind in kinds},
        undated={kind.value: undated[kind] for kind in kinds},
    )
    events = (msgspec.convert(jsontext.parse(data), Event) for data in sorter.in_order())
    return Timeline(counts, events)


def open_event_sources(
    profile: Profile, recovered: str | os.PathLike[str] | None, stack: ExitStack
) -> list[EventSource]:
    """Returns the profile as the first event source, and then each database of recovered rows.

    The profile may itself be a database that `recover` wrote, which is then not opened again.
    """
    lone_database = profile.layout.lone_database
    sources = [EventSource(profile, profile.provenance)]
    if recovered is not None:
        provenance = Provenance(absolute_path(recovered))
        if not _is_recovered_from(profile, provenance):
            raise UsageError(
                f"Those rows were recovered from the data of {first_few(_owners(provenance))}, "
                f"not of {profile.layout.user}."
            )
        for path in provenance.databases():
            if path != lone_database:
                recovered_profile = stack.enter_context(profile.open_other(path))
                recovered_profile.provenance = provenance
                sources.append(EventSource(recovered_profile, provenance))
    return sources


def owner_of_recovered_rows(
    profiles: Sequence[Profile], recovered: str | os.PathLike[str] | None
) -> Profile | None:
    """Returns the profile that a directory of recovered rows belongs to, if one is given."""
    if recovered is None:
        return None
    if len(profiles) == 1:
        return profiles[0]
    provenance = Provenance(absolute_path(recovered))
    owners = [profile for profile in profiles if _is_recovered_from(profile, provenance)]
    if len(owners) != 1:
        raise UsageError("Recovered rows belong to one user. Name that one with --user.")
    return owners[0]


def _is_recovered_from(profile: Profile, provenance: Provenance) -> bool:
    """Returns False if rows were recovered from the data of another user than the profile's."""
    user = profile.layout.user
    owners = _owners(provenance)
    is_one_of_several = profile.layout.tree or len(profile.collection.layouts) > 1
    return not (user and is_one_of_several and owners) or user in owners


def _owners(provenance: Provenance) -> list[str]:
    """Returns whose data rows were recovered from, as their record or their sources' paths say."""
    if provenance.user not in (None, UNKNOWN):
        return [str(provenance.user)]
    owners: set[str] = set()
    for source in provenance.sources:
        homes = PurePosixPath(source.replace("\\", "/")).parents
        owners.update(islice(filter(None, map(user_of, homes)), 1))
    return sorted(owners)
