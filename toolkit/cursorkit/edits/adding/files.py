"""Plans the files that come with a chat: images, transcripts and command-line stores."""

from contextlib import closing
from functools import partial
from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.chats.profile import Profile
from cursorkit.edits.workspaces import ensure_workspace
from cursorkit.format import stores
from cursorkit.format.model import Conversation, Workspace
from cursorkit.format.renumbering import Renumbering
from cursorkit.format.stores import cli
from cursorkit.format.stores.base import FileStore
from cursorkit.format.tables import CLI_BLOBS, CLI_META
from cursorkit.format.workspaces import IMAGES, is_plain_id
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.sqlite.writing import copy_of
from cursorkit.system import disk
from cursorkit.system.copying import pending_files
from cursorkit.system.files import begins_with, is_within, read_small, sidecar
from cursorkit.text import jsontext
from cursorkit.text.jsontext import to_bytes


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

    def _add(self, file: Path, target: Path, chat_id: str, *, may_extend: bool = False) -> bool:
        if not self._builder.pending.exists(target):
            self._builder.add_file(file, target, chat_id)
            return True
        present = self._builder.pending.locate(target)
        if present is None or (begins_with if may_extend else disk.has_same_content)(present, file):
            return False
        if may_extend and begins_with(file, present):
            self._builder.write_file(target, read_small(file))
            return True
        self._builder.note(f"Conflict: {target} differs from the source's, and stays as it is.")
        return False

    def add_images(self, chat_id: str, images: set[tuple[str, str]], target: Workspace) -> bool:
        layout, is_added = self._source.layout, False
        storage = layout.workspace_storage or layout.root.parent.parent / "workspaceStorage"
        for workspace_id, name in sorted(images):
            file = storage / workspace_id / IMAGES / name
            if not is_plain_id(workspace_id) or ":" in name:
                continue
            if self._is_source_file(file, storage):
                directory = ensure_workspace(self._builder, target)
                is_added |= self._add(file, directory / IMAGES / name, chat_id)
            elif not self._builder.pending.exists(
                (self._layout.workspace_storage or storage) / target.id / IMAGES / name
            ):
                self._builder.note(
                    f"Chat {chat_id} cites the image {name}, which the source lacks."
                )
        return is_added

    def add_copies(
        self, chat: Conversation, location: Location | None, renumbering: Renumbering
    ) -> bool:
        """Its transcripts and their like. Of two for one place, the longer."""
        catalog, is_added = self._builder.profile.catalog, False
        present = catalog.conversations.get(new_id := renumbering.id_of(chat.id))
        copies = [each for each in self._source.chats.parts(chat).files() if each.file.is_file()]
        for copy in sorted(copies, key=lambda each: -each.file.stat().st_size):
            store = stores.file_store(copy.format)
            root = store and not store.follows_folder and self._root(store)
            if not (store and root and self._is_source_file(copy.file, copy.root)):
                continue
            own = (
                each for each in (present.copies if present else ()) if each.format is copy.format
            )
            if not any(begins_with(each.file, copy.file) for each in own):
                folder = location and store.folder_for(root, location, catalog.platform)
                target = (folder or root / copy.folder.relative_to(copy.root)) / renumbering.path(
                    copy.file.relative_to(copy.folder)
                )
                is_added |= self._add(copy.file, target, new_id, may_extend=True)
        return is_added

    def add_cli_chat(
        self, chat: Conversation, location: Location | None, renumbering: Renumbering
    ) -> str | None:
        """Returns the name of the folder that it goes to."""
        root, new_id = self._root(stores.CLI), renumbering.id_of(chat.id)
        store = chat.record.file if chat.record else None
        if root is None or store is None or not self._is_source_file(store, store.parents[2]):
            return None
        platform, parent = self._builder.profile.catalog.platform, store.parent.parent
        digest = ids.cli_chat_hashes(location, platform)[0] if location else parent.name
        folder = parent.name if parent.name == cli.ACP_FOLDER else digest
        target = cli.chat_directory(root.parent, folder, new_id)
        if self._builder.pending.exists(target):
            return None
        new_path = self._builder.profile.reader.scratch.new_path
        if renumbering.ids:
            with closing(
                copy_of(self._source.reader.open(store), copy := new_path(cli.STORE))
            ) as own:
                if row := cli.edited_meta(own, partial(renumbering.header, chat.id)):
                    own.put(CLI_META, row)
        else:
            copy = self._source.reader.raw_copy(store)
        self._builder.add_file(copy, target / cli.STORE, new_id)
        for pending in pending_files(copy):
            suffix = pending.name.removeprefix(copy.name)
            self._builder.add_file(pending, sidecar(target / cli.STORE, suffix), new_id)
        if meta := cli.read_meta_file(store.parent, self._source.warnings):
            staged, meta = new_path(cli.META), renumbering.header(chat.id, meta)
            meta = cli.with_cwd(meta, location.fs_path(platform)) if location else meta
            staged.write_bytes(to_bytes(jsontext.dumps(meta)))
            self._builder.add_file(staged, target / cli.META, new_id)
        if self._is_source_file(history := store.with_name(cli.PROMPT_HISTORY), store.parent):
            self._builder.add_file(history, target / cli.PROMPT_HISTORY, new_id)
        return folder

    def continue_cli_chat(
        self, chat: Conversation, present: Conversation, renumbering: Renumbering
    ) -> str | None:
        """Its store gains the blobs that it lacks, and then the source's state."""
        if not (chat.record and present.record):
            return None
        theirs, editor = (
            self._source.reader.open(chat.record.file),
            self._builder.rows(present.record.file),
        )
        for row in editor.scan(CLI_BLOBS):
            editor.record_existing(CLI_BLOBS, row, present.id)
        for row in theirs.scan(CLI_BLOBS):
            if row.value is not None and editor.get(CLI_BLOBS, row.key) is None:
                editor.put(CLI_BLOBS, row, None, present.id)
        if meta := cli.edited_meta(theirs, partial(renumbering.header, chat.id)):
            editor.put(CLI_META, meta, editor.get(CLI_META, meta.key), present.id)
        return present.record.file.parent.parent.name
