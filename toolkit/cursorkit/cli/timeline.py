"""Defines the `timeline` command, and formats events as a table, CSV or JSON lines."""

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

_EVENT_FIELDS = [field.name for field in fields(Event)]
_event_values = attrgetter(*_EVENT_FIELDS)


def timeline_lines(
    events: Iterable[Event], form: str, *, with_users: bool = False
) -> Iterator[str]:
    """Returns the events as lines in the format `form`. `with_users` adds a table column."""
    if form == "jsonl":
        rows = (dict(zip(_EVENT_FIELDS, _event_values(event), strict=True)) for event in events)
        return (json_line(row | {"datetime": timestamp(row["datetime"])}) for row in rows)
    if form == "csv":
        return Table(_EVENT_FIELDS, map(_event_values, events)).lines(form)
    if with_users:
        headers = ("User", "Time (UTC)", "Event", "Chat", "What")
        user_rows = ([_user_and_host(event), *_event_row(event)] for event in events)
        return Table(headers, user_rows, ["What"]).lines()
    return Table(("Time (UTC)", "Event", "Chat", "What"), map(_event_row, events), ["What"]).lines()


def _user_and_host(event: Event) -> str:
    """Returns `user@host` for an event, or only the user if the host is unknown."""
    return event.user if event.host == UNKNOWN else f"{event.user}@{event.host}"


def _event_row(event: Event) -> list[Cell]:
    """Returns an event's table row, noting a recovery, approval or failure before its text."""
    notes: list[str] = []
    if event.recovered:
        notes.append(f"recovered: {event.recovered}")
    if event.time_is_approximate:
        notes.append("approximate time")
    is_call = event.kind is EventKind.TOOL_CALL
    if is_call and event.approval and event.approval is not Approval.UNRECORDED:
        notes.append(event.approval)
    if event.outcome and event.outcome in UNSUCCESSFUL and event.outcome not in notes:
        notes.append(event.outcome)
    note = f"({', '.join(notes)}) " if notes else ""
    time = timestamp(event.datetime)[:19].replace("T", " ")
    return [time, event.kind.value, event.conversation_id[:8], note + event.message]


def describe_counts(counts: EventCounts) -> str:
    """Returns how many events of each kind were listed, and how many undated ones were not."""

    def breakdown(numbers: dict[str, int]) -> str:
        """Returns the end of a sentence that lists each kind's count, omitting zeros."""
        listed = ", ".join(f"{number:,} {kind}" for kind, number in numbers.items() if number)
        return f": {listed}." if listed else "."

    text = count(sum(counts.dated.values()), "event") + breakdown(counts.dated)
    if undated := sum(counts.undated.values()):
        text += f"\n{count(undated, 'undated event')}, left out{breakdown(counts.undated)}"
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
    chat_filter: ChatFilter,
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
            chat_filter,
            statements=statements,
            configuration=configuration,
            recovered=recovered,
            rules=rules,
        )
        if not run.json:
            run.printer.print_warnings()
        has_several_users = len(profiles) > 1
        run.stream(
            timeline, lambda: timeline_lines(timeline.events, form, with_users=has_several_users)
        )
    if not run.json:
        has_undated = any(timeline.counts.undated.values())
        if form == "table" or has_undated or not run.quiet:
            run.printer.echo(describe_counts(timeline.counts), err=form != "table")
    run.exit()
