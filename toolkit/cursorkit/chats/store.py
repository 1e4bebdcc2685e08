"""Reads a chat's messages, its record and its header. All other code reads them through here."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.compare import ChatVersion
from cursorkit.errors import UnreadableError
from cursorkit.format import indexes, keys, stores
from cursorkit.format.blobs.citations import original_file_keys
from cursorkit.format.blobs.completeness import BlobClosure
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.indexes.headers import build_header, is_blanked, saved_at, unblanked
from cursorkit.format.keys import Family
from cursorkit.format.messages import records
from cursorkit.format.messages.parsing import checkpoints_of, parse_message, with_named_results
from cursorkit.format.messages.times import parse_time
from cursorkit.format.model import (
    Conversation,
    Message,
    NotUnderstood,
    OpenDatabase,
    Source,
    StoredMessage,
    WorkspaceLink,
)
from cursorkit.format.stores.base import DatabaseFile, Role
from cursorkit.format.stores.editor import SKIPPED_MESSAGE
from cursorkit.format.stores.message_rows import MessageRows
from cursorkit.reporting import Warnings
from cursorkit.text.jsontext import BadJsonError, Json, as_dict


class ChatStore:
    """Reads chats. It caches the last row that it parsed, so read many `in_reading_order`."""

    def __init__(self, catalog: Catalog, open_database: OpenDatabase, warnings: Warnings) -> None:
        self.catalog, self.open, self.warnings = catalog, open_database, warnings
        self.closures: dict[Path, BlobClosure] = {}
        self._row: tuple[Source | None, bool] | None = None
        self._records: dict[str, Json] = {}
        self._lists: dict[Source, dict[str, Entry]] = {}

    @cached_property
    def global_files(self) -> list[DatabaseFile]:
        """Returns a list with the global database, or an empty one if that can't be read."""
        return [
            file for file in self.catalog.databases if file.role is Role.GLOBAL and not file.error
        ]

    def reached(self, file: Path) -> BlobClosure:
        """Returns the tracker of the blobs that were followed in a database, each of them once."""
        closure = self.closures.setdefault(file, BlobClosure(self.open(file)))
        closure.database = self.open(file)  # the reader may have reopened it
        return closure

    def absent_blobs(
        self,
        chat: Conversation,
        only: Sequence[Family] | None = None,
        *,
        deep: bool = True,
        contents: bool = True,
    ) -> set[str]:
        """Returns the keys of the blobs that a chat's state needs and that are not stored."""
        absent: set[str] = set()
        for source, _, row in stores.EDITOR.parts(chat, self.open, only):
            absent |= self.reached(source.file).add([row], deep=deep, contents=contents)
        return absent

    def entries(self, chat: Conversation) -> Iterator[tuple[Index, Entry]]:
        """Yields a chat's entry in each index, first the one that decides its workspace."""
        for link in chat.links:
            index = indexes.index_of_row(link.source.table, link.source.key)
            if link.is_entry and index and (entry := self._entry(index, link, chat.id)):
                yield index, entry

    def _entry(self, index: Index, link: WorkspaceLink, chat_id: str) -> Entry | None:
        """Reads a chat's entry in the index that a link names. A shared list is parsed once."""
        rows = self.open(link.source.file)
        if index.chat_of(link.source.key or ""):
            return next(index.entries(rows, link.workspace_id, [chat_id]), None)
        if link.source not in self._lists:
            self._lists[link.source] = {
                entry.chat_id: entry for entry in index.entries(rows, link.workspace_id)
            }
        return self._lists[link.source].get(chat_id)

    def stored_header(self, chat: Conversation) -> dict[str, Json]:
        """Returns the header that an index has for a chat, or an empty object."""
        return next((entry.header for _, entry in self.entries(chat) if entry.header), {})

    def header(self, chat: Conversation) -> dict[str, Json]:
        """Returns a header that an index can take for a chat, made from its record if need be."""
        return build_header(chat, self.stored_header(chat), partial(self.record, chat))

    def undeleted_header(self, chat: Conversation) -> dict[str, Json]:
        """Returns `header`, but as it was before the chat was deleted if its entry is blank."""
        stored, record = self.stored_header(chat), self.record(chat)
        if not record:  # its name went with its record, so its first prompt names it
            chat = replace(chat, is_named=True)
        if not is_blanked(stored):
            return self.header(chat)
        before_deletion = replace(chat, updated_at=parse_time(saved_at(record)))
        return build_header(before_deletion, unblanked(stored), lambda: record)

    def record(self, chat: Conversation) -> dict[str, Json]:
        """Returns a chat's parsed record, even from a row that it shares, or an empty object.

        It may hold encryption keys: see `hide_secret_members`.
        """
        row = chat.record, chat.has_nested_record
        if row != self._row or chat.id not in self._records:
            self._row, self._records = row, stores.EDITOR.records(chat, self.open)
        return as_dict(self._records.get(chat.id))

    def message_list(self, chat: Conversation) -> list[dict[str, Json]]:
        """Returns the entries of a chat's list of messages, each of which names a message row."""
        listed = stores.EDITOR.message_list(chat, self.record(chat), self.open)
        return [entry for entry in listed if isinstance(entry, dict)]

    def message_ids(self, chat: Conversation) -> set[str]:
        """Returns the ids of the messages that a chat's record lists or holds."""
        entries = self.message_list(chat) or records.embedded_messages(self.record(chat))
        return {records.message_identity(entry, place) for place, entry in enumerate(entries)}

    def named_keys(self, chat: Conversation) -> set[str]:
        """Returns the keys of the rows that a chat's record and messages name, stored or not."""
        listed = filter(None, map(records.message_id, self.message_list(chat)))
        named = {keys.MESSAGE.key(chat.id, message_id) for message_id in listed}
        for _, _, record in stores.EDITOR.parts(chat, self.open, [keys.RECORD]):
            named |= original_file_keys(record) | records.diff_keys(chat.id, record)
        for message in self.stored_messages(chat):
            if message.listed:
                checkpoints = checkpoints_of(message.value)
                named.update(keys.CHECKPOINT.key(chat.id, name) for name in checkpoints)
        return named

    def list_rows(
        self, chat: Conversation, but: Container[str | None] = ()
    ) -> tuple[list[Json], str]:
        """Builds a list of messages from a chat's readable rows, and says how it ordered them."""
        if chat.row_store is None:
            return [], ""
        rows = MessageRows.of(chat, self.open)
        names, how = rows.unlisted()
        values = ((name, rows.read(name).value) for name in names if name not in but)
        entries = [
            records.list_entry(name, value) for name, value in values if isinstance(value, dict)
        ]
        return entries, how

    def rebuilt_record(self, chat: Conversation, record: Json) -> tuple[dict[str, Json], str]:
        """Returns a chat's record with a list built from its rows, and how they were ordered."""
        entries, how = self.list_rows(chat)
        record = record or records.build_record(chat.id, self.undeleted_header(chat))
        return records.with_list(record, entries), how

    def stored_messages(
        self, chat: Conversation, only_rows: Container[str] | None = None
    ) -> Iterator[StoredMessage]:
        """Yields a chat's messages unparsed, in order. A damaged page ends them with a gap."""
        source = chat.record or chat.row_store
        try:
            if chat.read_messages:
                for message in chat.read_messages(self.open):
                    if isinstance(message.value, NotUnderstood):
                        self.note_unknown([message.value])
                    else:
                        yield message
            elif source:
                yield from stores.EDITOR.read(
                    chat, self.record(chat), self.open, only_rows, self.warnings
                )
        except UnreadableError as error:
            source = source or Source(Path())
            self.warnings.add_unreadable(source.file, str(error))
            yield StoredMessage(
                None, BadJsonError(f"the rest can't be read: {str(error).rstrip('.')}"), source
            )

    def version(self, chat: Conversation) -> ChatVersion:
        """Reads a chat's message ids and texts, in the form that `compare` takes."""
        if chat.is_outside_editor:
            return ChatVersion.of_file(self.stored_messages(chat))
        return ChatVersion.of_rows(self.stored_messages(chat), self.record(chat))

    def messages(
        self, chat: Conversation, only_rows: Container[str] | None = None
    ) -> Iterator[Message]:
        """Yields a chat's parsed messages in their true order, with each gap marked.

        Message rows whose id is not in `only_rows` are passed over unread, and the others keep
        their positions.
        """
        parsed = (
            parse_message(
                stored.value,
                chat.id,
                stored.id,
                stored.source,
                position=position,
                listed=stored.listed,
            )
            for position, stored in enumerate(self.stored_messages(chat, only_rows))
            if stored is not SKIPPED_MESSAGE
        )
        for message in with_named_results(parsed) if chat.is_outside_editor else parsed:
            self.note_unknown(message.unknown)
            yield message

    def note_unknown(self, things: Iterable[str]) -> None:
        """Warns of each thing in a message that cursorkit does not understand."""
        for thing in things:
            self.warnings.add(f"Not understood, so perhaps read only in part: {thing}.")

    def content(self, beside: Source, key: str) -> bytes | None:
        """Returns the text of a file that a message cites by key, from the message's own table.

        Any other kind of key gives None, so that stored data can't reach a credential's row.
        """
        try:
            is_content = beside.table is not None and keys.CONTENT.has(key)
            row = self.open(beside.file).get(beside.table or "", key) if is_content else None
        except UnreadableError as error:
            self.warnings.add_unreadable(beside.file, str(error))
            return None
        return row and row.value


def shares_a_row(chat: Conversation) -> bool:
    """Returns True if a chat's record is in a row with other chats', as old chat tabs are."""
    if chat.is_outside_editor or chat.record is None or chat.record.key is None:
        return False
    return chat.has_nested_record or not keys.RECORD.has(chat.record.key)


def in_reading_order(chats: Iterable[Conversation]) -> list[Conversation]:
    """Orders chats so that those which share a row come last, side by side."""
    return sorted(chats, key=lambda chat: str(chat.record) if shares_a_row(chat) else "")
