"""Decides which workspace each imported chat goes to, and how its paths are mapped."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

from cursorkit.change.perishable import is_own_backup
from cursorkit.chats.profile import Profile
from cursorkit.edits.destination import Destinations
from cursorkit.errors import UsageError
from cursorkit.format import stores
from cursorkit.format.blobs.cited_files import (
    IMAGES,
    PLANS_FOLDER,
    PROJECT_FOLDERS,
    directories_of,
    folder_kind,
    folder_owner,
    images_folder,
    project_folder,
)
from cursorkit.format.indexes.workspaces import is_plain_id
from cursorkit.format.links import Relinker
from cursorkit.format.model import Conversation, Workspace
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.paths.mapping import PathMap
from cursorkit.sources.layout import APPLICATION_DATA
from cursorkit.text.wording import first_few

_STARTS_A_PATH = re.compile(r"=(?=[/\\~.]|[A-Za-z][\w+.-]*:)")


def split_map(text: str) -> tuple[str, str]:
    """`OLD=NEW`, where either path may itself hold an `=`."""
    parts = text.split("=") if text.count("=") == 1 else _STARTS_A_PATH.split(text)
    if len(parts) != 2 or not all(parts):
        raise UsageError(
            f"--map '{text}' is not of the form OLD=NEW, as in /Users/me/code=/home/me/code."
        )
    return parts[0], parts[1]


class ImportPlaces:
    """Maps the source's workspaces and paths to the destination's."""

    def __init__(self, source: Profile, profile: Profile, maps: Sequence[tuple[str, str]]) -> None:
        self._source, self._profile = source.catalog, profile
        self._source_files = source.parts.cited_files
        self._catalog = profile.catalog
        self._destinations = Destinations(profile.catalog, profile.warnings)
        self._rules = [
            (
                self._source.folders.parse(old),
                self._destinations.spelled(self._catalog.folders.parse(new)),
            )
            for old, new in maps
        ]
        self._check_rules()
        self._paths = PathMap(self._rules, self._source.platform, target=self._catalog.platform)
        self._placed: dict[str, Workspace] = {}
        self._is_own_backup = is_own_backup(profile.layout, source.layout.root)
        self._relinkers: dict[object, Relinker] = {}
        self._home = self._catalog.folders.home
        self._notes: list[str] = []
        self._absent_folders: dict[bool, list[Location]] = {False: [], True: []}
        """The folders that chats go to and that are not here, by whether a map gave them."""
        self.unseen: dict[str, Location] = {}
        """The workspaces that are not here, so that no window will list their chats."""
        here = profile.layout.workspace_storage or profile.layout.root
        self._with_images = {
            workspace.id
            for workspace in self._source.workspaces.values()
            if workspace.directory
            and os.path.isdir(workspace.directory / IMAGES)
            and not os.path.isdir(here / workspace.id / IMAGES)
        }

    @property
    def notes(self) -> list[str]:
        """Returns the notes on where chats go. All the folders that are absent share one."""
        notes = list(self._notes)
        for is_mapped, folders in self._absent_folders.items():
            if not folders:
                continue
            catalog = self._catalog if is_mapped else self._source
            names = first_few(catalog.display(folder) or "" for folder in folders)
            problem = "is not a folder here, so no window will list its chats"
            remedy = "Put it there first" if is_mapped else "Map it with --map OLD=NEW"
            if len(folders) > 1:
                problem = "are not folders here, so no window will list their chats"
                remedy = remedy.replace(" it ", " each ")
            migrate = self._profile.layout.command(
                "migrate", self._catalog.display(folders[0]), "NEW"
            )
            notes.append(f"{names} {problem}. {remedy}, or afterwards run: {migrate}")
        return notes

    def folder_for(
        self, folder: str, chat: Conversation, target: Workspace | None, place: Location | None
    ) -> str:
        """Returns where a file that a chat cites goes. Those of its own project follow it."""
        owner, kind = folder_owner(folder), folder_kind(folder)
        if kind == IMAGES:
            is_taken = target is not None and self._takes_images(chat, owner or "")
            return images_folder(target.id) if target and is_taken else folder
        if not (place and chat.location and owner in ids.project_slugs(chat.location)):
            return folder
        platform = self._catalog.platform
        roots = stores.TRANSCRIPTS.roots(self._profile.layout)
        project = stores.TRANSCRIPTS.folder_for(roots[0], place, platform) if roots else None
        return project_folder(project.name, kind) if project else folder

    def _takes_images(self, chat: Conversation, workspace_id: str) -> bool:
        """Returns True if the images in a workspace's storage go with a chat to its new one."""
        is_foreign = chat.workspace_id is not None and workspace_id in self._with_images
        return workspace_id == chat.workspace_id or is_foreign

    def add_rule(self, old: Location, new: Location) -> None:
        """Adds one more mapping from an old folder to a new one."""
        self._rules.append((old, new))
        self._paths = PathMap(self._rules, self._source.platform, target=self._catalog.platform)

    def _check_rules(self) -> None:
        """Raises `UsageError` if two maps give one folder different places."""
        source, platform = self._source, self._source.platform
        for (first, one), (second, other) in combinations(self._rules, 2):
            if first.key(platform) == second.key(platform) and one != other:
                raise UsageError(f"--map gives {source.display(first)} two places. Give it one.")

    def require_maps_used(self) -> None:
        """Raises for a map whose OLD is no folder of the source's, as after a typing error."""
        source, platform = self._source, self._source.platform
        places = [chat.location for chat in source.conversations.values() if chat.location]
        for old, _ in self._rules:
            is_used = source.workspaces_under(old) or any(
                old.contains(place, platform) for place in places
            )
            if not is_used:
                raise source.no_such_workspace(old)

    def location_of(self, chat: Conversation) -> Location | None:
        """Returns where a chat's folder is in the destination, by the maps."""
        return chat.location and self.mapped(chat.location)

    def mapped(self, location: Location) -> Location:
        """Returns a path of the source as the maps translate it, or unchanged."""
        return self._paths.location(location) or location

    def is_homeless(self, chat: Conversation) -> bool:
        """Returns True for a new chat that no map, nor its own path, leads to a folder."""
        place, catalog = chat.location, self._catalog
        if place is None or chat.id in catalog.conversations or self._paths.location(place):
            return False
        is_known = (chat.workspace_id or "") in catalog.workspaces and not catalog.folders.is_local
        return not (is_known or self._destinations.is_here(place))

    def workspace_of(self, chat: Conversation, present: Conversation | None) -> Workspace | None:
        """Returns the workspace that a chat goes to. One that has an owner here stays with it."""
        is_mapped = chat.location is not None and self._paths.location(chat.location) is not None
        is_overruled = is_mapped or self._knows_owner_better(chat, present)
        if present and present.workspace_id and (present.is_indexed or not is_overruled):
            owner = self._catalog.workspaces[present.workspace_id]
            if is_mapped:
                self._note_if_elsewhere(owner, self.location_of(chat))
            return owner
        if chat.workspace_id and chat.workspace_id not in self._placed:
            self._placed[chat.workspace_id] = self._place(
                self._source.workspaces[chat.workspace_id]
            )
        found = self._placed.get(chat.workspace_id or "")
        return found if found and is_plain_id(found.id) else None

    def _knows_owner_better(self, chat: Conversation, present: Conversation | None) -> bool:
        """Returns True if the source's index outranks the owner that a transcript suggests.

        It does if it names a workspace of this data.
        """
        if not (present and present.is_outside_editor and chat.is_indexed):
            return False
        return self._is_own_backup or chat.workspace_id in self._catalog.workspaces

    def _note_if_elsewhere(self, owner: Workspace, wanted: Location | None) -> None:
        """Notes that a chat which is here already stays in its folder, despite a map."""
        platform = self._catalog.platform
        if owner.location and wanted and owner.location.key(platform) != wanted.key(platform):
            old, new = owner.location.display(platform), wanted.display(platform)
            self._notes.append(
                f"--map moves no chat that is here already, so some stay with {old}. "
                "`cursorkit attach` moves single ones. To move all of that folder's: "
                f"{self._profile.layout.command('migrate', old, new)}"
            )

    def _place(self, workspace: Workspace) -> Workspace:
        """Returns the destination's workspace for one of the source's, noting a hidden one."""
        location = workspace.location
        mapped = location and self._paths.location(location)
        if mapped is None and workspace.id in self._catalog.workspaces:
            return self._catalog.workspaces[workspace.id]
        place = mapped or location
        found = place and self._destinations.find(place, is_file=workspace.is_file)
        if found:
            return found
        if mapped and any(mapped == new for _, new in self._rules):
            raise self._destinations.unknown(mapped)
        if place:
            self.unseen[workspace.id] = place
            self._absent_folders[mapped is not None].append(place)
        return Workspace(workspace.id, place, workspace.is_file)

    def relinker(
        self, chat: Conversation, target: Workspace | None, place: Location | None
    ) -> Relinker:
        """Returns the rewriter that maps a chat's links to its folder and storage here."""
        key = chat.workspace_id, chat.location, target.id if target else None, place
        if key not in self._relinkers:
            self._relinkers.clear()  # chats come by workspace
            rules, storage, owners = list(self._rules), {}, {}
            if target and chat.workspace_id:
                if chat.location and target.location:
                    rules.append((chat.location, target.location))
                owners[chat.workspace_id] = target
                places = (
                    f"workspaceStorage/{workspace_id}"
                    for workspace_id in {chat.workspace_id, *self._with_images}
                )
                storage = dict.fromkeys(places, self._storage_of(target))
            storage |= self._plan_places
            for folder in self._project_folders:
                storage[folder] = self._in_dot_directory(
                    self.folder_for(folder, chat, target, place)
                )
            paths = PathMap(
                rules, self._source.platform, target=self._catalog.platform, storage=storage
            )
            self._relinkers[key] = Relinker(paths, owners)
        return self._relinkers[key]

    @cached_property
    def _project_folders(self) -> list[str]:
        """Returns the source's folders of canvases, uploads and the like."""
        folders = self._source_files.folders()
        return [name for name in folders if folder_kind(name) in PROJECT_FOLDERS]

    @cached_property
    def _plan_places(self) -> dict[str, str | Location]:
        """Maps each of the source's plan files to its place here.

        It goes by file, since a project may have a `.cursor/plans` of its own, which moves with it.
        """
        folder, places = self._in_dot_directory(PLANS_FOLDER), {}
        if isinstance(folder, Location):
            for plan in self._source_files.in_folder(PLANS_FOLDER):
                places[f"{PLANS_FOLDER}/{plan.name}"] = folder.join(*plan.name.split("/"))
        return dict(places)

    def _in_dot_directory(self, folder: str) -> str | Location:
        """Spells a folder under `.cursor` as the destination's machine does, if we can tell."""
        folders = self._catalog.folders
        directories = directories_of(self._profile.layout, folder) if folders.is_local else []
        here = folders.location_of(directories[0]) if directories else None
        if here:
            return here
        return self._home.join(*folder.split("/")) if self._home else folder

    def _storage_of(self, workspace: Workspace) -> str | Location:
        """Spells a workspace's storage folder as the destination does, if we can tell."""
        folders, layout = self._catalog.folders, self._profile.layout
        storage = layout.workspace_storage if folders.is_local else None
        here = folders.location_of(storage / workspace.id) if storage else None
        if here:
            return here
        if self._home:
            data = self._home.join(*APPLICATION_DATA[folders.platform].parts, "Cursor")
            return data.join("User", "workspaceStorage", workspace.id)
        return f"workspaceStorage/{workspace.id}"
