"""Computes the names that Cursor derives from a path: workspace ids, slugs and hashes.

The id of a local folder also depends on a salt: its inode on Linux, and its creation time on macOS
and Windows.
"""

import hashlib
import math
import re
import struct
from decimal import Decimal

from cursorkit.paths.location import Location, Platform


def _md5(text: str) -> str:
    """Returns the MD5 hash of a text in hex, as Cursor computes it for a workspace id."""
    return hashlib.md5(text.encode("utf-8", "replace"), usedforsecurity=False).hexdigest()


def inode_salt(inode: int) -> int:
    """Returns an inode number as JavaScript prints it, which loses precision above 2**53."""
    return inode if inode <= 2**53 else int(Decimal(repr(float(inode))))


def birth_time_salt(nanoseconds: int, platform: Platform) -> int:
    """Converts a creation time to milliseconds: rounded half up on macOS, floored on Windows."""
    seconds, extra_nanoseconds = divmod(nanoseconds, 10**9)
    milliseconds = seconds * 1000 + extra_nanoseconds / 1e6
    is_rounded = platform is Platform.MACOS
    return rounded_milliseconds(milliseconds) if is_rounded else math.floor(milliseconds)


def rounded_milliseconds(milliseconds: float) -> int:
    """Rounds milliseconds half up, as JavaScript's `Math.round` does."""
    return math.floor(milliseconds + 0.5)


def folder_id(location: Location, platform: Platform, salt: int = 0) -> str:
    """Returns the workspace id that Cursor gives an opened folder. A remote one takes no salt."""
    if location.is_remote:
        return _md5(location.uri())
    text = location.fs_path(platform)
    if salt:
        text += str(salt)
    return _md5(text)


def workspace_file_id(location: Location, platform: Platform) -> str:
    """Returns the workspace id that Cursor gives an opened `.code-workspace` file."""
    text = location.uri() if location.is_remote else location.fs_path(platform)
    return _md5(text if platform is Platform.LINUX else text.lower())


def salts_to_try(salt: int, platform: Platform) -> tuple[int, ...]:
    """Returns the salts that Cursor may have used for a folder whose salt we read as `salt`.

    A creation time may have been rounded the other way when Cursor read it.
    """
    return (salt,) if platform is Platform.LINUX else (salt, salt - 1, salt + 1)


def project_slugs(location: Location) -> list[str]:
    """Returns the possible names of a project's folder in `.cursor/projects`.

    The name that Cursor itself derives comes first.
    """
    path = location.path if location.is_remote else f"{location.authority}/{location.path}"
    slugs = [
        re.sub(f"[^A-Za-z0-9{kept_punctuation}]+", "-", path).strip("-")
        for kept_punctuation in ("", "_", ".", "_.")
    ]
    if location.has_drive:
        slugs += [slug[0].upper() + slug[1:] for slug in slugs]
    return [slug for slug in dict.fromkeys(slugs) if slug.strip(".")]


def cli_chat_hashes(location: Location, platform: Platform) -> list[str]:
    """Returns the possible names of a project's folder in the Cursor CLI's `chats` directory.

    A Windows path gives two, because the case of its drive letter is not known.
    """
    path = location.fs_path(platform)
    if location.has_drive:
        return [_md5(path[0].upper() + path[1:]), _md5(path)]
    return [_md5(path)]


def backup_hash(location: Location, platform: Platform) -> str:
    """Returns the name of the directory under `Backups` that holds a folder's unsaved editors."""
    if location.is_remote:
        return _md5(location.uri().lower())
    return workspace_file_id(location, platform)


def history_hash(uri: str) -> str:
    """Returns the name of the directory under `User/History` that holds a file's versions."""
    value = 149417
    for (code_unit,) in struct.iter_unpack("<H", uri.encode("utf-16-le", "surrogatepass")):
        value = (value * 31 + code_unit) & 0xFFFFFFFF
    signed = value - 2**32 if value >= 2**31 else value
    return format(signed, "x")
