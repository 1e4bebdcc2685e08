"""Shares work on a large database with other processes, which see the same moment of it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, TypeVar

from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database, quoted

Rowids = tuple[int, int]
Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_ROWIDS = 2_000
_PART_BYTES = 16 << 20
_FEWEST_PARTS = 8


class _Elsewhere(Generic[Item, Result]):
    def __init__(self, reopen: Callable[[], Database], work: Callable[[Database, Item], Result]):
        self._reopen, self._work = reopen, work
        self._database: Database | None = None

    def __call__(self, item: Item) -> Result:
        self._database = database = self._database or self._reopen()
        result = self._work(database, item)
        if database.prove:
            database.prove()
        return result


def map_items(
    database: Database,
    work: Callable[[Database, Item], Result],
    items: Sequence[Item],
    label: str,
    progress: Progress,
) -> Iterator[Result]:
    """`work(database, item)` for each item, in order. All three kinds must be fit to pickle."""
    results: Iterator[Result] = map(partial(work, database), items)
    if database.reopen and not database.is_small and len(items) > 1:
        from cursorkit.system.workers import map_shared

        results = map_shared(partial(work, database), _Elsewhere(database.reopen, work), items)
    for done, result in enumerate(results, 1):
        progress(label, done, len(items))
        yield result


def map_parts(
    database: Database,
    table: str,
    work: Callable[[Database, Rowids], Result],
    label: str,
    progress: Progress,
) -> Iterator[Result]:
    """The same for each range of rowids in a table."""
    first, last = (
        database.scalar(f"SELECT {end}(rowid) FROM {quoted(table)}") or 0 for end in ("min", "max")
    )
    is_large = not database.is_small and last - first > FEWEST_ROWIDS
    count = max(database.size // _PART_BYTES, _FEWEST_PARTS) if is_large else 1
    step = (last - first) // count + 1
    parts = [(start, min(start + step - 1, last)) for start in range(first, last + 1, step)]
    return map_items(database, work, parts, label, progress)
