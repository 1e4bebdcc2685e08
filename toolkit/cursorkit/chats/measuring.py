"""Counts the messages and bytes of the editor's chats, when and as far as they are asked for."""

from collections import Counter
from functools import partial

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.keys import Owner
from cursorkit.format.model import Conversation
from cursorkit.format.stores.base import Discovery, Role
from cursorkit.format.stores.editor_sizes import count_rows, measure_database
from cursorkit.format.tables import KEY_VALUE_TABLES
from cursorkit.text.jsontext import to_bytes

_SHARE_BY_KEY = 0.1


class Measurer:
    def __init__(self, found: Discovery) -> None:
        self._found = found
        chats = [chat for chat in found.conversations.values() if not chat.reader]
        self._pending = {chat.id: (chat, chat.messages, chat.bytes) for chat in chats}
        self._most_singly = max(_SHARE_BY_KEY * len(chats), 4)
        self._singly, self._is_done = 0, False
        self._files = [file for file in found.databases if file.is_the_editors]
        self._is_small = True
        for file in self._files:
            if file.role is Role.GLOBAL and not file.error:
                self._is_small = found.open(file.path).is_small
        for chat in chats:
            chat.measure_later(partial(self._measure, chat))

    def quick_count(self, chat: Conversation) -> int:
        """Its messages. In a large database, from the key index if that agrees with its list."""
        rows = self._found.uncounted.get(chat.id)
        if self._is_small or chat.reader or chat.id not in self._pending:
            return chat.messages
        if rows is None:
            return self._pending[chat.id][1]
        try:
            stored = self._found.open(rows.file).count_keys(rows.table or "", rows.key or "")
            return stored if stored == chat.listed_messages else count_rows(self._found, rows)
        except UnreadableError:
            return chat.messages

    def _measure(self, chat: Conversation) -> None:
        self._singly += 1
        if self._is_small or self._singly > self._most_singly:
            self.measure_all()
            return
        _, messages, size = self._pending[chat.id]
        try:
            if rows := self._found.uncounted.get(chat.id):
                messages = count_rows(self._found, rows)
            size += self._bytes_by_key(chat)
        except UnreadableError:
            self.measure_all()  # which says what is damaged
        else:
            self._settle(chat.id, messages, size)

    def _bytes_by_key(self, chat: Conversation) -> int:
        total, own = 0, {source.file for source in chat.sources}
        for file in self._files:
            if not file.error and (file.role is Role.GLOBAL or file.path in own):
                database = self._found.open(file.path)
                for table in KEY_VALUE_TABLES:
                    for family in keys.families(owner=Owner.CHAT):
                        start = family.key(chat.id)
                        end = len(to_bytes(start))
                        sizes = database.sizes(table, start)
                        total += sum(n or 0 for key, n in sizes if key[end : end + 1] in b":")
        return total

    def _settle(self, chat_id: str, messages: int, size: int) -> None:
        chat = self._pending.pop(chat_id)[0]
        chat.messages, chat.bytes = messages, size
        chat.measure_later(None)

    def measure_all(self) -> None:
        """One pass over the tables, which also counts each family."""
        if self._is_done:
            return
        found, censuses, sizes = self._found, {}, Counter[str]()
        for file in self._files:
            try:
                if not file.error:
                    measure_database(found, file)
            except UnreadableError as error:
                found.fail(file, error)
            for table, census in file.censuses.items():
                censuses[file.path, table] = census
                sizes.update(census.chat_sizes)
        for chat, messages, size in list(self._pending.values()):
            rows = found.uncounted.get(chat.id)
            if rows and (counted := censuses.get((rows.file, rows.table or ""))):
                messages = counted.chat_messages[chat.id]
            elif rows:  # the pass met a damaged page
                messages = max(chat.listed_messages, messages)
            self._settle(chat.id, messages, size + sizes[chat.id])
        self._is_done = True
