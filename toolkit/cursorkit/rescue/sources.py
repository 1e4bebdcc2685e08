"""Finds and opens the places that may still hold what Cursor's data has lost."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from functools import cached_property
from pathlib import Path

from cursorkit.archives.reading import ArchiveReader, archive_problems
from cursorkit.archives.sound_copy import copy_sound_parts
from cursorkit.change.perishable import kept_archives, kept_files
from cursorkit.change.state_directory import FREE_PAGES_PREFIX
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError, DataChangedError, UnreadableError
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Conversation
from cursorkit.salvage.reading import Salvage, open_recovered, salvage_database
from cursorkit.sources.archive import DATABASE, MARKER, enclosing_archive, is_redacted
from cursorkit.sources.layout import DataKind, Layout, all_backup_files, handmade_copies
from cursorkit.sources.locate import layout_of_database, locate
from cursorkit.sources.verification import ProblemKind, verify_snapshot
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import real_path
from cursorkit.system.hashing import digest_of
from cursorkit.text.wording import command_line, first_few


class SourceKind(IntEnum):
    """Says what a source is. Of two that hold the same, the earlier kind is used."""

    ARCHIVE = auto()
    GIVEN = auto()
    """The user has named it with `--from`."""
    BACKUP = auto()
    """One of Cursor's own `.backup` and `.corrupted` files, or what cursorkit kept of one."""
    HANDMADE_COPY = auto()
    DAMAGED_FILE = auto()
    """What could be read of a damaged file."""
    FREE_PAGES = auto()
    """The deleted rows of a sound database, among them those that the user deleted on purpose."""


@dataclass(eq=False)
class ChatSupply:
    """Holds one place that has versions of chats, open for reading."""

    path: Path
    """The file or archive, as the user knows it."""
    kind: SourceKind
    profile: Profile
    doubtful_keys: set[str] = field(default_factory=set)
    former_rows: set[tuple[str, str]] = field(default_factory=set)
    """These two are as in `Salvage`."""
    is_verified: bool = False
    """True once all of it has been found to match its checksums."""

    @classmethod
    def of_salvage(cls, path: Path, kind: SourceKind, salvage: Salvage) -> "ChatSupply":
        """Wraps what was recovered from the file at `path`."""
        return cls(path, kind, salvage.profile, salvage.doubtful_keys, salvage.former_rows)

    @cached_property
    def chats(self) -> dict[str, Conversation]:
        """Returns its chats by id, without the earlier versions that an archive keeps."""
        chats = self.profile.catalog.conversations
        layout = self.profile.layout
        if layout.kind is not DataKind.ARCHIVE:
            return chats
        earlier = ArchiveReader(layout.root, self.profile.global_database).earlier_versions()
        return {chat_id: chat for chat_id, chat in chats.items() if chat_id not in earlier}

    @cached_property
    def is_redacted(self) -> bool:
        """Returns True for an archive with masked secrets, whose text must replace no other."""
        layout = self.profile.layout
        return is_redacted(layout)

    def is_altered(self, row: Row) -> bool:
        """Returns True if this is an archive, and one of its rows differs from its checksum."""
        layout = self.profile.layout
        if self.is_verified or layout.kind is not DataKind.ARCHIVE:
            return False
        reader = ArchiveReader(layout.root, self.profile.global_database)
        return reader.recorded_digest(DISK_KV, row) != digest_of(row.value)

    def had_deleted(self, chat: Conversation) -> bool:
        """Returns True if a salvaged chat had been deleted before its file was damaged."""
        if self.kind is SourceKind.FREE_PAGES:
            return True
        if not self.former_rows:
            return False
        keys = [part.row.key for part in self.profile.parts.of(chat).rows()]
        return all((DISK_KV, key) in self.former_rows for key in keys)


def spare_databases(layout: Layout) -> Iterator[tuple[Path, SourceKind]]:
    """Yields each copy of this data's databases that lies in or beside it, or that was kept."""
    backups = sorted(all_backup_files(layout), key=lambda path: -path.lstat().st_mtime)
    yield from ((file, SourceKind.BACKUP) for file in backups)
    yield from ((root, SourceKind.BACKUP) for root in kept_archives(layout))
    for file in kept_files(layout):
        is_from_free_pages = file.name.startswith(FREE_PAGES_PREFIX)
        yield file, SourceKind.FREE_PAGES if is_from_free_pages else SourceKind.BACKUP
    yield from ((file, SourceKind.HANDMADE_COPY) for file in handmade_copies(layout))


