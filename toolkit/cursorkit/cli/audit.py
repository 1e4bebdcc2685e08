import click

from cursorkit.cli.common import Run, data_command, format_option
from cursorkit.cli.scope import scope_options
from cursorkit.cli.streaming import long_document, print_lines
from cursorkit.jobs.activity.scope import Scope
from cursorkit.jobs.audit import Audit, audit
from cursorkit.render.audit import render_audit


@data_command("audit", example="cursorkit audit --since 2026-01-01", result=Audit)
@scope_options
@format_option("markdown")
@click.option("--all", "everything", is_flag=True, help="Show every row of each table.")
@click.option("--reveal", is_flag=True, help="Print the secrets that were found in chats.")
def command(run: Run, scope: Scope, form: str, everything: bool, reveal: bool) -> None:
    """Report stored credentials, secrets in chats, and the commands, files and tools that the
    agent used.

    A secret is shown as a fingerprint, and is masked in titles, commands and paths.
    """
    with run.open() as profile:
        result = audit(profile, scope, reveal=reveal)
    if run.json:
        with long_document(run) as document:
            members = {name: item for name, item in vars(result).items() if name != "commands"}
            document.write(members, "commands", result.commands)
    else:
        run.print_warnings()
        print_lines(run, render_audit(result, form, everything=everything))
    run.exit()
