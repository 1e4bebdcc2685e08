"""Defines the `attach` command, which gives chats to a workspace."""

from functools import partial

import click

from cursorkit.change.plan.preview import Preview
from cursorkit.cli.options import complete_chat, complete_workspace, data_command
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, for_same_chats, run_write_command, write_options
from cursorkit.commands.attach import plan_attachment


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

    CHAT is an id, part of a title, or last. `cursorkit chats` lists them.
    """
    planner = partial(plan_attachment, chats=chats, to=to)
    planner_for_later = partial(for_same_chats, planner, chats)
    run_write_command(run, options, planner, planner_for_later=planner_for_later)
