"""Keeps the scheduled runs of `protect` and the user's own commands out of each other's way.

A command locks a file of its own, and then waits for any run to end. A run takes the one run lock,
and gives up if any command's file is locked. So a command never fails because of a run.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from cursorkit.reporting import Progress, no_progress
from cursorkit.system import disk, host
from cursorkit.system.locks import temporary_lock, try_lock

_RUN_LOCK = "run.lock"
_COMMAND_PREFIX = "command-"
_POLL_SECONDS = 0.05
_SECONDS_A_COMMAND_WAITS = 1800
_SECONDS_A_RUN_WAITS = 30
_is_in_run: ContextVar[bool] = ContextVar("is_in_run", default=False)


def _locks_directory() -> Path:
    """Returns the folder of the lock files, which exists once `protect` has been set up."""
    return host.state_directory() / "runs"


def allow_runs() -> None:
    """Makes every later command of this user's look out for scheduled runs."""
    disk.make_private_directories(_locks_directory())


def _wait_for_run_lock(seconds: float, progress: Progress = no_progress) -> int | None:
    """Takes the run lock and returns its descriptor, or None if it stays held for so long."""
    deadline = time.monotonic() + seconds
    while (descriptor := try_lock(_locks_directory() / _RUN_LOCK)) is None:
        if time.monotonic() > deadline:
            break
        progress("Waiting for a scheduled backup to end", 0, 1)
        time.sleep(_POLL_SECONDS)
    return descriptor


@contextmanager
def keeping_runs_out(progress: Progress = no_progress) -> Iterator[None]:
    """Waits for a scheduled run to end, and lets none begin until the `with` block has ended."""
    directory = _locks_directory()
    with ExitStack() as stack:
        if os.path.isdir(directory) and not _is_in_run.get():
            with suppress(OSError):  # a state directory that we may not use must not stop a read
                # A run that clears away old files may get hold of a new one first.
                while not stack.enter_context(temporary_lock(_new_command_file(directory))):
                    pass
                descriptor = _wait_for_run_lock(_SECONDS_A_COMMAND_WAITS, progress)
                if descriptor is not None:
                    os.close(descriptor)
        yield


def _new_command_file(directory: Path) -> Path:
    """Returns a name for a command's lock file that no other command has."""
    return directory / f"{_COMMAND_PREFIX}{os.urandom(8).hex()}.lock"


def _is_any_command_running() -> bool:
    """Returns True if a command holds its lock. It removes the files of commands that died."""
    for file in _locks_directory().glob(f"{_COMMAND_PREFIX}*"):
        with temporary_lock(file) as was_free:
            if not was_free:
                return True
    return False


@contextmanager
def background_run() -> Iterator[bool]:
    """Makes commands wait until the `with` block ends. Yields False if the run may not go ahead."""
    allow_runs()
    descriptor = _wait_for_run_lock(_SECONDS_A_RUN_WAITS)
    if descriptor is None:
        yield False
        return
    token = _is_in_run.set(True)
    try:
        yield not _is_any_command_running()
    finally:
        _is_in_run.reset(token)
        os.close(descriptor)
