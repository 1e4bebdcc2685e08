"""Who else on this machine can read a file, by its mode and those of the directories above."""

import os
import stat
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HAS_MODES = os.name == "posix"
"""Windows has access lists where others have modes, and we don't read those."""


@dataclass(frozen=True, slots=True)
class Access:
    """What a file's mode lets other users do."""

    audience: str
    """`group` or `everyone`."""
    writable: bool
    exposed: bool
    """False if a directory above keeps those users out."""


def mode_text(status: os.stat_result) -> str:
    return f"{stat.S_IMODE(status.st_mode):04o}"


def access_of(
    path: Path, status: os.stat_result, status_of: Callable[[Path], os.stat_result] = os.stat
) -> Access | None:
    """None if it is private. `status_of` may remember directories."""
    return judge(status, [status_of(parent) for parent in path.resolve().parents])


def judge(status: os.stat_result, above: list[os.stat_result]) -> Access | None:
    def rights(of: os.stat_result, group: int | None) -> int:
        """Those of a user who owns nothing and is in that group alone."""
        return (of.st_mode >> 3 if of.st_gid == group else of.st_mode) & 0o7

    shared = sorted({each.st_gid for each in (status, *above) if _is_shared(each.st_gid)})
    found = [
        Access(
            "everyone" if group is None else "group",
            writable=bool(rights(status, group) & stat.S_IWOTH),
            exposed=all(rights(directory, group) & stat.S_IXOTH for directory in above),
        )
        for group in (None, *shared)
        if rights(status, group) & (stat.S_IROTH | stat.S_IWOTH)
    ]
    return max(found, key=lambda each: each.exposed, default=None)


@cache
def _is_shared(group_id: int) -> bool:
    """Many Linux systems give each user a group of the same name, with nobody else in it."""
    if sys.platform == "win32":
        return False
    import grp
    import pwd

    try:
        group = grp.getgrgid(group_id)
        is_personal = pwd.getpwnam(group.gr_name).pw_gid == group_id
    except KeyError:
        return True
    return not is_personal or bool(set(group.gr_mem) - {group.gr_name})
