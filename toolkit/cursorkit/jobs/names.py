"""Quick lists of names for shell completion, read without a copy or a catalog."""

from contextlib import closing

from cursorkit.history.families import RECORD
from cursorkit.history.workspaces import read_workspace
from cursorkit.reporting import Warnings
from cursorkit.storage.database import DISK_KV
from cursorkit.storage.folders import guess_platform
from cursorkit.storage.locate import locate
from cursorkit.storage.reader import open_without_wal


def chat_ids(data: str | None, prefix: str) -> list[str]:
    """Opened as immutable, which leaves no trace and misses what is only in the WAL."""
    path = locate(data).global_database
    if path is None:
        return []
    database = open_without_wal(path)
    with closing(database.connection):
        return [key.removeprefix(RECORD) for key in database.keys(DISK_KV, RECORD + prefix)]


def workspace_paths(data: str | None) -> list[str]:
    layout, warnings = locate(data), Warnings()
    found = (
        read_workspace(layout, each, warnings) for each in layout.workspace_directories(warnings)
    )
    locations = [workspace.location for workspace in found if workspace.location]
    platform = guess_platform(layout, locations)
    return sorted({location.display(platform) for location in locations})
