"""A change that has been worked out in full and not yet made."""

from dataclasses import dataclass, field
from pathlib import Path

from cursorkit.change.steps import EditRows, Step
from cursorkit.profile import Profile
from cursorkit.storage.copying import Stamp


@dataclass(frozen=True)
class PlannedMove:
    old: str | None
    new: str | None
    old_id: str
    new_id: str
    chats: int


@dataclass(frozen=True)
class PlannedChat:
    id: str
    title: str | None
    old_workspace_id: str | None
    workspace_id: str | None
    listed: bool
    """An index must list it under `workspace_id` afterwards. Verification checks that."""


@dataclass
class Intent:
    """What an operation is for. Its journal keeps this beside the steps."""

    command: str
    arguments: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know before saying yes."""
    moves: list[PlannedMove] = field(default_factory=list)
    chats: list[PlannedChat] = field(default_factory=list)
    path_pairs: list[tuple[str, str]] = field(default_factory=list)
    """The URIs of each OLD and NEW, by which a second run knows that it is one."""
    history_paths: int = 0
    """How often an old path remains in the history of the chats that move."""
    undoes: str | None = None
    conflicts: list[str] = field(default_factory=list)
    """Chats of an import for which the destination's version was kept."""


@dataclass
class Plan:
    """Valid while the profile that it was made from is open."""

    profile: Profile
    intent: Intent
    steps: list[Step] = field(default_factory=list)
    spool: Path | None = None
    """The directory that holds the row changes."""
    stamps: dict[Path, list[Stamp | None]] = field(default_factory=dict)
    """How the databases that it relies on stood when they were read."""
    resumes: str | None = None
    """The unfinished operation that applying it will finish."""

    @property
    def is_empty(self) -> bool:
        return not self.steps and self.intent.undoes is None

    @property
    def row_steps(self) -> list[EditRows]:
        return [step for step in self.steps if isinstance(step, EditRows)]
