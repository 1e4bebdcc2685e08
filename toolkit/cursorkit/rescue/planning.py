"""Adds to a plan the steps that give each lost chat what its assembly has found for it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from cursorkit.change.journal import list_journals
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Arrival, PlannedChat, PlannedMove, RestoredChat
from cursorkit.chats.index_faults import is_in_editor
from cursorkit.edits.adding.chats import ChatAdder, IncomingChat
from cursorkit.edits.adding.places import ImportPlaces
from cursorkit.edits.attaching import IndexEditor
from cursorkit.format import keys
from cursorkit.format.blobs.citations import matches_its_hash
from cursorkit.format.blobs.completeness import BlobClosure, FirstOfDatabases
from cursorkit.format.indexes.base import Index
from cursorkit.format.indexes.headers import needs_entry, with_name_of, with_workspace
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages import rebuilt
from cursorkit.format.messages.rebuilt import PlainMessage
from cursorkit.format.messages.records import MESSAGE_LIST, message_id
from cursorkit.format.model import Conversation, Format, State, Workspace
from cursorkit.rescue.assembly import Assembly, ChatOffer, RowQuality
from cursorkit.rescue.sources import ChatSupply
from cursorkit.rescue.survey import LossSurvey
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row, text_row
from cursorkit.text.jsontext import Json


class Rescuer:
    """Plans to bring back lost chats, each from as many sources as it takes."""

    def __init__(self, builder: PlanBuilder, survey: LossSurvey) -> None:
        self._builder = builder
        self._survey = survey
        self._profile = builder.profile
        self._catalog = builder.profile.catalog
        self._adders: dict[ChatSupply, tuple[ChatAdder, ImportPlaces]] = {}
        self._chats_by_project: Counter[tuple[str, str | None]] = Counter()
        self._lacks_blobs = {chat.id for chat in survey.losses.without_blobs}
        self._has_met_spoiled_blob = False
        """A spoiled blob hides the blobs that it cites from the import of its own source."""
        self.with_absent_blobs: set[str] = set()
        """The chats that cite a blob which no source has, and whose state was not rebuilt."""

    @cached_property
    def _indexer(self) -> IndexEditor:
        """Returns the editor of the index, for the chats that no source's version lists."""
        return IndexEditor(self._builder)

    def workspace_of(self, assembly: Assembly) -> Workspace | None:
        """Returns the workspace that a chat goes to: its own, or where that has been migrated."""
        present = assembly.live.chat if assembly.live else None
        for offer in sorted(assembly.offers, key=lambda offer: not offer.chat.is_indexed):
            if offer.supply and offer.chat.format is not Format.CLI:
                if present and present.is_indexed and present.workspace_id:
                    break
                moved = self._after_migrations(offer.chat.workspace_id)
                if moved:
                    return moved
                _, places = self._adder_of(offer.supply)
                if found := places.workspace_of(offer.chat, present):
                    return found
        return self._catalog.workspaces.get(present.workspace_id or "") if present else None

    def _after_migrations(self, workspace_id: str | None) -> Workspace | None:
        """Returns the workspace that cursorkit has since migrated another one to, if it has."""
        current = workspace_id
        for old_id, new_id in self._migrations:
            if current == old_id:
                current = new_id
        return self._catalog.workspaces.get(current or "") if current != workspace_id else None

    @cached_property
    def _migrations(self) -> list[tuple[str, str]]:
        """Returns the old and new id of each workspace that was moved, in the order of moving."""
        journals = (
            journal for journal in list_journals(self._profile.layout) if journal.is_readable
        )
        intents = (journal.intent for journal in journals if journal.is_in_effect)
        return [
            (move.old_id, move.new_id)
            for intent in intents
            if intent.path_pairs
            for move in intent.moves
        ]

    def _adder_of(self, supply: ChatSupply) -> tuple[ChatAdder, ImportPlaces]:
        """Returns the importer of one source's chats, and what decides where those go."""
        if supply not in self._adders:
            places = ImportPlaces(supply.profile, self._profile, [])
            adder = ChatAdder(
                supply.profile,
                self._builder,
                places,
                may_replace=not supply.is_redacted,
                respects_removals=True,
                is_verified=supply.is_verified,
            )
            if len(self._survey.supplies) > 1 and not supply.is_verified:
                adder.shared_rows.replacement_for = self._replacement_for
            mains = (assembly.main for assembly in self._survey.assemblies.values())
            adder.look_ahead([main.chat for main in mains if main and main.supply is supply])
            self._adders[supply] = adder, places
        return self._adders[supply]

    def _replacement_for(self, blob: Row) -> Row | None:
        """Returns a sound copy of a blob that does not match its hash, if any source has one."""
        if _is_sound_blob(blob):
            return None
        self._has_met_spoiled_blob = True
        found = self._sound_blob(blob.key)
        return found[1] if found else None

    def _sound_blob(self, key: str) -> tuple[ChatSupply, Row] | None:
        """Returns the first source that has a blob sound, with that blob."""
        for supply in self._survey.supplies:
            database = supply.profile.global_database
            if database and (row := _sound_blob_in(database, key)):
                return supply, row
        return None

    def _incoming(
        self, offer: ChatOffer, target: Workspace | None
    ) -> tuple[ChatAdder, IncomingChat]:
        """Returns the importer of a source's version of a chat, and where that version goes."""
        assert offer.supply is not None
        adder, _ = self._adder_of(offer.supply)
        return adder, IncomingChat(offer.chat, target, offer.chat.location, is_settled=True)

    def add(self, assembly: Assembly) -> None:
        """Plans all that one chat gains, and states that in the plan if it gains anything."""
        if assembly.is_gone:
            return
        intent, editor = self._builder.intent, self._indexer.global_rows()
        chat_id, target = assembly.chat_id, self.workspace_of(assembly)
        stated_before, changes_before = len(intent.chats), editor.changed_rows
        used = [offer.supply for offer in assembly.fills.values()]
        for key, offer in assembly.fills.items():
            adder, incoming = self._incoming(offer, target)
            if row := offer.row(key):
                adder.add_row(incoming, row)
        members = self._rebuild(assembly, target)
        needs_own_record = not assembly.takes_record and bool(members)
        if needs_own_record:
            self._write_record(assembly, target, members)
        has_recorded_rows = False
        if main := assembly.main:
            has_recorded_rows = self._import_main(assembly, main, target, members)
            if len(intent.chats) > stated_before:
                used.insert(0, main.supply)
        used += self._fill_blobs(assembly)
        stated = intent.chats.pop() if len(intent.chats) > stated_before else None
        if stated is None and editor.changed_rows == changes_before:
            return
        if not has_recorded_rows:
            editor.record_other_rows(chat_id)
        self._state_outcome(assembly, target, stated, is_listed=needs_own_record)
        paths = [str(supply.path) for supply in used if supply]
        if assembly.text:
            paths.append(str(assembly.text.file))
        intent.restored.append(
            RestoredChat(
                chat_id,
                list(dict.fromkeys(paths)),
                assembly.messages,
                assembly.missing_messages,
                rebuilt=assembly.is_text_only or assembly.rebuilds_state,
                doubtful_messages=assembly.message_counts[RowQuality.DOUBTFUL],
            )
        )

    def _import_main(
        self,
        assembly: Assembly,
        main: ChatOffer,
        target: Workspace | None,
        members: dict[str, Json],
    ) -> bool:
        """Plans to import the main version, and the files of the others if the chat is new here.

        Returns whether that has also recorded the rows that the chat had already.
        """
        adder, incoming = self._incoming(main, target)
        better_here = {
            key for key, (offer, _) in assembly.holders.items() if offer is assembly.live
        }
        own_members = members if assembly.takes_record else {}
        adder.add(replace(incoming, record_members=own_members, passed_over=better_here))
        for offer in assembly.offers if assembly.takes_record else ():
            if offer is not main and offer.profile.layout.user_directory:
                other_adder, other = self._incoming(offer, target)
                other_adder.add_shared_parts(other)
        return assembly.chat_id in adder.with_new_rows

    def _rebuild(self, assembly: Assembly, target: Workspace | None) -> dict[str, Json]:
        """Plans the rebuilt messages and blobs, and returns the members that the record gets."""
        editor, text = self._indexer.global_rows(), assembly.text
        base = assembly.base
        record = base.record if base else {}
        members: dict[str, Json] = {}
        if assembly.is_new_list:
            members[MESSAGE_LIST] = assembly.entries
        if text:
            for message in (*text.fills, *text.later):
                key = keys.MESSAGE.key(assembly.chat_id, message.id)
                editor.put_and_reserve(
                    text_row(key, rebuilt.build_message(message)), assembly.chat_id
                )
            members["name"] = rebuilt.rebuilt_title(_title_of(assembly))
            members |= rebuilt.state_members(record, None)
            if text.later:
                members[MESSAGE_LIST] = [*assembly.entries, *rebuilt.build_list(text.later)]
        title = (base.chat.title if base else None) or ""
        if assembly.fills and rebuilt.is_rebuilt_title(title) and not assembly.is_text_only:
            members["name"] = title.removesuffix(rebuilt.TITLE_SUFFIX)
        if assembly.rebuilds_state:
            uri = target.location.uri() if target and target.location else None
            state, blobs = rebuilt.build_state(list(_plain_messages(assembly)), uri)
            for blob in blobs:
                if editor.get(DISK_KV, blob.key) is None:
                    editor.put_and_reserve(blob, None)
            members |= rebuilt.state_members(record, state)
        return members

    def _write_record(
        self, assembly: Assembly, target: Workspace | None, members: dict[str, Json]
    ) -> None:
        """Plans to give the live record these members, or a new record, and to list the chat."""
        chat_id, live = assembly.chat_id, assembly.live
        described = live or assembly.offers[0]
        header = with_name_of(described.profile.chats.undeleted_header(described.chat), members)
        if target:
            header = with_workspace(header, target, self._catalog.platform)
        parent_id = described.chat.parent_id
        record = (live and live.record) or rebuilt.build_record(
            header, self._model_record, parent_id
        )
        row = text_row(keys.RECORD.key(chat_id), {**record, **members})
        self._indexer.global_rows().put_and_reserve(row, chat_id)
        is_listed = (
            live is not None and live.chat.is_indexed and live.chat.state is not State.DELETED
        )
        if target and needs_entry(described.chat) and ("name" in members or not is_listed):
            self._indexer.add(chat_id, header, target, self._index_of(described))

    def _index_of(self, offer: ChatOffer) -> Index | None:
        """Returns the live index that lists a chat already, or None for the one of this era."""
        entries = self._profile.chats.entries(offer.chat) if offer.supply is None else iter(())
        return next((index for index, _ in entries), None)

    @cached_property
    def _model_record(self) -> Json:
        """Returns the record of the chat that the user's own Cursor saved last, if there is one."""
        profiles = [self._profile, *(supply.profile for supply in self._survey.supplies)]
        for profile in profiles:
            chats = filter(is_in_editor, profile.catalog.conversations.values())
            dated = [
                chat for chat in chats if chat.saved_at and chat.row_store and needs_entry(chat)
            ]
            if dated:
                return profile.chats.record(max(dated, key=lambda chat: chat.saved_at or 0))
        return None

    def _fill_blobs(self, assembly: Assembly) -> list[ChatSupply]:
        """Plans to import the blobs that a chat's own source lacks. Returns where they are from."""
        base = assembly.base
        is_from_one_place = not assembly.fills and assembly.chat_id not in self._lacks_blobs
        if base is None:
            return []
        if is_from_one_place and not (_has_absent_blobs(base) or self._has_met_spoiled_blob):
            return []
        editor = self._indexer.global_rows()
        closure = BlobClosure(_SoundBlobsFirst(self._survey.blobs.databases))
        absent = closure.add(_rows_of(assembly, base))
        if absent and not assembly.rebuilds_state:
            self.with_absent_blobs.add(assembly.chat_id)
        used = []
        for key in sorted(closure.present):
            if not editor.is_taken(DISK_KV, key) and (found := self._sound_blob(key)):
                supply, row = found
                self._adder_of(supply)[0].shared_rows.add_blob(row)
                used.append(supply)
        return used

    def _state_outcome(
        self,
        assembly: Assembly,
        target: Workspace | None,
        stated: PlannedChat | None,
        *,
        is_listed: bool,
    ) -> None:
        """States in the plan where a chat will be, starting from what its import has stated."""
        present = assembly.live.chat if assembly.live else None
        old_id = present.workspace_id if present else None
        planned = stated or PlannedChat(
            assembly.chat_id, _title_of(assembly), old_id, target.id if target else None, False
        )
        arrival = Arrival.NEW
        if present and present.state is State.DELETED:
            arrival = Arrival.RESTORED
        elif present and present.state is State.ACTIVE and not present.is_outside_editor:
            arrival = Arrival.UPDATED
        has_entry = is_listed and target is not None and needs_entry(present or Conversation(""))
        planned = replace(
            planned, listed=planned.listed or has_entry, is_damaged=False, arrival=arrival
        )
        self._builder.intent.chats.append(planned)
        if target:
            self._chats_by_project[target.id, self._catalog.display(target.location)] += 1

    def finish(self) -> None:
        """Plans the gathered index entries, and adds the importers' notes to the plan."""
        intent = self._builder.intent
        migrations = list(intent.moves)
        for adder, places in self._adders.values():
            adder.finish()
            for note in places.notes:
                self._builder.note(note)
        if intent.restored:
            self._indexer.finish()
        # An importer counts only its own source's chats, so the projects are counted again here.
        intent.moves[:] = migrations
        for (workspace_id, place), chats in self._chats_by_project.items():
            intent.moves.append(PlannedMove(place, place, workspace_id, workspace_id, chats))


