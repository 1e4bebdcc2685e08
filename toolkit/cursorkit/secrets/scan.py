"""Searches every row and file that holds chat content for secrets.

Parsing every row would be slow, so a prefilter first searches the raw bytes of many rows at once.
Only the rows that it suspects are parsed and given to the rules.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from itertools import accumulate
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import (
    file_pieces,
    plain_value,
    plain_values,
    text_databases,
    text_files,
    text_tables,
    texts_in_other_tables,
)
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import indexes, keys
from cursorkit.format.blobs.completeness import BlobClosure
from cursorkit.format.keys import DISK_KV, Owner
from cursorkit.format.messages.texts import ENCODED_MEMBER, TextPlace, texts_in
from cursorkit.format.messages.times import TIME_MEMBERS, first_time
from cursorkit.format.model import Source
from cursorkit.format.stores.cli import meta_source, read_store_meta
from cursorkit.reporting import Warnings
from cursorkit.secrets.matching import Hit, UserRules, find_hits
from cursorkit.secrets.rules import MatchEndFinder, literal, rule_book
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import Rowids, begin_parts, map_parts
from cursorkit.text.jsontext import as_text, to_bytes, try_parse
from cursorkit.text.protobuf import decode_base64

_BATCH_BYTES = 512 << 10
_MAX_SIGHTINGS_PER_VALUE = 1_000
# The start of a JSON member whose value is in base64.
_ENCODED_MEMBER_START = f'"{ENCODED_MEMBER}":"'
# JSON may spell any character as an escape, which hides it from the rules until it is parsed.
_ESCAPED_ASCII = r"\\/|\\u00[2-7][0-9a-fA-F]"
_WIDE_TEXT = r"\xff\xfe(?:\x00\x00)?[\t-~]\x00|\xfe\xff(?:\x00\x00)?\x00[\t-~]"  # UTF-16 and UTF-32
# In a protobuf, the byte before a string is its length, which may well read as a letter.
_FIELD_START = r"[\x0a\x12\x1a\x22\x2a\x80-\xff][0-9A-Za-z]"
_ENCODED_VALUE = re.compile(_ENCODED_MEMBER_START.encode() + rb'([^"]*)')
_ESCAPES = ((b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\t", b"\t"), (b'\\"', b'"'))
# No rule matches across this, so a match ends in the row in which it began.
_ROW_SEPARATOR = b"\n\"'\nzz\n"
# A file's content is stored under this prefix and 64 hexadecimal digits.
_CONTENT_PREFIX = keys.CONTENT.prefix.encode()
_QUOTED_CONTENT_KEY = f'"{literal(_CONTENT_PREFIX)}[0-9a-f]{{64}}'

KeyedValue = tuple[str, bytes]


@dataclass
class PrefilterResult:
    """Holds what the prefilter learned from some rows: which of them may hold a secret."""

    rows: int
    """The number of rows that were searched."""
    suspects: list[KeyedValue] = field(default_factory=list)
    """The key and the value of each row that may hold a secret."""
    citations: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of the key of a file's content and the key of a row that cites that content."""


@cache
def _prefilter(*, is_exact: bool) -> MatchEndFinder:
    """Compiles the search for signs of a secret in raw rows.

    The inexact search uses only the rules' cues, which keep the automaton small and so fast, and it
    also stops at the keys of file contents. The exact search has the full patterns of the `placed`
    rules, and is run only on rows that have a cue.
    """
    book = rule_book()
    rule_patterns = [book.any_token]
    rule_patterns += [rule.cue for rule in book.marked]
    rule_patterns += [rule.pattern if is_exact else rule.cue for rule in book.placed]
    word_or_field_start = f"(?:{book.word_start}|{_FIELD_START})"
    patterns = [_ENCODED_MEMBER_START, _ESCAPED_ASCII, _WIDE_TEXT]
    patterns += [pattern.replace(book.word_start, word_or_field_start) for pattern in rule_patterns]
    if not is_exact:
        patterns.append(_QUOTED_CONTENT_KEY)
    return MatchEndFinder(patterns)


