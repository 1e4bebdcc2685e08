"""Plans the files that come with a chat: images, transcripts and command-line stores."""

from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.chats.profile import Profile
from cursorkit.edits.workspaces import ensure_workspace
from cursorkit.format import stores
from cursorkit.format.model import Conversation, Workspace
from cursorkit.format.stores import cli
from cursorkit.format.stores.base import FileStore
from cursorkit.format.workspaces import IMAGES, is_plain_id
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.system import disk
from cursorkit.system.copying import pending_files
from cursorkit.system.files import is_within, read_small, sidecar
from cursorkit.text import jsontext
from cursorkit.text.jsontext import to_bytes

_CHUNK_BYTES = 1024 * 1024


def _begins_with(file: Path, start: Path) -> bool:
    """A transcript only grows, so the longer of two such files has all of the other."""
    with file.open("rb") as whole, start.open("rb") as part:
        while chunk := part.read(_CHUNK_BYTES):
            if whole.read(len(chunk)) != chunk:
                return False
    return True


class FileImporter:
    """Plans a chat's files. Each method returns whether it planned anything."""

    def __init__(self, source: Profile, builder: PlanBuilder) -> None:
        self._source, self._builder = source, builder
        self._layout = builder.profile.layout

    def _is_source_file(self, file: Path, root: Path) -> bool:
        if file.is_file() and not is_within(file, root):
            self._builder.note(f"{file} is a link that leads out of the source, and is left out.")
        return file.is_file() and is_within(file, root)

    def _root(self, store: FileStore) -> Path | None:
        roots, what = store.roots(self._layout), store.description
        if not roots:
            self._builder.note(f"{what} are left out: give --data the home directory to get them.")
        return roots[0] if roots and self._builder.may_write_or_note(roots[0], what) else None

    def _add(
        self, file: Path, target: Path, chat: Conversation, *, may_extend: bool = False
    ) -> bool:
        if not self._builder.pending.exists(target):
            self._builder.add_file(file, target, chat.id)
            return True
        present = self._builder.pending.locate(target)
        if present is None or (_begins_with if may_extend else disk.has_same_content)(
            present, file
        ):
            return False
        if may_extend and _begins_with(file, present):
            self._builder.write_file(target, read_small(file))
            return True
        self._builder.note(f"Conflict: {target} differs from the source's, and stays as it is.")
        return False

    def add_images(
        self, chat: Conversation, images: set[tuple[str, str]], target: Workspace
    ) -> bool:
        layout, is_added = self._source.layout, False
        storage = layout.workspace_storage or layout.root.parent.parent / "workspaceStorage"
        for workspace_id, name in sorted(images):
            file = storage / workspace_id / IMAGES / name
            if not is_plain_id(workspace_id) or ":" in name:
                continue
            if self._is_source_file(file, storage):
                directory = ensure_workspace(self._builder, target)
                is_added |= self._add(file, directory / IMAGES / name, chat)
            elif not self._builder.pending.exists(
                (self._layout.workspace_storage or storage) / target.id / IMAGES / name
            ):
                self._builder.note(
                    f"Chat {chat.id} cites the image {name}, which the source lacks."
                )
        return is_added

    def add_copies(self, chat: Conversation, location: Location | None) -> bool:
        """Its transcripts and their like. Of two for one place, the longer."""
        catalog, is_added = self._builder.profile.catalog, False
        present = catalog.conversations.get(chat.id)
        copies = [each for each in self._source.chats.parts(chat).files() if each.file.is_file()]
        for copy in sorted(copies, key=lambda each: -each.file.stat().st_size):
            store = stores.file_store(copy.format)
            root = store and not store.follows_folder and self._root(store)
            if not (store and root and self._is_source_file(copy.file, copy.root)):
                continue
            own = (
                each for each in (present.copies if present else ()) if each.format is copy.format
            )
            if not any(_begins_with(each.file, copy.file) for each in own):
                folder = location and store.folder_for(root, location, catalog.platform)
                target = (
                    folder or root / copy.folder.relative_to(copy.root)
                ) / copy.file.relative_to(copy.folder)
                is_added |= self._add(copy.file, target, chat, may_extend=True)
        return is_added

    def add_cli_chat(self, chat: Conversation, location: Location | None) -> str | None:
        """Returns the name of the folder that it goes to."""
        root = self._root(stores.CLI)
        store = chat.record.file if chat.record else None
        if root is None or store is None or not self._is_source_file(store, store.parents[2]):
            return None
        platform, parent = self._builder.profile.catalog.platform, store.parent.parent
        digest = ids.cli_chat_hashes(location, platform)[0] if location else parent.name
        folder = parent.name if parent.name == cli.ACP_FOLDER else digest
        target = cli.chat_directory(root.parent, folder, store.parent.name)
        if self._builder.pending.exists(target):
            return None
        copy = self._source.reader.raw_copy(store)
        self._builder.add_file(copy, target / cli.STORE, chat.id)
        for pending in pending_files(copy):
            suffix = pending.name.removeprefix(copy.name)
            self._builder.add_file(pending, sidecar(target / cli.STORE, suffix), chat.id)
        if meta := cli.read_meta_file(store.parent, self._source.warnings):
            staged = self._builder.profile.reader.scratch.new_path(cli.META)
            meta = cli.with_cwd(meta, location.fs_path(platform)) if location else meta
            staged.write_bytes(to_bytes(jsontext.dumps(meta)))
            self._builder.add_file(staged, target / cli.META, chat.id)
        return folder
