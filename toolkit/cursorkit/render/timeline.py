"""A timeline as a table, CSV or JSON lines, an event at a time."""

import json
from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter

from cursorkit.jobs.activity.tools import UNSUCCESSFUL
from cursorkit.jobs.timeline import Event, EventCounts
from cursorkit.render.text import csv_lines, one_line, shorten, terminal_width, timestamp
from cursorkit.wording import count

_FIELDS = [field.name for field in fields(Event)]
_VALUES = attrgetter(*_FIELDS)
_ROW = "{:19}  {:12}  {:8}  {}"
_NARROWEST = 70


def timeline_lines(events: Iterator[Event], form: str) -> Iterator[str]:
    return {"table": _table, "csv": _csv, "jsonl": _json_lines}[form](events)


def _table(events: Iterator[Event]) -> Iterator[str]:
    width = terminal_width()
    yield from _lines(width, "Time (UTC)", "Event", "Chat", "What")
    yield from _lines(width, "-" * 19, "-" * 12, "-" * 8, "-" * 15)
    for event in events:
        note = f"({event.outcome}) " if event.outcome in UNSUCCESSFUL else ""
        time = timestamp(event.datetime)[:19].replace("T", " ")
        yield from _lines(width, time, event.kind, event.conversation_id[:8], note + event.message)


def _lines(width: int | None, time: str, kind: str, chat: str, what: str) -> Iterator[str]:
    """On a narrow terminal, what happened gets a line of its own."""
    if width and width < _NARROWEST:
        yield one_line(_ROW.format(time, kind, chat, "")).rstrip()
        line = one_line(f"  {what}")
    else:
        line = one_line(_ROW.format(time, kind, chat, what))
    yield shorten(line, width) if width else line


def _csv(events: Iterator[Event]) -> Iterator[str]:
    yield from csv_lines([_FIELDS])
    yield from csv_lines(map(_VALUES, events))


def _json_lines(events: Iterator[Event]) -> Iterator[str]:
    for event in events:
        members = dict(zip(_FIELDS, _VALUES(event), strict=True))
        members["datetime"] = timestamp(event.datetime)
        yield json.dumps(members).replace("\x7f", "\\u007f")


def describe_counts(counts: EventCounts) -> str:
    def kinds(numbers: dict[str, int]) -> str:
        listed = ", ".join(f"{number:,} {kind}" for kind, number in numbers.items() if number)
        return f": {listed}." if listed else "."

    text = count(sum(counts.dated.values()), "event") + kinds(counts.dated)
    if undated := sum(counts.undated.values()):
        text += f"\n{count(undated, 'undated event')}, left out{kinds(counts.undated)}"
    return text
