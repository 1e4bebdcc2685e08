"""The `audit` command: its options, and an audit as text or Markdown."""

from collections.abc import Iterator, Sequence
from datetime import datetime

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
    by_severity,
    findings_section,
    gravity,
    in_order,
)
from cursorkit.output.tables import Table
from cursorkit.output.text import (
    markdown_text,
    one_line,
    shorten,
    terminal_width,
    user_heading,
    verdict,
    whose,
)
from cursorkit.text.wording import count, timestamp

_FEW_ROWS = 10
_MOST_FINDINGS = 15
_MOST_SEQUENCES = 3
_MOST_SECRETS = 50
_WIDEST_CELL = 120


def render_audits(audits: Sequence[Audit], form: str, *, everything: bool) -> Iterator[str]:
    """Of several users, the one with the gravest findings comes first."""
    audits = sorted(audits, key=lambda each: gravity(each.findings))
    if audits[1:]:
        rows = [(each.user, each.host, by_severity(each.findings)) for each in audits]
        yield from Table(("User", "Host", "Findings"), rows).lines(form)
    for audit in audits:
        yield from user_heading(audit.user, audit.host, form) if audits[1:] else ()
        yield from render_audit(audit, form, everything=everything)


def render_audit(audit: Audit, form: str, *, everything: bool) -> Iterator[str]:
    is_markdown = form == "markdown"
    everything |= is_markdown
    escape = markdown_text if is_markdown else one_line
    coverage = audit.coverage
    secrets = count(len({each.fingerprint for each in audit.secrets}), "secret")
    risky = sum(bool(each.risks) for each in audit.commands)
    findings = findings_section(audit.findings)
    if is_markdown:
        yield f"# Cursor audit\n\n## Findings\n\n{findings.summary}\n"
        yield from Table(findings.headers, findings.rows).lines(form) if findings.rows else ()
    else:
        yield f"Findings: {findings.summary}"
        yield from _finding_lines(audit.findings, everything)
    yield from _sequences(audit.findings, is_markdown, everything)
    yield f"\n{secrets} found. {count(len(audit.commands), 'command')}, {risky:,} of them risky."
    if lost := coverage.incomplete_conversations:
        yield f"There may be more: {count(lost, 'chat')} can't be read in full."
    yield escape(f"Cursor data of {whose(audit.user, audit.host)}, in {audit.data}")
    yield from [escape(verdict(audit.verification))] if audit.verification else ()
    yield (
        f"Searched {count(coverage.rows, 'row')} and {count(coverage.files, 'file')}, and read "
        f"{count(coverage.conversations, 'chat')}. Times are UTC."
    )
    for section in audit_sections(audit, with_sources=everything):
        heading = f"## {section.title}\n\n" if is_markdown else f"{section.title}: "
        yield f"\n{heading}{section.summary}"
        yield from (f"- {escape(line)}" for line in section.legend)
        rows = section.rows
        if not everything:
            is_secrets = section.title == "Secrets"
            rows = rows[:_MOST_SECRETS] if is_secrets else list(map(_narrow, rows[:_FEW_ROWS]))
        if rows and section.title == "Commands" and not is_markdown:
            yield from _command_lines(rows, None if everything else terminal_width())
        elif rows:
            yield ""
            yield from Table(section.headers, rows, section.flexible).lines(form)
        if len(rows) < len(section.rows):
            yield f"... and {len(section.rows) - len(rows):,} more (--all)"


def _when(time: object) -> str:
    return timestamp(time)[:19].replace("T", " ") if isinstance(time, datetime) else "(undated)"


def _finding_lines(findings: Sequence[AuditFinding], everything: bool) -> Iterator[str]:
    shown = findings if everything else findings[:_MOST_FINDINGS]
    yield from [""] if shown else ()
    for each in shown:
        facts = (
            f"{each.severity.upper():<8}",
            _when(each.time),
            each.kind.value,
            each.conversation_id and f"chat {each.conversation_id[: None if everything else 8]}",
            each.count > 1 and f"{each.count:,} times",
        )
        yield one_line("  ".join(fact for fact in facts if fact))
        yield one_line(f"  {each.statement}")
        yield from [one_line(f"  in {each.source}")] if everything else ()
    if len(shown) < len(findings):
        yield f"... and {len(findings) - len(shown):,} more (--all)"


def _sequences(
    findings: Sequence[AuditFinding], is_markdown: bool, everything: bool
) -> Iterator[str]:
    told = list(in_order(findings, with_minor=everything).items())
    escape = markdown_text if is_markdown else one_line
    for chat_id, found in told if everything else told[:_MOST_SEQUENCES]:
        title = escape(f"In order, in chat {chat_id}")
        yield f"\n### {title}\n" if is_markdown else f"\n{title}:"
        for number, each in enumerate(found if everything else found[:_FEW_ROWS], 1):
            line = escape(f"{_when(each.time)}  {each.statement}")
            yield f"{number}. {line}"
        if not everything and len(found) > _FEW_ROWS:
            yield f"... and {len(found) - _FEW_ROWS:,} more (--all)"


def _command_lines(rows: Sequence[Row], width: int | None) -> Iterator[str]:
    """A table would leave the command itself a few columns."""
    yield ""
    for time, risks, outcome, approval, directory, *source, command in rows:
        facts = (
            _when(time),
            outcome,
            approval != outcome and f"approval: {approval}",
            risks and f"RISK: {risks}",
            directory and f"in {directory}",
            *source,
        )
        for line in ("  ".join(str(fact) for fact in facts if fact), f"  $ {command or '(lost)'}"):
            yield shorten(one_line(line), width) if width else one_line(line)


def _narrow(row: Row) -> Row:
    return [
        shorten(cell, _WIDEST_CELL, keep_end=cell[:1] == "/" or cell[1:3] == ":\\")
        if isinstance(cell, str)
        else cell
        for cell in row
    ]


@data_command(
    "audit", example="cursorkit audit --since 2026-01-01", result=Audit, for_each_user=True
)
@stateless_filter_options
@format_option("markdown")
@click.option("--all", "everything", is_flag=True, help="Show every row of each table.")
@click.option("--reveal", is_flag=True, help="Print the secrets that were found.")
@rules_option
def command(
    run: Run, chosen: ChatFilter, form: str, everything: bool, reveal: bool, rules: str | None
) -> None:
    """Report what the agent could do, what it did and who approved, with the findings first.

    It covers the agent's configuration, commands, files and what went out, stored credentials, and
    secrets in chats. Nothing that is found is run.

    A secret is shown as a fingerprint, and is masked in titles, commands and paths.
    """
    with run.open_every_user() as profiles:
        results = for_each_user(
            profiles, lambda each: audit_profile(each, chosen, reveal=reveal, rules=rules)
        )
    audits = [audit for _, audit in results]
    run.finish_for_users(results, lambda: render_audits(audits, form, everything=everything))
