"""The part of the data that an examination covers."""

from dataclasses import dataclass
from datetime import datetime

from cursorkit.history.catalog import Catalog
from cursorkit.history.model import Conversation, State
from cursorkit.jobs.chat_filter import ChatFilter


@dataclass(frozen=True)
class Scope:
    """By default everything, down to the rows that deleted chats have left behind."""

    chat: str | None = None
    """An id, or the beginning of one."""
    workspace: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def has_every_chat(self) -> bool:
        return self.chat is None and self.workspace is None

    def chats(self, catalog: Catalog) -> dict[str, Conversation]:
        chats = ChatFilter(self.workspace, states=frozenset(State)).select(catalog)
        only = None if self.chat is None else catalog.find_chat(self.chat)
        return {chat.id: chat for chat in chats if only is None or chat is only}

    def includes(self, time: datetime | None) -> bool:
        """What has no date can't be ruled out."""
        return time is None or (self.since or time) <= time <= (self.until or time)


EVERYTHING = Scope()
