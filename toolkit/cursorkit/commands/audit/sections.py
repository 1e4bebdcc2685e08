"""Lays out an audit as titled tables, for the terminal, Markdown and the HTML report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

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
    AllowList,
    Configuration,
    ConfigurationScope,
    Configured,
    Hook,
    Instruction,
    McpServer,
    Setting,
)
from cursorkit.format.messages.tool_calls import OutboundKind
from cursorkit.output.tables import Cell
from cursorkit.text.wording import count, first_few, timestamp

Row = Sequence[Cell]

_SWITCH_WORDING = {True: "on", False: "off", None: "not stored"}
_OUTBOUND_NOUNS = {
    OutboundKind.FETCH: ("fetch", "fetches"),
    OutboundKind.SEARCH: ("search", "searches"),
    OutboundKind.MCP: ("MCP call", "MCP calls"),
    OutboundKind.UPLOAD: ("upload", "uploads"),
}


@dataclass(frozen=True)
class Section:
    """Holds one titled table with its summary, independent of the output format."""

    title: str
    summary: str
    headers: Sequence[str]
    rows: Sequence[Row]
    """The table's rows, with the most notable first."""
    flexible: Sequence[str] = ()
    """The headers of the columns that may be cut to fit a narrow terminal."""
    legend: Sequence[str] = ()
    """Lines of explanation that go with the table."""


class PreciseTime(str):
    """Marks a table cell as a time that is already formatted, to the second and with its zone."""

    @classmethod
    def of(cls, time: datetime | None, *, is_approximate: bool = False) -> "PreciseTime | None":
        """Formats a time. One that is only that of the event's prompt gets a `~` after it."""
        if time is None:
            return None
        text = timestamp(time)[:19].replace("T", " ") + " UTC"
        return cls(f"{text} ~" if is_approximate else text)


def event_time(event: AuditFinding | CommandRun | Outbound) -> PreciseTime | None:
    """Returns the time of a finding, a command or a request, as it is shown."""
    return PreciseTime.of(event.time, is_approximate=event.time_is_approximate)


def configuration_sections(
    configuration: Configuration, *, with_sources: bool
) -> Iterator[Section]:
    """Yields an overview of the agent's configuration, and a table for each kind of item in it.

    Without `with_sources`, plugins and extensions are only counted, and skills and settings are
    listed only if they are flagged.
    """

    def section(
        title: str, headers: Sequence[str], item_rows: Sequence[tuple[Configured, Row]]
    ) -> Section:
        """Builds a table of items, flagged ones first, adding their flags and locations."""
        all_headers = [*headers, "Flags", "Where"]
        if with_sources:
            all_headers.append("Source")
        rows: list[Row] = []
        for item, cells in sorted(item_rows, key=lambda item_row: not item_row[0].flags):
            row = [*cells, ", ".join(item.flags), _item_location(item)]
            if with_sources:
                row.append(str(item.source))
            rows.append(row)
        flagged = sum(bool(item.flags) for item, _ in item_rows)
        summary = f"{flagged:,} of {len(rows):,} flagged." if flagged else f"{len(rows):,} in all."
        flexible = [header for header in all_headers if header != "Flags"]
        return Section(title, summary, all_headers, rows, flexible)

    yield _configuration_overview(configuration, with_sources)
    if servers := configuration.mcp_servers:
        yield section(
            "MCP servers",
            ("Server", "Runs", "Given", "State"),
            [(server, _server_row(server)) for server in servers],
        )
    if hooks := [*configuration.hooks, *configuration.setup_commands]:
        yield section("Hooks", ("Event", "Runs"), [(hook, _hook_row(hook)) for hook in hooks])
    skills = [skill for skill in configuration.skills if with_sources or skill.flags]
    if instructions := [*configuration.rules, *skills]:
        yield section(
            "Rules and skills",
            ("Kind", "Name", "Applies"),
            [(instruction, _instruction_row(instruction)) for instruction in instructions],
        )
    if allow_lists := configuration.allow_lists:
        yield section(
            "Allow lists",
            ("Kind", "Entries"),
            [(allow_list, _allow_list_row(allow_list)) for allow_list in allow_lists],
        )
    settings = [setting for setting in configuration.settings if with_sources or setting.flags]
    if settings:
        yield section(
            "Settings" if with_sources else "Flagged settings",
            ("Setting", "Value"),
            [(setting, _setting_row(setting)) for setting in settings],
        )
    if with_sources and configuration.plugins:
        yield section(
            "Plugins",
            ("Plugin", "Version", "Origin"),
            [
                (plugin, (plugin.name, plugin.version, plugin.origin))
                for plugin in configuration.plugins
            ],
        )
    if with_sources and configuration.extensions:
        yield section(
            "Extensions",
            ("Extension", "Version", "Origin", "Installed"),
            [
                (
                    extension,
                    (extension.id, extension.version, extension.origin, extension.installed_at),
                )
                for extension in configuration.extensions
            ],
        )


