"""The Agents window's own lists, which would otherwise pull chats back to the old folder."""

import uuid
from collections.abc import Callable, Container, Mapping

from cursorkit.format.indexes.base import RowWriter
from cursorkit.format.links import Relinker, Scope
from cursorkit.format.model import Workspace
from cursorkit.format.tables import ITEMS
from cursorkit.format.workspaces import to_identifier
from cursorkit.paths.platform import Platform
from cursorkit.text.jsontext import Json, as_dict, as_list, as_text, dig, try_parse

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
