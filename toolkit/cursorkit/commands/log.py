"""Implements `log`, which lists the changes that cursorkit made to one data directory."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cursorkit.change.journal import list_journals
from cursorkit.change.waiting import outstanding_changes
from cursorkit.chats.profile import Profile
from cursorkit.errors import JournalError
from cursorkit.system.files import files_in


@dataclass(frozen=True)
class Operation:
    """Describes one change that cursorkit made, or was asked to make once Cursor quits."""

    id: str
    status: str
    """`applied`, `undone`, `unfinished`, `superseded`, `abandoned` or `unreadable`. For a change
    that was left for Cursor to quit, `waiting` or `not-made`."""
    command: str | None
    started_at: datetime | None
    summary: str | None
    journal: Path
    journal_bytes: int


@dataclass(frozen=True)
class OperationLog:
    """Lists the changes made to one data directory."""

    operations: list[Operation]
    """The newest operation comes first."""


def read_log(profile: Profile) -> OperationLog:
    """Lists the changes that cursorkit made to a profile's data, and any that is outstanding."""
    operations = []
    with suppress(JournalError):
        for change_file, change in reversed(outstanding_changes(profile.layout)):
            reason = "" if change.is_waiting else f" {change.why_not_made}"
            details = change.intent.command, change.confirmed_at, change.summary + reason
            status = "waiting" if change.is_waiting else "not-made"
            operations.append(Operation("waiting", status, *details, change_file, 0))
    for journal in reversed(list_journals(profile.layout)):
        directory = journal.directory
        size = sum((directory / name).lstat().st_size for name in files_in(directory))
        try:
            header = journal.header
            status = "abandoned" if journal.is_abandoned else header.status.value
            summary = " ".join(filter(None, (header.summary, journal.postscript)))
            details = header.command, header.started_at, summary
            operations.append(Operation(journal.id, status, *details, directory, size))
        except JournalError as error:
            status = "abandoned" if journal.is_abandoned else "unreadable"
            if not journal.is_abandoned:
                profile.warnings.add(str(error))
            operations.append(Operation(journal.id, status, None, None, None, directory, size))
    return OperationLog(operations)