def _server_row(server: McpServer) -> Row:
    """Returns an MCP server's name, target, variable and header names, and state as cells."""
    states = []
    if server.approved is not None:
        states.append("approved" if server.approved else "not approved")
    if server.disabled:
        states.append("disabled")
    given_names = [*server.environment, *server.headers]
    return server.name, server.target, ", ".join(given_names), ", ".join(states)


def _hook_row(hook: Hook) -> Row:
    """Returns a hook's event, and the command, URL or prompt that it runs, as cells."""
    event = f"{hook.event} (if imported)" if hook.imported else hook.event
    return event, hook.command or hook.url or hook.prompt


def _instruction_row(instruction: Instruction) -> Row:
    """Returns the kind and name of a rule or a skill, and when it applies, as cells."""
    applies = "always" if instruction.always_apply else instruction.globs or instruction.description
    return instruction.kind.value, instruction.name, applies


def _allow_list_row(allow_list: AllowList) -> Row:
    """Returns what a list allows or denies, and its entries, as cells."""
    verb = "allow" if allow_list.allows else "deny"
    return f"{verb} {allow_list.subject}", ", ".join(allow_list.entries)


def _setting_row(setting: Setting) -> Row:
    """Returns a setting's name and value as cells, with a switch shown as on or off."""
    value = _SWITCH_WORDING[setting.value] if isinstance(setting.value, bool) else setting.value
    return setting.name.value, value


def _configuration_overview(configuration: Configuration, with_sources: bool) -> Section:
    """Builds the section that counts configuration items and lists what was not examined."""
    items_by_noun: dict[str, Sequence[Configured]] = {
        "MCP server": configuration.mcp_servers,
        "hook": configuration.hooks,
        "rule": configuration.rules,
        "skill": configuration.skills,
        "plugin": configuration.plugins,
        "extension": configuration.extensions,
    }
    summary = "Its files were not collected."
    if configuration.files_collected:
        counts = ", ".join(count(len(items), noun) for noun, items in items_by_noun.items())
        summary = f"{counts}, of the user and {count(len(configuration.projects), 'project')}."
    legend = [
        f"Run mode: {configuration.run_mode or _SWITCH_WORDING[None]}. "
        f"Sandbox: {_SWITCH_WORDING[configuration.sandboxed]}.",
        f"Privacy mode: {configuration.privacy_mode or _SWITCH_WORDING[None]}. "
        f"Remote control: {_SWITCH_WORDING[configuration.remote_control]}.",
    ]
    gaps = sorted(configuration.not_examined, key=lambda gap: gap.file is None)
    rows: list[Row] = [
        (gap.place, gap.reason)
        for gap in gaps
        if with_sources
        or gap.file
        or (gap.scope is ConfigurationScope.USER and configuration.files_collected)
    ]
    if not with_sources:
        skipped_scopes = Counter(gap.scope for gap in gaps if not gap.file)
        skipped = []
        if ConfigurationScope.MACHINE in skipped_scopes:
            skipped.append("the machine's hooks")
        if ConfigurationScope.PROJECT in skipped_scopes:
            skipped.append(count(skipped_scopes[ConfigurationScope.PROJECT], "project"))
        if skipped:
            legend.append(f"Not examined: {' and '.join(skipped)} (--all).")
    headers = ("Not examined", "Why")
    return Section("Configuration", summary, headers, rows, headers, legend)


