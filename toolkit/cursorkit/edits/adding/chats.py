"""Plans the arrival of whole chats, from other data or from the same, under any ids."""

from collections import Counter
from dataclasses import dataclass

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.plan import Arrival, PlannedChat, PlannedMove
from cursorkit.chats.profile import Profile
from cursorkit.chats.versions import VersionComparison, compare_versions, holds, said_in
from cursorkit.edits.adding.files import FileImporter
from cursorkit.edits.adding.places import ImportPlaces
from cursorkit.edits.adding.rows import Imported, RowImporter
from cursorkit.edits.entries import Indexer
from cursorkit.format import indexes, keys
from cursorkit.format.headers import recency
from cursorkit.format.links import Relinker
from cursorkit.format.model import Conversation, Format, Source, State, Workspace
from cursorkit.format.renumbering import SAME_IDS, Renumbering
from cursorkit.format.tables import DISK_KV
from cursorkit.format.workspaces import cited_images
from cursorkit.paths.location import Location
from cursorkit.secrets.titles import masked_title
from cursorkit.text.jsontext import BadJsonError, Json, dumps, to_bytes
from cursorkit.text.wording import count, some

_CONFLICTS = {
    VersionComparison.OLDER: "the destination's copy is newer",
    VersionComparison.DIVERGED: "each copy has been continued on its own",
    VersionComparison.SAME_AGE: "the copies differ, and neither is newer",
    VersionComparison.ONLY_COPY: "some of its rows are there already, in another form",
}


@dataclass(frozen=True)
class Incoming:
    """One chat of the source, and what it is to be in the destination."""

    chat: Conversation
    target: Workspace | None
    location: Location | None
    renumbering: Renumbering = SAME_IDS
    is_settled: bool = False
    """The destination has all that it says, so a difference is no conflict."""

    @property
    def id(self) -> str:
        return self.renumbering.id_of(self.chat.id)


