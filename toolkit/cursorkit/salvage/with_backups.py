"""Recovers one database together with its backups, and chooses the best version of each row."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format.stores.raw_rows import RawRow, read_row
from cursorkit.reporting import Progress, Warnings
from cursorkit.salvage.collector import CandidateCollector, places_json
from cursorkit.salvage.output import (
    BEST_GUESS,
    Origin,
    Reason,
    RecoveryOutput,
    RowStatus,
    printable_path,
)
from cursorkit.salvage.scan import Area, PageScanner
from cursorkit.sqlite.pages.candidates import CandidateRow, CandidateStore
from cursorkit.sqlite.pages.database import JOURNAL, WAL, RawDatabase
from cursorkit.sqlite.pages.record import MalformedError, Text
from cursorkit.sqlite.reader import DatabaseReader
from cursorkit.system import copying
from cursorkit.system.files import sidecar

_FREE_BLOCK_HEADER = 4  # the bytes that may have been written over the end of a partial row
_MOST_COMPARED = 32  # keeps the work linear for a key with thousands of versions

ReadPayload = Callable[[CandidateRow], bytes]
"""Returns as much of a candidate's record as was found."""

Observer = Callable[[bool, str, RawRow, Origin], None]
"""Is called for each whole row, with True first if the row went into the new database."""


class GradedVersion(NamedTuple):
    """Holds one version of a row with its grade, and says whether it is the one to recover."""

    candidate: CandidateRow
    status: RowStatus
    reason: Reason | None
    is_chosen: bool = False  # True if it goes into the new database
    is_best_guess: bool = False  # True if it is doubtful, and the best that there is for its key


def choose_version(
    versions: list[CandidateRow], payload: ReadPayload, include_doubtful: bool
) -> Iterator[GradedVersion]:
    """Grades the distinct versions of one row that are worth keeping, and chooses at most one."""
    if len(versions) == 1 and not versions[0].problem and not versions[0].has_live_row:
        yield GradedVersion(versions[0], RowStatus.EXACT, None, is_chosen=True)
        return
    # Of candidates with the same bytes, keep one without a problem, or else one already written.
    distinct: dict[bytes, CandidateRow] = {}
    for candidate in sorted(
        versions, key=lambda candidate: (bool(candidate.problem), not candidate.written)
    ):
        distinct.setdefault(candidate.digest, candidate)
    sound = [candidate for candidate in distinct.values() if not candidate.problem]
    flawed = [candidate for candidate in distinct.values() if candidate.problem]
    if flawed:
        flawed_sizes = {candidate.size for candidate in flawed}
        complete = [
            candidate
            for candidate in distinct.values()
            if not candidate.partial and candidate.size in flawed_sizes
        ]
        flawed = [
            candidate
            for candidate in flawed
            if not _is_damaged_copy(candidate, complete[:_MOST_COMPARED], payload)
        ]
    chosen = _newest(sound)
    if chosen and _is_superseded(chosen, flawed):
        chosen = None
    best_guess = None
    if chosen is None or chosen.is_null:
        plausible = [
            candidate
            for candidate in flawed
            if _is_plausible(candidate) and not candidate.has_live_row
        ]
        best_guess = _newest(plausible)
    if include_doubtful and best_guess:
        chosen = best_guess
    for candidate in sound:
        if candidate is chosen:
            yield GradedVersion(candidate, RowStatus.EXACT, None, is_chosen=True)
        elif not candidate.is_null:
            yield GradedVersion(candidate, RowStatus.OLDER, Reason.NEWER_VERSION)
    for candidate in flawed:
        status = RowStatus.PARTIAL if candidate.partial else RowStatus.DOUBTFUL
        reason = Reason(candidate.problem or "")
        yield GradedVersion(candidate, status, reason, candidate is chosen, candidate is best_guess)


def _is_plausible(candidate: CandidateRow) -> bool:
    """Returns True if a row's only flaw is that its overflow pages aren't proven to be its own."""
    return candidate.problem == Reason.MAYBE_REUSED and not candidate.overtaken


