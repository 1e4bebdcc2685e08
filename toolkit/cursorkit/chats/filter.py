"""Chooses conversations by workspace, date, state and title."""

import os
import re
from calendar import monthrange
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

from cursorkit.chats.catalog import Catalog
from cursorkit.errors import UsageError
from cursorkit.format import stores
from cursorkit.format.messages.times import MONTHS
from cursorkit.format.model import Conversation, State
from cursorkit.text.wording import count, first_few, folded, pointing_at

# Every part is optional, so that the match ends where the text stops being a date.
_DATE = re.compile(
    r"(?:(?P<year>\d{4})(?:[-/](?:(?P<month>\d\d?)(?:[-/](?:(?P<day>\d\d?)"
    r"(?:[T ](?:(?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?"
    r"(?P<zone>Z|[+-]\d\d:\d\d)?)?)?)?)?)?)?)?",
    re.ASCII,
)
_WORDED = re.compile(
    r"(?:(?P<before>\d\d?) )?(?P<month>[a-z]{3,9})\.?(?: (?P<after>\d\d?),?)? (?P<year>\d{4})"
)
_AGE = re.compile(r"(?:(\d{1,6}) ?|last |an? )([a-z]+?)s?(?: ago)?", re.ASCII)
_DAYS = {
    **dict.fromkeys(("min", "minute"), 1 / 24 / 60),
    **dict.fromkeys(("h", "hour"), 1 / 24),
    **dict.fromkeys(("d", "day"), 1),
    **dict.fromkeys(("w", "week"), 7),
    **dict.fromkeys(("mo", "month"), 30),
    **dict.fromkeys(("y", "year"), 365),
}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_date(text: str, *, end_of_day: bool = False) -> datetime:
    """Parses a date or an age as people type it, such as `2026-01-31`, `yesterday` or `7d`.

    With no zone it is UTC. `end_of_day` gives the end of the day, month or year that is named.
    """
    words, now = " ".join(text.lower().split()), datetime.now(UTC)
    if (age := _AGE.fullmatch(words)) and age[2] in _DAYS:
        with suppress(OverflowError):
            return now - timedelta(days=int(age[1] or 1) * _DAYS[age[2]])
    if words in _DAYS_AGO:
        text = (now - timedelta(days=_DAYS_AGO[words])).date().isoformat()
    elif (worded := _WORDED.fullmatch(words)) and worded["month"][:3] in MONTHS:
        parts = (
            worded["year"],
            MONTHS.index(worded["month"][:3]) + 1,
            worded["before"] or worded["after"],
        )
        text = "-".join(map(str, filter(None, parts)))
    return _parse_numeric_date(text, end_of_day)


def _parse_numeric_date(text: str, to_the_end: bool) -> datetime:
    """Parses an ISO date that may stop after any part, or says where it goes wrong."""
    match = _DATE.match(text)
    end = match.end() if match else 0
    if not (match and end) or end < len(text) or text[-1] in "T -/":
        raise _bad_date(text, end, "It is not a date")
    year, month, day = (int(match[name] or 1) for name in ("year", "month", "day"))
    clock = text[match.end("day") :] if match["day"] else ""
    try:
        time = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}{clock}")
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        named = re.match(r"year|month|day|hour|minute|second", str(error))
        part = named[0] if named else "zone"
        raise _bad_date(text, max(match.start(part), 0), f"There is no such {part}") from None
    if to_the_end and not clock:
        month = month if match["month"] else 12
        day = day if match["day"] else monthrange(year, month)[1]
        return datetime.combine(date(year, month, day), datetime.max.time(), UTC)
    return time


def _bad_date(text: str, index: int, cause: str) -> UsageError:
    """Builds the error for a date that can't be read, pointing at the faulty character."""
    return UsageError(
        f"{cause}:\n{pointing_at(text, index)}\n"
        "Write it as 2026-01-31, 2026-01, 2026-01-31T14:30+01:00, yesterday, 7d or 3mo."
    )


WITH_CONTENT = frozenset({State.ACTIVE, State.DAMAGED})

