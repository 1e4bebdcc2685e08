"""Defines the types that describe the agent's configuration, whichever file or row it is from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from cursorkit.format.model import Source


class ConfigurationScope(StrEnum):
    """Says whom a piece of configuration belongs to."""

    USER = "user"
    PROJECT = "project"
    PLUGIN = "plugin"
    TEAM = "team"
    MACHINE = "machine"


class ConfigurationKind(StrEnum):
    """Says what a configuration file is for. A snapshot's manifest stores these values."""

    MCP = "mcp"
    HOOKS = "hooks"
    IMPORTED_HOOKS = "imported-hooks"
    """The settings of another coding agent, whose hooks Cursor runs if it is set to import them."""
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
    """Says when the editor's agent asks the user before it runs a command."""

    RUN_EVERYTHING = "run-everything"
    ASK_EVERY_TIME = "ask-every-time"
    AUTO_REVIEW = "auto-review"
    ALLOWLIST = "allowlist"
    AUTO_RUN = "auto-run"
    """Automatic running is on in an old build, which has one switch instead of these modes."""


class SettingName(StrEnum):
    """Names one of the agent's switches or modes."""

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
    """Says where a piece of configuration is stored, and whom it belongs to."""

    scope: ConfigurationScope
    project: str | None
    file: str | None
    """The file's name, like `~/.cursor/mcp.json` or relative to the project. None for a row in a
    database."""
    source: Source
    modified_at: datetime | None = None
    """The file's modification time, which a careless copy of the file changes."""
    flags: list[str] = field(default_factory=list)
    """The kinds of the audit's findings about this piece of configuration."""


@dataclass(kw_only=True)
class ConfigurationFile(Configured):
    """Describes a file that configures the agent."""

    kind: ConfigurationKind
    bytes: int
    sha256: str
    problem: str | None = None
    """Why the file's content could not be parsed."""


@dataclass(kw_only=True)
class McpServer(Configured):
    """Describes an MCP server, which is a program or a URL that gives the agent tools."""

    name: str
    command: str | None
    arguments: list[str]
    url: str | None
    environment: dict[str, str]
    headers: dict[str, str]
    auth: dict[str, str]
    environment_file: str | None
    approved: bool | None = None
    """Whether an approval of a project's server is stored. None if no list of approvals is."""
    disabled: bool = False
    """True if the server is disabled in its own file, or in any workspace."""
    scripts: list[Source] = field(default_factory=list)
    """The shell scripts that start the server."""

    @property
    def target(self) -> str:
        """Returns the server's command line, its URL, or both, as one string."""
        words = []
        if self.command:
            words += [self.command, *self.arguments]
        if self.url:
            words.append(self.url)
        return " ".join(words)


@dataclass(kw_only=True)
class Hook(Configured):
    """Describes a command or a prompt that Cursor runs when some event occurs."""

    event: str
    command: str | None
    prompt: str | None = None
    url: str | None = None
    matcher: str | None = None
    fail_closed: bool = False
    known_event: bool = True
    imported: bool = False
    """True for another coding agent's hook, which runs only if Cursor is set to import those."""
    script: Source | None = None
    """The first script that the hook's command names."""
    scripts: list[Source] = field(default_factory=list)
    """Every script that the hook runs, also through another script."""


@dataclass(kw_only=True)
class Instruction(Configured):
    """Describes text that the model is given: a rule, a skill, a command or a subagent."""

    kind: ConfigurationKind
    name: str
    description: str | None
    globs: str | None
    always_apply: bool | None
    invisible_characters: int
    hidden_text: str | None
    """The text that the invisible characters spell, if they are Unicode tag characters."""


@dataclass(kw_only=True)
class Plugin(Configured):
    """Describes a plugin, from its manifest or from its id in the list of installed plugins."""

    name: str
    version: str | None = None
    origin: str | None = None
    """The manifest's folder (`local`, `cache` or `marketplaces`), or `installed` for a bare id."""


@dataclass(kw_only=True)
class Extension(Configured):
    """Describes an extension that is installed in the editor."""

    id: str
    version: str | None
    origin: str | None
    installed_at: datetime | None


@dataclass(kw_only=True)
class AllowList(Configured):
    """Lists what the agent may do, or may not do, without asking."""

    subject: str
    """What is listed: `command`, `mcp`, `web`, `read`, `write`, `network`, `review` or `other`."""
    allows: bool
    entries: list[str]


@dataclass(kw_only=True)
class Setting(Configured):
    """Holds one stored value of one of the agent's switches or modes."""

    name: SettingName
    value: str | bool
    conversation_id: str | None = None


@dataclass(frozen=True)
class Unexamined:
    """Describes configuration that may exist but was not read, and says why."""

    scope: ConfigurationScope
    project: str | None
    file: str | None
    """The file or folder that was not read. None for the whole scope or the whole project."""
    reason: str

    @property
    def place(self) -> str:
        """Returns the words that tell the user which project or file was not read."""
        parts = filter(None, (self.project, self.file))
        return ": ".join(parts) or f"the {self.scope.value}'s configuration files"

    def covers(self, item: Configured) -> bool:
        """Returns True if an item's file is among the files that were not read."""
        if item.file is None or item.project != self.project:
            return False
        if self.file is None:
            is_item_of_machine = item.scope is ConfigurationScope.MACHINE
            is_gap_of_machine = self.scope is ConfigurationScope.MACHINE
            return is_item_of_machine == is_gap_of_machine
        return f"{item.file}/".startswith(f"{self.file}/")


@dataclass
class Configuration:
    """Describes all that the agent is configured to do. A null is a value that is not stored."""

    run_mode: RunMode | None = None
    privacy_mode: str | None = None
    sandboxed: bool | None = None
    """True if the commands that the agent runs without asking are run in a sandbox."""
    remote_control: bool | None = None
    mcp_servers: list[McpServer] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    setup_commands: list[Hook] = field(default_factory=list)
    """The commands that are run when a worktree or a cloud environment is made."""
    rules: list[Instruction] = field(default_factory=list)
    skills: list[Instruction] = field(default_factory=list)
    """The skills, together with the commands and the subagents."""
    plugins: list[Plugin] = field(default_factory=list)
    extensions: list[Extension] = field(default_factory=list)
    allow_lists: list[AllowList] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    files: list[ConfigurationFile] = field(default_factory=list)
    files_collected: bool = True
    """False if the data has no configuration files: it is a single database, an archive, or a
    snapshot that was taken without them."""
    projects: list[str] = field(default_factory=list)
    """The projects whose folders were searched for configuration files."""
    not_examined: list[Unexamined] = field(default_factory=list)

    @property
    def runners(self) -> list[Hook | McpServer]:
        """Returns the items that run a command: hooks, set-up commands and servers."""
        return [*self.hooks, *self.setup_commands, *self.mcp_servers]

    @property
    def unread_files(self) -> list[Unexamined]:
        """Returns the files and folders that Cursor would load, and that could not be examined."""
        return [gap for gap in self.not_examined if gap.file]

    def items(self) -> Iterator[Configured]:
        """Yields every piece of configuration, from all of the lists."""
        for field_value in vars(self).values():
            if isinstance(field_value, list):
                yield from (item for item in field_value if isinstance(item, Configured))


@dataclass
class StoredConfiguration:
    """Holds the agent's configuration as it is stored, with its secrets not yet masked."""

    configuration: Configuration = field(default_factory=Configuration)
    texts: dict[Source, str] = field(default_factory=dict)
    """The full text of each file or row that people write, as opposed to those Cursor writes."""
    follows_references: bool = True
    """False for an early snapshot, which has only the files in the usual places."""
