"""The agent's configuration, the same wherever it was read from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from cursorkit.format.model import Source


class ConfigurationScope(StrEnum):
    """Whom a piece of configuration belongs to."""

    USER = "user"
    PROJECT = "project"
    PLUGIN = "plugin"
    TEAM = "team"
    MACHINE = "machine"


class ConfigurationKind(StrEnum):
    """What a configuration file is for. The names are part of a snapshot's manifest."""

    MCP = "mcp"
    HOOKS = "hooks"
    IMPORTED_HOOKS = "imported-hooks"
    """Another agent's settings, whose hooks Cursor runs if it is told to."""
    SCRIPT = "script"
    SETUP = "setup"
    RULE = "rule"
    SKILL = "skill"
    COMMAND = "command"
    SUBAGENT = "subagent"
    PLUGIN = "plugin"
    EXTENSIONS = "extensions"
    PERMISSIONS = "permissions"
    SANDBOX = "sandbox"
    CLI = "cli"
    IGNORE = "ignore"


class RunMode(StrEnum):
    """When the editor's agent asks before it runs a command."""

    RUN_EVERYTHING = "run-everything"
    ASK_EVERY_TIME = "ask-every-time"
    AUTO_REVIEW = "auto-review"
    ALLOWLIST = "allowlist"
    AUTO_RUN = "auto-run"
    """The one switch of old builds."""


class SettingName(StrEnum):
    """A switch or a mode."""

    RUN_MODE = "run-mode"
    RUN_EVERYTHING_SWITCH = "run-everything-switch"
    DELETION_PROTECTION = "deletion-protection"
    MCP_PROTECTION = "mcp-protection"
    OUTSIDE_PROTECTION = "outside-workspace-protection"
    SANDBOX = "sandbox"
    SANDBOX_TYPE = "sandbox-type"
    SANDBOX_NETWORK = "sandbox-network"
    SANDBOX_READ_BOUNDARY = "sandbox-read-boundary"
    PRIVACY_MODE = "privacy-mode"
    REMOTE_CONTROL = "remote-control"
    APPROVAL_MODE = "approval-mode"
    CLI_SANDBOX = "cli-sandbox"
    CLI_NETWORK = "cli-network"
    CHAT_RUNS_EVERYTHING = "chat-runs-everything"


@dataclass(kw_only=True)
class Configured:
    """Where a piece of configuration stands."""

    scope: ConfigurationScope
    project: str | None
    file: str | None
    """Like `~/.cursor/mcp.json`, or relative to the project. None for a database's row."""
    source: Source
    modified_at: datetime | None = None
    """The file's, which a careless copy changes."""
    flags: list[str] = field(default_factory=list)
    """The kinds of the findings about it."""


@dataclass(kw_only=True)
class ConfigurationFile(Configured):
    """A file that configures the agent."""

    kind: ConfigurationKind
    bytes: int
    sha256: str
    problem: str | None = None
    """Why what it says could not be read."""


@dataclass(kw_only=True)
class McpServer(Configured):
    """A program or an address that gives the agent tools."""

    name: str
    command: str | None
    arguments: list[str]
    url: str | None
    environment: dict[str, str]
    headers: dict[str, str]
    auth: dict[str, str]
    environment_file: str | None
    approved: bool | None = None
    """Of a project's server: whether an approval is stored. None if no list of them is."""
    disabled: bool = False
    """In its file, or in some workspace."""

    @property
    def target(self) -> str:
        started = " ".join([self.command, *self.arguments]) if self.command else None
        return " ".join(filter(None, (started, self.url)))


@dataclass(kw_only=True)
class Hook(Configured):
    """A command, or a prompt, that is run at some event."""

    event: str
    command: str | None
    prompt: str | None = None
    url: str | None = None
    matcher: str | None = None
    fail_closed: bool = False
    known_event: bool = True
    imported: bool = False
    """It is another agent's, and runs only if Cursor is set to import those."""
    script: Source | None = None
    """The file in a `hooks` folder that its command names."""


@dataclass(kw_only=True)
class Instruction(Configured):
    """A rule, a skill, a command or a subagent: text that the model is given."""

    kind: ConfigurationKind
    name: str
    description: str | None
    globs: str | None
    always_apply: bool | None
    invisible_characters: int
    hidden_text: str | None
    """What those characters spell, if they are Unicode tags."""


@dataclass(kw_only=True)
class Plugin(Configured):
    """A plugin's manifest, or an id in the list of those installed."""

    name: str
    version: str | None = None
    origin: str | None = None
    """`local`, `cache` or `marketplaces` by its folder, or `installed` for an id."""


@dataclass(kw_only=True)
class Extension(Configured):
    """An editor extension."""

    id: str
    version: str | None
    origin: str | None
    installed_at: datetime | None


@dataclass(kw_only=True)
class AllowList(Configured):
    """What the agent may, or may not, do without asking."""

    subject: str
    """`command`, `mcp`, `web`, `read`, `write`, `network`, `review` or `other`."""
    allows: bool
    entries: list[str]


@dataclass(kw_only=True)
class Setting(Configured):
    """One stored value of a switch or a mode."""

    name: SettingName
    value: str | bool
    conversation_id: str | None = None


@dataclass(frozen=True)
class Unexamined:
    """Configuration that may exist and was not read."""

    scope: ConfigurationScope
    project: str | None
    file: str | None
    """A file or a folder. None for all of the scope or the project."""
    reason: str

    @property
    def place(self) -> str:
        parts = filter(None, (self.project, self.file))
        return ": ".join(parts) or f"the {self.scope.value}'s configuration files"

    def covers(self, item: Configured) -> bool:
        if item.file is None or item.project != self.project:
            return False
        if self.file is None:
            return (item.scope is ConfigurationScope.MACHINE) == (
                self.scope is ConfigurationScope.MACHINE
            )
        return f"{item.file}/".startswith(f"{self.file}/")


@dataclass
class Configuration:
    """What the agent could do. A null is a value that is not stored."""

    run_mode: RunMode | None = None
    privacy_mode: str | None = None
    sandboxed: bool | None = None
    """Whether commands that run without asking do so in a sandbox."""
    remote_control: bool | None = None
    mcp_servers: list[McpServer] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    setup_commands: list[Hook] = field(default_factory=list)
    """Run when a worktree or a cloud environment is made."""
    rules: list[Instruction] = field(default_factory=list)
    skills: list[Instruction] = field(default_factory=list)
    """With commands and subagents."""
    plugins: list[Plugin] = field(default_factory=list)
    extensions: list[Extension] = field(default_factory=list)
    allow_lists: list[AllowList] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    files: list[ConfigurationFile] = field(default_factory=list)
    files_collected: bool = True
    """False for one database, and for a snapshot that was taken without these files."""
    projects: list[str] = field(default_factory=list)
    """Those whose folders were looked in."""
    not_examined: list[Unexamined] = field(default_factory=list)

    def items(self) -> Iterator[Configured]:
        for members in vars(self).values():
            if isinstance(members, list):
                yield from (each for each in members if isinstance(each, Configured))


@dataclass
class StoredConfiguration:
    """As it is stored, secrets and all."""

    configuration: Configuration = field(default_factory=Configuration)
    texts: dict[Source, str] = field(default_factory=dict)
    """Of the files and rows that people write."""
