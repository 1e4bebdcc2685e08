"""Takes chats out of the database in which Cursor tracks the code that they wrote.

It holds summaries of chats and the text of files, and Cursor's own delete leaves them there.
"""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database, quoted
from cursorkit.sqlite.writing import OwnDatabase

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
