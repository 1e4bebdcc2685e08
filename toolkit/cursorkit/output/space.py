"""Builds the tables that show what takes up a database's space, and what pruning would free."""

from collections.abc import Iterator

from cursorkit.chats.space import Space
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.tables import Table
from cursorkit.output.text import abbreviate_paths
from cursorkit.text.wording import size


def bytes_by_category(space: Space) -> dict[str, int]:
    """Returns the bytes that each kind of content takes up, keyed by the label to show."""
    return {
        "Chats, with the agent memory of each": sum(chat.bytes for chat in space.conversations),
        "Agent memory that chats share": space.shared_bytes,
        "Used by no chat, or left by deleted chats": space.unreferenced_bytes,
        "Settings and lists": space.other_bytes,
        "Free pages": space.free_bytes,
        "Beside it, in .backup and .corrupted files": space.backup_bytes,
    }


def space_tables(space: Space, row_limit: int | None) -> Iterator[tuple[str, Table]]:
    """Yields titled tables of the space used: by kind of content, by project and by chat.

    `row_limit` cuts the last two.
    """
    header = f"Database of {size(space.database_bytes)}"
    kinds = [
        (label, size(byte_count))
        for label, byte_count in bytes_by_category(space).items()
        if byte_count
    ]
    yield "Space", Table((header, "Size"), kinds, [header])
    projects = [
        (
            abbreviate_paths(workspace.location or workspace.id or "(no workspace)"),
            size(workspace.bytes),
        )
        for workspace in space.workspaces
    ]
    yield "Space by project", Table(("Project", "Size"), projects[:row_limit], ["Project"])
    chats = [
        (chat.title or UNTITLED, chat.id[:8], size(chat.bytes)) for chat in space.conversations
    ]
    yield "Space by chat", Table(("Chat", "Id", "Size"), chats[:row_limit], ["Chat"])
