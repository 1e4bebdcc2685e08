"""A lock that the operating system releases when its process dies."""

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
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError as error:  # only EINVAL says that there are no locks; in doubt it is held
            raise error if error.errno == errno.EINVAL else BlockingIOError() from None
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def try_lock(path: Path) -> int | None:
    """Lock a file, or on POSIX a directory. Close the result to unlock; None if it is held."""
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
    """Locks a file that is removed again afterwards. Gives False if another process holds it."""
    descriptor = try_lock(path)
    if descriptor is None:
        yield False
        return
    is_held = False
    try:
        with suppress(FileNotFoundError):  # its last holder has just removed the one we opened
            is_held = os.path.samestat(os.fstat(descriptor), path.stat())
        yield is_held
    finally:
        try:
            if is_held and os.name != "nt":
                path.unlink(missing_ok=True)
        finally:
            os.close(descriptor)
        if os.name == "nt":  # it refuses while any process has the file open
            with suppress(OSError):
                path.unlink()
