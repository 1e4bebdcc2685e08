"""Gathers the differences between the two versions of each chat, with secrets masked."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.fields import FieldChange, field_changes
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import fields_of
from cursorkit.commands.diff.result import (
    Aspect,
    ChangedChat,
    ChangeKind,
    ComparedChat,
    ConversationChanges,
    RowDiff,
)
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import indexes
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.messages import records
from cursorkit.format.model import Conversation, Format, Source, State
from cursorkit.format.stores import cli
from cursorkit.format.stores.editor import chats_in_row
from cursorkit.secrets.redaction import SecretTreeMasker, masked_title
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import may_exist, read_small
from cursorkit.system.hashing import hash_file
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json, as_list


class _FieldMasker(SecretTreeMasker):
    """Masks secrets in a field's value, including those that only the field's name reveals."""

    def masked_string(self, text: str, member: str) -> str:
        """Masks the secrets in a string, or all of it if its member name marks it as secret."""
        masked = self.mask(text)
        if masked != text:
            return masked
        with_name = f'"{member}": "{text}"'  # a password is recognised only by the name beside it
        return text if self.mask(with_name) == with_name else HIDDEN


@cache
def _field_masker() -> _FieldMasker:
    """Returns the shared field masker, loading the rules for secrets on first use."""
    from cursorkit.secrets.masking import Masker

    return _FieldMasker(Masker())


def masked_fields(changes: list[FieldChange]) -> list[FieldChange]:
    """Returns field changes with any pasted token or password masked, in paths and in values."""
    masked = []
    for change in changes:
        masker = _field_masker()
        member = change.path.rpartition(".")[2]
        before = masker.masked(change.before, member)
        after = masker.masked(change.after, member)
        masked.append(FieldChange(masker.mask(change.path), before, after))
    return masked


class ChatFragment(NamedTuple):
    """Holds the digest of a chat's entry in a row shared with other chats, or of a chat's file."""

    digest: str
    source: Source
    content: bytes | None
    """The bytes that were hashed. None unless the chat is compared in detail."""


Fragments = dict[tuple[Aspect, str], list[ChatFragment]]
"""A chat's fragments, by their aspect and by a key or file name that both sides have in common."""


@dataclass
class _ChatChanges:
    """Accumulates the aspects and rows of one chat that differ."""

    aspects: set[Aspect] = field(default_factory=set)
    rows: list[RowDiff] = field(default_factory=list)


class ChatSide:
    """Collects each chat's files and entries in shared rows, for one side of the comparison."""

    def __init__(self, profile: Profile, wants_detail: Callable[[str], bool]) -> None:
        self.profile = profile
        self.fragments: dict[str, Fragments] = defaultdict(lambda: defaultdict(list))
        self._wants_detail = wants_detail
        self._shared_rows = {
            source
            for chat in profile.catalog.conversations.values()
            for source in chat.sources
            if source.table and indexes.owner_of(source.table, source.key or "") != chat.id
        }

    def is_shared_row(self, source: Source) -> bool:
        """Returns whether a row holds data of a chat that does not own the row, as indexes do."""
        return source in self._shared_rows

    def add_shared_row(self, source: Source) -> None:
        """Reads a row that several chats share, and records a fragment for each chat's entry."""
        table = source.table or ""
        key = source.key or ""
        row = self.profile.reader.open(source.file).get(table, key)
        if not row:
            return
        for chat_id, aspect, entry in _split_shared_row(table, row):
            content = jsontext.to_bytes(jsontext.dumps(entry))
            kept_content = content if self._wants_detail(chat_id) else None
            fragment = ChatFragment(hashlib.sha256(content).hexdigest(), source, kept_content)
            self.fragments[chat_id][aspect, key].append(fragment)

    def add_files(self, chat: Conversation) -> None:
        """Records a fragment for each of a chat's transcripts and command-line metadata files."""
        files = []
        for copy in chat.copies:
            if copy.format is not Format.CLI:
                files.append((Aspect.TRANSCRIPT, copy.file))
            elif may_exist(copy.entry / cli.META_FILE):
                files.append((Aspect.RECORD, copy.entry / cli.META_FILE))
        for aspect, file in files:
            try:
                keeps_content = aspect is Aspect.RECORD and self._wants_detail(chat.id)
                digest = hash_file(file)
                content = read_small(file) if keeps_content else None
                fragment = ChatFragment(digest, Source(file), content)
                self.fragments[chat.id][aspect, file.name].append(fragment)
            except UnreadableError as error:
                self.profile.warnings.add_unreadable(file, str(error))
            except OSError as error:
                self.profile.warnings.add_unreadable(file, explain_os_error(error, file))


def _split_shared_row(table: str, row: Row) -> Iterator[tuple[str, Aspect, Json]]:
    """Yields each chat's entry in a shared row, with any messages in it as a separate item."""
    index = indexes.index_of_row(table, row.key)
    for chat_id, entry in chats_in_row(row.key, jsontext.try_parse(row.value)):
        messages = {
            name: entry[name] for name in records.MESSAGE_MEMBERS if as_list(entry.get(name))
        }
        metadata = {name: value for name, value in entry.items() if name not in messages}
        is_index_entry = index and index.format is Format.INLINE and not messages
        aspect = Aspect.INDEX if is_index_entry else Aspect.RECORD
        yield chat_id, aspect, metadata
        if messages:
            yield chat_id, Aspect.MESSAGES, messages


