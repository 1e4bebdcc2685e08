"""Tells where a stored path is today. History keeps the paths that it was written with."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.store import ChatStore
from cursorkit.errors import UnreadableError
from cursorkit.format.file_versions.earlier_folders import folders_named, respelled_paths
from cursorkit.format.model import Conversation
from cursorkit.paths.location import Location, parse_stored
from cursorkit.paths.platform import Platform
from cursorkit.sources.folders import FolderStatus
from cursorkit.text.jsontext import BadJsonError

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
    for open_state in store.catalog.states.get(chat.id, ()) if chat.reader else ():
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
