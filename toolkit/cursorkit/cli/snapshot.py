import click

from cursorkit.cli.common import Run, data_command
from cursorkit.commands.snapshot.capture import Snapshot, take_snapshot
from cursorkit.output.snapshot import render_snapshot


@data_command("snapshot", example="cursorkit snapshot ~/cursor-before-update", result=Snapshot)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
def command(run: Run, directory: str) -> None:
    """Copy all chat data into DIR, a new or empty directory, with a manifest and checksums.

    Cursor may be running. Every reading command takes the snapshot as --data. It holds Cursor's
    credentials, so only you can read it.
    """
    with run.open() as profile:
        snapshot = take_snapshot(profile, directory)
    run.finish(snapshot, lambda: render_snapshot(snapshot))
