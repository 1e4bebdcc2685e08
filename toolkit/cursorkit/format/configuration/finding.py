"""Finds the files that configure the agent inside the data, and lists those that it had to skip."""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from cursorkit.errors import UnreadableError
from cursorkit.format.configuration.model import ConfigurationKind, ConfigurationScope, Unexamined
from cursorkit.format.configuration.model import ConfigurationKind as Kind
from cursorkit.format.indexes.workspaces import member_folders, own_workspace_file
from cursorkit.format.messages.times import parse_time
from cursorkit.format.model import Workspace
from cursorkit.format.stores import cli
from cursorkit.paths.location import Location, Platform, parse_native, parse_stored
from cursorkit.reporting import Warnings
from cursorkit.sources.folders import Folders
from cursorkit.sources.layout import MACHINE_DATA, DataKind, Layout
from cursorkit.sources.manifest import read_manifest
from cursorkit.system import host
from cursorkit.system.files import (
    is_real_directory,
    is_within,
    list_directory,
    native_path,
    read_small,
    real_path,
)
from cursorkit.text.jsontext import BadJsonError, as_text
from cursorkit.text.wording import size

Patterns = dict[str, Kind]
"""Maps a glob pattern to the kind of configuration file that it matches."""

_INSTRUCTION_PATTERNS: Patterns = {
    "rules/**/*.mdc": Kind.RULE,
    "rules/**/*.md": Kind.RULE,
    "skills/**/SKILL.md": Kind.SKILL,
    "commands/**/*.md": Kind.COMMAND,
    "agents/**/*.md": Kind.SUBAGENT,
}
# These are found in the `.cursor` directory of both the user and a project.
_IN_DOT_CURSOR: Patterns = {
    "mcp.json": Kind.MCP,
    "hooks.json": Kind.HOOKS,
    "hooks/**/*": Kind.SCRIPT,
    "permissions.json": Kind.PERMISSIONS,
    "sandbox.json": Kind.SANDBOX,
    **_INSTRUCTION_PATTERNS,
}

