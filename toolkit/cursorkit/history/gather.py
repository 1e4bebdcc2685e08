"""Collects conversations from the databases: records, index entries and message rows."""

from cursorkit import jsontext, wording
from cursorkit.history import fallback, families, index, records
from cursorkit.history.catalog import Role, Store
from cursorkit.history.census import take_census
from cursorkit.history.credentials import printable_key
from cursorkit.history.model import (
    Attribution,
    Claim,
    Conversation,
    Format,
    Source,
    State,
    Workspace,
)
from cursorkit.history.times import first_time
from cursorkit.history.workspaces import from_identifier
from cursorkit.jsontext import BadJsonError, Json, as_list, as_text, dig
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Progress, Topic, Warnings
from cursorkit.storage.database import DISK_KV, ITEMS, Database, Row

_CREATED = ("createdAt", "created_at", "createdAtMs", "timestamp", "date", "time")
_UPDATED = (
    "lastUpdatedAt",
    "lastSendTime",
    "updatedAt",
    "updated_at",
    "updatedAtMs",
    "lastModified",
)
_HELD_IN = {Role.WORKSPACE: Attribution.WORKSPACE_DATABASE, Role.PROJECT: Attribution.PROJECT_STORE}


class Gatherer:
    """Stores are added in reading order. A chat found twice is one chat with two sources."""

    def __init__(self, warnings: Warnings, progress: Progress, *, sizes: bool = True) -> None:
        self.warnings = warnings
        self.workspaces: dict[str, Workspace] = {}
        self.conversations: dict[str, Conversation] = {}
        self.tab_claims: list[tuple[str, Claim]] = []
        """Kept apart: a tab may name a chat that no longer exists."""
        self._progress = progress
        self._sizes = sizes

    def chat(self, chat_id: str, source: Source) -> Conversation:
        chat = self.conversations.get(chat_id) or Conversation(chat_id)
        self.conversations[chat_id] = chat
        if source not in chat.sources:
            chat.sources.append(source)
        return chat

    def describe(self, chat: Conversation, header: Json, source: Source) -> None:
        """Take whatever a header, record or tab tells that is not known yet."""
        titles = (as_text(header.get(name)) for name in ("name", "chatTitle", "title"))
        chat.title = chat.title or next(filter(None, titles), None)
        time, member = first_time(header, _CREATED)
        if member and not chat.created_at:
            chat.created_at, chat.created_from = time, (source, member)
        time, member = first_time(header, _UPDATED)
        if time and member and (not chat.updated_at or time > chat.updated_at):
            chat.updated_at, chat.updated_from = time, (source, member)
        chat.archived = chat.archived or header.get("isArchived") is True
        chat.parent_id = chat.parent_id or as_text(dig(header, "subagentInfo", "parentComposerId"))
        chat.child_ids = list(dict.fromkeys([*chat.child_ids, *records.child_ids(header)]))

    def add_store(self, store: Store, database: Database) -> None:
        store.free_bytes = database.free_bytes()
        if store.role is Role.GLOBAL:
            for entry in index.global_entries(database, self.warnings):
                chat = self.chat(entry.chat_id, entry.claim.source)
                chat.claims.append(entry.claim)
                self.describe(chat, entry.header, entry.claim.source)
                self._learn(entry.workspace)
        tables = [table for table in (DISK_KV, ITEMS) if database.has(table)]
        for table in tables:
            self._add_table(store, database, table)
        self._add_workspace_keys(store, database)
        store.other_tables = {t: database.measure(t) for t in database.tables if t not in tables}

    def _learn(self, described: Workspace | None) -> None:
        if described:
            known = self.workspaces.setdefault(described.id, described)
            if known.location is None and described.location:
                known.location, known.is_file = described.location, described.is_file

    def _claim_by_place(self, chat: Conversation, store: Store, source: Source) -> None:
        if store.role in _HELD_IN:
            chat.claims.append(Claim(_HELD_IN[store.role], store.workspace_id, source))

    def _add_table(self, store: Store, database: Database, table: str) -> None:
        census = store.censuses[table] = take_census(
            database, table, self._progress, sizes=self._sizes
        )
        for key, size in census.large_rows.items():
            fate = "past the size limit, so it is skipped" if size > MAX_VALUE_BYTES else "large"
            source = Source(store.path, table, printable_key(key))
            self.warnings.add(f"{source} is {fate}: {size / 1e6:,.0f} MB.")
        total = census.rows[families.family_name(families.RECORD)]
        deleted = []
        for done, row in enumerate(database.rows(table, families.RECORD) if total else (), 1):
            deleted += [row.key] if row.is_null else []
            self._add_record(store, database, Source(store.path, table, row.key), row)
            self._progress("Reading chats", done, total)
        if deleted:  # these are normal and many, so they share a warning
            self.warnings.add(
                f"{wording.count(len(deleted), 'deleted chat')} left a NULL record in "
                f"{store.path}: {wording.some(deleted)}. "
                "`cursorkit chats --state deleted` lists them.",
                Topic.DELETED_CHATS,
            )
        for key in census.odd_message_keys:
            source = Source(store.path, table, key)
            value = index.read_value(database.get(table, key), source, self.warnings)
            if value is not None:
                value = value if fallback.is_fallback(value) else {"messages": [value]}
                self._add_fallback(store, source, value, key.removeprefix(families.MESSAGE))
        for chat_id, count in census.chat_messages.items():
            source = Source(store.path, table, f"{families.MESSAGE}{chat_id}:")
            chat = self.conversations.get(chat_id)
            if chat is None or chat.record is None or chat.record.file != store.path:
                chat = self.chat(chat_id, source)
                self._claim_by_place(chat, store, source)
            if count > chat.messages or (chat.listed_messages and not chat.row_store):
                chat.messages, chat.row_store = count, source
                if chat.format not in (Format.PAGED, Format.INLINE):
                    chat.format = Format.MESSAGE_ROWS
        for chat_id, size in census.chat_sizes.items():
            if chat_id in self.conversations:
                self.conversations[chat_id].bytes += size

    def _add_record(self, store: Store, database: Database, source: Source, row: Row) -> None:
        chat_id = row.key.removeprefix(families.RECORD)
        try:
            record = jsontext.parse_members(row.data(), records.SUMMARY_MEMBERS)
            if not isinstance(record, dict | list):
                raise BadJsonError("not a JSON object or array")
            if not records.is_cursors_own(record):
                record = row.json()
                if fallback.is_fallback(record):
                    self._add_fallback(store, source, record, chat_id)
                    return
        except BadJsonError as error:
            chat = self.chat(chat_id, source)
            if chat.record is None:
                chat.record = source
                chat.state = State.DELETED if row.is_null else State.DAMAGED
                chat.problem = None if row.is_null else str(error)
            self._claim_by_place(chat, store, source)
            if not row.is_null:
                self.warnings.add(f"Chat {chat_id} is damaged: {error} ({source}).")
            return
        chat = self.chat(chat_id, source)
        self._claim_by_place(chat, store, source)
        self._claim_by_record(chat, source, record)
        inline = len(records.inline_messages(record))
        listed = len(as_list(record.get(records.MESSAGE_LIST)))
        form = Format.MESSAGE_ROWS
        misshapen = records.misshapen_member(record)
        problem = misshapen and f"its '{misshapen}' has a shape that cursorkit does not know"
        if not listed and record.get("headerLog") is not None:
            pages = records.paged_headers(database, source.table or DISK_KV, chat_id, record)
            listed, form = sum(isinstance(header, dict) for header in pages), Format.PAGED
            problem = next((str(lost) for lost in pages if isinstance(lost, str)), problem)
            if not pages and dig(record, "headerLog", "count"):
                problem = "the pages of its message list are absent"
        if not listed and (
            inline or (records.MESSAGE_LIST not in record and "conversation" in record)
        ):
            form = Format.INLINE
        if self._take_content(chat, source, form, inline, has_list=listed > 0):
            chat.listed_messages, chat.problem = listed, problem
            if records.has_unknown_version(record):
                self._note_unknown_version(chat, record)
            elif not any(name in record for name in records.CONTAINERS):
                self.warnings.add(f"Chat {chat_id} in {source} has no message list.")

    def _note_unknown_version(self, chat: Conversation, record: Json) -> None:
        version = jsontext.dumps(record["_v"])[:20]
        self.warnings.add(
            f"Some chat records have version {version}, which cursorkit does not know. "
            "They are read by their shape."
        )
        # Cursor names a chat after its first message, so a named one is not an empty draft.
        if chat.title or not any(name in record for name in records.CONTAINERS):
            chat.problem = f"no message was found in a record of unknown version {version}"

    def _claim_by_record(self, chat: Conversation, source: Source, record: Json) -> None:
        self.describe(chat, record, source)
        if workspace := from_identifier(record.get("workspaceIdentifier")):
            self._learn(workspace)
            chat.claims.append(Claim(Attribution.RECORD, workspace.id, source))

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
        chat.messages = max(count, chat.messages)
        return True

    def _add_fallback(self, store: Store, source: Source, value: Json, key_id: str | None) -> None:
        for found in fallback.conversations_in(value, key_id):
            chat = self.chat(found.id, source)
            self._claim_by_place(chat, store, source)
            self._claim_by_record(chat, source, found.value)
            self._take_content(chat, source, Format.FALLBACK, len(found.messages or ()))
            if not found.has_own_id:
                self.warnings.add(f"A chat in {source} has no id; it is called {found.id}.")
            if found.messages is None:
                self.warnings.add(f"Chat {found.id} in {source} has no message list.")
        if fallback.has_skipped_items(value):
            self.warnings.add(f"Skipped items of {source} that are not JSON objects.")

    def _add_workspace_keys(self, store: Store, database: Database) -> None:
        workspace = self.workspaces.get(store.workspace_id or "")
        for key in (families.WORKSPACE_LIST, families.CHAT_TABS):
            source = Source(store.path, ITEMS, key)
            value = index.read_value(database.get(ITEMS, key), source, self.warnings)
            if value is None:
                continue
            if fallback.is_fallback(value):
                self._add_fallback(store, source, value, None)
            self._add_listed(store, source, value)
            index.note_skipped_entries(value, source, self.warnings)
            if key == families.WORKSPACE_LIST and workspace and store.role is Role.WORKSPACE:
                workspace.has_list = dig(value, "allComposers") is not None
                is_migrated = bool(dig(value, "hasMigratedComposerData"))
                workspace.has_left_list = is_migrated and not workspace.has_list
                workspace.pointers = index.pointed_chats(value)
            self._note_tabs(store, [(chat_id, source) for chat_id in index.pointed_chats(value)])
        self._note_tabs(store, list(index.open_tabs(database, self.warnings)))

    def _note_tabs(self, store: Store, tabs: list[tuple[str, Source]]) -> None:
        for chat_id, source in tabs if store.workspace_id else ():
            self.tab_claims.append(
                (chat_id, Claim(Attribution.OPEN_TAB, store.workspace_id, source))
            )

    def _add_listed(self, store: Store, source: Source, value: Json) -> None:
        listings = (
            (
                index.listed_headers,
                Attribution.WORKSPACE_LIST,
                Format.INLINE,
                records.inline_messages,
            ),
            (index.listed_tabs, Attribution.CHAT_TAB, Format.CHAT_TAB, records.tab_messages),
        )
        for entries, attribution, form, messages_of in listings:
            for chat_id, header in entries(value):
                chat = self.chat(chat_id, source)
                self.describe(chat, header, source)
                reason = Attribution.PROJECT_STORE if store.role is Role.PROJECT else attribution
                chat.claims.append(Claim(reason, store.workspace_id, source, index.recency(header)))
                holds_content = form is Format.CHAT_TAB or "conversation" in header
                if holds_content and self._take_content(
                    chat, source, form, len(messages_of(header))
                ):
                    chat.bytes += len(jsontext.to_bytes(jsontext.dumps(header)))
