"""Reads where chats are listed and which parts they have, as Cursor would find them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from cursorkit.format import indexes, keys, stores
from cursorkit.format.indexes import pins, plans
from cursorkit.format.indexes.base import Index
from cursorkit.format.indexes.headers import is_blanked
from cursorkit.format.keys import DISK_KV, KEY_VALUE_TABLES
from cursorkit.format.messages import records
from cursorkit.format.messages.records import DRAFT_MEMBERS, drafts_of
from cursorkit.format.model import Format
from cursorkit.format.stores.editor import nested_records
from cursorkit.sources.layout import DATABASE_NAME, Layout
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Rows
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_dict

_RECORD_MEMBERS = (*records.SUMMARY_MEMBERS, *DRAFT_MEMBERS)


class DataView(Protocol):
    """Gives an installation's files and rows, as they are or as a plan would leave them."""

    def list_directory(self, path: Path) -> list[Path]:
        """Returns the entries of a directory."""

    def size(self, path: Path) -> int:
        """Returns a file's size in bytes, or 0 if there is no such file."""

    def rows(self, path: Path) -> Rows | None:
        """Returns a reader of the rows in the database at a path, or None if there is none."""

    def database(self, path: Path) -> Database | None:
        """Opens a small database that holds a single chat."""


@dataclass
class Listing:
    """Says where one chat is listed and what it has. Each count is that of its fullest copy."""

    workspaces: set[str] = field(default_factory=set)
    """The ids of the workspaces that some index lists it under."""
    tombstones: set[str] = field(default_factory=set)
    """The workspaces under which its entry is blank, as that of a deleted chat is."""
    repeats: int = 0
    """How many entries it has past the first in any one index."""
    messages: int = 0
    listed_messages: int = 0
    """How many stored messages its record or pages name, and so Cursor shows."""
    absent_messages: int = 0
    """How many more messages its record or pages name than are stored."""
    cli_folders: set[str] = field(default_factory=set)
    """The folders that the command-line agent finds it in."""
    held: Counter[int] = field(default_factory=Counter)
    """A hash of each message that sits in an entry. Two copies of those can both go on."""
    files: Counter[Format] = field(default_factory=Counter)
    """How much each store that keeps files has of it."""
    pins: set[str] = field(default_factory=set)
    """The ids of the workspaces that pin it, with "" for the global database."""
    plans: set[str] = field(default_factory=set)
    drafts: set[str] = field(default_factory=set)

    @property
    def is_present(self) -> bool:
        """Returns True if Cursor or its command-line agent could find the chat."""
        return bool(self.workspaces or self.listed_messages or self.cli_folders)


def workspace_id_of(layout: Layout, database: Path) -> str | None:
    """Returns the id of the workspace that a database belongs to, or None for any other."""
    is_workspace = database.parent.parent == layout.workspace_storage
    return database.parent.name if is_workspace and database.name == DATABASE_NAME else None


def indexes_in(layout: Layout, database: Path) -> list[Index]:
    """Returns the chat indexes that Cursor reads from a database."""
    return indexes.in_database(is_global=database == layout.global_database)


def counts_for_listing(table: str, key: str) -> bool:
    """Returns True if `read_listings` reads a row's value. It only counts message rows."""
    is_read = keys.family_of(key) in (keys.RECORD, keys.MESSAGE_PAGE, keys.DRAFT)
    return is_read or lists_chats(table, key)


def lists_chats(table: str, key: str) -> bool:
    """Returns True if a row is an index entry, the list of pins or the registry of plans."""
    return indexes.index_of_row(table, key) is not None or key in (pins.PINS, plans.REGISTRY)


def pinned_or_planned(rows: Rows) -> set[tuple[str, str]]:
    """Returns each chat's id with each plan that names it, and with "" if it is pinned."""
    found = {(chat_id, "") for chat_id in pins.pinned_chats(rows)}
    for plan in plans.registered_plans(rows):
        found.update((chat_id, plan.id) for chat_id in plan.chat_ids)
    return found


