"""The chat index, in each form that Cursor has given it. A new era is a class and a line here."""

import hashlib
from collections.abc import Collection, Iterator

from cursorkit.format import keys
from cursorkit.format.indexes.base import Entry, HeaderEdit, Index, RowWriter
from cursorkit.format.indexes.header_table import HeaderTable
from cursorkit.format.indexes.json_lists import ChatTabs, GlobalList, JsonList, WorkspaceList
from cursorkit.format.keys import ITEMS
from cursorkit.sqlite.rows import Rows
from cursorkit.text.jsontext import Json

# Newest first: where two disagree on a chat's workspace, the earlier one is right.
INDEXES: list[Index] = [
    HEADER_TABLE := HeaderTable(),
    GLOBAL_LIST := GlobalList(),
    WORKSPACE_LIST := WorkspaceList(),
    CHAT_TABS := ChatTabs(),
]


def in_database(*, is_global: bool) -> list[Index]:
    return [each for each in INDEXES if each.is_global is is_global]


def holding(table: str | None, key: str | None) -> Index | None:
    return next((each for each in INDEXES if each.holds(table or "", key or "")), None)


def active_index(database: Rows) -> Index | None:
    """The global index that the Cursor which last wrote this database reads. None before 3.0."""
    return next((each for each in in_database(is_global=True) if each.is_active(database)), None)


def global_entries(database: Rows, only: Collection[str] | None = None) -> Iterator[Entry]:
    """Of every global index. Any may be stale, so all count."""
    for each in in_database(is_global=True):
        yield from each.entries(database, only=only)


def rebind(editor: RowWriter, chat_ids: Collection[str], edit: HeaderEdit) -> set[str]:
    """In every global index. Returns the chats that have a damaged entry."""
    found = (each.rebind(editor, chat_ids, edit) for each in in_database(is_global=True))
    return set().union(*found)


def owner_of(table: str, key: str) -> str | None:
    """The chat that a row belongs to, by its key."""
    return keys.chat_of(key) or (index.chat_of(key) if (index := holding(table, key)) else None)


def headers_in(key: str, value: Json) -> list[tuple[str, dict[str, Json]]]:
    """Returns the id and header of each chat in the value of a row that is a list of chats."""
    lists = (index for index in INDEXES if isinstance(index, JsonList) and index.key == key)
    return [pair for index in lists for pair in index.headers_in(value)]


def lists_digest(database: Rows) -> str:
    """Changes when any chat list of a workspace's database does."""
    lists = (each for each in in_database(is_global=False) if isinstance(each, JsonList))
    rows = (database.get(ITEMS, each.key) for each in lists)
    return hashlib.sha256(b"\0".join((row and row.value) or b"" for row in rows)).hexdigest()[:32]
