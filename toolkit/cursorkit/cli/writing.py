"""What every command that writes does: preview, ask, apply, report."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from cursorkit.change.apply import apply_plan
from cursorkit.change.builder import require_writable
from cursorkit.change.guards import require_cursor_closed
from cursorkit.change.plan import Plan
from cursorkit.change.preview import preview_plan, row_previews
from cursorkit.chats.profile import Profile
from cursorkit.cli import exits
from cursorkit.cli.common import Run
from cursorkit.cli.console import is_terminal
from cursorkit.output.preview import render_preview
from cursorkit.output.text import one_line
from cursorkit.text.wording import count


@dataclass(frozen=True)
class WriteOptions:
    dry_run: bool
    yes: bool
    verbose: bool


def write_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds `--dry-run`, `--yes` and `--verbose`, passed together as `options`."""

    @click.option("--dry-run", is_flag=True, help="Stop after the preview.")
    @click.option("--yes", "-y", is_flag=True, help="Don't ask. Every safety check still applies.")
    @click.option("--verbose", "-v", is_flag=True, help="Preview every row and field.")
    @functools.wraps(function)
    def call(run: Run, dry_run: bool, yes: bool, verbose: bool, **others: Any) -> None:
        function(run, WriteOptions(dry_run, yes, verbose), **others)

    return call


def can_ask() -> bool:
    return is_terminal(sys.stdin)


def run_write_command(
    run: Run, options: WriteOptions, make_plan: Callable[[Profile], Plan]
) -> None:
    with run.open() as profile:
        require_writable(profile.layout)
        if not options.dry_run:
            require_cursor_closed(profile.layout)  # before a copy that may take minutes
        plan = make_plan(profile)
        preview = preview_plan(plan, verbose=options.verbose and run.json)
        if not run.json or (can_ask() and not options.yes and not options.dry_run):
            run.print_warnings()
            rows = row_previews(plan) if options.verbose else None
            for line in render_preview(preview, profile.layout.data_directory, rows):
                run.echo(line, err=run.json)
        if plan.is_long and not options.dry_run:
            run.echo(
                "\nThis takes a while. Don't start Cursor until it says that it is done.", err=True
            )
        refusal = None if plan.is_empty or options.dry_run else _ask(options)
        if not (plan.is_empty or options.dry_run or refusal):
            preview.operation, preview.applied = apply_plan(plan), True
    if run.json:
        run.hold_document(preview)
        run.print_document()
    elif preview.applied:
        run.echo(f"\n{one_line(_verified(plan))}")
        if plan.intent.undoes is None and not plan.abandons:
            run.echo(
                one_line(
                    f"This was operation {preview.operation}. To take it back: "
                    f"{run.suggest('undo')}"
                )
            )
    elif options.dry_run and not plan.is_empty:
        run.echo("\nDry run: nothing was changed.")
    if refusal:
        run.echo(f"\n{refusal}", err=True)
        sys.exit(exits.FAILURE)
    run.exit()


def _ask(options: WriteOptions) -> str | None:
    """Why not to go ahead, if there is a reason."""
    if options.yes:
        return None
    if not can_ask():
        return "Nothing was changed: there is no terminal to ask on. Add --yes to go ahead."
    return None if click.confirm("\nGo ahead?", default=False, err=True) else "Nothing was changed."


def _verified(plan: Plan) -> str:
    if plan.abandons:
        return "Done. No data of Cursor's was changed."
    listed = sum(chat.listed or bool(chat.cli_folder) for chat in plan.intent.chats)
    if not listed:
        return "Done. Every changed row and file was read back and is as planned."
    return f"Done. Read back from the index: {count(listed, 'chat')} listed as planned."
