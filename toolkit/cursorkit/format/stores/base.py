"""Defines what every place that keeps chats can do, and counts the rows of its databases."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path

from cursorkit.errors import BusyError, UnreadableError
from cursorkit.format import keys
from cursorkit.format.blobs.agent_state import OpenState
from cursorkit.format.indexes.base import Index
from cursorkit.format.keys import DISK_KV, Owner, chat_of, family_name, family_of
from cursorkit.format.model import (
    Attribution,
    Conversation,
    Copy,
    Format,
    MessageReader,
    OpenDatabase,
    Source,
    StoredMessage,
    Workspace,
    WorkspaceLink,
)
from cursorkit.limits import LARGE_VALUE_BYTES
from cursorkit.paths.location import Location, Platform
from cursorkit.reporting import Progress, Warnings
from cursorkit.sources.folders import Folders, guess_platform
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import begin_parts, map_parts
from cursorkit.sqlite.scanning import Tally, tally_work
from cursorkit.system.files import ListDirectory, parts_under
from cursorkit.text.jsontext import to_text

# Most keys are counted by their family and chat alone, without being decoded.
_GROUP = re.compile(
    "|".join(
        re.escape(family.prefix) + ("[^:]*:" if family.owner is Owner.CHAT else "")
        for family in keys.families(is_setting=False)
    ).encode()
)


@dataclass
class Census:
    rows: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)
    unknown_families: set[str] = field(default_factory=set)
    chat_sizes: Counter[str] = field(default_factory=Counter)
    chat_messages: Counter[str] = field(default_factory=Counter)
    """Message rows that are not NULL."""
    large_rows: dict[str, int] = field(default_factory=dict)


def _tally(table: str) -> partial[list[Tally]]:
    return tally_work(table, keys.MESSAGE.prefix.encode(), keys.BLOB.prefix.encode())


def begin_census(database: Database) -> None:
    """Of the table that takes long."""
    begin_parts(database, DISK_KV, _tally(DISK_KV))


def take_census(database: Database, table: str, progress: Progress) -> Census:
    census, parts = Census(), map_parts(database, table, _tally(table), "Counting rows", progress)
    tallies: dict[bytes, list[int]] = defaultdict(lambda: [0, 0, 0])
    for key, rows, nulls, size in chain.from_iterable(parts):
        if group := _GROUP.match(key):
            tally = tallies[group[0]]
            tally[0] += rows
            tally[1] += nulls
            tally[2] += size
        else:
            _count_other(census, to_text(key), rows, size)
        if size > LARGE_VALUE_BYTES and rows == 1:
            census.large_rows[to_text(key)] = size
    for head, (rows, nulls, size) in tallies.items():
        start = to_text(head)
        name, chat_id = family_name(start), chat_of(start)
        census.rows[name] += rows
        census.sizes[name] += size
        if chat_id is not None:
            census.chat_sizes[chat_id] += size
            if keys.MESSAGE.has(start) and rows > nulls:
                census.chat_messages[chat_id] = rows - nulls
    return census


def _count_other(census: Census, key: str, rows: int, size: int) -> None:
    family, name = family_of(key), family_name(key)
    census.rows[name] += rows
    census.sizes[name] += size
    if family is None or family.is_setting:
        census.unknown_families.add(name)
    elif family.owner is Owner.CHAT and family is not keys.MESSAGE:
        census.chat_sizes[keys.parse(key).owner_id] += size


_LONGEST_NAME = 255


class Role(StrEnum):
    """What a database file is for."""

    GLOBAL = "global"
    WORKSPACE = "workspace"
    PROJECT = "project"
    CLI = "cli"
    SETTINGS = "settings"
    SPARE = "spare"
    AGENT_HOST = "agent-host"
    SDK = "sdk"


@dataclass
class DatabaseFile:
    path: Path
    role: Role
    workspace_id: str | None = None
    error: str | None = None
    is_busy: bool = False
    free_bytes: int | None = None
    censuses: dict[str, Census] = field(default_factory=dict)
    other_tables: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Rows and bytes of each table that is not a key-value table."""
    chat_id: str | None = None
    """For one that holds a single chat."""

    @property
    def is_the_editors(self) -> bool:
        return self.role in (Role.GLOBAL, Role.WORKSPACE, Role.PROJECT)


