"""Defines the `repair` command, which fixes what `doctor` finds."""

from functools import partial

import click

from cursorkit.change.plan.model import Plan
from cursorkit.change.plan.preview import Preview
from cursorkit.change.waiting import Planner
from cursorkit.cli.doctor import search_option
from cursorkit.cli.findings import describe_move
from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options
from cursorkit.commands.repair import plan_confirmed_repair, plan_repair
from cursorkit.edits.arguments import absolute_argument
from cursorkit.moves.evidence import MoveSummary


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
    run: Run, options: WriteOptions, search: tuple[str, ...], add_headers: bool, add_lists: bool
) -> None:
    """Fix what `doctor` finds, as one plan with one undo.

    It makes the certain moves and the repairs that lose nothing. It asks about each move that is
    only likely; with --yes it leaves those alone.
    """

    def confirm_move(move: MoveSummary) -> bool:
        """Asks whether to include a move that is only likely. Says no if it may not ask."""
        if options.dry_run or not options.may_ask:
            return False
        run.printer.echo(describe_move(move), err=True)
        return click.confirm("Include this move?", default=False, err=True)

    def planner_for_later(confirmed: Plan) -> Planner:
        """Returns a planner to run once Cursor quits, limited to the confirmed repairs."""
        return partial(
            plan_confirmed_repair,
            confirmed.intent,
            search=[absolute_argument(folder) for folder in search],
            add_headers=add_headers,
            add_lists=add_lists,
        )

    planner = partial(
        plan_repair,
        search=search,
        add_headers=add_headers,
        add_lists=add_lists,
        accept=confirm_move,
    )
    run_write_command(run, options, planner, planner_for_later=planner_for_later)