IN_USER_ROOT: Patterns = {
    **_IN_DOT_CURSOR,
    "cli-config.json": Kind.CLI,
    "extensions/extensions.json": Kind.EXTENSIONS,
}
OF_TEAM: Patterns = {"managed/active-team-hooks/hooks.json": Kind.HOOKS}
OF_MACHINE: Patterns = {"hooks.json": Kind.HOOKS, "hooks/**/*": Kind.SCRIPT}
IN_HOME: Patterns = {
    ".claude/settings.json": Kind.IMPORTED_HOOKS,
    ".claude/hooks/**/*": Kind.SCRIPT,
    **{f"{name}/skills/**/SKILL.md": Kind.SKILL for name in (".agents", ".claude", ".codex")},
}
IN_PROJECT: Patterns = {
    **{f".cursor/{pattern}": kind for pattern, kind in _IN_DOT_CURSOR.items()},
    ".cursor/cli.json": Kind.CLI,
    ".cursor/worktrees.json": Kind.SETUP,
    ".cursor/environment.json": Kind.SETUP,
    ".cursorignore": Kind.IGNORE,
    **dict.fromkeys((".cursorrules", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md"), Kind.RULE),
    **IN_HOME,
    ".claude/settings.local.json": Kind.IMPORTED_HOOKS,
}

PLUGINS = "plugins"
INSTALLED_PLUGIN_FOLDERS = ("local", "cache")
MARKETPLACE_FOLDER = "marketplaces"
"""A marketplace holds plugins that may never have been installed, so only manifests are read."""
PLUGIN_MANIFEST = ".cursor-plugin/plugin.json"
IN_PLUGIN: Patterns = {
    "mcp.json": Kind.MCP,
    ".mcp.json": Kind.MCP,
    "hooks/hooks.json": Kind.HOOKS,
    "hooks/**/*": Kind.SCRIPT,
    **_INSTRUCTION_PATTERNS,
}

MAX_FILE_BYTES = 2_000_000
MAX_FILES_PER_PATTERN = 2_000
"""The largest number of files that one pattern may match under one directory."""
_MAX_DEPTH = 8
_SKIPPED_DIRECTORIES = ("node_modules", ".git", "__pycache__", ".venv")
_NOT_ARCHIVED = "an archive holds chats alone"


def machine_directory(platform: Platform) -> Path:
    """Returns the directory where an administrator puts hooks for every user of this machine."""
    if platform is Platform.WINDOWS:
        return Path(os.environ.get("PROGRAMDATA") or "C:\\ProgramData", "Cursor")
    return Path("/", MACHINE_DATA[platform])


class FoundFile(NamedTuple):
    """Describes a configuration file that was found and has not been read yet."""

    path: Path
    kind: ConfigurationKind
    scope: ConfigurationScope
    project: str | None
    name: str
    """The name to show, like `~/.cursor/mcp.json` or relative to the project."""
    modified_at: datetime | None


@dataclass
class FoundFiles:
    """Holds the result of a search for configuration files, including what had to be skipped."""

    files: list[FoundFile] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    """The projects whose folders were searched."""
    not_examined: list[Unexamined] = field(default_factory=list)
    is_collected: bool = True
    """False if the data does not include configuration files at all."""


def find_files(layout: Layout, folders: Folders, workspaces: Iterable[Workspace]) -> FoundFiles:
    """Finds the configuration files of the user, the machine and each project.

    For a snapshot, returns the files that the snapshot captured.
    """
    if layout.user_directory is None:
        return _not_collected("only one database was given")
    if layout.kind is DataKind.ARCHIVE:
        return _not_collected(_NOT_ARCHIVED)
    if layout.kind is DataKind.SNAPSHOT:
        return _files_in_snapshot(layout)
    finder = _Finder(layout)
    finder.add_user_files()
    finder.add_machine_files()
    finder.add_project_files(folders, workspaces)
    return finder.result


def find_user_files(layout: Layout, *kinds: ConfigurationKind) -> FoundFiles:
    """Finds only the given kinds of file, in only the user's own directories, which is quick."""
    if layout.user_directory is None:
        return _not_collected("only one database was given")
    if layout.kind is DataKind.ARCHIVE:
        return _not_collected(_NOT_ARCHIVED)
    if layout.kind is DataKind.SNAPSHOT:
        captured = _files_in_snapshot(layout)
        files = [
            file
            for file in captured.files
            if file.scope is ConfigurationScope.USER and file.kind in kinds
        ]
        return replace(captured, files=files)
    finder = _Finder(layout)
    patterns = {pattern: kind for pattern, kind in IN_USER_ROOT.items() if kind in kinds}
    for root in finder.user_roots():
        finder.add_matches(root, patterns)
    return finder.result


def is_inside_data(layout: Layout, path: Path) -> bool:
    """Returns True if a path, with its links resolved, lies inside the data that is examined.

    If the data is the current user's own, every path counts as inside, wherever it leads.
    """
    top_directories = (layout.home, layout.root, layout.disk)
    return layout.is_own or any(is_within(path, top) for top in top_directories if top)


def _not_collected(reason: str) -> FoundFiles:
    """Returns the empty result for data that includes no configuration files, with the reason."""
    gap = Unexamined(ConfigurationScope.USER, None, None, reason)
    return FoundFiles(not_examined=[gap], is_collected=False)


def _files_in_snapshot(layout: Layout) -> FoundFiles:
    """Returns the configuration files that a snapshot's manifest lists as captured or skipped."""
    manifest = read_manifest(layout.root)
    captured = manifest.configuration
    if captured is None:
        return _not_collected("not collected when the snapshot was taken")
    times = {file.path: file.modified_at for file in manifest.files}
    result = FoundFiles(projects=captured.projects, is_collected=captured.is_collected)
    for gap in captured.not_examined:
        with suppress(ValueError):  # this version does not know the scope
            scope = ConfigurationScope(gap.scope)
            result.not_examined.append(Unexamined(scope, gap.project, gap.name, gap.reason))
    for file in captured.files:
        path = layout.root / file.path
        modified_at = parse_time(times.get(file.path))
        try:
            kind = ConfigurationKind(file.kind)
            scope = ConfigurationScope(file.scope)
        except ValueError:
            reason = "a newer cursorkit captured it"
            result.not_examined.append(
                Unexamined(ConfigurationScope.USER, file.project, file.name, reason)
            )
        else:
            result.files.append(FoundFile(path, kind, scope, file.project, file.name, modified_at))
    return result


class _SearchRoot(NamedTuple):
    """Describes a directory that glob patterns are relative to."""

    directory: Path
    scope: ConfigurationScope
    shown_as: str
    """What stands for `directory` in the names that are shown, such as `~/.cursor`."""
    link_bounds: tuple[Path, ...]
    """A link is followed only if it leads into one of these directories."""
    project: str | None = None

    def name_of(self, path: Path) -> str:
        """Returns the name to show for a path under this directory."""
        relative_parts = path.relative_to(self.directory).parts
        return posixpath.join(self.shown_as, *relative_parts).rstrip("/")


class _Finder:
    """Searches directories for configuration files, without following links out of the data."""

    def __init__(self, layout: Layout) -> None:
        self.result = FoundFiles()
        self._layout = layout
        self._visited_paths: set[Path] = set()

    def user_roots(self) -> Iterator[_SearchRoot]:
        """Yields the user's directories like `~/.cursor`, but skips links out of the data."""
        layout = self._layout
        home = layout.home
        for directory in dict.fromkeys([*layout.config_roots, *layout.project_roots]):
            shown_as = directory
            link_bounds = []
            if home:
                link_bounds.append(home)
                if directory.is_relative_to(home):
                    shown_as = Path("~", directory.relative_to(home))
            if layout.is_own:
                link_bounds.append(directory)
            root = _SearchRoot(
                directory, ConfigurationScope.USER, shown_as.as_posix(), tuple(link_bounds)
            )
            if is_inside_data(layout, directory):
                yield root
            else:
                self._note_skipped(root, directory, "it is a link out of the data")

    def add_user_files(self) -> None:
        """Adds the user's, the team's and the plugins' configuration files in the user's home."""
        for root in self.user_roots():
            self.add_matches(root, IN_USER_ROOT)
            self.add_matches(root._replace(scope=ConfigurationScope.TEAM), OF_TEAM)
            self._add_plugin_files(root._replace(scope=ConfigurationScope.PLUGIN))
        if home := self._layout.home:
            self.add_matches(_SearchRoot(home, ConfigurationScope.USER, "~", (home,)), IN_HOME)
        else:
            reason = "the home directory is not part of the data"
            self.result.not_examined.append(Unexamined(ConfigurationScope.USER, None, None, reason))

    def add_machine_files(self) -> None:
        """Adds the hooks for all users of the machine, if the data includes their directory."""
        scope = ConfigurationScope.MACHINE
        disk = self._layout.disk
        platform = self._layout.platform
        if self._layout.is_own:
            directory = native_path(machine_directory(host.platform()))
            root = _SearchRoot(directory, scope, directory.as_posix(), (directory,))
            self.add_matches(root, OF_MACHINE)
        elif disk and platform:
            path_on_disk = MACHINE_DATA[platform]
            root = _SearchRoot(disk / path_on_disk, scope, f"/{path_on_disk}", (disk,))
            if is_within(root.directory, disk):
                self.add_matches(root, OF_MACHINE)
            else:
                self._note_skipped(root, root.directory, "it is a link out of the data")
        else:
            reason = "hooks for all users are kept outside the data"
            self.result.not_examined.append(Unexamined(scope, None, None, reason))

    def add_project_files(self, folders: Folders, workspaces: Iterable[Workspace]) -> None:
        """Adds the configuration files in each folder of a workspace or a command-line chat."""
        locations = []
        for workspace in workspaces:
            locations += self._workspace_folders(workspace, folders)
        locations += _command_line_folders(self._layout, folders)
        # The order is reversed so that the first spelling of a folder is the one that is kept.
        distinct = {location.key(folders.platform): location for location in reversed(locations)}
        for location in sorted(
            distinct.values(), key=lambda location: location.display(folders.platform)
        ):
            project = location.display(folders.platform)
            folder = folders.inside_data(location)
            if folder and os.path.isdir(folder) and is_inside_data(self._layout, folder):
                self.result.projects.append(project)
                root = _SearchRoot(folder, ConfigurationScope.PROJECT, "", (folder,), project)
                self.add_matches(root, IN_PROJECT)
            else:
                self._note_skipped_project(project, location)

    def _workspace_folders(self, workspace: Workspace, folders: Folders) -> list[Location]:
        """Returns a workspace's folder, or the folders that its `.code-workspace` file lists."""
        location = workspace.location
        if location is None:
            return []
        if not workspace.is_file:
            return [location]
        file = own_workspace_file(self._layout, location) or folders.inside_data(location)
        with suppress(UnreadableError, BadJsonError):
            if file and is_inside_data(self._layout, file):
                members = []
                for stored_path in member_folders(read_small(file)):
                    member = parse_stored(stored_path, folders.platform)
                    if member is None:  # the path is relative to the workspace file
                        member = location.parent.join(stored_path.replace("\\", "/"))
                    members.append(_normalised(member))
                return members
        self._note_skipped_project(location.display(folders.platform), location)
        return []

    def _note_skipped_project(self, project: str, location: Location) -> None:
        """Records, once, that a project could not be searched, and the likely reason."""
        if location.is_remote:
            reason = "it is on another machine"
        elif self._layout.is_own:
            reason = "it is gone or unreadable"
        else:
            reason = "it is not in the data"
        gap = Unexamined(ConfigurationScope.PROJECT, project, None, reason)
        if gap not in self.result.not_examined:
            self.result.not_examined.append(gap)

    def _add_plugin_files(self, root: _SearchRoot) -> None:
        """Adds every plugin's manifest, and the configuration files of the installed plugins."""
        for origin in (*INSTALLED_PLUGIN_FOLDERS, MARKETPLACE_FOLDER):
            count_before = len(self.result.files)
            pattern = f"{PLUGINS}/{origin}/**/{PLUGIN_MANIFEST}"
            self.add_matches(root, {pattern: ConfigurationKind.PLUGIN})
            if origin not in INSTALLED_PLUGIN_FOLDERS:
                continue
            manifests = self.result.files[count_before:]
            for manifest in manifests:
                directory = manifest.path.parents[1]
                plugin_root = root._replace(directory=directory, shown_as=root.name_of(directory))
                self.add_matches(plugin_root, IN_PLUGIN)

    def add_matches(self, root: _SearchRoot, patterns: Patterns) -> None:
        """Adds the regular files under `root` that match the patterns, within the size limits."""
        for pattern, kind in patterns.items():
            matches = self._glob(root, root.directory, pattern.split("/"), ())
            for count, (path, status) in enumerate(matches):
                if count == MAX_FILES_PER_PATTERN:
                    folder = root.directory / pattern.partition("/*")[0]
                    self._note_skipped(root, folder, f"only its first {count:,} files were read")
                    break
                if path in self._visited_paths:  # as when the home directory is also a project
                    continue
                self._visited_paths.add(path)
                if not stat.S_ISREG(status.st_mode):
                    self._note_skipped(root, path, "it is not a regular file")
                elif status.st_size > MAX_FILE_BYTES:
                    self._note_skipped(root, path, f"it is larger than {size(MAX_FILE_BYTES)}")
                else:
                    name = root.name_of(path)
                    modified_at = parse_time(status.st_mtime * 1000)
                    file = FoundFile(path, kind, root.scope, root.project, name, modified_at)
                    self.result.files.append(file)

    def _glob(
        self,
        root: _SearchRoot,
        directory: Path,
        segments: Sequence[str],
        ancestors: tuple[Path, ...],
    ) -> Iterator[tuple[Path, os.stat_result]]:
        """Yields the path and status of each file under a directory that matches a glob pattern.

        `segments` is the pattern, split at its slashes. `ancestors` holds the real paths of the
        directories that `**` has descended through, so that a loop of links is not followed.
        """
        segment, remaining = segments[0], segments[1:]
        if segment == "**":
            yield from self._glob(root, directory, remaining, ancestors)
        paths = self._list_directory(root, directory) if "*" in segment else [directory / segment]
        for path in paths:
            if segment == "**" and (path.name in _SKIPPED_DIRECTORIES or not os.path.isdir(path)):
                continue
            if not fnmatchcase(path.name, segment):
                continue
            status = self._stat(root, path)
            if status is None:
                continue
            if not stat.S_ISDIR(status.st_mode):
                if not remaining:
                    yield path, status
            elif segment != "**":
                if remaining:
                    yield from self._glob(root, path, remaining, ancestors)
            elif len(ancestors) >= _MAX_DEPTH:
                self._note_skipped(root, path, "it lies too deep")
            else:
                entered = (*ancestors, real_path(directory))
                if real_path(path) not in entered:
                    yield from self._glob(root, path, segments, entered)

    def _list_directory(self, root: _SearchRoot, directory: Path) -> list[Path]:
        """Returns a directory's entries. An unreadable directory is recorded as skipped."""
        try:
            return list_directory(directory)
        except OSError as error:
            self._note_skipped(root, directory, error.strerror or str(error))
            return []

    def _stat(self, root: _SearchRoot, path: Path) -> os.stat_result | None:
        """Returns a path's status, or None if it is absent, unreadable or a link out of bounds."""
        try:
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) or is_real_directory(path):
                return status
            if any(is_within(path, bound) for bound in root.link_bounds):
                return os.stat(path)
            boundary = "project" if root.project else "data"
            self._note_skipped(root, path, f"it is a link out of the {boundary}")
        except (FileNotFoundError, NotADirectoryError, ValueError):
            pass
        except OSError as error:
            self._note_skipped(root, path, error.strerror or str(error))
        return None

    def _note_skipped(self, root: _SearchRoot, path: Path, reason: str) -> None:
        """Records, once, that a file or directory was not examined, and the reason."""
        gap = Unexamined(root.scope, root.project, root.name_of(path) or None, reason)
        if gap not in self.result.not_examined:
            self.result.not_examined.append(gap)


def _normalised(location: Location) -> Location:
    """Returns a location with the `.` and `..` segments and extra slashes of its path removed."""
    return replace(location, path=posixpath.normpath(location.path))


def _command_line_folders(layout: Layout, folders: Folders) -> Iterator[Location]:
    """Yields the working directories of command-line chats, which may have no workspace."""
    ignored_warnings = Warnings()  # the catalog already reports what can't be read
    chat_folders = cli.CliChats().folders(
        layout, lambda path: list_directory(path, ignored_warnings)
    )
    for folder in chat_folders:
        for chat_directory in list_directory(folder, ignored_warnings):
            cwd = as_text(cli.read_meta_file(chat_directory, ignored_warnings).get("cwd"))
            if location := parse_native(cwd or "", folders.platform):
                yield _normalised(location)
                if folder.name != cli.ACP_FOLDER:
                    break  # the folder's other chats have the same working directory
