"""Reads and edits the editor's own lists that refer to a path or a workspace.

These are the recent folders, the open windows, local history and the Agents window's projects.
"""

import uuid
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format.indexes import plans
from cursorkit.format.indexes.base import RowWriter
from cursorkit.format.indexes.headers import number
from cursorkit.format.indexes.json_lists import unite
from cursorkit.format.indexes.pins import PINS
from cursorkit.format.indexes.workspaces import to_identifier
from cursorkit.format.keys import ITEMS
from cursorkit.format.links import Relinker, Scope
from cursorkit.format.model import Workspace
from cursorkit.paths import ids
from cursorkit.paths.location import Location, Platform, parse_stored, parse_uri
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Rows
from cursorkit.system.files import list_directory, read_json
from cursorkit.text.jsontext import Json, as_dict, as_list, as_text, dig, try_parse

HISTORY_ENTRIES = "entries.json"
VIEW_PANE = "workbench.panel.composerChatViewPane"
_PROMPT_LOGS = ("aiService.prompts", "aiService.generations")
_REPOSITORIES = "repositoryTracker.paths"
_BRANCH_RECENCY = "glass.localRepoBranchRecency."

PROJECTS = "glass.localAgentProjects.v1"
"""The key of the Agents window's list of projects."""
MEMBERSHIP = "glass.localAgentProjectMembership.v1"
"""The key of the object that maps each chat's id to its project's id."""


def _relink_entries(relinker: Relinker, entries: list[Json]) -> list[Json]:
    """Rewrites the links in a list's entries, and drops any entry that becomes a duplicate."""
    result: list[Json] = []
    for entry in entries:
        relinked = relinker.value(entry, Scope.LINKS)
        has_changed = relinked is not entry
        if has_changed and (relinked in entries or relinked in result):
            continue
        result.append(relinked)
    return result


def follow_recent_lists(editor: RowWriter, relinker: Relinker) -> None:
    """Updates moved paths in the lists of recent folders, repositories, branches and plans."""

    def relink_recent_paths(value: Json) -> Json:
        entries = as_list(dig(value, "entries"))
        return {**value, "entries": _relink_entries(relinker, entries)} if entries else value

    editor.edit_json(ITEMS, "history.recentlyOpenedPathsList", relink_recent_paths)
    for key in (_REPOSITORIES, plans.REGISTRY):
        editor.edit_json(ITEMS, key, lambda value: relinker.value(value, Scope.LINKS))
    for key in list(editor.keys(ITEMS, _BRANCH_RECENCY)):
        path = relinker.paths.text(key.removeprefix(_BRANCH_RECENCY))
        editor.rename(ITEMS, key, _BRANCH_RECENCY + path)


def tracked_repositories(database: Rows, platform: Platform) -> list[tuple[str, Location]]:
    """Returns each git remote that Cursor has seen, in lower case, with its local folder."""
    repositories = []
    for remote, details in as_dict(_read_item(database, _REPOSITORIES)).items():
        if location := parse_stored(dig(details, "localPath"), platform):
            repositories.append((remote.lower(), location))
    return repositories


def relinked_windows(state: Json, relinker: Relinker, has_unsaved: Callable[[str], bool]) -> Json:
    """Returns the content of `storage.json` with moved paths updated in its lists of windows.

    `has_unsaved` takes the name of a directory under `Backups`, and says if it holds unsaved
    editors.
    """

    def must_keep_old_path(entry: Json) -> bool:
        """Returns True for the backup entry of a moved folder that has unsaved editors.

        Cursor rescues a vanished folder's unsaved editors only while its entry is unchanged.
        """
        folder = parse_uri(dig(entry, "folderUri"))
        name = ids.backup_hash(folder, relinker.paths.platform) if folder else dig(entry, "id")
        has_moved = relinker.value(entry, Scope.LINKS) is not entry
        return has_moved and has_unsaved(name)

    def relink_backups(entries: list[Json]) -> list[Json]:
        """Relinks a list of backup entries. Any that must keep its old path goes last."""
        unchanged = list(filter(must_keep_old_path, entries))
        others = [entry for entry in entries if entry not in unchanged]
        return [*_relink_entries(relinker, others), *unchanged]

    result = dict(as_dict(state))
    for name in result.keys() & {"profileAssociations", "windowsState"}:
        result[name] = relinker.value(result[name], Scope.LINKS)
    if backup_lists := as_dict(result.get("backupWorkspaces")):
        result["backupWorkspaces"] = {
            name: relink_backups(item) if isinstance(item, list) else item
            for name, item in backup_lists.items()
        }
    return result or state


def history_resource(history: Json) -> str | None:
    """Returns the URI of the file that a local history's `entries.json` belongs to."""
    return as_text(dig(history, "resource"))


def with_resource(history: Json, uri: str) -> Json:
    """Returns a copy of a local history's `entries.json` that belongs to the file at `uri`."""
    return {**history, "resource": uri}


def united_history(history: Json, other: Json) -> Json:
    """Merges the saved versions in two local histories of a file, oldest first."""
    entries = unite(as_list(history.get("entries")), as_list(other.get("entries")))
    oldest_first = sorted(entries, key=lambda entry: number(dig(entry, "timestamp")) or 0)
    return {**history, "entries": oldest_first}


def is_united(key: str) -> bool:
    """Returns True for a row that is no index, but whose values a merge of two workspaces joins."""
    return key in (*_PROMPT_LOGS, PINS) or key.startswith(VIEW_PANE)


