"""Defines the `protect` command, which backs the chats up on a schedule."""

import sys
from collections.abc import Iterator
from contextlib import suppress

import click

from cursorkit.cli import exits
from cursorkit.cli.console import is_terminal
from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.protect.setting_up import (
    Protection,
    ProtectionPlan,
    plan_protection,
    protection_status,
    start_protection,
    stop_protection,
)
from cursorkit.errors import CursorkitError, DataChangedError, DataNotFoundError
from cursorkit.output.text import one_line, with_tilde
from cursorkit.protection.schedulers import SCHEDULERS
from cursorkit.protection.settings import describe_interval
from cursorkit.text.dates import LOCAL_CLOCK
from cursorkit.text.wording import count, size

_EXAMPLE = "cursorkit protect --follow-moves\ncursorkit protect --status"


def _contents(protection: Protection) -> str:
    """Says how much the archive holds."""
    return f"{count(protection.conversations, 'chat')} ({size(protection.bytes)})"


def _status_lines(run: Run, protection: Protection) -> Iterator[str]:
    """Yields whether protection works, and then when it last did and what the archive holds."""
    if not protection.enabled:
        yield f"Protection is off. To turn it on: {run.suggest('protect')}"
        return
    if protection.problem:
        yield f"Protection is on, but needs you. {protection.problem}"
        if protection.fix:
            yield f"To set it up again: {protection.fix}"
    last = LOCAL_CLOCK.with_zone(protection.last_success) if protection.last_success else None
    when = f"The last good run was at {last}." if last else "There has been no good run."
    yield when if protection.problem else f"Protection is on. {when}"
    yield with_tilde(f"{protection.archive} held {_contents(protection)} after the last run.")
    job = SCHEDULERS[protection.scheduler or ""].title
    moves = ", and makes chats follow renamed folders" if protection.follow_moves else ""
    yield f"The job is {job}. It runs {describe_interval(protection.every_minutes or 1)}{moves}."


def _preview_lines(plan: ProtectionPlan) -> Iterator[str]:
    """Yields what setting protection up would do."""
    interval = describe_interval(plan.every_minutes)
    yield with_tilde(f"Back up every chat to {plan.archive}, now and {interval}.")
    needed, free = size(plan.needed_bytes), size(plan.free_bytes)
    yield f"  That needs about {needed} now, and {free} is free."
    yield f"  The job is {SCHEDULERS[plan.scheduler].title}. Cursor's settings are not touched."
    if plan.follow_moves:
        yield "  Chats will follow a renamed folder, if it is provably the same folder on disk."


def _may_go_ahead(run: Run, preview: list[str], *, yes: bool, dry_run: bool) -> bool:
    """Shows a preview and asks. Returns False for a dry run, and exits if the answer is no."""
    must_ask = not (yes or dry_run)
    if not run.json:
        run.printer.print_warnings()
    if not run.json or must_ask:
        for line in preview:
            run.printer.echo(one_line(line), err=run.json)
    if must_ask and not is_terminal(sys.stdin):
        raise CursorkitError(
            "Nothing was changed: there is no terminal to ask on. Add --yes to go ahead."
        )
    if must_ask and not click.confirm("Go ahead?", err=True):
        run.printer.echo("Nothing was changed.", err=True)
        sys.exit(exits.FAILURE)
    return not dry_run


def _report(run: Run, protection: Protection) -> None:
    """Prints the state of protection, and exits with 4 if it has a problem."""
    lines = [one_line(line) for line in _status_lines(run, protection)]
    run.finish(protection, lambda: lines, problems=protection.problem is not None)


def _turn_off(run: Run, *, yes: bool, dry_run: bool) -> None:
    """Previews removing the job, asks, and removes it."""
    try:
        before = protection_status(run.data)
    except DataNotFoundError:
        raise
    except CursorkitError:  # the settings are damaged, which must not keep the job alive
        before = Protection(enabled=True)
    if not before.enabled:
        run.finish(before, lambda: "Protection is off already.")
        return
    preview = [with_tilde(f"Remove the scheduled job, and keep {before.archive or 'the archive'}.")]
    if not _may_go_ahead(run, preview, yes=yes, dry_run=dry_run):
        run.finish(before, lambda: "Dry run: nothing was changed.")
        return
    after = stop_protection(run.data)
    kept = (
        f" {after.archive} is kept, and `cursorkit repair` still uses it." if after.archive else ""
    )
    run.finish(after, lambda: one_line(with_tilde(f"Protection is off.{kept}")))


def _turn_on(
    run: Run,
    directory: str | None,
    every: str | None,
    follow_moves: bool | None,
    *,
    yes: bool,
    dry_run: bool,
) -> None:
    """Previews the protection, asks, makes the first archive and installs the job."""
    with run.open() as profile:
        plan = plan_protection(profile, directory, every=every, follow_moves=follow_moves)
    if not _may_go_ahead(run, list(_preview_lines(plan)), yes=yes, dry_run=dry_run):
        is_on = False
        with suppress(CursorkitError):
            is_on = protection_status(run.data).enabled
        planned = Protection(
            is_on,
            plan.archive,
            plan.scheduler,
            every_minutes=plan.every_minutes,
            follow_moves=plan.follow_moves,
        )
        run.finish(planned, lambda: "Dry run: nothing was changed.")
        return
    if plan.is_new:
        run.prefer_whole_copy_while_in_use()  # every chat will be read
    try:
        protection = _start(run, plan)
    except DataChangedError:
        run.prefer_whole_copy()
        protection = _start(run, plan)
    _report(run, protection)


def _start(run: Run, plan: ProtectionPlan) -> Protection:
    """Carries a confirmed plan out on the data as it is now."""
    with run.open() as profile:
        return start_protection(profile, plan)


@data_command("protect", example=_EXAMPLE, result=Protection)
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(readable=False))
@click.option("--every", metavar="TIME", help="How often to run, such as 2h or 1d. Default: 15m.")
@click.option(
    "--follow-moves/--no-follow-moves",
    default=None,
    help="Make chats follow a renamed folder, if it is provably the same one.",
)
@click.option("--status", is_flag=True, help="Say how the runs have gone. Exits with 4 if badly.")
@click.option("--off", is_flag=True, help="Remove the scheduled job, and keep the archive.")
@click.option("--dry-run", is_flag=True, help="Stop after the preview.")
@click.option("--yes", "-y", is_flag=True, help="Don't ask.")
def command(
    run: Run,
    directory: str | None,
    every: str | None,
    follow_moves: bool | None,
    status: bool,
    off: bool,
    dry_run: bool,
    yes: bool,
) -> None:
    """Back every chat up to DIR, now and every 15 minutes, with a job for this user.

    DIR is among your application data unless you name one. If chats vanish, you get a
    notification, and `cursorkit repair` brings them back. Once this is set up, a bare
    `cursorkit protect` says how it is going.
    """
    has_settings = any(value is not None for value in (directory, every, follow_moves))
    if status + off + has_settings > 1:
        raise click.UsageError("Give only one of --status, --off, or DIR and the settings.")
    if off:
        _turn_off(run, yes=yes, dry_run=dry_run)
        return
    if status or not (has_settings or yes or dry_run):
        protection = protection_status(run.data)
        if status or protection.enabled:
            _report(run, protection)
            return
    _turn_on(run, directory, every, follow_moves, yes=yes, dry_run=dry_run)
