"""Turns the cells found in one database file into candidate rows, each with its faults."""

import hashlib
import re
from collections.abc import Callable

from cursorkit.commands.recover.reasons import Reason
from cursorkit.commands.recover.scan import Area, FoundCell, Link, PageScanner
from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV, HEADERS, ITEMS
from cursorkit.format.stores.raw_rows import (
    RawRow,
    RowEvidence,
    RowVerdict,
    examine,
    is_clean_text,
    read_row,
)
from cursorkit.sqlite.pages.btree import Cell
from cursorkit.sqlite.pages.candidates import CandidateRow, CandidateStore
from cursorkit.sqlite.pages.carve import Carved
from cursorkit.sqlite.pages.database import JOURNAL, MAIN, WAL, Chain, Place
from cursorkit.sqlite.pages.record import MalformedError, read_header, value_size

_FILE_CODES = {MAIN: 0, WAL: 1, JOURNAL: 2}
_SETTINGS_KEY = re.compile(rb"[A-Za-z_][\w$@-]+(?:[./:].*)?")
_READS_PER_PAGE = 32  # real files need a few; more means many cells that share one long chain
_MAX_VALUE_BYTES = 256 << 20


def places_json(places: list[Place]) -> str:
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
        """`current` is the sound database that Cursor uses now. Its rows need no recovery."""
        self._source, self._scanner, self._current, self._candidates = (
            source,
            scanner,
            current,
            candidates,
        )
        database = scanner.database
        self._reads_left = _READS_PER_PAGE * (database.file_pages + database.log_frames) + 10_000
        self.unreadable_rows = 0

    @property
    def exhausted(self) -> bool:
        return self._reads_left <= 0

    def run(self, write_now: Callable[[CandidateRow, RawRow], bool] | None) -> None:
        """`write_now` takes the whole live rows of a damaged database, which nothing outranks."""
        scanner = self._scanner
        if scanner is not self._current:
            for found in scanner.live_rows(self._current):
                self._take(found, write_now)
        for found in scanner.former_rows():
            self._take(found, None)
        self._candidates.doubt_shared_chains(int(Link.PROVEN), Reason.MAYBE_REUSED)

    def _take(
        self, found: FoundCell, write_now: Callable[[CandidateRow, RawRow], bool] | None
    ) -> None:
        cell, is_listed = found.cell, found.area is Area.TABLE
        identity = None
        if not is_listed:
            identity = hashlib.sha256(b"%d %d %b" % (self._source, cell.overflow, cell.local))
            if self._candidates.is_repeat(identity.digest()[:16], cell.rowid):
                return
        try:
            head = self._head(found)
        except MalformedError:
            self.unreadable_rows += is_listed
            return
        table, live = self._place(found, head)
        if live and self._same_as_live(found, live):
            return
        if not is_listed and self._is_copy_of_own_row(found, table, head):
            return
        chain = self._follow(found)
        spare_view = self._scanner.spare.view_for(found.image.place)
        is_from_log = not is_listed and found.view != spare_view
        if is_from_log and not chain.complete:
            return  # the same cell comes again, to be followed through the free pages
        payload = chain.payload
        row = read_row(payload, cell.size) if len(payload) > len(cell.local) else head
        if row.value is None and len(payload) == cell.size and not (is_listed and write_now):
            return  # a former NULL holds nothing
        candidate = self._assess(found, table, row, chain)
        if candidate is None:
            return
        if candidate.problem == Reason.OVERWRITTEN:
            carved = found.carved
            payload = cell.local[: carved.overlapped_at if carved else None]
            if live and live.size == cell.size and live.local.startswith(payload[:-4]):
                return
        candidate.digest = hashlib.sha256(payload).digest()[:16]
        candidate.has_live_row = live is not None and not _holds_null(live)
        if write_now and not candidate.problem and not candidate.is_null:
            candidate.written = write_now(candidate, row)
        claims = [] if is_listed or candidate.overtaken else chain.places
        if is_from_log:
            claims = [*{*claims, *self._scanner.spare.copies_of(chain)}]
        if candidate.problem is None or not candidate.overtaken:
            self._scanner.spare.take(chain.numbers)
        # A later sighting of the same cell may be in a better state than a troubled one.
        is_settled = (
            identity and not found.image.unverified and candidate.problem != Reason.UNVERIFIABLE
        )
        self._candidates.add(
            candidate,
            payload,
            [offset * 4 + _FILE_CODES[file] for file, offset in claims],
            identity.digest()[:16] if identity and is_settled else None,
        )

    def _head(self, found: FoundCell) -> RawRow:
        """The row as far as its cell has it; further only if the key itself overflows."""
        cell = found.cell
        types, body = read_header(cell.local)
        payload = cell.local
        if types and body + value_size(types[0]) > len(payload):
            payload = self._follow(found).payload
            if body + value_size(types[0]) > len(payload):
                raise MalformedError("the key is incomplete")
        return read_row(payload, cell.size)

    def _place(self, found: FoundCell, row: RawRow) -> tuple[str, Cell | None]:
        """The row's table, and the row that the current database has under its key."""
        host = found.image.table if found.image.table != HEADERS else None
        if row.columns:
            tables = [HEADERS]
        elif host and found.carved is None:
            tables = [host]
        else:
            likely = row.evident_table or host or ITEMS
            tables = [likely, ITEMS if likely == DISK_KV else DISK_KV]
        if self._current:
            for table in tables:
                if live := self._current.lookup.by_key(table, row.key):
                    return table, live
        return tables[0], None

    def _same_as_live(self, found: FoundCell, live: Cell) -> bool:
        cell = found.cell
        if cell.size != live.size or not live.local.startswith(cell.local[: len(live.local)]):
            return False
        if not live.overflow or found.link is Link.INFERRED or self._current is None:
            return True
        database = self._current.database
        chain = self._follow(found)
        return not chain.complete or chain.payload == database.follow(live, database.locate).payload

    def _is_copy_of_own_row(self, found: FoundCell, table: str, row: RawRow) -> bool:
        """Page splits leave copies of live cells behind, in a spare or damaged file too."""
        if self._scanner is self._current:
            return False
        own = self._scanner.lookup.by_key(table, row.key)
        cell = found.cell
        return own is not None and own.size == cell.size and own.local.startswith(cell.local)

    def _follow(self, found: FoundCell) -> Chain:
        cell, carved = found.cell, found.carved
        unfollowable = self.exhausted or cell.size > _MAX_VALUE_BYTES or (carved and carved.cut)
        if unfollowable and len(cell.local) < cell.size:
            return Chain(cell.local, [], [], missing=0)
        chain = self._scanner.database.follow(cell, found.view)
        self._reads_left -= len(chain.places)
        return chain

    def _assess(
        self, found: FoundCell, table: str, row: RawRow, chain: Chain
    ) -> CandidateRow | None:
        """None for bytes that only resemble a row."""
        cell, image, carved = found.cell, found.image, found.carved
        verdict = examine(row) if chain.complete else RowVerdict(RowEvidence.BROKEN)
        is_strong = verdict.evidence in (RowEvidence.HASH, RowEvidence.JSON)
        if found.area is not Area.TABLE and not is_clean_text(row.key):
            return None
        if carved and not is_strong and not _looks_real(carved, row):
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
            area=found.area.value,
            overflow=places_json(chain.places),
            link=int(Link.PROVEN if is_proven else found.link),
            evidence=verdict.evidence.value,
            rowid=cell.rowid if cell.rowid is None or cell.rowid < 1 << 63 else None,
            moment=found.moment,
            updated=verdict.updated,
            is_null=row.value is None and chain.complete,
        )
        if carved and (carved.cut or (carved.overlapped_at is not None and not is_strong)):
            candidate.problem, candidate.partial, candidate.overflow = (
                Reason.OVERWRITTEN,
                True,
                "[]",
            )
            chain.numbers, chain.places = [], []
            return candidate
        if candidate.link == Link.INFERRED:
            spare = self._scanner.spare
            is_false = verdict.evidence is RowEvidence.BROKEN or verdict.names_other_key
            candidate.overtaken = (
                chain.misshapen
                or spare.is_mid_chain(cell.overflow)
                or spare.is_reused(chain.missing or 0)
                or (chain.complete and is_false)
            )
        if not chain.complete:
            candidate.problem, candidate.partial = Reason.PAGES_MISSING, True
            if (
                candidate.overtaken and chain.misshapen
            ):  # what was read beyond the cell is not its own
                candidate.problem, candidate.overflow = Reason.OVERWRITTEN, "[]"
        elif image.unverified:
            candidate.problem = Reason.UNCOMMITTED
        elif candidate.overtaken:
            candidate.problem = Reason.MAYBE_REUSED
        else:
            candidate.problem = self._doubt(found, row, chain, verdict, candidate.link)
        if candidate.link == Link.INFERRED:
            # A free page bears no mark of its owner. The start of one value and the end of another
            # can join into valid JSON, in a file that shows no other trace of the second.
            candidate.problem = candidate.problem or Reason.MAYBE_REUSED
        return candidate

    def _doubt(
        self, found: FoundCell, row: RawRow, chain: Chain, verdict: RowVerdict, link: int
    ) -> Reason | None:
        """What speaks against a row whose every byte was found."""
        evidence, carved = verdict.evidence, found.carved
        if evidence in (RowEvidence.HASH, RowEvidence.JSON):
            return None
        if evidence is RowEvidence.OPAQUE and link == Link.INFERRED and self._may_be_trunk(chain):
            return Reason.UNVERIFIABLE
        if carved is None:
            # A page's own list is trusted, odd values and all, unless the file is damaged.
            is_suspect = self._scanner.damaged or link < Link.PROVEN
            return Reason.BAD_CONTENT if is_suspect and evidence is RowEvidence.BROKEN else None
        if evidence is RowEvidence.BROKEN:
            return Reason.BAD_CONTENT
        # Nothing in such a value shows where its key ends, or that its last bytes are its own.
        if not carved.framed or carved.key_guessed or not carved.abuts:
            return Reason.UNVERIFIABLE
        # An interior page's cells, which hold zeros, may have been written over a binary value.
        if evidence is RowEvidence.OPAQUE and b"\0\0" in carved.cell.local[-12:]:
            return Reason.UNVERIFIABLE
        return None

    def _may_be_trunk(self, chain: Chain) -> bool:
        """A page that once listed free pages looks like an overflow page that starts with zeros."""
        read = self._scanner.database.read_bytes
        return any(read(file, offset + 4, 2) == b"\0\0" for file, offset in chain.places)


def _looks_real(carved: Carved, row: RawRow) -> bool:
    """Binary data is full of short runs that would pass for a cell."""
    key_end = carved.cell.local[0] + len(row.key)
    if carved.overlapped_at is not None and carved.overlapped_at < key_end:
        return False
    if _is_known(row):
        return True
    if (
        carved.cut
        or carved.overlapped_at is not None
        or (carved.key_guessed and ord(":") in row.key)
    ):
        return False
    is_delimited = carved.abuts or carved.cell.rowid is not None
    return carved.framed and is_delimited and _SETTINGS_KEY.fullmatch(row.key) is not None


def _is_known(row: RawRow) -> bool:
    return bool(row.columns) or keys.family_of(row.key.decode("latin-1")) is not None


def _holds_null(cell: Cell) -> bool:
    """Cursor deletes a chat by storing NULL under its keys."""
    try:
        types, _ = read_header(cell.local)
    except MalformedError:
        return False
    return len(types) == 2 and types[1] == 0
