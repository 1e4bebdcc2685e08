"""Brings one chat's rows, index entries, pins and plans in an archive up to date."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cursorkit.archives.masking import ArchiveMasking
from cursorkit.archives.writing import ArchivedChat, ArchiveWriter, IndexKey, create_tables
from cursorkit.chats.compare import ChatVersion, Relation, compare, version_in
from cursorkit.chats.parts import EntryPart, RowPart
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import shares_a_row
from cursorkit.errors import CursorkitError
from cursorkit.format import indexes, keys
from cursorkit.format.blobs import citations
from cursorkit.format.indexes import pins, plans
from cursorkit.format.indexes.base import Index, RowWriter
from cursorkit.format.indexes.headers import holds_messages, with_id, with_workspace
from cursorkit.format.indexes.plans import RegisteredPlan
from cursorkit.format.indexes.workspaces import is_plain_id
from cursorkit.format.keys import DISK_KV, ITEMS, Family
from cursorkit.format.messages import records
from cursorkit.format.messages.rebuilt import is_rebuilt_row
from cursorkit.format.messages.records import masked_mark, unsent_text
from cursorkit.format.messages.renumbering import Renumbering
from cursorkit.format.model import Attribution, Conversation, Source, State
from cursorkit.sources.archive import is_redacted
from cursorkit.sources.layout import DATABASE_NAME
from cursorkit.sqlite.reader import open_without_wal
from cursorkit.sqlite.rows import Row, Scalar, text_row
from cursorkit.sqlite.writing import OwnDatabase
from cursorkit.system.copying import copy_file
from cursorkit.system.files import list_directory
from cursorkit.system.hashing import digest_of
from cursorkit.system.scratch import Scratch
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, parse_faithfully, try_parse


def workspace_directory(workspace_id: str) -> str:
    """Returns the path of a workspace's storage, relative to an archive's root."""
    return f"User/workspaceStorage/{workspace_id}"


def _index_named_by(index_key: IndexKey) -> Index:
    """Returns the kind of chat index that an archive's stored key stands for."""
    return next(index for index in indexes.INDEXES if index.attribution == index_key[0])


class _ListWriter:
    """Lets an `Index` edit its list of chats in one of an archive's databases."""

    def __init__(self, database: OwnDatabase, archive: ArchiveWriter | None = None) -> None:
        self.path, self._database, self._archive = database.path, database, archive

    def __getattr__(self, name: str) -> Any:
        """Passes every read on to the database that is being written."""
        return getattr(self._database, name)

    def set_index_row(self, table: str, row: Row, columns: dict[str, Scalar] | None = None) -> None:
        """Writes a row of a chat index to the archive's database at once."""
        if self._archive:
            self._archive.put_row(table, row, indexes.owner_of(table, row.key), columns)
        else:
            self._database.put(table, row, columns)

    def drop(self, table: str, key: str) -> None:
        """Deletes a row of a chat index from the archive's database at once."""
        if self._archive:
            self._archive.remove_row(table, key)
        else:
            self._database.delete(table, key)

    def edit_json(
        self, table: str, key: str, edit: Callable[[Json], Json], *, create: bool = False
    ) -> bool:
        """Replaces a row's JSON value with `edit(value)`. `create` adds the row if it is absent."""
        row = self.get(table, key)
        try:
            if row or create:
                value = parse_faithfully(row.data()) if row else {}
                self.set_index_row(table, text_row(key, edit(value)))
        except BadJsonError as error:
            self.note_damaged(table, key, error)
        return True

    def note_damaged(self, table: str, key: str, error: BadJsonError) -> None:
        """Raises an error, since a chat list that the archive itself holds must be sound."""
        raise CursorkitError(
            f"A chat list of the archive is damaged: {error}. See `cursorkit verify`."
        )


