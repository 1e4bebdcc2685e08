"""Works out what is left to do of an interrupted operation, now that Cursor may have run."""

from pathlib import Path

import msgspec

from cursorkit.change.plan.pending import PlannedFilesystem
from cursorkit.change.plan.rows import RowChange, RowValue
from cursorkit.change.plan.steps import AddFile, Move, Step, WriteFile
from cursorkit.change.three_way import merge_file, merge_row, replaced_strings, swap_links
from cursorkit.errors import StalePlanError
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system import disk
from cursorkit.system.hashing import hash_file
from cursorkit.text.jsontext import to_bytes, to_text


def remaining_step(step: Step, displaced: Path, files: PlannedFilesystem) -> Step | None:
    """Adapts a file step to the files as they are now, or returns None if it must be skipped.

    `displaced` is the step's place in the journal.
    """
    found = files.locate(step.path)
    if isinstance(step, WriteFile):
        present = found.read_bytes() if found else None
        if present in (step.before, step.after):
            return msgspec.structs.replace(step, before=present)
        if present is None or (merged := merge_file(step.before, step.after, present)) == present:
            return None
        return WriteFile(step.path, present, merged)
    if isinstance(step, AddFile) and found and hash_file(found) != step.sha256:
        raise StalePlanError(f"{step.path} appeared after the preview.")
    if isinstance(step, Move) and not step.is_project:
        arrived = files.locate(step.target or displaced)
        if found and arrived and not disk.is_same_entry(found, arrived):
            return step if disk.has_same_content(found, arrived) else None
        return step if arrived or files.exists(step.path) else None
    return step


def remaining_change(
    change: RowChange, database: Database, *, is_resumed: bool
) -> tuple[Row | None, RowChange | None]:
    """Returns a row as it stands, and the change that it still needs, if any.

    Raises `StalePlanError` if the row has changed in a way that can't be merged.
    """
    row, is_before, is_after = change.find(database)
    if is_after or is_before:
        return row, None if is_after else change
    old, new = change.before, change.after
    is_whole = new is not None and new.value is not None and not new.is_kept_apart
    replacements = replaced_strings(change.delta or [])
    # Where one link becomes another that moves too, we can't tell if that has happened yet.
    is_mergeable = change.delta is not None and replacements.keys().isdisjoint(
        replacements.values()
    )
    belongs_to_a_chat = change.owner is not None or change.delta is not None
    if not is_resumed or (belongs_to_a_chat and not (is_whole or is_mergeable)):
        raise StalePlanError(f"{change.name} in {database.path} changed after the preview.")
    if row is None or row.value is None or new is None or not (is_whole or is_mergeable):
        return row, None
    columns = database.columns(change.table, row.key, list(new.columns))
    if is_whole:
        merged, new_columns = merge_row(old, new, row, columns)
    else:
        merged, new_columns = swap_links(change.table, row, replacements), columns
    new_key = change.new_key if row.key == to_text(change.key) else None
    current, wanted = RowValue.of(row, columns), RowValue.of(merged or row, new_columns)
    if wanted == current and new_key is None:
        return row, None
    return row, RowChange(
        change.table, to_bytes(row.key), current, wanted, new_key, chat=change.chat
    )
