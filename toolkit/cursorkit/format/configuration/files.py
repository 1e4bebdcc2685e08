"""Reads what each kind of configuration file says, and finds invisible characters in it."""

import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple, TypedDict

from cursorkit.errors import UnreadableError
from cursorkit.format.configuration.finding import OFFERED_PLUGINS, PLUGINS, FoundFile
from cursorkit.format.configuration.model import (
    AllowList,
    Configuration,
    ConfigurationFile,
    ConfigurationScope,
    Extension,
    Hook,
    Instruction,
    McpServer,
    Plugin,
    Setting,
    SettingName,
    StoredConfiguration,
    Unexamined,
)
from cursorkit.format.configuration.model import ConfigurationKind as Kind
from cursorkit.format.messages.times import parse_time
from cursorkit.format.model import Source
from cursorkit.system.files import read_small
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig

_TAGS = "\U000e0000-\U000e007f"
_NEVER_SEEN = f"\u180e\u200b\u202a-\u202e\u2060-\u2064\u2066-\u2069\u3164\ufeff{_TAGS}"
_JOINERS = "\u200c-\u200f"
_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_FLAG = "\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f"
# Emoji and several scripts need one joiner or selector beside a letter of their own.
_INVISIBLE = re.compile(
    f"{_FLAG}|((?:[{_NEVER_SEEN}]|[{_JOINERS}]{{2,}}|[{_SELECTORS}]{{2,}}"
    f"|(?<![^\x00-\x7f])[{_JOINERS}](?![^\x00-\x7f]))+)"
)


class Invisible(NamedTuple):
    characters: int
    spelled: str
    """Each Unicode tag stands for an ASCII character."""


def find_invisible(text: str) -> Invisible:
    found = "" if text.isascii() else "".join(_INVISIBLE.findall(text))
    codes = (ord(each) - 0xE0000 for each in found)
    return Invisible(len(found), "".join(chr(code) for code in codes if 0x20 <= code < 0x7F))


def mark_invisible(text: str) -> str:
    """With each run of them replaced by its length."""
    return _INVISIBLE.sub(lambda m: f"<{len(m[1])} invisible>" if m[1] else m[0], text)


