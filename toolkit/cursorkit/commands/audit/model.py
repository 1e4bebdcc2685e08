"""What an audit reports. Every text in it is masked, except a secret's `value`."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.profile import UNKNOWN
from cursorkit.format.configuration.credentials import Credential
from cursorkit.format.configuration.model import Configuration
from cursorkit.format.messages.tool_calls import Approval, OutboundKind, Outcome
from cursorkit.format.model import Source
from cursorkit.sources.verification import Verification

_LAST = datetime.max.replace(tzinfo=UTC)


def undated_last(time: datetime | None) -> datetime:
    return time or _LAST


class Severity(StrEnum):
    """How soon a finding deserves a look, the gravest first."""

    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"
    INFO = "info"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


class AuditFindingKind(StrEnum):
    """What an audit's finding is about."""

    SECRET_SENT = "secret-sent"
    SECRET_NOT_SENT = "secret-not-sent"
    SECRET_READ = "secret-read"
    SECRET_IN_CHAT = "secret-in-chat"
    CREDENTIAL_FILE_READ = "credential-file-read"
    RISKY_COMMAND = "risky-command"
    RISKY_MCP_CALL = "risky-mcp-call"
    SENSITIVE_EDIT = "sensitive-edit"
    PAGE_FETCHED = "page-fetched"
    SECRET_IN_CONFIGURATION = "secret-in-configuration"
    RUN_EVERYTHING = "run-everything"
    PROTECTION_OFF = "protection-off"
    BROAD_ALLOW_LIST = "broad-allow-list"
    RUNS_DOWNLOAD = "runs-download"
    RISKY_CONFIGURATION = "risky-configuration"
    INVISIBLE_TEXT = "invisible-text"
    UNKNOWN_HOOK_EVENT = "unknown-hook-event"
    UNREADABLE_CONFIGURATION = "unreadable-configuration"
    EXPOSED_FILE = "exposed-file"


@dataclass(slots=True)
class AuditFinding:
    """Something that deserves an examiner's eye, and the row or file that shows it."""

    severity: Severity
    kind: AuditFindingKind
    statement: str
    """One line."""
    time: datetime | None
    """For configuration, when its file was last changed."""
    conversation_id: str | None
    message_id: str | None
    source: Source
    sequence: int = 0
    """Its place, from 1, among the findings in time order. The undated come last."""
    count: int = 1
    """How often its chat has it. The first is cited."""
    approval: Approval | None = None
    outcome: Outcome | None = None
    risks: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    recovered: str | None = None
    """For a row that `recover` found, its status there, such as `exact` or `doubtful`."""


class ModesFrom(StrEnum):
    """Whose modes an audit's permissions are."""

    LIVE = "live"
    COPY = "copy"
    """Those of data that was handed over, which copying may have changed."""
    CAPTURE = "capture"
    NOT_COLLECTED = "not-collected"
    NOT_READ = "not-read"
    """Windows has access lists instead."""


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
    """Why a command, a call or an edit deserves a look."""

    name: str
    reason: str


class RiskRule(NamedTuple):
    name: str
    reason: str
    pattern: str
    """RE2's syntax. Letter case is ignored."""
    severity: Severity = Severity.MEDIUM


@cache
def risk_of(rule: RiskRule) -> Risk:
    return Risk(rule.name, rule.reason)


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
    approval: Approval = Approval.UNRECORDED
    reason_for_asking: str | None = None
    widened_allow_list: bool = False
    """The user's answer also let such commands run unasked from then on."""


@dataclass(frozen=True, slots=True)
class Outbound:
    """A fetch, a search, an MCP call or an upload that the agent made or asked to make."""

    kind: OutboundKind
    target: str
    holds_secret: bool
    """It has `fingerprints` or `credentials`."""
    conversation_id: str
    message_id: str | None
    time: datetime | None
    tool: str | None
    arguments: str | None
    """An MCP call's, as JSON, or the command."""
    fingerprints: tuple[str, ...]
    credentials: tuple[str, ...]
    """The credential files or variables that a command sends without spelling their content."""
    risks: tuple[Risk, ...]
    approval: Approval
    outcome: Outcome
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
    """Calls that failed, were rejected or cancelled, or are pending. They are in no other count."""
    first_time: datetime | None = None
    last_time: datetime | None = None
    risks: tuple[Risk, ...] = ()
    """Of changing it, if a call did or tried to."""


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
    permissions_from: ModesFrom = ModesFrom.LIVE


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
    findings: list[AuditFinding] = field(default_factory=list)
    """The gravest first, and then by time."""
    configuration: Configuration = field(default_factory=Configuration)
    outbound: list[Outbound] = field(default_factory=list)
    approvals: dict[str, int] = field(default_factory=dict)
    """How many tool calls have each approval."""
    user: str = UNKNOWN
    host: str = UNKNOWN
    verification: Verification | None = None
    """Of a snapshot or an archive."""
