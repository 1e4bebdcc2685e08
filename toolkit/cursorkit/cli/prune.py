"""Defines the `prune` command, and formats its advice on what to prune."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import click

from cursorkit.change.plan.model import Plan, PlannedChat
from cursorkit.change.waiting import Planner
from cursorkit.chats.filter import ChatFilter
from cursorkit.cli import exits
from cursorkit.cli.options import data_command, removal_filter_options
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options
from cursorkit.commands.prune.in_archive import remove_from_archive
from cursorkit.commands.prune.planner import (
    Pruning,
    PruningAdvice,
    advice_result,
    advise_pruning,
    archive_removal_result,
    plan_prune,
    prune_result,
)
from cursorkit.errors import CursorkitError, UsageError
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
            f"No agent memory can be deleted, since what this uses can't be seen: {advice.doubt}."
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
    help="Also agent memory that no chat uses, and what deleted chats left.",
)
@click.option(
    "--archive", metavar="DIR", type=click.Path(readable=False), help="Where the chats go first."
)
@click.option("--no-archive", is_flag=True, help="Destroy the chats. This can't be undone.")
@click.option(
    "--in-archive",
    metavar="DIR",
    type=click.Path(readable=False),
    help="Destroy the chats named by --chat in this archive, and leave Cursor's data alone.",
)
@removal_filter_options
@write_options
def command(
    run: Run,
    options: WriteOptions,
    older_than: str | None,
    unreferenced: bool,
    archive: str | None,
    no_archive: bool,
    in_archive: str | None,
    chat_filter: ChatFilter,
) -> None:
    """Move chats out of Cursor into an archive, and give their space back.

    With no option, it shows where the space is, and changes nothing. Pinned chats, and those with
    an unsent draft or edits to review, are spared unless --chat names them. Here --chat needs an id
    or a whole title, and --workspace a path or an id.
    """
    if in_archive:
        has_other_filter = replace(chat_filter, chats=()).is_set
        if older_than or unreferenced or archive or has_other_filter or not chat_filter.chats:
            raise UsageError("--in-archive destroys chats for good, so name each one with --chat.")
        _prune_archive(run, options, in_archive, chat_filter.chats)
        return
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


def _prune_archive(run: Run, options: WriteOptions, archive: str, names: Sequence[str]) -> None:
    """Previews destroying chats in an archive, asks, and reports what came of it."""

    def summary(chats: list[PlannedChat]) -> str:
        """Returns the line that says what is destroyed."""
        return f"Destroy {count(len(chats), 'chat')} in {archive}. This can't be undone."

    def confirm(chats: list[PlannedChat]) -> bool:
        """Lists the chats, and returns whether to go ahead."""
        for line in (summary(chats), *(f"  {chat.name}" for chat in chats)):
            run.printer.echo(one_line(line), err=run.json)
        if options.dry_run or not options.may_ask:
            return options.yes and not options.dry_run
        return click.confirm("Go ahead?", err=True)

    removal = remove_from_archive(archive, names, confirm=confirm)
    if not (removal.applied or options.dry_run):
        raise CursorkitError("Nothing was changed. Add --yes to go ahead without a question.")
    lines = [f"Not cleaned: {cause}" for cause in removal.uncleaned]
    if not lines:
        done = "Done, and checked: a search of the archive for their longer messages finds none."
        lines = [done if removal.applied else "Dry run: nothing was changed."]
    run.finish(
        archive_removal_result(removal, summary(removal.chats)), lambda: map(one_line, lines)
    )
    if removal.uncleaned:
        sys.exit(exits.PARTIAL)