_EVENTS = frozenset({
    "sessionStart", "sessionEnd", "stop", "preCompact", "preToolUse", "postToolUse",
    "postToolUseFailure", "beforeShellExecution", "afterShellExecution", "beforeMCPExecution",
    "afterMCPExecution", "beforeReadFile", "afterFileEdit", "beforeSubmitPrompt",
    "afterAgentResponse", "afterAgentThought", "subagentStart", "subagentStop", "beforeTabFileRead",
    "afterTabFileEdit", "workspaceOpen",
})  # fmt: skip
_INSTRUCTIONS = (Kind.RULE, Kind.SKILL, Kind.COMMAND, Kind.SUBAGENT)
_ALWAYS_READ = (".cursorrules", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md")
_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
_FRONT_MEMBER = re.compile(r"^([\w-]+):(.*(?:\n[ \t-].*)*)", re.MULTILINE)
_CLI_RULE = re.compile(r"(\w+)\((.*)\)", re.DOTALL)
_CLI_SUBJECTS = {
    "Shell": "command",
    "Read": "read",
    "Write": "write",
    "WebFetch": "web",
    "Mcp": "mcp",
}
# A member's path, what it lists, and whether it allows that.
Lists = dict[str, tuple[str, bool]]
_PERMISSION_LISTS: Lists = {
    "terminalAllowlist": ("command", True),
    "mcpAllowlist": ("mcp", True),
    "autoRun.allow_instructions": ("review", True),
    "autoRun.block_instructions": ("review", False),
}
_SANDBOX_LISTS: Lists = {
    "additionalReadwritePaths": ("write", True),
    "additionalReadonlyPaths": ("read", True),
    "additionalReadPaths": ("read", True),
    "networkPolicy.allow": ("network", True),
    "networkPolicy.deny": ("network", False),
}
_SANDBOX_SETTINGS = {
    "type": SettingName.SANDBOX_TYPE,
    "networkPolicy.default": SettingName.SANDBOX_NETWORK,
    "readBoundary": SettingName.SANDBOX_READ_BOUNDARY,
}
_APPROVAL_SETTINGS = {"approvalMode": SettingName.APPROVAL_MODE}
_CLI_SETTINGS = {
    **_APPROVAL_SETTINGS,
    "sandbox.mode": SettingName.CLI_SANDBOX,
    "sandbox.networkAccess": SettingName.CLI_NETWORK,
}
_SCRIPT = re.compile(
    r"""(?:^|[\s"'])((?:\.{1,2}|~)/[^\s"';&|]+|[\w$./{}-]+\.(?:sh|py|m?js|ts|rb|ps1|bat|cmd)\b)"""
)


class Whereabouts(TypedDict):
    scope: ConfigurationScope
    project: str | None
    file: str | None
    source: Source


def read_file(found: FoundFile, into: StoredConfiguration) -> str | None:
    """Returns why it could not be understood, if so."""
    configuration, source = into.configuration, Source(found.path)
    where = Whereabouts(scope=found.scope, project=found.project, file=found.name, source=source)
    try:
        data = read_small(found.path)
    except UnreadableError as error:
        configuration.not_examined.append(
            Unexamined(found.scope, found.project, found.name, "it can't be read")
        )
        return str(error)
    text, digest = data.decode("utf-8-sig", "replace"), hashlib.sha256(data).hexdigest()
    file = ConfigurationFile(
        **where, modified_at=found.modified_at, kind=found.kind, bytes=len(data), sha256=digest
    )
    configuration.files.append(file)
    if found.kind not in (Kind.CLI, Kind.EXTENSIONS):  # Cursor writes those, its login included
        into.texts[source] = text
    try:
        _read_text(found.kind, text, where, configuration)
    except BadJsonError as error:
        file.problem = str(error)
        configuration.not_examined.append(
            Unexamined(found.scope, found.project, found.name, file.problem)
        )
        return f"{found.path}: {error}. What it configures is not listed."
    return None


def _read_text(kind: Kind, text: str, where: Whereabouts, into: Configuration) -> None:
    if kind in _INSTRUCTIONS:
        (into.rules if kind is Kind.RULE else into.skills).append(instruction(kind, text, where))
    elif kind is Kind.IGNORE:
        lines = [line for line in map(str.strip, text.splitlines()) if line[:1] not in ("", "#")]
        into.allow_lists.append(AllowList(**where, subject="read", allows=False, entries=lines))
    elif kind is Kind.EXTENSIONS:
        into.extensions += _extensions(jsontext.parse(text), where)
    elif kind in _READERS and text.strip():
        if not isinstance(value := jsontext.parse_with_comments(text), dict):
            raise BadJsonError("not a JSON object")
        _READERS[kind](value, where, into)


def instruction(kind: Kind, text: str, where: Whereabouts) -> Instruction:
    """Front matter is read by lines: a rule's `globs: *.ts` is not YAML."""
    front = _FRONT_MATTER.match(text)
    members = {
        name: " ".join(value.split()).removeprefix(">-").lstrip(">| ").strip("\"'")
        for name, value in _FRONT_MEMBER.findall(front[1] if front else "")
    }
    path, invisible = PurePosixPath(where["file"] or "User rules"), find_invisible(text)
    always = {"true": True, "false": False}.get(members.get("alwaysApply", "").lower())
    return Instruction(
        **where,
        kind=kind,
        name=members.get("name") or (path.parent.name if kind is Kind.SKILL else path.name),
        description=members.get("description") or None,
        globs=members.get("globs") or members.get("paths") or None,
        always_apply=True if path.name in _ALWAYS_READ or not where["file"] else always,
        invisible_characters=invisible.characters,
        hidden_text=invisible.spelled or None,
    )


def _spelled(value: Json) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value)


