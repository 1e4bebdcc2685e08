"""Plans the files that come with a chat: images, transcripts and command-line stores."""

from pathlib import Path

from cursorkit import jsontext
from cursorkit.change import disk
from cursorkit.change.builder import PlanBuilder
from cursorkit.history import cli_chats
from cursorkit.history.model import Conversation, Workspace
from cursorkit.history.transcripts import Transcript
from cursorkit.history.workspaces import is_plain_id
from cursorkit.jobs.migrate.dot_directory import project_directory
from cursorkit.jobs.migrate.workspaces import IMAGES, ensure_workspace
from cursorkit.jsontext import to_bytes
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.profile import Profile
from cursorkit.storage.copying import pending_files
from cursorkit.storage.files import is_within, read_small, sidecar

_CHUNK_BYTES = 1024 * 1024


def _begins_with(file: Path, start: Path) -> bool:
    """A transcript only grows, so the longer of two such files has all of the other."""
    with file.open("rb") as whole, start.open("rb") as part:
        while chunk := part.read(_CHUNK_BYTES):
            if whole.read(len(chunk)) != chunk:
                return False
    return True


class FileImporter:
    """Each method returns whether it planned anything."""

    def __init__(self, source: Profile, builder: PlanBuilder) -> None:
        self._source, self._builder = source, builder
        self._layout = builder.profile.layout
        self._transcripts: dict[str, list[Transcript]] = {}
        for transcript in source.catalog.transcripts:
            self._transcripts.setdefault(transcript.chat_id, []).append(transcript)

    def _is_source_file(self, file: Path, root: Path) -> bool:
        if file.is_file() and not is_within(file, root):
            self._builder.note(f"{file} is a link that leads out of the source, and is left out.")
        return file.is_file() and is_within(file, root)

    def _root(self, roots: tuple[Path, ...], what: str) -> Path | None:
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
        if present is None or disk.has_same_content(file, present):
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

    def add_transcripts(self, chat: Conversation, location: Location | None) -> bool:
        transcripts = self._transcripts.get(chat.id, [])
        root = self._root(self._layout.project_roots, "Transcripts") if transcripts else None
        if root is None:
            return False
        present = self._builder.profile.catalog.conversations.get(chat.id)
        project = location and project_directory(root / "projects", location)
        is_added = False
        for each in transcripts:
            if not self._is_source_file(each.file, each.project_directory.parent):
                continue
            if not (present and any(_begins_with(own, each.file) for own in present.transcripts)):
                directory = project or root / "projects" / each.project_directory.name
                target = directory / each.file.relative_to(each.project_directory)
                is_added |= self._add(each.file, target, chat, may_extend=True)
        return is_added

    def add_cli_chat(self, chat: Conversation, location: Location | None) -> str | None:
        """Returns the name of the folder that it goes to."""
        root = self._root(self._layout.config_roots, "Command-line chats")
        store = chat.record.file if chat.record else None
        if root is None or store is None or not self._is_source_file(store, store.parents[2]):
            return None
        platform, parent = self._builder.profile.catalog.platform, store.parent.parent
        digest = ids.cli_chat_hashes(location, platform)[0] if location else parent.name
        folder = parent.name if parent.name == "acp-sessions" else digest
        target = cli_chats.chat_directory(root, folder, store.parent.name)
        if self._builder.pending.exists(target):
            return None
        copy = self._source.reader.raw_copy(store)
        self._builder.add_file(copy, target / cli_chats.STORE, chat.id)
        for pending in pending_files(copy):
            suffix = pending.name.removeprefix(copy.name)
            self._builder.add_file(pending, sidecar(target / cli_chats.STORE, suffix), chat.id)
        if meta := cli_chats.read_meta_file(store.parent, self._source.warnings):
            staged = self._builder.profile.reader.scratch.new_path(cli_chats.META)
            cwd = {"cwd": location.fs_path(platform)} if location and "cwd" in meta else {}
            staged.write_bytes(to_bytes(jsontext.dumps(meta | cwd)))
            self._builder.add_file(staged, target / cli_chats.META, chat.id)
        return folder
