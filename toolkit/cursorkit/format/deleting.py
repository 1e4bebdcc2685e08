"""What Cursor leaves of a chat that is deleted, and what a user would not want to go with one."""

from collections.abc import Callable, Collection

from cursorkit.format.indexes.base import RowWriter
from cursorkit.format.tables import ITEMS
from cursorkit.text.jsontext import Json, as_list, as_text, dig

_KEPT_IN_TOMBSTONE = (
    "type",
    "composerId",
    "createdAt",
    "unifiedMode",
    "forceMode",
    "workspaceIdentifier",
    "subagentInfo",
)
_PROMPT_LOGS = {"aiService.prompts": "text", "aiService.generations": "textDescription"}


def tombstone(header: Json, now_ms: int) -> dict[str, Json]:
    """The entry that stops an old workspace list from reviving the chat."""
    kept = {name: item for name, item in header.items() if name in _KEPT_IN_TOMBSTONE}
    return {**kept, "lastUpdatedAt": now_ms, "isArchived": True}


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
