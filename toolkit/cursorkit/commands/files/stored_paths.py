"""Decides which stored paths mean the file that was asked for, across moves and symlinks."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

from cursorkit.chats.actions import PathResolver
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.store import ChatStore
from cursorkit.errors import UnreadableError
from cursorkit.format.file_versions.calls import may_hide_path
from cursorkit.format.file_versions.chat import folders_named, respelled_paths
from cursorkit.format.file_versions.model import FileMoment, Locate
from cursorkit.format.model import Conversation
from cursorkit.paths.location import Location, Platform, parse_stored, parse_uri
from cursorkit.sources.folders import FolderStatus
from cursorkit.system import host
from cursorkit.text.bytesearch import contains
from cursorkit.text.jsontext import BadJsonError


class Spelling(NamedTuple):
    stored: Location
    shown: Location
    """The same file or folder, at or under the path that was asked for."""


def spellings_of(catalog: Catalog, place: Location) -> list[Spelling]:
    """As given, as it really is, and through each link that the shell or a project is behind."""
    folders, platform = catalog.folders, catalog.platform
    found = [Spelling(place, place)]
    if not folders.is_local or place.is_remote or "\0" in place.path:
        return found
    real = folders.resolved(place)
    found.append(Spelling(real, place))
    for link in _possible_links(catalog):
        if (target := folders.resolved(link)) == link:
            continue
        for each in (place, real):
            if target.contains(each, platform):
                found.append(Spelling(link.join(*each.segments[len(target.segments) :]), place))
        if real.contains(target, platform):
            found.append(Spelling(link, place.join(*target.segments[len(real.segments) :])))
    return list(dict.fromkeys(found))


def _possible_links(catalog: Catalog) -> list[Location]:
    places = {each.location for each in catalog.workspaces.values()}
    places |= {chat.location for chat in catalog.conversations.values()}
    if (directory := host.shell_directory()) and (shell := catalog.folders.location_of(directory)):
        places |= {shell.with_segments(shell.segments[: n + 1]) for n in range(len(shell.segments))}
    # A share that is out of reach would take long to answer.
    local = (e for e in places if e and not (e.is_remote or e.authority or "\0" in e.path))
    return sorted(local, key=lambda each: each.path)


_FIRST_MESSAGES = 6


@dataclass(frozen=True)
class PastMove:
    old: Location
    new: Location
    time: datetime | None = None
    """None for one that is only inferred."""
    chats: Collection[str] = ()
    """Those whose links it rewrote."""


def _moved(place: Location, old: Location, new: Location, platform: Platform) -> Location | None:
    is_under = old.contains(place, platform)
    return new.join(*place.segments[len(old.segments) :]) if is_under else None


class MoveHistory:
    def __init__(self, moves: Sequence[PastMove], platform: Platform) -> None:
        """`moves` are in the order that they were made."""
        self.moves, self._platform = list(moves), platform

    def today(
        self, place: Location, chat: Conversation, time: datetime | None, *, is_link: bool
    ) -> Location:
        made_at = None
        for move in self.moves:
            if move.time and move.time == made_at:
                continue  # one operation moves a path once
            moved = _moved(place, move.old, move.new, self._platform)
            if moved and self._carried(move, chat, time, is_link):
                place, made_at = moved, move.time
        return place

    def _carried(
        self, move: PastMove, chat: Conversation, time: datetime | None, is_link: bool
    ) -> bool:
        if move.time is None:
            return True
        if time and time > move.time:  # another project has taken the old path
            return False
        if chat.id in move.chats or (is_link and not chat.id):
            return not is_link
        return not (chat.id and chat.location and move.old.contains(chat.location, self._platform))

    def earlier(self, place: Location) -> list[tuple[Location, Location]]:
        """Each place where files under this one used to be, with the folder that moved."""
        found = [(place, place)]
        for move in reversed(self.moves):
            for each, _ in found[:]:
                before = _moved(each, move.new, move.old, self._platform)
                before = before or (move.old if each.contains(move.new, self._platform) else None)
                if before and (before, move.old) not in found:
                    found.append((before, move.old))
        return found[1:]


def inferred_moves(
    store: ChatStore, chats: Iterable[Conversation], known: Sequence[PastMove]
) -> list[PastMove]:
    """For data with no journal, such as a snapshot: the folders that chats began in, and left."""
    catalog, found = store.catalog, dict[object, PastMove]()
    platform = catalog.platform
    for chat in chats:
        workspace = catalog.workspaces.get(chat.workspace_id or "")
        if chat.location is None or (workspace and workspace.is_file):
            continue
        for old in set(_first_folders(store, chat, chat.location)):
            is_known = any(each.old.contains(old, platform) for each in known)
            if not is_known and _is_vacated(catalog, old, chat.location):
                found.setdefault(old.key(platform), PastMove(old, chat.location))
    return list(found.values())


def _first_folders(store: ChatStore, chat: Conversation, now: Location) -> Iterator[Location]:
    platform = store.catalog.platform

    def parse(text: str) -> Location | None:
        place = parse_stored(text, platform)
        is_bare = place and now.is_remote and not place.is_remote and "://" not in text
        return Location(place.path, now.scheme, now.authority) if place and is_bare else place

    for stored in islice(store.stored_messages(chat), _FIRST_MESSAGES):
        yield from filter(None, map(parse, folders_named(stored)))
        for old, new in (map(parse, pair) for pair in respelled_paths(stored)):
            rest = new.segments[len(now.segments) :] if new and now.contains(new, platform) else []
            if old and rest and old.segments[-len(rest) :] == rest:
                yield old.with_segments(old.segments[: -len(rest)])
    for open_state in store.catalog.states.get(chat.id, ()) if chat.is_outside_editor else ():
        with suppress(BadJsonError, UnreadableError):  # reading its texts says so
            state = open_state(store.open)
            named = state.workspaces() if state else []
            # Several may be the members of one workspace, unless the chat is in none of them.
            if len(named) == 1 or now not in map(parse, named):
                yield from filter(None, map(parse, named[:1]))


def _is_vacated(catalog: Catalog, old: Location, new: Location) -> bool:
    """A folder that is still in use is another project, or a worktree, and keeps its history."""
    platform = catalog.platform
    if old.contains(new, platform) or new.contains(old, platform) or ".cursor" in old.segments:
        return False
    is_used = bool(catalog.workspaces_under(old))
    return not is_used and catalog.folders.status(old) is not FolderStatus.PRESENT


@dataclass(frozen=True)
class NameTest:
    """Whether raw bytes hold all the words of any one group. It can be pickled."""

    groups: Sequence[Sequence[bytes]]
    folds: bool

    @classmethod
    def of(cls, groups: Sequence[Sequence[Location]], platform: Platform) -> "NameTest":
        folds = platform is not Platform.LINUX
        words = [dict.fromkeys(_word(each.name, folds) for each in group) for group in groups]
        return cls([*dict.fromkeys(tuple(filter(None, each)) for each in words)], folds)

    def __call__(self, data: bytes) -> bool:
        data = data.lower() if self.folds else data
        for words in self.groups:
            for word in words:
                if not contains(data, word):
                    break
            else:
                return True
        return False

    def for_message(self, data: bytes) -> bool:
        return self(data) or may_hide_path(data)


def _word(name: str, folds: bool) -> bytes:
    """The longest part of a name that is spelled alike in a path, a URI and JSON."""
    runs = re.findall("[A-Za-z0-9._-]+", unicodedata.normalize("NFC", name))
    word: bytes = max(runs, key=len, default="").encode()
    return word.lower() if folds else word


class FileTarget:
    def __init__(self, catalog: Catalog, spellings: Sequence[Spelling], moves: MoveHistory) -> None:
        place, self._spellings = spellings[0].stored, spellings
        self.place, self._moves, self._platform = place, moves, catalog.platform
        self._workspaces = catalog.workspaces
        self._resolver = PathResolver(catalog)
        self.unresolved: set[str] = set()
        """Relative paths that end in its name, of chats with no one folder."""
        self._contains = lru_cache(maxsize=8192)(
            partial(Location.contains, platform=self._platform)
        )
        around = {chat.location for chat in catalog.conversations.values()}
        self._roots: list[tuple[Location, Location]] = []
        """Each spelling, after its project. A chat that works elsewhere has to name that too."""
        for stored, _ in spellings:
            roots = [each for each in around if each and self._contains(each, stored)]
            self._roots.append((max(roots, key=lambda e: len(e.segments), default=stored), stored))
        paths = [*self._roots, *(e[::-1] for stored, _ in spellings for e in moves.earlier(stored))]
        self.by_name = NameTest.of([[each] for _, each in paths], self._platform)
        self.by_path = NameTest.of(paths, self._platform)

    def is_around(self, chat: Conversation) -> bool:
        """Whether its project may be the chat's own, which a relative path need not name."""
        place = chat.location
        workspace = self._workspaces.get(chat.workspace_id or "")
        if place is None or (workspace and workspace.is_file):
            return True
        return any(
            self._contains(place, each) or self._contains(root, place) for root, each in self._roots
        )

    def holds(self, chat: Conversation) -> bool:
        return chat.location is not None and self._wanted(chat.location) is not None

    def _wanted(self, place: Location) -> Location | None:
        """In the spelling that was asked for. None if it lies elsewhere."""
        for stored, shown in self._spellings:
            if self._contains(stored, place):
                rest = place.segments[len(stored.segments) :]
                return place if stored == shown else shown.join(*rest)
        return None

    def locator(self, chat: Conversation) -> Locate:
        platform = self._platform

        @lru_cache(maxsize=4096)
        def parsed(path: str) -> tuple[Location | None, bool]:
            # A URI names its own machine. The resolver would put it on the chat's.
            is_uri = parse_uri(path) is not None
            shown = self._resolver.resolve(Conversation("") if is_uri else chat, path).path
            place = parse_stored(shown.replace("%", "%25") if "://" in shown else shown, platform)
            if place is None and re.split(r"[/\\]", path)[-1] == self.place.name:
                self.unresolved.add(path)
            return place, parse_stored(path, platform) is None

        def locate(path: str, moment: FileMoment, *, is_link: bool) -> Location | None:
            place, is_relative = parsed(path)
            if place and self._moves.moves and not is_relative:
                time = moment.not_before or chat.created_at
                place = self._moves.today(place, chat, time, is_link=is_link)
            return place and self._wanted(place)

        return locate

    def locator_at(self, folder: Location | None) -> Locate:
        """For what belongs to no chat."""
        return self.locator(Conversation("", location=folder))


class NamesakeTarget(FileTarget):
    """Whatever lies at or under the same name in any folder, or under one of `folders`."""

    def __init__(
        self, catalog: Catalog, place: Location, folders: Sequence[Location], moves: MoveHistory
    ) -> None:
        super().__init__(catalog, [Spelling(each, each) for each in (place, *folders)], moves)
        self.by_path = self.by_name

    def namesake(self, place: Location) -> Location | None:
        """The path that it is wanted for: itself, or a folder above it."""
        for folder, _ in self._spellings[1:]:
            if self._contains(folder, place):
                return folder
        name, segments = self._platform.fold(self.place.name), place.segments
        ends = [n for n, each in enumerate(segments, 1) if self._platform.fold(each) == name]
        return place.with_segments(segments[: ends[-1]]) if ends else None

    def _wanted(self, place: Location) -> Location | None:
        return place if self.namesake(place) else None
