"""Reads the chats in the editor's databases: global, per workspace and per project.

A chat has a record, which is the row that describes it, and usually an entry in an index of chats.
Its messages are either inside the record, or in rows of their own that the record lists.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from itertools import islice
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format import indexes, keys
from cursorkit.format.keys import DISK_KV, Family
from cursorkit.format.messages import records
from cursorkit.format.messages.parsing import stated_folders
from cursorkit.format.messages.times import TIME_MEMBERS, first_time
from cursorkit.format.messages.totals import MessageTotals
from cursorkit.format.model import (
    Attribution,
    Conversation,
    Format,
    OpenDatabase,
    Source,
    State,
    StoredMessage,
    WorkspaceLink,
)
from cursorkit.format.stores import fallback
from cursorkit.format.stores.base import Discovery, Store
from cursorkit.format.stores.editor_scan import FIRST_MESSAGE_COUNT, scan_databases
from cursorkit.format.stores.message_rows import MessageRows
from cursorkit.paths.location import parse_stored
from cursorkit.reporting import Warnings
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import map_many
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    try_parse,
)

SKIPPED_MESSAGE = StoredMessage(None, None, Source(Path()))
"""Stands in for a message whose row the caller did not ask for, so that positions stay right."""
_TOP_LEVEL_TIME_MEMBERS = tuple(name.partition(".")[0] for name in TIME_MEMBERS)


class EditorDatabases(Store):
    """Finds the chats in the editor's databases, and reads their records, messages and rows."""

    def find(self, discovery: Discovery) -> None:
        """Adds the chats in all of the editor's databases, completed from their messages."""
        scan_databases(discovery)
        # A readable chat keeps the state EMPTY until all the stores have been searched.
        chats = [
            chat
            for chat in discovery.conversations.values()
            if chat.messages and chat.state is State.EMPTY
        ]
        _update_last_activity(chats, discovery)
        for chat in chats:
            # Any damage is reported later, to whoever reads that part of the database.
            with suppress(UnreadableError):
                self._describe_from_first_messages(chat, discovery)

    def _describe_from_first_messages(self, chat: Conversation, discovery: Discovery) -> None:
        """Takes a title or a folder that a chat's record lacks from the chat's first messages."""
        has_workspace = any(link.workspace_id for link in chat.links)
        if chat.title and has_workspace:
            return
        if not (chat.row_store or _is_inline_in_own_row(chat)):
            return
        first_messages = list(islice(self.messages(chat, discovery.open), FIRST_MESSAGE_COUNT))
        MessageTotals().add(first_messages).describe(chat)
        if has_workspace:
            return
        for message in first_messages:
            folders = stated_folders(message.value)
            if len(folders) == 1:
                location = parse_stored(folders[0], discovery.folders.platform)
                link = WorkspaceLink(
                    Attribution.MESSAGE_FOLDER, None, message.source, location=location
                )
                chat.links.append(link)
                break

    def messages(self, chat: Conversation, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        """Yields the messages of one editor chat, after parsing its record.

        To read many chats, use `ChatStore`, which parses a row that they share only once.
        """
        record = as_dict(self.records(chat, open_database).get(chat.id))
        return self.read(chat, record, open_database)

    def records(self, chat: Conversation, open_database: OpenDatabase) -> dict[str, Json]:
        """Parses the row that holds a chat's record, and returns every record in it, by chat id."""
        source = chat.record
        if source is None or source.table is None or source.key is None:
            return {}
        row = open_database(source.file).get(source.table, source.key)
        value = try_parse(row and row.value)
        if not isinstance(value, dict | list):
            return {}
        if keys.MESSAGE.has(source.key) and not fallback.is_fallback(value):
            return {chat.id: {"messages": [value]}}
        if keys.RECORD.has(source.key) and not chat.has_nested_record:
            return {chat.id: as_dict(value)}
        # The order is reversed so that the first of two chats with the same id wins.
        return dict(reversed(chats_in_row(source.key, value)))

    def message_list(
        self, chat: Conversation, record: Json, open_database: OpenDatabase
    ) -> list[Json]:
        """Returns a chat's ordered message list, from its record or from the list's own rows."""
        source = chat.record
        if source is None or source.table is None:
            return []
        return records.message_list(open_database(source.file), source.table, chat.id, record)

    def read(
        self,
        chat: Conversation,
        record: Json,
        open_database: OpenDatabase,
        only_rows: Container[str] | None = None,
        warnings: Warnings | None = None,
    ) -> Iterator[StoredMessage]:
        """Yields a chat's listed messages in order, then the message rows that no list names.

        A listed message that is missing yields a gap. If `warnings` is given, so does one on a
        damaged page. If `only_rows` is given, the row of any other id yields `SKIPPED_MESSAGE`.
        """
        source = chat.record or chat.row_store
        if source is None:
            return
        entries = self.message_list(chat, record, open_database)
        inline_messages = records.embedded_messages(record)
        rows = MessageRows.of(chat, open_database)
        inline_by_id = {records.message_id(message): message for message in inline_messages}
        for entry in entries:
            message_id = records.message_id(entry)
            if message_id is None:
                is_lost_page = isinstance(entry, records.LostPage)
                cause = entry if is_lost_page else "a list entry names no message"
                yield StoredMessage(None, BadJsonError(cause), source)
            elif message_id in inline_by_id and not rows.get(message_id):
                yield StoredMessage(message_id, inline_by_id[message_id], source)
            elif only_rows is not None and message_id not in only_rows:
                yield SKIPPED_MESSAGE
            elif warnings is None:
                yield rows.read(message_id)
            else:
                yield rows.read_or_gap(message_id, warnings)
        if not entries:
            for value in inline_messages:
                yield StoredMessage(None, value, source)
        unlisted_ids, _ = rows.unlisted(map(records.message_id, entries or inline_messages))
        for message_id in unlisted_ids:
            if only_rows is None or message_id in only_rows:
                yield rows.read(message_id)._replace(listed=False)
            else:
                yield SKIPPED_MESSAGE

    def parts(
        self,
        chat: Conversation,
        open_database: OpenDatabase,
        only: Sequence[Family] | None = None,
        also: Iterable[tuple[Path, str]] = (),
    ) -> Iterator[tuple[Source, Family, Row]]:
        """Yields the source, key family and row of each of a chat's rows.

        It looks in the tables of the chat's record and messages, and in the tables in `also`.
        `only` limits it to some key families.
        """
        for file, table in dict.fromkeys([*tables_of(chat), *also]):
            for family, row in keys.chat_rows(open_database(file), table, chat.id, only):
                yield Source(file, table, row.key), family, row


def nested_records(key: str, value: Json) -> list[tuple[str, dict[str, Json]]]:
    """Returns the id and record of each chat that a row holds in a fallback layout."""
    if not fallback.is_fallback(value):
        return []
    key_id = key.partition(":")[2] or None
    return [(chat.id, chat.value) for chat in fallback.conversations_in(value, key_id)]


def chats_in_row(key: str, value: Json) -> list[tuple[str, dict[str, Json]]]:
    """Returns the id and object of each chat in a row that holds several, in any layout."""
    return [*indexes.headers_in(key, value), *nested_records(key, value)]


def _update_last_activity(chats: Iterable[Conversation], discovery: Discovery) -> None:
    """Moves each chat's last activity up to the time of its last message row.

    The time in a chat's record can be weeks behind its last message.
    """
    chats_by_table = defaultdict(list)
    for chat in chats:
        if chat.row_store:
            chats_by_table[chat.row_store.file, chat.row_store.table or DISK_KV].append(chat)
    for (file, table), table_chats in chats_by_table.items():
        endings = [(chat.id, discovery.last_message_ids.get(chat.id, [])) for chat in table_chats]
        with suppress(UnreadableError):
            times = map_many(discovery.open(file), partial(_last_message_time, table), endings)
            for chat, time in zip(table_chats, times, strict=True):
                chat.note_activity(time)


def _last_message_time(
    table: str, database: Database, ending: tuple[str, list[str]]
) -> datetime | None:
    """Returns the time of a chat's last message, or None if no time can be read.

    That is the later of the last listed message that has a time, and the row that was written last.
    `ending` is the chat's id, with the ids at the end of its message list.
    """
    chat_id, last_listed_ids = ending
    rows = MessageRows(database, table, chat_id)

    @cache
    def time_of(message_id: str) -> datetime | None:
        """Returns the time that a message's row stores, if it has one."""
        message = rows.read(message_id, _TOP_LEVEL_TIME_MEMBERS)
        return first_time(message.value, TIME_MEMBERS)[0]

    with suppress(UnreadableError):
        listed_times = map(time_of, reversed(last_listed_ids))
        last_listed_time = next(filter(None, listed_times), None)
        times = (last_listed_time, *map(time_of, rows.last_written()))
        return max(filter(None, times), default=None)
    return None


def _is_inline_in_own_row(chat: Conversation) -> bool:
    """Returns True if a chat's messages are inside its record, and that record is a whole row."""
    if chat.format is not Format.INLINE or chat.record is None:
        return False
    return keys.RECORD.has(chat.record.key or "")


def tables_of(chat: Conversation) -> list[tuple[Path, str]]:
    """Returns the database file and table of a chat's message rows and of its record, each once."""
    sources = (chat.row_store, chat.record)
    tables = ((source.file, source.table) for source in sources if source and source.table)
    return list(dict.fromkeys(tables))
