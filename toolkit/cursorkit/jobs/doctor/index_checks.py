"""Chats whose content is intact, and that an index or a list has lost track of."""

from dataclasses import dataclass, field

from cursorkit.history import index
from cursorkit.history.model import GLOBAL_INDEXES, Attribution, Conversation, Format, State
from cursorkit.jobs.indexing import list_rows
from cursorkit.profile import Profile

_ROW_FORMATS = (Format.MESSAGE_ROWS, Format.PAGED)


@dataclass
class IndexFaults:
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
    """Whether the editor could open it, given an index entry."""
    return chat.format in (*_ROW_FORMATS, Format.INLINE) and chat.state is State.ACTIVE


def find_index_faults(profile: Profile) -> IndexFaults:
    catalog, path, faults = profile.catalog, profile.layout.global_database, IndexFaults()
    is_readable = path is not None and path.exists() and path not in profile.warnings.unreadable
    columns = index.workspace_columns(profile.reader.open(path)) if path and is_readable else {}
    # With a database unread, or not given, a chat may well be indexed where we can't see.
    sees_all = profile.layout.user_directory is not None and not any(
        s.error for s in catalog.stores
    )
    for chat in catalog.conversations.values():
        kinds = {claim.attribution for claim in chat.claims}
        is_in_table = (
            chat.attribution is Attribution.HEADER_TABLE and chat.state is not State.DELETED
        )
        if is_in_table and columns.get(chat.id, chat.workspace_id) != chat.workspace_id:
            faults.mismatched.append(chat)
        body = chat.row_store or chat.record
        if not is_in_editor(chat) or body is None:
            continue
        if chat.format in _ROW_FORMATS and not chat.listed_messages and body.file == path:
            if not list_rows(profile, chat)[0]:
                faults.unreadable_rows.append(chat)
                continue
            faults.lost_lists.append(chat)
        if chat.parent_id or chat.id.startswith(("task-", "bc-")):
            continue
        if kinds.intersection(GLOBAL_INDEXES) and chat.workspace_id is None:
            faults.ownerless += [] if catalog.ruling_index in kinds else [chat]
        elif kinds.intersection(GLOBAL_INDEXES):
            if catalog.ruling_index not in kinds:
                faults.in_stale_index.append(chat)
            if Attribution.WORKSPACE_LIST not in kinds:
                faults.newer.append(chat)
        elif Attribution.WORKSPACE_LIST in kinds:
            faults.older += [chat] if catalog.ruling_index else []
        elif not sees_all or body.file != path:
            continue
        elif chat.workspace_id is None:
            faults.ownerless.append(chat)
        elif catalog.ruling_index and Attribution.RECORD not in kinds and chat.record:
            faults.dropped_by_upgrade.append(chat)
        else:
            faults.unindexed.append(chat)
    faults.hidden_by_downgrade = _hidden_by_downgrade(profile, faults.newer)
    return faults


def _hidden_by_downgrade(profile: Profile, newer: list[Conversation]) -> list[Conversation]:
    """Cursor 3 removes the list, so an entry newer than every header shows a downgrade."""
    latest_header, latest_entry = 0.0, dict[str | None, float]()
    for chat in profile.catalog.conversations.values():
        for claim in chat.claims:
            if claim.attribution in GLOBAL_INDEXES:
                latest_header = max(latest_header, claim.updated_ms)
            elif claim.attribution is Attribution.WORKSPACE_LIST:
                known = latest_entry.get(claim.workspace_id, 0)
                latest_entry[claim.workspace_id] = max(known, claim.updated_ms)
    is_downgraded = any(latest_entry.get(chat.workspace_id, 0) > latest_header for chat in newer)
    return newer if is_downgraded else []
