"""Plans index entries and message lists, in the form that the data's own Cursor reads."""

from collections import defaultdict
from collections.abc import Container
from functools import partial
from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.editor import RowEditor
from cursorkit.change.merging import CHAT_LISTS, unite
from cursorkit.errors import CursorkitError
from cursorkit.history import families, index, records
from cursorkit.history.fields import entry_id
from cursorkit.history.messages import order_unlisted, read_record
from cursorkit.history.model import INDEXES, Attribution, Conversation, Source, Workspace
from cursorkit.history.times import epoch_ms
from cursorkit.history.workspaces import is_plain_id, to_identifier
from cursorkit.jobs.migrate.workspaces import ensure_workspace, require_readable
from cursorkit.jsontext import Json, as_dict, as_list, dig, try_parse
from cursorkit.profile import Profile
from cursorkit.storage.database import DISK_KV, HEADERS, ITEMS, text_row
from cursorkit.storage.layout import DATABASE_NAME

_FROM_RECORD = ("unifiedMode", "forceMode", "subtitle", "subagentInfo", "isBestOfNSubcomposer")
_PLACE_MEMBERS = ("workspaceIdentifier", "agentLocation", "agentLocationHistory", "trackedGitRepos")
_RECORD_VERSION = 3  # the first whose messages are rows


class Headers:
    """Finds the header that a chat has, or makes one from its record."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self._lists: dict[object, dict[str, Json]] = {}

    def stored(self, chat: Conversation) -> dict[str, Json]:
        for claim in chat.claims:
            source = claim.source
            if claim.attribution not in INDEXES or source.table is None or source.key is None:
                continue
            if source not in self._lists or source.table == HEADERS:
                row = self.profile.reader.open(source.file).get(source.table, source.key)
                value = try_parse(row and row.value)
                if source.table == HEADERS and as_dict(value):
                    return as_dict(value)
                self._lists[source] = dict(
                    [*index.listed_headers(value), *index.listed_tabs(value)]
                )
            if chat.id in self._lists[source]:
                return as_dict(self._lists[source][chat.id])
        return {}

    def of(self, chat: Conversation) -> dict[str, Json]:
        """Without the messages that the earliest entries hold."""
        stored = self.stored(chat)
        if not stored or "conversation" in stored:
            record = stored or read_record(chat, self.profile.reader.open)
            stored = {name: record[name] for name in _FROM_RECORD if name in record}
        times = {"createdAt": chat.created_at, "lastUpdatedAt": chat.updated_at}
        # Cursor's start-up scan skips a header with no name.
        made = {"type": "head", "composerId": chat.id, "name": chat.title or "Untitled chat"}
        return (
            made
            | {name: epoch_ms(time) for name, time in times.items() if time}
            | stored
            | {"composerId": chat.id}
        )


def with_owner(value: Json, workspace: Workspace, profile: Profile) -> Json:
    """A header or record bound to another workspace, with no file path changed."""
    if not isinstance(value, dict) or dig(value, "workspaceIdentifier", "id") == workspace.id:
        return value
    identifier = to_identifier(workspace, profile.catalog.platform)
    bound = {**value, "workspaceIdentifier": identifier}
    if dig(value, "agentLocation", "type") == "local":
        bound["agentLocation"] = {**value["agentLocation"], "environment": identifier}
    return bound


class Indexer:
    """Entries for one list are gathered, so that the list is rewritten once. Call `finish`."""

    def __init__(self, builder: PlanBuilder, *, is_newer: bool = False) -> None:
        """`is_newer` says that this is Cursor 3's data, where the data itself can't."""
        self._builder = builder
        self._profile = builder.profile
        catalog = builder.profile.catalog
        # Cursor 3 with no index yet, as after it replaced its database. Every 3.x reads the list.
        is_newer |= any(workspace.has_left_list for workspace in catalog.workspaces.values())
        self.ruling = catalog.ruling_index or (Attribution.GLOBAL_LIST if is_newer else None)
        self._entries: dict[tuple[Path, str], list[Json]] = defaultdict(list)

    def global_rows(self) -> RowEditor:
        layout = self._profile.layout
        require_readable(self._builder, layout.global_database)
        return self._builder.rows(layout.global_database or layout.root)

    def add(self, header: dict[str, Json], workspace: Workspace, chat: str | None = None) -> None:
        """List a chat in the index of the data's era. `chat` tags the row for an import's undo."""
        if self.ruling is None:
            self.add_to_workspace(header, workspace)
            return
        header, editor = with_owner(header, workspace, self._profile), self.global_rows()
        chat_id = header["composerId"]
        if self.ruling is Attribution.HEADER_TABLE:
            editor.hold(
                HEADERS, text_row(chat_id, header), index.derived_columns(chat_id, header), chat
            )
        else:
            self._entries[editor.path, families.GLOBAL_LIST].append(header)

    def add_to_workspace(
        self, entry: dict[str, Json], workspace: Workspace, key: str = families.WORKSPACE_LIST
    ) -> None:
        if not is_plain_id(workspace.id):
            raise CursorkitError(f"'{workspace.id}' is not a workspace id. Use `cursorkit attach`.")
        require_readable(self._builder, workspace.database)
        database = ensure_workspace(self._builder, workspace) / DATABASE_NAME
        self._builder.rows(database)
        unbound = {name: value for name, value in entry.items() if name not in _PLACE_MEMBERS}
        self._entries[database, key].append(unbound)

    def finish(self) -> None:
        for (database, key), entries in self._entries.items():
            addition = (
                partial(unite, incoming={CHAT_LISTS[key]: entries})
                if key in CHAT_LISTS
                else partial(_with_headers, headers=entries)
            )
            if not self._builder.rows(database).edit_json(ITEMS, key, addition, create=True):
                raise CursorkitError(
                    f"{database}, {ITEMS} '{key}' is damaged, so no chat can be added to it. "
                    "`cursorkit recover` may find an earlier version. Nothing was changed."
                )
        self._entries.clear()


def _with_headers(listing: Json, headers: list[Json]) -> Json:
    """Each header takes the place of the chat's present one, or goes at the end."""
    new = {entry_id(header): header for header in headers}
    kept = [new.pop(entry_id(each), each) for each in as_list(dig(listing, "allComposers"))]
    return {**as_dict(listing), "allComposers": [*kept, *new.values()]}


def list_rows(
    profile: Profile, chat: Conversation, but: Container[str] = ()
) -> tuple[list[Json], str]:
    """List entries for the chat's readable message rows, and in words how they were ordered."""
    message_ids, how = order_unlisted(chat, profile.reader.open)
    store = chat.row_store or Source(Path())
    listing: list[Json] = []
    for message_id in (each for each in message_ids if each not in but):
        key = f"{families.MESSAGE}{chat.id}:{message_id}"
        row = profile.reader.open(store.file).get(store.table or DISK_KV, key)
        message = try_parse(row and row.value)
        if isinstance(message, dict):
            listing.append({"bubbleId": message_id, "type": 1 if message.get("type") == 1 else 2})
    return listing, how


def rebuilt_record(
    headers: Headers, chat: Conversation, record: dict[str, Json]
) -> tuple[dict[str, Json], str]:
    """A record that lists the chat's message rows, and in words how they were ordered."""
    listing, how = list_rows(headers.profile, chat)
    if not record:
        header = headers.of(chat)
        known = {name: header[name] for name in records.HEADER_MEMBERS if name in header}
        record = {"_v": _RECORD_VERSION, "composerId": chat.id, **known, "conversationMap": {}}
    # A list in the record is read before any page, in every version that has pages.
    return {**record, records.MESSAGE_LIST: listing}, how
