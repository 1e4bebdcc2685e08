"""Reads a conversation's messages in their true order, in every format."""

from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cursorkit.errors import UnreadableError
from cursorkit.history import cli_chats, fallback, families, index, records, transcripts
from cursorkit.history.bubbles import parse_message
from cursorkit.history.model import Conversation, Format, Message, Source
from cursorkit.history.times import TIME_MEMBERS, first_time
from cursorkit.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig, try_parse
from cursorkit.reporting import Warnings
from cursorkit.storage.database import DISK_KV, Database, Row

OpenDatabase = Callable[[Path], Database]


class StoredMessage(NamedTuple):
    id: str | None
    value: Json | BadJsonError
    """The message as stored, or the error that says why there is a gap."""
    source: Source
    listed: bool = True


_PASSED_OVER = StoredMessage(None, None, Source(Path()))


def read_messages(
    chat: Conversation,
    open_database: OpenDatabase,
    warnings: Warnings,
    *,
    record: Json = None,
    only_rows: Container[str] | None = None,
) -> Iterator[Message]:
    """Listed messages in order, each gap marked; then the rows that no list names.

    `record` saves reading it again. Message rows whose id is not in `only_rows` are passed over
    unread, and the others keep their positions.
    """
    found = stored_messages(chat, open_database, warnings, record=record, only_rows=only_rows)
    for position, stored in enumerate(found):
        if stored is _PASSED_OVER:
            continue
        message_id, value, source, listed = stored
        if isinstance(value, BadJsonError):
            yield Message(
                chat.id, message_id, source, position=position, gap=str(value), listed=listed
            )
        else:
            yield parse_message(
                value, chat.id, message_id, source, position=position, listed=listed
            )


def stored_messages(
    chat: Conversation,
    open_database: OpenDatabase,
    warnings: Warnings,
    *,
    record: Json = None,
    only_rows: Container[str] | None = None,
) -> Iterator[StoredMessage]:
    source = chat.record or chat.row_store
    if source is None:
        return
    try:
        if chat.format is Format.TRANSCRIPT:
            for value in transcripts.transcript_messages(source.file):
                yield StoredMessage(None, value, source)
        elif chat.format is Format.CLI:
            found = cli_chats.cli_messages(open_database(source.file)) if chat.bytes else iter(())
            for digest, value in found:
                yield StoredMessage(digest, value, Source(source.file, cli_chats.BLOBS, digest))
        else:
            yield from _from_database(chat, source, open_database, record, only_rows)
    except UnreadableError as error:
        warnings.add_unreadable(source.file, str(error))
        yield StoredMessage(None, BadJsonError(f"the rest can't be read: {error}"), source)


def read_record(chat: Conversation, open_database: OpenDatabase) -> dict[str, Json]:
    """The chat's own object, even where it shares a row with others. Empty if unreadable.

    It may hold encryption keys: see `credentials.hide_secret_members`.
    """
    return as_dict(records_beside(chat, open_database).get(chat.id))


def records_beside(chat: Conversation, open_database: OpenDatabase) -> dict[str, Json]:
    """The object of each chat in the row that holds this one's, by id."""
    source = chat.record
    if source is None or source.table is None or source.key is None:
        return {}
    row = open_database(source.file).get(source.table, source.key)
    value = try_parse(row and row.value)
    if not isinstance(value, dict | list):
        return {}
    if chat.format is Format.FALLBACK:
        if source.key.startswith(families.MESSAGE) and not fallback.is_fallback(value):
            return {chat.id: {"messages": [value]}}
        key_id = source.key.partition(":")[2] or None
        entries = [(each.id, each.value) for each in fallback.conversations_in(value, key_id)]
    elif source.key.startswith(families.RECORD):
        return {chat.id: as_dict(value)}
    else:
        entries = [*index.listed_headers(value), *index.listed_tabs(value)]
    return dict(reversed(entries))  # of two with one id, the first counts


def _from_database(
    chat: Conversation,
    source: Source,
    open_database: OpenDatabase,
    record: Json,
    only_rows: Container[str] | None,
) -> Iterator[StoredMessage]:
    if record is None:
        record = read_record(chat, open_database)
    headers = as_list(record.get(records.MESSAGE_LIST))
    if not headers and chat.format is Format.PAGED:
        database = open_database(source.file)
        headers = records.paged_headers(database, source.table or DISK_KV, chat.id, record)
    inline = records.held_messages(record)
    rows = _Rows(chat, source, open_database)
    by_id = {as_text(dig(value, "bubbleId")): value for value in inline}
    for header in headers:
        message_id = as_text(dig(header, "bubbleId"))
        if message_id is None:
            cause = (
                header if isinstance(header, records.LostPage) else "a list entry names no message"
            )
            yield StoredMessage(None, BadJsonError(cause), source)
        elif message_id in by_id and not rows.has(message_id):
            yield StoredMessage(message_id, by_id[message_id], source)
        elif only_rows is None or message_id in only_rows:
            yield rows.read(message_id)
        else:
            yield _PASSED_OVER
    for value in () if headers else inline:
        yield StoredMessage(None, value, source)
    named = {as_text(dig(each, "bubbleId")) for each in headers or inline}
    for message_id in rows.unlisted(named)[0]:
        is_wanted = only_rows is None or message_id in only_rows
        yield rows.read(message_id)._replace(listed=False) if is_wanted else _PASSED_OVER


def order_unlisted(chat: Conversation, open_database: OpenDatabase) -> tuple[list[str], str]:
    """The best order for all of a chat's message rows, and in words how it was found."""
    source = chat.row_store
    return _Rows(chat, source, open_database).unlisted(()) if source else ([], "")


class _Rows:
    """The message rows of one chat."""

    def __init__(self, chat: Conversation, fallback_source: Source, opener: OpenDatabase) -> None:
        store = chat.row_store or fallback_source
        self._database = opener(store.file)
        self._table = store.table or DISK_KV
        self._prefix = f"{families.MESSAGE}{chat.id}:"

    def _row(self, message_id: str) -> Row | None:
        return self._database.get(self._table, self._prefix + message_id)

    def has(self, message_id: str) -> bool:
        return self._row(message_id) is not None

    def read(self, message_id: str) -> StoredMessage:
        source = Source(self._database.path, self._table, self._prefix + message_id)
        row = self._row(message_id)
        if row is None or row.is_null:
            cause = "its row was deleted" if row else "its row is absent"
            return StoredMessage(message_id, BadJsonError(cause), source)
        try:
            return StoredMessage(message_id, row.json(), source)
        except BadJsonError as error:
            return StoredMessage(message_id, BadJsonError(f"its row is damaged: {error}"), source)

    def unlisted(self, named: Iterable[str | None]) -> tuple[list[str], str]:
        skipped = set(named)
        keys = self._database.keys_as_written(self._table, self._prefix)
        message_ids = [key.removeprefix(self._prefix) for key in keys]
        message_ids = [each for each in message_ids if each not in skipped]
        times = {}
        for message_id in message_ids:
            time = first_time(self.read(message_id).value, TIME_MEMBERS)[0]
            if time is None:
                return message_ids, "in the order that their rows were written"
            times[message_id] = time
        return sorted(
            times, key=times.__getitem__
        ), "by their times, then as their rows were written"
