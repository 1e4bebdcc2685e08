"""What a chat's header says of it. Its record repeats most of that."""

from collections.abc import Callable

from cursorkit.format.indexes.workspaces import from_identifier, to_identifier
from cursorkit.format.messages.times import epoch_ms, first_time
from cursorkit.format.model import Conversation, Source, Workspace
from cursorkit.paths.location import Platform
from cursorkit.text.jsontext import Json, as_list, as_text, dig

_CREATED = ("createdAt", "created_at", "createdAtMs", "timestamp", "date", "time")
_UPDATED = (
    "lastUpdatedAt",
    "lastSendTime",
    "updatedAt",
    "updated_at",
    "updatedAtMs",
    "lastModified",
)
_CHECKPOINTED = ("conversationCheckpointLastUpdatedAt",)
_CHILD_LISTS = ("subagentComposerIds", "subComposerIds")
_PLACEHOLDER = "New Agent"
_FROM_RECORD = ("unifiedMode", "forceMode", "subtitle", "subagentInfo", "isBestOfNSubcomposer")


def child_ids(header: Json) -> list[str]:
    lists = (as_list(header.get(name)) for name in _CHILD_LISTS)
    return [child for children in lists for child in children if as_text(child)]


def number(value: Json) -> int | float | None:
    return value if isinstance(value, int | float) and abs(value) < 2**63 else None


def recency(header: Json) -> int | float:
    for name in ("lastUpdatedAt", "createdAt", "lastSendTime"):
        if time := number(dig(header, name)):
            return time
    return 0


def saved_at(record: Json) -> int | float:
    return number(record.get("lastUpdatedAt") or record.get("lastSendTime")) or 0


def parent_id(header: Json) -> str | None:
    about = dig(header, "subagentInfo")
    if about is None:
        return None
    return as_text(dig(about, "parentComposerId")) or as_text(dig(about, "parentAgentId"))


def is_blanked(header: Json) -> bool:
    """As Cursor leaves the entry of a chat that the user deletes."""
    return dig(header, "isArchived") is True and not (
        dig(header, "name") or dig(header, "subtitle")
    )


def bound_to(header: Json) -> str | None:
    """The id of the workspace that a header or record names."""
    return as_text(dig(header, "workspaceIdentifier", "id"))


def bound(value: Json, workspace: Workspace, platform: Platform) -> Json:
    """A header or record bound to another workspace, with no file path changed."""
    if not isinstance(value, dict) or bound_to(value) == workspace.id:
        return value
    identifier = to_identifier(workspace, platform)
    result = {**value, "workspaceIdentifier": identifier}
    if dig(value, "agentLocation", "type") == "local":
        result["agentLocation"] = {**value["agentLocation"], "environment": identifier}
    return result


def workspace_of(header: Json) -> Workspace | None:
    return from_identifier(dig(header, "workspaceIdentifier"))


def worktree_source(header: Json) -> tuple[str | None, str | None]:
    """The path and the workspace id that a chat's git worktree was made from."""
    place = dig(header, "agentLocation")
    return as_text(dig(place, "sourceRepoRootPath")), as_text(dig(place, "sourceEnvironment", "id"))


def pending_edit_owner(value: Json) -> str | None:
    return as_text(dig(value, "composerMetadata", "composerId"))


def is_expected_here(chat_id: str, header: Json) -> bool:
    """Whether an entry's content should be on this machine: a draft's or a cloud chat's is not."""
    return not (chat_id.startswith(("bc-", "empty-state-draft")) or dig(header, "isDraft"))


def needs_entry(chat: Conversation) -> bool:
    return not (chat.parent_id or chat.id.startswith(("task-", "bc-")))


def holds_messages(header: Json) -> bool:
    """As a tab does, and the earliest entries of a workspace's list."""
    return "conversation" in header or "tabId" in header


def with_id(record: Json, chat_id: str) -> dict[str, Json]:
    return {**record, "composerId": chat_id}


def made_header(chat: Conversation, stored: Json, record: Callable[[], Json]) -> dict[str, Json]:
    """A header with no messages in it, from the one that is `stored`, else from the record."""
    if not stored or "conversation" in stored:
        known = stored or record()
        stored = {name: known[name] for name in _FROM_RECORD if name in known}
    times = {"createdAt": chat.created_at, "lastUpdatedAt": chat.updated_at}
    # Cursor's start-up scan skips a header with no name.
    name = chat.title if chat.is_named and chat.title else "Untitled chat"
    made = {"type": "head", "composerId": chat.id, "name": name}
    dated = {name: epoch_ms(time) for name, time in times.items() if time}
    return with_id(stored | {n: v for n, v in (made | dated).items() if n not in stored}, chat.id)


def states_update_time(header: Json) -> bool:
    return first_time(header, _UPDATED)[0] is not None


def describe(chat: Conversation, header: Json, source: Source) -> None:
    """Take whatever a header, record or tab tells that is not known yet."""
    for title in map(header.get, ("name", "chatTitle", "title")):
        if not (chat.title and chat.is_named) and as_text(title) and title != _PLACEHOLDER:
            chat.title, chat.is_named = title, True
    time, member = first_time(header, _CREATED)
    chat.note_start(time, source, member)
    for members in (_UPDATED, _CHECKPOINTED):
        time, member = first_time(header, members)
        chat.note_save(time, source, member)
    chat.model = chat.model or as_text(header.get("lastUsedModel"))
    chat.archived = chat.archived or header.get("isArchived") is True
    chat.parent_id = chat.parent_id or parent_id(header)
    if any(map(header.get, _CHILD_LISTS)):
        chat.child_ids = list(dict.fromkeys([*chat.child_ids, *child_ids(header)]))
