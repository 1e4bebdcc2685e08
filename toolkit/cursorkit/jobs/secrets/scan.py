"""Searches every row and file that holds chat content for secrets."""

import binascii
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.history import cli_chats, families
from cursorkit.history.credentials import is_secret_key
from cursorkit.history.model import Source
from cursorkit.history.times import TIME_MEMBERS, first_time
from cursorkit.jobs.secrets.matching import Hit, find_hits
from cursorkit.jobs.secrets.prefilter import KeyedValue, sift
from cursorkit.jobs.secrets.texts import Place, texts_in
from cursorkit.jsontext import to_bytes, to_text, try_parse
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.profile import Profile
from cursorkit.storage.database import HEADERS, KEY_VALUE_TABLES, Database
from cursorkit.storage.files import list_directory, text_encoding

_MOST_PER_VALUE = 1_000
_TOOL_OUTPUT_FOLDERS = ("agent-tools", "terminals")
_MESSAGE_FAMILIES = (families.MESSAGE, "messageRequestContext:", "agentKv:bubbleCheckpoint:")
_CHUNK_CHARACTERS = 4 << 20
_OVERLAP_CHARACTERS = 16 << 10
_BLOBS = (
    f"SELECT ifnull(CAST(id AS BLOB), x''), octet_length(data), CASE WHEN octet_length(data) <= "
    f"{MAX_VALUE_BYTES} THEN CAST(data AS BLOB) END FROM {cli_chats.BLOBS} ORDER BY rowid"
)


@dataclass(slots=True)
class Sighting:
    """One secret in one message, or in one row or file that is no message."""

    hit: Hit
    source: Source
    member: str | None
    chat_id: str | None
    message_id: str | None
    time: datetime | None


class Scanner:
    def __init__(self, profile: Profile) -> None:
        self.sightings: list[Sighting] = []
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
        paths = [store.path for store in profile.catalog.stores if not store.error]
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
        for table in filter(database.has, (*KEY_VALUE_TABLES, HEADERS)):
            rows = ((row.key, row.size, row.value) for row in database.scan(table))
            self._scan_table(database, table, rows)
        if {"id", "data"} <= set(database.tables.get(cli_chats.BLOBS, ())):
            blobs = ((to_text(key), size, value) for key, size, value in database.query(_BLOBS))
            self._scan_table(database, cli_chats.BLOBS, blobs)
            title = cli_chats.read_store_meta(database).get("name")
            if isinstance(title, str):
                place = Place(database.path.parent.name, members=("name",))
                self._examine(to_bytes(title), Source(database.path, "meta", "0"), place)

    def _scan_table(
        self, database: Database, table: str, rows: Iterable[tuple[str, int, bytes | None]]
    ) -> None:
        total, done = database.scalar(f"SELECT count(*) FROM {table}"), 0
        first = len(self.sightings)
        cited_by: dict[str, str] = {}
        for sifted in sift(self._values(database.path, table, rows)):
            for key, value in sifted.suspects:
                source = Source(database.path, table, key)
                self._examine(value, source, self._place(database, table, key))
            for content_key, key in sifted.citations:
                if content_key not in cited_by or key.startswith(families.MESSAGE):
                    cited_by[content_key] = key
            done += sifted.rows
            self._profile.progress("Searching for secrets", done, total)
        self.rows += done
        for sighting in self.sightings[first:]:
            if citing := cited_by.get(sighting.source.key or ""):
                place = self._place(database, table, citing)
                sighting.chat_id, sighting.message_id, sighting.time = place[:3]

    def _values(
        self, file: Path, table: str, rows: Iterable[tuple[str, int, bytes | None]]
    ) -> Iterator[KeyedValue]:
        for key, size, value in rows:
            if not key.startswith(families.MESSAGE) and is_secret_key(key):
                continue  # Cursor's own credentials are never revealed
            if value is None:
                if size:
                    self._profile.warnings.add(
                        f"{Source(file, table, key)} was not searched for secrets: it is larger "
                        f"than {MAX_VALUE_BYTES >> 20} MiB."
                    )
                continue
            if key.startswith(families.BLOB) and value[:64].isalnum():
                with suppress(binascii.Error):
                    value = binascii.unhexlify(value)
            yield key, value

    def _place(self, database: Database, table: str, key: str) -> Place:
        """What a row's key tells about it."""
        if table == cli_chats.BLOBS:
            return Place(database.path.parent.name, key)
        if table == HEADERS:
            return Place(key)
        holders = self._holders.get(Source(database.path, table, key), [])
        chat_id = families.chat_of(key)
        if chat_id not in self._chats and holders:
            chat_id = None  # the chats in the row have ids of their own
            if len(holders) == 1 and key not in (families.WORKSPACE_LIST, families.CHAT_TABS):
                chat_id = holders[0]
        if chat_id and key.startswith(_MESSAGE_FAMILIES):
            message_id = key.partition(f":{chat_id}:")[2]
            row = database.get(table, f"{families.MESSAGE}{chat_id}:{message_id}")
            time = first_time(try_parse(row and row.value), TIME_MEMBERS)[0]
            return Place(chat_id, message_id or None, time)
        return Place(chat_id)

    def _scan_file(self, file: Path, chat_id: str | None) -> None:
        seen: set[object] = set()
        for piece in _pieces(file):
            self._examine(to_bytes(piece), Source(file), Place(chat_id), seen)
        self.files += 1

    def _examine(
        self, value: bytes, source: Source, start: Place, seen: set[object] | None = None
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
                self.sightings.append(Sighting(hit, source, member, *place[:3]))


def chat_files(profile: Profile) -> Iterator[tuple[Path, str | None]]:
    """Transcripts with their chats, and the files in which the agent keeps long tool output."""
    files = [(each.file, each.chat_id) for each in profile.catalog.transcripts]
    outputs = [
        (file, None)
        for root in profile.layout.project_roots
        for project in list_directory(root / "projects", profile.warnings)
        for folder in _TOOL_OUTPUT_FOLDERS
        for file in list_directory(project / folder, profile.warnings)
        if not file.is_symlink()
    ]
    return (each for each in [*files, *outputs] if each[0].is_file())


def _pieces(file: Path) -> Iterator[str]:
    """The lines of a JSONL file. Of any other, chunks that overlap so that no secret is split."""
    with file.open("rb") as raw:
        encoding = text_encoding(raw.read(4))
    with file.open(encoding=encoding, errors="replace") as text:
        if file.suffix == ".jsonl":
            yield from iter(lambda: text.readline(MAX_VALUE_BYTES), "")
            return
        tail = ""
        while chunk := text.read(_CHUNK_CHARACTERS) + text.readline(_CHUNK_CHARACTERS):
            yield tail + chunk
            tail = chunk[-_OVERLAP_CHARACTERS:].partition("\n")[2]
