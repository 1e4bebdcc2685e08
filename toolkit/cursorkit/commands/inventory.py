"""Takes an inventory: databases, key families, conversations, workspaces and unknown data."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile, subject_of
from cursorkit.chats.shown import fields_of
from cursorkit.chats.space import Space, space_of
from cursorkit.chats.store import in_reading_order
from cursorkit.errors import UnreadableError
from cursorkit.format.keys import DISK_KV, KNOWN_TABLES
from cursorkit.format.messages.parsing import parse_message
from cursorkit.format.messages.records import message_id
from cursorkit.format.model import Attribution, Conversation, Format, Source, State, Workspace
from cursorkit.format.stores import unknown_databases
from cursorkit.format.stores.base import DatabaseFile, Role
from cursorkit.paths.location import Platform
from cursorkit.secrets.redaction import masked_title
from cursorkit.sources.folders import FolderStatus
from cursorkit.sources.layout import backup_files
from cursorkit.system.copying import pending_files, stamp
from cursorkit.text.wording import first_few

# If the editor's chats are larger than this, only a sample is checked for unknown formats.
_BYTES_READ_WHOLE = 32 << 20
_SAMPLED_CHATS = 100
_SAMPLED_MESSAGES_PER_CHAT = 20
_LARGEST_CHATS_LISTED = 10


@dataclass(frozen=True)
class Unknown:
    """Counts one kind of stored data that cursorkit does not understand."""

    what: str
    count: int
    example: str
    """Where one example is: a chat's id, a file or a table."""


@dataclass(frozen=True)
class DatabaseInfo:
    """Describes one database file: its role, its size and any error in reading it."""

    path: Path
    role: Role
    bytes: int
    wal_bytes: int
    free_bytes: int | None
    """The size of the database's free pages. None for a file that was not opened."""
    error: str | None


@dataclass(frozen=True)
class TableInfo:
    """Counts the rows and bytes of one table, summed over every database that was read."""

    name: str
    rows: int
    bytes: int


@dataclass(frozen=True)
class KeyType:
    """Counts the rows and bytes of one key family, summed over every database."""

    table: str
    family: str
    rows: int
    bytes: int
    share: float
    """The family's fraction of the bytes of all values, from 0 to 1."""
    known: bool


@dataclass(frozen=True)
class ChatCounts:
    """Counts conversations by state and by format. The total excludes deleted ones."""

    total: int
    active: int
    empty: int
    damaged: int
    deleted: int
    by_format: dict[str, int]


@dataclass(frozen=True)
class WorkspaceInfo:
    """Describes one workspace, and counts its chats, messages and bytes."""

    id: str
    location: str | None
    status: FolderStatus
    conversations: ChatCounts
    messages: int
    bytes: int
    stranded: bool
    """True if the workspace has chats that opening its folder would not show."""
    aliases: list[str]
    """The ids of other workspaces that reach the same folder through a symlink."""


@dataclass(frozen=True)
class ChatInfo:
    """Describes one conversation, and where it is stored."""

    id: str
    title: str | None
    state: State
    format: Format
    messages: int
    bytes: int
    workspace_id: str | None
    attribution: Attribution
    sources: list[Source]


@dataclass(frozen=True)
class Inventory:
    """Reports what one Cursor installation holds."""

    host: str
    user: str
    """The user on `host` whose data this is. Either name may be `unknown`."""
    data: Path
    platform: Platform
    searched: list[Path]
    databases: list[DatabaseInfo]
    tables: list[TableInfo]
    key_types: list[KeyType]
    conversations: ChatCounts
    messages: int
    workspaces: list[WorkspaceInfo]
    unattributed: ChatCounts
    largest_chats: list[ChatInfo]
    not_understood: list[Unknown] = field(default_factory=list)
    sampled: bool = False
    """True if only the newest messages were checked for data that is not understood."""
    space: Space | None = None


