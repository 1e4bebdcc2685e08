"""Chooses the files that a snapshot holds and where each goes, and names those left out."""

import os
import stat
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cursorkit.errors import explain_os_error
from cursorkit.format import stores
from cursorkit.format.blobs.cited_files import CHECKPOINT_KEEPERS, CHECKPOINTS, IMAGES
from cursorkit.format.configuration.collecting import find_files
from cursorkit.format.configuration.finding import FoundFile
from cursorkit.format.configuration.own_tokens import token_files
from cursorkit.format.file_versions.on_disk import (
    BACKUPS,
    HISTORY,
)
from cursorkit.format.messages.texts import PLANS, SEARCH_INDEX
from cursorkit.format.model import Workspace
from cursorkit.format.stores import cli, sdk
from cursorkit.format.stores.transcripts import CITED_BY_CHATS, TRUST_FILE
from cursorkit.reporting import Warnings
from cursorkit.sources.folders import Folders
from cursorkit.sources.layout import DATABASE_NAME, SERVER_HISTORY, WORKSPACE_FILE_NAME, Layout
from cursorkit.sources.manifest import (
    CAPTURED,
    CONFIGURATION,
    HOME,
    USER_DIRECTORY,
    CapturedConfiguration,
    CapturedConfigurationFile,
    ConfigurationGap,
    NotCollected,
    Skipped,
)
from cursorkit.system import access
from cursorkit.system.copying import PENDING_SUFFIXES
from cursorkit.system.files import SIDECARS, is_within, may_exist, real_path, sidecar

# A tree says which entries of a directory to take, by name. A name that ends in `*` is a prefix.
# A name maps to the tree for the entry's own contents, or to None to take all of the entry.
Tree = dict[str, "Tree | None"]

_DATABASE_FILES: Tree = {f"{DATABASE_NAME}*": None}
_USER_TREE: Tree = {
    "globalStorage": {
        **_DATABASE_FILES,
        "storage.json": None,
        f"{SEARCH_INDEX}*": None,
        "anysphere.cursor-agent-host": None,
        **{name: {CHECKPOINTS: None} for name in CHECKPOINT_KEEPERS},
    },
    HISTORY: None,
    "workspaceStorage": {
        "*": {**_DATABASE_FILES, WORKSPACE_FILE_NAME: None, IMAGES: None, "obsolete": None}
    },
    "profiles": {"*": {"globalStorage": _DATABASE_FILES}},
}
_PROJECT_ROOT_TREE: Tree = {
    # Not the whole of a project's directory: it also holds MCP tokens and a socket.
    "projects": {
        stores.TRANSCRIPTS.inner: None,
        "*": dict.fromkeys((stores.TRANSCRIPTS.inner, sdk.FOLDER, TRUST_FILE, *CITED_BY_CHATS)),
    },
    sdk.FOLDER: None,
    PLANS: None,
    "ai-tracking": None,
}

# The folders that a snapshot leaves out on purpose, with the reasons that its manifest gives.
_TOKENS_REASON = "it holds nothing but tokens"
_LEFT_OUT_OF_ROOTS = {
    "extensions": "only the list of extensions is captured",
    "plugins": "only the manifests and the configuration of plugins are captured",
    "worktrees": "these are copies of projects",
}
_LEFT_OUT_OF_USER_DIRECTORY = {"globalStorage/mcp-oauth-attempts": _TOKENS_REASON}


class SnapshotItem(NamedTuple):
    """Describes one file to copy into a snapshot."""

    source: Path
    path: str
    """Where the copy goes, relative to the snapshot's directory."""
    is_database: bool
    may_hold_chats: bool = True

    @property
    def suffixes(self) -> tuple[str, ...]:
        """Returns the name endings of the item's files: "", and a database's WAL and journal."""
        return ("", *PENDING_SUFFIXES) if self.is_database else ("",)

    def size(self) -> int:
        """Returns the file's size in bytes, together with a database's WAL or journal."""
        files = (sidecar(self.source, suffix) for suffix in self.suffixes)
        return sum(os.path.getsize(file) for file in files if os.path.isfile(file))


def _is_database(name: str) -> bool:
    """Returns True if a file's name is that of a SQLite database, and not of one's sidecar."""
    if name.endswith((*SIDECARS, ".json")):
        return False
    return name.startswith(DATABASE_NAME) or name.endswith((".db", ".sqlite"))


