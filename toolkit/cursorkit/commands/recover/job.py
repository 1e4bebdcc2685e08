"""Which databases are searched, where their rows go, and the result."""

import os
from dataclasses import dataclass
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.commands.recover.output import (
    INDEX_KEYS,
    PROVENANCE_NAME,
    SET_ASIDE_NAME,
    Origin,
    RecoveredChats,
    RecoveryOutput,
)
from cursorkit.commands.recover.reasons import RowStatus
from cursorkit.commands.recover.with_backups import (
    DatabaseWithBackups,
    RecoveryContext,
    SourceReport,
)
from cursorkit.errors import DataNotFoundError, UnreadableError
from cursorkit.format.indexes.workspaces import read_workspace
from cursorkit.format.keys import HEADERS, ITEMS
from cursorkit.format.model import Workspace
from cursorkit.format.stores.raw_rows import RawRow
from cursorkit.format.stores.recovered import write_failures
from cursorkit.sources.folders import guess_platform
from cursorkit.sources.layout import DATABASE_NAME, WORKSPACE_FILE_NAME, DataKind, backup_files
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import copying
from cursorkit.system.files import absolute_path, may_exist, read_small
from cursorkit.text import jsontext

_MAIN = Path(DATABASE_NAME)
LIMITS = (
    "Rows can't come back once their bytes were vacuumed away, zeroed by secure delete or "
    "overwritten by later writes."
)


@dataclass(frozen=True)
class RowCounts:
    """The rows that were found, by grade."""

    exact: int
    derived: int
    older: int
    doubtful: int
    partial: int


@dataclass(frozen=True)
class RecoveredChat:
    """A chat of which some rows came back."""

    id: str
    messages: int
    has_record: bool


@dataclass(frozen=True)
class Recovery:
    """What was recovered, and where it was written."""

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
    """Search the profile's databases and write what is found under `directory`.

    `include_doubtful` fills gaps with whole rows whose overflow pages may have been reused.
    """
    destination = absolute_path(directory)
    require_output_directory(profile.layout, destination)
    with write_failures(destination), RecoveryOutput(destination) as output:
        job = _Job(profile, output, include_doubtful)
        job.run()
    chats = job.chats
    return Recovery(
        directory=destination,
        database=destination / _MAIN,
        workspace_databases=job.workspace_databases,
        set_aside=destination / SET_ASIDE_NAME,
        provenance=destination / PROVENANCE_NAME,
        rows=RowCounts(**{status.value: output.counts[status] for status in RowStatus}),
        doubtful_included=output.doubtful_included,
        conversations=[
            RecoveredChat(chat, messages, chat in chats.with_record)
            for chat, messages in sorted(chats.messages.items())
        ],
        sources=job.sources,
    )


class _Job:
    def __init__(self, profile: Profile, output: RecoveryOutput, include_doubtful: bool) -> None:
        self._layout, self._warnings, self._output = profile.layout, profile.warnings, output
        self._context = RecoveryContext(
            profile.reader, output, profile.warnings, profile.progress, include_doubtful
        )
        self.chats = RecoveredChats()
        self.sources: list[SourceReport] = []
        self.workspace_databases: list[Path] = []

    def run(self) -> None:
        layout = self._layout
        self._output.database(_MAIN)
        if layout.kind is DataKind.FILE:
            self._search_main([layout.root])
            if backup_files(layout.root):
                self._warnings.add(
                    f"Spare copies beside {layout.root} were not searched. Give --data Cursor's "
                    "data directory to include them."
                )
            if layout.global_database is None:
                self._copy_description(layout.root.parent, Path())
        else:
            if layout.global_database:
                self._search_main(_with_spares(layout.global_database))
            for directory in layout.workspace_directories(self._warnings):
                self._search_workspace(directory)
        if not self.sources:
            self._fail()
        self.chats.write_headers(self._output, _MAIN)
        self._output.finish(_MAIN)

    def _fail(self) -> None:
        for message in self._warnings.unreadable.values():
            raise UnreadableError(message)
        raise DataNotFoundError(
            f"There is no {DATABASE_NAME} under {self._layout.root}. Give --data the file itself."
        )

    def _search_main(self, paths: list[Path]) -> None:
        def observe(is_written: bool, table: str, row: RawRow, origin: Origin) -> None:
            if is_written:
                self.chats.note_recovered(table, row)
            self.chats.note_index(table, row, origin)

        family = DatabaseWithBackups(paths, _MAIN, self._context, observe)
        with family.recovered():
            # A chat that lost only some rows, or only its body, is still in the live index.
            wanted = [(HEADERS, jsontext.to_bytes(chat)) for chat in self.chats.without_header]
            for table, key in [*wanted, *((ITEMS, key) for key in INDEX_KEYS)] if wanted else ():
                if live := family.live_row(table, key):
                    self.chats.note_index(table, *live)
        self.sources += family.reports.values()

    def _search_workspace(self, directory: Path) -> None:
        workspace: Workspace = read_workspace(self._layout, directory, self._warnings)
        locations = [workspace.location] if workspace.location else []
        owner = (workspace, guess_platform(self._layout, locations))

        def observe(is_written: bool, table: str, row: RawRow, origin: Origin) -> None:
            self.chats.note_index(table, row, origin, owner)

        target = Path("workspaces", directory.name, DATABASE_NAME)
        paths = _with_spares(self._layout.workspace_database(directory))
        family = DatabaseWithBackups(paths, target, self._context, observe)
        with family.recovered():
            for key in INDEX_KEYS if self.chats.messages else ():
                if live := family.live_row(ITEMS, key):
                    self.chats.note_index(ITEMS, *live, owner)
        self.sources += family.reports.values()
        if self._output.finish(target):
            self.workspace_databases.append(self._output.directory / target)
            self._copy_description(directory, target.parent)

    def _copy_description(self, source: Path, target: Path) -> None:
        """So that the chats of a recovered workspace database know their folder."""
        try:
            description = read_small(source / WORKSPACE_FILE_NAME)
        except UnreadableError:
            return
        with copying.create_private(self._output.directory / target / WORKSPACE_FILE_NAME) as file:
            file.write(description)


def _with_spares(database: Path) -> list[Path]:
    """The database, then its spare copies from the newest. Nothing if none of them exists."""
    stamps = {path: copying.stamp(path) for path in backup_files(database)}
    ages = {path: -stamp.modified_ns for path, stamp in stamps.items() if stamp}
    spares = sorted(ages, key=ages.__getitem__)
    return [database, *spares] if spares or may_exist(database) else []
