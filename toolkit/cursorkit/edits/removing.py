"""Plans the removal of whole chats and of blobs, and puts them into an archive first."""

import json
import time
from collections import defaultdict
from collections.abc import Collection
from itertools import chain
from pathlib import Path

from cursorkit.archives.adding import COMMIT_BYTES, Archiver, describe_archive
from cursorkit.archives.writing import write_archive
from cursorkit.change.builder import PlanBuilder
from cursorkit.change.plan import Plan, PlannedChat, Removal
from cursorkit.change.removals import discarded_rows
from cursorkit.change.steps import EditSearchIndex, RemoveFile, Shrink
from cursorkit.edits.workspaces import require_readable
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format import indexes, keys, stores
from cursorkit.format.deleting import forget_prompts, tombstone
from cursorkit.format.headers import bound
from cursorkit.format.indexes.base import Index
from cursorkit.format.keys import Owner
from cursorkit.format.model import Conversation, Format, State
from cursorkit.format.other_texts import search_index
from cursorkit.format.search_index import indexed_rows
from cursorkit.format.tables import DISK_KV
from cursorkit.sqlite.database import Database
from cursorkit.system.copying import size_with_pending
from cursorkit.system.files import walk
from cursorkit.system.hashing import hash_file
from cursorkit.text.jsontext import Json, to_text


