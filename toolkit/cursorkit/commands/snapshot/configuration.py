"""Gives each of the agent's configuration files its place in a snapshot."""

from collections.abc import Container, Iterable
from pathlib import PurePosixPath

from cursorkit.commands.snapshot.selection import Item
from cursorkit.format.configuration.finding import FoundFile, find_files
from cursorkit.format.model import Workspace
from cursorkit.sources.folders import Folders
from cursorkit.sources.layout import Layout
from cursorkit.sources.manifest import (
    CONFIGURATION,
    CapturedConfiguration,
    CapturedConfigurationFile,
    ConfigurationGap,
)


class ConfigurationCapture:
    def __init__(self, layout: Layout, folders: Folders, workspaces: Iterable[Workspace]) -> None:
        self._found = find_files(layout, folders, workspaces)
        self._folders: dict[object, str] = {}
        self.items = [
            Item(file.path, self._place(file), is_database=False, may_hold_chats=False)
            for file in self._found.files
        ]

    def _place(self, file: FoundFile) -> str:
        """`home`, `project-<n>` or `other-<n>`, and below that the file's own path."""
        if file.name.startswith("~/") and not file.project:
            return f"{CONFIGURATION}/home/{file.name[2:]}"
        word = "project" if file.project else "other"
        name = file.name if file.project else PurePosixPath(file.name).name
        folder = self._folders.setdefault(
            file.project or file.path.parent, f"{word}-{len(self._folders) + 1}"
        )
        return f"{CONFIGURATION}/{folder}/{name}"

    def described(self, copied: Container[str]) -> CapturedConfiguration:
        found, files = self._found, []
        gaps = [ConfigurationGap(g.scope, g.project, g.file, g.reason) for g in found.not_examined]
        for file, item in zip(found.files, self.items, strict=True):
            where = file.scope, file.project, file.name
            if item.path in copied:
                files.append(CapturedConfigurationFile(item.path, file.kind, *where))
            else:
                gaps.append(ConfigurationGap(*where, "it could not be copied"))
        return CapturedConfiguration(found.is_collected, files, found.projects, gaps)
