"""The one way to read a chat: its messages, its record and header, and all its other parts."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.errors import UnreadableError
from cursorkit.format import indexes, keys, records, stores
from cursorkit.format.blobs import BlobClosure
from cursorkit.format.headers import made_header, pending_edit_owner
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.keys import Family
from cursorkit.format.messages import parse_message, with_named_results
from cursorkit.format.model import (
    Conversation,
    Copy,
    Format,
    Message,
    NotUnderstood,
    OpenDatabase,
    Source,
    StoredMessage,
    WorkspaceLink,
)
from cursorkit.format.stores.base import DatabaseFile, Role
from cursorkit.format.stores.editor import PASSED_OVER, MessageRows
from cursorkit.format.tables import DISK_KV
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, try_parse


class RowPart(NamedTuple):
    source: Source
    family: Family
    row: Row


@dataclass(frozen=True)
class Parts:
    """Everything that a chat consists of. Each kind is read only when it is asked for."""

    _store: "ChatStore"
    chat: Conversation

    def rows(self, only: Sequence[Family] | None = None) -> Iterator[RowPart]:
        """By default in every family that carries the chat's id, unknown ones included."""
        return (RowPart(*each) for each in stores.EDITOR.parts(self.chat, self._store.open, only))

    def every_row(self) -> Iterator[RowPart]:
        """Also those of stale copies in other tables, and its edits that await review."""
        chat, store = self.chat, self._store
        own = (s for s in chat.sources if keys.chat_of(s.key or "") == chat.id)
        tables = [(file.path, DISK_KV) for file in store.global_files]
        tables += [(each.file, each.table) for each in own if each.table]
        yield from (RowPart(*each) for each in stores.EDITOR.parts(chat, store.open, also=tables))
        for family, source in store.pending_edits.get(chat.id, ()):
            if row := store.open(source.file).get(DISK_KV, source.key or ""):
                yield RowPart(source, family, row)

    def entries(self) -> Iterator[tuple[Index, Entry]]:
        """Its entry in each index that has one, the one that decides its workspace first."""
        for link in self.chat.links:
            index = indexes.holding(link.source.table, link.source.key)
            if link.is_entry and index and (entry := self._store.entry(index, link, self.chat.id)):
                yield index, entry

    def blobs(
        self, only: Sequence[Family] | None = None, *, deep: bool = True, contents: bool = True
    ) -> set[str]:
        """Adds the blobs that its rows reach to `ChatStore.reached`. Returns the absent ones."""
        absent: set[str] = set()
        for source, _, row in self.rows(only):
            absent |= self._store.reached(source.file).add([row], deep=deep, contents=contents)
        return absent

    def files(self) -> list[Copy]:
        """Its copies in the stores that keep files."""
        return self.chat.copies

    def subagents(self) -> list[Conversation]:
        return [*self._store.catalog.with_subagents([self.chat.id]).values()][1:]


class ChatStore:
    """Reads chats. It keeps the last row that it parsed, so give it many `in_reading_order`."""

    def __init__(self, catalog: Catalog, open_database: OpenDatabase, warnings: Warnings) -> None:
        self.catalog, self.open, self.warnings = catalog, open_database, warnings
        self.closures: dict[Path, BlobClosure] = {}
        self._row: tuple[Source | None, bool] | None = None
        self._records: dict[str, Json] = {}
        self._lists: dict[Source, dict[str, Entry]] = {}

    def parts(self, chat: Conversation) -> Parts:
        return Parts(self, chat)

    @cached_property
    def global_files(self) -> list[DatabaseFile]:
        """The global database, if there is one that can be read."""
        return [f for f in self.catalog.databases if f.role is Role.GLOBAL and not f.error]

    @cached_property
    def pending_edits(self) -> dict[str, list[tuple[Family, Source]]]:
        """By chat. Their keys name a workspace, and only their values the chat."""
        found = defaultdict(list)
        for file, family in product(self.global_files, (keys.INLINE_DIFF, keys.INLINE_DIFF_UNDO)):
            for row in self.open(file.path).rows(DISK_KV, family.prefix):
                if owner := pending_edit_owner(try_parse(row.value)):
                    found[owner].append((family, Source(file.path, DISK_KV, row.key)))
        return found

    def reached(self, file: Path) -> BlobClosure:
        """The blobs of one database that have been followed so far. Each is visited once."""
        closure = self.closures.setdefault(file, BlobClosure(self.open(file)))
        closure.database = self.open(file)  # the reader may have reopened it
        return closure

    def entry(self, index: Index, link: WorkspaceLink, chat_id: str) -> Entry | None:
        rows = self.open(link.source.file)
        if index.chat_of(link.source.key or ""):
            return next(index.entries(rows, link.workspace_id, [chat_id]), None)
        if link.source not in self._lists:
            self._lists[link.source] = {
                e.chat_id: e for e in index.entries(rows, link.workspace_id)
            }
        return self._lists[link.source].get(chat_id)

    def stored_header(self, chat: Conversation) -> dict[str, Json]:
        return next((entry.header for _, entry in self.parts(chat).entries() if entry.header), {})

    def header(self, chat: Conversation) -> dict[str, Json]:
        """One that an index can take, made from the record if the chat has none."""
        return made_header(chat, self.stored_header(chat), partial(self.record, chat))

    def record(self, chat: Conversation) -> dict[str, Json]:
        """The chat's own object, even where it shares a row with others. Empty if unreadable.

        It may hold encryption keys: see `credentials.hide_secret_members`.
        """
        row = chat.record, chat.format is Format.FALLBACK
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
            if chat.reader:
                for each in chat.reader(self.open):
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
        for message in with_named_results(parsed) if chat.reader else parsed:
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
    if chat.reader or chat.record is None or chat.record.key is None:
        return False
    return chat.format is Format.FALLBACK or not keys.RECORD.has(chat.record.key)


def in_reading_order(chats: Iterable[Conversation]) -> list[Conversation]:
    """As given, except that chats which share a row come last, side by side."""
    return sorted(chats, key=lambda chat: str(chat.record) if shares_a_row(chat) else "")
