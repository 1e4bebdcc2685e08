"""What this machine says about itself. Tests replace these to act as another system."""

import os
import sys
from pathlib import Path

from cursorkit.paths import ids
from cursorkit.paths.platform import Platform


def platform() -> Platform:
    return {"win32": Platform.WINDOWS, "darwin": Platform.MACOS}.get(sys.platform, Platform.LINUX)


def stat(path: str | Path) -> os.stat_result:
    return os.stat(path)


def folder_salt(path: str | Path) -> int:
    """The value that Cursor hashes with a folder's path. A rename on one volume keeps it."""
    status = stat(path)
    system = platform()
    if system is Platform.LINUX:
        return ids.inode_salt(status.st_ino)
    born = getattr(status, "st_birthtime_ns", None)
    if born is None and system is Platform.MACOS:
        born = round(getattr(status, "st_birthtime", 0) * 10**6) * 1000
    return ids.birth_time_salt(status.st_ctime_ns if born is None else born, system)


def working_directory() -> str | None:
    """As the shell spells it, symlinks kept, since that is the path an editor would be given."""
    try:
        spelled = os.environ.get("PWD", "")
        if os.path.isabs(spelled) and os.path.exists(spelled) and os.path.samefile(spelled, "."):
            return spelled
        return os.getcwd()
    except OSError:
        return None


def variable(name: str) -> Path | None:
    """An environment variable that names a path. A blank one counts as unset."""
    value = os.environ.get(name, "").strip()
    return Path(value) if value else None
