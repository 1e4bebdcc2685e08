"""Weighs the evidence on where each missing project folder went.

The strongest evidence is the workspace id, which hashes a folder's path with its inode or birth
time. The folder's name, its git remote and the files that its chats cite support or contradict it.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.filter import WITH_CONTENT
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError
from cursorkit.format.indexes.workspaces import container_source, last_used
from cursorkit.format.model import Conversation, State, Workspace
from cursorkit.moves.candidates import (
    Clues,
    FolderSearch,
    StrandedWorkspace,
    file_matching_local_history,
    git_remotes,
    stranded_workspaces,
)
from cursorkit.paths.location import Location, LocationKey
from cursorkit.sources.layout import is_named_as_backup
from cursorkit.system import host
from cursorkit.system.files import absolute_path
from cursorkit.text.wording import first_few

_CONTAINER_PREFIXES = ("dev-container+", "attached-container+")
_HOUR_NS = 3600 * 10**9
_MAX_GUESSES = 3


def _recreated_containers(catalog: Catalog) -> Iterator[tuple[Workspace, Workspace]]:
    """Yields pairs of an old container workspace and a new one that seems to replace it.

    Both have the same path inside the container. The old one has chats. The new one has none and is
    no older: its last use was at most an hour before the old one's.
    """
    by_path: dict[str, list[Workspace]] = defaultdict(list)
    for workspace in catalog.workspaces.values():
        location = workspace.location
        if (
            location
            and location.authority.startswith(_CONTAINER_PREFIXES)
            and not workspace.is_file
        ):
            by_path[location.path].append(workspace)
    for workspaces in by_path.values():
        with_chats = [
            workspace
            for workspace in workspaces
            if any(chat.state in WITH_CONTENT for chat in catalog.by_workspace[workspace.id])
        ]
        without_chats = [workspace for workspace in workspaces if workspace not in with_chats]
        for old, new in product(with_chats, without_chats):
            if last_used(new) + _HOUR_NS > last_used(old) and not _are_different_projects(old, new):
                yield old, new


def _are_different_projects(old: Workspace, new: Workspace) -> bool:
    """Returns True if two containers come from different host folders, and the old one exists."""
    old_source = container_source(old.location) if old.location else None
    new_source = container_source(new.location) if new.location else None
    if not old_source or not new_source:
        return False
    return old_source != new_source and os.path.isdir(old_source)


@dataclass(frozen=True)
class MoveSummary:
    """Says where a folder seems to have gone, and why."""

    old: str
    new: str
    chats: int
    is_certain: bool
    evidence: list[str]


@dataclass(eq=False)
class FoundMove:
    """Holds a guess at where a folder went, with the evidence for that guess."""

    old: Location
    new: Location
    lost: list[StrandedWorkspace]
    """The stranded workspaces that this move accounts for."""
    evidence: list[str]
    is_same_folder: bool = False
    """True if the old workspace id fits the new folder: proof, unless the inode was reused."""
    is_corroborated: bool = False
    """True if other evidence supports the move, such as cited files or a git remote."""
    is_contradicted: bool = False
    """True if the new folder has none of the files that the chats cite, or another git remote."""
    is_clone: bool = False
    """True if the new folder stands at the old path, and is the same repository."""
    weight: float = 0
    """The strength of the evidence, by which guesses are ranked."""
    is_inferred: bool = False
    """True for a parent folder's move that was concluded from the moves of the projects in it."""

    @property
    def is_certain(self) -> bool:
        """Returns True if the new folder is a clone, or fits the old id and has other evidence."""
        return self.is_clone or (self.is_same_folder and self.is_corroborated)

    @property
    def is_identified(self) -> bool:
        """Returns True if the old workspace id fits the new folder, and nothing contradicts it."""
        return self.is_same_folder and not self.is_contradicted

    @property
    def chats(self) -> list[Conversation]:
        """Returns the chats of all the stranded workspaces that this move accounts for."""
        return [chat for stranded in self.lost for chat in stranded.chats]

    def summary(self, catalog: Catalog) -> MoveSummary:
        """Returns the move in the form that results show, with its paths as text."""
        old = self.old.display(catalog.platform)
        new = self.new.display(catalog.platform)
        return MoveSummary(old, new, len(self.chats), self.is_certain, self.evidence)


@dataclass
class MoveSearchResult:
    """Holds the moves that a search found, and the workspaces that it could not place."""

    moves: list[FoundMove]
    missing: list[StrandedWorkspace]
    """The stranded workspaces that have chats, and that no move accounts for."""