class ArchiveLists:
    """Edits an archive's lists of chats, pins and plans. Each is rewritten once for many chats."""

    def __init__(self, archive: ArchiveWriter, scratch: Scratch) -> None:
        self._archive, self._scratch = archive, scratch
        self._read: dict[IndexKey, dict[str, Json]] = {}
        self._arriving: dict[IndexKey, dict[str, Json]] = defaultdict(dict)
        self._leaving: dict[IndexKey, set[str]] = defaultdict(set)
        self._changed_pins: set[str] = set()

    def _file(self, workspace_id: str) -> str:
        """Returns the path of a workspace's database, relative to the archive's root."""
        return f"{workspace_directory(workspace_id)}/{DATABASE_NAME}"

    def entry(self, index_key: IndexKey, chat_id: str) -> Json:
        """Returns a chat's header in one of the archive's indexes, or None."""
        index, file = _index_named_by(index_key), self._archive.root / self._file(index_key[1])
        if index.chat_of(chat_id):
            return next(
                (entry.header for entry in index.entries(self._archive.database, only=[chat_id])),
                None,
            )
        if index_key not in self._read and index.is_global:
            self._read[index_key] = {
                entry.chat_id: entry.header for entry in index.entries(self._archive.database)
            }
        elif index_key not in self._read and file.exists():
            self._read = {
                other_key: found
                for other_key, found in self._read.items()
                if not other_key[1] or other_key[1] == index_key[1]
            }
            with closing((database := open_without_wal(file)).connection):
                self._read[index_key] = {
                    entry.chat_id: entry.header for entry in index.entries(database)
                }
        return self._read.get(index_key, {}).get(chat_id)

    def put(self, index_key: IndexKey, chat_id: str, header: Json) -> None:
        """Has the next commit list a chat in an index, with this header."""
        self._arriving[index_key][chat_id] = header

    def remove(self, index_key: IndexKey, chat_id: str) -> None:
        """Has the next commit take a chat out of an index."""
        self._leaving[index_key].add(chat_id)

    def put_plan(self, plan: RegisteredPlan) -> bool:
        """Updates a plan's entry in the archive's registry. Returns whether anything changed."""
        return plans.follow(_ListWriter(self._archive.database, self._archive), plan)

    def remove_plans(self, plan_ids: Collection[str]) -> None:
        """Takes plans out of the archive's registry."""
        if plan_ids:
            plans.unregister(_ListWriter(self._archive.database, self._archive), plan_ids)

    @cached_property
    def _pins(self) -> dict[str, list[str]]:
        """Returns the pinned chats by workspace id, and under "" those of the global database."""
        found = defaultdict(list, {"": pins.pinned_chats(self._archive.database)})
        for directory in list_directory(self._archive.root / workspace_directory("")):
            if (directory / DATABASE_NAME).exists():
                with closing(open_without_wal(directory / DATABASE_NAME)) as database:
                    found[directory.name] = pins.pinned_chats(database)
        return found

    def pinned_in(self, chat_id: str) -> set[str]:
        """Returns the workspaces that pin a chat here, with "" for the global database."""
        return {workspace_id for workspace_id, chats in self._pins.items() if chat_id in chats}

    def set_pins(self, chat_id: str, workspace_ids: set[str]) -> bool:
        """Pins a chat in just these workspaces. Returns whether anything changed."""
        changed = workspace_ids ^ self.pinned_in(chat_id)
        for workspace_id in changed:
            if workspace_id in workspace_ids:
                self._pins[workspace_id].append(chat_id)
            else:
                self._pins[workspace_id].remove(chat_id)
        self._changed_pins |= changed
        return bool(changed)

    def commit(self) -> None:
        """Writes the gathered changes. A chat leaves one list only once another has it."""
        for workspace_id in sorted({owner for _, owner in self._arriving} | self._changed_pins):
            with self._editing(workspace_id) as writer:
                for index_key, headers in self._arriving.items():
                    if index_key[1] == workspace_id:
                        _index_named_by(index_key).put(writer, headers)
                if workspace_id in self._changed_pins:
                    writer.set_index_row(ITEMS, text_row(pins.PINS, self._pins[workspace_id]))
        self._archive.commit()
        for workspace_id in sorted({owner for _, owner in self._leaving}):
            with self._editing(workspace_id) as writer:
                for index_key, chat_ids in self._leaving.items():
                    if index_key[1] == workspace_id:
                        _index_named_by(index_key).remove(writer, chat_ids)
        for gathered in (self._arriving, self._leaving, self._read, self._changed_pins):
            gathered.clear()

    @contextmanager
    def _editing(self, workspace_id: str) -> Iterator[RowWriter]:
        """Yields a writer for a workspace's lists.

        It edits a copy, which then replaces the file.
        """
        if not workspace_id:
            yield _ListWriter(self._archive.database, self._archive)
            return
        present = self._archive.root / self._file(workspace_id)
        copy = self._scratch.new_path(DATABASE_NAME)
        if present.exists():
            copy_file(present, copy)
        else:
            copy.touch(mode=0o600)
        with closing(OwnDatabase(copy)) as database:
            database.run("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON")
            create_tables(database)
            yield _ListWriter(database)
        self._archive.put_file(self._file(workspace_id), copy)
        copy.unlink()


