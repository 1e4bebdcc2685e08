"""Defines the `audit` command, and formats an audit as text or Markdown."""

from collections.abc import Iterator, Sequence

import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import for_each_user
from cursorkit.cli.options import (
    data_command,
    format_option,
    rules_option,
    stateless_filter_options,
)
from cursorkit.cli.run import Run
from cursorkit.commands.audit.examine import audit_profile
from cursorkit.commands.audit.model import Audit, AuditFinding
from cursorkit.commands.audit.sections import (
    Row,
    audit_sections,
    describe_findings,
    event_time,
    findings_section,
    findings_to_show,
    severity_sort_key,
)
from cursorkit.output.tables import Table
from cursorkit.output.text import (
    describe_owner,
    describe_verification,
    markdown_text,
    one_line,
    shorten,
    terminal_width,
    user_heading,
)
from cursorkit.text.wording import count

# These limit what is shown without `--all`.
_MAX_ROWS = 10
_MAX_FINDINGS = 15
_MAX_SEQUENCES = 3
_MAX_SECRETS = 50
_MAX_CELL_WIDTH = 120
_MAX_TITLE_WIDTH = 40


def render_audits(audits: Sequence[Audit], form: str, *, everything: bool) -> Iterator[str]:
    """Yields each user's audit, starting with the user who has the most severe findings.

    With several users, an overview table comes first.
    """
    audits = sorted(audits, key=lambda audit: severity_sort_key(audit.findings))
    has_several_users = len(audits) > 1
    if has_several_users:
        rows = [(audit.user, audit.host, describe_findings([audit])) for audit in audits]
        yield from Table(("User", "Host", "Findings"), rows).lines(form)
    for audit in audits:
        if has_several_users:
            yield from user_heading(audit.user, audit.host, form)
        yield from render_audit(audit, form, everything=everything)


def render_audit(audit: Audit, form: str, *, everything: bool) -> Iterator[str]:
    """Yields one user's audit: the findings, the totals, and then a table for each section.

    Long lists are cut, unless `everything` is set or the format is Markdown.
    """
    is_markdown = form == "markdown"
    everything = everything or is_markdown
    escape = markdown_text if is_markdown else one_line
    coverage = audit.coverage
    secrets = count(len({secret.fingerprint for secret in audit.secrets}), "secret")
    risky = sum(1 for command in audit.commands if command.risks)
    findings = findings_section(audit)
    if is_markdown:
        yield f"# Cursor audit\n\n## Findings\n\n{findings.summary}\n"
        if findings.rows:
            yield from Table(findings.headers, findings.rows).lines(form)
    else:
        yield f"Findings: {findings.summary}"
        yield from _finding_lines(audit.findings, everything)
    yield from _sequence_lines(audit.findings, is_markdown, everything)
    yield f"\n{secrets} found. {count(len(audit.commands), 'command')}, {risky:,} of them risky."
    if incomplete := coverage.incomplete_conversations:
        yield f"There may be more: {count(incomplete, 'chat')} can't be read in full."
    yield escape(f"Cursor data of {describe_owner(audit.user, audit.host)}, in {audit.data}")
    if audit.verification:
        yield escape(describe_verification(audit.verification))
    yield (
        f"Searched {count(coverage.rows, 'row')} and {count(coverage.files, 'file')}, and read "
        f"{count(coverage.conversations, 'chat')}. Times are UTC; one with ~ is that of the prompt."
    )
    for section in audit_sections(audit, with_sources=everything):
        heading = f"## {section.title}\n\n" if is_markdown else f"{section.title}: "
        yield f"\n{heading}{section.summary}"
        yield from (f"- {escape(line)}" for line in section.legend)
        if everything:
            rows = section.rows
        elif section.title == "Secrets":
            rows = section.rows[:_MAX_SECRETS]
        else:
            rows = [_shorten_cells(row) for row in section.rows[:_MAX_ROWS]]
        if rows and section.title == "Commands" and not is_markdown:
            yield from _command_lines(rows, None if everything else terminal_width())
        elif rows:
            yield ""
            yield from Table(section.headers, rows, section.flexible).lines(form)
        if len(rows) < len(section.rows):
            yield f"... and {len(section.rows) - len(rows):,} more (--all)"


def _format_time(time: object) -> str:
    """Returns a time as a table shows it, or "(undated)" if there is none."""
    return str(time) if time else "(undated)"