def _newest(versions: list[CandidateRow]) -> CandidateRow | None:
    """Returns the version of a row that was most likely stored last, or None if there is none."""
    newest = None
    for candidate in versions:
        if newest is None or _is_likely_newer(candidate, newest):
            newest = candidate
    return newest


def _is_damaged_copy(
    candidate: CandidateRow, complete: list[CandidateRow], payload: ReadPayload
) -> bool:
    """Returns True if a candidate is only a damaged copy of a version found in a better state."""
    for other in complete:
        if other is candidate or other.size != candidate.size:
            continue
        if other.problem and not candidate.partial:
            continue
        if other.written:
            return True
        if candidate.partial:
            intact_part = payload(candidate)[:-_FREE_BLOCK_HEADER]
            if payload(other).startswith(intact_part):
                return True
    return False


def _is_superseded(candidate: CandidateRow, flawed: list[CandidateRow]) -> bool:
    """Returns True if a live row, or a flawed version of another size, is newer than a row."""
    if candidate.written:
        return False
    if candidate.has_live_row:
        return True
    for other in flawed:
        if other.problem == Reason.UNCOMMITTED or other.size == candidate.size:
            continue
        if _is_plausible(other):
            if _is_likely_newer(other, candidate):
                return True
        elif _is_known_newer(other, candidate):
            return True
    return False


def _is_known_newer(first: CandidateRow, second: CandidateRow) -> bool | None:
    """Returns whether the version `first` was stored after `second`, or None if nothing tells."""
    if first.written != second.written:
        return first.written
    if first.is_null != second.is_null:
        return second.is_null
    if first.updated and second.updated and first.updated != second.updated:
        return first.updated > second.updated
    first_is_in_table = first.area == Area.TABLE
    second_is_in_table = second.area == Area.TABLE
    if first.source == second.source and first_is_in_table != second_is_in_table:
        return first_is_in_table
    if first.source != second.source and first_is_in_table and second_is_in_table:
        return first.source < second.source  # the files are numbered from the newest
    if first.source == second.source and first.moment != second.moment:
        # What was live during the current log is later than what was already free space.
        return second.moment is None or (first.moment is not None and first.moment > second.moment)
    if first.rowid is not None and second.rowid is not None and first.rowid != second.rowid:
        return first.rowid > second.rowid  # a replaced row gets a new, higher rowid
    return None


def _is_likely_newer(first: CandidateRow, second: CandidateRow) -> bool:
    """Returns True if the version `first` was probably stored after `second`.

    With nothing else to go by, the longer one wins, since a chat's rows grow as it goes on.
    """
    is_newer = _is_known_newer(first, second)
    return first.size > second.size if is_newer is None else is_newer


@dataclass
class SourceReport:
    """Describes one file that was searched, and counts the rows that came from it."""

    path: Path
    bytes: int
    page_size: int
    pages: int
    free_pages: int
    log_frames: int
    damage: list[str]
    exact: int = 0
    set_aside: int = 0


@dataclass
class RecoveryContext:
    """Holds what all the databases of one recovery share."""

    reader: DatabaseReader
    output: RecoveryOutput
    warnings: Warnings
    progress: Progress
    include_doubtful: bool