def _item_location(item: Configured) -> str:
    """Names the project and file that a configuration item is in, or the editor's settings."""
    return ": ".join(filter(None, (item.project, item.file))) or "the editor's settings"


def audit_sections(audit: Audit, *, with_sources: bool) -> Iterator[Section]:
    """Yields every table of an audit except the findings, which `findings_section` builds.

    `with_sources` lists every occurrence of a secret, and adds the columns that cite sources.
    """
    yield from configuration_sections(audit.configuration, with_sources=with_sources)
    yield _credentials_section(audit, with_sources)
    yield _secrets_section(audit.secrets, with_sources)
    yield _commands_section(audit.commands, with_sources)
    yield _outbound_section(audit.outbound, with_sources)
    yield _files_section(audit.files)
    yield _usage_section("Tools", "Tool", audit.tools, _tool_call_summary(audit))
    mcp_calls = sum(usage.count for usage in audit.mcp_tools)
    yield _usage_section("MCP tools", "MCP tool", audit.mcp_tools, f"{count(mcp_calls, 'call')}.")
    yield _usage_section("Models", "Model", audit.models, "By the messages that name one.")
    yield _permissions_section(audit.permissions, audit.coverage.permissions_from)


def _tool_call_summary(audit: Audit) -> str:
    """Returns a line that counts an audit's tool calls, in total and by approval status."""
    counts = ", ".join(f"{number:,} {name}" for name, number in audit.approvals.items() if number)
    return f"{count(audit.tool_calls, 'tool call')}. Approvals: {counts}."


def _outbound_section(requests: list[Outbound], with_sources: bool) -> Section:
    """Builds the table of outbound requests: those with secrets, the risky, then the latest."""
    latest_first = requests[::-1]
    ordered = sorted(
        latest_first,
        key=lambda request: (not request.holds_secret, not request.risks, not request.time),
    )
    kinds = Counter(request.kind for request in requests)
    summary = ", ".join(count(kinds[kind], *nouns) for kind, nouns in _OUTBOUND_NOUNS.items())
    summary += f"; {sum(request.holds_secret for request in requests):,} with a secret."
    rows: list[Row] = []
    for request in ordered:
        risks = [risk.name for risk in request.risks]
        if request.holds_secret:
            risks.insert(0, "secret")
        row: list[Cell] = [
            event_time(request),
            request.kind.value,
            request.approval.value,
            ", ".join(risks),
        ]
        if with_sources:
            row.append(request.source.key or str(request.source.file))
        if request.kind is OutboundKind.MCP:
            row.append(f"{request.target} {request.arguments or ''}")
        else:
            row.append(request.target)
        rows.append(row)
    if not rows:
        summary = "None is recorded."
    last_headers = ["Source", "Target"] if with_sources else ["Target"]
    headers = ["Time", "Kind", "Approval", "Risk", *last_headers]
    return Section("Outbound", summary, headers, rows, last_headers)


def _credentials_section(audit: Audit, with_sources: bool) -> Section:
    """Builds the table of the kinds of credential that Cursor has stored."""
    present = []
    absent_names = []
    uncollected_names = []
    for credential in audit.credentials:
        if credential.present:
            present.append(credential)
        elif credential.collected:
            absent_names.append(credential.name)
        else:
            uncollected_names.append(credential.name)
    rows: list[Row] = [
        (
            credential.name,
            "present" if credential.collected else "present at capture",
            credential.count,
            str(credential.source) if with_sources else credential.source.file.name,
        )
        for credential in present
        if credential.source
    ]
    summary = f"{len(present)} of {len(audit.credentials)} kinds are present."
    if absent_names and (present or with_sources):
        most_named = len(absent_names) if with_sources else 3
        summary += f" Absent: {first_few(absent_names, most_named)}."
    if uncollected_names:
        summary += f" Not collected: {', '.join(uncollected_names)}."
    return Section(
        "Stored credentials", summary, ("Credential", "State", "Count", "Where"), rows, ["Where"]
    )


