"""Finds the files whose modes let other users of the machine at the data."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.chats.stored_texts import chat_files
from cursorkit.commands.audit.model import LooseMode
from cursorkit.sources.layout import backup_files
from cursorkit.system.files import sidecar

CAN_CHECK = os.name == "posix"
"""Windows has access lists where others have modes, and we don't read those."""


def loose_modes(profile: Profile, credential_files: Iterable[Path]) -> list[LooseMode]:
    found: dict[object, LooseMode] = {}
    status_of = cache(os.stat)
    for what, path in _files(profile, credential_files) if CAN_CHECK else ():
        with suppress(OSError):
            above = [status_of(parent) for parent in path.resolve().parents]
            if loose := judge(what, path, os.stat(path), above):
                group = (what, loose.mode, loose.audience, loose.exposed)
                found.setdefault(group, loose).files += 1
    return sorted(found.values(), key=lambda each: not each.exposed)


def _files(profile: Profile, credential_files: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    for file in profile.catalog.databases:
        for path in (file.path, sidecar(file.path, "-wal")):
            yield f"{file.role.value} database", path
    if profile.layout.user_directory and profile.layout.global_database:
        for path in backup_files(profile.layout.global_database):
            yield "spare database", path
    for path in credential_files:
        yield "credential file", path
    for path, chat_id in chat_files(profile):
        yield "transcript" if chat_id else "tool output", path


def judge(
    what: str, path: Path, status: os.stat_result, above: list[os.stat_result]
) -> LooseMode | None:
    def rights(of: os.stat_result, group: int | None) -> int:
        """Those of a user who owns nothing and is in that group alone."""
        return (of.st_mode >> 3 if of.st_gid == group else of.st_mode) & 0o7

    shared = sorted({each.st_gid for each in (status, *above) if _is_shared(each.st_gid)})
    found = [
        LooseMode(
            what,
            f"{stat.S_IMODE(status.st_mode):04o}",
            "everyone" if group is None else "group",
            writable=bool(rights(status, group) & stat.S_IWOTH),
            exposed=all(rights(directory, group) & stat.S_IXOTH for directory in above),
            path=path,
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
