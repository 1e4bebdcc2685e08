"""Tells which of two copies of a chat is the newer."""

from enum import Enum, auto

from cursorkit.history import fallback, index
from cursorkit.history.messages import records_beside
from cursorkit.history.model import Conversation, Format, Source, State
from cursorkit.history.records import MESSAGE_LIST, inline_messages, paged_headers, tab_messages
from cursorkit.jsontext import Json, as_dict, as_list, as_text
from cursorkit.profile import Profile
from cursorkit.storage.database import DISK_KV


class Standing(Enum):
    """How the source's copy of a chat compares with the destination's."""

    ONLY_COPY = auto()
    """The destination has no list of its messages, though it may have rows of them."""
    NEWER = auto()
    SAME_AGE = auto()
    OLDER = auto()
    DIVERGED = auto()

    @property
    def replaces(self) -> bool:
        return self in (Standing.ONLY_COPY, Standing.NEWER)

    @property
    def is_behind(self) -> bool:
        return self in (Standing.OLDER, Standing.DIVERGED)


class Records:
    """One side's chat records. The last row stays parsed, since many chats may share it."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self._row: tuple[Source | None, Format] | None = None
        self._records: dict[str, Json] = {}

    def of(self, chat: Conversation) -> dict[str, Json]:
        if self._row != (chat.record, chat.format) or chat.id not in self._records:
            self._row = chat.record, chat.format
            self._records = records_beside(chat, self.profile.reader.open)
        return as_dict(self._records.get(chat.id))

    def time(self, chat: Conversation) -> float:
        """The record's own: an index entry may be newer than the content that survived."""
        record = self.of(chat)
        return index.number(record.get("lastUpdatedAt") or record.get("lastSendTime")) or 0

    def listing(self, chat: Conversation) -> list[dict[str, Json]]:
        """The entries that name its message rows."""
        record = self.of(chat)
        listed = as_list(record.get(MESSAGE_LIST))
        if not listed and chat.format is Format.PAGED and chat.record:
            database = self.profile.reader.open(chat.record.file)
            listed = paged_headers(database, chat.record.table or DISK_KV, chat.id, record)
        return [entry for entry in listed if isinstance(entry, dict)]

    def message_ids(self, chat: Conversation) -> set[str]:
        """The messages that it holds or lists. One with no id is known by its place and text."""
        record = self.of(chat)
        entries = self.listing(chat) or inline_messages(record) or tab_messages(record)
        return {
            as_text(entry.get("bubbleId"))
            or as_text(entry.get("id"))
            or f"{place}:{entry.get('text') or entry.get('content')}"
            for place, entry in enumerate(
                map(as_dict, entries or fallback.message_list(record) or ())
            )
        }


def compare(
    source: Records, chat: Conversation, destination: Records, present: Conversation | None
) -> Standing:
    if present is None or present.record is None or not present.record.table:
        return Standing.ONLY_COPY
    if chat.state is not State.ACTIVE:
        return Standing.SAME_AGE
    if not (ours := destination.message_ids(present)):
        return Standing.ONLY_COPY
    if not (theirs := source.message_ids(chat)):
        return Standing.SAME_AGE
    their_time, our_time = source.time(chat), destination.time(present)
    if ours - theirs:
        return Standing.DIVERGED if theirs - ours or their_time > our_time else Standing.OLDER
    if their_time < our_time:
        return Standing.OLDER
    return Standing.NEWER if theirs - ours or their_time > our_time else Standing.SAME_AGE
