"""Defines the `inventory` command, and formats an inventory as tables, CSV or Markdown."""

import math
from collections.abc import Iterator, Sequence

import click

from cursorkit.chats.profile import for_each_user
from cursorkit.cli.options import data_command, format_option
from cursorkit.cli.run import Run
from cursorkit.commands.inventory import DatabaseInfo, Inventory, WorkspaceInfo, take_inventory
from cursorkit.output.space import bytes_by_category, space_tables
from cursorkit.output.tables import Cell, Table
from cursorkit.output.text import abbreviate_paths, markdown_text, one_line, user_heading
from cursorkit.text.wording import count, first_few, size

_CSV_HEADERS = ("section", "name", "kind", "detail", "count", "bytes", "active", "empty")
_BAR_WIDTH = 16
# How many rows of each table are shown without `--all`. The other tables are then left out.
_ROW_LIMITS = {
    "Key types": 6,
    "Workspaces": 5,
    "Not understood": 5,
    "Space": 6,
    "Space by project": 10,
    "Space by chat": 10,
}


def render_inventories(
    inventories: Sequence[tuple[Inventory, str]], form: str, *, everything: bool
) -> Iterator[str]:
    """Yields each user's inventory. With several users, a table of their totals comes first.

    Each inventory is paired with the `doctor` command to suggest for that user.
    """
    has_several_users = len(inventories) > 1
    if form == "csv" and has_several_users:
        rows = [
            (*row, inventory.user, inventory.host)
            for inventory, _ in inventories
            for row in _csv_rows(inventory)
        ]
        yield Table((*_CSV_HEADERS, "user", "host"), rows).render(form)
        return
    if has_several_users:
        totals = [
            (
                inventory.user,
                inventory.host,
                inventory.conversations.total,
                inventory.messages,
                len(inventory.workspaces),
            )
            for inventory, _ in inventories
        ]
        yield Table(("User", "Host", "Chats", "Messages", "Workspaces"), totals).render(form)
    for inventory, doctor in inventories:
        if has_several_users:
            yield from user_heading(inventory.user, inventory.host, form)
        yield render_inventory(inventory, form, everything=everything, doctor=doctor)


def render_inventory(inventory: Inventory, form: str, *, everything: bool, doctor: str) -> str:
    """Returns one user's inventory as a summary and tables, or as CSV.

    `doctor` is the command to suggest when chats are stranded or a database is unreadable.
    """
    if form == "csv":
        return Table(_CSV_HEADERS, list(_csv_rows(inventory))).render("csv")
    is_markdown = form == "markdown"
    everything = everything or is_markdown
    escape = markdown_text if is_markdown else one_line
    summary = [escape(line) for line in _summary_lines(inventory, doctor)]
    if everything:
        summary += map(escape, _storage_lines(inventory))
    blocks = ["# Cursor inventory"] if is_markdown else []
    blocks.append("\n".join(f"- {line}" if is_markdown else line for line in summary))
    for title, table in _titled_tables(inventory, with_ids=everything):
        rows = list(table.rows)
        limit = _ROW_LIMITS.get(title, 0)
        if limit and len(rows) == limit + 1:
            limit += 1  # show the last row, and not a line that says "and 1 more"
        shown = rows if everything else rows[:limit]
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
            "--all adds the other rows, workspace ids, the largest chats and each database."
        )
    return "\n\n".join(blocks)


def _summary_lines(inventory: Inventory, doctor: str) -> Iterator[str]:
    """Yields the totals of chats, messages and disk space, and any problem that `doctor` covers."""
    chats = inventory.conversations
    other_counts = {
        "damaged": chats.damaged,
        "in no workspace": inventory.unattributed.total,
    }
    breakdown = [f"{chats.active:,} active", f"{chats.empty:,} empty"]
    breakdown += [f"{number:,} {label}" for label, number in other_counts.items() if number]
    deleted = f"; {chats.deleted:,} deleted" if chats.deleted else ""
    yield f"{count(chats.total, 'conversation')}: {', '.join(breakdown)}{deleted}"
    stored_bytes = sum(database.bytes + database.wal_bytes for database in inventory.databases)
    messages = count(inventory.messages, "message")
    workspaces = count(len(inventory.workspaces), "workspace")
    yield f"{messages}, {workspaces}, {size(stored_bytes)} on disk"
    free_bytes = _free_bytes(inventory.databases) or 0
    if free_bytes > stored_bytes / 10:
        yield f"{size(free_bytes)} of that is unused. `cursorkit prune` shows how to free it."
    yield f"Cursor data in {inventory.data} (written on {inventory.platform.value})"
    if unreadable := sum(database.error is not None for database in inventory.databases):
        yield f"{count(unreadable, 'database')} can't be read. For what to do, run: {doctor}"
    if stranded := [workspace for workspace in inventory.workspaces if workspace.stranded]:
        stranded_chats = sum(
            workspace.conversations.active + workspace.conversations.damaged
            for workspace in stranded
        )
        yield (
            f"Stranded: {count(stranded_chats, 'chat')} of {count(len(stranded), 'folder')} that "
            f"moved or went away. To get them back, run: {doctor}"
        )


def _storage_lines(inventory: Inventory) -> Iterator[str]:
    """Yields how many chats each storage format has, and the sizes of the database's tables."""
    if by_format := inventory.conversations.by_format:
        yield "Formats: " + ", ".join(f"{number:,} {name}" for name, number in by_format.items())
    if inventory.tables:
        yield "Tables: " + first_few(
            f"{table.name} {size(table.bytes)}" for table in inventory.tables
        )


