"""Defines the `repair` command, which fixes what `doctor` finds."""

from functools import partial

import click

from cursorkit.change.apply.applying import apply_plan
from cursorkit.change.plan.model import Plan
from cursorkit.change.plan.preview import Preview, preview_plan
from cursorkit.change.waiting import Planner
from cursorkit.cli.doctor import search_option
from cursorkit.cli.findings import describe_move
from cursorkit.cli.options import data_command
from cursorkit.cli.preview import render_preview
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options
from cursorkit.commands.repair.planner import RepairOptions, plan_confirmed_repair, plan_repair
from cursorkit.edits.arguments import absolute_argument
from cursorkit.errors import UsageError
from cursorkit.moves.evidence import MoveSummary

_EXAMPLE = """\
cursorkit repair --dry-run
cursorkit repair --from /Volumes/Backup/Users/me
cursorkit repair --chat 00812842"""


@data_command("repair", example=_EXAMPLE, result=Preview)
@click.option(
    "--from",
    "sources",
    metavar="SOURCE",
    multiple=True,
    type=click.Path(readable=False),
    help="Also take lost chats from SOURCE, which is anything that --data takes. May be repeated.",
)
@click.option(
    "--chat",
    "chats",
    metavar="CHAT",
    multiple=True,
    help="Also bring back this chat, though it was deleted or pruned. May be repeated.",
)
@click.option(
    "--decline",
    metavar="CHAT",
    multiple=True,
    help="Only give up this lost chat, or `all` that no source has, so that doctor is quiet.",
)
@click.option(
    "--deep", is_flag=True, help="First check every page, every message and the agent's memory."
)
@search_option
@click.option(
    "--add-headers", is_flag=True, help="Also list chats from before Cursor 3 in Cursor 3's index."
)
@click.option(
    "--add-lists", is_flag=True, help="After a downgrade: list Cursor 3 chats in their workspaces."
)
@write_options
def command(
    run: Run,
    options: WriteOptions,
    sources: tuple[str, ...],
    chats: tuple[str, ...],
    decline: tuple[str, ...],
    deep: bool,
    search: tuple[str, ...],
    add_headers: bool,
    add_lists: bool,
) -> None:
    """Bring back lost chats and fix what `doctor` finds, as one plan with one undo.

    It takes the best version of each message from Cursor's backups, your archives, damaged files,
    free pages and transcripts, and rebuilds a ruined database. It also makes the certain moves. It
    asks about each move that is only likely; with --yes it leaves those alone.
    """
    if decline:
        if sources or chats:
            raise UsageError("--decline repairs nothing. Run it apart from --from and --chat.")
        _decline(run, decline, dry_run=options.dry_run)
        return

    def confirm_move(move: MoveSummary) -> bool:
        """Asks whether to include a move that is only likely. Says no if it may not ask."""
        if options.dry_run or not options.may_ask:
            return False
        run.printer.echo(describe_move(move), err=True)
        return click.confirm("Include this move?", default=False, err=True)

    def planner_for_later(confirmed: Plan) -> Planner:
        """Returns a planner to run once Cursor quits, limited to the confirmed repairs."""
        later = RepairOptions(
            list(map(absolute_argument, search)),
            add_headers,
            add_lists,
            list(map(absolute_argument, sources)),
            chats,
            deep,
        )
        return partial(plan_confirmed_repair, confirmed.intent, options=later)

    planner = partial(
        plan_repair,
        search=search,
        add_headers=add_headers,
        add_lists=add_lists,
        accept=confirm_move,
        sources=sources,
        chats=chats,
        deep=deep,
    )
    run_write_command(run, options, planner, planner_for_later=planner_for_later)


def _decline(run: Run, names: tuple[str, ...], *, dry_run: bool) -> None:
    """Gives lost chats up. That writes nothing of Cursor's, so Cursor may be running."""
    with run.open() as profile:
        plan = plan_repair(profile, decline=names)
        preview = preview_plan(plan)
        if not dry_run:
            apply_plan(plan)
            preview.applied = True
    run.finish(preview, lambda: render_preview(preview, everything=False, is_undoable=False))
