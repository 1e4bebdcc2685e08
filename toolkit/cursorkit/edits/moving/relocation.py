"""Decides which workspaces a move covers, and where each of them goes."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cursorkit.change.journal import Journal
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.chats.catalog import Catalog
from cursorkit.edits.destination import Destinations
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.indexes.workspaces import is_plain_id, member_folders, own_workspace_file
from cursorkit.format.model import (
    Attribution,
    Conversation,
    Format,
    State,
    Workspace,
    WorkspaceLink,
)
from cursorkit.paths import ids
from cursorkit.paths.location import Location, PlaceIndex, Platform
from cursorkit.paths.mapping import PathMap, always
from cursorkit.paths.typed import parse_typed
from cursorkit.sources.folders import host_spellings
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, to_bytes, to_text
from cursorkit.text.wording import count


@dataclass
class Relocation:
    """Describes one move from OLD to NEW, with each workspace that it covers and its new one."""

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
        """Maps each old workspace id to its new workspace."""
        return {source.id: target for source, target in self.pairs}

    def _is_there(self, location: Location) -> bool:
        """Returns True if a location is on this machine and exists."""
        folders = self.catalog.folders
        is_checkable = folders.is_local and not location.is_remote
        return is_checkable and os.path.lexists(folders.native(location))

    def path_map(
        self, storage: dict[str, str] | None = None, *, vacated_only: bool = False
    ) -> PathMap:
        """Returns the mapping from old paths to new ones.

        With `vacated_only`, it maps only paths that were really left. That suits what is tied to a
        path and not to a chat, such as recent files.
        """
        exact = [
            (source.location, target.location)
            for source, target in self.pairs
            if source.location and target.location
        ]
        return PathMap(
            [(self.old, self.new), *exact],
            self.catalog.platform,
            storage=storage,
            case_sensitive=self.case_sensitive,
            applies=self._is_vacated if vacated_only else always,
        )

    def _is_vacated(self, old: Location, new: Location) -> bool:
        """Returns True if the thing at an old path has really gone to the new one."""
        if self.is_inward and self.new.contains(old, self.folding):
            return False
        if not self.old_remains or (self.is_inward and old == self.old):
            return True
        return not self._is_there(old) and self._is_there(new)

    def covered(self) -> list[Workspace]:
        """Returns the workspaces at or under the old folder."""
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
    """Fills in a relocation's `pairs`: each workspace that moves, with its new one.

    `earlier` is a finished run of the same move. `only` limits the old ids.
    """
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
    """Spells a network share's host in the letter case that Cursor will open it with."""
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
    """Returns True for a workspace that was opened inside the new folder after an inward move.

    After `app` went to `app/v2`, a workspace under `app/v2` is new, unless it provably moved.
    """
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
    """Drops the workspace of a folder that now stands at OLD, if OLD also has a stale one."""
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
    """Raises `UsageError` if a workspace would both give up chats and receive some."""
    sources = {source.id for source, _ in relocation.pairs}
    for _, target in relocation.pairs:
        if target.id in sources:
            raise UsageError(
                f"{relocation.catalog.display(target.location)} would both give up and receive "
                "chats. Migrate it on its own first."
            )


def require_renamable(relocation: Relocation) -> None:
    """Raises `CursorkitError` unless `--move-folder` can simply rename the folder."""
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


CliLink = tuple[Conversation, WorkspaceLink]


class MoveLookups:
    """Indexes the catalog once for all the moves of a plan."""

    def __init__(self, catalog: Catalog) -> None:
        self.linked: dict[str | None, list[Conversation]] = defaultdict(list)
        """The chats that a workspace owns, lists or shows."""
        self.cli_by_name: dict[str | None, list[CliLink]] = defaultdict(list)
        """The command-line chats, by workspace id and by the name of the folder they are in."""
        self.slug_owners: dict[str, set[str]] = defaultdict(set)
        self.files = [workspace for workspace in catalog.workspaces.values() if workspace.is_file]
        placed = []
        for chat in catalog.conversations.values():
            for workspace_id in {chat.workspace_id, *(link.workspace_id for link in chat.links)}:
                self.linked[workspace_id].append(chat)
            for link in chat.links:
                if link.attribution is Attribution.CLI_DIRECTORY:
                    owner = catalog.workspaces.get(link.workspace_id or "")
                    placed.append(((owner and owner.location) or link.location, (chat, link)))
                    for name in (link.workspace_id, link.source.file.parts[-3]):
                        self.cli_by_name[name].append((chat, link))
        self.cli_by_place = PlaceIndex(placed, catalog.platform)
        chats = catalog.conversations.values()
        self.chats_in_read_only_stores = [chat for chat in chats if chat.read_only_stores]
        loose = [
            chat
            for chat in self.linked[None]
            if chat.format is Format.TRANSCRIPT and not chat.parent_id
        ]
        loose = [chat for chat in loose if chat.workspace_id is None and not chat.read_only_stores]
        self.transcripts_by_place = PlaceIndex(
            ((chat.location, chat) for chat in loose), catalog.platform
        )
        self.transcripts_by_slug: dict[str, list[Conversation]] = defaultdict(list)
        """The chats that are only a transcript, and whose folder is known only by its slug."""
        for chat in loose:
            if not chat.location:
                for name in {copy.folder.name for copy in chat.copies}:
                    self.transcripts_by_slug[name].append(chat)
        for workspace in catalog.workspaces.values():
            if workspace.location:
                for slug in ids.project_slugs(workspace.location):
                    self.slug_owners[slug.lower()].add(workspace.id)


