"""Shares work on a large database with other processes, which see the same moment of it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

from cursorkit.errors import UnreadableError
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import BegunScan, Database, quoted

Rowids = tuple[int, int]
Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_ROWIDS = 2_000
FEWEST_LOOKUPS = 1_500
_LOOKUPS_PER_BATCH = 200
_PART_BYTES = 16 << 20
_FEWEST_PARTS = 8
_SCAN_CACHE_KIB = 400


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
    yield from _reported(_begin(database, work, items), len(items), label, progress)


def is_worth_sharing(database: Database, lookups: int) -> bool:
    """Whether so many small jobs repay a helper's start."""
    return lookups >= FEWEST_LOOKUPS and not database.is_small


def map_many(
    database: Database, work: Callable[[Database, Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """As `map_items`, for jobs that take about a millisecond each."""
    if not is_worth_sharing(database, len(items)):
        yield from _each(work, database, items)
        return
    starts = range(0, len(items), _LOOKUPS_PER_BATCH)
    batches = [items[start : start + _LOOKUPS_PER_BATCH] for start in starts]
    with closing(_begin(database, partial(_each, work), batches)) as results:
        yield from chain.from_iterable(results)


def _each(
    work: Callable[[Database, Item], Result], database: Database, items: Sequence[Item]
) -> list[Result]:
    return [work(database, item) for item in items]


def map_parts(
    database: Database,
    table: str,
    work: partial[Result],
    label: str,
    progress: Progress,
) -> Iterator[Result]:
    """`work(database, rowids)` for each range of rowids in a table."""
    parts = _parts(database, table)
    if begun := _begun(database, table, work):
        database.begun.remove(begun)
    results = begun.results if begun else _begin(database, partial(_scan, work), parts)
    yield from _reported(results, len(parts), label, progress)


def begin_parts(database: Database, table: str, work: partial[Any]) -> None:
    """Let other processes begin what `map_parts` will be asked for, while this one is busy."""
    if database.has(table) and not database.is_small and not _begun(database, table, work):
        with suppress(UnreadableError):  # `map_parts` meets it again
            results = _begin(database, partial(_scan, work), _parts(database, table))
            database.begun.append(BegunScan(_job(table, work), results))


def _scan(work: partial[Result], database: Database, rowids: Rowids) -> Result:
    """A scan wants no page twice, and is quicker with a cache that the processor's can hold."""
    usual = database.scalar("PRAGMA cache_size")
    database.scalar(f"PRAGMA cache_size = {-_SCAN_CACHE_KIB}")
    try:
        return work(database, rowids)
    finally:
        database.scalar(f"PRAGMA cache_size = {usual}")


def _job(table: str, work: partial[Any]) -> object:
    return table, work.func, work.args, work.keywords


def _begun(database: Database, table: str, work: partial[Any]) -> BegunScan | None:
    return next((each for each in database.begun if each.job == _job(table, work)), None)


def _parts(database: Database, table: str) -> list[Rowids]:
    first, last = (
        database.scalar(f"SELECT {end}(rowid) FROM {quoted(table)}") or 0 for end in ("min", "max")
    )
    is_large = not database.is_small and last - first > FEWEST_ROWIDS
    count = max(database.size // _PART_BYTES, _FEWEST_PARTS) if is_large else 1
    step = (last - first) // count + 1
    return [(start, min(start + step - 1, last)) for start in range(first, last + 1, step)]


def _begin(
    database: Database, work: Callable[[Database, Item], Result], items: Sequence[Item]
) -> Generator[Result]:
    if database.reopen and not database.is_small and len(items) > 1:
        from cursorkit.system.workers import map_shared

        return map_shared(partial(work, database), _Elsewhere(database.reopen, work), items)
    return (work(database, item) for item in items)


def _reported(
    results: Generator[Result], total: int, label: str, progress: Progress
) -> Iterator[Result]:
    with closing(results):
        for done, result in enumerate(results, 1):
            progress(label, done, total)
            yield result
