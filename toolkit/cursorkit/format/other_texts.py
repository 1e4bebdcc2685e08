"""The places that hold text of a chat outside its messages, by what people call them."""

from collections.abc import Iterator
from pathlib import Path

from cursorkit.format import keys
from cursorkit.format.cited_files import CANVASES, CitedFiles, folder_kind
from cursorkit.format.model import Source
from cursorkit.format.plans import REGISTRY
from cursorkit.format.tables import CLI_BLOBS, ITEMS
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database
from cursorkit.system.files import may_exist
from cursorkit.text.jsontext import to_bytes

SEARCH_INDEX = "conversation-search.db"
PLANS = "plans"
_ITEMS = {"aiService.": "prompt log", REGISTRY: "plan"}
_DOCUMENTS = {PLANS: "plan", CANVASES: "canvas", "uploads": "upload"}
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


def document_files(layout: Layout) -> Iterator[tuple[str, Path]]:
    """Yields each plan, canvas and uploaded file, with what people call it."""
    files = CitedFiles(layout, Warnings())
    for folder in files.folders():
        if kind := _DOCUMENTS.get(folder_kind(folder)):
            paths = (file.path for file in files.in_folder(folder))
            yield from ((kind, path) for path in paths if not path.is_symlink())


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
