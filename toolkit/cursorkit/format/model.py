"""Defines workspaces, conversations and messages, in one form for every version of Cursor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from cursorkit.paths.location import Location
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import BadJsonError, Json


class State(StrEnum):
    """Says whether a conversation has messages, has none, can't be read, or was deleted."""

    ACTIVE = "active"
    EMPTY = "empty"
    DAMAGED = "damaged"
    DELETED = "deleted"


class Format(StrEnum):
    """Says where a conversation's messages are stored."""

    CHAT_TAB = "chat-tab"  # 2024: in the tab, in the workspace database
    INLINE = "inline"  # to early 2025: in the record's `conversation`
    MESSAGE_ROWS = "message-rows"  # one row per message, listed in the record
    PAGED = "paged"  # one row per message, listed in separate page rows
    TRANSCRIPT = "transcript-only"
    CLI = "cli"
    SDK = "sdk"
    AGENT_HOST = "agent-host"
    AGENT_STATE = "agent-state"  # only in the state that the agent keeps to resume the chat
    FALLBACK = "fallback"  # a layout from published notes that no real data confirms
    UNKNOWN = "unknown"


class Attribution(StrEnum):
    """Says why a conversation belongs to its workspace. The strongest reason comes first."""

    HEADER_TABLE = "header-table"
    GLOBAL_LIST = "global-list"
    WORKSPACE_LIST = "workspace-list"
    CHAT_TAB = "chat-tab"
    RECORD = "record"
    WORKSPACE_DATABASE = "workspace-database"
    PROJECT_STORE = "project-store"
    OPEN_TAB = "open-tab"
    PARENT_CHAT = "parent-chat"
    SDK_AGENT = "sdk-agent"
    TRANSCRIPT_FOLDER = "transcript-folder"
    CLI_DIRECTORY = "cli-directory"
    MESSAGE_FOLDER = "message-folder"
    NONE = "none"


@dataclass(frozen=True, slots=True)
class Source:
    """Identifies where data was read: a row of a database, or a whole file if `table` is None."""

    file: Path
    table: str | None = None
    key: str | None = None

    def __str__(self) -> str:
        """Names the file, and the table and key if there are any, for a message."""
        return f"{self.file}, {self.table} '{self.key}'" if self.table else str(self.file)


@dataclass(frozen=True, slots=True)
class WorkspaceLink:
    """Records one piece of stored evidence that ties a conversation to a workspace."""

    attribution: Attribution
    workspace_id: str | None
    source: Source
    updated_ms: float = 0
    location: Location | None = None
    """The project's folder, if known. It can be known even when the workspace is not."""
    is_entry: bool = False
    """True if the evidence is an entry in a chat index."""


@dataclass(slots=True)
class Workspace:
    """Describes a folder, a workspace file or an empty window that Cursor has opened."""

    id: str
    location: Location | None
    """None for an empty window, or when `workspace.json` is unreadable and no header names it."""
    is_file: bool = False
    """True if the workspace was opened through a `.code-workspace` file."""
    directory: Path | None = None
    """The directory under `workspaceStorage`. None if only a chat's header names the workspace."""
    database: Path | None = None
    has_lost_chat_list: bool = False
    """True if Cursor 3 has opened the workspace and removed the chat list from its database."""
    tab_chat_ids: list[str] = field(default_factory=list)
    """The ids of the chats that the workspace's tabs refer to."""


@dataclass(frozen=True, slots=True)
class Copy:
    """Locates the files in which one store, such as the transcripts, keeps a chat."""

    format: Format
    chat_id: str
    file: Path
    """The file that holds the chat's messages."""
    entry: Path
    """The file or directory to move as a unit. A subagent's lies inside its parent's."""
    folder: Path
    """The directory that is named after the project."""
    parent_id: str | None = None
    is_loose: bool = False
    """True if the chat belongs to no project, so that `folder` is the store's own directory."""

    @property
    def root(self) -> Path:
        """Returns the store's own directory, which holds the folders of all projects."""
        return self.folder if self.is_loose else self.folder.parent


