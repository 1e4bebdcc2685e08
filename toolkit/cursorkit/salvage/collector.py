"""Turns the cells found in one database file into candidate rows, each with its faults."""

import hashlib
import re
from collections.abc import Callable

from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV, HEADERS, ITEMS
from cursorkit.format.stores.raw_rows import (
    RawRow,
    RowEvidence,
    RowVerdict,
    check_value,
    is_clean_text,
    read_row,
)
from cursorkit.salvage.output import Reason
from cursorkit.salvage.scan import Area, ChainTrust, FoundCell, PageScanner
from cursorkit.sqlite.pages.btree import Cell
from cursorkit.sqlite.pages.candidates import CandidateRow, CandidateStore
from cursorkit.sqlite.pages.carve import Carved
from cursorkit.sqlite.pages.database import JOURNAL, MAIN, WAL, Chain, Place
from cursorkit.sqlite.pages.record import MalformedError, read_header, value_size

WriteRow = Callable[[CandidateRow, RawRow], bool]
"""Writes a row to the new database at once, and returns True if the row was added."""

_FILE_CODES = {MAIN: 0, WAL: 1, JOURNAL: 2}  # packed with an offset, to identify a page image
_SETTINGS_KEY = re.compile(rb"[A-Za-z_][\w$@-]+(?:[./:].*)?")
_READS_PER_PAGE = 32  # real files need a few; more means many cells that share one long chain
_MAX_VALUE_BYTES = 256 << 20


def places_json(places: list[Place]) -> str:
    """Returns the places of pages as a JSON array of [file suffix, offset] pairs."""
    return "[" + ",".join(f'["{file}",{offset}]' for file, offset in places) + "]"


