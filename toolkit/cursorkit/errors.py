"""Defines every error that cursorkit raises on purpose.

A message gives the cause and the next step. An error's `kind` names it in JSON output, and decides
the exit code.
"""

import errno

_NEXT_STEPS = {
    errno.ENOSPC: "Free some disk space and run the command again.",
    errno.EDQUOT: "Free some disk space and run the command again.",
    errno.EACCES: "Run as a user who has access to it, or fix its permissions.",
    errno.EPERM: "Run as a user who has access to it, or fix its permissions.",
    errno.EROFS: "Work on a writable copy.",
}
# Keyed by Windows error code, since Python reports all three as EACCES. 5 (access denied) also
# occurs on a folder while a file in it is open. 32 and 33 are sharing and lock violations.
_NEXT_STEPS_ON_WINDOWS = {
    5: "Close the program that has it, or a file in it, open; if none has, check its permissions.",
    **dict.fromkeys((32, 33), "Close the program that has it open, and run the command again."),
}


class CursorkitError(Exception):
    """Serves as the base class of all expected failures."""

    kind = "failure"


class UsageError(CursorkitError):
    """Raised when the arguments are invalid, whatever the data holds."""

    kind = "usage"


class DataNotFoundError(CursorkitError):
    """Raised when there is no Cursor data in the places that were searched."""

    kind = "no-data"


class UnreadableError(CursorkitError):
    """Raised when a whole database or file can't be read."""

    kind = "unreadable"


class BusyError(UnreadableError):
    """Raised when a database kept changing while it was copied. That is no sign of damage."""


class DataChangedError(CursorkitError):
    """Raised when Cursor changed a needed page of a database that was not copied whole."""


class CursorRunningError(CursorkitError):
    """Raised when Cursor, or another program, has the data open."""

    kind = "cursor-running"


class StalePlanError(CursorkitError):
    """Raised when the data has changed since the plan was made."""

    kind = "stale-plan"


class ChatLossError(CursorkitError):
    """Raised when a plan would leave a chat unlisted, listed twice, or with fewer messages."""

    kind = "chat-loss"


class JournalError(CursorkitError):
    """Raised when an undo journal is damaged, or was written by a newer version of cursorkit."""

    kind = "journal"


class VerificationError(CursorkitError):
    """Raised when a change was written, but reading it back did not give what was planned."""

    kind = "verification"


def explain_os_error(error: OSError, path: object = None) -> str:
    """Returns a message for an operating system error, with the file, cause and next step.

    `path` is named only if the error carries no file name of its own.
    """
    name = error.filename or path
    cause = error.strerror or str(error)
    next_step = _NEXT_STEPS.get(error.errno or 0, "Check it and run the command again.")
    windows_code = getattr(error, "winerror", None) or 0
    next_step = _NEXT_STEPS_ON_WINDOWS.get(windows_code, next_step)
    return f"{name}: {cause}. {next_step}" if name else f"{cause}. {next_step}"
