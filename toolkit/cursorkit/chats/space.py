"""Measures which chats and workspaces take the global database's space."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.chats.references import References
from cursorkit.format import keys
from cursorkit.format.model import State
from cursorkit.sources.layout import backup_files
from cursorkit.system.copying import size_with_pending

_TitleMask = Callable[[str | None], str | None]


@dataclass(frozen=True)
class ChatSpace:
    """The bytes that only one chat and its subagents keep alive, blobs included."""

    id: str
    title: str | None
    workspace_id: str | None
    bytes: int


@dataclass(frozen=True)
class WorkspaceSpace:
    """The bytes that only one workspace's chats keep alive."""

    id: str | None
    location: str | None
    bytes: int


@dataclass(frozen=True)
class Space:
    """Where the global database's bytes are. Largest first."""

    database_bytes: int
    conversations: list[ChatSpace]
    workspaces: list[WorkspaceSpace]
    shared_bytes: int
    """Blobs that several chats need, or that something else cites."""
    unreferenced_bytes: int
    """Blobs that nothing cites, and what deleted chats have left."""
    other_bytes: int
    """Settings, chat lists and the editor's state."""
    free_bytes: int
    """Pages that hold nothing."""
    backups: list[Path]
    """Cursor's `.backup` and `.corrupted` files."""
    backup_bytes: int


def is_leftover(profile: Profile, chat_id: str) -> bool:
    """Returns True if the rows with this chat id are remains of a chat that was deleted."""
    chat = profile.catalog.conversations.get(chat_id)
    return chat.state is State.DELETED if chat else not keys.is_placeholder(chat_id)


def measure_space(profile: Profile, references: References, mask: _TitleMask) -> Space:
    """Divides the global database's bytes between chats, workspaces and everything else."""
    catalog, path = profile.catalog, references.database.path
    chats = catalog.conversations
    heads = {
        chat.id: head
        for head in chats.values()
        if head.id not in catalog.subagent_ids and head.state is not State.DELETED
        for chat in catalog.family_of(head.id)
    }

    def head_of(chat_id: str) -> str | bool:
        """Returns the id of the top-level chat that a chat counts towards.

        It is False for what a deleted chat has left, and True for rows that are no chat's.
        """
        if is_leftover(profile, chat_id):
            return False
        return heads[chat_id].id if chat_id in heads else True

    def workspace_of(chat_id: str) -> str | bool | None:
        """Returns the workspace that a chat's bytes count towards, or what `head_of` does."""
        head = head_of(chat_id)
        return head if isinstance(head, bool) else chats[head].workspace_id

    by_chat, shared, unreferenced = references.kept_alive_by(head_of)
    by_workspace = references.kept_alive_by(workspace_of)[0]
    places = {
        workspace.id: catalog.display(workspace.location)
        for workspace in catalog.workspaces.values()
    }
    backups = backup_files(path)
    return Space(
        size_with_pending(path),
        [
            ChatSpace(chat_id, mask(chats[chat_id].title), chats[chat_id].workspace_id, size)
            for chat_id, size in by_chat.most_common()
            if isinstance(chat_id, str)
        ],
        [
            WorkspaceSpace(workspace_id, places.get(workspace_id or ""), size)
            for workspace_id, size in by_workspace.most_common()
            if isinstance(workspace_id, str | None)
        ],
        shared,
        unreferenced + by_chat[False],
        references.bytes[None] + by_chat[True],
        references.database.free_bytes(),
        backups,
        sum(map(size_with_pending, backups)),
    )


def space_of(profile: Profile, mask: _TitleMask) -> Space | None:
    """Measures where the global database's space is, or returns None if there is none to read."""
    database = profile.global_database
    return measure_space(profile, References(profile, database), mask) if database else None
