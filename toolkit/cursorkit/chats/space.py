"""Where the global database's space is."""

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
    chat = profile.catalog.conversations.get(chat_id)
    return chat.state is State.DELETED if chat else not keys.is_placeholder(chat_id)


def measure_space(profile: Profile, references: References, mask: _TitleMask) -> Space:
    catalog, path = profile.catalog, references.database.path
    chats = catalog.conversations
    heads = {
        c.id: head
        for head in chats.values()
        if head.id not in catalog.subagent_ids and head.state is not State.DELETED
        for c in catalog.family_of(head.id)
    }

    def head_of(chat_id: str) -> str | bool:
        """False for the leftovers, and True for what is no chat's."""
        return not is_leftover(profile, chat_id) and (
            heads[chat_id].id if chat_id in heads else True
        )

    def workspace_of(chat_id: str) -> str | bool | None:
        return head if isinstance(head := head_of(chat_id), bool) else chats[head].workspace_id

    by_chat, shared, unreferenced = references.kept_alive_by(head_of)
    by_workspace = references.kept_alive_by(workspace_of)[0]
    places = {each.id: catalog.display(each.location) for each in catalog.workspaces.values()}
    backups = backup_files(path)
    return Space(
        size_with_pending(path),
        [
            ChatSpace(c, mask(chats[c].title), chats[c].workspace_id, n)
            for c, n in by_chat.most_common()
            if isinstance(c, str)
        ],
        [
            WorkspaceSpace(w, places.get(w or ""), n)
            for w, n in by_workspace.most_common()
            if isinstance(w, str | None)
        ],
        shared,
        unreferenced + by_chat[False],
        references.bytes[None] + by_chat[True],
        references.database.free_bytes(),
        backups,
        sum(map(size_with_pending, backups)),
    )


def space_of(profile: Profile, mask: _TitleMask) -> Space | None:
    """None if there is no global database to read."""
    database = profile.global_database
    return measure_space(profile, References(profile, database), mask) if database else None
