"""Tells that a chat of a large database is unchanged, without reading its rows.

Cursor saves a row by replacing it, which gives it a new rowid, and rowids are in the key index.
"""

import hashlib
from collections import defaultdict

from cursorkit.chats.profile import Profile
from cursorkit.format import keys
from cursorkit.format.model import Conversation
from cursorkit.format.tables import DISK_KV
from cursorkit.system.copying import content_stamps
from cursorkit.system.hashing import digest_of
from cursorkit.text.jsontext import dumps, to_bytes


class Fingerprints:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._rowids: dict[bytes, list[int]] = defaultdict(lambda: [0, 0, 0])
        database = profile.global_database
        for family in keys.chat_families(database, DISK_KV) if database else ():
            start = len(to_bytes(family.prefix))
            for key, rowid in database.rowids(DISK_KV, family.prefix) if database else ():
                tally = self._rowids[key[start:].partition(b":")[0]]
                tally[0] += 1
                tally[1] += rowid * rowid
                tally[2] = max(tally[2], rowid)

    def of(self, chat: Conversation) -> bytes:
        """Ask before the chat's files are read."""
        store, parts = self._profile.chats, self._profile.parts.of(chat)
        files = {each.file for each in chat.sources if not each.table}
        files |= {each.file for each in (chat.record, chat.row_store) if each}
        files |= {file for copy in parts.copies() for file in copy.files}
        files -= {self._profile.layout.global_database}
        stamps = self._profile.reader.stamps
        facts = (
            self._rowids.get(to_bytes(chat.id)),
            (chat.title, chat.updated_at, chat.listed_messages, chat.workspace_id, chat.location),
            [dumps(entry.header) for _, entry in store.entries(chat)],
            [(str(file), stamps.get(file) or content_stamps(file)) for file in sorted(files)],
            [digest_of(edit.row.value) for edit in parts.pending_edits()],
            self._newest_digest(chat),
            parts.pins(),
            parts.plans(),
        )
        return hashlib.sha256(ascii(facts).encode()).digest()[:16]

    def _newest_digest(self, chat: Conversation) -> list[bytes]:
        """The table's last row gets the same rowid again if it is deleted before it is saved."""
        database, tally = self._profile.global_database, self._rowids.get(to_bytes(chat.id))
        if database is None or tally is None:
            return []
        return [digest_of(row.value) for row in database.scan(DISK_KV, rowids=(tally[2], tally[2]))]