def _free_bytes(databases: list[DatabaseInfo]) -> int | None:
    """Returns the total size of the databases' free pages, or None if it is known for none."""
    known = [database.free_bytes for database in databases if database.free_bytes is not None]
    return sum(known) if known else None


def _titled_tables(inventory: Inventory, *, with_ids: bool) -> Iterator[tuple[str, Table]]:
    """Yields each table of an inventory with its title, none of them cut."""
    yield "Databases", _database_table(inventory.databases)
    key_types: list[Sequence[Cell]] = [
        (
            key_type.family + ("" if key_type.known else " (unknown)"),
            key_type.table,
            key_type.rows,
            size(key_type.bytes),
            f"{key_type.share:.1%}",
            "#" * math.ceil(key_type.share * _BAR_WIDTH),
        )
        for key_type in sorted(inventory.key_types, key=lambda key_type: -key_type.bytes)
    ]
    yield (
        "Key types",
        Table(("Key type", "Table", "Rows", "Size", "Share", ""), key_types, ["Key type"]),
    )
    yield "Workspaces", _workspace_table(inventory.workspaces, with_ids=with_ids)
    unknown = [
        (item.what, item.count, abbreviate_paths(item.example)) for item in inventory.not_understood
    ]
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


def _workspace_table(workspaces: Sequence[WorkspaceInfo], *, with_ids: bool) -> Table:
    """Returns a table of workspaces and their chat counts, with the stranded workspaces first."""
    headers = ["Workspace", "Status", "Active", "Empty", "Messages"]
    if with_ids:
        headers.append("Id")
    rows = []
    for workspace in sorted(workspaces, key=lambda workspace: not workspace.stranded):
        row: list[Cell] = [
            abbreviate_paths(workspace.location or f"(no folder: {workspace.id})"),
            _workspace_status(workspace),
            workspace.conversations.active,
            workspace.conversations.empty,
            workspace.messages,
        ]
        if with_ids:
            row.append(workspace.id)
        rows.append(row)
    return Table(headers, rows, ["Workspace"])


def _workspace_status(workspace: WorkspaceInfo) -> str:
    """Returns the status of a workspace's folder, and notes an outdated id or an alias."""
    if workspace.stranded and workspace.status == "present":
        return f"{workspace.status}, old id"
    if workspace.aliases:
        return f"{workspace.status}, alias"
    return str(workspace.status)


def _database_table(databases: list[DatabaseInfo]) -> Table:
    """Returns a table of the databases, with each one's role, size and free space."""
    rows: list[Sequence[Cell]] = [
        (
            str(database.path),
            database.role.value,
            size(database.bytes + database.wal_bytes),
            None if database.free_bytes is None else size(database.free_bytes),
            database.error and "unreadable",
        )
        for database in databases
    ]
    return Table(("Databases", "Role", "Size", "Free", "State"), rows, ["Databases"])


def _csv_rows(inventory: Inventory) -> Iterator[Sequence[Cell]]:
    """Yields all sections of an inventory as rows of one table, to make a single valid CSV file."""
    chats = inventory.conversations
    for state in ("total", "active", "empty", "damaged", "deleted"):
        yield "conversations", state, None, None, getattr(chats, state), None, None, None
    for name, number in chats.by_format.items():
        yield "format", name, None, None, number, None, None, None
    yield "messages", "total", None, None, inventory.messages, None, None, None
    for database in inventory.databases:
        yield (
            "database",
            str(database.path),
            database.role,
            database.error,
            None,
            database.bytes,
            None,
            None,
        )
    for table in inventory.tables:
        yield "table", table.name, None, None, table.rows, table.bytes, None, None
    for key_type in inventory.key_types:
        detail = None if key_type.known else "unknown"
        yield (
            "key_type",
            key_type.family,
            key_type.table,
            detail,
            key_type.rows,
            key_type.bytes,
            None,
            None,
        )
    for workspace in inventory.workspaces:
        counts = workspace.conversations
        row = (
            "workspace",
            workspace.location,
            workspace.status,
            workspace.id,
            counts.total,
            workspace.bytes,
        )
        yield *row, counts.active, counts.empty
    if space := inventory.space:
        for category, byte_count in bytes_by_category(space).items():
            yield "space", category, None, None, None, byte_count, None, None
        for owner in space.workspaces:
            yield "workspace_space", owner.location, None, owner.id, None, owner.bytes, None, None
        for usage in space.conversations:
            yield "chat_space", usage.title, None, usage.id, None, usage.bytes, None, None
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
@click.option(
    "--space", is_flag=True, help="Read every row, to say how much space each chat takes."
)
def command(run: Run, form: str, everything: bool, deep: bool, space: bool) -> None:
    """Show what the data holds: databases, key types, chats and projects."""
    with run.open_every_user() as profiles:
        results = for_each_user(
            profiles, lambda profile: take_inventory(profile, deep=deep, space=space)
        )
    inventories = []
    for profile, inventory in results:
        doctor_arguments = ["doctor"]
        if len(profiles) > 1:
            doctor_arguments += ["--user", profile.layout.owner_name]
        inventories.append((inventory, run.suggest(*doctor_arguments)))
    run.finish_for_users(
        results, lambda: render_inventories(inventories, form, everything=everything)
    )