# Cursor removes these in ordinary use, so their absence is no loss.
_TRANSIENT_FAMILIES = (keys.DRAFT, keys.DIAGNOSTIC, keys.MESSAGE_PAGE, *keys.PENDING_EDITS)
_RESAVED_FAMILIES = (
    keys.RECORD,
    keys.STATE,
    keys.STATE_POINTER,
    keys.MESSAGE,
    *_TRANSIENT_FAMILIES,
)
_LIST_FAMILIES = (keys.RECORD, keys.MESSAGE_PAGE)
_NEEDS_NO_ENTRY = (Attribution.RECORD, Attribution.PARENT_CHAT)


@dataclass
class RowUpdate:
    """Says how a chat's rows in the source differ from those in the archive."""

    chat: Conversation
    archived: dict[str, tuple[str, bytes]]
    """The storage class and digest of each row that the archive has of it."""
    old_entries: dict[IndexKey, Json]
    entries: dict[IndexKey, Json] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)
    arriving: dict[str, Source | Row] = field(default_factory=dict)
    """The rows that are new or differ: where to read each, or the row itself if it was made up."""
    arriving_digests: set[bytes] = field(default_factory=set)
    leaving: set[str] = field(default_factory=set)
    loses_content: bool = False
    """The archive's version has something that the source's no longer has."""
    keeps_archived_version: bool = False
    """The source's version is behind, or has lost its content, so it only fills gaps."""
    is_changed: bool = False

    @property
    def is_behind(self) -> bool:
        """Returns True if the archive keeps messages in this chat that the source has lost."""
        kept = self.archived.keys() - self.seen - self.leaving
        return self.keeps_archived_version or any(map(keys.MESSAGE.has, kept))


