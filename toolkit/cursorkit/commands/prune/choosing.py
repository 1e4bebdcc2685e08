"""Chooses the chats and blobs that a prune takes. Nothing is taken without positive evidence."""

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


def last_use(profile: Profile, chat: Conversation) -> datetime | None:
    """Returns None if nothing tells. That a chat began long ago does not make it old."""
    times = [chat.updated_at]
    if chat.updated_at is None and not chat.is_outside_editor:
        times += [message.created_at for message in profile.chats.messages(chat)]
        times += [] if chat.has_messages else [chat.created_at]
    for copy in chat.copies:
        if _may_be_later(chat, copy):
            times += map(_modified_at, (copy.file, *pending_files(copy.file)))
    return max(filter(None, times), default=None)


def _may_be_later(chat: Conversation, copy: Copy) -> bool:
    """Whether a copy may have turns that the chat's stated times know nothing of."""
    store = stores.file_store(copy.format)
    if store and not store.is_text:
        return not states_update_time(read_meta_file(copy.entry, Warnings()))
    fullest = chat.fullest
    return fullest is not chat and fullest.record is not None and fullest.record.file == copy.file


def _modified_at(file: Path) -> datetime | None:
    found = stamp(file)
    return datetime.fromtimestamp(found.modified_ns / 1e9, UTC) if found else None


_NAME_BYTES = 8
_PINNED, _DRAFT, _EDITS = "being pinned", "an unsent draft", "edits that await review"


