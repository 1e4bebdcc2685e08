"""The `timeline` command: its options, and events as a table, CSV or JSON lines."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from operator import attrgetter

import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import UNKNOWN
from cursorkit.cli.options import (
    data_command,
    format_option,
    rules_option,
    stateless_filter_options,
)
from cursorkit.cli.run import Run
from cursorkit.commands.timeline import Event, EventCounts, EventKind, Timeline, build_timeline
from cursorkit.format.messages.tool_calls import UNSUCCESSFUL, Approval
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


@data_command(
    "timeline", example="cursorkit timeline --format jsonl > cursor.jsonl", result=Timeline
)
@stateless_filter_options
@format_option("csv", "jsonl")
@click.option("--statements", is_flag=True, help="Add what the agent said.")
@click.option(
    "--configuration", is_flag=True, help="Add the last change of each configuration file."
)
@click.option(
    "--recovered",
    metavar="DIR",
    type=click.Path(readable=False),
    help="Add the rows that `recover` wrote to DIR, labelled as such.",
)
@rules_option
def command(
    run: Run,
    chosen: ChatFilter,
    form: str,
    statements: bool,
    configuration: bool,
    recovered: str | None,
    rules: str | None,
) -> None:
    """List chats, prompts, tool calls and file edits in UTC order, with secrets masked.

    CSV and JSONL have the fields that Timesketch needs, and name the file, table, key and time
    field of each event. Events with no stored time are counted and left out.
    """
    with run.open_every_user() as profiles:
        timeline = build_timeline(
            profiles,
            chosen,
            statements=statements,
            configuration=configuration,
            recovered=recovered,
            rules=rules,
        )
        if not run.json:
            run.printer.print_warnings()
        several = len(profiles) > 1
        run.stream(timeline, lambda: timeline_lines(timeline.events, form, with_users=several))
    if not run.json and (form == "table" or any(timeline.counts.undated.values()) or not run.quiet):
        run.printer.echo(describe_counts(timeline.counts), err=form != "table")
    run.exit()
