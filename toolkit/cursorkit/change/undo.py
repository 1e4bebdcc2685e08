"""Plans an undo. It is worked out afresh from the data, so a killed undo is simply run again."""

import os
from dataclasses import replace
from pathlib import Path

import msgspec

from cursorkit import jsontext
from cursorkit.change import disk, tables
from cursorkit.change.builder import PlanBuilder
from cursorkit.change.guards import write_lock
from cursorkit.change.journal import (
    Journal,
    Status,
    describe_unfinished,
    list_journals,
    unfinished_journal,
)
from cursorkit.change.merging import free_name, merge_rows
from cursorkit.change.plan import Intent, Plan, PlannedMove
from cursorkit.change.revert import revert_value
from cursorkit.change.rows import damaged_journal
from cursorkit.change.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    MakeDirectory,
    Move,
    RemoveDirectory,
    WriteFile,
)
from cursorkit.change.undo_rows import RowReverser
from cursorkit.errors import CursorkitError
from cursorkit.history.index import global_entries
from cursorkit.paths.location import Location, parse_uri
from cursorkit.profile import Profile
from cursorkit.reporting import Warnings
from cursorkit.storage import host
from cursorkit.storage.copying import pending_files
from cursorkit.storage.files import SIDECARS, decode_text
from cursorkit.storage.hashing import hash_file
from cursorkit.storage.layout import DATABASE_NAME, PROJECT_STORE, WORKSPACE_FILE_NAME, Layout
from cursorkit.wording import count


def choose_operation(layout: Layout, wanted: str | None) -> Journal:
    """The operation with this id or number; by default the latest that is still in effect."""
    journals = list_journals(layout)
    unfinished = unfinished_journal(layout)
    due = unfinished and (unfinished.header.undoes or unfinished.id)
    if wanted or due:
        name = wanted or due or ""
        found = [
            each for each in journals if name in (each.id, str(each.number), f"{each.number:04}")
        ]
        if not found:
            raise CursorkitError(
                f"There is no operation '{name}' for {layout.data_directory}. "
                "`cursorkit log` lists them."
            )
        if unfinished and found[0].id != due:
            raise CursorkitError(describe_unfinished(unfinished, layout))
        if not unfinished:
            _require_undoable(found[0], journals)
        return found[0]
    for journal in reversed(journals):
        if journal.header.status is Status.APPLIED and journal.header.undoes is None:
            return journal
    raise CursorkitError(
        f"There is nothing to undo for {layout.data_directory}. See `cursorkit log`."
    )


def _touched(intent: Intent) -> set[str]:
    ids = {each for move in intent.moves for each in (move.old_id, move.new_id)}
    return ids | {chat.id for chat in intent.chats}


def _require_undoable(journal: Journal, journals: list[Journal]) -> None:
    if journal.header.undoes:
        raise CursorkitError(
            f"Operation {journal.id} is an undo. Run the first command again instead."
        )
    if journal.header.status is not Status.APPLIED:
        raise CursorkitError(f"Operation {journal.id} has been undone already.")
    for later in reversed(journals[journals.index(journal) + 1 :]):
        if later.is_in_effect and _touched(later.intent) & _touched(journal.intent):
            raise CursorkitError(
                f"Operation {later.id} changed the same chats or workspaces later. Undo it first."
            )


def plan_undo(profile: Profile, operation: str | None = None, *, dry_run: bool = False) -> Plan:
    """Reads in place: an undo must work where there is no room for a copy."""
    journal = choose_operation(profile.layout, operation)
    if not dry_run:
        with write_lock(profile.layout):
            for step in journal.steps:
                if isinstance(step, EditRows) and step.path.exists() and pending_files(step.path):
                    with tables.open_live(step.path):  # folds in the WAL that a crash left
                        pass
    profile.forget()
    profile.reader.prefer_in_place()
    return _UndoPlanner(profile, journal).plan()


