"""The detached process that waits for Cursor to quit, and then runs a confirmed command."""

import os
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import click

from cursorkit.change.plan.model import Plan
from cursorkit.change.waiting import (
    HOURS,
    Stage,
    WaitingChange,
    cancel_waiting,
    holding_waiting,
    read_waiting,
    record_waiting,
    save_waiting,
    update_waiting,
    waiting_file,
)
from cursorkit.cli.exits import CONFIRMED, termination_as_interrupt
from cursorkit.cli.main import cli
from cursorkit.errors import CursorkitError, CursorRunningError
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


def start_waiter(plan: Plan, words: list[str]) -> WaitingChange:
    """Returns once the process has said that it is waiting."""
    layout = plan.profile.layout
    file, change = waiting_file(layout), record_waiting(plan, words)
    if change.stage is Stage.WAITING:
        return change
    data = [] if layout.is_own else [str(layout.root)]
    command = [sys.executable, "-P", "-m", __name__, str(file), change.id, *data]
    try:
        # Not in the project's folder, which Windows could then not rename.
        process = start_detached(command, file.parent, os.environ)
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


def _run(change: WaitingChange, data: str | None) -> None:
    """The same command line again. It leaves what it has to say in `change.result`."""
    words = list(change.words)
    try:
        os.chdir(change.directory or "")
    except OSError:  # relative paths have lost their meaning
        words = [
            change.intent.command,
            *change.intent.arguments,
            *(["--data", data] if data else []),
        ]
    with cli.make_context("cursorkit", words) as context:
        context.meta[CONFIRMED] = change
        click.Group.invoke(cli, context)


def _why_it_failed(change: WaitingChange, error: Exception) -> str:
    gone = [
        move.new
        for move in change.intent.moves
        if move.new and os.path.isabs(move.new) and not os.path.exists(move.new)
    ]
    if gone and not {"--move-folder", "--data"} & {*change.words} and not change.intent.undoes:
        return f"{gone[0]} is no longer there. Run `cursorkit migrate` where that folder is now."
    return " ".join([str(error), *getattr(error, "__notes__", ())])


def wait_and_apply(file: Path, change_id: str, data: str | None = None) -> None:
    own = {"pid": os.getpid(), "pid_started": started_at(os.getpid()) or 0}
    layout, change = locate(data), update_waiting(file, change_id, stage=Stage.WAITING, **own)
    pause = 0.0
    while change and _is_due(file, change, layout, pause):
        with holding_waiting(file) as current:
            if current is None or current.id != change_id:
                return
            try:
                _run(current, data)
                current.stage = Stage.APPLIED
            except CursorRunningError:
                # It is back, or another program has a database open. Each try costs a copy.
                pause = min(2 * pause + 1, _LONGEST_PAUSE)
                continue
            except (CursorkitError, OSError, click.ClickException) as error:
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
        wait_and_apply(native_path(sys.argv[1]), *sys.argv[2:])
