"""Finds every user's Cursor data in a mounted disk, a forensic collection or a packed file."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cursorkit.errors import (
    CursorkitError,
    DataNotFoundError,
    UnreadableError,
    UsageError,
    explain_os_error,
)
from cursorkit.reporting import Progress, Topic, Warnings
from cursorkit.sources import archive, hosts, manifest, packed
from cursorkit.sources.layout import DATABASE_NAME, DataKind, Layout
from cursorkit.sources.locate import locate, locate_in_home
from cursorkit.sources.verification import describe_failure, set_problems
from cursorkit.system.files import absolute_path, is_real_directory
from cursorkit.system.scratch import Scratch
from cursorkit.text.wording import count, folded

_MAX_DEPTH = 8
_MAX_DIRECTORIES = 100_000
# A directory that has an entry with one of these names, in any letter case, may hold Cursor's data.
_SIGNS_OF_DATA = {
    *(".cursor", ".config", "library", "appdata"),
    *(archive.MARKER, manifest.MANIFEST, manifest.UNFINISHED),
}
# Other editors use these names too, so they count only near the top or in a `Cursor*` folder.
_SIGNS_NEAR_THE_TOP = {"User", "globalStorage", "workspaceStorage", DATABASE_NAME}
_FOLDERS_WITHOUT_HOMES = {
    *("windows", "program files", "program files (x86)", "programdata", "applications"),
    *("library", "appdata", "usr", "proc", "sys", "dev", "lib", "node_modules", "__macosx"),
}
_CONTAINER_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".vhdx", ".e01")
_KAPE_LONG_NAMES = "LongFileNames"
_ESCAPED_NAMES = {"%2Ecursor", "%2Econfig"}


class _EscapedNamesError(Exception):
    """Signals that a tree has percent-escaped names, and must be copied with them decoded."""


def find_data(
    data: str | os.PathLike[str] | None, scratch: Scratch, warnings: Warnings, progress: Progress
) -> list[Layout]:
    """Returns a layout for each user's Cursor data in whatever `--data` names.

    A packed file, or a tree with percent-escaped names, is first unpacked into `scratch`.
    """
    if not data:
        return [locate(data)]
    path = absolute_path(data)
    try:
        if not packed.is_packed(path):
            return _layouts_in_tree(path, warnings, progress)
    except _EscapedNamesError:
        pass
    except OSError as error:
        raise UnreadableError(explain_os_error(error, path)) from error
    unpack_directory = scratch.new_path("unpacked")
    packed.unpack(path, unpack_directory, warnings, progress)
    try:
        layouts = _layouts_in_tree(unpack_directory, warnings, progress)
    except (DataNotFoundError, _EscapedNamesError):
        raise DataNotFoundError(
            f"{path} holds none of Cursor's databases or transcripts. Pack the home directory, or "
            "Cursor's data directory, whole."
        ) from None
    except CursorkitError as error:
        error.args = (str(error).replace(str(unpack_directory), str(path)),)
        raise
    return [
        replace(layout, unpacked=(path, unpack_directory), is_evidence=True) for layout in layouts
    ]


def _layouts_in_tree(tree: Path, warnings: Warnings, progress: Progress) -> list[Layout]:
    """Returns the layout of the data at a path, or else the layouts of the homes under it."""
    if problems := set_problems(tree):
        warnings.add_unsound(describe_failure(tree, problems))
    try:
        return [locate(tree)]
    except DataNotFoundError:
        if not tree.is_dir():
            raise
        layouts = list(_search_for_homes(tree, warnings, progress))
        if not layouts:
            raise
        return sorted(layouts, key=lambda layout: layout.root)


def _search_for_homes(tree: Path, warnings: Warnings, progress: Progress) -> Iterator[Layout]:
    """Walks a tree breadth first, and yields a layout for each directory with Cursor's data."""
    pending = deque([(tree, 0)])
    visited = 0
    found_homes: set[object] = set()
    while pending and visited < _MAX_DIRECTORIES:
        visited += 1
        directory, depth = pending.popleft()
        progress("Looking for homes", visited, visited + len(pending))
        is_home = depth > 0 and hosts.disk_of(directory, tree.parent) is not None
        try:
            names = set(os.listdir(directory))
            status = directory.stat()
        except OSError as error:
            if hosts.user_of(directory):
                warnings.add_unreadable(directory, explain_os_error(error, directory))
            continue
        if names & _ESCAPED_NAMES:
            raise _EscapedNamesError
        if depth > 0 and manifest.SET_INDEX in names and (problems := set_problems(directory)):
            warnings.add_unsound(describe_failure(directory, problems))
        if _KAPE_LONG_NAMES in names:
            warnings.add(
                f"KAPE moved files with long paths to {directory / _KAPE_LONG_NAMES}, where they "
                "were not examined. Collect into a folder with a shorter path.",
                Topic.NOT_SEARCHED,
            )
        identity = (status.st_dev, status.st_ino or directory)
        if identity in found_homes:  # macOS shows each home under two paths
            continue
        may_hold_data = _has_signs_of_data(directory, names, depth)
        if depth > 0 and may_hold_data:
            layout = _layout_in_directory(directory, tree, is_home, warnings)
            if layout:
                found_homes.add(identity)
                yield layout
                continue
        if depth >= _MAX_DEPTH:
            continue
        # No home is entered, except a bare /home/NAME, which may be a domain with homes in it.
        if is_home and (may_hold_data or not hosts.user_of(directory)):
            continue
        children = [directory / name for name in sorted(names)]
        pending += [(child, depth + 1) for child in children if _may_hold_homes(child)]
        if depth <= 1 and not is_home:
            for child in children:
                if child.name.lower().endswith(_CONTAINER_SUFFIXES):
                    message = f"{child} was not opened. Give it to --data by itself."
                    warnings.add(message, Topic.NOT_SEARCHED)
    if pending:
        warnings.add(
            f"{tree} has too many folders to look at all. Give the one that holds the homes.",
            Topic.NOT_SEARCHED,
        )


