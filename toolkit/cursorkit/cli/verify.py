"""Defines the `verify` command, which checks a snapshot or an archive against its checksums."""

import click

from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.cli.snapshot import render_verification
from cursorkit.commands.verify import verify_snapshot
from cursorkit.sources.verification import Verification


@data_command("verify", example="cursorkit verify ~/cursor-before-update", result=Verification)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
@click.option("--expect", metavar="DIGEST", help="The SHA-256 that was printed when it was made.")
def command(run: Run, directory: str, expect: str | None) -> None:
    """Check the snapshot or archive in DIR, or in a zip file, against its checksums.

    Names each changed, missing or extra file, and exits with 4 if there is one.
    """
    result = verify_snapshot(directory, run.printer.progress, expect=expect)
    run.finish(result, lambda: render_verification(result), problems=not result.ok)
