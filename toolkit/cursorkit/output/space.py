"""Where the space is, and what pruning would free."""

from collections.abc import Callable, Iterator

from cursorkit.chats.space import Space
from cursorkit.commands.prune.planner import PruningAdvice
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.tables import Table
from cursorkit.output.text import one_line, shown_place
from cursorkit.text.wording import count, size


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


def render_advice(
    advice: PruningAdvice, suggest: Callable[..., str], most: int | None
) -> Iterator[str]:
    offer = "Each of these would free about:" if advice.choices else "There is little to free."
    yield f"Nothing was changed. {offer}"
    for each in advice.choices:
        command = suggest("prune", *each.arguments, "--archive", "DIR")
        yield one_line(f"{size(each.bytes):>9}  {count(each.conversations, 'chat'):>11}  {command}")
    if advice.doubt:
        yield one_line(
            f"No blob can be deleted, since what this cites can't be seen: {advice.doubt}."
        )
    for _, table in space_tables(advice.space, most):
        yield from ("", table.render("table")) if table.rows else ()
