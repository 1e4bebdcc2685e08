"""An audit as titled tables, which the terminal, Markdown and the HTML report all show."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from cursorkit.commands.audit.model import (
    Audit,
    CommandRun,
    FileUse,
    LooseMode,
    ModesFrom,
    Outbound,
    Secret,
    Usage,
)
from cursorkit.format.requests import OutboundKind
from cursorkit.output.audit_configuration import configuration_sections
from cursorkit.output.audit_table import Row as Row
from cursorkit.output.audit_table import Section as Section
from cursorkit.output.tables import Cell
from cursorkit.text.wording import count, some

_OUTBOUND = {
    OutboundKind.FETCH: ("fetch", "fetches"),
    OutboundKind.SEARCH: ("search", "searches"),
    OutboundKind.MCP: ("MCP call", "MCP calls"),
    OutboundKind.UPLOAD: ("upload", "uploads"),
}


def audit_sections(audit: Audit, *, with_sources: bool) -> Iterator[Section]:
    """`with_sources` gives a row to each place of a secret, and adds the columns that cite.

    The findings, which come before these, are in `audit_findings`.
    """
    yield from configuration_sections(audit.configuration, with_sources=with_sources)
    yield _credentials(audit, with_sources)
    yield _secrets(audit.secrets, with_sources)
    yield _commands(audit.commands, with_sources)
    yield _outbound(audit.outbound, with_sources)
    yield _files(audit.files)
    yield _usage("Tools", "Tool", audit.tools, _calls(audit))
    calls = sum(each.count for each in audit.mcp_tools)
    yield _usage("MCP tools", "MCP tool", audit.mcp_tools, f"{count(calls, 'call')}.")
    yield _usage("Models", "Model", audit.models, "By the messages that name one.")
    yield _permissions(audit.permissions, audit.coverage.permissions_from)


def _calls(audit: Audit) -> str:
    listed = ", ".join(f"{number:,} {name}" for name, number in audit.approvals.items() if number)
    return f"{count(audit.tool_calls, 'tool call')}. Approvals: {listed}."


def _outbound(outbound: list[Outbound], with_sources: bool) -> Section:
    latest_first = outbound[::-1]
    ordered = sorted(latest_first, key=lambda e: (not e.holds_secret, not e.risks, not e.time))
    kinds = Counter(each.kind for each in outbound)
    summary = ", ".join(count(kinds[kind], *nouns) for kind, nouns in _OUTBOUND.items())
    summary += f"; {sum(each.holds_secret for each in outbound):,} with a secret."
    rows: list[Row] = [
        (
            each.time,
            each.kind.value,
            each.approval.value,
            ", ".join([*["secret"] * each.holds_secret, *(risk.name for risk in each.risks)]),
            *([each.source.key or str(each.source.file)] if with_sources else []),
            f"{each.target} {each.arguments or ''}"
            if each.kind is OutboundKind.MCP
            else each.target,
        )
        for each in ordered
    ]
    headers = ["Time", "Kind", "Approval", "Risk", *["Source"] * with_sources, "Target"]
    return Section("Outbound", summary if rows else "None is recorded.", headers, rows, headers[4:])


def _credentials(audit: Audit, with_sources: bool) -> Section:
    present = [each for each in audit.credentials if each.present]
    absent = [each.name for each in audit.credentials if not each.present and each.collected]
    unknown = [each.name for each in audit.credentials if not (each.present or each.collected)]
    summary = f"{len(present)} of {len(audit.credentials)} kinds are present."
    rows: list[Row] = [
        (
            each.name,
            "present" if each.collected else "present at capture",
            each.count,
            str(each.source) if with_sources else each.source.file.name,
        )
        for each in present
        if each.source
    ]
    if absent and (present or with_sources):
        summary += f" Absent: {some(absent, len(absent) if with_sources else 3)}."
    summary += f" Not collected: {', '.join(unknown)}." if unknown else ""
    return Section(
        "Stored credentials", summary, ("Credential", "State", "Count", "Where"), rows, ["Where"]
    )


def _chat(secret: Secret) -> str:
    if secret.conversation_id is None:
        return f"({secret.source.file.name})" if secret.source.table is None else "(no known chat)"
    return f"{secret.conversation_id[:8]} {secret.title or ''}".rstrip()


def _secrets(secrets: list[Secret], with_sources: bool) -> Section:
    groups: dict[str, list[Secret]] = defaultdict(list)
    for secret in secrets:
        groups[secret.fingerprint].append(secret)
    summary = "None was found."
    if secrets:
        summary = (
            f"{count(len(groups), 'secret')} in {count(len(secrets), 'place')}. Revoke any that "
            "is still valid: what is in a chat has usually been sent to a model provider."
        )
    headers = ["Kind", "Fingerprint", "Time", "Chat"]
    headers += ["Message", "Member", "Source"] if with_sources else ["Places"]
    is_revealed = any(each.value for each in secrets)
    rows: list[Row] = []
    for group in groups.values():
        for each in group if with_sources else group[:1]:
            row: list[Cell] = [each.kind, each.fingerprint, each.time, _chat(each)]
            row += (
                [each.message_id, each.member, str(each.source)] if with_sources else [len(group)]
            )
            rows.append([*row, each.value] if is_revealed else row)
    headers += ["Value"] if is_revealed else []
    return Section(
        "Secrets", summary, headers, rows, ["Chat", "Source"] if with_sources else ["Chat"]
    )


def _commands(commands: list[CommandRun], with_sources: bool) -> Section:
    latest_first = commands[::-1]
    ordered = sorted(latest_first, key=lambda each: (not each.risks, each.time is None))
    risky = sum(bool(each.risks) for each in commands)
    summary = f"{count(len(commands), 'command')}, {risky:,} risky."
    summary += " The risky come first, then the latest." if risky else ""
    rows: list[Row] = [
        (
            each.time,
            ", ".join(risk.name for risk in each.risks),
            each.outcome.value + (f" ({each.exit_code})" if each.exit_code else ""),
            each.approval.value + (", and allowed from then on" * each.widened_allow_list),
            each.directory,
            *([each.source.key or str(each.source.file)] if with_sources else []),
            each.command,
        )
        for each in ordered
    ]
    headers = [
        "Time",
        "Risk",
        "Outcome",
        "Approval",
        "Directory",
        *["Source"] * with_sources,
        "Command",
    ]
    risks = Counter(risk for each in commands for risk in each.risks)
    legend = [f"{risk.name} ({number:,}): {risk.reason}" for risk, number in risks.most_common()]
    return Section("Commands", summary, headers, rows, ["Risk", *headers[4:]], legend)


def _files(files: list[FileUse]) -> Section:
    def notes(use: FileUse) -> str:
        marks = {
            "outside the workspace": use.outside_workspace,
            "credentials": use.sensitive,
            "deleted": use.deletions,
            f"{use.unsuccessful} unsuccessful": use.unsuccessful,
            "code proposed": use.proposals,
            **{risk.name: True for risk in use.risks},
        }
        return ", ".join(mark for mark, is_set in marks.items() if is_set)

    ordered = sorted(
        files, key=lambda f: (not (f.sensitive or f.risks), not f.outside_workspace, -f.changes)
    )
    changed = sum(f.changes + f.deletions > 0 for f in files)
    summary = (
        f"{count(len(files), 'path')}, {changed:,} changed, "
        f"{sum(f.outside_workspace is True for f in files):,} outside the workspace."
    )
    if changed:
        summary += " `cursorkit files PATH` lists what a changed or deleted file held before."
    rows: list[Row] = [
        (f.path, f.reads + f.searches + f.attachments, f.changes, f.last_time, notes(f))
        for f in ordered
    ]
    return Section("Files", summary, ("Path", "Read", "Changed", "Last", "Notes"), rows, ["Path"])


def _usage(title: str, noun: str, usages: list[Usage], summary: str) -> Section:
    rows: list[Row] = [
        (": ".join(filter(None, (u.server, u.name))), u.count, u.first_time, u.last_time)
        for u in usages
    ]
    headers = (noun, "Count", "First", "Last")
    return Section(title, summary if rows else "None is recorded.", headers, rows, [noun])


def _permissions(modes: list[LooseMode], modes_from: ModesFrom) -> Section:
    exposed = sum(each.files for each in modes if each.exposed)
    amount = count(exposed, "file") if exposed else "no file"
    if modes_from is ModesFrom.NOT_READ:
        summary = "Not checked: cursorkit does not read Windows access lists."
    elif modes_from is ModesFrom.NOT_COLLECTED:
        summary = "Not collected: this copy has no record of the files' modes."
    elif modes_from is ModesFrom.CAPTURE:
        summary = f"As recorded at capture: {amount} open to other users."
    elif modes_from is ModesFrom.COPY:
        summary = f"As they are here, which copying may have changed: {amount} open to other users."
    elif exposed:
        summary = f"{count(exposed, 'file')} open to other users. `chmod go-rwx` closes one."
    else:
        summary = "No file is open to other users."
    rows: list[Row] = [
        (
            each.what,
            each.files,
            each.mode,
            f"{each.audience} can {'write' if each.writable else 'read'}"
            if each.exposed
            else "a directory shields it",
            str(each.path),
        )
        for each in modes
    ]
    headers = ("Kind", "Files", "Mode", "Access", "First file")
    return Section("Permissions", summary, headers, rows, ["First file"])
