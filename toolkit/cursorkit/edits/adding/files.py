"""Plans to import a chat's files: its transcripts, and the images and plans that it cites."""

from pathlib import Path

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.chats.compare import is_start_of, transcript_contains
from cursorkit.chats.parts import CopyPart
from cursorkit.chats.profile import Profile
from cursorkit.edits.workspaces import ensure_workspace
from cursorkit.errors import explain_os_error
from cursorkit.format.blobs.cited_files import (
    CitedFile,
    directories_of,
    folder_kind,
    folder_owner,
    name_beside,
)
from cursorkit.format.messages.renumbering import Renumbering
from cursorkit.format.model import Workspace
from cursorkit.format.stores.base import FileStore
from cursorkit.paths.location import Location
from cursorkit.sources.archive import EARLIER_FILES
from cursorkit.sources.layout import DataKind
from cursorkit.system import disk
from cursorkit.system.copying import open_source
from cursorkit.system.files import is_within, read_small
from cursorkit.system.hashing import hash_file
from cursorkit.text.jsontext import to_text


class FileImporter:
    """Plans to import a chat's files. Each method returns whether it planned anything."""

    def __init__(self, source: Profile, builder: PlanBuilder, *, may_replace: bool) -> None:
        self._source, self._builder, self._may_replace = source, builder, may_replace
        self._layout = builder.profile.layout
        self.taken: set[Path] = set()
        """The source's images, plans and canvases that were wanted."""

    def is_source_file(self, file: Path, root: Path) -> bool:
        """Returns True if a file of the source can be read and is inside it. If not, it says so."""
        if not file.is_file():
            return False
        if not is_within(file, root):
            self._builder.note(f"{file} is a link that leads out of the source, and is left out.")
            return False
        try:
            open_source(file).close()
        except OSError as error:
            self._builder.profile.warnings.add_unreadable(file, explain_os_error(error, file))
            return False
        return True

    def writable(self, directories: list[Path], what: str) -> Path | None:
        """Returns the first of the destination's directories, if it may be written."""
        if not directories:
            self._builder.note(f"{what} are left out: give --data the home directory to get them.")
            return None
        return directories[0] if self._builder.may_write_or_note(directories[0], what) else None

    def add_transcript(
        self, store: FileStore, part: CopyPart, location: Location | None, renumbering: Renumbering
    ) -> bool:
        """Plans to copy a transcript, unless the destination has all of it or a different one."""
        builder, copy = self._builder, part.copy
        root = self.writable(store.roots(self._layout), store.description)
        if not (root and self.is_source_file(copy.file, copy.root)):
            return False
        catalog, new_id = builder.profile.catalog, renumbering.id_of(copy.chat_id)
        present = catalog.conversations.get(new_id)
        ours = [own.file for own in present.copies if own.format is copy.format] if present else []
        if any(transcript_contains(file, copy.file) for file in ours):
            return False
        folder = location and store.folder_for(root, location, catalog.platform)
        folder = folder or root / copy.folder.relative_to(copy.root)
        target = folder / renumbering.path(copy.file.relative_to(copy.folder))
        if not builder.pending.exists(target):
            builder.add_file(copy.file, target, new_id)
            return True
        found = builder.pending.locate(target)
        if found is None or transcript_contains(found, copy.file):
            return False
        is_longer = copy.file.stat().st_size >= found.stat().st_size
        if is_longer and transcript_contains(copy.file, found):
            builder.write_file(target, read_small(copy.file))
            return True
        builder.note(f"Conflict: {target} differs from the source's, and stays as it is.")
        return False

    def add_cited_file(
        self, file: CitedFile, folder: str, chat_id: str | None, workspace: Workspace | None
    ) -> bool:
        """Puts an image, a plan or a canvas into `folder`. An image's is that of `workspace`."""
        builder, what = self._builder, f"The chats' {folder_kind(folder)}"
        directory = self.writable(directories_of(self._layout, folder), what)
        top = file.path.parents[file.name.count("/") + 1]
        if not (directory and self.is_source_file(file.path, top)):
            return False
        target = directory / file.name
        self.taken.add(file.path)
        builder.required.files.add(target)
        if not builder.first_visit(target):
            return False
        if builder.pending.exists(target):
            return self._add_other_version(file.path, target, chat_id)
        if file.is_image:
            owner = folder_owner(folder) or ""
            ensure_workspace(builder, workspace or Workspace(owner, None))
        builder.add_file(file.path, target, chat_id)
        return True

    def _add_other_version(self, file: Path, target: Path, chat_id: str | None) -> bool:
        """Plans to import a file that differs here: in place of the local one, or beside it.

        A plan can be edited on both sides, and nothing in it says which version is the later.
        """
        builder = self._builder
        present = builder.pending.locate(target)
        if present is None or disk.has_same_content(present, file):
            return False
        is_older = file.stat().st_mtime < present.stat().st_mtime
        if not self._may_replace and _is_masked_form(file, present):
            return False
        is_outdated = self._may_replace and self._has_replaced(present) and not is_older
        if is_outdated or present.stat().st_size == 0:
            builder.write_file(target, read_small(file))
            return True
        beside = target.with_name(name_beside(target.name, hash_file(file)))
        if builder.pending.exists(beside):
            return False
        builder.add_file(file, beside, chat_id)
        builder.note(f"{target} differs from the source's, which comes as {beside.name}.")
        return True

    def _has_replaced(self, file: Path) -> bool:
        """Returns True if the source is an archive that held this content, and has moved on."""
        layout = self._source.layout
        earlier = layout.root / EARLIER_FILES / hash_file(file)
        return layout.kind is DataKind.ARCHIVE and earlier.is_file()


def _is_masked_form(file: Path, original: Path) -> bool:
    """Returns True if a file is only the original, or its start, with secrets masked."""
    return is_start_of(to_text(read_small(file)), to_text(read_small(original)))