@dataclass(frozen=True)
class StoredContent:
    """A chat's messages as one store has them, outside the editor's rows."""

    format: Format
    source: Source
    read: MessageReader
    bytes: int = 0
    problem: str | None = None
    """Why it is damaged, should it give no message."""
    read_prompts: MessageReader | None = None
    """For a copy that as a rule mirrors a richer one: a quick way to tell whether it does."""


@dataclass
class Discovery:
    """What the stores have found so far. A chat found twice is one chat with two sources."""

    layout: Layout
    open: OpenDatabase
    warnings: Warnings
    progress: Progress
    only: str = ""
    """Chats whose ids do not begin so may be passed over."""
    workspaces: dict[str, Workspace] = field(default_factory=dict)
    conversations: dict[str, Conversation] = field(default_factory=dict)
    databases: list[DatabaseFile] = field(default_factory=list)
    active_index: Index | None = None
    open_tabs: list[tuple[str, WorkspaceLink]] = field(default_factory=list)
    """Kept apart: a tab may name a chat that no longer exists."""
    uncounted: dict[str, Source] = field(default_factory=dict)
    """The message rows of each chat that is so far only known to have some."""
    contents: dict[str, list[StoredContent]] = field(default_factory=lambda: defaultdict(list))
    last_messages: dict[str, list[str]] = field(default_factory=dict)
    """The ids that end each of the editor's lists."""
    with_state: set[str] = field(default_factory=set)
    """The editor's chats whose record holds an agent's state."""
    subagents: list[tuple[str, str, StoredContent]] = field(default_factory=list)
    """Those that a state holds: the id, the parent's id, and the content."""
    unknown: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each thing that was not understood, where it was met."""
    states: dict[str, list[OpenState]] = field(default_factory=lambda: defaultdict(list))

    @cached_property
    def folders(self) -> Folders:
        known = [each.location for each in self.workspaces.values() if each.location]
        return Folders(self.layout, guess_platform(self.layout, known), known)

    @cached_property
    def located(self) -> list[tuple[Workspace, Location]]:
        """Several ids may name one path. The current one comes first, to get what goes by path."""
        found = [(each, each.location) for each in self.workspaces.values() if each.location]
        return sorted(found, key=lambda pair: not self.folders.is_current(pair[0].id, pair[1]))

    def chat(self, chat_id: str, source: Source) -> Conversation:
        chat = self.conversations.get(chat_id) or Conversation(chat_id)
        self.conversations[chat_id] = chat
        if source not in chat.sources:
            chat.sources.append(source)
        return chat

    @cached_property
    def _by_place(self) -> dict[object, str]:
        platform = self.folders.platform
        return {place.key(platform): each.id for each, place in reversed(self.located)}

    def workspace_at(self, place: Location | None) -> str | None:
        return self._by_place.get(place.key(self.folders.platform)) if place else None

    def open_own(self, file: DatabaseFile) -> Database | None:
        """A database outside the editor's. None if it can't be read, which has then been said."""
        self.databases.append(file)
        try:
            database = self.open(file.path)
            file.free_bytes = database.free_bytes()
        except UnreadableError as error:
            self.fail(file, error)
            return None
        return database

    def copies_in(self, store: "FileStore") -> list[Copy]:
        copies = store.copies(self.layout, self.list_directory)
        return [each for each in copies if each.chat_id.startswith(self.only)]

    def list_directory(self, path: Path) -> list[Path]:
        return self.layout.list_directory(path, self.warnings)

    def fail(self, file: DatabaseFile, error: UnreadableError) -> None:
        file.error, file.is_busy = str(error), isinstance(error, BusyError)
        self.warnings.add_unreadable(file.path, file.error)


class Store(ABC):
    """One place that keeps chats."""

    @abstractmethod
    def find(self, found: Discovery) -> None:
        """Add this store's chats, and outside the editor their `contents`."""


