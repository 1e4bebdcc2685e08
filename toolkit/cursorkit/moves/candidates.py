"""Looks for the folders that a workspace with a missing folder may have moved to."""

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.filter import WITH_CONTENT
from cursorkit.chats.profile import Profile
from cursorkit.format.indexes.editor_state import tracked_repositories
from cursorkit.format.model import Conversation, Format, Workspace
from cursorkit.moves.clues import Clues, cited_files, git_remotes
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.sources.folders import FolderStatus
from cursorkit.system import host
from cursorkit.system.host import birth_time_ns
from cursorkit.system.scratch import SCRATCH_PREFIX

# Each of these could be a project itself, so it is looked at; nothing under it is.
_NOT_ENTERED = frozenset(
    """node_modules bower_components vendor venv site-packages __pycache__ target build dist out
    Pods DerivedData Library AppData Applications Windows System Caches cache snap proc sys dev
    usr lib lib64 $RECYCLE.BIN""".split()  # noqa: SIM905
)


class Folder(NamedTuple):
    path: str
    names: list[str]
    """Its entries. Empty where it was not entered."""


class Walker:
    """Visits folders, the nearest first. It enters no symlink, so a loop can't trap it."""

    def __init__(self) -> None:
        self._depth_left: dict[str, int] = {}
        self.was_cut_short: list[str] = []

    def walk(self, root: str, depth: int, most: int) -> Iterator[Folder]:
        queue, visited = deque([(root, depth)]), 0
        while queue:
            path, left = queue.popleft()
            seen = self._depth_left.get(path)
            if seen is not None and seen >= left:
                continue
            if (visited := visited + 1) > most:
                self.was_cut_short.append(root)
                return
            self._depth_left[path] = left
            entries = _entries(path) if left >= 0 else []
            if seen is None or seen < 0:
                yield Folder(path, [entry.name for entry in entries])
            for entry in entries if left > 0 else ():
                with suppress(OSError):
                    if entry.is_dir():
                        queue.append((entry.path, left - 1 if _may_enter(entry) else -1))


def _entries(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []


def _may_enter(entry: os.DirEntry[str]) -> bool:
    if entry.name in _NOT_ENTERED or entry.name.startswith(".") or entry.is_symlink():
        return False
    return os.name != "nt" or not getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0)


_NEARBY_FOLDERS, _HOME_DEPTH = 20_000, 4
_SEARCHED_FOLDERS, _SEARCHED_DEPTH = 500_000, 32
_MOST_HASHES = 8_000_000
_FOLDERS_WITH_NEIGHBOURING_SALTS = 3_000
_FEWEST_PROBES, _MOST_PROBES, _ALL_PROBES = 10, 200, 20_000


@dataclass(eq=False)
class StrandedWorkspace:
    """A stranded workspace, and the folders that it may have become."""

    workspace: Workspace
    location: Location
    chats: list[Conversation]
    clues: Clues
    same_folder: list[str] = field(default_factory=list)
    """Folders whose inode or birth time, hashed with the old path, gives the old id."""
    alike: dict[str, None] = field(default_factory=dict)
    """Folders with its name, its git remote or one of its files."""


@dataclass
class _Cited:
    """The cited files of all lost workspaces as one tree, so that a folder is probed once."""

    by: list[StrandedWorkspace] = field(default_factory=list)
    within: dict[str, "_Cited"] = field(default_factory=dict)

    def add(self, file: tuple[str, ...], lost: StrandedWorkspace) -> None:
        node = self
        for name in file:
            node = node.within.setdefault(name, _Cited())
        node.by.append(lost)

    def found_in(self, path: str, names: list[str]) -> Iterator[list[StrandedWorkspace]]:
        for name in names:
            if node := self.within.get(name):
                yield node.by
                with suppress(OSError):
                    inner = os.path.join(path, name)
                    yield from node.found_in(inner, os.listdir(inner) if node.within else [])