def find_moves(profile: Profile, search: Sequence[str | os.PathLike[str]] = ()) -> MoveSearchResult:
    """Searches this machine for the folders of stranded workspaces, and returns the likely moves.

    `search` names more folders to look in. Nothing is claimed about another machine's folders,
    since none of those counts as stranded.
    """
    roots = [absolute_path(path) for path in search]
    for root in roots:
        if not root.is_dir():
            raise CursorkitError(f"--search {root} is not a folder. Check the spelling.")
    stranded = stranded_workspaces(profile)
    container_moves = list(_moves_between_containers(profile.catalog))
    if not stranded:
        return MoveSearchResult(container_moves, [])
    FolderSearch(profile, stranded).run(roots)
    catalog = profile.catalog
    for lost in stranded:
        lost.same_folder = _respell_through_old_symlink(catalog, lost, lost.same_folder)
    claimed = {
        path
        for lost in stranded
        for path in lost.same_folder
        if not lost.clues.files or lost.clues.files_in(path)
    }
    chats_by_workspace = catalog.by_workspace
    in_use = {
        workspace.location.key(catalog.platform)
        for workspace in catalog.workspaces.values()
        if workspace.location
        and any(chat.state is State.ACTIVE for chat in chats_by_workspace[workspace.id])
    }
    guesses = {lost: _rank_guesses(profile, lost, claimed, in_use) for lost in stranded}
    _drop_weaker_claims(guesses.values())
    best_guesses = [ranked[0] for ranked in guesses.values() if ranked]
    moves = _group_by_parent(catalog, best_guesses)
    moves = _merge_into_certain_moves(catalog, moves, guesses)
    settled = {
        lost for move in moves if move.is_certain or len(move.lost) > 1 for lost in move.lost
    }
    for lost, ranked in guesses.items():
        if lost not in settled:
            moves += ranked[1:]  # the runners-up are offered too
    placed = {lost for move in moves for lost in move.lost}
    return MoveSearchResult(
        [move for move in moves if move.chats] + container_moves,
        [lost for lost in stranded if lost.chats and lost not in placed],
    )


def _drop_weaker_claims(guesses: Collection[list[FoundMove]]) -> None:
    """Removes each weak guess at a folder that another project matches by name or by id.

    A name match outranks a shared file. The lists are changed in place.
    """

    def is_strong(move: FoundMove) -> bool:
        """Returns True if the new folder fits the old id or has the old name."""
        return move.is_same_folder or move.new.name == move.old.name

    strongly_claimed = {move.new for ranked in guesses for move in ranked if is_strong(move)}
    for ranked in guesses:
        ranked[:] = [move for move in ranked if is_strong(move) or move.new not in strongly_claimed]


def _respell_through_old_symlink(
    catalog: Catalog, lost: StrandedWorkspace, paths: Iterable[str]
) -> list[str]:
    """Respells candidate paths to go through the symlink by which the old folder was opened.

    A workspace's id depends on that spelling.
    """
    folders = catalog.folders
    places = filter(None, map(folders.location_of, paths))
    respelled = (folders.through_links_of(lost.location, place) for place in places)
    return list(dict.fromkeys(str(folders.native(place)) for place in respelled))


def _rank_guesses(
    profile: Profile, lost: StrandedWorkspace, claimed: set[str], in_use: set[LocationKey]
) -> list[FoundMove]:
    """Returns the likeliest moves of one stranded workspace, best first, or the one certain move.

    `claimed` has the folders that some stranded workspace's id fits, and `in_use` the folders that
    have active chats of their own.
    """
    catalog = profile.catalog
    id_matches = [path for path in lost.same_folder if not os.path.islink(path)]
    if not id_matches:
        id_matches = lost.same_folder
    old_path = str(catalog.folders.native(lost.location))

    def weigh_all(paths: list[str]) -> list[FoundMove]:
        """Returns a move for each path that may be the workspace's new place."""
        weighed = (weigh_candidate(catalog, lost, path, in_use) for path in paths)
        return [move for move in weighed if move]

    moves = weigh_all(id_matches)
    if _was_renamed_as_backup(lost, moves, old_path) and old_path not in claimed:
        replacements = [move for move in weigh_all([old_path]) if move.is_corroborated]
        if replacements:
            for move in (*moves, *replacements):
                move.is_corroborated = False
                move.evidence.append("the old folder was kept under another name, beside a new one")
            return replacements + moves
    if not any(move.is_certain for move in moves):
        similar = _respell_through_old_symlink(catalog, lost, lost.alike)
        if os.path.isdir(old_path) and old_path not in similar:
            similar.append(old_path)
        unclaimed = [path for path in similar if path not in id_matches and path not in claimed]
        moves += weigh_all(unclaimed)
    if not any(move.is_identified for move in moves):
        for move in moves:
            if move.new == lost.location:
                _weigh_clone(profile, lost, move, old_path)
    cwd = catalog.folders.location_of(host.working_directory() or "")
    moves.sort(key=lambda move: (-move.weight, move.new != cwd))
    uncontradicted = [move for move in moves if not move.is_contradicted]
    moves = uncontradicted or moves[:1]
    certain = [move for move in moves if move.is_certain]
    if len(certain) == 1:
        return certain
    for move in certain:
        move.is_corroborated = False
        move.evidence.append("another folder fits just as well")
    return moves[:_MAX_GUESSES]


