"""Which commands and MCP calls deserve a second look."""

import re
from collections.abc import Iterator
from functools import cache

from cursorkit.commands.audit.model import RiskRule, Severity
from cursorkit.commands.audit.risk_rules import DESTRUCTIVE_TOOL, EXFILTRATION, RISK_RULES
from cursorkit.commands.audit.shell import without_mere_text
from cursorkit.commands.audit.transfers import transfers_of
from cursorkit.secrets.patterns import PatternSet
from cursorkit.text.jsontext import Json, to_bytes

_BY_PATTERN = tuple(rule for rule in RISK_RULES if rule.pattern)
_DESTRUCTIVE_NAME = re.compile(
    r"(?:^|[_-])(?i:delete|drop|destroy|purge|truncate|terminate|wipe)(?:$|[_A-Z-])"
)
_PROSE = re.compile(r"(?i)body|text|title|description|message|comment|content|summary|prompt|note")
_REMOVAL = re.compile(r"\brm((?:[ \t]++[^\s;&|]++)++)")
_WHOLE = re.compile(r"""["']?(?:/|~|\$HOME|\$\{HOME\}|/(?:home|Users)/[^/]+|.*\.git)["']?/?\*?""")
_REBUILT = re.compile(
    r"-.*|2>.*|(?:\./)?(?:[\w-]+/)*(?:node_modules|dist|build|target|out|coverage|__pycache__|"
    r"\.(?:next|nuxt|turbo|cache|venv|tox|\w+_cache))/?\*?"
)


@cache
def _all_rules() -> PatternSet:
    return PatternSet(f"(?i:{rule.pattern})" for rule in _BY_PATTERN)


def risks_of(command: str) -> list[RiskRule]:
    command = without_mere_text(command)
    text = to_bytes(command).replace(b"\\\n", b" ")
    found = [_BY_PATTERN[number] for number in _all_rules().matching(text)]
    if any(each.credentials for each in transfers_of(command)):
        return [EXFILTRATION, *(r for r in found if r.name not in ("upload", "read-credentials"))]
    return found


def severity_of(rule: RiskRule, command: str) -> Severity:
    """Deleting what a build makes is routine, and deleting a home directory is not."""
    if rule.name != "recursive-delete":
        return rule.severity
    words = " ".join(_REMOVAL.findall(command)).split()
    if any(map(_WHOLE.fullmatch, words)):
        return Severity.HIGH
    is_routine = words and all(map(_REBUILT.fullmatch, words))
    return Severity.LOW if is_routine and not risks_of(_REMOVAL.sub("", command)) else rule.severity


def risks_of_mcp_call(tool: str, arguments: Json) -> list[RiskRule]:
    """Its arguments are judged as commands, except those that are prose by their name."""
    found = [rule for text in _strings(arguments) for rule in risks_of(text)]
    return list(dict.fromkeys(found or [DESTRUCTIVE_TOOL] * bool(_DESTRUCTIVE_NAME.search(tool))))


def _strings(arguments: Json) -> Iterator[str]:
    pending = [arguments]
    while pending:
        if isinstance(value := pending.pop(), dict):
            pending += [each for name, each in value.items() if not _PROSE.search(name)]
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str):
            yield value
