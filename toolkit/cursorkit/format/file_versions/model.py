"""What one source says about one file at one moment."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum, StrEnum
from typing import NamedTuple, Protocol

from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.model import Source
from cursorkit.paths.location import Location
from cursorkit.text.bytesearch import contains
from cursorkit.text.jsontext import Json, to_bytes

LONG_AGO = datetime.min.replace(tzinfo=UTC)
NO_ENCODING = "It was stored as text, so it comes back as UTF-8 whatever the file's encoding was."
NO_LINE_ENDINGS = "Its line endings were not recorded, and may differ from the file's."
_MASK = to_bytes(HIDDEN)


class Grade(StrEnum):
    """How much of a file a version is: stored whole, put together whole, or not known whole."""

    EXACT = "exact"
    REBUILT = "rebuilt"
    PARTIAL = "partial"


class VersionSource(StrEnum):
    """Where Cursor kept a version of a file."""

    EDIT = "edit"
    BEFORE_EDIT = "before-edit"
    WRITE = "write"
    DELETE = "delete"
    READ = "read"
    BASE_TEXT = "base-text"
    CHECKPOINT = "checkpoint"
    CODE_BLOCK = "code-block"
    PENDING_EDIT = "pending-edit"
    AGENT_STATE = "agent-state"
    CHECKPOINT_FOLDER = "checkpoint-folder"
    LOCAL_HISTORY = "local-history"
    UNSAVED_EDITOR = "unsaved-editor"
    LEFTOVER = "leftover"


class Phase(IntEnum):
    """Orders the sightings of one moment. Before `AFTER`, a text was found there, not put there."""

    FIRST = 0
    BEFORE = 1
    AFTER = 2
    LAST = 3


class FileMoment(NamedTuple):
    time: datetime | None = None
    """Only one that is stored."""
    not_before: datetime | None = None
    """That, or else the last time before it in its chat. None if it has no known place."""
    position: tuple[int, int] = (0, 0)
    chat_id: str | None = None
    message_id: str | None = None
    prompt: str | None = None
    event: str | None = None
    """The same for all records of one tool call."""
    turn: int | None = None
    """The same for all that answers one prompt of its chat."""
    asked_at: datetime | None = None
    """When that prompt was sent, if that is stored."""

    @classmethod
    def at(cls, time: datetime | None) -> "FileMoment":
        return cls(time, time)


class FileText(NamedTuple):
    sha256: str
    size: int
    data: bytes | None = None
    """Dropped as soon as possible, so that memory does not grow with the history."""

    @classmethod
    def of(cls, data: bytes) -> "FileText":
        return cls(hashlib.sha256(data).hexdigest(), len(data), data)

    def without_data(self) -> "FileText":
        return FileText(self.sha256, self.size)


@dataclass(slots=True)
class FileSighting:
    """With neither a text nor a problem, it says that the file did not exist."""

    place: Location | None
    """None for a text that nothing names."""
    source: VersionSource
    stored_in: Source
    moment: FileMoment
    phase: Phase = Phase.BEFORE
    text: FileText | None = None
    grade: Grade = Grade.EXACT
    notes: tuple[str, ...] = (NO_ENCODING,)
    problem: str | None = None
    """Why there is no text."""
    applied: bool | None = True
    """False for a proposal that was turned down. None if the outcome is not stored."""
    is_weak: bool = False
    """Its moment is a guess, which counts only if nothing else dates the same text."""
    is_last_resort: bool = False
    """It says nothing new if another record of the same event has the whole text."""
    has_mask: bool = False
    """It, or the base that it was built on, holds what `--redact` puts in place of a secret."""

    @property
    def is_whole(self) -> bool:
        return self.text is not None and self.grade is not Grade.PARTIAL

    @property
    def is_absence(self) -> bool:
        return self.text is None and self.problem is None

    @property
    def order(self) -> tuple[datetime, tuple[int, int], Phase]:
        return self.moment.not_before or LONG_AGO, self.moment.position, self.phase

    def holding(self, data: bytes, grade: Grade = Grade.EXACT, *notes: str) -> "FileSighting":
        self.text, self.grade = FileText.of(data), grade
        self.has_mask |= holds_mask(data)
        endings = (NO_LINE_ENDINGS,) if grade is Grade.REBUILT else ()
        self.notes = (*notes, *endings, *self.notes)
        return self

    def in_part(self, data: bytes, reason: str) -> "FileSighting":
        self.notes = ()
        return self.holding(data, Grade.PARTIAL, reason)

    def lost(self, reason: object) -> "FileSighting":
        self.problem = str(reason)
        return self


class Locate(Protocol):
    def __call__(self, path: str, moment: FileMoment, *, is_link: bool) -> Location | None:
        """Where a stored path is today, or None if that file is not wanted.

        `migrate` rewrites a link, and leaves any other path as it was.
        """


def holds_mask(data: bytes) -> bool:
    return contains(data, _MASK)


def text_bytes(value: Json) -> bytes | None:
    return to_bytes(value) if isinstance(value, str) else value if type(value) is bytes else None
