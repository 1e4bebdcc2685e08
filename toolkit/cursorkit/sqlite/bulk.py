"""Inserts many rows on a second thread, while the caller reads and hashes the next ones.

Each batch is one statement. So the thread seldom needs Python's global lock, and truly runs beside
the caller.
"""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import apsw

from cursorkit.sqlite.rows import Scalar

_BATCH_BYTES = 2 * 1024 * 1024
_BATCH_ROWS = 1000
_MAX_BATCHES_WAITING = 4
_BATCHES_PER_CALL = 8


class _Insert:
    """Holds the rows of one statement: each one's placeholders, and all their values."""

    def __init__(self) -> None:
        self.placeholders: list[str] = []
        self.values: list[Scalar] = []


class BulkInserter:
    """Gathers inserts for a connection. Call `wait` before any other use of that connection."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._batch: dict[str, _Insert] = defaultdict(_Insert)
        self._bytes = self._rows = 0
        self._thread: ThreadPoolExecutor | None = None
        self._submitted: list[Future[None]] = []
        self.now_and_then: Callable[[], None] = lambda: None
        """Is called on the thread after every few batches."""
        self._batches = 0
        self._failure: apsw.Error | None = None

    def add(self, start: str, placeholders: str, values: tuple[Scalar, ...], size: int) -> None:
        """Queues a row of `size` bytes. Those with the same `start` are inserted in this order.

        `start` is a statement up to and including `VALUES`. `placeholders` is such as `(?, ?)`.
        """
        insert = self._batch[start]
        insert.placeholders.append(placeholders)
        insert.values += values
        self._bytes += size
        self._rows += 1
        if self._bytes >= _BATCH_BYTES or self._rows >= _BATCH_ROWS:
            self._submit()

    def _submit(self) -> None:
        """Hands the gathered rows to the thread, and waits if that is far behind."""
        self._thread = self._thread or ThreadPoolExecutor(1)
        self._submitted.append(self._thread.submit(self._execute, self._take_batch()))
        self._batches += 1
        if self._batches % _BATCHES_PER_CALL == 0:
            self._submitted.append(self._thread.submit(self.now_and_then))
        while len(self._submitted) > _MAX_BATCHES_WAITING:
            self._submitted.pop(0).result()

    def _take_batch(self) -> dict[str, _Insert]:
        """Returns the gathered rows, and begins a new batch."""
        batch, self._batch = self._batch, defaultdict(_Insert)
        self._bytes = self._rows = 0
        return batch

    def _execute(self, batch: dict[str, _Insert]) -> None:
        """Runs the statements of a batch."""
        if self._failure:  # SQLite may have ended the transaction, so no more must be written
            raise self._failure
        try:
            for start, insert in batch.items():
                sql = start + ",".join(insert.placeholders)
                is_single = len(insert.placeholders) == 1
                self._connection.execute(sql, insert.values, can_cache=is_single)
        except apsw.Error as error:
            self._failure = error
            raise

    def wait(self) -> None:
        """Returns once every queued row is inserted, or raises SQLite's error."""
        while self._submitted:
            self._submitted.pop(0).result()
        if self._batch:
            self._execute(self._take_batch())

    def close(self) -> None:
        """Drops the rows that are still queued, and ends the thread."""
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
        self._submitted.clear()
        self._take_batch()