def _sift_batch(batch: list[KeyedValue]) -> PrefilterResult:
    """Picks the rows of a batch that a built-in rule may match, and notes the contents they cite.

    The rows are joined and searched as one, since each call of the regex engine costs as much as a
    kilobyte of searching.
    """
    result = PrefilterResult(len(batch))
    find_cue_end = _prefilter(is_exact=False)
    data = _ROW_SEPARATOR.join(value for _, value in batch)
    separator_ends = list(accumulate(len(value) + len(_ROW_SEPARATOR) for _, value in batch))
    position = 0
    while position < len(data):
        cue_end = find_cue_end(data, position)
        if not cue_end:
            break
        row_index = bisect_left(separator_ends, cue_end)
        key, value = batch[row_index]
        row_end = separator_ends[row_index] - len(_ROW_SEPARATOR)
        # The key of a file's content is no sign of a secret: note it, and search on in this row.
        key_start = cue_end - len(_CONTENT_PREFIX) - 64
        if key_start > 0 and data.startswith(b'"' + _CONTENT_PREFIX, key_start - 1):
            content_keys = _content_keys_in(data, key_start, cue_end, limit=1)
            result.citations += [(content_key, key) for content_key in content_keys]
            position = cue_end
            continue
        # A member in base64 counts only if it has a cue once it is decoded.
        if data.endswith(_ENCODED_MEMBER_START.encode(), 0, cue_end):
            closing_quote = max(data.find(b'"', cue_end, row_end), cue_end)
            if not find_cue_end(decode_base64(data[cue_end:closing_quote])):
                position = closing_quote
                continue
        # Any other cue has the whole row checked, and the search goes on with the next row.
        if _prefilter(is_exact=True)(value):
            result.suspects.append((key, value))
        unsearched_start = max(position, row_end - len(value))
        content_keys = _content_keys_in(data, unsearched_start, row_end)
        result.citations += [(content_key, key) for content_key in content_keys]
        position = separator_ends[row_index] - 1
    return result


def _content_keys_in(data: bytes, start: int, end: int, limit: int = 1000) -> Iterator[str]:
    """Yields the keys of stored file contents that occur between two offsets, up to a limit."""
    for _ in range(limit):
        start = data.find(_CONTENT_PREFIX, start, end)
        if start < 0:
            return
        yield data[start : start + len(_CONTENT_PREFIX) + 64].decode("latin-1")
        start += len(_CONTENT_PREFIX)


def _batches(rows: Iterable[KeyedValue]) -> Iterator[list[KeyedValue]]:
    """Groups rows into lists of about `_BATCH_BYTES` each. The last list may be empty."""
    batch = []
    size = 0
    for row in rows:
        batch.append(row)
        key, value = row
        size += len(key) + len(value)
        if size >= _BATCH_BYTES:
            yield batch
            batch = []
            size = 0
    yield batch


def _unescaped_forms(value: bytes) -> Iterator[bytes]:
    """Yields raw JSON with each run of backslashes cut to one, then with common escapes undone."""
    while b"\\\\" in value:
        value = value.replace(b"\\\\", b"\\")
    yield value
    for escape, character in _ESCAPES:
        value = value.replace(escape, character)
    yield value


def _may_match_user_rules(user_rules: UserRules, value: bytes) -> bool:
    """Returns True if one of the user's rules may match a raw row once the row is parsed.

    Those rules know nothing of JSON, so they are tried on each way to decode or unescape the row.
    """
    for encoded in _ENCODED_VALUE.findall(value):
        if user_rules.may_match(decode_base64(encoded)):
            return True
    if user_rules.cannot_match_json(value):
        return False
    return any(map(user_rules.may_match, {value, *_unescaped_forms(value)}))


def sift_rows(
    rows: Iterable[KeyedValue], user_rules: UserRules | None = None
) -> Iterator[PrefilterResult]:
    """Prefilters raw rows in batches, and yields for each batch the rows that may hold a secret."""
    for batch in _batches(rows):
        result = _sift_batch(batch)
        if user_rules:
            suspect_keys = {key for key, _ in result.suspects}
            result.suspects = [
                (key, value)
                for key, value in batch
                if key in suspect_keys or _may_match_user_rules(user_rules, value)
            ]
        yield result


@dataclass(slots=True)
class SecretSighting:
    """Records one secret in one message, or in one row or file that is no message."""

    hit: Hit
    source: Source
    member: str | None
    """The dotted path of the JSON member that holds the secret, if there is one."""
    chat_id: str | None
    message_id: str | None
    time: datetime | None


