"""Opens, lists and names plain files on this machine, without getting in Cursor's way."""

import io
import json
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, WindowsPath

from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Warnings
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json

_LONGEST_PLAIN = 240  # the limit is 260, less room for a short name in a new directory
_EXTENDED, _EXTENDED_SHARE = "\\\\?\\", "\\\\?\\UNC\\"


def extended(path: str) -> str:
    """The form of a full, normalised Windows path to which no limit on length applies."""
    if path.startswith(_EXTENDED):
        return path
    return _EXTENDED_SHARE + path[2:] if path.startswith("\\\\") else _EXTENDED + path


def plain(path: str) -> str:
    if path.startswith(_EXTENDED_SHARE):
        return "\\\\" + path.removeprefix(_EXTENDED_SHARE)
    return path.removeprefix(_EXTENDED)


class _LongPath(WindowsPath):
    """Prints as usual, and is extended where it is handed to the system. So are its children."""

    def __fspath__(self) -> str:
        text = str(self)
        is_long = len(text) > _LONGEST_PLAIN and self.is_absolute()
        return extended(os.path.normpath(text)) if is_long else text


def native_path(path: str | os.PathLike[str]) -> Path:
    """Every path that leads into Cursor's data, a journal or an output starts here."""
    return _LongPath(plain(os.fspath(path))) if os.name == "nt" else Path(path)


def absolute_path(typed: str | os.PathLike[str]) -> Path:
    return native_path(os.path.abspath(os.path.expanduser(typed)))


def real_path(path: str | os.PathLike[str]) -> Path:
    return native_path(os.path.realpath(path))


def for_tree(path: Path) -> str:
    """For a call such as `shutil.rmtree`, which joins names to the path as text."""
    return extended(os.path.abspath(path)) if os.name == "nt" else os.fspath(path)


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


SIDECARS = ("-wal", "-shm", "-journal")
_JUNCTION = 0xA0000003
ListDirectory = Callable[[Path], list[Path]]


def read_small(path: Path) -> bytes:
    try:
        with open_source(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_VALUE_BYTES:
                raise UnreadableError(f"{path} is too large for a file of its kind. Move it aside.")
            return file.readall()
    except OSError as error:
        raise UnreadableError(explain_os_error(error, path)) from error


def read_json(path: Path) -> Json:
    try:
        return json.loads(read_small(path), strict=False)
    except UnicodeError:
        raise UnreadableError(f"{path}: not UTF-8. Save it as UTF-8, or move it aside.") from None
    except (ValueError, RecursionError) as error:
        cause = jsontext.explain(error, is_empty=not path.stat().st_size)
        raise UnreadableError(f"{path}: {cause}. Correct it, or move it aside.") from None


def read_object(path: Path) -> dict[str, Json]:
    value = read_json(path)
    if not isinstance(value, dict):
        raise UnreadableError(f"{path}: not a JSON object. Correct it, or move it aside.")
    return value


def walk(directory: Path, warnings: Warnings | None = None) -> Iterator[Path]:
    """Every entry at any depth, each directory before its content. No link is followed."""
    pending = list_directory(directory, warnings)[::-1]
    while pending:
        yield (path := pending.pop())
        if is_real_directory(path):
            pending += list_directory(path, warnings)[::-1]


def is_real_directory(path: Path) -> bool:
    """Neither a symlink nor one of Windows's junctions."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and getattr(status, "st_reparse_tag", 0) != _JUNCTION


def files_in(directory: Path) -> list[str]:
    """All that is no directory, at any depth, by its relative path."""
    found = (path for path in walk(directory) if not is_real_directory(path))
    return [path.relative_to(directory).as_posix() for path in found]


def is_within(path: Path, root: Path) -> bool:
    """Whether `path`, symlinks resolved, is `root` or lies under it."""
    return real_path(path).is_relative_to(real_path(root))


def list_directory(path: Path, warnings: Warnings | None = None) -> list[Path]:
    """Sorted entries; none if the directory is absent. Other trouble goes to `warnings`."""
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
    """True also when we may not look, so that the later read reports the real cause."""
    try:
        os.stat(path)
    except PermissionError:
        return True
    except (OSError, ValueError):
        return False
    return True


def parts_under(path: Path, directory: Path) -> tuple[str, ...]:
    """The names that lead from `directory` down to `path`; none if it is elsewhere."""
    depth = len(directory.parts)
    return path.parts[depth:] if path.parts[:depth] == directory.parts else ()


def sidecar(database: Path, suffix: str) -> Path:
    """Except on Windows, SQLite keeps these beside the file that a symlink leads to."""
    if os.name != "nt" and os.path.islink(database):
        database = real_path(database)
    return database.with_name(database.name + suffix)


def begins_with(file: Path, start: Path) -> bool:
    """A transcript only grows, so the longer of two such files has all of the other."""
    with open_buffered(file) as whole, open_buffered(start) as part:
        while chunk := part.read(1 << 20):
            if whole.read(len(chunk)) != chunk:
                return False
    return True


_NAMES = frozenset(
    {
        *(".ds_store", ".localized", "icon\r"),  # macOS
        *("desktop.ini", "thumbs.db"),  # Windows
        ".directory",  # KDE
        *(".dropbox", ".dropbox.attr", ".stfolder", ".stignore"),
    }
)
_APPLE_DOUBLE = "._"  # a Mac puts one beside each file on a foreign disk


def is_litter(name: str) -> bool:
    return name.lower() in _NAMES or name.startswith(_APPLE_DOUBLE)


def is_empty_but_for_litter(directory: Path) -> bool:
    return all(map(is_litter, os.listdir(directory)))
