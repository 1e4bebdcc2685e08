"""Gathers the events of each user, and puts them in time order."""

import heapq
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import PurePosixPath

import msgspec

from cursorkit.archives.integrity import verify_data
from cursorkit.chats.configuration import read_configuration
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.users import as_profiles, for_each_user, subject_of
from cursorkit.commands.timeline.events import EventSource, chat_events, configuration_events
from cursorkit.commands.timeline.model import Event, EventCounts, EventKind, Timeline
from cursorkit.errors import UsageError
from cursorkit.format.provenance import Provenance, provenance_of
from cursorkit.secrets.known import KnownSecrets
from cursorkit.secrets.survey import survey_secrets
from cursorkit.sources.hosts import user_of
from cursorkit.sqlite.sorting import Sorter
from cursorkit.system.native import absolute_path
from cursorkit.text import jsontext
from cursorkit.text.jsontext import dumps, to_bytes, try_dump
from cursorkit.text.wording import some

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
