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
from cursorkit.format.file_versions.chat import folders_named, rewritten_paths
from cursorkit.format.file_versions.model import FileMoment, Locate
from cursorkit.format.model import Conversation
from cursorkit.paths.location import Location, Platform, parse_stored, parse_uri
from cursorkit.sources.folders import FolderStatus
from cursorkit.system import host
from cursorkit.text.bytesearch import contains
from cursorkit.text.jsontext import BadJsonError

_OPENING_MESSAGES = 6  # how many messages are read to learn the folder that a chat began in


class Spelling(NamedTuple):
    """Pairs a path that Cursor may have stored with the path to show the user for it."""

    stored: Location
    shown: Location
    """The same file or folder, at or under the path that was asked for."""


def spellings_of(catalog: Catalog, place: Location) -> list[Spelling]:
    """Returns the paths under which Cursor may have stored a file or folder.

    They are the path as given, its real path, and its path through each symlink that leads to a
    project or to the shell's directory.
    """
    folders = catalog.folders
    platform = catalog.platform
    spellings = [Spelling(place, place)]
    if not folders.is_local or place.is_remote or "\0" in place.path:
        return spellings
    real = folders.resolved(place)
    spellings.append(Spelling(real, place))
    for link in _possible_symlinks(catalog):
        target = folders.resolved(link)
        if target == link:
            continue
        for path in (place, real):
            if target.contains(path, platform):
                through_link = link.join(*path.segments[len(target.segments) :])
                spellings.append(Spelling(through_link, place))
        if real.contains(target, platform):
            shown = place.join(*target.segments[len(real.segments) :])
            spellings.append(Spelling(link, shown))
    return list(dict.fromkeys(spellings))


def _possible_symlinks(catalog: Catalog) -> list[Location]:
    """Returns the local folders of all projects, and the shell's directory with its parents."""
    places = {workspace.location for workspace in catalog.workspaces.values()}
    places |= {chat.location for chat in catalog.conversations.values()}
    directory = host.shell_directory()
    if directory and (shell := catalog.folders.location_of(directory)):
        for depth in range(1, len(shell.segments) + 1):
            places.add(shell.with_segments(shell.segments[:depth]))
    # Network shares are left out, since one that is out of reach would take long to answer.
    local = (
        place
        for place in places
        if place and not (place.is_remote or place.authority or "\0" in place.path)
    )
    return sorted(local, key=lambda place: place.path)


@dataclass(frozen=True)
class PastMove:
    """Records that a folder was moved from one path to another."""

    old: Location
    new: Location
    time: datetime | None = None
    """When `migrate` made the move. None for a move that is only inferred."""
    chats: Collection[str] = ()
    """The ids of the chats whose links the move rewrote."""


def _rebased(place: Location, old: Location, new: Location, platform: Platform) -> Location | None:
    """Returns a path with its prefix `old` replaced by `new`, or None if it isn't under `old`."""
    if not old.contains(place, platform):
        return None
    return new.join(*place.segments[len(old.segments) :])


class MoveHistory:
    """Follows paths forwards and backwards through folder moves, which are given oldest first."""

    def __init__(self, moves: Sequence[PastMove], platform: Platform) -> None:
        self.moves = list(moves)
        self._platform = platform

    def current_path(
        self, place: Location, chat: Conversation, time: datetime | None, *, is_link: bool
    ) -> Location:
        """Returns where a path that a chat stored at `time` is today, after all later moves."""
        last_moved_at = None
        for move in self.moves:
            if move.time and move.time == last_moved_at:
                continue  # one operation moves a path once
            moved = _rebased(place, move.old, move.new, self._platform)
            if moved and self._move_applies(move, chat, time, is_link):
                place = moved
                last_moved_at = move.time
        return place

    def _move_applies(
        self, move: PastMove, chat: Conversation, time: datetime | None, is_link: bool
    ) -> bool:
        """Returns True if a stored path under a move's old folder means a file that was moved."""
        if move.time is None:
            return True
        if time and time > move.time:  # another project has taken the old path
            return False
        if chat.id in move.chats or (is_link and not chat.id):
            return not is_link  # the move has rewritten the links already
        if chat.id and chat.location:  # a chat that stayed at the old path keeps its files there
            return not move.old.contains(chat.location, self._platform)
        return True

    def former_paths(self, place: Location) -> list[tuple[Location, Location]]:
        """Returns each former path of the files under `place`, with the moved folder's old path."""
        paths = [(place, place)]
        for move in reversed(self.moves):
            for path, _ in paths.copy():
                former = _rebased(path, move.new, move.old, self._platform)
                if former is None and path.contains(move.new, self._platform):
                    former = move.old
                if former and (former, move.old) not in paths:
                    paths.append((former, move.old))
        return paths[1:]


