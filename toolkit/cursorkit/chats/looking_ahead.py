"""Has helper processes work on chats before a planner comes to them."""

from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Conversation
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import begin_items

Result = TypeVar("Result")

FEWEST_CHATS = 20
"""Fewer chats than this are not worth a helper process."""


class LookAhead(Generic[Result]):
    """Gives what some work has found for each chat, if it was done ahead for that chat.

    It leaves out a small database, a few chats, and each chat that has rows in another table. The
    caller does its work on those itself.
    """

    def __init__(
        self,
        database: Database,
        work: Callable[[Database, str], Result],
        chats: Collection[Conversation],
    ) -> None:
        """Begins `work(database, chat id)`. The chats should be asked for in this order."""
        chat_ids = [chat.id for chat in chats if _has_rows_only_in(chat, database)]
        if len(chat_ids) < FEWEST_CHATS or database.is_small:
            chat_ids = []
        self._expected = set(chat_ids)
        self._arrived: dict[str, Result] = {}
        self._last_id = chat_ids[-1] if chat_ids else None
        self._results = begin_items(database, work, chat_ids)
        self._coming = zip(chat_ids, self._results, strict=True)

    def peek(self, chat_id: str) -> Result | None:
        """Returns a chat's result, or None if it has none."""
        while chat_id in self._expected and chat_id not in self._arrived:
            try:
                arrived_id, result = next(self._coming)
            except UnreadableError:  # the caller meets the same damage, and deals with it
                self._expected.clear()
                return None
            self._arrived[arrived_id] = result
            if arrived_id == self._last_id:
                self._results.close()  # which ends the helpers
        return self._arrived.get(chat_id)

    def take(self, chat_id: str) -> Result | None:
        """Returns a chat's result as `peek` does, and forgets it."""
        result = self.peek(chat_id)
        self._expected.discard(chat_id)
        self._arrived.pop(chat_id, None)
        return result


def _has_rows_only_in(chat: Conversation, database: Database) -> bool:
    """Returns True if every row under a chat's keys is in the main table of one database."""
    own = (source for source in chat.sources if keys.chat_of(source.key or "") == chat.id)
    sources = filter(None, (chat.record, chat.row_store, *own))
    tables = {(source.file, source.table) for source in sources if source.table}
    return tables <= {(database.path, DISK_KV)}
