"""Finds the chats in the editor's databases, from their indexes, records and message keys."""

from collections.abc import Iterator
from contextlib import contextmanager

from cursorkit.errors import DataNotFoundError, UnreadableError
from cursorkit.format import indexes, keys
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
from cursorkit.format.keys import DISK_KV, HEADERS, ITEMS, KEY_VALUE_TABLES
from cursorkit.format.messages import records
from cursorkit.format.messages.parsing import kind_name
from cursorkit.format.messages.records import read_value
from cursorkit.format.messages.times import TIME_MEMBERS, first_time
from cursorkit.format.messages.totals import MessageTotals
from cursorkit.format.model import (
    Attribution,
    Conversation,
    Format,
    Source,
    State,
    StoredMessage,
    Workspace,
    WorkspaceLink,
)
from cursorkit.format.stores import fallback
from cursorkit.format.stores.base import DatabaseFile, Discovery, Role
from cursorkit.format.stores.editor_records import (
    RecordSummary,
    is_fallback_record,
    parse_record,
    stored_records,
    summarise_record,
)
from cursorkit.format.stores.editor_sizes import count_rows
from cursorkit.reporting import Topic
from cursorkit.sources.layout import PROJECT_STORE, DataKind
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import may_exist
from cursorkit.text import wording
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    dumps,
    to_bytes,
)

FIRST_MESSAGE_COUNT = 3
"""How many of a chat's first messages are searched for a title or a folder that it lacks."""
_ATTRIBUTION_BY_ROLE = {
    Role.WORKSPACE: Attribution.WORKSPACE_DATABASE,
    Role.PROJECT: Attribution.PROJECT_STORE,
}
_ON_DAMAGED_PAGE = "a part of its record is on a damaged page"
_CHAT_VIEW_PREFIX = "workbench.panel.aichat.view."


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
            first_values = inline_messages[:FIRST_MESSAGE_COUNT]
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
