"""Keeps the rows that a recovery finds in temporary files, until they can all be compared."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import apsw

_FLAG_SHARED_CHAINS = """
DROP TABLE IF EXISTS rivals;
CREATE INDEX places ON claims (place);

-- Pairs of different rows that share an overflow page. The limit keeps a hostile file linear.
CREATE TABLE rivals AS
WITH shared AS (SELECT place FROM claims GROUP BY 1 HAVING count(*) > 1),
pairs AS MATERIALIZED (
    SELECT DISTINCT mine.find AS find, theirs.find AS rival
    FROM shared CROSS JOIN claims AS mine USING (place)
    CROSS JOIN claims AS theirs ON theirs.rowid IN (
        SELECT rowid FROM claims WHERE place = shared.place LIMIT 16))
SELECT find, rival FROM pairs
JOIN finds AS mine ON mine.id = find JOIN finds AS theirs ON theirs.id = rival
WHERE mine.digest != theirs.digest;
DROP INDEX places; DELETE FROM claims;

-- A row loses the page to a rival that has a stronger link and no problem.
UPDATE finds SET overtaken = 1, problem = coalesce(problem, :reason) WHERE id IN (
    SELECT find FROM rivals
    JOIN finds AS mine ON mine.id = find JOIN finds AS theirs ON theirs.id = rival
    WHERE theirs.link > mine.link AND theirs.problem IS NULL);

-- If two rivals have equal, unproven links, the page may belong to either.
UPDATE finds SET problem = coalesce(problem, :reason) WHERE id IN (
    SELECT find FROM rivals
    JOIN finds AS mine ON mine.id = find JOIN finds AS theirs ON theirs.id = rival
    WHERE mine.link = theirs.link AND mine.link < :proven AND NOT theirs.overtaken);
"""


@dataclass(slots=True)
class CandidateRow:
    """One version of one row, as seen in one place."""

    source: int  # numbers the file among a database and its spare copies, from the newest
    table: str
    key: bytes
    size: int  # of the whole record
    digest: bytes  # of as much of the record as was found
    file: str
    page: int
    offset: int
    area: str
    overflow: str  # the places of its overflow pages, as JSON
    link: int  # how certain it is that the overflow pages are this row's; higher is surer
    evidence: str  # what the value's content shows about whether it is intact
    rowid: int | None = None
    moment: int | None = None  # the last commit in the current log at which the row was live
    updated: float | None = None  # the time of last change that the value itself records
    problem: str | None = None  # why the row can't be trusted
    partial: bool = False  # only part of the record was found
    overtaken: bool = False  # its overflow pages are known to have been reused
    is_null: bool = False
    has_live_row: bool = False
    written: bool = False  # it is in the new database already, and not in the spool
    spool_offset: int = 0
    spool_size: int = 0
    id: int | None = None


_FIELD_NAMES = [field.name for field in fields(CandidateRow)]
_values_without_id = attrgetter(*_FIELD_NAMES[:-1])
_COLUMNS = ", ".join(f'"{name}"' for name in _FIELD_NAMES[:-1])
_INSERT = f"INSERT INTO finds VALUES ({'?, ' * (len(_FIELD_NAMES) - 1)}NULL)"


class CandidateStore:
    """Stores the candidate rows found in one database and its spare copies.

    Their descriptions go into an SQLite database, and their payloads into a spool file. The caller
    removes both files.
    """

    def __init__(self, database: Path, spool: Path) -> None:
        self._spool = open(spool, "w+b", buffering=1 << 16)  # noqa: SIM115 (closed by close)
        self._spool_length = 0
        self.count = 0
        self.unwritten = 0
        """The number of candidates that were not yet in the new database when they were added."""
        self._connection = apsw.Connection(os.fspath(database))
        self._execute = self._connection.execute
        # `finds` holds the candidates, `claims` the overflow pages that each one uses, and `seen`
        # the cell that each came from.
        self._execute(
            f"""PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;
            CREATE TABLE finds ({_COLUMNS}, id INTEGER PRIMARY KEY);
            CREATE TABLE claims (place, find);
            CREATE TABLE seen (cell PRIMARY KEY, find) WITHOUT ROWID;
            BEGIN"""
        ).fetchall()

    def add(
        self, candidate: CandidateRow, payload: bytes, claims: list[int], cell: bytes | None
    ) -> None:
        """Stores a candidate row, and its payload unless the row is written already.

        `claims` identify its overflow pages. `cell` identifies its cell, so that `is_repeat`
        recognises later sightings.
        """
        if not candidate.written:
            self.unwritten += 1
            candidate.spool_offset = self._spool_length
            candidate.spool_size = len(payload)
            self._spool_length += self._spool.write(payload)
        self._execute(_INSERT, _values_without_id(candidate))
        self.count += 1
        if claims:
            rows = [(place, self.count) for place in claims]
            self._connection.executemany("INSERT INTO claims VALUES (?, ?)", rows)
        if cell:
            self._execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (cell, self.count))

    def is_repeat(self, cell: bytes, rowid: int | None) -> bool:
        """Returns True if a candidate from an identical cell is stored already.

        If that candidate lacks a rowid, it is given this one.
        """
        candidate_id = self._execute("SELECT find FROM seen WHERE cell = ?", (cell,)).get
        if candidate_id and rowid is not None and rowid < 1 << 63:
            self._execute(
                'UPDATE finds SET "rowid" = ? WHERE id = ? AND "rowid" IS NULL',
                (rowid, candidate_id),
            )
        return candidate_id is not None

    def payload(self, candidate: CandidateRow) -> bytes:
        """Reads a candidate's payload back from the spool file."""
        self._spool.seek(candidate.spool_offset)
        return self._spool.read(candidate.spool_size)

    def by_key(self) -> Iterator[list[CandidateRow]]:
        """Yields the candidates grouped by table and key, skipping groups that are all written."""
        self._execute('CREATE INDEX IF NOT EXISTS keys ON finds ("table", key)')
        rows = self._execute(
            'SELECT * FROM finds INDEXED BY keys WHERE ("table", key) IN '
            '(SELECT "table", key FROM finds WHERE NOT written) ORDER BY "table", key'
        )
        candidates = (CandidateRow(*row) for row in rows)
        for _, group in groupby(candidates, key=attrgetter("table", "key")):
            yield list(group)

    def doubt_shared_chains(self, proven: int, reason: str) -> None:
        """Flags each candidate that shares an overflow page with a different row.

        `reason` becomes the candidate's problem, unless it has one already. Candidates whose `link`
        is `proven` are exempt.
        """
        self._execute(_FLAG_SHARED_CHAINS, {"proven": proven, "reason": reason}).fetchall()

    def close(self) -> None:
        """Closes the database and the spool file, without removing them."""
        self._connection.close(True)
        self._spool.close()
