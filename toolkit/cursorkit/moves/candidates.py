"""Finds the folders that may be a missing project, from what Cursor's data remembers of it.

A workspace is stranded if its folder is gone, or would get another id if Cursor opened it now.
"""

import hashlib
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.filter import WITH_CONTENT
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.indexes.editor_state import saved_versions, tracked_repositories
from cursorkit.format.indexes.workspaces import last_used
from cursorkit.format.keys import ITEMS
from cursorkit.format.messages.parsing import cited_strings
from cursorkit.format.model import Conversation, Format, Workspace
from cursorkit.paths import ids
from cursorkit.paths.location import Location, parse_stored
from cursorkit.sources.folders import FolderStatus
from cursorkit.system import disk, host
from cursorkit.system.host import birth_time_ns
from cursorkit.system.scratch import SCRATCH_PREFIX
from cursorkit.text.jsontext import Json, try_parse

_MAX_CHATS = 6
_MAX_MESSAGES_PER_CHAT = 60
_MAX_FILES = 30
_MIN_DISTINCTIVE_BYTES = 20
# Files that so many projects have that finding them says little.
_COMMON_FILE_NAME = re.compile(
    r"(readme|licen[sc]e|changelog|contributing|agents|claude)(\.\w+)?|\.\w[\w.-]*|makefile|"
    r"dockerfile|package(-lock)?\.json|tsconfig\.json|pyproject\.toml|requirements\.txt|"
    r"cargo\.toml|go\.mod|src|lib|app|docs|tests?",
    re.IGNORECASE,
)
_REMOTE_URL = re.compile(
    r"^\s*url\s*=\s*(?:\w+://)?(?:[^@/\s]+@)?(\S+?)(?:\.git)?/?\s*$", re.MULTILINE
)


@dataclass
class Clues:
    """Holds the files and git remotes by which a project folder can be recognised after a move."""

    files: list[tuple[str, ...]] = field(default_factory=list)
    """The paths that the folder's chats cite, each as its segments relative to the folder."""
    remotes: set[str] = field(default_factory=set)
    """The git remotes that Cursor has seen in the folder."""

    def files_in(self, folder: str) -> list[tuple[str, ...]]:
        """Returns the cited files that exist in a candidate folder."""
        return [file for file in self.files if os.path.exists(os.path.join(folder, *file))]

    @property
    def distinctive_files(self) -> list[tuple[str, ...]]:
        """Returns the cited files, without those that most projects have, such as a README."""
        return [file for file in self.files if not _COMMON_FILE_NAME.fullmatch(file[-1])]

    def are_convincing(self, present: list[tuple[str, ...]]) -> bool:
        """Returns True if the cited files present in a folder are enough to identify the project.

        Files come and go, so five or a third of them will do, if one is more than a common file
        such as a README.
        """
        is_enough = len(present) >= 5 or 3 * len(present) >= len(self.files)
        return is_enough and any(not _COMMON_FILE_NAME.fullmatch(file[-1]) for file in present)

    def shared_remote(self, folder: str) -> str | None:
        """Returns a git remote that a candidate folder shares with the old folder, if any."""
        if not self.remotes:
            return None
        return min(self.remotes & git_remotes(folder), default=None)


def git_remotes(folder: str) -> set[str]:
    """Returns a folder's git remotes as `host/owner/repo`, with any credentials left out."""
    config = Path(folder, ".git", "config")
    with suppress(OSError):
        if config.is_file():
            text = config.read_text(encoding="utf-8", errors="replace")
            return {url.replace(":", "/", 1).lower() for url in _REMOTE_URL.findall(text)}
    return set()


class GitWorktree(NamedTuple):
    """Holds the folder of a git worktree, and that of the checkout which it was made from."""

    worktree: Path
    main: Path


def main_checkout_of(folder: Path) -> GitWorktree | None:
    """Returns the git worktree that a folder is or lies in, or None if it is in none."""
    top = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)
    if top is None or not os.path.isfile(top / ".git"):
        return None
    with suppress(OSError):
        # The file says `gitdir: <main>/.git/worktrees/<name>`.
        pointer = os.fsdecode((top / ".git").read_bytes()).removeprefix("gitdir:").strip()
        directory = Path(os.path.normpath(top / pointer))
        if directory.parent.name == "worktrees" and directory.parents[1].name == ".git":
            return GitWorktree(top, directory.parents[2])
    return None


