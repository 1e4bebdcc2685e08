"""Works out which chat owns each row, and which shared blobs and files are still cited."""

import os
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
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
"""A chat's id, a blob's number, or None for what is always kept."""
_SHARED = object()
_Scanned = tuple[str, int, set[bytes], str | None]
"""A key, the size of its value, the blobs that it cites, and why it may cite more."""


def _scan_part(
    table: str, stored: frozenset[bytes], database: Database, rowids: Rowids
) -> list[_Scanned]:
    rows = database.scan(table, rowids=rowids)
    return [
        (row.key, row.size, citations.cited_by(row) & stored, citations.undecodable(row))
        for row in rows
    ]


class References:
    """It reads every row once, with no schema, in families that we don't know too."""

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
        self._roots[None].update(
            n for n, each in enumerate(self.digests) if not citations.can_be_traced(each)
        )
        for table in database.pairs:
            self._add_table(database, table)
        self._add_other_databases()

    def _add_other_databases(self) -> None:
        """A chat in any of them may cite the global database's blobs."""
        profile = self._profile
        paths = [
            f.path
            for f in profile.catalog.databases
            if f.is_the_editors and f.role is not Role.GLOBAL
        ]
        for path in (*paths, *profile.layout.agent_host_stores()):
            try:
                other = profile.reader.open(path)
                for table in other.pairs:
                    self._add_table(other, table)
            except UnreadableError:
                self.flaws[None] = f"{path} can't be read"

    def _owner_of(self, key: str) -> RowOwner:
        if digest := citations.digest_in(key):
            return self._numbers.get(digest)
        chat_id = self._profile.parts.owner_of(key)
        return chat_id and sys.intern(chat_id)  # one string for all of its rows

    def _add_table(self, database: Database, table: str) -> None:
        is_global = database.path == self.database.path
        owners, key_sizes, sizes = list[RowOwner](), array("I"), array("q")
        scan = partial(_scan_part, table, self._stored)
        for part in map_parts(database, table, scan, "Tracing blobs", self._profile.progress):
            for key, size, cited, flaw in part:
                owner = self._owner_of(key) if is_global and table == DISK_KV else None
                if cited:
                    self._add_citations(owner, cited)
                if flaw and table in KEY_VALUE_TABLES:
                    self.flaws[owner] = (
                        f"{Source(database.path, table, printable_key(key))}: {flaw}"
                    )
                if is_global:
                    self.bytes[owner] += size
                    owners.append(owner)
                    key_sizes.append(len(key))
                    sizes.append(size)
        if is_global:
            self._rows[table] = owners, key_sizes, sizes

    def _add_citations(self, owner: RowOwner, cited: set[bytes]) -> None:
        numbers = map(self._numbers.__getitem__, cited)
        if isinstance(owner, int):
            self._edges.setdefault(owner, array("I")).extend(numbers)
        else:
            self._roots[owner].update(numbers)

    @property
    def chat_ids(self) -> set[str]:
        """Of all that own a row, whether or not the catalog knows them."""
        return {each for each in self.bytes if isinstance(each, str)}

    def reached_by(self, owners: Iterable[RowOwner]) -> set[int]:
        return self.with_those_cited(
            set[int]().union(*(self._roots.get(each, ()) for each in owners))
        )

    def with_those_cited(self, blobs: set[int]) -> set[int]:
        reached, pending = set(blobs), list(blobs)
        while pending:
            new = set(self._edges.get(pending.pop(), ())) - reached
            reached |= new
            pending += new
        return reached

    def kept_without(self, chat_ids: Collection[str]) -> tuple[set[int], str | None]:
        """The blobs that the other rows reach, and why that can't be trusted, if it can't."""
        others = [None, *(each for each in self.chat_ids if each not in chat_ids)]
        kept = self.reached_by(others)
        return kept, next(filter(None, map(self.flaws.get, (*others, *kept))), None)

    def with_those_citing(self, blobs: set[int], kept: set[int]) -> set[int]:
        """An unreferenced state that cites a blob which goes would be broken, so it goes too."""
        cited_by = defaultdict(list)
        for number, cited in self._edges.items():
            for each in cited if number not in kept and number not in blobs else ():
                cited_by[each].append(number)
        found, pending = set(blobs), list(blobs)
        while pending:
            new = set(cited_by.pop(pending.pop(), ())) - found
            found |= new
            pending += new
        return found

    def kept_alive_by(self, group_of: Callable[[str], object]) -> tuple[Counter[object], int, int]:
        """The bytes that only one group of chats needs; then those shared, and unreferenced."""
        labels: dict[int, object] = {}
        own: Counter[object] = Counter()
        for owner in (None, *self.chat_ids):
            group = _SHARED if owner is None else group_of(owner)
            own[group] += 0 if owner is None else self.bytes[owner]
            pending = list(self._roots.get(owner, ()))
            while pending:
                number = pending.pop()
                if number not in labels or labels[number] not in (group, _SHARED):
                    labels[number] = _SHARED if number in labels else group
                    pending += self._edges.get(number, ())
        for number, label in labels.items():
            own[label] += self.bytes[number]
        unreferenced = sum(self.bytes[n] for n in range(len(self.digests)) if n not in labels)
        return own, own.pop(_SHARED, 0), unreferenced

    def size_without(self, gone: Collection[RowOwner]) -> int:
        """Of the database, written afresh without those owners' rows."""
        page_size, pages = self.database.scalar("PRAGMA page_size"), 1
        for owners, key_sizes, sizes in self._rows.values():
            rows = zip(owners, key_sizes, sizes, strict=True)
            pages += table_pages(((k, v) for owner, k, v in rows if owner not in gone), page_size)
        others = (
            self.database.measure(each)[1]
            for each in self.database.tables
            if each not in self._rows
        )
        return int(pages * page_size + sum(page_size + size for size in others))


