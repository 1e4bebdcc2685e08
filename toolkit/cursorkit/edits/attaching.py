"""Lists chats under a workspace, in the index that the data's own Cursor reads."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import PlannedChat
from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.chats.index_faults import find_index_faults
from cursorkit.chats.store import ChatStore
from cursorkit.edits.moving.dot_directory import move_copies
from cursorkit.edits.moving.editor_state import follow_projects
from cursorkit.edits.workspaces import ensure_workspace, require_readable, workspace_rows
from cursorkit.errors import CursorkitError
from cursorkit.format import indexes, keys
from cursorkit.format.indexes import pins
from cursorkit.format.indexes.base import Index
from cursorkit.format.indexes.headers import with_workspace, workspace_id_in
from cursorkit.format.indexes.json_lists import fuller_entry, without_workspace
from cursorkit.format.indexes.workspaces import is_plain_id
from cursorkit.format.keys import DISK_KV, KEY_VALUE_TABLES
from cursorkit.format.model import Attribution, Conversation, Format, State, Workspace
from cursorkit.sources.layout import DATABASE_NAME
from cursorkit.text.jsontext import Json
from cursorkit.text.wording import count, first_few


class IndexEditor:
    """Gathers new index entries, so that `finish` rewrites each list once."""

    def __init__(self, builder: PlanBuilder, *, is_newer: bool = False) -> None:
        """`is_newer` says that this is Cursor 3's data, where the data itself can't."""
        self._builder, catalog = builder, builder.profile.catalog
        # Cursor 3 with no index yet, as after it replaced its database. Every 3.x reads the list.
        is_newer |= any(workspace.has_lost_chat_list for workspace in catalog.workspaces.values())
        self.index = catalog.active_index or (
            indexes.GLOBAL_LIST if is_newer else indexes.WORKSPACE_LIST
        )
        self._headers: dict[tuple[Path, Index], dict[str, Json]] = defaultdict(dict)

    def global_rows(self) -> RowEditor:
        """Returns the editor of the global database, or raises if that can't be read."""
        layout = self._builder.profile.layout
        require_readable(self._builder, layout.global_database)
        return self._builder.rows(layout.global_database or layout.root)

    def add(
        self, chat_id: str, header: Json, workspace: Workspace, index: Index | None = None
    ) -> None:
        """Plans to list a chat under a workspace, by default in the index of the data's era."""
        builder, index = self._builder, index or self.index
        if index.is_global:
            header = with_workspace(header, workspace, builder.profile.catalog.platform)
            self._headers[self.global_rows().path, index][chat_id] = header
            return
        if not is_plain_id(workspace.id):
            raise CursorkitError(f"'{workspace.id}' is not a workspace id. Use `cursorkit attach`.")
        require_readable(builder, workspace.database)
        editor = builder.rows(ensure_workspace(builder, workspace) / DATABASE_NAME)
        headers, header = self._headers[editor.path, index], without_workspace(header)
        headers[chat_id] = fuller_entry(headers.get(chat_id, header), header)

    def finish(self) -> None:
        """Plans to put the gathered entries into their indexes, or raises if one is damaged."""
        for (database, index), headers in self._headers.items():
            editor = self._builder.rows(database)
            if not index.is_global:  # such an entry may hold messages
                for entry in list(index.entries(editor, only=headers)):
                    headers[entry.chat_id] = fuller_entry(entry.header, headers[entry.chat_id])
            if not index.put(editor, headers):
                raise CursorkitError(
                    f"The chat list in {database} is damaged, so no chat can be added to it. "
                    "`cursorkit recover` may find an earlier version. Nothing was changed."
                )
        self._headers.clear()


def attach_chats(builder: PlanBuilder, named: Sequence[Conversation], target: Workspace) -> None:
    """Plans to give chats and their subagents to a workspace. No file path in them changes."""
    catalog, faults = builder.profile.catalog, find_index_faults(builder.profile)
    hidden = [
        *faults.mismatched,
        *faults.in_stale_index,
        *(chat for chat in named if not chat.is_indexed),
    ]
    unlisted = {chat.id for chat in hidden}
    moving = [
        chat
        for chat in catalog.with_subagents(chat.id for chat in named).values()
        if not obstacle_to_attaching(chat)
        and (chat.workspace_id != target.id or chat.id in unlisted)
    ]
    place, summary = catalog.display(target.location) or target.id, builder.intent.summary
    if not moving:
        summary.append(f"Nothing to do: already attached to {place}.")
        return
    _give_to_workspace(builder, target, moving, {chat.id for chat in named})
    summary.append(f"Attach {count(len(moving), 'chat')} to {place}. No file path in them changes.")
    losing = (chat for chat in moving if chat.workspace_id not in (None, target.id))
    places = sorted(
        {catalog.display(chat.location) or "a window with no folder" for chat in losing}
    )
    if places:
        summary.append(f"  They leave {first_few(places)}: a chat belongs to one workspace.")


