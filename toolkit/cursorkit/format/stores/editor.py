"""Finds and reads the chats in the editor's databases: global, per workspace and per project."""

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

_LAST_MESSAGES = 2
_BULK = (records.MESSAGE_LIST, records.STATE_MEMBER)


class RecordSummary(NamedTuple):
    key: str
    header: dict[str, Json]
    """The record, less its message list and its state."""
    format: Format
    listed: int
    """Entries of its message list."""
    prompts: int | None
    """Among those. None if it has no list."""
    last_messages: list[str]
    inline: int
    has_state: bool
    has_container: bool
    problem: str | None


def parse_record(row: Row) -> Json:
    """Of Cursor's own, only `SUMMARY_MEMBERS`. Raises `BadJsonError`."""
    record = parse_members(row.data(), records.SUMMARY_MEMBERS)
    if not isinstance(record, dict | list):
        raise BadJsonError("not a JSON object or array")
    return record if records.is_cursors_own(record) else row.json()


def is_fallback_record(record: Json) -> bool:
    return not records.is_cursors_own(record) and fallback.is_fallback(record)


def summarise_record(database: Database, table: str, key: str, record: Json) -> RecordSummary:
    inline = len(records.held_messages(record)) if records.is_cursors_own(record) else 0
    entries = records.message_list(database, table, key.removeprefix(keys.RECORD.prefix), record)
    listed, form = len(entries), Format.MESSAGE_ROWS
    misshapen = records.misshapen_member(record)
    problem = misshapen and f"its '{misshapen}' has a shape that cursorkit does not know"
    if record.get("headerLog") is not None and not as_list(record.get(records.MESSAGE_LIST)):
        lost = [str(entry) for entry in entries if type(entry) is records.LostPage]
        listed, form, problem = listed - len(lost), Format.PAGED, lost[0] if lost else problem
        if not entries and dig(record, "headerLog", "count"):
            problem = "the pages of its message list are absent"
    if not listed and (inline or (records.MESSAGE_LIST not in record and "conversation" in record)):
        form = Format.INLINE
    return RecordSummary(
        key=key,
        header={name: value for name, value in record.items() if name not in _BULK},
        format=form,
        listed=listed,
        prompts=records.count_prompts(entries) if entries else None,
        last_messages=list(filter(None, map(records.message_id, entries[-_LAST_MESSAGES:]))),
        inline=inline,
        has_state=len(as_text(record.get(records.STATE_MEMBER)) or "") > 1,
        has_container=any(name in record for name in records.CONTAINERS),
        problem=problem,
    )


def stored_records(
    database: Database, table: str, prefix: str, count: int
) -> Iterator[Row | RecordSummary]:
    """In key order. Of very many, most come already summarised."""
    if not is_worth_sharing(database, count):
        yield from database.rows(table, prefix)
        return
    names = list(database.keys(table, prefix))
    summaries = map_many(database, partial(_summary_if_small, table), names)
    for key, summary in zip(names, summaries, strict=True):
        yield from filter(None, [summary or database.get(table, key)])


def _summary_if_small(table: str, database: Database, key: str) -> RecordSummary | None:
    """None also for whatever needs a warning."""
    with suppress(BadJsonError, UnreadableError):
        record = (row := database.get(table, key)) and parse_record(row)
        if records.is_cursors_own(record) and not records.held_messages(record):
            return summarise_record(database, table, key, record)
    return None


def measure_database(found: Discovery, file: DatabaseFile) -> None:
    """Count every row and byte, which takes a pass over the tables."""
    database = found.open(file.path)
    for table in (each for each in database.tables if not each.startswith(OWN_TABLES)):
        if not (table in KEY_VALUE_TABLES and database.has(table)):
            file.other_tables[table] = database.measure(table)
            continue
        file.censuses[table] = take_census(database, table, found.progress)
        for key, size in file.censuses[table].large_rows.items():
            fate = "past the size limit, so it is skipped" if size > MAX_VALUE_BYTES else "large"
            source = Source(file.path, table, printable_key(key))
            found.warnings.add(f"{source} is {fate}: {size / 1e6:,.0f} MB.")


