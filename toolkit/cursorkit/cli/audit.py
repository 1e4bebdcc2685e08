import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.common import Run, data_command, format_option, rules_option
from cursorkit.cli.filters import stateless_filter_options
from cursorkit.commands.audit.examine import audit_profile
from cursorkit.commands.audit.model import Audit
from cursorkit.output.audit import render_audit


@data_command("audit", example="cursorkit audit --since 2026-01-01", result=Audit)
@stateless_filter_options
@format_option("markdown")
@click.option("--all", "everything", is_flag=True, help="Show every row of each table.")
@click.option("--reveal", is_flag=True, help="Print the secrets that were found.")
@rules_option
def command(
    run: Run, chosen: ChatFilter, form: str, everything: bool, reveal: bool, rules: str | None
) -> None:
    """Report what the agent could do, what it did and who approved, with the findings first.

    It covers the agent's configuration, commands, files and what went out, stored credentials, and
    secrets in chats. Nothing that is found is run.

    A secret is shown as a fingerprint, and is masked in titles, commands and paths.
    """
    with run.open() as profile:
        result = audit_profile(profile, chosen, reveal=reveal, rules=rules)
    run.finish(result, lambda: render_audit(result, form, everything=everything))
