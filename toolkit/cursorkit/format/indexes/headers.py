"""Reads and builds chat headers: a chat's title, times, workspace, parent and children.

A header is the JSON object in an index entry. A chat's record repeats most of its members, so most
of these functions accept either.
"""

from collections.abc import Callable, Mapping
from datetime import datetime

from cursorkit.format.indexes.workspaces import from_identifier, to_identifier
from cursorkit.format.messages.times import epoch_ms, first_time, parse_time
from cursorkit.format.model import Conversation, Source, Workspace
from cursorkit.paths.location import Platform
from cursorkit.text.jsontext import Json, as_list, as_text, dig

_CREATED_MEMBERS = ("createdAt", "created_at", "createdAtMs", "timestamp", "date", "time")
_UPDATED_MEMBERS = (
    "lastUpdatedAt",
    "lastSendTime",
    "updatedAt",
    "updated_at",
    "updatedAtMs",
    "lastModified",
)
_CHECKPOINT_TIME_MEMBERS = ("conversationCheckpointLastUpdatedAt",)
_CHILD_LISTS = ("subagentComposerIds", "subComposerIds")
_PLACEHOLDER_TITLE = "New Agent"
_COPIED_MEMBERS = ("unifiedMode", "forceMode", "subtitle", "subagentInfo", "isBestOfNSubcomposer")

DELETION_TIME = "lastUpdatedAt"
"""The member of a blank header that says when its chat was deleted."""


def child_ids(header: Json) -> list[str]:
    """Returns the ids of the subagent chats and other child chats that a header lists."""
    lists = (as_list(header.get(name)) for name in _CHILD_LISTS)
    return [child for children in lists for child in children if as_text(child)]


def number(value: Json) -> int | float | None:
    """Returns a JSON value if it is a number within SQLite's 64-bit range, or else None."""
    return value if isinstance(value, int | float) and abs(value) < 2**63 else None


def recency(header: Json) -> int | float:
    """Returns the time in milliseconds that a chat is sorted by, or 0 if its header has none."""
    for name in ("lastUpdatedAt", "createdAt", "lastSendTime"):
        if time := number(dig(header, name)):
            return time
    return 0


def saved_at(record: Json) -> int | float:
    """Returns when a chat's record was last updated, in milliseconds, or 0 if it does not say."""
    return number(record.get("lastUpdatedAt") or record.get("lastSendTime")) or 0


def parent_id(header: Json) -> str | None:
    """Returns the id of the chat that started a subagent, or None for any other chat's header."""
    subagent_info = dig(header, "subagentInfo")
    if subagent_info is None:
        return None
    return as_text(dig(subagent_info, "parentComposerId")) or as_text(
        dig(subagent_info, "parentAgentId")
    )


def deletion_time(header: Json) -> datetime | None:
    """Returns when a chat was deleted, given the blank header that it left."""
    return parse_time(dig(header, DELETION_TIME))


def is_blanked(header: Json) -> bool:
    """Returns True if a header is archived and nameless, as Cursor leaves a deleted chat's."""
    if dig(header, "isArchived") is not True:
        return False
    return not (dig(header, "name") or dig(header, "subtitle"))


def unblanked(header: Json) -> dict[str, Json]:
    """Returns a header without what Cursor set in deleting its chat: the flag and the time."""
    marks = ("isArchived", "lastUpdatedAt") if is_blanked(header) else ()
    return {name: value for name, value in header.items() if name not in marks}


def workspace_id_in(header: Json) -> str | None:
    """Returns the id of the workspace that a chat's header or record names."""
    return as_text(dig(header, "workspaceIdentifier", "id"))


def with_workspace(value: Json, workspace: Workspace, platform: Platform) -> Json:
    """Returns a chat's header or record assigned to a workspace, with no file path changed."""
    if not isinstance(value, dict) or workspace_id_in(value) == workspace.id:
        return value
    identifier = to_identifier(workspace, platform)
    result = {**value, "workspaceIdentifier": identifier}
    if dig(value, "agentLocation", "type") == "local":
        result["agentLocation"] = {**value["agentLocation"], "environment": identifier}
    return result