def chats_in(layout: Layout, rows: Rows) -> set[str]:
    """Returns the id of every chat that a workspace's or a project's database lists or holds."""
    found = {chat_id for chat_id, _ in _nested_records_in(rows)}
    for index in indexes_in(layout, rows.path):
        found |= {entry.chat_id for entry in index.entries(rows, None)}
    for table in KEY_VALUE_TABLES:
        for family in (keys.RECORD, keys.MESSAGE):
            found.update(filter(None, map(keys.chat_of, rows.keys(table, family.prefix))))
    return found


def read_listings(
    layout: Layout, view: DataView, databases: Iterable[Path], chat_ids: Collection[str]
) -> dict[str, Listing]:
    """Looks chats up in some databases and in the file stores, and returns each one's listing."""
    listings: dict[str, Listing] = defaultdict(Listing)
    for path in databases:
        if rows := view.rows(path):
            is_global = path == layout.global_database
            wanted = chat_ids if is_global else chats_in(layout, rows).intersection(chat_ids)
            _read_indexes(layout, rows, wanted, listings)
            for chat_id in wanted:
                _count_messages_and_drafts(rows, chat_id, listings[chat_id])
            for chat_id, plan_id in pinned_or_planned(rows):
                if chat_id in chat_ids and plan_id:
                    listings[chat_id].plans.add(plan_id)
                elif chat_id in chat_ids:
                    listings[chat_id].pins.add(workspace_id_of(layout, path) or "")
    for store in stores.file_stores():
        for copy in store.copies(layout, view.list_directory, chat_ids):
            listing = listings[copy.chat_id]
            amount = store.measure(copy.file, view.size, view.database)
            listing.files[copy.format] = max(listing.files[copy.format], amount)
            if store.follows_folder:
                listing.cli_folders.add(copy.folder.name)
    return listings


def _read_indexes(
    layout: Layout, rows: Rows, chat_ids: Collection[str], listings: dict[str, Listing]
) -> None:
    """Adds the entries in one database's indexes to the chats' listings."""
    for index in indexes_in(layout, rows.path):
        seen: Counter[str] = Counter()
        for entry in index.entries(rows, workspace_id_of(layout, rows.path), chat_ids):
            listing = listings[entry.chat_id]
            listing.workspaces |= entry.workspaces
            if is_blanked(entry.header):
                listing.tombstones |= entry.workspaces
            listing.repeats = max(listing.repeats, seen[entry.chat_id])
            listing.held |= Counter(
                map(records.message_hash, records.embedded_messages(entry.header))
            )
            _note_message_count(listing, listing.held.total())
            seen[entry.chat_id] += 1
    for chat_id, record in _nested_records_in(rows):
        if chat_id in chat_ids:
            _note_message_count(listings[chat_id], len(records.embedded_messages(record)))


def _nested_records_in(rows: Rows) -> Iterator[tuple[str, Json]]:
    """Yields the id and record of each chat that a workspace's lists hold in another layout."""
    for index in (indexes.WORKSPACE_LIST, indexes.CHAT_TABS):
        yield from nested_records(index.key, index.value(rows))


def _note_message_count(listing: Listing, count: int) -> None:
    """Raises a listing's message counts to `count`, if that is more."""
    listing.messages = max(listing.messages, count)
    listing.listed_messages = max(listing.listed_messages, count)


def _count_messages_and_drafts(rows: Rows, chat_id: str, listing: Listing) -> None:
    """Adds what one database has of a chat's messages and drafts to its listing."""
    for table in KEY_VALUE_TABLES:
        stored = rows.count(table, keys.MESSAGE.under(chat_id))
        listing.messages = max(listing.messages, stored)
        row = rows.get(table, keys.RECORD.key(chat_id))
        try:
            record = as_dict(row and jsontext.parse_members(row.data(), _RECORD_MEMBERS))
        except BadJsonError:
            record = {}
        listing.drafts |= drafts_of(rows if table == DISK_KV else None, chat_id, record)
        _note_message_count(listing, len(records.embedded_messages(record)))
        named = records.message_list(rows, table, chat_id, record)
        count = sum(isinstance(header, dict) for header in named)
        listing.listed_messages = max(listing.listed_messages, min(count, listing.messages))
        if count:
            listing.absent_messages = max(count - listing.messages, 0)
