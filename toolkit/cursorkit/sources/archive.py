"""Defines an archive's stored format: a small profile, with our own tables beside Cursor's."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.paths.location import Platform
from cursorkit.sources.layout import DATABASE_NAME, DataKind, Layout
from cursorkit.sources.versioned import parse_versioned
from cursorkit.sqlite.database import Database
from cursorkit.system.copying import stamp
from cursorkit.system.files import read_small, real_path
from cursorkit.text.jsontext import to_text

FORMAT = "cursorkit-archive"
VERSION = 1
MARKER = "cursorkit-archive.json"
"""The file that marks a directory as an archive, and holds its `ArchiveDescription`."""
LOCK = "lock"
DATABASE = f"User/globalStorage/{DATABASE_NAME}"
AGENT_FILES = "agent"
EARLIER_FILES = "earlier"

OWN_TABLES = "cursorkit_"
"""The prefix of the names of the tables that cursorkit adds to Cursor's."""
SCHEMA = """
CREATE TABLE cursorkit_chats (id TEXT PRIMARY KEY, fingerprint BLOB, lists TEXT NOT NULL,
  version_of TEXT, archived_at TEXT NOT NULL);
CREATE TABLE cursorkit_rows (name TEXT, key BLOB, chat TEXT, storage TEXT NOT NULL,
  digest BLOB NOT NULL, PRIMARY KEY (name, key)) WITHOUT ROWID;
CREATE INDEX cursorkit_rows_by_chat ON cursorkit_rows (chat) WHERE chat IS NOT NULL;
CREATE TABLE cursorkit_earlier (name TEXT, key BLOB, storage TEXT, digest BLOB, kept_at TEXT,
  value BLOB, UNIQUE (name, key, storage, digest));
CREATE TABLE cursorkit_files (path BLOB, sha256 TEXT, chat TEXT, is_pending INTEGER NOT NULL,
  PRIMARY KEY (path, sha256));
CREATE INDEX cursorkit_files_by_chat ON cursorkit_files (chat);
CREATE INDEX cursorkit_files_by_content ON cursorkit_files (sha256);
"""
UNOWNED_TABLE = "cursorkit_unowned"
UNOWNED_SCHEMA = (
    f"CREATE TABLE IF NOT EXISTS {UNOWNED_TABLE} (id INTEGER PRIMARY KEY, fingerprint BLOB)"
)
SIZES_TABLE = "cursorkit_sizes"
SIZES_SCHEMA = (
    f"CREATE TABLE IF NOT EXISTS {SIZES_TABLE} (sha256 TEXT PRIMARY KEY, size INTEGER NOT NULL)"
)


@dataclass(frozen=True)
class ArchiveDescription:
    """Holds the content of an archive's marker file, which never changes once it is written."""

    format: str
    version: int
    tool_version: str
    created_at: str
    platform: Platform
    is_redacted: bool
    host: str | None = None
    user: str | None = None
    is_from_unsound_data: bool = False
    """True if it was made of a snapshot, an archive or a packed file that failed verification."""

    def encode(self) -> bytes:
        """Returns the description as the JSON that the marker file stores."""
        return json.dumps(msgspec.to_builtins(self), indent=1).encode() + b"\n"


def enclosing_archive(path: Path) -> Path | None:
    """Returns the archive that `path` is or lies in, with symlinks resolved, if there is one."""
    for directory in (path, *real_path(path).parents):
        if os.path.lexists(directory / MARKER):
            return directory
    return None


def is_away(root: Path) -> bool:
    """Returns True if nothing of an archive is in its place, as in an empty mount point."""
    return not any(map(os.path.lexists, (root / MARKER, root / DATABASE))) and not root.is_file()


def read_description(root: Path) -> ArchiveDescription:
    """Reads an archive's marker file. Raises `CursorkitError` if it is damaged or too new."""
    file = root / MARKER
    try:
        return parse_versioned(file, read_small(file), ArchiveDescription, FORMAT, VERSION)
    except ValueError as error:
        raise CursorkitError(
            f"{file} is damaged ({error}). Restore it from another copy. Or move it aside, and "
            "the folder can still be read and imported as plain Cursor data."
        ) from None


def is_redacted(layout: Layout) -> bool:
    """Returns True if the data is an archive whose secrets are masked."""
    return layout.kind is DataKind.ARCHIVE and read_description(layout.root).is_redacted


def require_database(root: Path) -> None:
    """Raises `UnreadableError` if an archive's database is missing or empty."""
    file_stamp = stamp(root / DATABASE)
    if file_stamp is None or not file_stamp.size:
        raise UnreadableError(
            f"The archive {root} has lost its chats: its database {DATABASE} is "
            f"{'missing' if file_stamp is None else 'empty'}, as after a copy or a sync that did "
            "not finish. Restore that file from another copy, or use another archive."
        )


def earlier_versions(database: Database) -> dict[str, str]:
    """Maps the id of each earlier version that an archive keeps to the id of its chat.

    One with a fingerprint has been in Cursor since, and is a chat like any other.
    """
    if "cursorkit_chats" not in database.tables:
        return {}
    where = "version_of NOT NULL AND fingerprint IS NULL"
    return dict(database.query(f"SELECT id, version_of FROM cursorkit_chats WHERE {where}", ()))


def recorded_sizes(database: Database) -> dict[str, list[int]]:
    """Returns the files that an archive must hold, each with its size if that is recorded."""
    size = "NULL"
    if SIZES_TABLE in database.tables:
        size = f"(SELECT size FROM {SIZES_TABLE} WHERE sha256 = file.sha256)"
    in_transit = "SELECT path FROM cursorkit_files WHERE is_pending"
    query = f"SELECT path, {size} FROM cursorkit_files AS file WHERE path NOT IN ({in_transit})"
    return {
        to_text(path): [] if recorded is None else [recorded]
        for path, recorded in database.query(query, ())
    }


def archive_layout(root: Path, description: ArchiveDescription) -> Layout:
    """Returns the layout through which an archive is read like any other Cursor profile."""
    return Layout(
        DataKind.ARCHIVE,
        root=root,
        global_database=root / DATABASE,
        user_directory=root / "User",
        platform=description.platform,
        config_roots=(root / AGENT_FILES,),
        project_roots=(root / AGENT_FILES,),
        searched=(root,),
        host=description.host,
        user=description.user,
        taken_on=description.host or "",
        is_from_unsound_data=description.is_from_unsound_data,
    )
