"""An audit as text or Markdown."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from cursorkit.commands.audit.model import Audit
from cursorkit.output.audit_sections import Row, audit_sections
from cursorkit.output.tables import Table
from cursorkit.output.text import markdown_text, one_line, shorten, terminal_width
from cursorkit.text.wording import count, timestamp

_FEW_ROWS = 10
_MOST_SECRETS = 50
_WIDEST_CELL = 120


def render_audit(audit: Audit, form: str, *, everything: bool) -> Iterator[str]:
    is_markdown = form == "markdown"
    everything |= is_markdown
    escape = markdown_text if is_markdown else one_line
    coverage = audit.coverage
    secrets = count(len({each.fingerprint for each in audit.secrets}), "secret")
    risky = sum(bool(each.risks) for each in audit.commands)
    yield (
        ("# Cursor audit\n\n" if is_markdown else "")
        + f"{secrets} in chats. {count(len(audit.commands), 'command')}, {risky:,} of them risky."
    )
    if lost := coverage.incomplete_conversations:
        yield f"There may be more: {count(lost, 'chat')} can't be read in full."
    yield escape(f"Cursor data in {audit.data}")
    yield (
        f"Searched {count(coverage.rows, 'row')} and {count(coverage.files, 'file')}, and read "
        f"{count(coverage.conversations, 'chat')}. Times are UTC."
    )
    for section in audit_sections(audit, with_sources=everything):
        heading = f"## {section.title}\n\n" if is_markdown else f"{section.title}: "
        yield f"\n{heading}{section.summary}"
        yield from (f"- {line}" for line in section.legend)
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


def _command_lines(rows: Sequence[Row], width: int | None) -> Iterator[str]:
    """A table would leave the command itself a few columns."""
    yield ""
    for time, risks, outcome, directory, *source, command in rows:
        when = timestamp(time)[:19].replace("T", " ") if isinstance(time, datetime) else "(undated)"
        facts = (
            when,
            outcome,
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
