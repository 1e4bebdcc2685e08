"""Layouts that published notes describe but no real capture confirms."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json, as_list, dig

_ID_MEMBERS = ("composerId", "id", "conversationId", "chatId", "uuid", "conversation_id", "chat_id")
MESSAGE_LISTS = ("messages", "message", "chat", "content", "items")


class FallbackChat(NamedTuple):
    id: str
    value: dict[str, Json]
    messages: list[Json] | None
    has_own_id: bool


def message_list(value: Json) -> list[Json] | None:
    lists = [found for name in MESSAGE_LISTS if isinstance(found := dig(value, name), list)]
    return max(lists, key=bool) if lists else None


def _candidates(value: Json) -> list[Json] | None:
    """The conversations in a container; None if the value is not one."""
    if isinstance(value, list):
        return value
    holders = [value] if isinstance(dig(value, "conversations"), list) else [*value.values()]
    lists = [found for holder in holders if isinstance(found := dig(holder, "conversations"), list)]
    return [item for found in lists for item in as_list(found)] if lists else None


def is_fallback(value: Json) -> bool:
    return _candidates(value) is not None or message_list(value) is not None


def has_skipped_items(value: Json) -> bool:
    return not all(isinstance(item, dict) for item in _candidates(value) or ())


def conversations_in(value: Json, key_id: str | None = None) -> Iterator[FallbackChat]:
    """`key_id` is the id in the row's key, which serves a lone conversation that has none."""
    candidates = _candidates(value)
    seen = set()
    for position, item in enumerate([value] if candidates is None else candidates):
        if not isinstance(item, dict):
            continue
        ids = (item.get(name) for name in _ID_MEMBERS)
        own = next(filter(None, (str(found) for found in ids if type(found) in (str, int))), None)
        chat_id = own or (key_id if candidates is None else None)
        if chat_id is None:
            chat_id = hashlib.sha256(jsontext.dumps(item).encode()).hexdigest()[:32]
            chat_id += f"-{position}" if chat_id in seen else ""
            seen.add(chat_id)
        yield FallbackChat(chat_id, item, message_list(item), own is not None)
