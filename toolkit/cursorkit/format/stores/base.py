"""Defines the base classes of the chat stores, and what they record while they search for chats.

That includes the census: the number and size of the rows in each of a database's tables.
"""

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

_MAX_FOLDER_NAME_LENGTH = 255
# Matches the start of a key: its family's prefix, and its chat's id if the family has one.
# Most keys are counted by that start alone, without being decoded.
_KEY_START = re.compile(
    "|".join(
        re.escape(family.prefix) + ("[^:]*:" if family.owner is Owner.CHAT else "")
        for family in keys.families(is_setting=False)
    ).encode()
)


@dataclass
class Census:
    """Holds the row counts and byte sizes of one key-value table, by key family and by chat."""

    rows: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)
    unknown_families: set[str] = field(default_factory=set)
    chat_sizes: Counter[str] = field(default_factory=Counter)
    chat_messages: Counter[str] = field(default_factory=Counter)
    """The number of each chat's message rows that are not NULL."""
    large_rows: dict[str, int] = field(default_factory=dict)
    """The size of each row that is larger than `LARGE_VALUE_BYTES`, by key."""


def _counting_job(table: str) -> partial[list[Tally]]:
    """Returns the job that counts a table's rows: messages by chat, and all blobs together."""
    return tally_work(table, keys.MESSAGE.prefix.encode(), keys.BLOB.prefix.encode())


def begin_census(database: Database) -> None:
    """Starts counting the rows of `cursorDiskKV`, the slow table, in helper processes."""
    begin_parts(database, DISK_KV, _counting_job(DISK_KV))


def take_census(database: Database, table: str, progress: Progress) -> Census:
    """Counts the rows and bytes of a key-value table, by key family and by chat."""
    census = Census()
    batches = map_parts(database, table, _counting_job(table), "Counting rows", progress)
    # For each start of a key: the number of rows, the number of NULL rows, and the bytes.
    tallies: dict[bytes, list[int]] = defaultdict(lambda: [0, 0, 0])
    for key, rows, nulls, size in chain.from_iterable(batches):
        if match := _KEY_START.match(key):
            tally = tallies[match[0]]
            tally[0] += rows
            tally[1] += nulls
            tally[2] += size
        else:
            _count_ungrouped_key(census, to_text(key), rows, size)
        if size > LARGE_VALUE_BYTES and rows == 1:
            census.large_rows[to_text(key)] = size
    for raw_key_start, (rows, nulls, size) in tallies.items():
        key_start = to_text(raw_key_start)
        name = family_name(key_start)
        chat_id = chat_of(key_start)
        census.rows[name] += rows
        census.sizes[name] += size
        if chat_id is not None:
            census.chat_sizes[chat_id] += size
            if keys.MESSAGE.has(key_start) and rows > nulls:
                census.chat_messages[chat_id] = rows - nulls
    return census


def _count_ungrouped_key(census: Census, key: str, rows: int, size: int) -> None:
    """Adds to the census the rows of a key that `_KEY_START` does not match."""
    family = family_of(key)
    name = family_name(key)
    census.rows[name] += rows
    census.sizes[name] += size
    if family is None or family.is_setting:
        census.unknown_families.add(name)
    elif family.owner is Owner.CHAT and family is not keys.MESSAGE:
        census.chat_sizes[keys.parse(key).owner_id] += size


class Role(StrEnum):
    """Says what Cursor uses a database file for."""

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
    """Describes one database file: its role, its size by table, and any error in reading it."""

    path: Path
    role: Role
    workspace_id: str | None = None
    error: str | None = None
    is_busy: bool = False
    free_bytes: int | None = None
    censuses: dict[str, Census] = field(default_factory=dict)
    other_tables: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The number of rows and of bytes in each table that is not a key-value table."""
    chat_id: str | None = None
    """The id of the chat, if the database holds just one."""

    @property
    def is_editor_database(self) -> bool:
        """Returns True for the editor's global, workspace and project databases."""
        return self.role in (Role.GLOBAL, Role.WORKSPACE, Role.PROJECT)


@dataclass(frozen=True)
class StoredContent:
    """Gives access to one store's copy of a chat's messages, outside the editor's message rows."""

    format: Format
    source: Source
    read: MessageReader
    bytes: int = 0
    problem: str | None = None
    """Why the copy counts as damaged, if reading it yields no message."""
    read_prompts: MessageReader | None = None
    """Reads just the prompts. It is set for a copy that usually repeats a more detailed one, as a
    quick way to check that it does."""


