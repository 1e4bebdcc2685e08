"""Decides which stored paths are at or under the one that was asked for."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.file_history.moves import MoveHistory
from cursorkit.chats.file_history.spellings import Spelling
from cursorkit.chats.file_paths import PathResolver
from cursorkit.format.file_versions.calls import may_hide_path
from cursorkit.format.file_versions.model import FileMoment, Locate
from cursorkit.format.model import Conversation
from cursorkit.paths.location import Location, parse_stored, parse_uri
from cursorkit.paths.platform import Platform
from cursorkit.text.bytesearch import contains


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
