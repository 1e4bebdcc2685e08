"""Says where each part of one Cursor installation's data is.

They decide what is taken out of a zip file, and what the recipes for collection tools gather.
"""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.paths.location import Platform
from cursorkit.reporting import Warnings
from cursorkit.system.files import SIDECARS, is_within, list_directory, may_exist, real_path
from cursorkit.text.wording import command_line

DATABASE_NAME = "state.vscdb"
BACKUP_NAME = f"{DATABASE_NAME}.backup"
WORKSPACE_FILE_NAME = "workspace.json"
PROJECT_STORE = Path(".cursor", DATABASE_NAME)


class DataKind(StrEnum):
    PROFILE = "profile"
    FILE = "file"
    SNAPSHOT = "snapshot"
    ARCHIVE = "archive"


@dataclass(frozen=True)
class Layout:
    """The paths of one installation's databases and directories."""

    kind: DataKind
    root: Path
    """What the user pointed at. Nothing outside it is written, unless `is_own`."""
    global_database: Path | None
    """Where it is or would be. None for one workspace database read on its own."""
    user_directory: Path | None = None
    is_own: bool = False
    """This is the current user's real Cursor."""
    platform: Platform | None = None
    """The system that wrote the data, where the layout or a manifest tells."""
    home: Path | None = None
    config_roots: tuple[Path, ...] = ()
    """Directories that hold the command-line agent's `chats` and `acp-sessions`."""
    project_roots: tuple[Path, ...] = ()
    """Directories that hold `projects`, with the transcripts."""
    searched: tuple[Path, ...] = ()
    other_installations: tuple[Path, ...] = ()
    project_stores: dict[str, Path] = field(default_factory=dict)
    """In a snapshot: the captured `<project>/.cursor/state.vscdb` of each workspace id."""
    host: str | None = None
    user: str | None = None
    """Whose data it is, where the data's place or a manifest says so."""
    left_out: tuple[str, ...] = ()
    """In a partial snapshot: the sources that could not be captured."""
    lone_database: Path | None = None
    """The one database to read, when that is all that the user pointed at."""
    taken_on: str | None = None
    """Of a snapshot or an archive: the machine that it was made on."""
    is_evidence: bool = False
    """It was found in a disk, a collection or a packed file, so its paths mean nothing here."""
    tree: Path | None = None
    """The tree of homes that it was found in. No link is followed out of that."""
    disk: Path | None = None
    """The directory in such a tree that stands for the top of the home's disk."""
    unpacked: tuple[Path, Path] | None = None
    """The packed file that it came from, and the private directory that stands in for that."""

    @property
    def is_frozen(self) -> bool:
        """Its files are copies already, which no Cursor has open."""
        return self.kind in (DataKind.SNAPSHOT, DataKind.ARCHIVE) or self.unpacked is not None

    @property
    def owner_name(self) -> str:
        """What `--user` knows it by."""
        return self.user or (self.home or self.root).name

    @property
    def given(self) -> Path:
        """What to give `--data` for this data."""
        return self.unpacked[0] if self.unpacked else self.root

    def as_given(self, text: str) -> str:
        """With the packed file's path in place of the private directory's."""
        return text.replace(str(self.unpacked[1]), str(self.unpacked[0])) if self.unpacked else text

    @property
    def data_directory(self) -> Path:
        return self.user_directory.parent if self.user_directory else self.root

    @property
    def workspace_storage(self) -> Path | None:
        return self.user_directory / "workspaceStorage" if self.user_directory else None

    def command(self, *arguments: object) -> str:
        """A command to paste that works on this data."""
        user = (
            ["--user", self.user]
            if self.unpacked and self.user and self.kind is DataKind.PROFILE
            else []
        )
        return command_line(*arguments, *([] if self.is_own else ["--data", self.given, *user]))

    def refuse_link(self, path: Path) -> None:
        """An absolute link on a mounted disk leads into the examiner's own machine."""
        if self.tree and not is_within(path, self.tree):
            raise UnreadableError(
                f"{path} is left out: it leads to {real_path(path)}, outside the data. If the "
                "evidence holds that place, give it to --data."
            )

    def list_directory(self, path: Path, warnings: Warnings) -> list[Path]:
        """Without what `refuse_link` refuses, which becomes a warning."""

        def is_inside(entry: Path) -> bool:
            try:
                self.refuse_link(entry)
            except UnreadableError as error:
                warnings.add_unreadable(entry, str(error))
                return False
            return True

        entries = list_directory(path, warnings)
        if not (self.tree and entries):
            return entries
        return list(filter(is_inside, entries)) if is_inside(path) else []

    def workspace_directories(self, warnings: Warnings) -> list[Path]:
        if self.workspace_storage is None:
            return [] if self.global_database else [(self.lone_database or self.root).parent]
        entries = self.list_directory(self.workspace_storage, warnings)
        return [entry for entry in entries if may_exist(entry) and not os.path.isfile(entry)]

    def workspace_database(self, directory: Path) -> Path:
        return self.lone_database or directory / DATABASE_NAME

    def settings_databases(self, warnings: Warnings) -> list[Path]:
        """The databases of non-default profiles, which hold settings and no chats."""
        if self.user_directory is None:
            return []
        profiles = list_directory(self.user_directory / "profiles", warnings)
        paths = [profile / "globalStorage" / DATABASE_NAME for profile in profiles]
        return [path for path in paths if may_exist(path)]

    def agent_host_stores(self) -> list[Path]:
        """A database for each session, and the host's own, of which too little is known."""
        places = [self.home / ".cursor-agents"] if self.home else []
        if self.user_directory:
            places.append(self.user_directory / "globalStorage" / "anysphere.cursor-agent-host")
        # Not `Path.glob`, which raises where we may not look.
        return [
            path
            for place in places
            for pattern in ("data.sqlite", "sessions/*/session.sqlite")
            for path in sorted(place / name for name in glob.glob(pattern, root_dir=place))
        ]


