"""Runs a recovery: chooses the databases to search and where their rows go, and sums it up."""

import os
from dataclasses import dataclass
from pathlib import Path

from cursorkit.archives.reading import verify_data
from cursorkit.chats.profile import Profile, subject_without_reading
from cursorkit.errors import DataNotFoundError, UnreadableError
from cursorkit.format.indexes.workspaces import read_workspace
from cursorkit.format.keys import HEADERS, ITEMS
from cursorkit.format.model import Workspace
from cursorkit.format.stores.raw_rows import RawRow
from cursorkit.format.stores.recovered import explaining_write_errors
from cursorkit.salvage.output import (
    INDEX_KEYS,
    PROVENANCE_NAME,
    SET_ASIDE_NAME,
    Origin,
    RecoveredChats,
    RecoveryOutput,
    RowStatus,
)
from cursorkit.salvage.with_backups import (
    DatabaseWithBackups,
    RecoveryContext,
    SourceReport,
)
from cursorkit.sources.folders import guess_platform
from cursorkit.sources.layout import DATABASE_NAME, WORKSPACE_FILE_NAME, DataKind, backup_files
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import copying
from cursorkit.system.files import absolute_path, may_exist, read_small
from cursorkit.text import jsontext

_MAIN_DATABASE = Path(DATABASE_NAME)
LIMITS = (
    "Rows can't come back once their bytes were vacuumed away, zeroed by secure delete or "
    "overwritten by later writes."
)


@dataclass(frozen=True)
class RowCounts:
    """Counts the rows that were found, by grade."""

    exact: int
    derived: int
    older: int
    doubtful: int
    partial: int


@dataclass(frozen=True)
class RecoveredChat:
    """Describes a chat of which some rows were recovered."""

    id: str
    messages: int
    has_record: bool


@dataclass(frozen=True)
class Recovery:
    """Says what was recovered, and where it was written."""

    directory: Path
    database: Path
    workspace_databases: list[Path]
    set_aside: Path
    provenance: Path
    rows: RowCounts
    doubtful_included: int
    conversations: list[RecoveredChat]
    sources: list[SourceReport]
    limits: str = LIMITS


def recover_rows(
    profile: Profile, directory: str | os.PathLike[str], *, include_doubtful: bool = False
) -> Recovery:
    """Searches the profile's databases for lost rows, and writes those under `directory`.

    `include_doubtful` fills gaps with whole rows whose overflow pages may have been reused.
    """
    destination = absolute_path(directory)
    require_output_directory(profile.layout, destination)
    verify_data(profile)
    subject = subject_without_reading(profile.layout)
    with explaining_write_errors(destination), RecoveryOutput(destination, subject) as output:
        job = _Job(profile, output, include_doubtful)
        job.run()
    chats = job.chats
    return Recovery(
        directory=destination,
        database=destination / _MAIN_DATABASE,
        workspace_databases=job.workspace_databases,
        set_aside=destination / SET_ASIDE_NAME,
        provenance=destination / PROVENANCE_NAME,
        rows=RowCounts(**{status.value: output.counts[status] for status in RowStatus}),
        doubtful_included=output.doubtful_included,
        conversations=[
            RecoveredChat(chat_id, message_count, chat_id in chats.with_record)
            for chat_id, message_count in sorted(chats.message_counts.items())
        ],
        sources=job.sources,
    )


