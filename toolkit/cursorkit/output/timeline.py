"""A timeline as a table, CSV or JSON lines, an event at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from operator import attrgetter

from cursorkit.chats.users import UNKNOWN
from cursorkit.commands.timeline.model import Event, EventCounts, EventKind
from cursorkit.format.approvals import Approval
from cursorkit.format.tool_calls import UNSUCCESSFUL
from cursorkit.output.json_writer import json_line
from cursorkit.output.tables import Cell, Table
from cursorkit.text.wording import count, timestamp

_FIELDS = [field.name for field in fields(Event)]
_VALUES = attrgetter(*_FIELDS)


def timeline_lines(
    events: Iterable[Event], form: str, *, with_users: bool = False
) -> Iterator[str]:
    if form == "jsonl":
        rows = (dict(zip(_FIELDS, _VALUES(event), strict=True)) for event in events)
        return (json_line(row | {"datetime": timestamp(row["datetime"])}) for row in rows)
    if form == "csv":
        return Table(_FIELDS, map(_VALUES, events)).lines(form)
    if with_users:
        headers = ("User", "Time (UTC)", "Event", "Chat", "What")
        return Table(headers, ([_owner(each), *_row(each)] for each in events), ["What"]).lines()
    return Table(("Time (UTC)", "Event", "Chat", "What"), map(_row, events), ["What"]).lines()


def _owner(event: Event) -> str:
    return event.user if event.host == UNKNOWN else f"{event.user}@{event.host}"


def _row(event: Event) -> list[Cell]:
    is_call = event.kind is EventKind.TOOL_CALL
    notes = [
        event.recovered and f"recovered: {event.recovered}",
        event.approval if is_call and event.approval is not Approval.UNRECORDED else None,
        event.outcome if event.outcome in UNSUCCESSFUL else None,
    ]
    note = f"({text}) " if (text := ", ".join(dict.fromkeys(filter(None, notes)))) else ""
    time = timestamp(event.datetime)[:19].replace("T", " ")
    return [time, event.kind.value, event.conversation_id[:8], note + event.message]


def describe_counts(counts: EventCounts) -> str:
    def kinds(numbers: dict[str, int]) -> str:
        listed = ", ".join(f"{number:,} {kind}" for kind, number in numbers.items() if number)
        return f": {listed}." if listed else "."

    text = count(sum(counts.dated.values()), "event") + kinds(counts.dated)
    if undated := sum(counts.undated.values()):
        text += f"\n{count(undated, 'undated event')}, left out{kinds(counts.undated)}"
    return text
