import click

from cursorkit.cli.common import Run, data_command
from cursorkit.output.snapshot import render_verification
from cursorkit.sources.verification import Verification, verify_snapshot


@data_command("verify", example="cursorkit verify ~/cursor-before-update", result=Verification)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
def command(run: Run, directory: str) -> None:
    """Check the snapshot in DIR against its manifest.

    Names each changed, missing or extra file, and exits with 4 if there is one.
    """
    result = verify_snapshot(directory, run.progress)
    run.finish(result, lambda: render_verification(result), problems=not result.ok)
