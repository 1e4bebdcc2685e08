"""Plans the arrival of whole chats, from other data or from the same, under any ids."""

from collections import Counter
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field
from typing import assert_never
from urllib.parse import unquote

from cursorkit.archives.reading import TakenParts
from cursorkit.change.perishable import pins_in_backups
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Arrival, PlannedChat, PlannedMove, Removal
from cursorkit.chats.compare import Relation
from cursorkit.chats.parts import (
    CitedFilePart,
    CopyPart,
    EntryPart,
    Part,
    PinPart,
    PlanPart,
    RowPart,
    SessionPart,
    SharedRowPart,
    SubagentPart,
)
from cursorkit.chats.profile import Profile
from cursorkit.edits.adding.cli_stores import ImportedStores, StoreImporter, whole_version
from cursorkit.edits.adding.files import FileImporter
from cursorkit.edits.adding.places import ImportPlaces
from cursorkit.edits.adding.rows import (
    RowImporter,
    SharedRowImporter,
    VersionComparison,
    compare_with_destination,
    relinked_row,
)
from cursorkit.edits.adding.source_rows import SourceRows
from cursorkit.edits.attaching import IndexEditor
from cursorkit.edits.workspaces import workspace_rows
from cursorkit.errors import CursorkitError
from cursorkit.format import indexes, keys, stores
from cursorkit.format.blobs.cited_files import (
    CitedFile,
    directories_of,
    folder_owner,
    images_folder,
    linked_images,
)
from cursorkit.format.indexes import pins, plans
from cursorkit.format.indexes.headers import is_blanked, recency, with_name_of
from cursorkit.format.keys import DISK_KV
from cursorkit.format.links import Relinker, Scope
from cursorkit.format.messages.rebuilt import is_rebuilt_title
from cursorkit.format.messages.renumbering import SAME_IDS, Renumbering
from cursorkit.format.model import Conversation, Format, Source, State, Workspace
from cursorkit.format.stores.recovered import recovery_directory
from cursorkit.paths.location import Location
from cursorkit.secrets.redaction import masked_title
from cursorkit.sources.archive import is_redacted
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import BadJsonError, Json
from cursorkit.text.wording import count, first_few

_CONFLICTS = {
    Relation.IS_BEHIND: "the destination's copy is newer",
    Relation.DIVERGED: "each copy has gone its own way",
    Relation.EQUALS: "the copies differ, and neither is newer",
    Relation.CONTINUES: "some of its rows are there already, in another form",
}


@dataclass(frozen=True)
class IncomingChat:
    """Describes one chat of the source, and what it is to be in the destination."""

    chat: Conversation
    target: Workspace | None
    location: Location | None
    renumbering: Renumbering = SAME_IDS
    is_settled: bool = False
    """The destination has all that it says, so a difference is no conflict."""
    record_members: Mapping[str, Json] = field(default_factory=dict)
    """Members that its record gets, as from a repair that has rebuilt some of it."""
    passed_over: Container[str] = ()
    """The keys of rows that are not taken, since the destination's are better."""

    @property
    def id(self) -> str:
        """Returns the id that the chat gets in the destination."""
        return self.renumbering.id_of(self.chat.id)

    @property
    def place(self) -> Location | None:
        """Returns the folder that the chat belongs to in the destination."""
        return self.target.location if self.target else self.location


@dataclass
class _ChatInProgress:
    """Holds what is known of one arriving chat while its parts are planned."""

    incoming: IncomingChat
    present: Conversation | None
    comparison: VersionComparison
    relinker: Relinker
    rows: RowImporter | None = None
    """None if the chat's rows are not taken, or have been."""
    has_differing_rows: bool = False
    takes_removed_parts: bool = True
    """Whether it gets pins and files that the user may have removed from the destination."""
    copies: list[CopyPart] = field(default_factory=list)
    lacking_images: set[str] = field(default_factory=set)
    absent_blobs: set[str] = field(default_factory=set)
    knows_absent_blobs: bool = False
    is_changed: bool = False
    is_listed: bool = False
    replaces_rebuilt: bool = False


