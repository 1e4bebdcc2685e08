"""Finds the shared, content-addressed rows that a chat depends on."""

import binascii
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV, ValueKind
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.text.protobuf import DIGEST_BYTES, cited_digests, decode_base64

_STATE = re.compile(rb'"conversationState"\s*:\s*"([^"]{2,})"')
_CONTENT_KEY = re.compile(rb"composer\.content\.[0-9a-f]{64}")
_HEX = re.compile(rb"(?:[0-9a-fA-F]{2})+")


def decode_state(data: bytes) -> bytes:
    """A state is `~` and base64, or hex, or the protobuf itself."""
    text = data.strip(b'"')
    if text.startswith(b"~"):
        return decode_base64(text[1:])
    return binascii.unhexlify(text) if _HEX.fullmatch(text) else data


@dataclass
class BlobClosure:
    """Follows citations from rows to blobs, and from blobs to others. Visits each once."""

    database: Database
    present: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)

    def _exists(self, digest: str) -> bool:
        key = keys.BLOB.key(digest)
        return key in self.present or self._is_stored(key)

    def _is_stored(self, key: str) -> bool:
        return self.database.size_of(DISK_KV, key) is not None

    def cited_by(self, row: Row, *, contents: bool = True) -> Iterator[str]:
        """Keys of the rows that one row cites directly."""
        data = row.value or b""
        states = _STATE.findall(data)
        family = keys.family_of(row.key)
        kind = family.value if family and family.cites_blobs else ValueKind.JSON
        if family is keys.BLOB and row.storage == "blob":
            states = [data]
        elif kind is not ValueKind.JSON:
            states = [decode_state(state) for state in states or [data]]
        else:
            states = [decode_state(state) for state in states]
        for state in states:
            if len(state) == DIGEST_BYTES and kind is ValueKind.POINTER:
                yield keys.BLOB.key(state.hex())
            else:
                yield from (keys.BLOB.key(digest) for digest in cited_digests(state, self._exists))
        if contents:
            yield from (key.decode() for key in _CONTENT_KEY.findall(data))

    def add(self, rows: Iterable[Row], *, deep: bool = True, contents: bool = True) -> set[str]:
        """Returns the absent keys that it met.

        With `deep` off, blobs are looked up and not opened. With `contents` off, only the
        agent's state is followed, and not the file contents that edits cite.
        """
        cited = {key for row in rows for key in self.cited_by(row, contents=contents)}
        return self.follow(cited, deep=deep, contents=contents)

    def follow(self, cited: Iterable[str], *, deep: bool = True, contents: bool = True) -> set[str]:
        """Like `add`, from the keys that are cited."""
        pending, missed = list(cited), set()
        while pending:
            key = pending.pop()
            if key in self.present:
                continue
            if key in self.absent or not self._is_stored(key):
                missed.add(key)
                continue
            self.present.add(key)
            if deep and keys.BLOB.has(key) and (row := self.database.get(DISK_KV, key)):
                pending += self.cited_by(row, contents=contents)
        self.absent |= missed
        return missed
