"""What `files` and `restore` return."""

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
    overwritten: bool = False
    """Its present text is one that the agent wrote over `before_prompt`."""
    before_prompt: str | None = None
    """The version from before the latest prompt that changed it."""
    before_prompt_at: datetime | None = None
    """The time to give `restore` for the tree from before that prompt."""


@dataclass(frozen=True)
class FileVersions:
    """The versions of a file, or of all the files in a folder."""

    path: str | None
    is_folder: bool
    files: list[KnownFile]
    """The missing, the different and the overwritten come first, and of each the last changed."""
    versions: list[FileVersion]
    """File by file, newest first."""
    lost: list[LostVersion]
    searched_everywhere: bool
    """Whether what deleted chats left behind, and every message of other projects, was searched."""
    moved_to: str | None = None
    """Where `migrate` took this path, if it has no history of its own."""
    text: str | None = None
    """The version or the diff that was asked for."""
    namesakes: list[str] = field(default_factory=list)
    """If it has no history: the paths of that name, or the folder's former one, that have."""
    chats_only: bool = False
    """The data is an archive or a lone database, which lacks the sources outside chats."""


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
    alternative: str | None = None
    """Another version that it may have held at that time. The first caution is about this."""
    first_found: bool = False
    """No record is as early as the time that was asked for, so this is the first known text."""
    before_prompt: str | None = None
    """If this is the agent's text, from the latest prompt that changed it: the one before that."""
    before_prompt_at: datetime | None = None
    """The time to give `restore` for the tree from before that prompt."""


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
    chats_only: bool = False
    """The data is an archive or a lone database, which lacks the sources outside chats."""
