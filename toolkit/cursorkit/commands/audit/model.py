"""Defines the results of an audit. Every text in them is masked, except a secret's `value`."""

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

_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


def undated_last(time: datetime | None) -> datetime:
    """Returns a sort key for a time, which puts a missing time after all others."""
    return time or _END_OF_TIME


class Severity(StrEnum):
    """Says how urgent a finding is. The values are listed from most to least severe."""

    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"
    INFO = "info"

    @property
    def rank(self) -> int:
        """Returns the severity's sort position, where 0 is the most severe."""
        return _RANKS[self]


_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


class AuditFindingKind(StrEnum):
    """Names the kind of problem that an audit finding reports."""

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
    CHAT_DELETED = "chat-deleted"


# Within one severity: what was done comes before what could be done, and what is merely stored.
_KINDS_BY_HARM = (
    AuditFindingKind.SECRET_SENT,
    AuditFindingKind.RUNS_DOWNLOAD,
    AuditFindingKind.RISKY_COMMAND,
    AuditFindingKind.RISKY_MCP_CALL,
    AuditFindingKind.SENSITIVE_EDIT,
    AuditFindingKind.INVISIBLE_TEXT,
    AuditFindingKind.RISKY_CONFIGURATION,
    AuditFindingKind.SECRET_NOT_SENT,
    AuditFindingKind.CHAT_DELETED,
    AuditFindingKind.SECRET_READ,
    AuditFindingKind.RUN_EVERYTHING,
    AuditFindingKind.PROTECTION_OFF,
    AuditFindingKind.BROAD_ALLOW_LIST,
    AuditFindingKind.SECRET_IN_CHAT,
)


@dataclass(slots=True)
class AuditFinding:
    """Describes something that an examiner should review, and cites the row or file behind it."""

    severity: Severity
    kind: AuditFindingKind
    statement: str
    """A one-line description of the finding."""
    time: datetime | None
    """When the event happened or, for configuration, when the file was last changed."""
    conversation_id: str | None
    message_id: str | None
    source: Source
    sequence: int = 0
    """The finding's position in time order, counted from 1. Undated findings come last."""
    count: int = 1
    """How many times the finding occurs in its chat. Only the first occurrence is cited."""
    approval: Approval | None = None
    outcome: Outcome | None = None
    risks: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    recovered: str | None = None
    """The status that `recover` gave the row, such as `exact` or `doubtful`, if it found it."""
    title: str | None = None
    """The title of the finding's chat."""
    time_is_approximate: bool = False
    """True if `time` is that of the prompt before the event, as in a transcript."""


def harm_order(finding: AuditFinding) -> tuple[int, int, bool, int, datetime]:
    """Returns a key that sorts findings with the most harmful first, and then by time."""
    kind = finding.kind
    if kind is AuditFindingKind.SECRET_SENT and finding.severity is not Severity.CRITICAL:
        kind = AuditFindingKind.SECRET_IN_CHAT  # it went to the service that issued it
    kind_rank = _KINDS_BY_HARM.index(kind) if kind in _KINDS_BY_HARM else len(_KINDS_BY_HARM)
    has_failed = finding.outcome in (Outcome.FAILED, Outcome.CANCELLED)
    secrets = len(finding.fingerprints)
    return finding.severity.rank, kind_rank, has_failed, -secrets, undated_last(finding.time)


class ModesFrom(StrEnum):
    """Says where an audit got the file permissions that it reports."""

    LIVE = "live"
    COPY = "copy"
    """The modes were read from a copy of the data, and copying may have changed them."""
    CAPTURE = "capture"
    NOT_COLLECTED = "not-collected"
    NOT_READ = "not-read"
    """No modes were read, because Windows uses access lists instead."""


@dataclass(frozen=True, slots=True)
class Secret:
    """Describes one occurrence of a secret in a row or a file."""

    kind: str
    fingerprint: str
    conversation_id: str | None
    """None for a row or file that no chat is known to own."""
    title: str | None
    message_id: str | None
    time: datetime | None
    source: Source
    member: str | None
    """The secret's path in the row's JSON, such as `text` or `toolFormerData.result.contents`."""
    value: str | None
    """The secret itself. None unless the caller asked to reveal secrets."""
    is_configured: bool = False
    """True if it stands in the agent's configuration, and not in a chat."""


