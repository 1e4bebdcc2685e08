"""Finds ruined databases, and builds a sound one in the place of each from all that can be read."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cursorkit.archives.writing import create_tables
from cursorkit.chats.profile import Profile
from cursorkit.errors import BusyError, UnreadableError, VerificationError
from cursorkit.format import indexes, keys
from cursorkit.format.keys import DISK_KV, HEADER_SCHEMA, HEADERS, KEY_VALUE_TABLES
from cursorkit.rescue.sources import ChatSupply, SourceKind, salvage_supply
from cursorkit.sources.layout import backup_files, ruined_name
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.sqlite.writing import OwnDatabase


@dataclass(frozen=True)
class RebuiltDatabase:
    """Describes the file that is to take a ruined database's place."""

    path: Path
    file: Path
    """The new database, in scratch space."""
    kept: Path
    """The name that the ruined file gets."""
    salvaged: ChatSupply | None
    own_rows: int
    """How many rows were read from the ruined file."""
    settings: int
    """How many settings that it lacked were taken from a backup."""


def editor_databases(profile: Profile) -> list[Path]:
    """Returns the global database and the workspaces' databases, as far as they exist."""
    layout = profile.layout
    if layout.user_directory is None:
        return []
    directories = layout.workspace_directories(profile.warnings)
    paths = [layout.global_database, *map(layout.workspace_database, directories)]
    return [path for path in paths if path and os.path.isfile(path)]


def why_ruined(profile: Profile, path: Path) -> str | None:
    """Says why a database has no rows to read: it is damaged, or an empty file. Else gives None."""
    if not os.access(path, os.R_OK):
        return None
    try:
        has_tables = bool(profile.reader.open(path).tables)
    except BusyError:
        raise
    except UnreadableError as error:
        return str(error)
    return None if has_tables else f"{path} is an empty file."


def ruined_databases(profile: Profile, *, deep: bool) -> list[Path]:
    """Returns the editor's databases that are empty files, or that SQLite finds to be damaged.

    A large database is checked page by page only if reading it has failed, or with `deep`.
    """
    ruined = []
    for path in editor_databases(profile):
        is_global = path == profile.layout.global_database
        if why_ruined(profile, path):
            if is_global or path.stat().st_size or backup_files(path):
                ruined.append(path)
        elif _fails_its_check(profile, path, deep=deep):
            ruined.append(path)
    return ruined


def _fails_its_check(profile: Profile, path: Path, *, deep: bool) -> bool:
    """Returns True if SQLite's own check is due for a database that opens, and finds damage."""
    if not os.access(path, os.R_OK):
        return False
    has_failed = path in profile.warnings.unreadable
    is_global = path == profile.layout.global_database
    try:
        is_due = deep or has_failed or (is_global and profile.reader.open(path).is_small)
        return is_due and profile.integrity_problem(path, deep=deep or has_failed) is not None
    except BusyError:
        raise
    except UnreadableError:
        return True


def empty_database(profile: Profile) -> Path:
    """Makes a database with Cursor's tables and no rows in scratch space, and returns it."""
    file = profile.reader.scratch.new_path("rebuilt.db")
    file.touch(mode=0o600)
    with closing(OwnDatabase(file)) as database:
        create_tables(database)
    return file


def rebuild_database(profile: Profile, path: Path) -> RebuiltDatabase:
    """Builds and checks a database with the rows that were in use in a ruined one.

    Settings that the ruined file no longer has come from the newest backup that can be read. Lost
    chats do not: those are brought back as from any other loss.
    """
    salvaged = salvage_supply(profile, path, SourceKind.DAMAGED_FILE)
    backup = newest_backup(profile, path)
    file = empty_database(profile)
    with closing(OwnDatabase(file)) as database:
        database.run("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
        own_rows = _copy_rows_in_use(salvaged, database) if salvaged else 0
        settings = 0
        if backup:
            if backup.has(HEADERS):
                database.define(HEADER_SCHEMA)
            for table, row in settings_in(backup):
                if database.get(table, row.key) is None:
                    database.put(table, row)
                    settings += 1
        database.run("COMMIT")
        if problems := database.integrity_problems(deep=True):
            raise VerificationError(f"The rebuilt {path} is not sound: {problems[0]}")
    kept = ruined_name(path, time.time_ns() // 1_000_000)
    return RebuiltDatabase(path, file, kept, salvaged, own_rows, settings)


def _copy_rows_in_use(salvaged: ChatSupply, target: OwnDatabase) -> int:
    """Copies the salvaged rows that had not been deleted, and returns how many there are."""
    source = salvaged.profile.reader.open(salvaged.profile.layout.root)
    number = 0
    for table in (*KEY_VALUE_TABLES, HEADERS):
        others = source.other_columns(table)
        for row in source.scan(table):
            if (table, row.key) in salvaged.former_rows:
                continue
            if table == HEADERS and not target.has(HEADERS):
                target.define(HEADER_SCHEMA)
            known = [name for name in others if name in target.tables[table]]
            target.put(table, row, source.columns(table, row.key, known) if known else None)
            number += 1
    return number


def newest_backup(profile: Profile, path: Path) -> Database | None:
    """Opens the newest of Cursor's backups of a database that SQLite finds sound, if any is."""
    for file in sorted(backup_files(path), key=lambda file: -file.lstat().st_mtime):
        try:
            database = profile.reader.open(file)
            if database.tables and not database.integrity_problems(deep=False):
                return database
        except UnreadableError:
            continue
    return None


def settings_in(backup: Database) -> Iterator[tuple[str, Row]]:
    """Yields each row of a database that is no part of a chat or of an index, with its table."""
    for table in KEY_VALUE_TABLES:
        for key in backup.keys(table):
            family = keys.family_of(key)
            is_of_a_chat = keys.chat_of(key) or keys.is_shared(key) or family in keys.PENDING_EDITS
            is_unknown_content = table == DISK_KV and family is None
            if is_of_a_chat or is_unknown_content or indexes.index_of_row(table, key):
                continue
            if row := backup.get(table, key):
                yield table, row
