"""Works out which file a tool call meant, and whether it lies in the chat's workspace."""

import posixpath
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.format.model import Conversation
from cursorkit.paths.location import Location, parse_native, parse_uri
from cursorkit.paths.platform import Platform


class Resolved(NamedTuple):
    path: str
    outside: bool | None
    """None if the chat has no folder, or a workspace file that may name other folders."""


class PathResolver:
    """Makes paths absolute by their text alone: symbolic links are not followed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._home = catalog.folders.home
        self._resolve = lru_cache(maxsize=8192)(self._work_out)

    def resolve(self, chat: Conversation, path: str) -> Resolved:
        workspace = self._catalog.workspaces.get(chat.workspace_id or "")
        return self._resolve(chat.location, bool(workspace and workspace.is_file), path)

    def directory(self, chat: Conversation, stated: str | None) -> str | None:
        """Where a command ran: where the call says, else where the agent's shell starts."""
        path = self.resolve(chat, stated or ".").path
        return path if stated or path != "." else None

    def _work_out(self, root: Location | None, is_file: bool, path: str) -> Resolved:
        platform = self._catalog.platform
        root = root.parent if root and is_file else root
        is_remote = root is not None and root.is_remote
        if root and is_remote:  # the agent's paths are those of the other machine
            platform = Platform.WINDOWS if root.has_drive else Platform.LINUX
        location = parse_uri(path) or parse_native(path, platform)
        if location and root and is_remote and not location.is_remote:
            location = replace(root, path=location.path)
        if location is None:
            relative = path.replace("\\", "/") if platform is Platform.WINDOWS else path
            base = None if is_file else root
            if relative.partition("/")[0] == "~":
                base, relative = None if is_remote else self._home, relative[1:]
            if base is None:
                return Resolved(path, None)
            location = base.join(relative)
        location = replace(location, path=posixpath.normpath("/" + location.path.lstrip("/")))
        shown = location.display(platform)
        if root is None:
            return Resolved(shown, None)
        is_inside = root.contains(location, platform)
        return Resolved(shown, None if is_file and not is_inside else not is_inside)
