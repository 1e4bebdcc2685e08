"""Decides which stored paths are at or under the one that was asked for."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.file_history.moves import MoveHistory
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
        return cls([[*filter(None, each)] for each in words], folds)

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
    def __init__(self, catalog: Catalog, place: Location, moves: MoveHistory) -> None:
        self.place, self._moves, self._platform = place, moves, catalog.platform
        self._workspaces = catalog.workspaces
        self._resolver = PathResolver(catalog)
        self.unresolved: set[str] = set()
        """Relative paths that end in its name, of chats with no one folder."""
        self._contains = lru_cache(maxsize=8192)(
            partial(Location.contains, platform=self._platform)
        )
        around = {chat.location for chat in catalog.conversations.values()}
        roots = [each for each in around if each and self._contains(each, place)]
        self.root = max(roots, key=lambda each: len(each.segments), default=place)
        """Its project. A chat that works elsewhere has to name this too."""
        earlier = moves.earlier(place)
        names = [[place], *([each] for each, _ in earlier)]
        self.by_name = NameTest.of(names, self._platform)
        self.by_path = NameTest.of(
            [[self.root, place], *(e[::-1] for e in earlier)], self._platform
        )

    def is_around(self, chat: Conversation) -> bool:
        """Whether its project may be the chat's own, which a relative path need not name."""
        place = chat.location
        workspace = self._workspaces.get(chat.workspace_id or "")
        if place is None or (workspace and workspace.is_file):
            return True
        return self._contains(place, self.place) or self._contains(self.root, place)

    def holds(self, chat: Conversation) -> bool:
        return chat.location is not None and self._contains(self.place, chat.location)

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
            return place if place and self._contains(self.place, place) else None

        return locate

    def locator_at(self, folder: Location | None) -> Locate:
        """For what belongs to no chat."""
        return self.locator(Conversation("", location=folder))
