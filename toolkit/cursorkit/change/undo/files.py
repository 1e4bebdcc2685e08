"""Plans the reverse of an operation's file steps, against the files as they are now."""

import os
from functools import cached_property
from pathlib import Path

from cursorkit.archives.reading import ArchiveReader
from cursorkit.change.apply.archiving import not_in_archive
from cursorkit.change.journal import Journal
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.merging import free_name, merge_rows
from cursorkit.change.plan.steps import (
    AddFile,
    EditSearchIndex,
    Move,
    RemoveDirectory,
    RemoveFile,
    WriteFile,
)
from cursorkit.change.three_way import merge_file
from cursorkit.change.undo.chats import UndoDecisions
from cursorkit.chats.compare import hash_store_rows
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format import stores
from cursorkit.format.blobs.cited_files import CitedFile, file_at, is_other_version
from cursorkit.format.keys import DISK_KV, chat_rows
from cursorkit.format.stores import chat_of_file
from cursorkit.sources.layout import DATABASE_NAME, WORKSPACE_FILE_NAME
from cursorkit.system import disk
from cursorkit.system.copying import pending_files
from cursorkit.system.files import SIDECARS, files_in, parts_under
from cursorkit.system.hashing import hash_file


class FileReverser:
    """Plans the reverse of each file step."""

    def __init__(
        self,
        builder: PlanBuilder,
        journal: Journal,
        decisions: UndoDecisions,
        archive: ArchiveReader,
    ) -> None:
        self._archive = archive
        self._builder, self._journal, self._decisions = builder, journal, decisions
        self._pending, self._layout = builder.pending, builder.profile.layout
        self.inexact: list[str] = []
        self.changed_chats: set[str] = set()
        """Chats that the operation removed, and whose files are there again with other content."""
        self.needed: set[Path] = set()
        """Images, plans and canvases that the operation brought, and that other chats cite."""

    def keep_used_chats(self) -> None:
        """Marks a chat that the operation brought as staying, if its files changed since."""
        added = {step.path for step in self._journal.steps if isinstance(step, AddFile)}
        for _, step in self._journal.begun_steps():
            if isinstance(step, AddFile) and step.chat and step.path.exists():
                has_new_wal = not added.issuperset(pending_files(step.path))
                has_other_bytes = has_new_wal or hash_file(step.path) != step.sha256
                if has_other_bytes and not self._has_same_rows(step):
                    self._decisions.keep(step.chat)
            elif isinstance(step, WriteFile) and (owner := chat_of_file(self._layout, step.path)):
                content = self._builder.read_file(step.path)
                is_changed = content not in (None, step.before, step.after)
                if is_changed and self._journal.intent.brings(owner):
                    self._decisions.keep(owner)

    def _has_same_rows(self, step: AddFile) -> bool:
        """Returns True if a store that the operation added still has just the rows it came with."""
        if step.rows_sha256 is None:
            return False
        try:
            return hash_store_rows(self._builder.profile.reader.open(step.path)) == step.rows_sha256
        except UnreadableError:
            return False

    def leaving_cited_files(self) -> set[CitedFile]:
        """Returns the images, plans and canvases that the operation added, for chats that go."""
        added = (step for _, step in self._journal.begun_steps() if isinstance(step, AddFile))
        leaving = (step.path for step in added if not self._decisions.stays(step.chat))
        files = filter(None, (file_at(self._layout, path) for path in leaving))
        return {file for file in files if not is_other_version(file.name)}

    def _belongs_to_staying_chat(self, path: Path) -> bool:
        """Returns True if a file belongs to a chat that the undo leaves as it is."""
        return self._decisions.stays(chat_of_file(self._layout, path))

    @cached_property
    def _cited_by_staying_chats(self) -> set[Path]:
        """Returns the moved images and the like that a staying chat links to by their new path."""
        database, staying = self._layout.global_database, self._decisions.staying
        targets = {
            step.target: os.fsencode(step.target.name)
            for step in self._journal.steps
            if isinstance(step, Move) and step.target and not step.is_project
            if staying and step.target.is_file() and not chat_of_file(self._layout, step.target)
        }
        if not (targets and database and database.exists()):
            return set()
        opened = self._builder.profile.reader.open(database)
        values = (
            row.value for chat_id in staying for _, row in chat_rows(opened, DISK_KV, chat_id)
        )
        return {
            path for value in values for path, name in targets.items() if name in (value or b"")
        }

    def move_back(self, step: Move, number: int) -> None:
        """Plans to move a file or a folder back, merging it if its old place was made again."""
        target = step.target or self._journal.displaced(number)
        is_deleted = self._decisions.is_deleted(chat_of_file(self._layout, step.path))
        if self._belongs_to_staying_chat(step.path) or target in self._cited_by_staying_chats:
            return
        moved, original = self._pending.locate(target), self._pending.locate(step.path)
        if moved is None or (is_deleted and step.target is None):
            if original is None and not is_deleted:
                self.inexact.append(f"{target} is gone")
        elif later := self._added_since(step, moved):
            self._move_back_all_but(later, target, step.path)
        elif original is None or disk.is_same_entry(moved, original):
            self._builder.make_directory(step.path.parent)
            self._builder.add(Move(target, step.path, step.is_project), last=step.is_project)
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

    def _added_since(self, step: Move, moved: Path) -> set[str]:
        """Returns the files saved in a project's folder under `~/.cursor` since it was moved."""
        roots = stores.TRANSCRIPTS.roots(self._layout)
        is_shared = any(parts_under(step.path, root) for root in roots)
        if not (is_shared and step.target) or chat_of_file(self._layout, step.path):
            return set()
        names = files_in(moved)
        if step.files is not None:
            return set(names).difference(step.files)
        ended = self._journal.last_written_ns
        return {name for name in names if (moved / name).lstat().st_mtime_ns > ended}

    def _move_back_all_but(self, later: set[str], source: Path, target: Path) -> None:
        """Plans to move a folder's files back one by one, except for those added since."""
        for name in files_in(source):
            if name not in later:
                self._merge_back(source / name, target / name, is_displaced=False)
        self.inexact.append(f"{source} has files that were added since, and they stay")

    def _merge_back(self, source: Path, target: Path, *, is_displaced: bool) -> None:
        """Plans to merge a file or a folder back into a place that Cursor has made again."""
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
            self.inexact.append(f"{target} was made again since, so the old one is merged into it")
        elif not disk.has_same_content(source, present):
            if not is_displaced:
                self._builder.move(source, free_name(self._builder, target))
            self.inexact.append(f"{target} was made again since, and stays")

    def restore(self, step: WriteFile) -> None:
        """Plans to give a file its earlier content, keeping any changes that were made since."""
        current = self._builder.read_file(step.path)
        if current == step.before or self._belongs_to_staying_chat(step.path):
            return
        if current != step.after:
            self.inexact.append(f"{step.path} has changed since, and keeps those changes")
            if current is not None:
                self._builder.write_file(step.path, merge_file(step.after, step.before, current))
        elif step.before is not None:
            self._builder.write_file(step.path, step.before, step.before_modified_ns)
        elif step.path.name != WORKSPACE_FILE_NAME or self._is_alone(step.path):
            self._builder.displace(step.path, last=True)

    def _is_alone(self, path: Path) -> bool:
        """Returns True if a file is all that will be left in its folder."""
        others = self._pending.files_under(path.parent)
        leftovers = (disk.PARTIAL_SUFFIX, *SIDECARS)
        return all(other == path or other.name.endswith(leftovers) for other in others)

    def bring_back(self, step: RemoveFile) -> None:
        """Plans to restore a deleted file from the operation's archive."""
        # A WAL beside another database than its own would corrupt that one.
        main = step.path.with_name(step.path.name.rpartition("-")[0] or "-")
        is_stray = step.path.name.endswith(SIDECARS) and self._pending.locate(main) is not None
        present = self._pending.locate(step.path)
        if present and step.chat and hash_file(present) != step.sha256:
            self.changed_chats.add(step.chat)
        if not (is_stray or self._pending.exists(step.path) or self._decisions.stays(step.chat)):
            if (file := self._archive.file(step.sha256)) is None:
                raise not_in_archive(self._journal.intent, step.path)
            self._builder.add_file(file, step.path, step.chat)

    def index_again(self, step: EditSearchIndex) -> None:
        """Plans to put the chats' saved rows back into Cursor's search index."""
        if step.saved and step.path.exists() and (rows := self._archive.file(step.saved)):
            self._builder.edit_search_index(EditSearchIndex(step.path, step.chats), rows)

    def remove_file(self, step: AddFile) -> None:
        """Plans to set aside a file that the operation added, unless it is still needed."""
        present = self._pending.locate(step.path)
        if present is None or self._decisions.stays(step.chat) or step.path in self.needed:
            return
        if step.chat is None and hash_file(present) != step.sha256:
            self.inexact.append(f"{step.path} has changed since, and stays")
        else:
            self._builder.rely_on(step.path)
            self._builder.displace(step.path, last=True)

    def remove_directory(self, path: Path) -> None:
        """Plans to remove a directory that the operation made, if it ends up empty."""
        if self._pending.locate(path):
            self._builder.add(RemoveDirectory(path), last=True)

    def remove_database(self, path: Path) -> None:
        """Plans to set aside a database that the operation made, unless Cursor has filled it."""
        if self._pending.locate(path) is None:
            return
        database = self._builder.profile.reader.open(path)
        rows = sum(database.measure(table)[0] for table in database.tables)
        if rows + self._builder.rows(path).rows_gained > 0:
            self._builder.note(f"{path} stays: it holds what Cursor has stored since.")
        else:
            self._builder.displace(path, last=True)
