"""Opens Cursor's files for reading without getting in Cursor's way."""

import io
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from cursorkit.errors import UnreadableError


def open_source(path: Path) -> io.FileIO:
    """Opens a regular file for reading, with no buffer.

    On Linux its access time stays, if we own it. On Windows others may still delete or rename it.
    """
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise UnreadableError(f"{path} is not a regular file. Move it aside.")
    return open(path, "rb", buffering=0, opener=_open_descriptor)


def open_buffered(path: Path) -> io.BufferedReader:
    """Opens a file as `open_source` does, for reading by lines or in exact amounts."""
    return io.BufferedReader(open_source(path))


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _GENERIC_READ = 0x80000000
    _SHARE_READ_WRITE_DELETE = 0x1 | 0x2 | 0x4
    _OPEN_EXISTING = 3
    _INVALID_HANDLE = wintypes.HANDLE(-1).value

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = wintypes.HANDLE
    _kernel.CreateFileW.argtypes = (
        wintypes.LPCWSTR,  # name
        wintypes.DWORD,  # access
        wintypes.DWORD,  # sharing
        wintypes.LPVOID,  # security
        wintypes.DWORD,  # whether to create
        wintypes.DWORD,  # attributes
        wintypes.HANDLE,  # template
    )

    def _open_descriptor(name: str, flags: int) -> int:
        """Allows deletion, as Python's own `open` does not. A commit may delete its journal."""
        handle = _kernel.CreateFileW(
            name, _GENERIC_READ, _SHARE_READ_WRITE_DELETE, None, _OPEN_EXISTING, 0, None
        )
        if handle == _INVALID_HANDLE:
            # `open` too gives only the C library's number for the error, and not Windows's.
            number = ctypes.WinError(ctypes.get_last_error()).errno or 0
            raise OSError(number, os.strerror(number), name)
        try:
            return msvcrt.open_osfhandle(handle, flags)
        except OSError as error:
            _kernel.CloseHandle(wintypes.HANDLE(handle))
            raise OSError(error.errno, error.strerror, name) from None

else:

    def _open_descriptor(name: str, flags: int) -> int:
        with suppress(PermissionError):  # O_NOATIME is for the owner only
            return os.open(name, flags | getattr(os, "O_NOATIME", 0))
        return os.open(name, flags)
