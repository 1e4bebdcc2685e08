"""Provides file locks that the operating system releases when their process dies."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Not the filelock package: importing it takes longer than reading a small profile.
if sys.platform == "win32":
    import errno
    import msvcrt

    def _lock(descriptor: int) -> None:
        """Locks an open file without waiting. Raises `BlockingIOError` if the lock is held."""
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError as error:
            # Only EINVAL means that locks are unsupported. In doubt, the lock counts as held.
            if error.errno == errno.EINVAL:
                raise error from None
            raise BlockingIOError() from None
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        """Locks an open file without waiting. Raises `BlockingIOError` if the lock is held."""
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def try_lock(path: Path) -> int | None:
    """Locks a file, or on POSIX a directory, and returns the descriptor to close for unlocking.

    Returns None if the lock is held already.
    """
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _lock(descriptor)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return None
    except OSError:
        pass  # this file system has no locks
    return descriptor


@contextmanager
def temporary_lock(path: Path) -> Iterator[bool]:
    """Locks a file and removes it afterwards. Yields False if another process holds the lock."""
    descriptor = try_lock(path)
    if descriptor is None:
        yield False
        return
    is_held = False
    try:
        with suppress(FileNotFoundError):  # the last holder has just removed the file we opened
            is_held = os.path.samestat(os.fstat(descriptor), path.stat())
        yield is_held
    finally:
        try:
            if is_held and os.name != "nt":
                path.unlink(missing_ok=True)
        finally:
            os.close(descriptor)
        if os.name == "nt":  # Windows refuses to remove a file that any process has open
            with suppress(OSError):
                path.unlink()
