"""What every command that writes does: preview, ask, apply or wait, report."""

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click

from cursorkit.change.apply.applying import apply_plan, describe_applied
from cursorkit.change.apply.guards import require_cursor_closed
from cursorkit.change.perishable import keep_endangered_chats
from cursorkit.change.plan.builder import require_writable
from cursorkit.change.plan.model import Plan
from cursorkit.change.plan.preview import Preview, preview_plan, preview_without_rows, row_previews
from cursorkit.change.waiting import (
    HOURS,
    Planner,
    same_waiting_change,
    update_waiting,
    waiting_file,
)
from cursorkit.chats.profile import Profile
from cursorkit.cli import exits
from cursorkit.cli.console import is_terminal
from cursorkit.cli.preview import render_details, render_preview
from cursorkit.cli.run import Run
from cursorkit.errors import CursorkitError
from cursorkit.output.text import one_line
from cursorkit.sources.running import find_launcher, running_cursor


@dataclass(frozen=True)
class WriteOptions:
    dry_run: bool
    yes: bool
    verbose: bool
    on_quit: bool
    reopen: bool

    @property
    def may_ask(self) -> bool:
        return not self.yes and can_ask()


def write_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags of a command that writes, passed together as `options`."""

    @click.option("--dry-run", is_flag=True, help="Stop after the preview, with details.")
    @click.option("--yes", "-y", is_flag=True, help="Don't ask. Every safety check still applies.")
    @click.option(
        "--on-quit", is_flag=True, help="Don't ask, and if Cursor is running, finish when it quits."
    )
    @click.option(
        "--reopen", is_flag=True, help="After waiting for Cursor to quit, start it again."
    )
    @click.option("--verbose", "-v", is_flag=True, help="Preview every row and field.")
    @functools.wraps(function)
    def call(
        run: Run,
        dry_run: bool,
        yes: bool,
        on_quit: bool,
        reopen: bool,
        verbose: bool,
        **others: Any,
    ) -> None:
        function(run, WriteOptions(dry_run, yes or on_quit, verbose, on_quit, reopen), **others)

    return call


def can_ask() -> bool:
    return is_terminal(sys.stdin)


def run_write_command(
    run: Run,
    options: WriteOptions,
    make_plan: Planner,
    *,
    planner_for_later: Callable[[Plan], Planner] | None = None,
    document: Callable[[Plan, Preview], Preview] = lambda plan, preview: preview,
) -> None:
    """Plans a change, previews it, asks, and then applies it or leaves it waiting for Cursor.

    A change that waits is planned again once Cursor has quit, in another process. That uses
    `make_plan` too, unless `planner_for_later` gives another call for the confirmed plan.
    """
    with run.open() as profile:
        layout = profile.layout
        require_writable(layout)
        must_wait = not options.dry_run and running_cursor(layout) is not None
        is_blocked = must_wait and not (options.on_quit or options.may_ask)
        try:
            if is_blocked and run.json and run.name != "undo":
                require_cursor_closed(layout)  # before a copy that nobody would see a preview of
            plan = make_plan(profile)
        except CursorkitError:
            if must_wait:
                _keep_endangered_chats(run, profile, None)
            if is_blocked:
                require_cursor_closed(layout)
            raise
        if must_wait:
            _keep_endangered_chats(run, profile, plan)
        # Rows are read now or never: by the time that someone asks, Cursor may have changed them.
        if run.json or options.dry_run or options.may_ask:
            preview = preview_plan(plan, verbose=options.verbose and run.json)
        else:
            preview = preview_without_rows(plan)
        if not run.json or (options.may_ask and not options.dry_run):
            _show(run, options, plan, preview)
        must_wait &= not plan.cancels
        if must_wait and is_blocked:
            require_cursor_closed(layout)
        is_wanted = not (plan.is_empty or options.dry_run)
        refusal = _ask(run, options, plan, preview, must_wait) if is_wanted else None
        if is_wanted and not refusal and must_wait:
            _wait(run, options, plan, planner_for_later(plan) if planner_for_later else make_plan)
            preview.waiting = True
        elif is_wanted and not refusal:
            if plan.is_long:
                run.printer.echo(
                    "This takes a while. Don't start Cursor until it says that it is done.",
                    err=True,
                )
            preview.operation, preview.applied = apply_plan(plan), True
    if run.json:
        run.printer.hold_document(document(plan, preview))
        run.printer.print_document()
    elif preview.applied:
        run.printer.echo(one_line(describe_applied(plan, run.suggest("undo"))))
        if plan.intent.afterword:
            run.printer.echo(one_line(plan.intent.afterword))
    elif options.dry_run and not plan.is_empty:
        run.printer.echo("\nDry run: nothing was changed.")
    if refusal:
        run.printer.echo(refusal, err=True)
        sys.exit(exits.FAILURE)
    if plan.intent.uncleaned and preview.applied:
        run.printer.print_warnings()
        sys.exit(exits.PARTIAL)
    run.exit()


def _keep_endangered_chats(run: Run, profile: Profile, plan: Plan | None) -> None:
    """Comes before any advice to quit Cursor, which overwrites its backups then."""
    for news in keep_endangered_chats(profile, plan):
        run.printer.tell(news, prefix="")


def _show(run: Run, options: WriteOptions, plan: Plan, preview: Preview) -> None:
    run.printer.print_warnings()
    is_undoable = not (
        plan.is_empty or plan.intent.undoes or plan.abandons or plan.cancels or plan.intent.is_final
    )
    for line in render_preview(preview, everything=options.verbose, is_undoable=is_undoable):
        run.printer.echo(line, err=run.json)
    if options.dry_run or options.verbose:
        _show_details(run, plan, preview, everything=options.verbose)


def _show_details(run: Run, plan: Plan, preview: Preview, *, everything: bool) -> None:
    rows = row_previews(plan) if everything else None
    for line in render_details(preview, plan.profile.layout.data_directory, rows):
        run.printer.echo(line, err=run.json)


def _ask(
    run: Run, options: WriteOptions, plan: Plan, preview: Preview, must_wait: bool
) -> str | None:
    """Why not to go ahead, if there is a reason."""
    if options.yes or plan.cancels:
        return None
    if not can_ask():
        return "Nothing was changed: there is no terminal to ask on. Add --yes to go ahead."
    if must_wait and same_waiting_change(plan):
        return None
    question = "Cursor is running. Do it as soon as you quit Cursor?" if must_wait else "Go ahead?"
    while True:
        answer = click.prompt(f"{question} [y/N, d for details]", "n", show_default=False, err=True)
        if (answer := answer.strip().lower()) in ("y", "yes"):
            return None
        if answer in ("n", "no"):
            return "Nothing was changed."
        if answer in ("d", "details"):
            _show_details(run, plan, preview, everything=False)


def _wait(run: Run, options: WriteOptions, plan: Plan, planner: Planner) -> None:
    """The change is on its way before the second question, which may never be answered."""
    from cursorkit.cli.waiter import start_waiter

    layout = plan.profile.layout
    change = start_waiter(plan, planner, click.get_current_context().meta[exits.ARGUMENTS])
    can_reopen = layout.is_own and find_launcher() is not None
    reopen = can_reopen and options.reopen
    if can_reopen and not reopen and options.may_ask:
        with suppress(click.Abort):
            reopen = click.confirm("Open Cursor again when it is done?", default=True, err=True)
    if reopen:
        update_waiting(waiting_file(layout), change.id, reopen=_places_to_open(plan))
    elif options.reopen:
        plan.profile.warnings.add("Cursor's launcher was not found, so start it yourself.")
    after = (
        "It will open again by itself"
        if reopen
        else f"Give it {'a minute' if plan.is_long else 'ten seconds'} before you open it again"
    )
    run.printer.echo(f"Now quit Cursor from its menu. {after}.", err=run.json)
    run.printer.echo(
        one_line(f"This waits for up to {HOURS} hours. To cancel: {run.suggest('undo')}"),
        err=run.json,
    )


def _places_to_open(plan: Plan) -> list[str]:
    """With none, Cursor restores its windows."""
    places = {move.new for move in plan.intent.moves if move.new and move.chats}
    return [*places] if len(places) == 1 else []
