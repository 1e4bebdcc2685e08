"""Sorts more items than should be held in memory."""

import os
from collections.abc import Iterator

import apsw

from cursorkit.sqlite.database import Database, explain_sqlite_error
from cursorkit.system.scratch import Scratch

_BATCH_SIZE = 1000


class Sorter:
    """Sorts byte strings by a number, stably, in a database in the private scratch directory."""

    def __init__(self, scratch: Scratch) -> None:
        self._path = scratch.new_path("sorted.db")
        self._connection = apsw.Connection(os.fspath(self._path))
        self._buffer: list[tuple[int, bytes]] = []
        scratch.on_close(self._connection.close)
        self._connection.execute(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN; "
            "CREATE TABLE items (rank INTEGER, item BLOB); CREATE INDEX by_rank ON items (rank)"
        ).fetchall()

    def add(self, rank: int, item: bytes) -> None:
        """Adds an item, to be sorted by `rank`."""
        self._buffer.append((rank, item))
        if len(self._buffer) >= _BATCH_SIZE:
            self._flush()

    def _flush(self) -> None:
        """Moves the buffered items into the database."""
        try:
            self._connection.executemany("INSERT INTO items VALUES (?, ?)", self._buffer)
        except apsw.Error as error:
            raise explain_sqlite_error(error, self._path) from error
        self._buffer.clear()

    def in_order(self) -> Iterator[bytes]:
        """Yields the items by rising rank. Equal ranks keep the order in which they were added."""
        self._flush()
        database = Database(self._connection, self._path)
        return (item for (item,) in database.query("SELECT item FROM items ORDER BY rank, rowid"))