def cited_files(
    profile: Profile, workspace: Workspace, folder: Location, chats: list[Conversation]
) -> list[tuple[str, ...]]:
    """Returns some paths under `folder` that a workspace's newest chats or opened files name.

    Each path is given as its segments relative to the folder.
    """
    platform = profile.catalog.platform
    depth = len(folder.segments)
    files: dict[tuple[str, ...], None] = {}  # an ordered set
    with suppress(UnreadableError):
        for may_be_relative, text in cited_strings(_recent_json_values(profile, workspace, chats)):
            location = None
            if len(text) < 1024 and "\n" not in text:
                location = parse_stored(text, platform)
            if location is None and may_be_relative:
                location = folder.join(*re.split(r"[/\\]", text))
            if location and folder.contains(location, platform):
                relative = tuple(name for name in location.segments[depth:] if name != ".")
                if relative and ".." not in relative and "\0" not in "".join(relative):
                    files[relative] = None
            if len(files) >= _MAX_FILES:
                break
    return list(files)


def _recent_json_values(
    profile: Profile, workspace: Workspace, chats: list[Conversation]
) -> Iterator[Json]:
    """Yields the records and first messages of the newest chats, then the list of opened files."""
    oldest_first = sorted(
        chats, key=lambda chat: chat.updated_at.timestamp() if chat.updated_at else 0
    )
    for chat in reversed(oldest_first[-_MAX_CHATS:]):
        yield profile.chats.record(chat)
        messages = profile.chats.stored_messages(chat)
        yield from (message.value for message in islice(messages, _MAX_MESSAGES_PER_CHAT))
    if workspace.database:
        row = profile.reader.open(workspace.database).get(ITEMS, keys.OPENED_FILES.key())
        yield try_parse(row.value if row else None)


def file_matching_local_history(profile: Profile, workspace: Workspace, folder: str) -> str | None:
    """Returns the relative path of a file in `folder` that equals a copy in Cursor's local history.

    Only a copy from the workspace's old folder counts, saved no later than the workspace's last
    use. Common file names and tiny files do not count.
    """
    user_directory = profile.layout.user_directory
    old_folder = workspace.location
    platform = profile.catalog.platform
    if not (user_directory and old_folder):
        return None
    for file, saved_copy, saved_ms in saved_versions(user_directory):
        was_saved_by_last_use = saved_ms * 10**6 <= last_used(workspace)
        if not was_saved_by_last_use or not old_folder.contains(file, platform):
            continue
        if _COMMON_FILE_NAME.fullmatch(file.name):
            continue
        relative = file.segments[len(old_folder.segments) :]
        with suppress(OSError, ValueError):
            is_large_enough = saved_copy.stat().st_size >= _MIN_DISTINCTIVE_BYTES
            if is_large_enough and disk.has_same_content(saved_copy, Path(folder, *relative)):
                return "/".join(relative)
    return None


# Each of these could be a project itself, so it is looked at; nothing under it is.
_NOT_ENTERED = frozenset(
    """node_modules bower_components vendor venv site-packages __pycache__ target build dist out
    Pods DerivedData Library AppData Caches $RECYCLE.BIN""".split()  # noqa: SIM905
)
# These are the system's only at the top of a disk. In a home, `dev` is a folder of projects.
_NOT_ENTERED_AT_ROOT = frozenset(
    "Applications Windows System cache snap proc sys dev usr lib lib64".split()  # noqa: SIM905
)
# How many folders to visit under one root, and how deep. A root from `--search` gets more.
_NEARBY_FOLDERS = 20_000
_HOME_DEPTH = 4
_SEARCHED_FOLDERS = 500_000
_SEARCHED_DEPTH = 32
# After this many hashes, a folder is tested only against the ids of workspaces with its name.
_MAX_HASHES = 8_000_000
# After this many folders, only one with a matching name is also tried with its salt off by one.
_FOLDERS_WITH_NEIGHBOURING_SALTS = 3_000
# Bounds on the similar folders kept to probe for each workspace, and the budget that all share.
_FEWEST_PROBES = 10
_MOST_PROBES = 200
_ALL_PROBES = 20_000


