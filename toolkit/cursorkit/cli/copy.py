"""Defines the `copy` command, which gives another folder its own copies of chats."""

from functools import partial

import click

from cursorkit.change.plan.preview import Preview
from cursorkit.cli.options import complete_chat, complete_workspace, data_command
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, for_same_chats, run_write_command, write_options
from cursorkit.commands.copy import plan_copy

_EXAMPLE = (
    "cursorkit copy 00812842 --to ~/code/fork\ncursorkit copy --workspace . --to ../app-worktree"
)


@data_command("copy", example=_EXAMPLE, result=Preview)
@click.argument("chats", metavar="[CHAT]...", nargs=-1, shell_complete=complete_chat)
@click.option(
    "--workspace",
    metavar="OLD",
    shell_complete=complete_workspace,
    help="Copy all the chats of this folder.",
)
@click.option(
    "--to",
    metavar="PATH",
    required=True,
    shell_complete=complete_workspace,
    help="The folder or workspace file that gets the copies.",
)
@write_options
def command(
    run: Run, options: WriteOptions, chats: tuple[str, ...], workspace: str | None, to: str
) -> None:
    """Give another folder, such as a fork or a worktree, its own copies of chats.

    The originals stay as they are, and the links in each copy point into the new folder. CHAT is an
    id, part of a title, or last.
    """
    planner = partial(plan_copy, chats=chats, to=to, workspace=workspace)
    planner_for_later = partial(for_same_chats, planner, chats)
    run_write_command(run, options, planner, planner_for_later=planner_for_later)
