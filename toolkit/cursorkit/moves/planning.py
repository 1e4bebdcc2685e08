"""Migrations whose paths we worked out ourselves."""

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.chats.profile import Profile
from cursorkit.edits.destination import Destinations
from cursorkit.edits.moving.dot_directory import moving_cli_chats
from cursorkit.edits.moving.planner import already_migrated, earlier_run, plan_relocations
from cursorkit.edits.moving.relocation import Relocation, pair_workspaces
from cursorkit.errors import CursorkitError
from cursorkit.moves.evidence import FoundMove, find_moves
from cursorkit.paths.location import Location
from cursorkit.system.host import shell_directory, working_directory


def add_found_moves(builder: PlanBuilder, moves: list[FoundMove], others: list[FoundMove]) -> None:
    """Plan `moves`, leaving alone each workspace that `others` says went somewhere else."""
    profile = builder.profile
    destinations = Destinations(profile.catalog, profile.warnings)
    taken = {each.workspace.id for move in others if move.is_identified for each in move.lost}
    taken |= {each.workspace.id for move in moves for each in move.lost}
    # What provably lay in a certain move's folder is among its own already.
    unproven = {each.workspace.id for move in others for each in move.lost}
    relocations = []
    # The deepest first, so that a project that left its parent is not taken along with it.
    for move in sorted(moves, key=lambda move: -len(move.old.segments)):
        relocation = Relocation(profile.catalog, move.old, move.new)
        stranded = {each.id for each in relocation.covered() if profile.catalog.is_stranded(each)}
        stranded = stranded - unproven if move.is_certain else stranded
        own = {each.workspace.id for each in move.lost}
        pair_workspaces(relocation, destinations, only=own | (stranded - taken))
        taken |= {source.id for source, _ in relocation.pairs}
        if relocation.pairs or moving_cli_chats(builder, relocation):
            confidence = "Certain" if move.is_certain else "Likely"
            relocation.evidence = f"{confidence}: {'; '.join(move.evidence)}."
            relocations.append(relocation)
    plan_relocations(builder, relocations)


def _here(profile: Profile) -> Location:
    folders = profile.catalog.folders
    location = folders.location_of(working_directory() or "") if folders.is_local else None
    if location is None:
        raise CursorkitError(
            "This data is from another machine, so the old path can't be worked out here. Give "
            "both: `cursorkit migrate OLD NEW`. `cursorkit inventory` lists the known paths."
        )
    return folders.as_on_disk(location)


def moves_to_here(profile: Profile) -> tuple[list[FoundMove], list[FoundMove]]:
    """The moves that end at, above or under the working directory, best first; and the others."""
    here, platform = _here(profile), profile.catalog.platform
    moves = find_moves(profile).moves
    real = {move: profile.catalog.folders.resolved(move.new) for move in moves}
    here = profile.catalog.folders.resolved(here)
    around = [move for move in moves if real[move].contains(here, platform)]
    found = around or [move for move in moves if here.contains(real[move], platform)]
    found = [move for move in found if move.is_certain] or found
    chosen = set(found)
    return sorted(found, key=lambda move: -move.weight), [m for m in moves if m not in chosen]


def is_safe_unasked(move: FoundMove) -> bool:
    """Running in the folder is the user's word that it moved, which an id or its path confirms."""
    is_recognised = move.is_same_folder or move.old == move.new
    return move.is_certain or (is_recognised and not move.is_contradicted)


def plan_found_move(profile: Profile, move: FoundMove, others: list[FoundMove]) -> Plan:
    arguments = [place.display(profile.catalog.platform) for place in (move.old, move.new)]
    builder = PlanBuilder(profile, Intent("migrate", arguments))
    add_found_moves(builder, [move], others)
    return builder.finish()


def plan_nothing_found(profile: Profile) -> Plan:
    """An empty plan if this folder's chats have been migrated already; otherwise an error."""
    here = _here(profile)
    spellings = filter(None, (here, profile.catalog.folders.location_of(shell_directory() or "")))
    places = (
        s.with_segments(s.segments[:n]) for s in spellings for n in range(len(s.segments), 0, -1)
    )
    if earlier := next(filter(None, (earlier_run(profile, None, place) for place in places)), None):
        return Plan(profile, Intent("migrate", summary=[already_migrated(earlier)]))
    raise CursorkitError(
        f"No stranded chats are recognisably those of {profile.catalog.display(here)}. Run this "
        "inside the renamed folder, or see what is stranded with `cursorkit doctor`, or give the "
        "paths: `cursorkit migrate OLD NEW`."
    )


def is_among(move: FoundMove, confirmed: Intent) -> bool:
    return (move.old.uri(), move.new.uri()) in confirmed.path_pairs


def plan_confirmed_move(profile: Profile, confirmed: Intent) -> Plan:
    """The move that was chosen earlier, as the data is now."""
    moves, others = moves_to_here(profile)
    chosen = next((move for move in (*moves, *others) if is_among(move, confirmed)), None)
    if chosen is None:
        return plan_nothing_found(profile)
    return plan_found_move(
        profile, chosen, [each for each in (*moves, *others) if each is not chosen]
    )