@dataclass(frozen=True, slots=True)
class Risk:
    """Explains why a command, an MCP call or a file edit is risky."""

    name: str
    reason: str


class RiskRule(NamedTuple):
    """Defines one risk, with the pattern that detects it in a command or a path."""

    name: str
    reason: str
    pattern: str
    """A case-insensitive regular expression in RE2's syntax. Empty if code detects the risk."""
    severity: Severity = Severity.MEDIUM


@cache
def risk_of(rule: RiskRule) -> Risk:
    """Returns a rule's name and reason as the `Risk` that results show."""
    return Risk(rule.name, rule.reason)


@dataclass(frozen=True, slots=True)
class CommandRun:
    """Describes a shell command that the agent ran or asked to run."""

    command: str | None
    time: datetime | None
    directory: str | None
    directory_stated: bool
    """True if the call named `directory`; false if it is the workspace, where the shell starts."""
    outcome: Outcome
    exit_code: int | None
    risks: tuple[Risk, ...]
    conversation_id: str
    message_id: str | None
    source: Source
    approval: Approval = Approval.UNRECORDED
    reason_for_asking: str | None = None
    widened_allow_list: bool = False
    """True if the user's answer also let such commands run without asking from then on."""
    time_is_approximate: bool = False
    """True if `time` is that of the prompt before the command, as in a transcript."""


@dataclass(frozen=True, slots=True)
class Outbound:
    """Describes a fetch, search, MCP call or upload that the agent made or asked to make."""

    kind: OutboundKind
    target: str
    holds_secret: bool
    """True if the request has any `fingerprints` or `credentials`."""
    conversation_id: str
    message_id: str | None
    time: datetime | None
    tool: str | None
    arguments: str | None
    """An MCP call's arguments as JSON, or the shell command that makes the request."""
    fingerprints: tuple[str, ...]
    credentials: tuple[str, ...]
    """The credential files or variables that a command sends without quoting their content."""
    risks: tuple[Risk, ...]
    approval: Approval
    outcome: Outcome
    source: Source
    time_is_approximate: bool = False


@dataclass(slots=True)
class FileUse:
    """Counts how the chats of one workspace used one file or directory."""

    path: str
    workspace_id: str | None
    outside_workspace: bool | None
    sensitive: bool
    """True if files of this name usually hold credentials."""
    source: Source
    """The latest message that names the file."""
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
    """The risks of changing the file. Empty unless a call changed or deleted it, or tried to."""


@dataclass(slots=True)
class Usage:
    """Counts the calls of one tool, or the messages that name one model."""

    name: str
    source: Source
    """The latest of the calls or messages counted."""
    server: str | None = None
    count: int = 0
    first_time: datetime | None = None
    last_time: datetime | None = None


@dataclass(slots=True)
class LooseMode:
    """Groups files of one kind whose shared mode lets other users read or write them."""

    what: str
    mode: str
    audience: str
    """Who the mode gives access to: `group` or `everyone`."""
    writable: bool
    exposed: bool
    """False if a parent directory keeps that audience out."""
    path: Path
    """The first file in the group."""
    files: int = 0


@dataclass(frozen=True)
class Coverage:
    """Says how much data an audit examined."""

    conversations: int
    rows: int
    files: int
    permissions_checked: bool
    incomplete_conversations: int = 0
    """Chats with lost or unreadable messages, where the agent may have done more than is shown."""
    permissions_from: ModesFrom = ModesFrom.LIVE


@dataclass(frozen=True)
class Audit:
    """Reports what the agent saw and did. Every text is masked, except the `value` of a secret."""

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
    """The findings, the most harmful first."""
    configuration: Configuration = field(default_factory=Configuration)
    outbound: list[Outbound] = field(default_factory=list)
    approvals: dict[str, int] = field(default_factory=dict)
    """The number of tool calls with each approval status."""
    user: str = UNKNOWN
    host: str = UNKNOWN
    verification: Verification | None = None
    """The result of verifying the data, if it is a snapshot or an archive."""
    is_complete: bool = True
    """False if part of the data was unreadable, unsound or not examined."""
