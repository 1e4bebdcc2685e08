"""The editor's databases: the global one, each workspace's, and a project's own."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from itertools import islice
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format import fallback, indexes, keys, records
from cursorkit.format.keys import Family
from cursorkit.format.messages import stated_folders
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
from cursorkit.format.stores.base import Discovery, Store
from cursorkit.format.stores.editor_scan import scan_databases
from cursorkit.format.survey import Survey
from cursorkit.format.tables import DISK_KV
from cursorkit.format.times import TIME_MEMBERS, first_time
from cursorkit.paths.location import parse_stored
from cursorkit.reporting import Warnings
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import map_many
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, parse_members, try_parse

PASSED_OVER = StoredMessage(None, None, Source(Path()))
"""Keeps the place of a message row that was not asked for."""
_FIRST_MESSAGES = 3
_TIME_HOLDERS = tuple(name.partition(".")[0] for name in TIME_MEMBERS)


class EditorDatabases(Store):
    def find(self, found: Discovery) -> None:
        scan_databases(found)
        chats = [c for c in found.conversations.values() if c.messages and c.state is State.EMPTY]
        _note_last_activity(chats, found)
        for chat in chats:
            # Whoever reads that part of the database is told that it is damaged.
            with suppress(UnreadableError):
                self._look_at_start(chat, found)

    def _look_at_start(self, chat: Conversation, found: Discovery) -> None:
        """Its first messages stand in for a name or a place that its record lacks."""
        is_placed = any(link.workspace_id for link in chat.links)
        if (chat.title and is_placed) or not (chat.row_store or _has_own_row(chat)):
            return
        first = list(islice(self.messages(chat, found.open), _FIRST_MESSAGES))
        Survey().add(first).describe(chat)
        for each in () if is_placed else first:
            if len(folders := stated_folders(each.value)) == 1:
                place = parse_stored(folders[0], found.folders.platform)
                link = WorkspaceLink(Attribution.MESSAGE_FOLDER, None, each.source, location=place)
                chat.links.append(link)
                break

    def messages(self, chat: Conversation, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        """To read many chats, use `ChatStore`, which parses a shared row once."""
        record = as_dict(self.records(chat, open_database).get(chat.id))
        return self.read(chat, record, open_database)

    def records(self, chat: Conversation, open_database: OpenDatabase) -> dict[str, Json]:
        """The object of each chat in the row that holds this one's, by id."""
        source = chat.record
        if source is None or source.table is None or source.key is None:
            return {}
        row = open_database(source.file).get(source.table, source.key)
        value = try_parse(row and row.value)
        if not isinstance(value, dict | list):
            return {}
        if keys.MESSAGE.has(source.key) and not fallback.is_fallback(value):
            return {chat.id: {"messages": [value]}}
        if keys.RECORD.has(source.key) and chat.format is not Format.FALLBACK:
            return {chat.id: as_dict(value)}
        return dict(reversed(indexes.headers_in(source.key, value)))  # of twins, the first counts

    def message_list(
        self, chat: Conversation, record: Json, open_database: OpenDatabase
    ) -> list[Json]:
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
        """Listed messages in order, each gap marked; then the rows that no list names.

        Given `warnings`, a listed one on a damaged page is a gap too.
        """
        source = chat.record or chat.row_store
        if source is None:
            return
        listed, held = self.message_list(chat, record, open_database), records.held_messages(record)
        rows, by_id = MessageRows.of(chat, open_database), {records.message_id(e): e for e in held}
        for entry in listed:
            name = records.message_id(entry)
            if name is None:
                is_page = isinstance(entry, records.LostPage)
                cause = entry if is_page else "a list entry names no message"
                yield StoredMessage(None, BadJsonError(cause), source)
            elif name in by_id and not rows.get(name):
                yield StoredMessage(name, by_id[name], source)
            elif only_rows is None or name in only_rows:
                yield rows.read(name) if warnings is None else rows.read_or_gap(name, warnings)
            else:
                yield PASSED_OVER
        if not listed:
            yield from (StoredMessage(None, value, source) for value in held)
        for name in rows.unlisted(map(records.message_id, listed or held))[0]:
            is_wanted = only_rows is None or name in only_rows
            yield rows.read(name)._replace(listed=False) if is_wanted else PASSED_OVER

    def parts(
        self,
        chat: Conversation,
        open_database: OpenDatabase,
        only: Sequence[Family] | None = None,
        also: Iterable[tuple[Path, str]] = (),
    ) -> Iterator[tuple[Source, Family, Row]]:
        """Yields its rows in the tables of its record and its messages, and in `also`."""
        for file, table in dict.fromkeys([*tables_of(chat), *also]):
            for family, row in keys.chat_rows(open_database(file), table, chat.id, only):
                yield Source(file, table, row.key), family, row


