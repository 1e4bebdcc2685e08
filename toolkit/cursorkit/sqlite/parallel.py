"""Shares work on a large database with helper processes, which all see the same state of it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

from cursorkit.errors import UnreadableError
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import BackgroundScan, Database, quoted

Rowids = tuple[int, int]
"""The first and the last rowid of a range."""
Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_ROWIDS = 2_000
FEWEST_LOOKUPS = 1_500
_LOOKUPS_PER_BATCH = 200
_PART_BYTES = 16 << 20
_MIN_PARTS = 8
_SCAN_CACHE_KIB = 400


class _HelperTask(Generic[Item, Result]):
    """Runs work in a helper process, which opens its own connection on the first item."""

    def __init__(self, reopen: Callable[[], Database], work: Callable[[Database, Item], Result]):
        self._reopen = reopen
        self._work = work
        self._database: Database | None = None

    def __call__(self, item: Item) -> Result:
        """Runs the work on one item in a helper process, opening the database on first use."""
        if self._database is None:
            self._database = self._reopen()
        database = self._database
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
) -> Generator[Result]:
    """Yields `work(database, item)` for each item in order, using helpers on a large database.

    The function, the items and the results must all be picklable.
    """
    yield from _with_progress(_begin(database, work, items), len(items), label, progress)


def begin_items(
    database: Database, work: Callable[[Database, Item], Result], items: Sequence[Item]
) -> Generator[Result]:
    """Starts helper processes on the items now, and returns what `map_items` would yield.

    They work while this process is busy with something else, and stop when the database closes.
    """
    results = _begin(database, work, items)
    if not database.is_small and items:
        database.background_scans.append(BackgroundScan(None, results))
    return results


def is_worth_sharing(database: Database, lookups: int) -> bool:
    """Returns True if this many small jobs justify the cost of starting a helper process."""
    return lookups >= FEWEST_LOOKUPS and not database.is_small


def map_many(
    database: Database, work: Callable[[Database, Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yields `work(database, item)` for each item in order, sending batches to helper processes.

    Use it instead of `map_items` for jobs that take about a millisecond each.
    """
    if not is_worth_sharing(database, len(items)):
        yield from _run_batch(work, database, items)
        return
    starts = range(0, len(items), _LOOKUPS_PER_BATCH)
    batches = [items[start : start + _LOOKUPS_PER_BATCH] for start in starts]
    with closing(_begin(database, partial(_run_batch, work), batches)) as results:
        yield from chain.from_iterable(results)


def _run_batch(
    work: Callable[[Database, Item], Result], database: Database, items: Sequence[Item]
) -> list[Result]:
    """Returns the result of `work` for each item of one batch."""
    return [work(database, item) for item in items]


def map_parts(
    database: Database,
    table: str,
    work: partial[Result],
    label: str,
    progress: Progress,
) -> Iterator[Result]:
    """Splits a table into ranges of rowids, and yields `work(database, rowids)` for each.

    If `begin_parts` has started the same scan, its results are used.
    """
    parts = _rowid_ranges(database, table)
    if scan := _find_background_scan(database, table, work):
        database.background_scans.remove(scan)
        results = scan.results
    else:
        results = _begin(database, partial(_scan_with_small_cache, work), parts)
    yield from _with_progress(results, len(parts), label, progress)


def begin_parts(database: Database, table: str, work: partial[Any]) -> None:
    """Starts helper processes on a scan that `map_parts` will be asked for later.

    They work while this process is busy with something else.
    """
    if not database.has(table) or database.is_small or _find_background_scan(database, table, work):
        return
    with suppress(UnreadableError):  # `map_parts` will run into the same error, and raise it
        parts = _rowid_ranges(database, table)
        results = _begin(database, partial(_scan_with_small_cache, work), parts)
        database.background_scans.append(BackgroundScan(_scan_identity(table, work), results))


def _scan_with_small_cache(work: partial[Result], database: Database, rowids: Rowids) -> Result:
    """Runs `work` on one range of rowids, with SQLite's page cache temporarily made small.

    A scan reads no page twice, and is quicker if the page cache fits in the processor's cache.
    """
    previous_size = database.scalar("PRAGMA cache_size")
    database.scalar(f"PRAGMA cache_size = {-_SCAN_CACHE_KIB}")
    try:
        return work(database, rowids)
    finally:
        database.scalar(f"PRAGMA cache_size = {previous_size}")


def _scan_identity(table: str, work: partial[Any]) -> object:
    """Returns a value that is equal for two requests for the same scan."""
    return table, work.func, work.args, work.keywords


def _find_background_scan(
    database: Database, table: str, work: partial[Any]
) -> BackgroundScan | None:
    """Returns the background scan that is doing this work on this table, if there is one."""
    for scan in database.background_scans:
        if scan.job == _scan_identity(table, work):
            return scan
    return None


def _rowid_ranges(database: Database, table: str) -> list[Rowids]:
    """Splits a table's rowids into inclusive ranges. A small table gets a single range."""
    first, last = (
        database.scalar(f"SELECT {aggregate}(rowid) FROM {quoted(table)}") or 0
        for aggregate in ("min", "max")
    )
    is_large = not database.is_small and last - first > FEWEST_ROWIDS
    part_count = max(database.size // _PART_BYTES, _MIN_PARTS) if is_large else 1
    step = (last - first) // part_count + 1
    return [(start, min(start + step - 1, last)) for start in range(first, last + 1, step)]


def _begin(
    database: Database, work: Callable[[Database, Item], Result], items: Sequence[Item]
) -> Generator[Result]:
    """Returns a generator of each item's result, and starts helper processes if they can help."""
    if database.reopen and not database.is_small and len(items) > 1:
        from cursorkit.system.workers import map_shared

        return map_shared(partial(work, database), _HelperTask(database.reopen, work), items)
    return (work(database, item) for item in items)


def _with_progress(
    results: Generator[Result], total: int, label: str, progress: Progress
) -> Iterator[Result]:
    """Yields the results while reporting progress, and closes their generator at the end."""
    with closing(results):
        for done, result in enumerate(results, 1):
            progress(label, done, total)
            yield result
