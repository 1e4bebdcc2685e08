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
from cursorkit.format.configuration.credentials import token_files
from cursorkit.format.configuration.finding import FoundFile, find_files
from cursorkit.format.file_versions.on_disk import (
    BACKUPS,
    HISTORY,
)
from cursorkit.format.messages.texts import PLANS, SEARCH_INDEX
from cursorkit.format.model import Workspace
from cursorkit.format.stores import cli, sdk
from cursorkit.format.stores.transcripts import CITED_BY_CHATS, TRUST
from cursorkit.reporting import Warnings
from cursorkit.sources.folders import Folders
from cursorkit.sources.layout import DATABASE_NAME, WORKSPACE_FILE_NAME, Layout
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

# A tree says what to take. A name ending in `*` is a prefix; None takes all that is there.
Tree = dict[str, "Tree | None"]

_DATABASES: Tree = {f"{DATABASE_NAME}*": None}
_USER: Tree = {
    "globalStorage": {
        **_DATABASES,
        "storage.json": None,
        f"{SEARCH_INDEX}*": None,
        "anysphere.cursor-agent-host": None,
        **{name: {CHECKPOINTS: None} for name in CHECKPOINT_KEEPERS},
    },
    HISTORY: None,
    "workspaceStorage": {
        "*": {**_DATABASES, WORKSPACE_FILE_NAME: None, IMAGES: None, "obsolete": None}
    },
    "profiles": {"*": {"globalStorage": _DATABASES}},
}
_PROJECT_ROOT: Tree = {
    # Not the whole of a project's directory: it also holds MCP tokens and a socket.
    "projects": {
        stores.TRANSCRIPTS.inner: None,
        "*": dict.fromkeys((stores.TRANSCRIPTS.inner, sdk.FOLDER, TRUST, *CITED_BY_CHATS)),
    },
    sdk.FOLDER: None,
    PLANS: None,
    "ai-tracking": None,
}


class SnapshotItem(NamedTuple):
    source: Path
    path: str
    is_database: bool
    may_hold_chats: bool = True

    def size(self) -> int:
        suffixes = ("", *PENDING_SUFFIXES) if self.is_database else ("",)
        files = (sidecar(self.source, suffix) for suffix in suffixes)
        return sum(os.path.getsize(file) for file in files if os.path.isfile(file))


def _is_database(name: str) -> bool:
    if name.endswith((*SIDECARS, ".json")):
        return False
    return name.startswith(DATABASE_NAME) or name.endswith((".db", ".sqlite"))


class Selection:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.items: list[SnapshotItem] = []
        self.skipped: list[Skipped] = []
        self.project_stores: dict[str, str] = {}
        roots = filter(may_exist, dict.fromkeys((*layout.project_roots, *layout.config_roots)))
        places = {root: f"{CAPTURED}/roots/{number}" for number, root in enumerate(roots, 1)}
        self.config_roots = [places[root] for root in layout.config_roots if root in places]
        self.project_roots = [places[root] for root in layout.project_roots if root in places]
        if layout.user_directory is None:
            self._add_lone_database(layout.root)
            return
        self._add_tree(layout.user_directory, USER_DIRECTORY, _USER)
        if layout.user_directory != layout.root:
            self._add_tree(layout.data_directory / BACKUPS, f"{CAPTURED}/{BACKUPS}", None)
        for root, place in places.items():
            kept = (each for store in stores.file_stores() for each in store.roots(layout))
            tree: Tree = {each.name: None for each in kept if each.parent == root}
            tree |= {cli.ACP_FOLDER: None} if root in layout.config_roots else {}
            tree |= _PROJECT_ROOT if root in layout.project_roots else {}
            self._add_tree(root, place, tree)
        if layout.home:
            self._add_tree(layout.home / ".cursor-agents", f"{HOME}/.cursor-agents", None)

    def _add_lone_database(self, file: Path) -> None:
        """It takes the usual name and place, so that every snapshot is read the same way."""
        place = f"{USER_DIRECTORY}/globalStorage"
        if self._layout.global_database is None:
            place = f"{USER_DIRECTORY}/workspaceStorage/{file.parent.name}"
            tree: Tree = {WORKSPACE_FILE_NAME: None, IMAGES: None}
            self._visit(file.parent, place, tree, file.parent, ())
        real = real_path(file)
        self._add_file(real, f"{place}/{DATABASE_NAME}", real.parent)

    def add_project_stores(
        self, workspaces: Iterable[Workspace], folders: Folders
    ) -> list[SnapshotItem]:
        """Select each `<project>/.cursor/state.vscdb` once. Returns the new items."""
        start = len(self.items)
        places: dict[Path, str] = {}
        for workspace in workspaces if self._layout.user_directory else ():
            location = None if workspace.is_file else workspace.location
            folder = folders.inside_data(location) if location else None
            if folder is None or not may_exist(folder / ".cursor" / DATABASE_NAME):
                continue
            if folder not in places:
                places[folder] = f"{CAPTURED}/project-stores/{len(places) + 1}"
                if self._stays_in_data(folder):
                    self._visit(folder / ".cursor", places[folder], _DATABASES, folder, ())
            self.project_stores[workspace.id] = f"{places[folder]}/{DATABASE_NAME}"
        return self.items[start:]

    def _stays_in_data(self, top: Path) -> bool:
        """This user's directories may be links. Those of a home that was handed over may not."""
        layout = self._layout
        bound = layout.home or layout.root
        if layout.is_own or not top.is_relative_to(bound):
            return True
        if is_within(top, bound) or is_within(top, layout.root):
            return True
        self._skip_link(top, is_loss=True)
        return False

    def _add_tree(self, top: Path, path: str, tree: Tree | None) -> None:
        if may_exist(top) and self._stays_in_data(top):
            self._visit(top, path, tree, top, ())

    def _visit(
        self, source: Path, path: str, tree: Tree | None, top: Path, above: tuple[str, ...]
    ) -> None:
        try:
            mode = os.lstat(source).st_mode
            if not stat.S_ISREG(mode):  # on Windows, a junction passes for a directory
                if not is_within(source, top):
                    is_loss = _is_database(source.name) or os.path.isdir(source)
                    self._skip_link(
                        source, is_loss=is_loss or stores.TRANSCRIPTS.inner in source.parts
                    )
                    return
                source = real_path(source) if stat.S_ISLNK(mode) else source
                mode = os.stat(source).st_mode
            if stat.S_ISDIR(mode):
                self._visit_directory(source, path, tree, top, above)
            elif not stat.S_ISREG(mode):
                self.skip(source, "it is not a regular file", is_loss=_is_database(source.name))
            elif tree is None:
                self._add_file(source, path, top)
        except FileNotFoundError:
            self.skip(source, "it is gone, or is a symlink to nothing", is_loss=False)
        except OSError as error:
            self.skip(source, explain_os_error(error, source), is_loss=True)

    def _visit_directory(
        self, source: Path, path: str, tree: Tree | None, top: Path, above: tuple[str, ...]
    ) -> None:
        real = str(real_path(source))
        if real in above:
            self.skip(source, "a symlink inside it leads back to it", is_loss=False)
            return
        names = set(os.listdir(source))
        beside = {name + suffix for name in filter(_is_database, names) for suffix in SIDECARS}
        for name in sorted(names - beside):
            for pattern, branch in ({"*": None} if tree is None else tree).items():
                if name == pattern or (pattern.endswith("*") and name.startswith(pattern[:-1])):
                    self._visit(source / name, f"{path}/{name}", branch, top, (*above, real))
                    break

    def _add_file(self, source: Path, path: str, top: Path) -> None:
        # A saved copy of the user's own `.db` file is a plain file.
        is_copy = path.startswith(f"{USER_DIRECTORY}/{HISTORY}/")
        is_database = not is_copy and _is_database(path.rpartition("/")[2])
        for file in (sidecar(source, suffix) for suffix in PENDING_SUFFIXES if is_database):
            if file.is_symlink() and not is_within(file, top):
                self.skip(source, f"{file.name} is a symlink out of the data", is_loss=True)
                return
        self.items.append(SnapshotItem(source, path, is_database))

    def _skip_link(self, source: Path, *, is_loss: bool) -> None:
        reason = f"it is a symlink to {real_path(source)}, outside the data"
        self.skip(source, reason, is_loss=is_loss)

    def skip(self, source: Path, reason: str, *, is_loss: bool) -> None:
        self.skipped.append(Skipped(str(source), reason.rstrip("."), is_loss))


