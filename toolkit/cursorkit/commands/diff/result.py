"""Defines the results of comparing two sets of Cursor data, called the two sides."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from cursorkit.chats.fields import FieldChange
from cursorkit.format.configuration.model import ConfigurationScope, Unexamined
from cursorkit.format.model import Source, State


class ChangeKind(StrEnum):
    """Says whether a row, a file or a configuration item was added, removed or changed."""

    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"

    @classmethod
    def between(cls, before: object, after: object) -> "ChangeKind":
        """Returns the kind of change between two versions, where None means an absent one."""
        if before is None:
            return cls.ADDED
        if after is None:
            return cls.REMOVED
        return cls.CHANGED


class Aspect(StrEnum):
    """Names the part of a conversation that changed."""

    OWNER = "owner"
    RECORD = "record"
    MESSAGES = "messages"
    INDEX = "index"
    TRANSCRIPT = "transcript"
    OTHER_ROWS = "other-rows"


@dataclass(frozen=True, slots=True)
class RowDiff:
    """Describes a differing row, conversation entry in a shared row, or file (with no `table`)."""

    change: ChangeKind
    file: Path
    table: str | None
    key: str | None
    fields: list[FieldChange]
    """The fields that differ. Empty unless the row is on both sides."""


@dataclass(frozen=True, slots=True)
class ComparedChat:
    """Describes a conversation as it is on one side of the comparison."""

    id: str
    title: str | None
    state: State
    messages: int
    workspace_id: str | None
    location: str | None


@dataclass(frozen=True, slots=True)
class ChangedChat(ComparedChat):
    """Describes a conversation that is on both sides of the comparison, and differs."""

    before: ComparedChat
    aspects: list[Aspect]
    rows: list[RowDiff]
    """The conversation's rows and files that differ. Empty unless detail was asked for."""


@dataclass(frozen=True)
class ConversationChanges:
    """Lists the conversations that were added, removed or changed."""

    added: list[ComparedChat]
    removed: list[ComparedChat]
    changed: list[ChangedChat]


@dataclass(frozen=True, slots=True)
class WorkspaceSummary:
    """Describes a workspace as it is on one side of the comparison."""

    id: str
    location: str | None


@dataclass(frozen=True, slots=True)
class MovedWorkspace(WorkspaceSummary):
    """Describes a workspace whose path or id has changed."""

    before: WorkspaceSummary


@dataclass(frozen=True)
class WorkspaceChanges:
    """Lists the workspaces that were added, removed or moved."""

    added: list[WorkspaceSummary]
    removed: list[WorkspaceSummary]
    moved: list[MovedWorkspace]


@dataclass(slots=True)
class KeyTypeChange:
    """Counts the rows of one key family that were added, removed or changed."""

    table: str
    family: str
    added: int = 0
    removed: int = 0
    changed: int = 0
    bytes: int = 0
    """How much the family's values grew in total. Negative if they shrank."""


@dataclass(frozen=True, slots=True)
class ConfigurationChange:
    """Describes a server, hook, rule, list, setting or file of the agent's that differs.

    Every text in it is masked.
    """

    change: ChangeKind
    what: str
    name: str
    scope: ConfigurationScope
    project: str | None
    file: str | None
    source: Source
    summary: str | None
    """What the item runs or says after the change, or before it if the item was removed."""
    fields: list[FieldChange]
    """The fields that differ. Empty unless the item is on both sides."""


@dataclass(frozen=True)
class Diff:
    """Reports what changed from one set of Cursor data to another."""

    before: Path
    after: Path
    different: bool
    partial: bool
    """True if some file could not be read, so there may be more differences."""
    conversations: ConversationChanges
    workspaces: WorkspaceChanges
    key_types: list[KeyTypeChange]
    rows: list[RowDiff] = field(default_factory=list)
    """Differing rows that belong to no conversation, such as settings, if detail was asked for."""
    configuration: list[ConfigurationChange] = field(default_factory=list)
    configuration_not_compared: list[Unexamined] = field(default_factory=list)
    """Configuration that one side has, and that the other did not collect or could not read."""
