"""`migrate OLD NEW`, from typed paths to a plan."""

import os
import re

from cursorkit.change.apply import plan_resumption
from cursorkit.change.builder import PlanBuilder, require_writable
from cursorkit.change.journal import Journal, list_journals
from cursorkit.change.plan import Intent, Plan
from cursorkit.errors import UsageError
from cursorkit.history.catalog import Catalog
from cursorkit.jobs.migrate.destination import Destinations, normal_forms
from cursorkit.jobs.migrate.dot_directory import moving_cli_chats
from cursorkit.jobs.migrate.planner import plan_relocation
from cursorkit.jobs.migrate.relocation import Relocation, pair_workspaces, require_renamable
from cursorkit.jobs.migrate.workspaces import require_readable
from cursorkit.paths.location import Location, parse_uri
from cursorkit.profile import Profile
from cursorkit.storage.host import working_directory


def lasting_argument(typed: str | os.PathLike[str]) -> str:
    """A path argument in a form that means the same from any directory."""
    text = os.fspath(typed)
    if re.match(r"[\\/~]|[\w+.-]+:|[\w-]+(\+|%2[Bb])[^/]+/", text) or not text:
        return text.rstrip("/\\") if len(text) > 3 else text
    return os.path.normpath(os.path.join(working_directory() or "", text))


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
    arguments = [*map(lasting_argument, (old, new)), *(["--move-folder"] if move_folder else [])]
    if resumption := plan_resumption(profile, "migrate", arguments):
        return resumption
    catalog = profile.catalog
    builder = PlanBuilder(profile, Intent("migrate", arguments))
    require_readable(builder, profile.layout.global_database)
    destinations = Destinations(catalog, profile.warnings)
    source, typed = _stored_spelling(catalog, os.fspath(old)), catalog.folders.parse(os.fspath(new))
    is_respelling = source.key(catalog.platform) == typed.key(catalog.platform)
    target = typed if is_respelling else destinations.spelled(typed)
    if move_folder:
        target = destinations.spelled(typed.parent).join(typed.name)
    earlier = earlier_run(profile, source, target)
    is_done = earlier is not None and not destinations.is_here(source)
    relocation = Relocation(catalog, source, target, move_folder and not is_done)
    is_known = bool(relocation.covered() or moving_cli_chats(relocation) or earlier)
    if not is_known and source != target:
        raise catalog.no_such_workspace(source)
    if relocation.move_folder and source != target:
        require_renamable(relocation)
    elif (
        earlier is None
        and catalog.folders.is_local
        and not target.is_remote
        and not destinations.is_here(target)
    ):
        raise destinations.unknown(target) if source != target else _same_path(catalog, source)
    if source != target or catalog.folders.is_local:
        pair_workspaces(relocation, destinations, earlier)
    if relocation.pairs or (earlier is None and source != target and moving_cli_chats(relocation)):
        plan_relocation(builder, relocation)
    elif earlier:
        builder.intent.summary.append(already_migrated(earlier))
        builder.intent.notes += relocation.notes
    elif is_respelling:
        raise _same_path(catalog, source)
    else:
        raise catalog.no_such_workspace(source)
    return builder.finish()


def already_migrated(journal: Journal) -> str:
    return f"Nothing to do: already migrated, by operation {journal.id}."


def _same_path(catalog: Catalog, location: Location) -> UsageError:
    return UsageError(
        f"OLD and NEW are the same place, {catalog.display(location)}. Give the path that the "
        "folder had, and then the one that it has now."
    )


def _stored_spelling(catalog: Catalog, typed: str) -> Location:
    location = catalog.folders.parse(typed)
    return next(filter(catalog.workspaces_under, normal_forms(location)), location)


def earlier_run(profile: Profile, old: Location | None, new: Location) -> Journal | None:
    """The operation that made this same move, if its result still stands. No `old` matches any."""
    catalog = profile.catalog
    is_respelling = old is not None and old.key(catalog.platform) == new.key(catalog.platform)

    def is_same(uri: str, location: Location | None) -> bool:
        stored = parse_uri(uri)
        if location is None or stored is None or is_respelling:
            return location in (None, stored)
        return stored.key(catalog.platform) == location.key(catalog.platform)

    for journal in reversed(list_journals(profile.layout)):
        if journal.is_in_effect and journal.is_readable:
            intent = journal.intent
            if any(is_same(a, old) and is_same(b, new) for a, b in intent.path_pairs):
                known = [move.new_id in catalog.workspaces for move in intent.moves]
                return journal if all(known) else None
    return None
