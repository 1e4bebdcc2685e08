"""Holds everything that was found on disk, not in memory, until all of it can be compared."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import apsw


@dataclass(slots=True)
class CandidateRow:
    """One version of one row, as seen in one place."""

    source: int  # the database file, counted within its family from the newest
    table: str
    key: bytes
    size: int  # of the whole record
    digest: bytes  # of as much of the record as was found
    file: str
    page: int
    offset: int
    area: str
    overflow: str  # the places of its overflow pages, as JSON
    link: int
    evidence: str
    rowid: int | None = None
    moment: int | None = None
    updated: float | None = None  # the value's own time of last change
    problem: str | None = None
    partial: bool = False
    overtaken: bool = False  # its overflow pages are known to have served something else
    is_null: bool = False
    has_live_row: bool = False
    written: bool = False  # it is in the new database already, and not in the spool
    spool_offset: int = 0
    spool_size: int = 0
    id: int | None = None


_NAMES = [field.name for field in fields(CandidateRow)]
_values = attrgetter(*_NAMES[:-1])
_COLUMNS = ", ".join(f'"{name}"' for name in _NAMES[:-1])
_INSERT = f"INSERT INTO finds VALUES ({'?, ' * (len(_NAMES) - 1)}NULL)"


class CandidateStore:
    """The finds of one database and its spare copies. The caller removes the two files."""

    def __init__(self, database: Path, spool: Path) -> None:
        self._spool = open(spool, "w+b", buffering=1 << 16)  # noqa: SIM115 (closed by close)
        self._spooled = 0
        self.count = self.unwritten = 0
        self._connection = apsw.Connection(os.fspath(database))
        self._run = self._connection.execute
        self._run(
            f"""PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;
            CREATE TABLE finds ({_COLUMNS}, id INTEGER PRIMARY KEY);
            CREATE TABLE claims (place, find);
            CREATE TABLE seen (cell PRIMARY KEY, find) WITHOUT ROWID;
            BEGIN"""
        ).fetchall()

    def add(
        self, find: CandidateRow, payload: bytes, claims: list[int], cell: bytes | None
    ) -> None:
        """`claims` identify its overflow pages. `cell` marks later sightings of it as repeats."""
        if not find.written:
            self.unwritten += 1
            find.spool_offset, find.spool_size = self._spooled, len(payload)
            self._spooled += self._spool.write(payload)
        self._run(_INSERT, _values(find))
        self.count += 1
        if claims:
            rows = [(place, self.count) for place in claims]
            self._connection.executemany("INSERT INTO claims VALUES (?, ?)", rows)
        if cell:
            self._run("INSERT OR IGNORE INTO seen VALUES (?, ?)", (cell, self.count))

    def is_repeat(self, cell: bytes, rowid: int | None) -> bool:
        """Whether this cell is known. A repeat may still supply the rowid that the first lacked."""
        find = self._run("SELECT find FROM seen WHERE cell = ?", (cell,)).get
        if find and rowid is not None and rowid < 1 << 63:
            self._run(
                'UPDATE finds SET "rowid" = ? WHERE id = ? AND "rowid" IS NULL', (rowid, find)
            )
        return find is not None

    def payload(self, find: CandidateRow) -> bytes:
        self._spool.seek(find.spool_offset)
        return self._spool.read(find.spool_size)

    def by_key(self) -> Iterator[list[CandidateRow]]:
        """All the finds of each key, unless every one of them is written already."""
        self._run('CREATE INDEX IF NOT EXISTS keys ON finds ("table", key)')
        rows = self._run(
            'SELECT * FROM finds INDEXED BY keys WHERE ("table", key) IN '
            '(SELECT "table", key FROM finds WHERE NOT written) ORDER BY "table", key'
        )
        for _, finds in groupby(
            (CandidateRow(*row) for row in rows), key=attrgetter("table", "key")
        ):
            yield list(finds)

    def doubt_shared_chains(self, proven: int, reason: str) -> None:
        """Give `reason` as the problem of each find that runs through a page of another row's.

        A find whose link is `proven` has nothing to fear.
        """
        self._run(_JUDGE_CHAINS, {"proven": proven, "reason": reason}).fetchall()

    def close(self) -> None:
        self._connection.close(True)
        self._spool.close()


_JUDGE_CHAINS = """
DROP TABLE IF EXISTS rivals;
CREATE INDEX places ON claims (place);

-- Pairs of different rows that run through one page. The limit keeps a hostile file linear.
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

-- A better attested rival settles the matter.
UPDATE finds SET overtaken = 1, problem = coalesce(problem, :reason) WHERE id IN (
    SELECT find FROM rivals
    JOIN finds AS mine ON mine.id = find JOIN finds AS theirs ON theirs.id = rival
    WHERE theirs.link > mine.link AND theirs.problem IS NULL);

-- Between equals, nothing does.
UPDATE finds SET problem = coalesce(problem, :reason) WHERE id IN (
    SELECT find FROM rivals
    JOIN finds AS mine ON mine.id = find JOIN finds AS theirs ON theirs.id = rival
    WHERE mine.link = theirs.link AND mine.link < :proven AND NOT theirs.overtaken);
"""
