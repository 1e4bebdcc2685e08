"""Finds and reads the chats in the editor's databases: global, per workspace and per project.

A chat has a record, which is the row that describes it, and usually an entry in an index of chats.
Its messages are either inside the record, or in rows of their own that the record lists.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cursorkit.errors import DataNotFoundError, UnreadableError
from cursorkit.format import indexes, keys
from cursorkit.format.configuration.secret_members import printable_key
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.indexes.editor_state import VIEW_PANE
from cursorkit.format.indexes.headers import (
    describe,
    holds_messages,
    is_blanked,
    recency,
    workspace_of,
)
from cursorkit.format.indexes.json_lists import pointed_chats, was_upgraded
from cursorkit.format.indexes.workspaces import read_workspace
from cursorkit.format.keys import DISK_KV, HEADERS, ITEMS, KEY_VALUE_TABLES, Family
from cursorkit.format.messages import records
from cursorkit.format.messages.parsing import kind_name, stated_folders
from cursorkit.format.messages.records import read_value
from cursorkit.format.messages.times import TIME_MEMBERS, first_time
from cursorkit.format.messages.totals import MessageTotals
from cursorkit.format.model import (
    Attribution,
    Conversation,
    Format,
    OpenDatabase,
    Source,
    State,
    StoredMessage,
    Workspace,
    WorkspaceLink,
)
from cursorkit.format.stores import fallback
from cursorkit.format.stores.base import DatabaseFile, Discovery, Role, Store, take_census
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.paths.location import parse_stored
from cursorkit.reporting import Topic, Warnings
from cursorkit.sources.archive import OWN_TABLES
from cursorkit.sources.layout import PROJECT_STORE, DataKind
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import is_worth_sharing, map_many
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import may_exist
from cursorkit.text import wording
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    as_list,
    as_text,
    dig,
    dumps,
    parse_members,
    to_bytes,
    try_parse,
)

SKIPPED_MESSAGE = StoredMessage(None, None, Source(Path()))
"""Stands in for a message whose row the caller did not ask for, so that positions stay right."""

_FIRST_MESSAGE_COUNT = 3
"""How many of a chat's first messages are searched for a title or a folder that it lacks."""
_LAST_MESSAGE_COUNT = 2
"""How many of a chat's last messages are searched for the time of its last activity."""
_BULKY_MEMBERS = (records.MESSAGE_LIST, records.STATE_MEMBER)
_TOP_LEVEL_TIME_MEMBERS = tuple(name.partition(".")[0] for name in TIME_MEMBERS)
_ATTRIBUTION_BY_ROLE = {
    Role.WORKSPACE: Attribution.WORKSPACE_DATABASE,
    Role.PROJECT: Attribution.PROJECT_STORE,
}
_ON_DAMAGED_PAGE = "a part of its record is on a damaged page"
_CHAT_VIEW_PREFIX = "workbench.panel.aichat.view."


class RecordSummary(NamedTuple):
    """Holds what the catalog needs from a chat's record, without the record's bulky members."""

    key: str
    header: dict[str, Json]
    """The record without its message list and its agent state."""
    format: Format
    listed_count: int
    """The number of entries in the record's message list."""
    listed_prompt_count: int | None
    """The number of prompts in the message list. None if the record has no list."""
    last_message_ids: list[str]
    inline_count: int
    """The number of messages that are stored inside the record."""
    has_state: bool
    has_container: bool
    """True if the record has any of the members that list or hold messages, even an empty one."""
    problem: str | None


def parse_record(row: Row) -> Json:
    """Parses a chat's record: only its `SUMMARY_MEMBERS` if it is in one of Cursor's own formats.

    Any other record is parsed whole. Raises `BadJsonError` unless it is a JSON object or array.
    """
    record = parse_members(row.data(), records.SUMMARY_MEMBERS)
    if not isinstance(record, dict | list):
        raise BadJsonError("not a JSON object or array")
    return record if records.has_confirmed_format(record) else row.json()


def is_fallback_record(record: Json) -> bool:
    """Returns True if a record is in a fallback layout, and not in one of Cursor's own formats."""
    return not records.has_confirmed_format(record) and fallback.is_fallback(record)


