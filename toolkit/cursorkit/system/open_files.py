"""Asks the operating system which processes have certain files open."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_uint32
from pathlib import Path
from typing import Any, NamedTuple

from cursorkit.system.files import real_path

IsWanted = Callable[[int], bool]
"""Returns True for the pid of a process that the caller cares about."""

# For the Windows Restart Manager.
_SUCCESS = 0
_MORE_DATA = 234
_SESSION_KEY_LENGTH = 32
_MAX_TRIES = 5


class _ProcessInfo(ctypes.Structure):
    """Mirrors the Windows structure RM_PROCESS_INFO, of which only the pid is read."""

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
    """Asks the Windows Restart Manager for the pids that have any of the files open.

    Returns an empty list if Windows won't say. Windows itself still refuses to replace such a file.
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
    """Loads the Restart Manager's DLL. Raises `OSError` on systems other than Windows."""
    if sys.platform == "win32":
        return ctypes.WinDLL("rstrtmgr")
    raise OSError("Only Windows has a Restart Manager.")


def _listed_pids(library: Any, session: c_uint32) -> list[int]:
    """Returns the pids that a Restart Manager session lists, enlarging the buffer as needed."""
    needed, reboot_reasons = c_uint32(), c_uint32()
    for _ in range(_MAX_TRIES):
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


class Holding(NamedTuple):
    """Records that one process has one file open."""

    file: Path
    pid: int


class _OpenFile(NamedTuple):
    """One entry in the system's list of open files."""

    pid: int
    path: str
    """The path as that process sees it, which in a sandbox may differ from ours."""
    reachable_path: str
    """A path by which this process reaches the same file."""


def find_holdings(files: Sequence[Path], is_wanted: IsWanted) -> Iterator[Holding]:
    """Yields a `Holding` for each wanted process that has one of the files open."""
    if sys.platform == "win32":
        existing_files = list(filter(os.path.isfile, files))
        return _by_halving(existing_files, processes_using, is_wanted)
    else:  # noqa: RET505 (mypy follows only this form)
        listing = _open_files_from_proc() if sys.platform == "linux" else _open_files_from_psutil()
        return _by_matching(files, listing, is_wanted)


def _by_halving(
    files: Sequence[Path], ask: Callable[[Sequence[Path]], list[int]], is_wanted: IsWanted
) -> Iterator[Holding]:
    """Finds which process has which file open, by bisecting the list of files.

    That is needed because `ask` says only which processes have any of several files open.
    """
    if not files:
        return
    pids = list(filter(is_wanted, ask(files)))
    if len(files) == 1:
        yield from (Holding(files[0], pid) for pid in pids)
    elif pids:
        middle = len(files) // 2
        yield from _by_halving(files[:middle], ask, is_wanted)
        yield from _by_halving(files[middle:], ask, is_wanted)


def _by_matching(
    files: Sequence[Path], listing: Iterable[_OpenFile], is_wanted: IsWanted
) -> Iterator[Holding]:
    """Finds which process has which file open, by matching `files` against all open files.

    It compares inodes, so that symlinks and bind mounts make no difference. An open file with
    another name is never touched: it may be on a network share that does not answer.
    """
    names = set(map(_real_name, files))
    pids_by_inode: dict[tuple[int, int], list[int]] = {}
    for open_file in listing:
        if os.path.basename(open_file.path) not in names:
            continue
        if inode := _inode(open_file.reachable_path):
            pids_by_inode.setdefault(inode, []).append(open_file.pid)
    if not pids_by_inode:
        return
    for file in files:
        if inode := _inode(file):
            pids = filter(is_wanted, pids_by_inode.get(inode, ()))
            yield from (Holding(file, pid) for pid in pids)


def _real_name(file: Path) -> str:
    """Returns a file's name, or the name of its target if it is a symlink."""
    return os.path.basename(os.path.realpath(file)) if os.path.islink(file) else file.name


def _inode(path: str | Path) -> tuple[int, int] | None:
    """Returns a file's device and inode numbers, or None if they can't be read."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _open_files_from_proc() -> Iterator[_OpenFile]:
    """Yields the open files of all visible processes on Linux, from the links in `/proc`.

    psutil is not used, because it would also look at each file and its flags.
    """
    for pid in filter(str.isdigit, _names_in("/proc")):
        for descriptor in _names_in(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{descriptor}"
            try:
                path = os.readlink(link)
            except OSError:  # it was closed meanwhile
                continue
            yield _OpenFile(int(pid), path, link)


def _names_in(directory: str) -> list[str]:
    """Lists a directory in `/proc`. It is empty if its process has ended or is another user's."""
    try:
        return os.listdir(directory)
    except OSError:
        return []


def _open_files_from_psutil() -> Iterator[_OpenFile]:
    """Yields the open files of all processes that psutil may inspect."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                yield _OpenFile(process.pid, file.path, file.path)
