"""Lifts Windows's limit of 260 characters on a path, for this process."""

import sys

_FIRST_BUILD = 15063  # Windows 10, version 1703
_FLAGS_OFFSET = 3  # in the process environment block
_IS_LONG_PATH_AWARE = 0x80


def allow_long_paths() -> None:
    """Cursor writes past the limit, and under it such a file would seem not to exist.

    This sets the flag that the LongPathsEnabled policy would, as the runtime of every Go program
    does. The alternative, a prefix on each path, would show in messages, journals and ids.
    """
    if sys.platform == "win32" and sys.getwindowsversion().build >= _FIRST_BUILD:
        import ctypes

        find_block = ctypes.WinDLL("ntdll").RtlGetCurrentPeb
        find_block.restype = ctypes.c_void_p
        ctypes.c_ubyte.from_address(find_block() + _FLAGS_OFFSET).value |= _IS_LONG_PATH_AWARE
