"""Plans the command-line stores that come with a chat. It can have one in several folders."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.chats.compare import ChatVersion, Relation, compare, version_of_store
from cursorkit.chats.parts import CopyPart
from cursorkit.chats.profile import Profile
from cursorkit.edits.adding.files import FileImporter
from cursorkit.errors import UnreadableError
from cursorkit.format import stores
from cursorkit.format.keys import CLI_BLOBS, CLI_META
from cursorkit.format.messages.renumbering import Renumbering
from cursorkit.format.model import Conversation, Copy, Format
from cursorkit.format.stores import cli
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.sqlite.writing import copy_of
from cursorkit.system.copying import pending_files
from cursorkit.system.files import sidecar
from cursorkit.text import jsontext
from cursorkit.text.jsontext import to_bytes


@dataclass
class ImportedStores:
    """What became of one chat's stores."""

    folders: dict[str, Location | None] = field(default_factory=dict)
    """The folders whose store is added or continued, each with its working directory if new."""
    present_folders: list[str] = field(default_factory=list)
    """The folders in which the destination has the chat already."""
    has_conflict: bool = False


def read_store(profile: Profile, copy: Copy) -> ChatVersion | None:
    """Returns None for a store that can't be read, and no messages for one that is absent."""
    if not copy.file.is_file():
        return ChatVersion({})
    try:
        return version_of_store(profile.reader.open(copy.file))
    except UnreadableError:
        return None


def whole_version(profile: Profile, chat: Conversation) -> ChatVersion:
    """Reads a chat together with the turns that it has in command-line stores of the same id."""
    version = profile.chats.version(chat)
    messages = dict(version.messages)
    for copy in chat.copies:
        is_own = chat.record is not None and chat.record.file == copy.file
        if copy.format is Format.CLI and not is_own and (twin := read_store(profile, copy)):
            messages |= {f"cli:{place}": texts for place, texts in twin.messages.items()}
    return replace(version, messages=messages)