class RowArchiver:
    """Takes a chat's parts one by one, then decides what becomes of the version in the archive."""

    def __init__(
        self,
        profile: Profile,
        archive: ArchiveWriter,
        lists: ArchiveLists,
        masking: ArchiveMasking,
        is_frequent: bool,
    ) -> None:
        self._is_frequent = is_frequent
        self._profile, self._store, self._archive = profile, profile.chats, archive
        self._lists, self._masking = lists, masking
        self._is_source_redacted = is_redacted(profile.layout)

    def begin(self, chat: Conversation, known: ArchivedChat) -> RowUpdate:
        """Starts the update of one chat, from the rows and entries that the archive has of it."""
        entries = {index_key: self._lists.entry(index_key, chat.id) for index_key in known.lists}
        old_entries = {
            index_key: entry for index_key, entry in entries.items() if entry is not None
        }
        return RowUpdate(chat, self._archive.checksums(DISK_KV, chat.id), old_entries)

    def take_row(self, update: RowUpdate, part: RowPart) -> None:
        """Adds one of the chat's rows to its update, masked if the archive is redacted."""
        if part.is_stale or not self._is_within_size_limit(part.source, part.row):
            return
        if row := self._masking.row(part.row):
            self._compare_row(update, row, part.source)

    def _compare_row(self, update: RowUpdate, row: Row, origin: Source | Row) -> None:
        """Notes a row that is new or differs. For a chat that is new here, it writes it at once."""
        old = update.archived.get(row.key)
        if row.key in update.seen or (row.is_null and old):
            return
        update.seen.add(row.key)
        if not (update.archived or update.old_entries):
            self._archive.put_row(DISK_KV, row, update.chat.id)
            update.is_changed = update.is_changed or not keys.is_cache(row.key)
        elif old and self._archive.database.get(DISK_KV, row.key) == row:
            return
        elif old == (row.storage, digest := digest_of(row.value)):
            self._archive.put_row(DISK_KV, row, update.chat.id)
            self._profile.warnings.add(
                f"Chat {update.chat.id} no longer matched its checksums in the archive, and is "
                "mended from Cursor's data. The archive's disk may be failing."
            )
        else:
            update.arriving[row.key] = origin
            update.arriving_digests.add(digest)

    def take_entry(self, update: RowUpdate, part: EntryPart) -> None:
        """Keeps the entry that decides the chat's workspace, and any that holds its messages."""
        index, entry = part
        owner = "" if index.is_global else entry.workspace_id
        has_messages = holds_messages(entry.header) and not update.chat.has_nested_record
        is_storable = owner == "" or (owner is not None and is_plain_id(owner))
        if is_storable and (has_messages or not update.entries):
            index_key = index.attribution, owner or ""
            update.entries.setdefault(index_key, self._masking.value(entry.header))

    def take_shared_row(self, source: Source, stored: Row) -> bool:
        """Adds a row that no archived chat owns, such as a blob. Returns whether it was needed."""
        archive = self._archive
        if stored.is_null or not self._is_within_size_limit(source, stored):
            return False
        old = archive.present_row(DISK_KV, stored.key)
        row = self._masking.row(stored)
        if row is None:  # it holds a secret, which may not have been known in an earlier run
            archive.remove_row(DISK_KV, stored.key)
            return False
        if old == row or (old and keys.is_shared(row.key) and citations.matches_its_hash(old)):
            return False
        if old and archive.chat_of_row(DISK_KV, row.key):
            archive.keep_row(DISK_KV, row)
            return False
        if old and not (self._is_frequent and archive.has_kept_today(DISK_KV, row.key)):
            archive.keep_row(DISK_KV, old)
        archive.put_row(DISK_KV, row)
        return True

    def _is_within_size_limit(self, source: Source, row: Row) -> bool:
        """Returns False, and warns, for a row that is too large to be read."""
        if row.value is None and not row.is_null:
            message = f"{source} is past the size limit, and is not archived."
            self._profile.warnings.add_unreadable(self._archive.root, message)
            return False
        return True

    def decide(self, update: RowUpdate) -> None:
        """Works out which rows the archive gives up, and whether its version must be kept."""
        self._add_missing_record_and_entry(update)
        if update.seen and (self._masking.mask or self._is_source_redacted):
            mark = masked_mark(update.chat.id)
            self._compare_row(update, mark, mark)
        vanished = update.archived.keys() - update.seen
        entries_differ = update.entries != update.old_entries
        is_new = not (update.archived or update.old_entries)
        if is_new or not (update.arriving or vanished or entries_differ):
            return
        old_record = self._old_record(update)
        if records.embedded_messages(old_record) or any(map(keys.MESSAGE.has, update.archived)):
            archived = version_in(self._archive.database, update.chat.id, old_record)
            vanished -= self._compare_versions(update, archived, old_record)
        if not update.keeps_archived_version:
            update.leaving = {key for key in vanished if self._may_leave(update, key)}

    def _add_missing_record_and_entry(self, update: RowUpdate) -> None:
        """Gives a record and an entry to a chat that shares its row, or that no index lists."""
        chat, catalog = update.chat, self._profile.catalog
        if shares_a_row(chat) and not any(map(holds_messages, update.entries.values())):
            record = self._masking.value(with_id(self._store.record(chat), chat.id))
            made = text_row(keys.RECORD.key(chat.id), record)
            update.seen.discard(made.key)
            update.arriving.pop(made.key, None)
            self._compare_row(update, made, made)
        workspace = catalog.workspaces.get(chat.workspace_id or "")
        if workspace and not (
            update.entries or chat.is_outside_editor or chat.attribution in _NEEDS_NO_ENTRY
        ):
            header = with_workspace(self._store.header(chat), workspace, catalog.platform)
            update.entries[indexes.HEADER_TABLE.attribution, ""] = self._masking.value(header)

    def _old_record(self, update: RowUpdate) -> dict[str, Json]:
        """Returns the archive's record of the chat, or the entry that holds its messages."""
        row = self._archive.database.get(DISK_KV, keys.RECORD.key(update.chat.id))
        held = next(filter(holds_messages, update.old_entries.values()), None)
        return as_dict(try_parse(row and row.value) or held)

    def _compare_versions(
        self, update: RowUpdate, archived: ChatVersion, old_record: Json
    ) -> set[str]:
        """Decides whether the source's chat replaces the archive's, and whether that loses content.

        Returns the keys that stay in the archive even if the source has no row for them.
        """
        chat = update.chat
        current = ChatVersion({}) if chat.is_outside_editor else self._store.version(chat)
        if self._masking.mask:  # what is masked changes as more secrets become known
            current, archived = current.without_texts(), archived.without_texts()
        # With equal times, as when a chat has none, the user may have cut it short.
        is_older = current.saved_ms < archived.saved_ms
        if not current.messages or chat.state is State.DAMAGED:
            update.keeps_archived_version = True
        elif not current.has_list:
            update.loses_content = any(
                name in current.messages for name in archived.missing_from(current)
            )
            self._keep_archived_list(update, archived, old_record)
            return set(update.archived)
        elif compare(current, archived) is Relation.IS_BEHIND and is_older:
            update.keeps_archived_version = True
        else:
            update.loses_content = not current.contains(archived) or self._rewrites_a_file(update)
        return {keys.MESSAGE.key(chat.id, name) for name in current.messages}

    def _keep_archived_list(
        self, update: RowUpdate, archived: ChatVersion, old_record: Json
    ) -> None:
        """Keeps the archive's list of messages, plus later ones, if the source lost its own."""
        chat, database = update.chat, self._archive.database
        if update.old_entries:
            update.entries = dict(update.old_entries)
        if not archived.has_list:
            return
        for key in [key for key in update.arriving if keys.family_of(key) in _LIST_FAMILIES]:
            del update.arriving[key]
        stored = (keys.parse(key).rest for key in update.archived if keys.MESSAGE.has(key))
        later, _ = self._store.list_rows(chat, but={*stored, *archived.messages})
        if later:
            earlier = records.message_list(database, DISK_KV, chat.id, old_record)
            made = text_row(keys.RECORD.key(chat.id), records.extended(old_record, earlier, later))
            update.arriving[made.key] = made

    def _rewrites_a_file(self, update: RowUpdate) -> bool:
        """Returns True if the update replaces a file's original text, which checkpoints need."""
        if self._masking.mask:
            return False
        replaced = filter(keys.ORIGINAL_FILE.has, update.arriving.keys() & update.archived.keys())
        return any(self._archive.database.size_of(DISK_KV, key) for key in replaced)

    def _may_leave(self, update: RowUpdate, key: str) -> bool:
        """Returns True if the archive loses nothing by dropping a row that left the source."""
        family, (storage, digest) = keys.family_of(key), update.archived[key]
        if family is keys.ORIGINAL_FILE and key in self._borrowed_keys:
            return False
        is_transient = family is not None and (family.is_cache or family in _TRANSIENT_FAMILIES)
        is_renamed = digest in update.arriving_digests
        return is_transient or is_renamed or storage == "null" or update.loses_content

    @cached_property
    def _borrowed_keys(self) -> set[str]:
        """Returns the keys of the files' original texts that a fork in the archive cites."""
        return set(citations.borrowers_in(self._archive.database))

    def keep_version(self, update: RowUpdate, renumbering: Renumbering) -> list[IndexKey]:
        """Copies the archive's version to a new id. Returns the lists that it is put in."""
        chat_id = update.chat.id
        new_id = renumbering.id_of(chat_id)
        for key, checksum in update.archived.items():
            family = keys.family_of(key) or Family(key.partition(chat_id)[0])
            stored = self._archive.row(DISK_KV, key, *checksum)  # None if it has been altered
            masked = stored and self._masking.row(stored)
            renumbered = masked and renumbering.row(chat_id, family, masked)
            if renumbered:
                self._archive.put_row(DISK_KV, renumbered, new_id)
        for index_key, header in update.old_entries.items():
            self._lists.put(
                index_key, new_id, renumbering.header(chat_id, self._masking.value(header))
            )
        return list(update.old_entries)

    def write(self, update: RowUpdate) -> None:
        """Writes a chat's decided update to the archive: its rows, and then its index entries."""
        for key in update.leaving:
            self._remove_keeping_value(update, key)
        for row in self._arriving_rows(update):
            if self._is_wanted(update, row):
                self._remove_keeping_value(update, row.key, row)
                self._archive.put_row(DISK_KV, row, update.chat.id)
                update.is_changed |= not keys.is_cache(row.key)
        if update.old_entries and (update.keeps_archived_version or not update.entries):
            update.entries = dict(update.old_entries)
        for index_key, header in update.entries.items():
            if header != update.old_entries.get(index_key):
                self._lists.put(index_key, update.chat.id, header)
                update.is_changed = True
        for index_key in update.old_entries.keys() - update.entries.keys():
            self._lists.remove(index_key, update.chat.id)

    def _arriving_rows(self, update: RowUpdate) -> Iterator[Row]:
        """Reads the rows that are new or differ from the source again, and masks them."""
        for origin in update.arriving.values():
            if isinstance(origin, Row):
                yield origin
                continue
            stored = self._store.open(origin.file).get(origin.table or DISK_KV, origin.key or "")
            if stored and (row := self._masking.row(stored)):
                yield row

    def _is_wanted(self, update: RowUpdate, row: Row) -> bool:
        """Returns True if a row of the source should take the place of the archive's."""
        old = self._archive.database.get(DISK_KV, row.key)
        family = keys.family_of(row.key)
        if old and family is keys.MESSAGE:  # text that was rebuilt ranks below a real message
            if is_rebuilt_row(row) and not is_rebuilt_row(old):
                return records.is_damaged(old)
            if is_rebuilt_row(old) and not is_rebuilt_row(row):
                return not records.is_damaged(row)
        if not update.keeps_archived_version:
            return old is None or not records.is_damaged(row) or records.is_damaged(old)
        if family is keys.DRAFT:
            return bool(unsent_text(try_parse(row.value)))
        is_gap = old is None or records.is_damaged(old)
        return is_gap and not row.is_null and family not in _LIST_FAMILIES

    def _remove_keeping_value(self, update: RowUpdate, key: str, new: Row | None = None) -> None:
        """Removes a chat's row from the archive, and keeps its value among the earlier ones.

        `new` is the row that is about to take its place, if any.
        """
        if old := self._archive.database.get(DISK_KV, key):
            if not keys.is_cache(key):
                kept = _worth_keeping(update, old, new) if self._is_frequent else old
                if kept:
                    self._archive.keep_row(DISK_KV, kept)
                update.is_changed = True
            self._archive.remove_row(DISK_KV, key)


def _worth_keeping(update: RowUpdate, old: Row, new: Row | None) -> Row | None:
    """Returns what a frequent run keeps of a row's old value, or None if the chat still has it all.

    Cursor saves a chat's record and state again with each turn. Keeping each would make the archive
    grow with the square of the chat's length. A chat that lost messages is kept whole elsewhere.
    """
    family = keys.family_of(old.key)
    if update.keeps_archived_version or family not in _RESAVED_FAMILIES:
        return old
    if family not in (keys.RECORD, keys.DRAFT):
        return None
    return records.lost_draft(old, new)
