"""Multi-root workspaces that stay where they are while one of their folders moves."""

from collections.abc import Iterator
from pathlib import Path

from cursorkit import jsontext
from cursorkit.change.builder import PlanBuilder
from cursorkit.errors import CursorkitError
from cursorkit.history.model import Workspace
from cursorkit.jobs.migrate.relocation import Relocation
from cursorkit.jsontext import BadJsonError, as_list, as_text, dig
from cursorkit.paths.location import Location
from cursorkit.paths.typed import parse_typed
from cursorkit.storage.files import decode_text, encode_like

_OWN_DIRECTORIES = ("Workspaces", "glassMultiRootWorkspaces")


def _cursors_own_file(builder: PlanBuilder, location: Location) -> Path | None:
    """Cursor keeps an untitled workspace's file in its data directory."""
    segments = location.segments
    for start in (-2, -3):
        if len(segments) > 3 and segments[start] in _OWN_DIRECTORIES and ".." not in segments:
            return builder.profile.layout.data_directory.joinpath(*segments[start:])
    return None


def _members(relocation: Relocation, file: Location, text: str) -> Iterator[tuple[str, Location]]:
    for folder in as_list(dig(jsontext.parse_with_comments(text), "folders")):
        if named := as_text(dig(folder, "path")) or as_text(dig(folder, "uri")):
            yield named, parse_typed(named, relocation.catalog.platform, cwd=file.parent, home=None)


def follow_members(builder: PlanBuilder, relocation: Relocation) -> list[Workspace]:
    """Point Cursor's own workspace files at the new folder, and name the user's that need it.

    Returns the workspaces that keep their id and whose chats' links must follow the folder.
    """
    catalog, paths = relocation.catalog, relocation.path_map(vacated_only=True)
    targets = {source.id: target for source, target in relocation.pairs}
    found = []
    for workspace in catalog.workspaces.values():
        location = targets.get(workspace.id, workspace).location
        if not workspace.is_file or location is None or location.is_remote:
            continue
        own = _cursors_own_file(builder, location)
        file = own or (catalog.folders.native(location) if catalog.folders.is_local else None)
        try:
            data = builder.read_file(file) if file else None
            if file is None or data is None:
                continue
            text = decode_text(data)
            members = list(_members(relocation, location, text))
        except (BadJsonError, CursorkitError) as error:
            builder.note(f"The folders of {file} are not known: {error}")
            continue
        is_affected = False
        for named, member in members:
            is_affected |= (
                relocation.new.contains(member, relocation.folding) and not relocation.is_inward
            )
            moved = paths.location(member)
            if (
                moved is None
                or moved == member
                or relocation.new.contains(member, catalog.platform)
            ):
                continue
            is_affected = True
            spelled = moved.uri() if "://" in named else moved.display(catalog.platform)
            if own:
                text = text.replace(jsontext.dumps(named), jsontext.dumps(spelled))
                builder.write_file(own, encode_like(text, data))
            else:
                builder.note(
                    f"{file} is your file, so it is not edited: change its folder '{named}' to "
                    f"'{spelled}'."
                )
        if is_affected and workspace.id not in targets and not relocation.old_remains:
            found.append(workspace)
    return found