def take_inventory(profile: Profile, *, deep: bool = False, space: bool = False) -> Inventory:
    """Counts a profile's databases, key families, conversations and workspaces.

    `deep` checks every message for data that is not understood, however many there are. `space`
    reads every row, to give each chat and workspace the bytes that only it keeps alive.
    """
    profile.measure()
    catalog = profile.catalog
    layout = profile.layout
    chats_by_workspace = catalog.by_workspace
    aliases = _symlink_aliases(catalog)
    workspaces = [
        _workspace_info(
            catalog, workspace, chats_by_workspace[workspace.id], aliases.get(workspace.id, [])
        )
        for workspace in catalog.workspaces.values()
    ]
    workspaces.sort(key=lambda info: (-info.conversations.active, info.location or "~", info.id))

    key_types = _total_by_key_type(catalog.databases)
    unknown_types = [key_type for key_type in key_types if not key_type.known]
    if unknown_types:
        families = [key_type.family for key_type in unknown_types]
        profile.warnings.add(
            f"Unknown key families, counted but not read: {first_few(families, 8)}."
        )
    not_understood, sampled = find_unknown_data(profile, deep=deep)
    not_understood += [
        Unknown(f"key family '{key_type.family}'", key_type.rows, key_type.table)
        for key_type in unknown_types
    ]

    chats = list(profile.conversations())
    largest_first = [chat for chat in chats if chat.bytes]
    largest_first.sort(key=lambda chat: (-chat.bytes, chat.id))
    subject = subject_of(profile)
    return Inventory(
        host=subject.host,
        user=subject.user,
        data=layout.data_directory,
        platform=catalog.platform,
        searched=list(layout.searched),
        databases=[
            _database_info(file) for file in [*catalog.databases, *_unopened_databases(profile)]
        ],
        tables=_total_by_table(key_types),
        key_types=key_types,
        conversations=count_chats(catalog.conversations.values()),
        messages=sum(chat.messages for chat in chats),
        workspaces=workspaces,
        unattributed=count_chats(chats_by_workspace[None]),
        largest_chats=[
            fields_of(ChatInfo, chat, title=masked_title(chat.title))
            for chat in largest_first[:_LARGEST_CHATS_LISTED]
        ],
        not_understood=not_understood,
        sampled=sampled,
        space=space_of(profile, masked_title) if space else None,
    )


def find_unknown_data(profile: Profile, *, deep: bool) -> tuple[list[Unknown], bool]:
    """Counts the data that cursorkit does not understand, and says if messages were only sampled.

    The editor's messages are sampled when there are many, unless `deep` is set.
    """
    catalog = profile.catalog
    chats = [
        chat
        for chat in catalog.conversations.values()
        if chat.messages and not chat.is_outside_editor
    ]
    is_sample = not deep and sum(chat.bytes for chat in chats) > _BYTES_READ_WHOLE
    if is_sample:  # a new format shows in the newest messages
        chats.sort(key=lambda chat: -chat.updated_at.timestamp() if chat.updated_at else 0)
        del chats[_SAMPLED_CHATS:]
    outside_messages = [
        (kind, place) for kind, places in catalog.unknown.items() for place in places
    ]
    outside_messages += [("store", str(path)) for path in _unsupported_databases(profile)]
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for kind, place in chain(outside_messages, _unknown_in_messages(profile, chats, is_sample)):
        counts[kind] += 1
        examples.setdefault(kind, place)
    unknown = [Unknown(kind, count, examples[kind]) for kind, count in counts.most_common()]
    return unknown, is_sample


def _unknown_in_messages(
    profile: Profile, chats: list[Conversation], is_sample: bool
) -> Iterator[tuple[str, str]]:
    """Yields a description and a chat id for each part of a message that is not understood.

    With `is_sample`, only the last few messages of each chat are checked.
    """
    for done, chat in enumerate(in_reading_order(chats), 1):
        sampled_ids = None
        if is_sample:
            with suppress(UnreadableError):  # reading the messages reports the error
                entries = profile.chats.message_list(chat)[-_SAMPLED_MESSAGES_PER_CHAT:]
                sampled_ids = set(filter(None, map(message_id, entries)))
        for name, value, source, _ in profile.chats.stored_messages(chat, sampled_ids):
            if isinstance(value, dict):
                for kind in parse_message(value, chat.id, name, source).unknown:
                    yield kind, chat.id
        profile.progress("Checking formats", done, len(chats))


def _unsupported_databases(profile: Profile) -> Iterator[Path]:
    """Yields the databases in Cursor's folders that cursorkit has no reader for.

    The agent host's own database is left out if it has no rows.
    """
    known = {file.path for file in profile.catalog.databases}
    agent_host_stores = profile.layout.agent_host_stores()
    for path in unknown_databases(profile.layout, known):
        if path in agent_host_stores:
            with suppress(UnreadableError):
                database = profile.reader.open(path)
                row_counts = (database.measure(table)[0] for table in database.tables)
                if not any(row_counts):
                    continue
        yield path


