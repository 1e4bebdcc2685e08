"""Defines the catalog: every workspace and chat of one installation, joined across its stores."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from cursorkit.errors import CursorkitError
from cursorkit.format.blobs.agent_state import OpenState
from cursorkit.format.indexes.base import Index
from cursorkit.format.model import Conversation, Copy, Source, State, Workspace
from cursorkit.format.stores.base import DatabaseFile
from cursorkit.paths.location import Location, PlaceIndex, Platform
from cursorkit.reporting import Warnings
from cursorkit.sources.folders import Folders, FolderStatus
from cursorkit.text.wording import folded

SHORT_ID_LENGTH = 8
"""How many characters of a chat's id are shown, and are enough to name it exactly."""
LAST = "last"
"""The name of the chat that was used last."""


@dataclass
class Catalog:
    """Holds every workspace and chat of one installation, and looks them up."""

    folders: Folders
    workspaces: dict[str, Workspace]
    conversations: dict[str, Conversation]
    """Every chat by its id, deleted ones included."""
    databases: list[DatabaseFile] = field(default_factory=list)
    active_index: Index | None = None
    """The global index that this Cursor reads. None before Cursor 3."""
    measure: Callable[[], None] = lambda: None
    """Counts the rows and bytes of every chat and database, unless that has been done."""
    warnings: Warnings = field(default_factory=Warnings)
    unknown: dict[str, list[str]] = field(default_factory=dict)
    """For each thing that was not understood on the way, the chats or files that have it."""
    quick_count: Callable[[Conversation], int] = lambda chat: chat.messages
    """Counts a chat's messages with little reading. A listed one whose row is NULL may count."""
    states: dict[str, list[OpenState]] = field(default_factory=dict)
    """By chat, a way to open each agent's state that it has."""
    measured: Callable[[Conversation], Conversation] = lambda chat: chat
    """Returns a chat with its exact `messages` and `bytes`, which may take reading its rows."""

    @cached_property
    def _related(self) -> dict[str | None, list[str]]:
        """Maps a chat's id to the chats that move with it: children, and an ownerless parent."""
        related: dict[str | None, list[str]] = defaultdict(list)
        for chat in self.conversations.values():
            related[chat.parent_id].append(chat.id)
            parent = self.conversations.get(chat.parent_id or "")
            if parent and parent.workspace_id is None:
                related[chat.id].append(parent.id)
        return related

    def with_subagents(self, chat_ids: Iterable[str]) -> dict[str, Conversation]:
        """Returns the chats with their subagents, best-of-N runs and ownerless parents, by id."""
        found, pending = {}, deque(chat_ids)
        while pending:
            if (chat_id := pending.popleft()) not in found:
                found[chat_id] = self.conversations[chat_id]
                pending += self._related.get(chat_id, ())
        return found

    @cached_property
    def _children(self) -> dict[str, dict[str, Conversation]]:
        """Maps a chat's id to the chats that it names as subagents or that name it as parent."""
        children: dict[str, dict[str, Conversation]] = defaultdict(dict)
        for chat in self.conversations.values():
            if chat.parent_id:
                children[chat.parent_id][chat.id] = chat
            for child in filter(None, map(self.conversations.get, chat.child_ids)):
                children[chat.id][child.id] = child
        return dict(children)

    def children_of(self, chat_id: str) -> list[Conversation]:
        """Returns a chat's own subagents. A fork may share them with its original."""
        return list(self._children.get(chat_id, {}).values())

    def family_of(self, chat_id: str) -> list[Conversation]:
        """Returns the chat, and then its subagents at any depth."""
        found, pending = {}, deque([self.conversations[chat_id]])
        while pending:
            if (chat := pending.popleft()).id not in found:
                found[chat.id] = chat
                pending += self.children_of(chat.id)
        return list(found.values())

    def with_families(self, chat_ids: Iterable[str]) -> dict[str, Conversation]:
        """Returns the chats and their subagents at any depth, each once."""
        return {chat.id: chat for chat_id in chat_ids for chat in self.family_of(chat_id)}

    @cached_property
    def subagent_ids(self) -> set[str]:
        """Returns the ids of the chats that are subagents of a chat which is not deleted."""
        living = (chat for chat in self.conversations.values() if chat.state is not State.DELETED)
        return {child.id for chat in living for child in self.children_of(chat.id)}

    def needed_by_others(self, chat_ids: Collection[str]) -> set[str]:
        """Returns the subagents that living chats outside `chat_ids` need."""
        others = (
            chat.id
            for chat in self.conversations.values()
            if chat.id not in chat_ids and chat.state is not State.DELETED
        )
        return set(self.with_families(others))

    @property
    def platform(self) -> Platform:
        """Returns the operating system that wrote this data."""
        return self.folders.platform

    def display(self, location: Location | None) -> str | None:
        """Spells a location as the system that wrote the data does."""
        return location.display(self.platform) if location else None

    def place_of(self, chat: Conversation, copy: Copy) -> Location | None:
        """Returns the folder that one of a chat's copies in another store belongs to."""
        link = next((link for link in chat.links if link.source == Source(copy.file)), None)
        if link is None:
            return None
        workspace = self.workspaces.get(link.workspace_id or "")
        return (workspace and workspace.location) or link.location

    def is_stranded(self, workspace: Workspace) -> bool:
        """Returns True if a workspace's folder is gone, or would get another id if opened now."""
        location = workspace.location
        if location is None:
            return False
        status = self.folders.status(location)
        if status is FolderStatus.PRESENT and not workspace.is_file:
            return self.folders.is_current(workspace.id, location) is False
        return status is FolderStatus.MISSING

    @cached_property
    def by_workspace(self) -> dict[str | None, list[Conversation]]:
        """Groups the chats by workspace id, with None for those that have no workspace."""
        groups: dict[str | None, list[Conversation]] = defaultdict(list)
        for conversation in self.conversations.values():
            groups[conversation.workspace_id].append(conversation)
        return groups

    @cached_property
    def earlier_versions(self) -> dict[str, str]:
        """Maps the id of each earlier version that an archive keeps to the id of its chat."""
        chats = self.conversations.values()
        return {chat.id: chat.version_of for chat in chats if chat.version_of}

    def find_chat(
        self, text: str, *, exactly: bool = False, last_among: Container[str] | None = None
    ) -> Conversation:
        """Finds one chat by its id, the start of its id, or its title, or raises an error.

        Unless `exactly` is set, a short start of the id or some words of the title will do, and
        `last` is the latest chat, of those with an id in `last_among` if that is given.
        """
        if text in self.conversations:
            return self.conversations[text]
        wanted = " ".join(folded(text).split())
        by_id = self._ids_beginning_with(text)
        by_title = self._ids_with_title(wanted, whole=True)
        if wanted == LAST and not (by_title or exactly):
            return self._latest_chat(last_among)
        # A word such as `404` or `db` may begin an id by chance, so an id never beats a title.
        is_short = len(text) < SHORT_ID_LENGTH
        if not (by_title or exactly) and (is_short or not by_id):
            by_title = self._ids_with_title(wanted, whole=False)
        if is_short and exactly:
            by_id = []
        matches = list(dict.fromkeys([*by_id, *by_title]))
        cause = f"'{text}' fits {len(matches)} chats"
        if matches == by_id:
            cause = f"'{text}' begins {len(matches)} chat ids"
        if len(matches) == 1:
            return self.conversations[matches[0]]
        if matches:
            shown, heading = matches, " Give one of these ids:"
        else:
            cause = f"No chat has id '{text}', or that {'whole ' if exactly else ''}title"
            shown = self._nearest_chats(text)
            heading = " Nearest:" if shown else ""
        listing = "".join(f"\n  {self._describe_chat(chat_id)}" for chat_id in shown[:8])
        raise CursorkitError(f"{cause}.{heading}{listing}\n`cursorkit chats` lists them all.")

    def _describe_chat(self, chat_id: str) -> str:
        """Returns one line with a chat's id, title, date and folder."""
        chat = self.conversations[chat_id]
        time = chat.updated_at or chat.created_at
        facts = (
            chat_id,
            chat.title,
            self.folders.clock.day(time) if time else None,
            self.display(chat.location),
        )
        return "  ".join(filter(None, facts))

    def _latest_chat(self, among: Container[str] | None) -> Conversation:
        """Returns the chat with messages that was used last, not counting subagents."""
        latest, latest_time = None, None
        for chat in self.conversations.values():
            if among is not None and chat.id not in among:
                continue
            time = chat.fullest.updated_at or chat.fullest.created_at
            is_candidate = chat.state is State.ACTIVE and not chat.parent_id
            if is_candidate and time and (latest_time is None or time > latest_time):
                latest, latest_time = chat, time
        if latest is None:
            raise CursorkitError(f"No chat has a date, so none is `{LAST}`. See `cursorkit chats`.")
        return latest

    def _ids_beginning_with(self, start: str) -> list[str]:
        """Returns the chat ids that begin with a text, in its own letter case if any does."""
        if not start.strip():
            return []
        folded_start = start.strip().lower()
        found = [each for each in self.conversations if each.lower().startswith(folded_start)]
        return [chat_id for chat_id in found if chat_id.startswith(start)] or found

    def _ids_with_title(self, wanted: str, *, whole: bool) -> list[str]:
        """Returns the chats whose title is a folded text, or else holds it or all of its words.

        If any of those is active, only the active ones are returned.
        """
        if not wanted:
            return []
        tests: list[Callable[[str], bool]] = [lambda title: title == wanted]
        if not whole:
            tests = [
                lambda title: wanted in title,
                lambda title: all(word in title for word in wanted.split()),
            ]
        chats = (chat.fullest for chat in self.conversations.values() if chat.title)
        titles = {chat.id: " ".join(folded(chat.title or "").split()) for chat in chats}
        for test in tests:
            if found := [chat_id for chat_id, title in titles.items() if test(title)]:
                states = {chat_id: self.conversations[chat_id].fullest.state for chat_id in found}
                return [chat_id for chat_id in found if states[chat_id] is State.ACTIVE] or found
        return []

    def _nearest_chats(self, text: str) -> list[str]:
        """Returns the ids of the three chats whose id or title is most like `text`."""
        from difflib import SequenceMatcher

        def likeness(chat: Conversation) -> float:
            """Scores from 0 to 1 how much a chat's id or title resembles the text."""
            if text.casefold() in (chat.title or "").casefold():
                return 1
            names = [chat.id[: len(text) + 1], *(chat.title or "").casefold().split()]
            return max(SequenceMatcher(None, text.casefold(), name).ratio() for name in names)

        ranked = sorted(self.conversations.values(), key=likeness, reverse=True)
        return [chat.id for chat in ranked[:3]]

    @cached_property
    def _places(self) -> PlaceIndex[Workspace]:
        """Returns an index of the workspaces by their location."""
        return PlaceIndex(
            ((workspace.location, workspace) for workspace in self.workspaces.values()),
            self.platform,
        )

    def workspaces_under(self, location: Location) -> list[Workspace]:
        """Returns the workspaces whose folder is at or under a location."""
        return self._places.under(location)

    def project_named(self, text: str, *, only_stranded: bool = False) -> Location | None:
        """Returns the project that a bare name such as `app` means, or None if none has it.

        Raises `CursorkitError` if several do.
        """
        if re.search(r"[/\\:]", text) or text in ("", ".", "..", "~"):
            return None
        places = [
            workspace.location
            for workspace in self.workspaces.values()
            if not only_stranded or self.is_stranded(workspace)
        ]
        if not only_stranded:
            places += [chat.location for chat in self.by_workspace[None]]
        named = {
            place.key(self.platform): place
            for place in filter(None, places)
            if folded(text)
            in (folded(place.name), folded(place.name).removesuffix(".code-workspace"))
        }
        if len(named) > 1:
            listing = "".join(sorted(f"\n  {self.display(place)}" for place in named.values()))
            raise CursorkitError(
                f"{len(named)} projects are named '{text}'. Give one path:{listing}"
            )
        return next(iter(named.values()), None)

    def no_such_workspace(self, location: Location) -> CursorkitError:
        """Builds the error for a path with no workspace, which lists the nearest known paths."""
        from difflib import get_close_matches

        wanted = location.display(self.platform)
        known = {self.display(workspace.location) for workspace in self.workspaces.values()}
        nearest = get_close_matches(wanted, sorted(filter(None, known)), n=5, cutoff=0)
        listing = "".join(f"\n  {path}" for path in nearest)
        return CursorkitError(
            f"Cursor has no workspace at or under {wanted}."
            f"{' The nearest known paths:' if nearest else ''}{listing}\n"
            "`cursorkit inventory --all` lists every workspace."
        )
