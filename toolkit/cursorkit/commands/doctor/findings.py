"""What the doctor reports."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from cursorkit.format.model import Conversation


class FindingKind(StrEnum):
    """The kinds of problem, in the order in which to fix them."""

    UNFINISHED = "unfinished"
    BUSY = "busy"
    INTEGRITY = "integrity"
    MOVED = "moved"
    MISSING = "missing"
    ONLY_IN_BACKUP = "only-in-backup"
    NO_CONTENT = "no-content"
    DAMAGED = "damaged"
    LOST_MESSAGE_LIST = "lost-message-list"
    HEADER_MISMATCH = "header-mismatch"
    UNINDEXED = "unindexed"
    OTHER_INDEX_FORMAT = "other-index-format"
    ABSENT_BLOBS = "absent-blobs"
    DUPLICATE = "duplicate"


class Confidence(StrEnum):
    """How sure it is that a folder went where it seems to have."""

    CERTAIN = "certain"
    LIKELY = "likely"


@dataclass(frozen=True)
class Finding:
    """One problem, and the command that fixes it."""

    kind: FindingKind
    message: str
    fix: str | None
    """A command to paste."""
    chats: int = 0
    chat_ids: list[str] = field(default_factory=list)
    old: str | None = None
    new: str | None = None
    confidence: Confidence | None = None
    evidence: list[str] = field(default_factory=list)
    projects: int = 0
    """How many a move or a missing folder accounts for."""


@dataclass(frozen=True)
class Diagnosis:
    """All that the doctor found."""

    verdict: str
    next: str | None
    """The one command to run first."""
    findings: list[Finding]
    notes: list[str]
    """Worth knowing, and no problem."""
    conversations: int


def about(
    chats: Iterable[Conversation], kind: FindingKind, message: str, fix: str | None
) -> Finding:
    chat_ids = [chat.id for chat in chats]
    return Finding(kind, message, fix, len(chat_ids), chat_ids)
