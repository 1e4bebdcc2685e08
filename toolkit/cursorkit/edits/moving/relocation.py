"""Decides which workspaces a move covers, and where each goes."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from cursorkit.change.journal import Journal
from cursorkit.chats.catalog import Catalog
from cursorkit.edits.destination import Destinations
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.model import State, Workspace, WorkspaceLink
from cursorkit.format.workspaces import is_plain_id
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.paths.mapping import PathMap
from cursorkit.paths.platform import Platform
from cursorkit.sources.folders import host_spellings
from cursorkit.text.wording import count


@dataclass
class Relocation:
    """One move from OLD to NEW, with each workspace that it covers and its new one."""

    catalog: Catalog
    old: Location
    new: Location
    move_folder: bool = False
    pairs: list[tuple[Workspace, Workspace]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    evidence: str = ""
    """Why we take this for the move, if we worked it out ourselves."""
    stranded: dict[WorkspaceLink, str] = field(default_factory=dict)
    """The command-line chats for which it finds no folder, each with a note that says so."""

    def __post_init__(self) -> None:
        folders = self.catalog.folders
        self.case_sensitive = folders.is_case_sensitive(self.old if self.move_folder else self.new)
        self.folding = Platform.LINUX if self.case_sensitive else self.catalog.platform
        self.is_respelling = self.old.key(self.folding) == self.new.key(self.folding)
        """The place stays the same: a change of case, or a folder that was made again."""
        self.is_inward = self.old.contains(self.new, self.folding) and not self.is_respelling
        self.old_remains = self._is_there(self.old) and not (self.move_folder or self.is_respelling)

    @property
    def targets(self) -> dict[str, Workspace]:
        """The new workspace of each old id."""
        return {source.id: target for source, target in self.pairs}

    def _is_there(self, location: Location) -> bool:
        folders = self.catalog.folders
        is_checkable = folders.is_local and not location.is_remote
        return is_checkable and os.path.lexists(folders.native(location))

    def path_map(
        self, storage: dict[str, str] | None = None, *, vacated_only: bool = False
    ) -> PathMap:
        """`vacated_only` is for what is tied to a path and not to a chat, such as recent files."""
        exact = [(a.location, b.location) for a, b in self.pairs if a.location and b.location]
        return PathMap(
            [(self.old, self.new), *exact],
            self.catalog.platform,
            storage=storage,
            case_sensitive=self.case_sensitive,
            applies=self._is_vacated if vacated_only else lambda old, new: True,
        )

    def _is_vacated(self, old: Location, new: Location) -> bool:
        if self.is_inward and self.new.contains(old, self.folding):
            return False
        if not self.old_remains or (self.is_inward and old == self.old):
            return True
        return not self._is_there(old) and self._is_there(new)

    def covered(self) -> list[Workspace]:
        return [
            workspace
            for workspace in self.catalog.workspaces_under(self.old)
            if workspace.location and self.old.contains(workspace.location, self.folding)
        ]


def pair_workspaces(
    relocation: Relocation,
    destinations: Destinations,
    earlier: Journal | None = None,
    only: Collection[str] | None = None,
) -> None:
    """Fill in `pairs`. `earlier` is a finished run of the same move; `only` limits the old ids."""
    catalog, paths = relocation.catalog, relocation.path_map()
    arrived = {move.new_id for move in earlier.intent.moves} if earlier else set()
    old, new = relocation.old, relocation.new
    is_spelling_only = old != new and old.key(catalog.platform) == new.key(catalog.platform)
    pairs, unplaced = [], []
    for source in relocation.covered():
        place = source.location and paths.location(source.location)
        is_settled = source.id in arrived and not catalog.is_stranded(source)
        if place is None or is_settled or (only is not None and source.id not in only):
            continue
        target = destinations.find(
            _with_host_as_opened(relocation, source, place),
            is_file=source.is_file,
            exactly=is_spelling_only,
            salt_from=source.location if relocation.move_folder else None,
        )
        if _is_already_inside(relocation, source):
            continue
        if target is None:
            unplaced.append((source, place))
        elif target.id != source.id and is_plain_id(target.id):
            pairs.append((source, target))
    relocation.pairs = _without_current(relocation, pairs, is_repeat=earlier is not None)
    groups = catalog.by_workspace
    for source, place in unplaced:
        if not relocation.pairs and earlier is None:
            raise destinations.unknown(place)
        if chats := sum(chat.state is State.ACTIVE for chat in groups[source.id]):
            why = str(destinations.unknown(place))
            name = catalog.display(source.location)
            relocation.notes.append(f"{count(chats, 'chat')} of {name} will not move. {why}")
    if new.is_remote and relocation.pairs and not catalog.workspaces_under(new):
        relocation.notes.append(
            f"Cursor has not opened {catalog.display(new)} yet, and it can't be checked from here. "
            "Mind the spelling."
        )
    _refuse_chains(relocation)


def _with_host_as_opened(relocation: Relocation, source: Workspace, place: Location) -> Location:
    """A share's host as it was typed, or failing that as the old id proves it was opened."""
    if place.is_remote or not place.authority or source.location is None:
        return place
    place, folders = replace(place, authority=relocation.new.authority), relocation.catalog.folders
    salt = folders.salt(source.location if relocation.move_folder else place)
    if salt is not None and place.authority == source.location.authority.lower():
        for spelling in host_spellings(source.location):
            if ids.folder_id(spelling, folders.platform, salt) == source.id:
                return replace(place, authority=spelling.authority)
    return place


