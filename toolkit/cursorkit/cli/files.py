import sys

import click

from cursorkit.cli.common import data_command
from cursorkit.cli.console import is_terminal
from cursorkit.cli.run import Run
from cursorkit.commands.files.listing import list_file_versions
from cursorkit.commands.files.model import FileVersions
from cursorkit.output.files import render_versions
from cursorkit.output.text import escape_controls
from cursorkit.text.jsontext import to_bytes

_EXAMPLE = """cursorkit files
cursorkit files src/cart.py
cursorkit files src/cart.py --diff 3fa1c09e"""

everywhere_option = click.option(
    "--everywhere",
    is_flag=True,
    help="Even in a large database, search what deleted chats left and all other projects' chats.",
)
unnamed_option = click.option(
    "--unnamed", is_flag=True, help="In place of PATH: the texts that have lost their file's name."
)
all_option = click.option("--all", "everything", is_flag=True, help="Show every row.")


def chosen_path(path: str | None, unnamed: bool) -> str | None:
    if unnamed and path is not None:
        raise click.UsageError("Give either PATH or --unnamed.")
    return None if unnamed else "." if path is None else path


@data_command("files", example=_EXAMPLE, result=FileVersions)
@click.argument("path", required=False, type=click.Path(readable=False))
@click.option("--show", metavar="ID", help="Print this version, or `newest`.")
@click.option(
    "--diff", metavar="ID", help="Print the changes from this version to the file on disk."
)
@click.option("--against", metavar="ID", help="With --diff: to this version instead.")
@all_option
@everywhere_option
@unnamed_option
@click.option(
    "--containing", metavar="TEXT", default="", help="With --unnamed: only those with this."
)
def command(
    run: Run,
    path: str | None,
    show: str | None,
    diff: str | None,
    against: str | None,
    everything: bool,
    everywhere: bool,
    unnamed: bool,
    containing: str,
) -> None:
    """List the earlier versions that Cursor kept of a file, or the files in a folder that have any.

    PATH need not exist any more, and is the current folder by default. `cursorkit restore` writes
    a version to a new file.
    """
    path = chosen_path(path, unnamed)
    with run.open() as profile:
        found = list_file_versions(
            profile,
            path,
            everywhere=everywhere,
            containing=containing,
            show=show,
            diff=diff,
            against=against,
        )
    if found.text is None or run.json:
        run.finish(found, lambda: render_versions(found, path, run.suggest, everything=everything))
        return
    run.print_warnings()
    if diff is not None and not found.text:
        run.echo("They are the same.", err=True)
    elif is_terminal(sys.stdout):
        run.echo(escape_controls(found.text).removesuffix("\n"))
    else:
        click.echo(to_bytes(found.text), nl=False)  # byte for byte, for a pipe or a file
    run.exit()