class StoreImporter:
    def __init__(
        self, source: Profile, builder: PlanBuilder, files: FileImporter, *, may_replace: bool
    ) -> None:
        self._source, self._builder, self._files = source, builder, files
        self._profile, self._may_replace = builder.profile, may_replace

    def add(
        self, offered: list[tuple[CopyPart, Location | None]], renumbering: Renumbering
    ) -> ImportedStores:
        """`offered` has each of a chat's stores, the fullest first, with its folder here."""
        result = ImportedStores()
        offered = [
            (part, location)
            for part, location in offered
            if self._files.is_source_file(part.copy.file, part.copy.root)
        ]
        roots = stores.CLI.roots(self._profile.layout)
        if not offered or (root := self._files.writable(roots, stores.CLI.description)) is None:
            return result
        new_id = renumbering.id_of(offered[0][0].copy.chat_id)
        present = self._profile.catalog.conversations.get(new_id)
        ours = [copy for copy in present.copies if copy.format is Format.CLI] if present else []
        result.present_folders = [copy.folder.name for copy in ours]
        for part, location in offered:
            folder = self._folder_name(part.copy, location)
            twin = self._counterpart(part.copy, folder, ours, is_alone=len(offered) == 1)
            if twin and twin.folder.name not in result.folders:
                self._update(part, twin, renumbering, result)
            elif twin or folder in result.folders:
                self._builder.note(
                    f"Chat {new_id} has another store for the same folder, which is left out: "
                    f"{part.copy.file}."
                )
            elif not self._builder.pending.exists(
                target := cli.chat_directory(root.parent, folder, new_id)
            ):
                self._add_directory(part, target, location, renumbering)
                result.folders[folder] = location
        return result

    def _folder_name(self, copy: Copy, location: Location | None) -> str:
        if location is None or copy.folder.name == cli.ACP_FOLDER:
            return copy.folder.name
        names = ids.cli_chat_hashes(location, self._profile.catalog.platform)
        return copy.folder.name if copy.folder.name in names else names[0]

    def _counterpart(
        self, copy: Copy, folder: str, ours: list[Copy], *, is_alone: bool
    ) -> Copy | None:
        """Finds the destination's store of the same conversation, which stays in its own folder."""
        if same_folder := next((own for own in ours if own.folder.name == folder), None):
            return same_folder
        theirs = read_store(self._source, copy) if ours else None
        for own in ours:
            version = read_store(self._profile, own)
            if theirs and version and version.contains(theirs):
                return own
        return ours[0] if ours and is_alone else None

    def _update(
        self, part: CopyPart, twin: Copy, renumbering: Renumbering, result: ImportedStores
    ) -> None:
        theirs, ours = read_store(self._source, part.copy), read_store(self._profile, twin)
        relation = compare(theirs, ours) if theirs and ours else Relation.DIVERGED
        if theirs and ours and relation is Relation.EQUALS and theirs.fills_gaps_of(ours):
            relation = Relation.CONTINUES
        if not twin.file.is_file():
            self._add_directory(part, twin.entry, None, renumbering)
        elif relation is Relation.CONTINUES and self._may_replace:
            self._continue(part.copy, twin, renumbering)
        else:
            result.has_conflict |= relation is not Relation.EQUALS
            return
        result.folders[twin.folder.name] = None

    def _add_directory(
        self, part: CopyPart, target: Path, location: Location | None, renumbering: Renumbering
    ) -> None:
        builder, copy = self._builder, part.copy
        new_id = renumbering.id_of(copy.chat_id)
        for file in part.files:
            place = target / file.relative_to(copy.entry)
            if builder.pending.exists(place) or not self._files.is_source_file(file, copy.entry):
                continue
            if file == copy.file:
                self._add_store(copy, place, renumbering)
            elif file == copy.entry / cli.META:
                self._add_description(copy, place, location, renumbering)
            else:
                builder.add_file(file, place, new_id)

    def _add_store(self, copy: Copy, target: Path, renumbering: Renumbering) -> None:
        builder, new_id = self._builder, renumbering.id_of(copy.chat_id)
        if renumbering.ids:
            staged = self._profile.reader.scratch.new_path(cli.STORE)
            with closing(copy_of(self._source.reader.open(copy.file), staged)) as store:
                if row := cli.edited_meta(store, partial(renumbering.header, copy.chat_id)):
                    store.put(CLI_META, row)
        else:
            staged = self._source.reader.raw_copy(copy.file)
        builder.add_file(staged, target, new_id)
        builder.required.files.add(target)
        for pending in pending_files(staged):
            builder.add_file(
                pending, sidecar(target, pending.name.removeprefix(staged.name)), new_id
            )

    def _add_description(
        self, copy: Copy, target: Path, location: Location | None, renumbering: Renumbering
    ) -> None:
        stored = cli.read_meta_file(copy.entry, self._source.warnings)
        meta = renumbering.header(copy.chat_id, stored)
        if location:
            meta = cli.with_cwd(meta, location.fs_path(self._profile.catalog.platform))
        staged = copy.entry / cli.META
        if meta != stored:
            staged = self._profile.reader.scratch.new_path(cli.META)
            staged.write_bytes(to_bytes(jsontext.dumps(meta)))
        self._builder.add_file(staged, target, renumbering.id_of(copy.chat_id))

    def _continue(self, copy: Copy, twin: Copy, renumbering: Renumbering) -> None:
        """The destination's store gains the blobs that it lacks, and then the source's state."""
        theirs, editor = self._source.reader.open(copy.file), self._builder.rows(twin.file)
        for row in editor.scan(CLI_BLOBS):
            editor.record_existing(CLI_BLOBS, row, twin.chat_id)
        for row in theirs.scan(CLI_BLOBS):
            if row.value is not None and editor.get(CLI_BLOBS, row.key) is None:
                editor.put(CLI_BLOBS, row, None, twin.chat_id)
        meta = cli.edited_meta(theirs, partial(renumbering.header, copy.chat_id))
        if meta and meta != (present := editor.get(CLI_META, meta.key)):
            editor.put(CLI_META, meta, present, twin.chat_id)
