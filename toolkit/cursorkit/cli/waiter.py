"""Runs the detached process that waits for Cursor to quit, and then makes a confirmed change."""

import os
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from cursorkit.change.apply.applying import apply_plan, describe_applied
from cursorkit.change.journal import list_journals
from cursorkit.change.plan.model import Plan
from cursorkit.change.waiting import (
    MAX_WAIT_HOURS,
    Planner,
    Stage,
    WaitingChange,
    cancel_waiting,
    holding_waiting,
    plan_again,
    read_waiting,
    record_waiting,
    save_waiting,
    update_waiting,
    waiting_changes,
    waiting_file,
)
from cursorkit.chats.profile import open_data
from cursorkit.cli.exits import termination_as_interrupt
from cursorkit.errors import CursorkitError, CursorRunningError, DataChangedError
from cursorkit.sources.layout import Layout
from cursorkit.sources.locate import locate
from cursorkit.sources.running import find_launcher, find_running_cursor, launch, read_lock
from cursorkit.system.background_runs import background_run, keeping_runs_out
from cursorkit.system.files import native_path
from cursorkit.system.host import python_program
from cursorkit.system.processes import start_detached, started_at

_POLL_SECONDS = 0.25
# How long Cursor must stay closed. One that restarts for an update is back within about this time.
_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_CHECKS = 3
_SECONDS_BETWEEN_CHECKS_WITHOUT_PID = 1
_MAX_BACKOFF_SECONDS = 300
_SECONDS_TO_START = 60
_SECONDS_FOR_CURSOR_TO_START = 8
_START_POLL_SECONDS = 0.02
_MAX_NEW_NOTES = 3


def start_waiter(
    plan: Plan, planner: Planner, arguments: list[str], *, is_automatic: bool = False
) -> tuple[Path, WaitingChange]:
    """Starts the process that waits for Cursor, and returns once it reports that it is waiting.

    `arguments` is the command line that asked for the change.
    """
    layout = plan.profile.layout
    file, change = record_waiting(plan, arguments, is_automatic=is_automatic)
    if change.stage is Stage.WAITING:
        return file, change
    command = [python_program(), "-P", "-m", __name__, str(file), change.id]
    if not layout.is_own:
        command.append(str(layout.root))
    try:
        with tempfile.TemporaryFile(dir=file.parent) as pickled_planner:
            pickle.dump(planner, pickled_planner)
            pickled_planner.seek(0)
            # It must not run in the project's folder, or Windows could not rename that folder.
            process = start_detached(command, file.parent, os.environ, stdin=pickled_planner)
        for _ in range(int(_SECONDS_TO_START / _START_POLL_SECONDS)):
            has_ended = process.poll() is not None
            started = read_waiting(file)
            if started and started.stage is not Stage.STARTING:
                process.returncode = 0  # or Python would warn that it is still running
                return file, started
            if has_ended:
                break
            time.sleep(_START_POLL_SECONDS)
        raise CursorkitError(
            "The process that should wait for Cursor did not start. Nothing was changed. Quit "
            "Cursor, and run the command in a terminal outside it."
        )
    except BaseException:
        with suppress(CursorkitError):
            cancel_waiting(layout, change.id)
        raise


def _wait_for_cursor_to_quit(
    file: Path, change: WaitingChange, layout: Layout, backoff_seconds: float
) -> bool:
    """Blocks until Cursor has quit and stayed closed, and then returns True.

    Returns False if the change is cancelled or its deadline passes first.
    """
    next_check = 0.0
    closed_since = None
    while os.path.exists(file) and datetime.now(UTC) < change.gives_up_at:
        lock = read_lock(layout.data_directory)
        now = time.monotonic()
        # Listing processes is slow, so it is seldom done while Cursor's lock is unchanged.
        if lock != change.lock or now >= next_check:
            current = read_waiting(file)
            if current is None or current.id != change.id:
                return False
            if lock.pid:
                change.lock = lock
            if find_running_cursor(layout, change.lock) is not None:
                closed_since = None
                delay = _SECONDS_BETWEEN_CHECKS if lock.pid else _SECONDS_BETWEEN_CHECKS_WITHOUT_PID
                next_check = now + delay
            else:
                closed_since = closed_since or now
                next_check = now
            is_quiet = closed_since and now - closed_since >= _QUIET_SECONDS + backoff_seconds
            if is_quiet and _is_next(change, layout):
                return True
        time.sleep(_POLL_SECONDS)
    return False


def _is_next(change: WaitingChange, layout: Layout) -> bool:
    """Returns True unless a change that was confirmed earlier is still waiting."""
    return all(other.confirmed_at >= change.confirmed_at for _, other in waiting_changes(layout))


