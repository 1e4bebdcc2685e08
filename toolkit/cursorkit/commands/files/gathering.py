"""Asks every source for its versions of some files, and fetches a text again when it is needed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import takewhile

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import find_candidates
from cursorkit.commands.files.stored_paths import (
    FileTarget,
    MoveHistory,
    NameFilter,
    NamesakeTarget,
    PastMove,
    inferred_moves,
    spellings_of,
)
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format import keys
from cursorkit.format.file_versions import CHAT_SOURCES, PROFILE_SOURCES, agent_state, review
from cursorkit.format.file_versions.chat import ChatData
from cursorkit.format.file_versions.model import FileMoment, FileSighting, Grade, Locate, Phase
from cursorkit.format.file_versions.on_disk import ProfileData, ProfileDirectories
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Conversation, Source
from cursorkit.format.stores.editor import tables_of
from cursorkit.paths.location import Location, Platform
from cursorkit.secrets.matching import has_marker_for_a_secret
from cursorkit.sources.archive import is_redacted
from cursorkit.sources.folders import FolderStatus
from cursorkit.text.wording import first_few

ReadSightings = Callable[[], Iterator[FileSighting]]
"""Reads the sightings of one source, with their texts. It can be called again."""

_MASKED_NOTE = "It is from a redacted archive: a secret was masked in this text or in its base."


class VersionGatherer:
    """Collects the sightings of files from chats and from the profile's other sources.

    It keeps each text's hash and a way to read the text again, never the text itself.
    """

    def __init__(self, profile: Profile, containing: bytes = b"") -> None:
        self._profile = profile
        self._containing = containing
        self.sightings: list[FileSighting] = []
        self.searched_everywhere = False
        self._is_redacted = is_redacted(profile.layout)
        self._read_by_digest: dict[str, ReadSightings] = {}
        self._requests: dict[str, tuple[FileMoment, FileMoment]] = {}
        """The moments of the first and the last message of each request, by the request's id."""
        self._pending_edits: dict[str, list[Source]] = defaultdict(list)
        """The rows that hold edits awaiting review, by the id of their chat."""

    def gather_path(self, place: Location, moves: Sequence[PastMove], *, everywhere: bool) -> None:
        """Collects the sightings of one file, or of all the files in one folder.

        Reading all the messages of other projects, and all blobs, takes most of the database.
        So that is done only if it is asked for, if it is cheap, or if nothing else has a text.
        """
        profile = self._profile
        chats = list(profile.catalog.conversations.values())
        database = profile.global_database
        target = self._build_target(place, moves, chats)
        everywhere = everywhere or database is None or database.is_small
        to_read = {chat.id for chat in chats if target.contains_chat(chat) or chat.versions}
        to_read |= self._find_chats_with_reviews(target)
        same_project: list[Conversation] = []
        other_projects: list[Conversation] = []
        deferred: list[Conversation] = []
        for chat in chats:
            if chat.id in to_read:
                continue
            has_rows = chat.row_store and chat.record and not chat.is_outside_editor
            if target.may_share_project(chat):
                same_project.append(chat)
            elif has_rows and not everywhere:
                deferred.append(chat)
            else:
                other_projects.append(chat)
        to_read |= self._chats_passing(same_project, target.name_filter)
        to_read |= self._chats_passing(other_projects, target.path_filter)
        self._add_chats(target, to_read)
        self._add_profile_sources(target)
        self.searched_everywhere = everywhere or not any(
            sighting.is_whole for sighting in self.sightings
        )
        if database and self.searched_everywhere:
            self._add_chats(target, self._chats_passing(deferred, target.path_filter))
            known_events = {
                sighting.moment.event for sighting in self.sightings if sighting.is_whole
            }
            known_events.discard(None)
            locate = target.locator_without_chat(None)
            calls = agent_state.LeftoverCalls(database, locate, known_events)
            with self._warning_on_damage():
                for number, key in enumerate(calls.keys(target.path_filter, profile.progress)):
                    self._add_sightings(partial(calls.sightings, key, number))
        if target.unresolved:
            profile.warnings.add(
                "Left out, since their chats have no one folder that says which file is meant: "
                f"versions of {first_few(sorted(target.unresolved))}."
            )

    def _build_target(
        self, place: Location, known_moves: Sequence[PastMove], chats: list[Conversation]
    ) -> FileTarget:
        """Builds the target for a path, from its spellings and the known and inferred moves."""
        catalog = self._profile.catalog
        chat_folders = {chat.location for chat in chats}
        spellings = spellings_of(catalog, place)
        overlapping = {
            folder
            for folder in chat_folders
            if any(_overlaps(folder, spelling.stored, catalog.platform) for spelling in spellings)
        }
        nearby_chats = (chat for chat in chats if chat.location in overlapping)
        moves = [*known_moves, *inferred_moves(self._profile.chats, nearby_chats, known_moves)]
        return FileTarget(catalog, spellings, MoveHistory(moves, catalog.platform))

    def gather_namesakes(self, target: NamesakeTarget) -> None:
        """Collects the sightings of files at or under the target's name, in any folder."""
        chats = self._profile.catalog.conversations.values()
        to_read = {chat.id for chat in chats if target.contains_chat(chat)}
        to_read |= self._find_chats_with_reviews(target)
        other_chats = [chat for chat in chats if chat.id not in to_read]
        to_read |= self._chats_passing(other_chats, target.name_filter)
        self._add_chats(target, to_read)
        self._add_profile_sources(target)

    def gather_unnamed(self) -> None:
        """Collects the stored texts that no record ties to a path."""
        profile = self._profile
        with self._warning_on_damage():
            if database := profile.global_database:
                content_keys = agent_state.uncited_contents(database, profile.progress)
                for number, key in enumerate(content_keys):
                    read = partial(agent_state.content_sighting, database, key, number)
                    self._add_sightings(read)
        for source in PROFILE_SOURCES:
            directories = ProfileDirectories(profile.layout, profile.warnings)
            self._add_sightings(partial(source.unnamed, directories))
        self.searched_everywhere = True

    def fetch_texts(self, digests: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Reads texts again by their SHA-256, and yields each digest with its bytes, in any order.

        Each chat is read once, however many of the texts it has.
        """
        digests_by_read: dict[ReadSightings, set[str]] = defaultdict(set)
        for digest in digests:
            digests_by_read[self._read_by_digest[digest]].add(digest)
        for done, (read, wanted) in enumerate(digests_by_read.items(), 1):
            for sighting in read():
                text = sighting.text
                if text and text.data is not None and text.sha256 in wanted:
                    wanted.remove(text.sha256)
                    yield text.sha256, text.data
                    if not wanted:
                        break
            if wanted:
                raise CursorkitError(
                    "Cursor has just removed that version. List the versions again."
                )
            self._profile.progress("Fetching texts", done, len(digests_by_read))

    @contextmanager
    def _warning_on_damage(self) -> Iterator[None]:
        """Turns a damaged page into a warning, which ends the block and marks a partial result."""
        try:
            yield
        except UnreadableError as error:
            layout = self._profile.layout
            self._profile.warnings.add_unreadable(layout.global_database or layout.root, str(error))

    def _add_sightings(self, read: ReadSightings) -> None:
        """Adds one source's sightings without their bytes, and notes how to read those again."""
        sightings = []
        with self._warning_on_damage():
            for sighting in read():
                data = sighting.text.data if sighting.text else None
                if self._containing not in (data or b""):
                    continue
                if sighting.text:
                    self._read_by_digest.setdefault(sighting.text.sha256, read)
                    sighting.text = sighting.text.without_data()
                    if sighting.has_mask and self._may_be_masked(sighting, data or b""):
                        kept_notes = () if sighting.is_whole else sighting.notes
                        sighting.grade = Grade.PARTIAL
                        sighting.notes = (_MASKED_NOTE, *kept_notes)
                sightings.append(sighting)
        self.sightings += _without_repeats(sightings)

    def _may_be_masked(self, sighting: FileSighting, data: bytes) -> bool:
        """Returns True unless the marker in a text is the file's own, as it is in much CSS."""
        if self._is_redacted or has_marker_for_a_secret(data):
            return True
        chat = self._profile.catalog.conversations.get(sighting.moment.chat_id or "")
        if chat is None:
            return False
        # An import marks a chat from a redacted archive, but only one that has rows.
        database = self._profile.global_database
        is_marked = database is not None and database.get(keys.DISK_KV, keys.MASKED.key(chat.id))
        return bool(is_marked) or sighting.stored_in.table is None

    def _add_profile_sources(self, target: FileTarget) -> None:
        """Adds the target's sightings from the sources outside chats, such as local history."""
        for source in PROFILE_SOURCES:
            self._add_sightings(partial(source.sightings, self._profile_data(target)))

    def _profile_data(self, target: FileTarget) -> ProfileData:
        """Builds the input that a source outside chats needs to look for the target."""
        profile = self._profile

        @cache
        def workspace_locator(workspace_id: str | None) -> Locate:
            """Returns a locator whose relative paths start at a workspace's folder."""
            workspace = profile.catalog.workspaces.get(workspace_id or "")
            return target.locator_without_chat(workspace.location if workspace else None)

        return ProfileData(profile.layout, profile.warnings, workspace_locator, self._requests)

    def _chats_passing(self, chats: list[Conversation], name_filter: NameFilter) -> set[str]:
        """Returns the ids of the chats whose raw rows may hold the names in a filter."""
        candidates = find_candidates(self._profile, chats, name_filter.passes_message)
        return {chat.id for chat in chats if candidates.includes(chat.id)}

    def _find_chats_with_reviews(self, target: FileTarget) -> set[str]:
        """Returns the ids of the chats that may have a base text or pending edit for the target.

        Deleted chats are included. The pending edits are noted for when their chats are read.
        """
        chat_ids: set[str] = set()
        with self._warning_on_damage():
            if database := self._profile.global_database:
                owners = review.base_text_mentions(database)
                chat_ids.update(chat_id for chat_id, names in owners if target.path_filter(names))
                for chat_id, source, uri in review.pending_edits(database):
                    if target.path_filter(uri):
                        self._pending_edits[chat_id].append(source)
        return chat_ids | self._pending_edits.keys()

    def _add_chats(self, target: FileTarget, chat_ids: set[str]) -> None:
        """Adds the target's sightings from each of the given chats, deleted or not."""
        for done, chat_id in enumerate(sorted(chat_ids), 1):
            chat = self._profile.catalog.conversations.get(chat_id) or Conversation(chat_id)
            self._add_sightings(partial(self._chat_sightings, target, chat))
            self._profile.progress("Reading chats", done, len(chat_ids))

    def _chat_sightings(self, target: FileTarget, chat: Conversation) -> Iterator[FileSighting]:
        """Yields the target's sightings from all the copies of one chat."""
        profile = self._profile
        store = profile.chats
        copies = [chat, *(copy for copy in chat.distinct_versions if copy is not chat)]
        tables = [Source(*file_and_table) for file_and_table in tables_of(chat)]
        if database := profile.global_database:
            global_table = Source(database.path, DISK_KV)
            if global_table not in tables:
                tables.append(global_table)
        data = ChatData(
            chat.id,
            store.open,
            target.locator(chat),
            profile.warnings,
            [store.stored_messages(copy) for copy in copies],
            store.record(chat),
            tables,
            profile.catalog.states.get(chat.id, []),
            self._pending_edits.get(chat.id, []),
            chat.created_at,
            # In a chat that works inside the target, any row may be about a wanted file.
            bool if target.contains_chat(chat) else target.name_filter,
            chat.record,
        )
        for source in CHAT_SOURCES:
            yield from source.sightings(data)
        self._requests.update(data.requests)


def _event_key(sighting: FileSighting) -> tuple[object, ...]:
    """Returns a key that is equal for sightings of one file on the same side of one tool call."""
    return sighting.place, sighting.moment.event, sighting.phase >= Phase.AFTER


def _without_repeats(sightings: list[FileSighting]) -> Iterator[FileSighting]:
    """Yields the sightings, without incomplete ones that repeat another record of the same call.

    A tool call can be stored several times over, with its whole text in only one of the records.
    """
    complete_events = {
        _event_key(sighting) for sighting in sightings if sighting.is_whole or sighting.is_absence
    }
    already_yielded = set()
    for sighting in sightings:
        if sighting.is_last_resort and sighting.moment.event and not sighting.is_whole:
            event = _event_key(sighting)
            identity = (event, sighting.text, sighting.problem)
            if event in complete_events or identity in already_yielded:
                continue
            already_yielded.add(identity)
        yield sighting


def _overlaps(folder: Location | None, place: Location, platform: Platform) -> bool:
    """Returns True if either of two paths is at or under the other."""
    return folder is not None and (
        folder.contains(place, platform) or place.contains(folder, platform)
    )


def find_namesakes(profile: Profile, place: Location, moves: Sequence[PastMove]) -> list[Location]:
    """Returns other paths with a history that the user may have meant, the likeliest first.

    The folder's former path comes first. Paths of the same name follow, sorted by how many of
    their last segments they share with `place`.
    """
    if not place.name:
        return []
    catalog = profile.catalog
    gatherer = VersionGatherer(profile)
    former_paths = _paths_before_rename(catalog, place)
    target = NamesakeTarget(catalog, place, former_paths, MoveHistory(moves, catalog.platform))
    gatherer.gather_namesakes(target)
    sighted_paths = {sighting.place for sighting in gatherer.sightings if sighting.text}
    namesakes = (target.namesake_of(path) for path in sighted_paths if path)
    distinct = {namesake.key(catalog.platform): namesake for namesake in namesakes if namesake}
    distinct.pop(place.key(catalog.platform), None)

    def rank(namesake: Location) -> tuple[bool, int, str]:
        """Orders former paths first, then by the longest shared ending, then by path."""
        pairs = zip(namesake.segments[::-1], place.segments[::-1], strict=False)
        shared = list(takewhile(lambda pair: pair[0] == pair[1], pairs))
        return namesake not in former_paths, -len(shared), namesake.path

    return sorted(distinct.values(), key=rank)


def _paths_before_rename(catalog: Catalog, place: Location) -> list[Location]:
    """Returns the missing workspace folders that were renamed to `place`.

    A workspace's id comes from its folder's path and salt. A renamed folder keeps its salt, so
    that salt and the old path give the old workspace's id.
    """
    folders = catalog.folders
    if not folders.is_local or "\0" in place.path:
        return []
    salt = folders.salt(place)
    if not salt:
        return []
    return [
        workspace.location
        for workspace in catalog.workspaces.values()
        if workspace.location and workspace.id in folders.ids_with_salt(workspace.location, salt)
        if folders.status(workspace.location) is FolderStatus.MISSING
    ]