class ChatAdder:
    def __init__(
        self,
        source: Profile,
        builder: PlanBuilder,
        places: ImportPlaces,
        *,
        may_replace: bool = True,
    ) -> None:
        self._source, self._builder, self._places = source, builder, places
        self._profile, self._may_replace = builder.profile, may_replace
        database = self._profile.layout.global_database
        # With the database moved aside, its backup is what tells the era.
        is_gone = not (database and database.exists())
        self._indexer = Indexer(builder, is_newer=is_gone and bool(source.catalog.active_index))
        self._rows = RowImporter(source, self._profile, self._indexer.global_rows())
        self._files = FileImporter(source, builder)
        self._moves: Counter[tuple[str | None, str | None, str, str]] = Counter()
        self.ownerless: list[str] = []
        self.left_out = 0
        self.edited_files: dict[str, list[str]] = {}

    def add(self, incoming: Incoming) -> None:
        chat, target, renumbering = incoming.chat, incoming.target, incoming.renumbering
        present = self._profile.catalog.conversations.get(incoming.id)
        is_listed = is_changed = False
        cli_folder = None
        if chat.format is Format.CLI:
            cli_folder = self._add_cli_chat(incoming, present)
            is_changed = cli_folder is not None
        elif not chat.reader:
            is_changed, is_listed = self._add_editor_chat(incoming, present)
        for store in chat.unwritten:
            self._builder.note(
                f"Chat {chat.id} has a store that cursorkit never writes ({store}), which is left "
                "out. `cursorkit export` saves its text."
            )
        location = target.location if target else incoming.location
        is_changed |= self._files.add_copies(chat, location, renumbering)
        if not is_changed:
            self.left_out += present is None
            return
        is_there = present is not None and present.state is not State.DELETED
        arrival = Arrival.UPDATED if is_there else Arrival.RESTORED if present else Arrival.NEW
        if incoming.id != chat.id and not is_there:
            self._builder.intent.copies.append({"from": chat.id, "to": incoming.id})
            arrival = Arrival.NEW if self._source is self._profile else Arrival.COPY
        planned = PlannedChat(
            incoming.id,
            renumbering.titles.get(chat.id, chat.title),
            present.workspace_id if present else None,
            target.id if target else None,
            is_listed,
            old_cli_folder=cli_folder if present and present.format is Format.CLI else None,
            cli_folder=cli_folder,
            is_damaged=chat.state is State.DAMAGED,
            arrival=arrival,
        )
        self._builder.intent.chats.append(planned)
        if target:
            old, new = (
                self._source.catalog.display(chat.location),
                self._profile.catalog.display(location),
            )
            self._moves[old or new, new, chat.workspace_id or target.id, target.id] += 1

    def _compare(self, chat: Conversation, present: Conversation | None) -> VersionComparison:
        comparison = compare_versions(self._source.chats, chat, self._profile.chats, present)
        is_barred = comparison is VersionComparison.NEWER and not self._may_replace
        return VersionComparison.DIVERGED if is_barred else comparison

    def _add_cli_chat(self, incoming: Incoming, present: Conversation | None) -> str | None:
        chat = incoming.chat
        for other in chat.versions:
            if other.diverges and other.format is Format.CLI:
                self._builder.note(
                    f"Only the fullest copy of chat {chat.id} is taken, not {other.record}."
                )
        if present is None or present.format in (Format.TRANSCRIPT, Format.AGENT_STATE):
            return self._files.add_cli_chat(chat, incoming.location, incoming.renumbering)
        comparison = self._compare(chat, present)
        if (
            comparison is VersionComparison.NEWER
            and present.format is Format.CLI
            and present.state is not State.DAMAGED
        ):
            return self._files.continue_cli_chat(chat, present, incoming.renumbering)
        if comparison.is_behind or present.messages != chat.messages:
            self._conflict(incoming, "the destination has this command-line chat in another state")
        return None

    def _add_editor_chat(
        self, incoming: Incoming, present: Conversation | None
    ) -> tuple[bool, bool]:
        """Whether anything changes, and whether we see to it that an index lists the chat."""
        chat, target = incoming.chat, incoming.target
        comparison = self._compare(chat, present)
        if present and not comparison.replaces and not self._has_global_record(present):
            # Rows added to the global database would hide the copy that is kept.
            if comparison.is_behind:
                self._conflict(incoming, _CONFLICTS[comparison])
            return False, False
        relinker = self._places.relinker(chat, target)
        # Messages that sit in a workspace's own list stay in that form unless the index is global.
        own = indexes.holding(chat.record.table, chat.record.key) if chat.record else None
        is_in_list = (
            own is not None
            and chat.format is not Format.FALLBACK
            and (chat.format is not Format.INLINE or not self._indexer.index.is_global)
        )
        result = (
            Imported()
            if is_in_list
            else self._rows.add_chat(chat, comparison, relinker, incoming.renumbering)
        )
        is_wanted = chat.is_indexed or not chat.parent_id
        is_listed = (
            is_wanted
            and target is not None
            and (comparison.replaces or not (present and present.is_indexed))
        )
        if target and is_listed:
            if is_in_list:
                entry = self._source.chats.record(chat)
                result.images |= cited_images(to_bytes(dumps(entry)))
                self._indexer.add(incoming.id, self._entry(incoming, entry, relinker), target, own)
            else:
                self._list(incoming, present, target, relinker)
        elif target is None and is_wanted and result.written:
            self.ownerless.append(incoming.id)
        if comparison.is_behind or result.differing:
            self._conflict(
                incoming, _CONFLICTS.get(comparison, "a damaged row is not copied over a whole one")
            )
        if result.absent_blobs:
            self._builder.note(
                f"Chat {chat.id} cites {count(len(result.absent_blobs), 'blob')} absent from the "
                f"source ({some(sorted(result.absent_blobs), 1)}). It can be read, but continuing "
                "it may fail."
            )
        for note in result.notes:
            self._builder.note(note)
        self.edited_files[incoming.id] = result.edited_files
        images = {each for each in result.images if self._places.takes_images(chat, each[0])}
        has_images = target is not None and self._files.add_images(incoming.id, images, target)
        return bool(result.written or has_images or is_listed), is_listed

    def _entry(self, incoming: Incoming, entry: dict[str, Json], relinker: Relinker) -> Json:
        try:
            entry = incoming.renumbering.header(incoming.chat.id, entry)
            return relinker.value(entry)
        except BadJsonError as error:
            self._builder.note(
                f"The index entry of chat {incoming.chat.id} is copied as it is: {error}."
            )
            return entry

    def _has_global_record(self, present: Conversation) -> bool:
        path = self._indexer.global_rows().path
        return present.record == Source(path, DISK_KV, keys.RECORD.key(present.id))

    def _list(
        self,
        incoming: Incoming,
        present: Conversation | None,
        target: Workspace,
        relinker: Relinker,
    ) -> None:
        header = self._entry(incoming, self._source.chats.header(incoming.chat), relinker)
        links = {link.attribution: link for link in present.links} if present else {}
        link = links.get(self._indexer.index.attribution)
        is_behind = link is None or link.updated_ms < recency(header)
        if (
            is_behind
            or (link and link.workspace_id != target.id)
            or (present and present.is_tombstone)
        ):
            self._indexer.add(incoming.id, header, target)

    def _conflict(self, incoming: Incoming, why: str) -> None:
        if incoming.is_settled:
            return
        chat, present = incoming.chat, self._profile.catalog.conversations.get(incoming.id)
        name = f"'{masked_title(chat.title)}' ({chat.id})" if chat.title else chat.id
        has_more = present and not holds(
            said_in(self._profile.chats, present), said_in(self._source.chats, chat)
        )
        remedy = " --keep-both brings the source's as a copy." if has_more else ""
        self._builder.intent.conflicts.append(chat.id)
        self._builder.note(
            f"Conflict in chat {name}: {why}. What the destination has is kept.{remedy}"
        )

    def finish(self) -> set[str]:
        """Returns the keys of the blobs that are added."""
        self._rows.add_blobs()
        self._indexer.finish()
        self._builder.intent.moves += [
            PlannedMove(*key, chats) for key, chats in self._moves.items()
        ]
        return self._rows.blobs
