"""Plans migrations whose old and new paths cursorkit has worked out, and the user did not give."""

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.chats.profile import Profile
from cursorkit.edits.destination import Destinations
from cursorkit.edits.moving.dot_directory import moving_cli_chats
from cursorkit.edits.moving.planner import already_migrated, earlier_run, plan_relocations
from cursorkit.edits.moving.relocation import Relocation, pair_workspaces
from cursorkit.errors import CursorkitError
from cursorkit.moves.candidates import main_checkout_of
from cursorkit.moves.evidence import FoundMove, find_moves
from cursorkit.paths.location import Location
from cursorkit.system.host import shell_directory, working_directory


def add_found_moves(builder: PlanBuilder, moves: list[FoundMove], others: list[FoundMove]) -> None:
    """Adds `moves` to a plan, leaving alone each workspace that `others` says went elsewhere."""
    profile = builder.profile
    destinations = Destinations(profile.catalog, profile.warnings)
    claimed_ids = {lost.workspace.id for move in others if move.is_identified for lost in move.lost}
    claimed_ids |= {lost.workspace.id for move in moves for lost in move.lost}
    # A certain move leaves these out: it already lists the workspaces that provably went with it.
    ids_in_others = {lost.workspace.id for move in others for lost in move.lost}
    relocations = []
    # The deepest goes first, so that a project that left its parent is not taken along with it.
    for move in sorted(moves, key=lambda move: -len(move.old.segments)):
        relocation = Relocation(profile.catalog, move.old, move.new)
        stranded_ids = {
            workspace.id
            for workspace in relocation.covered()
            if profile.catalog.is_stranded(workspace)
        }
        if move.is_certain:
            stranded_ids -= ids_in_others
        listed_ids = {lost.workspace.id for lost in move.lost}
        pair_workspaces(relocation, destinations, only=listed_ids | (stranded_ids - claimed_ids))
        claimed_ids |= {source.id for source, _ in relocation.pairs}
        if relocation.pairs or moving_cli_chats(builder, relocation):
            confidence = "Certain" if move.is_certain else "Likely"
            relocation.evidence = f"{confidence}: {'; '.join(move.evidence)}."
            relocations.append(relocation)
    plan_relocations(builder, relocations)


def _working_location(profile: Profile) -> Location:
    """Returns the working directory as a location, or raises if the data is another machine's."""
    folders = profile.catalog.folders
    location = folders.location_of(working_directory() or "") if folders.is_local else None
    if location is None:
        raise CursorkitError(
            "This data is from another machine, so the old path can't be worked out here. Give "
            "both: `cursorkit migrate OLD NEW`. `cursorkit inventory` lists the known paths."
        )
    return folders.as_on_disk(location)


def moves_to_here(profile: Profile) -> tuple[list[FoundMove], list[FoundMove]]:
    """Finds moved folders, and splits the moves into those to the working directory and the rest.

    The first list has the moves that end at or above the working directory, or failing that under
    it, best first. If some of those are certain, it has only the certain ones.
    """
    here = _working_location(profile)
    platform = profile.catalog.platform
    moves = find_moves(profile).moves
    real_targets = {move: profile.catalog.folders.resolved(move.new) for move in moves}
    here = profile.catalog.folders.resolved(here)
    to_here = [move for move in moves if real_targets[move].contains(here, platform)]
    if not to_here:
        to_here = [move for move in moves if here.contains(real_targets[move], platform)]
    certain = [move for move in to_here if move.is_certain]
    if certain:
        to_here = certain
    chosen = set(to_here)
    others = [move for move in moves if move not in chosen]
    return sorted(to_here, key=lambda move: -move.weight), others


def is_safe_unasked(move: FoundMove) -> bool:
    """Returns True if a move to the working directory is sure enough to make without asking.

    Running the command in a folder is the user's word that the project moved there. The workspace
    id or an unchanged path confirms that.
    """
    is_recognised = move.is_same_folder or move.old == move.new
    return move.is_certain or (is_recognised and not move.is_contradicted)


def plan_found_move(profile: Profile, move: FoundMove, others: list[FoundMove]) -> Plan:
    """Plans the migration for one found move, sparing the workspaces that `others` claim."""
    arguments = [place.display(profile.catalog.platform) for place in (move.old, move.new)]
    builder = PlanBuilder(profile, Intent("migrate", arguments))
    add_found_moves(builder, [move], others)
    return builder.finish()


def plan_nothing_found(profile: Profile) -> Plan:
    """Returns an empty plan if the working directory's chats have been migrated already.

    Otherwise raises `CursorkitError`, to say that no move to this folder was found.
    """
    here = _working_location(profile)
    via_shell = profile.catalog.folders.location_of(shell_directory() or "")
    for spelling in filter(None, (here, via_shell)):
        for length in range(len(spelling.segments), 0, -1):
            ancestor = spelling.with_segments(spelling.segments[:length])
            if earlier := earlier_run(profile, None, ancestor):
                return Plan(profile, Intent("migrate", summary=[already_migrated(earlier)]))
    catalog = profile.catalog
    checkout = main_checkout_of(catalog.folders.native(here))
    original = catalog.folders.location_of(checkout.main) if checkout else None
    if checkout and original and catalog.workspaces_under(original):
        copy = profile.layout.command(
            "copy", "--workspace", checkout.main, "--to", checkout.worktree
        )
        raise CursorkitError(
            f"Nothing has moved: this is a git worktree of {catalog.display(original)}, which "
            f"keeps its chats. To have copies of them here too, run: {copy}"
        )
    raise CursorkitError(
        f"No stranded chats are recognisably those of {profile.catalog.display(here)}. Run this "
        "inside the renamed folder, or see what is stranded with `cursorkit doctor`, or give the "
        "paths: `cursorkit migrate OLD NEW`."
    )


def was_confirmed(move: FoundMove, confirmed: Intent) -> bool:
    """Returns True if a move's old and new paths are a pair that the user has confirmed."""
    return (move.old.uri(), move.new.uri()) in confirmed.path_pairs


def plan_confirmed_move(profile: Profile, confirmed: Intent) -> Plan:
    """Plans the move that the user confirmed earlier, from the data as it is now."""
    to_here, elsewhere = moves_to_here(profile)
    moves = [*to_here, *elsewhere]
    chosen = next((move for move in moves if was_confirmed(move, confirmed)), None)
    if chosen is None:
        return plan_nothing_found(profile)
    others = [move for move in moves if move is not chosen]
    return plan_found_move(profile, chosen, others)