def workspace_of(header: Json) -> Workspace | None:
    """Returns the workspace that a chat's header names, with its location if that is stored."""
    return from_identifier(dig(header, "workspaceIdentifier"))


def worktree_source(header: Json) -> tuple[str | None, str | None]:
    """Returns the path and the workspace id that a chat's git worktree was made from."""
    agent_location = dig(header, "agentLocation")
    path = as_text(dig(agent_location, "sourceRepoRootPath"))
    workspace_id = as_text(dig(agent_location, "sourceEnvironment", "id"))
    return path, workspace_id


def pending_edit_owner(value: Json) -> str | None:
    """Returns the id of the chat that made an edit that awaits review, given the edit's value."""
    return as_text(dig(value, "composerMetadata", "composerId"))


def is_expected_here(chat_id: str, header: Json) -> bool:
    """Returns True if a listed chat should have local content. Drafts and cloud chats need none."""
    return not (chat_id.startswith(("bc-", "empty-state-draft")) or dig(header, "isDraft"))


def needs_entry(chat: Conversation) -> bool:
    """Returns True if a chat should have an index entry. Subagents and cloud chats need none."""
    return not (chat.parent_id or chat.id.startswith(("task-", "bc-")))


def holds_messages(header: Json) -> bool:
    """Returns True if an index entry contains its chat's messages.

    A chat tab does, and so do the earliest entries of a workspace's list.
    """
    return "conversation" in header or "tabId" in header


def with_id(record: Json, chat_id: str) -> dict[str, Json]:
    """Returns a copy of a chat's record or header with its `composerId` set to `chat_id`."""
    return {**record, "composerId": chat_id}


def with_name_of(header: dict[str, Json], record: Mapping[str, Json]) -> dict[str, Json]:
    """Returns a header with the title that a record has, or unchanged if that has none."""
    return {**header, "name": record["name"]} if "name" in record else header


def build_header(chat: Conversation, stored: Json, record: Callable[[], Json]) -> dict[str, Json]:
    """Builds an index header for a chat, with no messages in it.

    It starts from the `stored` header, or if there is none from the record that `record` loads. A
    name or time that is missing is taken from `chat`.
    """
    if not stored or "conversation" in stored:
        original = stored or record()
        stored = {name: original[name] for name in _COPIED_MEMBERS if name in original}
    # Cursor's start-up scan skips a header with no name.
    title = chat.title if chat.is_named and chat.title else "Untitled chat"
    defaults: dict[str, Json] = {"type": "head", "composerId": chat.id, "name": title}
    if chat.created_at:
        defaults["createdAt"] = epoch_ms(chat.created_at)
    if chat.updated_at:
        defaults["lastUpdatedAt"] = epoch_ms(chat.updated_at)
    missing = {name: value for name, value in defaults.items() if name not in stored}
    return with_id(stored | missing, chat.id)


def states_update_time(header: Json) -> bool:
    """Returns True if a header holds a readable time of its chat's last update."""
    return first_time(header, _UPDATED_MEMBERS)[0] is not None


def describe(chat: Conversation, header: Json, source: Source) -> None:
    """Fills in a chat's title, times, model and relatives from a header, a record or a tab.

    What the chat already has is kept, except that a later save time wins, and that a stored name
    replaces a title made from the first prompt.
    """
    for title in map(header.get, ("name", "chatTitle", "title")):
        has_name = chat.title and chat.is_named
        if not has_name and as_text(title) and title != _PLACEHOLDER_TITLE:
            chat.title = title
            chat.is_named = True
    time, member = first_time(header, _CREATED_MEMBERS)
    chat.note_start(time, source, member)
    for members in (_UPDATED_MEMBERS, _CHECKPOINT_TIME_MEMBERS):
        time, member = first_time(header, members)
        chat.note_save(time, source, member)
    chat.model = chat.model or as_text(header.get("lastUsedModel"))
    chat.archived = chat.archived or header.get("isArchived") is True
    chat.parent_id = chat.parent_id or parent_id(header)
    if any(map(header.get, _CHILD_LISTS)):
        chat.child_ids = list(dict.fromkeys([*chat.child_ids, *child_ids(header)]))
