"""The `inventory` command: its options and its tables."""

from collections.abc import Iterator, Sequence

import click

from cursorkit.chats.profile import for_each_user
from cursorkit.cli.options import data_command, format_option
from cursorkit.cli.run import Run
from cursorkit.commands.inventory import DatabaseInfo, Inventory, WorkspaceInfo, take_inventory
from cursorkit.output.space import shares, space_tables
from cursorkit.output.tables import Cell, Table
from cursorkit.output.text import markdown_text, one_line, shown_place, user_heading
from cursorkit.text.wording import count, size, some

_CSV_HEADERS = ("section", "name", "kind", "detail", "count", "bytes", "active", "empty")
_SHORT = {
    "Workspaces": 10,
    "Not understood": 5,
    "Space": 6,
    "Space by project": 10,
    "Space by chat": 10,
}


def render_inventories(
    inventories: Sequence[tuple[Inventory, str]], form: str, *, everything: bool
) -> Iterator[str]:
    """Each comes with its `doctor` command."""
    if form == "csv" and inventories[1:]:
        rows = [(*row, each.user, each.host) for each, _ in inventories for row in _csv_rows(each)]
        yield Table((*_CSV_HEADERS, "user", "host"), rows).render(form)
        return
    if inventories[1:]:
        totals = [
            (each.user, each.host, each.conversations.total, each.messages, len(each.workspaces))
            for each, _ in inventories
        ]
        yield Table(("User", "Host", "Chats", "Messages", "Workspaces"), totals).render(form)
    for inventory, doctor in inventories:
        yield from user_heading(inventory.user, inventory.host, form) if inventories[1:] else ()
        yield render_inventory(inventory, form, everything=everything, doctor=doctor)


def render_inventory(inventory: Inventory, form: str, *, everything: bool, doctor: str) -> str:
    """`doctor` is the command to suggest when chats are stranded."""
    if form == "csv":
        return Table(_CSV_HEADERS, list(_csv_rows(inventory))).render("csv")
    is_markdown = form == "markdown"
    everything |= is_markdown
    escape = markdown_text if is_markdown else one_line
    summary = [escape(line) for line in _summary(inventory, doctor)]
    summary += map(escape, _storage(inventory)) if everything else ()
    blocks = ["# Cursor inventory"] if is_markdown else []
    blocks.append("\n".join(f"- {line}" if is_markdown else line for line in summary))
    for title, table in _tables(inventory, with_ids=everything):
        rows = list(table.rows)
        most = _SHORT.get(title, 0)
        most += bool(most) and len(rows) == most + 1  # no line saying "and 1 more"
        shown = rows if everything else rows[:most]
        if shown:
            text = Table(table.headers, shown, table.flexible).render(form)
            if len(shown) < len(rows):
                text += f"\n... and {len(rows) - len(shown):,} more"
            blocks.append(f"## {title}\n\n{text}" if is_markdown else text)
    if inventory.sampled and (everything or inventory.not_understood):
        blocks.append(
            "Only the newest messages were checked for unknown formats; --deep checks all."
        )
    if not everything:
        blocks.append(
            "--all adds workspace ids, the largest chats, and each database and key type."
        )
    return "\n\n".join(blocks)


def _summary(inventory: Inventory, doctor: str) -> Iterator[str]:
    chats, loose = inventory.conversations, inventory.unattributed.total
    others = {"empty": chats.empty, "damaged": chats.damaged, "in no workspace": loose}
    detail = ", ".join(
        [f"{chats.active:,} active", *(f"{n:,} {what}" for what, n in others.items() if n)]
    )
    yield f"{count(chats.total, 'conversation')}: {detail}" + (
        f"; {chats.deleted:,} deleted" if chats.deleted else ""
    )
    stored = sum(each.bytes + each.wal_bytes for each in inventory.databases)
    amounts = count(inventory.messages, "message"), count(len(inventory.workspaces), "workspace")
    yield f"{', '.join(amounts)}, {size(stored)} on disk"
    if (free := _free_bytes(inventory.databases) or 0) > stored / 10:
        yield f"VACUUM would free {size(free)}."
    yield f"Cursor data in {inventory.data} (written on {inventory.platform.value})"
    if unreadable := sum(each.error is not None for each in inventory.databases):
        yield f"{count(unreadable, 'database')} can't be read. For what to do, run: {doctor}"
    if stranded := [workspace for workspace in inventory.workspaces if workspace.stranded]:
        hidden = sum(each.conversations.active + each.conversations.damaged for each in stranded)
        yield (
            f"Stranded: {count(hidden, 'chat')} of {count(len(stranded), 'folder')} that moved or "
            f"went away. To get them back, run: {doctor}"
        )


def _storage(inventory: Inventory) -> Iterator[str]:
    if by_format := inventory.conversations.by_format:
        yield "Formats: " + ", ".join(f"{n:,} {name}" for name, n in by_format.items())
    if inventory.tables:
        yield "Tables: " + some(f"{each.name} {size(each.bytes)}" for each in inventory.tables)


def _free_bytes(databases: list[DatabaseInfo]) -> int | None:
    known = [each.free_bytes for each in databases if each.free_bytes is not None]
    return sum(known) if known else None