@dataclass(slots=True)
class Conversation:
    """Describes one chat, joined from every place that mentions it.

    `Profile.messages` reads the chat's messages.
    """

    id: str
    title: str | None = None
    state: State = State.EMPTY
    format: Format = Format.UNKNOWN
    messages: int = 0
    """The number of messages.

    This and `bytes` are lower bounds until `Catalog.measure` or `Catalog.measured` has run.
    """
    created_at: datetime | None = None
    updated_at: datetime | None = None
    workspace_id: str | None = None
    location: Location | None = None
    attribution: Attribution = Attribution.NONE
    sources: list[Source] = field(default_factory=list)
    """Every place where the chat was found, in the order global, workspace, project, files."""
    bytes: int = 0
    archived: bool = False
    parent_id: str | None = None
    problem: str | None = None
    """The reason why the chat is damaged."""
    links: list[WorkspaceLink] = field(default_factory=list)
    child_ids: list[str] = field(default_factory=list)
    record: Source | None = None
    """The row or file with the chat's content. None if only an index or message rows remain."""
    row_store: Source | None = None
    """The table that holds the chat's message rows."""
    listed_messages: int = 0
    """The number of message rows that the chat's record or its pages list."""
    copies: list[Copy] = field(default_factory=list)
    created_from: tuple[Source, str] | None = None
    """The row and the JSON member that `created_at` was read from."""
    saved_at: datetime | None = None
    """The time of the last change that the chat's store recorded. A message can be later."""
    saved_from: tuple[Source, str] | None = None
    """The row and the JSON member that `saved_at` was read from."""
    is_named: bool = True
    """False if the chat has no stored name, so that `title` is the start of its first prompt."""
    model: str | None = None
    """The model that the chat used last, if its store records that."""
    prompts: int = 0
    gaps: int = 0
    """The number of lost parts, for a chat whose content is outside the editor's rows."""
    is_tombstone: bool = False
    """True if the user deleted the chat, which left only a blank index entry."""
    version_of: str | None = None
    """In an archive: the id of the chat of which this is an earlier version."""
    read_only_stores: list[str] = field(default_factory=list)
    """Descriptions of the stores that hold the chat and that cursorkit never writes to."""
    versions: list["Conversation"] = field(default_factory=list, repr=False, compare=False)
    """The chat as each of its copies has it, the fullest first. Empty if it has no other copy."""
    diverges: bool = False
    """True if this version has content that the fullest version lacks."""
    is_outside_editor: bool = False
    """True if the messages are not in rows, but in a transcript, a CLI store or an agent state."""
    read_messages: "MessageReader | None" = field(default=None, repr=False, compare=False)
    """Reads the messages of a chat that is outside the editor."""
    has_nested_record: bool = False
    """True if the record is nested in a row that cursorkit can read but can't take apart."""

    @property
    def fullest(self) -> "Conversation":
        """Returns the most complete version of the chat, which is the one shown to a reader.

        A move or an import works on the chat itself instead.
        """
        return self.versions[0] if self.versions else self

    @property
    def distinct_versions(self) -> list["Conversation"]:
        """Returns the versions of the chat that must be read to miss none of its content.

        A transcript lacks what tools returned. So if the fullest version is a transcript, the
        versions in other formats count too, and come first.
        """
        fullest, *others = self.versions or [self]
        richer = []
        if fullest.format is Format.TRANSCRIPT:
            richer = [version for version in others if version.format is not Format.TRANSCRIPT]
        diverging = [
            version
            for version in others
            if version.diverges and all(version is not included for included in richer)
        ]
        return [*richer, fullest, *diverging]

    @property
    def copy_number(self) -> int:
        """Returns this version's position in `versions`, from 1, or 1 if it is not listed."""
        for number, version in enumerate(self.versions, 1):
            if version is self:
                return number
        return 1

    def note_activity(self, time: datetime | None) -> None:
        """Advances `updated_at` to `time`, if that is later."""
        if time and (not self.updated_at or time > self.updated_at):
            self.updated_at = time

    def note_save(self, time: datetime | None, source: Source, member: str | None) -> None:
        """Advances `saved_at` and `updated_at` to a stored save time, and notes its source."""
        self.note_activity(time)
        if time and (not self.saved_at or time > self.saved_at):
            self.saved_at = time
            self.saved_from = (source, member or "")

    def note_start(self, time: datetime | None, source: Source, member: str | None) -> None:
        """Sets `created_at` and notes its source, unless the creation time is already known."""
        if time and not self.created_at:
            self.created_at = time
            self.created_from = (source, member or "")

    @property
    def is_indexed(self) -> bool:
        """Returns True if any chat index has an entry for this chat."""
        return any(link.is_entry for link in self.links)

    @property
    def transcripts(self) -> list[Path]:
        """Returns the paths of the chat's transcript files."""
        return [copy.file for copy in self.copies if copy.format is Format.TRANSCRIPT]

    @property
    def has_messages(self) -> bool:
        """Returns True if the chat has a message. This is reliable before the chat is measured."""
        return self.messages > 0


@dataclass(frozen=True, slots=True)
class ToolCall:
    """Holds one call that the agent made to a tool, or in some formats only the call's result."""

    name: str
    id: str | None = None
    status: str | None = None
    arguments: Json = None
    """Cursor's `params`, parsed. If there are none, the arguments that the model sent."""
    raw_arguments: Json = None
    """The arguments that the model sent, parsed if they are JSON."""
    result: Json = None
    """The result as stored: a string (often of JSON), an object or None."""
    details: Json = None
    decision: str | None = None
    error: str | None = None
    """The reason why the call failed, if that is stored apart from the result."""
    is_result: bool = False
    """True if this is only the result of an earlier call with the same id."""


@dataclass(frozen=True, slots=True)
class CodeBlock:
    """Holds a block of code that an answer stores apart from its text."""

    content: str
    path: str | None = None
    language: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """Holds one message of a conversation, or marks the gap where a message is lost."""

    conversation_id: str
    id: str | None
    source: Source
    role: str = "unknown"
    """`user`, `assistant`, `tool`, `system` or `unknown`."""
    text: str = ""
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    code_blocks: tuple[CodeBlock, ...] = ()
    created_at: datetime | None = None
    time_field: str | None = None
    model: str | None = None
    position: int = 0
    gap: str | None = None
    """Set if this stands in for a message that is absent or unreadable. The text says which."""
    listed: bool = True
    """False for a row that no message list names, so that its position is not known."""
    context: str = ""
    """The text that Cursor sent to the model around a prompt."""
    error: str | None = None
    """The reason why the turn failed."""
    unknown: tuple[str, ...] = ()
    """Descriptions of the parts of the message that cursorkit does not understand."""


class NotUnderstood(str):
    """Stands in for a stored item that may not be a message. The string says what the item is."""


class StoredMessage(NamedTuple):
    """Holds one message as it is stored, before it is parsed into a `Message`."""

    id: str | None
    value: Json | BadJsonError
    """The message as stored, or the error that says why there is a gap."""
    source: Source
    listed: bool = True


OpenDatabase = Callable[[Path], Database]
MessageReader = Callable[[OpenDatabase], Iterator[StoredMessage]]
