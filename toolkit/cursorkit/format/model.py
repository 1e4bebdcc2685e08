"""Workspaces, conversations and messages, the same in every version of Cursor."""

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
    """Whether a conversation has messages, has none, can't be read, or was deleted."""

    ACTIVE = "active"
    EMPTY = "empty"
    DAMAGED = "damaged"
    DELETED = "deleted"


class Format(StrEnum):
    """Where a conversation's messages are."""

    CHAT_TAB = "chat-tab"  # 2024: in the tab, in the workspace database
    INLINE = "inline"  # to early 2025: in the record's `conversation`
    MESSAGE_ROWS = "message-rows"  # a row each, listed in the record
    PAGED = "paged"  # a row each, listed in pages of their own
    TRANSCRIPT = "transcript-only"
    CLI = "cli"
    SDK = "sdk"
    AGENT_HOST = "agent-host"
    AGENT_STATE = "agent-state"  # only in what the agent keeps in order to go on
    FALLBACK = "fallback"  # a layout from published notes that no capture confirms
    UNKNOWN = "unknown"


class Attribution(StrEnum):
    """Why a conversation belongs to its workspace. The strongest reason comes first."""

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
    """A row of a database, or with no table a whole file."""

    file: Path
    table: str | None = None
    key: str | None = None

    def __str__(self) -> str:
        return f"{self.file}, {self.table} '{self.key}'" if self.table else str(self.file)


@dataclass(frozen=True, slots=True)
class WorkspaceLink:
    """One place that ties a conversation to a workspace."""

    attribution: Attribution
    workspace_id: str | None
    source: Source
    updated_ms: float = 0
    location: Location | None = None
    """The folder, where that is known and a workspace may not be."""
    is_entry: bool = False
    """It is an entry in an index."""


@dataclass(slots=True)
class Workspace:
    """A folder, a workspace file or an empty window that Cursor has opened."""

    id: str
    location: Location | None
    """None for an empty window, or when `workspace.json` is unreadable and no header names it."""
    is_file: bool = False
    """It was opened through a `.code-workspace` file."""
    directory: Path | None = None
    """Under `workspaceStorage`. None if only a header names the workspace."""
    database: Path | None = None
    has_left_list: bool = False
    """Cursor 3 has opened it, and removed the list of chats from its database."""
    pointers: list[str] = field(default_factory=list)
    """Ids of the chats that its tabs name."""


@dataclass(frozen=True, slots=True)
class Copy:
    """A chat as one store keeps it in files."""

    format: Format
    chat_id: str
    file: Path
    """The one that holds its messages."""
    entry: Path
    """The file or directory that moves as one. A subagent's lies in its parent's."""
    folder: Path
    """The directory that is named after the project."""
    parent_id: str | None = None
    is_loose: bool = False
    """It belongs to no project, so `folder` is the store's own directory."""

    @property
    def root(self) -> Path:
        return self.folder if self.is_loose else self.folder.parent