LeavingRows = Mapping[tuple[Path, str], Collection[str]]
"""By database and table, the keys of the rows that go or are replaced."""


@dataclass
class SharedParts:
    """Parts that one chat's removal would take, and that another chat may cite."""

    rows: set[str] = field(default_factory=set)
    """The keys of blobs and of files' original texts, in the global database."""
    files: set[CitedFile] = field(default_factory=set)


@dataclass
class _Cited:
    digests: set[bytes] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    links: set[FileLink] = field(default_factory=set)

    def add_row(self, table: str, row: Row, digests: frozenset[bytes], wants_links: bool) -> None:
        self.keys |= citations.original_file_keys(row)
        if digests:
            self.digests |= citations.cited_by(row) & digests
        if wants_links and _speaks_for_a_chat(table, row.key):
            self.links |= file_links(row.value or b"")

    def update(self, other: "_Cited") -> None:
        self.digests |= other.digests
        self.keys |= other.keys
        self.links |= other.links


def _speaks_for_a_chat(table: str, key: str) -> bool:
    """The editor's own lists of open and recent files also link to plans, and need none of them."""
    return bool(keys.chat_of(key) or indexes.holding(table, key) or key == plans.REGISTRY)


def still_cited(
    layout: Layout,
    reader: DatabaseReader,
    candidates: SharedParts,
    leaving: LeavingRows,
    arriving: Iterable[tuple[str, Row]],
    progress: Progress,
) -> SharedParts:
    """Returns the `candidates` that a row which stays, or an `arriving` one, cites.

    A blob that is cited keeps those that it cites. Unless blobs or files are among the candidates,
    only the chats' records are read.
    """
    if not (candidates.rows or candidates.files):
        return SharedParts()
    digests = frozenset(filter(None, map(citations.digest_in, candidates.rows)))
    wants_links = bool(candidates.files)
    cited = _Cited()
    for table, row in arriving:
        cited.add_row(table, row, digests, wants_links)
    for database in _databases(layout, reader):
        for table in database.pairs:
            gone = frozenset(leaving.get((database.path, table), ()))
            scan = partial(_scan_for_citations, table, gone, digests, wants_links)
            for part in map_parts(database, table, scan, "Looking for shared parts", progress):
                cited.update(part)
    rows = cited.keys & candidates.rows
    if cited.digests and layout.global_database:
        blobs = citations.reachable(reader.open(layout.global_database), cited.digests, {*digests})
        rows.update(blob.key for blob in blobs if blob.key in candidates.rows)
    files = {file for file in candidates.files if _is_linked(layout, file, cited.links)}
    return SharedParts(rows, files)


def _databases(layout: Layout, reader: DatabaseReader) -> Iterator[Database]:
    """Cursor shows nothing from a workspace's database that can't be read."""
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
) -> _Cited:
    cited = _Cited()
    prefix = "" if digests or wants_links else keys.RECORD.prefix
    for row in database.scan(table, prefix, rowids):
        if row.key not in gone:
            cited.add_row(table, row, digests, wants_links)
    return cited


def _is_linked(layout: Layout, file: CitedFile, links: set[FileLink]) -> bool:
    """A link to a folder that lacks the file may date from before its project was moved."""
    for link in links:
        if folder_kind(link.folder) != folder_kind(file.folder) or not names_file(link, file.name):
            continue
        places = (folder / file.name for folder in directories_of(layout, link.folder))
        if link.folder == file.folder or not any(map(os.path.exists, places)):
            return True
    return False