def _chat_label(secret: Secret) -> str:
    """Names the chat that holds a secret by short id and title, or says that no chat does."""
    if secret.conversation_id is None:
        return f"({secret.source.file.name})" if secret.source.table is None else "(no known chat)"
    return f"{secret.conversation_id[:8]} {secret.title or ''}".rstrip()


def _secrets_section(secrets: list[Secret], with_sources: bool) -> Section:
    """Builds the table of secrets, with a row for each, or for each occurrence `with_sources`."""
    by_fingerprint: dict[str, list[Secret]] = defaultdict(list)
    for secret in secrets:
        by_fingerprint[secret.fingerprint].append(secret)
    summary = "None was found."
    if secrets:
        summary = (
            f"{count(len(by_fingerprint), 'secret')} in {count(len(secrets), 'place')}. Revoke any "
            "that is still valid: what is in a chat has usually been sent to a model provider."
        )
    is_revealed = any(secret.value for secret in secrets)
    headers = ["Kind", "Fingerprint", "Time", "Chat"]
    if with_sources:
        headers += ["Message", "Member", "Source"]
    else:
        headers.append("Places")
    if is_revealed:
        headers.append("Value")
    rows: list[Row] = []
    for occurrences in by_fingerprint.values():
        listed = occurrences if with_sources else occurrences[:1]
        for secret in listed:
            row: list[Cell] = [secret.kind, secret.fingerprint, secret.time, _chat_label(secret)]
            if with_sources:
                row += [secret.message_id, secret.member, str(secret.source)]
            else:
                row.append(len(occurrences))
            if is_revealed:
                row.append(secret.value)
            rows.append(row)
    flexible = ["Chat", "Source"] if with_sources else ["Chat"]
    return Section("Secrets", summary, headers, rows, flexible)


def _commands_section(commands: list[CommandRun], with_sources: bool) -> Section:
    """Builds the table of shell commands: the risky ones first, and then the latest."""
    latest_first = commands[::-1]
    ordered = sorted(latest_first, key=lambda command: (not command.risks, command.time is None))
    risky = sum(bool(command.risks) for command in commands)
    summary = f"{count(len(commands), 'command')}, {risky:,} risky."
    if risky:
        summary += " The risky come first, then the latest."
    rows = [_command_row(command, with_sources) for command in ordered]
    last_headers = ["Source", "Command"] if with_sources else ["Command"]
    headers = ["Time", "Risk", "Outcome", "Approval", "Directory", *last_headers]
    flexible = ["Risk", "Directory", *last_headers]
    risks = Counter(risk for command in commands for risk in command.risks)
    legend = [f"{risk.name} ({number:,}): {risk.reason}" for risk, number in risks.most_common()]
    return Section("Commands", summary, headers, rows, flexible, legend)


def _command_row(command: CommandRun, with_sources: bool) -> Row:
    """Returns the cells of one shell command in the table of commands."""
    risks = ", ".join(risk.name for risk in command.risks)
    outcome = command.outcome.value
    if command.exit_code:
        outcome += f" ({command.exit_code})"
    approval = command.approval.value
    if command.widened_allow_list:
        approval += ", and allowed from then on"
    row: list[Cell] = [event_time(command), risks, outcome, approval, command.directory]
    if with_sources:
        row.append(command.source.key or str(command.source.file))
    row.append(command.command)
    return row


def _files_section(files: list[FileUse]) -> Section:
    """Builds the table of the files that the agent used, with the sensitive ones first."""
    ordered = sorted(
        files,
        key=lambda use: (not (use.sensitive or use.risks), not use.outside_workspace, -use.changes),
    )
    changed = sum(use.changes + use.deletions > 0 for use in files)
    outside = sum(use.outside_workspace is True for use in files)
    summary = (
        f"{count(len(files), 'path')}, {changed:,} changed, {outside:,} outside the workspace."
    )
    if changed:
        summary += " `cursorkit files PATH` lists what a changed or deleted file held before."
    rows: list[Row] = []
    for use in ordered:
        reads = use.reads + use.searches + use.attachments
        rows.append((use.path, reads, use.changes, use.last_time, _file_notes(use)))
    return Section("Files", summary, ("Path", "Read", "Changed", "Last", "Notes"), rows, ["Path"])


