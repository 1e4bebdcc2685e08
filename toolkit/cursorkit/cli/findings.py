"""Formats the findings of `doctor`, and the folder moves that were detected, as text."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from cursorkit.commands.doctor.findings import Diagnosis, Finding, FindingKind, plain_repair_fixes
from cursorkit.moves.evidence import MoveSummary
from cursorkit.output.text import abbreviate_paths, one_line, terminal_width, with_tilde
from cursorkit.text.wording import count


def _wrapped(text: str, first_indent: str, later_indent: str) -> str:
    """Indents text and wraps it to the terminal's width, never breaking a path.

    Piped text is not wrapped.
    """
    width = terminal_width()
    if width is None:
        return first_indent + one_line(text)
    return textwrap.fill(
        one_line(text),
        min(width, 100),
        initial_indent=first_indent,
        subsequent_indent=later_indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _finding_lines(number: int, finding: Finding) -> Iterator[str]:
    """Yields one numbered finding in full: its message, its evidence and the fix."""
    label = finding.kind.value
    if finding.confidence:
        label += f", {finding.confidence.value}"
    yield _wrapped(f"[{label}] {finding.message}", f"{number}. ", "   ")
    for line in finding.evidence:
        yield _wrapped(line, "   - ", "     ")
    if finding.fix:
        yield f"   Fix: {one_line(finding.fix)}"
    yield ""


def render_diagnosis(diagnosis: Diagnosis, *, verbose: bool) -> Iterator[str]:
    """Yields the verdict with the command to run next, and then the findings.

    Without `verbose`, each project gets one line and no evidence.
    """
    findings = diagnosis.findings
    notes = diagnosis.notes
    headline = diagnosis.verdict
    if notes and not (verbose or findings):
        headline += f" --verbose adds {count(len(notes), 'note')}."
    if diagnosis.next:
        headline += f" Run: {diagnosis.next}"
    yield one_line(headline)
    if verbose:
        if findings:
            yield ""
        for number, finding in enumerate(findings, 1):
            yield from _finding_lines(number, finding)
    else:
        yield from _brief_lines(diagnosis)
    yield from (_wrapped(abbreviate_paths(hint), "", "") for hint in diagnosis.hints)
    if verbose or any(finding.kind is FindingKind.INTEGRITY for finding in findings):
        yield from (_wrapped(note, "Note: ", "      ") for note in notes)
    elif findings and notes:
        yield f"--verbose adds the evidence, and {count(len(notes), 'note')}."


def _brief_lines(diagnosis: Diagnosis) -> Iterator[str]:
    """Yields a line for each moved or missing folder, and then the other findings' messages."""
    by_old_path: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in diagnosis.findings:
        if finding.kind is FindingKind.MOVED or "--search" in (finding.fix or ""):
            by_old_path[finding.old].append(finding)
    # Sort by the best candidate's confidence, then by path. "~" puts those with no confidence last.
    old_paths = sorted(
        by_old_path, key=lambda path: (by_old_path[path][0].confidence or "~", path or "")
    )
    for old_path in old_paths:
        yield _folder_line(old_path, by_old_path[old_path])
    for finding in diagnosis.findings:
        if finding.old not in by_old_path:
            yield _wrapped(abbreviate_paths(finding.message), "  - ", "    ")
            if finding.fix not in (None, diagnosis.next) and not plain_repair_fixes(finding):
                yield f"    Fix: {one_line(finding.fix or '')}"
    if any(candidates[0].kind is FindingKind.MISSING for candidates in by_old_path.values()):
        yield "If you know where a missing folder is, `cursorkit migrate OLD NEW` moves its chats."


def _folder_line(old_path: str | None, candidates: list[Finding]) -> str:
    """Returns a line that says where a folder may have gone. The best candidate comes first."""
    best = candidates[0]
    new_paths = " or ".join(candidate.new for candidate in candidates if candidate.new)
    if new_paths == old_path:
        route = f"{old_path}, made again"
    elif new_paths:
        route = f"{old_path} -> {new_paths}"
    else:
        route = str(old_path)
    amount = count(best.chats, "chat")
    if best.projects > 1:
        amount += f" of {best.projects:,} projects"
    return one_line(abbreviate_paths(f"  {best.confidence or 'missing':<7}  {route} ({amount})"))


def describe_move(move: MoveSummary) -> str:
    """Returns a detected move's paths, chat count and confidence, with its evidence below."""
    confidence = "certain" if move.is_certain else "likely"
    route = with_tilde(f"{move.old} -> {move.new}")
    headline = one_line(f"{route}: {count(move.chats, 'chat')}, {confidence}")
    return headline + "".join(f"\n     - {one_line(line)}" for line in move.evidence)