class Selection:
    """Lists the files of chat data to copy into a snapshot, and those that have to be skipped."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.items: list[SnapshotItem] = []
        self.skipped: list[Skipped] = []
        self.project_stores: dict[str, str] = {}
        """The path in the snapshot of each project's own database, by workspace id."""
        roots = filter(may_exist, dict.fromkeys((*layout.project_roots, *layout.config_roots)))
        root_paths = {root: f"{CAPTURED}/roots/{number}" for number, root in enumerate(roots, 1)}
        self.config_roots = [root_paths[root] for root in layout.config_roots if root in root_paths]
        self.project_roots = [
            root_paths[root] for root in layout.project_roots if root in root_paths
        ]
        if layout.user_directory is None:
            self._add_lone_database(layout.root)
            return
        self._add_tree(layout.user_directory, USER_DIRECTORY, _USER_TREE)
        if layout.user_directory != layout.root:
            self._add_tree(layout.data_directory / BACKUPS, f"{CAPTURED}/{BACKUPS}", None)
        for root, path in root_paths.items():
            self._add_tree(root, path, _tree_for_root(layout, root))
        if layout.home:
            self._add_tree(layout.home / ".cursor-agents", f"{HOME}/.cursor-agents", None)
            self._add_tree(layout.home / SERVER_HISTORY, f"{HOME}/{SERVER_HISTORY}", None)

    def _add_lone_database(self, file: Path) -> None:
        """Selects a database that was given on its own.

        Its copy takes the usual name and place, so that every snapshot is read the same way.
        """
        directory = f"{USER_DIRECTORY}/globalStorage"
        if self._layout.global_database is None:
            directory = f"{USER_DIRECTORY}/workspaceStorage/{file.parent.name}"
            tree: Tree = {WORKSPACE_FILE_NAME: None, IMAGES: None}
            self._visit(file.parent, directory, tree, file.parent, ())
        real = real_path(file)
        self._add_file(real, f"{directory}/{DATABASE_NAME}", real.parent)

    def add_project_stores(
        self, workspaces: Iterable[Workspace], folders: Folders
    ) -> list[SnapshotItem]:
        """Selects each `<project>/.cursor/state.vscdb` once, and returns the new items."""
        if not self._layout.user_directory:
            return []
        count_before = len(self.items)
        store_paths: dict[Path, str] = {}
        for workspace in workspaces:
            if workspace.is_file or not workspace.location:
                continue
            folder = folders.inside_data(workspace.location)
            if folder is None or not may_exist(folder / ".cursor" / DATABASE_NAME):
                continue
            if folder not in store_paths:
                path = f"{CAPTURED}/project-stores/{len(store_paths) + 1}"
                store_paths[folder] = path
                if self._check_stays_in_data(folder):
                    self._visit(folder / ".cursor", path, _DATABASE_FILES, folder, ())
            self.project_stores[workspace.id] = f"{store_paths[folder]}/{DATABASE_NAME}"
        return self.items[count_before:]

    def _check_stays_in_data(self, top: Path) -> bool:
        """Returns False, and records a skip, if a directory is a symlink out of another's data.

        This user's own directories may be symlinks to anywhere. Those of a home directory that
        was handed over may not.
        """
        if self._layout.contains(top):
            return True
        self._skip_symlink(top, is_loss=True)
        return False

    def _add_tree(self, top: Path, path: str, tree: Tree | None) -> None:
        """Selects what `tree` names under the directory `top`, for `path` in the snapshot."""
        if may_exist(top) and self._check_stays_in_data(top):
            self._visit(top, path, tree, top, ())

    def _visit(
        self, source: Path, path: str, tree: Tree | None, top: Path, ancestors: tuple[str, ...]
    ) -> None:
        """Selects a file or descends into a directory, and records as skipped what it can't take.

        No symlink is followed out of `top`. `ancestors` holds the real paths of the directories
        that led here, to detect a loop.
        """
        try:
            mode = os.lstat(source).st_mode
            if not stat.S_ISREG(mode):  # on Windows, a junction passes for a directory
                if not is_within(source, top):
                    is_loss = (
                        _is_database(source.name)
                        or os.path.isdir(source)
                        or stores.TRANSCRIPTS.inner in source.parts
                    )
                    self._skip_symlink(source, is_loss=is_loss)
                    return
                if stat.S_ISLNK(mode):
                    source = real_path(source)
                mode = os.stat(source).st_mode
            if stat.S_ISDIR(mode):
                self._visit_directory(source, path, tree, top, ancestors)
            elif not stat.S_ISREG(mode):
                self.skip(source, "it is not a regular file", is_loss=_is_database(source.name))
            elif tree is None:
                self._add_file(source, path, top)
        except FileNotFoundError:
            self.skip(source, "it is gone, or is a symlink to nothing", is_loss=False)
        except OSError as error:
            self.skip(source, explain_os_error(error, source), is_loss=True)

    def _visit_directory(
        self, source: Path, path: str, tree: Tree | None, top: Path, ancestors: tuple[str, ...]
    ) -> None:
        """Visits the entries of a directory that `tree` names, except the sidecars of databases."""
        real = str(real_path(source))
        if real in ancestors:
            self.skip(source, "a symlink inside it leads back to it", is_loss=False)
            return
        names = set(os.listdir(source))
        sidecars = {name + suffix for name in filter(_is_database, names) for suffix in SIDECARS}
        if tree is None:
            tree = {"*": None}
        for name in sorted(names - sidecars):
            for pattern, branch in tree.items():
                if name == pattern or (pattern.endswith("*") and name.startswith(pattern[:-1])):
                    self._visit(source / name, f"{path}/{name}", branch, top, (*ancestors, real))
                    break

    def _add_file(self, source: Path, path: str, top: Path) -> None:
        """Selects one file, unless it is a database whose WAL or journal links out of `top`."""
        # In local history, a saved copy of the user's own `.db` file is a plain file.
        is_in_history = path.startswith(
            (f"{USER_DIRECTORY}/{HISTORY}/", f"{HOME}/{SERVER_HISTORY}/")
        )
        is_database = not is_in_history and _is_database(path.rpartition("/")[2])
        if is_database:
            for suffix in PENDING_SUFFIXES:
                file = sidecar(source, suffix)
                if file.is_symlink() and not is_within(file, top):
                    self.skip(source, f"{file.name} is a symlink out of the data", is_loss=True)
                    return
        self.items.append(SnapshotItem(source, path, is_database))

    def _skip_symlink(self, source: Path, *, is_loss: bool) -> None:
        """Records that a path is skipped because it is a symlink out of the data."""
        reason = f"it is a symlink to {real_path(source)}, outside the data"
        self.skip(source, reason, is_loss=is_loss)

    def skip(self, source: Path, reason: str, *, is_loss: bool) -> None:
        """Records that a path is left out. `is_loss` says that it may hold chat data."""
        self.skipped.append(Skipped(str(source), reason.rstrip("."), is_loss))


