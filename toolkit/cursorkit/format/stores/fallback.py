"""Finds chats in the layouts that published notes describe and no real capture confirms.

Only the editor's store uses this module. Such chats are read and relinked, and never taken apart.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from cursorkit.format.messages.records import loose_message_list
from cursorkit.text.jsontext import Json, dig, dumps

_ID_MEMBERS = ("composerId", "id", "conversationId", "chatId", "uuid", "conversation_id", "chat_id")


class FallbackChat(NamedTuple):
    """One chat that was found in such a layout."""

    id: str
    value: dict[str, Json]
    messages: list[Json] | None
    has_own_id: bool


def _contained_chats(value: Json) -> list[Json] | None:
    """Returns the items of a value that contains chats, or None if it is no such container."""
    if isinstance(value, list):
        return value
    holders = [value] if isinstance(dig(value, "conversations"), list) else value.values()
    members = (dig(holder, "conversations") for holder in holders)
    arrays = [member for member in members if isinstance(member, list)]
    if not arrays:
        return None
    return [item for array in arrays for item in array]


def is_fallback(value: Json) -> bool:
    """Returns True if a parsed value is one chat, or a container of chats, in such a layout."""
    if not isinstance(value, dict | list):
        return False
    return _contained_chats(value) is not None or loose_message_list(value) is not None


def has_skipped_items(value: Json) -> bool:
    """Returns True if a container of chats has an item that is not a JSON object."""
    return not all(isinstance(item, dict) for item in _contained_chats(value) or ())


def _stated_id(chat: dict[str, Json]) -> str | None:
    values = (chat.get(name) for name in _ID_MEMBERS)
    ids = (str(value) for value in values if type(value) in (str, int))
    return next(filter(None, ids), None)


def conversations_in(value: Json, key_id: str | None = None) -> Iterator[FallbackChat]:
    """Yields the chats in a value. A lone chat with no id takes `key_id`, from its row's key."""
    contained = _contained_chats(value)
    default_id = key_id if contained is None else None
    made_ids = set()
    for position, item in enumerate([value] if contained is None else contained):
        if not isinstance(item, dict):
            continue
        stated_id = _stated_id(item)
        chat_id = stated_id or default_id
        if chat_id is None:
            chat_id = hashlib.sha256(dumps(item).encode()).hexdigest()[:32]
            if chat_id in made_ids:
                chat_id += f"-{position}"
            made_ids.add(chat_id)
        yield FallbackChat(chat_id, item, loose_message_list(item), stated_id is not None)
