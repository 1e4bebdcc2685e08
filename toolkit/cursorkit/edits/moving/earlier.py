"""Recognises a move that has been made already."""

from cursorkit.change.journal import Journal, list_journals
from cursorkit.chats.profile import Profile
from cursorkit.paths.location import Location, parse_uri


def already_migrated(journal: Journal) -> str:
    return f"Nothing to do: already migrated, by operation {journal.id}."


def earlier_run(profile: Profile, old: Location | None, new: Location) -> Journal | None:
    """The operation that made this same move, if its result still stands. No `old` matches any."""
    catalog = profile.catalog
    is_respelling = old is not None and old.key(catalog.platform) == new.key(catalog.platform)

    def is_same(uri: str, location: Location | None) -> bool:
        stored = parse_uri(uri)
        if location is None or stored is None or is_respelling:
            return location in (None, stored)
        return stored.key(catalog.platform) == location.key(catalog.platform)

    for journal in reversed(list_journals(profile.layout)):
        if journal.is_in_effect and journal.is_readable:
            intent = journal.intent
            if any(is_same(a, old) and is_same(b, new) for a, b in intent.path_pairs):
                known = [move.new_id in catalog.workspaces for move in intent.moves]
                return journal if all(known) else None
            if any(is_same(a, new) and a != b for a, b in intent.path_pairs):
                return None  # the chats have left `new` again
    return None