class DatabaseWithBackups:
    """Searches a database and its backups, and writes the best version of each row.

    `paths` has the database first, then its backups, newest first. A `source` is an index into
    that list.
    """

    def __init__(
        self, paths: list[Path], target: Path, context: RecoveryContext, observe: Observer
    ) -> None:
        self._paths = paths
        self._target = target
        self._context = context
        self._observe = observe
        self._printable_paths = [printable_path(path) for path in paths]
        self.reports: dict[int, SourceReport] = {}
        self._current: PageScanner | None = None
        """The scanner of the database that Cursor uses now, if that database is sound."""

    @contextmanager
    def recovered(self) -> Iterator[None]:
        """Writes every row that can be found, and keeps the database open for `live_row`."""
        scratch = self._context.reader.scratch
        files = (scratch.new_path("candidates.db"), scratch.new_path("spool"))
        with ExitStack() as stack:
            for file in files:
                stack.callback(file.unlink, missing_ok=True)
            candidates = stack.enter_context(closing(CandidateStore(*files)))
            for source in range(len(self._paths)):
                # A backup is closed as soon as it has been searched.
                with ExitStack() as backup_stack:
                    self._search_file(source, candidates, stack if source == 0 else backup_stack)
            self._write_candidates(candidates)
            yield

    def live_row(self, table: str, key: bytes) -> tuple[RawRow, Origin] | None:
        """Returns a row of the current database with its origin, if that database is sound."""
        if self._current is None:
            return None
        page_and_cell = self._current.lookup.find_by_key(table, key)
        if page_and_cell is None:
            return None
        number, cell = page_and_cell
        database = self._current.database
        place = database.locate(number)
        chain = database.follow(cell, database.locate)
        try:
            row = read_row(chain.payload, cell.size)
        except MalformedError:
            return None
        assert place is not None
        file = self._printable_paths[0] + place.file
        offset = place.offset + cell.start
        return row, _make_origin(file, number, offset, Area.TABLE, places_json(chain.places))

    def _search_file(self, source: int, candidates: CandidateStore, stack: ExitStack) -> None:
        """Collects one file's candidate rows and warns of its damage. `stack` closes the file."""
        path = self._paths[source]
        warnings = self._context.warnings
        if source == 0 and len(self._paths) > 1 and copying.stamp(path) is None:
            return  # the database is gone, and only its backups are left
        try:
            database = stack.enter_context(_open_raw(self._context.reader, path))
        except UnreadableError as error:
            warnings.add_unreadable(path, str(error))
            return
        scanner = PageScanner(database, self._context.progress)
        page_map = scanner.page_map
        if not page_map.is_utf8:
            warnings.add_unreadable(path, f"{path} is in UTF-16, which Cursor never writes.")
            return
        self.reports[source] = SourceReport(
            path=path,
            bytes=database.size,
            page_size=database.page_size,
            pages=database.page_count,
            free_pages=page_map.free_pages,
            log_frames=database.log_frames,
            damage=page_map.problems,
        )
        if source == 0 and not scanner.damaged:
            self._current = scanner
        count_before = candidates.count
        collector = CandidateCollector(source, scanner, self._current, candidates)
        collector.run(self._write_row if source == 0 else None)
        self._set_aside_strays(source, scanner)
        if scanner.damaged and not page_map.tables and candidates.count == count_before:
            warnings.add_unreadable(
                path,
                f"{path} holds nothing that looks like a row of Cursor's. "
                "Check that it is the right file.",
            )
        elif scanner.damaged:
            warnings.add(
                f"{path} is damaged, so its readable rows were salvaged: {page_map.problems[0]}."
            )
        if collector.unreadable_rows:
            warnings.add(
                f"{path}: {collector.unreadable_rows} rows have no readable key and were left."
            )
        if collector.is_out_of_reads:
            warnings.add(f"{path}: too many rows share overflow pages; the last were not followed.")

    def _write_candidates(self, candidates: CandidateStore) -> None:
        """Writes each key's chosen version to the new database, and sets the others aside."""
        done = 0
        for versions in candidates.by_key():
            done += sum(1 for version in versions if not version.written)
            self._context.progress("Writing rows", done, candidates.unwritten)
            graded = choose_version(versions, candidates.payload, self._context.include_doubtful)
            for candidate, status, reason, is_chosen, is_best_guess in graded:
                if candidate.written:
                    continue
                try:
                    row = read_row(candidates.payload(candidate), candidate.size)
                    row = row._replace(key=Text(candidate.key))
                except MalformedError:  # only the row's first bytes are left
                    row = RawRow(Text(candidate.key), None)
                if is_chosen:
                    self._write_row(candidate, row, status, reason)
                elif reason:
                    origin = self._origin_of(candidate)
                    if is_best_guess:
                        origin[BEST_GUESS] = True
                    self._context.output.set_aside(
                        status, reason, candidate.table, row.key, row.value, origin
                    )
                    self.reports[candidate.source].set_aside += 1
                    if status is RowStatus.OLDER:
                        self._observe(False, candidate.table, row, origin)

    def _write_row(
        self,
        candidate: CandidateRow,
        row: RawRow,
        status: RowStatus = RowStatus.EXACT,
        reason: Reason | None = None,
    ) -> bool:
        """Adds a row to the new database and tells the observer. False if its key is taken."""
        origin = self._origin_of(candidate)
        output = self._context.output
        added = output.add_row(self._target, status, candidate.table, row, origin, reason)
        if added:
            if status is RowStatus.EXACT:
                self.reports[candidate.source].exact += 1
            self._observe(True, candidate.table, row, origin)
        return added

    def _set_aside_strays(self, source: int, scanner: PageScanner) -> None:
        """Sets aside the text in one file's overflow pages that belongs to no found row."""
        for first_page, places, text in scanner.spare_pages.strays():
            suffix, offset = places[0]
            file = self._printable_paths[source] + suffix
            area = Area.LOST_PAGE if scanner.page_map.is_lost(first_page) else Area.FREELIST
            origin = _make_origin(file, first_page, offset + 4, area, places_json(places))
            self._context.output.set_aside(
                RowStatus.PARTIAL, Reason.NO_KEY, None, None, text, origin
            )
            self.reports[source].set_aside += 1

    def _origin_of(self, candidate: CandidateRow) -> Origin:
        """Returns the provenance fields of a candidate, with its rowid and its content check."""
        file = self._printable_paths[candidate.source] + candidate.file
        origin = _make_origin(
            file, candidate.page, candidate.offset, candidate.area, candidate.overflow
        )
        return origin | {
            "rowid": candidate.rowid,
            "check": None if candidate.partial else candidate.evidence,
        }


