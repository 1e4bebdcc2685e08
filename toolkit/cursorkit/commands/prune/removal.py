"""Plans the removal of whole chats and of blobs, from Cursor's data or from one of its backups."""

import json
import time
from collections import defaultdict
from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import assert_never

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.steps import EditSearchIndex, RemoveFile, Shrink
from cursorkit.chats.parts import (
    CitedFilePart,
    CopyPart,
    EntryPart,
    PinPart,
    PlanPart,
    RowPart,
    SessionPart,
    SharedRowPart,
    SubagentPart,
)
from cursorkit.chats.profile import Profile
from cursorkit.edits.workspaces import require_readable
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format import indexes, keys, stores
from cursorkit.format.blobs.cited_files import CitedFile
from cursorkit.format.indexes import pins
from cursorkit.format.indexes.base import Index
from cursorkit.format.indexes.headers import is_blanked, with_workspace
from cursorkit.format.indexes.plans import RegisteredPlan
from cursorkit.format.keys import DISK_KV, Owner
from cursorkit.format.messages.texts import search_index
from cursorkit.format.model import Conversation, Copy, Format, State
from cursorkit.format.stores.deletion import has_cloud_copy, indexed_rows, tombstone
from cursorkit.system.copying import size_with_pending
from cursorkit.system.files import walk
from cursorkit.system.hashing import hash_file
from cursorkit.text.jsontext import Json, to_text


