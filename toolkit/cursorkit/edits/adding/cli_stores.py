"""Plans to import a chat's command-line stores. It can have one in several folders."""

from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.chats.compare import (
    ChatVersion,
    Relation,
    compare,
    hash_store_rows,
    version_of_store,
)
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
    """Says what became of one chat's command-line stores."""

    folders: dict[str, Location | None] = field(default_factory=dict)
    """The folders whose store is added or continued, each with its working directory if new."""
    present_folders: list[str] = field(default_factory=list)
    """The folders in which the destination has the chat already."""
    has_conflict: bool = False


def read_store(profile: Profile, copy: Copy) -> ChatVersion | None:
    """Reads a store's messages: None if it is unreadable, and none at all if it is absent."""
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
        if copy.format is Format.CLI and not is_own and (counterpart := read_store(profile, copy)):
            messages |= {f"cli:{place}": texts for place, texts in counterpart.messages.items()}
    return replace(version, messages=messages)


class StoreImporter:
    """Plans to import the command-line stores that come with an arriving chat."""

    def __init__(
        self, source: Profile, builder: PlanBuilder, files: FileImporter, *, may_replace: bool
    ) -> None:
        self._source, self._builder, self._files = source, builder, files
        self._profile, self._may_replace = builder.profile, may_replace

    def add(
        self, offered: list[tuple[CopyPart, Location | None]], renumbering: Renumbering
    ) -> ImportedStores:
        """Plans to import each store: as a new one, or as the continuation of one that is here.

        `offered` has the chat's stores, the fullest first, each with its working directory here.
        """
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
            counterpart = self._counterpart(part.copy, folder, ours, is_alone=len(offered) == 1)
            if counterpart and counterpart.folder.name not in result.folders:
                self._update(part, counterpart, renumbering, result)
            elif counterpart or folder in result.folders:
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
        """Returns the name of the folder that the agent looks in for a working directory."""
        if location is None or copy.folder.name == cli.ACP_FOLDER:
            return copy.folder.name
        names = ids.cli_chat_hashes(location, self._profile.catalog.platform)
        return copy.folder.name if copy.folder.name in names else names[0]

    def _counterpart(
        self, copy: Copy, folder: str, ours: list[Copy], *, is_alone: bool
    ) -> Copy | None:
        """Finds the destination's store of the same conversation, in whichever folder it is."""
        if same_folder := next((own for own in ours if own.folder.name == folder), None):
            return same_folder
        theirs = read_store(self._source, copy) if ours else None
        for own in ours:
            version = read_store(self._profile, own)
            if theirs and version and version.contains(theirs):
                return own
        return ours[0] if ours and is_alone else None

    def _update(
        self, part: CopyPart, counterpart: Copy, renumbering: Renumbering, result: ImportedStores
    ) -> None:
        """Continues the store here from the source's if it is behind, or notes a conflict."""
        theirs, ours = read_store(self._source, part.copy), read_store(self._profile, counterpart)
        relation = compare(theirs, ours) if theirs and ours else Relation.DIVERGED
        if theirs and ours and relation is Relation.EQUALS and theirs.fills_gaps_of(ours):
            relation = Relation.CONTINUES
        if not counterpart.file.is_file():
            self._add_directory(part, counterpart.entry, None, renumbering)
        elif relation is Relation.CONTINUES and self._may_replace:
            self._continue(part.copy, counterpart, renumbering)
        else:
            result.has_conflict |= relation is not Relation.EQUALS
            return
        result.folders[counterpart.folder.name] = None

    def _add_directory(
        self, part: CopyPart, target: Path, location: Location | None, renumbering: Renumbering
    ) -> None:
        """Plans every file of a store's directory that the destination lacks."""
        builder, copy = self._builder, part.copy
        new_id = renumbering.id_of(copy.chat_id)
        for file in part.files:
            place = target / file.relative_to(copy.entry)
            if builder.pending.exists(place) or not self._files.is_source_file(file, copy.entry):
                continue
            if file == copy.file:
                self._add_store(copy, place, renumbering)
            elif file == copy.entry / cli.META_FILE:
                self._add_description(copy, place, location, renumbering)
            else:
                builder.add_file(file, place, new_id)

    def _add_store(self, copy: Copy, target: Path, renumbering: Renumbering) -> None:
        """Plans to copy a store's `store.db` with any WAL, under any new id of the chat."""
        builder, new_id = self._builder, renumbering.id_of(copy.chat_id)
        if renumbering.ids:
            staged = self._profile.reader.scratch.new_path(cli.STORE_FILE)
            with closing(copy_of(self._source.reader.open(copy.file), staged)) as store:
                if row := cli.edited_meta(store, partial(renumbering.header, copy.chat_id)):
                    store.put(CLI_META, row)
                rows_sha256 = hash_store_rows(store)
        else:
            staged, rows_sha256 = self._source.reader.raw_copy(copy.file), None
            with suppress(UnreadableError):  # a damaged store is copied as it is
                rows_sha256 = hash_store_rows(self._source.reader.open(copy.file))
        builder.add_file(staged, target, new_id, rows_sha256)
        builder.required.files.add(target)
        for pending in pending_files(staged):
            builder.add_file(
                pending, sidecar(target, pending.name.removeprefix(staged.name)), new_id
            )

    def _add_description(
        self, copy: Copy, target: Path, location: Location | None, renumbering: Renumbering
    ) -> None:
        """Plans to write a store's `meta.json`, with the chat's new id and working directory."""
        stored = cli.read_meta_file(copy.entry, self._source.warnings)
        meta = renumbering.header(copy.chat_id, stored)
        if location:
            meta = cli.with_cwd(meta, location.fs_path(self._profile.catalog.platform))
        staged = copy.entry / cli.META_FILE
        if meta != stored:
            staged = self._profile.reader.scratch.new_path(cli.META_FILE)
            staged.write_bytes(to_bytes(jsontext.dumps(meta)))
        self._builder.add_file(staged, target, renumbering.id_of(copy.chat_id))

    def _continue(self, copy: Copy, counterpart: Copy, renumbering: Renumbering) -> None:
        """Plans to give the destination's store the blobs that it lacks, and the source's state."""
        theirs, editor = self._source.reader.open(copy.file), self._builder.rows(counterpart.file)
        for row in editor.scan(CLI_BLOBS):
            editor.record_existing(CLI_BLOBS, row, counterpart.chat_id)
        for row in theirs.scan(CLI_BLOBS):
            if row.value is not None and editor.get(CLI_BLOBS, row.key) is None:
                editor.put(CLI_BLOBS, row, None, counterpart.chat_id)
        meta = cli.edited_meta(theirs, partial(renumbering.header, copy.chat_id))
        if meta and meta != (present := editor.get(CLI_META, meta.key)):
            editor.put(CLI_META, meta, present, counterpart.chat_id)
