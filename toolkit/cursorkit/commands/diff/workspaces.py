"""Tells which workspaces were added, removed and moved. A move changes a workspace's id."""

from collections import Counter, defaultdict

from cursorkit.chats.catalog import Catalog
from cursorkit.commands.diff.result import MovedWorkspace, WorkspaceChanges, WorkspaceSummary
from cursorkit.format.model import Workspace
from cursorkit.paths.location import Location

_MOST_SALT_TRIALS = 100_000


def _only_in(here: Catalog, there: Catalog) -> dict[str, Workspace]:
    """A stale mention in a record does not keep alive a workspace that lost its storage."""
    owners = {chat.workspace_id for chat in there.conversations.values()}

    def is_there(workspace: Workspace) -> bool:
        other = there.workspaces.get(workspace.id)
        return bool(other and (other.directory or not workspace.directory or other.id in owners))

    return {each.id: each for each in here.workspaces.values() if not is_there(each)}


def compare_workspaces(before: Catalog, after: Catalog) -> WorkspaceChanges:
    gone, new = _only_in(before, after), _only_in(after, before)
    moves = _by_chats(before, after, gone)
    moves = _by_salt(after, [w for w in gone.values() if w.id not in moves], new) | moves
    moves = _by_path(before, after, gone, moves) | moves
    for workspace in before.workspaces.values():
        other = after.workspaces.get(workspace.id)
        if other and other.location and workspace.location not in (None, other.location):
            moves.setdefault(workspace.id, workspace.id)

    def summary(catalog: Catalog, workspace_id: str) -> WorkspaceSummary:
        location = catalog.workspaces[workspace_id].location
        return WorkspaceSummary(workspace_id, catalog.display(location))

    arrived = set(moves.values())
    return WorkspaceChanges(
        added=[summary(after, each) for each in new if each not in arrived],
        removed=[summary(before, each) for each in gone if each not in moves],
        moved=[
            MovedWorkspace(to, summary(after, to).location, summary(before, old))
            for old, to in sorted(moves.items())
        ],
    )


def _by_chats(before: Catalog, after: Catalog, gone: dict[str, Workspace]) -> dict[str, str]:
    """A workspace that is gone went where most of its chats are now."""
    owners: dict[str, Counter[str]] = defaultdict(Counter)
    for chat in before.conversations.values():
        later = after.conversations.get(chat.id)
        if chat.workspace_id and chat.workspace_id in gone and later and later.workspace_id:
            owners[chat.workspace_id][later.workspace_id] += 1
    return {old: counts.most_common(1)[0][0] for old, counts in owners.items()}


def _by_salt(after: Catalog, gone: list[Workspace], new: dict[str, Workspace]) -> dict[str, str]:
    """A renamed folder keeps its salt, so with the old path it gives the old id."""
    folders, moves = after.folders, {}
    if not gone or not folders.is_local or len(gone) * len(new) > _MOST_SALT_TRIALS:
        return {}
    for candidate in new.values():
        salt = folders.salt(candidate.location) if candidate.location else None
        for old in gone:
            if salt and old.location and old.id in folders.ids_with_salt(old.location, salt):
                moves[old.id] = candidate.id
    return moves


def _by_path(
    before: Catalog, after: Catalog, gone: dict[str, Workspace], moves: dict[str, str]
) -> dict[str, str]:
    """One with no chats went along with a folder above it, or got a new id where it was."""
    platform = after.platform
    by_place = {
        each.location.key(platform): each.id
        for each in sorted(after.workspaces.values(), key=lambda w: w.id not in before.workspaces)
        if each.location and each.id not in gone
    }
    ends = ((gone[old].location, after.workspaces[to].location) for old, to in moves.items())
    carried = {old.key(platform): to for old, to in ends if old and to}

    def destination(location: Location) -> Location:
        segments = location.segments
        for depth in range(len(segments), 0, -1):
            if to := carried.get(location.with_segments(segments[:depth]).key(platform)):
                return to.join(*segments[depth:])
        return location

    found = {}
    for old in gone.values():
        place = destination(old.location) if old.location else None
        to = by_place.get(place.key(platform)) if place else None
        if to and (place != old.location or to not in before.workspaces):
            found[old.id] = to
    return found
