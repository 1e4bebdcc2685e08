"""Sums the findings up in one sentence, with the one command to run first."""

from collections.abc import Iterator
from itertools import chain

from cursorkit.commands.doctor.findings import Confidence, Finding, FindingKind
from cursorkit.text.wording import count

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
