"""Follows hashes from a chat's rows to blobs, and on to other blobs, with no schema."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.looking_ahead import LookAhead
from cursorkit.chats.store import ChatStore
from cursorkit.format import keys
from cursorkit.format.blobs import citations
from cursorkit.format.blobs.completeness import needed_by
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Conversation, Source
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row


class SharedRowPart(NamedTuple):
    """A row that the chat cites and does not own: a blob, or its original's text of a file."""

    source: Source
    row: Row


class ChatBlobs(NamedTuple):
    """Says which blobs of the global database the rows under one chat's keys lead to."""

    chat_id: str
    reached: list[str]
    """The keys of the stored ones."""
    absent: set[str]
    """The keys of those that its state needs and that are not stored, if that was asked for."""


class _ChatWalker:
    """Works out one chat's `ChatBlobs` at a time, each regardless of the others."""

    def __init__(self, finds_absent: bool) -> None:
        self._finds_absent = finds_absent
        self._stored: set[bytes] | None = None

    def __call__(self, database: Database, chat_id: str) -> ChatBlobs:
        """Reads a chat's rows and all the blobs that they lead to."""
        if self._stored is None:
            self._stored = set(citations.stored_digests(database))
        stored = self._stored
        found = ChatBlobs(chat_id, [], set())
        cited: set[bytes] = set()
        for _, row in keys.chat_rows(database, DISK_KV, chat_id):
            cited |= citations.cited_by(row)
            found.absent.update(self._absent_for(row, stored))
        for row in citations.reachable(database, cited, stored, visited=set()):
            found.reached.append(row.key)
            if row.is_null:
                found.absent.add(row.key)
            elif keys.BLOB.has(row.key):
                found.absent.update(self._absent_for(row, stored))
        return found

    def _absent_for(self, row: Row, stored: set[bytes]) -> list[str]:
        """Returns the keys of the blobs that a row's state needs, and that are not stored."""
        if not self._finds_absent:
            return []
        needed = needed_by(row, lambda digest: bytes.fromhex(digest) in stored)
        return [key for key in needed if _digest(key) not in stored]


class BlobWalk:
    """Gives the blobs that chats reach. One walk serves many chats, and gives each blob once."""

    def __init__(self, store: ChatStore) -> None:
        self._store = store
        self._stored: dict[Path, set[bytes]] = {}
        self._given: dict[Path, set[bytes]] = defaultdict(set)
        self._ahead: LookAhead[ChatBlobs] | None = None

    def look_ahead(self, chats: Collection[Conversation], *, finds_absent: bool = False) -> None:
        """Has a helper process walk from these chats, which will be asked for in this order."""
        for file in self._store.global_files:
            self._ahead = LookAhead(self._store.open(file.path), _ChatWalker(finds_absent), chats)

    def found_ahead(self, chat: Conversation) -> ChatBlobs | None:
        """Returns what `look_ahead` has found for a chat, or None if it left the chat out."""
        return self._ahead.peek(chat.id) if self._ahead else None

    def take_found(self, found: ChatBlobs) -> Iterator[SharedRowPart]:
        """Yields those of a chat's blobs that have not been given yet, and forgets the chat."""
        if self._ahead:
            self._ahead.take(found.chat_id)
        path = self._store.global_files[0].path
        database, given = self._store.open(path), self._given[path]
        new = [key for key in found.reached if _digest(key) not in given]
        given.update(map(_digest, new))
        for key in new:
            if row := database.get(DISK_KV, key):
                yield SharedRowPart(Source(path, DISK_KV, key), row)

    def follow(
        self, digests: set[bytes], databases: Iterable[Path] = ()
    ) -> Iterator[SharedRowPart]:
        """Yields the blobs that the hashes lead to, in the global database and in `databases`."""
        if not digests:
            return
        for path in dict.fromkeys([*(file.path for file in self._store.global_files), *databases]):
            database = self._store.open(path)
            if path not in self._stored:
                self._stored[path] = set(citations.stored_digests(database))
            for row in citations.reachable(
                database, digests, self._stored[path], self._given[path]
            ):
                yield SharedRowPart(Source(path, DISK_KV, row.key), row)

    def remaining(self) -> Iterator[SharedRowPart]:
        """Yields each blob of the global database that has not been given yet."""
        for file in self._store.global_files:
            database, given = self._store.open(file.path), self._given[file.path]
            for family in keys.families(value=keys.ValueKind.HASHED):
                for key in database.keys(DISK_KV, family.prefix):
                    digest = citations.digest_in(key)
                    if digest and digest not in given and (row := database.get(DISK_KV, key)):
                        yield SharedRowPart(Source(file.path, DISK_KV, key), row)

    def start_over(self) -> None:
        """Makes the walk give the blobs that it has given already once more."""
        self._given.clear()


def _digest(key: str) -> bytes:
    """Returns the hash in the key of a blob that was reached."""
    return bytes.fromhex(key[-64:])
