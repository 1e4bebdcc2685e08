"""Finds the workspace that Cursor will open for a path."""

import os
import unicodedata
from collections import defaultdict
from dataclasses import replace

from cursorkit.chats.catalog import Catalog
from cursorkit.edits.arguments import is_workspace_id
from cursorkit.errors import CursorkitError
from cursorkit.format.indexes.workspaces import last_used
from cursorkit.format.model import Workspace
from cursorkit.paths import ids
from cursorkit.paths.location import Location, LocationKey
from cursorkit.reporting import Warnings

WORKSPACE_FILE_SUFFIX = ".code-workspace"


def normal_forms(location: Location) -> list[Location]:
    """Returns a path as typed, and with its accents composed and decomposed."""
    paths = [
        location.path,
        *(unicodedata.normalize(form, location.path) for form in ("NFC", "NFD")),
    ]
    return [replace(location, path=path) for path in dict.fromkeys(paths)]


class Destinations:
    """Gives the workspace for a path, or says why its id is unknown."""

    def __init__(self, catalog: Catalog, warnings: Warnings) -> None:
        self._catalog = catalog
        self._folders = catalog.folders
        self._warnings = warnings
        self._by_key: dict[LocationKey, list[Workspace]] = defaultdict(list)
        for workspace in catalog.workspaces.values():
            if workspace.location:
                self._by_key[workspace.location.key(catalog.platform)].append(workspace)

    def is_here(self, location: Location) -> bool:
        """Returns True if a path exists on this machine, and the data is of this kind of system."""
        is_usable = self._folders.is_same_system and not location.is_remote
        return is_usable and os.path.exists(self._folders.native(location))

    def spelled(self, typed: Location) -> Location:
        """Returns a typed path in the spelling that the disk has, where we can see that."""
        found = next(filter(self.is_here, normal_forms(typed)), None)
        return self._folders.as_on_disk(found) if found else typed

    def find(
        self,
        location: Location,
        *,
        is_file: bool,
        exactly: bool = False,
        salt_from: Location | None = None,
    ) -> Workspace | None:
        """Returns the workspace that Cursor opens for a path, or None if its id can't be known.

        `exactly` takes no other spelling of the path. `salt_from` is where the folder is now,
        if it is about to be renamed.
        """
        platform = self._catalog.platform
        named = [
            workspace
            for workspace in self._by_key.get(location.key(platform), ())
            if workspace.is_file == is_file and (not exactly or workspace.location == location)
        ]
        named.sort(key=lambda workspace: (workspace.location != location, -last_used(workspace)))
        if location.is_remote and named:
            return named[0]
        here = salt_from or location
        if location.is_remote or is_file:
            is_checkable = self._folders.is_local and not location.is_remote
            if is_checkable and not os.path.isfile(self._folders.native(here)):
                return None
            make_id = ids.workspace_file_id if is_file else ids.folder_id
            return self._workspace(make_id(location, platform), location, is_file)
        is_folder = self.is_here(here) and self._folders.native(here).is_dir()
        salt = self._folders.salt(here) if is_folder else None
        if salt is not None:
            for workspace in named:
                possible_ids = self._folders.ids_with_salt(workspace.location or location, salt)
                if workspace.id in possible_ids:
                    return workspace
        if named and not self._folders.is_local:
            return self._most_recent(
                [workspace for workspace in named if workspace.directory] or named
            )
        if salt is None:
            return None
        return self._workspace(ids.folder_id(location, platform, salt), location, False)

    def by_id(self, text: str) -> Workspace | None:
        """Returns the workspace with this id, or None for a text that is no id.

        An unknown id raises.
        """
        if is_workspace_id(text.lower()):
            text = text.lower()
        if is_workspace_id(text) and text not in self._catalog.workspaces:
            raise CursorkitError(
                f"No workspace has the id {text}. See `cursorkit inventory --all`."
            )
        return self._catalog.workspaces[text] if is_workspace_id(text) else None

    def place_of(self, typed: str) -> Location:
        """Parses a typed path. A bare name that is no folder here may be a project's."""
        location = self._folders.parse(typed)
        if self.is_here(location) or self._catalog.workspaces_under(location):
            return location
        return self._catalog.project_named(typed) or location

    def require(self, typed: str) -> Workspace:
        """Returns the workspace of a typed path or id, or raises an error that says why not."""
        if known := self.by_id(typed):
            return known
        location = self.spelled(self.place_of(typed))
        if workspace := self.find(location, is_file=location.name.endswith(WORKSPACE_FILE_SUFFIX)):
            return workspace
        raise self.unknown(location)

    def unknown(self, location: Location) -> CursorkitError:
        """Builds the error that explains why `find` gave no workspace for a path."""
        name = self._catalog.display(location)
        if self.is_here(location) and not self._folders.native(location).is_dir():
            return CursorkitError(f"{name} is a file. Give the project's folder.")
        if self.is_here(location):
            return CursorkitError(
                f"{name} is a folder, and the chats belong to a workspace file. Give that file's "
                "new path, or move single chats with `cursorkit attach`."
            )
        if self._folders.is_local:
            return CursorkitError(
                f"{name} does not exist. Put the folder there first, or check the spelling."
            )
        return CursorkitError(
            f"This data is from another machine, and Cursor has not opened {name} there, so its "
            "workspace id can't be known. Open that folder once in Cursor, and run "
            "the command again."
        )

    def _workspace(self, workspace_id: str, location: Location, is_file: bool) -> Workspace:
        """Returns the catalog's workspace of this id, or a new one, at the given location."""
        known = self._catalog.workspaces.get(workspace_id)
        return replace(known or Workspace(workspace_id, None), location=location, is_file=is_file)

    def _most_recent(self, named: list[Workspace]) -> Workspace:
        """Returns the first of several workspaces for one path, and warns that there are others."""
        if len(named) > 1:
            self._warnings.add(
                f"{len(named)} workspaces name {self._catalog.display(named[0].location)}. The "
                f"one used last, {named[0].id}, is taken."
            )
        return named[0]