@dataclass
class PruneChoice:
    chats: list[Conversation] = field(default_factory=list)
    """Those that the filters choose, with their subagents."""
    leftovers: list[Conversation] = field(default_factory=list)
    """Deleted chats that have left something."""
    strays: set[str] = field(default_factory=set)
    """Ids that own rows, and are no chat."""
    blobs: set[int] = field(default_factory=set)
    kept_blobs: set[int] = field(default_factory=set)
    spared: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The chats that would have been taken, by why they are not."""
    doubt: str | None = None
    """Why no blob may be deleted."""

    @property
    def all_chats(self) -> list[Conversation]:
        return [*self.chats, *self.leftovers]

    @property
    def chat_ids(self) -> set[str]:
        return {chat.id for chat in self.all_chats} | self.strays

    @property
    def keepers(self) -> set[RowOwner]:
        return {*self.chat_ids, *self.blobs}


def _obstacle(chat: Conversation) -> str | None:
    if chat.unwritten:
        return f"having a store that cursorkit never writes ({chat.unwritten[0]})"
    if chat.has_nested_record:
        return "being stored in a layout that cursorkit never writes"
    return None


class PruneChooser:
    def __init__(
        self, profile: Profile, references: References, confirmed: Collection[str] | None = None
    ) -> None:
        """With `confirmed`, the `removals` of an earlier choice, nothing else is taken."""
        self._profile, self._catalog, self._references = profile, profile.catalog, references
        self._confirmed = None if confirmed is None else set(confirmed)
        self._reasons: dict[str, str | None] = {}
        self._last_uses: dict[str, datetime | None] = {}
        files = self._catalog.databases
        self._unreadable = [file for file in files if file.is_the_editors and file.error]

    def removals(self, choice: PruneChoice) -> set[str]:
        """Names all that a choice takes. A chat has a second name, which changes if it grows."""
        names = choice.chat_ids | set(map(self._blob_name, choice.blobs))
        for chat in choice.all_chats:
            record = self._profile.chats.record(chat) if not chat.is_outside_editor else {}
            drafts = sorted(drafts_of(self._references.database, chat.id, record))
            versions = map(self._profile.catalog.measured, chat.versions or [chat])
            counts = [version.messages for version in versions]
            state = hashlib.sha256(to_bytes(repr((counts, drafts)))).digest()
            names.add(f"{chat.id}@{state[:_NAME_BYTES].hex()}")
        return names

    def _blob_name(self, number: int) -> str:
        return self._references.digests[number][:_NAME_BYTES].hex()

    def _is_confirmed(self, name: str) -> bool:
        return self._confirmed is None or name in self._confirmed

    def _reason_to_spare(self, chat: Conversation) -> str | None:
        if chat.id not in self._reasons:
            parts = self._profile.parts.of(chat)
            reasons = {
                _PINNED: parts.is_pinned,
                _DRAFT: parts.has_draft,
                _EDITS: parts.has_pending_edits,
                "a file that can't be read": any(
                    copy.file in self._profile.warnings.unreadable for copy in chat.copies
                ),
                "a list of pins that can't be read": any(
                    file.workspace_id == chat.workspace_id for file in self._unreadable
                ),
            }
            self._reasons[chat.id] = next((why for why, holds in reasons.items() if holds), None)
        return self._reasons[chat.id]

    def _last_use(self, chat: Conversation) -> datetime | None:
        if chat.id not in self._last_uses:
            self._last_uses[chat.id] = last_use(self._profile, chat)
        return self._last_uses[chat.id]

    def choose(
        self, chosen: ChatFilter, older_than: datetime | None, *, unreferenced: bool
    ) -> PruneChoice:
        choice, references = PruneChoice(), self._references
        if chosen.is_set or older_than:
            limit = min(filter(None, (older_than, chosen.until)), default=None)
            self._choose_chats(choice, chosen, limit)
        if unreferenced:
            self._choose_leftovers(choice)
        kept, choice.doubt = references.kept_without(choice.chat_ids)
        every_blob = set(range(len(references.digests)))
        if self._confirmed is not None:
            unconfirmed = {
                n for n in every_blob - kept if not self._is_confirmed(self._blob_name(n))
            }
            kept |= references.with_those_cited(unconfirmed)
        choice.kept_blobs = kept
        if choice.doubt is None:
            found = every_blob if unreferenced else references.reached_by(choice.chat_ids)
            choice.blobs = references.with_those_citing(found - kept, kept)
        return choice

    def _choose_chats(
        self, choice: PruneChoice, chosen: ChatFilter, limit: datetime | None
    ) -> None:
        """A subagent goes with its chat, and a chat must have been last used before `limit`."""
        catalog, taken = self._catalog, dict[str, Conversation]()
        named = {catalog.find_chat(text).id for text in chosen.chats}  # never by a part of a title
        for chat in replace(chosen, until=None).select(catalog):
            is_named = chat.id in named
            if (chat.id in catalog.subagent_ids and not is_named) or not self._is_confirmed(
                chat.id
            ):
                continue
            family = catalog.family_of(chat.id)
            if limit and any((self._last_use(each) or limit) > limit for each in family):
                continue
            why = next(filter(None, map(_obstacle, family)), None)
            if why and is_named:
                raise CursorkitError(
                    f"Chat {chat.id} can't be pruned, for {why}. Delete it in Cursor. Nothing was "
                    "changed."
                )
            if limit and self._last_use(family[0]) is None:
                why = why or "having no date of last use"
            if not is_named:
                why = why or next(filter(None, map(self._reason_to_spare, family)), None)
            if why:
                choice.spared[why].append(chat.id)
            else:
                taken |= self._without_treasured(choice, family, named)
        # One subagent can serve two chats.
        needed = catalog.needed_by_others(taken)
        needed -= catalog.with_families(named & needed).keys()
        choice.chats += [chat for chat in taken.values() if chat.id not in needed]

    def _without_treasured(
        self, choice: PruneChoice, family: list[Conversation], named: set[str]
    ) -> dict[str, Conversation]:
        """A side chat or a fork can be stored as a subagent. Naming its parent does not name it."""
        taken = {chat.id: chat for chat in family}
        for chat in family[1:]:
            why = None if chat.id in named else self._reason_to_spare(chat)
            if why and why in (_PINNED, _DRAFT):
                choice.spared[why].append(chat.id)
                staying = {each.id for each in self._catalog.family_of(chat.id)} - {family[0].id}
                taken = {name: each for name, each in taken.items() if name not in staying}
        return taken

    def _choose_leftovers(self, choice: PruneChoice) -> None:
        references, chats = self._references, self._catalog.conversations
        with_files = {chat.id for chat in chats.values() if chat.copies}
        for chat_id in sorted((references.chat_ids | with_files) - choice.chat_ids):
            if not (is_leftover(self._profile, chat_id) and self._is_confirmed(chat_id)):
                continue
            if chat_id not in with_files and not self._has_rows_to_lose(chat_id, choice):
                continue
            chat = chats.get(chat_id)
            if why := self._reason_to_leave(chat_id, chat):
                choice.spared[why].append(chat_id)
            elif chat:
                choice.leftovers.append(chat)
            else:
                choice.strays.add(chat_id)

    def _has_rows_to_lose(self, chat_id: str, choice: PruneChoice) -> bool:
        """A file's text that a fork cites stays for as long as the fork does."""
        size, leaving = self._references.bytes[chat_id], {chat.id for chat in choice.chats}
        for key in self._lent_rows.get(chat_id, ()):
            if not leaving.issuperset(self._profile.parts.borrowers[key]):
                size -= self._references.database.size_of(DISK_KV, key) or 0
        return size > 0

    @cached_property
    def _lent_rows(self) -> dict[str | None, list[str]]:
        by_owner = defaultdict(list)
        for key in self._profile.parts.borrowers:
            by_owner[keys.chat_of(key)].append(key)
        return dict(by_owner)

    def _reason_to_leave(self, chat_id: str, chat: Conversation | None) -> str | None:
        if chat_id in self._profile.parts.pending_edits:
            return _EDITS
        if chat and chat.is_indexed and not is_blanked(self._profile.chats.stored_header(chat)):
            has_messages = self._references.database.count(DISK_KV, keys.MESSAGE.under(chat_id))
            return "being listed still, with messages" if has_messages else _obstacle(chat)
        if chat:
            return _obstacle(chat)
        if drafts_of(self._references.database, chat_id, {}):
            return _DRAFT
        return "a database that can't be read, and may hold them" if self._unreadable else None
