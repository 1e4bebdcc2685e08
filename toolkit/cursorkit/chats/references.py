"""Works out which chat owns each row, and which shared blobs and files are still cited."""

import os
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format import indexes, keys
from cursorkit.format.blobs import citations
from cursorkit.format.blobs.cited_files import (
    CitedFile,
    FileLink,
    directories_of,
    file_links,
    folder_kind,
    names_file,
)
from cursorkit.format.configuration.secret_members import printable_key
from cursorkit.format.indexes import plans
from cursorkit.format.keys import DISK_KV, KEY_VALUE_TABLES
from cursorkit.format.model import Source
from cursorkit.format.stores.base import Role
from cursorkit.reporting import Progress, Warnings
from cursorkit.sources.layout import DATABASE_NAME, Layout
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import Rowids, map_parts
from cursorkit.sqlite.reader import DatabaseReader
from cursorkit.sqlite.rows import Row
from cursorkit.sqlite.scanning import table_pages

RowOwner = str | int | None
"""What a row belongs to: a chat's id, a blob's number, or None for a row that is always kept."""
_SHARED = object()
_ScannedRow = tuple[str, int, set[bytes], str | None]
"""A key, the size of its value, the blobs that it cites, and why it may cite more."""


def _scan_rowid_range(
    table: str, stored: frozenset[bytes], database: Database, rowids: Rowids
) -> list[_ScannedRow]:
    """Returns the size of each row in a range of a table, and the blobs that it cites."""
    rows = database.scan(table, rowids=rowids)
    return [
        (row.key, row.size, citations.cited_by(row) & stored, citations.undecodable(row))
        for row in rows
    ]


class _TableCitations:
    """Records which row of a table cites which blob, in 12 bytes for each citation."""

    def __init__(self) -> None:
        self._key_hashes, self._blobs = array("q"), array("I")

    def add(self, key: str, blobs: list[int]) -> None:
        """Records that a row cites the blobs with these numbers."""
        self._key_hashes.extend(repeat(hash(key), len(blobs)))
        self._blobs.extend(blobs)

    def cited_without(self, gone: Iterable[str]) -> set[int]:
        """Returns the numbers of the blobs that some row cites whose key is not in `gone`."""
        gone_hashes = set(map(hash, gone))
        pairs = zip(self._key_hashes, self._blobs, strict=True)
        return {blob for key_hash, blob in pairs if key_hash not in gone_hashes}


@dataclass
class RowCitations:
    """Keeps what one scan has found each row to cite, so that a later check needs no second one."""

    digests: list[bytes]
    """The hash of each blob of the global database, by its number."""
    tables: dict[tuple[Path, str], _TableCitations] = field(default_factory=dict)


