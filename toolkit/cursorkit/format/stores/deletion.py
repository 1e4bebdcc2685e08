"""Removes a deleted chat's traces from chat lists, prompt logs, search and code tracking.

The code-tracking database holds summaries of chats and the text of files, and Cursor's own delete
leaves them there.
"""

import os
from collections.abc import Collection, Iterator
from functools import partial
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
# Maps the key of each prompt log to the member that holds a prompt's text in the log's entries.
_PROMPT_LOGS = {"aiService.prompts": "text", "aiService.generations": "textDescription"}

# These are the tables of the search index, and the column that ties a chat to its indexed text.
_CHATS_TABLE = "conversations"
_TEXT_TABLE = "conversation_fts"
_CANDIDATES_TABLE = "conversation_search_candidates"
_TEXT_ROWID = "fts_rowid"

_TRACKING_DATABASE = Path("ai-tracking", "ai-code-tracking.db")
_CHAT_ID_COLUMNS = ("conversationId", "composerId")

SavedRows = dict[str, dict[str, list[dict[str, Json]]]]
"""Rows of the search index, by chat id and then by table. Each row maps columns to values."""


def tombstone(header: Json, now_ms: int) -> dict[str, Json]:
    """Returns the blank index entry that stops an old workspace list from reviving a chat."""
    kept = {name: value for name, value in header.items() if name in _KEPT_IN_TOMBSTONE}
    return {**kept, "lastUpdatedAt": now_ms, "isArchived": True}


def forget_prompts(editor: RowWriter, prompts: Collection[str]) -> None:
    """Removes prompts from a workspace's prompt logs, by their text, as the logs name no chat."""
    for key, text_member in _PROMPT_LOGS.items():
        editor.edit_json(ITEMS, key, partial(_log_without, prompts, text_member))


def _log_without(prompts: Collection[str], text_member: str, log: Json) -> Json:
    """Returns a prompt log without the entries whose text is one of `prompts`."""
    if not as_list(log):
        return log
    kept_entries = []
    for entry in log:
        text = as_text(dig(entry, text_member)) or ""
        if text.strip() not in prompts:
            kept_entries.append(entry)
    return kept_entries


def _column_names(index: Database, table: str) -> list[str]:
    """Returns the names of a table's columns, or an empty list if there is no such table."""
    return [name for (name,) in index.query("SELECT name FROM pragma_table_info(?)", [table])]


def _rows_where(index: Database, table: str, column: str, value: Json) -> Iterator[dict[str, Json]]:
    """Yields the rows of a table in which `column` has `value`, each as a dict by column name."""
    if names := _column_names(index, table):
        for cells in index.query(f"SELECT * FROM {quoted(table)} WHERE {column} = ?", [value]):
            yield dict(zip(names, cells, strict=True))


def _is_local(chat_row: dict[str, Json]) -> bool:
    """Returns True if a row of the search index is a local chat's, and not a cloud agent's."""
    return bool(chat_row.get("source", "local") == "local")


def indexed_rows(index: Database, chat_ids: Collection[str]) -> SavedRows:
    """Returns the rows that the search index has for the given chats.

    A cloud agent's chat and text rows are never included, because its text is nowhere else.
    """
    indexed_ids = {
        row.get("id") for table in (_CHATS_TABLE, _CANDIDATES_TABLE) for row in index.records(table)
    }
    saved: SavedRows = {}
    for chat_id in sorted(chat_id for chat_id in chat_ids if chat_id in indexed_ids):
        chat_rows = list(filter(_is_local, _rows_where(index, _CHATS_TABLE, "id", chat_id)))
        text_rows: list[dict[str, Json]] = []
        for chat_row in chat_rows:
            text_rows += _rows_where(index, _TEXT_TABLE, "rowid", chat_row.get(_TEXT_ROWID))
        candidate_rows = list(_rows_where(index, _CANDIDATES_TABLE, "id", chat_id))
        if chat_rows or candidate_rows:
            saved[chat_id] = {
                _CHATS_TABLE: chat_rows,
                _TEXT_TABLE: text_rows,
                _CANDIDATES_TABLE: candidate_rows,
            }
    return saved


def has_cloud_copy(index: Database, chat_ids: Collection[str]) -> bool:
    """Returns True if the search index lists any of the given chats as a cloud agent's."""
    rows = index.records(_CHATS_TABLE)
    return any(row.get("id") in chat_ids and not _is_local(row) for row in rows)


