"""Plans `migrate OLD NEW`, from the paths as the user typed them."""

import os

from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.journal import list_journals, unfinished_journal
from cursorkit.change.plan.builder import PlanBuilder, require_writable
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.edits.arguments import absolute_argument, is_workspace_id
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
    """Plans making the chats of `old` follow the project to `new`. Nothing is written.

    Each of `old` and `new` is a path, a remote location or host, or a workspace id. After an
    interrupted run of the same migration, the plan is the one that finishes that run.
    """
    require_writable(profile.layout)
    profile.expect_full_scan()
    if not move_folder:
        old = _with_project_name_resolved(profile, os.fspath(old))
    arguments = [absolute_argument(old), absolute_argument(new)]
    if move_folder:
        arguments.append("--move-folder")
    if resumption := plan_resumption(profile, "migrate", arguments):
        return resumption
    catalog = profile.catalog
    builder = PlanBuilder(profile, Intent("migrate", arguments))
    require_readable(builder, profile.layout.global_database)
    destinations = Destinations(catalog, profile.warnings)
    # Each of these is None unless that argument is a workspace id.
    old_workspace = destinations.by_id(os.fspath(old))
    new_workspace = destinations.by_id(os.fspath(new))
    stored_path = catalog.display(new_workspace.location) if new_workspace else None
    new_path = stored_path or os.fspath(new)
    source = old_workspace.location if old_workspace else _stored_spelling(catalog, os.fspath(old))
    if old_workspace and (
        source is None
        or old_workspace.is_file != new_path.endswith(WORKSPACE_FILE_SUFFIX)
        or (new_workspace and not new_workspace.location)
        or (new_workspace and _are_one_remote_folder(catalog, old_workspace, new_workspace))
    ):
        return _plan_handover(builder, old_workspace, destinations.require(os.fspath(new)))
    assert source is not None
    target = _disk_spelling(catalog, destinations, source, new_path, move_folder)
    target = _resolve_like_mv(builder, source, target, move_folder)
    earlier_journal = earlier_run(profile, source, target)
    is_already_moved = source == target or (
        earlier_journal is not None and not destinations.is_here(source)
    )
    relocation = Relocation(catalog, source, target, move_folder and not is_already_moved)
    if earlier_journal is None:
        _require_endpoints(builder, relocation, destinations)
    if relocation.move_folder:
        require_renamable(relocation)
    if source != target or catalog.folders.is_local:
        named_ids = {old_workspace.id} if old_workspace else None
        pair_workspaces(relocation, destinations, earlier_journal, named_ids)
    if earlier_journal and not relocation.pairs and not _folder_must_move(relocation):
        builder.intent.summary.append(already_migrated(earlier_journal))
        builder.intent.notes += relocation.notes
        return builder.finish()
    if relocation.pairs or (source != target and _is_used_without_workspace(builder, relocation)):
        plan_relocations(builder, [relocation])
    plan = builder.finish()
    if plan.is_empty:
        raise _nothing_to_move_error(relocation)
    return plan


def _with_project_name_resolved(profile: Profile, old: str) -> str:
    """Returns the path of the lost project that a bare name means, or else `old` as it is.

    A name that is also a path which Cursor knows, or which was migrated before, stays that path.
    """
    if (
        os.path.basename(old) != old
        or is_workspace_id(old.lower())
        or unfinished_journal(profile.layout)
    ):
        return old
    catalog = profile.catalog
    place = catalog.folders.parse(old)
    journals = (journal for journal in list_journals(profile.layout) if journal.is_readable)
    migrated = {old_uri for journal in journals for old_uri, _ in journal.intent.path_pairs}
    if catalog.workspaces_under(place) or place.uri() in migrated:
        return old
    if any(chat.location == place for chat in catalog.by_workspace[None]):
        return old
    if lost := catalog.project_named(old, only_stranded=True):
        return catalog.display(lost) or old
    if present := catalog.project_named(old):
        raise CursorkitError(
            f"'{old}' is {catalog.display(present)}, and that folder is still there. To take its "
            "chats away from it, give that path."
        )
    return old


def _are_one_remote_folder(catalog: Catalog, old: Workspace, new: Workspace) -> bool:
    """Returns True for two workspaces of one remote folder, whose host is written in two ways."""
    if old.id == new.id or not (old.location and new.location and old.location.is_remote):
        return False
    return old.location.key(catalog.platform) == new.location.key(catalog.platform)


