"""Recovers one database together with its backups, and chooses the best version of each row."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from cursorkit.commands.recover.collector import CandidateCollector, places_json
from cursorkit.commands.recover.output import Origin, RecoveryOutput, printable
from cursorkit.commands.recover.reasons import Reason, RowStatus
from cursorkit.commands.recover.scan import Area, PageScanner
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format.stores.raw_rows import RawRow, read_row
from cursorkit.reporting import Progress, Warnings
from cursorkit.sqlite.pages.candidates import CandidateRow, CandidateStore
from cursorkit.sqlite.pages.database import JOURNAL, WAL, RawDatabase
from cursorkit.sqlite.pages.record import MalformedError, Text
from cursorkit.sqlite.reader import DatabaseReader
from cursorkit.system import copying
from cursorkit.system.files import sidecar

_FREE_BLOCK_HEADER = 4
_MOST_COMPARED = 32  # keeps the work linear for a key with thousands of versions


class ChosenVersion(NamedTuple):
    candidate: CandidateRow
    status: RowStatus
    reason: Reason | None
    is_chosen: bool = False  # for the new database


def choose_version(
    versions: list[CandidateRow], payload: Callable[[CandidateRow], bytes], include_doubtful: bool
) -> Iterator[ChosenVersion]:
    """Each distinct candidate worth keeping, with its label. At most one is chosen."""
    if len(versions) == 1 and not versions[0].problem and not versions[0].has_live_row:
        yield ChosenVersion(versions[0], RowStatus.EXACT, None, is_chosen=True)
        return
    distinct: dict[bytes, CandidateRow] = {}
    for candidate in sorted(
        versions, key=lambda candidate: (bool(candidate.problem), not candidate.written)
    ):
        distinct.setdefault(candidate.digest, candidate)
    whole = [candidate for candidate in distinct.values() if not candidate.problem]
    troubled = [candidate for candidate in distinct.values() if candidate.problem]
    if troubled:
        same_size = {candidate.size for candidate in troubled}
        known = [
            candidate
            for candidate in distinct.values()
            if not candidate.partial and candidate.size in same_size
        ]
        troubled = [
            candidate
            for candidate in troubled
            if not _is_remnant(candidate, known[:_MOST_COMPARED], payload)
        ]
    chosen = _newest(whole)
    if chosen and _is_superseded(chosen, troubled):
        chosen = None
    if include_doubtful and (chosen is None or chosen.is_null):
        chosen = _newest([f for f in troubled if _is_likely(f) and not f.has_live_row]) or chosen
    for candidate in whole:
        if candidate is chosen:
            yield ChosenVersion(candidate, RowStatus.EXACT, None, is_chosen=True)
        elif not candidate.is_null:
            yield ChosenVersion(candidate, RowStatus.OLDER, Reason.NEWER_VERSION)
    for candidate in troubled:
        status = RowStatus.PARTIAL if candidate.partial else RowStatus.DOUBTFUL
        yield ChosenVersion(candidate, status, Reason(candidate.problem or ""), candidate is chosen)


def _is_likely(candidate: CandidateRow) -> bool:
    """Nothing speaks against it, but that its overflow pages can't be shown to be its own."""
    return candidate.problem == Reason.MAYBE_REUSED and not candidate.overtaken


def _newest(versions: list[CandidateRow]) -> CandidateRow | None:
    newest = None
    for candidate in versions:
        if newest is None or _is_newer(candidate, newest):
            newest = candidate
    return newest


def _is_remnant(
    candidate: CandidateRow, known: list[CandidateRow], payload: Callable[[CandidateRow], bytes]
) -> bool:
    """Whether this is only a damaged copy of a version that was found in a better state."""
    for other in known:
        if (
            other is candidate
            or other.size != candidate.size
            or (other.problem and not candidate.partial)
        ):
            continue
        if other.written:
            return True
        if candidate.partial and payload(other).startswith(
            payload(candidate)[:-_FREE_BLOCK_HEADER]
        ):
            return True
    return False


