import click

from cursorkit.cli.common import Run, data_command
from cursorkit.jobs.recover import Recovery, recover
from cursorkit.render.recover import render_recovery


@data_command(
    "recover",
    example="cursorkit recover ~/recovered\ncursorkit recover ~/salvaged --data broken.vscdb",
    result=Recovery,
)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
def command(run: Run, directory: str) -> None:
    """Find deleted rows, and the readable rows of damaged databases, and write them under DIR.

    DIR must be new or empty. Quit Cursor soon after a deletion: each write can overwrite what
    is left. Exact rows go into DIR/state.vscdb; older versions, doubtful rows and fragments are
    kept apart. Cursor's own files are never changed.
    """
    with run.open() as profile:
        recovery = recover(profile, directory)
    to_import = run.suggest("import", recovery.directory)
    run.finish(recovery, lambda: render_recovery(recovery, to_import=to_import))
