"""Opens, lists and names plain files on this machine, without getting in Cursor's way."""

import io
import json
import os
import stat
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path, WindowsPath
from typing import Self

from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Warnings
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json

SIDECARS = ("-wal", "-shm", "-journal")
"""The suffixes of the files that SQLite keeps beside a database."""

ListDirectory = Callable[[Path], list[Path]]
"""Returns the entries of a directory."""

_MAX_PLAIN_LENGTH = 240  # Windows's limit is 260, less room for a short name in a new directory
_EXTENDED_PREFIX = "\\\\?\\"
_EXTENDED_UNC_PREFIX = "\\\\?\\UNC\\"
_JUNCTION_REPARSE_TAG = 0xA0000003

_LITTER_NAMES = frozenset(
    {
        *(".ds_store", ".localized", "icon\r"),  # macOS
        *("desktop.ini", "thumbs.db"),  # Windows
        ".directory",  # KDE
        *(".dropbox", ".dropbox.attr", ".stfolder", ".stignore"),  # Dropbox and Syncthing
    }
)
_APPLE_DOUBLE_PREFIX = "._"  # a Mac puts such a file beside each file on a foreign disk


def extended(path: str) -> str:
    """Adds the prefix that lifts the length limit to an absolute, normalised Windows path."""
    if path.startswith(_EXTENDED_PREFIX):
        return path
    if path.startswith("\\\\"):
        return _EXTENDED_UNC_PREFIX + path[2:]
    return _EXTENDED_PREFIX + path


def without_long_path_prefix(path: str) -> str:
    """Removes the extended-length prefix from a Windows path, if it has one."""
    if path.startswith(_EXTENDED_UNC_PREFIX):
        return "\\\\" + path.removeprefix(_EXTENDED_UNC_PREFIX)
    return path.removeprefix(_EXTENDED_PREFIX)


class _LongPath(WindowsPath):
    """A Windows path that, if long, gains the extended-length prefix when passed to the system.

    It prints without the prefix. Paths derived from it behave the same.
    """

    def __fspath__(self) -> str:
        """Returns the path as text, with the prefix that Windows needs if it is long."""
        text = str(self)
        is_long = len(text) > _MAX_PLAIN_LENGTH and self.is_absolute()
        return extended(os.path.normpath(text)) if is_long else text

    def iterdir(self) -> Generator[Self]:
        """Yields a directory's entries. From Python 3.13 on, `Path.iterdir` drops the prefix."""
        for name in os.listdir(self):
            yield self / name


def native_path(path: str | os.PathLike[str]) -> Path:
    """Returns a `Path` that works at any length, also on Windows.

    Every path that leads into Cursor's data, a journal or an output is created here.
    """
    return _LongPath(without_long_path_prefix(os.fspath(path))) if os.name == "nt" else Path(path)


def absolute_path(typed: str | os.PathLike[str]) -> Path:
    """Makes a path that the user typed absolute, expanding `~` but not resolving symlinks."""
    return native_path(os.path.abspath(os.path.expanduser(typed)))


def real_path(path: str | os.PathLike[str]) -> Path:
    """Returns the absolute path with all symlinks resolved."""
    return native_path(os.path.realpath(path))


def for_tree(path: Path) -> str:
    """Returns a directory's path as text to which names of any length can be appended.

    Use it for a call such as `shutil.rmtree`, which joins names to the path as text.
    """
    return extended(os.path.abspath(path)) if os.name == "nt" else os.fspath(path)


def open_source(path: Path) -> io.FileIO:
    """Opens a regular file for reading, with no buffer.

    On Linux its access time is left unchanged, if we own it. On Windows other programs may still
    delete or rename it.
    """
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise UnreadableError(f"{path} is not a regular file. Move it aside.")
    return open(path, "rb", buffering=0, opener=_open_descriptor)


def open_text(path: Path, errors: str = "replace") -> io.TextIOWrapper:
    """Opens a text file as `open_source` does, in the Unicode encoding that it was saved in."""
    file = open_buffered(path)
    encoding = jsontext.encoding_of_file(file.peek(4)[:4])
    return io.TextIOWrapper(file, encoding, errors)


def open_buffered(path: Path) -> io.BufferedReader:
    """Opens a regular file as `open_source` does, but buffered, to read lines or exact amounts."""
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
        """Opens a file for reading so that other programs may still delete it.

        Python's own `open` does not allow that, and a commit may need to delete its journal.
        """
        handle = _kernel.CreateFileW(
            name, _GENERIC_READ, _SHARE_READ_WRITE_DELETE, None, _OPEN_EXISTING, 0, None
        )
        if handle == _INVALID_HANDLE:
            # Like `open`, report only the C library's error number, and not the Windows code.
            number = ctypes.WinError(ctypes.get_last_error()).errno or 0
            raise OSError(number, os.strerror(number), name)
        try:
            return msvcrt.open_osfhandle(handle, flags)
        except OSError as error:
            _kernel.CloseHandle(wintypes.HANDLE(handle))
            raise OSError(error.errno, error.strerror, name) from None