class ChatAdder:
    """Plans the arrival of whole chats, for an import, a copy or the undo of a prune."""

    def __init__(
        self,
        source: Profile,
        builder: PlanBuilder,
        places: ImportPlaces,
        *,
        may_replace: bool = True,
        respects_removals: bool = False,
        is_verified: bool = False,
    ) -> None:
        """With `respects_removals`, a chat that is here and as new gets no pin or file back.

        `is_verified` says that all of the source has been compared with its checksums already.
        """
        self._source, self._builder, self._places = source, builder, places
        self._profile, self._may_replace = builder.profile, may_replace
        self._respects_removals = respects_removals
        database = self._profile.layout.global_database
        # With the database moved aside, its backup is what tells the era.
        is_gone = not (database and database.exists())
        self._indexer = IndexEditor(builder, is_newer=is_gone and bool(source.catalog.active_index))
        self._editor = self._indexer.global_rows()
        self._source_rows = SourceRows(source, self._editor)
        self._is_verified = is_verified
        self.shared_rows = SharedRowImporter(source, builder, self._editor, self._source_rows)
        self._files = FileImporter(source, builder, may_replace=may_replace)
        self._stores = StoreImporter(source, builder, self._files, may_replace=may_replace)
        self._moves: Counter[tuple[str | None, str | None, str, str]] = Counter()
        self._read: set[str] = set()
        self.ownerless: list[str] = []
        self.left_out = 0
        self.with_new_rows: set[str] = set()
        """The chats for which `add` has planned rows, and has recorded the rows that they had."""
        self._is_redacted = is_redacted(source.layout)
        self._is_recovered = recovery_directory(source.layout) is not None
        self.edited_files: dict[str, list[str]] = {}

    def look_ahead(self, chats: Collection[Conversation], *, finds_absent: bool = True) -> None:
        """Starts helper processes on reading these chats, which will be added in this order."""
        if self.shared_rows.walk:
            self.shared_rows.walk.look_ahead(chats, finds_absent=finds_absent)

    def add(self, incoming: IncomingChat) -> None:
        """Plans to import all of a chat but its subagents, which the caller adds like any chat."""
        chat = incoming.chat
        arriving = self._begin(incoming)
        comparison, present = arriving.comparison, arriving.present
        # Rows added to the global database would hide a copy that is kept elsewhere.
        takes_content = not chat.is_outside_editor and (
            comparison.replaces or self._has_own_record(present)
        )
        if takes_content and not self._stays_in_its_list(chat):
            arriving.rows = RowImporter(
                self._source.chats,
                self._profile.chats,
                self._editor,
                self._source_rows,
                chat,
                comparison,
                arriving.relinker,
                incoming.renumbering,
                incoming.record_members,
                incoming.passed_over,
            )
        blobs = None if comparison.is_outdated else self.shared_rows.walk
        if blobs and arriving.rows and (found := blobs.found_ahead(chat)):
            arriving.absent_blobs |= found.absent
            arriving.knows_absent_blobs = True
        for part in self._source.parts.of(chat).stream(blobs):
            self._take_part(arriving, part)
        self._finish_rows(arriving)
        if takes_content:
            self._list_in_index(arriving)
            self._take_pin_from_backup(arriving)
        if present and (comparison.is_outdated or arriving.has_differing_rows):
            self._note_conflict(incoming, _CONFLICTS[comparison.relation])
            # The version that is kept may cite blobs that only the source still has.
            self.shared_rows.add_cited_by(chat, self._profile.parts.of(present).rows())
        imported_stores = self._add_copies(arriving)
        self._note_what_is_lacking(arriving)
        self._note_new_title(arriving)
        self._state_outcome(arriving, imported_stores)

    def add_shared_parts(self, incoming: IncomingChat) -> None:
        """Plans to import only the blobs, files and plans that a chat may share with others."""
        self._read.add(incoming.chat.id)
        relinker = self._places.relinker(incoming.chat, incoming.target, incoming.place)
        arriving = _ChatInProgress(incoming, None, VersionComparison(Relation.CONTINUES), relinker)
        for part in self._source.parts.of(incoming.chat).stream(self.shared_rows.walk):
            if isinstance(part, SharedRowPart | CitedFilePart | PlanPart):
                self._take_part(arriving, part)

    def add_row(self, incoming: IncomingChat, row: Row) -> None:
        """Plans to import one of a chat's rows, which no later `add` of that chat replaces."""
        self._read.add(incoming.chat.id)
        relinker = self._places.relinker(incoming.chat, incoming.target, incoming.place)
        row = relinked_row(row, relinker, self._builder.note)
        self._editor.put_and_reserve(row, incoming.id)

    def add_document(self, file: CitedFile, folder: str) -> bool:
        """Plans to import a plan file or a canvas that no chat is known to cite."""
        return self._files.add_cited_file(file, folder, None, None)

    def _begin(self, incoming: IncomingChat) -> _ChatInProgress:
        """Compares a chat with the destination's version, and starts to plan it."""
        chat, present = incoming.chat, self._profile.catalog.conversations.get(incoming.id)
        self._read.add(chat.id)
        if chat.is_outside_editor:
            is_new = present is None or present.state is State.DELETED
            comparison = VersionComparison(Relation.CONTINUES if is_new else Relation.EQUALS)
        else:
            comparison = compare_with_destination(
                self._source.chats, chat, self._profile.chats, present
            )
        if comparison.replaces and not (
            self._may_replace or comparison.is_only_version or chat.is_outside_editor
        ):
            comparison = VersionComparison(Relation.DIVERGED)
        relinker = self._places.relinker(chat, incoming.target, incoming.place)
        arriving = _ChatInProgress(incoming, present, comparison, relinker)
        arriving.takes_removed_parts = comparison.replaces or not self._respects_removals
        return arriving

    def _take_part(self, arriving: _ChatInProgress, part: Part) -> None:
        """Plans to import one part of an arriving chat, according to its kind."""
        incoming = arriving.incoming
        if not isinstance(part, RowPart):
            self._finish_rows(arriving)
        match part:
            case RowPart():
                self._take_row(arriving, part)
            case SharedRowPart():
                if not arriving.comparison.is_outdated:
                    self.shared_rows.add(part, incoming.id, arriving.relinker, incoming.renumbering)
            case CopyPart():
                arriving.copies.append(part)
            case CitedFilePart():
                self._take_cited_file(arriving, part.file)
            case PlanPart():
                self._take_plan(arriving, part.plan)
            case PinPart():
                self._take_pin(arriving, part)
            case EntryPart():
                pass  # `_list_in_index` makes the entry that the destination's own index takes
            case SessionPart():
                pass  # it is among the stores that are never written, which a note names
            case SubagentPart():
                pass  # the caller adds it
            case _:
                assert_never(part)

    def _take_row(self, arriving: _ChatInProgress, part: RowPart) -> None:
        """Plans to import one of the chat's own rows, and notes the images and blobs it cites."""
        if arriving.rows is None:
            return
        arriving.rows.take(part)
        if not arriving.comparison.is_outdated:
            arriving.lacking_images |= linked_images(part.row.value or b"")
            if self.shared_rows.walk and not arriving.knows_absent_blobs:
                arriving.absent_blobs |= self._source.chats.reached(part.source.file).add(
                    [part.row]
                )

    def _finish_rows(self, arriving: _ChatInProgress) -> None:
        """Ends a chat's own rows before any shared row, so that they are written together."""
        rows, arriving.rows = arriving.rows, None
        if rows:
            rows.may_be_masked |= self._is_redacted  # an early archive has no marks
            rows.finish()
            arriving.has_differing_rows = bool(rows.differing)
            arriving.is_changed |= bool(rows.written)
            arriving.replaces_rebuilt = bool(rows.replaced_ids)
            if rows.written:
                self.with_new_rows.add(arriving.incoming.id)
            self.edited_files[arriving.incoming.id] = rows.edited_files
            for note in rows.notes:
                self._builder.note(note)

    def _take_cited_file(self, arriving: _ChatInProgress, file: CitedFile) -> None:
        """Plans to copy an image, a plan file or the like that the chat links to."""
        incoming = arriving.incoming
        arriving.lacking_images -= {
            linked for linked in arriving.lacking_images if file.name in (linked, unquote(linked))
        }
        if not arriving.takes_removed_parts:
            return
        folder = self._places.folder_for(
            file.folder, incoming.chat, incoming.target, incoming.place
        )
        owner = folder_owner(folder) or ""
        is_own = incoming.target is not None and incoming.target.id == owner
        workspace = incoming.target if is_own else self._source.catalog.workspaces.get(owner)
        arriving.is_changed |= self._files.add_cited_file(file, folder, incoming.id, workspace)

    def _take_plan(self, arriving: _ChatInProgress, plan: plans.RegisteredPlan) -> None:
        """Plans to register a plan as the chat's, with its links mapped."""
        if arriving.takes_removed_parts:
            incoming = arriving.incoming
            relinked = plan._replace(entry=arriving.relinker.value(plan.entry, Scope.CHAT))
            is_added = plans.register(self._editor, relinked, incoming.chat.id, incoming.id)
            arriving.is_changed |= is_added

    def _take_pin(self, arriving: _ChatInProgress, part: PinPart) -> None:
        """Plans to pin the chat in its workspace here. A pin of the Agents window stays there."""
        incoming = arriving.incoming
        is_copy = incoming.id != incoming.chat.id
        is_branch = is_copy and self._source is not self._profile
        if is_branch or arriving.comparison.is_outdated or not arriving.takes_removed_parts:
            return
        workspace = incoming.target
        if part.workspace_id == pins.AGENTS_WINDOW and not is_copy:
            workspace = Workspace(pins.AGENTS_WINDOW, None)
        elif part.workspace_id is None and not is_copy:
            workspace = None
        editor = workspace_rows(self._builder, workspace) if workspace else self._editor
        if editor:
            arriving.is_changed |= pins.pin(editor, incoming.id)

    def _take_pin_from_backup(self, arriving: _ChatInProgress) -> None:
        """Plans to pin a lost chat again, if only the backup of its workspace has the pin."""
        chat_id, target = arriving.incoming.id, arriving.incoming.target
        if target is None or not arriving.comparison.is_only_version:
            return
        pinned = self._builder.once(
            f"pins of {target.id}", lambda: pins_in_backups(self._profile, target.id)
        )
        if chat_id in pinned and (editor := workspace_rows(self._builder, target)):
            pins.pin(editor, chat_id)

    def _has_own_record(self, present: Conversation | None) -> bool:
        """Returns True if the destination keeps a chat's record where the source's would go."""
        if present is None:
            return False
        return present.record == Source(self._editor.path, DISK_KV, keys.RECORD.key(present.id))

    def _stays_in_its_list(self, chat: Conversation) -> bool:
        """Returns True if a chat's messages are in a workspace's list, and must stay so."""
        if chat.record is None or chat.has_nested_record:
            return False
        is_in_list = indexes.index_of_row(chat.record.table, chat.record.key) is not None
        return is_in_list and (
            chat.format is not Format.INLINE or not self._indexer.index.is_global
        )

    def _list_in_index(self, arriving: _ChatInProgress) -> None:
        """Plans to add an index entry for the chat, if the source had one and it is needed here."""
        incoming, present = arriving.incoming, arriving.present
        chat, target = incoming.chat, incoming.target
        if chat.parent_id and not chat.is_indexed:
            return
        if target is None:
            if arriving.is_changed:
                self.ownerless.append(incoming.id)
            return
        if not arriving.comparison.replaces and present and present.is_indexed:
            return
        arriving.is_listed = arriving.is_changed = True
        if chat.record and self._stays_in_its_list(chat):
            entry = self._relinked_entry(arriving, self._source.chats.record(chat))
            own_index = indexes.index_of_row(chat.record.table, chat.record.key)
            self._indexer.add(incoming.id, entry, target, own_index)
            return
        # The index that `recover` rebuilds may have only the blank entry of the deleted chat.
        store = self._source.chats
        header = store.undeleted_header(chat) if self._is_recovered else store.header(chat)
        header = self._relinked_entry(arriving, with_name_of(header, incoming.record_members))
        links = {link.attribution: link for link in present.links} if present else {}
        link = links.get(self._indexer.index.attribution)
        is_current = link and link.updated_ms >= recency(header) and link.workspace_id == target.id
        is_renamed = present is not None and is_rebuilt_title(present.title)
        is_stale = is_renamed or (present is not None and self._is_blank(present))
        if not is_current or is_stale or incoming.record_members:
            self._indexer.add(incoming.id, header, target)

    def _is_blank(self, present: Conversation) -> bool:
        """Returns True if a chat's entry here is a deleted chat's, even if a store has it."""
        return present.is_tombstone or (
            not (present.record and present.record.table)
            and is_blanked(self._profile.chats.stored_header(present))
        )

    def _relinked_entry(self, arriving: _ChatInProgress, entry: dict[str, Json]) -> Json:
        """Returns the source's index entry with the chat's new id and mapped links."""
        chat_id = arriving.incoming.chat.id
        try:
            entry = arriving.incoming.renumbering.header(chat_id, entry)
            return arriving.relinker.value(entry)
        except BadJsonError as error:
            self._builder.note(f"The index entry of chat {chat_id} is copied as it is: {error}.")
            return entry

    def _add_copies(self, arriving: _ChatInProgress) -> ImportedStores:
        """Plans to copy the chat's transcripts and command-line stores, the fullest first."""
        incoming = arriving.incoming
        chat, offered = incoming.chat, []
        for part in sorted(arriving.copies, key=lambda part: _fullness(chat, part), reverse=True):
            store = stores.file_store(part.copy.format)
            if store and store.follows_folder:
                offered.append((part, self._place_of_store(incoming, part)))
            elif store:
                arriving.is_changed |= self._files.add_transcript(
                    store, part, incoming.place, incoming.renumbering
                )
        imported = self._stores.add(offered, incoming.renumbering)
        if imported.has_conflict:
            self._note_conflict(
                incoming, "the destination has this command-line chat in another state"
            )
        arriving.is_changed |= bool(imported.folders)
        return imported

    def _place_of_store(self, incoming: IncomingChat, part: CopyPart) -> Location | None:
        """Returns the folder here that a command-line store belongs to, maybe not its chat's."""
        own = self._source.catalog.place_of(incoming.chat, part.copy)
        if incoming.renumbering.ids or own == incoming.chat.location:
            return incoming.place
        return own and self._places.mapped(own)

    def _note_what_is_lacking(self, arriving: _ChatInProgress) -> None:
        """Notes the stores, blobs and images of a chat that can't come with it."""
        incoming, note = arriving.incoming, self._builder.note
        chat = incoming.chat
        for store in chat.read_only_stores:
            note(
                f"Chat {chat.id} has a store that cursorkit never writes ({store}), which is left "
                "out. `cursorkit export` saves its text."
            )
        if absent := sorted(key for key in arriving.absent_blobs if not self._has_row(key)):
            note(
                f"Chat {chat.id} lacks {count(len(absent), 'piece')} of agent memory in the source "
                f"({first_few(absent, 1)}). It can be read, but continuing it may fail."
            )
        for name in sorted(arriving.lacking_images):
            if incoming.target and not self._has_image(incoming.target, name):
                note(f"Chat {chat.id} cites the image {name}, which the source lacks.")

    def _note_new_title(self, arriving: _ChatInProgress) -> None:
        """Notes both titles if an update renames a chat, as either side may have renamed it."""
        incoming, present = arriving.incoming, arriving.present
        title = incoming.renumbering.titles.get(incoming.chat.id, incoming.chat.title)
        is_titled = present is not None and present.is_named and bool(present.title)
        if present and is_titled and arriving.comparison.replaces and present.title != title:
            self._builder.note(
                f"Chat {present.id} is called '{masked_title(present.title)}' here, and takes the "
                f"title of the source's later version: '{masked_title(title)}'."
            )

    def _has_row(self, key: str) -> bool:
        """Returns True if the destination's global database has a value under this key."""
        row = self._editor.get(DISK_KV, key)
        return row is not None and not row.is_null

    def _has_image(self, workspace: Workspace, name: str) -> bool:
        """Returns True if a workspace's storage will hold an image of this name."""
        directories = directories_of(self._profile.layout, images_folder(workspace.id))
        return self._builder.pending.exists(directories[0] / name)

    def _note_conflict(self, incoming: IncomingChat, why: str) -> None:
        """Records that the destination keeps its own version of a chat, and says why."""
        if incoming.is_settled:
            return
        chat, present = incoming.chat, self._profile.catalog.conversations.get(incoming.id)
        name = f"'{masked_title(chat.title)}' ({chat.id})" if chat.title else chat.id
        remedy = ""
        if present and not whole_version(self._profile, present).contains(
            whole_version(self._source, chat)
        ):
            remedy = " --keep-both brings the source's as a copy."
        if chat.id not in self._builder.intent.conflicts:
            self._builder.intent.conflicts.append(chat.id)
        self._builder.note(
            f"Conflict in chat {name}: {why}. What the destination has is kept.{remedy}"
        )

    def _state_outcome(self, arriving: _ChatInProgress, imported: ImportedStores) -> None:
        """States in the plan where the chat will be, for the preview and for the checks."""
        incoming, present, intent = arriving.incoming, arriving.present, self._builder.intent
        chat, target, display = incoming.chat, incoming.target, self._profile.catalog.display
        if not arriving.is_changed:
            if present is None:
                self.left_out += 1
            return
        is_there = present is not None and present.state is not State.DELETED
        arrival = Arrival.NEW
        if present:
            arrival = Arrival.UPDATED if is_there else Arrival.RESTORED
        if incoming.id != chat.id and not is_there:
            intent.copies.append({"from": chat.id, "to": incoming.id})
            arrival = Arrival.NEW if self._source is self._profile else Arrival.COPY
        cli_folder = next(iter(imported.folders), None)
        all_folders = dict.fromkeys([*imported.folders, *imported.present_folders])
        if cli_folder and len(all_folders) > 1:
            intent.also_listed[incoming.id] = list(all_folders)[1:]
        planned = PlannedChat(
            incoming.id,
            incoming.renumbering.titles.get(chat.id, chat.title),
            present.workspace_id if present else None,
            target.id if target else None,
            arriving.is_listed,
            old_cli_folder=cli_folder if cli_folder in imported.present_folders else None,
            cli_folder=cli_folder,
            is_damaged=chat.state is State.DAMAGED,
            removes=Removal.ADDITIONS if arriving.replaces_rebuilt else None,
            arrival=arrival,
            working_directories=list(filter(None, map(display, imported.folders.values()))),
        )
        intent.chats.append(planned)
        if target:
            old, new = self._source.catalog.display(chat.location), display(incoming.place)
            self._moves[old or new, new, chat.workspace_id or target.id, target.id] += 1

    def finish(self) -> None:
        """Plans to write the gathered index entries, and checks what was read of an archive."""
        self._indexer.finish()
        moves = self._moves.items()
        self._builder.intent.moves += [PlannedMove(*route, chats) for route, chats in moves]
        self._require_intact_source()

    def _require_intact_source(self) -> None:
        """Raises if the source is an archive that is damaged in a part that was taken."""
        source, layout = self._source, self._source.layout
        reader = self._source_rows.archive
        if reader is None or self._is_verified:
            return
        taken = TakenParts(self._read, self.shared_rows.blobs, self._files.taken)
        if problem := next(reader.problems(source.progress, taken), None):
            raise CursorkitError(
                f"The archive {layout.root} is damaged: {problem.path} ({problem.kind.value}: "
                f"{problem.detail}). Nothing was changed. `cursorkit verify` lists all damage; "
                "import other chats with --chat, or from another copy."
            )


def _fullness(chat: Conversation, part: CopyPart) -> tuple[bool, int]:
    """Returns a sort key for a chat's copies: its own first, and then the largest."""
    is_own = chat.record is not None and chat.record.file == part.copy.file
    return is_own, sum(file.stat().st_size for file in part.files)
