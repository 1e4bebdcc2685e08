import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.users import for_each_user
from cursorkit.cli.common import data_command, format_option, rules_option
from cursorkit.cli.filters import stateless_filter_options
from cursorkit.cli.run import Run
from cursorkit.commands.audit.examine import audit_profile
from cursorkit.commands.audit.model import Audit
from cursorkit.output.audit import render_audits


@data_command(
    "audit", example="cursorkit audit --since 2026-01-01", result=Audit, for_each_user=True
)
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
    with run.open_every_user() as profiles:
        results = for_each_user(
            profiles, lambda each: audit_profile(each, chosen, reveal=reveal, rules=rules)
        )
    audits = [audit for _, audit in results]
    run.finish_for_users(results, lambda: render_audits(audits, form, everything=everything))