def _tree_for_root(layout: Layout, root: Path) -> Tree:
    """Returns what to take from a configuration root or a project root, such as `~/.cursor`."""
    tree: Tree = {}
    for store in stores.file_stores():
        for store_root in store.roots(layout):
            if store_root.parent == root:
                tree[store_root.name] = None
    if root in layout.config_roots:
        tree[cli.ACP_FOLDER] = None
    if root in layout.project_roots:
        tree |= _PROJECT_ROOT_TREE
    return tree


class ConfigurationCapture:
    """Lists the agent's configuration files to copy, and describes them for the manifest."""

    def __init__(self, layout: Layout, folders: Folders, workspaces: Iterable[Workspace]) -> None:
        self._configuration = find_files(layout, folders, workspaces)
        self._folder_names: dict[object, str] = {}
        self.items = [
            SnapshotItem(
                file.path, self._path_in_snapshot(file), is_database=False, may_hold_chats=False
            )
            for file in self._configuration.files
        ]

    def _path_in_snapshot(self, file: FoundFile) -> str:
        """Returns where a configuration file goes: under `home`, `project-<n>` or `other-<n>`.

        Below that it keeps its own path, or under `other-<n>` just its name.
        """
        if file.name.startswith("~/") and not file.project:
            return f"{CONFIGURATION}/home/{file.name[2:]}"
        prefix = "project" if file.project else "other"
        name = file.name if file.project else PurePosixPath(file.name).name
        owner = file.project or file.path.parent
        if owner not in self._folder_names:
            self._folder_names[owner] = f"{prefix}-{len(self._folder_names) + 1}"
        return f"{CONFIGURATION}/{self._folder_names[owner]}/{name}"

    def manifest_entry(self, copied: Container[str]) -> CapturedConfiguration:
        """Builds the manifest's record of the configuration. A file not in `copied` is a gap."""
        configuration = self._configuration
        files = []
        gaps = [
            ConfigurationGap(gap.scope, gap.project, gap.file, gap.reason)
            for gap in configuration.not_examined
        ]
        for file, item in zip(configuration.files, self.items, strict=True):
            identity = file.scope, file.project, file.name
            if item.path in copied:
                files.append(CapturedConfigurationFile(item.path, file.kind, *identity))
            else:
                gaps.append(ConfigurationGap(*identity, "it could not be copied"))
        return CapturedConfiguration(
            configuration.is_collected,
            files,
            configuration.projects,
            gaps,
            follows_references=True,
            home=configuration.home,
        )


def not_collected(layout: Layout, selected: list[SnapshotItem]) -> list[NotCollected]:
    """Lists the token files and the folders that exist, and that a snapshot omits on purpose."""
    entries = []
    for credential, path, _ in token_files(layout, Warnings()):
        mode = rights = None
        with suppress(OSError):
            if access.HAS_MODES:
                status = path.stat()
                # One assignment, so that a failure leaves both unknown.
                mode, rights = access.mode_text(status), access.access_of(path, status)
        entries.append(NotCollected(str(path), _TOKENS_REASON, credential, mode, rights))
    for path, reason in _left_out_folders(layout):
        if os.path.isdir(path) and not any(item.source.is_relative_to(path) for item in selected):
            entries.append(NotCollected(str(path), reason))
    return entries


def _left_out_folders(layout: Layout) -> Iterator[tuple[Path, str]]:
    """Yields each folder that a snapshot omits on purpose, existing or not, with the reason."""
    for root in dict.fromkeys([*layout.config_roots, *layout.project_roots]):
        for name, reason in _LEFT_OUT_OF_ROOTS.items():
            yield root / name, reason
    if layout.user_directory:
        for name, reason in _LEFT_OUT_OF_USER_DIRECTORY.items():
            yield layout.user_directory / name, reason
