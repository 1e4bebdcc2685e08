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
from cursorkit.text.wording import some

_BYTES_READ_WHOLE = 32 << 20
_SAMPLED_CHATS, _SAMPLED_MESSAGES = 100, 20


@dataclass(frozen=True)
class Unknown:
    """One kind of thing that cursorkit does not understand."""

    what: str
    count: int
    example: str
    """A chat's id, or a file."""


def find_unknown(profile: Profile, *, deep: bool) -> tuple[list[Unknown], bool]:
    """And whether the editor's messages were only sampled, as many are unless `deep`."""
    catalog, counts, examples = profile.catalog, Counter[str](), dict[str, str]()
    chats = [c for c in catalog.conversations.values() if c.messages and not c.is_outside_editor]
    is_sample = not deep and sum(chat.bytes for chat in chats) > _BYTES_READ_WHOLE
    if is_sample:  # a new format shows in the newest messages
        chats.sort(key=lambda chat: -chat.updated_at.timestamp() if chat.updated_at else 0)
        del chats[_SAMPLED_CHATS:]
    found = [(what, place) for what, places in catalog.unknown.items() for place in places]
    found += [("store", str(path)) for path in _unread_databases(profile)]
    for what, place in chain(found, _in_messages(profile, chats, is_sample)):
        counts[what] += 1
        examples.setdefault(what, place)
    return [Unknown(what, n, examples[what]) for what, n in counts.most_common()], is_sample


def _in_messages(
    profile: Profile, chats: list[Conversation], is_sample: bool
) -> Iterator[tuple[str, str]]:
    for done, chat in enumerate(in_reading_order(chats), 1):
        last = None
        with suppress(UnreadableError):  # reading the messages says so
            if is_sample:
                entries = profile.chats.message_list(chat)[-_SAMPLED_MESSAGES:]
                last = set(filter(None, map(message_id, entries)))
        for name, value, source, _ in profile.chats.stored_messages(chat, last):
            if isinstance(value, dict):
                yield from (
                    (what, chat.id) for what in parse_message(value, chat.id, name, source).unknown
                )
        profile.progress("Checking formats", done, len(chats))


def _unread_databases(profile: Profile) -> Iterator[Path]:
    """The agent host's own database is one only if it has rows."""
    known, hosts = {f.path for f in profile.catalog.databases}, profile.layout.agent_host_stores()
    for path in unknown_databases(profile.layout, known):
        with suppress(UnreadableError):
            database = profile.reader.open(path) if path in hosts else None
            if database and not any(database.measure(table)[0] for table in database.tables):
                continue
        yield path


_LARGEST = 10


@dataclass(frozen=True)
class DatabaseInfo:
    """One database file."""

    path: Path
    role: Role
    bytes: int
    wal_bytes: int
    free_bytes: int | None
    """None for a file that was not opened."""
    error: str | None


@dataclass(frozen=True)
class TableInfo:
    """One table, summed over every database that was read."""

    name: str
    rows: int
    bytes: int


@dataclass(frozen=True)
class KeyType:
    """The rows of one family, summed over every database."""

    table: str
    family: str
    rows: int
    bytes: int
    share: float
    """Of the bytes of all values, from 0 to 1."""
    known: bool


@dataclass(frozen=True)
class ChatCounts:
    """Conversations by state. Deleted ones are outside the total."""

    total: int
    active: int
    empty: int
    damaged: int
    deleted: int
    by_format: dict[str, int]


@dataclass(frozen=True)
class WorkspaceInfo:
    """One workspace, and how much it holds."""

    id: str
    location: str | None
    status: FolderStatus
    conversations: ChatCounts
    messages: int
    bytes: int
    stranded: bool
    """It has chats that opening its folder would not show."""
    aliases: list[str]
    """Other workspaces that reach the same folder through a symlink."""


@dataclass(frozen=True)
class ChatInfo:
    """One conversation, and where it is stored."""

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
    """What one installation holds."""

    host: str
    user: str
    """With `host`, whose data it is. Either may be `unknown`."""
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
    """Only the newest messages were checked for what is not understood."""
    space: Space | None = None


