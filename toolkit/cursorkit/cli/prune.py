"""Defines the `prune` command, and formats its advice on what to prune."""

from collections.abc import Callable, Iterator
from functools import partial

import click

from cursorkit.change.plan.model import Plan
from cursorkit.change.waiting import Planner
from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.options import data_command, filter_options
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options
from cursorkit.commands.prune.planner import (
    Pruning,
    PruningAdvice,
    advice_result,
    advise_pruning,
    plan_prune,
    prune_result,
)
from cursorkit.output.space import space_tables
from cursorkit.output.text import one_line
from cursorkit.text.wording import count, size

_EXAMPLE = (
    "cursorkit prune\ncursorkit prune --older-than 90d --unreferenced --archive ~/cursor-archive"
)
_MAX_ROWS = 5


def render_advice(
    advice: PruningAdvice, suggest: Callable[..., str], row_limit: int | None
) -> Iterator[str]:
    """Yields the `prune` commands that would free space, and tables of what takes up the space."""
    offer = "Each of these would free about:" if advice.choices else "There is little to free."
    yield f"Nothing was changed. {offer}"
    for choice in advice.choices:
        command = suggest("prune", *choice.arguments, "--archive", "DIR")
        chats = count(choice.conversations, "chat")
        yield one_line(f"{size(choice.bytes):>9}  {chats:>11}  {command}")
    if advice.doubt:
        yield one_line(
            f"No blob can be deleted, since what this cites can't be seen: {advice.doubt}."
        )
    for _, table in space_tables(advice.space, row_limit):
        if table.rows:
            yield ""
            yield table.render("table")


@data_command("prune", example=_EXAMPLE, result=Pruning)
@click.option(
    "--older-than", metavar="AGE", help="Only chats last used before then: 90d, 6mo or 2026-01-31."
)
@click.option(
    "--unreferenced",
    is_flag=True,
    help="Also blobs that nothing cites, and what deleted chats left.",
)
@click.option(
    "--archive", metavar="DIR", type=click.Path(readable=False), help="Where the chats go first."
)
@click.option("--no-archive", is_flag=True, help="Destroy the chats. This can't be undone.")
@filter_options
@write_options
def command(
    run: Run,
    options: WriteOptions,
    older_than: str | None,
    unreferenced: bool,
    archive: str | None,
    no_archive: bool,
    chat_filter: ChatFilter,
) -> None:
    """Move chats out of Cursor into an archive, and give their space back.

    With no option, it shows where the space is, and changes nothing. Pinned chats, and those with
    an unsent draft or edits to review, are spared unless --chat names them.
    """
    if not (older_than or unreferenced or archive or no_archive or chat_filter.is_set):
        with run.open() as profile:
            advice = advise_pruning(profile)
        row_limit = None if options.verbose else _MAX_ROWS
        run.finish(advice_result(advice), lambda: render_advice(advice, run.suggest, row_limit))
        return
    if options.dry_run and not (archive or no_archive):
        archive = "cursor-archive"
    planner = partial(
        plan_prune,
        chosen=chat_filter,
        older_than=older_than,
        unreferenced=unreferenced,
        archive=archive,
        destroy=no_archive,
    )

    def planner_for_later(confirmed: Plan) -> Planner:
        """Returns a planner to run once Cursor quits, limited to the confirmed removals."""
        return partial(planner, archive=confirmed.intent.archive, confirmed=confirmed.removals)

    run_write_command(
        run, options, planner, planner_for_later=planner_for_later, document=prune_result
    )