def _is_already_inside(relocation: Relocation, source: Workspace) -> bool:
    """After `app` went to `app/v2`, a workspace under `app/v2` is new, unless it provably moved."""
    location, folders = source.location, relocation.catalog.folders
    if not (
        location and relocation.is_inward and relocation.new.contains(location, relocation.folding)
    ):
        return False
    moved = relocation.path_map().location(location)
    salt = folders.salt(moved) if moved else None
    return salt is None or source.id not in folders.ids_with_salt(location, salt)


def _without_current(
    relocation: Relocation, pairs: list[tuple[Workspace, Workspace]], *, is_repeat: bool
) -> list[tuple[Workspace, Workspace]]:
    """Where OLD is still there, its present id moves only if it has no stale one."""
    if not relocation.old_remains:
        return pairs
    catalog = relocation.catalog
    old_key = relocation.old.key(relocation.folding)
    stale = [pair for pair in pairs if catalog.is_stranded(pair[0])]
    own = [
        pair
        for pair in pairs
        if pair[0].location and pair[0].location.key(relocation.folding) == old_key
    ]
    has_stale = any(pair in stale for pair in own) if own else bool(stale)
    groups = catalog.by_workspace
    current = [source for source, _ in pairs if not catalog.is_stranded(source)]
    chats = sum(chat.state is State.ACTIVE for source in current for chat in groups[source.id])
    name = catalog.display(relocation.old)
    if has_stale or is_repeat:
        if chats:
            relocation.notes.append(
                f"{name} exists and keeps the {count(chats, 'chat')} of the folder that is there "
                "now. `cursorkit attach` moves single chats."
            )
        return stale
    if current:
        relocation.notes.append(
            f"{name} still exists, and will lose these chats: a chat belongs to one workspace. "
            "To move the folder itself along with them, add --move-folder."
        )
    return pairs


def _refuse_chains(relocation: Relocation) -> None:
    sources = {source.id for source, _ in relocation.pairs}
    for _, target in relocation.pairs:
        if target.id in sources:
            raise UsageError(
                f"{relocation.catalog.display(target.location)} would both give up and receive "
                "chats. Migrate it on its own first."
            )


def require_renamable(relocation: Relocation) -> None:
    """The checks behind `--move-folder`."""
    folders, old, new = relocation.catalog.folders, relocation.old, relocation.new
    if not folders.is_same_system or old.is_remote or new.is_remote:
        raise CursorkitError(
            "--move-folder works only on this machine's own folders. Move it yourself."
        )
    source, target = folders.native(old), folders.native(new)
    problem = None
    if not os.path.lexists(source):
        problem = f"{source} does not exist. If it has been moved already, leave out --move-folder."
    elif os.path.lexists(target) and not relocation.is_respelling:
        problem = f"{target} exists already. Choose another name, or leave out --move-folder."
    elif relocation.is_inward:
        problem = f"{source} can't be renamed into itself. Move it yourself, then migrate."
    else:
        ancestor = next((parent for parent in target.parents if parent.exists()), None)
        if ancestor is None or ancestor.stat().st_dev != source.lstat().st_dev:
            problem = f"{target} is on another volume. Move the folder yourself, then migrate."
    if problem:
        raise CursorkitError(problem)
