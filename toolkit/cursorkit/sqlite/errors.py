"""Says what SQLite's errors mean."""

from pathlib import Path

import apsw

from cursorkit.errors import CursorkitError, CursorRunningError, UnreadableError


def explain(error: apsw.Error, path: Path) -> CursorkitError:
    """Turn an SQLite error into one that names the file, the cause and the next step."""
    if isinstance(error, apsw.BusyError | apsw.LockedError):
        return CursorRunningError(
            f"{path} is locked: Cursor or another program has it open. Close that program and "
            "run the command again."
        )
    if isinstance(error, apsw.FullError):
        return CursorkitError(f"{path}: the disk is full. Free some space and run it again.")
    if isinstance(error, apsw.NotADBError):
        cause = "is not an SQLite database, or its header is ruined"
    elif isinstance(error, apsw.CorruptError):
        cause = "is damaged or truncated"
    else:
        return UnreadableError(
            f"{path}: {error}. Check the file's permissions and the disk's free space."
        )
    return UnreadableError(f"{path} {cause}. `cursorkit recover` salvages the rows that are left.")