def remove_from_search_index(index: OwnDatabase, chat_ids: Collection[str]) -> None:
    """Deletes the given chats' local rows from the search index, and rebuilds its word index."""
    has_text_table = bool(_column_names(index, _TEXT_TABLE))
    for chat_id, rows_by_table in indexed_rows(index, chat_ids).items():
        for chat_row in rows_by_table[_CHATS_TABLE]:
            if has_text_table:
                index.run(f"DELETE FROM {_TEXT_TABLE} WHERE rowid = ?", chat_row.get(_TEXT_ROWID))
            only_local = " AND source = 'local'" if "source" in chat_row else ""
            index.run(f"DELETE FROM {_CHATS_TABLE} WHERE id = ?{only_local}", chat_id)
        if rows_by_table[_CANDIDATES_TABLE]:
            index.run(f"DELETE FROM {_CANDIDATES_TABLE} WHERE id = ?", chat_id)
    if has_text_table:  # without a rebuild, a deleted row's words would outlive even VACUUM
        index.run(f"INSERT INTO {_TEXT_TABLE} ({_TEXT_TABLE}) VALUES ('rebuild')")


def restore_to_search_index(index: OwnDatabase, saved: SavedRows) -> None:
    """Restores saved rows to the search index, except for chats that Cursor has indexed again."""
    indexed_again = indexed_rows(index, saved)
    chat_and_text_rows: list[tuple[dict[str, Json], Json]] = []
    for chat_id, rows_by_table in saved.items():
        if chat_id in indexed_again:
            continue
        for candidate_row in rows_by_table[_CANDIDATES_TABLE]:
            _insert_row(index, _CANDIDATES_TABLE, candidate_row)
        chat_and_text_rows += zip_longest(rows_by_table[_CHATS_TABLE], rows_by_table[_TEXT_TABLE])
    for chat_row, text_row in chat_and_text_rows:
        rowid = chat_row.get(_TEXT_ROWID)
        if rowid is not None and list(_rows_where(index, _CHATS_TABLE, _TEXT_ROWID, rowid)):
            # Another chat has taken that rowid since.
            rowid = index.scalar(f"SELECT max({_TEXT_ROWID}) + 1 FROM {_CHATS_TABLE}")
        _insert_row(index, _CHATS_TABLE, chat_row | {_TEXT_ROWID: rowid})
        if text_row:
            _insert_row(index, _TEXT_TABLE, {"rowid": rowid, **text_row})


def _insert_row(index: OwnDatabase, table: str, row: dict[str, Json]) -> None:
    """Inserts a saved row into the search index, without the columns that the table lacks now."""
    columns = ("rowid", *_column_names(index, table))
    cells = {name: cell for name, cell in row.items() if name in columns}
    names = ", ".join(map(quoted, cells))
    placeholders = ", ".join("?" * len(cells))
    index.run(f"INSERT OR IGNORE INTO {table} ({names}) VALUES ({placeholders})", *cells.values())


def tracking_databases(layout: Layout) -> list[Path]:
    """Returns the paths of the databases in which Cursor tracks the code that the AI wrote."""
    paths = (root / _TRACKING_DATABASE for root in layout.project_roots)
    return [path for path in paths if os.path.exists(path)]


def _chat_id_columns(database: Database) -> Iterator[tuple[str, str]]:
    """Yields the quoted table and the name of each column of chat ids, even in unknown tables."""
    for table, columns in database.tables.items():
        for name in _CHAT_ID_COLUMNS:
            if name in columns:
                yield quoted(table), name


def tracks_any(database: Database, chat_ids: Collection[str]) -> bool:
    """Returns True if a code-tracking database has a row about any of the given chats."""
    for table, column in _chat_id_columns(database):
        tracked = list(database.query(f"SELECT DISTINCT {column} FROM {table}"))
        if any(chat_id in chat_ids for (chat_id,) in tracked):
            return True
    return False


def untrack(database: OwnDatabase, chat_ids: Collection[str]) -> None:
    """Deletes every row about the given chats from a code-tracking database."""
    ids_to_delete = set(chat_ids)
    for table, column in list(_chat_id_columns(database)):
        for (chat_id,) in list(database.query(f"SELECT DISTINCT {column} FROM {table}")):
            if chat_id in ids_to_delete:
                database.run(f"DELETE FROM {table} WHERE {column} = ?", chat_id)
