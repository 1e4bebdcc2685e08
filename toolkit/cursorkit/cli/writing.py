"""Runs the steps that all writing commands share: preview, ask, apply or wait, and report."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click

from cursorkit.change.apply.applying import apply_plan, describe_applied
from cursorkit.change.apply.guards import require_cursor_closed
from cursorkit.change.perishable import keep_endangered_chats, keep_rows_in_free_pages
from cursorkit.change.plan.builder import require_writable
from cursorkit.change.plan.model import Plan
from cursorkit.change.plan.preview import Preview, preview_plan, preview_without_rows, row_previews
from cursorkit.change.waiting import (
    MAX_WAIT_HOURS,
    Planner,
    same_waiting_change,
    update_waiting,
)
from cursorkit.chats.profile import Profile
from cursorkit.cli import exits
from cursorkit.cli.console import is_terminal
from cursorkit.cli.preview import render_details, render_preview
from cursorkit.cli.run import Run
from cursorkit.errors import CursorkitError
from cursorkit.output.text import one_line
from cursorkit.sources.running import find_launcher, find_running_cursor
from cursorkit.system.background_runs import keeping_runs_out


@dataclass(frozen=True)
class WriteOptions:
    """Holds the flags that every writing command takes, such as `--dry-run` and `--yes`."""

    dry_run: bool
    yes: bool
    verbose: bool
    on_quit: bool
    reopen: bool

    @property
    def may_ask(self) -> bool:
        """Returns whether to ask the user questions: there is a terminal, and no `--yes`."""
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
        **own_options: Any,
    ) -> None:
        """Gathers the flags into `WriteOptions`, and calls the command's function."""
        options = WriteOptions(
            dry_run=dry_run, yes=yes or on_quit, verbose=verbose, on_quit=on_quit, reopen=reopen
        )
        function(run, options, **own_options)

    return call


def for_same_chats(planner: Callable[..., Plan], names: Sequence[str], confirmed: Plan) -> Planner:
    """Returns a planner to run once Cursor quits, for the chats that names like `last` mean now."""
    chats = list(names)
    if not confirmed.resumes:
        chats = [confirmed.profile.catalog.find_chat(name).id for name in names]
    return functools.partial(planner, chats=chats)


def can_ask() -> bool:
    """Returns whether stdin is a terminal, on which the user can answer a question."""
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
    `make_plan` too, unless `planner_for_later` returns another planner for the confirmed plan.
    `document` builds the result that `--json` prints.
    """
    with keeping_runs_out(run.printer.progress), run.open() as profile:
        layout = profile.layout
        require_writable(layout)
        must_wait = not options.dry_run and find_running_cursor(layout) is not None
        # Cursor is running, and the user neither chose to wait for it nor can be asked to.
        is_blocked = must_wait and not (options.on_quit or options.may_ask)
        try:
            if is_blocked and run.json and run.name != "undo":
                # Fail before planning copies the data, since nobody would see the preview.
                require_cursor_closed(layout)
            plan = make_plan(profile)
        except CursorkitError:
            if must_wait:
                _keep_endangered_chats(run, profile, None)
            if is_blocked:
                require_cursor_closed(layout)
            raise
        if must_wait:
            _keep_endangered_chats(run, profile, plan)
        # Read the rows now if they may be shown: Cursor could change them before the user asks.
        if run.json or options.dry_run or options.may_ask:
            preview = preview_plan(plan, verbose=options.verbose and run.json)
        else:
            preview = preview_without_rows(plan)
        if not run.json or (options.may_ask and not options.dry_run):
            _show_preview(run, options, plan, preview)
        if plan.cancels:
            must_wait = False  # a waiting change can be cancelled while Cursor runs
        if must_wait and is_blocked:
            require_cursor_closed(layout)
        should_apply = not (plan.is_empty or options.dry_run)
        refusal = None
        if should_apply:
            refusal = _ask_for_confirmation(run, options, plan, preview, must_wait)
        is_confirmed = should_apply and not refusal
        if is_confirmed and must_wait:
            planner = planner_for_later(plan) if planner_for_later else make_plan
            _apply_when_cursor_quits(run, options, plan, planner)
            preview.waiting = True
        elif is_confirmed:
            if plan.is_long:
                run.printer.echo(
                    "This takes a while. Don't start Cursor until it says that it is done.",
                    err=True,
                )
            preview.operation = apply_plan(plan)
            preview.applied = True
        elif plan.is_empty and not options.dry_run:
            apply_plan(plan)  # it changes nothing of Cursor's, but may have something to remember
    if run.json:
        run.printer.hold_document(document(plan, preview))
        run.printer.print_document()
    elif preview.applied:
        run.printer.echo(one_line(describe_applied(plan, run.suggest("undo"))))
        for line in filter(None, (plan.suggestion, plan.intent.afterword)):
            run.printer.echo(one_line(line))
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
    """Saves the chats that only Cursor's backups still have, and tells the user.

    This must come before any advice to quit Cursor, which overwrites its backups as it quits.
    """
    notices = keep_endangered_chats(profile, plan)
    if plan and plan.intent.restored:
        notices += keep_rows_in_free_pages(profile, plan, is_about_to_write=False)
    for notice in notices:
        run.printer.print_notice(notice, prefix="")


def _show_preview(run: Run, options: WriteOptions, plan: Plan, preview: Preview) -> None:
    """Prints the warnings and a plan's summary, and its details for `--dry-run` or `--verbose`."""
    run.printer.print_warnings()
    is_undoable = not (
        plan.is_empty or plan.intent.undoes or plan.abandons or plan.cancels or plan.intent.is_final
    )
    for line in render_preview(preview, everything=options.verbose, is_undoable=is_undoable):
        run.printer.echo(line, err=run.json)
    if options.dry_run or options.verbose:
        _show_details(run, plan, preview, everything=options.verbose)