def _plan_handover(builder: PlanBuilder, source: Workspace, target: Workspace) -> Plan:
    """Plans attaching the chats of one workspace to another, in cases where no file has moved.

    Those cases are chats that leave or enter an empty window, that pass between a folder and a
    workspace file, or between two spellings of a remote host.
    """
    owned = builder.profile.catalog.by_workspace[source.id]
    chats = [chat for chat in owned if chat.state is State.ACTIVE and not chat.parent_id]
    for chat in filter(obstacle_to_attaching, chats):
        builder.note(f"Chat {chat.id} stays: {obstacle_to_attaching(chat)}")
    if not chats:
        raise CursorkitError(f"Workspace {source.id} has no chat. See `cursorkit inventory --all`.")
    if all(map(obstacle_to_attaching, chats)):
        cause = obstacle_to_attaching(chats[0])
        raise CursorkitError(
            f"No chat of workspace {source.id} can move. Of {chats[0].id}: {cause}"
        )
    attach_chats(builder, chats, target)
    return builder.finish()


def _resolve_like_mv(
    builder: PlanBuilder, old: Location, new: Location, move_folder: bool
) -> Location:
    """Returns NEW, or NEW/<name of OLD> if the folder goes or has gone into NEW, as with `mv`."""
    catalog = builder.profile.catalog
    inside = new.join(old.name)
    folders = catalog.folders
    platform = catalog.platform
    if not folders.is_local or new.is_remote or old.is_remote or not folders.native(new).is_dir():
        return new
    if old.contains(new, platform) or inside.key(platform) == old.key(platform):
        return new
    if move_folder and os.path.lexists(folders.native(old)):
        return inside

    def is_moved_folder(place: Location) -> bool:
        """Returns True if a workspace id or an earlier run shows that OLD moved to `place`."""
        salt = folders.salt(place)
        if salt:
            old_ids = folders.ids_with_salt(old, salt)
            if any(old_id in catalog.workspaces for old_id in old_ids):
                return True
        return bool(earlier_run(builder.profile, old, place))

    if is_moved_folder(new) or not os.path.exists(folders.native(inside)):
        return new
    if is_moved_folder(inside):
        return inside
    builder.note(f"If the project is now {catalog.display(inside)}, give that path instead.")
    return new


def _disk_spelling(
    catalog: Catalog, destinations: Destinations, source: Location, new: str, move_folder: bool
) -> Location:
    """Returns NEW as the disk spells it, or as typed if the change of spelling is the migration."""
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
    """Raises unless Cursor knows OLD, and NEW exists wherever that can be checked."""
    old, new = relocation.old, relocation.new
    if old != new and not (relocation.covered() or _is_used_without_workspace(builder, relocation)):
        if unwritten_stores := unwritten_under(builder, relocation):
            raise CursorkitError(f"Nothing can be moved. {unwritten_stores}")
        raise _nothing_to_move_error(relocation)
    is_checkable = relocation.catalog.folders.is_local and not new.is_remote
    if is_checkable and not relocation.move_folder and not destinations.is_here(new):
        error = destinations.unknown(new) if old != new else _nothing_to_move_error(relocation)
        if relocation.old_remains:
            error.add_note("To have cursorkit move the folder too, add --move-folder.")
        raise error


def _is_used_without_workspace(builder: PlanBuilder, relocation: Relocation) -> bool:
    """Returns True if command-line chats, transcripts or a workspace file refer to the folder.

    A folder that was never opened by itself may still have chats that work on it.
    """
    has_files = moving_cli_chats(builder, relocation) or loose_transcripts(builder, relocation)
    return bool(has_files) or is_member(builder, relocation)


def _folder_must_move(relocation: Relocation) -> bool:
    """Returns True if cursorkit is to move the folder, and not only to respell its path."""
    return relocation.move_folder and not relocation.is_respelling


def _nothing_to_move_error(relocation: Relocation) -> CursorkitError:
    """Returns the error for an empty migration: OLD is the same as NEW, or is no workspace."""
    catalog = relocation.catalog
    old = relocation.old
    if old == relocation.new or (relocation.is_respelling and relocation.covered()):
        return UsageError(
            f"OLD and NEW are the same place, {catalog.display(old)}. Give the path that the "
            "folder had, and then the one that it has now."
        )
    error = catalog.no_such_workspace(old)
    for workspace in catalog.workspaces.values():
        if not workspace.directory:
            continue
        file = workspace.directory / WORKSPACE_FILE_NAME
        if workspace.location is None and os.path.exists(file):
            error.add_note(f"{file} is malformed, and may be the one. Correct it, and try again.")
    return error


def _stored_spelling(catalog: Catalog, typed: str) -> Location:
    """Parses a typed path, in the Unicode normal form under which Cursor has workspaces, if any."""
    location = catalog.folders.parse(typed)
    return next(filter(catalog.workspaces_under, normal_forms(location)), location)
