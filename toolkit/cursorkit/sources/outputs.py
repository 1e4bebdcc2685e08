"""Keeps a command's output directory out of Cursor's data, snapshots and archives."""

import os
from pathlib import Path

from cursorkit.errors import CursorkitError
from cursorkit.sources.archive import enclosing_archive
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.locate import default_data_directories
from cursorkit.sources.manifest import enclosing_snapshot
from cursorkit.system.files import is_empty_but_for_litter, real_path


def require_output_directory(layout: Layout, directory: Path) -> None:
    """Raises `CursorkitError` unless a command may write its output to this directory.

    The directory need not exist yet. It must lie outside Cursor's data, snapshots and archives.
    """
    if snapshot := enclosing_snapshot(directory):
        raise CursorkitError(
            f"{directory} is inside the snapshot {snapshot}, which must stay as it was taken. "
            "Name a directory elsewhere."
        )
    if root := enclosing_archive(directory):
        raise CursorkitError(
            f"{directory} is inside the archive {root}. Name a directory elsewhere."
        )
    if cursor_data := _enclosing_cursor_data(layout, directory):
        raise CursorkitError(
            f"{directory} is inside Cursor's data ({cursor_data}), where Cursor may delete it. "
            "Name a directory elsewhere."
        )
    nearest_existing = next(filter(os.path.lexists, (directory, *directory.parents)), None)
    if nearest_existing and not nearest_existing.is_dir():
        raise CursorkitError(
            f"{nearest_existing} is not a directory. Name a directory, or a new path."
        )


def _enclosing_cursor_data(layout: Layout, directory: Path) -> Path | None:
    """Returns the directory of Cursor's data that `directory` is or lies in, if there is one."""
    cursor_directories = [*layout.config_roots, *layout.project_roots, Path.home() / ".cursor"]
    cursor_directories += default_data_directories(os.environ, Path.home())
    if layout.kind is DataKind.PROFILE and layout.user_directory:
        cursor_directories.append(layout.user_directory)
    resolved = {real_path(path) for path in cursor_directories}
    existing = [path for path in cursor_directories if os.path.isdir(path)]
    real_directory = real_path(directory)
    for ancestor in (real_directory, *real_directory.parents):
        # `samefile` also sees through another letter case, which `realpath` leaves on macOS.
        if os.path.isdir(ancestor) and any(os.path.samefile(ancestor, path) for path in existing):
            return ancestor
        if ancestor in resolved or os.path.isdir(ancestor / "User" / "globalStorage"):
            return ancestor
    return None


def require_empty(directory: Path) -> None:
    """Raises `CursorkitError` if a directory holds anything but clutter such as `.DS_Store`."""
    if directory.is_dir() and not is_empty_but_for_litter(directory):
        raise CursorkitError(f"{directory} is not empty. Name a new or empty directory.")
