"""Reads and edits the list of pinned chats, which each workspace's database keeps.

The Agents window keeps its list in the workspace `empty-window`. The global database may have a
list too.
"""

import re
from collections.abc import Collection

from cursorkit.format.indexes.base import RowWriter
from cursorkit.format.keys import ITEMS
from cursorkit.sqlite.rows import Rows
from cursorkit.text.jsontext import BadJsonError, Json, dig, to_text

PINS = "cursor/pinnedComposers"
AGENTS_WINDOW = "empty-window"
_QUOTED = re.compile(rb'"([^"]+)"')


def pinned_chats(rows: Rows) -> list[str]:
    """Returns the ids of the pinned chats.

    Any quoted string in the row counts, so that this still works if Cursor changes the list's
    shape.
    """
    row = rows.get(ITEMS, PINS)
    if row is None or row.value is None:
        return []
    return [to_text(chat_id) for chat_id in _QUOTED.findall(row.value)]


def has_pin_list(rows: Rows) -> bool:
    """Returns True if a database has a list of pinned chats, even an empty one."""
    return rows.get(ITEMS, PINS) is not None


def is_pinned_in_header(header: Json) -> bool:
    """Returns True if a chat's own header marks it as pinned."""
    return dig(header, "isPinned") is True


def pin(editor: RowWriter, chat_id: str) -> bool:
    """Appends a chat to the pinned list. Returns True if that changes the list."""

    def append_chat(pins: Json) -> Json:
        if pins and not isinstance(pins, list):
            raise BadJsonError("it has a shape that cursorkit does not know")
        return [*pins, chat_id]

    if chat_id in pinned_chats(editor):
        return False
    return editor.edit_json(ITEMS, PINS, append_chat, create=True)


def unpin(editor: RowWriter, chat_ids: Collection[str]) -> None:
    """Removes chats from the pinned list."""

    def remove_chats(pins: Json) -> Json:
        if not isinstance(pins, list):
            return pins
        return [entry for entry in pins if not (isinstance(entry, str) and entry in chat_ids)]

    if any(chat_id in chat_ids for chat_id in pinned_chats(editor)):
        editor.edit_json(ITEMS, PINS, remove_chats)