def _has_signs_of_data(directory: Path, names: set[str], depth: int) -> bool:
    """Returns True if the names of a directory's entries suggest that it holds Cursor's data."""
    if {name.lower() for name in names} & _SIGNS_OF_DATA:
        return True
    may_be_data_directory = depth <= 1 or directory.name.startswith("Cursor")
    return may_be_data_directory and bool(names & _SIGNS_NEAR_THE_TOP)


def _may_hold_homes(path: Path) -> bool:
    """Returns True if a path is a directory worth searching for homes.

    Symlinks are not, and neither are system or hidden folders, unless they are homes themselves.
    """
    if not is_real_directory(path):
        return False
    name = path.name.lower()
    parent = path.parent.name.lower()
    if (parent, name) == ("var", "lib"):  # services have their homes there
        return True
    is_system_or_hidden = (
        name in _FOLDERS_WITHOUT_HOMES
        or name.startswith(".")
        or (parent == "system" and name != "volumes")
    )
    return not is_system_or_hidden or hosts.user_of(path) is not None


def _layout_in_directory(
    directory: Path, tree: Path, is_home: bool, warnings: Warnings
) -> Layout | None:
    """Returns the layout of the Cursor data in one directory of a tree, with its user and host.

    Returns None if there is no data. Data that can't be read gives None and a warning.
    """
    try:
        try:
            layout = locate(directory)
        except DataNotFoundError:
            if not hosts.user_of(directory):
                raise
            layout = locate_in_home(directory)
    except DataNotFoundError:
        return None
    except UnreadableError as error:
        warnings.add_unreadable(directory, str(error))
        return None
    if layout.kind is not DataKind.PROFILE or layout.is_own:
        return layout
    user_from_path = directory.name if is_home and layout.home == directory else None
    return replace(
        layout,
        user=layout.user or user_from_path,
        host=hosts.host_of(directory, tree),
        tree=tree,
        disk=hosts.disk_of(directory, tree),
        is_evidence=True,
    )


def layouts_of_user(layouts: list[Layout], user: str | None) -> list[Layout]:
    """Returns the layouts that `--user` selects, and raises `UsageError` if there are none.

    `user` is an owner's name, or a folder as the list of owners prints it. None selects them all.
    """

    def accepted_names(layout: Layout) -> tuple[str, str]:
        """Returns the two spellings by which `--user` can select a layout."""
        return folded(layout.owner_name), folded(layout.as_given(str(layout.root)))

    chosen = [
        layout for layout in layouts if user is None or folded(user) in accepted_names(layout)
    ]
    if not chosen:
        raise UsageError(
            f"No Cursor data there is of the user '{user}'. There is:{_list_owners(layouts)}"
        )
    return chosen


def single_layout(layouts: list[Layout]) -> Layout:
    """Returns the one layout in a list, or raises `UsageError` to make the user choose one."""
    if len(layouts) > 1:
        raise UsageError(
            f"That holds {count(len(layouts), 'set')} of Cursor data. Choose one: give --user its "
            f"name, or its folder:{_list_owners(layouts)}"
        )
    return layouts[0]


def _list_owners(layouts: list[Layout]) -> str:
    """Formats each layout's owner and folder as an indented line of an error message."""
    return "".join(
        f"\n  {layout.owner_name}  {layout.as_given(str(layout.root))}" for layout in layouts
    )
