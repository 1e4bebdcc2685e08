"""What an audit reports. Every text in it is masked, except a secret's `value`."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cursorkit.format.model import Source
from cursorkit.format.stored_credentials import Credential
from cursorkit.format.tool_calls import Outcome


@dataclass(frozen=True, slots=True)
class Secret:
    """One secret in one place."""

    kind: str
    fingerprint: str
    conversation_id: str | None
    """None for a row or file that no chat is known to own."""
    title: str | None
    message_id: str | None
    time: datetime | None
    source: Source
    member: str | None
    """Where in the row's JSON, such as `text` or `toolFormerData.result.contents`."""
    value: str | None
    """None unless it was asked for."""


@dataclass(frozen=True, slots=True)
class Risk:
    """Why a command deserves a look."""

    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class CommandRun:
    """A shell command that the agent ran or asked to run."""

    command: str | None
    time: datetime | None
    directory: str | None
    directory_stated: bool
    """If not, `directory` is the workspace, where the agent's shell starts."""
    outcome: Outcome
    exit_code: int | None
    risks: tuple[Risk, ...]
    conversation_id: str
    message_id: str | None
    source: Source


@dataclass(slots=True)
class FileUse:
    """One file or directory, as the chats of one workspace used it."""

    path: str
    workspace_id: str | None
    outside_workspace: bool | None
    sensitive: bool
    """Files of this name usually hold credentials."""
    source: Source
    """The latest message that names it."""
    reads: int = 0
    searches: int = 0
    changes: int = 0
    deletions: int = 0
    attachments: int = 0
    proposals: int = 0
    unsuccessful: int = 0
    """Calls that failed, or were rejected or cancelled. They are in no other count."""
    first_time: datetime | None = None
    last_time: datetime | None = None


@dataclass(slots=True)
class Usage:
    """The calls of one tool, or the messages that name one model."""

    name: str
    source: Source
    """The latest of them."""
    server: str | None = None
    count: int = 0
    first_time: datetime | None = None
    last_time: datetime | None = None


@dataclass(slots=True)
class LooseMode:
    """Files of one kind that have one mode, which lets others read or write them."""

    what: str
    mode: str
    audience: str
    """`group` or `everyone`."""
    writable: bool
    exposed: bool
    """False if a directory above keeps those users out."""
    path: Path
    """The first of the files."""
    files: int = 0


@dataclass(frozen=True)
class Coverage:
    """How much an audit looked at."""

    conversations: int
    rows: int
    files: int
    permissions_checked: bool
    incomplete_conversations: int = 0
    """Those with messages that are lost or unreadable, so that more may have been done."""


@dataclass(frozen=True)
class Audit:
    """What the agent saw and did. Every text is masked, except the `value` of a secret."""

    data: Path
    coverage: Coverage
    credentials: list[Credential]
    secrets: list[Secret]
    tool_calls: int
    tools: list[Usage]
    commands: list[CommandRun]
    files: list[FileUse]
    mcp_tools: list[Usage]
    models: list[Usage]
    permissions: list[LooseMode]
