"""The doctor's findings in words."""

import textwrap
from collections.abc import Iterator

from cursorkit.commands.doctor.findings import Diagnosis, Finding
from cursorkit.edits.finding.moves import MoveSummary
from cursorkit.output.text import one_line, terminal_width
from cursorkit.text.wording import count


def _wrapped(text: str, first: str, rest: str) -> str:
    """A path is never broken, and piped text never wrapped."""
    width = terminal_width()
    if width is None:
        return first + one_line(text)
    return textwrap.fill(
        one_line(text),
        min(width, 100),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _finding(number: int, finding: Finding) -> Iterator[str]:
    label = finding.kind.value + (f", {finding.confidence.value}" if finding.confidence else "")
    yield _wrapped(f"[{label}] {finding.message}", f"{number}. ", "   ")
    for line in finding.evidence:
        yield _wrapped(line, "   - ", "     ")
    if finding.fix:
        yield f"   Fix: {one_line(finding.fix)}"
    yield ""


def render_diagnosis(diagnosis: Diagnosis) -> Iterator[str]:
    for number, finding in enumerate(diagnosis.findings, 1):
        yield from _finding(number, finding)
    for note in diagnosis.notes:
        yield _wrapped(note, "Note: ", "      ")
    found = count(len(diagnosis.findings), "problem") if diagnosis.findings else "no problems"
    chats = count(diagnosis.conversations, "chat")
    yield f"Checked {chats} and found {found}. Nothing was changed."


def describe_move(move: MoveSummary) -> str:
    confidence = "certain" if move.is_certain else "likely"
    head = one_line(f"{move.old} -> {move.new}: {count(move.chats, 'chat')}, {confidence}")
    return head + "".join(f"\n     - {one_line(line)}" for line in move.evidence)
