from functools import partial

import click

from cursorkit.change.preview import Preview
from cursorkit.cli.common import Run, data_command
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
    help="Where a folder of the source is now. May be repeated.",
)
@click.option(
    "--chat", "chats", metavar="CHAT", multiple=True, help="Only this chat. May be repeated."
)
@click.option(
    "--workspace",
    "workspaces",
    metavar="PATH",
    multiple=True,
    help="Only chats at or under this path of the source. May be repeated.",
)
@write_options
def command(
    run: Run,
    options: WriteOptions,
    source: str,
    maps: tuple[str, ...],
    chats: tuple[str, ...],
    workspaces: tuple[str, ...],
) -> None:
    """Merge in the chats of SOURCE: a snapshot, another profile, or a .backup or .corrupted file.

    Newer content is never replaced, and no setting or credential is copied.
    """
    pairs = [split_map(text) for text in maps]
    plan = partial(plan_import, source=source, maps=pairs, chats=chats, workspaces=workspaces)
    run_write_command(run, options, plan)