def summarise_record(database: Database, table: str, key: str, record: Json) -> RecordSummary:
    """Returns the format, message counts and any damage of a chat's parsed record."""
    inline_count = (
        len(records.embedded_messages(record)) if records.has_confirmed_format(record) else 0
    )
    chat_id = key.removeprefix(keys.RECORD.prefix)
    entries = records.message_list(database, table, chat_id, record)
    listed_count = len(entries)
    chat_format = Format.MESSAGE_ROWS
    problem = None
    if misshapen := records.misshapen_member(record):
        problem = f"its '{misshapen}' has a shape that cursorkit does not know"
    if record.get("headerLog") is not None and not as_list(record.get(records.MESSAGE_LIST)):
        chat_format = Format.PAGED
        lost_pages = [str(entry) for entry in entries if type(entry) is records.LostPage]
        listed_count -= len(lost_pages)
        if lost_pages:
            problem = lost_pages[0]
        if not entries and dig(record, "headerLog", "count"):
            problem = "the pages of its message list are absent"
    has_inline_layout = records.MESSAGE_LIST not in record and "conversation" in record
    if not listed_count and (inline_count or has_inline_layout):
        chat_format = Format.INLINE
    last_ids = map(records.message_id, entries[-_LAST_MESSAGE_COUNT:])
    return RecordSummary(
        key=key,
        header={name: value for name, value in record.items() if name not in _BULKY_MEMBERS},
        format=chat_format,
        listed_count=listed_count,
        listed_prompt_count=records.count_prompts(entries) if entries else None,
        last_message_ids=list(filter(None, last_ids)),
        inline_count=inline_count,
        has_state=len(as_text(record.get(records.STATE_MEMBER)) or "") > 1,
        has_container=any(name in record for name in records.CONTAINERS),
        problem=problem,
    )


def stored_records(
    database: Database, table: str, prefix: str, count: int
) -> Iterator[Row | RecordSummary]:
    """Yields the chat records whose keys start with `prefix`, in key order.

    If there are very many, helper processes summarise most of them, and those come as summaries.
    """
    if not is_worth_sharing(database, count):
        yield from database.rows(table, prefix)
        return
    record_keys = list(database.keys(table, prefix))
    summaries = map_many(database, partial(_try_summarise_record, table), record_keys)
    for key, summary in zip(record_keys, summaries, strict=True):
        if summary:
            yield summary
        elif row := database.get(table, key):
            yield row


def _try_summarise_record(table: str, database: Database, key: str) -> RecordSummary | None:
    """Reads and summarises one chat record, or returns None if the caller has to read it itself.

    That is so for a record that holds its messages, is in a fallback layout or needs a warning.
    """
    with suppress(BadJsonError, UnreadableError):
        row = database.get(table, key)
        if row is None:
            return None
        record = parse_record(row)
        if records.has_confirmed_format(record) and not records.embedded_messages(record):
            return summarise_record(database, table, key, record)
    return None


def measure_database(discovery: Discovery, file: DatabaseFile) -> None:
    """Counts the rows and bytes of a database's tables into `file`, and warns about large rows.

    This takes a full pass over the tables.
    """
    database = discovery.open(file.path)
    for table in database.tables:
        if table.startswith(OWN_TABLES):
            continue
        if not (table in KEY_VALUE_TABLES and database.has(table)):
            file.other_tables[table] = database.measure(table)
            continue
        file.censuses[table] = take_census(database, table, discovery.progress)
        for key, size in file.censuses[table].large_rows.items():
            verdict = "past the size limit, so it is skipped" if size > MAX_VALUE_BYTES else "large"
            source = Source(file.path, table, printable_key(key))
            discovery.warnings.add(f"{source} is {verdict}: {size / 1e6:,.0f} MB.")


def count_rows(discovery: Discovery, rows: Source) -> int:
    """Counts a chat's message rows. `rows` names their table and the prefix of their keys."""
    return discovery.open(rows.file).count(rows.table or DISK_KV, rows.key or "")