def stranded_workspaces(profile: Profile) -> list[StrandedWorkspace]:
    """Those with chats, and the folders above them, which may prove where they went."""
    catalog = profile.catalog
    groups = catalog.by_workspace
    stranded = [
        (
            workspace,
            workspace.location,
            [c for c in groups[workspace.id] if c.state in WITH_CONTENT],
        )
        for workspace in catalog.workspaces.values()
        if workspace.location and catalog.is_stranded(workspace)
    ]
    stranded += _used_only_by_the_cli(catalog)
    chats_under: dict[object, list[Conversation]] = defaultdict(list)
    for _, location, chats in stranded:
        key = location.key(catalog.platform)
        for length in range(3, len(key) + 1):
            chats_under[key[:length]] += chats
    remotes = defaultdict(set)
    if stranded and (database := profile.global_database):
        for name, place in tracked_repositories(database, catalog.platform):
            remotes[place.key(catalog.platform)].add(name)
    lost = []
    for workspace, location, chats in stranded:
        key = location.key(catalog.platform)
        if witnesses := chats or chats_under[key]:
            folder = location.parent if workspace.is_file else location
            clues = Clues(cited_files(profile, workspace, folder, witnesses), remotes[key])
            lost.append(StrandedWorkspace(workspace, location, chats, clues))
    return lost


def _used_only_by_the_cli(catalog: Catalog) -> list[tuple[Workspace, Location, list[Conversation]]]:
    """Such a folder has no workspace, and no id to prove where it went."""
    by_place: dict[Location, list[Conversation]] = defaultdict(list)
    for chat in catalog.by_workspace[None]:
        if chat.format is Format.CLI and chat.location and chat.state in WITH_CONTENT:
            by_place[chat.location].append(chat)
    gone = (each for each in by_place if catalog.folders.status(each) is FolderStatus.MISSING)
    return [(Workspace("", place), place, by_place[place]) for place in gone]


