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
from cursorkit.reporting import Progress, Warnings
from cursorkit.sources import archive, hosts, manifest, packed
from cursorkit.sources.layout import DATABASE_NAME, DataKind, Layout
from cursorkit.sources.locate import locate
from cursorkit.system.files import is_real_directory, is_within
from cursorkit.system.native import absolute_path
from cursorkit.system.scratch import Scratch
from cursorkit.text.wording import count

_DEEPEST = 8
_MOST_DIRECTORIES = 100_000
_SIGNS_OF_DATA = {
    *(".cursor", ".config", "Library", "AppData"),
    *(archive.MARKER, manifest.MANIFEST, manifest.UNFINISHED),
}
_SIGNS_NEAR_THE_TOP = {"User", "globalStorage", "workspaceStorage", DATABASE_NAME}
_NO_HOMES = {
    *("windows", "program files", "program files (x86)", "programdata", "system", "applications"),
    *("library", "appdata", "usr", "proc", "sys", "dev", "lib", "node_modules", "__macosx"),
}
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
    pending, seen = deque([(tree, 0)]), 0
    while pending and (seen := seen + 1) <= _MOST_DIRECTORIES:
        directory, depth = pending.popleft()
        progress("Looking for homes", seen, seen + len(pending))
        try:
            names = set(os.listdir(directory))
        except OSError as error:
            if hosts.user_of(directory):
                warnings.add_unreadable(directory, explain_os_error(error, directory))
            continue
        if names & _ESCAPED_NAMES:
            raise _EscapedNamesError
        is_near = depth <= 1 or directory.name.startswith("Cursor")
        is_likely = names & _SIGNS_OF_DATA or (is_near and names & _SIGNS_NEAR_THE_TOP)
        if depth and is_likely and (found := _found_in(directory, tree, warnings)):
            yield found
        elif depth < _DEEPEST and not hosts.user_of(directory):
            inner = (directory / n for n in sorted(names) if _may_hold_homes(directory / n))
            pending += [(each, depth + 1) for each in inner]
    if pending:
        warnings.add(
            f"{tree} has too many folders to look at all. Give the one that holds the homes."
        )


def _may_hold_homes(path: Path) -> bool:
    is_other = path.name.lower() in _NO_HOMES or path.name.startswith(".")
    return is_real_directory(path) and (not is_other or hosts.user_of(path) is not None)


def _found_in(directory: Path, tree: Path, warnings: Warnings) -> Layout | None:
    try:
        layout = locate(directory)
    except DataNotFoundError:
        return None
    except UnreadableError as error:
        warnings.add_unreadable(directory, str(error))
        return None
    if layout.is_own and not is_within(layout.data_directory, tree):
        warnings.add(f"Left out {directory}: it links to this machine's own Cursor data.")
        return None
    if layout.kind is not DataKind.PROFILE or layout.is_own:
        return layout
    host, disk = hosts.host_of(directory, tree), hosts.disk_of(directory, tree)
    return replace(layout, host=host, disk=disk, is_evidence=True)


def of_user(found: list[Layout], user: str | None) -> list[Layout]:
    chosen = [
        each for each in found if user is None or each.owner_name.casefold() == user.casefold()
    ]
    if not chosen:
        raise UsageError(
            f"No Cursor data there is of the user '{user}'. There is:{_listing(found)}"
        )
    return chosen


def the_only(found: list[Layout]) -> Layout:
    if len(found) > 1:
        raise UsageError(
            f"That holds {count(len(found), 'set')} of Cursor data. Choose one with --user NAME, "
            f"or give its folder:{_listing(found)}"
        )
    return found[0]


def _listing(found: list[Layout]) -> str:
    return "".join(f"\n  {each.owner_name}  {each.as_given(str(each.root))}" for each in found)
