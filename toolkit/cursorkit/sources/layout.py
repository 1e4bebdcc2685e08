"""Says where each part of one Cursor installation's data is.

`Layout` holds the paths of an installation that was found. The `IN_*` glob patterns list Cursor's
files in general. They decide what is extracted from a zip file, and what the recipes for forensic
collection tools gather.
"""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.paths.location import Platform
from cursorkit.reporting import Warnings
from cursorkit.system.files import (
    SIDECARS,
    is_plain_entry,
    list_directory,
    may_exist,
    real_path,
)
from cursorkit.text.dates import Clock
from cursorkit.text.wording import command_line

DATABASE_NAME = "state.vscdb"
_SET_ASIDE_MARK = ".corrupted"
_RUINED_MARK = ".ruined."
_BACKUP_WORD = re.compile(
    r"[\W_]*(old|bak|backup|orig|original|broken|copy|prev|save|tmp|~|20\d\d-?\d\d-?\d\d)[\W_\d]*"
)
BACKUP_NAME = f"{DATABASE_NAME}.backup"
WORKSPACE_FILE_NAME = "workspace.json"
SERVER_DIRECTORY = ".cursor-server"
SERVER_HISTORY = f"{SERVER_DIRECTORY}/data/User/History"
PROJECT_STORE = Path(".cursor", DATABASE_NAME)

APPLICATION_NAMES = ("Cursor", "Cursor Nightly")
# The folder, relative to a home, that holds the data directory of each of those applications.
APPLICATION_DATA = {
    Platform.MACOS: Path("Library", "Application Support"),
    Platform.WINDOWS: Path("AppData", "Roaming"),
    Platform.LINUX: Path(".config"),
}
# The folder, relative to the root of the disk, of the configuration that all users share.
MACHINE_DATA = {
    Platform.MACOS: "Library/Application Support/Cursor",
    Platform.WINDOWS: "ProgramData/Cursor",
    Platform.LINUX: "etc/cursor",
}
# Glob patterns for the home directories, relative to the root of the disk.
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
    *(f"User/{pattern}" for pattern in IN_USER_DIRECTORY),
    "Backups/**",
    "*Workspaces/**",
)

