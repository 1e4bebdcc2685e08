"""Asks this machine about itself. Tests replace these functions to act as another system."""

import os
import re
import struct
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from cursorkit.paths import ids
from cursorkit.paths.location import Platform
from cursorkit.system.files import absolute_path, native_path

_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX = struct.Struct("=I76xqI164x")  # stx_mask and stx_btime, as in statx(2)


def platform() -> Platform:
    """Returns this machine's operating system. Anything but Windows and macOS counts as Linux."""
    return {"win32": Platform.WINDOWS, "darwin": Platform.MACOS}.get(sys.platform, Platform.LINUX)


def state_directory() -> Path:
    """Returns the directory in which cursorkit keeps what outlasts a run, for this user."""
    state = path_from_environment("CURSORKIT_STATE_DIR")
    if state is None:
        import platformdirs

        state = platformdirs.user_state_path("cursorkit", appauthor=False)
    return absolute_path(state)


def python_program() -> str:
    """Returns the path of this Python, for starting another process.

    In the terminal of Cursor's AppImage, `sys.executable` can name the editor instead.
    """
    if not re.search(r"(?i)^cursor(?!kit)|\.appimage$", os.path.basename(sys.executable)):
        return sys.executable
    versioned = f"python{sys.version_info.major}.{sys.version_info.minor}"
    installed = (os.path.join(sys.prefix, "bin", name) for name in (versioned, "python3", "python"))
    return next(filter(os.path.exists, installed), os.path.realpath("/proc/self/exe"))


def stat(path: str | Path) -> os.stat_result:
    """Returns `os.stat` of a path. Tests replace it to imitate another system's timestamps."""
    return os.stat(path)


def folder_salt(path: str | Path) -> int:
    """Returns the number that Cursor hashes with a folder's path to make its workspace id.

    That is the inode on Linux, and the creation time elsewhere. A rename on one volume keeps it.
    """
    status = stat(path)
    system = platform()
    if system is Platform.LINUX:
        return ids.inode_salt(status.st_ino)
    birth_ns = getattr(status, "st_birthtime_ns", None)
    if birth_ns is None and system is Platform.MACOS:
        return ids.rounded_milliseconds(getattr(status, "st_birthtime", 0) * 1000)
    return ids.birth_time_salt(status.st_ctime_ns if birth_ns is None else birth_ns, system)


def working_directory() -> str | None:
    """Returns the working directory with symlinks resolved, as `cursor .` resolves it.

    Returns None if it can't be determined.
    """
    try:
        return os.getcwd()
    except OSError:
        return None


def shell_directory() -> str | None:
    """Returns the working directory as the shell spells it, with symlinks kept."""
    shell_path = os.environ.get("PWD", "")
    with suppress(OSError):
        if os.path.isabs(shell_path) and os.path.samefile(shell_path, "."):
            return shell_path
    return working_directory()


def private_mode() -> int:
    """Returns the mode with which to create a private directory.

    On Windows it is not 0o700, which from an elevated shell would lock out the same user's other
    programs.
    """
    return 0o777 if platform() is Platform.WINDOWS else 0o700


def is_redirected(path: Path) -> bool:
    """Returns True if the Microsoft Store's Python would divert this path to its private cache."""
    is_packaged = "\\windowsapps\\pythonsoftwarefoundation." in sys.base_prefix.lower()
    return is_packaged and "appdata" in map(str.lower, path.parts)


def file_system(path: Path) -> str | None:
    """Returns the type of the file system that holds a path. None if unknown or not on Linux."""
    if sys.platform != "linux":
        return None
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        device = os.stat(path).st_dev
        # The third field of a line is the device, and the type is the first field after " - ".
        for line in mounts:
            if line.split()[2] == b"%d:%d" % (os.major(device), os.minor(device)):
                return line.partition(b" - ")[2].split()[0].decode()
    return None


def path_from_environment(name: str) -> Path | None:
    """Returns the path in an environment variable, or None if the variable is unset or blank."""
    value = os.environ.get(name, "").strip()
    return native_path(value) if value else None


def birth_time_ns(path: str) -> int | None:
    """Returns a file's creation time on Linux, in nanoseconds.

    Returns None on other systems, and where the C library or the file system does not report it.
    """
    if sys.platform != "linux" or find_spec("_ctypes") is None:
        return None
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)
    buffer = ctypes.create_string_buffer(_STATX.size)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer) != 0:
        return None
    mask, seconds, nanoseconds = _STATX.unpack(buffer.raw)
    return seconds * 10**9 + nanoseconds if mask & _STATX_BTIME else None
