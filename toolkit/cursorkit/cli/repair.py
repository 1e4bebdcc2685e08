from functools import partial

import click

from cursorkit.change.plan import Plan
from cursorkit.change.preview import Preview
from cursorkit.cli import writing
from cursorkit.cli.common import Run, data_command
from cursorkit.cli.doctor import search_option
from cursorkit.cli.migrate import describe_move
from cursorkit.cli.writing import Consent, carry_out, write_options
from cursorkit.jobs.doctor.moves import FoundMove
from cursorkit.jobs.repair import plan_repair
from cursorkit.profile import Profile


@data_command("repair", example="cursorkit repair --dry-run", result=Preview)
@search_option
@click.option(
    "--add-headers", is_flag=True, help="Give chats from before Cursor 3 a global header."
)
@click.option(
    "--add-lists", is_flag=True, help="After a downgrade: list Cursor 3 chats in their workspaces."
)
@write_options
def command(
    run: Run, consent: Consent, search: tuple[str, ...], add_headers: bool, add_lists: bool
) -> None:
    """Fix what `doctor` finds, as one plan with one undo.

    It makes the certain moves and the repairs that lose nothing. It asks about each move that is
    only likely; with --yes it leaves those alone.
    """

    def accept(profile: Profile, move: FoundMove) -> bool:
        if consent.yes or consent.dry_run or not writing.can_ask():
            return False
        run.echo(describe_move(profile, move), err=True)
        return click.confirm("Include this move?", default=False, err=True)

    def plan(profile: Profile) -> Plan:
        return plan_repair(
            profile,
            search=search,
            add_headers=add_headers,
            add_lists=add_lists,
            accept=partial(accept, profile),
        )

    carry_out(run, consent, plan)
