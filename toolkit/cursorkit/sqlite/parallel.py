"""Shares a pass over a large table between two connections. SQLite works without the GIL."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TypeVar

from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database, quoted

FEWEST_ROWIDS = 20_000
_PARTS = 64
_THREADS = 2

T = TypeVar("T")


def map_parts(
    database: Database,
    table: str,
    work: Callable[[Database, int, int], T],
    label: str,
    progress: Progress,
) -> Iterator[T]:
    """Yields `work(database, first_rowid, last_rowid)` for each part of the table, in order."""
    first, last = (
        database.scalar(f"SELECT {end}(rowid) FROM {quoted(table)}") or 0 for end in ("min", "max")
    )
    if last - first < FEWEST_ROWIDS or database.reconnect is None:
        yield work(database, first, last)
        return
    from concurrent.futures import ThreadPoolExecutor
    from queue import SimpleQueue

    step = (last - first) // _PARTS + 1
    idle: SimpleQueue[Database] = SimpleQueue()

    def run(start: int) -> T:
        twin = idle.get()
        try:
            return work(twin, start, min(start + step - 1, last))
        finally:
            idle.put(twin)

    with ExitStack() as stack:
        for _ in range(_THREADS):
            twin = Database(database.reconnect(), database.path)
            stack.callback(twin.connection.close, True)
            idle.put(twin)
        pool = ThreadPoolExecutor(_THREADS)
        stack.callback(pool.shutdown, cancel_futures=True)
        for done, result in enumerate(pool.map(run, range(first, last + 1, step)), 1):
            progress(label, done, _PARTS)
            yield result
