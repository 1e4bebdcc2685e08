"""Defines the results that the `files` and `restore` commands return."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from cursorkit.format.file_versions.model import Grade, VersionSource
from cursorkit.format.model import Source

CHATS_ONLY = (
    "An archive or a lone database has no local history, unsaved editors or checkpoint folders. "
    "The whole profile, or a snapshot, may have more."
)


class OnDisk(StrEnum):
    """Says how the file on disk compares with its newest whole version."""

    MISSING = "missing"
    DIFFERENT = "different"
    UNKNOWN = "unknown"
    SAME = "same"


@dataclass(frozen=True)
class FileVersion:
    """Describes one distinct text that a file has had, or that was proposed for it."""

    id: str
    """The first characters of `sha256`."""
    path: str | None
    """None for an unnamed text, which no record ties to a path."""
    time: datetime | None
    """When this text was last written to the file, or was found in it."""
    bytes: int
    sha256: str
    grade: Grade
    source: VersionSource
    conversation_id: str | None
    title: str | None
    message_id: str | None
    prompt: str | None
    """The start of the prompt being answered. Secrets are masked here and in `title`."""
    applied: bool | None
    """False for a proposal that was turned down or failed. None if that is not recorded."""
    on_disk: bool
    """True if the file on disk holds exactly this text now."""
    sources: list[VersionSource]
    """Every kind of source that has this text."""
    stored_in: Source
    notes: list[str]
    first_line: str | None = None
    """The first line of an unnamed text, with secrets masked. None if the text has a path."""


@dataclass(frozen=True)
class LostVersion:
    """Describes a version of a file that is on record, but whose text can't be read."""

    path: str | None
    time: datetime | None
    source: VersionSource
    conversation_id: str | None
    reason: str
    stored_in: Source


@dataclass(frozen=True)
class KnownFile:
    """Summarises the history of one file."""

    path: str
    name: str
    """The file's path within the folder that was asked for."""
    on_disk: OnDisk
    versions: int
    """The number of versions whose whole text is known."""
    newest: str | None
    """The id of the version that `restore` would write."""
    time: datetime | None
    deleted: bool
    """True if the last record says that the file did not exist."""
    overwritten: bool = False
    """True if the agent wrote the file's present text over the version `before_prompt`."""
    before_prompt: str | None = None
    """The id of the version from before the latest prompt that changed the file."""
    before_prompt_at: datetime | None = None
    """The time to give `restore --at` to get the files as they were before that prompt."""


@dataclass(frozen=True)
class FileVersions:
    """Lists the versions of a file, or of all the files in a folder."""

    path: str | None
    is_folder: bool
    files: list[KnownFile]
    """Missing, different and overwritten files come first, each group with the newest first."""
    versions: list[FileVersion]
    """The versions, grouped by file, with each file's newest first."""
    lost: list[LostVersion]
    searched_everywhere: bool
    """True if the search covered what deleted chats left, and every message of other projects."""
    moved_to: str | None = None
    """The path that `migrate` moved `path` to, if `path` has no history of its own."""
    text: str | None = None
    """The text of the version, or the diff, that was asked for."""
    namesakes: list[str] = field(default_factory=list)
    """If `path` has no history: the paths of the same name, or its former path, that have one."""
    chats_only: bool = False
    """True if the data is an archive or a lone database, which lacks the sources outside chats."""


@dataclass(frozen=True)
class WrittenFile:
    """Describes a file that `restore` wrote, and verified by reading it back."""

    path: Path
    version: str
    grade: Grade
    original: str | None
    time: datetime | None
    bytes: int
    on_disk: bool
    """True if the original file holds the same text now."""
    notes: list[str]
    cautions: list[str]
    """The reasons why this may not be the version that the user meant."""
    alternative: str | None = None
    """Another version that the file may have held at that time. The first caution explains it."""
    first_found: bool = False
    """True if no record is as early as the requested time, so this is the first known text."""
    before_prompt: str | None = None
    """If the latest prompt that changed the file wrote this text: the version it replaced."""
    before_prompt_at: datetime | None = None
    """The time to give `restore --at` to get the files as they were before that prompt."""
    is_before_prompt: bool = False
    """True if this is the text from before the last prompt that changed the file."""
    is_previous: bool = False
    """True if no text from before a prompt is kept, and this is the one before the newest."""
    kept: Path | None = None
    """Where the file that was in this one's place is now."""


class Omission(StrEnum):
    """Says why `restore` did not write a file."""

    PARTIAL = "partial"
    NO_TEXT = "no-text"
    NEVER_APPLIED = "never-applied"
    DID_NOT_EXIST = "did-not-exist"
    EXISTS = "exists"
    ALREADY_THERE = "already-there"
    UNWRITABLE = "unwritable"
    CHANGED_SINCE = "changed-since"


@dataclass(frozen=True)
class OmittedFile:
    """Describes a file that has a history, but that `restore` did not write."""

    path: str
    name: str
    kind: Omission
    reason: str


@dataclass(frozen=True)
class Restoration:
    """Lists the files that `restore` wrote, and those that it left out."""

    path: str | None
    destination: Path
    is_folder: bool
    at: datetime | None
    written: list[WrittenFile] = field(default_factory=list)
    omitted: list[OmittedFile] = field(default_factory=list)
    searched_everywhere: bool = True
    chats_only: bool = False
    """True if the data is an archive or a lone database, which lacks the sources outside chats."""
    prompt: str | None = None
    """The start of the prompt that was taken back, if one was. Secrets in it are masked."""
    prompt_ran_commands: bool = False
    """True if that prompt also ran shell commands, whose effects Cursor does not record."""
