"""Reads which folder or workspace file each storage directory and header stands for."""

import re
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.history.model import Workspace
from cursorkit.jsontext import Json, as_dict, as_text
from cursorkit.paths.location import parse_uri, parse_uri_object
from cursorkit.paths.platform import Platform
from cursorkit.reporting import Warnings
from cursorkit.storage.files import may_exist, read_object
from cursorkit.storage.layout import WORKSPACE_FILE_NAME, Layout

_PLAIN_ID = re.compile(r"[\w-]+", re.ASCII)


def read_workspace(layout: Layout, directory: Path, warnings: Warnings) -> Workspace:
    database = layout.workspace_database(directory)
    workspace = Workspace(
        directory.name,
        None,
        directory=directory,
        database=database if may_exist(database) else None,
    )
    description = directory / WORKSPACE_FILE_NAME
    if not may_exist(description):
        return workspace  # an empty window
    try:
        members = read_object(description)
    except UnreadableError as error:
        warnings.add_unreadable(description, str(error))
        return workspace
    workspace.is_file = "folder" not in members and bool(
        {"workspace", "configuration"} & {*members}
    )
    named = members.get("folder") or members.get("workspace") or members.get("configuration")
    workspace.location = parse_uri(named) or parse_uri_object(named)
    if workspace.location is None:
        warnings.add(f"{description} names no folder. Correct it, or move it aside.")
    return workspace


def from_identifier(identifier: Json) -> Workspace | None:
    """The workspace that a `workspaceIdentifier` names."""
    members = as_dict(identifier)
    workspace_id = as_text(members.get("id"))
    if workspace_id is None:
        return None
    named = members.get("uri") or members.get("configPath")
    location = (
        parse_uri_object(named) or parse_uri(named) or parse_uri(as_dict(named).get("external"))
    )
    return Workspace(workspace_id, location, is_file="configPath" in members)


def to_identifier(workspace: Workspace, platform: Platform) -> dict[str, Json]:
    identifier: dict[str, Json] = {"id": workspace.id}
    if workspace.location:
        name = "configPath" if workspace.is_file else "uri"
        identifier[name] = workspace.location.uri_object(platform)
    return identifier


def is_plain_id(text: str) -> bool:
    """Whether a stored id is safe to use as a file name."""
    return _PLAIN_ID.fullmatch(text) is not None
