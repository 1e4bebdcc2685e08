"""Defines the steps that a plan is made of. Journals store them, so they only gain fields."""

from enum import StrEnum
from pathlib import Path

import msgspec


class _Step(msgspec.Struct, tag_field="step", omit_defaults=True):
    path: Path


class MakeDirectory(_Step, tag="make-directory"):
    """Creates a directory."""

    mode: int | None = None
    """Set by an undo. Otherwise the directory takes its parent's."""


class RemoveDirectory(_Step, tag="remove-directory"):
    """Removes a directory if it is empty."""

    mode: int | None = None


class WriteFile(_Step, tag="write-file"):
    """Creates or replaces a small file. The journal keeps both contents."""

    before: bytes | None
    after: bytes
    before_modified_ns: int | None = None
    after_modified_ns: int | None = None
    """Set by an undo, to give the file its old time back."""


class AddFile(_Step, tag="add-file"):
    """Puts a file in place from the journal's payload."""

    payload: str
    sha256: str
    chat: str | None = None
    rows_sha256: str | None = None
    """For a chat's own database, a hash of its rows, which outlasts a change that is undone."""


class Move(_Step, tag="move"):
    """Moves a file or a folder, never over another. With no target, it goes into the journal."""

    target: Path | None = None
    is_project: bool = False
    """It is the user's project folder, which is only ever renamed: never copied or merged."""
    files: list[str] | None = None
    """What a directory that many chats share held, so that an undo leaves later files behind."""


class RemoveFile(_Step, tag="remove-file"):
    """Deletes a file for good. An undo takes it from the operation's archive, by its hash."""

    sha256: str
    chat: str | None = None


class EditSearchIndex(_Step, tag="edit-search-index"):
    """Takes chats out of Cursor's search index, or with a `payload` puts their rows back."""

    chats: list[str]
    saved: str | None = None
    """The hash of the file in the operation's archive that holds their rows."""
    payload: str | None = None


class UntrackChats(_Step, tag="untrack-chats"):
    """Takes chats out of Cursor's code-tracking database, for good."""

    chats: list[str]


class WriteArchive(_Step, tag="write-archive"):
    """Puts chats, and all else that the plan removes, into the archive at `path`.

    It comes first, and the journal begins only once it is done. So no journal holds this step, and
    an archive that can't be written leaves nothing to finish or undo.
    """

    chats: list[str]
    other_files: list[Path] = []


class Shrink(StrEnum):
    """How a database gives back the space of the rows that leave it."""

    REBUILD = "rebuild"  # a new file without them takes its place
    IN_PLACE = "in-place"  # by incremental vacuum


class CreateDatabase(_Step, tag="create-database"):
    """Creates an empty database with Cursor's two key-value tables."""


class ReplaceDatabase(_Step, tag="replace-database"):
    """Puts a rebuilt database from the journal's payload in place of a ruined one.

    The ruined file is renamed to `kept`. These steps come first, and all others are planned as
    though they had run.
    """

    payload: str
    sha256: str
    kept: Path
    rows_checksum: str
    """Sums up the new file's rows, so that an undo can tell whether it has been used since."""


class EditRows(_Step, tag="edit-rows"):
    """Changes rows of one database. The changes are in the file that `spool` names."""

    spool: str
    count: int = 0
    changed: int = 0
    """How many of the `count` entries change a row. The others only record that one was there."""
    space_needed: int = 0
    row_bytes: int = 0
    origins: list[Path] = []
    """The workspace databases whose chats are being merged into this one."""
    origin_digests: list[str] = []
    """The digest of each origin's chat lists, by which a resumed run sees them to be unchanged."""
    shrink: Shrink | None = None
    sources: list[Path] = []
    """The databases that new values are read from, since they outlast the operation."""


Step = (
    MakeDirectory
    | RemoveDirectory
    | WriteFile
    | AddFile
    | Move
    | CreateDatabase
    | ReplaceDatabase
    | EditRows
    | RemoveFile
    | EditSearchIndex
    | UntrackChats
    | WriteArchive
)
