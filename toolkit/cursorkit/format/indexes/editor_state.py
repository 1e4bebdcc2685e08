"""Edits the lists that the editor ties to a path: recent folders, windows and local history."""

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


def _relink_entries(relinker: Relinker, entries: list[Json]) -> list[Json]:
    """An entry that would become the twin of another is dropped."""
    result: list[Json] = []
    for entry in entries:
        relinked = relinker.value(entry, Scope.LINKS)
        if relinked is entry or (relinked not in entries and relinked not in result):
            result.append(relinked)
    return result


def follow_recent_lists(editor: RowWriter, relinker: Relinker) -> None:
    def recents(value: Json) -> Json:
        entries = as_list(dig(value, "entries"))
        return {**value, "entries": _relink_entries(relinker, entries)} if entries else value

    editor.edit_json(ITEMS, "history.recentlyOpenedPathsList", recents)
    for key in (_REPOSITORIES, plans.REGISTRY):
        editor.edit_json(ITEMS, key, lambda value: relinker.value(value, Scope.LINKS))
    for key in list(editor.keys(ITEMS, _BRANCH_RECENCY)):
        path = relinker.paths.text(key.removeprefix(_BRANCH_RECENCY))
        editor.rename(ITEMS, key, _BRANCH_RECENCY + path)


def tracked_repositories(database: Rows, platform: Platform) -> list[tuple[str, Location]]:
    """Each git remote that Cursor has seen, with the folder that it saw it in."""
    row = database.get(ITEMS, _REPOSITORIES)
    tracked = as_dict(try_parse(row and row.value)).items()
    places = ((name, parse_stored(dig(about, "localPath"), platform)) for name, about in tracked)
    return [(name.lower(), place) for name, place in places if place]


def relinked_windows(state: Json, relinker: Relinker, has_unsaved: Callable[[str], bool]) -> Json:
    """`storage.json`. `has_unsaved` is asked about a directory's name under `Backups`."""

    def stays(entry: Json) -> bool:
        """Cursor rescues a vanished folder's unsaved editors only while it is listed as it was."""
        folder = parse_uri(dig(entry, "folderUri"))
        name = ids.backup_hash(folder, relinker.paths.platform) if folder else dig(entry, "id")
        return relinker.value(entry, Scope.LINKS) is not entry and has_unsaved(name)

    def backups(entries: list[Json]) -> list[Json]:
        staying = list(filter(stays, entries))
        return [*_relink_entries(relinker, [e for e in entries if e not in staying]), *staying]

    result = dict(as_dict(state))
    for name in result.keys() & {"profileAssociations", "windowsState"}:
        result[name] = relinker.value(result[name], Scope.LINKS)
    if lists := as_dict(result.get("backupWorkspaces")):
        result["backupWorkspaces"] = {
            name: backups(item) if isinstance(item, list) else item for name, item in lists.items()
        }
    return result or state


def history_resource(history: Json) -> str | None:
    return as_text(dig(history, "resource"))


def with_resource(history: Json, uri: str) -> Json:
    return {**history, "resource": uri}


def united_history(history: Json, other: Json) -> Json:
    united = unite(as_list(history.get("entries")), as_list(other.get("entries")))
    return {**history, "entries": sorted(united, key=lambda e: number(dig(e, "timestamp")) or 0)}


def is_united(key: str) -> bool:
    """Whether a merge of two workspaces joins this row of both, though it is no index."""
    return key in (*_PROMPT_LOGS, PINS) or key.startswith(VIEW_PANE)


def saved_versions(user: Path) -> Iterator[tuple[Location, Path, int | float]]:
    """From local history: a file, a copy of it as it was saved, and when, in milliseconds."""
    for directory in list_directory(user / "History", Warnings()):
        with suppress(UnreadableError):
            history = read_json(directory / HISTORY_ENTRIES)
            place = parse_uri(history_resource(history))
            for entry in as_list(dig(history, "entries")):
                name = as_text(dig(entry, "id")) or ""
                if place and name and Path(name).name == name:
                    yield place, directory / name, number(entry.get("timestamp")) or 0


