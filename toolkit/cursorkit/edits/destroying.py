"""For chats that are removed with no archive: where else their text is."""

import os
from collections.abc import Iterator
from pathlib import Path

from cursorkit.change.journal import Journal, list_journals
from cursorkit.chats.profile import Profile
from cursorkit.chats.stored_texts import chat_files, file_pieces, plain_value, readable_databases
from cursorkit.errors import CursorkitError
from cursorkit.format import citations, indexes, keys
from cursorkit.format.copy_ids import fork_origin, forked_from, lineage
from cursorkit.format.credentials import printable_key
from cursorkit.format.deleting import is_edited_with_chats
from cursorkit.format.model import Conversation, Source, State
from cursorkit.format.other_texts import plan_files
from cursorkit.format.tables import DISK_KV
from cursorkit.format.texts import TextPlace, texts_in
from cursorkit.secrets.matching import find_hits
from cursorkit.secrets.patterns import any_of, literal
from cursorkit.sources.layout import backup_files
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import dumps, to_bytes
from cursorkit.text.wording import some

_TELLING_BYTES = 16
_PIECE_BYTES = 48
_PIECES_PER_PATTERN = 1_000


class _Pieces:
    def __init__(self, pieces: set[bytes]) -> None:
        ordered = sorted(pieces)
        starts = range(0, len(ordered), _PIECES_PER_PATTERN)
        self._patterns = [
            any_of(map(literal, ordered[n : n + _PIECES_PER_PATTERN])) for n in starts
        ]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def are_in(self, data: bytes) -> bool:
        return any(pattern.search(data) for pattern in self._patterns)


def _blob_values(database: Database, digest: bytes) -> Iterator[bytes]:
    rows = (database.get(DISK_KV, each.key(digest.hex())) for each in (keys.BLOB, keys.CONTENT))
    return (plain_value(row.key, row.value or b"") for row in rows if row)


class DestroyedText:
    def __init__(self, profile: Profile, chats: list[Conversation]) -> None:
        self._profile, self._ids = profile, {chat.id for chat in chats}
        self._chats = chats
        self.prompts: set[str] = set()
        starts, secrets = set[bytes](), set[bytes]()
        for version in (each for chat in chats for each in chat.versions or [chat]):
            for message in profile.chats.messages(version):
                self.prompts |= (
                    {message.text.strip()}
                    if message.role == "user" and message.text.strip()
                    else set()
                )
                said = to_bytes(message.text.strip())
                if len(said) >= _TELLING_BYTES:
                    starts |= {
                        said[:_PIECE_BYTES],
                        to_bytes(dumps(message.text.strip()))[1:-1][:_PIECE_BYTES],
                    }
                texts = (
                    said,
                    *(to_bytes(dumps([c.arguments, c.result])) for c in message.tool_calls),
                )
                secrets.update(
                    hit.value[:_PIECE_BYTES] for text in texts for hit in find_hits(text)
                )
        self._secrets, self._all = _Pieces(secrets), _Pieces(starts | secrets)

    def is_in_blob(self, database: Database, digest: bytes) -> bool:
        """Nothing cites the older states of a chat, so only their text tells whose they are."""
        return any(map(self._all.are_in, _blob_values(database, digest)))

    @staticmethod
    def secrets_in_blob(database: Database, digest: bytes) -> set[str]:
        """The kinds of any secrets, whoever's they are."""
        values = _blob_values(database, digest)
        texts = (text for value in values for _, text in texts_in(value, TextPlace(), ()))
        return {hit.kind for text in texts for hit in find_hits(text)}

    def elsewhere(self, blobs: set[bytes]) -> Iterator[str]:
        """In words. `blobs` are those that go too."""
        profile = self._profile
        origins = {fork_origin(each) for each in self._ids}
        lineages = {lineage(each) for each in self._ids}
        living = (
            c.id for c in profile.catalog.conversations.values() if c.state is not State.DELETED
        )
        if copies := [
            c
            for c in living
            if c not in self._ids and (forked_from(c) in origins or lineage(c) in lineages)
        ]:
            yield f"Copies stay, with the same text: {some(copies)}."
        if places := list(dict.fromkeys(self._with_secrets(blobs))):
            yield f"A secret of theirs also stands in {some(places, 6)}, which this leaves."
        for what, found in (
            ("Cursor's backup", self._backups()),
            ("The journal", self._journals()),
        ):
            yield from (f"{what} {path} still holds some of them." for path in found)
        yield from (
            f"The archive or source {path} still holds some of them." for path in self._sources()
        )
        yield (
            "Snapshots, archives and exports that you made, pasted images, file history and the "
            "disk's own free space are not touched. Revoke any key that was leaked."
        )

    def _with_secrets(self, blobs: set[bytes]) -> Iterator[str]:
        profile = self._profile
        edits = {s.key for each in self._ids for _, s in profile.chats.pending_edits.get(each, ())}
        owners = {file.path: file.chat_id for file in profile.catalog.databases}
        for path in readable_databases(profile) if self._secrets else ():
            database = profile.reader.open(path)
            for table in database.pairs if owners.get(path) not in self._ids else ():
                for row in database.scan(table):
                    owner = indexes.owner_of(table, row.key) or owners.get(path)
                    goes = row.key in edits or not self._ids.isdisjoint(
                        (owner, *row.key.split(":")[1:3])
                    )
                    goes |= citations.digest_in(row.key) in blobs or is_edited_with_chats(
                        table, row.key
                    )
                    if not goes and self._secrets.are_in(plain_value(row.key, row.value or b"")):
                        yield (
                            f"chat {owner}"
                            if owner
                            else str(Source(path, table, printable_key(row.key)))
                        )
        files = [*chat_files(profile), *((each, None) for each in plan_files(profile.layout))]
        for file, chat_id in files if self._secrets else ():
            if chat_id not in self._ids and any(map(self._secrets.are_in, file_pieces(file))):
                yield str(file)

    def _backups(self) -> Iterator[Path]:
        profile = self._profile
        databases = {each.file for chat in self._chats for each in chat.sources if each.table}
        databases |= {
            w.database
            for c in self._chats
            if (w := profile.catalog.workspaces.get(c.workspace_id or "")) and w.database
        }
        for backup in (each for path in sorted(databases) for each in backup_files(path)):
            try:
                with profile.catalog_of(backup) as catalog:
                    found = [catalog.conversations.get(each) for each in self._ids]
                    if any(each and each.state is not State.DELETED for each in found):
                        yield backup
            except CursorkitError:  # what is damaged may hold anything
                yield backup

    def _naming_journals(self) -> list[Journal]:
        journals = (each for each in list_journals(self._profile.layout) if each.is_readable)
        return [
            j
            for j in journals
            if not j.intent.is_final and any(c.id in self._ids for c in j.intent.chats)
        ]

    def _journals(self) -> Iterator[Path]:
        return (each.directory for each in self._naming_journals())

    def _sources(self) -> Iterator[Path]:
        """Those that an earlier operation archived them to, or brought them from."""
        intents = [each.intent for each in self._naming_journals()]
        named = [each.archive or (each.brings_chats and each.arguments[0]) for each in intents]
        return (
            path for each in dict.fromkeys(named) if each and os.path.exists(path := Path(each))
        )