def backup_files(database: Path) -> list[Path]:
    """The `.backup` and `.corrupted.<time>` files that Cursor keeps beside a database."""
    prefixes = (f"{database.name}.backup", f"{database.name}.corrupted")
    return [
        path
        for path in list_directory(database.parent, Warnings())
        if path.name.startswith(prefixes) and not path.name.endswith(SIDECARS)
    ]


def spare_files(layout: Layout) -> list[Path]:
    """Returns those files for the global database and for each workspace's."""
    if layout.user_directory is None or layout.global_database is None:
        return []
    directories = layout.workspace_directories(Warnings())
    databases = [layout.global_database, *(each / DATABASE_NAME for each in directories)]
    return [spare for database in databases for spare in backup_files(database)]


APPLICATION_NAMES = ("Cursor", "Cursor Nightly")
APPLICATION_DATA = {
    Platform.MACOS: Path("Library", "Application Support"),
    Platform.WINDOWS: Path("AppData", "Roaming"),
    Platform.LINUX: Path(".config"),
}
MACHINE_DATA = {
    Platform.MACOS: "Library/Application Support/Cursor",
    Platform.WINDOWS: "ProgramData/Cursor",
    Platform.LINUX: "etc/cursor",
}
HOMES = {
    Platform.MACOS: ("Users/*",),
    Platform.WINDOWS: ("Users/*",),
    Platform.LINUX: ("home/*", "root"),
}

IN_USER_DIRECTORY = (
    "globalStorage/state.vscdb*",
    "globalStorage/storage.json",
    "globalStorage/conversation-search.db*",
    "globalStorage/anysphere.cursor-agent-host/**",
    "globalStorage/anysphere.cursor-commits/checkpoints/**",
    "globalStorage/anysphere.cursor-retrieval/checkpoints/**",
    "workspaceStorage/*/state.vscdb*",
    "workspaceStorage/*/workspace.json",
    "workspaceStorage/*/obsolete",
    "workspaceStorage/*/images/**",
    "profiles/*/globalStorage/state.vscdb*",
    "History/**",
)
IN_DATA_DIRECTORY = (
    *(f"User/{each}" for each in IN_USER_DIRECTORY),
    "Backups/**",
    "*Workspaces/**",
)

_AGENT_FOLDERS = (
    *("agent-transcripts", "agent-tools", "terminals", "sdk-agent-store"),
    *("canvases", "uploads", "assets"),
)
_CONFIGURATION = (
    ".cursor/*.json",
    *(f".cursor/{name}/**" for name in ("rules", "commands", "agents", "hooks")),
    *(f".{tool}/skills/**" for tool in ("cursor", "agents", "claude", "codex")),
    ".claude/settings*.json",
    ".claude/hooks/**",
)
IN_HOME = (
    *(
        f"{root}/{name}/**"
        for root in (".cursor", ".config/cursor")
        for name in ("chats", "acp-sessions")
    ),
    ".config/cursor/*.json",
    *(f".cursor/projects/*/{name}/**" for name in _AGENT_FOLDERS),
    ".cursor/projects/*/.workspace-trusted",
    ".cursor/projects/*/mcp-auth.json",
    ".cursor/projects/*/repo.json",
    ".cursor/projects/agent-transcripts/**",
    *(
        f".cursor/{name}/**"
        for name in ("sdk-agent-store", "plans", "ai-tracking", "managed", "plugins")
    ),
    ".cursor/extensions/extensions.json",
    ".cursor-agents/**",
    *_CONFIGURATION,
)
IN_PROJECT = (
    ".cursor/state.vscdb*",
    *_CONFIGURATION,
    *(".cursorrules", ".cursorignore", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md"),
    "*.code-workspace",
)


def in_home(platform: Platform) -> list[str]:
    data = (f"{APPLICATION_DATA[platform].as_posix()}/{name}" for name in APPLICATION_NAMES)
    return [*(f"{each}/{pattern}" for each in data for pattern in IN_DATA_DIRECTORY), *IN_HOME]


def on_disk(platform: Platform) -> list[str]:
    return [f"{MACHINE_DATA[platform]}/{name}" for name in ("hooks.json", "hooks/**")]


def as_regex(patterns: Iterable[str]) -> str:
    wildcards = (
        re.escape(each).replace(r"\*\*", ".+").replace(r"\*", "[^/]*") for each in patterns
    )
    return f"(?:{'|'.join(wildcards)})"
