"""Searches every row and file that holds chat content for secrets."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.chats.stored_texts import (
    chat_files,
    file_pieces,
    is_utf16,
    plain_value,
    plain_values,
    readable_databases,
)
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import indexes, keys, other_texts
from cursorkit.format.model import Source
from cursorkit.format.stores import sdk
from cursorkit.format.stores.cli import meta_source, read_store_meta
from cursorkit.format.tables import CLI_BLOBS, DISK_KV, HEADERS, KEY_VALUE_TABLES
from cursorkit.format.texts import TextPlace, texts_in
from cursorkit.format.times import TIME_MEMBERS, first_time
from cursorkit.reporting import Topic, Warnings
from cursorkit.secrets.matching import Hit, find_hits
from cursorkit.secrets.prefilter import Sifted, sift
from cursorkit.secrets.user_rules import UserRules
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import Rowids, begin_parts, map_parts
from cursorkit.text.jsontext import as_text, to_bytes, try_parse

_MOST_PER_VALUE = 1_000


@dataclass(slots=True)
class SecretSighting:
    """One secret in one message, or in one row or file that is no message."""

    hit: Hit
    source: Source
    member: str | None
    chat_id: str | None
    message_id: str | None
    time: datetime | None


def _sift_part(
    table: str, user_rules: UserRules | None, database: Database, rowids: Rowids
) -> tuple[Sifted, Warnings]:
    """A suspect's value is left out if its key will find it again."""
    joined, warnings = Sifted(0), Warnings()
    for sifted in sift(plain_values(database, table, warnings, rowids), user_rules):
        joined.rows += sifted.rows
        joined.citations += sifted.citations
        for key, value in sifted.suspects:
            row = database.get(table, key)
            is_found = row and plain_value(key, row.value or b"") == value
            joined.suspects.append((key, b"" if is_found else value))
    return joined, warnings


class SecretScanner:
    def __init__(self, profile: Profile, user_rules: UserRules | None = None) -> None:
        self.sightings: list[SecretSighting] = []
        self.rows = 0
        self.files = 0
        self._profile = profile
        self._user_rules = user_rules
        work = partial(_sift_part, DISK_KV, user_rules)
        profile.look_ahead(lambda database: begin_parts(database, DISK_KV, work))
        self._chats = profile.catalog.conversations
        self._owners = {file.path: file.chat_id for file in profile.catalog.databases}
        self._holders: dict[Source, list[str]] = {}
        for chat in self._chats.values():
            if chat.record:
                self._holders.setdefault(chat.record, []).append(chat.id)

    def scan(self) -> None:
        profile = self._profile
        index = other_texts.search_index(profile.layout)
        for path in [*readable_databases(profile, in_part=True), *filter(None, [index])]:
            try:
                self._scan_database(profile.reader.open(path))
            except UnreadableError as error:
                profile.warnings.add_unreadable(path, str(error))
        documents = ((file, None) for _, file in other_texts.document_files(profile.layout))
        files = [*chat_files(profile), *documents]
        for done, (file, chat_id) in enumerate(files, 1):
            try:
                self._scan_file(file, chat_id)
            except OSError as error:
                profile.warnings.add_unreadable(file, explain_os_error(error, file))
            profile.progress("Searching transcripts for secrets", done, len(files))

    def _scan_database(self, database: Database) -> None:
        for table in filter(database.has, (*KEY_VALUE_TABLES, HEADERS, CLI_BLOBS)):
            try:
                self._scan_table(database, table)
            except UnreadableError as error:
                self._profile.warnings.add_unreadable(database.path, str(error))
        if title := as_text(read_store_meta(database).get("name")):
            place = TextPlace(self._owners.get(database.path), members=("name",))
            self._examine(to_bytes(title), meta_source(database.path), place)
        for source, chat_id, text in sdk.index_texts(database):
            self._examine(text, source, TextPlace(chat_id))
            self.rows += 1
        for source, chat_id, text in other_texts.indexed_texts(database):
            self._examine(text, source, TextPlace(chat_id))
            self.rows += 1

    def _scan_table(self, database: Database, table: str) -> None:
        first, label = len(self.sightings), "Searching for secrets"
        cited_by: dict[str, str] = {}
        work = partial(_sift_part, table, self._user_rules)
        parts = map_parts(database, table, work, label, self._profile.progress)
        for sifted, warnings in parts:
            self._profile.warnings.update(warnings)
            for key, value in sifted.suspects:
                if not value and (row := database.get(table, key)):
                    value = plain_value(key, row.value or b"")
                source = Source(database.path, table, key)
                self._examine(value, source, self._place(database, table, key))
            for content_key, key in sifted.citations:
                if content_key not in cited_by or keys.MESSAGE.has(key):
                    cited_by[content_key] = key
            self.rows += sifted.rows
        for sighting in self.sightings[first:]:
            if citing := cited_by.get(sighting.source.key or ""):
                place = self._place(database, table, citing)
                sighting.chat_id, sighting.message_id, sighting.time = place[:3]

    def _place(self, database: Database, table: str, key: str) -> TextPlace:
        """What a row's key tells about it."""
        if owner := self._owners.get(database.path):
            return TextPlace(owner, key.removeprefix(keys.BLOB.prefix))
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
        if is_utf16(file):
            self._profile.warnings.add(
                f"{file} was not searched as UTF-16, which it seems to be.", Topic.NOT_SEARCHED
            )
        seen: set[object] = set()
        for piece in file_pieces(file):
            self._examine(piece, Source(file), TextPlace(chat_id), seen)
        self.files += 1

    def _examine(
        self, value: bytes, source: Source, start: TextPlace, seen: set[object] | None = None
    ) -> None:
        seen = set() if seen is None else seen
        for place, text in texts_in(value, start, self._chats):
            for hit in find_hits(text, self._user_rules):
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
