"""Defines the `restore` command, which writes an earlier version of a file or folder."""

import click

from cursorkit.cli.files import (
    all_option,
    chosen_path,
    everywhere_option,
    render_restoration,
    unnamed_option,
)
from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.files.model import Restoration
from cursorkit.commands.files.restoring import restore_files
from cursorkit.text.dates import parse_date

_EXAMPLE = """cursorkit restore src/cart.py --in-place
cursorkit restore src/cart.py --to cart-before.py --version 3fa1c09e
cursorkit restore . --to ../shop-this-morning --at 9:00"""


@data_command("restore", example=_EXAMPLE, result=Restoration)
@click.argument("path", required=False, type=click.Path(readable=False))
@click.option(
    "--to",
    metavar="DEST",
    type=click.Path(readable=False),
    help="A new file for a file, a directory for a folder.",
)
@click.option(
    "--in-place",
    is_flag=True,
    help="Put it back where it was, and keep the present file beside it.",
)
@click.option(
    "--version", metavar="ID", help="This version, as `cursorkit files` lists it, or newest."
)
@click.option(
    "--at",
    metavar="TIME",
    help="As it was then: 14:30, 2026-01-31 14:30, 20min, or the end of a day such as yesterday.",
)
@all_option
@everywhere_option
@unnamed_option
def command(
    run: Run,
    path: str | None,
    to: str | None,
    in_place: bool,
    version: str | None,
    at: str | None,
    everything: bool,
    everywhere: bool,
    unnamed: bool,
) -> None:
    """Get back an earlier version of a file, or of a folder's files.

    By default it is the text from before the last prompt. A file that was lost in another way gets
    its newest text. No file is ever lost by it, and Cursor may be running.
    """
    if path is None and not unnamed:
        raise click.UsageError("Missing argument 'PATH'.")
    path = chosen_path(path, unnamed)
    time = None if at is None else parse_date(at, run.clock, end_of_day=True)
    with run.open() as profile:
        restoration = restore_files(
            profile, path, to, version=version, at=time, everywhere=everywhere, in_place=in_place
        )
    run.finish(
        restoration,
        lambda: render_restoration(
            restoration, path, run.suggest, run.clock, everything=everything
        ),
    )
