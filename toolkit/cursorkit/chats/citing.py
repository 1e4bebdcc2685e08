"""Finds which of the parts that chats share are still cited, once some rows have gone."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format import citations, indexes, keys, plans
from cursorkit.format.cited_files import (
    CitedFile,
    FileLink,
    directories_of,
    file_links,
    folder_kind,
    names_file,
)
from cursorkit.reporting import Progress, Warnings
from cursorkit.sources.layout import DATABASE_NAME, Layout
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import Rowids, map_parts
from cursorkit.sqlite.reader import Reader
from cursorkit.sqlite.rows import Row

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
    reader: Reader,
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
            scan = partial(_scan_part, table, gone, digests, wants_links)
            for part in map_parts(database, table, scan, "Looking for shared parts", progress):
                cited.update(part)
    rows = cited.keys & candidates.rows
    if cited.digests and layout.global_database:
        blobs = citations.reachable(reader.open(layout.global_database), cited.digests, {*digests})
        rows.update(blob.key for blob in blobs if blob.key in candidates.rows)
    files = {file for file in candidates.files if _is_linked(layout, file, cited.links)}
    return SharedParts(rows, files)


def _databases(layout: Layout, reader: Reader) -> Iterator[Database]:
    """Cursor shows nothing from a workspace's database that can't be read."""
    if layout.global_database and os.path.exists(layout.global_database):
        yield reader.open(layout.global_database)
    workspaces = (folder / DATABASE_NAME for folder in layout.workspace_directories(Warnings()))
    for path in (*filter(os.path.exists, workspaces), *layout.agent_host_stores()):
        with suppress(UnreadableError):
            yield reader.open(path)


def _scan_part(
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
