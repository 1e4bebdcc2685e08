"""Chooses conversations by workspace, date, state and title."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cursorkit.errors import CursorkitError, UsageError
from cursorkit.history.catalog import Catalog
from cursorkit.history.model import Conversation, State
from cursorkit.wording import folded, pointing_at

WITH_CONTENT = frozenset({State.ACTIVE, State.DAMAGED})

_NEVER = datetime.min.replace(tzinfo=UTC)
_DAY_LENGTH = len("2026-01-31")
# Every part is optional, so that the match ends where the text stops being a date.
_DATE = re.compile(
    r"(?:(?P<year>\d{4})(?:-(?:(?P<month>\d\d)(?:-(?:(?P<day>\d\d)"
    r"(?:[T ](?:(?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?"
    r"(?P<zone>Z|[+-]\d\d:\d\d)?)?)?)?)?)?)?)?",
    re.ASCII,
)


@dataclass(frozen=True)
class ChatFilter:
    """A conversation must pass every part that is set."""

    workspace: str | None = None
    """A workspace id, or a path: every workspace at or under it."""
    since: datetime | None = None
    until: datetime | None = None
    """Both ends are included. A chat passes if the time from its start to its last change
    overlaps them, so one with no date passes neither."""
    states: frozenset[State] = WITH_CONTENT
    title: str | None = None
    """Part of the title, in any letter case."""

    def select(self, catalog: Catalog) -> list[Conversation]:
        """Newest first, and those with no date last."""
        title = folded(self.title or "")
        chats = [
            chat
            for chat in self._in_workspace(catalog)
            if chat.state in self.states
            and self._in_period(chat)
            and (not title or title in folded(chat.title or ""))
        ]
        chats.sort(key=lambda chat: chat.id)
        chats.sort(key=lambda chat: chat.updated_at or chat.created_at or _NEVER, reverse=True)
        return chats

    def _in_period(self, chat: Conversation) -> bool:
        times = [time for time in (chat.created_at, chat.updated_at) if time]
        if self.since and not any(time >= self.since for time in times):
            return False
        return not self.until or any(time <= self.until for time in times)

    def _in_workspace(self, catalog: Catalog) -> list[Conversation]:
        chats = list(catalog.conversations.values())
        if self.workspace is None:
            return chats
        if self.workspace in catalog.workspaces:
            return [chat for chat in chats if chat.workspace_id == self.workspace]
        # By the chat's own location: the command-line agent works in folders with no workspace.
        place = catalog.folders.parse(self.workspace)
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
