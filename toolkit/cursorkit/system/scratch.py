"""Provides an owner-only directory on disk for private copies, removed when the run ends."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from cursorkit.errors import CursorkitError, explain_os_error
from cursorkit.system import host
from cursorkit.system.files import for_tree, native_path
from cursorkit.system.locks import try_lock

SCRATCH_PREFIX = "cursorkit-copy-"
_LOCK_FILE = "lock"
_READY_FILE = "ready"  # created once the run has taken its lock
_SECONDS_TO_GET_READY = 60


def scratch_parent() -> Path:
    """Returns the directory in which scratch directories are created.

    That is CURSORKIT_TMPDIR if it is set, else a writable temporary directory that is not held in
    memory, else the user's cache directory.
    """
    if chosen := host.path_from_environment("CURSORKIT_TMPDIR"):
        return chosen
    for directory in (Path(tempfile.gettempdir()), Path("/var/tmp")):
        if os.access(directory, os.W_OK) and host.file_system(directory) not in ("tmpfs", "ramfs"):
            return directory
    import platformdirs

    return platformdirs.user_cache_path("cursorkit", appauthor=False, ensure_exists=True)


def remove_abandoned() -> None:
    """Removes the scratch directories of killed runs. A live run holds its directory's lock."""
    for directory in scratch_parent().glob(SCRATCH_PREFIX + "*"):
        with suppress(OSError):
            is_new = time.time() - directory.stat().st_mtime < _SECONDS_TO_GET_READY
            if directory.is_symlink() or (is_new and not (directory / _READY_FILE).exists()):
                continue
            descriptor = try_lock(directory / _LOCK_FILE)
            if descriptor is not None:
                os.close(descriptor)
                shutil.rmtree(for_tree(directory), ignore_errors=True)


class Scratch:
    """A private temporary directory that is created on first use and removed by `close`."""

    def __init__(self) -> None:
        self._directory: Path | None = None
        self._lock: int | None = None
        self._path_count = 0
        self._is_closed = False
        self._close_callbacks = ExitStack()

    def new_path(self, name: str) -> Path:
        """Returns an unused path in the scratch directory, ending in `name`."""
        if self._is_closed:
            raise CursorkitError("The data has been closed. Read it before the profile closes.")
        if self._directory is None:
            parent = scratch_parent()
            try:
                self._directory = native_path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
                self._lock = try_lock(self._directory / _LOCK_FILE)
                (self._directory / _READY_FILE).touch()
            except OSError as error:
                raise CursorkitError(
                    f"Can't make a private working directory. {explain_os_error(error, parent)} "
                    "CURSORKIT_TMPDIR chooses another place."
                ) from error
        self._path_count += 1
        return self._directory / f"{self._path_count}-{name}"

    def on_close(self, close: Callable[[], object]) -> None:
        """Registers a function that closes a file before the directory is removed.

        Windows can't remove a file that is still open.
        """
        self._close_callbacks.callback(close)

    def close(self) -> None:
        """Runs the `on_close` functions, and removes the directory with all its content."""
        self._is_closed = True
        self._close_callbacks.close()
        lock = self._lock
        self._lock = None
        if lock is not None:
            os.close(lock)
        while self._directory is not None:
            try:
                shutil.rmtree(for_tree(self._directory), ignore_errors=True)
            except KeyboardInterrupt:  # a copy holds the login token, so Ctrl-C must wait
                self.close()
                raise
            self._directory = None
