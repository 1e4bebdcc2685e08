"""Finds the files that chats link to in Cursor's own folders: images, plans, canvases, uploads.

The copies of files that Cursor makes for each request count too: a prompt cites them by its id.
A folder has one name on every machine, such as `.cursor/plans` or `workspaceStorage/<id>/images`.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.system.files import is_litter, is_real_directory
from cursorkit.text import bytesearch
from cursorkit.text.jsontext import to_text

IMAGES, CANVASES = "images", "canvases"
PLANS_FOLDER = ".cursor/plans"
PROJECT_FOLDERS = (CANVASES, "uploads", "assets", "agent-tools")
"""The folders in `.cursor/projects/<slug>` whose files belong to the chats that link to them."""
CHECKPOINTS = "checkpoints"
CHECKPOINT_KEEPERS = ("anysphere.cursor-commits", "anysphere.cursor-retrieval")
CHECKPOINT_FOLDERS = [f"globalStorage/{keeper}/{CHECKPOINTS}" for keeper in CHECKPOINT_KEEPERS]
"""Each holds a folder for every request that changed files, named by the request's id."""
_REQUEST_ID = re.compile(rb'"requestId":\s*"([\w-]+)"')
_STORAGE, _DOT_DIRECTORY = "workspaceStorage", ".cursor"
_CANVAS = ".canvas."  # `x.canvas.tsx` keeps its state in `x.canvas.data.json`

# JSON within JSON doubles each backslash again. Prose does not mark where a name ends.
_THEN_A_NAME = r'/(?=([^"\n]{1,400}))'
_PATTERNS = {
    start.encode(): re.compile(f"({folder}){_THEN_A_NAME}".replace("/", r"[/\\]+").encode())
    for start, folder in (
        (_STORAGE, rf"{_STORAGE}/[\w-]+/{IMAGES}"),
        (_DOT_DIRECTORY, rf"\.cursor/(?:plans|projects/\w[\w.-]*/(?:{'|'.join(PROJECT_FOLDERS)}))"),
    )
}
_IMPORTED = re.compile(r"\.imported-[0-9a-f]{8}")
_START_LENGTH = 8
_IMAGE_NAME = re.compile(r"[^/:]+\.\w+")
_SEPARATORS = re.compile(r"[/\\]+")


class FileLink(NamedTuple):
    """A place in a stored value that may name one of these files."""

    folder: str
    text: str
    """All that follows the folder. It begins with the file's name."""


class CitedFile(NamedTuple):
    folder: str
    name: str
    path: Path

    @property
    def is_image(self) -> bool:
        return self.folder.startswith(_STORAGE)


def images_folder(workspace_id: str) -> str:
    return f"{_STORAGE}/{workspace_id}/{IMAGES}"


def project_folder(slug: str, name: str) -> str:
    return f"{_DOT_DIRECTORY}/projects/{slug}/{name}"


def folder_kind(folder: str) -> str:
    """Returns the last part of a folder's name, such as `images` or `plans`."""
    return folder.rpartition("/")[2]


def holds_documents(folder: str) -> bool:
    """Whether a folder holds plans or canvases, which the user also opens without their chat."""
    return folder == PLANS_FOLDER or folder_kind(folder) == CANVASES


def folder_owner(folder: str) -> str | None:
    """Returns the workspace id or the project's slug in a folder's name. Plans have neither."""
    return None if folder == PLANS_FOLDER else folder.split("/")[-2]


def file_links(data: bytes) -> set[FileLink]:
    links = set()
    for start, pattern in _PATTERNS.items():
        if bytesearch.contains(data, start):
            for folder, text in pattern.findall(data):
                links.add(FileLink(_with_slashes(folder), _with_slashes(text)))
    for request_id in _REQUEST_ID.findall(data):
        links.update(FileLink(folder, f"{to_text(request_id)}/") for folder in CHECKPOINT_FOLDERS)
    return links


def linked_images(data: bytes) -> set[str]:
    """Returns the names of the images that are the whole of a link, as a message's own are."""
    links = (link for link in file_links(data) if folder_kind(link.folder) == IMAGES)
    return {link.text for link in links if _IMAGE_NAME.fullmatch(link.text)}


