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
from cursorkit.format.indexes.headers import bound, is_blanked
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
    def __init__(self, builder: PlanBuilder, data: Profile) -> None:
        """`data` is the builder's own profile, or one backup."""
        self._builder, self._data = builder, data
        self._path, self._active = data.layout.global_database, data.catalog.active_index
        self._chat_ids: set[str] = set()
        self._leaving: dict[tuple[Path, Index], set[str]] = defaultdict(set)
        self._tombstones: dict[str, Json] = {}
        self._pin_lists: set[Path] = set()
        self._copies: list[tuple[str, Copy]] = []
        self.databases: set[Path] = set()
        """Those that lose rows or entries."""
        self.cited_files: set[CitedFile] = set()
        self.plans: dict[str, RegisteredPlan] = {}
        """These two stay, since they open without the chats, unless those are destroyed."""
        self.search_rows: Path | None = None
        """The file with what the search index held, for the archive."""
        self.row_bytes = self.file_bytes = 0
        """How much is removed."""

    def remove_chats(self, chats: list[Conversation], strays: Collection[str] = ()) -> None:
        """`strays` are ids that own rows, and are no chat."""
        self._chat_ids = {*(chat.id for chat in chats), *strays}
        for done, chat in enumerate(chats, 1):
            self._data.progress("Planning", done, len(chats))
            self._remove_chat(chat)
        for chat_id in sorted(strays):
            for part in self._data.parts.of(Conversation(chat_id)).rows(
                keys.families(owner=Owner.CHAT)
            ):
                self._remove_row(part, None, leaves_null=False)
        if self._path and self._active and self._tombstones:
            if not self._active.put(self._builder.rows(self._path), self._tombstones):
                raise CursorkitError(
                    f"The chat list in {self._path} is damaged. See `cursorkit doctor`. Nothing "
                    "was changed."
                )
            self.databases.add(self._path)
        for (path, index), chat_ids in self._leaving.items():
            require_readable(self._builder, path)
            index.remove(self._builder.rows(path), chat_ids)
            self.databases.add(path)
        for path in sorted(self._pin_lists):
            pins.unpin(self._builder.rows(path), self._chat_ids)

    def _remove_chat(self, chat: Conversation) -> None:
        has_tombstone = self._unlist(chat) or chat.state is State.DELETED
        leaves_null = not has_tombstone and self._active is None
        for part in self._data.parts.of(chat).stream(blobs=None):
            match part:
                case RowPart():
                    self._remove_row(part, chat.id, leaves_null=leaves_null)
                case PinPart():
                    self._pin_lists.add(part.database)
                case CopyPart():
                    self._copies.append((chat.id, part.copy))
                case CitedFilePart():
                    self.cited_files.add(part.file)
                case PlanPart():
                    self.plans[part.plan.id] = part.plan
                case EntryPart():
                    pass  # `_unlist` has dealt with it
                case SharedRowPart():
                    pass  # it is another chat's
                case SubagentPart():
                    pass  # it is among the chats, unless one that stays needs it
                case SessionPart():
                    raise CursorkitError(
                        f"Chat {chat.id} has an agent-host session, which cursorkit never writes. "
                        "Delete it in Cursor. Nothing was changed."
                    )
                case _:
                    assert_never(part)

    def _unlist(self, chat: Conversation) -> bool:
        """Returns whether it leaves a blank entry, as Cursor 3 does."""
        catalog, active = self._data.catalog, self._active
        for link in chat.links:
            index = indexes.holding(link.source.table, link.source.key)
            if index and index is not active:
                self._leaving[link.source.file, index].add(chat.id)
        if active is None or not chat.is_indexed:
            return False
        if chat.format is Format.CHAT_TAB and chat.attribution is not active.attribution:
            return False
        if chat.state is State.DELETED and is_blanked(self._data.chats.stored_header(chat)):
            return True
        header = self._data.chats.header(chat)
        if workspace := catalog.workspaces.get(chat.workspace_id or ""):
            header = bound(header, workspace, catalog.platform)
        self._tombstones[chat.id] = tombstone(header, int(time.time() * 1000))
        return True

    def _remove_row(self, part: RowPart, chat_id: str | None, *, leaves_null: bool) -> None:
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
        self.databases.add(source.file)

    def _is_borrowed(self, part: RowPart) -> bool:
        """Whether a fork that stays cites this text of a file."""
        if part.family is not keys.ORIGINAL_FILE:
            return False
        return not self._chat_ids.issuperset(self._data.parts.borrowers.get(part.row.key, ()))

    def remove_blobs(self, digests: Collection[bytes]) -> None:
        database = self._data.global_database
        if database is None:
            return
        for done, (digest, family) in enumerate(product(digests, (keys.BLOB, keys.CONTENT)), 1):
            self._data.progress("Planning blobs", done, 2 * len(digests))
            row = database.get(DISK_KV, family.key(digest.hex()))
            if row and (row.value is not None or row.is_null):
                self._builder.rows(database.path).discard(DISK_KV, row)
                self.row_bytes += row.size
                self.databases.add(database.path)

    def remove_from_search(self, chat_ids: set[str]) -> None:
        builder = self._builder
        if (path := search_index(self._data.layout)) is None or not chat_ids:
            return
        try:
            rows = indexed_rows(self._data.reader.open(path), chat_ids)
        except UnreadableError as error:
            tell = builder.intent.uncleaned.append if builder.intent.is_final else builder.note
            tell(f"Cursor's search index may still hold their text: {error}")
            return
        if builder.intent.is_final:  # even with no rows: it keeps the words of deleted ones
            builder.edit_search_index(EditSearchIndex(path, [*rows]))
            if has_cloud_copy(self._data.reader.open(path), chat_ids):
                builder.intent.uncleaned.append(
                    f"{path} caches a copy that is in Cursor's cloud. Delete it there."
                )
        elif rows:
            self.search_rows = self._data.reader.scratch.new_path("search.json")
            self.search_rows.write_text(json.dumps(rows, default=to_text), encoding="ascii")
            builder.edit_search_index(EditSearchIndex(path, [*rows], hash_file(self.search_rows)))

    def rebuild_other_databases(self) -> None:
        """Has each changed database but the global one written afresh."""
        for path in sorted(self.databases - {self._builder.profile.layout.global_database}):
            self._builder.rows(path).shrink(Shrink.REBUILD, size_with_pending(path))

    def remove_copies(self) -> None:
        """Plans the removal of the chats' transcripts and command-line stores."""
        for chat_id, copy in self._copies:
            store = stores.file_store(copy.format)
            files = [copy.file] if store and store.is_text else list(walk(copy.entry))
            # A store goes before its WAL, without which it would seem whole and be behind.
            for file in sorted(files, key=lambda each: each != copy.file):
                self.remove_file(file, chat_id)
        self.remove_emptied({copy.entry for _, copy in self._copies})

    def remove_file(self, file: Path, chat_id: str | None = None) -> None:
        builder = self._builder
        if not file.is_file() or not builder.first_visit(file):
            return
        if file.is_symlink() or not builder.may_write(file):
            why = "it is a symlink" if file.is_symlink() else "that is outside --data"
            tell = builder.intent.uncleaned.append if builder.intent.is_final else builder.note
            tell(f"{file} stays as it is: {why}.")
            return
        builder.add(RemoveFile(file, hash_file(file), chat_id), last=True)
        self.file_bytes += file.stat().st_size

    def remove_emptied(self, tops: Collection[Path]) -> None:
        """Plans the removal of those directories, and of those in them, that will be empty."""
        found = {each for top in tops if top.is_dir() for each in (top, *walk(top))}
        for directory in sorted(filter(Path.is_dir, found), reverse=True):
            if self._builder.may_write(directory):
                self._builder.remove_if_emptied(directory, last=True)
