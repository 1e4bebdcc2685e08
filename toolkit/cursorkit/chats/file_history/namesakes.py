"""For a path with no history: the paths that have one, and that may be the same file or folder."""

from collections.abc import Sequence
from itertools import takewhile

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.file_history.gathering import Gathering
from cursorkit.chats.file_history.moves import MoveHistory, PastMove
from cursorkit.chats.file_history.target import NamesakeTarget
from cursorkit.chats.profile import Profile
from cursorkit.paths.location import Location
from cursorkit.sources.folders import FolderStatus


def find_namesakes(profile: Profile, place: Location, moves: Sequence[PastMove]) -> list[Location]:
    """The likeliest first: the folder's former path, then those that end most like it."""
    if not place.name:
        return []
    catalog, gathering = profile.catalog, Gathering(profile)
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