def _show_details(run: Run, plan: Plan, preview: Preview, *, everything: bool) -> None:
    """Prints the rows and files that a plan changes: all if `everything`, else the first few."""
    rows = row_previews(plan) if everything else None
    for line in render_details(preview, plan.profile.layout.data_directory, rows):
        run.printer.echo(line, err=run.json)


def _ask_for_confirmation(
    run: Run, options: WriteOptions, plan: Plan, preview: Preview, must_wait: bool
) -> str | None:
    """Asks the user to confirm a plan, if that is needed.

    Returns None to go ahead, or else a message that says why nothing was changed.
    """
    if options.yes or plan.cancels:
        return None
    if not can_ask():
        return "Nothing was changed: there is no terminal to ask on. Add --yes to go ahead."
    if must_wait and same_waiting_change(plan):
        return None
    question = "Cursor is running. Do it as soon as you quit Cursor?" if must_wait else "Go ahead?"
    while True:
        answer = click.prompt(f"{question} [y/N, d for details]", "n", show_default=False, err=True)
        answer = answer.strip().lower()
        if answer in ("y", "yes"):
            return None
        if answer in ("n", "no"):
            return "Nothing was changed."
        if answer in ("d", "details"):
            _show_details(run, plan, preview, everything=False)


def _apply_when_cursor_quits(run: Run, options: WriteOptions, plan: Plan, planner: Planner) -> None:
    """Starts a process that applies the change once Cursor quits, and tells the user what to do.

    The process starts before the question about reopening Cursor, which may never be answered.
    """
    from cursorkit.cli.waiter import start_waiter

    layout = plan.profile.layout
    arguments = click.get_current_context().meta[exits.ARGUMENTS]
    file, change = start_waiter(plan, planner, arguments)
    can_reopen = layout.is_own and find_launcher() is not None
    reopen = can_reopen and options.reopen
    if can_reopen and not reopen and options.may_ask:
        with suppress(click.Abort):
            reopen = click.confirm("Open Cursor again when it is done?", default=True, err=True)
    if reopen:
        update_waiting(file, change.id, reopen=_folders_to_reopen(plan))
    elif options.reopen:
        plan.profile.warnings.add("Cursor's launcher was not found, so start it yourself.")
    if reopen:
        advice = "It will open again by itself"
    else:
        delay = "a minute" if plan.is_long else "ten seconds"
        advice = f"Give it {delay} before you open it again"
    run.printer.echo(f"Now quit Cursor from its menu. {advice}.", err=run.json)
    run.printer.echo(
        one_line(f"This waits for up to {MAX_WAIT_HOURS} hours. To cancel: {run.suggest('undo')}"),
        err=run.json,
    )


def _folders_to_reopen(plan: Plan) -> list[str]:
    """Returns the folder to reopen Cursor in, if the plan moves chats to exactly one.

    Otherwise the list is empty, and Cursor restores its own windows.
    """
    destinations = {move.new for move in plan.intent.moves if move.new and move.chats}
    return [*destinations] if len(destinations) == 1 else []
