"""Lists conversations."""

from dataclasses import dataclass, replace
from datetime import datetime

from cursorkit.history.catalog import Catalog
from cursorkit.history.model import Attribution, Conversation, Format, State
from cursorkit.jobs.chat_filter import ChatFilter
from cursorkit.profile import Profile


@dataclass(frozen=True)
class ChatSummary:
    id: str
    title: str | None
    state: State
    messages: int
    workspace_id: str | None
    location: str | None
    created_at: datetime | None
    updated_at: datetime | None
    format: Format
    attribution: Attribution
    bytes: int
    archived: bool
    parent_id: str | None
    problem: str | None


@dataclass(frozen=True)
class ChatList:
    conversations: list[ChatSummary]
    hidden_empty: int
    """Empty drafts that pass the rest of the filter."""


def summarise(chat: Conversation, catalog: Catalog) -> ChatSummary:
    return ChatSummary(
        chat.id,
        chat.title,
        chat.state,
        chat.messages,
        chat.workspace_id,
        catalog.display(chat.location),
        chat.created_at,
        chat.updated_at,
        chat.format,
        chat.attribution,
        chat.bytes,
        chat.archived,
        chat.parent_id,
        chat.problem,
    )


def list_chats(profile: Profile, chosen: ChatFilter | None = None) -> ChatList:
    """Newest first."""
    chosen = chosen or ChatFilter()
    catalog = profile.catalog
    chats = replace(chosen, states=chosen.states | {State.EMPTY}).select(catalog)
    listed = [summarise(chat, catalog) for chat in chats if chat.state in chosen.states]
    return ChatList(listed, len(chats) - len(listed))