def obstacle_to_attaching(chat: Conversation) -> str | None:
    """Says why a chat can't be given to another workspace, or returns None if it can."""
    if chat.format is Format.CLI:
        return (
            "a command-line chat belongs to its working directory. `cursorkit migrate` moves that."
        )
    if chat.has_nested_record or chat.is_outside_editor:
        return "Cursor can't open a chat of its kind. `cursorkit export` saves it as a file."
    if chat.state in (State.DELETED, State.DAMAGED):
        return f"it is {chat.state.value}. `cursorkit doctor` says whether a copy survives."
    return None


def _give_to_workspace(
    builder: PlanBuilder, target: Workspace, chats: list[Conversation], named: Collection[str]
) -> None:
    """Plans the entries, records, pins and transcripts that put chats under `target`."""
    indexer, owners = IndexEditor(builder), {chat.id: target for chat in chats}
    editor, platform = indexer.global_rows(), builder.profile.catalog.platform
    leaving: dict[tuple[Path, Index], set[str]] = defaultdict(set)
    for chat in chats:
        is_listed = chat.id in named or chat.is_indexed
        if is_listed:
            _list_under(builder.profile.chats, indexer, chat, target)
        _bind_record(builder, editor, chat, target)
        _move_pin(builder, chat, target)
        for link in chat.links:
            index = indexes.index_of_row(link.source.table, link.source.key)
            is_shown = link.is_entry or link.attribution is Attribution.OPEN_TAB
            if index and not index.is_global and is_shown and link.workspace_id != target.id:
                leaving[link.source.file, index].add(chat.id)
        builder.intent.chats.append(
            PlannedChat(chat.id, chat.title, chat.workspace_id, target.id, is_listed)
        )
    if damaged := indexes.rebind(
        editor, owners, lambda entry: with_workspace(entry.header, target, platform)
    ):
        raise CursorkitError(
            f"The header of chat {min(damaged)} is damaged, so it can't be attached. See "
            "`cursorkit doctor`."
        )
    indexer.finish()
    follow_projects(builder, editor, owners)
    # Last, so that a crash leaves a chat listed twice and never not at all.
    for (database, index), chat_ids in leaving.items():
        index.remove(builder.rows(database), chat_ids)
    move_copies(builder, owners)


def _list_under(
    chats: ChatStore, indexer: IndexEditor, chat: Conversation, target: Workspace
) -> None:
    """Lists a chat under `target`: in the index that Cursor reads, and in each list it is in."""
    entries = list(chats.entries(chat))
    for index, entry in entries:
        if not index.is_global:
            indexer.add(chat.id, entry.header, target, index)
    if not any(index is indexer.index or entry.source == chat.record for index, entry in entries):
        indexer.add(chat.id, chats.header(chat), target)


def _move_pin(builder: PlanBuilder, chat: Conversation, target: Workspace) -> None:
    """Plans to move a chat's pin to its new workspace. The Agents window keeps its own."""
    own_pins = builder.profile.parts.of(chat).pins()
    staying = (None, pins.AGENTS_WINDOW, target.id)
    leaving = [pin for pin in own_pins if pin.workspace_id not in staying]
    is_pinned_in_agents_window = any(pin.workspace_id == pins.AGENTS_WINDOW for pin in own_pins)
    is_in_agents_window = chat.workspace_id == pins.AGENTS_WINDOW and is_pinned_in_agents_window
    if (leaving or is_in_agents_window) and (editor := workspace_rows(builder, target)):
        pins.pin(editor, chat.id)
        for pin in leaving:
            pins.unpin(builder.rows(pin.database), [chat.id])


def _bind_record(
    builder: PlanBuilder, editor: RowEditor, chat: Conversation, target: Workspace
) -> None:
    """Plans to name the new workspace in a chat's record, which is created if it is absent."""
    key, platform = keys.RECORD.key(chat.id), builder.profile.catalog.platform
    if chat.record is None and chat.row_store and chat.row_store.file == editor.path:
        record, how = builder.profile.chats.rebuilt_record(chat, {})
        editor.edit_json(DISK_KV, key, lambda _: record, create=True)
        builder.note(f"Chat {chat.id} had no record. Its messages are listed {how}.")
    for table in KEY_VALUE_TABLES:
        editor.edit_json(
            table,
            key,
            lambda record: (
                with_workspace(record, target, platform) if workspace_id_in(record) else record
            ),
        )
