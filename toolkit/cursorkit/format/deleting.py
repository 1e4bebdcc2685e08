"""What Cursor leaves of a chat that is deleted, and what a user would not want to go with one."""

from collections.abc import Callable, Collection

from cursorkit.format import indexes, keys
from cursorkit.format.indexes.base import RowWriter
from cursorkit.format.tables import DISK_KV, ITEMS
from cursorkit.sqlite.rows import Rows
from cursorkit.text.jsontext import Json, as_list, as_text, dig, try_parse

_KEPT_IN_TOMBSTONE = (
    "type",
    "composerId",
    "createdAt",
    "unifiedMode",
    "forceMode",
    "workspaceIdentifier",
    "subagentInfo",
)
_PINNED = "cursor/pinnedComposers"
_PROMPT_LOGS = {"aiService.prompts": "text", "aiService.generations": "textDescription"}


def tombstone(header: Json, now_ms: int) -> dict[str, Json]:
    """The entry that stops an old workspace list from reviving the chat."""
    kept = {name: item for name, item in header.items() if name in _KEPT_IN_TOMBSTONE}
    return {**kept, "lastUpdatedAt": now_ms, "isArchived": True}


def pinned_text(rows: Rows) -> bytes:
    """Its shape is not established, so an id anywhere in it counts."""
    row = rows.get(ITEMS, _PINNED)
    return (row and row.value) or b""


def is_pinned(header: Json) -> bool:
    return dig(header, "isPinned") is True


def has_draft(rows: Rows | None, chat_id: str, record: Json) -> bool:
    row = rows and rows.get(DISK_KV, keys.DRAFT.key(chat_id))
    texts = (dig(each, "text") for each in (try_parse(row and row.value), record))
    return any((as_text(text) or "").strip() for text in texts)


def forget_prompts(editor: RowWriter, prompts: Collection[str]) -> None:
    """From a workspace's log of prompts, which names no chat."""

    def without(member: str) -> Callable[[Json], Json]:
        return lambda log: (
            [e for e in log if (as_text(dig(e, member)) or "").strip() not in prompts]
            if as_list(log)
            else log
        )

    for key, member in _PROMPT_LOGS.items():
        editor.edit_json(ITEMS, key, without(member))


def is_edited_with_chats(table: str, key: str) -> bool:
    """Whether a row that stays loses what it holds of a chat that is destroyed."""
    return key in _PROMPT_LOGS or indexes.holding(table, key) is not None
