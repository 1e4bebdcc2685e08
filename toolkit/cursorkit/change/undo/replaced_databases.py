"""Plans to put a ruined database back in the place of the one that a repair rebuilt.

That happens only if nothing has used the rebuilt one since. It goes into the undo's journal.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from cursorkit.change.journal import Journal, list_journals
from cursorkit.change.plan.model import ExpectedListings, Intent, Plan
from cursorkit.change.plan.rows import RowChange, RowValue, checksum_rows, row_digests
from cursorkit.change.plan.spool import read_spool
from cursorkit.change.plan.steps import EditRows, Move, ReplaceDatabase, Step
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.system.copying import content_stamps
from cursorkit.system.files import SIDECARS, sidecar


def _replacements(journal: Journal) -> list[ReplaceDatabase]:
    """Returns the operation's steps that replace a database."""
    return [step for step in journal.steps if isinstance(step, ReplaceDatabase)]


def _row_changes(journal: Journal, database: Path) -> Iterator[RowChange]:
    """Yields the changes that an operation planned to the rows of one database."""
    for step in journal.steps:
        if isinstance(step, EditRows) and step.path == database:
            yield from read_spool(journal.directory, step)


def _is_unused_since(profile: Profile, step: ReplaceDatabase, journal: Journal) -> bool:
    """Returns True if the rebuilt database holds nothing but what the operation put there."""
    try:
        present = profile.reader.open(step.path)
        # Where a row is as the operation wrote or found it, its value from before counts.
        earlier: dict[tuple[str, bytes], RowValue | None] = {}
        for change in _row_changes(journal, step.path):
            _, is_before, is_after = change.find(present)
            if is_before or is_after:
                earlier[change.table, change.new_key or change.key] = None
                earlier[change.table, change.key] = change.before
        others = (row for row in row_digests(present) if row[:2] not in earlier)
        before = ((table, key, old.digest) for (table, key), old in earlier.items() if old)
        return checksum_rows(chain(others, before)) == step.rows_checksum
    except UnreadableError:
        return False


def _moves_back(step: ReplaceDatabase) -> Iterator[Step]:
    """Yields the moves that give the ruined file and its WAL their old names."""
    for suffix in ("", *SIDECARS):
        if os.path.lexists(sidecar(step.kept, suffix)):
            yield Move(sidecar(step.kept, suffix), sidecar(step.path, suffix))


def put_ruined_databases_back(plan: Plan, journal: Journal) -> None:
    """Appends to a finished undo plan the steps that swap each ruined database back in."""
    for step in _replacements(journal):
        if not os.path.lexists(step.kept):
            continue
        if not _is_unused_since(plan.profile, step, journal):
            plan.intent.notes.append(
                f"The rebuilt {step.path} stays, since it has been used. "
                f"The old file is {step.kept}."
            )
            continue
        plan.steps += [Move(step.path), *_moves_back(step)]
        plan.stamps.setdefault(step.path, content_stamps(step.path))
        plan.intent.summary.append(f"The ruined {step.path} goes back in its place.")
        # No chat can be looked up in it afterwards. The rows are still read back, in the journal.
        plan.outcome = ExpectedListings()
        plan.intent.chats[:] = [replace(chat, listed=False) for chat in plan.intent.chats]


def plan_undo_of_swaps(profile: Profile, journal: Journal) -> Plan | None:
    """Plans an undo that has only swaps left to take back, or returns None for any other.

    That is so if the repair stopped before it had replaced its databases, or if an undo stopped
    while it was putting them back. In both cases a database may be absent or unreadable.
    """
    replacements = _replacements(journal) if journal.is_readable else []
    if not replacements:
        return None
    is_cut_short = not journal.is_applied and journal.steps_done < len(replacements)
    undos = [other for other in list_journals(profile.layout) if other.undoes == journal.id]
    paths = {step.path for step in replacements}
    has_begun_swapping = any(
        isinstance(step, Move) and step.path in paths
        for undo in undos
        if undo.is_readable
        for _, step in undo.begun_steps()
    )
    if not (is_cut_short or has_begun_swapping):
        return None
    steps: list[Step] = []
    for step in replacements:
        is_rebuilt_in_place = os.path.lexists(step.kept) and os.path.lexists(step.path)
        if is_rebuilt_in_place and not _is_unused_since(profile, step, journal):
            continue
        if is_rebuilt_in_place:
            steps.append(Move(step.path))
        steps += _moves_back(step)
    summary = [f"Undo operation {journal.number}. It takes back this: {journal.header.summary}"]
    spool = profile.reader.scratch.new_path("plan")
    spool.mkdir()
    return Plan(profile, Intent("undo", [], summary, undoes=journal.id), steps, spool)
