"""Finds the files that configure the agent inside the data, and names those it had to skip."""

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

_INSTRUCTION_PATTERNS: Patterns = {
    "rules/**/*.mdc": Kind.RULE,
    "rules/**/*.md": Kind.RULE,
    "skills/**/SKILL.md": Kind.SKILL,
    "commands/**/*.md": Kind.COMMAND,
    "agents/**/*.md": Kind.SUBAGENT,
}
_DOT_DIRECTORY: Patterns = {
    "mcp.json": Kind.MCP,
    "hooks.json": Kind.HOOKS,
    "hooks/**/*": Kind.SCRIPT,
    "permissions.json": Kind.PERMISSIONS,
    "sandbox.json": Kind.SANDBOX,
    **_INSTRUCTION_PATTERNS,
}

IN_USER_ROOT: Patterns = {
    **_DOT_DIRECTORY,
    "cli-config.json": Kind.CLI,
    "extensions/extensions.json": Kind.EXTENSIONS,
}
OF_TEAM: Patterns = {"managed/active-team-hooks/hooks.json": Kind.HOOKS}
IN_HOME: Patterns = {
    ".claude/settings.json": Kind.IMPORTED_HOOKS,
    ".claude/hooks/**/*": Kind.SCRIPT,
    **{f"{name}/skills/**/SKILL.md": Kind.SKILL for name in (".agents", ".claude", ".codex")},
}
IN_PROJECT: Patterns = {
    **{f".cursor/{pattern}": kind for pattern, kind in _DOT_DIRECTORY.items()},
    ".cursor/cli.json": Kind.CLI,
    ".cursor/worktrees.json": Kind.SETUP,
    ".cursor/environment.json": Kind.SETUP,
    ".cursorignore": Kind.IGNORE,
    **dict.fromkeys((".cursorrules", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md"), Kind.RULE),
    **IN_HOME,
    ".claude/settings.local.json": Kind.IMPORTED_HOOKS,
}

PLUGINS = "plugins"
ACTIVE_PLUGINS = ("local", "cache")
OFFERED_PLUGINS = "marketplaces"
"""A marketplace holds plugins that may never have been installed, so they are only named."""
PLUGIN_MANIFEST = ".cursor-plugin/plugin.json"
IN_PLUGIN: Patterns = {
    "mcp.json": Kind.MCP,
    ".mcp.json": Kind.MCP,
    "hooks/hooks.json": Kind.HOOKS,
    "hooks/**/*": Kind.SCRIPT,
    **_INSTRUCTION_PATTERNS,
}


def machine_directory(platform: Platform) -> Path:
    """Where an administrator puts hooks for every user of this machine."""
    if platform is Platform.WINDOWS:
        return Path(os.environ.get("PROGRAMDATA") or "C:\\ProgramData", "Cursor")
    return Path("/", MACHINE_DATA[platform])


OF_MACHINE: Patterns = {"hooks.json": Kind.HOOKS, "hooks/**/*": Kind.SCRIPT}


LARGEST_FILE = 2_000_000
MOST_FILES = 2_000
"""Of one kind in one folder."""
_DEEPEST = 8
_NOT_ARCHIVED = "an archive holds chats alone"
_NOT_ENTERED = ("node_modules", ".git", "__pycache__", ".venv")


class FoundFile(NamedTuple):
    path: Path
    kind: ConfigurationKind
    scope: ConfigurationScope
    project: str | None
    name: str
    modified_at: datetime | None


@dataclass
class FoundFiles:
    files: list[FoundFile] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    not_examined: list[Unexamined] = field(default_factory=list)
    is_collected: bool = True


def find_files(layout: Layout, folders: Folders, workspaces: Iterable[Workspace]) -> FoundFiles:
    """The user's, the machine's and each project's. Of a snapshot, those that it captured."""
    if layout.user_directory is None:
        return _nothing("only one database was given")
    if layout.kind is DataKind.ARCHIVE:
        return _nothing(_NOT_ARCHIVED)
    if layout.kind is DataKind.SNAPSHOT:
        return _captured(layout)
    finder = _Finder(layout)
    finder.add_user()
    finder.add_machine()
    finder.add_projects(folders, workspaces)
    return finder.found


def user_files(layout: Layout, *kinds: ConfigurationKind) -> FoundFiles:
    """A quick look for some of the files in the user's own directories."""
    if layout.user_directory is None:
        return _nothing("only one database was given")
    if layout.kind is DataKind.ARCHIVE:
        return _nothing(_NOT_ARCHIVED)
    if layout.kind is DataKind.SNAPSHOT:
        found = _captured(layout)
        files = [
            each
            for each in found.files
            if each.scope is ConfigurationScope.USER and each.kind in kinds
        ]
        return replace(found, files=files)
    finder = _Finder(layout)
    patterns = {pattern: kind for pattern, kind in IN_USER_ROOT.items() if kind in kinds}
    for root in finder.user_roots():
        finder.add(root, patterns)
    return finder.found


def is_inside_data(layout: Layout, path: Path) -> bool:
    """With links resolved. This user's own data is wherever its paths lead."""
    tops = (layout.home, layout.root, layout.disk)
    return layout.is_own or any(is_within(path, top) for top in tops if top)


def _nothing(reason: str) -> FoundFiles:
    return FoundFiles(
        not_examined=[Unexamined(ConfigurationScope.USER, None, None, reason)], is_collected=False
    )


def _captured(layout: Layout) -> FoundFiles:
    manifest = read_manifest(layout.root)
    if (captured := manifest.configuration) is None:
        return _nothing("not collected when the snapshot was taken")
    times = {file.path: file.modified_at for file in manifest.files}
    found = FoundFiles(projects=captured.projects, is_collected=captured.is_collected)
    for gap in captured.not_examined:
        with suppress(ValueError):
            found.not_examined.append(
                Unexamined(ConfigurationScope(gap.scope), gap.project, gap.name, gap.reason)
            )
    for each in captured.files:
        path, time = layout.root / each.path, parse_time(times.get(each.path))
        try:
            kind, scope = ConfigurationKind(each.kind), ConfigurationScope(each.scope)
        except ValueError:
            reason = "a newer cursorkit captured it"
            found.not_examined.append(
                Unexamined(ConfigurationScope.USER, each.project, each.name, reason)
            )
        else:
            found.files.append(FoundFile(path, kind, scope, each.project, each.name, time))
    return found


class _Base(NamedTuple):
    """A directory that patterns are relative to."""

    directory: Path
    scope: ConfigurationScope
    prefix: str
    bounds: tuple[Path, ...]
    """A link is followed only if it ends inside one of these."""
    project: str | None = None

    def name_of(self, path: Path) -> str:
        return posixpath.join(self.prefix, *path.relative_to(self.directory).parts).rstrip("/")


class _Finder:
    def __init__(self, layout: Layout) -> None:
        self.found = FoundFiles()
        self._layout = layout
        self._seen: set[Path] = set()

    def user_roots(self) -> Iterator[_Base]:
        layout, home = self._layout, self._layout.home
        for root in dict.fromkeys([*layout.config_roots, *layout.project_roots]):
            is_in_home = home and root.is_relative_to(home)
            name = Path("~", root.relative_to(home)) if home and is_in_home else root
            bounds = (*([home] if home else []), *([root] if layout.is_own else []))
            base = _Base(root, ConfigurationScope.USER, name.as_posix(), bounds)
            if is_inside_data(layout, root):
                yield base
            else:
                self._pass_over(base, root, "it is a link out of the data")

    def add_user(self) -> None:
        for root in self.user_roots():
            self.add(root, IN_USER_ROOT)
            self.add(root._replace(scope=ConfigurationScope.TEAM), OF_TEAM)
            self._add_plugins(root._replace(scope=ConfigurationScope.PLUGIN))
        if home := self._layout.home:
            self.add(_Base(home, ConfigurationScope.USER, "~", (home,)), IN_HOME)
        else:
            reason = "the home directory is not part of the data"
            self.found.not_examined.append(Unexamined(ConfigurationScope.USER, None, None, reason))

    def add_machine(self) -> None:
        if self._layout.is_own:
            directory = native_path(machine_directory(host.platform()))
            base = _Base(directory, ConfigurationScope.MACHINE, directory.as_posix(), (directory,))
            self.add(base, OF_MACHINE)
        elif (disk := self._layout.disk) and (platform := self._layout.platform):
            name = MACHINE_DATA[platform]
            base = _Base(disk / name, ConfigurationScope.MACHINE, f"/{name}", (disk,))
            if is_within(base.directory, disk):
                self.add(base, OF_MACHINE)
            else:
                self._pass_over(base, base.directory, "it is a link out of the data")
        else:
            reason = "hooks for all users are kept outside the data"
            self.found.not_examined.append(
                Unexamined(ConfigurationScope.MACHINE, None, None, reason)
            )

    def add_projects(self, folders: Folders, workspaces: Iterable[Workspace]) -> None:
        locations = [
            *(place for each in workspaces for place in self._folders_of(each, folders)),
            *_command_line_folders(self._layout, folders),
        ]
        distinct = {each.key(folders.platform): each for each in reversed(locations)}.values()
        for project, location in sorted(
            ((each.display(folders.platform), each) for each in distinct), key=lambda pair: pair[0]
        ):
            folder = folders.inside_data(location)
            if folder and os.path.isdir(folder) and is_inside_data(self._layout, folder):
                self.found.projects.append(project)
                self.add(
                    _Base(folder, ConfigurationScope.PROJECT, "", (folder,), project),
                    IN_PROJECT,
                )
            else:
                self._pass_over_project(project, location)

    def _folders_of(self, workspace: Workspace, folders: Folders) -> list[Location]:
        if (location := workspace.location) is None or not workspace.is_file:
            return [location] if location else []
        file = own_workspace_file(self._layout, location) or folders.inside_data(location)
        with suppress(UnreadableError, BadJsonError):
            if file and is_inside_data(self._layout, file):
                return [
                    _normal(
                        parse_stored(member, folders.platform)
                        or location.parent.join(member.replace("\\", "/"))
                    )
                    for member in member_folders(read_small(file))
                ]
        self._pass_over_project(location.display(folders.platform), location)
        return []

    def _pass_over_project(self, project: str, location: Location) -> None:
        reason = "it is gone or unreadable" if self._layout.is_own else "it is not in the data"
        reason = "it is on another machine" if location.is_remote else reason
        gap = Unexamined(ConfigurationScope.PROJECT, project, None, reason)
        if gap not in self.found.not_examined:
            self.found.not_examined.append(gap)

    def _add_plugins(self, root: _Base) -> None:
        for origin in (*ACTIVE_PLUGINS, OFFERED_PLUGINS):
            first = len(self.found.files)
            pattern = f"{PLUGINS}/{origin}/**/{PLUGIN_MANIFEST}"
            self.add(root, {pattern: ConfigurationKind.PLUGIN})
            for manifest in self.found.files[first:] if origin in ACTIVE_PLUGINS else ():
                directory = manifest.path.parents[1]
                plugin = root._replace(directory=directory, prefix=root.name_of(directory))
                self.add(plugin, IN_PLUGIN)

    def add(self, base: _Base, patterns: Patterns) -> None:
        for pattern, kind in patterns.items():
            matches = self._matches(base, base.directory, pattern.split("/"), ())
            for number, (path, status) in enumerate(matches):
                if number == MOST_FILES:
                    folder = base.directory / pattern.partition("/*")[0]
                    self._pass_over(base, folder, f"only its first {number:,} files were read")
                    break
                if path in self._seen:  # as when the home directory was opened as a project
                    continue
                self._seen.add(path)
                if not stat.S_ISREG(status.st_mode):
                    self._pass_over(base, path, "it is not a regular file")
                elif status.st_size > LARGEST_FILE:
                    self._pass_over(base, path, f"it is larger than {size(LARGEST_FILE)}")
                else:
                    name, time = base.name_of(path), parse_time(status.st_mtime * 1000)
                    file = FoundFile(path, kind, base.scope, base.project, name, time)
                    self.found.files.append(file)

    def _matches(
        self, base: _Base, directory: Path, parts: Sequence[str], above: tuple[Path, ...]
    ) -> Iterator[tuple[Path, os.stat_result]]:
        part, rest = parts[0], parts[1:]
        if part == "**":
            yield from self._matches(base, directory, rest, above)
        for path in self._listing(base, directory) if "*" in part else [directory / part]:
            if part == "**" and (path.name in _NOT_ENTERED or not os.path.isdir(path)):
                continue
            if not fnmatchcase(path.name, part) or not (status := self._status(base, path)):
                continue
            if not stat.S_ISDIR(status.st_mode):
                yield from () if rest else [(path, status)]
            elif part != "**":
                yield from self._matches(base, path, rest, above) if rest else ()
            elif len(above) >= _DEEPEST:
                self._pass_over(base, path, "it lies too deep")
            elif real_path(path) not in (entered := (*above, real_path(directory))):
                yield from self._matches(base, path, parts, entered)

    def _listing(self, base: _Base, directory: Path) -> list[Path]:
        try:
            return list_directory(directory)
        except OSError as error:
            self._pass_over(base, directory, error.strerror or str(error))
            return []

    def _status(self, base: _Base, path: Path) -> os.stat_result | None:
        """None for what is absent, or may not be followed."""
        try:
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) or is_real_directory(path):
                return status
            if any(is_within(path, bound) for bound in base.bounds):
                return os.stat(path)
            place = "project" if base.project else "data"
            self._pass_over(base, path, f"it is a link out of the {place}")
        except (FileNotFoundError, NotADirectoryError, ValueError):
            pass
        except OSError as error:
            self._pass_over(base, path, error.strerror or str(error))
        return None

    def _pass_over(self, base: _Base, path: Path, reason: str) -> None:
        gap = Unexamined(base.scope, base.project, base.name_of(path) or None, reason)
        if gap not in self.found.not_examined:
            self.found.not_examined.append(gap)


def _normal(location: Location) -> Location:
    return replace(location, path=posixpath.normpath(location.path))


def _command_line_folders(layout: Layout, folders: Folders) -> Iterator[Location]:
    """The command-line agent works in folders that have no workspace."""
    quiet = Warnings()  # the catalog names what can't be read
    for folder in cli.CliChats().folders(layout, lambda path: list_directory(path, quiet)):
        for chat in list_directory(folder, quiet):
            stated = as_text(cli.read_meta_file(chat, quiet).get("cwd"))
            if location := parse_native(stated or "", folders.platform):
                yield _normal(location)
                if folder.name != cli.ACP_FOLDER:  # the others in it have the same folder
                    break
