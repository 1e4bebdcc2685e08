"""What a comparison finds."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from cursorkit.history.fields import FieldChange
from cursorkit.history.model import State


class Change(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"

    @classmethod
    def between(cls, before: object, after: object) -> "Change":
        """None stands for absence."""
        return cls.ADDED if before is None else cls.REMOVED if after is None else cls.CHANGED


class Aspect(StrEnum):
    """The part of a conversation that changed."""

    OWNER = "owner"
    RECORD = "record"
    MESSAGES = "messages"
    INDEX = "index"
    TRANSCRIPT = "transcript"
    OTHER_ROWS = "other-rows"


@dataclass(frozen=True, slots=True)
class RowDiff:
    """A row, a conversation's entry in a shared row, or with no table a file."""

    change: Change
    file: Path
    table: str | None
    key: str | None
    fields: list[FieldChange]
    """Empty unless the row is on both sides."""


@dataclass(frozen=True, slots=True)
class ChatSummary:
    id: str
    title: str | None
    state: State
    messages: int
    workspace_id: str | None
    location: str | None


@dataclass(frozen=True, slots=True)
class ChangedChat(ChatSummary):
    before: ChatSummary
    aspects: list[Aspect]
    rows: list[RowDiff]
    """Only when detail was asked for."""


@dataclass(frozen=True)
class ConversationChanges:
    added: list[ChatSummary]
    removed: list[ChatSummary]
    changed: list[ChangedChat]


@dataclass(frozen=True, slots=True)
class WorkspaceSummary:
    id: str
    location: str | None


@dataclass(frozen=True, slots=True)
class MovedWorkspace(WorkspaceSummary):
    before: WorkspaceSummary


@dataclass(frozen=True)
class WorkspaceChanges:
    added: list[WorkspaceSummary]
    removed: list[WorkspaceSummary]
    moved: list[MovedWorkspace]


@dataclass(slots=True)
class KeyTypeChange:
    table: str
    family: str
    added: int = 0
    removed: int = 0
    changed: int = 0
    bytes: int = 0
    """The growth of its values; negative if they shrank."""


@dataclass(frozen=True)
class Diff:
    before: Path
    after: Path
    different: bool
    partial: bool
    """Some file could not be read, so there may be more differences."""
    conversations: ConversationChanges
    workspaces: WorkspaceChanges
    key_types: list[KeyTypeChange]
    rows: list[RowDiff] = field(default_factory=list)
    """With detail: the rows that are no one conversation's, such as settings."""