else:

    def _open_descriptor(name: str, flags: int) -> int:
        """Opens a file without updating its access time, where the system allows that."""
        with suppress(PermissionError):  # O_NOATIME is for the owner only
            return os.open(name, flags | getattr(os, "O_NOATIME", 0))
        return os.open(name, flags)


def read_small(path: Path) -> bytes:
    """Returns a file's bytes. Raises `UnreadableError` if it is too large or can't be read."""
    try:
        with open_source(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_VALUE_BYTES:
                raise UnreadableError(f"{path} is too large for a file of its kind. Move it aside.")
            return file.readall()
    except OSError as error:
        raise UnreadableError(explain_os_error(error, path)) from error


def read_json(path: Path) -> Json:
    """Parses a JSON file. Raises `UnreadableError` with the cause if that fails."""
    try:
        return json.loads(read_small(path), strict=False)
    except UnicodeError:
        raise UnreadableError(f"{path}: not UTF-8. Save it as UTF-8, or move it aside.") from None
    except (ValueError, RecursionError) as error:
        cause = jsontext.to_bad_json_error(error, is_empty=not path.stat().st_size)
        raise UnreadableError(f"{path}: {cause}. Correct it, or move it aside.") from None


def read_object(path: Path) -> dict[str, Json]:
    """Parses a JSON file that must hold an object. Raises `UnreadableError` otherwise."""
    value = read_json(path)
    if not isinstance(value, dict):
        raise UnreadableError(f"{path}: not a JSON object. Correct it, or move it aside.")
    return value


def walk(directory: Path, warnings: Warnings | None = None) -> Iterator[Path]:
    """Yields every entry under a directory, each directory before its content. Follows no link."""
    pending = list_directory(directory, warnings)[::-1]
    while pending:
        path = pending.pop()
        yield path
        if is_real_directory(path):
            pending += list_directory(path, warnings)[::-1]


def is_real_directory(path: Path) -> bool:
    """Returns True for a directory that is neither a symlink nor a Windows junction."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return (
        stat.S_ISDIR(status.st_mode)
        and getattr(status, "st_reparse_tag", 0) != _JUNCTION_REPARSE_TAG
    )


def is_plain_entry(path: Path) -> bool:
    """Returns True for a directory entry that is neither a symlink nor a Windows junction."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    is_junction = getattr(status, "st_reparse_tag", 0) == _JUNCTION_REPARSE_TAG
    return not (is_junction or stat.S_ISLNK(status.st_mode))


def files_in(directory: Path) -> list[str]:
    """Returns the relative path of every entry under a directory, except subdirectories."""
    files = (path for path in walk(directory) if not is_real_directory(path))
    return [path.relative_to(directory).as_posix() for path in files]


def is_within(path: Path, root: Path) -> bool:
    """Returns True if `path` is `root` or lies under it, once symlinks are resolved."""
    return real_path(path).is_relative_to(real_path(root))


def list_directory(path: Path, warnings: Warnings | None = None) -> list[Path]:
    """Returns a directory's entries, sorted, or an empty list if there is no such directory.

    Other errors are added to `warnings`, or raised if that is None.
    """
    try:
        return [path / name for name in sorted(os.listdir(path))]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        if os.path.isfile(path):  # Windows has more than one code for "not a directory"
            return []
        if warnings is None:
            raise
        warnings.add_unreadable(path, explain_os_error(error, path))
        return []


def may_exist(path: Path) -> bool:
    """Returns True if a path exists, or if we lack the permission to check.

    In the second case, the later read reports the real cause.
    """
    try:
        os.stat(path)
    except PermissionError:
        return True
    except (OSError, ValueError):
        return False
    return True


def parts_under(path: Path, directory: Path) -> tuple[str, ...]:
    """Returns the names that lead from `directory` down to `path`, or none if it is elsewhere."""
    depth = len(directory.parts)
    return path.parts[depth:] if path.parts[:depth] == directory.parts else ()


def sidecar(database: Path, suffix: str) -> Path:
    """Returns the path of a database's companion file with this suffix, such as `-wal`.

    Except on Windows, SQLite keeps these files beside the target of a symlinked database.
    """
    if os.name != "nt" and os.path.islink(database):
        database = real_path(database)
    return database.with_name(database.name + suffix)


def begins_with(file: Path, start: Path) -> bool:
    """Returns True if the content of `file` starts with the whole content of the file `start`.

    A transcript only grows, so a later version of one begins with each earlier version.
    """
    with open_buffered(file) as long_file, open_buffered(start) as short_file:
        while chunk := short_file.read(1 << 20):
            if long_file.read(len(chunk)) != chunk:
                return False
    return True


def is_desktop_litter(name: str) -> bool:
    """Returns True for the name of a file that a desktop or sync tool leaves, like `.DS_Store`."""
    return name.lower() in _LITTER_NAMES or name.startswith(_APPLE_DOUBLE_PREFIX)


def is_empty_but_for_litter(directory: Path) -> bool:
    """Returns True if a directory holds nothing but files like `.DS_Store` and `Thumbs.db`."""
    return all(map(is_desktop_litter, os.listdir(directory)))
