"""Weighs the evidence on where each missing folder went."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.filter import WITH_CONTENT
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError
from cursorkit.format.indexes.workspaces import container_source, last_used
from cursorkit.format.model import Conversation, State, Workspace
from cursorkit.moves.candidates import FolderSearch, StrandedWorkspace, stranded_workspaces
from cursorkit.moves.clues import Clues, file_as_saved, git_remotes
from cursorkit.paths.location import Location, LocationKey
from cursorkit.system import host
from cursorkit.system.files import absolute_path
from cursorkit.text.wording import some

_KINDS = ("dev-container+", "attached-container+")
_HOUR_NS = 3600 * 10**9


def twin_containers(catalog: Catalog) -> Iterator[tuple[Workspace, Workspace]]:
    """One that has chats, with one of the same inner path that has none and is no older."""
    by_path: dict[str, list[Workspace]] = defaultdict(list)
    for each in catalog.workspaces.values():
        if each.location and each.location.authority.startswith(_KINDS) and not each.is_file:
            by_path[each.location.path].append(each)
    for twins in by_path.values():
        used = [
            w for w in twins if any(c.state in WITH_CONTENT for c in catalog.by_workspace[w.id])
        ]
        for old, new in product(used, (each for each in twins if each not in used)):
            if last_used(new) + _HOUR_NS > last_used(old) and not _are_two_projects(old, new):
                yield old, new


def _are_two_projects(old: Workspace, new: Workspace) -> bool:
    first, second = (each.location and container_source(each.location) for each in (old, new))
    return bool(first and second and first != second and os.path.isdir(first))


_MOST_GUESSES = 3
_SPARE = re.compile(r"[\W_]*(old|bak|backup|orig|original|broken|copy|prev|save|tmp)[\W_\d]*")


@dataclass(frozen=True)
class MoveSummary:
    """Where a folder seems to have gone, and why."""

    old: str
    new: str
    chats: int
    is_certain: bool
    evidence: list[str]


@dataclass(eq=False)
class FoundMove:
    """A guess at where a folder went, with its evidence."""

    old: Location
    new: Location
    lost: list[StrandedWorkspace]
    """The stranded workspaces that it accounts for."""
    evidence: list[str]
    is_same_folder: bool = False
    """The old id proves it, unless the inode was reused."""
    is_corroborated: bool = False
    is_contradicted: bool = False
    """The chats cite files, and none is there."""
    is_clone: bool = False
    """It stands at the old path, and is the same repository."""
    weight: float = 0
    is_inferred: bool = False
    """It is a parent's move, concluded from those of the projects in it."""

    @property
    def is_certain(self) -> bool:
        return self.is_clone or (self.is_same_folder and self.is_corroborated)

    @property
    def is_identified(self) -> bool:
        """The id fits, and nothing speaks against it."""
        return self.is_same_folder and not self.is_contradicted

    @property
    def chats(self) -> list[Conversation]:
        return [chat for each in self.lost for chat in each.chats]

    def summary(self, catalog: Catalog) -> MoveSummary:
        old, new = (place.display(catalog.platform) for place in (self.old, self.new))
        return MoveSummary(old, new, len(self.chats), self.is_certain, self.evidence)


@dataclass
class MoveSearchResult:
    moves: list[FoundMove]
    missing: list[StrandedWorkspace]


def find_moves(profile: Profile, search: Sequence[str | os.PathLike[str]] = ()) -> MoveSearchResult:
    """Claims nothing about another machine's folders, since none of those is stranded."""
    roots = [absolute_path(path) for path in search]
    for root in roots:
        if not root.is_dir():
            raise CursorkitError(f"--search {root} is not a folder. Check the spelling.")
    lost, twins = stranded_workspaces(profile), list(_between_containers(profile.catalog))
    if not lost:
        return MoveSearchResult(twins, [])
    FolderSearch(profile, lost).run(roots)
    catalog = profile.catalog
    for each in lost:
        each.same_folder = _spelled_as_before(catalog, each, each.same_folder)
    claimed = {
        path
        for each in lost
        for path in each.same_folder
        if not each.clues.files or each.clues.files_in(path)
    }
    groups = catalog.by_workspace
    in_use = {
        each.location.key(catalog.platform)
        for each in catalog.workspaces.values()
        if each.location and any(chat.state is State.ACTIVE for chat in groups[each.id])
    }
    guesses = {each: _guesses(profile, each, claimed, in_use) for each in lost}
    _drop_weaker_claims(guesses.values())
    best = _group_by_parent(catalog, [found[0] for found in guesses.values() if found])
    moves = _absorb(catalog, best, guesses)
    settled = {
        each for move in moves if move.is_certain or len(move.lost) > 1 for each in move.lost
    }
    moves += [move for each, found in guesses.items() if each not in settled for move in found[1:]]
    placed = {each for move in moves for each in move.lost}
    return MoveSearchResult(
        [move for move in moves if move.chats] + twins,
        [each for each in lost if each.chats and each not in placed],
    )


