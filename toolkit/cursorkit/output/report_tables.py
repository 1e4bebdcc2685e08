"""The report's own tables. Those of an audit are in `audit_sections`."""

from datetime import UTC, datetime

from cursorkit.commands.inventory import Inventory
from cursorkit.commands.report import Report
from cursorkit.output.audit_sections import Row, Section
from cursorkit.text.wording import count

_NEVER = datetime.min.replace(tzinfo=UTC)


class Size(int):
    """Shown in kB, MB or GB, and sorted by its bytes."""


def workspace_table(inventory: Inventory) -> Section:
    rows: list[Row] = [
        (
            each.location or "(no folder)",
            each.status.value + (", stranded" if each.stranded else ""),
            each.conversations.active,
            each.conversations.empty,
            each.conversations.damaged,
            each.messages,
            Size(each.bytes),
            each.id,
        )
        for each in inventory.workspaces
    ]
    loose = inventory.unattributed.total
    summary = f"{count(loose, 'chat')} in no workspace." if loose else ""
    headers = ("Location", "Status", "Active", "Empty", "Damaged", "Messages", "Size", "Id")
    return Section("Workspaces", summary, headers, rows)


def chat_table(report: Report) -> Section:
    chats = sorted(
        report.chats,
        key=lambda chat: (chat.messages > 0, chat.updated_at or chat.created_at or _NEVER),
        reverse=True,
    )
    prompts = report.prompts
    rows: list[Row] = [
        (
            chat.title or "(untitled)",
            *([] if prompts is None else [prompts.get(chat.id)]),
            report.locations[chat.id],
            chat.state.value,
            chat.messages,
            Size(chat.bytes),
            chat.created_at,
            chat.updated_at,
            chat.id,
        )
        for chat in chats
    ]
    headers = ["Title", *([] if prompts is None else ["First prompt"]), "Workspace", "State"]
    return Section("Chats", "", [*headers, "Messages", "Size", "Created", "Updated", "Id"], rows)


def key_type_table(inventory: Inventory) -> Section:
    rows: list[Row] = [
        (
            each.family + ("" if each.known else " (unknown)"),
            each.table,
            each.rows,
            Size(each.bytes),
        )
        for each in inventory.key_types
    ]
    return Section("Key types", "", ("Key type", "Table", "Rows", "Size"), rows)


def source_table(inventory: Inventory) -> Section:
    rows: list[Row] = [
        (
            str(each.path),
            each.role.value,
            Size(each.bytes),
            Size(each.wal_bytes),
            each.error or ("listed only" if each.free_bytes is None else "read"),
        )
        for each in inventory.databases
    ]
    return Section("Databases", "", ("File", "Role", "Size", "Pending", "Result"), rows)
