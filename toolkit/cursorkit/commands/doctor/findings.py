"""Defines what `doctor` reports, and sums its findings up in a short verdict."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain

from cursorkit.format.model import Conversation
from cursorkit.text.wording import count


class FindingKind(StrEnum):
    """Lists the kinds of problem, in the order in which to fix them."""

    PROTECTION = "protection"
    UNFINISHED = "unfinished"
    BUSY = "busy"
    INTEGRITY = "integrity"
    MOVED = "moved"
    MISSING = "missing"
    ONLY_IN_BACKUP = "only-in-backup"
    UNSEARCHED = "unsearched"
    ONLY_TRANSCRIPT = "only-transcript"
    NO_CONTENT = "no-content"
    DAMAGED = "damaged"
    LOST_MESSAGE_LIST = "lost-message-list"
    HEADER_MISMATCH = "header-mismatch"
    UNINDEXED = "unindexed"
    OTHER_INDEX_FORMAT = "other-index-format"
    SPLIT_WORKSPACE = "split-workspace"
    ABSENT_BLOBS = "absent-blobs"
    DUPLICATE = "duplicate"


class Confidence(StrEnum):
    """Says how sure the doctor is that a folder moved to where it seems to be now."""

    CERTAIN = "certain"
    LIKELY = "likely"


@dataclass(frozen=True)
class Finding:
    """Describes one problem, and gives the command that fixes it."""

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
    """How many projects a move or a missing folder accounts for."""


@dataclass(frozen=True)
class Diagnosis:
    """Holds everything that the doctor found."""

    verdict: str
    next: str | None
    """The one command to run first."""
    findings: list[Finding]
    notes: list[str]
    """Remarks that are worth knowing, but describe no problem."""
    conversations: int
    hints: list[str] = field(default_factory=list)
    """What the user did on purpose that may explain a missing chat, such as a recent deletion."""


_LOSSES = (FindingKind.NO_CONTENT, FindingKind.DAMAGED)
_HIDDEN = (
    FindingKind.LOST_MESSAGE_LIST,
    FindingKind.HEADER_MISMATCH,
    FindingKind.UNINDEXED,
    FindingKind.OTHER_INDEX_FORMAT,
    FindingKind.SPLIT_WORKSPACE,
)
_POSSIBLE_LOSSES = (
    *_LOSSES,
    FindingKind.BUSY,
    FindingKind.INTEGRITY,
    FindingKind.ONLY_IN_BACKUP,
    FindingKind.UNSEARCHED,
    FindingKind.ONLY_TRANSCRIPT,
    FindingKind.ABSENT_BLOBS,
)
"""The kinds that keep the verdict from saying that nothing is lost."""
_URGENT = (
    FindingKind.UNFINISHED,
    FindingKind.BUSY,
    FindingKind.INTEGRITY,
    FindingKind.ONLY_IN_BACKUP,
)
"""The kinds whose fixes come before `repair`, the most urgent first."""


def finding_about(
    chats: Iterable[Conversation], kind: FindingKind, message: str, fix: str | None
) -> Finding:
    """Returns a finding that counts the affected chats and lists their ids."""
    chat_ids = [chat.id for chat in chats]
    return Finding(kind, message, fix, len(chat_ids), chat_ids)


def summarise_findings(findings: list[Finding], losses: list[str]) -> str:
    """Sums the findings up, with a sentence for each class of problem that was found.

    `losses` are the sentences on the editor's lost chats, which come first.
    """

    def of_kind(*kinds: FindingKind) -> list[Finding]:
        """Returns the findings of the given kinds."""
        return [finding for finding in findings if finding.kind in kinds]

    def count_chats(*kinds: FindingKind) -> int:
        """Counts the distinct chats that the findings of the given kinds affect."""
        return len({chat_id for finding in of_kind(*kinds) for chat_id in finding.chat_ids})

    # Each row holds a number, its noun, the singular and plural verb, and the sentence's ending.
    amounts = (
        (
            len(of_kind(FindingKind.UNFINISHED)),
            "change",
            "by cursorkit is",
            "by cursorkit are",
            "unfinished",
        ),
        (
            len(of_kind(FindingKind.BUSY)),
            "database",
            "is",
            "are",
            "busy, not damaged, and could not be checked",
        ),
        (len(of_kind(FindingKind.INTEGRITY)), "database", "is", "are", "damaged"),
        (
            len(of_kind(FindingKind.UNSEARCHED)),
            "damaged backup",
            "has",
            "have",
            "not been searched",
        ),
        (0 if losses else count_chats(*_LOSSES), "chat", "is", "are", "damaged or gone"),
        (len(of_kind(FindingKind.MISSING)), "project", "was", "were", "not found"),
        (count_chats(*_HIDDEN), "chat", "is", "are", "intact but hidden"),
        (
            count_chats(FindingKind.ABSENT_BLOBS),
            "chat",
            "can",
            "can",
            "be read, but may not continue",
        ),
        (count_chats(FindingKind.DUPLICATE), "chat", "has", "have", "copies that differ"),
    )
    sentences = list(losses)
    if not losses and not of_kind(*_POSSIBLE_LOSSES):
        sentences.append("Nothing is lost.")
    sentences += _describe_moves(of_kind(FindingKind.MOVED))
    for number, noun, singular, plural, ending in amounts:
        if number:
            verb = singular if number == 1 else plural
            sentences.append(f"{count(number, noun)} {verb} {ending}.")
    if of_kind(FindingKind.PROTECTION):
        sentences.insert(0, "The scheduled backups of `protect` are failing or overdue.")
    return " ".join(sentences)


def _describe_moves(moves: list[Finding]) -> Iterator[str]:
    """Yields a sentence on how many projects moved. Several guesses at one project count once."""
    first_guesses = {move.old: move for move in reversed(moves)}.values()
    certain = sum(move.projects for move in first_guesses if move.confidence is Confidence.CERTAIN)
    likely = sum(move.projects for move in first_guesses) - certain
    question = f"{likely:,} {'needs' if likely == 1 else 'need'} your answer"
    if likely and certain:
        yield f"{count(certain + likely, 'project')} moved: {certain:,} certain, {question}."
    elif likely:
        yield f"{count(likely, 'project')} probably moved, which needs your answer."
    elif certain:
        yield f"{count(certain, 'project')} moved."


def first_command(findings: list[Finding], repair: str) -> str | None:
    """Returns the command to run first: an urgent fix, else `repair` if it helps, else any fix."""
    urgent = (finding.fix for kind in _URGENT for finding in findings if finding.kind is kind)
    repairs = (repair for finding in findings if plain_repair_fixes(finding))
    all_fixes = (finding.fix for finding in findings)
    return next(filter(None, chain(urgent, repairs, all_fixes)), None)


def plain_repair_fixes(finding: Finding) -> bool:
    """Returns True if running `repair` with no flag deals with a finding."""
    words = (finding.fix or "").split()
    is_repair = words[1:2] == ["repair"]
    needs_flag = not {"--add-headers", "--add-lists", "--deep"}.isdisjoint(words)
    return finding.kind is FindingKind.MOVED or (is_repair and not needs_flag)