class CandidateCollector:
    """Reads each found cell's row, and judges whether it can be trusted."""

    def __init__(
        self,
        source: int,
        scanner: PageScanner,
        current: PageScanner | None,
        candidates: CandidateStore,
    ) -> None:
        """Prepares to collect the rows of one file, whose number among its backups is `source`.

        `current` scans the database that Cursor uses now, if that is sound. Its rows need no
        recovery.
        """
        self._source = source
        self._scanner = scanner
        self._current = current
        self._candidates = candidates
        database = scanner.database
        self._reads_left = _READS_PER_PAGE * (database.file_pages + database.log_frames) + 10_000
        self.unreadable_rows = 0
        """The number of rows that a table lists, but whose key can't be read."""

    @property
    def is_out_of_reads(self) -> bool:
        """Returns True once the limit on reading overflow pages is used up."""
        return self._reads_left <= 0

    def run(self, write_now: WriteRow | None) -> None:
        """Adds every row in the file that may need recovery to the candidate store.

        `write_now` takes the whole live rows of a damaged database, which nothing outranks.
        """
        scanner = self._scanner
        if scanner is not self._current:
            for found_cell in scanner.live_rows(self._current):
                self._collect_cell(found_cell, write_now)
        for found_cell in scanner.former_rows():
            self._collect_cell(found_cell, None)
        self._candidates.doubt_shared_chains(int(ChainTrust.PROVEN), Reason.MAYBE_REUSED)

    def _collect_cell(self, found_cell: FoundCell, write_now: WriteRow | None) -> None:
        """Stores a cell's row as a candidate, unless it is a repeat, a live row's copy or noise."""
        cell = found_cell.cell
        is_in_table = found_cell.area is Area.TABLE
        fingerprint = None
        if not is_in_table:
            identity = b"%d %d %b" % (self._source, cell.overflow, cell.local)
            fingerprint = hashlib.sha256(identity).digest()[:16]
            if self._candidates.is_repeat(fingerprint, cell.rowid):
                return
        try:
            row_start = self._read_row_start(found_cell)
        except MalformedError:
            if is_in_table:
                self.unreadable_rows += 1
            return
        table, live_cell = self._table_and_live_cell(found_cell, row_start)
        if live_cell and self._is_same_as_live(found_cell, live_cell):
            return
        if not is_in_table and self._is_copy_of_own_row(found_cell, table, row_start):
            return
        chain = self._follow_chain(found_cell)
        spare_view = self._scanner.spare_pages.view_for(found_cell.image.place)
        is_from_log = not is_in_table and found_cell.view != spare_view
        if is_from_log and not chain.complete:
            return  # the same cell comes again, to be followed through the free pages
        payload = chain.payload
        row = read_row(payload, cell.size) if len(payload) > len(cell.local) else row_start
        if row.value is None and len(payload) == cell.size and not (is_in_table and write_now):
            return  # a former NULL holds nothing
        candidate = self._build_candidate(found_cell, table, row, chain)
        if candidate is None:
            return
        if candidate.problem == Reason.OVERWRITTEN:
            carved = found_cell.carved
            intact_end = carved.overlapped_at if carved else None
            payload = cell.local[:intact_end]
            if (
                live_cell
                and live_cell.size == cell.size
                and live_cell.local.startswith(payload[:-4])
            ):
                return  # this is only a damaged copy of the live row
        candidate.digest = hashlib.sha256(payload).digest()[:16]
        candidate.has_live_row = live_cell is not None and not _holds_null(live_cell)
        if write_now and not candidate.problem and not candidate.is_null:
            candidate.written = write_now(candidate, row)
        claimed_places = [] if is_in_table or candidate.overtaken else chain.places
        if is_from_log:
            claimed_places = list({*claimed_places, *self._scanner.spare_pages.copies_of(chain)})
        if candidate.problem is None or not candidate.overtaken:
            self._scanner.spare_pages.claim(chain.numbers)
        if found_cell.image.unverified or candidate.problem == Reason.UNVERIFIABLE:
            fingerprint = None  # the same cell may come again in a better state, and must count
        claims = [offset * 4 + _FILE_CODES[file] for file, offset in claimed_places]
        self._candidates.add(candidate, payload, claims, fingerprint)

    def _read_row_start(self, found_cell: FoundCell) -> RawRow:
        """Reads as much of a row as its cell holds, and more only if the key itself overflows."""
        cell = found_cell.cell
        types, key_start = read_header(cell.local)
        payload = cell.local
        if types and key_start + value_size(types[0]) > len(payload):
            payload = self._follow_chain(found_cell).payload
            if key_start + value_size(types[0]) > len(payload):
                raise MalformedError("the key is incomplete")
        return read_row(payload, cell.size)

    def _table_and_live_cell(self, found_cell: FoundCell, row: RawRow) -> tuple[str, Cell | None]:
        """Returns a row's likeliest table, and the current database's cell for the same key."""
        page_table = found_cell.image.table if found_cell.image.table != HEADERS else None
        if row.columns:
            tables = [HEADERS]
        elif page_table and found_cell.carved is None:
            tables = [page_table]
        else:
            likely = row.evident_table or page_table or ITEMS
            tables = [likely, ITEMS if likely == DISK_KV else DISK_KV]
        if self._current:
            for table in tables:
                if live_cell := self._current.lookup.cell_by_key(table, row.key):
                    return table, live_cell
        return tables[0], None

    def _is_same_as_live(self, found_cell: FoundCell, live_cell: Cell) -> bool:
        """Returns True unless something shows that a found cell differs from the live row."""
        cell = found_cell.cell
        if cell.size != live_cell.size:
            return False
        if not live_cell.local.startswith(cell.local[: len(live_cell.local)]):
            return False
        if not live_cell.overflow or found_cell.trust is ChainTrust.INFERRED:
            return True
        if self._current is None:
            return True
        database = self._current.database
        chain = self._follow_chain(found_cell)
        if not chain.complete:
            return True
        return chain.payload == database.follow(live_cell, database.locate).payload

    def _is_copy_of_own_row(self, found_cell: FoundCell, table: str, row: RawRow) -> bool:
        """Returns True if a cell in a backup or a damaged file copies a live row of that file.

        Page splits leave such copies of live cells behind.
        """
        if self._scanner is self._current:
            return False
        own = self._scanner.lookup.cell_by_key(table, row.key)
        cell = found_cell.cell
        return own is not None and own.size == cell.size and own.local.startswith(cell.local)

    def _follow_chain(self, found_cell: FoundCell) -> Chain:
        """Joins a cell with its overflow pages, within the limits on reads and on value size."""
        cell = found_cell.cell
        carved = found_cell.carved
        unfollowable = (
            self.is_out_of_reads or cell.size > _MAX_VALUE_BYTES or (carved and carved.cut)
        )
        if unfollowable and len(cell.local) < cell.size:
            return Chain(cell.local, [], [], missing=0)
        chain = self._scanner.database.follow(cell, found_cell.view)
        self._reads_left -= len(chain.places)
        return chain

    def _build_candidate(
        self, found_cell: FoundCell, table: str, row: RawRow, chain: Chain
    ) -> CandidateRow | None:
        """Builds a row's candidate with its problem, or returns None if it only resembles a row.

        If the cell was partly overwritten, this also empties the lists of pages in `chain`.
        """
        cell = found_cell.cell
        image = found_cell.image
        carved = found_cell.carved
        verdict = check_value(row) if chain.complete else RowVerdict(RowEvidence.BROKEN)
        is_verified = verdict.evidence in (RowEvidence.HASH, RowEvidence.JSON)
        if found_cell.area is not Area.TABLE and not is_clean_text(row.key):
            return None
        if carved and not is_verified and not _looks_like_real_row(carved, row):
            return None
        is_proven = verdict.evidence is RowEvidence.HASH or len(cell.local) == cell.size
        candidate = CandidateRow(
            source=self._source,
            table=table,
            key=bytes(row.key),
            size=cell.size,
            digest=b"",
            file=image.place.file,
            page=image.number,
            offset=image.place.offset + cell.start,
            area=found_cell.area.value,
            overflow=places_json(chain.places),
            link=int(ChainTrust.PROVEN if is_proven else found_cell.trust),
            evidence=verdict.evidence.value,
            rowid=cell.rowid if cell.rowid is None or cell.rowid < 1 << 63 else None,
            moment=found_cell.last_live_commit,
            updated=verdict.updated,
            is_null=row.value is None and chain.complete,
        )
        if carved and (carved.cut or (carved.overlapped_at is not None and not is_verified)):
            candidate.problem = Reason.OVERWRITTEN
            candidate.partial = True
            candidate.overflow = "[]"
            chain.numbers = []
            chain.places = []
            return candidate
        if candidate.link == ChainTrust.INFERRED:
            spare = self._scanner.spare_pages
            has_wrong_content = verdict.evidence is RowEvidence.BROKEN or verdict.names_other_key
            candidate.overtaken = (
                chain.misshapen
                or spare.is_mid_chain(cell.overflow)
                or spare.is_reused(chain.missing or 0)
                or (chain.complete and has_wrong_content)
            )
        if not chain.complete:
            candidate.problem = Reason.PAGES_MISSING
            candidate.partial = True
            if candidate.overtaken and chain.misshapen:
                # What was read beyond the cell belongs to something else.
                candidate.problem = Reason.OVERWRITTEN
                candidate.overflow = "[]"
        elif image.unverified:
            candidate.problem = Reason.UNCOMMITTED
        elif candidate.overtaken:
            candidate.problem = Reason.MAYBE_REUSED
        else:
            candidate.problem = self._reason_to_doubt(found_cell, chain, verdict, candidate.link)
        if candidate.link == ChainTrust.INFERRED and not candidate.problem:
            # A free page bears no mark of its owner. The start of one value and the end of another
            # can join into valid JSON, in a file that shows no other trace of the second.
            candidate.problem = Reason.MAYBE_REUSED
        return candidate

    def _reason_to_doubt(
        self, found_cell: FoundCell, chain: Chain, verdict: RowVerdict, trust: int
    ) -> Reason | None:
        """Returns what speaks against a row whose every byte was found, or None if nothing does."""
        evidence = verdict.evidence
        carved = found_cell.carved
        if evidence in (RowEvidence.HASH, RowEvidence.JSON):
            return None
        is_opaque = evidence is RowEvidence.OPAQUE
        if is_opaque and trust == ChainTrust.INFERRED and self._may_include_trunk(chain):
            return Reason.UNVERIFIABLE
        if carved is None:
            # A cell that its page lists is trusted, odd values and all, unless the file is damaged
            # or the cell's overflow pages are not proven.
            is_suspect = self._scanner.damaged or trust < ChainTrust.PROVEN
            return Reason.BAD_CONTENT if is_suspect and evidence is RowEvidence.BROKEN else None
        if evidence is RowEvidence.BROKEN:
            return Reason.BAD_CONTENT
        # Nothing in plain text or binary data shows where the key ends, or that the last bytes
        # are the value's own.
        if not carved.framed or carved.key_guessed or not carved.abuts:
            return Reason.UNVERIFIABLE
        # An interior page's cells, which hold zeros, may have been written over a binary value.
        if is_opaque and b"\0\0" in carved.cell.local[-12:]:
            return Reason.UNVERIFIABLE
        return None

    def _may_include_trunk(self, chain: Chain) -> bool:
        """Returns True if a page of an overflow chain may really be a former freelist trunk.

        Such a trunk looks like an overflow page whose content starts with zeros.
        """
        read = self._scanner.database.read_bytes
        return any(read(file, offset + 4, 2) == b"\0\0" for file, offset in chain.places)


def _looks_like_real_row(carved: Carved, row: RawRow) -> bool:
    """Returns True if a carved cell's key and framing make it likely to be one of Cursor's rows.

    Binary data is full of short runs that would pass for a cell.
    """
    key_end = carved.cell.local[0] + len(row.key)
    if carved.overlapped_at is not None and carved.overlapped_at < key_end:
        return False
    if _is_known_kind(row):
        return True
    if carved.cut or carved.overlapped_at is not None:
        return False
    if carved.key_guessed and ord(":") in row.key:
        return False
    is_delimited = carved.abuts or carved.cell.rowid is not None
    return carved.framed and is_delimited and _SETTINGS_KEY.fullmatch(row.key) is not None


def _is_known_kind(row: RawRow) -> bool:
    """Returns True if a row is a chat's header, or has a key of a known family."""
    return bool(row.columns) or keys.family_of(row.key.decode("latin-1")) is not None


def _holds_null(cell: Cell) -> bool:
    """Returns True if a cell's value is NULL, which Cursor stores under a deleted chat's keys."""
    try:
        types, _ = read_header(cell.local)
    except MalformedError:
        return False
    return len(types) == 2 and types[1] == 0