class ConfigurationCapture:
    def __init__(self, layout: Layout, folders: Folders, workspaces: Iterable[Workspace]) -> None:
        self._found = find_files(layout, folders, workspaces)
        self._folders: dict[object, str] = {}
        self.items = [
            SnapshotItem(file.path, self._place(file), is_database=False, may_hold_chats=False)
            for file in self._found.files
        ]

    def _place(self, file: FoundFile) -> str:
        """`home`, `project-<n>` or `other-<n>`, and below that the file's own path."""
        if file.name.startswith("~/") and not file.project:
            return f"{CONFIGURATION}/home/{file.name[2:]}"
        word = "project" if file.project else "other"
        name = file.name if file.project else PurePosixPath(file.name).name
        folder = self._folders.setdefault(
            file.project or file.path.parent, f"{word}-{len(self._folders) + 1}"
        )
        return f"{CONFIGURATION}/{folder}/{name}"

    def described(self, copied: Container[str]) -> CapturedConfiguration:
        found, files = self._found, []
        gaps = [ConfigurationGap(g.scope, g.project, g.file, g.reason) for g in found.not_examined]
        for file, item in zip(found.files, self.items, strict=True):
            where = file.scope, file.project, file.name
            if item.path in copied:
                files.append(CapturedConfigurationFile(item.path, file.kind, *where))
            else:
                gaps.append(ConfigurationGap(*where, "it could not be copied"))
        return CapturedConfiguration(found.is_collected, files, found.projects, gaps)


_TOKENS = "it holds nothing but tokens"
_IN_ROOT = {
    "extensions": "only the list of extensions is captured",
    "plugins": "only the manifests and the configuration of plugins are captured",
    "worktrees": "these are copies of projects",
}
_IN_USER = {"globalStorage/mcp-oauth-attempts": _TOKENS}


def not_collected(layout: Layout, taken: list[SnapshotItem]) -> list[NotCollected]:
    found = []
    for name, path, _ in token_files(layout, Warnings()):
        mode = rights = None
        with suppress(OSError):
            if access.HAS_MODES:
                status = path.stat()
                mode, rights = access.mode_text(status), access.access_of(path, status)
        found.append(NotCollected(str(path), _TOKENS, name, mode, rights))
    for path, reason in _folders(layout):
        if os.path.isdir(path) and not any(item.source.is_relative_to(path) for item in taken):
            found.append(NotCollected(str(path), reason))
    return found


def _folders(layout: Layout) -> Iterator[tuple[Path, str]]:
    for root in dict.fromkeys([*layout.config_roots, *layout.project_roots]):
        yield from ((root / name, reason) for name, reason in _IN_ROOT.items())
    if user := layout.user_directory:
        yield from ((user / name, reason) for name, reason in _IN_USER.items())
