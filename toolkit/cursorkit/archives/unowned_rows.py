"""Finds the rows that no chat owns, blobs above all, which are new or were saved again.

A backup of everything takes them whether or not anything is known to cite them. Cursor saves a row
by replacing it, which gives it a new rowid, so the key index alone tells what may have changed.
"""

import zlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice

from cursorkit.chats.profile import Profile
from cursorkit.format import keys
from cursorkit.format.credentials import is_secret_key
from cursorkit.format.keys import Owner, ValueKind
from cursorkit.format.tables import DISK_KV
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import to_text

_GROUPS = 4096


class UnownedRows:
    """Sorts the rows into groups by key, and sums each group's keys and rowids."""

    def __init__(self, profile: Profile, database: Database) -> None:
        self._profile, self._database = profile, database
        self._rowids, self._groups = array("q"), array("H")
        self._sums = [0] * _GROUPS
        for key, rowid in self._keys():
            checksum = zlib.crc32(key)
            group = checksum % _GROUPS
            self._sums[group] += checksum * (2 * rowid + 1)
            self._rowids.append(rowid)
            self._groups.append(group)

    @property
    def fingerprint(self) -> bytes:
        return b"".join((total % 2**64).to_bytes(8, "little") for total in self._sums)

    def changed_since(self, fingerprint: bytes | None) -> Iterator[Row]:
        """Yields the rows of each group that differs, in the order of the file's pages."""
        old, new = fingerprint or b"", self.fingerprint
        changed = {n for n in range(_GROUPS) if old[8 * n : 8 * n + 8] != new[8 * n : 8 * n + 8]}
        # The last row gets the same rowid again if it is deleted before it is saved.
        last = max(self._rowids, default=None)
        rows = zip(self._rowids, self._groups, strict=True)
        wanted = sorted(rowid for rowid, group in rows if group in changed or rowid == last)
        for done, rowid in enumerate(wanted, 1):
            yield from self._database.scan(DISK_KV, rowids=(rowid, rowid))
            self._profile.progress("Archiving blobs", done, len(wanted))

    def _keys(self) -> Iterator[tuple[bytes, int]]:
        database, chats = self._database, self._profile.catalog.conversations
        for family in keys.FAMILIES:
            if family.value is ValueKind.HASHED:
                yield from database.rowids(DISK_KV, family.prefix)
            elif family.owner is Owner.CHAT:
                heads = keys.owners(database, DISK_KV, family)
                strays = (head for head in heads if head.removesuffix(":") not in chats)
                for head in strays:
                    yield from self._unowned(database.rowids(DISK_KV, family.key(head)))
            else:
                yield from self._unowned(database.rowids(DISK_KV, family.prefix))
        for prefix in database.prefixes(DISK_KV, keys.prefix_of):
            if prefix and keys.family_of(prefix) is None:
                rows = database.rowids(DISK_KV, prefix)
                is_whole_key = keys.prefix_of(prefix) is None
                yield from self._unowned(islice(rows, 1) if is_whole_key else rows)

    def _unowned(self, rows: Iterable[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
        chats = self._profile.catalog.conversations
        for raw_key, rowid in rows:
            key = to_text(raw_key)
            is_setting = keys.TABLE_RULES_FLAG.has(key) or is_secret_key(key)
            if not is_setting and self._profile.parts.owner_of(key) not in chats:
                yield raw_key, rowid
