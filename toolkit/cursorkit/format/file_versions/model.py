"""Defines a sighting: what one record in Cursor's data says about one file at one moment."""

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
    """Says whether a version of a file was stored whole, was rebuilt whole, or may be partial."""

    EXACT = "exact"
    REBUILT = "rebuilt"
    PARTIAL = "partial"


class VersionSource(StrEnum):
    """Says where Cursor kept a version of a file."""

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
    """Orders the sightings that share one moment.

    `FIRST` and `BEFORE` are for a text that the file already had. `AFTER` and `LAST` are for a text
    that was written to it at that moment.
    """

    FIRST = 0
    BEFORE = 1
    AFTER = 2
    LAST = 3


class FileMoment(NamedTuple):
    """Says when a file was seen: at what time, and where in which chat."""

    time: datetime | None = None
    """The time that Cursor stored for this moment. It is never an estimate."""
    not_before: datetime | None = None
    """`time`, or else the last earlier time in the chat. None if the moment can't be placed."""
    position: tuple[int, int] = (0, 0)
    """Orders moments of the same time: by the message's position, then by that within it."""
    chat_id: str | None = None
    message_id: str | None = None
    prompt: str | None = None
    event: str | None = None
    """An id that all the records of one tool call share."""
    turn: int | None = None
    """A number that a chat's prompt shares with everything that answers it."""
    asked_at: datetime | None = None
    """When the turn's prompt was sent, if that is stored."""

    @classmethod
    def at(cls, time: datetime | None) -> "FileMoment":
        """Returns a moment that has only a time, and belongs to no chat."""
        return cls(time, time)


class FileText(NamedTuple):
    """Identifies one version of a file's content by its hash and size, and may hold its bytes."""

    sha256: str
    size: int
    data: bytes | None = None
    """The content. It is dropped as soon as possible, so memory does not grow with the history."""

    @classmethod
    def of(cls, data: bytes) -> "FileText":
        """Returns a file's content together with its hash and size."""
        return cls(hashlib.sha256(data).hexdigest(), len(data), data)

    def without_data(self) -> "FileText":
        """Returns a copy that keeps the hash and the size, but not the content."""
        return FileText(self.sha256, self.size)


@dataclass(slots=True)
class FileSighting:
    """Holds what one record in Cursor's data says that a file contained at one moment.

    A sighting with neither a text nor a problem says that the file did not exist.
    """

    place: Location | None
    """The file's location. None for a text whose file is not named anywhere."""
    source: VersionSource
    stored_in: Source
    moment: FileMoment
    phase: Phase = Phase.BEFORE
    text: FileText | None = None
    grade: Grade = Grade.EXACT
    notes: tuple[str, ...] = (NO_ENCODING,)
    problem: str | None = None
    """Why the sighting has no text."""
    applied: bool | None = True
    """False for a proposed edit that was turned down. None if the outcome is not stored."""
    is_time_guessed: bool = False
    """True if the moment is a guess, which counts only if nothing else dates the same text."""
    is_last_resort: bool = False
    """True if this sighting adds nothing when another record of its event has the whole text."""
    has_mask: bool = False
    """True if the text, or the base it was rebuilt from, has the mask that `--redact` writes."""

    @property
    def is_whole(self) -> bool:
        """Returns True if the sighting has the file's complete text."""
        return self.text is not None and self.grade is not Grade.PARTIAL

    @property
    def is_absence(self) -> bool:
        """Returns True if the sighting says that the file did not exist."""
        return self.text is None and self.problem is None

    @property
    def order(self) -> tuple[datetime, tuple[int, int], Phase]:
        """Returns the key that sorts sightings from oldest to newest, with undated ones first."""
        return self.moment.not_before or LONG_AGO, self.moment.position, self.phase

    def set_text(self, data: bytes, grade: Grade = Grade.EXACT, *notes: str) -> "FileSighting":
        """Gives this sighting a text, a grade and any further notes, and returns the sighting."""
        self.text = FileText.of(data)
        self.grade = grade
        if contains_mask(data):
            self.has_mask = True
        if grade is Grade.REBUILT:
            notes = (*notes, NO_LINE_ENDINGS)
        self.notes = (*notes, *self.notes)
        return self

    def set_partial_text(self, data: bytes, reason: str) -> "FileSighting":
        """Gives this sighting a partial text with `reason` as its only note, and returns it."""
        self.notes = ()
        return self.set_text(data, Grade.PARTIAL, reason)

    def set_problem(self, reason: object) -> "FileSighting":
        """Records why this sighting's text can't be read, and returns the sighting."""
        self.problem = str(reason)
        return self


class Locate(Protocol):
    """Resolves a path in Cursor's data to a file's present location, if that file is wanted."""

    def __call__(self, path: str, moment: FileMoment, *, is_link: bool) -> Location | None:
        """Returns where the file at a stored path is today, or None if that file is not wanted.

        `is_link` is true for a path that `migrate` rewrites. It leaves any other path as it was.
        """


def contains_mask(data: bytes) -> bool:
    """Returns True if a text contains the mask that `--redact` puts in place of a secret."""
    return contains(data, _MASK)


def text_bytes(value: Json) -> bytes | None:
    """Returns a string or bytes value as bytes, and None for a value of any other type."""
    if isinstance(value, str):
        return to_bytes(value)
    return value if type(value) is bytes else None
