"""Lists all the agent's configuration files: those in the usual places, and the hooks' scripts."""

import posixpath
from collections.abc import Iterable
from functools import partial

from cursorkit.errors import UnreadableError
from cursorkit.format.configuration import files
from cursorkit.format.configuration.finding import (
    Finder,
    FoundFiles,
    SearchRoot,
    files_without_search,
)
from cursorkit.format.configuration.model import ConfigurationKind as Kind
from cursorkit.format.configuration.model import (
    ConfigurationScope,
    Hook,
    McpServer,
    StoredConfiguration,
    Unexamined,
)
from cursorkit.format.configuration.scripts import ScriptName, scripts_of
from cursorkit.format.model import Workspace
from cursorkit.paths.location import parse_native
from cursorkit.sources.folders import Folders
from cursorkit.sources.layout import Layout
from cursorkit.system.files import read_small
from cursorkit.text.jsontext import decode_file

_KINDS_WITH_HOOKS = (Kind.HOOKS, Kind.IMPORTED_HOOKS, Kind.SETUP, Kind.PLUGIN, Kind.MCP)


def find_files(layout: Layout, folders: Folders, workspaces: Iterable[Workspace]) -> FoundFiles:
    """Finds the configuration files of the user, the machine and each project.

    For a snapshot, returns the files that the snapshot captured.
    """
    if known := files_without_search(layout):
        return known
    finder = Finder(layout)
    finder.result.home = folders.home.display(folders.platform) if folders.home else None
    finder.add_user_files()
    finder.add_machine_files()
    finder.add_project_files(folders, workspaces)
    _ScriptFinder(layout, folders, finder).add_scripts()
    return finder.result


class _ScriptFinder:
    """Adds the scripts that hooks run to the files that were found, wherever in the data."""

    def __init__(self, layout: Layout, folders: Folders, finder: Finder) -> None:
        self._layout = layout
        self._folders = folders
        self._finder = finder
        self._files = {ScriptName(file.project, file.name): file for file in finder.result.files}

    def add_scripts(self) -> None:
        """Adds each hook's scripts. One that someone else's data lacks counts as not examined."""
        gaps = self._finder.result.not_examined
        for hook in self._hooks():
            scripts = scripts_of(hook, self._finder.result.home, partial(self._read, hook.scope))
            for project, name in () if self._layout.is_own else scripts.missing:
                if all((gap.project, gap.file) != (project, name) for gap in gaps):
                    reason = "Cursor would run it, and it is not in the data"
                    gaps.append(Unexamined(hook.scope, project, name, reason))

    def _hooks(self) -> list[Hook | McpServer]:
        """Returns the hooks, set-up commands and servers in the files that have been found."""
        stored = StoredConfiguration()
        for file in self._finder.result.files:
            if file.kind in _KINDS_WITH_HOOKS:
                files.read_file(file, stored)  # the reader of the result reports any problem
        return stored.configuration.runners

    def _read(self, scope: ConfigurationScope, script: ScriptName) -> str | None:
        """Adds a script to the result if it is in the data, and returns its text."""
        if script not in self._files and (root := self._root_of(script)):
            relative = script.name.removeprefix(root.shown_as).lstrip("/")
            found = self._finder.add_script(root._replace(scope=scope), relative)
            self._files.update((script, file) for file in found)
        if script not in self._files:
            return None
        try:
            return decode_file(read_small(self._files[script].path))
        except UnreadableError:
            return ""

    def _root_of(self, script: ScriptName) -> SearchRoot | None:
        """Returns the directory of the data that a script's name starts from, if there is one."""
        roots = [root for root in self._finder.roots if root.project == script.project]
        for root in sorted(roots, key=lambda root: -len(root.shown_as)):
            if script.project or script.name.startswith(f"{root.shown_as}/"):
                return root
        parent = posixpath.dirname(script.name)
        location = None if script.project else parse_native(parent, self._folders.platform)
        directory = self._folders.inside_data(location) if location else None
        if directory and self._layout.contains(directory):
            return SearchRoot(directory, ConfigurationScope.USER, parent, (directory,))
        return None
