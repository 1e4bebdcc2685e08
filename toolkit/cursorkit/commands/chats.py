"""Lists conversations."""

from dataclasses import dataclass, replace

from cursorkit.chats.filter import ALL_STATES, EVERY_CHAT, WITH_CONTENT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, summarise
from cursorkit.format.model import State
from cursorkit.secrets.redaction import masked_title
from cursorkit.text.wording import count, some


@dataclass(frozen=True)
class ChatList:
    """The conversations that pass a filter."""

    conversations: list[ChatSummary]
    hidden_empty: int
    """Empty drafts that pass the rest of the filter."""


def list_chats(
    profile: Profile, chosen: ChatFilter = EVERY_CHAT, *, sizes: bool = True
) -> ChatList:
    """List the conversations that pass the filter, newest first.

    Without `sizes`, `bytes` is 0, and far less of a large database is read.
    """
    states, catalog = (
        chosen.states or (ALL_STATES if chosen.chats else WITH_CONTENT),
        profile.catalog,
    )
    chats = replace(chosen, states={*states, State.EMPTY}).select(catalog)
    listed = [summarise(chat, catalog, with_size=sizes) for chat in chats if chat.state in states]
    listed = [
        chat if (title := masked_title(chat.title)) == chat.title else replace(chat, title=title)
        for chat in listed
    ]
    if split := [chat.id for chat in listed if any(each.diverges for each in chat.copies)]:
        profile.warnings.add(
            f"Copies of {count(len(split), 'chat')} went on separately ({some(split)}). The "
            "fullest is listed; `show` names the others."
        )
    return ChatList(listed, len(chats) - len(listed))
