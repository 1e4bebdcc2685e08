"""Reads chat ids and workspace paths quickly, with no copy and no catalog.

A database is opened as immutable, which leaves no trace and misses what is only in the WAL.
"""

from contextlib import closing, suppress

from cursorkit.errors import UnreadableError
from cursorkit.format import indexes, keys
from cursorkit.format.indexes.headers import workspace_of
from cursorkit.format.indexes.workspaces import read_workspace
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Workspace
from cursorkit.reporting import Warnings
from cursorkit.sources.folders import guess_platform
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.reader import open_without_wal


def chat_ids(layout: Layout, prefix: str) -> list[str]:
    """Returns the ids of the chats in the global database that begin with `prefix`."""
    if layout.global_database is None:
        return []
    database = open_without_wal(layout.global_database)
    with closing(database.connection):
        return [keys.parse(key).owner_id for key in database.keys(DISK_KV, keys.RECORD.key(prefix))]


def workspaces(layout: Layout, *, from_headers: bool = True) -> list[Workspace]:
    """Returns the workspaces that have a storage folder, and those that a chat's header names."""
    directories = layout.workspace_directories(Warnings())
    found = [read_workspace(layout, directory, Warnings()) for directory in directories]
    with suppress(UnreadableError):
        if from_headers and layout.global_database:
            database = open_without_wal(layout.global_database)
            with closing(database.connection):
                named = (workspace_of(entry.header) for entry in indexes.global_entries(database))
                found += {workspace.id: workspace for workspace in named if workspace}.values()
    return found


def workspace_paths(layout: Layout) -> list[str]:
    """Returns the sorted paths of the folders that Cursor has a storage folder for."""
    places = [
        workspace.location
        for workspace in workspaces(layout, from_headers=False)
        if workspace.location
    ]
    platform = guess_platform(layout, places)
    return sorted({place.display(platform) for place in places})
