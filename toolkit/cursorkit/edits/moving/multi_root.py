"""Multi-root workspaces that stay where they are while one of their folders moves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.edits.moving.lookups import lookups
from cursorkit.edits.moving.relocation import Relocation
from cursorkit.errors import CursorkitError
from cursorkit.format.model import Workspace
from cursorkit.format.workspaces import member_folders, own_workspace_file
from cursorkit.paths.location import Location
from cursorkit.paths.typed import parse_typed
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, to_bytes, to_text


@dataclass(frozen=True)
class _WorkspaceFile:
    workspace: Workspace
    path: Path
    is_cursors_own: bool
    members: dict[str, Location]
    """By the text that names each."""


def _workspace_files(builder: PlanBuilder, relocation: Relocation) -> Iterator[_WorkspaceFile]:
    """Each workspace file that we can read, in the place that it has after the move."""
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
    """Whether a workspace file names the folder, by its old path or already by its new one."""
    return any(
        place.contains(member, relocation.folding)
        for file in _workspace_files(builder, relocation)
        for member in file.members.values()
        for place in (relocation.old, relocation.new)
    )


def follow_members(builder: PlanBuilder, relocation: Relocation) -> list[Workspace]:
    """Point Cursor's own workspace files at the new folder, and name the user's that need it.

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
    spelled = moved.uri() if "://" in named else moved.display(builder.profile.catalog.platform)
    data = builder.read_file(file.path) or b""
    text, quoted = to_text(data), jsontext.dumps(named)
    if file.is_cursors_own and quoted in text and builder.may_write(file.path):
        changed = text.replace(quoted, jsontext.dumps(spelled))
        builder.write_file(file.path, to_bytes(changed))
    else:
        why = "is not edited" if file.is_cursors_own else "is your file, so it is not edited"
        builder.note(f"{file.path} {why}: change its folder '{named}' to '{spelled}'.")
