"""The one way to read a chat's messages, its record and its header."""

from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.compare import ChatVersion
from cursorkit.errors import UnreadableError
from cursorkit.format import indexes, keys, stores
from cursorkit.format.blobs.citations import original_file_keys
from cursorkit.format.blobs.completeness import BlobClosure
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.indexes.headers import made_header
from cursorkit.format.keys import Family
from cursorkit.format.messages import records
from cursorkit.format.messages.parsing import checkpoints_of, parse_message, with_named_results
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
from cursorkit.format.stores.editor import PASSED_OVER, MessageRows
from cursorkit.reporting import Warnings
from cursorkit.text.jsontext import BadJsonError, Json, as_dict


class ChatStore:
    """Reads chats. It keeps the last row that it parsed, so give it many `in_reading_order`."""

    def __init__(self, catalog: Catalog, open_database: OpenDatabase, warnings: Warnings) -> None:
        self.catalog, self.open, self.warnings = catalog, open_database, warnings
        self.closures: dict[Path, BlobClosure] = {}
        self._row: tuple[Source | None, bool] | None = None
        self._records: dict[str, Json] = {}
        self._lists: dict[Source, dict[str, Entry]] = {}

    @cached_property
    def global_files(self) -> list[DatabaseFile]:
        """The global database, if there is one that can be read."""
        return [f for f in self.catalog.databases if f.role is Role.GLOBAL and not f.error]

    def reached(self, file: Path) -> BlobClosure:
        """The blobs of one database that have been followed so far. Each is visited once."""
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
        """Yields its entry in each index that has one, first the one that decides its workspace."""
        for link in chat.links:
            index = indexes.holding(link.source.table, link.source.key)
            if link.is_entry and index and (entry := self._entry(index, link, chat.id)):
                yield index, entry

    def _entry(self, index: Index, link: WorkspaceLink, chat_id: str) -> Entry | None:
        rows = self.open(link.source.file)
        if index.chat_of(link.source.key or ""):
            return next(index.entries(rows, link.workspace_id, [chat_id]), None)
        if link.source not in self._lists:
            self._lists[link.source] = {
                e.chat_id: e for e in index.entries(rows, link.workspace_id)
            }
        return self._lists[link.source].get(chat_id)

    def stored_header(self, chat: Conversation) -> dict[str, Json]:
        return next((entry.header for _, entry in self.entries(chat) if entry.header), {})

    def header(self, chat: Conversation) -> dict[str, Json]:
        """One that an index can take, made from the record if the chat has none."""
        return made_header(chat, self.stored_header(chat), partial(self.record, chat))

    def record(self, chat: Conversation) -> dict[str, Json]:
        """The chat's own object, even where it shares a row with others. Empty if unreadable.

        It may hold encryption keys: see `credentials.hide_secret_members`.
        """
        row = chat.record, chat.has_nested_record
        if row != self._row or chat.id not in self._records:
            self._row, self._records = row, stores.EDITOR.records(chat, self.open)
        return as_dict(self._records.get(chat.id))

    def message_list(self, chat: Conversation) -> list[dict[str, Json]]:
        """The entries that name its message rows."""
        listed = stores.EDITOR.message_list(chat, self.record(chat), self.open)
        return [entry for entry in listed if isinstance(entry, dict)]

    def message_ids(self, chat: Conversation) -> set[str]:
        """Of the messages that it lists, or holds itself."""
        entries = self.message_list(chat) or records.held_messages(self.record(chat))
        return {records.message_identity(entry, place) for place, entry in enumerate(entries)}

    def named_keys(self, chat: Conversation) -> set[str]:
        """Returns the keys of the rows that its record and its messages name, stored or not."""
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
        """A message list for its readable rows, and in words how they were ordered."""
        if chat.row_store is None:
            return [], ""
        rows = MessageRows.of(chat, self.open)
        names, how = rows.unlisted()
        values = ((name, rows.read(name).value) for name in names if name not in but)
        return [records.list_entry(*each) for each in values if isinstance(each[1], dict)], how

    def rebuilt_record(self, chat: Conversation, record: Json) -> tuple[dict[str, Json], str]:
        """`record`, or a new one, with a list of the chat's rows; and how they were ordered."""
        entries, how = self.list_rows(chat)
        record = record or records.made_record(chat.id, self.header(chat))
        return records.with_list(record, entries), how

    def stored_messages(
        self, chat: Conversation, only_rows: Container[str] | None = None
    ) -> Iterator[StoredMessage]:
        source = chat.record or chat.row_store
        try:
            if chat.read_messages:
                for each in chat.read_messages(self.open):
                    if isinstance(each.value, NotUnderstood):
                        self.note_unknown([each.value])
                    else:
                        yield each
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
        """Reads what `compare` needs of a chat."""
        if chat.is_outside_editor:
            return ChatVersion.of_file(self.stored_messages(chat))
        return ChatVersion.of_rows(self.stored_messages(chat), self.record(chat))

    def messages(
        self, chat: Conversation, only_rows: Container[str] | None = None
    ) -> Iterator[Message]:
        """In their true order, each gap marked.

        Message rows whose id is not in `only_rows` are passed over unread, and the others keep
        their positions.
        """
        parsed = (
            parse_message(each.value, chat.id, each.id, each.source, position=n, listed=each.listed)
            for n, each in enumerate(self.stored_messages(chat, only_rows))
            if each is not PASSED_OVER
        )
        for message in with_named_results(parsed) if chat.is_outside_editor else parsed:
            self.note_unknown(message.unknown)
            yield message

    def note_unknown(self, things: Iterable[str]) -> None:
        for thing in things:
            self.warnings.add(f"Not understood, so perhaps read only in part: {thing}.")

    def content(self, beside: Source, key: str) -> bytes | None:
        """A file's text that a message cites. A stored key must not reach a secret's row."""
        try:
            is_content = beside.table is not None and keys.CONTENT.has(key)
            row = self.open(beside.file).get(beside.table or "", key) if is_content else None
        except UnreadableError as error:
            self.warnings.add_unreadable(beside.file, str(error))
            return None
        return row and row.value


def shares_a_row(chat: Conversation) -> bool:
    """Whether its record sits in a row with those of other chats, as old chat tabs do."""
    if chat.is_outside_editor or chat.record is None or chat.record.key is None:
        return False
    return chat.has_nested_record or not keys.RECORD.has(chat.record.key)


def in_reading_order(chats: Iterable[Conversation]) -> list[Conversation]:
    """As given, except that chats which share a row come last, side by side."""
    return sorted(chats, key=lambda chat: str(chat.record) if shares_a_row(chat) else "")
