"""Builds the charts of the HTML report, and the tables that only the report shows."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from cursorkit.chats.space import Space
from cursorkit.commands.audit.model import Audit, harm_order
from cursorkit.commands.audit.sections import (
    Row,
    Section,
    audit_sections,
    describe_findings,
    event_time,
    statement_with_count,
)
from cursorkit.commands.diff.result import Diff
from cursorkit.commands.inventory import ChatCounts, Inventory
from cursorkit.commands.report.gathering import Report, UserReport
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.space import bytes_by_category
from cursorkit.output.tables import Cell
from cursorkit.sources.layout import Layout
from cursorkit.sources.manifest import SET_INDEX
from cursorkit.text.wording import count, size

_SHOWN_AS_ONE_LINE = ("Tools", "MCP tools", "Models")
_MAX_BARS = 6
_MAX_COLUMNS = 60
_MIN_VISIBLE_PERCENT = 0.6
_START_OF_TIME = datetime.min.replace(tzinfo=UTC)


class Bar(NamedTuple):
    """Describes one bar, column or arc of a chart."""

    label: str
    amount: str
    length: float
    """The length, as a percentage of the longest bar or of the whole ring."""
    start: float = 0
    """Where an arc starts, as a percentage of the ring."""


class Activity(NamedTuple):
    """Holds the chart of how many chats were started in each day, week, month or year."""

    unit: str
    columns: list[Bar]
    peak: int
    undated: int


class Size(int):
    """Marks a table cell as a number of bytes, shown in kB, MB or GB but sorted by its value."""


def _visible_percent(part: float, whole: float) -> float:
    """Returns a bar's length as a percentage, raised so that any amount above zero is visible."""
    if not part:
        return 0
    return round(max(100 * part / whole, _MIN_VISIBLE_PERCENT), 2)


def size_bars(sizes: Iterable[tuple[str, int]]) -> list[Bar]:
    """Builds a bar for each of the largest few labelled sizes, and one bar for all the rest."""
    ranked = [(label, amount) for label, amount in sizes if amount]
    ranked.sort(key=lambda labelled_size: -labelled_size[1])
    rest = ranked[_MAX_BARS - 1 :]
    if len(rest) > 1:
        rest_total = sum(amount for _, amount in rest)
        ranked[_MAX_BARS - 1 :] = [(f"{len(rest):,} others", rest_total)]
    largest = max((amount for _, amount in ranked), default=0)
    return [Bar(label, size(amount), _visible_percent(amount, largest)) for label, amount in ranked]


def state_arcs(counts: ChatCounts) -> Iterator[Bar]:
    """Yields the arcs of the ring chart of active, empty and damaged chats."""
    start = 0.0
    for state in ("active", "empty", "damaged"):
        number = getattr(counts, state)
        length = 100 * number / (counts.total or 1)
        yield Bar(state, f"{number:,}", round(length, 2), round(start, 2))
        start += length


def activity(times: Iterable[datetime | None]) -> Activity:
    """Builds a chart that counts times by day, week, month or year, in the finest unit to fit."""
    days = Counter(time.date() if time else None for time in times)
    undated = days.pop(None, 0)
    dated = {day: number for day, number in days.items() if day}
    if not dated:
        return Activity("day", [], 0, undated)
    first, last = min(dated), max(dated)
    for unit in ("day", "week", "month", "year"):
        periods = range(_period_number(first, unit), _period_number(last, unit) + 1)
        if len(periods) <= _MAX_COLUMNS:
            break
    counts: Counter[int] = Counter()
    for day, number in dated.items():
        counts[_period_number(day, unit)] += number
    peak = max(counts.values())
    # If one date is so far off that even years don't fit, the empty years are left out.
    charted = periods if len(periods) <= _MAX_COLUMNS else sorted(counts)
    columns = []
    for period in charted:
        height = _visible_percent(counts[period], peak)
        columns.append(Bar(_period_label(period, unit), f"{counts[period]:,}", height))
    return Activity(unit, columns, peak, undated)


