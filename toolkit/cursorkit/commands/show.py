"""One conversation with its messages."""

from collections.abc import Iterable
from dataclasses import dataclass

from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, ShownMessage, shown_messages, summarise


@dataclass(frozen=True)
class ShownChat:
    """A conversation. Its messages are read as they are taken, while the profile is open."""

    conversation: ChatSummary
    messages: Iterable[ShownMessage]


def show_chat(profile: Profile, chat: str) -> ShownChat:
    """Read one conversation, by its id or enough of its start to tell it from the others."""
    found = profile.catalog.find_chat(chat)
    return ShownChat(summarise(found, profile.catalog), shown_messages(profile, found))
