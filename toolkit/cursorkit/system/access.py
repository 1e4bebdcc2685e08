"""Works out which other users can access a file, from its mode and those of its directories."""

import os
import stat
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HAS_MODES = os.name == "posix"
"""False on Windows, which has access control lists instead of modes. We don't read those."""


@dataclass(frozen=True, slots=True)
class Access:
    """What a file's mode lets other users do."""

    audience: str
    """`group` or `everyone`."""
    writable: bool
    exposed: bool
    """False if a directory above keeps those users out."""


def mode_text(status: os.stat_result) -> str:
    """Formats a file's permission bits as four octal digits, such as `0644`."""
    return f"{stat.S_IMODE(status.st_mode):04o}"


def access_of(
    path: Path, status: os.stat_result, status_of: Callable[[Path], os.stat_result] = os.stat
) -> Access | None:
    """Returns what other users may do with the file at `path`, or None if it is private.

    `status_of` looks up the parent directories, and may cache its answers.
    """
    return access_from_status(status, [status_of(parent) for parent in path.resolve().parents])


def access_from_status(status: os.stat_result, above: list[os.stat_result]) -> Access | None:
    """Works out other users' access from the status of a file and of the directories above it.

    Returns None if the file's mode lets no other user read or write it.
    """

    def rights(entry: os.stat_result, group: int | None) -> int:
        """Returns the rwx bits for a user who owns nothing and belongs only to `group`."""
        mode = entry.st_mode >> 3 if entry.st_gid == group else entry.st_mode
        return mode & 0o7

    shared_groups = sorted(
        {entry.st_gid for entry in (status, *above) if _is_shared_group(entry.st_gid)}
    )
    accesses = [
        Access(
            "everyone" if group is None else "group",
            writable=bool(rights(status, group) & stat.S_IWOTH),
            exposed=all(rights(directory, group) & stat.S_IXOTH for directory in above),
        )
        for group in (None, *shared_groups)
        if rights(status, group) & (stat.S_IROTH | stat.S_IWOTH)
    ]
    return max(accesses, key=lambda access: access.exposed, default=None)


@cache
def _is_shared_group(group_id: int) -> bool:
    """Returns True unless a group is one user's personal group.

    Many Linux systems give each user a group of the same name, with nobody else in it.
    """
    if sys.platform == "win32":
        return False
    import grp
    import pwd

    try:
        group = grp.getgrgid(group_id)
        is_personal = pwd.getpwnam(group.gr_name).pw_gid == group_id
    except KeyError:
        return True
    other_members = set(group.gr_mem) - {group.gr_name}
    return not is_personal or bool(other_members)
