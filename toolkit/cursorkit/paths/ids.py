"""The names that Cursor derives from a path: workspace ids, slugs and hashes."""

import hashlib
import math
import re
import struct
from decimal import Decimal

from cursorkit.paths.location import Location, Platform


def _md5(text: str) -> str:
    return hashlib.md5(text.encode("utf-8", "replace"), usedforsecurity=False).hexdigest()


def inode_salt(inode: int) -> int:
    """The inode as JavaScript prints it, which loses precision above 2**53."""
    return inode if inode <= 2**53 else int(Decimal(repr(float(inode))))


def birth_time_salt(nanoseconds: int, platform: Platform) -> int:
    """Milliseconds: rounded half up on macOS, floored on Windows."""
    seconds, rest = divmod(nanoseconds, 10**9)
    milliseconds = seconds * 1000 + rest / 1e6
    is_rounded = platform is Platform.MACOS
    return rounded_milliseconds(milliseconds) if is_rounded else math.floor(milliseconds)


def rounded_milliseconds(milliseconds: float) -> int:
    return math.floor(milliseconds + 0.5)


def folder_id(location: Location, platform: Platform, salt: int = 0) -> str:
    """The id of an opened folder. A remote one takes no salt."""
    if location.is_remote:
        return _md5(location.uri())
    return _md5(location.fs_path(platform) + (str(salt) if salt else ""))


def workspace_file_id(location: Location, platform: Platform) -> str:
    """The id of an opened `.code-workspace` file."""
    text = location.uri() if location.is_remote else location.fs_path(platform)
    return _md5(text if platform is Platform.LINUX else text.lower())


def salts_to_try(salt: int, platform: Platform) -> tuple[int, ...]:
    """A birth time may have been rounded the other way when Cursor read it."""
    return (salt,) if platform is Platform.LINUX else (salt, salt - 1, salt + 1)


def project_slugs(location: Location) -> list[str]:
    """Names that the folder under `.cursor/projects` may have. Cursor's own comes first."""
    path = location.path if location.is_remote else f"{location.authority}/{location.path}"
    slugs = [re.sub(f"[^A-Za-z0-9{kept}]+", "-", path).strip("-") for kept in ("", "_", ".", "_.")]
    if location.has_drive:
        slugs += [slug[0].upper() + slug[1:] for slug in slugs]
    return [slug for slug in dict.fromkeys(slugs) if slug.strip(".")]


def cli_chat_hashes(location: Location, platform: Platform) -> list[str]:
    """Names that the folder under `chats` may have. The drive letter's case is not known."""
    path = location.fs_path(platform)
    return [_md5(path[0].upper() + path[1:]), _md5(path)] if location.has_drive else [_md5(path)]


def backup_hash(location: Location, platform: Platform) -> str:
    """The name of a folder's directory of unsaved editors, under `Backups`."""
    if location.is_remote:
        return _md5(location.uri().lower())
    return workspace_file_id(location, platform)


def history_hash(uri: str) -> str:
    """The name of a file's directory under `User/History`."""
    value = 149417
    for (unit,) in struct.iter_unpack("<H", uri.encode("utf-16-le", "surrogatepass")):
        value = (value * 31 + unit) & 0xFFFFFFFF
    return format(value - 2**32 if value >= 2**31 else value, "x")
