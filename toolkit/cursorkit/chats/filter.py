"""Chooses conversations by workspace, date, state and title."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from cursorkit.chats.catalog import LAST, Catalog
from cursorkit.errors import UsageError
from cursorkit.format import stores
from cursorkit.format.model import Conversation, State
from cursorkit.text.wording import count, first_few, folded

WITH_CONTENT = frozenset({State.ACTIVE, State.DAMAGED})

ALL_STATES = frozenset(State)
_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class ChatFilter:
    """Chooses conversations. One must pass every part that is set."""

    chats: Sequence[str] = ()
    """Ids, their beginnings, parts of titles, or `last`. They come in this order."""
    workspaces: Sequence[str | os.PathLike[str]] = ()
    """Workspace ids, projects' names, or paths: everything at or under them."""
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

    def select(self, catalog: Catalog, *, exactly: bool = False) -> list[Conversation]:
        """Returns the fullest version of each chat that passes, newest first and undated last.

        With `exactly`, a chat needs its id or its whole title, and a project its path or its id.
        """
        placed = {
            chat.id
            for text in self.workspaces
            for chat in _chats_in_workspace(catalog, os.fspath(text), exactly)
        }
        among = placed if self.workspaces else None
        named = (catalog.find_chat(text, exactly=exactly, last_among=among) for text in self.chats)
        chats = list({chat.id: chat.fullest for chat in named}.values())
        if not chats:
            chats = [chat.fullest for chat in catalog.conversations.values()]
            chats.sort(key=lambda chat: chat.id)
            chats.sort(key=lambda chat: chat.updated_at or chat.created_at or _NEVER, reverse=True)
        states = self.states or (ALL_STATES if self.chats else WITH_CONTENT)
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


def refuse_last_beside_workspace(names: Sequence[str]) -> None:
    """Raises if `last` is among the chats that a command takes besides those of a workspace."""
    if LAST in map(folded, names):
        raise UsageError(
            f"Here --workspace adds all of a project's chats, so `{LAST}` would not be that "
            "project's. Give the chat's id, from `cursorkit chats --workspace PROJECT --limit 1`."
        )


def _chats_in_workspace(catalog: Catalog, text: str, exactly: bool) -> list[Conversation]:
    """Returns the chats of a workspace, given its id or name, or of all folders under a path."""
    chats = [
        version for chat in catalog.conversations.values() for version in (chat, *chat.versions)
    ]
    for workspace_id in (text, text.lower()):
        if workspace_id in catalog.workspaces:
            return [chat for chat in chats if chat.workspace_id == workspace_id]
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
        project = None if exactly else catalog.project_named(text)
        if project is None:
            raise catalog.no_such_workspace(place)
        return [
            chat for chat in chats if chat.location and project.contains(chat.location, platform)
        ]
    return found