def _reopen_cursor(file: Path, change: WaitingChange, layout: Layout, folders: list[str]) -> None:
    """Starts Cursor again, or leaves that to a later change. A failure goes into the log."""
    for later_file, later in reversed(waiting_changes(layout)):
        if update_waiting(later_file, later.id, reopen=later.reopen or folders):
            return
    problem = _why_cursor_does_not_start(layout, list(filter(os.path.exists, folders)))
    if problem is None:
        return
    sentence = f"Cursor could not be opened again: {problem}."
    for journal in list_journals(layout)[-1:]:
        if journal.is_readable and journal.header.started_at >= change.confirmed_at:
            journal.add_postscript(sentence)
    update_waiting(file, change.id, result=f"{change.result} {sentence}")


def _why_cursor_does_not_start(layout: Layout, folders: list[str]) -> str | None:
    """Starts Cursor, and returns None once it is seen running, or else the reason."""
    launcher = find_launcher()
    if launcher is None:
        return "its program was not found"
    try:
        process = launch(launcher, folders)
    except OSError as error:
        return f"{launcher}: {error.strerror}"
    deadline = time.monotonic() + _SECONDS_FOR_CURSOR_TO_START
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if exit_code := process.poll():
            return f"{launcher} ended with exit code {exit_code}"
        if find_running_cursor(layout, any_program=False):
            return None
    return None if process.poll() is None else f"{launcher} ended, and no editor appeared"


def _replan_and_apply(change: WaitingChange, planner: Planner, data: str | None) -> str:
    """Plans the change again and applies it. Returns what to tell the user of the outcome."""
    with suppress(OSError):  # a filter may name a workspace relative to this directory
        os.chdir(change.directory or "")
    with open_data(data, full_copy=False) as profile:
        plan = plan_again(change, planner, profile)
        os.chdir(waiting_file(profile.layout).parent)
        apply_plan(plan)
    if plan.is_empty:
        sentences = ["There was nothing left to do."]
    else:
        sentences = [describe_applied(plan, profile.layout.command("undo"))]
        if plan.removals != set(change.removals):
            sentences.insert(
                0, f"Some of that was no longer to go, which left: {plan.intent.summary[0]}"
            )
    if plan.suggestion:
        sentences.append(plan.suggestion)
    new_notes = [note for note in plan.intent.notes if note not in change.intent.notes]
    return " ".join([*sentences, *plan.intent.uncleaned, *new_notes[:_MAX_NEW_NOTES]])


def _failure_message(change: WaitingChange, layout: Layout, error: Exception) -> str:
    """Returns what to tell the user about a waiting change that could not be applied."""
    missing_folders = [
        move.new
        for move in change.intent.moves
        if move.new and os.path.isabs(move.new) and not os.path.exists(move.new)
    ]
    # With --move-folder the destination is yet to be made; with --data it may be another machine's.
    may_be_missing = "--move-folder" in change.intent.arguments or not layout.is_own
    if missing_folders and not may_be_missing and not change.intent.undoes:
        folder = missing_folders[0]
        return f"{folder} is no longer there. Run `cursorkit migrate` where that folder is now."
    return " ".join([str(error), *getattr(error, "__notes__", ())])


@contextmanager
def _taking_turn(change: WaitingChange) -> Iterator[bool]:
    """Yields whether a change may be made now. One that `protect` left gives way to the user."""
    if change.is_automatic:
        with background_run() as may_run:
            yield may_run
    else:
        with keeping_runs_out():
            yield True


def wait_and_apply(planner: Planner, file: Path, change_id: str, data: str | None = None) -> None:
    """Waits until Cursor has quit, makes the change, and records how it went in `file`."""
    this_process = {"pid": os.getpid(), "pid_started": started_at(os.getpid()) or 0}
    layout = locate(data)
    change = update_waiting(file, change_id, stage=Stage.WAITING, **this_process)
    backoff_seconds = 0.0
    while change and _wait_for_cursor_to_quit(file, change, layout, backoff_seconds):
        with _taking_turn(change) as may_go_on, holding_waiting(file) as current:
            if not may_go_on:
                continue
            if current is None or current.id != change_id:
                return
            try:
                current.result = _replan_and_apply(current, planner, data)
                current.stage = Stage.APPLIED
            except (CursorRunningError, DataChangedError):
                # Cursor is back, or another program has a database open. Each try costs a copy of
                # the data, so wait longer before the next.
                backoff_seconds = min(2 * backoff_seconds + 1, _MAX_BACKOFF_SECONDS)
                continue
            except (CursorkitError, OSError) as error:
                current.result = _failure_message(current, layout, error)
                current.stage = Stage.FAILED
            finally:
                os.chdir(file.parent)
            save_waiting(file, current)
        if current.reopen is not None:
            _reopen_cursor(file, current, layout, current.reopen)
        return
    result = f"Cursor did not quit within {MAX_WAIT_HOURS} hours. Run the command again."
    update_waiting(file, change_id, stage=Stage.FAILED, result=result)


if __name__ == "__main__":
    with termination_as_interrupt():
        received_planner = pickle.load(sys.stdin.buffer)
        wait_and_apply(received_planner, native_path(sys.argv[1]), *sys.argv[2:])
