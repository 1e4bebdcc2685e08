"""Finds the chats in the editor's databases. It reads records and indexes."""

from collections.abc import Iterator
from contextlib import contextmanager

from cursorkit.errors import DataNotFoundError, UnreadableError
from cursorkit.format import fallback, indexes, keys
from cursorkit.format.editor_state import VIEW_PANE
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.indexes.json_lists import pointed_chats, was_upgraded
from cursorkit.format.model import Source
from cursorkit.format.record_summary import (
    RecordSummary,
    is_fallback_record,
    parse_record,
    stored_records,
    summarise_record,
)
from cursorkit.format.records import read_value
from cursorkit.format.stores.base import DatabaseFile, Discovery, Role
from cursorkit.format.stores.editor_chats import EditorChats
from cursorkit.format.tables import DISK_KV, HEADERS, ITEMS, KEY_VALUE_TABLES
from cursorkit.format.workspaces import read_workspace
from cursorkit.reporting import Topic
from cursorkit.sources.layout import PROJECT_STORE, DataKind
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import may_exist
from cursorkit.text import wording
from cursorkit.text.jsontext import BadJsonError, as_dict

_ON_DAMAGED_PAGE = "a part of its record is on a damaged page"
_VIEW_MEMBER = "workbench.panel.aichat.view."


def scan_databases(found: Discovery) -> None:
    layout = found.layout
    for directory in layout.workspace_directories(found.warnings):
        found.workspaces[directory.name] = read_workspace(layout, directory, found.warnings)
    on_disk = list(found.workspaces.values())
    if layout.global_database and may_exist(layout.global_database):
        _scan(found, DatabaseFile(layout.global_database, Role.GLOBAL))
    for done, workspace in enumerate(on_disk, 1):
        if workspace.database:
            _scan(found, DatabaseFile(workspace.database, Role.WORKSPACE, workspace.id))
        found.progress("Reading workspaces", done, len(on_disk))
    seen = set()
    for workspace, location in found.located:
        path = layout.project_stores.get(workspace.id)
        if layout.kind is DataKind.PROFILE and not workspace.is_file:
            folder = found.folders.inside_data(location)
            path = folder / PROJECT_STORE if folder and may_exist(folder / ".cursor") else None
        if path and may_exist(path) and path not in seen:
            seen.add(path)
            _scan(found, DatabaseFile(path, Role.PROJECT, workspace.id))


def _scan(found: Discovery, file: DatabaseFile) -> None:
    found.databases.append(file)
    try:
        database = found.open(file.path)
        if not any(map(database.has, (*KEY_VALUE_TABLES, HEADERS))):
            _note_no_tables(found, file, database)
        _DatabaseScan(found, file, database).run()
    except UnreadableError as error:
        found.fail(file, error)


def _note_no_tables(found: Discovery, file: DatabaseFile, database: Database) -> None:
    if file.role is Role.GLOBAL and not database.scalar("PRAGMA page_count"):
        raise UnreadableError(
            f"{file.path} has zero length. `cursorkit doctor` looks for a backup of it."
        )
    cause = f"{file.path} has none of the tables that Cursor keeps chats in."
    if found.layout.lone_database:
        raise DataNotFoundError(f"{cause} Give --data a state.vscdb, or a home directory.")
    found.warnings.add(cause)