def saved_versions(user: Path) -> Iterator[tuple[Location, Path, int | float]]:
    """Yields each version in local history: the file, its saved copy, and the time in ms."""
    for directory in list_directory(user / "History", Warnings()):
        with suppress(UnreadableError):
            history = read_json(directory / HISTORY_ENTRIES)
            location = parse_uri(history_resource(history))
            for entry in as_list(dig(history, "entries")):
                name = as_text(dig(entry, "id")) or ""
                if location and name and Path(name).name == name:
                    yield location, directory / name, number(entry.get("timestamp")) or 0


def _read_item(rows: Rows, key: str) -> Json:
    """Returns the parsed value of an `ItemTable` row, or None if it is absent or damaged."""
    row = rows.get(ITEMS, key)
    return try_parse(row and row.value)


def follow_projects(
    editor: RowWriter,
    known_chats: Container[str],
    owners: Mapping[str, Workspace],
    platform: Platform,
    relinker: Relinker | None = None,
) -> None:
    """Updates the Agents window's projects for chats that move to the workspaces in `owners`.

    A project whose workspace and chats all move is pointed at the new workspace. Otherwise each
    chat that moves joins a project of its new workspace, which is created if there is none.
    """
    membership = as_dict(_read_item(editor, MEMBERSHIP))
    chats_by_project: dict[str | None, list[str]] = {}
    for chat_id, project_id in membership.items():
        if chat_id in known_chats:
            chats_by_project.setdefault(as_text(project_id), []).append(chat_id)
    new_project_ids: dict[str, str] = {}

    def update_projects(projects: Json) -> Json:
        """Returns the new list of projects, and fills in `new_project_ids`."""
        result = []
        leaving = []
        for project in as_list(projects):
            chat_ids = chats_by_project.get(as_text(dig(project, "id")), [])
            workspace_id = as_text(dig(project, "workspace", "id"))
            all_chats_move = all(chat_id in owners for chat_id in chat_ids)
            if relinker and workspace_id in relinker.workspaces and all_chats_move:
                result.append(relinker.value(project, Scope.LINKS))
                continue
            result.append(project)
            for chat_id in chat_ids:
                if chat_id in owners and owners[chat_id].id != workspace_id:
                    leaving.append((chat_id, project))
        for chat_id, old_project in leaving:
            new_project = _project_of(owners[chat_id], result)
            if new_project is None:
                new_project = _copy_project(old_project, owners[chat_id], platform)
                result.append(new_project)
            new_project_ids[chat_id] = new_project["id"]
        return result if isinstance(projects, list) else projects

    was_edited = editor.edit_json(ITEMS, PROJECTS, update_projects)
    if was_edited and new_project_ids:
        editor.edit_json(ITEMS, MEMBERSHIP, lambda value: {**value, **new_project_ids})


def _project_of(workspace: Workspace, projects: list[Json]) -> Json:
    """Returns the first project that belongs to a workspace and has an id, or None."""
    for project in projects:
        if dig(project, "workspace", "id") == workspace.id and project.get("id"):
            return project
    return None


def _copy_project(project: Json, workspace: Workspace, platform: Platform) -> dict[str, Json]:
    """Returns a copy of a project for another workspace, with an id derived from both."""
    return {
        **project,
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{project['id']}/{workspace.id}")),
        "name": workspace.location.name if workspace.location else project.get("name"),
        "workspace": to_identifier(workspace, platform),
    }


def hidden_workspaces(editor: Rows) -> set[str | None]:
    """Returns the ids of the workspaces that the user removed from the Agents window.

    That window hides the chats of these workspaces.
    """
    removed = as_list(_read_item(editor, "cursor/glass.removedProjects"))
    hidden = {as_text(dig(entry, "workspaceIdentifier", "id")) for entry in removed}
    hidden |= {(as_text(dig(entry, "id")) or "").removeprefix("workspace:") for entry in removed}
    return hidden


def follow_workspace_lists(editor: RowWriter, relinker: Relinker) -> None:
    """Points the Agents window's workspace lists and sidebar settings at moved workspaces."""

    def relink_list(entries: Json, id_of: Callable[[Json], Json]) -> Json:
        """Relinks a list's entries, but drops one whose new workspace already has an entry."""
        listed_ids = {as_text(id_of(entry)) for entry in as_list(entries)}
        result = []
        for entry in as_list(entries):
            target = relinker.workspaces.get(as_text(id_of(entry)) or "")
            if target is None:
                result.append(entry)
            elif target.id not in listed_ids:
                listed_ids.add(target.id)
                result.append(relinker.value(entry, Scope.LINKS))
        return result if isinstance(entries, list) else entries

    def relink_metadata(value: Json) -> Json:
        """Relinks the entries in the value of `workspaceMetadata.entries`."""
        entries = relink_list(dig(value, "entries"), lambda entry: dig(entry, "workspaceId"))
        return {**value, "entries": entries} if entries is not None else value

    def project_workspace_id(entry: Json) -> Json:
        """Returns the workspace id in an entry of `additionalProjects`."""
        bare_id = (as_text(dig(entry, "id")) or "").removeprefix("workspace:")
        return dig(entry, "workspaceIdentifier", "id") or bare_id

    editor.edit_json(ITEMS, "workspaceMetadata.entries", relink_metadata)
    editor.edit_json(
        ITEMS,
        "cursor/glass.additionalProjects",
        lambda value: relink_list(value, project_workspace_id),
    )
    editor.edit_json(
        ITEMS, "cursor/glassSidebarSettings", lambda value: relinker.value(value, Scope.LINKS)
    )