class References:
    """Maps which chat or blob owns each row, and which blobs each owner cites.

    It reads every row once, with no schema, so it covers unknown key families too. A blob's number
    is its position in `digests`.
    """

    def __init__(self, profile: Profile, database: Database) -> None:
        self._profile, self.database = profile, database
        self._numbers: dict[bytes, int] = {}
        for digest in citations.stored_digests(database):
            self._numbers.setdefault(digest, len(self._numbers))
        self.digests, self._stored = [*self._numbers], frozenset(self._numbers)
        self.bytes: Counter[RowOwner] = Counter()
        self.flaws: dict[RowOwner, str] = {}
        """Why an owner may cite more than was seen."""
        self._roots: dict[RowOwner, set[int]] = defaultdict(set)
        self._edges: dict[int, array[int]] = {}
        self._rows: dict[str, tuple[list[RowOwner], array[int], array[int]]] = {}
        self.citations = RowCitations(self.digests)
        self._roots[None].update(
            number
            for number, digest in enumerate(self.digests)
            if not citations.can_be_traced(digest)
        )
        for table in database.key_value_columns:
            self._add_table(database, table)
        self._add_other_databases()

    def _add_other_databases(self) -> None:
        """Adds the citations in the other databases, whose chats may use global blobs."""
        profile = self._profile
        paths = [
            file.path
            for file in profile.catalog.databases
            if file.is_editor_database and file.role is not Role.GLOBAL
        ]
        for path in (*paths, *profile.layout.agent_host_stores()):
            try:
                other = profile.reader.open(path)
                for table in other.key_value_columns:
                    self._add_table(other, table)
            except UnreadableError:
                self.flaws[None] = f"{path} can't be read"

    def _owner_of(self, key: str) -> RowOwner:
        """Returns the blob number or the chat id that a key of the global database belongs to."""
        if digest := citations.digest_in(key):
            return self._numbers.get(digest)
        chat_id = self._profile.parts.owner_of(key)
        return chat_id and sys.intern(chat_id)  # one string for all of its rows

    def _add_table(self, database: Database, table: str) -> None:
        """Scans a table, and records each row's owner, size and citations."""
        is_global = database.path == self.database.path
        owners: list[RowOwner] = []
        key_sizes, sizes = array("I"), array("q")
        found = _TableCitations()
        scan = partial(_scan_rowid_range, table, self._stored)
        for part in map_parts(
            database, table, scan, "Finding what each chat uses", self._profile.progress
        ):
            for key, size, cited, flaw in part:
                owner = self._owner_of(key) if is_global and table == DISK_KV else None
                if cited:
                    numbers = [self._numbers[digest] for digest in cited]
                    self._add_citations(owner, numbers)
                    found.add(key, numbers)
                if flaw and table in KEY_VALUE_TABLES:
                    self.flaws[owner] = (
                        f"{Source(database.path, table, printable_key(key))}: {flaw}"
                    )
                if is_global:
                    self.bytes[owner] += size
                    owners.append(owner)
                    key_sizes.append(len(key))
                    sizes.append(size)
        self.citations.tables[database.path, table] = found
        if is_global:
            self._rows[table] = owners, key_sizes, sizes

    def _add_citations(self, owner: RowOwner, numbers: list[int]) -> None:
        """Records that a chat or a blob cites each of the given blobs."""
        if isinstance(owner, int):
            self._edges.setdefault(owner, array("I")).extend(numbers)
        else:
            self._roots[owner].update(numbers)

    @property
    def chat_ids(self) -> set[str]:
        """Returns the id of every chat that owns a row, whether or not the catalog knows it."""
        return {owner for owner in self.bytes if isinstance(owner, str)}

    def reached_by(self, owners: Iterable[RowOwner]) -> set[int]:
        """Returns the numbers of the blobs that these owners cite, directly or through others."""
        return self.with_those_cited(
            set[int]().union(*(self._roots.get(owner, ()) for owner in owners))
        )

    def with_those_cited(self, blobs: set[int]) -> set[int]:
        """Returns these blobs together with all the blobs that they cite, at any depth."""
        reached, pending = set(blobs), list(blobs)
        while pending:
            new = set(self._edges.get(pending.pop(), ())) - reached
            reached |= new
            pending += new
        return reached

    def kept_without(self, chat_ids: Collection[str]) -> tuple[set[int], str | None]:
        """Returns the blobs that are still needed once some chats are gone.

        The second value says why that can't be trusted, if it can't.
        """
        others = [None, *(chat_id for chat_id in self.chat_ids if chat_id not in chat_ids)]
        kept = self.reached_by(others)
        return kept, next(filter(None, map(self.flaws.get, (*others, *kept))), None)

    def with_those_citing(self, blobs: set[int], kept: set[int]) -> set[int]:
        """Returns these blobs with every blob outside `kept` that would be broken without them."""
        cited_by = defaultdict(list)
        for number, cited in self._edges.items():
            if number in kept or number in blobs:
                continue
            for target in cited:
                cited_by[target].append(number)
        found, pending = set(blobs), list(blobs)
        while pending:
            new = set(cited_by.pop(pending.pop(), ())) - found
            found |= new
            pending += new
        return found

    def kept_alive_by(self, group_of: Callable[[str], object]) -> tuple[Counter[object], int, int]:
        """Sums the bytes that only one group of chats needs, for each group.

        It also returns the bytes of the shared blobs, and of the unreferenced ones.
        """
        labels: dict[int, object] = {}
        own: Counter[object] = Counter()
        for owner in (None, *self.chat_ids):
            group = _SHARED
            if owner is not None:
                group = group_of(owner)
                own[group] += self.bytes[owner]
            pending = list(self._roots.get(owner, ()))
            while pending:
                number = pending.pop()
                if number not in labels or labels[number] not in (group, _SHARED):
                    labels[number] = _SHARED if number in labels else group
                    pending += self._edges.get(number, ())
        for number, label in labels.items():
            own[label] += self.bytes[number]
        unreferenced = sum(
            self.bytes[number] for number in range(len(self.digests)) if number not in labels
        )
        return own, own.pop(_SHARED, 0), unreferenced

    def size_without(self, gone: Collection[RowOwner]) -> int:
        """Estimates the database's size if it were written afresh without these owners' rows."""
        page_size, pages = self.database.scalar("PRAGMA page_size"), 1
        for owners, key_sizes, sizes in self._rows.values():
            rows = zip(owners, key_sizes, sizes, strict=True)
            pages += table_pages(
                ((key_size, size) for owner, key_size, size in rows if owner not in gone), page_size
            )
        others = (
            self.database.measure(table)[1]
            for table in self.database.tables
            if table not in self._rows
        )
        return int(pages * page_size + sum(page_size + size for size in others))


LeavingRows = Mapping[tuple[Path, str], Collection[str]]
"""By database and table, the keys of the rows that go or are replaced."""


