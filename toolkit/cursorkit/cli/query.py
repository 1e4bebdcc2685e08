"""Defines the `query` command, which runs read-only SQL over the conversations."""

import click

from cursorkit.cli.options import data_command, format_option
from cursorkit.cli.run import Run
from cursorkit.commands.query import QueryResult, run_query
from cursorkit.output.tables import Table


@data_command(
    "query",
    example='cursorkit query "SELECT name, count(*) FROM tool_calls GROUP BY 1 ORDER BY 2 DESC"',
    result=QueryResult,
)
@click.argument("sql")
@format_option("csv", "markdown")
def command(run: Run, sql: str, form: str) -> None:
    """Run one SQLite SELECT over views that look the same for every version of Cursor.

    \b
    workspaces     id, location, status, conversations
    conversations  id, title, state, messages, workspace_id, location,
                   created_at, updated_at, format, bytes, archived, parent_id
    messages       conversation_id, position, id, role, created_at, model,
                   text, thinking, tool_calls, gap, listed
    tool_calls     conversation_id, position, message_id, id, name, status,
                   decision, created_at, arguments, result
    """
    with run.open() as profile, run_query(profile, sql) as result:
        run.stream(result, lambda: Table(result.columns, result.rows, result.columns).lines(form))
    run.exit()