@dataclass
class Discovery:
    """Collects the workspaces, chats and databases that the stores have found so far.

    A chat that is found twice becomes one chat with two sources.
    """

    layout: Layout
    open: OpenDatabase
    warnings: Warnings
    progress: Progress
    id_prefix: str = ""
    """A prefix of chat ids. A store may skip the chats whose ids don't start with it."""
    workspaces: dict[str, Workspace] = field(default_factory=dict)
    conversations: dict[str, Conversation] = field(default_factory=dict)
    databases: list[DatabaseFile] = field(default_factory=list)
    active_index: Index | None = None
    open_tabs: list[tuple[str, WorkspaceLink]] = field(default_factory=list)
    """Each open tab's chat id and workspace. They are kept apart from `conversations` because a
    tab may name a chat that no longer exists."""
    uncounted: dict[str, Source] = field(default_factory=dict)
    """Where the message rows are, for each chat whose rows have been seen but not counted yet."""
    contents: dict[str, list[StoredContent]] = field(default_factory=lambda: defaultdict(list))
    """Each chat's copies outside the editor's message rows, by chat id."""
    last_message_ids: dict[str, list[str]] = field(default_factory=dict)
    """The ids at the end of each editor chat's message list, by chat id."""
    chats_with_state: set[str] = field(default_factory=set)
    """The ids of the editor's chats that have an agent state, in their record or in a row."""
    subagents: list[tuple[str, str, StoredContent]] = field(default_factory=list)
    """The id, the parent's id and the content of each subagent found inside an agent state."""
    unknown: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each kind of data that cursorkit did not understand, the chats or files that have it."""
    states: dict[str, list[OpenState]] = field(default_factory=lambda: defaultdict(list))
    """The functions that open each chat's agent states, by chat id."""

    @cached_property
    def folders(self) -> Folders:
        """Returns the `Folders` that resolves project paths, guessing the data's platform."""
        locations = [
            workspace.location for workspace in self.workspaces.values() if workspace.location
        ]
        return Folders(self.layout, guess_platform(self.layout, locations), locations)

    @cached_property
    def located_workspaces(self) -> list[tuple[Workspace, Location]]:
        """Returns each workspace whose location is known, paired with that location.

        Several workspace ids may name one path. The id that Cursor would use today comes first,
        so that data which is matched by path goes to that workspace.
        """
        pairs = [
            (workspace, workspace.location)
            for workspace in self.workspaces.values()
            if workspace.location
        ]
        return sorted(pairs, key=lambda pair: not self.folders.is_current(pair[0].id, pair[1]))

    def add_chat(self, chat_id: str, source: Source) -> Conversation:
        """Records that `source` has a chat, and returns that chat, creating it if it is new."""
        chat = self.conversations.get(chat_id) or Conversation(chat_id)
        self.conversations[chat_id] = chat
        if source not in chat.sources:
            chat.sources.append(source)
        return chat

    @cached_property
    def _workspace_ids_by_location(self) -> dict[object, str]:
        """Maps each location's key to the first of the `located_workspaces` that is there."""
        platform = self.folders.platform
        return {
            location.key(platform): workspace.id
            for workspace, location in reversed(self.located_workspaces)
        }

    def workspace_at(self, location: Location | None) -> str | None:
        """Returns the id of the workspace at a location, or None if there is none."""
        if not location:
            return None
        return self._workspace_ids_by_location.get(location.key(self.folders.platform))

    def add_database(self, file: DatabaseFile) -> Database | None:
        """Records and opens a database that is not one of the editor's.

        Returns None, after a warning, if the database can't be read.
        """
        self.databases.append(file)
        try:
            database = self.open(file.path)
            file.free_bytes = database.free_bytes()
        except UnreadableError as error:
            self.mark_unreadable(file, error)
            return None
        return database

    def copies_in(self, store: "FileStore") -> list[Copy]:
        """Returns a file store's copies of the chats whose ids start with `only`."""
        copies = store.copies(self.layout, self.list_directory)
        return [copy for copy in copies if copy.chat_id.startswith(self.id_prefix)]

    def list_directory(self, path: Path) -> list[Path]:
        """Returns a directory's entries, and warns if the directory can't be read."""
        return self.layout.list_directory(path, self.warnings)

    def mark_unreadable(self, file: DatabaseFile, error: UnreadableError) -> None:
        """Marks a database file as unreadable, and warns about it."""
        file.error = str(error)
        file.is_busy = isinstance(error, BusyError)
        self.warnings.add_unreadable(file.path, file.error)


class Store(ABC):
    """Finds the chats in one kind of place where Cursor keeps them."""

    @abstractmethod
    def find(self, discovery: Discovery) -> None:
        """Adds this store's chats to `discovery`.

        Every store but the editor's also adds their messages to `discovery.contents`.
        """