@dataclass(slots=True)
class Conversation:
    """One chat, joined from every place that knows of it. `Profile.messages` reads it."""

    id: str
    title: str | None = None
    state: State = State.EMPTY
    format: Format = Format.UNKNOWN
    messages: int = 0
    """This and `bytes` are lower bounds until `Catalog.measure` or `Catalog.measured` has run."""
    created_at: datetime | None = None
    updated_at: datetime | None = None
    workspace_id: str | None = None
    location: Location | None = None
    attribution: Attribution = Attribution.NONE
    sources: list[Source] = field(default_factory=list)
    """Everywhere it was found: global, then workspace, then project, then files."""
    bytes: int = 0
    archived: bool = False
    parent_id: str | None = None
    problem: str | None = None
    """Why it is damaged."""
    links: list[WorkspaceLink] = field(default_factory=list)
    child_ids: list[str] = field(default_factory=list)
    record: Source | None = None
    """The row or file that holds its content. None if only an index or message rows remain."""
    row_store: Source | None = None
    """The table that holds its message rows."""
    listed_messages: int = 0
    """How many message rows its record or pages name."""
    copies: list[Copy] = field(default_factory=list)
    created_from: tuple[Source, str] | None = None
    """The row and the member that `created_at` was read from."""
    saved_at: datetime | None = None
    """The last change that its store recorded, which a message can be later than."""
    saved_from: tuple[Source, str] | None = None
    is_named: bool = True
    """If not, `title` is the start of its first prompt."""
    model: str | None = None
    """The one that it used last, where its store says so."""
    prompts: int = 0
    gaps: int = 0
    """Parts that are lost, of content outside the editor's rows."""
    is_tombstone: bool = False
    """The user deleted it, which left only a blank index entry."""
    unwritten: list[str] = field(default_factory=list)
    """The stores that hold it and that are never written, in words."""
    versions: list["Conversation"] = field(default_factory=list, repr=False, compare=False)
    """The chat as each of its copies has it, the fullest first. Empty if it has just its own."""
    diverges: bool = False
    """This version has something that the fullest lacks."""
    is_outside_editor: bool = False
    """Its messages are in a transcript, a command-line store or an agent's state, not in rows."""
    read_messages: "MessageReader | None" = field(default=None, repr=False, compare=False)
    """Reads the messages of a chat that is outside the editor."""
    has_nested_record: bool = False
    """Its record is nested in a row whose layout cursorkit can read, and can't take apart."""

    @property
    def fullest(self) -> "Conversation":
        """What a reader is shown. What is moved or imported is the chat itself."""
        return self.versions[0] if self.versions else self

    @property
    def distinct_versions(self) -> list["Conversation"]:
        """Those that must be read to miss nothing. A transcript lacks what tools returned."""
        first, *others = self.versions or [self]
        is_partial = first.format is Format.TRANSCRIPT
        richer = [each for each in others if is_partial and each.format is not first.format]
        return [
            *richer,
            first,
            *(e for e in others if e.diverges and all(e is not r for r in richer)),
        ]

    @property
    def copy_number(self) -> int:
        return next((n for n, each in enumerate(self.versions, 1) if each is self), 1)

    def note_activity(self, time: datetime | None) -> None:
        if time and (not self.updated_at or time > self.updated_at):
            self.updated_at = time

    def note_save(self, time: datetime | None, source: Source, member: str | None) -> None:
        self.note_activity(time)
        if time and (not self.saved_at or time > self.saved_at):
            self.saved_at, self.saved_from = time, (source, member or "")

    def note_start(self, time: datetime | None, source: Source, member: str | None) -> None:
        if time and not self.created_at:
            self.created_at, self.created_from = time, (source, member or "")

    @property
    def is_indexed(self) -> bool:
        return any(link.is_entry for link in self.links)

    @property
    def transcripts(self) -> list[Path]:
        return [copy.file for copy in self.copies if copy.format is Format.TRANSCRIPT]

    @property
    def has_messages(self) -> bool:
        """Unlike the number of its messages, this is known before the chat is measured."""
        return self.messages > 0


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool that the agent called, or in some formats only the call's result."""

    name: str
    id: str | None = None
    status: str | None = None
    arguments: Json = None
    """Cursor's `params`, parsed; failing that, what the model sent."""
    raw_arguments: Json = None
    """What the model sent, parsed where it is JSON."""
    result: Json = None
    """As stored: a string (often of JSON), an object or None."""
    details: Json = None
    decision: str | None = None
    error: str | None = None
    """Why it failed, where that is stored apart from the result."""
    is_result: bool = False
    """It only answers an earlier call with the same id."""


@dataclass(frozen=True, slots=True)
class CodeBlock:
    """Code that an answer holds apart from its text."""

    content: str
    path: str | None = None
    language: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a conversation, or a gap where one is lost."""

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
    """Set when this stands in for a message that is absent or unreadable; says which."""
    listed: bool = True
    """False for a row that no list names, so that its place in the order is not known."""
    context: str = ""
    """What Cursor sent to the model around a prompt."""
    error: str | None = None
    """Why the turn failed."""
    unknown: tuple[str, ...] = ()
    """What cursorkit does not understand in it."""


class NotUnderstood(str):
    """Stands among stored messages for something that may be none, and says what it is."""


class StoredMessage(NamedTuple):
    id: str | None
    value: Json | BadJsonError
    """The message as stored, or the error that says why there is a gap."""
    source: Source
    listed: bool = True


OpenDatabase = Callable[[Path], Database]
MessageReader = Callable[[OpenDatabase], Iterator[StoredMessage]]