class Folder(NamedTuple):
    """Holds the path of a visited folder, and the names in that folder."""

    path: str
    names: list[str]
    """The names of the folder's entries. Empty if the folder was not entered."""


class Walker:
    """Visits folders breadth first. It enters no symlink, so a loop can't trap it.

    It remembers earlier walks, and does not yield a folder again whose entries it has listed.
    """

    def __init__(self) -> None:
        self._depth_left: dict[str, int] = {}
        self.was_cut_short: list[str] = []

    def walk(self, root: str, depth: int, max_folders: int) -> Iterator[Folder]:
        """Yields `root` and the folders down to `depth` levels under it, the nearest first.

        If there are more than `max_folders`, the walk stops and adds `root` to `was_cut_short`.
        """
        queue = deque([(root, depth)])  # a depth of -1 marks a folder that must not be entered
        visited = 0
        while queue:
            path, depth_left = queue.popleft()
            earlier_depth = self._depth_left.get(path)
            if earlier_depth is not None and earlier_depth >= depth_left:
                continue
            visited += 1
            if visited > max_folders:
                self.was_cut_short.append(root)
                return
            self._depth_left[path] = depth_left
            entries = _sorted_entries(path) if depth_left >= 0 else []
            if earlier_depth is None or earlier_depth < 0:
                yield Folder(path, [entry.name for entry in entries])
            if depth_left <= 0:
                continue
            for entry in entries:
                with suppress(OSError):
                    if entry.is_dir():
                        child_depth = depth_left - 1 if _may_enter(entry) else -1
                        queue.append((entry.path, child_depth))


def _sorted_entries(path: str) -> list[os.DirEntry[str]]:
    """Returns a folder's entries sorted by name, or none if the folder can't be listed."""
    try:
        with os.scandir(path) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []


def _may_enter(entry: os.DirEntry[str]) -> bool:
    """Returns False for a link, a hidden folder, or a system, build or dependency folder."""
    if entry.name in _NOT_ENTERED or entry.name.startswith(".") or entry.is_symlink():
        return False
    parent = os.path.dirname(entry.path)
    if entry.name in _NOT_ENTERED_AT_ROOT and os.path.dirname(parent) == parent:
        return False
    return os.name != "nt" or not getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0)


@dataclass(eq=False)
class StrandedWorkspace:
    """Holds a workspace that has lost its folder, and the folders that may be its new place."""

    workspace: Workspace
    location: Location
    chats: list[Conversation]
    clues: Clues
    same_folder: list[str] = field(default_factory=list)
    """Folders whose inode or birth time, hashed with the old path, gives the old id."""
    alike: dict[str, None] = field(default_factory=dict)
    """Folders with the old folder's name, git remote or one of its files, as an ordered set."""


@dataclass
class _CitedFileTree:
    """Holds the cited files of all stranded workspaces as one tree, to probe each folder once."""

    cited_by: list[StrandedWorkspace] = field(default_factory=list)
    """The workspaces that cite the path which ends at this node."""
    children: dict[str, "_CitedFileTree"] = field(default_factory=dict)

    def add(self, file: tuple[str, ...], lost: StrandedWorkspace) -> None:
        """Records that a workspace's chats cite a file, which is given as path segments."""
        node = self
        for name in file:
            node = node.children.setdefault(name, _CitedFileTree())
        node.cited_by.append(lost)

    def citing_workspaces(self, path: str, names: list[str]) -> Iterator[list[StrandedWorkspace]]:
        """Yields, for each cited path that exists in a folder, the workspaces that cite it.

        `names` are the folder's entries. The lists are the tree's own, so a caller can prune them.
        """
        for name in names:
            if node := self.children.get(name):
                yield node.cited_by
                with suppress(OSError):
                    child_path = os.path.join(path, name)
                    child_names = os.listdir(child_path) if node.children else []
                    yield from node.citing_workspaces(child_path, child_names)


