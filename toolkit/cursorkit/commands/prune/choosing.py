"""Chooses the chats and blobs that a prune removes. None is chosen without positive evidence."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.references import References, RowOwner
from cursorkit.chats.space import is_leftover
from cursorkit.errors import CursorkitError
from cursorkit.format import keys, stores
from cursorkit.format.indexes.headers import is_blanked, states_update_time
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages.records import drafts_of
from cursorkit.format.model import Conversation, Copy
from cursorkit.format.stores.cli import read_meta_file
from cursorkit.reporting import Warnings
from cursorkit.system.copying import pending_files, stamp
from cursorkit.text.jsontext import to_bytes

_NAME_BYTES = 8
"""How many bytes of a digest go into the name by which a removal is confirmed."""

# Reasons to spare a chat. Each completes the phrase "Spared for ...".
_PINNED = "being pinned"
_DRAFT = "an unsent draft"
_EDITS = "edits that await review"


def last_use(profile: Profile, chat: Conversation) -> datetime | None:
    """Returns when a chat was last used, or None if nothing shows that.

    The time at which a chat began counts only if it has no messages: an early start does not make a
    chat old.
    """
    times = [chat.updated_at]
    if chat.updated_at is None and not chat.is_outside_editor:
        times += [message.created_at for message in profile.chats.messages(chat)]
        if not chat.has_messages:
            times.append(chat.created_at)
    for copy in chat.copies:
        if _may_have_later_turns(chat, copy):
            times += map(_modified_at, (copy.file, *pending_files(copy.file)))
    return max(filter(None, times), default=None)


def _may_have_later_turns(chat: Conversation, copy: Copy) -> bool:
    """Returns True if a chat's copy may have turns that are later than the chat's stated times."""
    store = stores.file_store(copy.format)
    if store and not store.is_text:
        return not states_update_time(read_meta_file(copy.entry, Warnings()))
    fullest = chat.fullest
    return fullest is not chat and fullest.record is not None and fullest.record.file == copy.file


def _modified_at(file: Path) -> datetime | None:
    """Returns a file's modification time, or None if the file does not exist."""
    file_stamp = stamp(file)
    return datetime.fromtimestamp(file_stamp.modified_ns / 1e9, UTC) if file_stamp else None


@dataclass
class PruneChoice:
    """Holds the chats and blobs that a prune removes, and the chats that it spares."""

    chats: list[Conversation] = field(default_factory=list)
    """The chats that the filters choose, with their subagents."""
    leftovers: list[Conversation] = field(default_factory=list)
    """The deleted chats that have left rows or files behind."""
    orphan_ids: set[str] = field(default_factory=set)
    """The ids that own rows, but belong to no chat in the catalog."""
    blobs: set[int] = field(default_factory=set)
    """The blobs to remove, each as its position in `References.digests`."""
    kept_blobs: set[int] = field(default_factory=set)
    """The blobs that must stay, numbered in the same way."""
    spared: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The ids of the chats that would have been removed, by the reason why they are not."""
    doubt: str | None = None
    """Why no blob may be deleted: it names data whose references to blobs can't be read."""

    @property
    def all_chats(self) -> list[Conversation]:
        """Returns the chosen chats, followed by the deleted chats whose leftovers are removed."""
        return [*self.chats, *self.leftovers]

    @property
    def chat_ids(self) -> set[str]:
        """Returns every id whose rows are removed, orphans included."""
        return {chat.id for chat in self.all_chats} | self.orphan_ids

    @property
    def row_owners(self) -> set[RowOwner]:
        """Returns the chat ids and blob numbers whose rows are removed."""
        return {*self.chat_ids, *self.blobs}


def _obstacle_to_pruning(chat: Conversation) -> str | None:
    """Returns the reason why cursorkit is unable to remove a chat, or None if it is able to."""
    if chat.read_only_stores:
        return f"having a store that cursorkit never writes ({chat.read_only_stores[0]})"
    if chat.has_nested_record:
        return "being stored in a layout that cursorkit never writes"
    return None


