"""Searches every row and file that holds chat content for secrets."""

import binascii
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import indexes, keys, stores
from cursorkit.format.credentials import is_secret_key
from cursorkit.format.model import Format, Source
from cursorkit.format.stores.cli import meta_source, read_store_meta
from cursorkit.format.stores.transcripts import TOOL_OUTPUT_FOLDERS
from cursorkit.format.tables import CLI_BLOBS, HEADERS, KEY_VALUE_TABLES
from cursorkit.format.texts import TextPlace, texts_in
from cursorkit.format.times import TIME_MEMBERS, first_time
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.secrets.matching import Hit, find_hits
from cursorkit.secrets.prefilter import KeyedValue, sift
from cursorkit.sqlite.database import Database
from cursorkit.system.files import list_directory
from cursorkit.text.jsontext import as_text, to_bytes, try_parse

_MOST_PER_VALUE = 1_000
_CHUNK_BYTES = 4 << 20
_OVERLAP_BYTES = 16 << 10


@dataclass(slots=True)
class SecretSighting:
    """One secret in one message, or in one row or file that is no message."""

    hit: Hit
    source: Source
    member: str | None
    chat_id: str | None
    message_id: str | None
    time: datetime | None


class SecretScanner:
    def __init__(self, profile: Profile) -> None:
        self.sightings: list[SecretSighting] = []
        self.rows = 0
        self.files = 0
        self._profile = profile
        self._chats = profile.catalog.conversations
        self._holders: dict[Source, list[str]] = {}
        for chat in self._chats.values():
            if chat.record:
                self._holders.setdefault(chat.record, []).append(chat.id)

    def scan(self) -> None:
        profile = self._profile
        paths = [store.path for store in profile.catalog.databases if not store.error]
        for path in [*paths, *profile.layout.agent_host_stores()]:
            try:
                self._scan_database(profile.reader.open(path))
            except UnreadableError as error:
                profile.warnings.add_unreadable(path, str(error))
        files = list(chat_files(profile))
        for done, (file, chat_id) in enumerate(files, 1):
            try:
                self._scan_file(file, chat_id)
            except OSError as error:
                profile.warnings.add_unreadable(file, explain_os_error(error, file))
            profile.progress("Searching transcripts for secrets", done, len(files))

    def _scan_database(self, database: Database) -> None:
        for table in filter(database.has, (*KEY_VALUE_TABLES, HEADERS, CLI_BLOBS)):
            self._scan_table(database, table)
        if title := as_text(read_store_meta(database).get("name")):
            place = TextPlace(database.path.parent.name, members=("name",))
            self._examine(to_bytes(title), meta_source(database.path), place)

    def _scan_table(self, database: Database, table: str) -> None:
        total, done = database.scalar(f"SELECT count(*) FROM {table}"), 0
        first = len(self.sightings)
        cited_by: dict[str, str] = {}
        for sifted in sift(self._values(database, table)):
            for key, value in sifted.suspects:
                source = Source(database.path, table, key)
                self._examine(value, source, self._place(database, table, key))
            for content_key, key in sifted.citations:
                if content_key not in cited_by or keys.MESSAGE.has(key):
                    cited_by[content_key] = key
            done += sifted.rows
            self._profile.progress("Searching for secrets", done, total)
        self.rows += done
        for sighting in self.sightings[first:]:
            if citing := cited_by.get(sighting.source.key or ""):
                place = self._place(database, table, citing)
                sighting.chat_id, sighting.message_id, sighting.time = place[:3]

    def _values(self, database: Database, table: str) -> Iterator[KeyedValue]:
        for key, _, size, value in database.scan(table):
            if not keys.MESSAGE.has(key) and is_secret_key(key):
                continue  # Cursor's own credentials are never revealed
            if value is None:
                if size:
                    self._profile.warnings.add(
                        f"{Source(database.path, table, key)} was not searched for secrets: it is "
                        f"larger than {MAX_VALUE_BYTES >> 20} MiB."
                    )
                continue
            if keys.BLOB.has(key) and value[:64].isalnum():
                with suppress(binascii.Error):
                    value = binascii.unhexlify(value)
            yield key, value

    def _place(self, database: Database, table: str, key: str) -> TextPlace:
        """What a row's key tells about it."""
        if table == CLI_BLOBS:
            return TextPlace(database.path.parent.name, key)
        holders = self._holders.get(Source(database.path, table, key), [])
        chat_id, (family, _, message_id) = indexes.owner_of(table, key), keys.parse(key)
        if chat_id not in self._chats and holders:
            chat_id = None  # the chats in the row have ids of their own
            if len(holders) == 1 and not indexes.holding(table, key):
                chat_id = holders[0]
        if chat_id and family and family.is_per_message:
            row = database.get(table, keys.MESSAGE.key(chat_id, message_id))
            time = first_time(try_parse(row and row.value), TIME_MEMBERS)[0]
            return TextPlace(chat_id, message_id or None, time)
        return TextPlace(chat_id)

    def _scan_file(self, file: Path, chat_id: str | None) -> None:
        seen: set[object] = set()
        for piece in _pieces(file):
            self._examine(piece, Source(file), TextPlace(chat_id), seen)
        self.files += 1

    def _examine(
        self, value: bytes, source: Source, start: TextPlace, seen: set[object] | None = None
    ) -> None:
        seen = set() if seen is None else seen
        for place, text in texts_in(value, start, self._chats):
            for hit in find_hits(text):
                identity = (hit.fingerprint, place.chat_id, place.message_id, place.time)
                if identity in seen:
                    continue
                if len(seen) == _MOST_PER_VALUE:
                    self._profile.warnings.add(
                        f"{source} holds more than {_MOST_PER_VALUE:,} secrets. Only the first "
                        "are listed."
                    )
                    return
                seen.add(identity)
                member = ".".join(place.members) or None
                self.sightings.append(SecretSighting(hit, source, member, *place[:3]))


def chat_files(profile: Profile) -> Iterator[tuple[Path, str | None]]:
    """Transcripts with their chats, and the files in which the agent keeps long tool output."""
    files = [
        (each.file, each.chat_id)
        for chat in profile.catalog.conversations.values()
        for each in chat.copies
        if each.format is not Format.CLI
    ]
    outputs = [
        (file, None)
        for project in stores.TRANSCRIPTS.folders(
            profile.layout, partial(list_directory, warnings=profile.warnings)
        )
        for folder in TOOL_OUTPUT_FOLDERS
        for file in list_directory(project / folder, profile.warnings)
        if not file.is_symlink()
    ]
    return (each for each in [*sorted(files), *outputs] if each[0].is_file())


def _pieces(file: Path) -> Iterator[bytes]:
    """The lines of a JSONL file. Of any other, chunks that overlap so that no secret is split."""
    with file.open("rb") as opened:
        if file.suffix == ".jsonl":
            yield from iter(lambda: opened.readline(MAX_VALUE_BYTES), b"")
            return
        tail = b""
        while chunk := opened.read(_CHUNK_BYTES) + opened.readline(_CHUNK_BYTES):
            yield tail + chunk
            tail = chunk[-_OVERLAP_BYTES:].partition(b"\n")[2]
