"""When a folder was made, where Linux records it."""

import os
import struct
import sys
from importlib.util import find_spec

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
