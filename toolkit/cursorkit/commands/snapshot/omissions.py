"""Names what is there and is left out of a snapshot on purpose."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cursorkit.commands.snapshot.selection import Item
from cursorkit.format.stored_credentials import token_files
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sources.manifest import NotCollected
from cursorkit.system import access

_TOKENS = "it holds nothing but tokens"
_IN_ROOT = {
    "extensions": "only the list of extensions is captured",
    "plugins": "only the manifests and the configuration of plugins are captured",
    "worktrees": "these are copies of projects",
}
_IN_USER = {"globalStorage/mcp-oauth-attempts": _TOKENS}


def not_collected(layout: Layout, taken: list[Item]) -> list[NotCollected]:
    found = []
    for name, path, _ in token_files(layout, Warnings()):
        mode = rights = None
        with suppress(OSError):
            if access.HAS_MODES:
                status = path.stat()
                mode, rights = access.mode_text(status), access.access_of(path, status)
        found.append(NotCollected(str(path), _TOKENS, name, mode, rights))
    for path, reason in _folders(layout):
        if os.path.isdir(path) and not any(item.source.is_relative_to(path) for item in taken):
            found.append(NotCollected(str(path), reason))
    return found


def _folders(layout: Layout) -> Iterator[tuple[Path, str]]:
    for root in dict.fromkeys([*layout.config_roots, *layout.project_roots]):
        yield from ((root / name, reason) for name, reason in _IN_ROOT.items())
    if user := layout.user_directory:
        yield from ((user / name, reason) for name, reason in _IN_USER.items())
