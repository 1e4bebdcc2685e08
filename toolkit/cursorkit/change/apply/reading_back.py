"""Compares the rows of a step with a database, sharing the work with helper processes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from cursorkit.change.plan.rows import RowChange
from cursorkit.change.plan.spool import block_offsets, changes_at
from cursorkit.change.plan.steps import EditRows
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import begin_items

RowTest = Callable[[Database, RowChange], bool]
"""Says whether something is wrong with a row. A helper process must be able to unpickle it."""


class RowSearch:
    """Looks for a row of a step that a test is true of. Helper processes begin on it at once."""

    def __init__(self, test: RowTest, database: Database, directory: Path, step: EditRows) -> None:
        """`directory` has the step's spool."""
        spool = directory / step.spool
        offsets = block_offsets(spool) if step.count else []
        self._blocks = len(offsets)
        search = partial(_first_in_block, test, spool)
        self._names: Iterator[str | None] = begin_items(database, search, offsets)

    def first(self, label: str, progress: Progress) -> str | None:
        """Finishes the search, and names the first such row, if there is one."""
        for done, name in enumerate(self._names, 1):
            progress(label, done, self._blocks)
            if name:
                return name
        return None


def _first_in_block(test: RowTest, spool: Path, database: Database, offset: int) -> str | None:
    """Names the first row of one block of a spool that a test is true of, if there is one."""
    changes = changes_at(spool, offset)
    return next((change.name for change in changes if test(database, change)), None)


def first_differing_row(
    database: Database, directory: Path, step: EditRows, is_resumed: bool, progress: Progress
) -> str | None:
    """Names a row that does not hold what a step wrote, if there is one."""
    search = RowSearch(partial(_differs, is_resumed), database, directory, step)
    return search.first("Reading back", progress)


def _differs(is_resumed: bool, database: Database, change: RowChange) -> bool:
    """Returns True if a row is not as a change left it.

    After an interruption Cursor may have changed our work, so then it need only not be undone.
    """
    _, is_before, is_after = change.find(database)
    return not is_after and (is_before or not is_resumed)