class PruneChooser:
    """Decides which chats, leftovers of deleted chats and blobs a prune may remove."""

    def __init__(
        self, profile: Profile, references: References, confirmed: Collection[str] | None = None
    ) -> None:
        """Limits every choice to `confirmed`, the `removals` of an earlier one, if it is given."""
        self._profile = profile
        self._catalog = profile.catalog
        self._references = references
        self._confirmed = None if confirmed is None else set(confirmed)
        self._reasons_to_spare: dict[str, str | None] = {}
        self._last_uses: dict[str, datetime | None] = {}
        files = self._catalog.databases
        self._unreadable_databases = [
            file for file in files if file.is_editor_database and file.error
        ]

    def removals(self, choice: PruneChoice) -> set[str]:
        """Returns a name for each chat and blob that a choice removes, for the user to confirm.

        Besides its id, a chat has a second name, which changes if its number of messages or its
        drafts change.
        """
        names = choice.chat_ids | set(map(self._blob_name, choice.blobs))
        for chat in choice.all_chats:
            record = self._profile.chats.record(chat) if not chat.is_outside_editor else {}
            drafts = sorted(drafts_of(self._references.database, chat.id, record))
            versions = map(self._profile.catalog.measured, chat.versions or [chat])
            message_counts = [version.messages for version in versions]
            fingerprint = hashlib.sha256(to_bytes(repr((message_counts, drafts)))).digest()
            names.add(f"{chat.id}@{fingerprint[:_NAME_BYTES].hex()}")
        return names

    def _blob_name(self, number: int) -> str:
        """Returns the name by which a blob's removal is confirmed: the start of its digest."""
        return self._references.digests[number][:_NAME_BYTES].hex()

    def _is_confirmed(self, name: str) -> bool:
        """Returns True if the user confirmed this removal, or no confirmation was given."""
        return self._confirmed is None or name in self._confirmed

    def _reason_to_spare(self, chat: Conversation) -> str | None:
        """Returns the reason to keep a chat that the user did not name, such as a pin, or None."""
        if chat.id not in self._reasons_to_spare:
            parts = self._profile.parts.of(chat)
            reasons = {
                _PINNED: parts.is_pinned,
                _DRAFT: parts.has_draft,
                _EDITS: parts.has_pending_edits,
                "a file that can't be read": any(
                    copy.file in self._profile.warnings.unreadable for copy in chat.copies
                ),
                "a list of pins that can't be read": any(
                    file.workspace_id == chat.workspace_id for file in self._unreadable_databases
                ),
            }
            applicable = (reason for reason, applies in reasons.items() if applies)
            self._reasons_to_spare[chat.id] = next(applicable, None)
        return self._reasons_to_spare[chat.id]

    def _last_use(self, chat: Conversation) -> datetime | None:
        """Returns when a chat was last used, working it out only once for each chat."""
        if chat.id not in self._last_uses:
            self._last_uses[chat.id] = last_use(self._profile, chat)
        return self._last_uses[chat.id]

    def _was_used_after(self, chat: Conversation, cutoff: datetime) -> bool:
        """Returns True if a chat is known to have been used after `cutoff`."""
        used_at = self._last_use(chat)
        return used_at is not None and used_at > cutoff

    def choose(
        self, chosen: ChatFilter, older_than: datetime | None, *, unreferenced: bool
    ) -> PruneChoice:
        """Chooses the chats that pass the filter and age limit, and the blobs that only they need.

        `unreferenced` adds the leftovers of deleted chats, and every blob that nothing needs.
        """
        choice = PruneChoice()
        references = self._references
        if chosen.is_set or older_than:
            cutoff = min(filter(None, (older_than, chosen.until)), default=None)
            self._choose_chats(choice, chosen, cutoff)
        if unreferenced:
            self._choose_leftovers(choice)
        kept, choice.doubt = references.kept_without(choice.chat_ids)
        every_blob = set(range(len(references.digests)))
        if self._confirmed is not None:
            unconfirmed = {
                number
                for number in every_blob - kept
                if not self._is_confirmed(self._blob_name(number))
            }
            kept |= references.with_those_cited(unconfirmed)
        choice.kept_blobs = kept
        if choice.doubt is None:
            candidates = every_blob if unreferenced else references.reached_by(choice.chat_ids)
            choice.blobs = references.with_those_citing(candidates - kept, kept)
        return choice

    def _choose_chats(
        self, choice: PruneChoice, chosen: ChatFilter, cutoff: datetime | None
    ) -> None:
        """Adds to `choice` the chats that pass the filter and were not used after `cutoff`.

        Subagents go with their chat. A chat that the user named is not spared for a pin or the
        like, and it is an error if such a chat can't be removed.
        """
        catalog = self._catalog
        taken: dict[str, Conversation] = {}
        # A chat is named by its id here, and never by a part of its title.
        named_ids = {catalog.find_chat(name, exactly=True).id for name in chosen.chats}
        for chat in replace(chosen, until=None).select(catalog, exactly=True):
            is_named = chat.id in named_ids
            if chat.id in catalog.subagent_ids and not is_named:
                continue
            if not self._is_confirmed(chat.id):
                continue
            family = catalog.family_of(chat.id)
            if cutoff and any(self._was_used_after(member, cutoff) for member in family):
                continue
            reason = next(filter(None, map(_obstacle_to_pruning, family)), None)
            if reason and is_named:
                raise CursorkitError(
                    f"Chat {chat.id} can't be pruned, for {reason}. Delete it in Cursor. Nothing "
                    "was changed."
                )
            if cutoff and self._last_use(family[0]) is None and not reason:
                reason = "having no date of last use"
            if not is_named and not reason:
                reason = next(filter(None, map(self._reason_to_spare, family)), None)
            if reason:
                choice.spared[reason].append(chat.id)
            else:
                taken |= self._without_spared_subagents(choice, family, named_ids)
        # One subagent can serve two chats. It stays for the one that stays, unless it was named.
        needed_ids = catalog.needed_by_others(taken)
        needed_ids -= catalog.with_families(named_ids & needed_ids).keys()
        choice.chats += [chat for chat in taken.values() if chat.id not in needed_ids]

    def _without_spared_subagents(
        self, choice: PruneChoice, family: list[Conversation], named_ids: set[str]
    ) -> dict[str, Conversation]:
        """Returns a chat and its subagents by id, less the subagents that have a pin or a draft.

        Those are recorded in `choice` as spared, and keep their own subagents. A side chat or a
        fork can be stored as a subagent, and naming its parent does not name it.
        """
        taken = {chat.id: chat for chat in family}
        parent, *subagents = family
        for subagent in subagents:
            if subagent.id in named_ids:
                continue
            reason = self._reason_to_spare(subagent)
            if reason and reason in (_PINNED, _DRAFT):
                choice.spared[reason].append(subagent.id)
                staying_ids = {member.id for member in self._catalog.family_of(subagent.id)}
                staying_ids.discard(parent.id)
                taken = {
                    chat_id: chat for chat_id, chat in taken.items() if chat_id not in staying_ids
                }
        return taken

    def _choose_leftovers(self, choice: PruneChoice) -> None:
        """Adds to `choice` the deleted chats and orphaned ids that still have rows or files."""
        references = self._references
        chats = self._catalog.conversations
        ids_with_files = {chat.id for chat in chats.values() if chat.copies}
        for chat_id in sorted((references.chat_ids | ids_with_files) - choice.chat_ids):
            if not (is_leftover(self._profile, chat_id) and self._is_confirmed(chat_id)):
                continue
            if chat_id not in ids_with_files and not self._has_rows_to_lose(chat_id, choice):
                continue
            chat = chats.get(chat_id)
            if reason := self._reason_to_spare_leftover(chat_id, chat):
                choice.spared[reason].append(chat_id)
            elif chat:
                choice.leftovers.append(chat)
            else:
                choice.orphan_ids.add(chat_id)

    def _has_rows_to_lose(self, chat_id: str, choice: PruneChoice) -> bool:
        """Returns True if removing a deleted chat would free any bytes of its rows.

        A file's text that a fork cites does not count, as it stays for as long as the fork does.
        """
        size = self._references.bytes[chat_id]
        leaving_ids = {chat.id for chat in choice.chats}
        for key in self._borrowed_keys_by_owner.get(chat_id, ()):
            if not leaving_ids.issuperset(self._profile.parts.borrowers[key]):
                size -= self._references.database.size_of(DISK_KV, key) or 0
        return size > 0

    @cached_property
    def _borrowed_keys_by_owner(self) -> dict[str | None, list[str]]:
        """Returns the keys of the rows that other chats cite, by the chat that owns each row."""
        by_owner = defaultdict(list)
        for key in self._profile.parts.borrowers:
            by_owner[keys.chat_of(key)].append(key)
        return dict(by_owner)

    def _reason_to_spare_leftover(self, chat_id: str, chat: Conversation | None) -> str | None:
        """Returns the reason to keep what is left of a deleted chat or an orphaned id, or None."""
        if chat_id in self._profile.parts.pending_edits:
            return _EDITS
        if chat and chat.is_indexed and not is_blanked(self._profile.chats.stored_header(chat)):
            has_messages = self._references.database.count(DISK_KV, keys.MESSAGE.under(chat_id))
            return (
                "being listed still, with messages" if has_messages else _obstacle_to_pruning(chat)
            )
        if chat:
            return _obstacle_to_pruning(chat)
        if drafts_of(self._references.database, chat_id, {}):
            return _DRAFT
        if self._unreadable_databases:
            return "a database that can't be read, and may hold them"
        return None
