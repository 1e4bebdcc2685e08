"""Defines what `doctor` reports, and sums the findings up in one sentence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain

from cursorkit.format.model import Conversation
from cursorkit.text.wording import count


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


_LOSSES = (FindingKind.NO_CONTENT, FindingKind.DAMAGED)
_HIDDEN = (
    FindingKind.LOST_MESSAGE_LIST,
    FindingKind.HEADER_MISMATCH,
    FindingKind.UNINDEXED,
    FindingKind.OTHER_INDEX_FORMAT,
)
_IN_DOUBT = (
    *_LOSSES,
    FindingKind.BUSY,
    FindingKind.INTEGRITY,
    FindingKind.ONLY_IN_BACKUP,
    FindingKind.ABSENT_BLOBS,
)
_URGENT = (
    FindingKind.UNFINISHED,
    FindingKind.BUSY,
    FindingKind.ONLY_IN_BACKUP,
    FindingKind.INTEGRITY,
)


def verdict(findings: list[Finding]) -> str:
    def of(*kinds: FindingKind) -> list[Finding]:
        return [each for each in findings if each.kind in kinds]

    def chats(*kinds: FindingKind) -> int:
        return len({chat_id for each in of(*kinds) for chat_id in each.chat_ids})

    amounts = (
        (
            len(of(FindingKind.UNFINISHED)),
            "change",
            "by cursorkit is",
            "by cursorkit are",
            "unfinished",
        ),
        (
            len(of(FindingKind.BUSY)),
            "database",
            "is",
            "are",
            "busy, not damaged, and could not be checked",
        ),
        (len(of(FindingKind.INTEGRITY)), "database", "is", "are", "damaged"),
        (chats(FindingKind.ONLY_IN_BACKUP), "chat", "needs", "need", "a backup to be whole"),
        (chats(*_LOSSES), "chat", "is", "are", "damaged or gone"),
        (len(of(FindingKind.MISSING)), "project", "was", "were", "not found"),
        (chats(*_HIDDEN), "chat", "is", "are", "intact but hidden"),
        (chats(FindingKind.ABSENT_BLOBS), "chat", "can", "can", "be read, but may not continue"),
        (chats(FindingKind.DUPLICATE), "chat", "has", "have", "copies that differ"),
    )
    said = [
        f"{count(n, noun)} {one if n == 1 else many} {what}."
        for n, noun, one, many, what in amounts
        if n
    ]
    opening = [] if of(*_IN_DOUBT) else ["Nothing is lost."]
    return " ".join([*opening, *_moved(of(FindingKind.MOVED)), *said])


def _moved(moves: list[Finding]) -> Iterator[str]:
    """Several guesses at one project count once."""
    best = {each.old: each for each in reversed(moves)}.values()
    certain = sum(each.projects for each in best if each.confidence is Confidence.CERTAIN)
    likely = sum(each.projects for each in best) - certain
    question = f"{likely:,} {'needs' if likely == 1 else 'need'} your answer"
    if likely and certain:
        yield f"{count(certain + likely, 'project')} moved: {certain:,} certain, {question}."
    elif likely:
        yield f"{count(likely, 'project')} probably moved, which needs your answer."
    elif certain:
        yield f"{count(certain, 'project')} moved."


def first_command(findings: list[Finding], repair: str) -> str | None:
    urgent = (each.fix for kind in _URGENT for each in findings if each.kind is kind)
    repairs = (repair for each in findings if is_repaired(each))
    return next(filter(None, chain(urgent, repairs, (each.fix for each in findings))), None)


def is_repaired(finding: Finding) -> bool:
    """By `repair` with no flag."""
    words = (finding.fix or "").split()
    is_plain = words[1:2] == ["repair"] and not {"--add-headers", "--add-lists"} & {*words}
    return finding.kind is FindingKind.MOVED or is_plain