def _drop_weaker_claims(guesses: Collection[list[FoundMove]]) -> None:
    """A folder that has one lost project's name is not another's, just for a file in common."""

    def is_strong(move: FoundMove) -> bool:
        return move.is_same_folder or move.new.name == move.old.name

    taken = {move.new for found in guesses for move in found if is_strong(move)}
    for found in guesses:
        found[:] = [move for move in found if is_strong(move) or move.new not in taken]


def _spelled_as_before(
    catalog: Catalog, lost: StrandedWorkspace, paths: Iterable[str]
) -> list[str]:
    """Through the symlink that the old folder was opened through, which its id depends on."""
    folders = catalog.folders
    places = filter(None, map(folders.location_of, paths))
    spelled = (folders.through_links_of(lost.location, place) for place in places)
    return list(dict.fromkeys(str(folders.native(place)) for place in spelled))


def _guesses(
    profile: Profile, lost: StrandedWorkspace, claimed: set[str], in_use: set[LocationKey]
) -> list[FoundMove]:
    """Best first. A certain one stands alone."""
    catalog = profile.catalog
    real = [path for path in lost.same_folder if not os.path.islink(path)] or lost.same_folder
    here = str(catalog.folders.native(lost.location))

    def weighed(paths: list[str]) -> list[FoundMove]:
        return [move for path in paths if (move := weigh(catalog, lost, path, in_use))]

    found = weighed(real)
    if _was_set_aside(lost, found, here) and here not in claimed:
        fresh = [move for move in weighed([here]) if move.is_corroborated]
        for move in (*found, *fresh) if fresh else ():
            move.is_corroborated = False
            move.evidence.append("the old folder was kept under another name, beside a new one")
        if fresh:
            return fresh + found
    if not any(move.is_certain for move in found):
        others = _spelled_as_before(catalog, lost, lost.alike) + [here] * os.path.isdir(here)
        found += weighed([p for p in dict.fromkeys(others) if p not in real and p not in claimed])
    if not any(move.is_identified for move in found):
        for move in (each for each in found if each.new == lost.location):
            _weigh_clone(profile, lost, move, here)
    cwd = catalog.folders.location_of(host.working_directory() or "")
    found.sort(key=lambda move: (-move.weight, move.new != cwd))
    found = [move for move in found if not move.is_contradicted] or found[:1]
    certain = [move for move in found if move.is_certain]
    for move in certain if len(certain) > 1 else ():
        move.is_corroborated = False
        move.evidence.append("another folder fits just as well")
    return certain if len(certain) == 1 else found[:_MOST_GUESSES]


def _was_set_aside(lost: StrandedWorkspace, found: list[FoundMove], here: str) -> bool:
    """As by `mv app app.old` before a fresh clone. The chats may then belong with either."""
    names = (move.new.name.lower().replace(lost.location.name.lower(), "", 1) for move in found)
    return os.path.isdir(here) and any(map(_SPARE.fullmatch, names))


def weigh(
    catalog: Catalog, lost: StrandedWorkspace, path: str, in_use: set[LocationKey]
) -> FoundMove | None:
    platform, clues = catalog.platform, lost.clues
    new = catalog.folders.location_of(path)
    if new is None:
        return None
    folder = os.path.dirname(path) if lost.workspace.is_file else path
    files, remote = clues.files_in(folder), clues.shared_remote(folder)
    move = FoundMove(lost.location, new, [lost], [], is_same_folder=path in lost.same_folder)
    move.is_corroborated = clues.are_convincing(files) or remote is not None
    move.is_contradicted = bool(clues.files) and not files and not remote
    has_name = platform.fold(new.name) == platform.fold(lost.location.name)
    is_another_project = new.key(platform) in in_use and not remote and len(files) < 3
    if not (move.is_same_folder or has_name or (move.is_corroborated and not is_another_project)):
        return None
    if move.is_same_folder:
        move.evidence.append("it is the same folder on disk")
    if new == lost.location:
        move.evidence.append("a new folder stands at the same path")
    elif has_name:
        move.evidence.append("it has the same name")
    if remote:
        move.evidence.append(f"it has the same git remote, {remote}")
    if clues.files:
        names = f" ({some('/'.join(file) for file in files)})" if files else ""
        move.evidence.append(
            f"it holds {len(files)} of {len(clues.files)} files that the chats cite{names}"
        )
    share = len(files) / len(clues.files) if clues.files else 0
    move.weight = (
        4 * move.is_identified + 2 * bool(remote) + 2 * share + has_name + move.is_same_folder / 2
    )
    return move


