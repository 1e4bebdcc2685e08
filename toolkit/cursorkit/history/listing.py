"""Where each of some chats is listed and how many messages it has, as Cursor would find them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from cursorkit import jsontext
from cursorkit.errors import UnreadableError
from cursorkit.history import cli_chats, fallback, families, indexes, records, transcripts
from cursorkit.jsontext import BadJsonError, Json, as_dict, as_list, try_parse
from cursorkit.storage.database import ITEMS, KEY_VALUE_TABLES, Database, Rows
from cursorkit.storage.layout import DATABASE_NAME, Layout


class DataView(Protocol):
    """An installation's files and rows, as they are or as a plan would leave them."""

    def list_directory(self, path: Path) -> list[Path]: ...

    def size(self, path: Path) -> int: ...

    def rows(self, path: Path) -> Rows | None: ...

    def database(self, path: Path) -> Database | None:
        """A database that is only ever moved or copied whole."""


@dataclass
class Listing:
    """One chat, over all of its copies. Each count is that of the fullest copy."""

    workspaces: set[str] = field(default_factory=set)
    """The ids of the workspaces that some index lists it under."""
    repeats: int = 0
    """Entries past the first in one index."""
    messages: int = 0
    listed_messages: int = 0
    """How many of them its record or pages name, and so Cursor shows."""
    cli_folders: set[str] = field(default_factory=set)
    """The folders that the command-line agent finds it in."""
    cli_messages: int = 0
    transcript_bytes: int = 0


def workspace_id_of(layout: Layout, database: Path) -> str | None:
    is_workspace = database.parent.parent == layout.workspace_storage
    return database.parent.name if is_workspace and database.name == DATABASE_NAME else None


def indexes_in(layout: Layout, database: Path) -> list[indexes.Index]:
    """Those that Cursor reads from this database."""
    if database == layout.global_database:
        return [each for each in indexes.ALL if each.is_global]
    return [each for each in indexes.ALL if not each.is_global]


def counts_for_listing(table: str, key: str) -> bool:
    """Whether `read_listings` opens this row. Of message rows it only counts the keys."""
    is_list = key.startswith((families.RECORD, families.MESSAGE_PAGE))
    return is_list or indexes.is_index_row(table, key)


def chats_in(layout: Layout, rows: Rows) -> set[str]:
    """Every chat that a workspace's or a project's database lists or holds."""
    found = {chat_id for chat_id, _ in _shared_records(rows)}
    for each in indexes_in(layout, rows.path):
        found |= {entry.chat_id for entry in each.entries(rows, None)}
    for table in KEY_VALUE_TABLES:
        for prefix in (families.RECORD, families.MESSAGE):
            found.update(filter(None, map(families.chat_of, rows.keys(table, prefix))))
    return found


def chat_of_file(layout: Layout, path: Path) -> str | None:
    """The chat whose transcript or command-line store this file or directory is, or lies in."""
    return transcripts.owner_of(layout, path) or cli_chats.owner_of(layout, path)


def read_listings(
    layout: Layout, view: DataView, databases: Iterable[Path], chat_ids: Collection[str]
) -> dict[str, Listing]:
    listings: dict[str, Listing] = defaultdict(Listing)
    for path in databases:
        if rows := view.rows(path):
            is_global = path == layout.global_database
            wanted = chat_ids if is_global else chats_in(layout, rows).intersection(chat_ids)
            _read_indexes(layout, rows, wanted, listings)
            for chat_id in wanted:
                _read_messages(rows, chat_id, listings[chat_id])
    for directory in cli_chats.chat_directories(layout, view.list_directory, chat_ids):
        if view.list_directory(directory):
            listing = listings[directory.name]
            listing.cli_folders.add(directory.parent.name)
            with suppress(UnreadableError):  # it moves whole, readable or not
                store = view.database(directory / cli_chats.STORE)
                count = cli_chats.count_messages(store) if store else 0
                listing.cli_messages = max(listing.cli_messages, count)
    for each in transcripts.find_transcripts(layout, view.list_directory, chat_ids):
        listing = listings[each.chat_id]
        listing.transcript_bytes = max(listing.transcript_bytes, view.size(each.file))
    return listings


def _read_indexes(
    layout: Layout, rows: Rows, chat_ids: Collection[str], listings: dict[str, Listing]
) -> None:
    for each in indexes_in(layout, rows.path):
        seen: Counter[str] = Counter()
        for entry in each.entries(rows, workspace_id_of(layout, rows.path), chat_ids):
            listing = listings[entry.chat_id]
            listing.workspaces |= entry.workspaces
            listing.repeats = max(listing.repeats, seen[entry.chat_id])
            _count_held(listing, entry.header)
            seen[entry.chat_id] += 1
    for chat_id, record in _shared_records(rows):
        if chat_id in chat_ids:
            _count_held(listings[chat_id], record)


def _shared_records(rows: Rows) -> Iterator[tuple[str, Json]]:
    """Chats in the fallback layouts, many to a row."""
    for key in (families.WORKSPACE_LIST, families.CHAT_TABS):
        row = rows.get(ITEMS, key)
        value = try_parse(row and row.value)
        if isinstance(value, dict | list) and fallback.is_fallback(value):
            yield from ((found.id, found.value) for found in fallback.conversations_in(value))


def _count_held(listing: Listing, record: Json) -> None:
    count = len(records.held_messages(record))
    listing.messages = max(listing.messages, count)
    listing.listed_messages = max(listing.listed_messages, count)


def _read_messages(rows: Rows, chat_id: str, listing: Listing) -> None:
    for table in KEY_VALUE_TABLES:
        stored = rows.count(table, f"{families.MESSAGE}{chat_id}:")
        listing.messages = max(listing.messages, stored)
        row = rows.get(table, families.RECORD + chat_id)
        try:
            record = as_dict(row and jsontext.parse_members(row.data(), records.SUMMARY_MEMBERS))
        except BadJsonError:
            continue
        _count_held(listing, record)
        named = as_list(record.get(records.MESSAGE_LIST))
        if not named and record.get("headerLog") is not None:
            named = records.paged_headers(rows, table, chat_id, record)
        count = sum(isinstance(header, dict) for header in named)
        listing.listed_messages = max(listing.listed_messages, min(count, listing.messages))