PROJECTS = "glass.localAgentProjects.v1"
MEMBERSHIP = "glass.localAgentProjectMembership.v1"


def _stored(editor: RowWriter, key: str) -> Json:
    row = editor.get(ITEMS, key)
    return try_parse(row and row.value)


def follow_projects(
    editor: RowWriter,
    known_chats: Container[str],
    owners: Mapping[str, Workspace],
    platform: Platform,
    relinker: Relinker | None = None,
) -> None:
    """Re-point a project if all of its chats move; otherwise give those that do a new one."""
    membership = as_dict(_stored(editor, MEMBERSHIP))
    members: dict[str | None, list[str]] = {}
    for chat_id, project_id in membership.items():
        if chat_id in known_chats:
            members.setdefault(as_text(project_id), []).append(chat_id)
    reassigned: dict[str, str] = {}

    def edit(projects: Json) -> Json:
        result, strays = [], []
        for project in as_list(projects):
            chats = members.get(as_text(dig(project, "id")), [])
            workspace_id = as_text(dig(project, "workspace", "id"))
            if relinker and workspace_id in relinker.workspaces and all(c in owners for c in chats):
                project = relinker.value(project, Scope.LINKS)
            else:
                strays += [
                    (c, project) for c in chats if c in owners and owners[c].id != workspace_id
                ]
            result.append(project)
        for chat_id, former in strays:
            owner = owners[chat_id]
            home = next(
                (p for p in result if dig(p, "workspace", "id") == owner.id and p.get("id")), None
            )
            if home is None:
                home = {
                    **former,
                    "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{former['id']}/{owner.id}")),
                    "name": owner.location.name if owner.location else former.get("name"),
                    "workspace": to_identifier(owner, platform),
                }
                result.append(home)
            reassigned[chat_id] = home["id"]
        return result if isinstance(projects, list) else projects

    if editor.edit_json(ITEMS, PROJECTS, edit) and reassigned:
        editor.edit_json(ITEMS, MEMBERSHIP, lambda value: {**value, **reassigned})


def hidden_workspaces(editor: RowWriter) -> set[str | None]:
    """Those that the user removed from the window, which hides their chats there."""
    removed = as_list(_stored(editor, "cursor/glass.removedProjects"))
    hidden = {as_text(dig(entry, "workspaceIdentifier", "id")) for entry in removed}
    hidden |= {(as_text(dig(entry, "id")) or "").removeprefix("workspace:") for entry in removed}
    return hidden


def follow_workspace_lists(editor: RowWriter, relinker: Relinker) -> None:
    def relinked(entries: Json, id_of: Callable[[Json], Json]) -> Json:
        """Where the new workspace has an entry already, that one stands."""
        present = {as_text(id_of(entry)) for entry in as_list(entries)}
        result = []
        for entry in as_list(entries):
            target = relinker.workspaces.get(as_text(id_of(entry)) or "")
            if target is None:
                result.append(entry)
            elif target.id not in present:
                present.add(target.id)
                result.append(relinker.value(entry, Scope.LINKS))
        return result if isinstance(entries, list) else entries

    def metadata(value: Json) -> Json:
        entries = relinked(dig(value, "entries"), lambda entry: dig(entry, "workspaceId"))
        return {**value, "entries": entries} if entries is not None else value

    def added_id(entry: Json) -> Json:
        named = (as_text(dig(entry, "id")) or "").removeprefix("workspace:")
        return dig(entry, "workspaceIdentifier", "id") or named

    editor.edit_json(ITEMS, "workspaceMetadata.entries", metadata)
    editor.edit_json(ITEMS, "cursor/glass.additionalProjects", lambda v: relinked(v, added_id))
    editor.edit_json(ITEMS, "cursor/glassSidebarSettings", lambda v: relinker.value(v, Scope.LINKS))