class ChatDifferences:
    """Works out which chats were added, removed or changed between two profiles."""

    def __init__(
        self, before: Profile, after: Profile, wants_detail: Callable[[str], bool]
    ) -> None:
        self.sides = ChatSide(before, wants_detail), ChatSide(after, wants_detail)
        self._wants_detail = wants_detail
        self._before = _undeleted_chats(before.catalog)
        self._after = _undeleted_chats(after.catalog)
        self._changes_by_chat: dict[str, _ChatChanges] = defaultdict(_ChatChanges)

    def is_on_both_sides(self, chat_id: str) -> bool:
        """Returns whether a chat exists, and is not deleted, in both profiles."""
        return chat_id in self._before and chat_id in self._after

    def add_change(self, chat_id: str, aspect: Aspect, row: RowDiff | None = None) -> None:
        """Records that one aspect of a chat differs, with the differing row if one is given."""
        changes = self._changes_by_chat[chat_id]
        changes.aspects.add(aspect)
        if row:
            changes.rows.append(row)

    def changes(self, only: set[str] | None) -> ConversationChanges:
        """Returns the added, removed and changed chats, limited to the ids in `only` if given."""
        old_catalog, new_catalog = (side.profile.catalog for side in self.sides)
        before = _with_ids(self._before, only)
        after = _with_ids(self._after, only)
        changed = []
        for chat_id in sorted(before.keys() & after.keys()):
            self._compare_chat(before[chat_id], after[chat_id])
            if changes := self._changes_by_chat.get(chat_id):
                old = _summarise(old_catalog, before[chat_id])
                new = _summarise(new_catalog, after[chat_id])
                aspects = [aspect for aspect in Aspect if aspect in changes.aspects]
                rows = sorted(changes.rows, key=lambda row: (row.table or "", row.key or ""))
                changed.append(fields_of(ChangedChat, new, before=old, aspects=aspects, rows=rows))
        added_ids = sorted(after.keys() - before)
        removed_ids = sorted(before.keys() - after)
        return ConversationChanges(
            added=[_summarise(new_catalog, after[chat_id]) for chat_id in added_ids],
            removed=[_summarise(old_catalog, before[chat_id]) for chat_id in removed_ids],
            changed=changed,
        )

    def _compare_chat(self, old: Conversation, new: Conversation) -> None:
        """Records changes to a chat's workspace, message count, files, shared rows and title."""
        if (old.workspace_id, old.location) != (new.workspace_id, new.location):
            self.add_change(new.id, Aspect.OWNER)
        if old.messages != new.messages:
            self.add_change(new.id, Aspect.MESSAGES)
        for side, chat in zip(self.sides, (old, new), strict=True):
            side.add_files(chat)
        old_fragments, new_fragments = (side.fragments.pop(new.id, {}) for side in self.sides)
        for key in sorted(old_fragments.keys() | new_fragments.keys()):
            aspect, _ = key
            self._compare_fragments(
                new, aspect, old_fragments.get(key, []), new_fragments.get(key, [])
            )
        is_other_change_known = new.id in self._changes_by_chat
        if (old.title, old.state) != (new.title, new.state) and not is_other_change_known:
            self.add_change(new.id, Aspect.RECORD)

    def _compare_fragments(
        self, chat: Conversation, aspect: Aspect, old: list[ChatFragment], new: list[ChatFragment]
    ) -> None:
        """Records a change for each fragment of a chat whose content is on one side only.

        A fragment that only moved to another file is not a change.
        """
        unchanged = {fragment.digest for fragment in old} & {fragment.digest for fragment in new}
        only_old = [fragment for fragment in old if fragment.digest not in unchanged]
        only_new = [fragment for fragment in new if fragment.digest not in unchanged]
        for before, after in zip_longest(only_old, only_new):
            row = None
            if self._wants_detail(chat.id):
                source = (after or before).source
                fields = field_changes(before.content, after.content) if before and after else []
                change = ChangeKind.between(before, after)
                row = RowDiff(change, source.file, source.table, source.key, masked_fields(fields))
            self.add_change(chat.id, aspect, row)
            if aspect is Aspect.TRANSCRIPT and chat.is_outside_editor:
                self.add_change(chat.id, Aspect.MESSAGES)


def _undeleted_chats(catalog: Catalog) -> dict[str, Conversation]:
    """Returns a catalog's chats by id, without deleted ones and an archive's earlier versions."""
    chats = (chat for chat in catalog.conversations.values() if not chat.version_of)
    return {chat.id: chat for chat in chats if chat.state is not State.DELETED}


def _with_ids(chats: dict[str, Conversation], ids: set[str] | None) -> dict[str, Conversation]:
    """Returns the chats that have one of the given ids, or all of them if `ids` is None."""
    return {chat_id: chat for chat_id, chat in chats.items() if ids is None or chat_id in ids}


def _summarise(catalog: Catalog, chat: Conversation) -> ComparedChat:
    """Describes one side's version of a chat for the result, with its title masked."""
    title = masked_title(chat.title)
    location = catalog.display(chat.location)
    return ComparedChat(chat.id, title, chat.state, chat.messages, chat.workspace_id, location)
