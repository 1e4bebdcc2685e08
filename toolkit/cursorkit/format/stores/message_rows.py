"""Reads the rows in which the editor keeps a chat's messages, one for each."""

from collections.abc import Iterable
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages.times import TIME_MEMBERS, first_time
from cursorkit.format.model import (
    Conversation,
    OpenDatabase,
    Source,
    StoredMessage,
)
from cursorkit.reporting import Warnings
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import (
    BadJsonError,
    parse_members,
)


class MessageRows:
    """Reads one chat's message rows from one table, by message id."""

    def __init__(self, database: Database, table: str, chat_id: str) -> None:
        self._database = database
        self._table = table
        self._prefix = keys.MESSAGE.under(chat_id)

    @classmethod
    def of(cls, chat: Conversation, open_database: OpenDatabase) -> "MessageRows":
        """Returns a reader of the table that has a chat's message rows, or else its record."""
        source = chat.row_store or chat.record or Source(Path())
        return cls(open_database(source.file), source.table or DISK_KV, chat.id)

    def get(self, message_id: str) -> Row | None:
        """Returns a message's unparsed row, or None if there is no such row."""
        return self._database.get(self._table, self._prefix + message_id)

    def last_written(self) -> list[str]:
        """Returns a list of the id of the most recently written message row, or an empty list."""
        key = self._database.last_written(self._table, self._prefix)
        return [key.removeprefix(self._prefix)] if key else []

    def read(self, message_id: str, members: tuple[str, ...] = ()) -> StoredMessage:
        """Returns a parsed message, or a gap if its row is absent, deleted or not valid JSON.

        If `members` is given, the message's other members may be left out.
        """
        source = self._source_of(message_id)
        row = self.get(message_id)
        if row is None or row.is_null:
            cause = "its row was deleted" if row else "its row is absent"
            return StoredMessage(message_id, BadJsonError(cause), source)
        try:
            value = parse_members(row.data(), members) if members else row.json()
        except BadJsonError as error:
            return StoredMessage(message_id, BadJsonError(f"its row is damaged: {error}"), source)
        return StoredMessage(message_id, value, source)

    def read_or_gap(self, message_id: str, warnings: Warnings) -> StoredMessage:
        """Returns a message as `read` does, but turns a damaged page into a gap and a warning."""
        try:
            return self.read(message_id)
        except UnreadableError as error:
            warnings.add_unreadable(self._database.path, str(error))
            gap = BadJsonError("its row is on a damaged page")
            return StoredMessage(message_id, gap, self._source_of(message_id))

    def _source_of(self, message_id: str) -> Source:
        """Returns the `Source` that names a message's row."""
        return Source(self._database.path, self._table, self._prefix + message_id)

    def unlisted(self, listed_ids: Iterable[str | None] = ()) -> tuple[list[str], str]:
        """Returns the ids of the rows not in `listed_ids`, and a phrase for how they are ordered.

        They are ordered by time if all of them have one, and otherwise as they were written.
        """
        listed_keys = {
            self._prefix + message_id for message_id in listed_ids if message_id is not None
        }
        unlisted_keys = self._database.keys_as_written(self._table, self._prefix, listed_keys)
        message_ids = [key.removeprefix(self._prefix) for key in unlisted_keys]
        times = {}
        for message_id in message_ids:
            time = first_time(self.read(message_id).value, TIME_MEMBERS)[0]
            if time is None:
                return message_ids, "in the order that their rows were written"
            times[message_id] = time
        ids_by_time = sorted(times, key=times.__getitem__)
        return ids_by_time, "by their times, then as their rows were written"
