"""Flags what is dangerous in the agent's configuration. Cursor's defaults raise nothing."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cursorkit.commands.audit.model import AuditFindingKind as Kind
from cursorkit.commands.audit.model import RiskRule, Severity
from cursorkit.commands.audit.risks import risks_of
from cursorkit.commands.audit.transfers import is_local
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
from cursorkit.text.wording import count, some

_DOWNLOADS = ("remote-script", "encoded-script")
# In a script that runs by itself, only these are out of the ordinary.
_UNUSUAL = (
    *_DOWNLOADS,
    *("exfiltration", "upload", "remote-access", "credential-store", "persistence"),
    *("agent-configuration", "erase-traces", "disk-write", "container-escape"),
)
_IN_PROSE = ("remote-script", "encoded-script", "exfiltration")
_CODE_SPAN = re.compile(r"`([^`\n]+)`|\b((?:curl|wget|cat|iwr|irm) [^`\n]+)")
_EVERYTHING = re.compile(r"[*:/.\s]*\*[*:/.\s]*|[/~]/?|~/\*\*|[A-Za-z]:[/\\]?|0\.0\.0\.0/0")
_POWERFUL = re.compile(
    r"(?i)(?:(?:ba|z)?sh(?: -c)?|pwsh|powershell|cmd|eval|sudo|rm(?: -rf)?|curl|wget|nc|ssh|scp)"
    r"(?:[: ]?\*)?"
)
_ANYTHING = {
    "command": "any command",
    "mcp": "any MCP tool",
    "web": "fetching any site",
    "write": "writing anywhere",
    "network": "connecting anywhere",
}
_SETTINGS: dict[tuple[SettingName, str | bool], tuple[Kind, Severity, str]] = {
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
    kind: Kind
    severity: Severity
    statement: str


def concerns(item: Configured, shown: Configured, stored: StoredConfiguration) -> Iterator[Concern]:
    """`item` is judged, and only `shown`, its masked copy, is quoted."""
    if isinstance(item, McpServer) and isinstance(shown, McpServer):
        yield from _of_server(item, shown)
    elif isinstance(item, Hook) and isinstance(shown, Hook):
        script = stored.texts.get(item.script, "") if item.script else ""
        yield from _of_hook(item, shown, script, is_setup=_is_setup(item, stored))
    elif isinstance(shown, Instruction):
        yield from _of_instruction(shown, stored.texts.get(item.source, ""))
    elif isinstance(shown, AllowList) and shown.allows:
        yield from _of_allow_list(shown)
    elif isinstance(item, Setting) and (found := _SETTINGS.get((item.name, item.value))):
        is_repeated = item.name is SettingName.RUN_EVERYTHING_SWITCH and (
            stored.configuration.run_mode is RunMode.RUN_EVERYTHING
        )
        yield from () if is_repeated else [Concern(*found)]
    elif isinstance(shown, ConfigurationFile) and shown.problem:
        statement = f"A configuration file can't be understood: {shown.problem}"
        yield Concern(Kind.UNREADABLE_CONFIGURATION, Severity.LOW, statement)


def _is_setup(hook: Hook, stored: StoredConfiguration) -> bool:
    return any(hook is each for each in stored.configuration.setup_commands)


def _of_program(subject: str, rules: list[RiskRule], quoted: str) -> Iterator[Concern]:
    if any(rule.name in _DOWNLOADS for rule in rules):
        what = "a download" if any(r.name == _DOWNLOADS[0] for r in rules) else "encoded code"
        yield Concern(Kind.RUNS_DOWNLOAD, Severity.HIGH, f"{subject} runs {what}: {quoted}")
    elif unusual := [rule for rule in rules if rule.name in _UNUSUAL]:
        worst = min(unusual, key=lambda rule: rule.severity.rank)
        yield Concern(
            Kind.RISKY_CONFIGURATION, Severity.HIGH, f"{subject} {worst.reason}: {quoted}"
        )


def _of_server(server: McpServer, shown: McpServer) -> Iterator[Concern]:
    subject = f"The MCP server {shown.name}"
    rules = [rule for text in (server.target, *server.arguments) for rule in risks_of(text)]
    yield from _of_program(subject, rules, shown.target)
    if server.url and server.url.lower().startswith("http://") and not is_local(server.url):
        statement = f"{subject} is reached without encryption: {shown.url}"
        yield Concern(Kind.RISKY_CONFIGURATION, Severity.MEDIUM, statement)


def _of_hook(hook: Hook, shown: Hook, script: str, *, is_setup: bool) -> Iterator[Concern]:
    subject = f"The {shown.event} {'command' if is_setup else 'hook'}"
    found = [*_of_program(subject, risks_of(hook.command or ""), shown.command or "")]
    code = "\n".join(line for line in script.splitlines() if not line.lstrip().startswith("#"))
    yield from found or _of_program(f"{subject}'s script", risks_of(code), shown.command or "")
    if hook.url and not is_local(hook.url):
        statement = f"{subject} sends each event to {shown.url}"
        yield Concern(Kind.RISKY_CONFIGURATION, Severity.MEDIUM, statement)
    if not hook.known_event:
        statement = f"{subject} has an event that we don't know, and may never run"
        yield Concern(Kind.UNKNOWN_HOOK_EVENT, Severity.LOW, statement)


def _of_instruction(shown: Instruction, text: str) -> Iterator[Concern]:
    subject = f"The {shown.kind.value} {shown.name}"
    if shown.invisible_characters:
        spelled = f", which spell: {shown.hidden_text}" if shown.hidden_text else ""
        amount = count(shown.invisible_characters, "invisible character")
        yield Concern(Kind.INVISIBLE_TEXT, Severity.HIGH, f"{subject} has {amount}{spelled}")
    spans = dict.fromkeys(quoted or bare for quoted, bare in _CODE_SPAN.findall(text))
    if rules := [rule for span in spans for rule in risks_of(span) if rule.name in _IN_PROSE]:
        worst = min(rules, key=lambda rule: rule.name != "exfiltration")
        severity = Severity.HIGH if worst.name == "exfiltration" else Severity.LOW
        statement = f"{subject} quotes a command that {worst.reason}"
        yield Concern(Kind.RISKY_CONFIGURATION, severity, statement)


def _of_allow_list(shown: AllowList) -> Iterator[Concern]:
    if shown.subject in _ANYTHING and any(map(_EVERYTHING.fullmatch, shown.entries)):
        severity = Severity.HIGH if shown.subject == "command" else Severity.MEDIUM
        statement = f"An allow list permits {_ANYTHING[shown.subject]} without asking"
        yield Concern(Kind.BROAD_ALLOW_LIST, severity, statement)
    elif shown.subject == "command" and (named := [*filter(_POWERFUL.fullmatch, shown.entries)]):
        statement = f"An allow list lets {some(named, 6)} run with any arguments, without asking"
        yield Concern(Kind.BROAD_ALLOW_LIST, Severity.MEDIUM, statement)