def _weigh_clone(profile: Profile, lost: StrandedWorkspace, move: FoundMove, folder: str) -> None:
    """Once Cursor has opened the new folder, its remote is on record whatever project it is."""
    clues, remotes = lost.clues, git_remotes(folder)
    is_opened = any(
        not profile.catalog.is_stranded(w) for w in profile.catalog.workspaces_under(move.new)
    )
    has_files = clues.are_convincing(clues.files_in(folder)) if clues.files else not is_opened
    if saved := file_as_saved(profile, lost.workspace, folder):
        move.evidence.append(f"its {saved} is as Cursor once saved it")
    if clues.remotes - remotes and remotes:
        move.evidence.append("but it has another git remote")
        move.is_contradicted = not saved
    move.is_clone = bool(saved) or (has_files and set() < clues.remotes <= remotes)
    move.weight += 4 * move.is_clone


def _between_containers(catalog: Catalog) -> Iterator[FoundMove]:
    for old, new in twin_containers(catalog):
        if old.location and new.location:
            chats = [chat for chat in catalog.by_workspace[old.id] if chat.state in WITH_CONTENT]
            lost = StrandedWorkspace(old, old.location, chats, Clues())
            evidence = [f"both containers have {old.location.path}, and only one has chats"]
            yield FoundMove(old.location, new.location, [lost], evidence)


def _parent_move(catalog: Catalog, move: FoundMove) -> tuple[Location, Location]:
    """The highest vanished folder whose move alone would explain this one."""
    old, new, fold = move.old, move.new, catalog.platform.fold
    while old.segments[1:] and new.segments[1:] and fold(old.name) == fold(new.name):
        if os.path.lexists(catalog.folders.native(old.parent)):
            break
        old, new = old.parent, new.parent
    return old, new


def _went_along(lost: StrandedWorkspace, proven: set[Location]) -> bool:
    """It is in a folder that is proven by id, or is a workspace file, which no id can prove."""
    segments = lost.location.segments
    above = (lost.location.with_segments(segments[:n]) for n in range(len(segments), 0, -1))
    return lost.workspace.is_file or not proven.isdisjoint(above)


def _group_by_parent(catalog: Catalog, moves: list[FoundMove]) -> list[FoundMove]:
    groups: dict[tuple[Location, Location], list[FoundMove]] = defaultdict(list)
    for move in moves:
        groups[_parent_move(catalog, move)].append(move)
    grouped = []
    for (old, new), members in groups.items():
        if len(members) == 1:
            grouped += members
            continue
        proven = {member.old for member in members if member.is_same_folder}
        parent = FoundMove(old, new, [each for member in members for each in member.lost], [])
        parent.is_same_folder = bool(proven)
        # Two inodes are not both reused, under the same names, by chance.
        parent.is_corroborated = len(proven) > 1 or any(member.is_certain for member in members)
        if parent.is_certain and not all(_went_along(each, proven) for each in parent.lost):
            # A namesake that fails the id shows that the parent did not move as a whole.
            grouped += members
            continue
        parent.is_inferred = old not in proven
        parent.is_contradicted = all(member.is_contradicted for member in members)
        best = max(members, key=lambda member: member.weight)
        parent.weight, parent.evidence = best.weight, best.evidence
        if len({member.old for member in members}) > 1:
            parent.evidence = [
                f"{len(members)} projects are there under their old names, {len(proven)} of "
                "them the same folders on disk",
                *(f"{best.new.name}: {line}" for line in best.evidence),
            ]
        else:
            parent.old, parent.new, parent.is_inferred = best.old, best.new, False
        grouped.append(parent)
    return grouped


def _absorb(
    catalog: Catalog, moves: list[FoundMove], guesses: dict[StrandedWorkspace, list[FoundMove]]
) -> list[FoundMove]:
    """A certain move takes along what lay in its folder, unless that provably went elsewhere."""
    platform = catalog.platform
    certain = {move.old.key(platform): move for move in moves if move.is_certain}
    placed = {each for move in moves if move.is_certain for each in move.lost}
    for lost, found in guesses.items():
        key = lost.location.key(platform)
        owners = (certain.get(key[:length]) for length in range(len(key), 2, -1))
        owner = next(filter(None, owners), None)
        if owner is None or lost in placed:
            continue
        target = owner.new.join(*lost.location.segments[len(owner.old.segments) :])
        if owner.is_inferred and not _went_along(
            lost, {each.location for each in owner.lost if each.same_folder}
        ):
            continue
        went_elsewhere = found and found[0].is_identified and found[0].new != target
        if not went_elsewhere and os.path.exists(catalog.folders.native(target)):
            owner.lost.append(lost)
            placed.add(lost)
    for move in moves:
        if not move.is_certain:
            move.lost = [each for each in move.lost if each not in placed]
    return [move for move in moves if move.lost]
