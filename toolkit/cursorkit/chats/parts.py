"""Lists everything that a chat consists of, as one stream.

Whatever keeps, brings, moves or removes a chat takes its parts from here. A consumer of the whole
stream ends its `match` with `assert_never`, so a new kind of part can't be left behind unnoticed.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.blob_walk import BlobWalk, ChatBlobs
from cursorkit.chats.blob_walk import SharedRowPart as SharedRowPart
from cursorkit.chats.store import ChatStore, shares_a_row
from cursorkit.errors import UnreadableError
from cursorkit.format import keys, stores
from cursorkit.format.blobs import citations, cited_files
from cursorkit.format.blobs.cited_files import CitedFile, CitedFiles, FileLink, file_links
from cursorkit.format.indexes.base import Entry, Index
from cursorkit.format.indexes.headers import pending_edit_owner
from cursorkit.format.indexes.pins import has_pin_list, is_pinned_in_header, pinned_chats
from cursorkit.format.indexes.plans import RegisteredPlan, registered_plans
from cursorkit.format.keys import CLI_BLOBS, DISK_KV, Family
from cursorkit.format.messages.records import drafts_of
from cursorkit.format.model import Conversation, Copy, Source
from cursorkit.format.stores import cli, host
from cursorkit.format.stores.base import DatabaseFile
from cursorkit.format.stores.transcripts import transcript_lines
from cursorkit.paths import ids
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import SIDECARS, is_desktop_litter, is_real_directory, walk
from cursorkit.text.jsontext import dumps, to_bytes, try_parse


class RowPart(NamedTuple):
    """A row of the chat's own: a message, its record, its draft, an edit that awaits review."""

    source: Source
    family: Family
    row: Row
    is_stale: bool = False
    """It is a record in another table than the one that the chat is read from."""


class EntryPart(NamedTuple):
    """The chat's entry in one index."""

    era: Index
    entry: Entry


class PinPart(NamedTuple):
    """The chat's place in one list of pinned chats."""

    database: Path
    workspace_id: str | None
    """None for the list in the global database."""


class PlanPart(NamedTuple):
    """The registry entry of a plan that the chat wrote, cited or built."""

    plan: RegisteredPlan


class CopyPart(NamedTuple):
    """The chat as another store keeps it: a transcript, or a command-line chat's directory."""

    copy: Copy
    files: list[Path]
    """The one with the messages comes first. A database's WAL is not among them."""


class SessionPart(NamedTuple):
    """The chat's session in the agent host, which cursorkit reads and never writes."""

    files: list[Path]


class CitedFilePart(NamedTuple):
    """An image, a plan, a canvas or an upload that the chat links to. Other chats may too."""

    file: CitedFile


class SubagentPart(NamedTuple):
    """A chat that this one started, with parts of its own. A fork may share it."""

    chat: Conversation


Part = (
    RowPart
    | SharedRowPart
    | EntryPart
    | PinPart
    | PlanPart
    | CopyPart
    | SessionPart
    | CitedFilePart
    | SubagentPart
)


class PartFinder:
    """Finds the parts of one installation's chats. What many chats share is read once."""

    def __init__(self, layout: Layout, store: ChatStore) -> None:
        self.layout, self.store = layout, store
        self.cited_files = CitedFiles(layout, store.warnings)

    def of(self, chat: Conversation) -> "Parts":
        """Returns the parts of one chat, none of which is read yet."""
        return Parts(self, chat)

    @cached_property
    def _editor_files(self) -> list[DatabaseFile]:
        """Returns the editor's databases that can be read."""
        files = self.store.catalog.databases
        return [file for file in files if file.is_editor_database and not file.error]

    @cached_property
    def pending_edits(self) -> dict[str, list[tuple[Family, Source]]]:
        """Maps each chat's id to its edits that await review. Only their values name the chat."""
        found = defaultdict(list)
        for file, family in product(self.store.global_files, keys.PENDING_EDITS):
            for row in self.store.open(file.path).rows(DISK_KV, family.prefix):
                if owner := pending_edit_owner(try_parse(row.value)):
                    found[owner].append((family, Source(file.path, DISK_KV, row.key)))
        return dict(found)

    @cached_property
    def pins(self) -> dict[str, list[PinPart]]:
        """Maps each pinned chat's id to its places in the lists of pins."""
        found = defaultdict(list)
        for file in self._editor_files:
            for chat_id in dict.fromkeys(pinned_chats(self.store.open(file.path))):
                found[chat_id].append(PinPart(file.path, file.workspace_id))
        return dict(found)

    @cached_property
    def pin_lists(self) -> set[str]:
        """Returns the workspaces that have a list of pins, with "" for the global database."""
        files = self._editor_files
        return {
            file.workspace_id or "" for file in files if has_pin_list(self.store.open(file.path))
        }

    @cached_property
    def plans(self) -> dict[str, list[PlanPart]]:
        """Maps each chat's id to the plans that it wrote, cited or built."""
        found = defaultdict(list)
        for file in self.store.global_files:
            for plan in registered_plans(self.store.open(file.path)):
                for chat_id in plan.chat_ids:
                    found[chat_id].append(PlanPart(plan))
        return dict(found)

    @cached_property
    def borrowers(self) -> dict[str, set[str]]:
        """Maps the key of a file's original text to the chats, besides its owner, that cite it."""
        databases = (self.store.open(file.path) for file in self.store.global_files)
        return next(map(citations.borrowers_in, databases), {})

    def owner_of(self, key: str) -> str | None:
        """Returns the id of the chat that owns a row of the global database, if any does."""
        chat_id = keys.chat_of(key) or self._edit_owners.get(key)
        if chat_id:
            return chat_id
        for family in self.unknown_families:
            chat_id = key.removeprefix(family.prefix).partition(":")[0]
            if family.has(key) and chat_id in self.store.catalog.conversations:
                return chat_id
        return None

    @cached_property
    def _edit_owners(self) -> dict[str | None, str]:
        """Maps the key of each edit that awaits review to the id of its chat."""
        edits = self.pending_edits.items()
        return {source.key: chat_id for chat_id, found in edits for _, source in found}

    @cached_property
    def unknown_families(self) -> list[Family]:
        """Returns the kinds of key that cursorkit has no name for. Any may carry a chat's id."""
        databases = (self.store.open(file.path) for file in self.store.global_files)
        found = (family for rows in databases for family in keys.chat_families(rows, DISK_KV))
        return [family for family in found if family not in keys.FAMILIES]


