"""Finds the shared, content-addressed rows that a chat depends on, and says which are absent.

It parses protobuf fields. `citations` has the looser search that decides what must be kept.
"""

import binascii
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV, ValueKind
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.text import bytesearch
from cursorkit.text.protobuf import DIGEST_BYTES, cited_digests, decode_base64

_STATE_NAME = b'"conversationState"'
_CONTENT_PREFIX = keys.CONTENT.prefix.encode()
_INLINE_STATE = re.compile(rb'"conversationState"\s*:\s*"([^"]{2,})"')
_CONTENT_KEY = re.compile(rb"composer\.content\.[0-9a-f]{64}")
_HEX = re.compile(rb"(?:[0-9a-fA-F]{2})+")


def decode_state(data: bytes) -> bytes:
    """Decodes a stored agent state, which is `~` and base64, or hex, or the protobuf itself."""
    text = data.strip(b'"')
    if text.startswith(b"~"):
        return decode_base64(text[1:])
    return binascii.unhexlify(text) if _HEX.fullmatch(text) else data


def needed_by(row: Row, has_blob: Callable[[str], bool], *, contents: bool = True) -> Iterator[str]:
    """Yields the keys of the blobs and, with `contents`, the file contents that a row cites.

    `has_blob` says whether the blob with a hex digest is stored.
    """
    data = row.value or b""
    states = _INLINE_STATE.findall(data) if bytesearch.contains(data, _STATE_NAME) else []
    family = keys.family_of(row.key)
    kind = family.value if family and family.cites_blobs else ValueKind.JSON
    if family is keys.BLOB and row.storage == "blob":
        states = [data]
    elif kind is not ValueKind.JSON and not states:
        states = [decode_state(data)]
    else:
        states = [decode_state(state) for state in states]
    for state in states:
        if len(state) == DIGEST_BYTES and kind is ValueKind.POINTER:
            yield keys.BLOB.key(state.hex())
        else:
            yield from (keys.BLOB.key(digest) for digest in cited_digests(state, has_blob))
    if contents and bytesearch.contains(data, _CONTENT_PREFIX):
        yield from (key.decode() for key in _CONTENT_KEY.findall(data))


@dataclass
class FirstOfDatabases:
    """Reads each row from the first of several databases that has a value for it."""

    databases: Sequence[Database]

    def holder(self, table: str, key: str) -> Database | None:
        """Returns the first database that has a value under a key."""
        having = (rows for rows in self.databases if rows.size_of(table, key) is not None)
        return next(having, None)

    def size_of(self, table: str, key: str) -> int | None:
        """Returns the size of a row's value, or None if no database has one."""
        holder = self.holder(table, key)
        return holder.size_of(table, key) if holder else None

    def get(self, table: str, key: str) -> Row | None:
        """Returns a row, or None if no database has a value for it."""
        holder = self.holder(table, key)
        return holder.get(table, key) if holder else None


@dataclass
class BlobClosure:
    """Follows citations from rows to blobs and on to other blobs, and notes which are stored.

    Each blob is visited once. `present` and `absent` collect the keys over all calls.
    """

    database: Database | FirstOfDatabases
    present: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)

    def _has_blob(self, digest: str) -> bool:
        """Returns True if the blob with this hex digest is known to be present, or is stored."""
        key = keys.BLOB.key(digest)
        return key in self.present or self._is_stored(key)

    def _is_stored(self, key: str) -> bool:
        """Returns True if the database has a row with this key, without reading its value."""
        return self.database.size_of(DISK_KV, key) is not None

    def cited_by(self, row: Row, *, contents: bool = True) -> Iterator[str]:
        """Yields the keys of the blobs and, with `contents`, the file contents that a row cites."""
        return needed_by(row, self._has_blob, contents=contents)

    def add(self, rows: Iterable[Row], *, deep: bool = True, contents: bool = True) -> set[str]:
        """Follows the citations in some rows. Returns the cited keys that are absent.

        With `deep` off, blobs are looked up but not opened. With `contents` off, only the agent's
        state is followed, and not the file contents that edits cite.
        """
        cited = {key for row in rows for key in self.cited_by(row, contents=contents)}
        return self.follow(cited, deep=deep, contents=contents)

    def follow(self, cited: Iterable[str], *, deep: bool = True, contents: bool = True) -> set[str]:
        """Looks up cited keys and follows their own citations. Returns the keys that are absent.

        `deep` and `contents` mean the same as in `add`.
        """
        pending = list(cited)
        missing = set()
        while pending:
            key = pending.pop()
            if key in self.present:
                continue
            if key in self.absent or not self._is_stored(key):
                missing.add(key)
                continue
            self.present.add(key)
            if deep and keys.BLOB.has(key):
                row = self.database.get(DISK_KV, key)
                if row:
                    pending += self.cited_by(row, contents=contents)
        self.absent |= missing
        return missing
