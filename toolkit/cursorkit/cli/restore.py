"""Defines the `restore` command, which writes an earlier version of a file or folder."""

import click

from cursorkit.chats.filter import parse_date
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

_EXAMPLE = """cursorkit restore src/cart.py --to cart-before.py --version 3fa1c09e
cursorkit restore . --to ../shop-this-morning --at 3h"""


@data_command("restore", example=_EXAMPLE, result=Restoration)
@click.argument("path", required=False, type=click.Path(readable=False))
@click.option(
    "--to",
    metavar="DEST",
    required=True,
    type=click.Path(readable=False),
    help="A new file for a file, a directory for a folder.",
)
@click.option("--version", metavar="ID", help="This version, as `cursorkit files` lists it.")
@click.option(
    "--at",
    metavar="TIME",
    help="As it was then: 2026-01-31T14:30 (UTC), 20min, or the end of a day such as yesterday.",
)
@all_option
@everywhere_option
@unnamed_option
def command(
    run: Run,
    path: str | None,
    to: str,
    version: str | None,
    at: str | None,
    everything: bool,
    everywhere: bool,
    unnamed: bool,
) -> None:
    """Write an earlier version of a file, or of a folder's files, to DEST.

    By default it is the newest whole version. No file is ever overwritten, and nothing of Cursor's
    is changed, so Cursor may be running.
    """
    if path is None and not unnamed:
        raise click.UsageError("Missing argument 'PATH'.")
    path = chosen_path(path, unnamed)
    time = None if at is None else parse_date(at, end_of_day=True)
    with run.open() as profile:
        restoration = restore_files(
            profile, path, to, version=version, at=time, everywhere=everywhere
        )
    run.finish(
        restoration,
        lambda: render_restoration(restoration, path, run.suggest, everything=everything),
    )
