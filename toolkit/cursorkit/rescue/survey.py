"""Compares what Cursor would show with all the evidence of which chats existed.

`doctor` and `repair` both begin here, so they agree on what is lost. Only `repair` salvages.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from math import inf
from pathlib import Path

from cursorkit.change.memory import Memory, file_signature, last_use_ms, recall
from cursorkit.change.perishable import may_have_more
from cursorkit.change.removed_chats import read_chat_history
from cursorkit.chats.backups import (
    BackupExcess,
    chats_with_lost_parts,
    excess_in_backup,
    has_lost_draft,
)
from cursorkit.chats.losses import Losses, find_losses, is_deleted_in_editor, is_intact
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import shares_a_row
from cursorkit.errors import BusyError, CursorkitError, DataChangedError, UnreadableError
from cursorkit.format.blobs.completeness import FirstOfDatabases
from cursorkit.format.indexes.headers import needs_entry
from cursorkit.format.messages.rebuilt import is_rebuilt
from cursorkit.format.model import Attribution, Conversation, Format, State
from cursorkit.rescue.assembly import Assembly, ChatOffer, assemble
from cursorkit.rescue.sources import (
    ChatSupply,
    SourceKind,
    open_supply,
    salvage_supply,
    sound_supply,
    spare_databases,
)
from cursorkit.sources import archive
from cursorkit.sources.layout import BACKUP_NAME, backup_files
from cursorkit.sources.locate import locate
from cursorkit.sources.packed import is_packed

_RECENT = timedelta(days=3)


@dataclass(frozen=True)
class RescueRequest:
    """Says how far a survey goes, and what the user has asked for by name."""

    salvages: bool = False
    """It reads damaged files and free pages, and checks all of each source that it would use."""
    deep: bool = False
    sources: Sequence[Path] = ()
    chats: Sequence[str] = ()
    """Ids or titles of chats to bring back even if they were deleted, pruned or declined."""
    salvaged: Sequence[ChatSupply] = ()
    """What has been read of the ruined databases that a repair replaces."""


@dataclass
class LossSurvey:
    """Holds each chat that is lost in whole or in part, with what can come back of it."""

    losses: Losses
    memory: Memory
    assemblies: dict[str, Assembly] = field(default_factory=dict)
    supplies: list[ChatSupply] = field(default_factory=list)
    needed: dict[ChatSupply, list[str]] = field(default_factory=dict)
    """By source, the chats that have lost something which that source holds."""
    unsearched: dict[Path, str] = field(default_factory=dict)
    """The damaged files that have not been salvaged, each with the cause."""
    unusable: dict[Path, str] = field(default_factory=dict)
    """The sources that can't be read at all now, each with the cause."""
    in_unread_source: dict[str, Path] = field(default_factory=dict)
    """The lost chats that an unreachable archive or a damaged file is known to hold."""
    reconsidered: set[str] = field(default_factory=set)
    """The declined chats that the user has asked for again, by name or by giving a source."""
    recently_deleted: list[str] = field(default_factory=list)
    learned: Memory = field(default_factory=Memory)
    """What the survey has found out that is worth remembering."""
    blobs: FirstOfDatabases = field(default_factory=lambda: FirstOfDatabases([]))
    """Reads a blob from the live data, or else from the first source that has it."""

    def was_searched_for(self, assembly: Assembly) -> bool:
        """Returns True if a repair has tried every source, and the chat has lost no more since."""
        searched = self.memory.searched_chats.get(assembly.chat_id)
        return searched == assembly.missing_messages and not assembly.gains


def survey_losses(profile: Profile, request: RescueRequest) -> LossSurvey:
    """Finds the chats that are lost in whole or in part, and assembles each from the sources."""
    return _Surveyor(profile, request).run()