def lookups(builder: PlanBuilder) -> MoveLookups:
    """Returns the plan's index of the catalog, building it on first use."""
    return builder.once("lookups", partial(MoveLookups, builder.profile.catalog))


@dataclass(frozen=True)
class _WorkspaceFile:
    """Describes a `.code-workspace` file and the folders that it names."""

    workspace: Workspace
    path: Path
    is_cursors_own: bool
    members: dict[str, Location]
    """Its folders, by the text that names each in the file."""


def _workspace_files(builder: PlanBuilder, relocation: Relocation) -> Iterator[_WorkspaceFile]:
    """Yields each workspace file that can be read, at the place that it has after the move."""
    folders, targets = relocation.catalog.folders, relocation.targets
    for workspace in lookups(builder).files:
        location = targets.get(workspace.id, workspace).location
        if location is None or location.is_remote:
            continue
        own = own_workspace_file(builder.profile.layout, location)
        file = own or (folders.native if folders.is_local else folders.inside_data)(location)
        try:
            if file and (data := builder.read_file(file)) is not None:
                parse = partial(
                    parse_typed, platform=folders.platform, cwd=location.parent, home=None
                )
                members = {named: parse(named) for named in member_folders(data)}
                yield _WorkspaceFile(workspace, file, own is not None, members)
        except (BadJsonError, CursorkitError) as error:
            builder.note(f"The folders of {file} are not known: {error}")


def is_member(builder: PlanBuilder, relocation: Relocation) -> bool:
    """Returns True if a workspace file names the moved folder, by its old path or its new one."""
    return any(
        place.contains(member, relocation.folding)
        for file in _workspace_files(builder, relocation)
        for member in file.members.values()
        for place in (relocation.old, relocation.new)
    )


def follow_members(builder: PlanBuilder, relocation: Relocation) -> list[Workspace]:
    """Plans to point Cursor's own workspace files at the new folder, and names the user's.

    Returns the workspaces that keep their id and whose chats' links must follow the folder.
    """
    paths, found = relocation.path_map(vacated_only=True), []
    is_vacated = not relocation.old_remains
    for file in _workspace_files(builder, relocation):
        is_affected = False
        for named, member in file.members.items():
            moved = paths.location(member)
            if moved and moved != member:
                _repoint(builder, file, named, moved)
                is_affected |= is_vacated or relocation.is_inward
            elif relocation.new.contains(member, relocation.folding):
                is_affected |= is_vacated and not relocation.is_inward
        if is_affected and file.workspace.id not in relocation.targets:
            builder.note(f"The chats of {file.path} stay with it, and their links follow.")
            found.append(file.workspace)
    return found


def _repoint(builder: PlanBuilder, file: _WorkspaceFile, named: str, moved: Location) -> None:
    """Plans to change one folder in Cursor's own workspace file, or notes how the user can."""
    spelled = moved.uri() if "://" in named else moved.display(builder.profile.catalog.platform)
    data = builder.read_file(file.path) or b""
    text, quoted = to_text(data), jsontext.dumps(named)
    if file.is_cursors_own and quoted in text and builder.may_write(file.path):
        changed = text.replace(quoted, jsontext.dumps(spelled))
        builder.write_file(file.path, to_bytes(changed))
    else:
        why = "is not edited" if file.is_cursors_own else "is your file, so it is not edited"
        builder.note(f"{file.path} {why}: change its folder '{named}' to '{spelled}'.")