class Remover:
    """Adds the steps that remove chats' rows, index entries, files and blobs to a plan."""

    def __init__(self, builder: PlanBuilder, profile: Profile) -> None:
        """Removes from `profile`, which is the builder's own profile or one of its backups."""
        self._builder = builder
        self._profile = profile
        self._global_path = profile.layout.global_database
        self._active_index = profile.catalog.active_index
        self._chat_ids: set[str] = set()
        self._entries_to_remove: dict[tuple[Path, Index], set[str]] = defaultdict(set)
        self._tombstones: dict[str, Json] = {}
        """The blank entries that mark chats as deleted in the active index, by chat id."""
        self._pin_databases: set[Path] = set()
        self._copies: list[tuple[str, Copy]] = []
        self.changed_databases: set[Path] = set()
        """The databases that lose rows or index entries."""
        self.cited_files: set[CitedFile] = set()
        """The files that the chats cite. They open without the chats, so stay unless destroyed."""
        self.plans: dict[str, RegisteredPlan] = {}
        """The chats' plan documents, by id. Like the cited files, they stay unless destroyed."""
        self.search_rows: Path | None = None
        """A scratch file with the rows removed from the search index, for the archive to keep."""
        self.row_bytes = 0
        """The total size of the rows that are removed."""
        self.file_bytes = 0
        """The total size of the files that are removed."""

    def remove_chats(self, chats: list[Conversation], orphan_ids: Collection[str] = ()) -> None:
        """Plans the removal of the chats' rows, index entries and pins.

        `orphan_ids` own rows but belong to no chat, and lose those rows too.
        """
        self._chat_ids = {*(chat.id for chat in chats), *orphan_ids}
        for done, chat in enumerate(chats, 1):
            self._profile.progress("Planning", done, len(chats))
            self._remove_chat(chat)
        for chat_id in sorted(orphan_ids):
            parts = self._profile.parts.of(Conversation(chat_id))
            for part in parts.rows(keys.families(owner=Owner.CHAT)):
                self._remove_row(part, None, leaves_null=False)
        if self._global_path and self._active_index and self._tombstones:
            editor = self._builder.rows(self._global_path)
            is_written = self._active_index.put(editor, self._tombstones)
            if not is_written:
                raise CursorkitError(
                    f"The chat list in {self._global_path} is damaged. See `cursorkit doctor`. "
                    "Nothing was changed."
                )
            self.changed_databases.add(self._global_path)
        for (path, index), chat_ids in self._entries_to_remove.items():
            require_readable(self._builder, path)
            index.remove(self._builder.rows(path), chat_ids)
            self.changed_databases.add(path)
        for path in sorted(self._pin_databases):
            pins.unpin(self._builder.rows(path), self._chat_ids)

    def _remove_chat(self, chat: Conversation) -> None:
        """Plans the removal of one chat's rows, and collects its other parts for later steps."""
        leaves_blank_entry = self._unlist(chat)
        has_tombstone = leaves_blank_entry or chat.state is State.DELETED
        leaves_null = not has_tombstone and self._active_index is None
        for part in self._profile.parts.of(chat).stream(blobs=None):
            match part:
                case RowPart():
                    self._remove_row(part, chat.id, leaves_null=leaves_null)
                case PinPart():
                    self._pin_databases.add(part.database)
                case CopyPart():
                    self._copies.append((chat.id, part.copy))
                case CitedFilePart():
                    self.cited_files.add(part.file)
                case PlanPart():
                    self.plans[part.plan.id] = part.plan
                case EntryPart():
                    pass  # `_unlist` has dealt with the index entries
                case SharedRowPart():
                    pass  # the row belongs to another chat
                case SubagentPart():
                    pass  # a subagent is removed in its own turn, unless a remaining chat needs it
                case SessionPart():
                    raise CursorkitError(
                        f"Chat {chat.id} has an agent-host session, which cursorkit never writes. "
                        "Delete it in Cursor. Nothing was changed."
                    )
                case _:
                    assert_never(part)

    def _unlist(self, chat: Conversation) -> bool:
        """Marks a chat's index entries for removal. Returns True if a blank entry stays instead.

        Cursor 3 leaves such an entry in the active index when it deletes a chat.
        """
        catalog = self._profile.catalog
        active_index = self._active_index
        for link in chat.links:
            index = indexes.index_of_row(link.source.table, link.source.key)
            if index and index is not active_index:
                self._entries_to_remove[link.source.file, index].add(chat.id)
        if active_index is None or not chat.is_indexed:
            return False
        if chat.format is Format.CHAT_TAB and chat.attribution is not active_index.attribution:
            return False
        if chat.state is State.DELETED and is_blanked(self._profile.chats.stored_header(chat)):
            return True
        header = self._profile.chats.header(chat)
        if workspace := catalog.workspaces.get(chat.workspace_id or ""):
            header = with_workspace(header, workspace, catalog.platform)
        self._tombstones[chat.id] = tombstone(header, int(time.time() * 1000))
        return True

    def _remove_row(self, part: RowPart, chat_id: str | None, *, leaves_null: bool) -> None:
        """Plans the removal of one row, unless it is a null record or a remaining fork cites it.

        With `leaves_null`, a chat's record is set to null instead of being deleted.
        """
        source, family, row, _ = part
        is_record = family is keys.RECORD
        if (is_record and row.is_null) or self._is_borrowed(part):
            return
        if row.value is None and not row.is_null:
            raise CursorkitError(
                f"{source} is past the size limit, so its chat can't be removed safely. "
                "Choose the other chats, or delete this one in Cursor. Nothing was changed."
            )
        editor = self._builder.rows(source.file)
        editor.discard(source.table or DISK_KV, row, chat_id, leaves_null=is_record and leaves_null)
        self.row_bytes += row.size
        self.changed_databases.add(source.file)

    def _is_borrowed(self, part: RowPart) -> bool:
        """Returns True if a row holds a file's original text, which a remaining fork cites."""
        if part.family is not keys.ORIGINAL_FILE:
            return False
        borrower_ids = self._profile.parts.borrowers.get(part.row.key, ())
        return not self._chat_ids.issuperset(borrower_ids)

    def remove_blobs(self, digests: Collection[bytes]) -> None:
        """Plans the removal of the global database's blob and content rows with these digests."""
        database = self._profile.global_database
        if database is None:
            return
        for done, (digest, family) in enumerate(product(digests, (keys.BLOB, keys.CONTENT)), 1):
            self._profile.progress("Planning what else goes", done, 2 * len(digests))
            row = database.get(DISK_KV, family.key(digest.hex()))
            if row and (row.value is not None or row.is_null):
                self._builder.rows(database.path).discard(DISK_KV, row)
                self.row_bytes += row.size
                self.changed_databases.add(database.path)

    def remove_from_search(self, chat_ids: set[str]) -> None:
        """Plans the removal of the chats from Cursor's search index.

        Unless the chats are being destroyed, the removed rows are saved to `search_rows`.
        """
        builder = self._builder
        path = search_index(self._profile.layout)
        if path is None or not chat_ids:
            return
        try:
            rows = indexed_rows(self._profile.reader.open(path), chat_ids)
        except UnreadableError as error:
            self._report_remaining(f"Cursor's search index may still hold their text: {error}")
            return
        if builder.intent.is_final:  # even with no rows: the index keeps the words of deleted rows
            builder.edit_search_index(EditSearchIndex(path, [*rows]))
            if has_cloud_copy(self._profile.reader.open(path), chat_ids):
                builder.intent.uncleaned.append(
                    f"{path} caches a copy that is in Cursor's cloud. Delete it there."
                )
        elif rows:
            self.search_rows = self._profile.reader.scratch.new_path("search.json")
            self.search_rows.write_text(json.dumps(rows, default=to_text), encoding="ascii")
            builder.edit_search_index(EditSearchIndex(path, [*rows], hash_file(self.search_rows)))

    def _report_remaining(self, message: str) -> None:
        """Reports data that stays: as uncleaned when destroying chats, and otherwise as a note."""
        if self._builder.intent.is_final:
            self._builder.intent.uncleaned.append(message)
        else:
            self._builder.note(message)

    def rebuild_other_databases(self) -> None:
        """Plans rewriting each changed database as a new file, except the live global database."""
        for path in sorted(self.changed_databases - {self._builder.profile.layout.global_database}):
            self._builder.rows(path).shrink(Shrink.REBUILD, size_with_pending(path))

    def remove_copies(self) -> None:
        """Plans the removal of the chats' transcripts and command-line stores."""
        for chat_id, copy in self._copies:
            store = stores.file_store(copy.format)
            files = [copy.file] if store and store.is_text else list(walk(copy.entry))
            # The store goes first. Left without its WAL, it would look whole but be out of date.
            for file in sorted(files, key=lambda path: path != copy.file):
                self.remove_file(file, chat_id)
        self.remove_emptied_directories({copy.entry for _, copy in self._copies})

    def remove_file(self, file: Path, chat_id: str | None = None) -> None:
        """Plans the removal of one file. A symlink or a file outside --data is only reported."""
        builder = self._builder
        if not file.is_file() or not builder.first_visit(file):
            return
        if file.is_symlink() or not builder.may_write(file):
            reason = "it is a symlink" if file.is_symlink() else "that is outside --data"
            self._report_remaining(f"{file} stays as it is: {reason}.")
            return
        builder.add(RemoveFile(file, hash_file(file), chat_id), last=True)
        self.file_bytes += file.stat().st_size

    def remove_emptied_directories(self, roots: Collection[Path]) -> None:
        """Plans the removal of each directory at or under `roots` that the plan leaves empty."""
        paths = {path for root in roots if root.is_dir() for path in (root, *walk(root))}
        for directory in sorted(filter(Path.is_dir, paths), reverse=True):
            if self._builder.may_write(directory):
                self._builder.remove_if_emptied(directory, last=True)
