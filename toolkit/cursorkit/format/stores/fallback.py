"""Finds chats in the fallback layouts, which published notes describe and no real capture confirms.

Only the editor's store uses this module. cursorkit reads such chats and rewrites their links, but
never splits the row that holds them.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from cursorkit.format.messages.records import loose_message_list
from cursorkit.text.jsontext import Json, dig, dumps

_ID_MEMBERS = ("composerId", "id", "conversationId", "chatId", "uuid", "conversation_id", "chat_id")


class FallbackChat(NamedTuple):
    """Holds one chat that was found in a fallback layout."""

    id: str
    value: dict[str, Json]
    messages: list[Json] | None
    """None if the chat has no message list."""
    has_own_id: bool
    """False if the id was taken from the row's key, or made from a hash of the chat."""


def _contained_chats(value: Json) -> list[Json] | None:
    """Returns the items of a container of chats, or None if the value is not such a container."""
    if isinstance(value, list):
        return value
    holders = [value] if isinstance(dig(value, "conversations"), list) else value.values()
    members = (dig(holder, "conversations") for holder in holders)
    arrays = [member for member in members if isinstance(member, list)]
    if not arrays:
        return None
    return [item for array in arrays for item in array]


def is_fallback(value: Json) -> bool:
    """Returns True if a parsed value is a chat, or a container of chats, in a fallback layout."""
    if not isinstance(value, dict | list):
        return False
    return _contained_chats(value) is not None or loose_message_list(value) is not None


def has_skipped_items(value: Json) -> bool:
    """Returns True if a container of chats has an item that is not a JSON object."""
    items = _contained_chats(value) or ()
    return not all(isinstance(item, dict) for item in items)


def _stated_id(chat: dict[str, Json]) -> str | None:
    """Returns the id that a chat stores under any of the names in `_ID_MEMBERS`, or None."""
    values = (chat.get(name) for name in _ID_MEMBERS)
    ids = (str(value) for value in values if type(value) in (str, int))
    return next(filter(None, ids), None)


def conversations_in(value: Json, key_id: str | None = None) -> Iterator[FallbackChat]:
    """Yields the chats that a parsed value holds in a fallback layout.

    A lone chat with no id takes `key_id`, which comes from its row's key. Any other chat with no
    id gets one that is made from its hash.
    """
    contained = _contained_chats(value)
    items = [value] if contained is None else contained
    default_id = key_id if contained is None else None
    generated_ids = set()
    for position, item in enumerate(items):
        if not isinstance(item, dict):
            continue
        stated_id = _stated_id(item)
        chat_id = stated_id or default_id
        if chat_id is None:
            chat_id = hashlib.sha256(dumps(item).encode()).hexdigest()[:32]
            if chat_id in generated_ids:
                chat_id += f"-{position}"
            generated_ids.add(chat_id)
        yield FallbackChat(chat_id, item, loose_message_list(item), stated_id is not None)
