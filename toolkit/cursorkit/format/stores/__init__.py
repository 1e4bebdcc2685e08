"""Lists the places that keep chats. A new store is a class and a line here."""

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

# Richest first.
STORES: list[Store] = [
    EDITOR := EditorDatabases(),
    CLI := CliChats(),
    SdkAgents(),
    HostSessions(),
    TRANSCRIPTS := Transcripts(),
    AgentStates(),
]


def file_stores() -> list[FileStore]:
    return [each for each in STORES if isinstance(each, FileStore)]


def file_store(form: Format) -> FileStore | None:
    """None for a format of the editor's databases, and for one that is never written."""
    return next((each for each in file_stores() if each.format is form), None)


def chat_of_file(layout: Layout, path: Path) -> str | None:
    """The chat whose file or directory this is, or lies in."""
    return next(filter(None, (each.owner_of(layout, path) for each in file_stores())), None)


_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".vscdb")
_DEEPEST = 6
# These hold programs, the user's own files, or what is known to be no chat.
_PASSED_OVER = (
    *("extensions", "plugins", "worktrees", "node_modules", "agent-cli", "checkpoints"),
    *(
        "ai-tracking",
        "agent-transcripts",
        "uploads",
        "assets",
        "mcps",
        "browser-logs",
        SEARCH_INDEX,
    ),
)


def unknown_databases(layout: Layout, known: Container[Path]) -> Iterator[Path]:
    places = [*layout.project_roots, *layout.config_roots]
    places += [layout.home / ".cursor-agents"] if layout.home else []
    if layout.user_directory:
        storage = list_directory(layout.user_directory / "globalStorage", Warnings())
        places += [p for p in storage if p.name.startswith("anysphere.") or p.suffix in _SUFFIXES]
    pending = [(place, 0) for place in dict.fromkeys(places)]
    while pending:
        path, depth = pending.pop()
        if path.name in _PASSED_OVER or path in known:
            continue
        if path.suffix in _SUFFIXES and os.path.isfile(path):
            yield path
        elif depth < _DEEPEST and (depth == 0 or is_real_directory(path)):
            pending += [(each, depth + 1) for each in list_directory(path, Warnings())]
