"""What a comparison finds."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from cursorkit.chats.fields import FieldChange
from cursorkit.format.configuration.model import ConfigurationScope, Unexamined
from cursorkit.format.model import Source, State


class ChangeKind(StrEnum):
    """What became of a row."""

    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"

    @classmethod
    def between(cls, before: object, after: object) -> "ChangeKind":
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

    change: ChangeKind
    file: Path
    table: str | None
    key: str | None
    fields: list[FieldChange]
    """Empty unless the row is on both sides."""


@dataclass(frozen=True, slots=True)
class ComparedChat:
    """A conversation as one side has it."""

    id: str
    title: str | None
    state: State
    messages: int
    workspace_id: str | None
    location: str | None


@dataclass(frozen=True, slots=True)
class ChangedChat(ComparedChat):
    """A conversation that both sides have, in different forms."""

    before: ComparedChat
    aspects: list[Aspect]
    rows: list[RowDiff]
    """Only when detail was asked for."""


@dataclass(frozen=True)
class ConversationChanges:
    """The conversations that differ."""

    added: list[ComparedChat]
    removed: list[ComparedChat]
    changed: list[ChangedChat]


@dataclass(frozen=True, slots=True)
class WorkspaceSummary:
    """A workspace as one side has it."""

    id: str
    location: str | None


@dataclass(frozen=True, slots=True)
class MovedWorkspace(WorkspaceSummary):
    """A workspace that has another path or id than before."""

    before: WorkspaceSummary


@dataclass(frozen=True)
class WorkspaceChanges:
    """The workspaces that differ."""

    added: list[WorkspaceSummary]
    removed: list[WorkspaceSummary]
    moved: list[MovedWorkspace]


@dataclass(slots=True)
class KeyTypeChange:
    """How many rows of one family differ."""

    table: str
    family: str
    added: int = 0
    removed: int = 0
    changed: int = 0
    bytes: int = 0
    """The growth of its values; negative if they shrank."""


@dataclass(frozen=True, slots=True)
class ConfigurationChange:
    """A server, hook, rule, list, setting or file of the agent's that differs. It is masked."""

    change: ChangeKind
    what: str
    name: str
    scope: ConfigurationScope
    project: str | None
    file: str | None
    source: Source
    summary: str | None
    """What it runs or says, afterwards or, if it was removed, before."""
    fields: list[FieldChange]
    """Empty unless it is on both sides."""


@dataclass(frozen=True)
class Diff:
    """What changed from one set of data to another."""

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
    configuration: list[ConfigurationChange] = field(default_factory=list)
    configuration_not_compared: list[Unexamined] = field(default_factory=list)
    """What one side has and the other did not collect, or could not read."""