class _Surveyor:
    """Opens the sources that may matter, and decides which chats count as lost."""

    def __init__(self, profile: Profile, request: RescueRequest) -> None:
        self._profile = profile
        self._request = request
        self._layout = profile.layout
        self._chats = profile.catalog.conversations
        self._history = read_chat_history(profile.layout)
        memory = recall(profile.layout, profile.warnings)
        losses = find_losses(profile, deep=request.deep, suspects=memory.searched_chats)
        if request.salvages and losses.without_blobs and not losses.followed_all_blobs:
            losses = find_losses(profile, deep=True)
        self._survey = LossSurvey(losses, memory)
        self._damaged: dict[Path, str] = {}
        self._packed_in: dict[Path, Path] = {}
        """By damaged database, the zip or tar file that it was unpacked from."""
        self._named_ids: set[str] = set()
        self._lacking_ids = {
            chat_id for chat_id in losses.chat_ids if not self._survey.memory.declined.get(chat_id)
        }
        self._rebuilt_ids = {
            chat.id
            for chat in filter(None, map(self._chats.get, self._history.rebuilt))
            if is_intact(chat) and is_rebuilt(profile.chats.record(chat))
        }
        self._has_wants = bool(self._lacking_ids or self._rebuilt_ids or request.chats)

    def run(self) -> LossSurvey:
        """Opens the sources, checks them as far as is needed, and assembles the lost chats."""
        survey = self._survey
        self._open_sources()
        if self._request.salvages:
            self._check_sources()
            self._salvage_damaged_files()
            if self._request.chats:
                self._salvage_free_pages()
            self._assemble_lost_chats()
        elif not self._assemble_from_unchecked_sources():
            self._check_sources()
            survey.assemblies.clear()
            self._assemble_lost_chats()
        survey.recently_deleted = list(self._recently_deleted())
        return survey

    def _assemble_from_unchecked_sources(self) -> bool:
        """Assembles the lost chats, and returns False if there is a sign of a damaged source."""
        try:
            self._assemble_lost_chats()
        except UnreadableError:  # opening a large source reads too little to meet a damaged page
            return False
        return not self._promises_what_a_repair_did_not_find()

    def _promises_what_a_repair_did_not_find(self) -> bool:
        """Returns True if a source seems to have more of a chat that a repair has dealt with."""
        repaired_ids = self._rebuilt_ids | self._survey.memory.searched_chats.keys()
        assemblies = self._survey.assemblies.values()
        return any(
            each.gains and each.offers for each in assemblies if each.chat_id in repaired_ids
        )

    def _assemble_lost_chats(self) -> None:
        """Decides which chats are lost, and assembles them. The free pages are a last resort."""
        survey = self._survey
        self._named_ids = set(map(self._id_of_named_chat, self._request.chats))
        self._note_unread_sources()
        self._reconsider(self._named_ids & survey.memory.declined.keys())
        wanted = self._lost_chat_ids()
        self._assemble(wanted)
        incomplete = [each.chat_id for each in survey.assemblies.values() if not each.is_whole]
        lacks_blobs = any(chat.id in wanted for chat in survey.losses.without_blobs)
        if self._request.salvages and (incomplete or lacks_blobs) and self._salvage_free_pages():
            self._assemble(incomplete)

    # Opening the sources

    def _open_sources(self) -> None:
        """Opens each source that may hold something lost, and notes the damaged ones."""
        for path in self._request.sources:
            self._open(path, SourceKind.GIVEN)
        for root, chats in self._remembered.items():
            is_ahead = any(map(self._is_ahead, chats, chats.values()))
            if self._has_wants or is_ahead or any(map(self._has_lost_its_place, chats)):
                self._open(root, SourceKind.ARCHIVE)
        spares = list(spare_databases(self._layout))
        for done, (path, kind) in enumerate(spares, 1):
            self._profile.progress("Reading backups", done, len(spares))
            is_same_as_live = path.name == BACKUP_NAME and not may_have_more(path)
            if self._has_wants or self._request.salvaged or not is_same_as_live:
                self._open(path, kind)
        for supply in self._request.salvaged:
            self._add(supply)

    @cached_property
    def _remembered(self) -> dict[Path, dict[str, int]]:
        """Returns each archive that cursorkit wrote for this data, with the chats it was given."""
        archives = {root: dict.fromkeys(ids, 0) for root, ids in self._history.archives.items()}
        for name, chats in self._survey.memory.archives.items():
            archives[Path(name)] = archives.get(Path(name), {}) | chats
        return archives

    def _is_ahead(self, chat_id: str, used_ms: int) -> bool:
        """Returns True if a chat that some source had at this time is now gone, or is older."""
        present = self._chats.get(chat_id)
        if self._is_unwanted(chat_id) or chat_id in self._history.withdrawn:
            return False
        return present is None or not is_intact(present) or last_use_ms(present) < used_ms

    def _has_lost_its_place(self, chat_id: str) -> bool:
        """Returns True for a chat that has its content, and that no workspace lists or claims."""
        present = self._chats.get(chat_id)
        return present is not None and is_intact(present) and not present.workspace_id

    def _open(self, path: Path, kind: SourceKind) -> None:
        """Opens and adds one source, or notes why it can't be used as it is."""
        try:
            self._add(open_supply(self._profile, path, kind))
        except DataChangedError:
            raise
        except CursorkitError as error:
            self._note_failure(path, kind, error)

    def _note_failure(self, path: Path, kind: SourceKind, error: CursorkitError) -> None:
        """Notes a damaged database for salvage. Raises for any other fault of a given source."""
        is_damaged = isinstance(error, UnreadableError) and not isinstance(error, BusyError)
        if is_damaged and kind is SourceKind.GIVEN:
            path = self._database_of(path)
        if is_damaged and kind is SourceKind.ARCHIVE and os.path.isfile(path / archive.DATABASE):
            self._damaged[path / archive.DATABASE] = str(error)
        elif is_damaged and kind is not SourceKind.ARCHIVE and os.path.isfile(path):
            self._damaged[path] = str(error)
        elif kind is SourceKind.GIVEN:
            raise error
        elif not archive.is_away(path):
            self._survey.unusable[path] = str(error)

    def _database_of(self, given: Path) -> Path:
        """Returns the main database of a source that the user gave, unpacked if need be."""
        if not is_packed(given):
            layout = locate(given)
            return layout.lone_database or layout.global_database or given
        layout = self._profile.open_until_closed(given).layout
        database = layout.lone_database or layout.global_database or given
        self._packed_in[database] = given
        return database

    def _add(self, supply: ChatSupply) -> None:
        """Adds an open source, with the chats for which it holds something that is lost."""
        if supply.kind is SourceKind.GIVEN:
            self._reconsider(supply.chats.keys() & self._survey.memory.declined.keys())
        needed = [] if supply.kind is SourceKind.FREE_PAGES else list(self._chats_that_need(supply))
        self._survey.supplies.append(supply)
        if needed:
            self._survey.needed[supply] = needed

    def _reconsider(self, declined_ids: set[str]) -> None:
        """Takes up declined chats again for this survey."""
        survey = self._survey
        survey.reconsidered |= declined_ids
        survey.memory.declined |= dict.fromkeys(declined_ids, False)
        self._lacking_ids |= declined_ids & survey.losses.chat_ids

    def _chats_that_need(self, supply: ChatSupply) -> Iterator[str]:
        """Yields a source's chats whose messages, parts or index entry the live data has lost."""
        source, live = supply.profile, self._profile
        with_lost_parts = chats_with_lost_parts(source, live)
        for chat in supply.chats.values():
            if self._is_unwanted(chat.id) or not self._counts_as_evidence(supply, chat):
                continue
            is_unlisted = self._has_lost_its_place(chat.id)
            has_lost_entry = is_unlisted and chat.is_indexed and chat.workspace_id is not None
            has_lost_part = chat.id in with_lost_parts or has_lost_draft(source, chat, live)
            is_needed = has_lost_entry or has_lost_part
            if is_needed or excess_in_backup(source, chat, live) is BackupExcess.LOST_MESSAGES:
                yield chat.id

    def _counts_as_evidence(self, supply: ChatSupply, chat: Conversation) -> bool:
        """Returns False if a source's having a chat does not show that Cursor should have it."""
        if supply.kind is SourceKind.GIVEN:
            return chat.format is not Format.TRANSCRIPT
        if chat.is_outside_editor or chat.id in self._rebuilt_ids:
            return False
        if supply.kind is SourceKind.DAMAGED_FILE:
            return not supply.had_deleted(chat)
        if supply.kind is SourceKind.BACKUP:
            return True
        if chat.id in self._history.withdrawn or self._was_closed_as_a_tab(chat):
            return False
        # An archive may also take the chats of another machine, which never were in this editor.
        given = self._remembered.get(supply.path)
        return given is None or chat.id in given or chat.id in self._chats

    def _was_closed_as_a_tab(self, chat: Conversation) -> bool:
        """Returns True if a chat from a workspace's own list is gone, and that list has others.

        Deleting such a chat leaves no trace.
        """
        if chat.id in self._chats or not shares_a_row(chat):
            return False
        return any(map(shares_a_row, self._profile.catalog.by_workspace[chat.workspace_id]))

    def _check_sources(self) -> None:
        """Reads every source that may be used to its end, and drops what is damaged."""
        survey = self._survey
        wanted = self._lacking_ids | self._rebuilt_ids
        wanted |= {chat_id for chat_ids in survey.needed.values() for chat_id in chat_ids}
        for supply in list(survey.supplies):
            is_salvage = supply in self._request.salvaged
            if is_salvage or (wanted.isdisjoint(supply.chats) and not self._request.chats):
                continue
            try:
                sound = sound_supply(self._profile, supply)
            except DataChangedError:
                raise
            except CursorkitError as error:
                sound = None
                self._note_failure(supply.path, supply.kind, error)
            if sound is not supply:
                survey.supplies.remove(supply)
                survey.needed.pop(supply, None)
                if sound:
                    self._add(sound)

    def _salvage_damaged_files(self) -> None:
        """Salvages each damaged source that has not been, or that may hold a chat which is lost."""
        survey = self._survey
        for path in list(self._damaged):
            known = survey.memory.salvaged_files.get(file_signature(path))
            is_spent = known is not None and not any(map(self._is_ahead, known, known.values()))
            if is_spent and not (self._has_wants or survey.needed or self._request.sources):
                continue
            del self._damaged[path]
            try:
                packed_in = self._packed_in.get(path)
                supply = salvage_supply(self._profile, path, SourceKind.DAMAGED_FILE, packed_in)
            except UnreadableError as error:
                survey.unusable[path] = str(error)
                continue
            if supply and path in self._request.sources:
                self._reconsider(supply.chats.keys() & survey.memory.declined.keys())
            chat_ids: list[str] = []
            if supply:
                self._add(supply)
                chat_ids = survey.needed.get(supply, [])
            found = {chat_id: last_use_ms(supply.chats[chat_id]) for chat_id in chat_ids if supply}
            survey.learned.salvaged_files[file_signature(path)] = (known or {}) | found

    def _salvage_free_pages(self) -> bool:
        """Adds the rows that the global database has lost as a source. False if that adds none."""
        path = self._layout.global_database
        has_been = any(supply.path == path for supply in self._survey.supplies)
        if path is None or has_been or not os.path.isfile(path):
            return False
        supply = salvage_supply(self._profile, path, SourceKind.FREE_PAGES)
        if supply:
            self._add(supply)
        return supply is not None

    def _note_unread_sources(self) -> None:
        """Notes the damaged files that may hold anything, and what other unread ones do hold."""
        survey = self._survey
        opened = {supply.path for supply in survey.supplies}
        opened |= {root for root in self._remembered if root / archive.DATABASE in opened}
        unread = {root: chats for root, chats in self._remembered.items() if root not in opened}
        for path, cause in self._damaged.items():
            known = survey.memory.salvaged_files.get(file_signature(path))
            if known is None:
                survey.unsearched[path] = cause
            else:
                unread[path] = known
        for path, chats in unread.items():
            for chat_id in chats:
                if self._is_ahead(chat_id, 0) or self._is_named_and_lacking(chat_id):
                    survey.in_unread_source.setdefault(chat_id, path)

    def _is_named_and_lacking(self, chat_id: str) -> bool:
        """Returns True if the user asked for a chat, and Cursor does not have it whole."""
        present = self._chats.get(chat_id)
        return chat_id in self._named_ids and not (present and is_intact(present))

    # Deciding which chats are lost

    def _is_unwanted(self, chat_id: str) -> bool:
        """Returns True for a chat that the user has deleted, pruned or declined."""
        present = self._chats.get(chat_id)
        if present is not None and is_deleted_in_editor(self._profile, present):
            return True
        is_back = present is not None and is_intact(present)
        memory = self._survey.memory
        was_removed = chat_id in self._history.pruned or memory.deleted.get(chat_id, False)
        return (was_removed and not is_back) or memory.declined.get(chat_id, False)

    def _was_deleted_before_the_loss(self, chat_id: str) -> bool:
        """Returns True if a source shows that the user had deleted a chat, or the chat's parent."""
        present = self._chats.get(chat_id)
        is_listed = present is not None and (present.is_indexed or is_intact(present))
        if is_listed or chat_id in self._history.brought:
            return False
        if self._is_deleted_in_a_source(chat_id):
            return True
        versions = (supply.chats.get(chat_id) for supply in self._survey.supplies)
        parent_ids = {chat.parent_id for chat in (*versions, present) if chat and chat.parent_id}
        return any(
            self._is_unwanted(parent_id) or self._is_deleted_in_a_source(parent_id)
            for parent_id in parent_ids
        )

    def _is_deleted_in_a_source(self, chat_id: str) -> bool:
        """Returns True if a chat is gone from the live data, and a source has it as deleted."""
        versions = (supply.chats.get(chat_id) for supply in self._survey.supplies)
        is_deleted = any(chat and chat.state is State.DELETED for chat in versions)
        present = self._chats.get(chat_id)
        return is_deleted and not (present and is_intact(present))

    def _lost_chat_ids(self) -> list[str]:
        """Returns the chats that are lost in whole or in part, and those that the user named."""
        survey = self._survey
        chat_ids = self._lacking_ids | self._rebuilt_ids | survey.in_unread_source.keys()
        chat_ids.update(*survey.needed.values())
        chat_ids.update(chat.id for chat in self._chats.values() if self._is_lost_transcript(chat))
        lost = {
            chat_id
            for chat_id in chat_ids
            if not (self._is_unwanted(chat_id) or self._was_deleted_before_the_loss(chat_id))
        }
        subagents = self._profile.catalog.with_families(
            (lost | self._named_ids) & self._chats.keys()
        )
        lost.update(chat.id for chat in subagents.values() if self._is_lost_subagent(chat))
        self._learn_deletions()
        for supply in survey.supplies:
            catalog = supply.profile.catalog
            lost.update(catalog.with_families(self._named_ids & supply.chats.keys()))
        return sorted(lost | self._named_ids)

    def _learn_deletions(self) -> None:
        """Notes the deletions that only a source still shows, since Cursor may overwrite that."""
        survey = self._survey
        for supply in survey.supplies:
            for chat in supply.chats.values():
                if chat.state is State.DELETED and not self._is_unwanted(chat.id):
                    survey.learned.deleted[chat.id] = self._was_deleted_before_the_loss(chat.id)
        for chat_id in self._named_ids & survey.memory.deleted.keys():
            survey.learned.deleted[chat_id] = False

    def _is_lost_subagent(self, chat: Conversation) -> bool:
        """Returns True if only a transcript is left of a subagent whose parent is lost too."""
        parent = self._chats.get(chat.parent_id or "")
        is_only_transcript = chat.format is Format.TRANSCRIPT and chat.state is State.ACTIVE
        is_orphan = parent is not None and not is_intact(parent)
        return is_only_transcript and is_orphan and not self._is_unwanted(chat.id)

    def _is_lost_transcript(self, chat: Conversation) -> bool:
        """Returns True if only a transcript is left of a chat that this editor seems to have had.

        Other agents leave transcripts too. So it takes an open tab that names the chat, or that no
        database reaches from before the transcript until after it.
        """
        is_only_transcript = chat.format is Format.TRANSCRIPT and chat.state is State.ACTIVE
        if not (is_only_transcript and chat.workspace_id and needs_entry(chat)):
            return False
        if chat.read_only_stores or chat.id in self._history.withdrawn | self._history.brought:
            return False
        if any(link.attribution is Attribution.OPEN_TAB for link in chat.links):
            return True
        written = max(file.stat().st_mtime for file in chat.transcripts)
        return not any(start <= written <= end for start, end in self._periods_covered)

    @cached_property
    def _periods_covered(self) -> list[tuple[float, float]]:
        """Returns the periods for which the live database or a backup shows every chat, in seconds.

        The live database covers none of the time before Cursor last set a damaged one aside.
        """
        periods = []
        for supply in self._survey.supplies:
            is_whole = supply.kind in (SourceKind.BACKUP, SourceKind.HANDMADE_COPY)
            if is_whole and os.path.isfile(supply.path):
                periods.append((_first_start(supply.chats.values()), supply.path.stat().st_mtime))
        start = _first_start(self._chats.values())
        database = self._layout.global_database
        for file in backup_files(database) if database else ():
            if file.name != BACKUP_NAME:
                start = max(start, file.lstat().st_mtime)
        return [*periods, (start, inf)]

    def _id_of_named_chat(self, name: str) -> str:
        """Finds a chat by its id, the start of that, or its title, here or in a source."""
        catalogs = [
            self._profile.catalog,
            *(each.profile.catalog for each in self._survey.supplies),
        ]
        known = {
            chat.id: chat
            for catalog in reversed(catalogs)
            for chat in catalog.conversations.values()
            if chat.title and chat.is_named
        }
        for catalog in catalogs:
            known = catalog.conversations | known
        try:
            return replace(self._profile.catalog, conversations=known).find_chat(name).id
        except CursorkitError as error:
            for root in self._remembered:
                if archive.is_away(root):
                    error.add_note(f"The archive {root} is not there now, and was not searched.")
            raise

    def _assemble(self, chat_ids: Collection[str]) -> None:
        """Works out the best version of each of these chats from the sources that are open."""
        survey, live = self._survey, self._profile
        profiles = [live, *(supply.profile for supply in survey.supplies)]
        databases = (profile.global_database for profile in profiles)
        survey.blobs = FirstOfDatabases(list(filter(None, databases)))
        for done, chat_id in enumerate(chat_ids, 1):
            live.progress("Comparing chats", done, len(chat_ids))
            present = self._chats.get(chat_id)
            offers = [
                ChatOffer(supply, supply.profile, chat)
                for supply in survey.supplies
                if (chat := supply.chats.get(chat_id))
                if chat.state is not State.DELETED or chat.has_messages
            ]
            assembly = assemble(
                chat_id,
                ChatOffer(None, live, present) if present else None,
                offers,
                survey.blobs,
                is_named=chat_id in self._named_ids,
            )
            is_only_rebuilt = chat_id in self._rebuilt_ids - self._lacking_ids
            if assembly.gains or not is_only_rebuilt:
                survey.assemblies[chat_id] = assembly
            if assembly.gains and is_only_rebuilt:
                offer = next(iter(assembly.fills.values()), assembly.main)
                if offer and offer.supply:
                    survey.needed.setdefault(offer.supply, []).append(chat_id)

    def _recently_deleted(self) -> Iterator[str]:
        """Yields the chats that the user deleted in Cursor in the last days."""
        since = datetime.now(UTC) - _RECENT
        for chat in self._chats.values():
            is_recent = chat.is_tombstone and chat.saved_at is not None and chat.saved_at > since
            is_ours = chat.id in self._history.pruned or chat.id in self._survey.memory.declined
            if is_recent and not is_ours and needs_entry(chat):
                yield chat.id


def _first_start(chats: Collection[Conversation]) -> float:
    """Returns when the oldest of the editor's chats with content began, or infinity for none."""
    own = (chat for chat in chats if not chat.is_outside_editor and chat.state is not State.EMPTY)
    return min((chat.created_at.timestamp() if chat.created_at else 0 for chat in own), default=inf)
