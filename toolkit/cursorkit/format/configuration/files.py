"""Parses each kind of configuration file, and finds the invisible characters in its text."""

import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple, TypedDict

from cursorkit.errors import UnreadableError
from cursorkit.format.configuration.finding import MARKETPLACE_FOLDER, PLUGINS, FoundFile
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
from cursorkit.format.configuration.scripts import ScriptName, scripts_of
from cursorkit.format.messages.times import parse_time
from cursorkit.format.model import Source
from cursorkit.system.files import read_small
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig

_TAG_CHARACTERS = "\U000e0000-\U000e007f"
_ALWAYS_INVISIBLE = (
    f"\u180e\u200b\u202a-\u202e\u2060-\u2064\u2066-\u2069\u3164\ufeff{_TAG_CHARACTERS}"
)
_JOINERS = "\u200c-\u200f"
_VARIATION_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_FLAG_EMOJI = "\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f"
# Group 1 is a run of invisible characters. A flag emoji is made of tag characters, so it is matched
# outside the group. Emoji and several scripts need one joiner or selector beside a letter of their
# own. So those count only in runs of two or more, though one joiner between ASCII counts too.
_INVISIBLE_RUN = re.compile(
    f"{_FLAG_EMOJI}|((?:[{_ALWAYS_INVISIBLE}]|[{_JOINERS}]{{2,}}|[{_VARIATION_SELECTORS}]{{2,}}"
    f"|(?<![^\x00-\x7f])[{_JOINERS}](?![^\x00-\x7f]))+)"
)