def _with_slashes(path: bytes) -> str:
    return _SEPARATORS.sub("/", to_text(path))


def directories_of(layout: Layout, folder: str) -> list[Path]:
    """Returns where a folder may be in some data. A new file goes into the first."""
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
    """Says which of these files a path is, if any."""
    for directory in path.parents:
        candidates = (
            PLANS_FOLDER,
            *CHECKPOINT_FOLDERS,
            images_folder(directory.parent.name),
            *(project_folder(directory.parent.name, name) for name in PROJECT_FOLDERS),
        )
        for folder in candidates:
            if folder_kind(folder) == directory.name and directory in directories_of(
                layout, folder
            ):
                return CitedFile(folder, path.relative_to(directory).as_posix(), path)
    return None


def names_file(link: FileLink, name: str) -> bool:
    """Whether a link leads to the file of that name in its folder, or to its canvas."""
    if link.folder in CHECKPOINT_FOLDERS:
        return name.startswith(link.text)
    start = _linked_start(name)
    return link.text.startswith(start) or unquote(link.text).startswith(start)


def name_beside(name: str, sha256: str) -> str:
    """Returns the name for another version of a file. Links to the one count for both."""
    stem, dot, ending = name.partition(".")
    return f"{stem}.imported-{sha256[:8]}{dot}{ending}"


def is_other_version(name: str) -> bool:
    """Returns True for a name that `name_beside` made."""
    return _IMPORTED.search(name) is not None


def _linked_start(name: str) -> str:
    """Returns how a link to a file begins. All the files of one canvas share that."""
    stem, mark, _ = _IMPORTED.sub("", name).partition(_CANVAS)
    return stem + mark


class CitedFiles:
    """Looks such files up in one installation. Each folder is listed once."""

    def __init__(self, layout: Layout, warnings: Warnings) -> None:
        self._layout, self._warnings = layout, warnings
        self._listed: dict[str, list[CitedFile]] = {}
        self._by_start: dict[str, dict[str, list[CitedFile]]] = {}

    def folders(self) -> list[str]:
        """Returns every folder that exists."""
        layout, folders = self._layout, [PLANS_FOLDER, *CHECKPOINT_FOLDERS]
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
        if folder not in self._listed:
            found: dict[str, CitedFile] = {}
            for directory in directories_of(self._layout, folder):
                for path in self._files_under(directory):
                    name = path.relative_to(directory).as_posix()
                    found.setdefault(name, CitedFile(folder, name, path))
            self._listed[folder] = list(found.values())
        return self._listed[folder]

    def _files_under(self, directory: Path) -> Iterator[Path]:
        for path in self._layout.list_directory(directory, self._warnings):
            if is_real_directory(path):
                yield from self._files_under(path)
            elif os.path.isfile(path) and not is_litter(path.name):
                yield path

    def linked(self, link: FileLink, own_folders: Iterable[str]) -> list[CitedFile]:
        """Returns the files that a link leads to.

        History is never rewritten, so after a move it names the old folder. The file is then in
        the one of the same kind among `own_folders`, which are those of the chat's project.
        """
        alike = (own for own in own_folders if folder_kind(own) == folder_kind(link.folder))
        for folder in (link.folder, *alike):
            if found := [
                file for file in self._candidates(folder, link) if names_file(link, file.name)
            ]:
                return found
        return []

    def _candidates(self, folder: str, link: FileLink) -> list[CitedFile]:
        """Narrows a folder, which may be large, to the files that begin as the link does."""
        if folder not in self._by_start:
            self._by_start[folder] = {}
            for file in self.in_folder(folder):
                self._by_start[folder].setdefault(
                    _linked_start(file.name)[:_START_LENGTH], []
                ).append(file)
        if not self._by_start[folder]:
            return []
        texts = {link.text, unquote(link.text)}
        starts = {text[:length] for text in texts for length in range(1, _START_LENGTH + 1)}
        return [file for start in sorted(starts) for file in self._by_start[folder].get(start, ())]
