"""Reads and writes the descriptions that say which folder or workspace file a workspace is.

They are the `workspace.json` in a storage directory, and the `workspaceIdentifier` in a header.
"""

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
from cursorkit.text.jsontext import Json, as_dict, as_list, as_text, dig

_UNTITLED_WORKSPACE_DIRECTORIES = ("Workspaces", "glassMultiRootWorkspaces")
_PLAIN_ID = re.compile(r"[\w-]+", re.ASCII)


def read_workspace(layout: Layout, directory: Path, warnings: Warnings) -> Workspace:
    """Reads a directory of `workspaceStorage` as a `Workspace`. Warns of a bad `workspace.json`."""
    database = layout.workspace_database(directory)
    workspace = Workspace(
        directory.name,
        None,
        directory=directory,
        database=database if may_exist(database) else None,
    )
    description_file = directory / WORKSPACE_FILE_NAME
    if not may_exist(description_file):
        return workspace  # an empty window
    try:
        members = read_object(description_file)
    except UnreadableError as error:
        warnings.add_unreadable(description_file, str(error))
        return workspace
    names_a_file = "workspace" in members or "configuration" in members
    workspace.is_file = names_a_file and "folder" not in members
    stored_uri = members.get("folder") or members.get("workspace") or members.get("configuration")
    workspace.location = parse_uri(stored_uri) or parse_uri_object(stored_uri)
    if workspace.location is None:
        warnings.add(f"{description_file} names no folder. Correct it, or move it aside.")
    return workspace


def from_identifier(identifier: Json) -> Workspace | None:
    """Returns the workspace that a `workspaceIdentifier` object names, or None if it has no id."""
    members = as_dict(identifier)
    workspace_id = as_text(members.get("id"))
    if workspace_id is None:
        return None
    stored_uri = members.get("uri") or members.get("configPath")
    location = (
        parse_uri_object(stored_uri)
        or parse_uri(stored_uri)
        or parse_uri(as_dict(stored_uri).get("external"))
    )
    return Workspace(workspace_id, location, is_file="configPath" in members)


def to_identifier(workspace: Workspace, platform: Platform) -> dict[str, Json]:
    """Builds the `workspaceIdentifier` object that Cursor stores for a workspace."""
    identifier: dict[str, Json] = {"id": workspace.id}
    if workspace.location:
        name = "configPath" if workspace.is_file else "uri"
        identifier[name] = workspace.location.uri_object(platform)
    return identifier


def is_plain_id(text: str) -> bool:
    """Returns True if a stored id is safe to use as a file name."""
    return _PLAIN_ID.fullmatch(text) is not None


def description(workspace: Workspace, location: Location) -> bytes:
    """Builds the `workspace.json` that Cursor writes when it makes a storage directory."""
    member = "workspace" if workspace.is_file else "folder"
    return json.dumps({member: location.uri()}, indent=2).encode()


def member_folders(data: bytes) -> list[str]:
    """Returns the path or URI of each folder in a `.code-workspace` file, as written there."""
    content = jsontext.parse_with_comments(jsontext.decode_file(data))
    folders = []
    for folder in as_list(dig(content, "folders")):
        path_or_uri = as_text(dig(folder, "path")) or as_text(dig(folder, "uri"))
        if path_or_uri:
            folders.append(path_or_uri)
    return folders


def own_workspace_file(layout: Layout, location: Location) -> Path | None:
    """Returns the path of an untitled workspace's file, which Cursor keeps in its data directory.

    Returns None if `location` is not such a file.
    """
    segments = location.segments
    if len(segments) <= 3 or ".." in segments:
        return None
    for start in (-2, -3):
        if segments[start] in _UNTITLED_WORKSPACE_DIRECTORIES:
            return layout.data_directory.joinpath(*segments[start:])
    return None


def container_source(location: Location) -> str | None:
    """Returns the host folder that a dev container was made from, which its URI holds in hex."""
    encoded = location.authority.partition("+")[2].partition("@")[0]
    try:
        decoded = bytes.fromhex(encoded).decode()
    except ValueError:
        return None
    if decoded.startswith("{"):
        return as_text(dig(jsontext.try_parse(decoded), "hostPath"))
    return decoded


def last_used(workspace: Workspace) -> int:
    """Returns when a workspace's database last changed, in nanoseconds since 1970; 0 if unknown."""
    file_stamp = stamp(workspace.database) if workspace.database else None
    return file_stamp.modified_ns if file_stamp else 0