class _SoundBlobsFirst(FirstOfDatabases):
    """Reads each blob from the first database that has it sound, if any does."""

    def get(self, table: str, key: str) -> Row | None:
        """Returns a row, or None if no database has a value for it."""
        sound = (_sound_blob_in(database, key) for database in self.databases)
        return next(filter(None, sound), None) or super().get(table, key)


def _title_of(assembly: Assembly) -> str | None:
    """Returns a chat's stored title from any place, or else the one made from its first prompt."""
    chats = [
        offer.chat for offer in (assembly.live, *assembly.offers) if offer and offer.chat.title
    ]
    return next((chat.title for chat in sorted(chats, key=lambda chat: not chat.is_named)), None)


def _plain_messages(assembly: Assembly) -> Iterator[PlainMessage]:
    """Yields the text of each message that a chat will have, in order."""
    text = assembly.text
    from_text = {message.id: message for message in text.fills} if text else {}
    for name in filter(None, map(message_id, assembly.entries)):
        stored = assembly.read_message(name)
        message = rebuilt.as_plain(stored, name) if stored else from_text.get(name)
        if message:
            yield message
    yield from text.later if text else ()


def _has_absent_blobs(offer: ChatOffer) -> bool:
    """Returns True if importing from a source has met a blob that the source lacks."""
    return any(closure.absent for closure in offer.profile.chats.closures.values())


def _rows_of(assembly: Assembly, base: ChatOffer) -> Iterator[Row]:
    """Yields the rows that a chat will have, apart from rebuilt ones."""
    yield from (part.row for part in base.profile.parts.of(base.chat).rows())
    yield from filter(None, (offer.row(key) for key, offer in assembly.fills.items()))


def _sound_blob_in(database: Database, key: str) -> Row | None:
    """Returns a database's blob, or None if that is absent or does not match its hash."""
    row = database.get(DISK_KV, key)
    return row if row and row.value is not None and _is_sound_blob(row) else None


def _is_sound_blob(row: Row) -> bool:
    """Returns False for a blob that does not match the hash in its key."""
    return not keys.BLOB.has(row.key) or matches_its_hash(row)
