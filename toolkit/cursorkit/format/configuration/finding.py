"""Finds the files that configure the agent inside the data, and lists those that it had to skip."""

import os
import posixpath
import re
import stat
from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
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
from cursorkit.text.jsontext import (
    BadJsonError,
    as_dict,
    as_list,
    as_text,
    decode_file,
    parse_with_comments,
)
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
_SKILLS_OF_OTHER_AGENTS: Patterns = {
    f"{name}/skills/**/SKILL.md": Kind.SKILL for name in (".agents", ".claude", ".codex")
}
IN_HOME: Patterns = {
    ".claude/settings.json": Kind.IMPORTED_HOOKS,
    ".claude/hooks/**/*": Kind.SCRIPT,
    **_SKILLS_OF_OTHER_AGENTS,
    ".claude/agents/**/*.md": Kind.SUBAGENT,
    ".codex/agents/**/*.md": Kind.SUBAGENT,
    ".codex/agents/**/*.toml": Kind.SUBAGENT,
}
# These apply to the files under the folder of a project that they are in.
IN_SUBFOLDER: Patterns = {
    **{f".cursor/{pattern}": kind for pattern, kind in _INSTRUCTION_PATTERNS.items()},
    **dict.fromkeys((".cursorrules", "AGENTS.md", "CLAUDE.md"), Kind.RULE),
    **_SKILLS_OF_OTHER_AGENTS,
}
_SIGNS_IN_SUBFOLDER = frozenset(pattern.partition("/")[0] for pattern in IN_SUBFOLDER)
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

# The members of a plugin's manifest that may give paths, each with its kind of file, and with the
# names of such files in a folder.
_PLUGIN_PARTS = {
    "hooks": (Kind.HOOKS, ("hooks.json",)),
    "mcpServers": (Kind.MCP, ("mcp.json", ".mcp.json")),
    "rules": (Kind.RULE, ("**/*.mdc", "**/*.md")),
    "skills": (Kind.SKILL, ("**/SKILL.md",)),
    "agents": (Kind.SUBAGENT, ("**/*.md",)),
    "commands": (Kind.COMMAND, ("**/*.md", "**/*.txt")),
}
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")

MAX_FILE_BYTES = 2_000_000
MAX_FILES_PER_PATTERN = 2_000
"""The largest number of files that one pattern may match under one directory."""
_MAX_DEPTH = 8
_SKIPPED_DIRECTORIES = ("node_modules", ".git", "__pycache__", ".venv")
_MAX_SUBFOLDERS = 50_000
"""The largest number of folders that are searched for rules in one project."""
# These hold other people's code or what a build made, and are often most of a project's folders.
_NOT_THE_PROJECTS_OWN = ("node_modules", "site-packages", "__pycache__")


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
    follows_references: bool = True
    """False for an early snapshot, which has only the files in the usual places."""
    home: str | None = None
    """The home directory of the data's owner, as the hooks there would spell it."""


def files_without_search(layout: Layout) -> FoundFiles | None:
    """Returns the files of data that needs no search, as a snapshot's does not, or else None."""
    if layout.user_directory is None:
        return _not_collected("only one database was given")
    if layout.kind is DataKind.ARCHIVE:
        return _not_collected("an archive holds chats alone")
    return _files_in_snapshot(layout) if layout.kind is DataKind.SNAPSHOT else None


def find_user_files(layout: Layout, *kinds: ConfigurationKind) -> FoundFiles:
    """Finds only the given kinds of file, in only the user's own directories, which is quick."""
    if known := files_without_search(layout):
        files = [
            file
            for file in known.files
            if file.scope is ConfigurationScope.USER and file.kind in kinds
        ]
        return replace(known, files=files)
    finder = Finder(layout)
    patterns = {pattern: kind for pattern, kind in IN_USER_ROOT.items() if kind in kinds}
    for root in finder.user_roots():
        finder.add_matches(root, patterns)
    return finder.result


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
    result.follows_references = captured.follows_references
    result.home = captured.home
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


class SearchRoot(NamedTuple):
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