def count_rows(found: Discovery, rows: Source) -> int:
    return found.open(rows.file).count(rows.table or DISK_KV, rows.key or "")


_HELD_IN = {Role.WORKSPACE: Attribution.WORKSPACE_DATABASE, Role.PROJECT: Attribution.PROJECT_STORE}


class EditorChats:
    def __init__(self, found: Discovery, file: DatabaseFile) -> None:
        self._found, self._file, self._warnings = found, file, found.warnings

    def add_entry(self, index: Index, entry: Entry, *, is_global: bool) -> None:
        chat_id, header, owner, source, _ = entry
        is_project = self._file.role is Role.PROJECT
        reason = Attribution.PROJECT_STORE if is_project else index.attribution
        chat = self._found.chat(chat_id, source)
        chat.links.append(
            WorkspaceLink(reason, owner, source, recency(header), is_entry=not is_project)
        )
        describe(chat, header, source)
        if is_global:
            self._learn(workspace_of(header))
            chat.is_tombstone |= is_blanked(header)
        elif holds_messages(header):
            held = records.held_messages(header)
            if self._take_content(chat, source, index.format, len(held)):
                chat.bytes += len(to_bytes(dumps(header)))
                self._note_messages(chat, source, held)

    def add_summary(self, chat: Conversation, source: Source, record: RecordSummary) -> None:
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

    def add_damaged(self, source: Source, problem: str | None) -> None:
        """With no `problem`, the record is NULL."""
        chat = self._found.chat((source.key or "").removeprefix(keys.RECORD.prefix), source)
        if chat.record is None:
            chat.record, chat.problem = source, problem
            chat.state = State.DAMAGED if problem else State.DELETED
        self._link_by_place(chat, source)
        if problem:
            self._warnings.add(f"Chat {chat.id} is damaged: {problem} ({source}).", chat.id)

    def add_fallback(self, source: Source, value: Json, key_id: str | None) -> None:
        for found in fallback.conversations_in(value, key_id):
            chat = self.described(found.id, source, found.value)
            if self._take_content(chat, source, Format.FALLBACK, len(found.messages or ())):
                self._note_messages(chat, source, found.messages or [])
            if not found.has_own_id:
                self._warnings.add(f"A chat in {source} has no id; it is called {found.id}.")
            if found.messages is None:
                self._warnings.add(f"Chat {found.id} in {source} has no message list.")
        if fallback.has_skipped_items(value):
            self._warnings.add(f"Skipped items of {source} that are not JSON objects.")

    def add_rows_of(self, chat_id: str, source: Source) -> None:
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

    def note_tabs(self, chat_ids: list[str], source: Source) -> None:
        """That a workspace shows a chat is weak evidence that it owns it."""
        if self._file.workspace_id:
            link = WorkspaceLink(Attribution.OPEN_TAB, self._file.workspace_id, source)
            self._found.open_tabs += [(chat_id, link) for chat_id in chat_ids]

    def described(self, chat_id: str, source: Source, record: Json) -> Conversation:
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
        chat.has_nested_record = form is Format.FALLBACK
        chat.messages = max(count, self._counted(chat)) if count else chat.messages
        return True

    def _counted(self, chat: Conversation) -> int:
        if source := self._found.uncounted.pop(chat.id, None):
            chat.messages = count_rows(self._found, source)
        return chat.messages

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
            MessageTotals().add(StoredMessage(None, each, source) for each in held[:3]).describe(
                chat
            )

    def _note_unknown_version(self, chat: Conversation, record: RecordSummary) -> None:
        version = dumps(record.header["_v"])[:20]
        self._found.unknown[f"chat record version {kind_name(record.header['_v'])}"].append(chat.id)
        self._warnings.add(
            f"Some chat records have version {version}, which cursorkit does not know. "
            "They are read by their shape."
        )
        # Cursor names a chat after its first message, so a named one is not an empty draft.
        if chat.title or not record.has_container:
            chat.problem = f"no message was found in a record of unknown version {version}"

    def _link_by_place(self, chat: Conversation, source: Source) -> None:
        if reason := _HELD_IN.get(self._file.role):
            chat.links.append(WorkspaceLink(reason, self._file.workspace_id, source))

    def _learn(self, described: Workspace | None) -> None:
        if described:
            known = self._found.workspaces.setdefault(described.id, described)
            if known.location is None and described.location:
                known.location, known.is_file = described.location, described.is_file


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
            if fallback.is_fallback(value):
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