class Remover:
    def __init__(self, builder: PlanBuilder, database: Path) -> None:
        """`database` is the global one."""
        self._builder, self._profile, self._path = builder, builder.profile, database
        self._editor, self._active = builder.rows(database), builder.profile.catalog.active_index
        self._chats: list[Conversation] = []
        self._leaving: dict[tuple[Path, Index], set[str]] = defaultdict(set)
        self._tombstones: dict[Index, dict[str, Json]] = defaultdict(dict)
        self._search_rows: Path | None = None
        self._other_databases: set[Path] = set()
        self.row_bytes = self.file_bytes = 0
        """Of what is removed."""

    def remove_chats(self, chats: list[Conversation]) -> None:
        self._chats, ids = chats, {chat.id for chat in chats}
        for done, chat in enumerate(chats, 1):
            self._profile.progress("Planning", done, len(chats))
            has_tombstone = chat.state is State.DELETED or self._unlist(chat)
            self._remove_rows(chat, has_tombstone)
            folder = (
                chat.record.file.parent.parent.name
                if chat.record and chat.format is Format.CLI
                else None
            )
            planned = PlannedChat(
                chat.id,
                chat.title,
                chat.workspace_id,
                None,
                False,
                old_cli_folder=folder,
                removes=Removal.CHAT,
            )
            self._builder.intent.chats.append(planned)
        for index, headers in self._tombstones.items():
            if not index.put(self._editor, headers):
                raise CursorkitError(
                    f"The chat list in {self._path} is damaged. See `cursorkit doctor`. Nothing "
                    "was changed."
                )
        for (path, index), chat_ids in self._leaving.items():
            require_readable(self._builder, path)
            index.remove(self._builder.rows(path), chat_ids)
        self._remove_from_search(ids)

    def _unlist(self, chat: Conversation) -> bool:
        """Whether it leaves a blank entry, as Cursor 3 does."""
        catalog, active = self._profile.catalog, self._active
        for link in chat.links:
            index = indexes.holding(link.source.table, link.source.key)
            if index and index is not active:
                self._leaving[link.source.file, index].add(chat.id)
        if (
            active is None
            or not chat.is_indexed
            or (chat.format is Format.CHAT_TAB and chat.attribution is not active.attribution)
        ):
            return False
        header, workspace = (
            self._profile.chats.header(chat),
            catalog.workspaces.get(chat.workspace_id or ""),
        )
        header = bound(header, workspace, catalog.platform) if workspace else header
        self._tombstones[active][chat.id] = tombstone(header, int(time.time() * 1000))
        return True

    def _remove_rows(self, chat: Conversation, has_tombstone: bool) -> None:
        for source, family, row in self._profile.chats.parts(chat).every_row():
            if family is keys.RECORD and row.is_null:
                continue
            if row.value is None and not row.is_null:
                raise CursorkitError(
                    f"{source} is past the size limit, so chat {chat.id} can't be removed safely. "
                    "Choose the other chats, or delete this one in Cursor. Nothing was changed."
                )
            leaves_null = family is keys.RECORD and not has_tombstone and self._active is None
            self._builder.rows(source.file).discard(
                source.table or DISK_KV, row, chat.id, leaves_null=leaves_null
            )
            self.row_bytes += row.size
            self._other_databases |= {source.file} - {self._path}

    def remove_keys(
        self, database: Database, chat_ids: Collection[str], blobs: Collection[bytes]
    ) -> None:
        """The rows of chats that the catalog does not know, and then those blobs."""
        own = (
            row
            for each in chat_ids
            for _, row in keys.chat_rows(database, DISK_KV, each, keys.families(owner=Owner.CHAT))
        )
        edits = (
            database.get(DISK_KV, s.key or "")
            for each in chat_ids
            for _, s in self._profile.chats.pending_edits.get(each, ())
        )
        shared = (
            database.get(DISK_KV, f.key(each.hex()))
            for each in blobs
            for f in (keys.BLOB, keys.CONTENT)
        )
        for done, row in enumerate(filter(None, chain(own, edits, shared)), 1):
            self._profile.progress("Planning blobs", done, max(done, len(blobs)))
            if row.value is not None or row.is_null:
                self._editor.discard(DISK_KV, row)
                self.row_bytes += row.size

    def _remove_from_search(self, chat_ids: set[str]) -> None:
        if (path := search_index(self._profile.layout)) is None or not chat_ids:
            return
        try:
            rows = indexed_rows(self._profile.reader.open(path), chat_ids)
        except UnreadableError as error:
            self._builder.note(f"Cursor's search index may still hold their text: {error}")
            return
        if rows:
            self._search_rows = self._profile.reader.scratch.new_path("search.json")
            self._search_rows.write_text(json.dumps(rows, default=to_text), encoding="ascii")
            saved = None if self._builder.intent.is_final else hash_file(self._search_rows)
            self._builder.edit_search_index(EditSearchIndex(path, [*rows], saved))
        elif self._builder.intent.is_final:  # words of rows that were deleted earlier
            self._builder.edit_search_index(EditSearchIndex(path, []))

    def forget_prompts(self, prompts: Collection[str]) -> None:
        """From the logs of their workspaces, whose databases are then written afresh."""
        workspaces = self._profile.catalog.workspaces
        owners = {link.workspace_id for chat in self._chats for link in chat.links}
        paths = {workspaces[each].database for each in owners if each in workspaces}
        for path in filter(None, paths | {path for path, _ in self._leaving} - {self._path}):
            require_readable(self._builder, path)
            forget_prompts(self._builder.rows(path), prompts)
            self._other_databases.add(path)

    def shrink(self, how: Shrink, new_size: int) -> None:
        self._editor.shrink(how, new_size)
        for path in sorted(self._other_databases):
            self._builder.rows(path).shrink(Shrink.REBUILD, size_with_pending(path))

    def remove_files(self) -> None:
        builder, directories = self._builder, set[Path]()
        for chat in self._chats:
            for copy in chat.copies:
                store = stores.file_store(copy.format)
                found = [copy.file] if store and store.is_text else list(walk(copy.entry))
                # A store goes before its WAL, without which it would seem whole and be behind.
                for file in sorted(found, key=lambda each: each != copy.file):
                    if (
                        file.is_file()
                        and not file.is_symlink()
                        and builder.may_write_or_note(file, "Files")
                        and builder.first_visit(file)
                    ):
                        builder.add(RemoveFile(file, hash_file(file), chat.id), last=True)
                        self.file_bytes += file.stat().st_size
                        directories.update(
                            each for each in file.parents if each.is_relative_to(copy.entry)
                        )
        for directory in sorted(directories, reverse=True):
            builder.remove_if_emptied(directory, last=True)

    def archive(self, plan: Plan, root: Path) -> None:
        """The chats, so that they can be read there; and then whatever else is to go."""
        profile = self._profile
        profile.reader.release()
        profile.reader.prefer_in_place(is_closed=True)  # the write lock is held
        with write_archive(root, describe_archive(profile, root)) as archive:
            Archiver(profile, archive, deep=True).add(self._chats)
            for path, change in discarded_rows(plan.steps, plan.require_spool()):
                key, old = to_text(change.key), change.before
                is_there = old is None or archive.has_row(
                    change.table, key, old.storage, old.digest
                )
                if not is_there and (row := profile.reader.open(path).get(change.table, key)):
                    is_free = change.chat is None and not archive.has_key(change.table, key)
                    (archive.put_row if is_free else archive.keep_row)(change.table, row)
                if archive.uncommitted_bytes > COMMIT_BYTES:
                    archive.commit()
            for step in plan.steps:
                if isinstance(step, RemoveFile) and not archive.file(step.sha256):
                    archive.keep_file(step.path)
            if self._search_rows:
                archive.keep_file(self._search_rows)