def _note_last_activity(chats: Iterable[Conversation], found: Discovery) -> None:
    """A record's own time can be weeks behind its last message."""
    by_table = defaultdict(list)
    for chat in chats:
        if chat.row_store:
            by_table[chat.row_store.file, chat.row_store.table or DISK_KV].append(chat)
    for (file, table), held in by_table.items():
        ends = [(chat.id, found.last_messages.get(chat.id, [])) for chat in held]
        with suppress(UnreadableError):
            times = map_many(found.open(file), partial(_last_activity, table), ends)
            for chat, time in zip(held, times, strict=True):
                chat.note_activity(time)


def _last_activity(table: str, database: Database, end: tuple[str, list[str]]) -> datetime | None:
    """Of the last listed message that has a time, or of the row written last."""
    chat_id, last_listed = end
    rows = MessageRows(database, table, chat_id)
    time_of = cache(lambda name: first_time(rows.read(name, _TIME_HOLDERS).value, TIME_MEMBERS)[0])
    with suppress(UnreadableError):
        listed = next(filter(None, map(time_of, reversed(last_listed))), None)
        return max(filter(None, (listed, *map(time_of, rows.last_written()))), default=None)
    return None


def _has_own_row(chat: Conversation) -> bool:
    return chat.format is Format.INLINE and keys.RECORD.has((chat.record and chat.record.key) or "")


def tables_of(chat: Conversation) -> list[tuple[Path, str]]:
    sources = (chat.row_store, chat.record)
    tables = ((source.file, source.table) for source in sources if source and source.table)
    return list(dict.fromkeys(tables))


class MessageRows:
    """The message rows of one chat."""

    def __init__(self, database: Database, table: str, chat_id: str) -> None:
        self._database, self._table, self._prefix = database, table, keys.MESSAGE.under(chat_id)

    @classmethod
    def of(cls, chat: Conversation, open_database: OpenDatabase) -> "MessageRows":
        place = chat.row_store or chat.record or Source(Path())
        return cls(open_database(place.file), place.table or DISK_KV, chat.id)

    def get(self, name: str) -> Row | None:
        return self._database.get(self._table, self._prefix + name)

    def last_written(self) -> list[str]:
        key = self._database.last_written(self._table, self._prefix)
        return [key.removeprefix(self._prefix)] if key else []

    def read(self, name: str, members: tuple[str, ...] = ()) -> StoredMessage:
        """Given `members`, the others may be left out."""
        source, row = self._source(name), self.get(name)
        if row is None or row.is_null:
            cause = "its row was deleted" if row else "its row is absent"
            return StoredMessage(name, BadJsonError(cause), source)
        try:
            return StoredMessage(
                name, parse_members(row.data(), members) if members else row.json(), source
            )
        except BadJsonError as error:
            return StoredMessage(name, BadJsonError(f"its row is damaged: {error}"), source)

    def read_or_gap(self, name: str, warnings: Warnings) -> StoredMessage:
        try:
            return self.read(name)
        except UnreadableError as error:
            warnings.add_unreadable(self._database.path, str(error))
            return StoredMessage(
                name, BadJsonError("its row is on a damaged page"), self._source(name)
            )

    def _source(self, name: str) -> Source:
        return Source(self._database.path, self._table, self._prefix + name)

    def unlisted(self, named: Iterable[str | None] = ()) -> tuple[list[str], str]:
        """The best order for those that are not `named`, and in words how it was found."""
        skipped = {self._prefix + name for name in named if name is not None}
        written = self._database.keys_as_written(self._table, self._prefix, skipped)
        names = [key.removeprefix(self._prefix) for key in written]
        times = {}
        for name in names:
            if (time := first_time(self.read(name).value, TIME_MEMBERS)[0]) is None:
                return names, "in the order that their rows were written"
            times[name] = time
        return sorted(
            times, key=times.__getitem__
        ), "by their times, then as their rows were written"
