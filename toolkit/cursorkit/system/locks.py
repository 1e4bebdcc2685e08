"""A lock that the operating system releases when its process dies."""

import os
import sys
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
