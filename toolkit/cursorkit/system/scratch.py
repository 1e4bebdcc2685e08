"""An owner-only directory on disk for private copies, removed when the run ends."""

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
_LOCK = "lock"
_READY = "ready"
_SECONDS_TO_GET_READY = 60


def scratch_parent() -> Path:
    if chosen := host.variable("CURSORKIT_TMPDIR"):
        return chosen
    for directory in (Path(tempfile.gettempdir()), Path("/var/tmp")):
        if os.access(directory, os.W_OK) and host.file_system(directory) not in ("tmpfs", "ramfs"):
            return directory
    import platformdirs

    return platformdirs.user_cache_path("cursorkit", appauthor=False, ensure_exists=True)


def remove_abandoned() -> None:
    """Remove the copies of runs that were killed. A live run holds its lock."""
    for directory in scratch_parent().glob(SCRATCH_PREFIX + "*"):
        with suppress(OSError):
            is_new = time.time() - directory.stat().st_mtime < _SECONDS_TO_GET_READY
            if directory.is_symlink() or (is_new and not (directory / _READY).exists()):
                continue
            if (descriptor := try_lock(directory / _LOCK)) is not None:
                os.close(descriptor)
                shutil.rmtree(for_tree(directory), ignore_errors=True)


class Scratch:
    """A private directory, made on first use."""

    def __init__(self) -> None:
        self._directory: Path | None = None
        self._lock: int | None = None
        self._count, self._is_closed = 0, False
        self._open = ExitStack()

    def new_path(self, name: str) -> Path:
        """A path in the directory that nothing else uses."""
        if self._is_closed:
            raise CursorkitError("The data has been closed. Read it before the profile closes.")
        if self._directory is None:
            parent = scratch_parent()
            try:
                self._directory = native_path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
                self._lock = try_lock(self._directory / _LOCK)
                (self._directory / _READY).touch()
            except OSError as error:
                raise CursorkitError(
                    f"Can't make a private working directory. {explain_os_error(error, parent)} "
                    "CURSORKIT_TMPDIR chooses another place."
                ) from error
        self._count += 1
        return self._directory / f"{self._count}-{name}"

    def on_close(self, close: Callable[[], object]) -> None:
        """Windows can't remove a file that is still open."""
        self._open.callback(close)

    def close(self) -> None:
        self._is_closed = True
        self._open.close()
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)
        while self._directory is not None:
            try:
                shutil.rmtree(for_tree(self._directory), ignore_errors=True)
            except KeyboardInterrupt:  # a copy holds the login token, so Ctrl-C must wait
                self.close()
                raise
            self._directory = None