def _period_number(day: date, unit: str) -> int:
    """Returns the serial number of the day, week, month or year that contains a date."""
    days = day.toordinal() - 1  # day 0 is a Monday, so weeks start on Mondays
    months = day.year * 12 + day.month - 1
    return {"day": days, "week": days // 7, "month": months, "year": day.year}[unit]


def _period_label(period: int, unit: str) -> str:
    """Returns the year, the month or the first day that a period's serial number stands for."""
    if unit == "year":
        return str(period)
    if unit == "month":
        return f"{period // 12}-{period % 12 + 1:02}"
    days = period * 7 if unit == "week" else period
    return (date.min + timedelta(days=days)).isoformat()


def _relative_to_data(layout: Layout, location: object) -> str:
    """Returns a path or a source without the data's root directory, which the page gives once."""
    root = layout.unpacked[1] if layout.unpacked else layout.tree or layout.root
    if root == layout.root and (root.parent / SET_INDEX).is_file():
        root = root.parent  # so that the path says whose snapshot it is
    return layout.as_given(str(location).removeprefix(f"{root}{os.sep}"))


def finding_table(report: Report) -> Section:
    """Builds one table of the audit findings of all users, with the most harmful first."""
    user_findings = []
    for user in report.users:
        if user.audit:
            user_findings += [(user, finding) for finding in user.audit.findings]
    user_findings.sort(key=lambda pair: harm_order(pair[1]))
    with_users = len(report.users) > 1
    with_hosts = len({user.inventory.host for user in report.users}) > 1
    headers = ["Severity"]
    if with_users:
        headers.append("User")
    if with_hosts:
        headers.append("Host")
    headers += ["Time", "Chat", "Finding", "Source"]
    rows: list[Row] = []
    for user, finding in user_findings:
        row: list[Cell] = [finding.severity.value]
        if with_users:
            row.append(user.mask(user.inventory.user))
        if with_hosts:
            row.append(user.mask(user.inventory.host))
        source = _relative_to_data(user.layout, finding.source)
        chat = chat_label(finding.conversation_id, finding.title)
        rows.append([*row, event_time(finding), chat, statement_with_count(finding), source])
    audits = [user.audit for user in report.users if user.audit]
    return Section("Findings", f"{describe_findings(audits)}.", headers, rows)


def audit_tables(user: UserReport, audit: Audit) -> Iterator[Section]:
    """Yields one user's tables of the audit, with what has no need of a table as one line each.

    Sources are given relative to the data, whose place the page says once.
    """
    overview, *sections = audit_sections(audit, with_sources=True)
    lines = [" ".join(overview.legend)]
    tables = []
    for section in sections:
        if section.title in _SHOWN_AS_ONE_LINE and section.rows:
            uses = ", ".join(f"{row[0]} ({row[1]:,})" for row in section.rows)
            summary = f" {section.summary}" if section.title == "Tools" else ""
            lines.append(f"{section.title}: {uses}.{summary}")
        elif section.title == "Permissions":  # each file that is at risk is a finding
            lines.append(f"{section.title}: {section.summary}".replace("`", ""))
        else:
            tables.append(_with_short_sources(user.layout, section))
    # The page has one list of what was not examined.
    yield replace(overview, rows=[], legend=lines)
    yield from tables


def _with_short_sources(layout: Layout, section: Section) -> Section:
    """Returns a table with its column of sources, if it has one, relative to the data's root."""
    if "Source" not in section.headers:
        return section
    column = section.headers.index("Source")
    rows = [
        (*row[:column], _relative_to_data(layout, row[column]), *row[column + 1 :])
        for row in section.rows
    ]
    return replace(section, rows=rows)


def chat_label(chat_id: str | None, title: str | None) -> str | None:
    """Names a chat by its title and the start of its id."""
    return chat_id and f"{title or UNTITLED} ({chat_id[:8]})"


def change_table(diff: Diff) -> Section:
    """Builds the table of the chats, workspaces and configuration that differ from a snapshot."""
    rows: list[Row] = []
    for item in diff.configuration:
        place = ": ".join(filter(None, (item.project, item.file))) or "the editor's settings"
        details = [f"{field.path}: {field.before} \u2192 {field.after}" for field in item.fields]
        detail = "; ".join(details) or item.summary
        rows.append((item.change.value, item.what, f"{item.name} ({place})", detail))
    chats = diff.conversations
    for change, group in (("removed", chats.removed), ("added", chats.added)):
        for chat in group:
            messages = count(chat.messages, "message")
            rows.append((change, "chat", chat_label(chat.id, chat.title), messages))
    for changed in chats.changed:
        detail = ", ".join(aspect.value for aspect in changed.aspects)
        if changed.messages != changed.before.messages:
            detail += f"; from {changed.before.messages:,} to {count(changed.messages, 'message')}"
        rows.append(("changed", "chat", chat_label(changed.id, changed.title), detail))
    workspaces = diff.workspaces
    for change, folders in (("removed", workspaces.removed), ("added", workspaces.added)):
        rows += [(change, "workspace", folder.location or folder.id, None) for folder in folders]
    for moved in workspaces.moved:
        rows.append(("moved", "workspace", moved.location, f"from {moved.before.location}"))
    if rows:
        summary = f"Compared with {diff.before}."
    elif diff.different:
        summary = f"Only other rows, such as the editor's settings, differ from {diff.before}."
    else:
        summary = f"Nothing that was compared differs from {diff.before}."
    legend = [
        f"Not compared: {gap.place} ({gap.reason})." for gap in diff.configuration_not_compared
    ]
    if diff.partial:
        legend.append("Some files could not be read, or are not as they were captured.")
    headers = ("Change", "Kind", "What", "Detail")
    return Section("Changes since the snapshot", summary, headers, rows, legend=legend)


def hash_table(report: Report) -> Section:
    """Builds the table of the sizes and SHA-256 digests of the examined files."""
    rows: list[Row] = [
        (user.mask(_relative_to_data(user.layout, file.path)), Size(file.bytes), file.sha256)
        for user in report.users
        for file in user.hashes
    ]
    summary = "Each database, and each other file that a finding cites, as it was examined."
    return Section("Hashes", summary, ("File", "Size", "SHA-256"), rows)


def space_tables(space: Space | None) -> Iterator[Section]:
    """Yields tables of the space used by each part of the database, each project and each chat."""
    if space is None:
        return
    parts: list[Row] = [(part, Size(amount)) for part, amount in bytes_by_category(space).items()]
    yield Section("Space", "", ("Part of the database", "Size"), parts)
    summary = "The space that removing it would free, with its agent memory."
    projects: list[Row] = [
        (workspace.location or workspace.id or "(no workspace)", Size(workspace.bytes))
        for workspace in space.workspaces
    ]
    yield Section("Space of each project", summary, ("Project", "Size"), projects)
    chats: list[Row] = [
        (chat.title or "(untitled)", Size(chat.bytes), chat.id) for chat in space.conversations
    ]
    yield Section("Space of each chat", summary, ("Title", "Size", "Id"), chats)


def workspace_table(inventory: Inventory) -> Section:
    """Builds the table of workspaces, with the status, chat counts and size of each."""
    rows: list[Row] = []
    for workspace in inventory.workspaces:
        status = workspace.status.value
        if workspace.stranded:
            status += ", stranded"
        row = (
            workspace.location or "(no folder)",
            status,
            workspace.conversations.active,
            workspace.conversations.empty,
            workspace.conversations.damaged,
            workspace.messages,
            Size(workspace.bytes),
            workspace.id,
        )
        rows.append(row)
    unattributed = inventory.unattributed.total
    summary = f"{count(unattributed, 'chat')} in no workspace." if unattributed else ""
    headers = ("Location", "Status", "Active", "Empty", "Damaged", "Messages", "Size", "Id")
    return Section("Workspaces", summary, headers, rows)


def chat_table(user: UserReport) -> Section:
    """Builds the table of one user's chats, latest first, with those without messages last."""
    chats = sorted(
        user.chats,
        key=lambda chat: (chat.messages > 0, chat.updated_at or chat.created_at or _START_OF_TIME),
        reverse=True,
    )
    headers = ["Title"]
    if user.prompts is not None:
        headers.append("First prompt")
    headers += ["Workspace", "State", "Messages", "Size", "Created", "Updated", "Id"]
    rows: list[Row] = []
    for chat in chats:
        row: list[Cell] = [chat.title or "(untitled)"]
        if user.prompts is not None:
            row.append(user.prompts.get(chat.id))
        row += [
            user.locations[chat.id],
            chat.state.value,
            chat.messages,
            Size(chat.bytes),
            chat.created_at,
            chat.updated_at,
            chat.id,
        ]
        rows.append(row)
    return Section("Chats", "", headers, rows)


def key_type_table(inventory: Inventory) -> Section:
    """Builds the table of the number and size of the rows in each key family."""
    rows: list[Row] = []
    for key_type in inventory.key_types:
        name = key_type.family if key_type.known else f"{key_type.family} (unknown)"
        rows.append((name, key_type.table, key_type.rows, Size(key_type.bytes)))
    return Section("Key types", "", ("Key type", "Table", "Rows", "Size"), rows)


def database_table(inventory: Inventory) -> Section:
    """Builds the table of database files, saying whether each was read, only listed, or failed."""
    rows: list[Row] = []
    for file in inventory.databases:
        if file.error:
            result = file.error
        elif file.free_bytes is None:
            result = "listed only"
        else:
            result = "read"
        sizes = (Size(file.bytes), Size(file.wal_bytes))
        rows.append((str(file.path), file.role.value, *sizes, result))
    return Section("Databases", "", ("File", "Role", "Size", "Pending", "Result"), rows)