class FolderSearch:
    """Walks likely places once, testing each folder against every stranded workspace."""

    def __init__(self, profile: Profile, lost: list[StrandedWorkspace]) -> None:
        self._profile = profile
        self._folders = profile.catalog.folders
        self._platform = profile.catalog.platform
        self._lost = lost
        self._walker = Walker()
        self._hashes = 0
        self._seen = 0
        self._by_name: dict[str, list[StrandedWorkspace]] = defaultdict(list)
        self._cited = _Cited()
        self._probes = max(_FEWEST_PROBES, min(_MOST_PROBES, _ALL_PROBES // len(lost)))
        self._unprovable = [
            each for each in lost if each.workspace.is_file or not each.workspace.id
        ]
        self._by_remote: dict[str, list[StrandedWorkspace]] = defaultdict(list)
        self._unproven: dict[StrandedWorkspace, bytes] = {}
        for each in lost:
            self._by_name[self._platform.fold(each.location.name)].append(each)
            if each.workspace.is_file:
                continue
            for file in each.clues.telling_files:
                self._cited.add(file, each)
            for remote in each.clues.remotes:
                self._by_remote[remote].append(each)
            if each.workspace.id:
                self._unproven[each] = each.location.fs_path(self._platform).encode(
                    "utf-8", "replace"
                )

    def run(self, searched: Sequence[Path]) -> None:
        cwd = self._look_at_known()
        roots = self._roots([Path(self._as_stored(each)) for each in searched], cwd)
        for root, depth, most in roots:
            for folder in self._walker.walk(root, depth, most):
                if self._is_settled():
                    return
                self._look(folder)
                self._profile.progress("Looking for moved folders", self._seen % most, most)
        for root in self._walker.was_cut_short:
            self._profile.warnings.add(
                f"{root} has too many folders to look at all of them. Narrow it with --search."
            )

    def run_in(self, home: Path) -> None:
        """For folders whose old paths say nothing about this machine."""
        self._look_at_known()
        for folder in self._walker.walk(self._as_stored(home), _HOME_DEPTH, _NEARBY_FOLDERS):
            self._look(folder)
            self._profile.progress("Looking for the folders", self._seen, _NEARBY_FOLDERS)

    def _look_at_known(self) -> str | None:
        """The folders that Cursor has opened, and the working directory, which it returns."""
        known = (
            each.location for each in self._profile.catalog.workspaces.values() if not each.is_file
        )
        first = [
            str(self._folders.native(place)) for place in known if place and not place.is_remote
        ]
        cwd = host.working_directory()
        cwd = cwd and self._as_stored(cwd)
        first = [*map(str, [Path(cwd), *Path(cwd).parents] if cwd else ()), *first]
        for path in filter(os.path.isdir, first):
            self._look(next(self._walker.walk(path, 0, 1), None))
        return cwd

    def _as_stored(self, path: str | Path) -> str:
        """With Cursor's lower-case drive letter, or one folder would be found as two."""
        location = self._folders.location_of(path)
        return str(self._folders.native(location) if location else path)

    def _is_settled(self) -> bool:
        return not self._unproven and all(each.alike for each in self._unprovable)

    def _roots(self, searched: Sequence[Path], cwd: str | None) -> Iterator[tuple[str, int, int]]:
        depths: dict[Path, int] = {}
        for each in self._lost:
            path = self._folders.native(each.location)
            for below, ancestor in enumerate(path.parents, 1):
                if os.path.isdir(ancestor):
                    depths[ancestor] = max(depths.get(ancestor, 0), below + 2)
                    break
        homes = (Path.home(), self._profile.layout.home)
        wider = {
            ancestor.parent: depth
            for ancestor, depth in depths.items()
            if ancestor not in homes and len(ancestor.parts) > 3 - (os.name == "nt")
        }
        # With nothing left of a path, as after a change of machine, the home is the best guess.
        if any(ancestor == ancestor.parent for ancestor in depths):
            yield str(Path.home()), _HOME_DEPTH, _NEARBY_FOLDERS
        for root, depth in depths.items():
            yield str(root), depth, _NEARBY_FOLDERS
        for root in searched:
            yield str(root), _SEARCHED_DEPTH, _SEARCHED_FOLDERS
        if cwd and len(Path(cwd).parts) > 1:
            yield cwd, 2, _NEARBY_FOLDERS
        for root, depth in wider.items():
            yield str(root), depth, _NEARBY_FOLDERS

    def _look(self, folder: Folder | None) -> None:
        # Our own scratch directory is new, so it readily takes a freed inode.
        if folder is None or SCRATCH_PREFIX in folder.path:
            return
        self._seen += 1
        namesakes = self._by_name.get(self._platform.fold(os.path.basename(folder.path)), [])
        self._test_identity(folder.path, namesakes)
        for each in namesakes:
            if not each.workspace.is_file and len(each.alike) < 2 * self._probes:
                each.alike[folder.path] = None
        for citing in self._cited.found_in(folder.path, folder.names):
            citing[:] = [each for each in citing if len(each.alike) < self._probes]
            for each in citing:
                each.alike[folder.path] = None
        for name in folder.names:
            if name.endswith(".code-workspace"):
                for each in self._by_name.get(self._platform.fold(name), ()):
                    if each.workspace.is_file:
                        each.alike[os.path.join(folder.path, name)] = None
            elif name == ".git" and self._by_remote:
                for remote in git_remotes(folder.path):
                    for each in self._by_remote.get(remote, ()):
                        each.alike[folder.path] = None

    def _test_identity(self, path: str, namesakes: list[StrandedWorkspace]) -> None:
        try:
            salt = host.folder_salt(path)
        except OSError:
            return
        suspects = self._unproven
        if self._hashes > _MOST_HASHES:
            self._profile.warnings.add(
                "So many folders are lost that distant ones were recognised by name only. "
                "Repair some, or narrow the search with --search."
            )
            suspects = {each: suspects[each] for each in namesakes if each in suspects}
        is_near = namesakes or self._seen < _FOLDERS_WITH_NEIGHBOURING_SALTS
        for each_salt in ids.salts_to_try(salt, self._platform) if is_near else (salt,):
            suffix = b"%d" % each_salt
            self._hashes += len(suspects)
            for lost in [
                lost
                for lost, old in suspects.items()
                if hashlib.md5(old + suffix, usedforsecurity=False).hexdigest() == lost.workspace.id
            ]:
                self._accept(lost, path)

    def _accept(self, lost: StrandedWorkspace, path: str) -> None:
        if path in lost.same_folder or is_younger(path, lost.workspace):
            return
        lost.same_folder.append(path)
        # A symlink, or a folder born in the same millisecond, passes too.
        if not os.path.islink(path) and lost.clues.are_convincing(lost.clues.files_in(path)):
            self._unproven.pop(lost, None)


def is_younger(folder: str, workspace: Workspace) -> bool:
    """Whether it was made after Cursor last used the workspace, and so is another folder."""
    born = birth_time_ns(folder)
    places = filter(None, (workspace.directory, workspace.database))
    try:
        # A copy or a restore can set the modification time back, but not this one.
        times = [place.stat().st_ctime_ns for place in places]
    except OSError:
        return False
    return born is not None and born > max(times, default=born)
