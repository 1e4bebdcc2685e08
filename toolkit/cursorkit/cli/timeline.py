import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.common import data_command, format_option, rules_option
from cursorkit.cli.filters import stateless_filter_options
from cursorkit.cli.run import Run
from cursorkit.commands.timeline.job import build_timeline
from cursorkit.commands.timeline.model import Timeline
from cursorkit.output.timeline import describe_counts, timeline_lines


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
            run.print_warnings()
        several = len(profiles) > 1
        run.stream(timeline, lambda: timeline_lines(timeline.events, form, with_users=several))
    if not run.json and (form == "table" or any(timeline.counts.undated.values()) or not run.quiet):
        run.echo(describe_counts(timeline.counts), err=form != "table")
    run.exit()
