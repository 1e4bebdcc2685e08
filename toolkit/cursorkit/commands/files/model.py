"""What `files` and `restore` return."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from cursorkit.format.file_versions.model import Grade, VersionSource
from cursorkit.format.model import Source


class OnDisk(StrEnum):
    """How a file compares now with its newest whole version."""

    MISSING = "missing"
    DIFFERENT = "different"
    UNKNOWN = "unknown"
    SAME = "same"


@dataclass(frozen=True)
class FileVersion:
    """One distinct text of a file."""

    id: str
    """The start of `sha256`."""
    path: str | None
    """None for a text that nothing names."""
    time: datetime | None
    """When the file last came to hold it, or was found to."""
    bytes: int
    sha256: str
    grade: Grade
    source: VersionSource
    conversation_id: str | None
    title: str | None
    message_id: str | None
    prompt: str | None
    """The start of the one that was being answered. Secrets are masked here and in `title`."""
    applied: bool | None
    """False for a proposal that was turned down or failed. None if that is not recorded."""
    on_disk: bool
    """The file holds just this now."""
    sources: list[VersionSource]
    """Every kind of place that has it."""
    stored_in: Source
    notes: list[str]
    first_line: str | None = None
    """Of a text that nothing names, masked."""


@dataclass(frozen=True)
class LostVersion:
    """A state of a file that is on record, and whose text can't be had."""

    path: str | None
    time: datetime | None
    source: VersionSource
    conversation_id: str | None
    reason: str
    stored_in: Source


@dataclass(frozen=True)
class KnownFile:
    """A file that has a history."""

    path: str
    name: str
    """Within the folder that was asked for."""
    on_disk: OnDisk
    versions: int
    """Whole ones."""
    newest: str | None
    """The version that `restore` would write."""
    time: datetime | None
    deleted: bool
    """The last record says that it did not exist."""


@dataclass(frozen=True)
class FileVersions:
    """The versions of a file, or of all the files in a folder."""

    path: str | None
    is_folder: bool
    files: list[KnownFile]
    """Those that are missing or different come first, and of those the last changed."""
    versions: list[FileVersion]
    """File by file, newest first."""
    lost: list[LostVersion]
    searched_everywhere: bool
    """Whether what deleted chats left behind, and every message of other projects, was searched."""
    moved_to: str | None = None
    """Where `migrate` took this path, if it has no history of its own."""
    text: str | None = None
    """The version or the diff that was asked for."""


@dataclass(frozen=True)
class WrittenFile:
    """A file that `restore` wrote, and read back."""

    path: Path
    version: str
    grade: Grade
    original: str | None
    time: datetime | None
    bytes: int
    on_disk: bool
    """The original holds the same now."""
    notes: list[str]
    cautions: list[str]
    """Why it may not be the version that was meant."""


class Omission(StrEnum):
    """Why `restore` did not write a file."""

    PARTIAL = "partial"
    NO_TEXT = "no-text"
    NEVER_APPLIED = "never-applied"
    DID_NOT_EXIST = "did-not-exist"
    EXISTS = "exists"
    ALREADY_THERE = "already-there"
    UNWRITABLE = "unwritable"


@dataclass(frozen=True)
class OmittedFile:
    """A file with a history, which `restore` did not write."""

    path: str
    name: str
    kind: Omission
    reason: str


@dataclass(frozen=True)
class Restoration:
    """What `restore` wrote, and what it could not."""

    path: str | None
    destination: Path
    is_folder: bool
    at: datetime | None
    written: list[WrittenFile] = field(default_factory=list)
    omitted: list[OmittedFile] = field(default_factory=list)
    searched_everywhere: bool = True
