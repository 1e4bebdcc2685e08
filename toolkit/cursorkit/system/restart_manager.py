"""Asks Windows's Restart Manager who has files open. It is never asked to stop a program."""

import ctypes
import os
import sys
from collections.abc import Sequence
from ctypes import byref, c_uint32
from pathlib import Path
from typing import Any

from cursorkit.system.native import real_path

_SUCCESS = 0
_MORE_DATA = 234
_SESSION_KEY_LENGTH = 32
_MOST_TRIES = 5


class _ProcessInfo(ctypes.Structure):
    """Mirrors RM_PROCESS_INFO, of which only the pid is read."""

    _fields_ = (
        ("pid", c_uint32),
        ("started", c_uint32 * 2),
        ("application_name", ctypes.c_uint16 * 256),
        ("service_name", ctypes.c_uint16 * 64),
        ("application_type", c_uint32),
        ("status", c_uint32),
        ("terminal_session", c_uint32),
        ("is_restartable", c_uint32),
    )


def processes_using(files: Sequence[Path]) -> list[int]:
    """Returns the pids of the processes that have any of the files open.

    It returns none if Windows won't say. Windows itself still refuses to replace such a file.
    """
    try:
        library = _load_library()
    except OSError:
        return []
    session = c_uint32()
    key = ctypes.create_unicode_buffer(_SESSION_KEY_LENGTH + 1)
    if library.RmStartSession(byref(session), 0, key) != _SUCCESS:
        return []
    try:
        paths = [os.fspath(real_path(file)) for file in files]
        array = (ctypes.c_wchar_p * len(paths))(*paths)
        if library.RmRegisterResources(session, len(paths), array, 0, None, 0, None) != _SUCCESS:
            return []
        return _listed_pids(library, session)
    finally:
        library.RmEndSession(session)


def _load_library() -> Any:
    if sys.platform == "win32":
        return ctypes.WinDLL("rstrtmgr")
    raise OSError("Only Windows has a Restart Manager.")


def _listed_pids(library: Any, session: c_uint32) -> list[int]:
    """Asks again with more room for as long as the list outgrows the room that it was given."""
    needed, reboot_reasons = c_uint32(), c_uint32()
    for _ in range(_MOST_TRIES):
        processes = (_ProcessInfo * (needed.value + 1))()
        count = c_uint32(len(processes))
        result = library.RmGetList(
            session, byref(needed), byref(count), processes, byref(reboot_reasons)
        )
        if result == _SUCCESS:
            return [process.pid for process in processes[: count.value]]
        if result != _MORE_DATA:
            break
    return []
