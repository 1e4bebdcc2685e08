"""An audit's findings: by severity, and as they happened."""

from collections import Counter
from collections.abc import Sequence

from cursorkit.commands.audit.model import AuditFinding, Severity
from cursorkit.output.audit_table import Row, Section


def by_severity(findings: Sequence[AuditFinding]) -> str:
    numbers = Counter(each.severity for each in findings)
    return ", ".join(f"{numbers[each]:,} {each}" for each in Severity if numbers[each]) or "None"


def gravity(findings: Sequence[AuditFinding]) -> list[int]:
    """Sorts the gravest first."""
    numbers = Counter(each.severity for each in findings)
    return [-numbers[each] for each in Severity]


def statement_of(finding: AuditFinding) -> str:
    return finding.statement + (f" ({finding.count:,} times)" if finding.count > 1 else "")


def findings_section(findings: Sequence[AuditFinding]) -> Section:
    rows: list[Row] = [
        (
            each.severity.value,
            each.time,
            each.conversation_id,
            statement_of(each),
            each.message_id,
            str(each.source),
        )
        for each in findings
    ]
    headers = ["Severity", "Time", "Chat", "Finding", "Message", "Source"]
    return Section("Findings", f"{by_severity(findings)}.", headers, rows, headers[3:])


def in_order(
    findings: Sequence[AuditFinding], *, with_minor: bool
) -> dict[str | None, list[AuditFinding]]:
    """For each chat that sent a secret, its findings as they happened."""
    steps: dict[str | None, list[AuditFinding]] = {
        each.conversation_id: [] for each in findings if each.severity is Severity.CRITICAL
    }
    for each in sorted(findings, key=lambda finding: finding.sequence):
        if each.conversation_id in steps and (with_minor or each.severity is not Severity.LOW):
            steps[each.conversation_id].append(each)
    return {chat_id: found for chat_id, found in steps.items() if len(found) > 1}