def inferred_moves(
    store: ChatStore, chats: Iterable[Conversation], known: Sequence[PastMove]
) -> list[PastMove]:
    """Infers folder moves from the chats that began in one folder and are now in another.

    This serves data that has no journal, such as a snapshot.
    """
    catalog = store.catalog
    platform = catalog.platform
    by_old_folder: dict[object, PastMove] = {}
    for chat in chats:
        workspace = catalog.workspaces.get(chat.workspace_id or "")
        if chat.location is None or (workspace and workspace.is_file):
            continue
        for old in set(_starting_folders(store, chat, chat.location)):
            is_known = any(move.old.contains(old, platform) for move in known)
            if not is_known and _is_vacated(catalog, old, chat.location):
                by_old_folder.setdefault(old.key(platform), PastMove(old, chat.location))
    return list(by_old_folder.values())


def _starting_folders(
    store: ChatStore, chat: Conversation, current: Location
) -> Iterator[Location]:
    """Yields the folders that a chat's first messages, or its agent state, say that it began in."""
    platform = store.catalog.platform

    def parse(text: str) -> Location | None:
        """Parses a stored path. In a remote chat, a plain path is on the chat's machine."""
        place = parse_stored(text, platform)
        if place and current.is_remote and not place.is_remote and "://" not in text:
            return Location(place.path, current.scheme, current.authority)
        return place

    for message in islice(store.stored_messages(chat), _OPENING_MESSAGES):
        for text in folders_named(message):
            if folder := parse(text):
                yield folder
        for old_text, new_text in rewritten_paths(message):
            old_file = parse(old_text)
            new_file = parse(new_text)
            if not (new_file and current.contains(new_file, platform)):
                continue
            relative = new_file.segments[len(current.segments) :]
            if old_file and relative and old_file.segments[-len(relative) :] == relative:
                yield old_file.with_segments(old_file.segments[: -len(relative)])
    if not chat.is_outside_editor:
        return
    for open_state in store.catalog.states.get(chat.id, ()):
        with suppress(BadJsonError, UnreadableError):  # reported when the state's texts are read
            state = open_state(store.open)
            workspaces = state.workspaces() if state else []
            # Several folders may be the members of one workspace, unless the chat is in none.
            if len(workspaces) > 1 and current in map(parse, workspaces):
                continue
            if workspaces and (folder := parse(workspaces[0])):
                yield folder


def _is_vacated(catalog: Catalog, old: Location, new: Location) -> bool:
    """Returns True if the folder `old` is out of use, so that it may have been moved to `new`.

    A folder that is still in use is another project, or a worktree, and keeps its history.
    """
    platform = catalog.platform
    if old.contains(new, platform) or new.contains(old, platform) or ".cursor" in old.segments:
        return False
    is_used = bool(catalog.workspaces_under(old))
    return not is_used and catalog.folders.status(old) is not FolderStatus.PRESENT


@dataclass(frozen=True)
class NameFilter:
    """Tests whether raw bytes hold all the words of any one group. It can be pickled."""

    groups: Sequence[Sequence[bytes]]
    ignores_case: bool

    @classmethod
    def for_paths(cls, groups: Sequence[Sequence[Location]], platform: Platform) -> "NameFilter":
        """Builds a filter that looks for one word from the last name of each path."""
        ignores_case = platform is not Platform.LINUX
        word_groups = []
        for group in groups:
            words = dict.fromkeys(_search_word(path.name, ignores_case) for path in group)
            word_groups.append(tuple(word for word in words if word))
        return cls(list(dict.fromkeys(word_groups)), ignores_case)

    def __call__(self, data: bytes) -> bool:
        """Returns True if stored bytes hold the words of a wanted file's name."""
        if self.ignores_case:
            data = data.lower()
        for words in self.groups:
            for word in words:
                if not contains(data, word):
                    break
            else:
                return True
        return False

    def passes_message(self, data: bytes) -> bool:
        """Returns True if a stored message holds the words, or may hide a path in base64."""
        return self(data) or may_hide_path(data)


def _search_word(name: str, ignores_case: bool) -> bytes:
    """Returns the longest part of a file name that is spelled alike in a path, a URI and JSON."""
    runs = re.findall("[A-Za-z0-9._-]+", unicodedata.normalize("NFC", name))
    word: bytes = max(runs, key=len, default="").encode()
    return word.lower() if ignores_case else word


