"""The doctor's findings in words."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from cursorkit.commands.doctor.findings import Diagnosis, Finding, FindingKind, is_repaired
from cursorkit.moves.evidence import MoveSummary
from cursorkit.output.text import one_line, shown_place, terminal_width, with_tilde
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


def render_diagnosis(diagnosis: Diagnosis, *, verbose: bool) -> Iterator[str]:
    """The verdict and one command, and then a line for each project."""
    findings, notes = diagnosis.findings, diagnosis.notes
    hint = (
        f" --verbose adds {count(len(notes), 'note')}."
        if notes and not (verbose or findings)
        else ""
    )
    yield one_line(diagnosis.verdict + hint + (f" Run: {diagnosis.next}" if diagnosis.next else ""))
    if verbose:
        yield from [""] if findings else []
        for number, finding in enumerate(findings, 1):
            yield from _finding(number, finding)
    else:
        yield from _briefly(diagnosis)
    if verbose or any(each.kind is FindingKind.INTEGRITY for each in findings):
        yield from (_wrapped(note, "Note: ", "      ") for note in notes)
    elif findings and notes:
        yield f"--verbose adds the evidence, and {count(len(notes), 'note')}."


def _briefly(diagnosis: Diagnosis) -> Iterator[str]:
    guesses: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in diagnosis.findings:
        if finding.kind is FindingKind.MOVED or "--search" in (finding.fix or ""):
            guesses[finding.old].append(finding)
    ranked = sorted(guesses.items(), key=lambda pair: (pair[1][0].confidence or "~", pair[0] or ""))
    for old, (best, *others) in ranked:
        places = " or ".join(each.new for each in (best, *others) if each.new)
        route = f"{old}, made again" if places == old else f"{old} -> {places}" if places else old
        amount = count(best.chats, "chat") + f" of {best.projects:,} projects" * (best.projects > 1)
        yield one_line(shown_place(f"  {best.confidence or 'missing':<7}  {route} ({amount})"))
    for finding in diagnosis.findings:
        if finding.old not in guesses:
            yield _wrapped(shown_place(finding.message), "  - ", "    ")
            if finding.fix not in (None, diagnosis.next) and not is_repaired(finding):
                yield f"    Fix: {one_line(finding.fix or '')}"
    if any(found[0].kind is FindingKind.MISSING for found in guesses.values()):
        yield "If you know where a missing folder is, `cursorkit migrate OLD NEW` moves its chats."


def describe_move(move: MoveSummary) -> str:
    confidence = "certain" if move.is_certain else "likely"
    route = with_tilde(f"{move.old} -> {move.new}")
    head = one_line(f"{route}: {count(move.chats, 'chat')}, {confidence}")
    return head + "".join(f"\n     - {one_line(line)}" for line in move.evidence)
