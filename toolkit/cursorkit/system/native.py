"""Paths on this machine. Windows needs a long one in its `\\\\?\\` form, and people do not."""

import os
from pathlib import Path, WindowsPath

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
