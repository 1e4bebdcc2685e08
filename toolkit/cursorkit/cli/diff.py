import click

from cursorkit.cli.common import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.diff.job import diff_profiles
from cursorkit.commands.diff.result import Diff
from cursorkit.output.diff import render_diff

_DATA = click.Path(readable=False)


def _not_blank(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """An unset shell variable must not quietly stand for the live data."""
    if value == "":
        raise click.BadParameter("it is empty.")
    return value


@data_command(
    "diff",
    example="cursorkit diff ~/cursor-before-update\ncursorkit diff old new --chat 3f2a",
    result=Diff,
)
@click.argument("a", type=_DATA, callback=_not_blank)
@click.argument("b", type=_DATA, callback=_not_blank, required=False)
@click.option(
    "--chat", metavar="CHAT", multiple=True, help="Only this chat, field by field; can be repeated."
)
@click.option("--verbose", "-v", is_flag=True, help="List every differing row and its fields.")
@click.option("--exit-code", is_flag=True, help="Exit with 4 if there are differences.")
def command(
    run: Run, a: str, b: str | None, chat: tuple[str, ...], verbose: bool, exit_code: bool
) -> None:
    """Show what changed from A to B: conversations, workspaces, configuration and key types.

    A and B are each anything that --data accepts. B defaults to the live data, or to --data.
    """
    with run.open(a) as before, run.open(b) as after:
        diff = diff_profiles(before, after, chat=chat, detail=verbose)
    detail = verbose or bool(chat)
    run.finish(
        diff, lambda: render_diff(diff, detail=detail), problems=exit_code and diff.different
    )
