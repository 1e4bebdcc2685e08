"""Where a command may put what it makes: anywhere but in Cursor's data or a snapshot."""

import os
from pathlib import Path

from cursorkit.errors import CursorkitError
from cursorkit.sources.archive import enclosing_archive
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.locate import default_data_directories
from cursorkit.sources.manifest import enclosing_snapshot
from cursorkit.system.files import is_empty_but_for_litter, real_path


def require_output_directory(layout: Layout, directory: Path) -> None:
    if snapshot := enclosing_snapshot(directory):
        raise CursorkitError(
            f"{directory} is inside the snapshot {snapshot}, which must stay as it was taken. "
            "Name a directory elsewhere."
        )
    if root := enclosing_archive(directory):
        raise CursorkitError(
            f"{directory} is inside the archive {root}. Name a directory elsewhere."
        )
    if inside := _enclosing_data(layout, directory):
        raise CursorkitError(
            f"{directory} is inside Cursor's data ({inside}), where Cursor may delete it. "
            "Name a directory elsewhere."
        )
    nearest = next(filter(os.path.lexists, (directory, *directory.parents)), None)
    if nearest and not nearest.is_dir():
        raise CursorkitError(f"{nearest} is not a directory. Name a directory, or a new path.")


def _enclosing_data(layout: Layout, directory: Path) -> Path | None:
    known = [*layout.config_roots, *layout.project_roots, Path.home() / ".cursor"]
    known += default_data_directories(os.environ, Path.home())
    if layout.kind is DataKind.PROFILE and layout.user_directory:
        known.append(layout.user_directory)
    spelled = {real_path(path) for path in known}
    present = [path for path in known if os.path.isdir(path)]
    real = real_path(directory)
    for place in (real, *real.parents):
        # `samefile` also sees through another letter case, which `realpath` leaves on macOS.
        is_known = os.path.isdir(place) and any(os.path.samefile(place, path) for path in present)
        if is_known or place in spelled or os.path.isdir(place / "User" / "globalStorage"):
            return place
    return None


def require_empty(directory: Path) -> None:
    if directory.is_dir() and not is_empty_but_for_litter(directory):
        raise CursorkitError(f"{directory} is not empty. Name a new or empty directory.")
