"""Defines the `import` command, which merges in chats from other data.

The module has another name because `import` is a Python keyword.
"""

from functools import partial

import click

from cursorkit.change.plan.model import Plan
from cursorkit.change.plan.preview import Preview
from cursorkit.change.waiting import Planner
from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.options import data_command, stateless_filter_options
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options
from cursorkit.commands.importing.planner import plan_import
from cursorkit.edits.adding.places import split_map
from cursorkit.edits.arguments import absolute_argument
from cursorkit.moves.evidence import MoveSummary
from cursorkit.output.text import one_line, with_tilde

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
@click.option("--keep-both", is_flag=True, help="Bring a chat that has diverged as a titled copy.")
@click.option("--skip-deleted", is_flag=True, help="Leave deleted what has been deleted here.")
@click.option("--source-user", metavar="NAME", help="Whose chats, if SOURCE has several users'.")
@stateless_filter_options
@write_options
def command(
    run: Run,
    options: WriteOptions,
    source: str,
    maps: tuple[str, ...],
    keep_both: bool,
    skip_deleted: bool,
    source_user: str | None,
    chat_filter: ChatFilter,
) -> None:
    """Merge in the chats of SOURCE: an archive, a snapshot, another home, or a .backup file.

    SOURCE may be packed as zip or tar. Newer content is never replaced, and no setting or
    credential is copied. The filters apply to SOURCE, and a chat that --chat names is taken
    whatever the others say.
    """
    given_maps = [split_map(text) for text in maps]
    accepted_maps: list[tuple[str, str]] = []

    def confirm_moves(moves: list[MoveSummary]) -> bool:
        """Asks whether to bring chats to the folders that were detected, and remembers a yes."""
        if options.dry_run or not options.may_ask:
            return False
        run.printer.echo("These folders seem to be here under other paths:", err=True)
        for move in moves:
            line = f"  {move.old} -> {move.new} ({'; '.join(move.evidence)})"
            run.printer.echo(one_line(with_tilde(line)), err=True)
        is_accepted = click.confirm("Bring their chats there?", default=True, err=True)
        accepted_maps.clear()
        if is_accepted:
            accepted_maps.extend((move.old, move.new) for move in moves)
        return is_accepted

    planner = partial(
        plan_import,
        source=source,
        maps=given_maps,
        chats=chat_filter.chats,
        workspaces=list(map(str, chat_filter.workspaces)),
        since=chat_filter.since,
        until=chat_filter.until,
        title=chat_filter.title,
        keep_both=keep_both,
        skip_deleted=skip_deleted,
        source_user=source_user,
    )

    def planner_for_later(confirmed: Plan) -> Planner:
        """Returns a planner to run once Cursor quits, with absolute paths and no questions."""
        all_maps = [(old, absolute_argument(new)) for old, new in (*given_maps, *accepted_maps)]
        return partial(planner, source=absolute_argument(source), maps=all_maps)

    asking_planner = partial(planner, accept=confirm_moves)
    run_write_command(run, options, asking_planner, planner_for_later=planner_for_later)