_AGENT_FOLDERS = (
    *("agent-transcripts", "agent-tools", "terminals", "sdk-agent-store"),
    *("canvases", "uploads", "assets"),
)
SCRIPT_SUFFIXES = ("sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "ps1", "bat", "cmd")
_CONFIGURATION = (
    *(f".cursor/*.{suffix}" for suffix in ("json", *SCRIPT_SUFFIXES)),
    *(f".cursor/{name}/**" for name in ("rules", "commands", "agents", "hooks", "scripts")),
    *(f".{tool}/agents/**" for tool in ("claude", "codex")),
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
    f"{SERVER_HISTORY}/**",
    *_CONFIGURATION,
)
IN_PROJECT = (
    ".cursor/state.vscdb*",
    *_CONFIGURATION,
    *(".cursorrules", ".cursorignore", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md"),
    "*.code-workspace",
)


class DataKind(StrEnum):
    """Says whether the data is an installation, one database file, a snapshot or an archive."""

    PROFILE = "profile"
    FILE = "file"
    SNAPSHOT = "snapshot"
    ARCHIVE = "archive"


@dataclass(frozen=True)
class Layout:
    """Holds the paths of one installation's databases and directories."""

    kind: DataKind
    root: Path
    """The path that the user gave. Nothing outside it is written, unless `is_own` is true."""
    global_database: Path | None
    """Where the global database is or would be. None if one workspace database is read alone."""
    user_directory: Path | None = None
    is_own: bool = False
    """True if this is the data of the current user's real Cursor."""
    platform: Platform | None = None
    """The operating system that wrote the data, if the directories or a manifest tell."""
    home: Path | None = None
    config_roots: tuple[Path, ...] = ()
    """Directories that hold the command-line agent's `chats` and `acp-sessions`."""
    project_roots: tuple[Path, ...] = ()
    """Directories that hold `projects`, with the transcripts."""
    searched: tuple[Path, ...] = ()
    """The paths at which Cursor's data was looked for."""
    other_installations: tuple[Path, ...] = ()
    """Further data directories that were found, such as Cursor Nightly's, and are not read."""
    project_stores: dict[str, Path] = field(default_factory=dict)
    """In a snapshot: the captured `<project>/.cursor/state.vscdb` of each workspace id."""
    host: str | None = None
    user: str | None = None
    """The user whose data this is, if the data's path or a manifest says so."""
    left_out: tuple[str, ...] = ()
    """In a partial snapshot: the sources that could not be captured."""
    is_from_unsound_data: bool = False
    """True for a snapshot or an archive that was made of data which failed verification."""
    lone_database: Path | None = None
    """The one database to read, if the user gave only that file."""
    taken_on: str | None = None
    """The name of the machine on which a snapshot or an archive was made."""
    is_evidence: bool = False
    """True for data from a disk, a collection or a packed file, whose paths mean nothing here."""
    tree: Path | None = None
    """The tree of homes in which the data was found."""
    disk: Path | None = None
    """The directory in `tree` that stands for the root of the home's disk."""
    unpacked: tuple[Path, Path] | None = None
    """The packed file that the data came from, and the private directory it was unpacked to."""

    @property
    def is_frozen(self) -> bool:
        """Returns True if the data's files are copies already, which no Cursor has open."""
        return self.kind in (DataKind.SNAPSHOT, DataKind.ARCHIVE) or self.unpacked is not None

    @property
    def clock(self) -> Clock:
        """Returns the local clock for this user's own data or archive, and UTC for any other."""
        if self.kind is DataKind.ARCHIVE and not (self.is_evidence or self.is_from_unsound_data):
            import socket

            return Clock(is_local=self.host == socket.gethostname() and self.user is None)
        return Clock(is_local=self.is_own)

    @property
    def server_history(self) -> Path | None:
        """Returns where the editor's server keeps local history, on an SSH host or in WSL."""
        return self.home / SERVER_HISTORY if self.home else None

    @property
    def owner_name(self) -> str:
        """Returns the name by which `--user` selects this data."""
        return self.user or (self.home or self.root).name

    @property
    def given(self) -> Path:
        """Returns the path by which `--data` selects this data."""
        return self.unpacked[0] if self.unpacked else self.root

    def as_given(self, text: str) -> str:
        """Replaces the private unpack directory with the packed file's path throughout a text."""
        if not self.unpacked:
            return text
        packed_file, unpack_directory = self.unpacked
        return text.replace(str(unpack_directory), str(packed_file))

    @property
    def data_directory(self) -> Path:
        """Returns the directory that holds the `User` folder, or `root` if there is none."""
        return self.user_directory.parent if self.user_directory else self.root

    @property
    def workspace_storage(self) -> Path | None:
        """Returns the directory with a storage folder for each workspace, if the data has one."""
        return self.user_directory / "workspaceStorage" if self.user_directory else None

    def command(self, *arguments: object) -> str:
        """Returns a cursorkit command line to paste, with the options that select this data."""
        options: list[object] = []
        if not self.is_own:
            options += ["--data", self.given]
            if self.unpacked and self.user and self.kind is DataKind.PROFILE:
                options += ["--user", self.user]
        return command_line(*arguments, *options)

    @cached_property
    def _bounds(self) -> list[Path]:
        """Returns the real paths of the directories that belong to the data."""
        directories = [self.root, self.home, self.tree]
        if self.lone_database:
            directories += [self.root.parent.parent, real_path(self.root).parent]
        elif self.root.name.lower() == "user":  # the rest of Cursor's data lies beside it
            directories.append(self.root.parent)
        return [real_path(directory) for directory in directories if directory]

    def contains(self, path: Path) -> bool:
        """Returns True if a path, with its links resolved, lies inside the data.

        The current user's own data is wherever its links lead.
        """
        if self.is_own:
            return True
        real = real_path(path)
        return any(real.is_relative_to(bound) for bound in self._bounds)

    def leads_out(self, path: Path) -> bool:
        """Returns True if a symlink leads a path out of someone else's data."""
        is_spelled_inside = path.is_relative_to(self.tree or self.home or self.root)
        return is_spelled_inside and not self.is_frozen and not self.contains(path)

    def refuse_link(self, path: Path) -> None:
        """Raises `UnreadableError` if a symlink leads a path out of someone else's data.

        An absolute link on a mounted disk would lead into the examiner's own machine.
        """
        if self.leads_out(path):
            raise UnreadableError(
                f"{path} is left out: it leads to {real_path(path)}, outside the data. If the "
                "evidence holds that place, give it to --data."
            )

    def list_directory(self, path: Path, warnings: Warnings) -> list[Path]:
        """Lists a directory, leaving out with a warning each link that leads out of the data."""

        def check_inside(entry: Path) -> bool:
            """Returns True if a path stays in the data, and warns of one that does not."""
            try:
                self.refuse_link(entry)
            except UnreadableError as error:
                warnings.add_unreadable(entry, str(error))
                return False
            return True

        entries = list_directory(path, warnings)
        if self.is_own or self.is_frozen or not entries:
            return entries
        if not check_inside(path):
            return []
        return [entry for entry in entries if is_plain_entry(entry) or check_inside(entry)]

    def workspace_directories(self, warnings: Warnings) -> list[Path]:
        """Returns the storage directory of each workspace."""
        if self.workspace_storage is None:
            if self.global_database:
                return []
            database = self.lone_database or self.root  # one workspace's, read on its own
            return [database.parent]
        entries = self.list_directory(self.workspace_storage, warnings)
        return [entry for entry in entries if may_exist(entry) and not os.path.isfile(entry)]

    def workspace_database(self, directory: Path) -> Path:
        """Returns the path of the database for a workspace's storage directory."""
        return self.lone_database or directory / DATABASE_NAME

    def settings_databases(self, warnings: Warnings) -> list[Path]:
        """Returns the settings databases of non-default editor profiles, which hold no chats."""
        if self.user_directory is None:
            return []
        profiles = list_directory(self.user_directory / "profiles", warnings)
        paths = [profile / "globalStorage" / DATABASE_NAME for profile in profiles]
        return [path for path in paths if may_exist(path)]

    def agent_host_stores(self) -> list[Path]:
        """Returns the database files of Cursor's agent host.

        There is one for each session, and the host's own, of which too little is known.
        """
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


def chat_databases(layout: Layout) -> list[Path]:
    """Returns where the editor's and the agent host's databases are, or would be."""
    workspaces = map(layout.workspace_database, layout.workspace_directories(Warnings()))
    return list(filter(None, [layout.global_database, *workspaces, *layout.agent_host_stores()]))


def chat_trees(layout: Layout) -> list[Path]:
    """Returns the directories that hold all other files of chats, whether or not they exist."""
    trees = [directory / "images" for directory in layout.workspace_directories(Warnings())]
    trees += [root / name for root in layout.config_roots for name in ("chats", "acp-sessions")]
    trees += [root / name for root in layout.project_roots for name in ("projects", "plans")]
    if layout.user_directory:
        checkpoints = (pattern for pattern in IN_USER_DIRECTORY if "/checkpoints/" in pattern)
        trees += [layout.user_directory / pattern.removesuffix("/**") for pattern in checkpoints]
    return trees


def backup_files(database: Path) -> list[Path]:
    """Returns the `.backup` and `.corrupted.<time>` files that Cursor keeps beside a database."""
    prefixes = (f"{database.name}.backup", f"{database.name}{_SET_ASIDE_MARK}")
    return [
        path
        for path in list_directory(database.parent, Warnings())
        if path.name.startswith(prefixes) and not path.name.endswith(SIDECARS)
    ]


def is_set_aside(file: Path) -> bool:
    """Returns True for a database that Cursor has given up, and renamed with the time of that."""
    return file.name.startswith(f"{DATABASE_NAME}{_SET_ASIDE_MARK}.")


def all_backup_files(layout: Layout) -> list[Path]:
    """Returns the `.backup` and `.corrupted` files of the global and the workspace databases."""
    if layout.user_directory is None or layout.global_database is None:
        return []
    directories = layout.workspace_directories(Warnings())
    databases = [layout.global_database, *(directory / DATABASE_NAME for directory in directories)]
    return [backup for database in databases for backup in backup_files(database)]


def ruined_name(database: Path, time_ms: int) -> Path:
    """Returns the name under which `repair` keeps a ruined database that it has replaced."""
    return database.with_name(f"{database.name}{_RUINED_MARK}{time_ms}")


def ruined_files(layout: Layout) -> list[Path]:
    """Returns the ruined databases that `repair` has replaced and kept."""
    if layout.user_directory is None or layout.global_database is None:
        return []
    folders = [layout.global_database.parent, *layout.workspace_directories(Warnings())]
    files = (file for folder in folders for file in list_directory(folder, Warnings()))
    prefix = f"{DATABASE_NAME}{_RUINED_MARK}"
    return [
        file for file in files if file.name.startswith(prefix) and not file.name.endswith(SIDECARS)
    ]


def is_named_as_backup(name: str, original: str) -> bool:
    """Returns True for the name that people give a spare copy, such as `app.old` for `app`."""
    addition = name.lower().replace(original.lower(), "", 1)
    return _BACKUP_WORD.fullmatch(addition) is not None


def handmade_copies(layout: Layout) -> list[Path]:
    """Returns the copies of the global database that someone made beside it or its folders.

    Examples are `state.vscdb.old`, `state copy.vscdb` and the one in `globalStorage.bak`.
    """
    database = layout.global_database
    if layout.user_directory is None or database is None:
        return []
    cursors_own = {database, *backup_files(database)}
    files = [
        path
        for path in list_directory(database.parent, Warnings())
        if database.suffix in path.name and path not in cursors_own
        if not (path.name.endswith(SIDECARS) or path.name.startswith("."))
        if _RUINED_MARK not in path.name
    ]
    for folder in database.parents[:3]:
        if layout.is_own or folder.parent.is_relative_to(layout.root):
            files += [
                sibling / database.relative_to(folder)
                for sibling in list_directory(folder.parent, Warnings())
                if folder.name in sibling.name and is_named_as_backup(sibling.name, folder.name)
            ]
    return [file for file in files if os.path.isfile(file) and not os.path.islink(file)]


def in_home(platform: Platform) -> list[str]:
    """Returns glob patterns, relative to a home, for all of one user's Cursor files."""
    parent = APPLICATION_DATA[platform].as_posix()
    in_data_directories = [
        f"{parent}/{name}/{pattern}" for name in APPLICATION_NAMES for pattern in IN_DATA_DIRECTORY
    ]
    return [*in_data_directories, *IN_HOME]


def on_disk(platform: Platform) -> list[str]:
    """Returns glob patterns, relative to the disk's root, for the hooks that all users share."""
    return [f"{MACHINE_DATA[platform]}/{name}" for name in ("hooks.json", "hooks/**")]


def as_regex(patterns: Iterable[str]) -> str:
    """Converts glob patterns to one regex that matches any of them. Only `**` crosses a slash."""
    alternatives = (
        re.escape(pattern).replace(r"\*\*", ".+").replace(r"\*", "[^/]*") for pattern in patterns
    )
    return f"(?:{'|'.join(alternatives)})"