ALL_STATES = frozenset(State)
_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class ChatFilter:
    """Chooses conversations. One must pass every part that is set."""

    chats: Sequence[str] = ()
    """Ids, their beginnings, or titles. Named chats come in this order, whatever their state."""
    workspaces: Sequence[str | os.PathLike[str]] = ()
    """Workspace ids, or paths: everything at or under them."""
    since: datetime | None = None
    until: datetime | None = None
    """In UTC if they have no zone, and both included. A chat passes if the time from its start to
    its last change overlaps them, so one with no date passes neither, and is named in a warning."""
    states: Collection[State] | None = None
    """By default active and damaged. For an audit or a timeline, all."""
    title: str | None = None
    """Part of the title, in any letter case."""

    def __post_init__(self) -> None:
        for name in ("chats", "workspaces", "states"):
            if isinstance(getattr(self, name), str | os.PathLike):
                raise UsageError(f"ChatFilter takes a list as `{name}`, even of one.")
        for name in ("since", "until"):
            if not isinstance(time := getattr(self, name), datetime | None):
                raise UsageError(f"ChatFilter takes a datetime as `{name}`.")
            if time and not time.tzinfo:
                object.__setattr__(self, name, time.replace(tzinfo=UTC))
        if self.since and self.until and self.since > self.until:
            raise UsageError("--since is later than --until, so nothing can match. Swap them.")

    def select(self, catalog: Catalog) -> list[Conversation]:
        """Returns the fullest version of each chat that passes, newest first and undated last."""
        named = (catalog.find_chat(text, loosely=True).fullest for text in self.chats)
        chats = list({chat.id: chat for chat in named}.values())
        if not chats:
            chats = [chat.fullest for chat in catalog.conversations.values()]
            chats.sort(key=lambda chat: chat.id)
            chats.sort(key=lambda chat: chat.updated_at or chat.created_at or _NEVER, reverse=True)
        states = self.states or (ALL_STATES if self.chats else WITH_CONTENT)
        placed = {
            chat.id
            for text in self.workspaces
            for chat in _chats_in_workspace(catalog, os.fspath(text))
        }
        title = folded(self.title or "")
        chats = [
            chat
            for chat in chats
            if chat.state in states
            and (chat.id in placed or not self.workspaces)
            and (not title or title in folded(chat.title or ""))
        ]
        undated = [
            chat.id
            for chat in chats
            if chat.state in WITH_CONTENT and not (chat.created_at or chat.updated_at)
        ]
        if undated and (self.since or self.until):
            catalog.warnings.add(
                f"Left out for having no date: {count(len(undated), 'chat')} "
                f"({first_few(undated)})."
            )
        return list(filter(self._in_period, chats))

    def select_for_events(self, catalog: Catalog) -> dict[str, Conversation]:
        """Returns the chats that pass all but the dates, which `includes` applies to each event."""
        undated = replace(self, since=None, until=None, states=self.states or ALL_STATES)
        return {chat.id: chat for chat in undated.select(catalog)}

    @property
    def names_chats(self) -> bool:
        """Returns True if any part but the dates is set, so that only chats' own data passes."""
        return bool(self.chats or self.workspaces or self.states or self.title)

    @property
    def is_set(self) -> bool:
        """Returns True if the filter narrows the choice at all."""
        return self.names_chats or bool(self.since or self.until)

    def includes(self, time: datetime | None) -> bool:
        """Returns True if a time is within the filter's dates, or is unknown."""
        return time is None or (self.since or time) <= time <= (self.until or time)

    def _in_period(self, chat: Conversation) -> bool:
        """Returns True if the time from a chat's start to its last change overlaps the dates."""
        times = [time for time in (chat.created_at, chat.updated_at) if time]
        if self.since and not any(time >= self.since for time in times):
            return False
        return not self.until or any(time <= self.until for time in times)


EVERY_CHAT = ChatFilter()


def _chats_in_workspace(catalog: Catalog, text: str) -> list[Conversation]:
    """Returns the chats of a workspace, given its id, or of all folders at or under a path."""
    chats = [
        version for chat in catalog.conversations.values() for version in (chat, *chat.versions)
    ]
    if text in catalog.workspaces:
        return [chat for chat in chats if chat.workspace_id == text]
    # By the chat's own location: the command-line agent works in folders with no workspace.
    place, platform = catalog.folders.parse(text), catalog.platform
    names = {name for store in stores.file_stores() for name in store.folder_names(place, platform)}

    def is_there(chat: Conversation) -> bool:
        """Returns True if a chat's folder is at or under the place."""
        if chat.location:
            return place.contains(chat.location, platform)
        return not chat.workspace_id and any(copy.folder.name in names for copy in chat.copies)

    found = list(filter(is_there, chats))
    if not found and not catalog.workspaces_under(place):
        raise catalog.no_such_workspace(place)
    return found