class _ChatCollector:
    """Merges the index entries, records and message rows of one editor database into chats."""

    def __init__(self, discovery: Discovery, file: DatabaseFile) -> None:
        self._discovery = discovery
        self._file = file
        self._warnings = discovery.warnings

    def add_index_entry(self, index: Index, entry: Entry, *, is_global: bool) -> None:
        """Adds the chat that an index entry names, with its workspace and any messages in it."""
        chat_id, header, workspace_id, source, _ = entry
        is_project = self._file.role is Role.PROJECT
        attribution = Attribution.PROJECT_STORE if is_project else index.attribution
        chat = self._discovery.add_chat(chat_id, source)
        link = WorkspaceLink(
            attribution, workspace_id, source, recency(header), is_entry=not is_project
        )
        chat.links.append(link)
        describe(chat, header, source)
        if is_global:
            self._add_workspace(workspace_of(header))
            if is_blanked(header):
                chat.is_tombstone = True
        elif holds_messages(header):
            inline_messages = records.embedded_messages(header)
            if self._adopt_record(chat, source, index.format, len(inline_messages)):
                chat.bytes += len(to_bytes(dumps(header)))
                self._describe_from_messages(chat, source, inline_messages)

    def add_summary(self, chat: Conversation, source: Source, summary: RecordSummary) -> None:
        """Takes a chat's format and counts from a summarised record, unless it has a better one."""
        has_list = summary.listed_count > 0
        if not self._adopt_record(chat, source, summary.format, summary.inline_count, has_list):
            return
        chat.listed_messages = summary.listed_count
        chat.problem = summary.problem
        inline_messages = records.embedded_messages(summary.header)
        self._describe_from_messages(chat, source, inline_messages, summary.listed_prompt_count)
        self._discovery.last_message_ids[chat.id] = summary.last_message_ids
        if summary.has_state:
            self._discovery.chats_with_state.add(chat.id)
        if records.has_unknown_version(summary.header):
            self._report_unknown_version(chat, summary)
        elif not summary.has_container:
            self._warnings.add(f"Chat {chat.id} in {source} has no message list.", chat.id)

    def add_unreadable_record(self, source: Source, problem: str | None) -> None:
        """Adds a chat whose record is damaged or, if `problem` is None, NULL and so deleted."""
        chat_id = (source.key or "").removeprefix(keys.RECORD.prefix)
        chat = self._discovery.add_chat(chat_id, source)
        if chat.record is None:
            chat.record = source
            chat.problem = problem
            chat.state = State.DAMAGED if problem else State.DELETED
        self._link_to_database_workspace(chat, source)
        if problem:
            self._warnings.add(f"Chat {chat.id} is damaged: {problem} ({source}).", chat.id)

    def add_fallback_chats(self, source: Source, value: Json, key_id: str | None) -> None:
        """Adds each chat that a row holds in a fallback layout, and warns about what is missing."""
        for nested in fallback.conversations_in(value, key_id):
            chat = self.add_chat_from_record(nested.id, source, nested.value)
            messages = nested.messages or []
            if self._adopt_record(chat, source, Format.FALLBACK, len(messages)):
                self._describe_from_messages(chat, source, messages)
            if not nested.has_own_id:
                self._warnings.add(f"A chat in {source} has no id; it is called {nested.id}.")
            if nested.messages is None:
                self._warnings.add(f"Chat {nested.id} in {source} has no message list.")
        if fallback.has_skipped_items(value):
            self._warnings.add(f"Skipped items of {source} that are not JSON objects.")

    def add_message_rows(self, chat_id: str, source: Source) -> None:
        """Records that a table has a chat's message rows, unless a copy as full is known."""
        chat = self._discovery.conversations.get(chat_id)
        if chat is None or chat.record is None or chat.record.file != self._file.path:
            chat = self._discovery.add_chat(chat_id, source)
            self._link_to_database_workspace(chat, source)
        # The rows are counted now only if there is another copy to compare them with.
        # Otherwise 1 stands for "some", and they are counted when the number is needed.
        known_count = self._count_messages(chat)
        count = count_rows(self._discovery, source) if known_count else 1
        if count > known_count or (chat.listed_messages and not chat.row_store):
            chat.messages = count
            chat.row_store = source
            if not known_count:
                self._discovery.uncounted[chat_id] = source
            if chat.format not in (Format.PAGED, Format.INLINE):
                chat.format = Format.MESSAGE_ROWS

    def add_open_tabs(self, chat_ids: list[str], source: Source) -> None:
        """Records the chats that this workspace shows, which is weak evidence that it owns them."""
        if self._file.workspace_id:
            link = WorkspaceLink(Attribution.OPEN_TAB, self._file.workspace_id, source)
            self._discovery.open_tabs += [(chat_id, link) for chat_id in chat_ids]

    def add_chat_from_record(self, chat_id: str, source: Source, record: Json) -> Conversation:
        """Adds and returns a chat, with the title, times and workspace that its record states."""
        chat = self._discovery.add_chat(chat_id, source)
        self._link_to_database_workspace(chat, source)
        describe(chat, record, source)
        if workspace := workspace_of(record):
            self._add_workspace(workspace)
            chat.links.append(WorkspaceLink(Attribution.RECORD, workspace.id, source))
        return chat

    def _adopt_record(
        self,
        chat: Conversation,
        source: Source,
        chat_format: Format,
        inline_count: int,
        has_list: bool = False,
    ) -> bool:
        """Makes `source` the chat's record and returns True, unless the chat has a better record.

        The first readable record wins, unless it is empty and a later one is not.
        """
        has_messages = inline_count > 0 or has_list
        if chat.record is not None:
            is_current_readable = chat.state is State.EMPTY
            if is_current_readable and (chat.messages or chat.listed_messages):
                return False
            if not has_messages:
                return False
        chat.record = source
        chat.state = State.EMPTY
        chat.problem = None
        # An empty record does not override the format of message rows that were found earlier.
        if has_messages or not chat.messages:
            chat.format = chat_format
        chat.has_nested_record = chat_format is Format.FALLBACK
        if inline_count:
            chat.messages = max(inline_count, self._count_messages(chat))
        return True

    def _count_messages(self, chat: Conversation) -> int:
        """Returns a chat's number of messages, first counting its rows if that was put off."""
        if source := self._discovery.uncounted.pop(chat.id, None):
            chat.messages = count_rows(self._discovery, source)
        return chat.messages

    def _describe_from_messages(
        self,
        chat: Conversation,
        source: Source,
        inline_messages: list[Json],
        listed_prompt_count: int | None = None,
    ) -> None:
        """Sets a chat's prompt count, last activity and missing title from its inline messages.

        If the chat has a message list, that list's prompt count is used, and the title is left.
        """
        if listed_prompt_count is None:
            chat.prompts = records.count_prompts(inline_messages)
        else:
            chat.prompts = listed_prompt_count
        for message in inline_messages:
            chat.note_activity(first_time(message, TIME_MEMBERS)[0])
        if not chat.title and listed_prompt_count is None:
            first_values = inline_messages[:_FIRST_MESSAGE_COUNT]
            first_messages = (StoredMessage(None, value, source) for value in first_values)
            MessageTotals().add(first_messages).describe(chat)

    def _report_unknown_version(self, chat: Conversation, summary: RecordSummary) -> None:
        """Warns of an unknown record version, and notes a problem if the chat can't be empty."""
        stored_version = summary.header["_v"]
        version = dumps(stored_version)[:20]
        self._discovery.unknown[f"chat record version {kind_name(stored_version)}"].append(chat.id)
        self._warnings.add(
            f"Some chat records have version {version}, which cursorkit does not know. "
            "They are read by their shape."
        )
        # Cursor names a chat after its first message, so a named chat is not an empty draft.
        if chat.title or not summary.has_container:
            chat.problem = f"no message was found in a record of unknown version {version}"

    def _link_to_database_workspace(self, chat: Conversation, source: Source) -> None:
        """Links a chat to the workspace that this database belongs to, if it belongs to one."""
        if attribution := _ATTRIBUTION_BY_ROLE.get(self._file.role):
            chat.links.append(WorkspaceLink(attribution, self._file.workspace_id, source))

    def _add_workspace(self, workspace: Workspace | None) -> None:
        """Adds a workspace that a header or record describes, or fills in its missing location."""
        if not workspace:
            return
        known = self._discovery.workspaces.setdefault(workspace.id, workspace)
        if known.location is None and workspace.location:
            known.location = workspace.location
            known.is_file = workspace.is_file


