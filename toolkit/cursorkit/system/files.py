"""Small helpers for reading plain files."""

import json
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Warnings
from cursorkit.system.native import real_path
from cursorkit.system.opening import open_buffered, open_source
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json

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
