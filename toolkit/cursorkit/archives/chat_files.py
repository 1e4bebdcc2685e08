"""Brings one chat's files in an archive up to date: transcripts, stores and images."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cursorkit.archives.lists import workspace_directory
from cursorkit.archives.masking import Masking
from cursorkit.archives.writing import ArchiveWriter
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format import stores
from cursorkit.format.model import Conversation, Workspace
from cursorkit.format.renumbering import Renumbering
from cursorkit.format.stores import cli, host
from cursorkit.format.tables import CLI_META, DISK_KV
from cursorkit.format.workspaces import IMAGES, description, is_plain_id
from cursorkit.sources.layout import WORKSPACE_FILE_NAME, Layout
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.reader import open_without_wal
from cursorkit.sqlite.writing import copy_of
from cursorkit.system.files import begins_with, is_within

_DATABASES = (cli.STORE, host.SESSION)
_DESCRIPTIONS = (cli.META, cli.PROMPT_HISTORY)


class FileUpdate(NamedTuple):
    arriving: dict[str, Path]
    """By its name in the archive, the file to put there."""
    archived: list[str]
    lost: list[str]
    """Archived files that are to be replaced by one that lacks some of their content."""
    moved: list[str]
    """Those whose content arrives under another name."""


def _contents(database: Database) -> set[str | None]:
    return {*cli.message_digests(database), *database.keys(DISK_KV)}


def _continues(new: Path, old: Path) -> bool:
    if old.name not in _DATABASES:
        return old.name in _DESCRIPTIONS or begins_with(new, old)
    before, after = open_without_wal(old), open_without_wal(new)
    with closing(before.connection), closing(after.connection):
        try:
            return _contents(before) <= _contents(after)
        except UnreadableError:
            return False


class FileArchiver:
    def __init__(
        self, profile: Profile, archive: ArchiveWriter, layout: Layout, masking: Masking
    ) -> None:
        """`layout` is the archive's."""
        self._profile, self._archive, self._layout, self._masking = (
            profile,
            archive,
            layout,
            masking,
        )
        self._staged: list[Path] = []
        self._described: set[str] = set()

    def _new_path(self, name: str) -> Path:
        self._staged.append(self._profile.reader.scratch.new_path(name))
        return self._staged[-1]

    def _places(self, chat: Conversation) -> Iterator[tuple[Path, Path]]:
        """Each of its files, and where that goes."""
        for copy in chat.copies:
            if (store := stores.file_store(copy.format)) and store.is_text:
                yield copy.file, store.roots(self._layout)[0] / copy.file.relative_to(copy.root)
            elif store:
                directory = cli.chat_directory(
                    self._layout.config_roots[0], copy.folder.name, chat.id
                )
                yield from ((copy.entry / n, directory / n) for n in (cli.STORE, *_DESCRIPTIONS))
        for file in (each.file for each in chat.sources if each.file.name == host.SESSION):
            directory = host.session_directory(self._layout.root / "User", chat.id)
            yield from ((file.with_name(n), directory / n) for n in (host.SESSION, cli.META))

    def _is_taken(self, file: Path) -> bool:
        layout = self._profile.layout
        if file.is_file() and not (layout.is_own or is_within(file, layout.home or layout.root)):
            self._profile.warnings.add(
                f"{file} is a link that leads out of the data, and is left out."
            )
            return False
        return file.is_file()

    def _prepared(self, file: Path) -> Path:
        if file.name not in _DATABASES:
            return self._masking.text_file(file, self._new_path(file.name))
        with closing(copy_of(self._profile.reader.open(file), self._new_path(file.name))) as copy:
            self._masking.store(copy)
        return copy.path

    def compare(self, chat: Conversation) -> FileUpdate:
        while self._staged:
            self._staged.pop().unlink(missing_ok=True)
        root, arriving = self._archive.root, dict[str, Path]()
        places = [
            (f, p.relative_to(root).as_posix()) for f, p in self._places(chat) if self._is_taken(f)
        ]
        for file, name in sorted(places, key=lambda each: -each[0].stat().st_size):
            try:
                if name not in arriving:
                    arriving[name] = self._prepared(file)
                elif (
                    file.name not in _DESCRIPTIONS
                ):  # the same place, under another of Cursor's roots
                    self._archive.keep_file(self._prepared(file))
            except UnreadableError as error:
                self._profile.warnings.add_unreadable(file, str(error))
        archived = self._archive.files_of(chat.id)
        lost = [n for n in archived if n in arriving and not _continues(arriving[n], root / n)]
        moved = [
            old
            for old in archived
            if old not in arriving
            and any(
                Path(n).name == Path(old).name and _continues(f, root / old)
                for n, f in arriving.items()
            )
        ]
        return FileUpdate(arriving, archived, lost, moved)

    def keep_version(self, chat_id: str, update: FileUpdate, renumbering: Renumbering) -> None:
        for name in update.archived:
            file, new_name = self._archive.root / name, renumbering.path(Path(name)).as_posix()
            if file.name == cli.STORE:
                with (
                    closing((old := open_without_wal(file)).connection),
                    closing(copy_of(old, self._new_path(file.name))) as copy,
                ):
                    if meta := cli.edited_meta(copy, partial(renumbering.header, chat_id)):
                        copy.put(CLI_META, meta)
                file = copy.path
            if new_name != name:
                self._archive.put_file(new_name, file, renumbering.id_of(chat_id))

    def write(self, chat: Conversation, update: FileUpdate, *, has_version: bool) -> bool:
        """Whether anything changed."""
        for name in () if has_version else update.lost:
            self._archive.keep_file(self._archive.root / name)
        changed = [
            self._archive.put_file(name, file, chat.id) for name, file in update.arriving.items()
        ]
        for name in update.moved:
            self._archive.remove_file(name)
        return any(changed)

    def add_images(self, images: set[tuple[str, str]]) -> None:
        storage = self._profile.layout.workspace_storage
        for workspace_id, name in sorted(images):
            is_plain = is_plain_id(workspace_id) and ":" not in name
            target = f"{workspace_directory(workspace_id)}/{IMAGES}/{name}"
            if (
                storage
                and is_plain
                and self._is_taken(file := storage / workspace_id / IMAGES / name)
            ):
                if not self._archive.has_file(target):
                    self._archive.put_file(target, file)
                self.describe(self._profile.catalog.workspaces.get(workspace_id))

    def describe(self, workspace: Workspace | None) -> None:
        if (
            workspace
            and workspace.location
            and is_plain_id(workspace.id)
            and workspace.id not in self._described
        ):
            self._described.add(workspace.id)
            file = self._new_path(WORKSPACE_FILE_NAME)
            file.write_bytes(description(workspace, workspace.location))
            self._archive.put_file(
                f"{workspace_directory(workspace.id)}/{WORKSPACE_FILE_NAME}", file
            )
