"""What an editor database's entries and records say of each chat, and which copy wins."""

from cursorkit.format import fallback, keys, records
from cursorkit.format.headers import describe, holds_messages, is_blanked, recency, workspace_of
from cursorkit.format.indexes.base import Entry, Index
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
from cursorkit.format.record_summary import RecordSummary
from cursorkit.format.stores.base import DatabaseFile, Discovery, Role
from cursorkit.format.stores.editor_sizes import count_rows
from cursorkit.format.survey import Survey
from cursorkit.format.times import TIME_MEMBERS, first_time
from cursorkit.text.jsontext import Json, dumps, to_bytes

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
            Survey().add(StoredMessage(None, each, source) for each in held[:3]).describe(chat)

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
