"""Reads which folder or workspace file each storage directory and header stands for."""

import json
import re
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format.model import Workspace
from cursorkit.paths.location import Location, Platform, parse_uri, parse_uri_object
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import WORKSPACE_FILE_NAME, Layout
from cursorkit.system.copying import stamp
from cursorkit.system.files import may_exist, read_object
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json, as_dict, as_list, as_text, dig, to_text

_OWN_DIRECTORIES = ("Workspaces", "glassMultiRootWorkspaces")
_PLAIN_ID = re.compile(r"[\w-]+", re.ASCII)


def read_workspace(layout: Layout, directory: Path, warnings: Warnings) -> Workspace:
    database = layout.workspace_database(directory)
    workspace = Workspace(
        directory.name,
        None,
        directory=directory,
        database=database if may_exist(database) else None,
    )
    described = directory / WORKSPACE_FILE_NAME
    if not may_exist(described):
        return workspace  # an empty window
    try:
        members = read_object(described)
    except UnreadableError as error:
        warnings.add_unreadable(described, str(error))
        return workspace
    workspace.is_file = "folder" not in members and bool(
        {"workspace", "configuration"} & {*members}
    )
    named = members.get("folder") or members.get("workspace") or members.get("configuration")
    workspace.location = parse_uri(named) or parse_uri_object(named)
    if workspace.location is None:
        warnings.add(f"{described} names no folder. Correct it, or move it aside.")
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


def description(workspace: Workspace, location: Location) -> bytes:
    """The `workspace.json` that Cursor writes when it makes a storage directory."""
    return json.dumps(
        {"workspace" if workspace.is_file else "folder": location.uri()}, indent=2
    ).encode()


def member_folders(data: bytes) -> list[str]:
    """As a workspace file spells them."""
    folders = as_list(dig(jsontext.parse_with_comments(to_text(data)), "folders"))
    return list(filter(None, (as_text(dig(f, "path")) or as_text(dig(f, "uri")) for f in folders)))


def own_workspace_file(layout: Layout, location: Location) -> Path | None:
    """Cursor keeps an untitled workspace's file in its data directory."""
    segments = location.segments
    for start in (-2, -3):
        if len(segments) > 3 and segments[start] in _OWN_DIRECTORIES and ".." not in segments:
            return layout.data_directory.joinpath(*segments[start:])
    return None


def container_source(location: Location) -> str | None:
    """The host's folder that a dev container was made from. Its address holds that, in hex."""
    try:
        named = bytes.fromhex(location.authority.partition("+")[2].partition("@")[0]).decode()
    except ValueError:
        return None
    return as_text(dig(jsontext.try_parse(named), "hostPath")) if named[:1] == "{" else named


def last_used(workspace: Workspace) -> int:
    """In nanoseconds since 1970; 0 if it is not known."""
    found = stamp(workspace.database) if workspace.database else None
    return found.modified_ns if found else 0
