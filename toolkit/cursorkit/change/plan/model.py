"""Defines a plan: a change that has been worked out in full and not yet made."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from cursorkit.change.memory import Memory
from cursorkit.change.plan.steps import EditRows, Step, WriteArchive
from cursorkit.chats.listing import Listing
from cursorkit.chats.profile import Profile
from cursorkit.errors import StalePlanError
from cursorkit.secrets.redaction import masked_title
from cursorkit.system.copying import FileStamp


@dataclass(frozen=True)
class PlannedMove:
    """One workspace, and the one that its chats go to."""

    old: str | None
    new: str | None
    old_id: str
    new_id: str
    chats: int


class Removal(StrEnum):
    """What a plan takes from a chat on purpose. Its preview says so."""

    CHAT = "chat"
    ADDITIONS = "additions"  # whatever an earlier operation added to it
    ENTRY = "entry"


class Arrival(StrEnum):
    """What a chat that a plan brings is to the data."""

    NEW = "new"
    UPDATED = "updated"
    RESTORED = "restored"  # it had been deleted there
    COPY = "copy"


CopiedChat = TypedDict("CopiedChat", {"from": str, "to": str})
CopiedChat.__doc__ = "The id of a chat, and that of its copy."


@dataclass(frozen=True)
class PlannedChat:
    """What a plan states of one chat. It is checked before the write, and read back after it."""

    id: str
    title: str | None
    old_workspace_id: str | None
    workspace_id: str | None
    listed: bool
    """An index must list it under `workspace_id` afterwards. Verification checks that."""
    messages: int = 0
    """How many it has afterwards."""
    old_cli_folder: str | None = None
    cli_folder: str | None = None
    """For a command-line chat, the folder that the agent must find it in."""
    replaces_cli_copy: bool = False
    """That folder has a copy with nothing of its own, which goes into the journal."""
    removes: Removal | None = None
    is_damaged: bool = False
    """It can't be read, before or after."""
    was_listed: bool = False
    """Some index listed it beforehand."""
    arrival: Arrival | None = None
    working_directories: list[str] = field(default_factory=list)
    """The folders that its command-line stores are filed under."""
    missing_messages: int = 0
    """How many of the messages that it lists afterwards are not stored."""

    @property
    def name(self) -> str:
        """Names the chat for a message, by its masked title and its id."""
        return f"'{masked_title(self.title)}' ({self.id})" if self.title else self.id


@dataclass(frozen=True)
class RestoredChat:
    """Says what a repair brings back of one chat, and from where."""

    id: str
    sources: list[str]
    """The files and archives that its parts are taken from."""
    messages: int
    """How many it has afterwards."""
    missing_messages: int
    """How many it lists that no source has."""
    rebuilt: bool
    """Some of it is made from text alone: its messages, or what the agent remembers of them."""
    doubtful_messages: int = 0
    """How many were found in free pages and fit the chat, but can't be proven exact."""


@dataclass
class Intent:
    """Says what an operation is for. Its journal keeps this beside the steps."""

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
    brings_chats: bool | None = None
    """Its chats' content comes from outside. None in a journal that does not say."""
    also_listed: dict[str, list[str]] = field(default_factory=dict)
    """Other places that listed a chat before an operation, and do again after its undo."""
    copies: list[CopiedChat] = field(default_factory=list)
    afterword: str | None = None
    """What is still to do once it has been applied."""
    archive: str | None = None
    """Where the rows and files that it removes are. The journal has only their hashes."""
    is_final: bool = False
    """What it removes is kept nowhere, so it can't be undone, and its journal keeps no text."""
    uncleaned: list[str] = field(default_factory=list)
    """Why some of Cursor's files will still hold the chats that it destroys, in words."""
    bytes_before: int | None = None
    bytes_after: int | None = None
    """The global database's size if it is to shrink, which is an estimate until it has."""
    restored: list[RestoredChat] = field(default_factory=list)
    """The chats that a repair brings back. It may move others, which it does not bring."""

    @cached_property
    def _restored_ids(self) -> set[str]:
        """Returns the ids of the chats in `restored`. Ask only once the plan is complete."""
        return {chat.id for chat in self.restored}

    def brings(self, chat_id: str | None) -> bool:
        """Returns True if the operation takes this chat's content from outside the data."""
        return bool(self.brings_chats) and (not self.restored or chat_id in self._restored_ids)


@dataclass
class RequiredParts:
    """Names the blobs and files that must arrive with the chats that a plan brings."""

    rows: set[str] = field(default_factory=set)
    """The keys of their blobs."""
    files: set[Path] = field(default_factory=set)


@dataclass
class ExpectedListings:
    """Says what reading these databases and the chats' files must give after the write."""

    databases: list[Path] = field(default_factory=list)
    listings: dict[str, Listing] = field(default_factory=dict)
    required: RequiredParts = field(default_factory=RequiredParts)


@dataclass
class Plan:
    """A change that is ready to preview and apply, while its profile is open."""

    profile: Profile
    intent: Intent
    steps: list[Step] = field(default_factory=list)
    spool: Path | None = None
    """The directory that holds the row changes."""
    stamps: dict[Path, list[FileStamp | None]] = field(default_factory=dict)
    """How the databases that it relies on stood when they were read."""
    source_stamps: dict[Path, list[FileStamp | None]] = field(default_factory=dict)
    """How the databases that it takes new values from stood when it was made."""
    resumes: str | None = None
    """The unfinished operation that applying it will finish."""
    outcome: ExpectedListings = field(default_factory=ExpectedListings)
    abandons: list[str] = field(default_factory=list)
    """Operations to give up, which changes nothing of Cursor's."""
    cancels: str | None = None
    """The waiting change to call off, which needs no Cursor closed."""
    source: Path | None = None
    """The file or folder that it takes chats from, as the user named it."""
    offered: set[str] = field(default_factory=set)
    """The chats that its source has, whether or not the data needs them."""
    removals: set[str] = field(default_factory=set)
    """A name for each thing that it removes for good, which changes if that thing grows."""
    learned: Memory | None = None
    """What cursorkit is to remember once the plan is applied, even if the plan is empty."""
    suggestion: str | None = None
    """A sentence on another command, for the user to read once the plan has been applied."""

    def require_spool(self) -> Path:
        """Returns the folder with the plan's row changes, or raises if the plan is used up."""
        if self.spool is None or not self.spool.is_dir():
            raise StalePlanError("This plan has been applied, or its data was closed. Plan again.")
        return self.spool

    @property
    def is_empty(self) -> bool:
        """Returns True if applying the plan would do nothing."""
        return not (self.steps or self.intent.undoes or self.abandons or self.cancels)

    @property
    def is_long(self) -> bool:
        """Returns True if applying the plan is likely to take a second or more."""
        rows = sum(step.row_bytes + 2000 * step.changed for step in self.row_steps)
        rows += (self.intent.bytes_before or 0) // 5
        return rows / 30e6 + len(self.steps) / 150 >= 1

    @property
    def journalled_steps(self) -> list[Step]:
        """Returns the steps that go into the journal, which are all but writing the archive."""
        return [step for step in self.steps if not isinstance(step, WriteArchive)]

    @property
    def row_steps(self) -> list[EditRows]:
        """Returns the steps that change rows."""
        return [step for step in self.steps if isinstance(step, EditRows)]