class FileTarget:
    """Recognises the requested file or folder, the target, in the paths that Cursor stored."""

    def __init__(self, catalog: Catalog, spellings: Sequence[Spelling], moves: MoveHistory) -> None:
        self.place = spellings[0].stored
        self._spellings = spellings
        self._moves = moves
        self._platform = catalog.platform
        self._workspaces = catalog.workspaces
        self._resolver = PathResolver(catalog)
        self.unresolved: set[str] = set()
        """Relative paths that end in the target's name, from chats that have no single folder."""
        self._contains = lru_cache(maxsize=8192)(
            partial(Location.contains, platform=self._platform)
        )
        chat_folders = {chat.location for chat in catalog.conversations.values()}
        self._projects_and_paths: list[tuple[Location, Location]] = []
        """For each spelling of the target: the innermost project that holds it, and its path."""
        for stored, _ in spellings:
            projects = [
                folder for folder in chat_folders if folder and self._contains(folder, stored)
            ]
            innermost = max(projects, key=lambda folder: len(folder.segments), default=stored)
            self._projects_and_paths.append((innermost, stored))
        pairs = list(self._projects_and_paths)
        for stored, _ in spellings:
            for former_path, moved_folder in moves.former_paths(stored):
                pairs.append((moved_folder, former_path))
        self.name_filter = NameFilter.for_paths([[path] for _, path in pairs], self._platform)
        """Passes the bytes that hold the target's name."""
        self.path_filter = NameFilter.for_paths(pairs, self._platform)
        """Also requires the project's name, which a chat that works elsewhere has to spell out."""

    def may_share_project(self, chat: Conversation) -> bool:
        """Returns True if a chat may work in the target's project, and so use relative paths."""
        chat_folder = chat.location
        workspace = self._workspaces.get(chat.workspace_id or "")
        if chat_folder is None or (workspace and workspace.is_file):
            return True
        return any(
            self._contains(chat_folder, path) or self._contains(project, chat_folder)
            for project, path in self._projects_and_paths
        )

    def contains_chat(self, chat: Conversation) -> bool:
        """Returns True if a chat's folder is at or under the target."""
        return chat.location is not None and self._path_to_show(chat.location) is not None

    def _path_to_show(self, place: Location) -> Location | None:
        """Returns a path in the spelling that the user gave, or None if it's outside the target."""
        for stored, shown in self._spellings:
            if self._contains(stored, place):
                relative = place.segments[len(stored.segments) :]
                return place if stored == shown else shown.join(*relative)
        return None

    def locator(self, chat: Conversation) -> Locate:
        """Returns a function that maps a chat's stored paths to today's paths within the target."""
        platform = self._platform

        @lru_cache(maxsize=4096)
        def resolve(path: str) -> tuple[Location | None, bool]:
            """Returns the absolute form of a stored path, and whether the path was relative."""
            # A URI names its own machine. The resolver would put it on the chat's machine.
            is_uri = parse_uri(path) is not None
            resolved = self._resolver.resolve(Conversation("") if is_uri else chat, path).path
            if "://" in resolved:
                resolved = resolved.replace("%", "%25")
            place = parse_stored(resolved, platform)
            if place is None and re.split(r"[/\\]", path)[-1] == self.place.name:
                self.unresolved.add(path)
            is_relative = parse_stored(path, platform) is None
            return place, is_relative

        def locate(path: str, moment: FileMoment, *, is_link: bool) -> Location | None:
            """Returns where a stored path is today, or None if that is outside the target."""
            place, is_relative = resolve(path)
            if place is None:
                return None
            if self._moves.moves and not is_relative:
                time = moment.not_before or chat.created_at
                place = self._moves.current_path(place, chat, time, is_link=is_link)
            return self._path_to_show(place)

        return locate

    def locator_without_chat(self, folder: Location | None) -> Locate:
        """Returns a locator for records of no chat, whose relative paths start at `folder`."""
        return self.locator(Conversation("", location=folder))


class NamesakeTarget(FileTarget):
    """Recognises any path at or under the target's name in any folder, or under `folders`."""

    def __init__(
        self, catalog: Catalog, place: Location, folders: Sequence[Location], moves: MoveHistory
    ) -> None:
        super().__init__(catalog, [Spelling(path, path) for path in (place, *folders)], moves)
        self.path_filter = self.name_filter

    def namesake_of(self, place: Location) -> Location | None:
        """Returns the part of a path that matches the target: the path, or a folder above it."""
        for folder, _ in self._spellings[1:]:
            if self._contains(folder, place):
                return folder
        name = self._platform.fold(self.place.name)
        segments = place.segments
        depths = [
            depth
            for depth, segment in enumerate(segments, 1)
            if self._platform.fold(segment) == name
        ]
        return place.with_segments(segments[: depths[-1]]) if depths else None

    def _path_to_show(self, place: Location) -> Location | None:
        """Returns a path unchanged if it is at or under a namesake of the target, or else None."""
        return place if self.namesake_of(place) else None