def stranded_workspaces(profile: Profile) -> list[StrandedWorkspace]:
    """Returns the stranded workspaces that have chats, each with the clues to its folder.

    A stranded workspace with no chats is included if it lies above one that has some, since its id
    may prove where they went.
    """
    catalog = profile.catalog
    chats_by_workspace = catalog.by_workspace
    stranded = []
    for workspace in catalog.workspaces.values():
        if workspace.location and catalog.is_stranded(workspace):
            chats = [
                chat for chat in chats_by_workspace[workspace.id] if chat.state in WITH_CONTENT
            ]
            stranded.append((workspace, workspace.location, chats))
    stranded += _missing_cli_folders(catalog)
    chats_under: dict[object, list[Conversation]] = defaultdict(list)
    for _, location, chats in stranded:
        key = location.key(catalog.platform)
        for length in range(3, len(key) + 1):  # a key starts with the scheme and the host
            chats_under[key[:length]] += chats
    remotes = defaultdict(set)
    database = profile.global_database if stranded else None
    if database:
        for remote, repository in tracked_repositories(database, catalog.platform):
            remotes[repository.key(catalog.platform)].add(remote)
    with_clues = []
    for workspace, location, chats in stranded:
        key = location.key(catalog.platform)
        chats_to_read = chats or chats_under[key]
        if chats_to_read:
            folder = location.parent if workspace.is_file else location
            clues = Clues(cited_files(profile, workspace, folder, chats_to_read), remotes[key])
            with_clues.append(StrandedWorkspace(workspace, location, chats, clues))
    return with_clues


def _missing_cli_folders(catalog: Catalog) -> list[tuple[Workspace, Location, list[Conversation]]]:
    """Returns the missing folders that only the command-line agent used, each with its chats.

    Such a folder has no workspace, and no id to prove where it went. It gets a stand-in workspace
    with an empty id.
    """
    by_location: dict[Location, list[Conversation]] = defaultdict(list)
    for chat in catalog.by_workspace[None]:
        if chat.format is Format.CLI and chat.location and chat.state in WITH_CONTENT:
            by_location[chat.location].append(chat)
    return [
        (Workspace("", location), location, chats)
        for location, chats in by_location.items()
        if catalog.folders.status(location) is FolderStatus.MISSING
    ]