def scan_databases(discovery: Discovery) -> None:
    """Reads the workspaces, then the chats in the global, workspace and project databases."""
    layout = discovery.layout
    for directory in layout.workspace_directories(discovery.warnings):
        discovery.workspaces[directory.name] = read_workspace(layout, directory, discovery.warnings)
    workspaces_on_disk = list(discovery.workspaces.values())
    if layout.global_database and may_exist(layout.global_database):
        _scan_database(discovery, DatabaseFile(layout.global_database, Role.GLOBAL))
    for done, workspace in enumerate(workspaces_on_disk, 1):
        if workspace.database:
            file = DatabaseFile(workspace.database, Role.WORKSPACE, workspace.id)
            _scan_database(discovery, file)
        discovery.progress("Reading workspaces", done, len(workspaces_on_disk))
    scanned_paths = set()
    for workspace, location in discovery.located_workspaces:
        path = layout.project_stores.get(workspace.id)
        if layout.kind is DataKind.PROFILE and not workspace.is_file:
            folder = discovery.folders.inside_data(location)
            path = folder / PROJECT_STORE if folder and may_exist(folder / ".cursor") else None
        if path and may_exist(path) and path not in scanned_paths:
            scanned_paths.add(path)
            _scan_database(discovery, DatabaseFile(path, Role.PROJECT, workspace.id))


def _scan_database(discovery: Discovery, file: DatabaseFile) -> None:
    """Adds one editor database and its chats to `discovery`, and records any error in reading."""
    discovery.databases.append(file)
    try:
        database = discovery.open(file.path)
        if not any(map(database.has, (*KEY_VALUE_TABLES, HEADERS))):
            _report_missing_tables(discovery, file, database)
        _DatabaseScan(discovery, file, database).run()
    except UnreadableError as error:
        discovery.mark_unreadable(file, error)


def _report_missing_tables(discovery: Discovery, file: DatabaseFile, database: Database) -> None:
    """Warns that a database has none of Cursor's chat tables.

    Raises instead if it is a global database of zero length, or the only data that was given.
    """
    if file.role is Role.GLOBAL and not database.scalar("PRAGMA page_count"):
        raise UnreadableError(
            f"{file.path} has zero length. `cursorkit doctor` looks for a backup of it."
        )
    cause = f"{file.path} has none of the tables that Cursor keeps chats in."
    if discovery.layout.lone_database:
        raise DataNotFoundError(f"{cause} Give --data a state.vscdb, or a home directory.")
    discovery.warnings.add(cause)


