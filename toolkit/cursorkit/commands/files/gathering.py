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
    NamesakeTarget,
    NameTest,
    PastMove,
    inferred_moves,
    spellings_of,
)
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format.file_versions import CHAT_SOURCES, PROFILE_SOURCES, agent_state, review
from cursorkit.format.file_versions.chat import ChatData
from cursorkit.format.file_versions.model import FileMoment, FileSighting, Grade, Locate, Phase
from cursorkit.format.file_versions.on_disk import ProfileData, ProfileDirectories
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Conversation, Source
from cursorkit.format.stores.editor import tables_of
from cursorkit.paths.location import Location, Platform
from cursorkit.sources.archive import enclosing_archive, read_description
from cursorkit.sources.folders import FolderStatus
from cursorkit.sources.layout import Layout
from cursorkit.text.wording import some

Read = Callable[[], Iterator[FileSighting]]
_MASKED = "The archive is redacted, and a secret was masked in this text or in its base."


class VersionGatherer:
    """Keeps each text's hash and a way to read it again, never the text."""

    def __init__(self, profile: Profile, containing: bytes = b"") -> None:
        self._profile, self._containing = profile, containing
        self.sightings: list[FileSighting] = []
        self.searched_everywhere = False
        self._is_redacted = _is_redacted(profile.layout)
        self._reads: dict[str, Read] = {}
        self._requests: dict[str, tuple[FileMoment, FileMoment]] = {}
        self._pending: dict[str, list[Source]] = defaultdict(list)

    def add_place(self, place: Location, moves: Sequence[PastMove], *, everywhere: bool) -> None:
        """Reading all the messages of other projects, and all blobs, takes most of the database.

        So that is done only if it is asked for, if it is cheap, or if nothing else has a text.
        """
        profile, catalog = self._profile, self._profile.catalog
        chats, database = list(catalog.conversations.values()), profile.global_database
        folders = {chat.location for chat in chats}
        spellings = spellings_of(catalog, place)
        folders = {
            each
            for each in folders
            for s in spellings
            if _overlaps(each, s.stored, catalog.platform)
        }
        near = (chat for chat in chats if chat.location in folders)
        moves = [*moves, *inferred_moves(profile.chats, near, moves)]
        target = FileTarget(catalog, spellings, MoveHistory(moves, catalog.platform))
        everywhere = everywhere or database is None or database.is_small
        wanted = {chat.id for chat in chats if target.holds(chat) or chat.versions}
        wanted |= self._reviewing_chats(target)
        around, far, put_off = list[Conversation](), list[Conversation](), list[Conversation]()
        for chat in (each for each in chats if each.id not in wanted):
            has_rows = chat.row_store and chat.record and not chat.is_outside_editor
            (
                around
                if target.is_around(chat)
                else put_off
                if has_rows and not everywhere
                else far
            ).append(chat)
        wanted |= self._naming(around, target.by_name) | self._naming(far, target.by_path)
        self._add_chats(target, wanted)
        for source in PROFILE_SOURCES:
            self._add(partial(source.sightings, self._profile_data(target)))
        self.searched_everywhere = everywhere or not any(seen.is_whole for seen in self.sightings)
        if database and self.searched_everywhere:
            self._add_chats(target, self._naming(put_off, target.by_path))
            known = {seen.moment.event for seen in self.sightings if seen.is_whole} - {None}
            calls = agent_state.LeftoverCalls(database, target.locator_at(None), known)
            with self._surviving_damage():
                for number, key in enumerate(calls.keys(target.by_path, profile.progress)):
                    self._add(partial(calls.sightings, key, number))
        if target.unresolved:
            profile.warnings.add(
                "Left out, since their chats have no one folder that says which file is meant: "
                f"versions of {some(sorted(target.unresolved))}."
            )

    def add_namesakes(self, target: NamesakeTarget) -> None:
        chats = self._profile.catalog.conversations.values()
        wanted = {chat.id for chat in chats if target.holds(chat)} | self._reviewing_chats(target)
        wanted |= self._naming([chat for chat in chats if chat.id not in wanted], target.by_name)
        self._add_chats(target, wanted)
        for source in PROFILE_SOURCES:
            self._add(partial(source.sightings, self._profile_data(target)))

    def add_unnamed(self) -> None:
        profile = self._profile
        with self._surviving_damage():
            if database := profile.global_database:
                for number, key in enumerate(
                    agent_state.uncited_contents(database, profile.progress)
                ):
                    self._add(partial(agent_state.content_sighting, database, key, number))
        for source in PROFILE_SOURCES:
            self._add(partial(source.unnamed, ProfileDirectories(profile.layout, profile.warnings)))
        self.searched_everywhere = True

    def texts(self, digests: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """In any order. Each chat is read once, however many of them it has."""
        by_read: dict[Read, set[str]] = defaultdict(set)
        for digest in digests:
            by_read[self._reads[digest]].add(digest)
        for done, (read, wanted) in enumerate(by_read.items(), 1):
            for text in (seen.text for seen in read()):
                if text and text.data is not None and text.sha256 in wanted:
                    wanted.remove(text.sha256)
                    yield text.sha256, text.data
                    if not wanted:
                        break
            if wanted:
                raise CursorkitError(
                    "Cursor has just removed that version. List the versions again."
                )
            self._profile.progress("Fetching texts", done, len(by_read))

    @contextmanager
    def _surviving_damage(self) -> Iterator[None]:
        """A damaged page costs what was being read, and makes the result partial."""
        try:
            yield
        except UnreadableError as error:
            layout = self._profile.layout
            self._profile.warnings.add_unreadable(layout.global_database or layout.root, str(error))

    def _add(self, read: Read) -> None:
        found = []
        with self._surviving_damage():
            for seen in read():
                if self._containing not in ((seen.text and seen.text.data) or b""):
                    continue
                if seen.text:
                    self._reads.setdefault(seen.text.sha256, read)
                    seen.text = seen.text.without_data()
                    if seen.has_mask and self._is_redacted:
                        earlier = () if seen.is_whole else seen.notes
                        seen.grade, seen.notes = Grade.PARTIAL, (_MASKED, *earlier)
                found.append(seen)
        self.sightings += _without_repeats(found)

    def _profile_data(self, target: FileTarget) -> ProfileData:
        profile = self._profile

        @cache
        def locate_in(workspace_id: str | None) -> Locate:
            workspace = profile.catalog.workspaces.get(workspace_id or "")
            return target.locator_at(workspace.location if workspace else None)

        return ProfileData(profile.layout, profile.warnings, locate_in, self._requests)

    def _naming(self, chats: list[Conversation], test: NameTest) -> set[str]:
        candidates = find_candidates(self._profile, chats, test.for_message)
        return {chat.id for chat in chats if candidates.includes(chat.id)}

    def _reviewing_chats(self, target: FileTarget) -> set[str]:
        """Those that may have a base text or a pending edit for it, deleted ones included."""
        found: set[str] = set()
        with self._surviving_damage():
            if database := self._profile.global_database:
                owners = review.base_text_owners(database)
                found.update(chat_id for chat_id, names in owners if target.by_path(names))
                for chat_id, source, uri in review.pending_edits(database):
                    if target.by_path(uri):
                        self._pending[chat_id].append(source)
        return found | self._pending.keys()

    def _add_chats(self, target: FileTarget, chat_ids: set[str]) -> None:
        for done, chat_id in enumerate(sorted(chat_ids), 1):
            chat = self._profile.catalog.conversations.get(chat_id) or Conversation(chat_id)
            self._add(partial(self._chat_sightings, target, chat))
            self._profile.progress("Reading chats", done, len(chat_ids))

    def _chat_sightings(self, target: FileTarget, chat: Conversation) -> Iterator[FileSighting]:
        profile, store = self._profile, self._profile.chats
        copies = [chat, *(each for each in chat.distinct_versions if each is not chat)]
        tables = [Source(*each) for each in tables_of(chat)]
        if (database := profile.global_database) and Source(database.path, DISK_KV) not in tables:
            tables.append(Source(database.path, DISK_KV))
        data = ChatData(
            chat.id,
            store.open,
            target.locator(chat),
            profile.warnings,
            [store.stored_messages(each) for each in copies],
            store.record(chat),
            tables,
            profile.catalog.states.get(chat.id, []),
            self._pending.get(chat.id, []),
            chat.created_at,
            bool if target.holds(chat) else target.by_name,
            chat.record,
        )
        for source in CHAT_SOURCES:
            yield from source.sightings(data)
        self._requests.update(data.requests)


def _is_redacted(layout: Layout) -> bool:
    """Also if only a part of the archive was given."""
    root = enclosing_archive(layout.root)
    try:
        return root is not None and read_description(root).is_redacted
    except CursorkitError:
        return True


def _event(seen: FileSighting) -> tuple[object, ...]:
    return seen.place, seen.moment.event, seen.phase >= Phase.AFTER


def _without_repeats(found: list[FileSighting]) -> Iterator[FileSighting]:
    """A call can be stored several times over, with its whole text in only one of them."""
    told = {_event(seen) for seen in found if seen.is_whole or seen.is_absence}
    accounts = set()
    for seen in found:
        if seen.is_last_resort and seen.moment.event and not seen.is_whole:
            account = (_event(seen), seen.text, seen.problem)
            if _event(seen) in told or account in accounts:
                continue
            accounts.add(account)
        yield seen


def _overlaps(folder: Location | None, place: Location, platform: Platform) -> bool:
    return folder is not None and (
        folder.contains(place, platform) or place.contains(folder, platform)
    )


def find_namesakes(profile: Profile, place: Location, moves: Sequence[PastMove]) -> list[Location]:
    """The likeliest first: the folder's former path, then those that end most like it."""
    if not place.name:
        return []
    catalog, gathering = profile.catalog, VersionGatherer(profile)
    former = _former_paths(catalog, place)
    target = NamesakeTarget(catalog, place, former, MoveHistory(moves, catalog.platform))
    gathering.add_namesakes(target)
    places = {seen.place for seen in gathering.sightings if seen.text}
    found = (target.namesake(each) for each in places if each)
    distinct = {each.key(catalog.platform): each for each in found if each}
    distinct.pop(place.key(catalog.platform), None)

    def rank(each: Location) -> tuple[bool, int, str]:
        pairs = zip(each.segments[::-1], place.segments[::-1], strict=False)
        shared = list(takewhile(lambda pair: pair[0] == pair[1], pairs))
        return each not in former, -len(shared), each.path

    return sorted(distinct.values(), key=rank)


def _former_paths(catalog: Catalog, place: Location) -> list[Location]:
    """A renamed folder keeps its salt, so with the old path that gives the old workspace's id."""
    folders = catalog.folders
    if not (folders.is_local and "\0" not in place.path and (salt := folders.salt(place))):
        return []
    return [
        each.location
        for each in catalog.workspaces.values()
        if each.location and each.id in folders.ids_with_salt(each.location, salt)
        if folders.status(each.location) is FolderStatus.MISSING
    ]