def _sift_rowid_range(
    table: str, user_rules: UserRules | None, database: Database, rowids: Rowids
) -> tuple[PrefilterResult, Warnings]:
    """Prefilters one range of a table's rows, as one part of a parallel scan.

    A suspect's value is returned empty if the caller can read it again by its key.
    """
    combined = PrefilterResult(0)
    warnings = Warnings()
    for result in sift_rows(plain_values(database, table, warnings, rowids), user_rules):
        combined.rows += result.rows
        combined.citations += result.citations
        for key, value in result.suspects:
            row = database.get(table, key)
            can_read_again = row and plain_value(key, row.value or b"") == value
            combined.suspects.append((key, b"" if can_read_again else value))
    return combined, warnings


class SecretScanner:
    """Searches a profile's databases and files for secrets, and collects them in `sightings`.

    `rows` and `files` count what has been searched.
    """

    def __init__(self, profile: Profile, user_rules: UserRules | None = None) -> None:
        self.sightings: list[SecretSighting] = []
        self.hits: dict[bytes, Hit] = {}
        """Every secret by its value, even those of a row that has too many to list."""
        self.rows = 0
        self.files = 0
        self._profile = profile
        self._user_rules = user_rules
        work = partial(_sift_rowid_range, DISK_KV, user_rules)
        profile.look_ahead(lambda database: begin_parts(database, DISK_KV, work))
        self._chats = profile.catalog.conversations
        self._chat_by_database = {file.path: file.chat_id for file in profile.catalog.databases}
        self._chats_by_record: dict[Source, list[str]] = {}
        for chat in self._chats.values():
            if chat.record:
                self._chats_by_record.setdefault(chat.record, []).append(chat.id)

    def scan(self) -> None:
        """Searches every database and text file of the profile, and warns of unreadable ones."""
        profile = self._profile
        for path in text_databases(profile, with_damaged=True):
            try:
                self._scan_database(profile.reader.open(path))
            except UnreadableError as error:
                profile.warnings.add_unreadable(path, str(error))
        files = text_files(profile)
        for done, (_, file, chat_id) in enumerate(files, 1):
            try:
                self._scan_file(file, chat_id)
            except OSError as error:
                profile.warnings.add_unreadable(file, explain_os_error(error, file))
            profile.progress("Searching transcripts for secrets", done, len(files))

    def _scan_database(self, database: Database) -> None:
        """Searches one database's tables for secrets, and the title of a command-line chat too."""
        for table in text_tables(database):
            try:
                self._scan_table(database, table)
            except UnreadableError as error:
                self._profile.warnings.add_unreadable(database.path, str(error))
        if title := as_text(read_store_meta(database).get("name")):
            place = TextPlace(self._chat_by_database.get(database.path), members=("name",))
            self._record_secrets_in(to_bytes(title), meta_source(database.path), place)
        for text in texts_in_other_tables(database):
            self._record_secrets_in(text.value, text.source, TextPlace(text.chat_id))
            self.rows += 1

    def _scan_table(self, database: Database, table: str) -> None:
        """Searches one key-value table for secrets.

        A secret in a stored file's content is attributed to a row that cites the content, and to a
        message if any does.
        """
        first_new_sighting = len(self.sightings)
        cited_by: dict[str, str] = {}
        work = partial(_sift_rowid_range, table, self._user_rules)
        parts = map_parts(database, table, work, "Searching for secrets", self._profile.progress)
        for result, warnings in parts:
            self._profile.warnings.update(warnings)
            for key, value in result.suspects:
                if not value:  # the prefilter left the value out, to be read again by its key
                    row = database.get(table, key)
                    if row:
                        value = plain_value(key, row.value or b"")
                source = Source(database.path, table, key)
                self._record_secrets_in(value, source, self._place_of_row(database, table, key))
            for content_key, key in result.citations:
                if content_key not in cited_by or keys.MESSAGE.has(key):
                    cited_by[content_key] = key
            self.rows += result.rows
        for sighting in self.sightings[first_new_sighting:]:
            if citing_key := cited_by.get(sighting.source.key or ""):
                place = self._place_of_row(database, table, citing_key)
                sighting.chat_id = place.chat_id
                sighting.message_id = place.message_id
                sighting.time = place.time

    def _place_of_row(self, database: Database, table: str, key: str) -> TextPlace:
        """Returns the chat, message and time that a row belongs to, as far as its key tells."""
        if owning_chat_id := self._chat_by_database.get(database.path):
            return TextPlace(owning_chat_id, key.removeprefix(keys.BLOB.prefix))
        chats_in_row = self._chats_by_record.get(Source(database.path, table, key), [])
        chat_id = indexes.owner_of(table, key)
        family, _, message_id = keys.parse(key)
        if chat_id not in self._chats and chats_in_row:
            chat_id = None  # the chats in the row have ids of their own
            if len(chats_in_row) == 1 and not indexes.index_of_row(table, key):
                chat_id = chats_in_row[0]
        if chat_id and family and family.is_per_message:
            row = database.get(table, keys.MESSAGE.key(chat_id, message_id))
            message = try_parse(row.value if row else None)
            time = first_time(message, TIME_MEMBERS)[0]
            return TextPlace(chat_id, message_id or None, time)
        return TextPlace(chat_id)

    def _scan_file(self, file: Path, chat_id: str | None) -> None:
        """Searches one text file for secrets, piece by piece."""
        seen: set[object] = set()
        for piece in file_pieces(file):
            self._record_secrets_in(piece, Source(file), TextPlace(chat_id), seen)
        self.files += 1

    def _record_secrets_in(
        self, value: bytes, source: Source, outer_place: TextPlace, seen: set[object] | None = None
    ) -> None:
        """Adds a sighting for each distinct secret in the texts of one row or piece of a file.

        The pieces of one file share `seen`, so that a secret is not listed again for each piece.
        """
        seen = set() if seen is None else seen
        for place, text in texts_in(value, outer_place, self._chats):
            for hit in find_hits(text, self._user_rules):
                self.hits.setdefault(hit.value, hit)
                identity = (hit.identity, place.chat_id, place.message_id, place.time)
                if identity in seen:
                    continue
                if len(seen) == _MAX_SIGHTINGS_PER_VALUE:
                    self._profile.warnings.add(
                        f"{source} holds more than {_MAX_SIGHTINGS_PER_VALUE:,} secrets. Only the "
                        "first are listed."
                    )
                    continue
                seen.add(identity)
                member = ".".join(place.members) or None
                self.sightings.append(
                    SecretSighting(hit, source, member, place.chat_id, place.message_id, place.time)
                )


