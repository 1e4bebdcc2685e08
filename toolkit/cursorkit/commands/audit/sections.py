"""Lays an audit out as titled tables, which the terminal, Markdown and the HTML report all show."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cursorkit.commands.audit.model import (
    Audit,
    AuditFinding,
    CommandRun,
    FileUse,
    LooseMode,
    ModesFrom,
    Outbound,
    Secret,
    Severity,
    Usage,
)
from cursorkit.format.configuration.model import (
    Configuration,
    ConfigurationScope,
    Configured,
    McpServer,
)
from cursorkit.format.messages.tool_calls import OutboundKind
from cursorkit.output.tables import Cell
from cursorkit.text.wording import count, some

Row = Sequence[Cell]


@dataclass(frozen=True)
class Section:
    title: str
    summary: str
    headers: Sequence[str]
    rows: Sequence[Row]
    """The most notable first."""
    flexible: Sequence[str] = ()
    legend: Sequence[str] = ()


_Item = TypeVar("_Item", bound=Configured)
_WORDS = {True: "on", False: "off", None: "not stored"}


def configuration_sections(found: Configuration, *, with_sources: bool) -> Iterator[Section]:
    """Without `with_sources`, skills, plugins and extensions are only counted unless flagged."""

    def section(title: str, headers: Sequence[str], rows: Sequence[tuple[_Item, Row]]) -> Section:
        ordered = sorted(rows, key=lambda pair: not pair[0].flags)
        flagged = sum(bool(item.flags) for item, _ in rows)
        names = [*headers, "Flags", "Where", *["Source"] * with_sources]
        return Section(
            title,
            f"{len(rows):,}, {flagged:,} flagged." if flagged else f"{len(rows):,}.",
            names,
            [
                (*row, ", ".join(item.flags), _where(item), *[str(item.source)] * with_sources)
                for item, row in ordered
            ],
            [name for name in names if name != "Flags"],
        )

    yield _overview(found, with_sources)
    if servers := found.mcp_servers:
        yield section(
            "MCP servers",
            ("Server", "Runs", "Given", "State"),
            [
                (s, (s.name, s.target, ", ".join([*s.environment, *s.headers]), _state(s)))
                for s in servers
            ],
        )
    if hooks := [*found.hooks, *found.setup_commands]:
        yield section(
            "Hooks",
            ("Event", "Runs"),
            [
                (h, (h.event + " (if imported)" * h.imported, h.command or h.url or h.prompt))
                for h in hooks
            ],
        )
    if texts := [*found.rules, *(each for each in found.skills if with_sources or each.flags)]:
        yield section(
            "Rules and skills",
            ("Kind", "Name", "Applies"),
            [
                (
                    t,
                    (
                        t.kind.value,
                        t.name,
                        "always" if t.always_apply else t.globs or t.description,
                    ),
                )
                for t in texts
            ],
        )
    if lists := found.allow_lists:
        yield section(
            "Allow lists",
            ("Kind", "Entries"),
            [
                (a, (f"{'allow' if a.allows else 'deny'} {a.subject}", ", ".join(a.entries)))
                for a in lists
            ],
        )
    if settings := [each for each in found.settings if with_sources or each.flags]:
        yield section(
            "Settings" if with_sources else "Flagged settings",
            ("Setting", "Value"),
            [
                (s, (s.name.value, _WORDS[s.value] if isinstance(s.value, bool) else s.value))
                for s in settings
            ],
        )
    if with_sources and found.plugins:
        headers = ("Plugin", "Version", "Origin")
        yield section(
            "Plugins", headers, [(p, (p.name, p.version, p.origin)) for p in found.plugins]
        )
    if with_sources and found.extensions:
        yield section(
            "Extensions",
            ("Extension", "Version", "Origin", "Installed"),
            [(e, (e.id, e.version, e.origin, e.installed_at)) for e in found.extensions],
        )


def _overview(found: Configuration, with_sources: bool) -> Section:
    amounts: dict[str, Sequence[Configured]] = {
        "MCP server": found.mcp_servers,
        "hook": found.hooks,
        "rule": found.rules,
        "skill": found.skills,
        "plugin": found.plugins,
        "extension": found.extensions,
    }
    summary = "Its files were not collected."
    if found.files_collected:
        listed = ", ".join(count(len(items), noun) for noun, items in amounts.items())
        summary = f"{listed}, of the user and {count(len(found.projects), 'project')}."
    legend = [
        f"Run mode: {found.run_mode or _WORDS[None]}. Sandbox: {_WORDS[found.sandboxed]}.",
        f"Privacy mode: {found.privacy_mode or _WORDS[None]}. "
        f"Remote control: {_WORDS[found.remote_control]}.",
    ]
    gaps = sorted(found.not_examined, key=lambda gap: gap.file is None)
    rows: list[Row] = [
        (gap.place, gap.reason)
        for gap in gaps
        if with_sources
        or gap.file
        or (gap.scope is ConfigurationScope.USER and found.files_collected)
    ]
    if whole := [gap.scope for gap in gaps if not gap.file and not with_sources]:
        parts = ["the machine's hooks"] * (ConfigurationScope.MACHINE in whole)
        parts += [count(whole.count(ConfigurationScope.PROJECT), "project")] * (
            ConfigurationScope.PROJECT in whole
        )
        legend += [f"Not examined: {' and '.join(parts)} (--all)."] if parts else []
    headers = ("Not examined", "Why")
    return Section("Configuration", summary, headers, rows, headers, legend)


def _where(item: Configured) -> str:
    return ": ".join(filter(None, (item.project, item.file))) or "the editor's settings"


def _state(server: McpServer) -> str:
    approval = {True: "approved", False: "not approved", None: ""}[server.approved]
    return ", ".join(filter(None, (approval, "disabled" * server.disabled)))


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
