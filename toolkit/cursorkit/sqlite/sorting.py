"""Sorts more items than should be held in memory."""

import os
from collections.abc import Iterator

import apsw

from cursorkit.sqlite.database import Database, explain
from cursorkit.system.scratch import Scratch


class Sorter:
    """A stable sort of texts by a number, in a database in the private scratch directory."""

    def __init__(self, scratch: Scratch) -> None:
        self._path = scratch.new_path("sorted.db")
        self._connection = apsw.Connection(os.fspath(self._path))
        scratch.on_close(self._connection.close)
        self._connection.execute(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN; "
            "CREATE TABLE items (rank INTEGER, item TEXT); CREATE INDEX by_rank ON items (rank)"
        ).fetchall()

    def add(self, rank: int, item: str) -> None:
        try:
            self._connection.execute("INSERT INTO items VALUES (?, ?)", (rank, item))
        except apsw.Error as error:
            raise explain(error, self._path) from error

    def in_order(self) -> Iterator[str]:
        database = Database(self._connection, self._path)
        return (item for (item,) in database.query("SELECT item FROM items ORDER BY rank, rowid"))