def _is_superseded(candidate: CandidateRow, troubled: list[CandidateRow]) -> bool:
    if candidate.written:
        return False
    return candidate.has_live_row or any(
        other.problem != Reason.UNCOMMITTED
        and other.size != candidate.size
        and (_is_newer if _is_likely(other) else _outranks)(other, candidate)
        for other in troubled
    )


def _outranks(first: CandidateRow, second: CandidateRow) -> bool | None:
    """Whether `first` was stored after `second`. None if nothing tells."""
    if first.written != second.written:
        return first.written
    if first.is_null != second.is_null:
        return second.is_null
    if first.updated and second.updated and first.updated != second.updated:
        return first.updated > second.updated
    is_listed, other_is_listed = first.area == Area.TABLE, second.area == Area.TABLE
    if first.source == second.source and is_listed != other_is_listed:
        return is_listed
    if first.source != second.source and is_listed and other_is_listed:
        return first.source < second.source
    if first.source == second.source and first.moment != second.moment:
        # What was live during the current log is later than what was already free space.
        return second.moment is None or (first.moment is not None and first.moment > second.moment)
    if first.rowid is not None and second.rowid is not None and first.rowid != second.rowid:
        return first.rowid > second.rowid  # a replaced row gets a new, higher rowid
    return None


def _is_newer(first: CandidateRow, second: CandidateRow) -> bool:
    """With nothing else to go by, the longer: a chat's rows grow as it goes on."""
    known = _outranks(first, second)
    return first.size > second.size if known is None else known


Observer = Callable[[bool, str, RawRow, Origin], None]
"""Is shown each whole row, and whether it went into the new database."""


@dataclass
class SourceReport:
    """One file that was searched."""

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
    reader: DatabaseReader
    output: RecoveryOutput
    warnings: Warnings
    progress: Progress
    include_doubtful: bool