class FolderSearch:
    """Walks likely places once, testing each folder against every stranded workspace.

    The findings go into each workspace's `same_folder` and `alike`.
    """

    def __init__(self, profile: Profile, stranded: list[StrandedWorkspace]) -> None:
        self._profile = profile
        self._folders = profile.catalog.folders
        self._platform = profile.catalog.platform
        self._stranded = stranded
        self._walker = Walker()
        self._hashes_computed = 0
        self._folders_examined = 0
        self._by_name: dict[str, list[StrandedWorkspace]] = defaultdict(list)
        self._cited_files = _CitedFileTree()
        fair_share = _ALL_PROBES // len(stranded)
        self._candidate_limit = max(_FEWEST_PROBES, min(_MOST_PROBES, fair_share))
        self._without_folder_id = [
            lost for lost in stranded if lost.workspace.is_file or not lost.workspace.id
        ]
        self._by_remote: dict[str, list[StrandedWorkspace]] = defaultdict(list)
        # The old path, as Cursor hashed it, of each workspace whose folder is not yet proven.
        self._unproven_old_paths: dict[StrandedWorkspace, bytes] = {}
        for lost in stranded:
            self._by_name[self._platform.fold(lost.location.name)].append(lost)
            if lost.workspace.is_file:
                continue
            for file in lost.clues.distinctive_files:
                self._cited_files.add(file, lost)
            for remote in lost.clues.remotes:
                self._by_remote[remote].append(lost)
            if lost.workspace.id:
                old_path = lost.location.fs_path(self._platform)
                self._unproven_old_paths[lost] = old_path.encode("utf-8", "replace")

    def run(self, searched: Sequence[Path]) -> None:
        """Searches near the old paths and under `searched`, stopping once all folders are found."""
        cwd = self._examine_known_folders()
        given_roots = [Path(self._in_cursor_spelling(path)) for path in searched]
        for root, depth, max_folders in self._search_roots(given_roots, cwd):
            for folder in self._walker.walk(root, depth, max_folders):
                if self._has_found_all():
                    return
                self._examine_folder(folder)
                self._profile.progress(
                    "Looking for moved folders", self._folders_examined % max_folders, max_folders
                )
        for root in self._walker.was_cut_short:
            self._profile.warnings.add(
                f"{root} has too many folders to look at all of them. Narrow it with --search."
            )

    def run_in(self, home: Path) -> None:
        """Searches a home directory, for folders whose old paths say nothing about this machine."""
        self._examine_known_folders()
        for folder in self._walker.walk(
            self._in_cursor_spelling(home), _HOME_DEPTH, _NEARBY_FOLDERS
        ):
            self._examine_folder(folder)
            self._profile.progress(
                "Looking for the folders", self._folders_examined, _NEARBY_FOLDERS
            )

    def _examine_known_folders(self) -> str | None:
        """Examines the working directory, its parents, and the folders that Cursor has opened.

        Returns the working directory.
        """
        opened = [
            str(self._folders.native(workspace.location))
            for workspace in self._profile.catalog.workspaces.values()
            if not workspace.is_file and workspace.location and not workspace.location.is_remote
        ]
        # Where the examiner happens to be says nothing about another user's folders.
        cwd = None if self._folders.home_of_another_user else host.working_directory()
        cwd_and_parents = []
        if cwd:
            cwd = self._in_cursor_spelling(cwd)
            cwd_and_parents = [str(path) for path in (Path(cwd), *Path(cwd).parents)]
        for path in filter(os.path.isdir, [*cwd_and_parents, *opened]):
            folder = next(self._walker.walk(path, depth=0, max_folders=1), None)
            self._examine_folder(folder)
        return cwd

    def _in_cursor_spelling(self, path: str | Path) -> str:
        """Gives a path Cursor's lower-case drive letter, so that no folder is found twice."""
        location = self._folders.location_of(path)
        return str(self._folders.native(location) if location else path)

    def _has_found_all(self) -> bool:
        """Returns True if every workspace has a proven folder or, lacking an id, a candidate."""
        return not self._unproven_old_paths and all(lost.alike for lost in self._without_folder_id)

    def _search_roots(
        self, searched: Sequence[Path], cwd: str | None
    ) -> Iterator[tuple[str, int, int]]:
        """Yields the folders to search under, likeliest first, each with a depth and a limit.

        The limit is the number of folders to visit under that root.
        """
        # The nearest ancestor of each old path that still exists, and how deep to search it.
        ancestor_depths: dict[Path, int] = {}
        for lost in self._stranded:
            path = self._folders.native(lost.location)
            for levels_up, ancestor in enumerate(path.parents, 1):
                if os.path.isdir(ancestor):
                    ancestor_depths[ancestor] = max(ancestor_depths.get(ancestor, 0), levels_up + 2)
                    break
        # Their parents are searched last, unless that would climb out of a home or near the root.
        homes = (Path.home(), self._profile.layout.home)
        min_parts = 3 if os.name == "nt" else 4
        parent_depths = {
            ancestor.parent: depth
            for ancestor, depth in ancestor_depths.items()
            if ancestor not in (*homes, *Path.home().parents) and len(ancestor.parts) >= min_parts
        }
        # With nothing left of a path, as after a change of machine, the home is the best guess.
        # What is left may also be a folder of everyone's, such as `/home`, which is not searched.
        shared = [
            ancestor
            for ancestor in ancestor_depths
            if ancestor == ancestor.parent or ancestor in Path.home().parents
        ]
        if shared:
            home = self._folders.home_of_another_user or Path.home()
            yield str(home), _HOME_DEPTH, _NEARBY_FOLDERS
        for root, depth in ancestor_depths.items():
            if root not in shared or self._held_a_lost_folder(root):
                yield str(root), depth, _NEARBY_FOLDERS
        for root in searched:
            yield str(root), _SEARCHED_DEPTH, _SEARCHED_FOLDERS
        if cwd and len(Path(cwd).parts) > 1:
            yield cwd, 2, _NEARBY_FOLDERS
        for root, depth in parent_depths.items():
            yield str(root), depth, _NEARBY_FOLDERS

    def _held_a_lost_folder(self, ancestor: Path) -> bool:
        """Returns True if a lost folder lay directly in `ancestor`, so may be renamed there."""
        paths = (self._folders.native(lost.location) for lost in self._stranded)
        return any(path.parent == ancestor for path in paths)

    def _examine_folder(self, folder: Folder | None) -> None:
        """Records a folder as a candidate for each stranded workspace that it resembles.

        It may match by id, by name, by a cited file, by a workspace file or by a git remote.
        """
        # Our own scratch directory is new, so it readily takes a freed inode.
        if folder is None or SCRATCH_PREFIX in folder.path:
            return
        self._folders_examined += 1
        same_name = self._by_name.get(self._platform.fold(os.path.basename(folder.path)), [])
        self._match_workspace_ids(folder.path, same_name)
        for lost in same_name:
            if not lost.workspace.is_file and len(lost.alike) < 2 * self._candidate_limit:
                lost.alike[folder.path] = None
        for citing in self._cited_files.citing_workspaces(folder.path, folder.names):
            # A workspace that has enough candidates is dropped from the tree's list.
            citing[:] = [lost for lost in citing if len(lost.alike) < self._candidate_limit]
            for lost in citing:
                lost.alike[folder.path] = None
        for name in folder.names:
            if name.endswith(".code-workspace"):
                for lost in self._by_name.get(self._platform.fold(name), ()):
                    if lost.workspace.is_file:
                        lost.alike[os.path.join(folder.path, name)] = None
            elif name == ".git" and self._by_remote:
                for remote in git_remotes(folder.path):
                    for lost in self._by_remote.get(remote, ()):
                        lost.alike[folder.path] = None

    def _match_workspace_ids(self, path: str, same_name: list[StrandedWorkspace]) -> None:
        """Records each stranded workspace whose id shows that this folder is its old one.

        An id is the MD5 of the old path and the folder's salt: its inode or birth time, which a
        rename keeps. `same_name` has the workspaces whose old folder had this folder's name.
        """
        try:
            salt = host.folder_salt(path)
        except OSError:
            return
        old_paths = self._unproven_old_paths
        if self._hashes_computed > _MAX_HASHES:
            self._profile.warnings.add(
                "So many folders are lost that distant ones were recognised by name only. "
                "Repair some, or narrow the search with --search."
            )
            old_paths = {lost: old_paths[lost] for lost in same_name if lost in old_paths}
        is_likely = same_name or self._folders_examined < _FOLDERS_WITH_NEIGHBOURING_SALTS
        salts = ids.salts_to_try(salt, self._platform) if is_likely else (salt,)
        for tried_salt in salts:
            suffix = b"%d" % tried_salt
            self._hashes_computed += len(old_paths)
            matching = [
                lost
                for lost, old_path in old_paths.items()
                if hashlib.md5(old_path + suffix, usedforsecurity=False).hexdigest()
                == lost.workspace.id
            ]
            for lost in matching:
                self._record_id_match(lost, path)

    def _record_id_match(self, lost: StrandedWorkspace, path: str) -> None:
        """Records that a folder fits a workspace's id, unless the folder is too new for that.

        If the folder also has the cited files, the workspace counts as proven.
        """
        if path in lost.same_folder or _was_created_after_last_use(path, lost.workspace):
            return
        lost.same_folder.append(path)
        # The id alone is no proof: a symlink, or a folder born in the same millisecond, fits too.
        if not os.path.islink(path) and lost.clues.are_convincing(lost.clues.files_in(path)):
            self._unproven_old_paths.pop(lost, None)


def _was_created_after_last_use(folder: str, workspace: Workspace) -> bool:
    """Returns True if a folder was made after Cursor last used a workspace, so can't be its own."""
    created_ns = birth_time_ns(folder)
    storage_paths = filter(None, (workspace.directory, workspace.database))
    try:
        # A copy or a restore can set the modification time back, but not the change time.
        change_times = [path.stat().st_ctime_ns for path in storage_paths]
    except OSError:
        return False
    return created_ns is not None and created_ns > max(change_times, default=created_ns)
