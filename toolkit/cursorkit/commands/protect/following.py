"""Makes chats follow a folder with no command from the user, if it is provably the same folder."""

from collections.abc import Callable
from functools import partial

from cursorkit.change.apply.applying import apply_plan
from cursorkit.change.journal import list_journals
from cursorkit.change.memory import move_name, recall
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.change.waiting import Planner, waiting_changes
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorRunningError, StalePlanError
from cursorkit.moves.evidence import FoundMove, find_moves
from cursorkit.moves.planning import add_found_moves, plan_found_move
from cursorkit.protection.signatures import folder_identity
from cursorkit.sources.folders import FolderStatus
from cursorkit.sources.layout import is_named_as_backup
from cursorkit.sources.running import find_running_cursor

FolderIdentities = dict[str, str | None]
StartWaiter = Callable[[Plan, Planner], object]
"""Starts a process that makes a change once Cursor has quit."""


def _is_provable(profile: Profile, move: FoundMove, identities: FolderIdentities) -> bool:
    """Returns True if a move's new folder is the old one on disk, and nothing makes that doubtful.

    An inode may be used again, so the folder must also have the birth time that a run saw. Where
    no run has seen it, the files that its chats cite or its git remote must agree.
    """
    folders = profile.catalog.folders
    if not move.is_same_folder or folders.status(move.old) is not FolderStatus.MISSING:
        return False
    if move.new.name != move.old.name and is_named_as_backup(move.new.name, move.old.name):
        return False  # a fresh clone is about to take the old name
    matches = []
    for lost in move.lost:
        seen = identities.get(str(folders.native(lost.location)))
        new_place = move.new.join(*lost.location.segments[len(move.old.segments) :])
        matches.append(seen == folder_identity(str(folders.native(new_place))) if seen else None)
    return all(matches) or (move.is_certain and False not in matches)


def _refused_moves(profile: Profile) -> set[str]:
    """Returns the names of the moves that the user has undone, or cancelled while they waited."""
    refused = set(recall(profile.layout, profile.warnings).declined_moves)
    for journal in list_journals(profile.layout):
        if journal.is_readable and not (journal.is_in_effect or journal.undoes):
            refused.update(move_name(old, new) for old, new in journal.intent.path_pairs)
    return refused


def _find_provable_moves(
    profile: Profile, identities: FolderIdentities
) -> tuple[list[FoundMove], list[FoundMove]]:
    """Returns the moves that a run may make, and all the others."""
    moves = find_moves(profile).moves
    refused = _refused_moves(profile) if moves else set()
    provable = [
        move
        for move in moves
        if _is_provable(profile, move, identities)
        and move_name(move.old.uri(), move.new.uri()) not in refused
    ]
    return provable, [move for move in moves if move not in provable]


def plan_provable_moves(profile: Profile, identities: FolderIdentities) -> Plan:
    """Plans all the moves that a run may make, as one migration."""
    provable, others = _find_provable_moves(profile, identities)
    if len(provable) == 1:
        return plan_found_move(profile, provable[0], others)
    builder = PlanBuilder(profile, Intent("migrate"))
    if provable:
        add_found_moves(builder, provable, others)
    return builder.finish()


def follow_moves(profile: Profile, identities: FolderIdentities, start_waiter: StartWaiter) -> bool:
    """Makes each provable move, or has it wait for Cursor. Returns True if none is left to make."""
    layout = profile.layout
    made: set[str] = set()
    while find_running_cursor(layout) is None:
        provable, others = _find_provable_moves(profile, identities)
        untried = [move for move in provable if move.old.uri() not in made]
        if not untried:
            return True
        # Each move is an operation of its own, so that the user can take one back alone.
        move = max(untried, key=lambda move: len(move.old.segments))
        made.add(move.old.uri())
        rest = [other for other in (*provable, *others) if other is not move]
        try:
            apply_plan(plan_found_move(profile, move, rest))
        except (CursorRunningError, StalePlanError):
            return False
    provable, _ = _find_provable_moves(profile, identities)
    if not provable:
        return True
    for _, waiting in waiting_changes(layout):
        pairs = {(move.old.uri(), move.new.uri()) for move in provable}
        if not waiting.is_automatic or pairs == set(waiting.intent.path_pairs):
            return False
    plan = plan_provable_moves(profile, identities)
    if not plan.is_empty:
        start_waiter(plan, partial(plan_provable_moves, identities=identities))
    return plan.is_empty
