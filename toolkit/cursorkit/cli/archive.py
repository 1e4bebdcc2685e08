import os
import sys
from collections.abc import Iterable

import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.common import data_command
from cursorkit.cli.console import is_terminal
from cursorkit.cli.filters import filter_options
from cursorkit.cli.run import Run
from cursorkit.commands.archive import Archived, archive_chats
from cursorkit.errors import CursorkitError
from cursorkit.output.archive import render_archived, render_others, render_secrets

_EXAMPLE = "cursorkit archive ~/cursor-archive\ncursorkit archive fix.zip --chat 00812842 --redact"


@data_command("archive", example=_EXAMPLE, result=Archived)
@click.argument("destination", metavar="DEST", type=click.Path(readable=False))
@filter_options
@click.option("--redact", is_flag=True, help="Mask secrets, and leave out what can't be masked.")
@click.option("--deep", is_flag=True, help="Compare every row, even of chats that seem unchanged.")
@click.option(
    "--yes", "-y", is_flag=True, help="On a terminal, don't ask before writing a zip file."
)
def command(
    run: Run, destination: str, chosen: ChatFilter, redact: bool, deep: bool, yes: bool
) -> None:
    """Put whole chats into DEST: a directory, or a name ending in .zip to hand over.

    Run again, it adds what is new or changed, and drops nothing. It holds no credential or setting
    of Cursor's, and Cursor may be running. Every reading command and import take it.
    """

    def warn(lines: Iterable[str], *, must_ask: bool = True) -> None:
        for line in lines:
            run.echo(line, err=True)
        if (
            must_ask
            and not yes
            and is_terminal(sys.stdin)
            and not click.confirm("Write it?", err=True)
        ):
            raise CursorkitError("Nothing was written.")

    if not os.path.exists(destination) and not chosen.is_set:
        run.full_copy = run.full_copy or None  # all will be read, which is quicker in a whole copy
    with run.open() as profile:
        result = archive_chats(
            profile,
            destination,
            chosen,
            redact=redact,
            deep=deep,
            on_secrets=lambda found: warn(
                () if redact else render_secrets(found), must_ask=bool(found)
            ),
            on_others=lambda chat_ids: warn(render_others(destination, chat_ids)),
        )
    run.finish(result, lambda: () if run.quiet else render_archived(result))
