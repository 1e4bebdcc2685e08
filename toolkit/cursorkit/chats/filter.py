"""Chooses conversations by workspace, date, state and title."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from cursorkit.chats.catalog import Catalog
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.model import Conversation, State
from cursorkit.text.wording import folded, pointing_at

WITH_CONTENT = frozenset({State.ACTIVE, State.DAMAGED})

ALL_STATES = frozenset(State)
_NEVER = datetime.min.replace(tzinfo=UTC)
_DAY_LENGTH = len("2026-01-31")
# Every part is optional, so that the match ends where the text stops being a date.
_DATE = re.compile(
    r"(?:(?P<year>\d{4})(?:-(?:(?P<month>\d\d)(?:-(?:(?P<day>\d\d)"
    r"(?:[T ](?:(?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?"
    r"(?P<zone>Z|[+-]\d\d:\d\d)?)?)?)?)?)?)?)?",
    re.ASCII,
)


@dataclass(frozen=True, kw_only=True)
class ChatFilter:
    """Chooses conversations. One must pass every part that is set."""

    chats: Sequence[str] = ()
    """Ids, or their beginnings. Chats that are named come in this order, whatever their state."""
    workspaces: Sequence[str | os.PathLike[str]] = ()
    """Workspace ids, or paths: everything at or under them."""
    since: datetime | None = None
    until: datetime | None = None
    """In UTC if they have no zone, and both included. A chat passes if the time from its start to
    its last change overlaps them, so one with no date passes neither."""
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
        """Newest first, and those with no date last."""
        chats = list({chat.id: chat for chat in map(catalog.find_chat, self.chats)}.values())
        if not chats:
            chats = sorted(catalog.conversations.values(), key=lambda chat: chat.id)
            chats.sort(key=lambda chat: chat.updated_at or chat.created_at or _NEVER, reverse=True)
        states = self.states or (ALL_STATES if self.chats else WITH_CONTENT)
        placed = {
            chat.id for text in self.workspaces for chat in _in_workspace(catalog, os.fspath(text))
        }
        title = folded(self.title or "")
        return [
            chat
            for chat in chats
            if chat.state in states
            and (chat.id in placed or not self.workspaces)
            and self._in_period(chat)
            and (not title or title in folded(chat.title or ""))
        ]

    def select_for_events(self, catalog: Catalog) -> dict[str, Conversation]:
        """For work that applies the dates to each event, through `includes`."""
        undated = replace(self, since=None, until=None, states=self.states or ALL_STATES)
        return {chat.id: chat for chat in undated.select(catalog)}

    @property
    def names_chats(self) -> bool:
        """Whether it leaves out what belongs to no chat."""
        return bool(self.chats or self.workspaces or self.states or self.title)

    def includes(self, time: datetime | None) -> bool:
        """What has no date can't be ruled out."""
        return time is None or (self.since or time) <= time <= (self.until or time)

    def _in_period(self, chat: Conversation) -> bool:
        times = [time for time in (chat.created_at, chat.updated_at) if time]
        if self.since and not any(time >= self.since for time in times):
            return False
        return not self.until or any(time <= self.until for time in times)


EVERY_CHAT = ChatFilter()


def _in_workspace(catalog: Catalog, text: str) -> list[Conversation]:
    chats = catalog.conversations.values()
    if text in catalog.workspaces:
        return [chat for chat in chats if chat.workspace_id == text]
    # By the chat's own location: the command-line agent works in folders with no workspace.
    place = catalog.folders.parse(text)
    found = [c for c in chats if c.location and place.contains(c.location, catalog.platform)]
    if not found and not catalog.workspaces_under(place):
        raise catalog.no_such_workspace(place)
    return found


def parse_date(text: str, *, end_of_day: bool = False) -> datetime:
    """`2026-01-31`, or that with a time and perhaps a zone. With no zone it is UTC."""
    match = _DATE.match(text)
    end = match.end() if match else 0
    if not match or end < len(text) or not match["day"] or text[-1] in "T ":
        raise _bad_date(text, end, "It is not a date")
    try:
        time = datetime.fromisoformat(text)
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        named = re.match(r"year|month|day|hour|minute|second", str(error))
        part = named[0] if named else "zone"
        raise _bad_date(text, max(match.start(part), 0), f"There is no such {part}") from None
    if end_of_day and len(text) == _DAY_LENGTH:
        time += timedelta(days=1, microseconds=-1)
    return time


def _bad_date(text: str, index: int, cause: str) -> CursorkitError:
    return UsageError(
        f"{cause}:\n{pointing_at(text, index)}\n"
        "Write it as 2026-01-31, 2026-01-31T14:30 or 2026-01-31T14:30+01:00."
    )