class _Job:
    """Searches a profile's main database and then each workspace's, and writes what they hold."""

    def __init__(self, profile: Profile, output: RecoveryOutput, include_doubtful: bool) -> None:
        self._layout = profile.layout
        self._warnings = profile.warnings
        self._output = output
        self._context = RecoveryContext(
            profile.reader, output, profile.warnings, profile.progress, include_doubtful
        )
        self.chats = RecoveredChats()
        self.sources: list[SourceReport] = []
        self.workspace_databases: list[Path] = []

    def run(self) -> None:
        """Recovers every database, adds the missing chat headers and finishes the main database."""
        layout = self._layout
        self._output.database(_MAIN_DATABASE)  # it is created even if no row is found
        if layout.kind is DataKind.FILE:
            self._search_main([layout.root])
            if backup_files(layout.root):
                self._warnings.add(
                    f"Spare copies beside {layout.root} were not searched. Give --data Cursor's "
                    "data directory to include them."
                )
            if layout.global_database is None:
                self._copy_workspace_file(layout.root.parent, Path())
        else:
            if layout.global_database:
                self._search_main(_with_backups(layout.global_database))
            for directory in layout.workspace_directories(self._warnings):
                self._search_workspace(directory)
        if not self.sources:
            self._raise_nothing_searched()
        self.chats.write_headers(self._output, _MAIN_DATABASE)
        self._output.finish(_MAIN_DATABASE)

    def _raise_nothing_searched(self) -> None:
        """Raises the first error from reading a database, or else says that none was found."""
        if self._warnings.unreadable:
            first_message = next(iter(self._warnings.unreadable.values()))
            raise UnreadableError(first_message)
        raise DataNotFoundError(
            f"There is no {DATABASE_NAME} under {self._layout.root}. Give --data the file itself."
        )

    def _search_main(self, paths: list[Path]) -> None:
        """Recovers the main database and its backups, and notes which chats came back."""

        def observe(is_written: bool, table: str, row: RawRow, origin: Origin) -> None:
            """Notes the chat that a written row belongs to, and the headers in any whole row."""
            if is_written:
                self.chats.note_recovered(table, row)
            self.chats.note_headers(table, row, origin)

        database = DatabaseWithBackups(paths, _MAIN_DATABASE, self._context, observe)
        with database.recovered():
            # A chat that lost only some rows, or only its body, is still in the live index.
            if chat_ids := self.chats.without_header:
                index_rows = [(HEADERS, jsontext.to_bytes(chat_id)) for chat_id in chat_ids]
                index_rows += [(ITEMS, key) for key in INDEX_KEYS]
                for table, key in index_rows:
                    if row_and_origin := database.live_row(table, key):
                        self.chats.note_headers(table, *row_and_origin)
        self.sources += database.reports.values()

    def _search_workspace(self, directory: Path) -> None:
        """Recovers one workspace's database, and notes the headers it has for recovered chats."""
        workspace: Workspace = read_workspace(self._layout, directory, self._warnings)
        locations = [workspace.location] if workspace.location else []
        owner = (workspace, guess_platform(self._layout, locations))

        def observe(is_written: bool, table: str, row: RawRow, origin: Origin) -> None:
            """Notes the headers in a whole row, as those of this workspace's chats."""
            self.chats.note_headers(table, row, origin, owner)

        target = Path("workspaces", directory.name, DATABASE_NAME)
        paths = _with_backups(self._layout.workspace_database(directory))
        database = DatabaseWithBackups(paths, target, self._context, observe)
        with database.recovered():
            if self.chats.message_counts:
                for key in INDEX_KEYS:
                    if row_and_origin := database.live_row(ITEMS, key):
                        self.chats.note_headers(ITEMS, *row_and_origin, owner)
        self.sources += database.reports.values()
        if self._output.finish(target):
            self.workspace_databases.append(self._output.directory / target)
            self._copy_workspace_file(directory, target.parent)

    def _copy_workspace_file(self, source: Path, target: Path) -> None:
        """Copies the file that names a workspace's folder, so that its chats keep that folder."""
        try:
            content = read_small(source / WORKSPACE_FILE_NAME)
        except UnreadableError:
            return
        with copying.create_private(self._output.directory / target / WORKSPACE_FILE_NAME) as file:
            file.write(content)


def _with_backups(database: Path) -> list[Path]:
    """Returns a database's path, then its backups, newest first. Empty if none of them exists."""
    stamps = {path: copying.stamp(path) for path in backup_files(database)}
    modified = {path: stamp.modified_ns for path, stamp in stamps.items() if stamp}
    backups = sorted(modified, key=lambda path: -modified[path])
    if backups or may_exist(database):
        return [database, *backups]
    return []
