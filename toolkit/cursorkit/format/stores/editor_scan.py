"""Finds the chats in the editor's databases. It reads records and indexes."""

from collections.abc import Iterator
from contextlib import contextmanager

from cursorkit.errors import DataNotFoundError, UnreadableError
from cursorkit.format import fallback, indexes, keys, records
from cursorkit.format.editor_state import VIEW_PANE
from cursorkit.format.headers import describe, holds_messages, is_blanked, recency, workspace_of
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.indexes.json_lists import pointed_chats, was_upgraded
from cursorkit.format.messages import kind_name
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
from cursorkit.format.record_summary import (
    RecordSummary,
    is_fallback_record,
    parse_record,
    stored_records,
    summarise_record,
)
from cursorkit.format.records import read_value
from cursorkit.format.stores.base import DatabaseFile, Discovery, Role
from cursorkit.format.stores.editor_sizes import count_rows
from cursorkit.format.survey import Survey
from cursorkit.format.tables import DISK_KV, HEADERS, ITEMS, KEY_VALUE_TABLES
from cursorkit.format.times import TIME_MEMBERS, first_time
from cursorkit.format.workspaces import read_workspace
from cursorkit.reporting import Topic
from cursorkit.sources.layout import PROJECT_STORE, DataKind
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import may_exist
from cursorkit.text import jsontext, wording
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    dumps,
    to_bytes,
)

