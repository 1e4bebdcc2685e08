"""Defines the `undo` command, which takes back a change that cursorkit made."""

from functools import partial

import click

from cursorkit.change.plan.model import Plan
from cursorkit.change.plan.preview import Preview
from cursorkit.change.undo.planner import plan_abandonment
from cursorkit.change.waiting import Planner
from cursorkit.chats.profile import Profile
from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options
from cursorkit.commands.undo import plan_undo
from cursorkit.sources.running import find_running_cursor


@data_command("undo", example="cursorkit undo", result=Preview)
@click.argument("operation", required=False)
@click.option(
    "--abandon",
    is_flag=True,
    help="Change no data, and give up an operation that can be neither finished nor undone.",
)
@write_options
def command(run: Run, options: WriteOptions, operation: str | None, abandon: bool) -> None:
    """Take back the latest change, or the OPERATION that `log` lists.

    Chats and messages that were added since are kept. A change that is waiting for Cursor to
    quit is cancelled.
    """

    def make_plan(profile: Profile) -> Plan:
        """Plans the undo, or for `--abandon` plans to give the operation up."""
        if abandon:
            return plan_abandonment(profile, operation)
        is_preview_only = options.dry_run or find_running_cursor(profile.layout) is not None
        return plan_undo(profile, operation, dry_run=is_preview_only)

    later_planner: Planner = partial(plan_undo, operation=operation)
    if abandon:
        later_planner = partial(plan_abandonment, operation=operation)
    run_write_command(run, options, make_plan, planner_for_later=lambda _: later_planner)
