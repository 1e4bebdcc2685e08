"""The detached process that waits for Cursor to quit, and then makes a confirmed change."""

import os
import pickle
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cursorkit.change.apply.applying import apply_plan, describe_applied
from cursorkit.change.plan.model import Plan
from cursorkit.change.waiting import (
    HOURS,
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
    waiting_file,
)
from cursorkit.chats.profile import open_data
from cursorkit.cli.exits import termination_as_interrupt
from cursorkit.errors import CursorkitError, CursorRunningError, DataChangedError
from cursorkit.sources.layout import Layout
from cursorkit.sources.locate import locate
from cursorkit.sources.running import find_launcher, launch, read_lock, running_cursor
from cursorkit.system.files import native_path
from cursorkit.system.processes import start_detached, started_at

_PAUSE_SECONDS = 0.25
_QUIET_SECONDS = 1.0  # a Cursor that restarts for an update is back within about this time
_SECONDS_BETWEEN_LOOKS = 3
_LONGEST_PAUSE = 300
_SECONDS_TO_START = 60
_MOST_NEW_NOTES = 3


def start_waiter(plan: Plan, planner: Planner, words: list[str]) -> WaitingChange:
    """Starts the process, and returns once it has said that it is waiting."""
    layout = plan.profile.layout
    file, change = waiting_file(layout), record_waiting(plan, words)
    if change.stage is Stage.WAITING:
        return change
    data = [] if layout.is_own else [str(layout.root)]
    command = [sys.executable, "-P", "-m", __name__, str(file), change.id, *data]
    try:
        with tempfile.TemporaryFile(dir=file.parent) as handed_over:
            pickle.dump(planner, handed_over)
            handed_over.seek(0)
            # Not in the project's folder, which Windows could then not rename.
            process = start_detached(command, file.parent, os.environ, stdin=handed_over)
        for _ in range(int(_SECONDS_TO_START / 0.02)):
            has_ended = process.poll() is not None
            if (started := read_waiting(file)) and started.stage is not Stage.STARTING:
                process.returncode = 0  # or Python would warn that it is still running
                return started
            if has_ended:
                break
            time.sleep(0.02)
        raise CursorkitError(
            "The process that should wait for Cursor did not start. Nothing was changed. Quit "
            "Cursor, and run the command in a terminal outside it."
        )
    except BaseException:
        with suppress(CursorkitError):
            cancel_waiting(layout, change.id)
        raise


def _is_due(file: Path, change: WaitingChange, layout: Layout, pause: float) -> bool:
    """True once Cursor has gone and stayed away. False if cancelled, or too late."""
    next_look, quiet_since = 0.0, None
    while os.path.exists(file) and datetime.now(UTC) < change.gives_up_at:
        lock, now = read_lock(layout.data_directory), time.monotonic()
        # Listing processes is slow, so it is seldom done while the lock stands as it was.
        if lock != change.lock or now >= next_look:
            if (current := read_waiting(file)) is None or current.id != change.id:
                return False
            change.lock = lock if lock.pid else change.lock
            is_running = running_cursor(layout, change.lock) is not None
            quiet_since = None if is_running else quiet_since or now
            next_look = now + _SECONDS_BETWEEN_LOOKS * is_running / (1 if lock.pid else 3)
            if quiet_since and now - quiet_since >= _QUIET_SECONDS + pause:
                return True
        time.sleep(_PAUSE_SECONDS)
    return False


def _apply(change: WaitingChange, planner: Planner, data: str | None) -> str:
    """Plans the change again and applies it. Returns what to tell the user of the outcome."""
    with suppress(OSError):  # a filter may name a workspace relative to it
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
    new_notes = [note for note in plan.intent.notes if note not in change.intent.notes]
    return " ".join([*sentences, *plan.intent.uncleaned, *new_notes[:_MOST_NEW_NOTES]])


def _why_it_failed(change: WaitingChange, error: Exception) -> str:
    gone = [
        move.new
        for move in change.intent.moves
        if move.new and os.path.isabs(move.new) and not os.path.exists(move.new)
    ]
    if gone and not {"--move-folder", "--data"} & {*change.words} and not change.intent.undoes:
        return f"{gone[0]} is no longer there. Run `cursorkit migrate` where that folder is now."
    return " ".join([str(error), *getattr(error, "__notes__", ())])


def wait_and_apply(planner: Planner, file: Path, change_id: str, data: str | None = None) -> None:
    """Waits until Cursor has quit, makes the change, and records how it went in `file`."""
    own = {"pid": os.getpid(), "pid_started": started_at(os.getpid()) or 0}
    layout, change = locate(data), update_waiting(file, change_id, stage=Stage.WAITING, **own)
    pause = 0.0
    while change and _is_due(file, change, layout, pause):
        with holding_waiting(file) as current:
            if current is None or current.id != change_id:
                return
            try:
                current.result = _apply(current, planner, data)
                current.stage = Stage.APPLIED
            except (CursorRunningError, DataChangedError):
                # It is back, or another program has a database open. Each try costs a copy.
                pause = min(2 * pause + 1, _LONGEST_PAUSE)
                continue
            except (CursorkitError, OSError) as error:
                current.stage, current.result = Stage.FAILED, _why_it_failed(current, error)
            finally:
                os.chdir(file.parent)
            save_waiting(file, current)
        if current.reopen is not None and (launcher := find_launcher()):
            launch(launcher, list(filter(os.path.exists, current.reopen)))
        return
    result = f"Cursor did not quit within {HOURS} hours. Run the command again."
    update_waiting(file, change_id, stage=Stage.FAILED, result=result)


if __name__ == "__main__":
    with termination_as_interrupt():
        wait_and_apply(pickle.load(sys.stdin.buffer), native_path(sys.argv[1]), *sys.argv[2:])
