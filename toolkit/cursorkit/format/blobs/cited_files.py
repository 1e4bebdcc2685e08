"""Finds the files that chats link to in Cursor's own folders: images, plans, canvases, uploads.

The copies of files that Cursor makes for each request count too: a prompt cites them by the
request's id. Here a "folder" is a name that is the same on every machine, such as `.cursor/plans`
or `workspaceStorage/<id>/images`, and a "directory" is a real path.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.system.files import is_desktop_litter, is_real_directory
from cursorkit.text import bytesearch
from cursorkit.text.jsontext import to_text

IMAGES, CANVASES = "images", "canvases"
PLANS_FOLDER = ".cursor/plans"
PROJECT_FOLDERS = (CANVASES, "uploads", "assets", "agent-tools")
"""The folders in `.cursor/projects/<slug>` whose files belong to the chats that link to them."""
CHECKPOINTS = "checkpoints"
CHECKPOINT_KEEPERS = ("anysphere.cursor-commits", "anysphere.cursor-retrieval")
CHECKPOINT_FOLDERS = [f"globalStorage/{keeper}/{CHECKPOINTS}" for keeper in CHECKPOINT_KEEPERS]
"""The folders that hold a subfolder, named by its id, for each request that changed files."""
_REQUEST_ID = re.compile(rb'"requestId":\s*"([\w-]+)"')
_STORAGE = "workspaceStorage"
_DOT_DIRECTORY = ".cursor"
_CANVAS_MARK = ".canvas."  # `x.canvas.tsx` keeps its state in `x.canvas.data.json`

# Prose does not mark where a file's name ends, so this captures the rest of the string or line.
_TEXT_AFTER_FOLDER = r'/(?=([^"\n]{1,400}))'
# JSON within JSON doubles each backslash again, so a separator may be any number of characters.
_ANY_SEPARATOR = r"[/\\]+"
_FOLDER_PATTERNS = {
    _STORAGE: rf"{_STORAGE}/[\w-]+/{IMAGES}",
    _DOT_DIRECTORY: rf"\.cursor/(?:plans|projects/\w[\w.-]*/(?:{'|'.join(PROJECT_FOLDERS)}))",
}
# Each pattern is keyed by a marker that all its matches contain, which is quicker to look for.
_LINK_PATTERNS = {
    marker.encode(): re.compile(
        f"({folder}){_TEXT_AFTER_FOLDER}".replace("/", _ANY_SEPARATOR).encode()
    )
    for marker, folder in _FOLDER_PATTERNS.items()
}
_IMPORTED_MARK = re.compile(r"\.imported-[0-9a-f]{8}")
_INDEXED_START_LENGTH = 8
_IMAGE_NAME = re.compile(r"[^/:]+\.\w+")
_SEPARATORS = re.compile(_ANY_SEPARATOR)


class FileLink(NamedTuple):
    """Holds a piece of stored text that may name a file in one of Cursor's own folders."""

    folder: str
    text: str
    """The text that follows the folder. It begins with the file's name, and may run past it."""


class CitedFile(NamedTuple):
    """Describes a file in one of Cursor's own folders, which chats may link to."""

    folder: str
    name: str
    path: Path

    @property
    def is_image(self) -> bool:
        """Returns True if the file is in a workspace's `images` folder."""
        return self.folder.startswith(_STORAGE)


def images_folder(workspace_id: str) -> str:
    """Returns the machine-independent name of a workspace's images folder."""
    return f"{_STORAGE}/{workspace_id}/{IMAGES}"


def project_folder(slug: str, name: str) -> str:
    """Returns the machine-independent name of a folder in `.cursor/projects/<slug>`."""
    return f"{_DOT_DIRECTORY}/projects/{slug}/{name}"


def folder_kind(folder: str) -> str:
    """Returns the last part of a folder's name, such as `images` or `plans`."""
    return folder.rpartition("/")[2]


def holds_documents(folder: str) -> bool:
    """Returns True for a folder of plans or canvases, which users also open without their chat."""
    return folder == PLANS_FOLDER or folder_kind(folder) == CANVASES


def folder_owner(folder: str) -> str | None:
    """Returns the workspace id or the project's slug in a folder's name. Plans have neither."""
    return None if folder == PLANS_FOLDER else folder.split("/")[-2]


def file_links(data: bytes) -> set[FileLink]:
    """Finds the links in a stored value to files in Cursor's own folders."""
    links = set()
    for marker, pattern in _LINK_PATTERNS.items():
        if _names_folder(data, marker):
            for folder, text in pattern.findall(data):
                links.add(FileLink(_with_slashes(folder), _with_slashes(text)))
    has_request = bytesearch.contains(data, b'"requestId":')
    for request_id in _REQUEST_ID.findall(data) if has_request else ():
        links.update(FileLink(folder, f"{to_text(request_id)}/") for folder in CHECKPOINT_FOLDERS)
    return links


def _names_folder(data: bytes, name: bytes) -> bool:
    """Returns True if a name occurs with a separator after it, as `.cursor` in code does not."""
    if not bytesearch.contains(data, name):
        return False
    return bytesearch.contains(data, name + b"/") or bytesearch.contains(data, name + b"\\")


def linked_images(data: bytes) -> set[str]:
    """Returns the names of the images that a stored value links to with nothing after the name.

    A message links to its own attached images in that way.
    """
    if not bytesearch.contains(data, _STORAGE.encode()):
        return set()
    links = (link for link in file_links(data) if folder_kind(link.folder) == IMAGES)
    return {link.text for link in links if _IMAGE_NAME.fullmatch(link.text)}


def _with_slashes(path: bytes) -> str:
    """Decodes a path, and replaces each run of slashes and backslashes with one slash."""
    return _SEPARATORS.sub("/", to_text(path))


