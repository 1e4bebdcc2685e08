"""Everything that one installation holds, joined across its stores."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from cursorkit.errors import CursorkitError
from cursorkit.history.census import Census
from cursorkit.history.model import Attribution, Conversation, Workspace
from cursorkit.history.transcripts import Transcript
from cursorkit.paths.location import Location
from cursorkit.paths.platform import Platform
from cursorkit.storage.folders import Folders, FolderStatus


class Role(StrEnum):
    GLOBAL = "global"
    WORKSPACE = "workspace"
    PROJECT = "project"
    CLI = "cli"
    SETTINGS = "settings"
    SPARE = "spare"
    AGENT_HOST = "agent-host"


@dataclass
class Store:
    """A database that can hold chats."""

    path: Path
    role: Role
    workspace_id: str | None = None
    error: str | None = None
    free_bytes: int | None = None
    censuses: dict[str, Census] = field(default_factory=dict)
    other_tables: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Rows and bytes of each table that is not a key-value table."""


@dataclass
class Catalog:
    folders: Folders
    workspaces: dict[str, Workspace]
    conversations: dict[str, Conversation]
    """Deleted ones included."""
    stores: list[Store]
    transcripts: list[Transcript]
    ruling_index: Attribution | None
    """The global index that this Cursor reads. None before Cursor 3."""

    @property
    def platform(self) -> Platform:
        return self.folders.platform

    def display(self, location: Location | None) -> str | None:
        return location.display(self.platform) if location else None

    def is_stranded(self, workspace: Workspace) -> bool:
        """Whether its folder is gone, or would get another id if it were opened now."""
        location = workspace.location
        if location is None:
            return False
        status = self.folders.status(location)
        if status is FolderStatus.PRESENT and not workspace.is_file:
            return self.folders.is_current(workspace.id, location) is False
        return status is FolderStatus.MISSING

    def by_workspace(self) -> dict[str | None, list[Conversation]]:
        groups: dict[str | None, list[Conversation]] = defaultdict(list)
        for conversation in self.conversations.values():
            groups[conversation.workspace_id].append(conversation)
        return groups

    def find_chat(self, text: str) -> Conversation:
        """The chat with this id or unique id prefix."""
        if text in self.conversations:
            return self.conversations[text]
        matches = [chat for chat in self.conversations if text and chat.startswith(text)]
        if len(matches) == 1:
            return self.conversations[matches[0]]
        cause = (
            f"'{text}' begins {len(matches)} chat ids" if matches else f"No chat has id '{text}'"
        )
        nearest = "".join(
            f"\n  {chat}  {self.conversations[chat].title or ''}".rstrip()
            for chat in (matches or self._nearest_chats(text))[:8]
        )
        heading = " Nearest:" if nearest else ""
        raise CursorkitError(f"{cause}.{heading}{nearest}\n`cursorkit chats` lists them all.")

    def _nearest_chats(self, text: str) -> list[str]:
        from difflib import SequenceMatcher

        def likeness(chat: Conversation) -> float:
            if text.casefold() in (chat.title or "").casefold():
                return 1
            return SequenceMatcher(None, text, chat.id[: len(text) + 1]).ratio()

        ranked = sorted(self.conversations.values(), key=likeness, reverse=True)
        return [chat.id for chat in ranked[:3]]

    def find_workspaces(self, text: str) -> list[Workspace]:
        """The workspace with this id, or those at or under this path."""
        if text in self.workspaces:
            return [self.workspaces[text]]
        location = self.folders.parse(text)
        if found := self.workspaces_under(location):
            return found
        raise self.no_such_workspace(location)

    def workspaces_under(self, location: Location) -> list[Workspace]:
        return [
            workspace
            for workspace in self.workspaces.values()
            if workspace.location and location.contains(workspace.location, self.platform)
        ]

    def no_such_workspace(self, location: Location) -> CursorkitError:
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