def count_chats(chats: Iterable[Conversation]) -> ChatCounts:
    """Counts chats by the state and format of the fullest copy of each."""
    chats = [chat.fullest for chat in chats]
    states = Counter(chat.state for chat in chats)
    formats = Counter(chat.format.value for chat in chats if chat.state is not State.DELETED)
    return ChatCounts(
        total=len(chats) - states[State.DELETED],
        active=states[State.ACTIVE],
        empty=states[State.EMPTY],
        damaged=states[State.DAMAGED],
        deleted=states[State.DELETED],
        by_format=dict(formats.most_common()),
    )


def _unopened_databases(profile: Profile) -> list[DatabaseFile]:
    """Returns the settings, agent host and backup databases, which the catalog does not open."""
    layout = profile.layout
    files = [
        DatabaseFile(path, Role.SETTINGS) for path in layout.settings_databases(profile.warnings)
    ]
    opened = {file.path for file in profile.catalog.databases}
    for path in layout.agent_host_stores():
        if path not in opened:
            files.append(DatabaseFile(path, Role.AGENT_HOST))
    if layout.user_directory and layout.global_database:
        files += [DatabaseFile(path, Role.SPARE) for path in backup_files(layout.global_database)]
    return files


def _database_info(file: DatabaseFile) -> DatabaseInfo:
    """Describes a database, with its size on disk and the size of its pending writes."""
    try:
        stamps = [stamp(path) for path in (file.path, *pending_files(file.path))]
    except OSError:
        stamps = [None]
    size, *pending_sizes = (file_stamp.size if file_stamp else 0 for file_stamp in stamps)
    return DatabaseInfo(file.path, file.role, size, sum(pending_sizes), file.free_bytes, file.error)


def _total_by_key_type(files: list[DatabaseFile]) -> list[KeyType]:
    """Sums the rows and bytes of each key family over all databases, with the largest first.

    A table that is not a key-value table counts as one family, named after the table.
    """
    rows: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    unknown = set()
    for file in files:
        for table, census in file.censuses.items():
            for family, count in census.rows.items():
                rows[table, family] += count
                sizes[table, family] += census.sizes[family]
            if table == DISK_KV:  # any extension may write to ItemTable, so no key there is odd
                unknown |= {(table, family) for family in census.unknown_families}
        for table, (count, size) in file.other_tables.items():
            if count and not table.startswith("sqlite_"):
                rows[table, table] += count
                sizes[table, table] += size
                if table not in KNOWN_TABLES:
                    unknown.add((table, table))
    total_size = sizes.total() or 1
    key_types = []
    for key in sorted(rows, key=lambda key: (-sizes[key], key)):
        table, family = key
        share = round(sizes[key] / total_size, 6)
        key_types.append(KeyType(table, family, rows[key], sizes[key], share, key not in unknown))
    return key_types


def _total_by_table(key_types: list[KeyType]) -> list[TableInfo]:
    """Sums the rows and bytes of the key families in each table, with the largest table first."""
    rows: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for key_type in key_types:
        rows[key_type.table] += key_type.rows
        sizes[key_type.table] += key_type.bytes
    return [TableInfo(name, rows[name], size) for name, size in sizes.most_common()]


def _workspace_info(
    catalog: Catalog, workspace: Workspace, chats: list[Conversation], aliases: list[str]
) -> WorkspaceInfo:
    """Describes a workspace, with its folder's status and the totals of its chats."""
    counts = count_chats(chats)
    has_nonempty_chats = counts.active + counts.damaged > 0
    return WorkspaceInfo(
        id=workspace.id,
        location=catalog.display(workspace.location),
        status=catalog.folders.status(workspace.location),
        conversations=counts,
        messages=sum(chat.fullest.messages for chat in chats if chat.state is not State.DELETED),
        bytes=sum(chat.bytes for chat in chats),
        stranded=has_nonempty_chats and catalog.is_stranded(workspace),
        aliases=aliases,
    )


def _symlink_aliases(catalog: Catalog) -> dict[str, list[str]]:
    """Returns, by workspace id, the other workspaces whose paths resolve to the same folder."""
    by_real_path = defaultdict(list)
    for workspace in catalog.workspaces.values():
        location = workspace.location
        if location and catalog.folders.status(location) is FolderStatus.PRESENT:
            real_path = os.path.realpath(catalog.folders.native(location))
            by_real_path[real_path].append(workspace)
    return {
        workspace.id: [other.id for other in group if other.location != workspace.location]
        for group in by_real_path.values()
        for workspace in group
    }
