"""Every error that cursorkit raises on purpose. A message gives the cause and the next step."""

import errno


class CursorkitError(Exception):
    """The base of all expected failures."""

    kind = "failure"


class UsageError(CursorkitError):
    """The arguments make no sense, whatever the data holds."""

    kind = "usage"


class DataNotFoundError(CursorkitError):
    """There is no Cursor data where we looked."""

    kind = "no-data"


class UnreadableError(CursorkitError):
    """A whole database or file can't be read."""

    kind = "unreadable"


class BusyError(UnreadableError):
    """A database kept changing while it was copied. Nothing says that it is damaged."""


class DataChangedError(CursorkitError):
    """Cursor changed a page that was needed, of a database that was not copied whole."""


class CursorRunningError(CursorkitError):
    """Cursor, or another program, has the data open."""

    kind = "cursor-running"


class StalePlanError(CursorkitError):
    """The data is no longer what the plan was made from."""

    kind = "stale-plan"


class ChatLossError(CursorkitError):
    """A plan would leave a chat unlisted, listed twice, or with fewer messages."""

    kind = "chat-loss"


class JournalError(CursorkitError):
    """An undo journal is damaged, or from a newer version."""

    kind = "journal"


class VerificationError(CursorkitError):
    """A change was written, but reading it back did not give what was planned."""

    kind = "verification"


_NEXT_STEPS = {
    errno.ENOSPC: "Free some disk space and run the command again.",
    errno.EDQUOT: "Free some disk space and run the command again.",
    errno.EACCES: "Run as a user who has access to it, or fix its permissions.",
    errno.EPERM: "Run as a user who has access to it, or fix its permissions.",
    errno.EROFS: "Work on a writable copy.",
}
# Python reports all three as EACCES. The first is also what an open file does to its folders.
_NEXT_STEPS_ON_WINDOWS = {
    5: "Close the program that has it, or a file in it, open; if none has, check its permissions.",
    **dict.fromkeys((32, 33), "Close the program that has it open, and run the command again."),
}


def explain_os_error(error: OSError, path: object = None) -> str:
    """The file, the cause and the next step for an error of the operating system."""
    name = error.filename or path
    cause = error.strerror or str(error)
    next_step = _NEXT_STEPS.get(error.errno or 0, "Check it and run the command again.")
    next_step = _NEXT_STEPS_ON_WINDOWS.get(getattr(error, "winerror", None) or 0, next_step)
    return f"{name}: {cause}. {next_step}" if name else f"{cause}. {next_step}"