def _file_notes(use: FileUse) -> str:
    """Lists what is notable about the use of a file, such as "credentials, deleted"."""
    notes = {
        "outside the workspace": use.outside_workspace,
        "credentials": use.sensitive,
        "deleted": use.deletions,
        f"{use.unsuccessful} unsuccessful": use.unsuccessful,
        "code proposed": use.proposals,
        **{risk.name: True for risk in use.risks},
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def _usage_section(title: str, noun: str, usages: list[Usage], summary: str) -> Section:
    """Builds a table of how often, and when, each tool or model was used."""
    rows: list[Row] = []
    for usage in usages:
        name = ": ".join(filter(None, (usage.server, usage.name)))
        rows.append((name, usage.count, usage.first_time, usage.last_time))
    headers = (noun, "Count", "First", "Last")
    return Section(title, summary if rows else "None is recorded.", headers, rows, [noun])


def _permissions_section(modes: list[LooseMode], modes_from: ModesFrom) -> Section:
    """Builds the table of the data files whose modes admit other users."""
    exposed = sum(group.files for group in modes if group.exposed)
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
    rows: list[Row] = []
    for group in modes:
        if group.exposed:
            access = f"{group.audience} can {'write' if group.writable else 'read'}"
        else:
            access = "a directory shields it"
        rows.append((group.what, group.files, group.mode, access, str(group.path)))
    headers = ("Kind", "Files", "Mode", "Access", "First file")
    return Section("Permissions", summary, headers, rows, ["First file"])


def describe_findings(audits: Sequence[Audit]) -> str:
    """Returns the number of findings of each severity as text, such as "1 critical, 3 low"."""
    counts = Counter(finding.severity for audit in audits for finding in audit.findings)
    parts = [f"{counts[severity]:,} {severity}" for severity in Severity if counts[severity]]
    if all(audit.is_complete for audit in audits):
        return ", ".join(parts) or "None"
    return f"{', '.join(parts) or 'none'} in what could be examined, which is not all"


def severity_sort_key(findings: Sequence[AuditFinding]) -> list[int]:
    """Returns a key that sorts lists of findings, with the most severe list first."""
    counts = Counter(finding.severity for finding in findings)
    return [-counts[severity] for severity in Severity]


def statement_with_count(finding: AuditFinding) -> str:
    """Returns a finding's statement, followed by how many times it occurred if more than once."""
    if finding.count > 1:
        return f"{finding.statement} ({finding.count:,} times)"
    return finding.statement


def findings_section(audit: Audit) -> Section:
    """Builds the table of an audit's findings, with the message and source that each cites."""
    rows: list[Row] = [
        (
            finding.severity.value,
            event_time(finding),
            " ".join(filter(None, (finding.conversation_id, finding.title))),
            statement_with_count(finding),
            finding.message_id,
            str(finding.source),
        )
        for finding in audit.findings
    ]
    headers = ["Severity", "Time", "Chat", "Finding", "Message", "Source"]
    return Section("Findings", f"{describe_findings([audit])}.", headers, rows, headers[3:])


def findings_to_show(
    findings: Sequence[AuditFinding], *, with_minor: bool
) -> dict[str | None, list[AuditFinding]]:
    """Returns, by chat id, the findings in time order of each chat that sent a secret.

    Findings of low severity are included only `with_minor`. A chat with one finding is left out.
    """
    by_chat: dict[str | None, list[AuditFinding]] = {
        finding.conversation_id: [] for finding in findings if finding.severity is Severity.CRITICAL
    }
    for finding in sorted(findings, key=lambda finding: finding.sequence):
        is_wanted = with_minor or finding.severity is not Severity.LOW
        if is_wanted and finding.conversation_id in by_chat:
            by_chat[finding.conversation_id].append(finding)
    return {chat_id: steps for chat_id, steps in by_chat.items() if len(steps) > 1}
