import click

from cursorkit.cli.common import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.snapshot.capture import Snapshot, take_snapshot
from cursorkit.output.snapshot import render_snapshot


@data_command("snapshot", example="cursorkit snapshot ~/cursor-before-update", result=Snapshot)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
@click.option("--case", metavar="TEXT", help="The case's name or number, for the manifest.")
@click.option("--examiner", metavar="NAME", help="Who takes the snapshot, for the manifest.")
def command(run: Run, directory: str, case: str | None, examiner: str | None) -> None:
    """Copy all chat data and the agent's configuration into DIR, a new or empty directory, with a
    manifest and checksums.

    Cursor may be running. Every reading command takes the snapshot as --data. It holds Cursor's
    credentials, so only you can read it.
    """
    with run.open() as profile:
        snapshot = take_snapshot(profile, directory, case=case, examiner=examiner)
    run.finish(snapshot, lambda: render_snapshot(snapshot))
