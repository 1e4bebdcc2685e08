"""`migrate OLD NEW`, from typed paths to a plan."""

import os

from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.plan.builder import PlanBuilder, require_writable
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.edits.arguments import absolute_argument
from cursorkit.edits.attaching import attach_chats, obstacle_to_attaching
from cursorkit.edits.destination import WORKSPACE_FILE_SUFFIX, Destinations, normal_forms
from cursorkit.edits.moving.dot_directory import loose_transcripts, moving_cli_chats
from cursorkit.edits.moving.planner import (
    already_migrated,
    earlier_run,
    plan_relocations,
    unwritten_under,
)
from cursorkit.edits.moving.relocation import (
    Relocation,
    is_member,
    pair_workspaces,
    require_renamable,
)
from cursorkit.edits.workspaces import require_readable
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.model import State, Workspace
from cursorkit.paths.location import Location
from cursorkit.paths.typed import is_relative
from cursorkit.sources.layout import WORKSPACE_FILE_NAME


def plan_migration(
    profile: Profile,
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    *,
    move_folder: bool = False,
) -> Plan:
    """Work out how to make the chats of `old` follow it to `new`. Nothing is written.

    Each is a path, a remote place or host, or a workspace id. After an interrupted run of the
    same migration, the plan is the one that finishes it.
    """
    require_writable(profile.layout)
    arguments = [*map(absolute_argument, (old, new)), *(["--move-folder"] if move_folder else [])]
    if resumption := plan_resumption(profile, "migrate", arguments):
        return resumption
    catalog = profile.catalog
    builder = PlanBuilder(profile, Intent("migrate", arguments))
    require_readable(builder, profile.layout.global_database)
    destinations = Destinations(catalog, profile.warnings)
    given, wanted = destinations.by_id(os.fspath(old)), destinations.by_id(os.fspath(new))
    typed = (wanted and catalog.display(wanted.location)) or os.fspath(new)
    source = given.location if given else _stored_spelling(catalog, os.fspath(old))
    if given and (
        source is None
        or given.is_file != typed.endswith(WORKSPACE_FILE_SUFFIX)
        or (wanted and not wanted.location)
    ):
        return _hand_over(builder, given, destinations.require(os.fspath(new)))
    assert source is not None
    target = _disk_spelling(catalog, destinations, source, typed, move_folder)
    target = _as_mv_takes_it(builder, source, target, move_folder)
    earlier = earlier_run(profile, source, target)
    is_moved = source == target or (earlier is not None and not destinations.is_here(source))
    relocation = Relocation(catalog, source, target, move_folder and not is_moved)
    if earlier is None:
        _require_endpoints(builder, relocation, destinations)
    if relocation.move_folder:
        require_renamable(relocation)
    if source != target or catalog.folders.is_local:
        pair_workspaces(relocation, destinations, earlier, {given.id} if given else None)
    if earlier and not relocation.pairs and not _folder_must_move(relocation):
        builder.intent.summary.append(already_migrated(earlier))
        builder.intent.notes += relocation.notes
        return builder.finish()
    if relocation.pairs or (source != target and _is_used_otherwise(builder, relocation)):
        plan_relocations(builder, [relocation])
    plan = builder.finish()
    if plan.is_empty:
        raise _nothing_to_move(relocation)
    return plan


def _hand_over(builder: PlanBuilder, source: Workspace, target: Workspace) -> Plan:
    """From an empty window, or between a folder and a workspace file: no file has moved."""
    owned = builder.profile.catalog.by_workspace[source.id]
    chats = [c for c in owned if c.state is State.ACTIVE and not c.parent_id]
    for chat in filter(obstacle_to_attaching, chats):
        builder.note(f"Chat {chat.id} stays: {obstacle_to_attaching(chat)}")
    if not chats:
        raise CursorkitError(f"Workspace {source.id} has no chat. See `cursorkit inventory --all`.")
    attach_chats(builder, chats, target)
    return builder.finish()


