import click

from cursorkit.cli.common import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.recover.job import Recovery, recover_rows
from cursorkit.output.recover import render_recovery
from cursorkit.sources.layout import DataKind
from cursorkit.text.wording import command_line


@data_command(
    "recover",
    example="cursorkit recover ~/recovered\ncursorkit recover ~/salvaged --data broken.vscdb",
    result=Recovery,
)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
@click.option(
    "--include-doubtful",
    is_flag=True,
    help="Fill gaps with whole, well-formed rows that can't be proven exact. A few may be wrong.",
)
def command(run: Run, directory: str, include_doubtful: bool) -> None:
    """Find deleted rows, and the readable rows of damaged databases, and write them under DIR.

    DIR must be new or empty. Run it soon, before you quit Cursor: each write can overwrite what
    is left. Exact rows go into DIR/state.vscdb; older versions, doubtful rows and fragments are
    kept apart. Cursor's own files are never changed.
    """
    with run.open() as profile:
        recovery = recover_rows(profile, directory, include_doubtful=include_doubtful)
    # A lone file or a snapshot is evidence, not somewhere to import into.
    suggest = run.suggest if profile.layout.kind is DataKind.PROFILE else command_line
    to_import = suggest("import", recovery.directory)
    run.finish(recovery, lambda: render_recovery(recovery, to_import=to_import))
