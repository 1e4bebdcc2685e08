"""Small helpers for reading plain files."""

import codecs
import os
from collections.abc import Callable
from pathlib import Path

from cursorkit import jsontext
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.jsontext import BadJsonError, Json
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Warnings

SIDECARS = ("-wal", "-shm", "-journal")
ListDirectory = Callable[[Path], list[Path]]
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # which starts like the next but one
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def text_encoding(head: bytes) -> str:
    """The encoding of a text file, from its first bytes."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if head[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if head[:1] == b"\0" else "utf-8"


def decode_text(data: bytes) -> str:
    """Text of a file however an editor saved it. A byte-order mark stays, as U+FEFF."""
    encoding = text_encoding(data)
    return data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "replace")


def encode_like(text: str, original: bytes) -> bytes:
    """The reverse of `decode_text`."""
    encoding = text_encoding(original)
    return jsontext.to_bytes(text) if encoding == "utf-8" else text.encode(encoding)


def read_small(path: Path) -> bytes:
    try:
        if not path.is_file() and path.exists():
            raise UnreadableError(f"{path} is not a regular file. Move it aside.")
        if path.stat().st_size > MAX_VALUE_BYTES:
            raise UnreadableError(f"{path} is too large for a file of its kind. Move it aside.")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(explain_os_error(error, path)) from error


def read_json(path: Path) -> Json:
    return _parse(read_small(path), path)


def _parse(data: bytes, path: Path) -> Json:
    try:
        return jsontext.parse_faithfully(decode_text(data))
    except BadJsonError as error:
        raise UnreadableError(f"{path}: {error}. Correct it, or move it aside.") from None


def read_object(path: Path) -> dict[str, Json]:
    """Stricter than `read_json`, for a file in which a wrong letter would name another folder."""
    data = read_small(path)
    value = _parse(data, path)
    try:
        data.decode(text_encoding(data))
    except UnicodeError:
        raise UnreadableError(f"{path}: not UTF-8. Save it as UTF-8, or move it aside.") from None
    if not isinstance(value, dict):
        raise UnreadableError(f"{path}: not a JSON object. Correct it, or move it aside.")
    return value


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


def files_in(directory: Path) -> list[str]:
    """Every file at any depth, by its relative path."""
    found = (Path(parent, name) for parent, _, names in os.walk(directory) for name in names)
    return sorted(path.relative_to(directory).as_posix() for path in found)


def may_exist(path: Path) -> bool:
    """True also when we may not look, so that the later read reports the real cause."""
    try:
        os.stat(path)
    except PermissionError:
        return True
    except (OSError, ValueError):
        return False
    return True


def is_within(path: Path, root: Path) -> bool:
    """Whether `path`, symlinks resolved, is `root` or lies under it."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def parts_under(path: Path, directory: Path) -> tuple[str, ...]:
    """The names that lead from `directory` down to `path`; none if it is elsewhere."""
    depth = len(directory.parts)
    return path.parts[depth:] if path.parts[:depth] == directory.parts else ()


def sidecar(database: Path, suffix: str) -> Path:
    """Except on Windows, SQLite keeps these beside the file that a symlink leads to."""
    if os.name != "nt" and os.path.islink(database):
        database = Path(os.path.realpath(database))
    return database.with_name(database.name + suffix)
