"""Builds a plan step by step. It writes nothing but its spool, a private folder of row changes."""

import os
import stat
from collections.abc import Callable
from enum import IntEnum, auto
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from cursorkit.change.plan.conservation import check_conservation
from cursorkit.change.plan.model import Intent, Plan, RequiredParts
from cursorkit.change.plan.pending import PlannedFilesystem
from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.change.plan.rows import checksum_rows, row_digests
from cursorkit.change.plan.spool import PAYLOAD
from cursorkit.change.plan.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    EditSearchIndex,
    MakeDirectory,
    Move,
    RemoveDirectory,
    ReplaceDatabase,
    Step,
    WriteArchive,
    WriteFile,
)
from cursorkit.chats.profile import Profile
from cursorkit.chats.references import RowCitations
from cursorkit.errors import ChatLossError, CursorkitError, UnreadableError
from cursorkit.sources.layout import DATABASE_NAME, DataKind, Layout
from cursorkit.sqlite.rows import Row
from cursorkit.system.copying import content_stamps, copy_file
from cursorkit.system.files import files_in, is_within, read_small, real_path
from cursorkit.system.hashing import hash_file
from cursorkit.text import splicing
from cursorkit.text.jsontext import BadJsonError, Json

_Result = TypeVar("_Result")


class _Stage(IntEnum):
    """Orders the steps of a plan, so that Cursor can use the data after a stop at any of them."""

    ARCHIVE = auto()
    REPLACE = auto()
    EARLY = auto()
    CONTENT = auto()
    INDEX = auto()
    LAST = auto()


def require_writable(layout: Layout) -> None:
    """Raises `CursorkitError` for a snapshot, an archive, a packed file or a lone database."""
    if layout.kind is DataKind.SNAPSHOT:
        raise CursorkitError(
            f"{layout.root} is a snapshot, and a snapshot is never changed. To bring its chats "
            "into Cursor, give it to `cursorkit import` as the source."
        )
    if layout.is_frozen:
        what = "an archive" if layout.kind is DataKind.ARCHIVE else "packed"
        raise CursorkitError(
            f"{layout.given} is {what}, and is not changed. To bring its chats into Cursor, give "
            "it to `cursorkit import` as the source."
        )
    if layout.kind is DataKind.FILE:
        raise CursorkitError(
            f"{layout.root} is a single database, and a change spans several files. Give --data "
            "the home directory or Cursor's data directory."
        )


class RowsSoFar(NamedTuple):
    """Says how the removals that are planned so far would leave the live databases."""

    leaving: dict[tuple[Path, str], set[str]]
    """By database and table, the keys of the rows that go or are replaced."""
    arriving: list[tuple[str, Row]]
    """What replaces them, each with its table."""


