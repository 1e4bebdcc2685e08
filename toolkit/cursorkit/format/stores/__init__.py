"""The places that keep chats. A new store is a class and a line here."""

from pathlib import Path

from cursorkit.format.model import Format
from cursorkit.format.stores.base import FileStore, Store
from cursorkit.format.stores.cli import CliChats
from cursorkit.format.stores.editor import EditorDatabases
from cursorkit.format.stores.host import HostSessions
from cursorkit.format.stores.sdk import SdkAgents
from cursorkit.format.stores.states import AgentStates
from cursorkit.format.stores.transcripts import Transcripts
from cursorkit.sources.layout import Layout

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