class FileStore(Store):
    """A store that keeps each chat in a file or directory, in a folder named after its project.

    Such a copy follows its chat to another workspace, and only ever grows.
    """

    format: Format
    attribution: Attribution
    description: str
    """What its copies are called in a message."""
    inner = ""
    """The directory in a project's folder that holds the chats."""
    follows_folder = False
    """A copy belongs to its working directory instead, and is never merged with another."""
    is_text = True
    """Its files are no databases."""

    @abstractmethod
    def roots(self, layout: Layout) -> list[Path]:
        """The directories that hold a folder for each project."""

    @abstractmethod
    def folder_names(self, location: Location, platform: Platform) -> list[str]:
        """The names that a project's folder may have, the usual one first."""

    @abstractmethod
    def read(self, file: Path, open_database: OpenDatabase) -> Iterator[StoredMessage]: ...

    def parts(self, entry: Path, folder: Path, list_directory: ListDirectory) -> Iterator[Copy]:
        """The files with messages that one entry of a project's folder is, or holds."""
        yield Copy(self.format, self.chat_id_of(entry), entry, entry, folder)

    def chat_id_of(self, entry: Path) -> str:
        return entry.name.partition(".")[0]

    def folders(self, layout: Layout, list_directory: ListDirectory) -> list[Path]:
        return [folder for root in self.roots(layout) for folder in list_directory(root)]

    def copies(
        self, layout: Layout, list_directory: ListDirectory, only: Container[str] | None = None
    ) -> Iterator[Copy]:
        for folder in self.folders(layout, list_directory):
            for entry in list_directory(folder / self.inner):
                if (chat_id := self.chat_id_of(entry)) and (only is None or chat_id in only):
                    yield from self.parts(entry, folder, list_directory)

    def owner_of(self, layout: Layout, path: Path) -> str | None:
        """The chat whose entry this is, or lies in."""
        for root in self.roots(layout):
            names = parts_under(path, root)[1:]
            if len(names) > bool(self.inner) and self.inner in ("", names[0]):
                return self.chat_id_of(Path(names[bool(self.inner)]))
        return None

    def folder_for(self, root: Path, location: Location, platform: Platform) -> Path | None:
        """Returns a project's folder, or None if its path is too long to make a name of.

        Cursor spells a drive letter either way, so one that is there already is taken.
        """
        names = self.folder_names(location, platform)
        names = [name for name in names if len(name) <= _LONGEST_NAME]
        usual = [root / name for name in names if name.lower() == names[0].lower()]
        return next(filter(Path.exists, usual), usual[0] if usual else None)

    def measure(
        self, file: Path, size: Callable[[Path], int], database: Callable[[Path], Database | None]
    ) -> int:
        """A number that falls if the copy loses a message."""
        return size(file)

    def find(self, found: Discovery) -> None:
        copies, platform = (
            found.copies_in(self),
            found.folders.platform,
        )
        by_name: dict[str, dict[object, str]] = defaultdict(dict)
        for workspace, location in found.located if copies else ():
            for name in self.folder_names(location, platform):
                by_name[name].setdefault(location.key(platform), workspace.id)
        stated = cache(self.stated_place)
        for copy in copies:
            source, name = Source(copy.file), copy.folder.name
            chat = found.chat(copy.chat_id, source)
            chat.copies.append(copy)
            chat.parent_id = chat.parent_id or copy.parent_id
            owners = [name] if name in found.workspaces else list(by_name[name].values())
            # A name that two projects share proves nothing.
            owner, place = owners[0] if len(owners) == 1 else None, None
            if owner is None and not copy.is_loose:
                place = stated(copy.folder, platform)
                owner = found.workspace_at(place)
            if (owner or place) and not copy.is_loose:
                chat.links.append(WorkspaceLink(self.attribution, owner, source, location=place))
            found.contents[chat.id].append(self.content(copy.file))

    def stated_place(self, folder: Path, platform: Platform) -> Location | None:
        """The project, if a file in its folder names it."""
        return None

    def content(self, file: Path) -> StoredContent:
        size = 0
        with suppress(OSError):  # reading it will say why
            size = file.stat().st_size
        return StoredContent(self.format, Source(file), partial(self.read, file), size)

    def flaw(self, file: Path) -> str | None:
        """Why `read` can't give the file as it was written."""
        return None
