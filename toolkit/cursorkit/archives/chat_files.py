"""Brings a chat's files in an archive up to date: its copies in other stores, and what it cites."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cursorkit.archives.chat_rows import workspace_directory
from cursorkit.archives.masking import ArchiveMasking
from cursorkit.archives.writing import ArchiveWriter
from cursorkit.chats.compare import transcript_contains, version_of_store
from cursorkit.chats.parts import CopyPart, SessionPart
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import stores
from cursorkit.format.blobs.cited_files import CitedFile, directories_of, folder_owner
from cursorkit.format.indexes.workspaces import description, is_plain_id
from cursorkit.format.keys import CLI_META, DISK_KV
from cursorkit.format.messages.renumbering import Renumbering
from cursorkit.format.model import Conversation, Workspace
from cursorkit.format.stores import cli, host
from cursorkit.format.stores.transcripts import is_transcript
from cursorkit.sources.layout import WORKSPACE_FILE_NAME, Layout
from cursorkit.sqlite.reader import open_without_wal
from cursorkit.sqlite.writing import copy_of
from cursorkit.system import disk
from cursorkit.system.copying import open_source, stamp
from cursorkit.system.files import begins_with

_CHUNK_BYTES = 1 << 20
_DATABASES = (cli.STORE_FILE, host.SESSION)
_DESCRIPTIONS = (cli.META_FILE, cli.PROMPT_HISTORY)


@dataclass
class FileUpdate:
    """Says how the files of a chat's copies differ from those in the archive."""

    chat: Conversation
    offered: list[tuple[Path, Path]] = field(default_factory=list)
    """Each file of the source, and its place in the archive."""
    arriving: dict[str, Path] = field(default_factory=dict)
    """By its name in the archive, the file to put there."""
    archived: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """Archived files that are to be replaced by one that lacks some of their content."""
    moved: list[str] = field(default_factory=list)
    """Archived files whose content arrives under another name."""

    @property
    def loses_messages(self) -> bool:
        """Returns True if the update replaces a file that alone held some of the chat's messages.

        The editor's rows hold all that a transcript does, so for an editor's chat only a store
        counts.
        """
        if self.chat.is_outside_editor:
            return bool(self.lost)
        return any(Path(name).name == cli.STORE_FILE for name in self.lost)


def _has_all_content_of(new: Path, old: Path) -> bool:
    """Returns True if a new version of a transcript or a store has all that the old one has."""
    if is_transcript(old):
        return transcript_contains(new, old)
    if old.name not in _DATABASES:
        return old.name in _DESCRIPTIONS or begins_with(new, old)
    with closing(open_without_wal(old)) as before, closing(open_without_wal(new)) as after:
        try:
            has_rows = set(before.keys(DISK_KV)) <= set(after.keys(DISK_KV))
            return has_rows and version_of_store(after).holds_whole(version_of_store(before))
        except UnreadableError:
            return False


def _require_readable(file: Path) -> None:
    """Reads a file through, so that a fault of the source is not taken for one of the archive."""
    try:
        with open_source(file) as opened:
            while opened.read(_CHUNK_BYTES):
                pass
    except OSError as error:
        raise UnreadableError(explain_os_error(error, file)) from error