def directories_of(layout: Layout, folder: str) -> list[Path]:
    """Returns the directories where a folder may be in an installation.

    New files go in the first.
    """
    top, *names = folder.split("/")
    if top == _DOT_DIRECTORY:
        roots = layout.project_roots
        # Cursor keeps plans under the home, even when a variable moves `projects` elsewhere.
        ordered = roots[::-1] if folder == PLANS_FOLDER else roots
        return [root.joinpath(*names) for root in ordered]
    if layout.workspace_storage:
        return [layout.workspace_storage.parent.joinpath(top, *names)]
    # A single database may still lie in its `User` folder.
    return [layout.root.parent.parent.joinpath(top, *names)]


def file_at(layout: Layout, path: Path) -> CitedFile | None:
    """Returns a path as a `CitedFile` if it lies in one of Cursor's own folders, or else None."""
    for directory in path.parents:
        candidates = (
            PLANS_FOLDER,
            *CHECKPOINT_FOLDERS,
            images_folder(directory.parent.name),
            *(project_folder(directory.parent.name, name) for name in PROJECT_FOLDERS),
        )
        for folder in candidates:
            if folder_kind(folder) != directory.name:
                continue
            if directory in directories_of(layout, folder):
                return CitedFile(folder, path.relative_to(directory).as_posix(), path)
    return None


def names_file(link: FileLink, name: str) -> bool:
    """Returns True if a link leads to the named file in its folder, or to that file's canvas."""
    if link.folder in CHECKPOINT_FOLDERS:
        return name.startswith(link.text)
    start = _linked_start(name)
    return link.text.startswith(start) or unquote(link.text).startswith(start)


def name_beside(name: str, sha256: str) -> str:
    """Returns the name under which another version of a file is stored beside the original.

    A link to the original counts as a link to both.
    """
    stem, dot, ending = name.partition(".")
    return f"{stem}.imported-{sha256[:8]}{dot}{ending}"


def is_other_version(name: str) -> bool:
    """Returns True for the name of an extra version of a file, as `name_beside` makes it."""
    return _IMPORTED_MARK.search(name) is not None


def _linked_start(name: str) -> str:
    """Returns the text that a link to a file begins with. All files of one canvas share it."""
    original_name = _IMPORTED_MARK.sub("", name)
    stem, canvas_mark, _ = original_name.partition(_CANVAS_MARK)
    return stem + canvas_mark


class CitedFiles:
    """Looks up the files that chats link to in one installation.

    Each folder is listed only once.
    """

    def __init__(self, layout: Layout, warnings: Warnings) -> None:
        self._layout = layout
        self._warnings = warnings
        self._files_by_folder: dict[str, list[CitedFile]] = {}
        self._files_by_start: dict[str, dict[str, list[CitedFile]]] = {}

    def folders(self) -> list[str]:
        """Returns the name of every existing folder that holds files which chats may link to."""
        layout = self._layout
        folders = [PLANS_FOLDER, *CHECKPOINT_FOLDERS]
        for directory in layout.workspace_directories(self._warnings):
            folders.append(images_folder(directory.name))
        for root in layout.project_roots:
            for project in layout.list_directory(root / "projects", self._warnings):
                folders += [project_folder(project.name, name) for name in PROJECT_FOLDERS]
        return [
            folder
            for folder in dict.fromkeys(folders)
            if any(map(os.path.isdir, directories_of(layout, folder)))
        ]

    def in_folder(self, folder: str) -> list[CitedFile]:
        """Returns the files in a folder, at any depth. Of two with one name, the first wins."""
        if folder not in self._files_by_folder:
            by_name: dict[str, CitedFile] = {}
            for directory in directories_of(self._layout, folder):
                for path in self._files_under(directory):
                    name = path.relative_to(directory).as_posix()
                    by_name.setdefault(name, CitedFile(folder, name, path))
            self._files_by_folder[folder] = list(by_name.values())
        return self._files_by_folder[folder]

    def _files_under(self, directory: Path) -> Iterator[Path]:
        """Yields the files under a directory at any depth, less the system's litter files."""
        for path in self._layout.list_directory(directory, self._warnings):
            if is_real_directory(path):
                yield from self._files_under(path)
            elif os.path.isfile(path) and not is_desktop_litter(path.name):
                yield path

    def linked(self, link: FileLink, own_folders: Iterable[str]) -> list[CitedFile]:
        """Returns the files that a link leads to.

        A chat's history is never rewritten, so after a move a link in it names the old folder. The
        file is then in the folder of the same kind among `own_folders`, the folders of the chat's
        project.
        """
        same_kind = (
            folder for folder in own_folders if folder_kind(folder) == folder_kind(link.folder)
        )
        for folder in (link.folder, *same_kind):
            candidates = self._candidates(folder, link)
            files = [file for file in candidates if names_file(link, file.name)]
            if files:
                return files
        return []

    def _candidates(self, folder: str, link: FileLink) -> list[CitedFile]:
        """Narrows a folder, which may be large, to the files whose names begin like a link's."""
        if folder not in self._files_by_start:
            self._files_by_start[folder] = {}
            for file in self.in_folder(folder):
                start = _linked_start(file.name)[:_INDEXED_START_LENGTH]
                self._files_by_start[folder].setdefault(start, []).append(file)
        files_by_start = self._files_by_start[folder]
        if not files_by_start:
            return []
        texts = {link.text, unquote(link.text)}
        starts = {text[:length] for text in texts for length in range(1, _INDEXED_START_LENGTH + 1)}
        return [file for start in sorted(starts) for file in files_by_start.get(start, ())]