class PlanBuilder:
    """Collects steps, and makes a plan of them that is checked to lose no chat."""

    def __init__(self, profile: Profile, intent: Intent) -> None:
        require_writable(profile.layout)
        self.profile = profile
        self.intent = intent
        self.pending = PlannedFilesystem()
        self.required = RequiredParts()
        self.citations: RowCitations | None = None
        """What each row cites, if the planner has read them all. It spares the checks a scan."""
        self._steps: list[tuple[_Stage, Step]] = []
        self._editors: dict[Path, RowEditor] = {}
        self._written: dict[Path, WriteFile] = {}
        self._notes: dict[str, None] = {}
        self._visited: set[object] = set()
        self._cached_answers: dict[str, object] = {}
        self._relied_on: set[Path] = set()
        self._spool = profile.reader.scratch.new_path("plan")
        (self._spool / PAYLOAD).mkdir(parents=True)

    def note(self, text: str) -> None:
        """Adds a sentence to the preview's notes, once."""
        self._notes[text] = None

    def first_visit(self, thing: object) -> bool:
        """Returns True only the first time for each thing, as several moves may meet one chat."""
        is_first = thing not in self._visited
        self._visited.add(thing)
        return is_first

    def once(self, name: str, compute: Callable[[], _Result]) -> _Result:
        """Calls `compute` the first time that `name` is asked for, and remembers its result."""
        if name not in self._cached_answers:
            self._cached_answers[name] = compute()
        return cast(_Result, self._cached_answers[name])

    def may_write(self, path: Path) -> bool:
        """Returns True unless a path leads out of a copy or of someone else's home."""
        layout = self.profile.layout
        return layout.is_own or is_within(path, layout.root)

    def may_write_or_note(self, path: Path, what: str) -> bool:
        """Returns whether a path may be written, and notes in the preview if it may not."""
        if not self.may_write(path):
            self.note(f"{what} in {path} stay as they are: that is outside --data.")
        return self.may_write(path)

    def add(self, step: Step, *, last: bool = False) -> None:
        """Adds a step to the plan. With `last`, it runs after every change to an index."""
        self._add(step, _Stage.LAST if last else _Stage.CONTENT)

    def _add(self, step: Step, stage: _Stage) -> None:
        """Adds a step at a stage, and records its effect on the planned file system."""
        # An undo returns things to where its operation found them, which may be outside the data.
        if self.intent.undoes is None:
            self._require_inside_data(step)
        self._steps.append((stage, step))
        if not isinstance(step, EditRows):
            self.pending.record(step)

    def _require_inside_data(self, step: Step) -> None:
        """Raises `CursorkitError` if a step would write outside what `--data` names."""
        written = [step.path if isinstance(step, EditRows | WriteFile) else step.path.parent]
        if isinstance(step, Move) and step.target:
            written.append(step.target.parent)
        for path in written:
            if not self.may_write(path):
                raise CursorkitError(
                    f"{real_path(path)} would have to change, and it is outside --data "
                    f"({self.profile.layout.root}). Give --data a directory that holds it."
                )

    def refuse_links_out(self) -> None:
        """Raises `CursorkitError` if a part of the data lies behind a link that was not followed.

        A change that was planned without that part would be made by half.
        """
        layout = self.profile.layout
        for path in self.profile.warnings.unreadable:
            if layout.leads_out(path):
                raise CursorkitError(
                    f"Nothing was changed: {path} leads to {real_path(path)}, which is outside "
                    f"--data ({layout.root}). Replace the link with what it leads to."
                )

    def rely_on(self, database: Path) -> None:
        """Makes the write stop if this database changes after the preview."""
        self._relied_on.add(database)

    def make_directory(self, path: Path, mode: int | None = None) -> None:
        """Plans to make a directory and its parents, unless they will exist."""
        if not self.pending.exists(path):
            self.make_directory(path.parent)
            self.add(MakeDirectory(path, mode))

    def remove_if_emptied(self, directory: Path, *, last: bool = False) -> None:
        """Plans the removal of a directory, if the steps so far leave it empty."""
        found = self.pending.locate(directory)
        if found and not found.is_symlink() and self.pending.is_emptied(directory):
            self.add(RemoveDirectory(directory, stat.S_IMODE(found.stat().st_mode)), last=last)
            self.pending.forget(directory)

    def move(self, source: Path, target: Path, *, is_shared: bool = False) -> None:
        """Plans a move. `is_shared` marks a directory in which other chats may later save files."""
        self.make_directory(target.parent)
        self.add(Move(source, target, files=files_in(source) if is_shared else None))

    def displace(self, path: Path, *, last: bool = False) -> None:
        """Plans to move a file or a folder into the journal, from where an undo can return it."""
        self.add(Move(path), last=last)

    def read_file(self, path: Path) -> bytes | None:
        """Returns what a file will hold after the steps so far, or None if it will be absent."""
        if path in self._written:
            return self._written[path].after
        found = self.pending.locate(path)
        return read_small(found) if found else None

    def write_file(self, path: Path, data: bytes, modified_ns: int | None = None) -> None:
        """Plans to give a file this content, unless it has it."""
        if path in self._written:
            self._written[path].after = data
        elif (before := self.read_file(path)) != data:
            self.make_directory(path.parent)
            found = self.pending.locate(path)
            was_modified = found.stat().st_mtime_ns if found else None
            self._written[path] = WriteFile(path, before, data, was_modified, modified_ns)
            self.add(self._written[path])

    def edit_json_file(self, path: Path, edit: Callable[[Json], Json]) -> None:
        """Plans an edit of a JSON file that keeps its layout. A damaged file is left, and noted."""
        try:
            if (data := self.read_file(path)) is not None:
                self.write_file(path, splicing.edit_file(data, edit))
        except BadJsonError as error:
            self.note(f"Left as it is: {path}: {error}. Only plain JSON in UTF-8 is edited.")
        except UnreadableError as error:
            self.note(f"Left as it is: {error}")

    def add_file(
        self, source: Path, target: Path, chat: str | None = None, rows_sha256: str | None = None
    ) -> None:
        """Plans to create a file as a copy of `source`.

        It is copied now, so that the operation can finish without its source.
        """
        self.make_directory(target.parent)
        name = f"file-{len(self._steps)}"
        staged = self._spool / PAYLOAD / name
        copy_file(source, staged)
        status = source.stat()
        os.utime(staged, ns=(status.st_atime_ns, status.st_mtime_ns))
        self.add(AddFile(target, name, hash_file(staged), chat, rows_sha256))

    def edit_search_index(self, step: EditSearchIndex, rows: Path | None = None) -> None:
        """Plans to take chats out of Cursor's search index, or to put their saved `rows` back.

        A removal runs before other steps, since that database's format is the likeliest to surprise
        us.
        """
        if rows:
            step.payload = f"file-{len(self._steps)}"
            copy_file(rows, self._spool / PAYLOAD / step.payload)
        self._add(step, _Stage.LAST if rows else _Stage.EARLY)

    def replace_database(self, path: Path, rebuilt: Path, kept: Path) -> None:
        """Plans to put the file `rebuilt` in place of a ruined database, which becomes `kept`.

        The profile must already read `rebuilt` in the database's place.
        """
        name = f"file-{len(self._steps)}"
        copy_file(rebuilt, self._spool / PAYLOAD / name)
        rows = checksum_rows(row_digests(self.profile.reader.open(path)))
        self._add(ReplaceDatabase(path, name, hash_file(rebuilt), kept, rows), _Stage.REPLACE)
        self.rely_on(path)

    def write_archive(self, step: WriteArchive) -> None:
        """Plans to fill an archive before any other step runs. It may lie outside the data."""
        self.intent.archive = str(step.path)
        self._steps.append((_Stage.ARCHIVE, step))

    def rows(self, database: Path, *, before_its_move: bool = False) -> RowEditor:
        """Returns the editor for a database's rows, and plans the database if it is absent.

        Its chats' rows are written at the point in the plan where it was first asked for, and its
        index after all rows and files. `before_its_move` changes it where it is now.
        """
        if database not in self._editors:
            found = self.pending.locate(database)
            if found is None:
                self.make_directory(database.parent)
                self.add(CreateDatabase(database))
            else:
                self.rely_on(found)
            path = found if found and before_its_move else database
            steps = []
            for stage in (_Stage.CONTENT, _Stage.INDEX, _Stage.LAST):
                steps.append(EditRows(path, f"rows-{len(self._steps)}.gz"))
                self._add(steps[-1], stage if path == database else _Stage.EARLY)
            opener = partial(self.profile.reader.open, found) if found else None
            self._editors[database] = RowEditor(steps, self._spool, opener, self.note)
        return self._editors[database]

    def steps_so_far(self) -> list[Step]:
        """Returns the steps that have been added to the plan, in the order of adding."""
        return [step for _, step in self._steps]

    def rows_so_far(self) -> RowsSoFar:
        """Returns the rows that go and those that replace them, by the plan so far."""
        planned = RowsSoFar({}, [])
        for path, editor in self._editors.items():
            if path.name == DATABASE_NAME:
                for table, keys in editor.leaving_keys().items():
                    planned.leaving[path, table] = keys
                planned.arriving.extend(editor.held_rows())
        return planned

    def finish(self) -> Plan:
        """Orders the steps, checks that they lose no part of any chat, and returns the plan."""
        self.refuse_links_out()
        for editor in self._editors.values():
            editor.finish()
        ordered = (step for _, step in sorted(self._steps, key=lambda staged: staged[0]))
        steps = [
            step
            for step in ordered
            if not isinstance(step, EditRows) or step.changed or step.shrink
        ]
        self.intent.notes += self._notes
        self.intent.brings_chats = bool(self.intent.brings_chats)
        layout, reader = self.profile.layout, self.profile.reader
        try:
            outcome = check_conservation(
                layout,
                reader,
                self.intent,
                steps,
                self._spool,
                self.required,
                progress=self.profile.progress,
                citations=self.citations,
            )
        except ChatLossError as error:
            doctor = layout.command("doctor")
            error.add_note(f"Nothing was changed. To see what is wrong with the data: {doctor}")
            raise
        reader.check_unchanged()
        reader.end_full_scan()
        stamps = {path: reader.stamps.get(path) or content_stamps(path) for path in self._relied_on}
        plan = Plan(self.profile, self.intent, steps, self._spool, stamps, outcome=outcome)
        for step in plan.row_steps:
            plan.source_stamps |= {path: content_stamps(path) for path in step.sources}
        return plan
