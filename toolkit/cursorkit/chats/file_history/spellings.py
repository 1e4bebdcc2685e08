"""The paths under which Cursor may have recorded a place that symlinks lead to."""

from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.paths.location import Location
from cursorkit.system import host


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
