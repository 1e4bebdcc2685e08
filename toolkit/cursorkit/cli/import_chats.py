from functools import partial

import click

from cursorkit.change.preview import Preview
from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.common import Run, data_command
from cursorkit.cli.filters import stateless_filter_options
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options
from cursorkit.commands.importing.places import split_map
from cursorkit.commands.importing.planner import plan_import

_EXAMPLE = "cursorkit import old-laptop --map /Users/me/code=~/code"


@data_command("import", example=_EXAMPLE, result=Preview)
@click.argument("source", type=click.Path(readable=False))
@click.option(
    "--map",
    "maps",
    metavar="OLD=NEW",
    multiple=True,
    help="Where a folder of the source is now; can be repeated.",
)
@stateless_filter_options
@write_options
def command(
    run: Run, options: WriteOptions, source: str, maps: tuple[str, ...], chosen: ChatFilter
) -> None:
    """Merge in the chats of SOURCE: a snapshot, another profile, or a .backup or .corrupted file.

    Newer content is never replaced, and no setting or credential is copied. The filters apply to
    SOURCE, and a chat that --chat names is taken whatever the others say.
    """
    plan = partial(
        plan_import,
        source=source,
        maps=[split_map(text) for text in maps],
        chats=chosen.chats,
        workspaces=list(map(str, chosen.workspaces)),
        since=chosen.since,
        until=chosen.until,
        title=chosen.title,
    )
    run_write_command(run, options, plan)
