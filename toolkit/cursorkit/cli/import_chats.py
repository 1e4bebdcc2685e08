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
    chosen: ChatFilter,
) -> None:
    """Merge in the chats of SOURCE: an archive, a snapshot, another home, or a .backup file.

    SOURCE may be packed as zip or tar. Newer content is never replaced, and no setting or
    credential is copied. The filters apply to SOURCE, and a chat that --chat names is taken
    whatever the others say.
    """
    pairs = [split_map(text) for text in maps]
    accepted: list[tuple[str, str]] = []

    def accept(found: list[MoveSummary]) -> bool:
        if options.dry_run or not options.may_ask:
            return False
        run.printer.echo("These folders seem to be here under other paths:", err=True)
        for each in found:
            run.printer.echo(
                one_line(with_tilde(f"  {each.old} -> {each.new} ({'; '.join(each.evidence)})")),
                err=True,
            )
        is_accepted = click.confirm("Bring their chats there?", default=True, err=True)
        accepted[:] = [(move.old, move.new) for move in found] if is_accepted else []
        return is_accepted

    plan = partial(
        plan_import,
        source=source,
        maps=pairs,
        chats=chosen.chats,
        workspaces=list(map(str, chosen.workspaces)),
        since=chosen.since,
        until=chosen.until,
        title=chosen.title,
        keep_both=keep_both,
        skip_deleted=skip_deleted,
        source_user=source_user,
    )

    def planner_for_later(confirmed: Plan) -> Planner:
        every_map = [(old, absolute_argument(new)) for old, new in (*pairs, *accepted)]
        return partial(plan, source=absolute_argument(source), maps=every_map)

    asking = partial(plan, accept=accept)
    run_write_command(run, options, asking, planner_for_later=planner_for_later)