class DatabaseWithBackups:
    """Searches each file, and writes the best version of each row."""

    def __init__(
        self, paths: list[Path], target: Path, context: RecoveryContext, observe: Observer
    ) -> None:
        """`paths` has the database first, then its spare copies, newest first."""
        self._paths, self._target, self._context, self._observe = paths, target, context, observe
        self._names = [printable(path) for path in paths]
        self.reports: dict[int, SourceReport] = {}
        self._current: PageScanner | None = None

    @contextmanager
    def recovered(self) -> Iterator[None]:
        """Write all that can be found. Within the block, `live_row` can be used."""
        scratch = self._context.reader.scratch
        files = (scratch.new_path("candidates.db"), scratch.new_path("spool"))
        with ExitStack() as stack:
            for file in files:
                stack.callback(file.unlink, missing_ok=True)
            candidates = stack.enter_context(closing(CandidateStore(*files)))
            for source in range(len(self._paths)):
                with ExitStack() as brief:
                    self._search(source, candidates, brief if source else stack)
            self._write(candidates)
            yield

    def live_row(self, table: str, key: bytes) -> tuple[RawRow, Origin] | None:
        """A row of the current database, if that is sound."""
        found = self._current.lookup.find(table, key) if self._current else None
        if self._current is None or found is None:
            return None
        database, (number, cell) = self._current.database, found
        place, chain = database.locate(number), database.follow(cell, database.locate)
        try:
            row = read_row(chain.payload, cell.size)
        except MalformedError:
            return None
        assert place is not None
        offset, overflow = place.offset + cell.start, places_json(chain.places)
        return row, _origin(self._names[0] + place.file, number, offset, Area.TABLE, overflow)

    def _search(self, source: int, candidates: CandidateStore, stack: ExitStack) -> None:
        path, warnings = self._paths[source], self._context.warnings
        if source == 0 and len(self._paths) > 1 and copying.stamp(path) is None:
            return  # only its spare copies are left
        try:
            database = stack.enter_context(_open_raw(self._context.reader, path))
        except UnreadableError as error:
            warnings.add_unreadable(path, str(error))
            return
        scanner = PageScanner(database, self._context.progress)
        survey = scanner.survey
        if not survey.utf8:
            warnings.add_unreadable(path, f"{path} is in UTF-16, which Cursor never writes.")
            return
        self.reports[source] = SourceReport(
            path,
            database.size,
            database.page_size,
            database.page_count,
            survey.free_pages,
            database.log_frames,
            survey.problems,
        )
        if source == 0 and not scanner.damaged:
            self._current = scanner
        before = candidates.count
        collector = CandidateCollector(source, scanner, self._current, candidates)
        collector.run(self._write_row if source == 0 else None)
        self._write_strays(source, scanner)
        if scanner.damaged and not survey.tables and candidates.count == before:
            warnings.add_unreadable(
                path,
                f"{path} holds nothing that looks like a row of Cursor's. "
                "Check that it is the right file.",
            )
        elif scanner.damaged:
            warnings.add(
                f"{path} is damaged, so its readable rows were salvaged: {survey.problems[0]}."
            )
        if collector.unreadable_rows:
            warnings.add(
                f"{path}: {collector.unreadable_rows} rows have no readable key and were left."
            )
        if collector.exhausted:
            warnings.add(f"{path}: too many rows share overflow pages; the last were not followed.")

    def _write(self, candidates: CandidateStore) -> None:
        done = 0
        for versions in candidates.by_key():
            done += sum(not each.written for each in versions)
            self._context.progress("Writing rows", done, candidates.unwritten)
            for candidate, status, reason, is_chosen in choose_version(
                versions, candidates.payload, self._context.include_doubtful
            ):
                if candidate.written:
                    continue
                try:
                    row = read_row(candidates.payload(candidate), candidate.size)._replace(
                        key=Text(candidate.key)
                    )
                except MalformedError:  # only its first bytes are left
                    row = RawRow(Text(candidate.key), None)
                if is_chosen:
                    self._write_row(candidate, row, status, reason)
                elif reason:
                    origin = self._origin(candidate)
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
        origin, output = self._origin(candidate), self._context.output
        added = output.add_row(self._target, status, candidate.table, row, origin, reason)
        if added:
            self.reports[candidate.source].exact += status is RowStatus.EXACT
            self._observe(True, candidate.table, row, origin)
        return added

    def _write_strays(self, source: int, scanner: PageScanner) -> None:
        for number, places, text in scanner.spare.strays():
            file, offset = places[0]
            area = Area.FREELIST if scanner.survey.is_free(number) else Area.LOST_PAGE
            origin = _origin(
                self._names[source] + file, number, offset + 4, area, places_json(places)
            )
            self._context.output.set_aside(
                RowStatus.PARTIAL, Reason.NO_KEY, None, None, text, origin
            )
            self.reports[source].set_aside += 1

    def _origin(self, candidate: CandidateRow) -> Origin:
        file = self._names[candidate.source] + candidate.file
        origin = _origin(file, candidate.page, candidate.offset, candidate.area, candidate.overflow)
        return origin | {
            "rowid": candidate.rowid,
            "check": None if candidate.partial else candidate.evidence,
        }


def _origin(file: str, page: int, offset: int, area: str, overflow: str) -> Origin:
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
    copy = reader.raw_copy(path, may_be_paged=True)
    pages = reader.paged.get(path)
    pages = reader.paged.pop(path) if pages and pages.file == copy else None
    with ExitStack() as stack:
        logs = {suffix: sidecar(copy, suffix) for suffix in (WAL, JOURNAL)}
        if copy != path:
            for file in (copy, *logs.values()):
                stack.callback(file.unlink, missing_ok=True)
        pending = copying.pending_files(copy)
        wal, journal = (
            stack.enter_context(copying.open_source(file)) if file in pending else None
            for file in logs.values()
        )
        yield RawDatabase(
            stack.enter_context(copying.open_source(path if pages else copy)), wal, journal
        )
    # Replaced pages are read too, so here no checkpoint at all may have run.
    if pages and not (pages.moment.holds_for(()) and copying.stamp(path) == pages.moment.stamps[0]):
        raise pages.moment.changed()
    if copy == path and copying.content_stamps(path) != reader.stamps[path]:
        raise CursorkitError(
            f"{path} changed while it was read in place, so the result can't be trusted. "
            "Wait until Cursor is idle, or run without --no-copy."
        )
