"""Tells a reused inode by the folder's age, where Linux records it."""

import os
import struct
import sys
from importlib.util import find_spec

from cursorkit.history.model import Workspace

_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # stx_mask and stx_btime, as in statx(2)


def birth_time_ns(path: str) -> int | None:
    """None on other systems, and where the C library or the file system does not tell."""
    if sys.platform != "linux" or find_spec("_ctypes") is None:
        return None
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)
    answer = ctypes.create_string_buffer(_STATX.size)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer) != 0:
        return None
    mask, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return seconds * 10**9 + nanoseconds if mask & _STATX_BTIME else None


def is_younger(folder: str, workspace: Workspace) -> bool:
    """Whether it was made after Cursor last used the workspace, and so is another folder."""
    born = birth_time_ns(folder)
    places = filter(None, (workspace.directory, workspace.database))
    try:
        # A copy or a restore can set the modification time back, but not this one.
        times = [place.stat().st_ctime_ns for place in places]
    except OSError:
        return False
    return born is not None and born > max(times, default=born)