class _DatabaseScan:
    """Walks one editor database's indexes, records and message keys, even past damaged pages."""

    def __init__(self, discovery: Discovery, file: DatabaseFile, database: Database) -> None:
        self._discovery = discovery
        self._file = file
        self._database = database
        self._warnings = discovery.warnings
        self._collector = _ChatCollector(discovery, file)
        self._deferred_error: UnreadableError | None = None

    def run(self) -> None:
        """Adds all of the database's chats to the discovery.

        A damaged page loses only the chats on that page, and its error is raised at the end.
        """
        self._file.free_bytes = self._database.free_bytes()
        if self._file.role is Role.GLOBAL:
            with self._deferring_errors():
                self._add_indexes(is_global=True)
                self._discovery.active_index = indexes.active_index(self._database)
        for table in (DISK_KV, ITEMS):
            self._add_records(table)
            self._add_message_rows(table)
        for family in (keys.STATE, keys.STATE_POINTER):
            chat_ids = keys.owners(self._database, DISK_KV, family, self._discovery.id_prefix)
            self._discovery.chats_with_state.update(chat_ids)
        self._add_workspace_lists()
        self._add_view_panes()
        self._add_indexes(is_global=False)
        if self._deferred_error:
            raise self._deferred_error

    @contextmanager
    def _deferring_errors(self) -> Iterator[None]:
        """Catches an `UnreadableError` and saves it for `run` to raise at the end of the scan."""
        try:
            yield
        except UnreadableError as error:
            self._deferred_error = error

    def _add_indexes(self, *, is_global: bool) -> None:
        """Adds the chats that the global indexes list, or those that the workspace indexes list."""
        for index in indexes.in_database(is_global=is_global):
            if not self._discovery.id_prefix:
                index.note_skipped(self._database, self._warnings)
            for entry in self._wanted_entries(index):
                self._collector.add_index_entry(index, entry, is_global=is_global)

    def _wanted_entries(self, index: Index) -> Iterator[Entry]:
        """Yields an index's entries for the chats whose ids start with `Discovery.id_prefix`."""
        id_prefix = self._discovery.id_prefix
        wanted_ids = index.chats_beginning(self._database, id_prefix) if id_prefix else None
        entries = index.entries(self._database, self._file.workspace_id, wanted_ids)
        return (entry for entry in entries if entry.chat_id.startswith(id_prefix))

    def _add_records(self, table: str) -> None:
        """Adds the chat of each record in a table, and warns once about the deleted chats."""
        prefix = keys.RECORD.key(self._discovery.id_prefix)
        total = len(self._discovery.conversations) or 1  # a guess, in case the key index is damaged
        with self._deferring_errors():
            total = self._database.count_keys(table, prefix) if self._database.has(table) else 0
        if not total:
            return
        deleted_keys = []
        for done, row in enumerate(self._readable_records(table, prefix, total), 1):
            if isinstance(row, Row) and row.is_null:
                deleted_keys.append(row.key)
            source = Source(self._file.path, table, row.key)
            try:
                self._add_record(source, row)
            except UnreadableError as error:  # a row of the record's message list is unreadable
                self._deferred_error = error
                self._collector.add_unreadable_record(source, _ON_DAMAGED_PAGE)
            self._discovery.progress("Reading chats", done, total)
        if deleted_keys:  # deleted chats are normal and many, so they share one warning
            self._warnings.add(
                f"{wording.count(len(deleted_keys), 'deleted chat')} left a NULL record in "
                f"{self._file.path}: {wording.first_few(deleted_keys)}. "
                "`cursorkit chats --state deleted` lists them.",
                Topic.DELETED_CHATS,
            )

    def _readable_records(
        self, table: str, prefix: str, count: int
    ) -> Iterator[Row | RecordSummary]:
        """Yields every chat record in a table that can be read.

        Once the scan meets a damaged page, the remaining records are looked up one by one: those
        of the chats found so far, and those that SQLite's index of keys names.
        """
        yielded_keys = set()
        try:
            for stored in stored_records(self._database, table, prefix, count):
                yielded_keys.add(stored.key)
                yield stored
        except UnreadableError as error:
            self._deferred_error = error
            known_keys = set(map(keys.RECORD.key, self._discovery.conversations))
            with self._deferring_errors():
                known_keys.update(self._database.keys(table, prefix))
            for key in sorted(known_keys - yielded_keys):
                try:
                    if row := self._database.get(table, key):
                        yield row
                except UnreadableError:
                    source = Source(self._file.path, table, key)
                    self._collector.add_unreadable_record(source, _ON_DAMAGED_PAGE)

    def _may_have_rows(self, table: str, prefix: str) -> bool:
        """Returns True if a row under a key prefix is not NULL, or if the rows can't be read."""
        try:
            return any(size is not None for _, size in self._database.sizes(table, prefix))
        except UnreadableError as error:
            self._deferred_error = error
            return True

    def _add_message_rows(self, table: str) -> None:
        """Adds each chat that has message rows in a table, whether or not it has a record."""
        # Each of these is a chat's id with the colon that follows it in a message's key.
        try:
            id_segments = keys.owners(
                self._database, table, keys.MESSAGE, self._discovery.id_prefix
            )
        except UnreadableError as error:  # SQLite's index of keys is damaged
            self._deferred_error = error
            id_segments = [
                f"{chat.id}:"
                for chat in self._discovery.conversations.values()
                if chat.listed_messages and not chat.row_store
            ]
        for id_segment in id_segments:
            key = keys.MESSAGE.key(id_segment)
            source = Source(self._file.path, table, key)
            if not id_segment.endswith(":"):  # the key has one id, where Cursor writes two
                value = read_value(self._database.get(table, key), source, self._warnings)
                if value is None:
                    continue
                if not fallback.is_fallback(value):
                    value = {"messages": [value]}
                self._collector.add_fallback_chats(source, value, id_segment)
            elif self._may_have_rows(table, key):
                self._collector.add_message_rows(id_segment.removesuffix(":"), source)

    def _add_record(self, source: Source, row: Row | RecordSummary) -> None:
        """Adds the chat, or the fallback chats, in one record that is raw or already summarised."""
        chat_id = row.key.removeprefix(keys.RECORD.prefix)
        if isinstance(row, RecordSummary):
            chat = self._collector.add_chat_from_record(chat_id, source, row.header)
            self._collector.add_summary(chat, source, row)
            return
        try:
            record = parse_record(row)
        except BadJsonError as error:
            self._collector.add_unreadable_record(source, None if row.is_null else str(error))
            return
        if is_fallback_record(record):
            self._collector.add_fallback_chats(source, record, chat_id)
            return
        chat = self._collector.add_chat_from_record(chat_id, source, record)
        summary = summarise_record(self._database, source.table or DISK_KV, row.key, record)
        self._collector.add_summary(chat, source, summary)

    def _add_workspace_lists(self) -> None:
        """Adds the open tabs and any fallback chats in a workspace's lists of chats and of tabs.

        Also records on the workspace which chats it shows, and whether Cursor 3 removed its list.
        """
        workspace = self._discovery.workspaces.get(self._file.workspace_id or "")
        for index in (indexes.WORKSPACE_LIST, indexes.CHAT_TABS):
            source = Source(self._file.path, ITEMS, index.key)
            value = index.value(self._database)
            if fallback.is_fallback(value):
                self._collector.add_fallback_chats(source, value, None)
            if index is indexes.WORKSPACE_LIST and workspace and self._file.role is Role.WORKSPACE:
                workspace.has_lost_chat_list = was_upgraded(value)
                workspace.tab_chat_ids = pointed_chats(value)
            self._collector.add_open_tabs(pointed_chats(value), source)

    def _add_view_panes(self) -> None:
        """Records the chats that the workspace's view panes show as open tabs."""
        for row in self._database.rows(ITEMS, VIEW_PANE):
            if row.key.endswith(".hidden"):
                continue
            source = Source(self._file.path, ITEMS, row.key)
            views = as_dict(read_value(row, source, self._warnings))
            chat_ids = [
                name.removeprefix(_CHAT_VIEW_PREFIX)
                for name in views
                if name.startswith(_CHAT_VIEW_PREFIX)
            ]
            self._collector.add_open_tabs(chat_ids, source)