class _DatabaseScan:
    def __init__(self, found: Discovery, file: DatabaseFile, database: Database) -> None:
        self._found, self._file, self._database = found, file, database
        self._warnings = found.warnings
        self._chats = EditorChats(found, file)
        self._damage: UnreadableError | None = None

    def run(self) -> None:
        """A damaged page costs only the chats on it. Its error is raised at the end."""
        self._file.free_bytes = self._database.free_bytes()
        if self._file.role is Role.GLOBAL:
            with self._going_on():
                self._add_indexes(is_global=True)
                self._found.active_index = indexes.active_index(self._database)
        for table in (DISK_KV, ITEMS):
            self._add_records(table)
            self._add_message_rows(table)
        for family in (keys.STATE, keys.STATE_POINTER):
            self._found.with_state.update(
                keys.owners(self._database, DISK_KV, family, self._found.only)
            )
        self._add_workspace_keys()
        self._add_indexes(is_global=False)
        if self._damage:
            raise self._damage

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        try:
            yield
        except UnreadableError as error:
            self._damage = error

    def _add_indexes(self, *, is_global: bool) -> None:
        for index in indexes.in_database(is_global=is_global):
            if not self._found.only:
                index.note_skipped(self._database, self._warnings)
            for entry in self._entries(index):
                self._chats.add_entry(index, entry, is_global=is_global)

    def _entries(self, index: Index) -> Iterator[Entry]:
        only = self._found.only
        wanted = index.chats_beginning(self._database, only) if only else None
        entries = index.entries(self._database, self._file.workspace_id, wanted)
        return (each for each in entries if each.chat_id.startswith(only))

    def _add_records(self, table: str) -> None:
        prefix, deleted = keys.RECORD.key(self._found.only), []
        total = len(self._found.conversations) or 1  # a guess, should the key index be damaged
        with self._going_on():
            total = self._database.count_keys(table, prefix) if self._database.has(table) else 0
        for done, row in enumerate(
            self._readable_records(table, prefix, total) if total else (), 1
        ):
            deleted += [row.key] if isinstance(row, Row) and row.is_null else []
            source = Source(self._file.path, table, row.key)
            try:
                self._add_record(source, row)
            except UnreadableError as error:  # in a page of its message list
                self._damage = error
                self._chats.add_damaged(source, _ON_DAMAGED_PAGE)
            self._found.progress("Reading chats", done, total)
        if deleted:  # these are normal and many, so they share a warning
            self._warnings.add(
                f"{wording.count(len(deleted), 'deleted chat')} left a NULL record in "
                f"{self._file.path}: {wording.some(deleted)}. "
                "`cursorkit chats --state deleted` lists them.",
                Topic.DELETED_CHATS,
            )

    def _readable_records(
        self, table: str, prefix: str, count: int
    ) -> Iterator[Row | RecordSummary]:
        """Past a damaged page, those of the chats that any index names are read one by one."""
        passed = set()
        try:
            for row in stored_records(self._database, table, prefix, count):
                passed.add(row.key)
                yield row
        except UnreadableError as error:
            self._damage, named = error, set(map(keys.RECORD.key, self._found.conversations))
            with self._going_on():
                named.update(self._database.keys(table, prefix))
            for key in sorted(named - passed):
                try:
                    yield from filter(None, [self._database.get(table, key)])
                except UnreadableError:
                    self._chats.add_damaged(Source(self._file.path, table, key), _ON_DAMAGED_PAGE)

    def _has_rows(self, table: str, prefix: str) -> bool:
        try:
            return any(size is not None for _, size in self._database.sizes(table, prefix))
        except UnreadableError as error:
            self._damage = error
            return True

    def _add_message_rows(self, table: str) -> None:
        try:
            heads = keys.owners(self._database, table, keys.MESSAGE, self._found.only)
        except UnreadableError as error:  # in the key index
            self._damage, chats = error, self._found.conversations.values()
            heads = [f"{chat.id}:" for chat in chats if chat.listed_messages and not chat.row_store]
        for head in heads:
            key = keys.MESSAGE.key(head)
            source = Source(self._file.path, table, key)
            if not head.endswith(":"):  # one id, where Cursor writes two
                value = read_value(self._database.get(table, key), source, self._warnings)
                if value is not None:
                    value = value if fallback.is_fallback(value) else {"messages": [value]}
                    self._chats.add_fallback(source, value, head)
            elif self._has_rows(table, key):
                self._chats.add_rows_of(head[:-1], source)

    def _add_record(self, source: Source, row: Row | RecordSummary) -> None:
        chat_id = row.key.removeprefix(keys.RECORD.prefix)
        if isinstance(row, RecordSummary):
            self._chats.add_summary(self._chats.described(chat_id, source, row.header), source, row)
            return
        try:
            record = parse_record(row)
        except BadJsonError as error:
            self._chats.add_damaged(source, None if row.is_null else str(error))
            return
        if is_fallback_record(record):
            self._chats.add_fallback(source, record, chat_id)
            return
        chat = self._chats.described(chat_id, source, record)
        summary = summarise_record(self._database, source.table or DISK_KV, row.key, record)
        self._chats.add_summary(chat, source, summary)

    def _add_workspace_keys(self) -> None:
        workspace = self._found.workspaces.get(self._file.workspace_id or "")
        for index in (indexes.WORKSPACE_LIST, indexes.CHAT_TABS):
            source, value = Source(self._file.path, ITEMS, index.key), index.value(self._database)
            if isinstance(value, dict | list) and fallback.is_fallback(value):
                self._chats.add_fallback(source, value, None)
            if index is indexes.WORKSPACE_LIST and workspace and self._file.role is Role.WORKSPACE:
                workspace.has_left_list, workspace.pointers = (
                    was_upgraded(value),
                    pointed_chats(value),
                )
            self._chats.note_tabs(pointed_chats(value), source)
        for row in self._database.rows(ITEMS, VIEW_PANE):
            if not row.key.endswith(".hidden"):
                source = Source(self._file.path, ITEMS, row.key)
                names = as_dict(read_value(row, source, self._warnings))
                shown = [n.removeprefix(_VIEW_MEMBER) for n in names if n.startswith(_VIEW_MEMBER)]
                self._chats.note_tabs(shown, source)