class Finder:
    """Searches directories for configuration files, without following links out of the data."""

    def __init__(self, layout: Layout) -> None:
        self.result = FoundFiles()
        self.roots: list[SearchRoot] = []
        """The directories that have been searched, apart from those that lie in another."""
        self._layout = layout
        self._visited_paths: set[Path] = set()

    def user_roots(self) -> Iterator[SearchRoot]:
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
            root = SearchRoot(
                directory, ConfigurationScope.USER, shown_as.as_posix(), tuple(link_bounds)
            )
            if layout.contains(directory):
                yield root
            else:
                self._note_skipped(root, directory, "it is a link out of the data")

    def add_user_files(self) -> None:
        """Adds the user's, the team's and the plugins' configuration files in the user's home."""
        for root in self.user_roots():
            self.roots.append(root)
            self.add_matches(root, IN_USER_ROOT)
            self.add_matches(root._replace(scope=ConfigurationScope.TEAM), OF_TEAM)
            self._add_plugin_files(root._replace(scope=ConfigurationScope.PLUGIN))
        if home := self._layout.home:
            self.roots.append(SearchRoot(home, ConfigurationScope.USER, "~", (home,)))
            self.add_matches(self.roots[-1], IN_HOME)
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
            root = SearchRoot(directory, scope, directory.as_posix(), (directory,))
            self.roots.append(root)
            self.add_matches(root, OF_MACHINE)
        elif disk and platform:
            path_on_disk = MACHINE_DATA[platform]
            root = SearchRoot(disk / path_on_disk, scope, f"/{path_on_disk}", (disk,))
            if is_within(root.directory, disk):
                self.roots.append(root)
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
            if folder and os.path.isdir(folder) and self._layout.contains(folder):
                self.result.projects.append(project)
                root = SearchRoot(folder, ConfigurationScope.PROJECT, "", (folder,), project)
                self.roots.append(root)
                self.add_matches(root, IN_PROJECT)
            else:
                self._note_skipped_project(project, location)
        projects = {root.directory: root for root in self.roots if root.project}
        for root in projects.values():
            for folder in self._subfolders_with_rules(root, projects):
                subfolder = root._replace(directory=folder, shown_as=root.name_of(folder))
                self.add_matches(subfolder, IN_SUBFOLDER)

    def _subfolders_with_rules(self, root: SearchRoot, projects: Container[Path]) -> Iterator[Path]:
        """Yields the folders under a project that have rules or skills of their own.

        It enters no link, no hidden folder, and no folder that is a project itself.
        """
        pending = deque([root.directory])
        for _ in range(_MAX_SUBFOLDERS):
            if not pending:
                return
            folder = pending.popleft()
            try:
                with os.scandir(folder) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except OSError as error:
                self._note_skipped(root, folder, error.strerror or str(error))
                continue
            has_rules = any(entry.name in _SIGNS_IN_SUBFOLDER for entry in entries)
            if has_rules and folder != root.directory:
                yield folder
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _NOT_THE_PROJECTS_OWN:
                    continue
                if entry.is_dir(follow_symlinks=False) and folder / entry.name not in projects:
                    pending.append(folder / entry.name)
        if pending:
            reason = f"only the project's first {_MAX_SUBFOLDERS:,} folders were searched for rules"
            self._note_skipped(root, pending[0], reason)

    def _workspace_folders(self, workspace: Workspace, folders: Folders) -> list[Location]:
        """Returns a workspace's folder, or the folders that its `.code-workspace` file lists."""
        location = workspace.location
        if location is None:
            return []
        if not workspace.is_file:
            return [location]
        file = own_workspace_file(self._layout, location) or folders.inside_data(location)
        with suppress(UnreadableError, BadJsonError):
            if file and self._layout.contains(file):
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

    def _add_plugin_files(self, root: SearchRoot) -> None:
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
                self._add_declared_parts(plugin_root, manifest.path)
                self.add_matches(plugin_root, IN_PLUGIN)

    def _add_declared_parts(self, root: SearchRoot, manifest: Path) -> None:
        """Adds the files that a plugin's manifest names by a path or a glob, within the plugin."""
        try:
            members = as_dict(parse_with_comments(decode_file(read_small(manifest))))
        except (UnreadableError, BadJsonError):  # reading the manifest reports that
            return
        for name, (kind, in_folder) in _PLUGIN_PARTS.items():
            declared = as_list(members.get(name)) or [members.get(name)]
            for glob in filter(None, map(as_text, declared)):
                for written in _without_alternatives(glob.replace("\\", "/")):
                    path = posixpath.normpath(written).removesuffix("**").rstrip("/") or "."
                    if written.startswith("/") or ":" in path or path.split("/")[0] == "..":
                        reason = f"its {name} lie outside the plugin, in {written}"
                        self._note_skipped(root, manifest, reason)
                        continue
                    patterns = [path, *(f"{path}/{file}" for file in in_folder)]
                    patterns = [posixpath.normpath(pattern) for pattern in patterns]
                    self.add_matches(root, dict.fromkeys(patterns, kind))

    def add_script(self, root: SearchRoot, relative: str) -> list[FoundFile]:
        """Adds the file at a path under `root` as a script, and returns it if it is there."""
        count_before = len(self.result.files)
        self._visited_paths.discard(root.directory / relative)  # it may be known by another name
        if ".." not in relative.split("/"):
            self.add_matches(root, {relative: Kind.SCRIPT})
        return self.result.files[count_before:]

    def add_matches(self, root: SearchRoot, patterns: Patterns) -> None:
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
        root: SearchRoot,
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
        is_pattern = "*" in segment or "?" in segment
        paths = self._list_directory(root, directory) if is_pattern else [directory / segment]
        for path in paths:
            if segment == "**" and (path.name in _SKIPPED_DIRECTORIES or not os.path.isdir(path)):
                continue
            if is_pattern and not fnmatchcase(path.name, segment):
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

    def _list_directory(self, root: SearchRoot, directory: Path) -> list[Path]:
        """Returns a directory's entries. An unreadable directory is recorded as skipped."""
        try:
            return list_directory(directory)
        except OSError as error:
            self._note_skipped(root, directory, error.strerror or str(error))
            return []

    def _stat(self, root: SearchRoot, path: Path) -> os.stat_result | None:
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

    def _note_skipped(self, root: SearchRoot, path: Path, reason: str) -> None:
        """Records, once, that a file or directory was not examined, and the reason."""
        gap = Unexamined(root.scope, root.project, root.name_of(path) or None, reason)
        if gap not in self.result.not_examined:
            self.result.not_examined.append(gap)


def _without_alternatives(glob: str) -> list[str]:
    """Spells out the first choice in a glob, so that `*.{md,mdc}` gives `*.md` and `*.mdc`."""
    choice = _ALTERNATIVES.search(glob)
    if choice is None:
        return [glob]
    return [glob.replace(choice[0], option, 1) for option in choice[1].split(",")]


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
