"""Workspaces, conversations and messages, the same in every version of Cursor."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from cursorkit.jsontext import Json
from cursorkit.paths.location import Location


class State(StrEnum):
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
    TRANSCRIPT_FOLDER = "transcript-folder"
    CLI_DIRECTORY = "cli-directory"
    NONE = "none"


GLOBAL_INDEXES = (Attribution.HEADER_TABLE, Attribution.GLOBAL_LIST)
INDEXES = (*GLOBAL_INDEXES, Attribution.WORKSPACE_LIST, Attribution.CHAT_TAB)


@dataclass(frozen=True, slots=True)
class Source:
    """A row of a database, or with no table a whole file."""

    file: Path
    table: str | None = None
    key: str | None = None

    def __str__(self) -> str:
        return f"{self.file}, {self.table} '{self.key}'" if self.table else str(self.file)


@dataclass(frozen=True, slots=True)
class Claim:
    """One place that ties a conversation to a workspace."""

    attribution: Attribution
    workspace_id: str | None
    source: Source
    updated_ms: float = 0
    location: Location | None = None
    """The working directory, for a command-line chat."""


@dataclass(slots=True)
class Workspace:
    id: str
    location: Location | None
    """None for an empty window, or when `workspace.json` is unreadable and no header names it."""
    is_file: bool = False
    """It was opened through a `.code-workspace` file."""
    directory: Path | None = None
    """Under `workspaceStorage`. None if only a header names the workspace."""
    database: Path | None = None
    project_store: Path | None = None
    has_list: bool = False
    """Its database has an `allComposers` list, as Cursor before 3.0 keeps."""
    has_left_list: bool = False
    """Cursor 3 has opened it and removed that list."""
    pointers: list[str] = field(default_factory=list)
    """Ids of the chats that its tabs name."""


@dataclass(slots=True)
class Conversation:
    id: str
    title: str | None = None
    state: State = State.EMPTY
    format: Format = Format.UNKNOWN
    messages: int = 0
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
    claims: list[Claim] = field(default_factory=list)
    child_ids: list[str] = field(default_factory=list)
    record: Source | None = None
    """The row or file that holds its content. None if only an index or message rows remain."""
    row_store: Source | None = None
    """The table that holds its message rows."""
    listed_messages: int = 0
    """How many message rows its record or pages name."""
    transcripts: list[Path] = field(default_factory=list)
    created_from: tuple[Source, str] | None = None
    """The row and the member that `created_at` was read from."""
    updated_from: tuple[Source, str] | None = None

    @property
    def is_indexed(self) -> bool:
        return any(claim.attribution in INDEXES for claim in self.claims)


@dataclass(frozen=True, slots=True)
class ToolCall:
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


@dataclass(frozen=True, slots=True)
class CodeBlock:
    content: str
    path: str | None = None
    language: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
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
