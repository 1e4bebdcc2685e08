"""`migrate OLD NEW`, from typed paths to a plan."""

import os

from cursorkit.change.apply import plan_resumption
from cursorkit.change.builder import PlanBuilder, require_writable
from cursorkit.change.plan import Intent, Plan
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.edits.arguments import absolute_argument, is_relative
from cursorkit.edits.destination import Destinations, normal_forms
from cursorkit.edits.moving.dot_directory import moving_cli_chats
from cursorkit.edits.moving.earlier import already_migrated, earlier_run
from cursorkit.edits.moving.multi_root import is_member
from cursorkit.edits.moving.planner import plan_relocation
from cursorkit.edits.moving.relocation import Relocation, pair_workspaces, require_renamable
from cursorkit.edits.workspaces import require_readable
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.paths.location import Location
from cursorkit.sources.layout import WORKSPACE_FILE_NAME


def plan_migration(
    profile: Profile,
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    *,
    move_folder: bool = False,
) -> Plan:
    """Work out how to make the chats of `old` follow it to `new`. Nothing is written.

    After an interrupted run of the same migration, the plan is the one that finishes it.
    """
    require_writable(profile.layout)
    arguments = [*map(absolute_argument, (old, new)), *(["--move-folder"] if move_folder else [])]
    if resumption := plan_resumption(profile, "migrate", arguments):
        return resumption
    catalog = profile.catalog
    builder = PlanBuilder(profile, Intent("migrate", arguments))
    require_readable(builder, profile.layout.global_database)
    destinations = Destinations(catalog, profile.warnings)
    source = _stored_spelling(catalog, os.fspath(old))
    target = _disk_spelling(catalog, destinations, source, os.fspath(new), move_folder)
    earlier = earlier_run(profile, source, target)
    is_moved = source == target or (earlier is not None and not destinations.is_here(source))
    relocation = Relocation(catalog, source, target, move_folder and not is_moved)
    if earlier is None:
        _require_endpoints(builder, relocation, destinations)
    if relocation.move_folder:
        require_renamable(relocation)
    if source != target or catalog.folders.is_local:
        pair_workspaces(relocation, destinations, earlier)
    if earlier and not relocation.pairs and not _folder_must_move(relocation):
        builder.intent.summary.append(already_migrated(earlier))
        builder.intent.notes += relocation.notes
        return builder.finish()
    if relocation.pairs or (source != target and _is_used_otherwise(builder, relocation)):
        plan_relocation(builder, relocation)
    plan = builder.finish()
    if plan.is_empty:
        raise _nothing_to_move(relocation)
    return plan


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
        raise _nothing_to_move(relocation)
    is_checkable = relocation.catalog.folders.is_local and not new.is_remote
    if is_checkable and not relocation.move_folder and not destinations.is_here(new):
        raise destinations.unknown(new) if old != new else _nothing_to_move(relocation)


def _is_used_otherwise(builder: PlanBuilder, relocation: Relocation) -> bool:
    """A folder that was never opened by itself may still have chats that work on it."""
    return bool(moving_cli_chats(relocation)) or is_member(builder, relocation)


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
