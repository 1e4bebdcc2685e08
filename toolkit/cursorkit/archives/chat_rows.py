"""Brings one chat's rows, entries and blobs in an archive up to date."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cursorkit.archives.lists import ArchiveLists
from cursorkit.archives.masking import Masking
from cursorkit.archives.writing import ArchivedChat, ArchiveWriter, Slot
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import shares_a_row
from cursorkit.format import citations, indexes, keys, records
from cursorkit.format.headers import bound, holds_messages, saved_at, with_id
from cursorkit.format.keys import Family
from cursorkit.format.messages import parse_message
from cursorkit.format.model import Attribution, Conversation, Format, Source, State
from cursorkit.format.renumbering import Renumbering
from cursorkit.format.tables import DISK_KV
from cursorkit.format.workspaces import cited_images, is_plain_id
from cursorkit.sqlite.rows import Row, text_row
from cursorkit.system.hashing import digest_of
from cursorkit.text.jsontext import Json, as_dict, dumps, to_bytes, try_parse

_PASSING = (keys.DRAFT, keys.DIAGNOSTIC, keys.MESSAGE_PAGE, keys.INLINE_DIFF, keys.INLINE_DIFF_UNDO)
_NEEDS_NO_ENTRY = (Attribution.RECORD, Attribution.PARENT_CHAT)


@dataclass
class RowUpdate:
    """How the source's chat differs from the archive's."""

    entries: dict[Slot, Json]
    old_entries: dict[Slot, Json]
    archived: dict[str, tuple[str, bytes]]
    differing: set[str] = field(default_factory=set)
    gone: set[str] = field(default_factory=set)
    loses: bool = False
    """The archive's version has something that the source's no longer has."""
    is_behind: bool = False
    """The source's is the older, or is damaged, so the archive's stays."""
    images: set[tuple[str, str]] = field(default_factory=set)
    cited: dict[Path, set[bytes]] = field(default_factory=lambda: defaultdict(set))


def _is_continued(old: Json, new: Json) -> bool:
    """Whether a message still says all that it did. Its links may have moved."""

    def texts(value: Json) -> list[str]:
        message = parse_message(value, "", None, Source(Path()))
        results = [each.result for each in message.tool_calls if each.status == "completed"]
        return [message.text, message.thinking, dumps(results) if any(results) else ""]

    return all(
        after.startswith(before) for before, after in zip(texts(old), texts(new), strict=True)
    )


class RowArchiver:
    def __init__(
        self,
        profile: Profile,
        archive: ArchiveWriter,
        lists: ArchiveLists,
        masking: Masking,
        *,
        is_deep: bool,
    ) -> None:
        self._profile, self._store, self._archive = profile, profile.chats, archive
        self._lists, self._masking, self._is_deep = lists, masking, is_deep
        self._unvisited: dict[Path, set[bytes]] = {}
        self._is_first = not archive.chat_ids()

    def _entries(self, chat: Conversation) -> dict[Slot, Json]:
        """The one that decides its workspace, and any that holds its messages."""
        found: dict[Slot, Json] = {}
        for index, entry in self._store.parts(chat).entries():
            owner = "" if index.is_global else entry.workspace_id
            is_needed = not found or (
                entry.source == chat.record and chat.format is not Format.FALLBACK
            )
            if is_needed and (owner == "" or (owner and is_plain_id(owner))):
                found[index.attribution, owner or ""] = entry.header
        workspace = self._profile.catalog.workspaces.get(chat.workspace_id or "")
        if workspace and not (found or chat.reader or chat.attribution in _NEEDS_NO_ENTRY):
            header = bound(self._store.header(chat), workspace, self._profile.catalog.platform)
            found[indexes.HEADER_TABLE.attribution, ""] = header
        return {slot: self._masking.value(header) for slot, header in found.items()}

    def _rows(self, chat: Conversation, entries: dict[Slot, Json]) -> Iterator[tuple[Path, Row]]:
        seen = set()
        rows = ((source.file, row) for source, _, row in self._store.parts(chat).every_row())
        if chat.record and shares_a_row(chat) and not any(map(holds_messages, entries.values())):
            made = text_row(keys.RECORD.key(chat.id), with_id(self._store.record(chat), chat.id))
            rows = (each for part in ([(chat.record.file, made)], rows) for each in part)
        for file, stored in rows:
            if stored.value is None and not stored.is_null:
                self._too_large(file, stored)
            elif stored.key not in seen and (row := self._masking.row(stored)):
                seen.add(stored.key)
                yield file, row

    def _too_large(self, file: Path, row: Row) -> None:
        message = f"{Source(file, DISK_KV, row.key)} is past the size limit, and is not archived."
        self._profile.warnings.add_unreadable(self._archive.root, message)

    def compare(self, chat: Conversation, known: ArchivedChat) -> RowUpdate:
        old_entries = {
            s: e for s in known.lists if (e := self._lists.entry(s, chat.id)) is not None
        }
        update = RowUpdate(
            self._entries(chat), old_entries, self._archive.checksums(DISK_KV, chat.id)
        )
        old_record = self._old_record(chat.id, update)
        if not (update.archived or old_record):
            return update
        database = self._archive.database
        old_list = records.message_list(database, DISK_KV, chat.id, old_record)
        old = {
            records.message_identity(e, n): e
            for n, e in enumerate(old_list or records.held_messages(old_record))
        }
        had_messages = bool(old) or any(map(keys.MESSAGE.has, update.archived))
        if had_messages and (chat.reader or chat.state is not State.ACTIVE):
            update.is_behind = True
            return update
        record = self._masking.value(self._store.record(chat))
        new_list = self._store.message_list(chat)
        new = {
            records.message_identity(e, n): e
            for n, e in enumerate(new_list or records.held_messages(record))
        }
        if new.keys() < old.keys() and saved_at(record) < saved_at(old_record):
            update.is_behind = True
            return update
        is_exact = self._masking.mask is None  # what is masked may change as more secrets are known
        update.loses = not old.keys() <= new.keys() or (
            is_exact
            and not (old_list or new_list)
            and not all(_is_continued(old[n], new[n]) for n in old)
        )
        self._compare_rows(
            chat, update, {keys.MESSAGE.key(chat.id, name) for name in new}, is_exact
        )
        return update

    def _old_record(self, chat_id: str, update: RowUpdate) -> dict[str, Json]:
        row = (
            self._archive.database.get(DISK_KV, keys.RECORD.key(chat_id))
            if update.archived
            else None
        )
        held = next(filter(holds_messages, update.old_entries.values()), None)
        return as_dict(try_parse(row and row.value) or held)

    def _compare_rows(
        self, chat: Conversation, update: RowUpdate, listed: set[str], is_exact: bool
    ) -> None:
        update.gone, added = set(update.archived), set()
        for file, row in self._rows(chat, update.entries):
            checksum, old = (row.storage, digest_of(row.value)), update.archived.get(row.key)
            if row.is_null and old:
                continue
            update.gone.discard(row.key)
            if checksum == old and self._is_intact(row):
                self._note_citations(file, row, update)
                continue
            update.differing.add(row.key)
            added.add(checksum[1])
            if old and is_exact and not update.loses and checksum != old:
                update.loses = self._is_rewritten(row)
        # A listed message whose row the source has lost is still the chat's.
        update.gone -= listed
        for key in update.gone if is_exact else ():
            family, (storage, digest) = keys.family_of(key), update.archived[key]
            is_passing = family and (family.is_cache or family in _PASSING)
            update.loses |= not (is_passing or storage == "null" or digest in added)

    def _is_intact(self, row: Row) -> bool:
        return not self._is_deep or self._archive.database.get(DISK_KV, row.key) == row

    def _is_rewritten(self, row: Row) -> bool:
        old = self._archive.database.get(DISK_KV, row.key)
        if old is None or old.is_null or not keys.MESSAGE.has(row.key):
            return bool(old and old.value) and keys.ORIGINAL_FILE.has(row.key)
        return not _is_continued(try_parse(old.value), try_parse(row.value))

    def _note_citations(self, file: Path, row: Row, update: RowUpdate) -> None:
        update.cited[file] |= citations.cited_by(row)
        update.images |= cited_images(row.value or b"")

    def keep_version(self, chat_id: str, update: RowUpdate, renumbering: Renumbering) -> list[Slot]:
        """Copies the archive's version to a new id. Returns the lists that it is put in."""
        new_id = renumbering.id_of(chat_id)
        for key in update.archived:
            family = keys.family_of(key) or Family(key.partition(chat_id)[0])
            stored = self._archive.database.get(DISK_KV, key)
            masked = stored and self._masking.row(stored)
            if row := masked and renumbering.row(chat_id, family, masked):
                self._archive.put_row(DISK_KV, row, new_id)
        for slot, header in update.old_entries.items():
            self._lists.put(slot, new_id, renumbering.header(chat_id, self._masking.value(header)))
        return [*update.old_entries]

    def write(self, chat: Conversation, update: RowUpdate) -> bool:
        """Whether anything changed."""
        archive, is_changed = self._archive, False
        for key in (update.gone | update.differing) & update.archived.keys():
            family, old = keys.family_of(key), archive.database.get(DISK_KV, key)
            if old and not (family and family.is_cache):
                archive.keep_row(DISK_KV, old)
            archive.remove_row(DISK_KV, key)
            is_changed |= not (family and family.is_cache)
        for file, row in (
            self._rows(chat, update.entries) if update.differing or not update.archived else ()
        ):
            if row.key in update.differing or not update.archived:
                archive.put_row(DISK_KV, row, chat.id)
                self._note_citations(file, row, update)
                is_changed |= not ((family := keys.family_of(row.key)) and family.is_cache)
        for slot, header in update.entries.items():
            data = to_bytes(dumps(header))
            update.images |= cited_images(data)
            if header != update.old_entries.get(slot):
                self._lists.put(slot, chat.id, header)
                is_changed = True
        for slot in update.old_entries.keys() - update.entries.keys() if update.entries else ():
            self._lists.remove(slot, chat.id)
        return self._add_blobs(update) or is_changed

    def _unvisited_in(self, file: Path) -> set[bytes]:
        if file not in self._unvisited:
            self._unvisited[file] = {*citations.stored_digests(self._store.open(file))}
        return self._unvisited[file]

    def _add_blobs(self, update: RowUpdate) -> bool:
        archive, is_changed = self._archive, False

        def is_wanted(key: str) -> bool:
            return self._is_deep or self._is_first or not archive.has_key(DISK_KV, key)

        cited = set[bytes]().union(*update.cited.values())
        for file in dict.fromkeys(
            [*(each.path for each in self._store.global_files), *update.cited]
        ):
            # A blob that is left out must count against every chat that reaches it.
            unvisited = self._unvisited_in(file) if cited else set()
            unvisited = unvisited.copy() if self._masking.mask else unvisited
            for stored in citations.reachable(self._store.open(file), cited, unvisited, is_wanted):
                old = archive.database.get(DISK_KV, stored.key) if self._is_deep else None
                is_better = old is None or (old != stored and not citations.matches_its_hash(old))
                if stored.value is None:
                    self._too_large(file, stored)
                elif (row := self._masking.row(stored)) is None:
                    archive.remove_row(DISK_KV, stored.key)
                elif is_better:
                    if old:
                        archive.keep_row(DISK_KV, old)
                    archive.put_row(DISK_KV, row)
                    is_changed = True
        return is_changed