def _locations(uris: tuple[str, str]) -> list[Location]:
    return [parse_uri(uri) or Location("/") for uri in uris]


class _UndoPlanner:
    def __init__(self, profile: Profile, journal: Journal) -> None:
        self._journal = journal
        header = journal.header
        summary = [f"Undo operation {journal.id}: {header.summary}"]
        self._builder = PlanBuilder(profile, Intent("undo", [], summary, undoes=journal.id))
        self._pending = self._builder.pending
        self._rows = RowReverser(self._builder, journal)
        self._inexact = self._rows.inexact

    def plan(self) -> Plan:
        begun = list(enumerate(self._journal.steps[: self._journal.steps_done + 1]))
        if self._journal.intent.command == "import":
            self._find_kept_chats()
        for number, step in reversed(begun):
            match step:
                case Move():
                    self._move_back(step, step.target or self._journal.displaced(number), number)
                case WriteFile():
                    self._restore_file(step)
                case AddFile() if step.chat not in self._rows.kept_chats:
                    if self._pending.locate(step.path):
                        self._builder.displace(step.path)
                case EditRows():
                    self._rows.reverse(self._where_it_is_now(step))
                case CreateDatabase():
                    self._remove_database(step.path)
                case MakeDirectory() if self._pending.locate(step.path):
                    self._builder.add(RemoveDirectory(step.path))
                case RemoveDirectory():
                    self._builder.make_directory(step.path, step.mode)
        if self._journal.intent.command == "migrate":
            self._find_relisted_chats()
        self._describe()
        return self._builder.finish()

    def _where_it_is_now(self, step: EditRows) -> EditRows:
        """A project's own database goes with its folder, which may have been renamed back."""
        if self._pending.locate(step.path) or step.path.parts[-2:] != PROJECT_STORE.parts:
            return step
        for pair in self._journal.intent.path_pairs:
            old, new = (Path(each.fs_path(host.platform())) for each in _locations(pair))
            path = old / step.path.relative_to(new) if step.path.is_relative_to(new) else None
            if path and self._pending.locate(path) and self._builder.may_write(path):
                return msgspec.structs.replace(step, path=path)
        self._inexact.append(f"{step.path} is gone")
        return step

    def _find_relisted_chats(self) -> None:
        """A newer Cursor may have put a moved chat into an index that we never wrote."""
        path = self._builder.profile.layout.global_database
        moved = {
            chat.id: chat.workspace_id
            for chat in self._journal.intent.chats
            if chat.listed and chat.workspace_id != chat.old_workspace_id
        }
        if not (moved and path and path.exists()):
            return
        for entry in global_entries(self._builder.profile.reader.open(path), Warnings()):
            is_at_new = entry.claim.workspace_id == moved.get(entry.chat_id, "")
            if is_at_new and (entry.claim.source.table, entry.chat_id) not in self._rows.headers:
                self._inexact.append(
                    f"Cursor has since listed chat {entry.chat_id} under the new folder, where it "
                    "stays until you migrate it back"
                )

    def _find_kept_chats(self) -> None:
        added = {step.path for step in self._journal.steps if isinstance(step, AddFile)}
        for step in self._journal.steps:
            if isinstance(step, EditRows):
                self._rows.find_kept_chats(step)
            elif isinstance(step, AddFile) and step.chat and step.path.exists():
                has_new_wal = not added.issuperset(pending_files(step.path))
                if has_new_wal or hash_file(step.path) != step.sha256:
                    self._rows.kept_chats.add(step.chat)
        self._rows.keep_subagents()

    def _describe(self) -> None:
        done, intent, kept = self._journal.intent, self._builder.intent, self._rows.kept_chats
        for chat in done.chats:
            if chat.id in kept:
                name = f"'{chat.title}' ({chat.id})" if chat.title else chat.id
                self._builder.note(f"Chat {name} has been used since, so it stays, whole.")
        for text in self._inexact:
            self._builder.note(f"Not reverted exactly: {text}.")
        if self._inexact and done.moves:
            self._builder.note("Chats and links that were added since stay with the new folder.")
        intent.moves = [PlannedMove(m.new, m.old, m.new_id, m.old_id, m.chats) for m in done.moves]
        # What Cursor has changed since, such as a chat it deleted, is no failure of the undo.
        is_exact = not self._inexact and done.command == "migrate"
        intent.chats = [
            replace(
                chat,
                old_workspace_id=chat.workspace_id,
                workspace_id=chat.old_workspace_id,
                listed=chat.listed and is_exact,
            )
            for chat in done.chats
            if chat.id not in kept
        ]
        if intent.chats:
            intent.summary.append(
                f"It takes back the change to {count(len(intent.chats), 'chat')}."
            )

    def _move_back(self, step: Move, target: Path, number: int) -> None:
        moved, original = self._pending.locate(target), self._pending.locate(step.path)
        if moved is None:
            if original is None and step.target is None and number < self._journal.steps_done:
                raise damaged_journal(target, "it is missing")
            if original is None:
                self._inexact.append(f"{target} is gone")
        elif original is None or disk.is_same_entry(moved, original):
            self._builder.make_directory(step.path.parent)
            self._builder.add(Move(target, step.path, step.is_project))
        elif step.is_project:
            raise CursorkitError(
                f"{target} can't be renamed back, because {step.path} exists. Move that aside, "
                "and run the command again."
            )
        elif disk.has_same_content(moved, original):
            if step.target:
                self._builder.displace(target)
        else:
            self._merge_back(target, step.path, is_displaced=step.target is None)

    def _merge_back(self, source: Path, target: Path, *, is_displaced: bool) -> None:
        """Cursor has made the old place again, as when the folder was renamed back and opened."""
        present = self._pending.locate(target)
        if present is None:
            self._builder.move(source, target)
        elif source.is_dir() and present.is_dir():
            for name in sorted(os.listdir(source)):
                # A WAL beside another database than its own would corrupt that one.
                if not name.endswith(SIDECARS) or not (present / name.rpartition("-")[0]).exists():
                    self._merge_back(source / name, target / name, is_displaced=is_displaced)
        elif source.name == DATABASE_NAME:
            database = self._builder.profile.reader.open(source)
            merge_rows(self._builder, database, self._builder.rows(target))
            self._inexact.append(f"{target} was made again since, so the old one is merged into it")
        elif not disk.has_same_content(source, present):
            if not is_displaced:
                self._builder.move(source, free_name(self._builder, target))
            self._inexact.append(f"{target} was made again since, and stays")

    def _restore_file(self, step: WriteFile) -> None:
        current = self._builder.read_file(step.path)
        if current == step.before:
            return
        if current != step.after:
            self._inexact.append(f"{step.path} has changed since, and keeps those changes")
            sides = (step.before, step.after)
            before, after = (jsontext.try_parse(decode_text(side or b"")) for side in sides)
            if before is not None and after is not None:
                self._builder.edit_json_file(
                    step.path, lambda now: revert_value(before, after, now)
                )
        elif step.before is not None:
            self._builder.write_file(step.path, step.before, step.before_modified_ns)
        elif step.path.name != WORKSPACE_FILE_NAME or self._is_alone(step.path):
            self._builder.displace(step.path)

    def _is_alone(self, path: Path) -> bool:
        """A workspace that is in use keeps the file that names its folder."""
        others = self._pending.files_under(path.parent)
        leftovers = (disk.PARTIAL_SUFFIX, *SIDECARS)
        return all(each == path or each.name.endswith(leftovers) for each in others)

    def _remove_database(self, path: Path) -> None:
        if self._pending.locate(path) is None:
            return
        database = self._builder.profile.reader.open(path)
        if (
            sum(database.measure(table)[0] for table in database.tables)
            > self._rows.rows_removed[path]
        ):
            self._builder.note(f"{path} stays: it holds what Cursor has stored since.")
            return
        self._builder.displace(path)
