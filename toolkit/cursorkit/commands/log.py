"""The operations that were made on one data directory."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cursorkit.change.journal import list_journals
from cursorkit.change.waiting import outstanding_change, waiting_file
from cursorkit.chats.profile import Profile
from cursorkit.errors import JournalError
from cursorkit.system.files import files_in


@dataclass(frozen=True)
class Operation:
    """One change that cursorkit made."""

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
    """The changes made to one data directory."""

    operations: list[Operation]
    """Newest first."""


def read_log(profile: Profile) -> OperationLog:
    """List the changes that cursorkit made to this data."""
    operations, file = [], waiting_file(profile.layout)
    with suppress(JournalError):
        if change := outstanding_change(profile.layout):
            why = "" if change.is_waiting else f" {change.why_not_made}"
            details = change.intent.command, change.confirmed_at, change.summary + why
            status = "waiting" if change.is_waiting else "not-made"
            operations.append(Operation("waiting", status, *details, file, 0))
    for journal in reversed(list_journals(profile.layout)):
        place = journal.directory
        size = sum((place / name).lstat().st_size for name in files_in(place))
        try:
            header = journal.header
            status = "abandoned" if journal.is_abandoned else header.status.value
            details = header.command, header.started_at, header.summary
            operations.append(Operation(journal.id, status, *details, place, size))
        except JournalError as error:
            status = "abandoned" if journal.is_abandoned else "unreadable"
            if not journal.is_abandoned:
                profile.warnings.add(str(error))
            operations.append(Operation(journal.id, status, None, None, None, place, size))
    return OperationLog(operations)
