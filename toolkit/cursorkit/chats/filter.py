"""Chooses conversations by workspace, date, state and title."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from cursorkit.chats.catalog import Catalog
from cursorkit.errors import UsageError
from cursorkit.format import stores
from cursorkit.format.model import Conversation, State
from cursorkit.text.wording import count, folded, some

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
        """The fullest version of each, newest first, and those with no date last."""
        named = (catalog.find_chat(text, loosely=True).fullest for text in self.chats)
        chats = list({chat.id: chat for chat in named}.values())
        if not chats:
            chats = sorted((c.fullest for c in catalog.conversations.values()), key=lambda c: c.id)
            chats.sort(key=lambda chat: chat.updated_at or chat.created_at or _NEVER, reverse=True)
        states = self.states or (ALL_STATES if self.chats else WITH_CONTENT)
        placed = {
            chat.id for text in self.workspaces for chat in _in_workspace(catalog, os.fspath(text))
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
            c.id for c in chats if c.state in WITH_CONTENT and not (c.created_at or c.updated_at)
        ]
        if undated and (self.since or self.until):
            catalog.warnings.add(
                f"Left out for having no date: {count(len(undated), 'chat')} ({some(undated)})."
            )
        return list(filter(self._in_period, chats))

    def select_for_events(self, catalog: Catalog) -> dict[str, Conversation]:
        """For work that applies the dates to each event, through `includes`."""
        undated = replace(self, since=None, until=None, states=self.states or ALL_STATES)
        return {chat.id: chat for chat in undated.select(catalog)}

    @property
    def names_chats(self) -> bool:
        """Whether it leaves out what belongs to no chat."""
        return bool(self.chats or self.workspaces or self.states or self.title)

    @property
    def is_set(self) -> bool:
        return self.names_chats or bool(self.since or self.until)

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
    chats = [v for chat in catalog.conversations.values() for v in (chat, *chat.versions)]
    if text in catalog.workspaces:
        return [chat for chat in chats if chat.workspace_id == text]
    # By the chat's own location: the command-line agent works in folders with no workspace.
    place, platform = catalog.folders.parse(text), catalog.platform
    names = {n for store in stores.file_stores() for n in store.folder_names(place, platform)}

    def is_there(chat: Conversation) -> bool:
        if chat.location:
            return place.contains(chat.location, platform)
        return not chat.workspace_id and any(each.folder.name in names for each in chat.copies)

    found = list(filter(is_there, chats))
    if not found and not catalog.workspaces_under(place):
        raise catalog.no_such_workspace(place)
    return found
