"""Lists the stores, which are the places where Cursor keeps chats.

To support a new store, write a `Store` subclass and add it to `STORES`.
"""

import os
from collections.abc import Container, Iterator
from pathlib import Path

from cursorkit.format.messages.texts import SEARCH_INDEX
from cursorkit.format.model import Format
from cursorkit.format.stores.base import FileStore, Store
from cursorkit.format.stores.cli import CliChats
from cursorkit.format.stores.editor import EditorDatabases
from cursorkit.format.stores.host import HostSessions
from cursorkit.format.stores.sdk import SdkAgents
from cursorkit.format.stores.states import AgentStates
from cursorkit.format.stores.transcripts import Transcripts
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.system.files import is_real_directory, list_directory

EDITOR = EditorDatabases()
CLI = CliChats()
TRANSCRIPTS = Transcripts()
# The stores that keep the most detail about a chat come first.
STORES: list[Store] = [EDITOR, CLI, SdkAgents(), HostSessions(), TRANSCRIPTS, AgentStates()]

_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".vscdb")
_MAX_SEARCH_DEPTH = 6
# The search for unknown databases skips these names. They hold programs, the user's own files,
# or data that is known not to be a chat.
_SKIPPED_NAMES = (
    "extensions",
    "plugins",
    "worktrees",
    "node_modules",
    "agent-cli",
    "checkpoints",
    "ai-tracking",
    "agent-transcripts",
    "uploads",
    "assets",
    "mcps",
    "browser-logs",
    SEARCH_INDEX,
)


def file_stores() -> list[FileStore]:
    """Returns the stores that keep each chat in a file or directory of its own."""
    return [store for store in STORES if isinstance(store, FileStore)]


def file_store(form: Format) -> FileStore | None:
    """Returns the file store that keeps chats in the given format.

    Returns None for the formats of the editor's databases, and for those that cursorkit never
    writes.
    """
    return next((store for store in file_stores() if store.format is form), None)


def chat_of_file(layout: Layout, path: Path) -> str | None:
    """Returns the id of the chat whose file or directory is `path`, or contains `path`."""
    for store in file_stores():
        if chat_id := store.owner_of(layout, path):
            return chat_id
    return None


def unknown_databases(layout: Layout, known: Container[Path]) -> Iterator[Path]:
    """Yields the files in Cursor's directories that are named like databases and not `known`."""
    roots = [*layout.project_roots, *layout.config_roots]
    if layout.home:
        roots.append(layout.home / ".cursor-agents")
    if layout.user_directory:
        for entry in list_directory(layout.user_directory / "globalStorage", Warnings()):
            if entry.name.startswith("anysphere.") or entry.suffix in _DATABASE_SUFFIXES:
                roots.append(entry)
    pending = [(root, 0) for root in dict.fromkeys(roots)]
    while pending:
        path, depth = pending.pop()
        if path.name in _SKIPPED_NAMES or path in known:
            continue
        if path.suffix in _DATABASE_SUFFIXES and os.path.isfile(path):
            yield path
        elif depth < _MAX_SEARCH_DEPTH and (depth == 0 or is_real_directory(path)):
            pending += [(child, depth + 1) for child in list_directory(path, Warnings())]