def _tables(inventory: Inventory, *, with_ids: bool) -> Iterator[tuple[str, Table]]:
    yield "Databases", _databases(inventory.databases)
    key_types: list[Sequence[Cell]] = [
        (
            each.family + ("" if each.known else " (unknown)"),
            each.table,
            each.rows,
            size(each.bytes),
            f"{each.share:.1%}",
        )
        for each in inventory.key_types
    ]
    yield (
        "Key types",
        Table(("Key type", "Table", "Rows", "Size", "Share"), key_types, ["Key type"]),
    )
    stranded_first = sorted(inventory.workspaces, key=lambda workspace: not workspace.stranded)
    workspaces: list[Sequence[Cell]] = [
        (
            shown_place(each.location or f"(no folder: {each.id})"),
            _status(each),
            each.conversations.active,
            each.conversations.empty,
            each.messages,
            *[each.id] * with_ids,
        )
        for each in stranded_first
    ]
    headers = ("Workspace", "Status", "Active", "Empty", "Messages", *["Id"] * with_ids)
    yield "Workspaces", Table(headers, workspaces, ["Workspace"])
    unknown = [(e.what, e.count, shown_place(e.example)) for e in inventory.not_understood]
    yield (
        "Not understood",
        Table(("Not understood", "Count", "Example"), unknown, ["Not understood", "Example"]),
    )
    chats: list[Sequence[Cell]] = [
        (chat.title or "(untitled)", chat.id[:8], chat.messages, size(chat.bytes))
        for chat in inventory.largest_chats
    ]
    yield (
        "Largest chats",
        Table(("Largest chats", "Id", "Messages", "Size"), chats, ["Largest chats"]),
    )
    if inventory.space:
        yield from space_tables(inventory.space, None)
    places = [[str(path)] for path in inventory.searched]
    yield "Places searched", Table(["Looked in"], places, ["Looked in"])


def _status(workspace: WorkspaceInfo) -> str:
    is_stale = workspace.stranded and workspace.status == "present"
    return workspace.status + (", old id" if is_stale else ", alias" if workspace.aliases else "")


def _databases(databases: list[DatabaseInfo]) -> Table:
    rows: list[Sequence[Cell]] = [
        (
            str(each.path),
            each.role.value,
            size(each.bytes + each.wal_bytes),
            None if each.free_bytes is None else size(each.free_bytes),
            each.error and "unreadable",
        )
        for each in databases
    ]
    return Table(("Databases", "Role", "Size", "Free", "State"), rows, ["Databases"])


def _csv_rows(inventory: Inventory) -> Iterator[Sequence[Cell]]:
    """One table for all sections, so that the output is a single valid CSV file."""
    chats = inventory.conversations
    for state in ("total", "active", "empty", "damaged", "deleted"):
        yield "conversations", state, None, None, getattr(chats, state), None, None, None
    for name, number in chats.by_format.items():
        yield "format", name, None, None, number, None, None, None
    yield "messages", "total", None, None, inventory.messages, None, None, None
    for each in inventory.databases:
        yield "database", str(each.path), each.role, each.error, None, each.bytes, None, None
    for table in inventory.tables:
        yield "table", table.name, None, None, table.rows, table.bytes, None, None
    for kind in inventory.key_types:
        detail = None if kind.known else "unknown"
        yield "key_type", kind.family, kind.table, detail, kind.rows, kind.bytes, None, None
    for space in inventory.workspaces:
        counts = space.conversations
        row = ("workspace", space.location, space.status, space.id, counts.total, space.bytes)
        yield *row, counts.active, counts.empty
    if found := inventory.space:
        yield from (
            ("space", what, None, None, None, n, None, None) for what, n in shares(found).items()
        )
        for own in found.workspaces:
            yield "workspace_space", own.location, None, own.id, None, own.bytes, None, None
        for alive in found.conversations:
            yield "chat_space", alive.title, None, alive.id, None, alive.bytes, None, None
    for unknown in inventory.not_understood:
        yield "not_understood", unknown.what, None, unknown.example, unknown.count, None, None, None
    for chat in inventory.largest_chats:
        yield (
            "largest_chat",
            chat.title,
            chat.format,
            chat.id,
            chat.messages,
            chat.bytes,
            None,
            None,
        )


@data_command(
    "inventory", example="cursorkit inventory --all", result=Inventory, for_each_user=True
)
@format_option("csv", "markdown")
@click.option("--all", "everything", is_flag=True, help="Show every table, and every row of each.")
@click.option(
    "--deep", is_flag=True, help="Check every message for formats that are not understood."
)
@click.option("--space", is_flag=True, help="Read every row, to say what each chat keeps alive.")
def command(run: Run, form: str, everything: bool, deep: bool, space: bool) -> None:
    """Show what the data holds: databases, key types, conversations and workspaces."""
    with run.open_every_user() as profiles:
        results = for_each_user(profiles, lambda each: take_inventory(each, deep=deep, space=space))
    shown = [
        (
            inventory,
            run.suggest("doctor", *(["--user", each.layout.owner_name] if profiles[1:] else [])),
        )
        for each, inventory in results
    ]
    run.finish_for_users(results, lambda: render_inventories(shown, form, everything=everything))
