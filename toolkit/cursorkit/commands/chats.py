"""Implements `chats`, which lists conversations."""

from dataclasses import dataclass, replace

from cursorkit.chats.filter import ALL_STATES, EVERY_CHAT, WITH_CONTENT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import ChatSummary, summarise
from cursorkit.format.model import State
from cursorkit.secrets.redaction import masked_title
from cursorkit.text.wording import count, first_few


@dataclass(frozen=True)
class ChatList:
    """Holds the conversations that pass a filter."""

    conversations: list[ChatSummary]
    hidden_empty: int
    """How many chats pass the rest of the filter, but are not listed because they are empty."""
    past_limit: int = 0
    """How many older chats the limit has left out."""


def list_chats(
    profile: Profile,
    chosen: ChatFilter = EVERY_CHAT,
    *,
    sizes: bool = True,
    limit: int | None = None,
) -> ChatList:
    """Lists the conversations that pass the filter, newest first.

    Without `sizes`, each chat's `bytes` is 0, and far less of a large database is read.
    """
    default_states = ALL_STATES if chosen.chats else WITH_CONTENT
    states = chosen.states or default_states
    catalog = profile.catalog
    chats = replace(chosen, states={*states, State.EMPTY}).select(catalog)
    passing = [chat for chat in chats if chat.state in states]
    listed = [summarise(chat, catalog, with_size=sizes) for chat in passing[:limit]]
    listed = [_with_masked_title(chat) for chat in listed]
    diverged_ids = [chat.id for chat in listed if any(copy.diverges for copy in chat.copies)]
    if diverged_ids:
        profile.warnings.add(
            f"Copies of {count(len(diverged_ids), 'chat')} went on separately "
            f"({first_few(diverged_ids)}). The fullest is listed; `show` names the others."
        )
    return ChatList(listed, len(chats) - len(passing), len(passing) - len(listed))


def _with_masked_title(chat: ChatSummary) -> ChatSummary:
    """Returns a chat's summary with any secret in its title masked."""
    title = masked_title(chat.title)
    return chat if title == chat.title else replace(chat, title=title)
