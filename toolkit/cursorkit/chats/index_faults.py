"""Finds chats whose content is intact, and that an index or a list has lost track of."""

from dataclasses import dataclass, field

from cursorkit.chats.profile import Profile
from cursorkit.format import indexes
from cursorkit.format.indexes.headers import needs_entry
from cursorkit.format.model import Attribution, Conversation, Format, State

_ROW_FORMATS = (Format.MESSAGE_ROWS, Format.PAGED)


@dataclass
class IndexFaults:
    """Holds the chats that an index has lost track of, grouped by what is wrong."""

    lost_lists: list[Conversation] = field(default_factory=list)
    unreadable_rows: list[Conversation] = field(default_factory=list)
    """The list is lost, and no message row is fit to be listed."""
    mismatched: list[Conversation] = field(default_factory=list)
    """The header's `workspaceId` column and its JSON name different workspaces."""
    unindexed: list[Conversation] = field(default_factory=list)
    """Known to be a workspace's, in an index of this era or not at all."""
    ownerless: list[Conversation] = field(default_factory=list)
    in_stale_index: list[Conversation] = field(default_factory=list)
    """Only in the global index that this Cursor does not read."""
    dropped_by_upgrade: list[Conversation] = field(default_factory=list)
    """From before Cursor 3, and now in no index."""
    older: list[Conversation] = field(default_factory=list)
    """Only in a workspace's list, beside a Cursor 3 index."""
    newer: list[Conversation] = field(default_factory=list)
    """Only in a global index, which Cursor before 3 does not read."""
    hidden_by_downgrade: list[Conversation] = field(default_factory=list)


def is_in_editor(chat: Conversation) -> bool:
    """Returns True if the editor could open a chat, given an index entry for it."""
    return chat.format in (*_ROW_FORMATS, Format.INLINE) and chat.state is State.ACTIVE


def find_index_faults(profile: Profile) -> IndexFaults:
    """Sorts out the chats that have no list of messages, no entry, or a wrong entry."""
    catalog, database = profile.catalog, profile.global_database
    path = profile.layout.global_database
    active = catalog.active_index and catalog.active_index.attribution
    faults = IndexFaults()
    entries = indexes.global_entries(database) if database else ()
    split = {entry.chat_id for entry in entries if entry.is_split}
    # With a database unread, or not given, a chat may well be indexed where we can't see.
    sees_all = profile.layout.user_directory is not None and not any(
        file.error for file in catalog.databases
    )
    for chat in catalog.conversations.values():
        kinds = {link.attribution for link in chat.links}
        if chat.id in split and chat.state is not State.DELETED:
            faults.mismatched.append(chat)
        body = chat.row_store or chat.record
        if not is_in_editor(chat) or body is None:
            continue
        if chat.format in _ROW_FORMATS and not chat.listed_messages and body.file == path:
            if not profile.chats.list_rows(chat)[0]:
                faults.unreadable_rows.append(chat)
                continue
            faults.lost_lists.append(chat)
        if not needs_entry(chat):
            continue
        if kinds & _global_kinds() and chat.workspace_id is None:
            if active not in kinds:
                faults.ownerless.append(chat)
        elif kinds & _global_kinds():
            if active not in kinds:
                faults.in_stale_index.append(chat)
            if Attribution.WORKSPACE_LIST not in kinds:
                faults.newer.append(chat)
        elif Attribution.WORKSPACE_LIST in kinds:
            if active:
                faults.older.append(chat)
        elif not sees_all or body.file != path:
            continue
        elif chat.workspace_id is None:
            faults.ownerless.append(chat)
        elif active and Attribution.RECORD not in kinds and chat.record:
            faults.dropped_by_upgrade.append(chat)
        else:
            faults.unindexed.append(chat)
    faults.hidden_by_downgrade = _hidden_by_downgrade(profile, faults.newer)
    return faults


def _hidden_by_downgrade(profile: Profile, newer: list[Conversation]) -> list[Conversation]:
    """Returns the chats in `newer` if the user has gone back to a Cursor before version 3.

    Cursor 3 removes a workspace's list, so an entry there that is newer than every header shows
    that.
    """
    latest_header = 0.0
    latest_entry: dict[str | None, float] = {}
    for chat in profile.catalog.conversations.values():
        for link in chat.links:
            if link.attribution in _global_kinds():
                latest_header = max(latest_header, link.updated_ms)
            elif link.attribution is Attribution.WORKSPACE_LIST:
                known = latest_entry.get(link.workspace_id, 0)
                latest_entry[link.workspace_id] = max(known, link.updated_ms)
    is_downgraded = any(latest_entry.get(chat.workspace_id, 0) > latest_header for chat in newer)
    return newer if is_downgraded else []


def _global_kinds() -> set[Attribution]:
    """Returns the attributions of the indexes that are in the global database."""
    return {index.attribution for index in indexes.in_database(is_global=True)}
