"""The stored format of an archive: a small profile, with tables of our own beside Cursor's."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.paths.location import Platform
from cursorkit.sources.layout import DATABASE_NAME, DataKind, Layout
from cursorkit.sources.versioned import parse_versioned
from cursorkit.system.copying import stamp
from cursorkit.system.files import read_small, real_path

FORMAT = "cursorkit-archive"
VERSION = 1
MARKER = "cursorkit-archive.json"
LOCK = "lock"
DATABASE = f"User/globalStorage/{DATABASE_NAME}"
AGENT_FILES = "agent"
EARLIER_FILES = "earlier"

OWN_TABLES = "cursorkit_"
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


@dataclass(frozen=True)
class ArchiveDescription:
    """What an archive's marker file says. It never changes."""

    format: str
    version: int
    tool_version: str
    created_at: str
    platform: Platform
    is_redacted: bool
    host: str | None = None
    user: str | None = None

    def encode(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self), indent=1).encode() + b"\n"


def enclosing_archive(path: Path) -> Path | None:
    """The archive that `path` is or lies in, symlinks resolved."""
    places = (path, *real_path(path).parents)
    return next((each for each in places if os.path.lexists(each / MARKER)), None)


def read_description(root: Path) -> ArchiveDescription:
    file = root / MARKER
    try:
        return parse_versioned(file, read_small(file), ArchiveDescription, FORMAT, VERSION)
    except ValueError as error:
        raise CursorkitError(
            f"{file} is damaged ({error}). Restore it from another copy. Or move it aside, and "
            "the folder can still be read and imported as plain Cursor data."
        ) from None


def require_database(root: Path) -> None:
    """Raises `UnreadableError` if an archive's database is missing or empty."""
    found = stamp(root / DATABASE)
    if found is None or not found.size:
        raise UnreadableError(
            f"The archive {root} has lost its chats: its database {DATABASE} is "
            f"{'missing' if found is None else 'empty'}, as after a copy or a sync that did not "
            "finish. Restore that file from another copy, or use another archive."
        )


def archive_layout(root: Path, description: ArchiveDescription) -> Layout:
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
    )