PASSED_OVER = StoredMessage(None, None, Source(Path()))
"""Keeps the place of a message row that was not asked for."""
_FIRST_MESSAGES = 3
_TIME_HOLDERS = tuple(name.partition(".")[0] for name in TIME_MEMBERS)


class EditorDatabases(Store):
    def find(self, found: Discovery) -> None:
        scan_databases(found)
        chats = [c for c in found.conversations.values() if c.messages and c.state is State.EMPTY]
        _note_last_activity(chats, found)
        for chat in chats:
            # Whoever reads that part of the database is told that it is damaged.
            with suppress(UnreadableError):
                self._look_at_start(chat, found)

    def _look_at_start(self, chat: Conversation, found: Discovery) -> None:
        """Its first messages stand in for a name or a place that its record lacks."""
        is_placed = any(link.workspace_id for link in chat.links)
        if (chat.title and is_placed) or not (chat.row_store or _has_own_row(chat)):
            return
        first = list(islice(self.messages(chat, found.open), _FIRST_MESSAGES))
        MessageTotals().add(first).describe(chat)
        for each in () if is_placed else first:
            if len(folders := stated_folders(each.value)) == 1:
                place = parse_stored(folders[0], found.folders.platform)
                link = WorkspaceLink(Attribution.MESSAGE_FOLDER, None, each.source, location=place)
                chat.links.append(link)
                break

    def messages(self, chat: Conversation, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        """To read many chats, use `ChatStore`, which parses a shared row once."""
        record = as_dict(self.records(chat, open_database).get(chat.id))
        return self.read(chat, record, open_database)

    def records(self, chat: Conversation, open_database: OpenDatabase) -> dict[str, Json]:
        """The object of each chat in the row that holds this one's, by id."""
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
        return dict(reversed(chats_in_row(source.key, value)))  # of twins, the first counts

    def message_list(
        self, chat: Conversation, record: Json, open_database: OpenDatabase
    ) -> list[Json]:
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
        """Listed messages in order, each gap marked; then the rows that no list names.

        Given `warnings`, a listed one on a damaged page is a gap too.
        """
        source = chat.record or chat.row_store
        if source is None:
            return
        listed, held = self.message_list(chat, record, open_database), records.held_messages(record)
        rows, by_id = MessageRows.of(chat, open_database), {records.message_id(e): e for e in held}
        for entry in listed:
            name = records.message_id(entry)
            if name is None:
                is_page = isinstance(entry, records.LostPage)
                cause = entry if is_page else "a list entry names no message"
                yield StoredMessage(None, BadJsonError(cause), source)
            elif name in by_id and not rows.get(name):
                yield StoredMessage(name, by_id[name], source)
            elif only_rows is None or name in only_rows:
                yield rows.read(name) if warnings is None else rows.read_or_gap(name, warnings)
            else:
                yield PASSED_OVER
        if not listed:
            yield from (StoredMessage(None, value, source) for value in held)
        for name in rows.unlisted(map(records.message_id, listed or held))[0]:
            is_wanted = only_rows is None or name in only_rows
            yield rows.read(name)._replace(listed=False) if is_wanted else PASSED_OVER

    def parts(
        self,
        chat: Conversation,
        open_database: OpenDatabase,
        only: Sequence[Family] | None = None,
        also: Iterable[tuple[Path, str]] = (),
    ) -> Iterator[tuple[Source, Family, Row]]:
        """Yields its rows in the tables of its record and its messages, and in `also`."""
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


def _note_last_activity(chats: Iterable[Conversation], found: Discovery) -> None:
    """A record's own time can be weeks behind its last message."""
    by_table = defaultdict(list)
    for chat in chats:
        if chat.row_store:
            by_table[chat.row_store.file, chat.row_store.table or DISK_KV].append(chat)
    for (file, table), held in by_table.items():
        ends = [(chat.id, found.last_messages.get(chat.id, [])) for chat in held]
        with suppress(UnreadableError):
            times = map_many(found.open(file), partial(_last_activity, table), ends)
            for chat, time in zip(held, times, strict=True):
                chat.note_activity(time)


def _last_activity(table: str, database: Database, end: tuple[str, list[str]]) -> datetime | None:
    """Of the last listed message that has a time, or of the row written last."""
    chat_id, last_listed = end
    rows = MessageRows(database, table, chat_id)
    time_of = cache(lambda name: first_time(rows.read(name, _TIME_HOLDERS).value, TIME_MEMBERS)[0])
    with suppress(UnreadableError):
        listed = next(filter(None, map(time_of, reversed(last_listed))), None)
        return max(filter(None, (listed, *map(time_of, rows.last_written()))), default=None)
    return None


def _has_own_row(chat: Conversation) -> bool:
    return chat.format is Format.INLINE and keys.RECORD.has((chat.record and chat.record.key) or "")


def tables_of(chat: Conversation) -> list[tuple[Path, str]]:
    sources = (chat.row_store, chat.record)
    tables = ((source.file, source.table) for source in sources if source and source.table)
    return list(dict.fromkeys(tables))


class MessageRows:
    """The message rows of one chat."""

    def __init__(self, database: Database, table: str, chat_id: str) -> None:
        self._database, self._table, self._prefix = database, table, keys.MESSAGE.under(chat_id)

    @classmethod
    def of(cls, chat: Conversation, open_database: OpenDatabase) -> "MessageRows":
        place = chat.row_store or chat.record or Source(Path())
        return cls(open_database(place.file), place.table or DISK_KV, chat.id)

    def get(self, name: str) -> Row | None:
        return self._database.get(self._table, self._prefix + name)

    def last_written(self) -> list[str]:
        key = self._database.last_written(self._table, self._prefix)
        return [key.removeprefix(self._prefix)] if key else []

    def read(self, name: str, members: tuple[str, ...] = ()) -> StoredMessage:
        """Given `members`, the others may be left out."""
        source, row = self._source(name), self.get(name)
        if row is None or row.is_null:
            cause = "its row was deleted" if row else "its row is absent"
            return StoredMessage(name, BadJsonError(cause), source)
        try:
            return StoredMessage(
                name, parse_members(row.data(), members) if members else row.json(), source
            )
        except BadJsonError as error:
            return StoredMessage(name, BadJsonError(f"its row is damaged: {error}"), source)

    def read_or_gap(self, name: str, warnings: Warnings) -> StoredMessage:
        try:
            return self.read(name)
        except UnreadableError as error:
            warnings.add_unreadable(self._database.path, str(error))
            return StoredMessage(
                name, BadJsonError("its row is on a damaged page"), self._source(name)
            )

    def _source(self, name: str) -> Source:
        return Source(self._database.path, self._table, self._prefix + name)

    def unlisted(self, named: Iterable[str | None] = ()) -> tuple[list[str], str]:
        """The best order for those that are not `named`, and in words how it was found."""
        skipped = {self._prefix + name for name in named if name is not None}
        written = self._database.keys_as_written(self._table, self._prefix, skipped)
        names = [key.removeprefix(self._prefix) for key in written]
        times = {}
        for name in names:
            if (time := first_time(self.read(name).value, TIME_MEMBERS)[0]) is None:
                return names, "in the order that their rows were written"
            times[name] = time
        return sorted(
            times, key=times.__getitem__
        ), "by their times, then as their rows were written"