def attribute_blobs(profile: Profile, sightings: list[SecretSighting]) -> None:
    """Assigns each sighting in a blob with no known chat to the first chat that cites the blob."""
    unattributed: dict[Path, dict[str, list[SecretSighting]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for sighting in sightings:
        key = sighting.source.key
        if sighting.chat_id is None and key and keys.BLOB.has(key):
            unattributed[sighting.source.file][key].append(sighting)
    # A blob usually repeats a message, so chats with secrets of their own are tried first.
    with_secrets = {sighting.chat_id for sighting in sightings}
    chat_ids = sorted(
        profile.catalog.conversations, key=lambda chat_id: chat_id not in with_secrets
    )
    for file, by_blob_key in unattributed.items():
        try:
            _attribute_blobs_in_database(profile, file, chat_ids, by_blob_key)
        except UnreadableError as error:
            profile.warnings.add_unreadable(file, str(error))


def _attribute_blobs_in_database(
    profile: Profile, file: Path, chat_ids: list[str], by_blob_key: dict[str, list[SecretSighting]]
) -> None:
    """Follows each chat's blob references in one database, until every sighting has a chat."""
    citing_families = [
        family
        for family in keys.families(owner=Owner.CHAT, cites_blobs=True)
        if family is not keys.MESSAGE
    ]
    closure = BlobClosure(profile.reader.open(file))
    for done, chat_id in enumerate(chat_ids, 1):
        chat = profile.catalog.conversations[chat_id]
        closure.add(part.row for part in profile.parts.of(chat).rows(citing_families))
        for key in by_blob_key.keys() & closure.present:
            for sighting in by_blob_key.pop(key):
                sighting.chat_id = chat_id
        if not by_blob_key:
            return
        profile.progress("Tracing secrets to chats", done, len(chat_ids))
