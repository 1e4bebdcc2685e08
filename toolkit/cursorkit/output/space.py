"""Where the space is, and what pruning would free."""

from collections.abc import Iterator

from cursorkit.chats.space import Space
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.tables import Table
from cursorkit.output.text import shown_place
from cursorkit.text.wording import size


def shares(space: Space) -> dict[str, int]:
    return {
        "Chats, with the blobs that only each needs": sum(
            each.bytes for each in space.conversations
        ),
        "Blobs that chats share": space.shared_bytes,
        "Unreferenced, or left by deleted chats": space.unreferenced_bytes,
        "Settings and lists": space.other_bytes,
        "Free pages": space.free_bytes,
        "Beside it, in .backup and .corrupted files": space.backup_bytes,
    }


def space_tables(space: Space, most: int | None) -> Iterator[tuple[str, Table]]:
    title = f"Database of {size(space.database_bytes)}"
    yield (
        "Space",
        Table(
            (title, "Size"), [(what, size(n)) for what, n in shares(space).items() if n], [title]
        ),
    )
    projects = [
        (shown_place(each.location or each.id or "(no workspace)"), size(each.bytes))
        for each in space.workspaces
    ]
    yield "Space by project", Table(("Project", "Keeps alive"), projects[:most], ["Project"])
    chats = [
        (each.title or UNTITLED, each.id[:8], size(each.bytes)) for each in space.conversations
    ]
    yield "Space by chat", Table(("Chat", "Id", "Keeps alive"), chats[:most], ["Chat"])
