"""Fetches the blobs of a state, checked against their hashes."""

import binascii
import hashlib
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cursorkit.format.model import Source
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import BadJsonError, Json, dig, try_parse
from cursorkit.text.protobuf import Fields

_EMPTY = hashlib.sha256().digest()
_MOST_REPEATS = 20_000
_MOST_REPEATED_BYTES = 4 * MAX_VALUE_BYTES
_NOT_ITS_HASH = "its blob is encrypted or damaged"


class EndlessStateError(Exception):
    """A few blobs that cite each other many times can stand for billions of messages."""


@dataclass
class BlobSource:
    """A blob that matches its hash can't be part of a cycle."""

    database: Database
    table: str
    prefix: str = ""
    _seen: set[bytes] = field(default_factory=set)
    _repeats: int = 0
    _repeated_bytes: int = 0

    def afresh(self) -> "BlobSource":
        """For another pass over the same blobs."""
        return replace(self, _seen=set(), _repeats=0, _repeated_bytes=0)

    def source(self, digest: bytes) -> Source:
        return Source(self.database.path, self.table, self.prefix + digest[:32].hex())

    def stored(self, digest: bytes) -> bytes:
        """Unchecked. Raises `BadJsonError`, as the other methods do."""
        row = self.database.get(self.table, self.prefix + digest[:33].hex())
        if digest in self._seen:
            self._repeats += 1
            self._repeated_bytes += row.size if row else 0
            if self._repeats > _MOST_REPEATS or self._repeated_bytes > _MOST_REPEATED_BYTES:
                raise EndlessStateError
        self._seen.add(digest)
        if digest == _EMPTY:
            return b""
        if row is None or row.is_null:
            raise BadJsonError("its blob is absent")
        data = row.data()
        with suppress(binascii.Error):  # the global database may keep one as hex text
            if row.storage == "text" and hashlib.sha256(data).digest() != digest:
                return binascii.unhexlify(data)
        return data

    def data(self, digest: bytes) -> bytes:
        data = self.stored(digest)
        if hashlib.sha256(data).digest() != digest:
            raise BadJsonError(_NOT_ITS_HASH)
        return data

    def fields(self, digest: bytes) -> Fields:
        message = Fields(self.data(digest), may_be_cut=True)
        if message.flaw:
            raise BadJsonError(f"its blob is cut off or malformed: {message.flaw}")
        return message

    def text(self, digest: bytes) -> str:
        return self.data(digest).decode("utf-8", "replace")

    def message(self, digest: bytes) -> Json:
        """One that the model saw. It cites nothing, so it is taken whatever its hash."""
        data = self.stored(digest)
        if not dig(value := try_parse(data), "role"):
            is_whole = hashlib.sha256(data).digest() == digest
            raise BadJsonError("its blob is no message" if is_whole else _NOT_ITS_HASH)
        return value