def _text(value: Json) -> str | None:
    """A member of the wrong type is shown all the same."""
    if isinstance(value, list):
        return " ".join(map(_spelled, value)) or None
    return None if value in (None, "") else _spelled(value)


def _texts(value: Json) -> list[str]:
    return [_spelled(each) for each in (value if isinstance(value, list) else [value]) if each]


def _pairs(value: Json) -> dict[str, str]:
    return {name: _spelled(each) for name, each in as_dict(value).items()}


def mcp_servers(value: Json, where: Whereabouts) -> Iterator[McpServer]:
    listed = as_dict(dig(value, "mcpServers") or dig(value, "servers"))
    if (
        not listed and where["scope"] is ConfigurationScope.PLUGIN
    ):  # a plugin may leave the wrapper out
        listed = {n: v for n, v in value.items() if dig(v, "command") or dig(v, "url")}
    for name, server in listed.items():
        yield McpServer(
            **where,
            name=name,
            command=_text(dig(server, "command")),
            arguments=_texts(dig(server, "args")),
            url=_text(dig(server, "url") or dig(server, "serverUrl")),
            environment=_pairs(dig(server, "env")),
            headers=_pairs(dig(server, "headers")),
            auth=_pairs(dig(server, "auth")),
            environment_file=_text(dig(server, "envFile")),
            disabled=dig(server, "disabled") is True,
        )


def _read_mcp(value: Json, where: Whereabouts, into: Configuration) -> None:
    into.mcp_servers += mcp_servers(value, where)


def _hooks(value: Json, where: Whereabouts, *, imported: bool) -> Iterator[Hook]:
    for event, entries in as_dict(value.get("hooks")).items():
        for entry in entries if isinstance(entries, list) else [entries]:
            # Other agents group hooks under a matcher, and have events of their own.
            grouped = as_list(dig(entry, "hooks"))
            for each in grouped or [entry]:
                yield Hook(
                    **where,
                    event=event,
                    command=_text(dig(each, "command") if isinstance(each, dict) else each),
                    prompt=_text(dig(each, "prompt")),
                    url=_text(dig(each, "url")),
                    matcher=_text(dig(entry, "matcher")),
                    fail_closed=dig(each, "failClosed") is True,
                    known_event=imported or bool(grouped) or event in _EVENTS,
                    imported=imported,
                )


def _read_hooks(value: Json, where: Whereabouts, into: Configuration) -> None:
    into.hooks += _hooks(value, where, imported=False)


def _read_imported_hooks(value: Json, where: Whereabouts, into: Configuration) -> None:
    into.hooks += _hooks(value, where, imported=True)


def _read_setup(value: Json, where: Whereabouts, into: Configuration) -> None:
    for name, stored in value.items():
        if name == "terminals":
            stored = [dig(each, "command") for each in as_list(stored)]
        if name.startswith("setup-worktree") or name in ("install", "start", "terminals"):
            into.setup_commands += [Hook(**where, event=name, command=c) for c in _texts(stored)]


def _read_plugin(value: Json, where: Whereabouts, into: Configuration) -> None:
    path = PurePosixPath(where["file"] or "")
    origin = (where["file"] or "").partition(f"/{PLUGINS}/")[2].partition("/")[0]
    name, version = _text(value.get("name")) or path.parent.parent.name, _text(value.get("version"))
    into.plugins.append(Plugin(**where, name=name, version=version, origin=origin or None))
    if origin != OFFERED_PLUGINS:  # a manifest may hold these in place of a path to them
        into.mcp_servers += mcp_servers({"mcpServers": value.get("mcpServers")}, where)
        inner = as_dict(value.get("hooks"))
        into.hooks += _hooks(inner if "hooks" in inner else value, where, imported=False)