def _was_renamed_as_backup(lost: StrandedWorkspace, moves: list[FoundMove], old_path: str) -> bool:
    """Returns True if a folder got a name such as `app.old`, and a new folder took its place.

    People do that before a fresh clone. The chats may then belong with either folder.
    """
    is_backup = any(is_named_as_backup(move.new.name, lost.location.name) for move in moves)
    return is_backup and os.path.isdir(old_path)


def weigh_candidate(
    catalog: Catalog, lost: StrandedWorkspace, path: str, in_use: set[LocationKey]
) -> FoundMove | None:
    """Scores one path as the new place of a stranded workspace, and words the evidence.

    Returns None if too little connects the two. `in_use` has the folders with active chats of their
    own, for which a file or two in common is not enough.
    """
    platform = catalog.platform
    clues = lost.clues
    new = catalog.folders.location_of(path)
    if new is None:
        return None
    folder = os.path.dirname(path) if lost.workspace.is_file else path
    files = clues.files_in(folder)
    remote = clues.shared_remote(folder)
    move = FoundMove(lost.location, new, [lost], [], is_same_folder=path in lost.same_folder)
    move.is_corroborated = clues.are_convincing(files) or remote is not None
    move.is_contradicted = bool(clues.files) and not files and not remote
    has_same_name = platform.fold(new.name) == platform.fold(lost.location.name)
    is_another_project = new.key(platform) in in_use and not remote and len(files) < 3
    has_same_content = move.is_corroborated and not is_another_project
    if not (move.is_same_folder or has_same_name or has_same_content):
        return None
    if move.is_same_folder:
        move.evidence.append("it is the same folder on disk")
    if new == lost.location:
        move.evidence.append("a new folder stands at the same path")
    elif has_same_name:
        move.evidence.append("it has the same name")
    if remote:
        move.evidence.append(f"it has the same git remote, {remote}")
    if clues.files:
        names = f" ({first_few('/'.join(file) for file in files)})" if files else ""
        move.evidence.append(
            f"it holds {len(files)} of {len(clues.files)} files that the chats cite{names}"
        )
    move.weight = 0.0
    if move.is_identified:
        move.weight += 4
    if remote:
        move.weight += 2
    if clues.files:
        share_present = len(files) / len(clues.files)
        move.weight += 2 * share_present
    if has_same_name:
        move.weight += 1
    if move.is_same_folder:
        move.weight += 0.5
    return move


def _weigh_clone(profile: Profile, lost: StrandedWorkspace, move: FoundMove, folder: str) -> None:
    """Judges whether a new folder at the old path is a clone of the project, and updates `move`."""
    clues = lost.clues
    remotes = git_remotes(folder)
    was_opened = any(
        not profile.catalog.is_stranded(workspace)
        for workspace in profile.catalog.workspaces_under(move.new)
    )
    # Once Cursor has opened the new folder, its remote is on record whatever project it is. A
    # matching remote then counts only if cited files support it.
    trusts_remotes = clues.are_convincing(clues.files_in(folder)) if clues.files else not was_opened
    unchanged_file = file_matching_local_history(profile, lost.workspace, folder)
    if unchanged_file:
        move.evidence.append(f"its {unchanged_file} is as Cursor once saved it")
    missing_remotes = clues.remotes - remotes
    if remotes and missing_remotes:
        move.evidence.append("but it has another git remote")
        move.is_contradicted = not unchanged_file
    has_same_remotes = bool(clues.remotes) and not missing_remotes
    move.is_clone = bool(unchanged_file) or (trusts_remotes and has_same_remotes)
    if move.is_clone:
        move.weight += 4


def _moves_between_containers(catalog: Catalog) -> Iterator[FoundMove]:
    """Yields a move from each container workspace with chats to an empty one that replaces it."""
    for old, new in _recreated_containers(catalog):
        if old.location and new.location:
            chats = [chat for chat in catalog.by_workspace[old.id] if chat.state in WITH_CONTENT]
            lost = StrandedWorkspace(old, old.location, chats, Clues())
            evidence = [f"both containers have {old.location.path}, and only one has chats"]
            yield FoundMove(old.location, new.location, [lost], evidence)


