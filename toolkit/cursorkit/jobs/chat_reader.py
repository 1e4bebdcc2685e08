"""Reads the messages of many chats, parsing a row that holds several of them only once."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

from cursorkit.errors import UnreadableError
from cursorkit.history import families
from cursorkit.history.messages import read_messages, records_beside
from cursorkit.history.model import Conversation, Format, Message, Source
from cursorkit.jsontext import Json
from cursorkit.profile import Profile


def shares_a_row(chat: Conversation) -> bool:
    """Whether its record sits in a row with those of other chats, as old chat tabs do."""
    if chat.record is None or chat.record.key is None:
        return False
    return chat.format is Format.FALLBACK or not chat.record.key.startswith(families.RECORD)


def in_reading_order(chats: Iterable[Conversation]) -> list[Conversation]:
    """As given, except that chats which share a row come last, side by side."""
    return sorted(chats, key=lambda chat: str(chat.record) if shares_a_row(chat) else "")


class ChatReader:
    """It keeps one shared row, so give it chats `in_reading_order`."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._row: tuple[Source | None, bool] | None = None
        self._records: dict[str, Json] = {}

    def messages(
        self, chat: Conversation, only_rows: Container[str] | None = None
    ) -> Iterator[Message]:
        profile = self._profile
        record = self._shared_record(chat) if shares_a_row(chat) else None
        return read_messages(
            chat, profile.reader.open, profile.warnings, record=record, only_rows=only_rows
        )

    def _shared_record(self, chat: Conversation) -> Json:
        row = (chat.record, chat.format is Format.FALLBACK)
        if row != self._row:
            self._row, self._records = row, {}
            with suppress(UnreadableError):  # reading the messages reports it
                self._records = records_beside(chat, self._profile.reader.open)
        return self._records.get(chat.id)