class FileArchiver:
    """Copies a chat's transcripts, stores and cited files into an archive."""

    def __init__(
        self, profile: Profile, archive: ArchiveWriter, layout: Layout, masking: ArchiveMasking
    ) -> None:
        """`layout` is the archive's."""
        self._profile, self._archive = profile, archive
        self._layout, self._masking = layout, masking
        self._staged: list[Path] = []
        self._described: set[str] = set()
        self._cited: set[CitedFile] = set()
        self.failures = 0
        """How many files could not be read."""

    def _new_path(self, name: str) -> Path:
        """Returns a path in scratch space, which is cleared once the chat is written."""
        self._staged.append(self._profile.reader.scratch.new_path(name))
        return self._staged[-1]

    def take_copy(self, update: FileUpdate, part: CopyPart) -> None:
        """Adds the files of a transcript or a command-line store to a chat's update."""
        copy, store = part.copy, stores.file_store(part.copy.format)
        for file in part.files:
            if store and store.is_text:
                place = store.roots(self._layout)[0] / file.relative_to(copy.root)
            else:
                root = self._layout.config_roots[0]
                directory = cli.chat_directory(root, copy.folder.name, copy.chat_id)
                place = directory / file.relative_to(copy.entry)
            update.offered.append((file, place))

    def take_session(self, update: FileUpdate, part: SessionPart) -> None:
        """Adds the files of an agent-host session to a chat's update."""
        directory = host.session_directory(self._layout.root / "User", update.chat.id)
        update.offered += [(file, directory / file.name) for file in part.files]

    def take_cited_file(self, file: CitedFile, *, trusts_times: bool = False) -> bool:
        """Archives an image, a plan or the like, keeping any content that it replaces.

        Returns whether anything changed.
        """
        place = directories_of(self._layout, file.folder)[0] / file.name
        target = self._archive.root / self._name_of(place)
        if file in self._cited or not self._is_in_data(file.path):
            return False
        self._cited.add(file)
        if file.is_image:
            self.describe(self._profile.catalog.workspaces.get(folder_owner(file.folder) or ""))
        with self._skipping_if_unreadable(file.path):
            if trusts_times and stamp(file.path) == stamp(target):
                return False
            _require_readable(file.path)
            if not file.path.stat().st_size and target.is_file() and target.stat().st_size:
                self._profile.warnings.add(f"{file.path} is empty, so the archive keeps its own.")
                return False
            masked = self._new_path(file.path.name)
            taken = file.path if file.is_image else self._masking.text_file(file.path, masked)
            if target.is_file() and not disk.has_same_content(taken, target):
                self._archive.keep_file(target)
            return self._archive.put_file(self._name_of(target), taken)
        return False

    def _name_of(self, place: Path) -> str:
        """Returns a path's name relative to the archive's root, masked if need be."""
        return self._masking.name(place.relative_to(self._archive.root).as_posix())

    def _is_in_data(self, file: Path) -> bool:
        """Returns False, and warns, for a link that leads out of someone else's data."""
        if self._profile.layout.contains(file):
            return True
        self._profile.warnings.add(f"{file} is a link that leads out of the data, and is left out.")
        return False

    @contextmanager
    def _skipping_if_unreadable(self, file: Path) -> Iterator[None]:
        """Names a file of the source that can't be read, and lets the work go on."""
        try:
            yield
        except UnreadableError as error:
            self.failures += 1
            self._profile.warnings.add_unreadable(file, str(error))

    def _staged_copy(self, file: Path) -> Path:
        """Returns the file to archive for `file`: masked if need be, and with any WAL folded in."""
        if file.name not in _DATABASES:
            _require_readable(file)
            return self._masking.text_file(file, self._new_path(file.name))
        with closing(copy_of(self._profile.reader.open(file), self._new_path(file.name))) as copy:
            self._masking.store(copy)
        return copy.path

    def decide(self, update: FileUpdate) -> None:
        """Prepares the files that arrive, and compares them with those that the archive has."""
        root, arriving = self._archive.root, update.arriving
        offered = [(file, place) for file, place in update.offered if self._is_in_data(file)]
        for file, place in sorted(offered, key=lambda pair: stamp(pair[0]) or (0,), reverse=True):
            with self._skipping_if_unreadable(file):
                if (name := self._name_of(place)) not in arriving:
                    arriving[name] = self._staged_copy(file)
                elif file.name not in _DESCRIPTIONS:  # the same place, under another root
                    self._archive.keep_file(self._staged_copy(file), update.chat.id)
        update.archived = self._archive.files_of(update.chat.id)
        for old in update.archived:
            namesakes = (file for new, file in arriving.items() if Path(new).name == Path(old).name)
            if old in arriving and not _has_all_content_of(arriving[old], root / old):
                update.lost.append(old)
            elif old not in arriving and any(
                _has_all_content_of(file, root / old) for file in namesakes
            ):
                update.moved.append(old)

    def keep_version(self, update: FileUpdate, renumbering: Renumbering) -> None:
        """Copies the archive's present files of a chat to the id of its earlier version."""
        chat_id = update.chat.id
        for name in update.archived:
            file, new_name = self._archive.root / name, renumbering.path(Path(name)).as_posix()
            if file.name == cli.STORE_FILE:
                with (
                    closing((old := open_without_wal(file)).connection),
                    closing(copy_of(old, self._new_path(file.name))) as copy,
                ):
                    if meta := cli.edited_meta(copy, partial(renumbering.header, chat_id)):
                        copy.put(CLI_META, meta)
                file = copy.path
            if new_name != name:
                self._archive.put_file(new_name, file, renumbering.id_of(chat_id))

    def write(self, update: FileUpdate, *, has_version: bool) -> bool:
        """Puts a chat's new and changed files into the archive.

        Returns whether anything changed.
        """
        archive, is_changed = self._archive, False
        if not has_version:
            for name in update.lost:
                archived = archive.root / name
                if is_transcript(archived) and transcript_contains(archived, update.arriving[name]):
                    del update.arriving[name]  # it was cut short, and has nothing new
                else:
                    archive.keep_file(archived, update.chat.id)
        for name, file in update.arriving.items():
            is_changed |= archive.put_file(name, file, update.chat.id)
        for name in update.moved:
            archive.remove_file(name)
        while self._staged:
            self._staged.pop().unlink(missing_ok=True)
        return is_changed

    def describe(self, workspace: Workspace | None) -> None:
        """Writes a workspace's `workspace.json` into the archive, once."""
        if (
            workspace
            and workspace.location
            and is_plain_id(workspace.id)
            and workspace.id not in self._described
        ):
            self._described.add(workspace.id)
            file = self._new_path(WORKSPACE_FILE_NAME)
            file.write_bytes(self._masking.data(description(workspace, workspace.location)))
            self._archive.put_file(
                f"{workspace_directory(workspace.id)}/{WORKSPACE_FILE_NAME}", file
            )