_HELD_IN = {Role.WORKSPACE: Attribution.WORKSPACE_DATABASE, Role.PROJECT: Attribution.PROJECT_STORE}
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
            is_project = self._file.role is Role.PROJECT
            reason = Attribution.PROJECT_STORE if is_project else index.attribution
            for chat_id, header, owner, source, _ in self._entries(index):
                chat = self._found.chat(chat_id, source)
                chat.links.append(
                    WorkspaceLink(reason, owner, source, recency(header), is_entry=not is_project)
                )
                describe(chat, header, source)
                if is_global:
                    self._learn(workspace_of(header))
                    chat.is_tombstone |= is_blanked(header)
                elif holds_messages(header):
                    held = len(records.held_messages(header))
                    if self._take_content(chat, source, index.format, held):
                        chat.bytes += len(to_bytes(dumps(header)))
                        self._note_messages(chat, source, records.held_messages(header))

    def _entries(self, index: Index) -> Iterator[Entry]:
        only = self._found.only
        wanted = index.chats_beginning(self._database, only) if only else None
        entries = index.entries(self._database, self._file.workspace_id, wanted)
        return (each for each in entries if each.chat_id.startswith(only))

    def _learn(self, described: Workspace | None) -> None:
        if described:
            known = self._found.workspaces.setdefault(described.id, described)
            if known.location is None and described.location:
                known.location, known.is_file = described.location, described.is_file

    def _link_by_place(self, chat: Conversation, source: Source) -> None:
        if reason := _HELD_IN.get(self._file.role):
            chat.links.append(WorkspaceLink(reason, self._file.workspace_id, source))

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
                self._add_damaged(source, _ON_DAMAGED_PAGE)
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
                    self._add_damaged(Source(self._file.path, table, key), _ON_DAMAGED_PAGE)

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
                    self._add_fallback(source, value, head)
            elif self._has_rows(table, key):
                self._add_rows_of(head[:-1], source)

    def _add_rows_of(self, chat_id: str, source: Source) -> None:
        chat = self._found.conversations.get(chat_id)
        if chat is None or chat.record is None or chat.record.file != self._file.path:
            chat = self._found.chat(chat_id, source)
            self._link_by_place(chat, source)
        # Rows are counted now only if there is another copy to compare them with.
        known = self._counted(chat)
        count = count_rows(self._found, source) if known else 1
        if count > known or (chat.listed_messages and not chat.row_store):
            chat.messages, chat.row_store = count, source
            self._found.uncounted |= {} if known else {chat_id: source}
            if chat.format not in (Format.PAGED, Format.INLINE):
                chat.format = Format.MESSAGE_ROWS

    def _counted(self, chat: Conversation) -> int:
        if source := self._found.uncounted.pop(chat.id, None):
            chat.messages = count_rows(self._found, source)
        return chat.messages

    def _add_record(self, source: Source, row: Row | RecordSummary) -> None:
        chat_id = row.key.removeprefix(keys.RECORD.prefix)
        if isinstance(row, RecordSummary):
            self._add_summary(self._described(chat_id, source, row.header), source, row)
            return
        try:
            record = parse_record(row)
        except BadJsonError as error:
            self._add_damaged(source, None if row.is_null else str(error))
            return
        if is_fallback_record(record):
            self._add_fallback(source, record, chat_id)
            return
        chat = self._described(chat_id, source, record)
        summary = summarise_record(self._database, source.table or DISK_KV, row.key, record)
        self._add_summary(chat, source, summary)

    def _add_summary(self, chat: Conversation, source: Source, record: RecordSummary) -> None:
        if not self._take_content(chat, source, record.format, record.inline, record.listed > 0):
            return
        chat.listed_messages, chat.problem = record.listed, record.problem
        self._note_messages(chat, source, records.held_messages(record.header), record.prompts)
        self._found.last_messages[chat.id] = record.last_messages
        if record.has_state:
            self._found.with_state.add(chat.id)
        if records.has_unknown_version(record.header):
            self._note_unknown_version(chat, record)
        elif not record.has_container:
            self._warnings.add(f"Chat {chat.id} in {source} has no message list.", chat.id)

    def _add_damaged(self, source: Source, problem: str | None) -> None:
        """With no `problem`, the record is NULL."""
        chat = self._found.chat((source.key or "").removeprefix(keys.RECORD.prefix), source)
        if chat.record is None:
            chat.record, chat.problem = source, problem
            chat.state = State.DAMAGED if problem else State.DELETED
        self._link_by_place(chat, source)
        if problem:
            self._warnings.add(f"Chat {chat.id} is damaged: {problem} ({source}).", chat.id)

    def _note_messages(
        self,
        chat: Conversation,
        source: Source,
        held: list[Json],
        listed_prompts: int | None = None,
    ) -> None:
        chat.prompts = records.count_prompts(held) if listed_prompts is None else listed_prompts
        for message in held:
            chat.note_activity(first_time(message, TIME_MEMBERS)[0])
        if not chat.title and listed_prompts is None:
            Survey().add(StoredMessage(None, each, source) for each in held[:3]).describe(chat)

    def _note_unknown_version(self, chat: Conversation, record: RecordSummary) -> None:
        version = jsontext.dumps(record.header["_v"])[:20]
        self._found.unknown[f"chat record version {kind_name(record.header['_v'])}"].append(chat.id)
        self._warnings.add(
            f"Some chat records have version {version}, which cursorkit does not know. "
            "They are read by their shape."
        )
        # Cursor names a chat after its first message, so a named one is not an empty draft.
        if chat.title or not record.has_container:
            chat.problem = f"no message was found in a record of unknown version {version}"

    def _described(self, chat_id: str, source: Source, record: Json) -> Conversation:
        chat = self._found.chat(chat_id, source)
        self._link_by_place(chat, source)
        describe(chat, record, source)
        if workspace := workspace_of(record):
            self._learn(workspace)
            chat.links.append(WorkspaceLink(Attribution.RECORD, workspace.id, source))
        return chat

    def _take_content(
        self, chat: Conversation, source: Source, form: Format, count: int, has_list: bool = False
    ) -> bool:
        """The first readable record wins, unless it is empty and a later one is not."""
        is_readable = chat.record is not None and chat.state is State.EMPTY
        if is_readable and (chat.messages or chat.listed_messages or not (count or has_list)):
            return False
        if chat.record is not None and not is_readable and not (count or has_list):
            return False
        chat.record, chat.state, chat.problem = source, State.EMPTY, None
        if count or has_list or not chat.messages:  # else rows that were found earlier say more
            chat.format = form
        chat.messages = max(count, self._counted(chat)) if count else chat.messages
        return True

    def _add_fallback(self, source: Source, value: Json, key_id: str | None) -> None:
        for found in fallback.conversations_in(value, key_id):
            chat = self._described(found.id, source, found.value)
            if self._take_content(chat, source, Format.FALLBACK, len(found.messages or ())):
                self._note_messages(chat, source, found.messages or [])
            if not found.has_own_id:
                self._warnings.add(f"A chat in {source} has no id; it is called {found.id}.")
            if found.messages is None:
                self._warnings.add(f"Chat {found.id} in {source} has no message list.")
        if fallback.has_skipped_items(value):
            self._warnings.add(f"Skipped items of {source} that are not JSON objects.")

    def _add_workspace_keys(self) -> None:
        workspace = self._found.workspaces.get(self._file.workspace_id or "")
        for index in (indexes.WORKSPACE_LIST, indexes.CHAT_TABS):
            source, value = Source(self._file.path, ITEMS, index.key), index.value(self._database)
            if isinstance(value, dict | list) and fallback.is_fallback(value):
                self._add_fallback(source, value, None)
            if index is indexes.WORKSPACE_LIST and workspace and self._file.role is Role.WORKSPACE:
                workspace.has_left_list, workspace.pointers = (
                    was_upgraded(value),
                    pointed_chats(value),
                )
            self._note_tabs(pointed_chats(value), source)
        for row in self._database.rows(ITEMS, VIEW_PANE):
            if not row.key.endswith(".hidden"):
                source = Source(self._file.path, ITEMS, row.key)
                names = as_dict(read_value(row, source, self._warnings))
                shown = [n.removeprefix(_VIEW_MEMBER) for n in names if n.startswith(_VIEW_MEMBER)]
                self._note_tabs(shown, source)

    def _note_tabs(self, chat_ids: list[str], source: Source) -> None:
        """That a workspace shows a chat is weak evidence that it owns it."""
        if self._file.workspace_id:
            link = WorkspaceLink(Attribution.OPEN_TAB, self._file.workspace_id, source)
            self._found.open_tabs += [(chat_id, link) for chat_id in chat_ids]
