"""Lists the forms that Cursor's chat index has had, and works on all of them at once.

An index says which workspace each chat belongs to. To support a new form, write a subclass of
`Index` and add it to `INDEXES`.
"""

import hashlib
from collections.abc import Collection, Iterator

from cursorkit.format import keys
from cursorkit.format.indexes.base import Entry, HeaderEdit, Index, RowWriter
from cursorkit.format.indexes.header_table import HeaderTable
from cursorkit.format.indexes.json_lists import ChatTabs, GlobalList, JsonList, WorkspaceList
from cursorkit.format.keys import ITEMS
from cursorkit.sqlite.rows import Rows
from cursorkit.text.jsontext import Json

# Newest first: where two disagree on a chat's workspace, the one listed first is right.
INDEXES: list[Index] = [
    HEADER_TABLE := HeaderTable(),
    GLOBAL_LIST := GlobalList(),
    WORKSPACE_LIST := WorkspaceList(),
    CHAT_TABS := ChatTabs(),
]


def in_database(*, is_global: bool) -> list[Index]:
    """Returns the indexes that live in the global database, or else in a workspace's database."""
    return [index for index in INDEXES if index.is_global is is_global]


def index_of_row(table: str | None, key: str | None) -> Index | None:
    """Returns the index that a row is part of, or None."""
    if table == keys.DISK_KV:  # it has nearly all rows, and no index
        return None
    return next((index for index in INDEXES if index.holds(table or "", key or "")), None)


def active_index(database: Rows) -> Index | None:
    """Returns the global index read by the Cursor that last wrote a database. None before 3.0."""
    return next((index for index in in_database(is_global=True) if index.is_active(database)), None)


def global_entries(database: Rows, only: Collection[str] | None = None) -> Iterator[Entry]:
    """Yields the entries of every global index. Any one index may be stale, so all are read."""
    for index in in_database(is_global=True):
        yield from index.entries(database, only=only)


def rebind(editor: RowWriter, chat_ids: Collection[str], edit: HeaderEdit) -> set[str]:
    """Edits the chats' entries in every global index. Returns the chats with a damaged entry."""
    damaged: set[str] = set()
    for index in in_database(is_global=True):
        damaged |= index.rebind(editor, chat_ids, edit)
    return damaged


def owner_of(table: str, key: str) -> str | None:
    """Returns the id of the chat that a chat row or index row belongs to, judging by its key."""
    if chat_id := keys.chat_of(key):
        return chat_id
    index = index_of_row(table, key)
    return index.chat_of(key) if index else None


def headers_in(key: str, value: Json) -> list[tuple[str, dict[str, Json]]]:
    """Returns the id and header of each chat in the value of a row that is a list of chats."""
    lists = (index for index in INDEXES if isinstance(index, JsonList) and index.key == key)
    return [pair for index in lists for pair in index.headers_in(value)]


def lists_digest(database: Rows) -> str:
    """Returns a hash that changes whenever any chat list in a workspace's database changes."""
    values = []
    for index in in_database(is_global=False):
        if isinstance(index, JsonList):
            row = database.get(ITEMS, index.key)
            values.append(row.value if row and row.value else b"")
    return hashlib.sha256(b"\0".join(values)).hexdigest()[:32]
