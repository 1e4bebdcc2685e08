"""Searches every row and file that holds chat content for secrets."""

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
    is_utf16,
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
from cursorkit.reporting import Topic, Warnings
from cursorkit.secrets.matching import Hit, UserRules, find_hits
from cursorkit.secrets.rules import EndFinder, literal, rule_book
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import Rowids, begin_parts, map_parts
from cursorkit.text.jsontext import as_text, to_bytes, try_parse
from cursorkit.text.protobuf import decode_base64

_BATCH_BYTES = 512 << 10
_ENCODED = f'"{ENCODED_MEMBER}":"'
# JSON may spell any character as an escape, which hides it from the rules until it is parsed.
_ESCAPED_ASCII = r"\\/|\\u00[2-7][0-9a-fA-F]"
# In a protobuf, the byte before a string is its length, which may well read as a letter.
_FIELD_START = r"[\x0a\x12\x1a\x22\x2a\x80-\xff][0-9A-Za-z]"
_ENCODED_VALUE = re.compile(_ENCODED.encode() + rb'([^"]*)')
_ESCAPES = ((b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\t", b"\t"), (b'\\"', b'"'))
# No rule matches across this, so a match ends in the row in which it began.
_BETWEEN_ROWS = b"\n\"'\nzz\n"
_CONTENT = keys.CONTENT.prefix.encode()
_CONTENT_KEY = f'"{literal(_CONTENT)}[0-9a-f]{{64}}'

KeyedValue = tuple[str, bytes]


@dataclass
class PrefilterResult:
    rows: int
    suspects: list[KeyedValue] = field(default_factory=list)
    citations: list[tuple[str, str]] = field(default_factory=list)
    """The key of a file's content, and the key of a row that cites it."""


@cache
def _filter(*, is_exact: bool) -> EndFinder:
    """The cues keep the automaton small, and so fast. Only rows that have one meet the rules."""
    book = rule_book()
    rules = [rule.cue for rule in book.marked]
    rules += [rule.pattern if is_exact else rule.cue for rule in book.placed]
    start = f"(?:{book.word_start}|{_FIELD_START})"
    rules = [each.replace(book.word_start, start) for each in (book.any_token, *rules)]
    return EndFinder([_ENCODED, _ESCAPED_ASCII, *rules, *([] if is_exact else [_CONTENT_KEY])])


def _sift(batch: list[KeyedValue]) -> PrefilterResult:
    """One search over many rows, since each call costs as much as a kilobyte of searching."""
    sifted, next_cue = PrefilterResult(len(batch)), _filter(is_exact=False)
    data = _BETWEEN_ROWS.join(value for _, value in batch)
    ends = list(accumulate(len(value) + len(_BETWEEN_ROWS) for _, value in batch))
    position = 0
    while position < len(data) and (end := next_cue(data, position)):
        number = bisect_left(ends, end)
        key, value = batch[number]
        row_end = ends[number] - len(_BETWEEN_ROWS)
        cited = end - len(_CONTENT) - 64
        if cited > 0 and data.startswith(b'"' + _CONTENT, cited - 1):
            sifted.citations += [(each, key) for each in _cited(data, cited, end, 1)]
            position = end
            continue
        if data.endswith(_ENCODED.encode(), 0, end):
            close = max(data.find(b'"', end, row_end), end)
            if not next_cue(decode_base64(data[end:close])):
                position = close
                continue
        if _filter(is_exact=True)(value):
            sifted.suspects.append((key, value))
        start = max(position, row_end - len(value))
        sifted.citations += [(each, key) for each in _cited(data, start, row_end)]
        position = ends[number] - 1
    return sifted


def _cited(data: bytes, start: int, end: int, most: int = 1000) -> Iterator[str]:
    for _ in range(most):
        if (start := data.find(_CONTENT, start, end)) < 0:
            return
        yield data[start : start + len(_CONTENT) + 64].decode("latin-1")
        start += len(_CONTENT)


def _batches(rows: Iterable[KeyedValue]) -> Iterator[list[KeyedValue]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[1]) + len(row[0])
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _unescaped(value: bytes) -> Iterator[bytes]:
    """With single backslashes, and then with none."""
    while b"\\\\" in value:
        value = value.replace(b"\\\\", b"\\")
    yield value
    for escape, character in _ESCAPES:
        value = value.replace(escape, character)
    yield value


def _may_match(user_rules: UserRules, value: bytes) -> bool:
    """The user's rules know nothing of JSON, so they are shown each way to read the value."""
    if any(user_rules.may_match(decode_base64(each)) for each in _ENCODED_VALUE.findall(value)):
        return True
    if user_rules.lacks_keywords(value):
        return False
    return any(map(user_rules.may_match, {value, *_unescaped(value)}))


def sift(
    rows: Iterable[KeyedValue], user_rules: UserRules | None = None
) -> Iterator[PrefilterResult]:
    for batch in _batches(rows):
        sifted = _sift(batch)
        if user_rules:
            known = {key for key, _ in sifted.suspects}
            sifted.suspects = [
                (key, value)
                for key, value in batch
                if key in known or _may_match(user_rules, value)
            ]
        yield sifted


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
) -> tuple[PrefilterResult, Warnings]:
    """A suspect's value is left out if its key will find it again."""
    joined, warnings = PrefilterResult(0), Warnings()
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
        for table in text_tables(database):
            try:
                self._scan_table(database, table)
            except UnreadableError as error:
                self._profile.warnings.add_unreadable(database.path, str(error))
        if title := as_text(read_store_meta(database).get("name")):
            place = TextPlace(self._owners.get(database.path), members=("name",))
            self._examine(to_bytes(title), meta_source(database.path), place)
        for text in texts_in_other_tables(database):
            self._examine(text.value, text.source, TextPlace(text.chat_id))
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


def attribute_blobs(profile: Profile, sightings: list[SecretSighting]) -> None:
    """Give each such sighting the first chat whose state cites its blob, if any does."""
    wanted: dict[Path, dict[str, list[SecretSighting]]] = defaultdict(lambda: defaultdict(list))
    for each in sightings:
        if each.chat_id is None and (key := each.source.key) and keys.BLOB.has(key):
            wanted[each.source.file][key].append(each)
    # A blob usually repeats a message, so chats with secrets of their own are tried first.
    likely = {each.chat_id for each in sightings}
    chats = sorted(profile.catalog.conversations, key=lambda chat_id: chat_id not in likely)
    for file, by_key in wanted.items():
        try:
            _follow(profile, file, chats, by_key)
        except UnreadableError as error:
            profile.warnings.add_unreadable(file, str(error))


def _follow(
    profile: Profile, file: Path, chats: list[str], by_key: dict[str, list[SecretSighting]]
) -> None:
    citing = [f for f in keys.families(owner=Owner.CHAT, cites_blobs=True) if f is not keys.MESSAGE]
    closure = BlobClosure(profile.reader.open(file))
    for done, chat_id in enumerate(chats, 1):
        closure.add(
            part.row
            for part in profile.parts.of(profile.catalog.conversations[chat_id]).rows(citing)
        )
        for key in by_key.keys() & closure.present:
            for sighting in by_key.pop(key):
                sighting.chat_id = chat_id
        if not by_key:
            return
        profile.progress("Tracing secrets to chats", done, len(chats))