def _parent_move(catalog: Catalog, move: FoundMove) -> tuple[Location, Location]:
    """Returns the old and new place of the highest vanished folder whose move explains this one."""
    old, new = move.old, move.new
    fold = catalog.platform.fold
    while old.segments[1:] and new.segments[1:] and fold(old.name) == fold(new.name):
        if os.path.lexists(catalog.folders.native(old.parent)):
            break
        old, new = old.parent, new.parent
    return old, new


def _moved_with_parent(lost: StrandedWorkspace, proven: set[Location]) -> bool:
    """Returns True if a workspace can be taken to have moved along with a parent folder.

    It must be at or under a folder whose move is `proven` by its id, or be a workspace file, whose
    move no id can prove.
    """
    segments = lost.location.segments
    ancestors = (
        lost.location.with_segments(segments[:length]) for length in range(len(segments), 0, -1)
    )
    return lost.workspace.is_file or not proven.isdisjoint(ancestors)


def _group_by_parent(catalog: Catalog, moves: list[FoundMove]) -> list[FoundMove]:
    """Replaces the moves that one parent folder's move explains with a single move."""
    groups: dict[tuple[Location, Location], list[FoundMove]] = defaultdict(list)
    for move in moves:
        groups[_parent_move(catalog, move)].append(move)
    destinations = Counter(
        old for (old, _), members in groups.items() if any(each.is_identified for each in members)
    )
    grouped = []
    for (old, new), members in groups.items():
        projects = {member.old for member in members}
        # A parent whose projects went to several places has not moved as a whole.
        is_split = destinations[old] > 1 and len(projects) > 1 and old not in projects
        if len(members) == 1 or is_split:
            grouped += members
            continue
        proven = {member.old for member in members if member.is_same_folder}
        parent = FoundMove(old, new, [lost for member in members for lost in member.lost], [])
        parent.is_same_folder = bool(proven)
        # Two inodes are not both reused, under the same names, by chance.
        parent.is_corroborated = len(proven) > 1 or any(member.is_certain for member in members)
        if parent.is_certain and not all(_moved_with_parent(lost, proven) for lost in parent.lost):
            # A folder has the right name but the wrong id, so the parent did not move as a whole.
            grouped += members
            continue
        parent.is_inferred = old not in proven
        parent.is_contradicted = all(member.is_contradicted for member in members)
        best = max(members, key=lambda member: member.weight)
        parent.weight = best.weight
        parent.evidence = best.evidence
        if len({member.old for member in members}) > 1:
            parent.evidence = [
                f"{len(members)} projects are there under their old names, {len(proven)} of "
                "them the same folders on disk",
                *(f"{best.new.name}: {line}" for line in best.evidence),
            ]
        else:
            # All the workspaces are of one folder, so nothing shows that its parent moved.
            parent.old, parent.new = best.old, best.new
            parent.is_inferred = False
        grouped.append(parent)
    return grouped


def _merge_into_certain_moves(
    catalog: Catalog, moves: list[FoundMove], guesses: dict[StrandedWorkspace, list[FoundMove]]
) -> list[FoundMove]:
    """Adds to each certain move the stranded workspaces that lay in its folder.

    A workspace that provably went elsewhere is left alone. Returns the moves that still account for
    a workspace.
    """
    platform = catalog.platform
    certain_by_key = {move.old.key(platform): move for move in moves if move.is_certain}
    placed = {lost for move in moves if move.is_certain for lost in move.lost}
    for lost, ranked in guesses.items():
        key = lost.location.key(platform)
        # A key starts with the scheme and the host. The nearest enclosing folder comes first.
        enclosing_moves = (certain_by_key.get(key[:length]) for length in range(len(key), 2, -1))
        enclosing = next(filter(None, enclosing_moves), None)
        if enclosing is None or lost in placed:
            continue
        target = enclosing.new.join(*lost.location.segments[len(enclosing.old.segments) :])
        if enclosing.is_inferred:
            proven = {member.location for member in enclosing.lost if member.same_folder}
            if not _moved_with_parent(lost, proven):
                continue
        went_elsewhere = ranked and ranked[0].is_identified and ranked[0].new != target
        if not went_elsewhere and os.path.exists(catalog.folders.native(target)):
            enclosing.lost.append(lost)
            placed.add(lost)
    for move in moves:
        if not move.is_certain:
            move.lost = [lost for lost in move.lost if lost not in placed]
    return [move for move in moves if move.lost]
