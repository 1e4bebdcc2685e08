"""Finds every user's Cursor in a mounted disk, a collection or a packed file."""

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
from cursorkit.system.files import absolute_path, is_real_directory, is_within
from cursorkit.system.scratch import Scratch
from cursorkit.text.wording import count

_DEEPEST = 8
_MOST_DIRECTORIES = 100_000
_SIGNS_OF_DATA = {
    *(".cursor", ".config", "library", "appdata"),
    *(archive.MARKER, manifest.MANIFEST, manifest.UNFINISHED),
}
_SIGNS_NEAR_THE_TOP = {"User", "globalStorage", "workspaceStorage", DATABASE_NAME}
_NO_HOMES = {
    *("windows", "program files", "program files (x86)", "programdata", "applications"),
    *("library", "appdata", "usr", "proc", "sys", "dev", "lib", "node_modules", "__macosx"),
}
_PACKED = (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".vhdx", ".e01")
_ESCAPED_NAMES = {"%2Ecursor", "%2Econfig"}


class _EscapedNamesError(Exception):
    """The tree has to be copied, with its names spelled out."""


def find_data(
    data: str | os.PathLike[str] | None, scratch: Scratch, warnings: Warnings, progress: Progress
) -> list[Layout]:
    """One for each user. What had to be unpacked lies in `scratch`."""
    if not data:
        return [locate(data)]
    path = absolute_path(data)
    try:
        if not packed.is_packed(path):
            return _in_tree(path, warnings, progress)
    except _EscapedNamesError:
        pass
    except OSError as error:
        raise UnreadableError(explain_os_error(error, path)) from error
    place = scratch.new_path("unpacked")
    packed.unpack(path, place, warnings, progress)
    try:
        found = _in_tree(place, warnings, progress)
    except (DataNotFoundError, _EscapedNamesError):
        raise DataNotFoundError(
            f"{path} holds none of Cursor's databases or transcripts. Pack the home directory, or "
            "Cursor's data directory, whole."
        ) from None
    except CursorkitError as error:
        error.args = (str(error).replace(str(place), str(path)),)
        raise
    return [replace(each, unpacked=(path, place), is_evidence=True) for each in found]


def _in_tree(tree: Path, warnings: Warnings, progress: Progress) -> list[Layout]:
    try:
        return [locate(tree)]
    except DataNotFoundError:
        if found := tree.is_dir() and list(_search(tree, warnings, progress)):
            return sorted(found, key=lambda layout: layout.root)
        raise


def _search(tree: Path, warnings: Warnings, progress: Progress) -> Iterator[Layout]:
    pending, seen, homes = deque([(tree, 0)]), 0, set[object]()
    while pending and (seen := seen + 1) <= _MOST_DIRECTORIES:
        directory, depth = pending.popleft()
        progress("Looking for homes", seen, seen + len(pending))
        is_home = depth > 0 and hosts.disk_of(directory, tree.parent) is not None
        try:
            names, status = set(os.listdir(directory)), directory.stat()
        except OSError as error:
            if hosts.user_of(directory):
                warnings.add_unreadable(directory, explain_os_error(error, directory))
            continue
        if names & _ESCAPED_NAMES:
            raise _EscapedNamesError
        # macOS shows each home twice.
        if (identity := (status.st_dev, status.st_ino or directory)) in homes:
            continue
        is_near = depth <= 1 or directory.name.startswith("Cursor")
        is_likely = {each.lower() for each in names} & _SIGNS_OF_DATA or (
            is_near and names & _SIGNS_NEAR_THE_TOP
        )
        if depth and is_likely and (found := _found_in(directory, tree, is_home, warnings)):
            homes.add(identity)
            yield found
        elif depth < _DEEPEST and not (is_home and (is_likely or not hosts.user_of(directory))):
            inner = (directory / n for n in sorted(names) if _may_hold_homes(directory / n))
            pending += [(each, depth + 1) for each in inner]
            for name in sorted(names) if depth <= 1 and not is_home else ():
                if name.lower().endswith(_PACKED):
                    message = f"{directory / name} was not opened. Give it to --data by itself."
                    warnings.add(message, Topic.NOT_SEARCHED)
    if pending:
        warnings.add(
            f"{tree} has too many folders to look at all. Give the one that holds the homes.",
            Topic.NOT_SEARCHED,
        )


def _may_hold_homes(path: Path) -> bool:
    name, parent = path.name.lower(), path.parent.name.lower()
    is_other = (
        name in _NO_HOMES or name.startswith(".") or (parent == "system" and name != "volumes")
    )
    is_other &= (parent, name) != ("var", "lib")
    return is_real_directory(path) and (not is_other or hosts.user_of(path) is not None)


def _found_in(directory: Path, tree: Path, is_home: bool, warnings: Warnings) -> Layout | None:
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
    if layout.is_own and not is_within(layout.data_directory, tree):
        message = f"Left out {directory}: it links to this machine's own Cursor data."
        warnings.add(message, Topic.NOT_SEARCHED)
        return None
    if layout.kind is not DataKind.PROFILE or layout.is_own:
        return layout
    return replace(
        layout,
        user=layout.user or (directory.name if is_home and layout.home == directory else None),
        host=hosts.host_of(directory, tree),
        tree=tree,
        disk=hosts.disk_of(directory, tree),
        is_evidence=True,
    )


def of_user(found: list[Layout], user: str | None) -> list[Layout]:
    """`user` is a name, or the folder as a listing gives it."""

    def names(layout: Layout) -> tuple[str, str]:
        return layout.owner_name.casefold(), layout.as_given(str(layout.root)).casefold()

    chosen = [each for each in found if user is None or user.casefold() in names(each)]
    if not chosen:
        raise UsageError(
            f"No Cursor data there is of the user '{user}'. There is:{_listing(found)}"
        )
    return chosen


def the_only(found: list[Layout]) -> Layout:
    if len(found) > 1:
        raise UsageError(
            f"That holds {count(len(found), 'set')} of Cursor data. Choose one: give --user its "
            "name, "
            f"or its folder:{_listing(found)}"
        )
    return found[0]


def _listing(found: list[Layout]) -> str:
    return "".join(f"\n  {each.owner_name}  {each.as_given(str(each.root))}" for each in found)