class EditorDatabases(Store):
    """Finds the chats in the editor's databases, and reads their records, messages and rows."""

    def find(self, discovery: Discovery) -> None:
        """Adds the chats in all of the editor's databases, completed from their messages."""
        scan_databases(discovery)
        # A readable chat keeps the state EMPTY until all the stores have been searched.
        chats = [
            chat
            for chat in discovery.conversations.values()
            if chat.messages and chat.state is State.EMPTY
        ]
        _update_last_activity(chats, discovery)
        for chat in chats:
            # Any damage is reported later, to whoever reads that part of the database.
            with suppress(UnreadableError):
                self._describe_from_first_messages(chat, discovery)

    def _describe_from_first_messages(self, chat: Conversation, discovery: Discovery) -> None:
        """Takes a title or a folder that a chat's record lacks from the chat's first messages."""
        has_workspace = any(link.workspace_id for link in chat.links)
        if chat.title and has_workspace:
            return
        if not (chat.row_store or _is_inline_in_own_row(chat)):
            return
        first_messages = list(islice(self.messages(chat, discovery.open), _FIRST_MESSAGE_COUNT))
        MessageTotals().add(first_messages).describe(chat)
        if has_workspace:
            return
        for message in first_messages:
            folders = stated_folders(message.value)
            if len(folders) == 1:
                location = parse_stored(folders[0], discovery.folders.platform)
                link = WorkspaceLink(
                    Attribution.MESSAGE_FOLDER, None, message.source, location=location
                )
                chat.links.append(link)
                break

    def messages(self, chat: Conversation, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        """Yields the messages of one editor chat, after parsing its record.

        To read many chats, use `ChatStore`, which parses a row that they share only once.
        """
        record = as_dict(self.records(chat, open_database).get(chat.id))
        return self.read(chat, record, open_database)

    def records(self, chat: Conversation, open_database: OpenDatabase) -> dict[str, Json]:
        """Parses the row that holds a chat's record, and returns every record in it, by chat id."""
        source = chat.record
        if source is None or source.table is None or source.key is None:
            return {}
        row = open_database(source.file).get(source.table, source.key)
        value = try_parse(row and row.value)
        if not isinstance(value, dict | list):
            return {}
        if keys.MESSAGE.has(source.key) and not fallback.is_fallback(value):
            return {chat.id: {"messages": [value]}}
        if keys.RECORD.has(source.key) and not chat.has_nested_record:
            return {chat.id: as_dict(value)}
        # The order is reversed so that the first of two chats with the same id wins.
        return dict(reversed(chats_in_row(source.key, value)))

    def message_list(
        self, chat: Conversation, record: Json, open_database: OpenDatabase
    ) -> list[Json]:
        """Returns a chat's ordered message list, from its record or from the list's own rows."""
        source = chat.record
        if source is None or source.table is None:
            return []
        return records.message_list(open_database(source.file), source.table, chat.id, record)

    def read(
        self,
        chat: Conversation,
        record: Json,
        open_database: OpenDatabase,
        only_rows: Container[str] | None = None,
        warnings: Warnings | None = None,
    ) -> Iterator[StoredMessage]:
        """Yields a chat's listed messages in order, then the message rows that no list names.

        A listed message that is missing yields a gap. If `warnings` is given, so does one on a
        damaged page. If `only_rows` is given, the row of any other id yields `SKIPPED_MESSAGE`.
        """
        source = chat.record or chat.row_store
        if source is None:
            return
        entries = self.message_list(chat, record, open_database)
        inline_messages = records.embedded_messages(record)
        rows = MessageRows.of(chat, open_database)
        inline_by_id = {records.message_id(message): message for message in inline_messages}
        for entry in entries:
            message_id = records.message_id(entry)
            if message_id is None:
                is_lost_page = isinstance(entry, records.LostPage)
                cause = entry if is_lost_page else "a list entry names no message"
                yield StoredMessage(None, BadJsonError(cause), source)
            elif message_id in inline_by_id and not rows.get(message_id):
                yield StoredMessage(message_id, inline_by_id[message_id], source)
            elif only_rows is not None and message_id not in only_rows:
                yield SKIPPED_MESSAGE
            elif warnings is None:
                yield rows.read(message_id)
            else:
                yield rows.read_or_gap(message_id, warnings)
        if not entries:
            for value in inline_messages:
                yield StoredMessage(None, value, source)
        unlisted_ids, _ = rows.unlisted(map(records.message_id, entries or inline_messages))
        for message_id in unlisted_ids:
            if only_rows is None or message_id in only_rows:
                yield rows.read(message_id)._replace(listed=False)
            else:
                yield SKIPPED_MESSAGE

    def parts(
        self,
        chat: Conversation,
        open_database: OpenDatabase,
        only: Sequence[Family] | None = None,
        also: Iterable[tuple[Path, str]] = (),
    ) -> Iterator[tuple[Source, Family, Row]]:
        """Yields the source, key family and row of each of a chat's rows.

        It looks in the tables of the chat's record and messages, and in the tables in `also`.
        `only` limits it to some key families.
        """
        for file, table in dict.fromkeys([*tables_of(chat), *also]):
            for family, row in keys.chat_rows(open_database(file), table, chat.id, only):
                yield Source(file, table, row.key), family, row


def nested_records(key: str, value: Json) -> list[tuple[str, dict[str, Json]]]:
    """Returns the id and record of each chat that a row holds in a fallback layout."""
    if not fallback.is_fallback(value):
        return []
    key_id = key.partition(":")[2] or None
    return [(chat.id, chat.value) for chat in fallback.conversations_in(value, key_id)]


def chats_in_row(key: str, value: Json) -> list[tuple[str, dict[str, Json]]]:
    """Returns the id and object of each chat in a row that holds several, in any layout."""
    return [*indexes.headers_in(key, value), *nested_records(key, value)]


def _update_last_activity(chats: Iterable[Conversation], discovery: Discovery) -> None:
    """Moves each chat's last activity up to the time of its last message row.

    The time in a chat's record can be weeks behind its last message.
    """
    chats_by_table = defaultdict(list)
    for chat in chats:
        if chat.row_store:
            chats_by_table[chat.row_store.file, chat.row_store.table or DISK_KV].append(chat)
    for (file, table), table_chats in chats_by_table.items():
        endings = [(chat.id, discovery.last_message_ids.get(chat.id, [])) for chat in table_chats]
        with suppress(UnreadableError):
            times = map_many(discovery.open(file), partial(_last_message_time, table), endings)
            for chat, time in zip(table_chats, times, strict=True):
                chat.note_activity(time)


def _last_message_time(
    table: str, database: Database, ending: tuple[str, list[str]]
) -> datetime | None:
    """Returns the time of a chat's last message, or None if no time can be read.

    That is the later of the last listed message that has a time, and the row that was written last.
    `ending` is the chat's id, with the ids at the end of its message list.
    """
    chat_id, last_listed_ids = ending
    rows = MessageRows(database, table, chat_id)

    @cache
    def time_of(message_id: str) -> datetime | None:
        """Returns the time that a message's row stores, if it has one."""
        message = rows.read(message_id, _TOP_LEVEL_TIME_MEMBERS)
        return first_time(message.value, TIME_MEMBERS)[0]

    with suppress(UnreadableError):
        listed_times = map(time_of, reversed(last_listed_ids))
        last_listed_time = next(filter(None, listed_times), None)
        times = (last_listed_time, *map(time_of, rows.last_written()))
        return max(filter(None, times), default=None)
    return None


def _is_inline_in_own_row(chat: Conversation) -> bool:
    """Returns True if a chat's messages are inside its record, and that record is a whole row."""
    if chat.format is not Format.INLINE or chat.record is None:
        return False
    return keys.RECORD.has(chat.record.key or "")


def tables_of(chat: Conversation) -> list[tuple[Path, str]]:
    """Returns the database file and table of a chat's message rows and of its record, each once."""
    sources = (chat.row_store, chat.record)
    tables = ((source.file, source.table) for source in sources if source and source.table)
    return list(dict.fromkeys(tables))


class MessageRows:
    """Reads one chat's message rows from one table, by message id."""

    def __init__(self, database: Database, table: str, chat_id: str) -> None:
        self._database = database
        self._table = table
        self._prefix = keys.MESSAGE.under(chat_id)

    @classmethod
    def of(cls, chat: Conversation, open_database: OpenDatabase) -> "MessageRows":
        """Returns a reader of the table that has a chat's message rows, or else its record."""
        source = chat.row_store or chat.record or Source(Path())
        return cls(open_database(source.file), source.table or DISK_KV, chat.id)

    def get(self, message_id: str) -> Row | None:
        """Returns a message's unparsed row, or None if there is no such row."""
        return self._database.get(self._table, self._prefix + message_id)

    def last_written(self) -> list[str]:
        """Returns a list of the id of the most recently written message row, or an empty list."""
        key = self._database.last_written(self._table, self._prefix)
        return [key.removeprefix(self._prefix)] if key else []

    def read(self, message_id: str, members: tuple[str, ...] = ()) -> StoredMessage:
        """Returns a parsed message, or a gap if its row is absent, deleted or not valid JSON.

        If `members` is given, the message's other members may be left out.
        """
        source = self._source_of(message_id)
        row = self.get(message_id)
        if row is None or row.is_null:
            cause = "its row was deleted" if row else "its row is absent"
            return StoredMessage(message_id, BadJsonError(cause), source)
        try:
            value = parse_members(row.data(), members) if members else row.json()
        except BadJsonError as error:
            return StoredMessage(message_id, BadJsonError(f"its row is damaged: {error}"), source)
        return StoredMessage(message_id, value, source)

    def read_or_gap(self, message_id: str, warnings: Warnings) -> StoredMessage:
        """Returns a message as `read` does, but turns a damaged page into a gap and a warning."""
        try:
            return self.read(message_id)
        except UnreadableError as error:
            warnings.add_unreadable(self._database.path, str(error))
            gap = BadJsonError("its row is on a damaged page")
            return StoredMessage(message_id, gap, self._source_of(message_id))

    def _source_of(self, message_id: str) -> Source:
        """Returns the `Source` that names a message's row."""
        return Source(self._database.path, self._table, self._prefix + message_id)

    def unlisted(self, listed_ids: Iterable[str | None] = ()) -> tuple[list[str], str]:
        """Returns the ids of the rows not in `listed_ids`, and a phrase for how they are ordered.

        They are ordered by time if all of them have one, and otherwise as they were written.
        """
        listed_keys = {
            self._prefix + message_id for message_id in listed_ids if message_id is not None
        }
        unlisted_keys = self._database.keys_as_written(self._table, self._prefix, listed_keys)
        message_ids = [key.removeprefix(self._prefix) for key in unlisted_keys]
        times = {}
        for message_id in message_ids:
            time = first_time(self.read(message_id).value, TIME_MEMBERS)[0]
            if time is None:
                return message_ids, "in the order that their rows were written"
            times[message_id] = time
        ids_by_time = sorted(times, key=times.__getitem__)
        return ids_by_time, "by their times, then as their rows were written"