def _as_mv_takes_it(
    builder: PlanBuilder, old: Location, new: Location, move_folder: bool
) -> Location:
    """NEW may be the directory that the folder goes into, or has gone into."""
    catalog, inside = builder.profile.catalog, new.join(old.name)
    folders, platform = catalog.folders, catalog.platform
    if not folders.is_local or new.is_remote or old.is_remote or not folders.native(new).is_dir():
        return new
    if old.contains(new, platform) or inside.key(platform) == old.key(platform):
        return new
    if move_folder and os.path.lexists(folders.native(old)):
        return inside

    def is_the_folder(place: Location) -> bool:
        salt = folders.salt(place)
        old_ids = folders.ids_with_salt(old, salt) if salt else ()
        return any(each in catalog.workspaces for each in old_ids) or bool(
            earlier_run(builder.profile, old, place)
        )

    if is_the_folder(new) or not os.path.exists(folders.native(inside)):
        return new
    if is_the_folder(inside):
        return inside
    builder.note(f"If the project is now {catalog.display(inside)}, give that path instead.")
    return new


def _disk_spelling(
    catalog: Catalog, destinations: Destinations, source: Location, new: str, move_folder: bool
) -> Location:
    """NEW as the disk spells it, except where its spelling is the very change."""
    typed = catalog.folders.parse(new)
    if is_relative(new) and not catalog.workspaces_under(typed):
        typed = catalog.folders.through_links_of(source, typed)
    if move_folder:
        return destinations.spelled(typed.parent).join(typed.name)
    is_respelling = source.key(catalog.platform) == typed.key(catalog.platform)
    return typed if is_respelling else destinations.spelled(typed)


def _require_endpoints(
    builder: PlanBuilder, relocation: Relocation, destinations: Destinations
) -> None:
    """OLD must be known to Cursor, and NEW must be there if we can tell."""
    old, new = relocation.old, relocation.new
    if old != new and not (relocation.covered() or _is_used_otherwise(builder, relocation)):
        left = unwritten_under(builder, relocation)
        raise (
            CursorkitError(f"Nothing can be moved. {left}")
            if left
            else _nothing_to_move(relocation)
        )
    is_checkable = relocation.catalog.folders.is_local and not new.is_remote
    if is_checkable and not relocation.move_folder and not destinations.is_here(new):
        error = destinations.unknown(new) if old != new else _nothing_to_move(relocation)
        if relocation.old_remains:
            error.add_note("To have cursorkit move the folder too, add --move-folder.")
        raise error


def _is_used_otherwise(builder: PlanBuilder, relocation: Relocation) -> bool:
    """A folder that was never opened by itself may still have chats that work on it."""
    has_files = moving_cli_chats(builder, relocation) or loose_transcripts(builder, relocation)
    return bool(has_files) or is_member(builder, relocation)


def _folder_must_move(relocation: Relocation) -> bool:
    return relocation.move_folder and not relocation.is_respelling


def _nothing_to_move(relocation: Relocation) -> CursorkitError:
    catalog, old = relocation.catalog, relocation.old
    if old == relocation.new or (relocation.is_respelling and relocation.covered()):
        return UsageError(
            f"OLD and NEW are the same place, {catalog.display(old)}. Give the path that the "
            "folder had, and then the one that it has now."
        )
    error = catalog.no_such_workspace(old)
    for workspace in catalog.workspaces.values():
        file = workspace.directory / WORKSPACE_FILE_NAME if workspace.directory else None
        if file and workspace.location is None and os.path.exists(file):
            error.add_note(f"{file} is malformed, and may be the one. Correct it, and try again.")
    return error


def _stored_spelling(catalog: Catalog, typed: str) -> Location:
    location = catalog.folders.parse(typed)
    return next(filter(catalog.workspaces_under, normal_forms(location)), location)