@dataclass
class _Citations:
    """Collects what the parts that were read so far cite."""

    digests: set[bytes] = field(default_factory=set)
    databases: set[Path] = field(default_factory=set)
    borrowed: set[Source] = field(default_factory=set)
    links: set[FileLink] = field(default_factory=set)
    found_ahead: ChatBlobs | None = None
    """The blobs that the rows under the chat's keys lead to, if a helper process has found them."""


@dataclass(frozen=True)
class Parts:
    """Gives the parts of one chat. Each kind is read only when it is asked for."""

    _finder: PartFinder
    chat: Conversation

    def stream(self, blobs: BlobWalk | None) -> Iterator[Part]:
        """Yields every part: first what the chat owns, then what that cites, then its subagents.

        Without `blobs`, no blob is read. That suits whoever stays within one database.
        """
        cited = _Citations(found_ahead=blobs.found_ahead(self.chat) if blobs else None)
        for row in self.rows():
            cited.links |= file_links(row.row.value or b"")
            for key in citations.borrowed_keys(row.row):
                cited.borrowed.add(Source(row.source.file, row.source.table, key))
            if blobs and (cited.found_ahead is None or row.family in keys.PENDING_EDITS):
                cited.digests |= citations.cited_by(row.row)
                cited.databases.add(row.source.file)
            yield row
        for entry in self.entries():
            cited.links |= file_links(to_bytes(dumps(entry.entry.header)))
            yield entry
        for plan in self.plans():
            cited.links |= file_links(to_bytes(dumps(plan.plan.entry)))
            yield plan
        yield from self.pins()
        for copy in self.copies():
            cited.links |= self._links_in(copy.copy)
            yield copy
        yield from self._sessions()
        yield from self._shared_rows(cited, blobs)
        yield from self._cited_files(cited.links)
        yield from self.subagents()

    def rows(self, only: Sequence[Family] | None = None) -> Iterator[RowPart]:
        """Yields the chat's rows in every table, by default of every family, unknown ones too.

        The tables that its messages are read from come first, and stale copies after them.
        """
        chat, store = self.chat, self._finder.store
        own = (source for source in chat.sources if keys.chat_of(source.key or "") == chat.id)
        tables = [(file.path, DISK_KV) for file in store.global_files]
        tables += [(source.file, source.table) for source in own if source.table]
        for source, family, row in stores.EDITOR.parts(chat, store.open, only, tables):
            has_other_record = chat.record not in (None, source) and not shares_a_row(chat)
            is_stale = family is keys.RECORD and has_other_record and not chat.is_outside_editor
            yield RowPart(source, family, row, is_stale)
        if only is None:
            yield from self.pending_edits()

    def pending_edits(self) -> Iterator[RowPart]:
        """Yields the chat's rows that hold an edit which awaits review."""
        for family, source in self._finder.pending_edits.get(self.chat.id, ()):
            if row := self._finder.store.open(source.file).get(DISK_KV, source.key or ""):
                yield RowPart(source, family, row)

    def entries(self) -> Iterator[EntryPart]:
        """Yields the chat's entry in each index, first the one that decides its workspace."""
        return (EntryPart(*found) for found in self._finder.store.entries(self.chat))

    def pins(self) -> list[PinPart]:
        """Returns the chat's place in each list of pinned chats."""
        return self._finder.pins.get(self.chat.id, [])

    def plans(self) -> list[PlanPart]:
        """Returns the registry entries of the plans that the chat wrote, cited or built."""
        return self._finder.plans.get(self.chat.id, [])

    def copies(self) -> Iterator[CopyPart]:
        """Yields each transcript and command-line store of the chat, with its files."""
        for copy in self.chat.copies:
            store, files = stores.file_store(copy.format), [copy.file]
            if store and not store.is_text:
                beside = walk(copy.entry, self._finder.store.warnings)
                files += [file for file in beside if file != copy.file and _is_content(file)]
            yield CopyPart(copy, list(filter(os.path.isfile, files)))

    def files_cited_by_copies(self) -> Iterator[CitedFile]:
        """Yields the files that the chat's transcripts and command-line stores link to."""
        links = set[FileLink]().union(*map(self._links_in, self.chat.copies))
        return (part.file for part in self._cited_files(links))

    def subagents(self) -> list[SubagentPart]:
        """Returns the chats that this chat started."""
        return [SubagentPart(chat) for chat in self._finder.store.catalog.children_of(self.chat.id)]

    @property
    def is_pinned(self) -> bool:
        """Returns True if a list of pins or the chat's own header pins it."""
        header = self._finder.store.stored_header(self.chat)
        return bool(self.pins()) or is_pinned_in_header(header)

    @property
    def has_draft(self) -> bool:
        """Returns True if the chat has a prompt that was typed and not sent."""
        store = self._finder.store
        database = next((store.open(file.path) for file in store.global_files), None)
        return bool(drafts_of(database, self.chat.id, store.record(self.chat)))

    @property
    def has_other_content(self) -> bool:
        """Returns True if the chat has a draft or rows of an unknown kind to keep."""
        unknown = self._finder.unknown_families
        return self.has_draft or (bool(unknown) and any(self.rows(unknown)))

    @property
    def has_pending_edits(self) -> bool:
        """Returns True if the chat has made edits to files that still await the user's review."""
        return self.chat.id in self._finder.pending_edits

    def _sessions(self) -> Iterator[SessionPart]:
        """Yields the chat's sessions in the agent host."""
        for source in self.chat.sources:
            if source.file.name == host.SESSION:
                files = (source.file, source.file.with_name(cli.META_FILE))
                yield SessionPart(list(filter(os.path.isfile, files)))

    def _links_in(self, copy: Copy) -> set[FileLink]:
        """Returns the links to images, plans and the like in a transcript or a store."""
        links: set[FileLink] = set()
        store = stores.file_store(copy.format)
        with suppress(OSError, UnreadableError):  # whoever takes the file names the cause
            if store and store.is_text:
                for line in transcript_lines(copy.file):
                    links |= file_links(to_bytes(line))
            elif os.path.isfile(copy.file):
                for blob in self._finder.store.open(copy.file).scan(CLI_BLOBS):
                    links |= file_links(blob.value or b"")
        return links

    def _shared_rows(self, cited: _Citations, blobs: BlobWalk | None) -> Iterator[SharedRowPart]:
        """Yields the original texts that the chat borrows, and the blobs that it reaches."""
        for source in sorted(cited.borrowed, key=str):
            database = self._finder.store.open(source.file)
            if row := database.get(source.table or DISK_KV, source.key or ""):
                yield SharedRowPart(source, row)
        if blobs:
            found = blobs.take_found(cited.found_ahead) if cited.found_ahead else ()
            for blob in chain(found, blobs.follow(cited.digests, sorted(cited.databases))):
                cited.links |= file_links(blob.row.value or b"")
                yield blob

    def _cited_files(self, links: set[FileLink]) -> Iterator[CitedFilePart]:
        """Yields the files that the links lead to."""
        if not links:
            return
        own_folders = folders_of(self.chat)
        found = {
            file for link in links for file in self._finder.cited_files.linked(link, own_folders)
        }
        yield from map(CitedFilePart, sorted(found))


def folders_of(chat: Conversation) -> list[str]:
    """Returns the folders in which Cursor saves the images and canvases of a chat's project."""
    folders = [cited_files.images_folder(chat.workspace_id)] if chat.workspace_id else []
    slugs = ids.project_slugs(chat.location) if chat.location else []
    for slug, name in product(slugs, cited_files.PROJECT_FOLDERS):
        folders.append(cited_files.project_folder(slug, name))
    return folders


def _is_content(file: Path) -> bool:
    """Returns True for a store's real file, and False for a sidecar, litter or a directory."""
    is_passed_over = file.name.endswith(SIDECARS) or is_desktop_litter(file.name)
    return not (is_passed_over or is_real_directory(file))