def take_inventory(profile: Profile, *, deep: bool = False, space: bool = False) -> Inventory:
    """Count the databases, key families, conversations and workspaces.

    `deep` checks every message for what is not understood, however many there are. `space`
    reads every row, to give each chat and workspace the bytes that only it keeps alive.
    """
    profile.measure()
    catalog, layout = profile.catalog, profile.layout
    groups = catalog.by_workspace
    aliases = _aliases(catalog)
    workspaces = [
        _workspace_info(catalog, workspace, groups[workspace.id], aliases.get(workspace.id, []))
        for workspace in catalog.workspaces.values()
    ]
    workspaces.sort(key=lambda info: (-info.conversations.active, info.location or "~", info.id))
    key_types = _key_types(catalog.databases)
    if unknown := [each.family for each in key_types if not each.known]:
        profile.warnings.add(f"Unknown key families, counted but not read: {some(unknown, 8)}.")
    not_understood, sampled = find_unknown(profile, deep=deep)
    not_understood += [
        Unknown(f"key family '{k.family}'", k.rows, k.table) for k in key_types if not k.known
    ]
    chats = list(profile.conversations())
    largest = sorted((chat for chat in chats if chat.bytes), key=lambda c: (-c.bytes, c.id))
    subject = subject_of(profile)
    return Inventory(
        host=subject.host,
        user=subject.user,
        data=layout.data_directory,
        platform=catalog.platform,
        searched=list(layout.searched),
        databases=[_database_info(file) for file in [*catalog.databases, *_unopened(profile)]],
        tables=_tables(key_types),
        key_types=key_types,
        conversations=count_chats(catalog.conversations.values()),
        messages=sum(chat.messages for chat in chats),
        workspaces=workspaces,
        unattributed=count_chats(groups[None]),
        largest_chats=[
            fields_of(ChatInfo, chat, title=masked_title(chat.title)) for chat in largest[:_LARGEST]
        ],
        not_understood=not_understood,
        sampled=sampled,
        space=space_of(profile, masked_title) if space else None,
    )


def count_chats(chats: Iterable[Conversation]) -> ChatCounts:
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


def _unopened(profile: Profile) -> list[DatabaseFile]:
    layout = profile.layout
    files = [
        DatabaseFile(path, Role.SETTINGS) for path in layout.settings_databases(profile.warnings)
    ]
    opened = {file.path for file in profile.catalog.databases}
    files += [
        DatabaseFile(p, Role.AGENT_HOST) for p in layout.agent_host_stores() if p not in opened
    ]
    if layout.user_directory and layout.global_database:
        files += [DatabaseFile(path, Role.SPARE) for path in backup_files(layout.global_database)]
    return files


def _database_info(file: DatabaseFile) -> DatabaseInfo:
    try:
        stamps = [stamp(path) for path in (file.path, *pending_files(file.path))]
    except OSError:
        stamps = [None]
    main, *pending = (found.size if found else 0 for found in stamps)
    return DatabaseInfo(file.path, file.role, main, sum(pending), file.free_bytes, file.error)


def _key_types(files: list[DatabaseFile]) -> list[KeyType]:
    rows: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    unknown = set()
    for file in files:
        for table, census in file.censuses.items():
            for family, count in census.rows.items():
                rows[table, family] += count
                sizes[table, family] += census.sizes[family]
            if table == DISK_KV:  # ItemTable is open to every extension
                unknown |= {(table, family) for family in census.unknown_families}
        for table, (count, size) in file.other_tables.items():
            if count and not table.startswith("sqlite_"):
                rows[table, table] += count
                sizes[table, table] += size
                unknown |= set() if table in KNOWN_TABLES else {(table, table)}
    total = sizes.total() or 1
    return [
        KeyType(*name, rows[name], sizes[name], round(sizes[name] / total, 6), name not in unknown)
        for name in sorted(rows, key=lambda name: (-sizes[name], name))
    ]


def _tables(key_types: list[KeyType]) -> list[TableInfo]:
    rows: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for each in key_types:
        rows[each.table] += each.rows
        sizes[each.table] += each.bytes
    return [TableInfo(name, rows[name], size) for name, size in sizes.most_common()]


def _workspace_info(
    catalog: Catalog, workspace: Workspace, chats: list[Conversation], aliases: list[str]
) -> WorkspaceInfo:
    counts = count_chats(chats)
    return WorkspaceInfo(
        id=workspace.id,
        location=catalog.display(workspace.location),
        status=catalog.folders.status(workspace.location),
        conversations=counts,
        messages=sum(chat.fullest.messages for chat in chats if chat.state is not State.DELETED),
        bytes=sum(chat.bytes for chat in chats),
        stranded=counts.active + counts.damaged > 0 and catalog.is_stranded(workspace),
        aliases=aliases,
    )


def _aliases(catalog: Catalog) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for workspace in catalog.workspaces.values():
        location = workspace.location
        if location and catalog.folders.status(location) is FolderStatus.PRESENT:
            groups[os.path.realpath(catalog.folders.native(location))].append(workspace)
    return {
        workspace.id: [other.id for other in group if other.location != workspace.location]
        for group in groups.values()
        for workspace in group
    }
