"""Asks this machine about itself. Tests replace these functions to act as another system."""

import os
import struct
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from cursorkit.paths import ids
from cursorkit.paths.location import Platform
from cursorkit.system.files import native_path


def platform() -> Platform:
    return {"win32": Platform.WINDOWS, "darwin": Platform.MACOS}.get(sys.platform, Platform.LINUX)


def stat(path: str | Path) -> os.stat_result:
    return os.stat(path)


def folder_salt(path: str | Path) -> int:
    """The value that Cursor hashes with a folder's path. A rename on one volume keeps it."""
    status = stat(path)
    system = platform()
    if system is Platform.LINUX:
        return ids.inode_salt(status.st_ino)
    born = getattr(status, "st_birthtime_ns", None)
    if born is None and system is Platform.MACOS:
        return ids.rounded_milliseconds(getattr(status, "st_birthtime", 0) * 1000)
    return ids.birth_time_salt(status.st_ctime_ns if born is None else born, system)


def working_directory() -> str | None:
    """Symlinks resolved, as the editor resolves `cursor .`."""
    try:
        return os.getcwd()
    except OSError:
        return None


def shell_directory() -> str | None:
    """The working directory as the shell spells it, symlinks kept."""
    spelled = os.environ.get("PWD", "")
    with suppress(OSError):
        if os.path.isabs(spelled) and os.path.samefile(spelled, "."):
            return spelled
    return working_directory()


def private_mode() -> int:
    """For a new directory. On Windows, 0o700 from an elevated shell locks the user's others out."""
    return 0o777 if platform() is Platform.WINDOWS else 0o700


def is_redirected(path: Path) -> bool:
    """Whether a file made here would land in the private cache of Microsoft Store's Python."""
    is_packaged = "\\windowsapps\\pythonsoftwarefoundation." in sys.base_prefix.lower()
    return is_packaged and "appdata" in map(str.lower, path.parts)


def file_system(path: Path) -> str | None:
    """The type of the file system that holds a path, on Linux."""
    if sys.platform != "linux":
        return None
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        device = os.stat(path).st_dev
        for line in mounts:
            if line.split()[2] == b"%d:%d" % (os.major(device), os.minor(device)):
                return line.partition(b" - ")[2].split()[0].decode()
    return None


def variable(name: str) -> Path | None:
    """An environment variable that names a path. A blank one counts as unset."""
    value = os.environ.get(name, "").strip()
    return native_path(value) if value else None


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
