"""Defines the `attach` command, which gives chats to a workspace."""

from functools import partial

import click

from cursorkit.change.plan.preview import Preview
from cursorkit.cli.options import complete_chat, complete_workspace, data_command
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options
from cursorkit.commands.attach import plan_attachment
from cursorkit.edits.arguments import absolute_argument


@data_command("attach", example="cursorkit attach 00812842 --to ~/code/shop", result=Preview)
@click.argument("chats", metavar="CHAT...", nargs=-1, required=True, shell_complete=complete_chat)
@click.option(
    "--to",
    metavar="PATH",
    required=True,
    shell_complete=complete_workspace,
    help="The folder or workspace file that gets the chats.",
)
@write_options
def command(run: Run, options: WriteOptions, chats: tuple[str, ...], to: str) -> None:
    """Give chats to a workspace, changing no file path in them.

    CHAT is an id, the start of one, or a whole title. `cursorkit chats` lists them.
    """
    planner = partial(plan_attachment, chats=chats, to=to)
    later_planner = partial(planner, to=absolute_argument(to))
    run_write_command(run, options, planner, planner_for_later=lambda _: later_planner)