def _make_origin(file: str, page: int, offset: int, area: str, overflow: str) -> Origin:
    """Returns the provenance fields for a place in a file. `overflow` is JSON text."""
    return {
        "source": file,
        "page": page,
        "offset": offset,
        "area": area,
        "overflow": msgspec.Raw(overflow),
        "rowid": None,
        "check": None,
    }


@contextmanager
def _open_raw(reader: DatabaseReader, path: Path) -> Iterator[RawDatabase]:
    """Opens a database and its logs as raw pages, from a private copy where there is one.

    If the original was read in place and changed meanwhile, leaving the block raises an error.
    """
    copy = reader.raw_copy(path, may_be_paged=True)
    # With no room for a whole copy, only the WAL is copied and the main file is read in place.
    paged_copy = None
    if path in reader.paged and reader.paged[path].file == copy:
        paged_copy = reader.paged.pop(path)
    with ExitStack() as stack:
        wal_path = sidecar(copy, WAL)
        journal_path = sidecar(copy, JOURNAL)
        if copy != path:
            for file in (copy, wal_path, journal_path):
                stack.callback(file.unlink, missing_ok=True)
        pending = copying.pending_files(copy)
        wal = journal = None
        if wal_path in pending:
            wal = stack.enter_context(copying.open_source(wal_path))
        if journal_path in pending:
            journal = stack.enter_context(copying.open_source(journal_path))
        main = stack.enter_context(copying.open_source(path if paged_copy else copy))
        yield RawDatabase(main, wal, journal)
    if paged_copy:
        # Replaced pages are read too, so here no checkpoint at all may have run.
        check = paged_copy.consistency
        if not (check.holds_for(()) and copying.stamp(path) == check.stamps[0]):
            raise check.changed()
    if copy == path and copying.content_stamps(path) != reader.stamps[path]:
        raise CursorkitError(
            f"{path} changed while it was read in place, so the result can't be trusted. "
            "Wait until Cursor is idle, or run without --no-copy."
        )