_KNOWN_HOOK_EVENTS = frozenset({
    "sessionStart", "sessionEnd", "stop", "preCompact", "preToolUse", "postToolUse",
    "postToolUseFailure", "beforeShellExecution", "afterShellExecution", "beforeMCPExecution",
    "afterMCPExecution", "beforeReadFile", "afterFileEdit", "beforeSubmitPrompt",
    "afterAgentResponse", "afterAgentThought", "subagentStart", "subagentStop", "beforeTabFileRead",
    "afterTabFileEdit", "workspaceOpen",
})  # fmt: skip
_INSTRUCTION_KINDS = (Kind.RULE, Kind.SKILL, Kind.COMMAND, Kind.SUBAGENT)
_ALWAYS_APPLIED_FILES = (".cursorrules", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md")
_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
_FRONT_MATTER_FIELD = re.compile(r"^([\w-]+):(.*(?:\n[ \t-].*)*)", re.MULTILINE)
# Matches a permission of the command-line agent, such as `Shell(git)`.
_CLI_PERMISSION = re.compile(r"(\w+)\((.*)\)", re.DOTALL)
_CLI_SUBJECTS = {
    "Shell": "command",
    "Read": "read",
    "Write": "write",
    "WebFetch": "web",
    "Mcp": "mcp",
}

AllowListMembers = dict[str, tuple[str, bool]]
"""Maps the dotted path of a JSON member to what it lists, and whether it allows or denies that."""

_PERMISSION_LISTS: AllowListMembers = {
    "terminalAllowlist": ("command", True),
    "mcpAllowlist": ("mcp", True),
    "autoRun.allow_instructions": ("review", True),
    "autoRun.block_instructions": ("review", False),
}
_SANDBOX_LISTS: AllowListMembers = {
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


class InvisibleText(NamedTuple):
    """Says how many invisible characters a text has, and what they spell."""

    characters: int
    spelled: str
    """The ASCII text that the Unicode tag characters stand for, one character each."""


def find_invisible(text: str) -> InvisibleText:
    """Counts the invisible characters in a text, and decodes any message that they hide."""
    invisible = "" if text.isascii() else "".join(_INVISIBLE_RUN.findall(text))
    ascii_codes = (ord(character) - 0xE0000 for character in invisible)
    spelled = "".join(chr(code) for code in ascii_codes if 0x20 <= code < 0x7F)
    return InvisibleText(len(invisible), spelled)


def mark_invisible(text: str) -> str:
    """Returns a text in which each run of invisible characters is replaced by `<N invisible>`."""
    return _INVISIBLE_RUN.sub(
        lambda match: f"<{len(match[1])} invisible>" if match[1] else match[0], text
    )


class ItemLocation(TypedDict):
    """Holds the keyword arguments that tell a `Configured` item where it is stored."""

    scope: ConfigurationScope
    project: str | None
    file: str | None
    source: Source


def read_file(found: FoundFile, into: StoredConfiguration) -> str | None:
    """Adds one configuration file, and all that it configures, to `into`.

    Returns a warning if the file can't be read or parsed, and otherwise None.
    """
    configuration = into.configuration
    source = Source(found.path)
    location = ItemLocation(
        scope=found.scope, project=found.project, file=found.name, source=source
    )
    try:
        data = read_small(found.path)
    except UnreadableError as error:
        configuration.not_examined.append(
            Unexamined(found.scope, found.project, found.name, "it can't be read")
        )
        return str(error)
    text = jsontext.decode_file(data)
    digest = hashlib.sha256(data).hexdigest()
    file = ConfigurationFile(
        **location, modified_at=found.modified_at, kind=found.kind, bytes=len(data), sha256=digest
    )
    configuration.files.append(file)
    # Cursor itself writes these two kinds of file, and puts its login in one of them.
    if found.kind not in (Kind.CLI, Kind.EXTENSIONS):
        into.texts[source] = text
    try:
        _read_text(found.kind, text, location, configuration)
    except BadJsonError as error:
        file.problem = str(error)
        configuration.not_examined.append(
            Unexamined(found.scope, found.project, found.name, file.problem)
        )
        return f"{found.path}: {error}. What it configures is not listed."
    return None


def _read_text(kind: Kind, text: str, location: ItemLocation, into: Configuration) -> None:
    """Parses a configuration file's text according to its kind, and adds the result to `into`."""
    if kind is Kind.RULE:
        into.rules.append(parse_instruction(kind, text, location))
    elif kind in _INSTRUCTION_KINDS:
        into.skills.append(parse_instruction(kind, text, location))
    elif kind is Kind.IGNORE:
        lines = map(str.strip, text.splitlines())
        patterns = [line for line in lines if line and not line.startswith("#")]
        deny_list = AllowList(**location, subject="read", allows=False, entries=patterns)
        into.allow_lists.append(deny_list)
    elif kind is Kind.EXTENSIONS:
        into.extensions += _extensions(jsontext.parse(text), location)
    elif kind in _JSON_READERS and text.strip():
        value = jsontext.parse_with_comments(text)
        if not isinstance(value, dict):
            raise BadJsonError("not a JSON object")
        _JSON_READERS[kind](value, location, into)


def parse_instruction(kind: Kind, text: str, location: ItemLocation) -> Instruction:
    """Describes a rule, skill, command or subagent from its text and its front matter."""
    fields = _front_matter(text)
    path = PurePosixPath(location["file"] or "User rules")
    default_name = path.parent.name if kind is Kind.SKILL else path.name
    invisible = find_invisible(text)
    always_apply = {"true": True, "false": False}.get(fields.get("alwaysApply", "").lower())
    if path.name in _ALWAYS_APPLIED_FILES or not location["file"]:
        always_apply = True
    return Instruction(
        **location,
        kind=kind,
        name=fields.get("name") or default_name,
        description=fields.get("description") or None,
        globs=fields.get("globs") or fields.get("paths") or None,
        always_apply=always_apply,
        invisible_characters=invisible.characters,
        hidden_text=invisible.spelled or None,
    )


def _front_matter(text: str) -> dict[str, str]:
    """Returns the fields of a Markdown file's front matter, each as one line of text.

    They are read line by line, because a rule's `globs: *.ts` is not valid YAML.
    """
    match = _FRONT_MATTER.match(text)
    if not match:
        return {}
    fields = {}
    for name, raw_value in _FRONT_MATTER_FIELD.findall(match[1]):
        one_line = " ".join(raw_value.split())
        without_block_marker = one_line.removeprefix(">-").lstrip(">| ")
        fields[name] = without_block_marker.strip("\"'")
    return fields


def _stringify(value: Json) -> str:
    """Returns a string as it is, and any other value as JSON text."""
    return value if isinstance(value, str) else jsontext.dumps(value)


def _optional_string(value: Json) -> str | None:
    """Returns a member that should be a string as text, whatever its type, or None if it is empty.

    The items of a list are joined with spaces.
    """
    if isinstance(value, list):
        return " ".join(map(_stringify, value)) or None
    return None if value in (None, "") else _stringify(value)


def _string_list(value: Json) -> list[str]:
    """Returns a list's non-empty items as strings. Any other value counts as a list of one."""
    items = value if isinstance(value, list) else [value]
    return [_stringify(item) for item in items if item]


def _string_dict(value: Json) -> dict[str, str]:
    """Returns a JSON object with its values as strings, or an empty dict for any other value."""
    return {name: _stringify(item) for name, item in as_dict(value).items()}


def mcp_servers(value: Json, location: ItemLocation) -> Iterator[McpServer]:
    """Yields the MCP servers that a parsed `mcp.json` defines."""
    servers = as_dict(dig(value, "mcpServers") or dig(value, "servers"))
    if not servers and location["scope"] is ConfigurationScope.PLUGIN:
        # A plugin may list its servers at the top level of the file.
        servers = {
            name: member
            for name, member in value.items()
            if dig(member, "command") or dig(member, "url")
        }
    for name, server in servers.items():
        yield McpServer(
            **location,
            name=name,
            command=_optional_string(dig(server, "command")),
            arguments=_string_list(dig(server, "args")),
            url=_optional_string(dig(server, "url") or dig(server, "serverUrl")),
            environment=_string_dict(dig(server, "env")),
            headers=_string_dict(dig(server, "headers")),
            auth=_string_dict(dig(server, "auth")),
            environment_file=_optional_string(dig(server, "envFile")),
            disabled=dig(server, "disabled") is True,
        )


def _read_mcp(value: Json, location: ItemLocation, into: Configuration) -> None:
    """Adds the servers in a parsed `mcp.json` to `into`."""
    into.mcp_servers += mcp_servers(value, location)


def _hooks(value: Json, location: ItemLocation, *, imported: bool) -> Iterator[Hook]:
    """Yields the hooks that a parsed file lists, by event, in its `hooks` member."""
    for event, stored in as_dict(value.get("hooks")).items():
        entries = stored if isinstance(stored, list) else [stored]
        for entry in entries:
            # Other coding agents group hooks under a matcher, and have events of their own.
            grouped_hooks = as_list(dig(entry, "hooks"))
            for hook in grouped_hooks or [entry]:
                command = dig(hook, "command") if isinstance(hook, dict) else hook
                yield Hook(
                    **location,
                    event=event,
                    command=_optional_string(command),
                    prompt=_optional_string(dig(hook, "prompt")),
                    url=_optional_string(dig(hook, "url")),
                    matcher=_optional_string(dig(entry, "matcher")),
                    fail_closed=dig(hook, "failClosed") is True,
                    known_event=imported or bool(grouped_hooks) or event in _KNOWN_HOOK_EVENTS,
                    imported=imported,
                )


def _read_hooks(value: Json, location: ItemLocation, into: Configuration) -> None:
    """Adds the hooks in a parsed `hooks.json` to `into`."""
    into.hooks += _hooks(value, location, imported=False)


def _read_imported_hooks(value: Json, location: ItemLocation, into: Configuration) -> None:
    """Adds the hooks in another coding agent's parsed settings to `into`."""
    into.hooks += _hooks(value, location, imported=True)


def _read_setup(value: Json, location: ItemLocation, into: Configuration) -> None:
    """Adds the setup commands in a parsed `worktrees.json` or `environment.json` to `into`."""
    for name, commands in value.items():
        if name == "terminals":
            commands = [dig(terminal, "command") for terminal in as_list(commands)]
        if name.startswith("setup-worktree") or name in ("install", "start", "terminals"):
            for command in _string_list(commands):
                into.setup_commands.append(Hook(**location, event=name, command=command))


def _read_plugin(value: Json, location: ItemLocation, into: Configuration) -> None:
    """Adds a plugin to `into` from its parsed manifest, with its servers and hooks if installed."""
    file = location["file"] or ""
    path_under_plugins = file.partition(f"/{PLUGINS}/")[2]
    origin = path_under_plugins.partition("/")[0]
    name = _optional_string(value.get("name")) or PurePosixPath(file).parent.parent.name
    version = _optional_string(value.get("version"))
    into.plugins.append(Plugin(**location, name=name, version=version, origin=origin or None))
    if origin == MARKETPLACE_FOLDER:
        return
    # A manifest may hold its servers and hooks itself, instead of the paths of their files.
    for servers in _objects_in(value.get("mcpServers")):
        holder = servers if "mcpServers" in servers else {"mcpServers": servers}
        into.mcp_servers += mcp_servers(holder, location)
    for hooks in _objects_in(value.get("hooks")):
        holder = hooks if "hooks" in hooks else {"hooks": hooks}
        into.hooks += _hooks(holder, location, imported=False)


def _objects_in(value: Json) -> list[dict[str, Json]]:
    """Returns a JSON object as a list of one, or the objects among an array's items."""
    return [item for item in as_list(value) or [value] if isinstance(item, dict)]


def _extensions(value: Json, location: ItemLocation) -> Iterator[Extension]:
    """Yields the editor extensions that a parsed `extensions.json` lists."""
    if not isinstance(value, list):
        raise BadJsonError("not a JSON array")
    for entry in value:
        stored_id = dig(entry, "identifier", "id") or dig(entry, "relativeLocation")
        yield Extension(
            **location,
            id=_optional_string(stored_id) or "(no id)",
            version=_optional_string(dig(entry, "version")),
            origin=as_text(dig(entry, "metadata", "source")),
            installed_at=parse_time(dig(entry, "metadata", "installedTimestamp")),
        )


def allow_lists(
    value: Json, members: AllowListMembers, location: ItemLocation
) -> Iterator[AllowList]:
    """Yields the non-empty allow and deny lists in a JSON value, joining those of one meaning."""
    entries_by_meaning: dict[tuple[str, bool], list[str]] = {}
    for member_path, meaning in members.items():
        stored = dig(value, *member_path.split("."))
        entries_by_meaning.setdefault(meaning, []).extend(_string_list(stored))
    for (subject, allows), entries in entries_by_meaning.items():
        if entries:
            yield AllowList(**location, subject=subject, allows=allows, entries=entries)


def settings(
    value: Json, members: dict[str, SettingName], location: ItemLocation
) -> Iterator[Setting]:
    """Yields a `Setting` for each of the `members`, given by dotted path, that a JSON value has."""
    for member_path, name in members.items():
        stored = dig(value, *member_path.split("."))
        if stored is not None:
            shown = stored if isinstance(stored, bool) else _stringify(stored)
            yield Setting(**location, name=name, value=shown)


def _read_permissions(value: Json, location: ItemLocation, into: Configuration) -> None:
    """Adds the allow lists and the approval mode in a parsed `permissions.json` to `into`."""
    into.allow_lists += allow_lists(value, _PERMISSION_LISTS, location)
    into.settings += settings(value, _APPROVAL_SETTINGS, location)


def _read_sandbox(value: Json, location: ItemLocation, into: Configuration) -> None:
    """Adds the path lists, network lists and settings in a parsed `sandbox.json` to `into`."""
    into.allow_lists += allow_lists(value, _SANDBOX_LISTS, location)
    into.settings += settings(value, _SANDBOX_SETTINGS, location)


def _read_cli(value: Json, location: ItemLocation, into: Configuration) -> None:
    """Adds the settings and permissions in the command-line agent's parsed file to `into`."""
    into.settings += settings(value, _CLI_SETTINGS, location)
    for effect in ("allow", "deny"):
        entries_by_subject: dict[str, list[str]] = {}
        for permission in _string_list(dig(value, "permissions", effect)):
            match = _CLI_PERMISSION.fullmatch(permission)
            if match and match[1] in _CLI_SUBJECTS:
                entries_by_subject.setdefault(_CLI_SUBJECTS[match[1]], []).append(match[2])
            else:
                entries_by_subject.setdefault("other", []).append(permission)
        into.allow_lists += [
            AllowList(**location, subject=subject, allows=effect == "allow", entries=entries)
            for subject, entries in entries_by_subject.items()
        ]


_JSON_READERS: dict[Kind, Callable[[Json, ItemLocation, Configuration], None]] = {
    Kind.MCP: _read_mcp,
    Kind.HOOKS: _read_hooks,
    Kind.IMPORTED_HOOKS: _read_imported_hooks,
    Kind.SETUP: _read_setup,
    Kind.PLUGIN: _read_plugin,
    Kind.PERMISSIONS: _read_permissions,
    Kind.SANDBOX: _read_sandbox,
    Kind.CLI: _read_cli,
}


def add_times_and_scripts(stored: StoredConfiguration, home: str | None) -> None:
    """Gives each item its file's modification time, and links each hook to the scripts it runs.

    Call it once all the files are read. `home` is the home directory as the data spells it.
    """
    configuration = stored.configuration
    times = {file.source: file.modified_at for file in configuration.files}
    for item in configuration.items():
        item.modified_at = times.get(item.source)
    sources = {
        ScriptName(file.project, file.file or ""): file.source for file in configuration.files
    }
    texts = {name: stored.texts.get(source) for name, source in sources.items()}
    for hook in configuration.runners:
        scripts = scripts_of(hook, home, texts.get)
        hook.scripts = [sources[name] for name in scripts.found]
        if isinstance(hook, Hook) and hook.scripts:
            hook.script = hook.scripts[0]
        for project, name in () if stored.follows_references else scripts.missing:
            gap = Unexamined(
                hook.scope, project, name, "Cursor would run it, and it was not captured"
            )
            if gap not in configuration.not_examined:
                configuration.not_examined.append(gap)
