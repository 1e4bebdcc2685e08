"""The places that hold text of a chat outside its messages, by what people call them."""

from collections.abc import Iterator
from pathlib import Path

from cursorkit.format import keys
from cursorkit.format.model import Source
from cursorkit.format.tables import CLI_BLOBS, ITEMS
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database
from cursorkit.system.files import is_within, may_exist, walk
from cursorkit.text.jsontext import to_bytes

SEARCH_INDEX = "conversation-search.db"
PLANS = "plans"
_ITEMS = {"aiService.": "prompt log", "composer.planRegistry": "plan"}
_FILE_COPIES = ("composer.content", "ofsContent", "checkpointId", "codeBlockDiff", "inlineDiff")
_KINDS = {"agentKv": "blob", "composerDraft": "draft", "bubbleId": "attachment"}
_SEARCHED_TEXT, _SEARCHED_CHATS = "conversation_fts_content", "conversations"


def kind_of_row(table: str, key: str) -> str | None:
    """None for the editor's settings, which any extension may fill with anything."""
    if table == CLI_BLOBS:
        return "blob"
    if table == ITEMS:
        return next((kind for start, kind in _ITEMS.items() if key.startswith(start)), None)
    name = keys.family_name(key)
    return "file copy" if name in _FILE_COPIES else _KINDS.get(name, "other row")


def plan_files(layout: Layout) -> Iterator[Path]:
    folders = (root / PLANS for root in layout.project_roots)
    inside = (each for each in folders if not layout.tree or is_within(each, layout.tree))
    found = (path for folder in inside for path in walk(folder))
    return (path for path in found if path.is_file() and not path.is_symlink())


def search_index(layout: Layout) -> Path | None:
    path = layout.user_directory and layout.user_directory / "globalStorage" / SEARCH_INDEX
    return path if path and may_exist(path) else None


def indexed_texts(index: Database) -> Iterator[tuple[Source, str | None, bytes]]:
    """Each with its chat. That of a cloud agent is nowhere else on the machine."""
    owners = {row.get("fts_rowid"): row.get("id") for row in index.records(_SEARCHED_CHATS)}
    for row in index.records(_SEARCHED_TEXT):
        number = row.pop("id", None)
        text = "\n".join(filter(None, row.values()))
        yield Source(index.path, _SEARCHED_TEXT, number), owners.get(number), to_bytes(text)