@dataclass
class SharedParts:
    """Names parts that one chat's removal would take, and that another chat may cite."""

    rows: set[str] = field(default_factory=set)
    """The keys of blobs and of files' original texts, in the global database."""
    files: set[CitedFile] = field(default_factory=set)


@dataclass
class _Citations:
    """Collects the blobs, original texts and files that some rows cite."""

    digests: set[bytes] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    links: set[FileLink] = field(default_factory=set)

    def add_row(self, table: str, row: Row, digests: frozenset[bytes], wants_links: bool) -> None:
        """Collects the blobs, file texts and files that one row cites."""
        self.keys |= citations.original_file_keys(row)
        if digests:
            self.digests |= citations.cited_by(row) & digests
        if wants_links and _belongs_to_a_chat(table, row.key):
            self.links |= file_links(row.value or b"")

    def update(self, other: "_Citations") -> None:
        """Adds all the citations that another collection has found to this one."""
        self.digests |= other.digests
        self.keys |= other.keys
        self.links |= other.links


def _belongs_to_a_chat(table: str, key: str) -> bool:
    """Returns True for a chat's row, an index or the plan registry, whose links must hold.

    The editor's own lists of open and recent files also link to plans, and need none of them.
    """
    return bool(keys.chat_of(key) or indexes.index_of_row(table, key) or key == plans.REGISTRY)


def still_cited(
    layout: Layout,
    reader: DatabaseReader,
    candidates: SharedParts,
    leaving: LeavingRows,
    arriving: Iterable[tuple[str, Row]],
    progress: Progress,
    known: RowCitations | None = None,
) -> SharedParts:
    """Returns the `candidates` that a row which stays, or an `arriving` one, cites.

    A blob that is cited keeps those that it cites. Unless blobs or files are among the candidates,
    only the chats' records are read. Nor is a table searched for blobs whose citations are `known`.
    """
    if not (candidates.rows or candidates.files):
        return SharedParts()
    digests = frozenset(filter(None, map(citations.digest_in, candidates.rows)))
    wants_links = bool(candidates.files)
    cited = _Citations()
    for table, row in arriving:
        cited.add_row(table, row, digests, wants_links)
    for database in _readable_databases(layout, reader):
        for table in database.key_value_columns:
            gone = frozenset(leaving.get((database.path, table), ()))
            wanted = digests
            if known and (found := known.tables.get((database.path, table))):
                staying = (known.digests[number] for number in found.cited_without(gone))
                cited.digests |= digests.intersection(staying)
                wanted = frozenset()
            if not (wanted or wants_links):
                for record in database.rows_as_written(table, keys.RECORD.prefix):
                    if record.key not in gone:
                        cited.add_row(table, record, wanted, wants_links)
                continue
            scan = partial(_scan_for_citations, table, gone, wanted, wants_links)
            for part in map_parts(database, table, scan, "Looking for shared parts", progress):
                cited.update(part)
    rows = cited.keys & candidates.rows
    if cited.digests and layout.global_database:
        blobs = citations.reachable(
            reader.open(layout.global_database), cited.digests, digests, set()
        )
        rows.update(blob.key for blob in blobs if blob.key in candidates.rows)
    files = {file for file in candidates.files if _is_linked(layout, file, cited.links)}
    return SharedParts(rows, files)


def _readable_databases(layout: Layout, reader: DatabaseReader) -> Iterator[Database]:
    """Yields each database whose rows Cursor can show. An unreadable workspace's is skipped."""
    if layout.global_database and os.path.exists(layout.global_database):
        yield reader.open(layout.global_database)
    workspaces = (folder / DATABASE_NAME for folder in layout.workspace_directories(Warnings()))
    for path in (*filter(os.path.exists, workspaces), *layout.agent_host_stores()):
        with suppress(UnreadableError):
            yield reader.open(path)


def _scan_for_citations(
    table: str,
    gone: frozenset[str],
    digests: frozenset[bytes],
    wants_links: bool,
    database: Database,
    rowids: Rowids,
) -> _Citations:
    """Collects what the rows in a range of a table cite, leaving out the rows in `gone`."""
    cited = _Citations()
    for row in database.scan(table, rowids=rowids):
        if row.key not in gone:
            cited.add_row(table, row, digests, wants_links)
    return cited


def _is_linked(layout: Layout, file: CitedFile, links: set[FileLink]) -> bool:
    """Returns True if any of the links leads to a file.

    A link to a folder that lacks the file may date from before its project was moved, and counts
    too.
    """
    for link in links:
        if folder_kind(link.folder) != folder_kind(file.folder) or not names_file(link, file.name):
            continue
        places = (folder / file.name for folder in directories_of(layout, link.folder))
        if link.folder == file.folder or not any(map(os.path.exists, places)):
            return True
    return False