def open_supply(profile: Profile, path: Path, kind: SourceKind) -> ChatSupply:
    """Opens a source and reads its catalog. Raises `UnreadableError` if it is damaged."""
    is_database = kind not in (SourceKind.ARCHIVE, SourceKind.GIVEN) and not os.path.isdir(path)
    if is_database:
        source = profile.open_beside(layout_of_database(path))
    else:
        source = profile.open_until_closed(path)
    if profile.reader.expects_full_scan:
        source.expect_full_scan()
    supply = ChatSupply.of_salvage(path, kind, open_recovered(source))
    if kind is SourceKind.ARCHIVE and source.layout.kind is not DataKind.ARCHIVE:
        profile.warnings.add(f"The archive {path} has lost its {MARKER}, so it is used unchecked.")
    _ = supply.chats
    database = source.global_database
    if database and database.is_small:
        source.catalog.measure()  # this pass over the rows is what runs into a damaged page
    is_damaged_archive = (
        kind is SourceKind.ARCHIVE and source.layout.global_database in source.warnings.unreadable
    )
    if is_damaged_archive or (source.layout.lone_database and source.warnings.unreadable):
        raise UnreadableError(next(iter(source.warnings.unreadable.values())))
    return supply


def sound_supply(profile: Profile, supply: ChatSupply) -> ChatSupply:
    """Reads all of a source that is about to be used, and returns what can be trusted of it.

    Of an archive, that is each row and file that matches its checksum. Any other damage raises,
    with an `UnreadableError` for a database, which can then be salvaged.
    """
    if supply.profile.layout.kind is DataKind.ARCHIVE:
        return _verified_archive(profile, supply)
    _require_sound(supply)
    return supply


def _verified_archive(profile: Profile, supply: ChatSupply) -> ChatSupply:
    """Returns an archive that passes verification, or else a copy of the parts that do."""
    root = supply.profile.layout.root
    problems = archive_problems(root, profile.progress)
    if not problems:
        supply.is_verified = True
        return supply
    if any(problem.kind is ProblemKind.UNREADABLE for problem in problems):
        raise _damaged_archive(supply.path)
    sound = _open_sound_parts(profile, root, supply.profile.layout.given)
    return ChatSupply(supply.path, supply.kind, sound, is_verified=True)


def _damaged_archive(path: Path) -> UnreadableError:
    """Builds the error for an archive whose database has to be salvaged."""
    return UnreadableError(f"The database of the archive {path} is damaged.")


def _open_sound_parts(
    profile: Profile, root: Path, name: Path, salvaged: Database | None = None
) -> Profile:
    """Opens a copy of all that matches its checksums in an archive, which the user calls `name`."""
    copy = profile.reader.scratch.new_path("sound-parts")
    copy_sound_parts(root, copy, profile.progress, salvaged)
    if archive_problems(copy, profile.progress):
        raise _damaged_archive(name)
    profile.warnings.add(
        f"{name} fails verification, so only what matches its checksums is used. To list the "
        f"rest: {command_line('verify', name)}"
    )
    return profile.open_beside(replace(locate(copy), unpacked=(name, copy)))


def _require_sound(supply: ChatSupply) -> None:
    """Raises if a snapshot is altered, or if a database fails SQLite's own check."""
    source, layout = supply.profile, supply.profile.layout
    if layout.kind is DataKind.SNAPSHOT:
        if problems := verify_snapshot(layout.root, source.progress).problems:
            failures = first_few(f"{problem.path} ({problem.kind.value})" for problem in problems)
            raise CursorkitError(f"{supply.path} fails verification: {failures}.")
        return
    if source.warnings.unreadable:
        raise UnreadableError(next(iter(source.warnings.unreadable.values())))
    database = layout.lone_database or layout.global_database
    if database and database.exists() and (cause := source.integrity_problem(database, deep=False)):
        raise UnreadableError(f"{database} fails SQLite's integrity check: {cause}")


def salvage_supply(
    profile: Profile, path: Path, kind: SourceKind, packed_in: Path | None = None
) -> ChatSupply | None:
    """Opens what can be recovered from a database file, or returns None if that is nothing.

    An archive's database comes with the archive's files, as far as its checksums can be read.
    `packed_in` is the zip or tar file that the database was unpacked from, if any.
    """
    salvage = salvage_database(profile, path)
    if salvage is None:
        return None
    root = enclosing_archive(path)
    if root is not None and real_path(path) == real_path(root / DATABASE):
        name = packed_in or root
        try:
            sound = _open_sound_parts(profile, root, name, salvage.profile.global_database)
            return ChatSupply(packed_in or path, kind, sound, is_verified=True)
        except DataChangedError:
            raise
        except CursorkitError:  # the checksums are damaged too, or there is no room for the copy
            profile.warnings.add(f"{name} is used without comparing it with its checksums.")
    return ChatSupply.of_salvage(packed_in or path, kind, salvage)
