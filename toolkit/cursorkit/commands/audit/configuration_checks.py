"""Finds dangerous items in the agent's configuration. Cursor's defaults are never flagged."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cursorkit.commands.audit.model import AuditFindingKind as Kind
from cursorkit.commands.audit.model import RiskRule, Severity
from cursorkit.commands.audit.risks import risks_of
from cursorkit.commands.audit.transfers import is_loopback
from cursorkit.format.configuration.model import (
    AllowList,
    ConfigurationFile,
    Configured,
    Hook,
    Instruction,
    McpServer,
    RunMode,
    Setting,
    SettingName,
    StoredConfiguration,
)
from cursorkit.format.configuration.scripts import without_comments
from cursorkit.format.model import Source
from cursorkit.text.wording import count, first_few

_HIDDEN_CODE_RULES = ("remote-script", "encoded-script")
# In a hook or a server, which runs unattended, only these rules are unusual enough to report.
_UNUSUAL_RULES = (
    *_HIDDEN_CODE_RULES,
    *("exfiltration", "upload", "remote-access", "credential-store", "persistence"),
    *("agent-configuration", "erase-traces", "disk-write", "container-escape"),
)
# Only these rules are reported for commands that a rule or a skill quotes.
_QUOTED_COMMAND_RULES = ("remote-script", "encoded-script", "exfiltration")
_CODE_SPAN = re.compile(r"`([^`\n]+)`|\b((?:curl|wget|cat|iwr|irm) [^`\n]+)")
# An allow-list entry that matches everything, such as `*`, `/` or `0.0.0.0/0`.
_MATCH_ALL_ENTRY = re.compile(r"[*:/.\s]*\*[*:/.\s]*|[/~]/?|~/\*\*|[A-Za-z]:[/\\]?|0\.0\.0\.0/0")
# An allow-list entry that permits a dangerous program with any arguments.
_DANGEROUS_PROGRAM_ENTRY = re.compile(
    r"(?i)(?:(?:ba|z)?sh(?: -c)?|pwsh|powershell|cmd|eval|sudo|rm(?: -rf)?|curl|wget|nc|ssh|scp)"
    r"(?:[: ]?\*)?"
)
_MATCH_ALL_WORDING = {
    "command": "any command",
    "mcp": "any MCP tool",
    "web": "fetching any site",
    "write": "writing anywhere",
    "network": "connecting anywhere",
}
_RISKY_SETTINGS: dict[tuple[SettingName, str | bool], tuple[Kind, Severity, str]] = {
    (SettingName.RUN_MODE, RunMode.RUN_EVERYTHING): (
        Kind.RUN_EVERYTHING,
        Severity.HIGH,
        "The agent is set to run every command without asking",
    ),
    (SettingName.RUN_MODE, RunMode.AUTO_RUN): (
        Kind.RUN_EVERYTHING,
        Severity.MEDIUM,
        "The agent is set to run commands without asking",
    ),
    (SettingName.RUN_EVERYTHING_SWITCH, True): (
        Kind.RUN_EVERYTHING,
        Severity.MEDIUM,
        "The switch for running every command without asking is on",
    ),
    (SettingName.APPROVAL_MODE, "unrestricted"): (
        Kind.RUN_EVERYTHING,
        Severity.HIGH,
        "The approval mode is unrestricted",
    ),
    (SettingName.CHAT_RUNS_EVERYTHING, True): (
        Kind.RUN_EVERYTHING,
        Severity.MEDIUM,
        "A command-line chat was set to run every command without asking",
    ),
    (SettingName.OUTSIDE_PROTECTION, False): (
        Kind.PROTECTION_OFF,
        Severity.MEDIUM,
        "The agent may change files outside the workspace without asking",
    ),
    (SettingName.SANDBOX_TYPE, "insecure_none"): (
        Kind.PROTECTION_OFF,
        Severity.HIGH,
        "The sandbox is turned off",
    ),
    (SettingName.SANDBOX_NETWORK, "allow"): (
        Kind.PROTECTION_OFF,
        Severity.MEDIUM,
        "The sandbox lets commands connect anywhere",
    ),
}


class Concern(NamedTuple):
    """Describes one problem with a configuration item, from which a finding is made."""

    kind: Kind
    severity: Severity
    statement: str
    script: Source | None = None
    """The script in which the problem lies, if it is not in the item itself."""


def find_concerns(
    item: Configured, masked: Configured, stored: StoredConfiguration
) -> Iterator[Concern]:
    """Yields the security problems of one configuration item.

    Statements quote only `masked`, the copy of `item` in which secrets are hidden.
    """
    if isinstance(item, McpServer) and isinstance(masked, McpServer):
        yield from _server_concerns(item, masked, stored)
    elif isinstance(item, Hook) and isinstance(masked, Hook):
        yield from _hook_concerns(item, masked, stored)
    elif isinstance(masked, Instruction):
        yield from _instruction_concerns(masked, stored.texts.get(item.source, ""))
    elif isinstance(masked, AllowList) and masked.allows:
        yield from _allow_list_concerns(masked)
    elif isinstance(item, Setting):
        yield from _setting_concerns(item, stored)
    elif isinstance(masked, ConfigurationFile) and masked.problem:
        statement = f"A configuration file can't be understood: {masked.problem}"
        yield Concern(Kind.UNREADABLE_CONFIGURATION, Severity.LOW, statement)


def _is_setup_command(hook: Hook, stored: StoredConfiguration) -> bool:
    """Returns whether a hook is a command that sets up a worktree or a cloud environment."""
    return any(hook is command for command in stored.configuration.setup_commands)


def _setting_concerns(setting: Setting, stored: StoredConfiguration) -> Iterator[Concern]:
    """Yields a concern if a setting turns off approvals, the sandbox or another protection."""
    risk = _RISKY_SETTINGS.get((setting.name, setting.value))
    if not risk:
        return
    repeats_run_mode = (
        setting.name is SettingName.RUN_EVERYTHING_SWITCH
        and stored.configuration.run_mode is RunMode.RUN_EVERYTHING
    )
    if not repeats_run_mode:
        yield Concern(*risk)


def _command_concerns(subject: str, rules: list[RiskRule], quoted: str) -> Iterator[Concern]:
    """Yields at most one concern, for the worst risk rule that a configured command matches."""
    if any(rule.name in _HIDDEN_CODE_RULES for rule in rules):
        is_download = any(rule.name == "remote-script" for rule in rules)
        code = "a download" if is_download else "encoded code"
        yield Concern(Kind.RUNS_DOWNLOAD, Severity.HIGH, f"{subject} runs {code}: {quoted}")
    elif unusual := [rule for rule in rules if rule.name in _UNUSUAL_RULES]:
        worst = min(unusual, key=lambda rule: rule.severity.rank)
        yield Concern(
            Kind.RISKY_CONFIGURATION, Severity.HIGH, f"{subject} {worst.reason}: {quoted}"
        )


def _script_concerns(
    subject: str, scripts: list[Source], stored: StoredConfiguration, quoted: str
) -> Iterator[Concern]:
    """Yields a concern for each script of a hook or a server that runs risky code."""
    for script in scripts:
        rules = risks_of(without_comments(stored.texts.get(script, "")))
        for concern in _command_concerns(f"{subject}'s script", rules, quoted):
            yield concern._replace(script=script)


def _server_concerns(
    server: McpServer, masked: McpServer, stored: StoredConfiguration
) -> Iterator[Concern]:
    """Yields concerns if an MCP server runs a risky command or has an unencrypted remote URL."""
    subject = f"The MCP server {masked.name}"
    rules = [rule for text in (server.target, *server.arguments) for rule in risks_of(text)]
    yield from _command_concerns(subject, rules, masked.target)
    yield from _script_concerns(subject, server.scripts, stored, masked.target)
    if server.url and server.url.lower().startswith("http://") and not is_loopback(server.url):
        statement = f"{subject} is reached without encryption: {masked.url}"
        yield Concern(Kind.RISKY_CONFIGURATION, Severity.MEDIUM, statement)


def _hook_concerns(hook: Hook, masked: Hook, stored: StoredConfiguration) -> Iterator[Concern]:
    """Yields concerns if a hook runs risky code, calls a remote URL or has an unknown event."""
    is_setup = _is_setup_command(hook, stored)
    subject = f"The {masked.event} {'command' if is_setup else 'hook'}"
    quoted = masked.command or ""
    command_concerns = list(_command_concerns(subject, risks_of(hook.command or ""), quoted))
    if command_concerns:
        yield from command_concerns
    else:
        yield from _script_concerns(subject, hook.scripts, stored, quoted)
    if hook.url and not is_loopback(hook.url):
        statement = f"{subject} sends each event to {masked.url}"
        yield Concern(Kind.RISKY_CONFIGURATION, Severity.MEDIUM, statement)
    if not hook.known_event:
        statement = f"{subject} has an event that we don't know, and may never run"
        yield Concern(Kind.UNKNOWN_HOOK_EVENT, Severity.LOW, statement)


def _instruction_concerns(masked: Instruction, text: str) -> Iterator[Concern]:
    """Yields concerns if a rule or a skill has invisible characters or quotes a risky command."""
    subject = f"The {masked.kind.value} {masked.name}"
    if masked.invisible_characters:
        spelled = f", which spell: {masked.hidden_text}" if masked.hidden_text else ""
        amount = count(masked.invisible_characters, "invisible character")
        yield Concern(Kind.INVISIBLE_TEXT, Severity.HIGH, f"{subject} has {amount}{spelled}")
    commands = dict.fromkeys(quoted or bare for quoted, bare in _CODE_SPAN.findall(text))
    matched = (rule for command in commands for rule in risks_of(command))
    rules = [rule for rule in matched if rule.name in _QUOTED_COMMAND_RULES]
    if rules:
        worst = min(rules, key=lambda rule: rule.name != "exfiltration")
        severity = Severity.HIGH if worst.name == "exfiltration" else Severity.LOW
        statement = f"{subject} quotes a command that {worst.reason}"
        yield Concern(Kind.RISKY_CONFIGURATION, severity, statement)


def _allow_list_concerns(masked: AllowList) -> Iterator[Concern]:
    """Yields a concern if an allow list permits everything, or any use of a dangerous program."""
    if masked.subject in _MATCH_ALL_WORDING and any(
        map(_MATCH_ALL_ENTRY.fullmatch, masked.entries)
    ):
        severity = Severity.HIGH if masked.subject == "command" else Severity.MEDIUM
        statement = f"An allow list permits {_MATCH_ALL_WORDING[masked.subject]} without asking"
        yield Concern(Kind.BROAD_ALLOW_LIST, severity, statement)
    elif masked.subject == "command":
        programs = list(filter(_DANGEROUS_PROGRAM_ENTRY.fullmatch, masked.entries))
        if programs:
            listed = first_few(programs, 6)
            statement = f"An allow list lets {listed} run with any arguments, without asking"
            yield Concern(Kind.BROAD_ALLOW_LIST, Severity.MEDIUM, statement)