class FileStore(Store):
    """Finds and reads chats that each have a file or directory in a folder named after a project.

    Such a copy moves with its chat to another workspace, and it only ever grows.
    """

    format: Format
    attribution: Attribution
    description: str
    """What messages to the user call this store's copies, such as "Transcripts"."""
    inner = ""
    """The subdirectory of a project's folder that holds the chats, if there is one."""
    follows_folder = False
    """True if a copy belongs to its working directory, not to its chat's workspace. Such a copy is
    never merged with another."""
    is_text = True
    """True if the store's files are text; false if they are databases."""

    @abstractmethod
    def roots(self, layout: Layout) -> list[Path]:
        """Returns the directories in which this store has a folder for each project."""

    @abstractmethod
    def folder_names(self, location: Location, platform: Platform) -> list[str]:
        """Returns the names that this store may give a project's folder, the usual one first."""

    @abstractmethod
    def read(self, file: Path, open_database: OpenDatabase) -> Iterator[StoredMessage]:
        """Yields the messages in one of this store's chat files."""

    def parts(self, entry: Path, folder: Path, list_directory: ListDirectory) -> Iterator[Copy]:
        """Yields a `Copy` for each file of messages that one chat has in a project's folder.

        `entry` is the chat's own file or directory in that folder.
        """
        yield Copy(self.format, self.chat_id_of(entry), entry, entry, folder)

    def chat_id_of(self, entry: Path) -> str:
        """Returns the id of the chat that a file or directory is named after."""
        return entry.name.partition(".")[0]

    def folders(self, layout: Layout, list_directory: ListDirectory) -> list[Path]:
        """Returns the folder of each project in this store."""
        return [folder for root in self.roots(layout) for folder in list_directory(root)]

    def copies(
        self, layout: Layout, list_directory: ListDirectory, only: Container[str] | None = None
    ) -> Iterator[Copy]:
        """Yields this store's copies of all chats, or of the chats whose ids are in `only`."""
        for folder in self.folders(layout, list_directory):
            for entry in list_directory(folder / self.inner):
                chat_id = self.chat_id_of(entry)
                if chat_id and (only is None or chat_id in only):
                    yield from self.parts(entry, folder, list_directory)

    def owner_of(self, layout: Layout, path: Path) -> str | None:
        """Returns the id of the chat that `path` belongs to in this store, or None."""
        for root in self.roots(layout):
            names = parts_under(path, root)[1:]  # the first name is the project's folder
            if self.inner:
                if names[:1] != (self.inner,):
                    continue
                names = names[1:]
            if names:
                return self.chat_id_of(Path(names[0]))
        return None

    def folder_for(self, root: Path, location: Location, platform: Platform) -> Path | None:
        """Returns a project's folder under `root`, or None if the folder's name would be too long.

        Cursor writes a drive letter in either case, so a folder that exists already is preferred.
        """
        all_names = self.folder_names(location, platform)
        names = [name for name in all_names if len(name) <= _MAX_FOLDER_NAME_LENGTH]
        if not names:
            return None
        candidates = [root / name for name in names if name.lower() == names[0].lower()]
        return next(filter(Path.exists, candidates), candidates[0])

    def measure(
        self, file: Path, size: Callable[[Path], int], database: Callable[[Path], Database | None]
    ) -> int:
        """Returns a measure of a chat file's content that drops if the file loses a message."""
        return size(file)

    def find(self, discovery: Discovery) -> None:
        """Adds each chat file, and links it to the workspace that its folder is named after."""
        copies = discovery.copies_in(self)
        platform = discovery.folders.platform
        if not copies:
            return
        # For each folder name, the id of one workspace at each location that has that name.
        owners_by_name: dict[str, dict[object, str]] = defaultdict(dict)
        for workspace, workspace_location in discovery.located_workspaces:
            for name in self.folder_names(workspace_location, platform):
                owners_by_name[name].setdefault(workspace_location.key(platform), workspace.id)
        stated_location = cache(self.stated_location)
        for copy in copies:
            source = Source(copy.file)
            chat = discovery.add_chat(copy.chat_id, source)
            chat.copies.append(copy)
            chat.parent_id = chat.parent_id or copy.parent_id
            name = copy.folder.name
            owners = [name] if name in discovery.workspaces else list(owners_by_name[name].values())
            # A folder name that two projects share does not show which of them owns the chat.
            workspace_id = owners[0] if len(owners) == 1 else None
            location = None
            if workspace_id is None and not copy.is_loose:
                location = stated_location(copy.folder, platform)
                workspace_id = discovery.workspace_at(location)
            if (workspace_id or location) and not copy.is_loose:
                link = WorkspaceLink(self.attribution, workspace_id, source, location=location)
                chat.links.append(link)
            discovery.contents[chat.id].append(self.content(copy.file))

    def stated_location(self, folder: Path, platform: Platform) -> Location | None:
        """Returns a project's location, if a file in this store's folder for it names one."""
        return None

    def content(self, file: Path) -> StoredContent:
        """Returns the size of a chat file and a reader of its messages, without reading them."""
        size = 0
        with suppress(OSError):  # reading the file will report the error
            size = file.stat().st_size
        return StoredContent(self.format, Source(file), partial(self.read, file), size)

    def encoding_problem(self, file: Path) -> str | None:
        """Returns why `read` can't reproduce a chat file as it was written, or None if it can."""
        return None
