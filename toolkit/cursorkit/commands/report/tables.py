"""Builds the report's own tables and charts. Lengths in charts are percentages."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from cursorkit.chats.space import Space
from cursorkit.commands.audit.model import undated_last
from cursorkit.commands.audit.sections import Row, Section, by_severity, statement_of
from cursorkit.commands.inventory import ChatCounts, Inventory
from cursorkit.commands.report.gathering import Report, UserReport
from cursorkit.output.space import shares
from cursorkit.sources.layout import Layout
from cursorkit.text.wording import count, size, timestamp

_MOST_BARS = 6
_MOST_COLUMNS = 60
_THINNEST = 0.6


class Bar(NamedTuple):
    label: str
    amount: str
    length: float
    start: float = 0


class Activity(NamedTuple):
    unit: str
    columns: list[Bar]
    peak: int
    undated: int


def _percent(part: float, whole: float) -> float:
    """Anything above zero stays visible."""
    return round(max(100 * part / whole, _THINNEST), 2) if part else 0


def size_bars(sizes: Iterable[tuple[str, int]]) -> list[Bar]:
    """The largest few, and one bar for all the rest."""
    ranked = sorted((each for each in sizes if each[1]), key=lambda each: -each[1])
    if len(rest := ranked[_MOST_BARS - 1 :]) > 1:
        ranked[_MOST_BARS - 1 :] = [(f"{len(rest):,} others", sum(number for _, number in rest))]
    largest = max((number for _, number in ranked), default=0)
    return [Bar(label, size(number), _percent(number, largest)) for label, number in ranked]


def state_arcs(counts: ChatCounts) -> Iterator[Bar]:
    start = 0.0
    for state in ("active", "empty", "damaged"):
        number = getattr(counts, state)
        length = 100 * number / (counts.total or 1)
        yield Bar(state, f"{number:,}", round(length, 2), round(start, 2))
        start += length


def activity(times: Iterable[datetime | None]) -> Activity:
    """Counts by day, week, month or year: the finest that fits."""
    days = Counter(time.date() if time else None for time in times)
    undated = days.pop(None, 0)
    dated = {day: number for day, number in days.items() if day}
    if not dated:
        return Activity("day", [], 0, undated)
    first, last = min(dated), max(dated)
    for unit in ("day", "week", "month", "year"):
        steps = range(_step(first, unit), _step(last, unit) + 1)
        if len(steps) <= _MOST_COLUMNS:
            break
    counts: Counter[int] = Counter()
    for day, number in dated.items():
        counts[_step(day, unit)] += number
    peak = max(counts.values())
    shown = steps if len(steps) <= _MOST_COLUMNS else sorted(counts)  # a date that is far off
    columns = [Bar(_label(s, unit), f"{counts[s]:,}", _percent(counts[s], peak)) for s in shown]
    return Activity(unit, columns, peak, undated)


def _step(day: date, unit: str) -> int:
    days = day.toordinal() - 1  # from a Monday
    months = day.year * 12 + day.month - 1
    return {"day": days, "week": days // 7, "month": months, "year": day.year}[unit]


def _label(step: int, unit: str) -> str:
    if unit == "year":
        return str(step)
    if unit == "month":
        return f"{step // 12}-{step % 12 + 1:02}"
    return (date.min + timedelta(days=step * (7 if unit == "week" else 1))).isoformat()


_NEVER = datetime.min.replace(tzinfo=UTC)


class Size(int):
    """Shown in kB, MB or GB, and sorted by its bytes."""


class Instant(str):
    """A time to the second, where other tables give the minute."""


def _within(layout: Layout, place: object) -> str:
    """Without the path of the data itself, which the page gives once."""
    top = layout.unpacked[1] if layout.unpacked else layout.tree or layout.root
    return layout.as_given(str(place).replace(f"{top}{os.sep}", "", 1))


def finding_table(report: Report) -> Section:
    """Of every user, the gravest first."""
    found = [(u, each) for u in report.users if u.audit for each in u.audit.findings]
    found.sort(key=lambda pair: (pair[1].severity.rank, undated_last(pair[1].time)))
    several = len(report.users) > 1
    with_hosts = len({each.inventory.host for each in report.users}) > 1
    rows: list[Row] = [
        (
            each.severity.value,
            *[user.mask(user.inventory.user)] * several,
            *[user.mask(user.inventory.host)] * with_hosts,
            each.time and Instant(timestamp(each.time)[:19].replace("T", " ")),
            statement_of(each),
            _within(user.layout, each.source),
        )
        for user, each in found
    ]
    headers = ("Severity", *["User"] * several, *["Host"] * with_hosts, "Time", "Finding", "Source")
    return Section("Findings", f"{by_severity([each for _, each in found])}.", headers, rows)


def hash_table(report: Report) -> Section:
    rows: list[Row] = [
        (user.mask(_within(user.layout, each.path)), Size(each.bytes), each.sha256)
        for user in report.users
        for each in user.hashes
    ]
    summary = "Each database, and each other file that a finding cites, as it was examined."
    return Section("Hashes", summary, ("File", "Size", "SHA-256"), rows)


def space_tables(space: Space | None) -> Iterator[Section]:
    if space is None:
        return
    parts: list[Row] = [(what, Size(n)) for what, n in shares(space).items()]
    yield Section("Space", "", ("Part of the database", "Size"), parts)
    summary = "The bytes that only it keeps alive, blobs included."
    projects: list[Row] = [
        (each.location or each.id or "(no workspace)", Size(each.bytes))
        for each in space.workspaces
    ]
    yield Section("Space of each project", summary, ("Project", "Keeps alive"), projects)
    chats: list[Row] = [
        (each.title or "(untitled)", Size(each.bytes), each.id) for each in space.conversations
    ]
    yield Section("Space of each chat", summary, ("Title", "Keeps alive", "Id"), chats)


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


def chat_table(report: UserReport) -> Section:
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