def _finding_lines(findings: Sequence[AuditFinding], everything: bool) -> Iterator[str]:
    """Yields each finding as a line of facts and its statement, and counts those left out."""
    shown = findings if everything else findings[:_MAX_FINDINGS]
    if shown:
        yield ""
    for finding in shown:
        time = _format_time(event_time(finding))
        facts = [f"{finding.severity.upper():<8}", time, finding.kind.value]
        if finding.conversation_id:
            chat_id = finding.conversation_id if everything else finding.conversation_id[:8]
            title = shorten(finding.title or "", _MAX_TITLE_WIDTH)
            facts.append(f"chat {chat_id} {title}".rstrip())
        if finding.count > 1:
            facts.append(f"{finding.count:,} times")
        yield one_line("  ".join(facts))
        yield one_line(f"  {finding.statement}")
        if everything:
            yield one_line(f"  in {finding.source}")
    if len(shown) < len(findings):
        yield f"... and {len(findings) - len(shown):,} more (--all)"


def _sequence_lines(
    findings: Sequence[AuditFinding], is_markdown: bool, everything: bool
) -> Iterator[str]:
    """Yields, for each chat with a critical finding, its findings in the order they happened."""
    sequences = list(findings_to_show(findings, with_minor=everything).items())
    escape = markdown_text if is_markdown else one_line
    if not everything:
        sequences = sequences[:_MAX_SEQUENCES]
    for chat_id, steps in sequences:
        title = escape(f"In order, in chat {chat_id}")
        yield f"\n### {title}\n" if is_markdown else f"\n{title}:"
        shown = steps if everything else steps[:_MAX_ROWS]
        for number, finding in enumerate(shown, 1):
            line = escape(f"{_format_time(event_time(finding))}  {finding.statement}")
            yield f"{number}. {line}"
        if not everything and len(steps) > _MAX_ROWS:
            yield f"... and {len(steps) - _MAX_ROWS:,} more (--all)"


def _command_lines(rows: Sequence[Row], width: int | None) -> Iterator[str]:
    """Yields two lines for each shell command of the agent's: facts about it, and the command.

    A table would leave only a few columns for the command itself.
    """
    yield ""
    for time, risks, outcome, approval, directory, *source, command in rows:
        facts = [_format_time(time), outcome]
        if approval != outcome:
            facts.append(f"approval: {approval}")
        if risks:
            facts.append(f"RISK: {risks}")
        if directory:
            facts.append(f"in {directory}")
        facts += source
        facts_line = "  ".join(str(fact) for fact in facts if fact)
        for line in (facts_line, f"  $ {command or '(lost)'}"):
            yield shorten(one_line(line), width) if width else one_line(line)


def _shorten_cells(row: Row) -> Row:
    """Returns a row with its long text cells cut. An absolute path keeps its end."""
    cells = []
    for cell in row:
        if isinstance(cell, str):
            is_path = cell[:1] == "/" or cell[1:3] == ":\\"
            cell = shorten(cell, _MAX_CELL_WIDTH, keep_end=is_path)
        cells.append(cell)
    return cells


@data_command(
    "audit", example="cursorkit audit --since 2026-01-01", result=Audit, for_each_user=True
)
@stateless_filter_options
@format_option("markdown")
@click.option("--all", "everything", is_flag=True, help="Show every row of each table.")
@click.option("--reveal", is_flag=True, help="Print the secrets that were found.")
@rules_option
def command(
    run: Run, chat_filter: ChatFilter, form: str, everything: bool, reveal: bool, rules: str | None
) -> None:
    """Report what the agent could do, what it did and who approved, with the findings first.

    It covers the agent's configuration, commands, files and what went out, stored credentials, and
    secrets in chats. Nothing that is found is run.

    A secret is shown as a fingerprint, and is masked in titles, commands and paths.
    """
    with run.open_every_user() as profiles:
        results = for_each_user(
            profiles,
            lambda profile: audit_profile(profile, chat_filter, reveal=reveal, rules=rules),
        )
    audits = [audit for _, audit in results]
    # Finding nothing is no clean result unless everything was examined.
    is_partial = any(not (audit.findings or audit.is_complete) for audit in audits)
    run.finish_for_users(
        results, lambda: render_audits(audits, form, everything=everything), is_partial=is_partial
    )