def _extensions(value: Json, where: Whereabouts) -> Iterator[Extension]:
    if not isinstance(value, list):
        raise BadJsonError("not a JSON array")
    for each in value:
        yield Extension(
            **where,
            id=_text(dig(each, "identifier", "id") or dig(each, "relativeLocation")) or "(no id)",
            version=_text(dig(each, "version")),
            origin=as_text(dig(each, "metadata", "source")),
            installed_at=parse_time(dig(each, "metadata", "installedTimestamp")),
        )


def allow_lists(value: Json, lists: Lists, where: Whereabouts) -> Iterator[AllowList]:
    entries: dict[tuple[str, bool], list[str]] = {}
    for member, meaning in lists.items():
        entries.setdefault(meaning, []).extend(_texts(dig(value, *member.split("."))))
    for (subject, allows), listed in entries.items():
        if listed:
            yield AllowList(**where, subject=subject, allows=allows, entries=listed)


def settings(value: Json, names: dict[str, SettingName], where: Whereabouts) -> Iterator[Setting]:
    for member, name in names.items():
        if (stored := dig(value, *member.split("."))) is not None:
            shown = stored if isinstance(stored, bool) else _spelled(stored)
            yield Setting(**where, name=name, value=shown)


def _read_permissions(value: Json, where: Whereabouts, into: Configuration) -> None:
    into.allow_lists += allow_lists(value, _PERMISSION_LISTS, where)
    into.settings += settings(value, _APPROVAL_SETTINGS, where)


def _read_sandbox(value: Json, where: Whereabouts, into: Configuration) -> None:
    into.allow_lists += allow_lists(value, _SANDBOX_LISTS, where)
    into.settings += settings(value, _SANDBOX_SETTINGS, where)


def _read_cli(value: Json, where: Whereabouts, into: Configuration) -> None:
    into.settings += settings(value, _CLI_SETTINGS, where)
    for effect in ("allow", "deny"):
        by_subject: dict[str, list[str]] = {}
        for rule in _texts(dig(value, "permissions", effect)):
            match = _CLI_RULE.fullmatch(rule)
            subject = _CLI_SUBJECTS.get(match[1]) if match else None
            by_subject.setdefault(subject or "other", []).append(
                match[2] if match and subject else rule
            )
        into.allow_lists += [
            AllowList(**where, subject=subject, allows=effect == "allow", entries=entries)
            for subject, entries in by_subject.items()
        ]


_READERS: dict[Kind, Callable[[Json, Whereabouts, Configuration], None]] = {
    Kind.MCP: _read_mcp,
    Kind.HOOKS: _read_hooks,
    Kind.IMPORTED_HOOKS: _read_imported_hooks,
    Kind.SETUP: _read_setup,
    Kind.PLUGIN: _read_plugin,
    Kind.PERMISSIONS: _read_permissions,
    Kind.SANDBOX: _read_sandbox,
    Kind.CLI: _read_cli,
}


def complete(configuration: Configuration) -> None:
    """Once all files are read: gives items their file's time, and hooks their scripts."""
    times = {file.source: file.modified_at for file in configuration.files}
    for item in configuration.items():
        item.modified_at = times.get(item.source)
    scripts = [file for file in configuration.files if file.kind is Kind.SCRIPT]
    for hook in configuration.hooks:
        command = (hook.command or "").replace("\\", "/")
        named = [
            script
            for script in scripts
            if script.project == hook.project
            and script.scope is hook.scope
            and _names(command, hook.file or "", script.file or "")
        ]
        hook.script = named[0].source if named else None
        if not named and (script := _SCRIPT.search(command)):
            reason = "a hook runs it, and only scripts in a hooks folder are read"
            gap = Unexamined(hook.scope, hook.project, script[1], reason)
            configuration.not_examined += [gap] * (gap not in configuration.not_examined)


def _names(command: str, hooks_file: str, script: str) -> bool:
    owner, _, inner = f"/{script}".rpartition("/hooks/")
    if not f"/{hooks_file}".startswith(f"{owner}/"):
        return False
    return re.search(rf"hooks/{re.escape(inner)}(?![\w.-])", command) is not None
