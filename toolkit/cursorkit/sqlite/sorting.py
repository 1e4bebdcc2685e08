"""Sorts more items than should be held in memory."""

import os
from collections.abc import Iterator

import apsw

from cursorkit.sqlite.database import Database, explain
from cursorkit.system.scratch import Scratch

_AT_ONCE = 1000


class Sorter:
    """A stable sort of byte strings by a number, in a database in the private scratch directory."""

    def __init__(self, scratch: Scratch) -> None:
        self._path = scratch.new_path("sorted.db")
        self._connection = apsw.Connection(os.fspath(self._path))
        self._waiting: list[tuple[int, bytes]] = []
        scratch.on_close(self._connection.close)
        self._connection.execute(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN; "
            "CREATE TABLE items (rank INTEGER, item BLOB); CREATE INDEX by_rank ON items (rank)"
        ).fetchall()

    def add(self, rank: int, item: bytes) -> None:
        self._waiting.append((rank, item))
        if len(self._waiting) >= _AT_ONCE:
            self._store()

    def _store(self) -> None:
        try:
            self._connection.executemany("INSERT INTO items VALUES (?, ?)", self._waiting)
        except apsw.Error as error:
            raise explain(error, self._path) from error
        self._waiting.clear()

    def in_order(self) -> Iterator[bytes]:
        self._store()
        database = Database(self._connection, self._path)
        return (item for (item,) in database.query("SELECT item FROM items ORDER BY rank, rowid"))
