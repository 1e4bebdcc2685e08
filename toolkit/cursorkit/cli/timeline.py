from cursorkit.cli.common import Run, data_command, format_option
from cursorkit.cli.scope import scope_options
from cursorkit.cli.streaming import long_document, print_lines
from cursorkit.jobs.activity.scope import Scope
from cursorkit.jobs.timeline import Timeline, stream_timeline
from cursorkit.render.timeline import describe_counts, timeline_lines


@data_command(
    "timeline", example="cursorkit timeline --format jsonl > cursor.jsonl", result=Timeline
)
@scope_options
@format_option("csv", "jsonl")
def command(run: Run, scope: Scope, form: str) -> None:
    """List chats, prompts, tool calls and file edits in UTC order, with secrets masked.

    CSV and JSONL have the fields that Timesketch needs, and name the file, table, key and time
    field of each event. Events with no stored time are counted and left out.
    """
    if run.json:
        with long_document(run) as document, run.open() as profile:
            counts, events = stream_timeline(profile, scope)
            document.write({"counts": counts}, "events", events)
    else:
        with run.open() as profile:
            counts, events = stream_timeline(profile, scope)
            run.print_warnings()
            print_lines(run, timeline_lines(events, form))
        if form == "table" or any(counts.undated.values()) or not run.quiet:
            run.echo(describe_counts(counts), err=form != "table")
    run.exit()
