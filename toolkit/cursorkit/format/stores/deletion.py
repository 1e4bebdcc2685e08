"""Takes a chat out of the places that mention it: lists, the search index and code tracking.

It holds summaries of chats and the text of files, and Cursor's own delete leaves them there.
"""

import os
from collections.abc import Callable, Collection, Iterator
from itertools import zip_longest
from pathlib import Path

from cursorkit.format.indexes.base import RowWriter
from cursorkit.format.keys import ITEMS
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database, quoted
from cursorkit.sqlite.writing import OwnDatabase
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


_CHATS, _TEXT, _CANDIDATES = "conversations", "conversation_fts", "conversation_search_candidates"
_ROWID = "fts_rowid"

SavedRows = dict[str, dict[str, list[dict[str, Json]]]]
"""For each chat and table, its rows by column."""


def _columns(index: Database, table: str) -> list[str]:
    return [name for (name,) in index.query("SELECT name FROM pragma_table_info(?)", [table])]


def _rows(index: Database, table: str, column: str, value: Json) -> Iterator[dict[str, Json]]:
    if names := _columns(index, table):
        for cells in index.query(f"SELECT * FROM {quoted(table)} WHERE {column} = ?", [value]):
            yield dict(zip(names, cells, strict=True))


def indexed_rows(index: Database, chat_ids: Collection[str]) -> SavedRows:
    """Never those of a cloud agent, whose text is nowhere else."""
    listed = {row.get("id") for table in (_CHATS, _CANDIDATES) for row in index.records(table)}
    saved: SavedRows = {}
    for chat_id in sorted(filter(listed.__contains__, chat_ids)):
        chats = [
            row
            for row in _rows(index, _CHATS, "id", chat_id)
            if row.get("source", "local") == "local"
        ]
        texts = [text for row in chats for text in _rows(index, _TEXT, "rowid", row.get(_ROWID))]
        candidates = list(_rows(index, _CANDIDATES, "id", chat_id))
        if chats or candidates:
            saved[chat_id] = {_CHATS: chats, _TEXT: texts, _CANDIDATES: candidates}
    return saved


def has_cloud_copy(index: Database, chat_ids: Collection[str]) -> bool:
    rows = index.records(_CHATS)
    return any(row.get("id") in chat_ids and row.get("source", "local") != "local" for row in rows)


def take_out(index: OwnDatabase, chat_ids: Collection[str]) -> None:
    has_text = bool(_columns(index, _TEXT))
    for chat_id, tables in indexed_rows(index, chat_ids).items():
        for row in tables[_CHATS]:
            if has_text:
                index.run(f"DELETE FROM {_TEXT} WHERE rowid = ?", row.get(_ROWID))
            local = " AND source = 'local'" if "source" in row else ""
            index.run(f"DELETE FROM {_CHATS} WHERE id = ?{local}", chat_id)
        if tables[_CANDIDATES]:
            index.run(f"DELETE FROM {_CANDIDATES} WHERE id = ?", chat_id)
    if has_text:  # a deleted row's words would outlive even VACUUM
        index.run(f"INSERT INTO {_TEXT} ({_TEXT}) VALUES ('rebuild')")


def put_back(index: OwnDatabase, saved: SavedRows) -> None:
    """Except for a chat that Cursor has indexed again."""

    def insert(table: str, row: dict[str, Json]) -> None:
        known = {n: cell for n, cell in row.items() if n in ("rowid", *_columns(index, table))}
        names, marks = ", ".join(map(quoted, known)), ", ".join("?" * len(known))
        index.run(f"INSERT OR IGNORE INTO {table} ({names}) VALUES ({marks})", *known.values())

    present, moved = indexed_rows(index, saved), list[tuple[dict[str, Json], Json]]()
    for tables in (each for chat_id, each in saved.items() if chat_id not in present):
        for row in tables[_CANDIDATES]:
            insert(_CANDIDATES, row)
        moved += zip_longest(tables[_CHATS], tables[_TEXT])
    for row, text in moved:
        number = row.get(_ROWID)
        if number is not None and list(_rows(index, _CHATS, _ROWID, number)):
            number = index.scalar(f"SELECT max({_ROWID}) + 1 FROM {_CHATS}")
        insert(_CHATS, row | {_ROWID: number})
        if text:
            insert(_TEXT, {"rowid": number, **text})


_DATABASE = Path("ai-tracking", "ai-code-tracking.db")
_CHAT_COLUMNS = ("conversationId", "composerId")


def tracking_databases(layout: Layout) -> list[Path]:
    return [root / _DATABASE for root in layout.project_roots if os.path.exists(root / _DATABASE)]


def _chat_columns(database: Database) -> Iterator[tuple[str, str]]:
    """Yields each table and column that names a chat, in tables that are new to us too."""
    for table, columns in database.tables.items():
        yield from ((quoted(table), name) for name in _CHAT_COLUMNS if name in columns)


def tracks_any(database: Database, chat_ids: Collection[str]) -> bool:
    for table, column in _chat_columns(database):
        tracked = database.query(f"SELECT DISTINCT {column} FROM {table}")
        if any(chat_id in chat_ids for (chat_id,) in list(tracked)):
            return True
    return False


def untrack(database: OwnDatabase, chat_ids: Collection[str]) -> None:
    wanted = set(chat_ids)
    for table, column in list(_chat_columns(database)):
        for (chat_id,) in list(database.query(f"SELECT DISTINCT {column} FROM {table}")):
            if chat_id in wanted:
                database.run(f"DELETE FROM {table} WHERE {column} = ?", chat_id)
