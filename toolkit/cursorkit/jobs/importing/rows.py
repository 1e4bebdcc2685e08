"""Plans one chat's rows, never replacing newer content."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from cursorkit import jsontext
from cursorkit.change.editor import RowEditor, text_row
from cursorkit.history import families
from cursorkit.history.blobs import BlobClosure
from cursorkit.history.messages import read_record
from cursorkit.history.model import Conversation, Format, State
from cursorkit.history.owned import chat_rows
from cursorkit.history.records import MESSAGE_LIST, inline_messages, paged_headers, tab_messages
from cursorkit.history.relink import Relinker
from cursorkit.jobs.indexing import rebuilt_record
from cursorkit.jsontext import BadJsonError, as_list, as_text, dig
from cursorkit.profile import Profile
from cursorkit.storage.database import DISK_KV, Row

_IMAGE = re.compile(rb"workspaceStorage[/\\]+([\w-]+)[/\\]+images[/\\]+([^\"/\\]+)")


class Standing(Enum):
    """How the source's copy of a chat compares with the destination's."""

    ONLY_COPY = auto()
    NEWER = auto()
    SAME_AGE = auto()
    OLDER = auto()
    DIVERGED = auto()

    @property
    def replaces(self) -> bool:
        return self in (Standing.ONLY_COPY, Standing.NEWER)


def message_ids(profile: Profile, chat: Conversation) -> set[str | None]:
    """The messages that a chat's record holds or lists."""
    record = read_record(chat, profile.reader.open)
    listed = as_list(record.get(MESSAGE_LIST))
    if not listed and chat.format is Format.PAGED and chat.record:
        database = profile.reader.open(chat.record.file)
        listed = paged_headers(database, chat.record.table or DISK_KV, chat.id, record)
    entries = listed or inline_messages(record) or tab_messages(record)
    return {as_text(dig(each, "bubbleId")) or as_text(dig(each, "id")) for each in entries} - {None}


def compare(source: Profile, chat: Conversation, profile: Profile) -> Standing:
    present = profile.catalog.conversations.get(chat.id)
    if present is None or present.record is None or not present.record.table:
        return Standing.ONLY_COPY
    if present.state is not State.ACTIVE and not present.listed_messages:
        return Standing.ONLY_COPY if chat.state is State.ACTIVE else Standing.SAME_AGE
    if chat.record is None or chat.state is not State.ACTIVE:
        return Standing.SAME_AGE
    theirs, ours = message_ids(source, chat), message_ids(profile, present)
    # The record's own time: an index entry may be newer than the content that survived.
    times = [
        dig(read_record(each, where.reader.open), "lastUpdatedAt")
        for each, where in ((chat, source), (present, profile))
    ]
    their_time, our_time = (time if isinstance(time, int | float) else 0 for time in times)
    if their_time < our_time:
        return Standing.OLDER if ours else Standing.NEWER
    if ours - theirs:
        return Standing.DIVERGED if theirs - ours or their_time > our_time else Standing.OLDER
    return Standing.NEWER if theirs - ours or their_time > our_time else Standing.SAME_AGE


@dataclass
class Imported:
    """What became of one chat's rows."""

    written: int = 0
    differing: int = 0
    """Rows that both sides have in different forms, and that stay as they are."""
    absent_blobs: set[str] = field(default_factory=set)
    images: set[tuple[str, str]] = field(default_factory=set)
    """The workspace id and file name of each image that it cites."""
    notes: list[str] = field(default_factory=list)

    def notice_images(self, data: bytes) -> None:
        if b"workspaceStorage" in data:
            self.images |= {
                (jsontext.to_text(a), jsontext.to_text(b)) for a, b in _IMAGE.findall(data)
            }


class RowImporter:
    def __init__(self, source: Profile, profile: Profile, editor: RowEditor) -> None:
        self._source, self._profile, self._editor = source, profile, editor
        self._closures: dict[Path, BlobClosure] = {}

    def add_chat(self, chat: Conversation, standing: Standing, relinker: Relinker) -> Imported:
        result, written = Imported(), set()
        present = self._profile.catalog.conversations.get(chat.id)
        is_behind = present is not None and standing in (Standing.OLDER, Standing.DIVERGED)
        wanted = message_ids(self._profile, present) if present and is_behind else None
        for file, stored in self._source_rows(chat, result):
            row = self._relinked(stored, relinker, result)
            existing = self._editor.get(DISK_KV, row.key)
            if row.key in written or (
                wanted is not None and not _fills_gap(row.key, chat.id, wanted)
            ):
                continue
            if (
                existing is None
                or existing.is_null
                or (existing != row and _may_replace(existing, row, standing))
            ):
                self._editor.put(DISK_KV, row, existing, chat.id)
                written.add(row.key)
            elif existing.value != row.value:
                result.differing += 1
                continue
            result.notice_images(stored.value or b"")
            result.absent_blobs |= self._closure(file).add([stored])
        database = self._editor.database
        for _, row in chat_rows(database, DISK_KV, chat.id) if database and written else ():
            if row.key not in written:
                self._editor.guard(DISK_KV, row, chat.id)
        result.written = len(written)
        return result

    def _closure(self, file: Path) -> BlobClosure:
        database = self._source.reader.open(file)
        return self._closures.setdefault(file, BlobClosure(database))

    def _source_rows(self, chat: Conversation, result: Imported) -> Iterator[tuple[Path, Row]]:
        record_key = families.RECORD + chat.id
        stores = {
            (each.file, each.table) for each in (chat.record, chat.row_store) if each and each.table
        }
        made = self._made_record(chat, result)
        for file, table in sorted(stores):
            for _, row in chat_rows(self._source.reader.open(file), table, chat.id):
                if row.value is None:
                    result.notes += (
                        []
                        if row.is_null
                        else [f"'{row.key}' is past the size limit, and is left out."]
                    )
                elif row.key != record_key or (made is None and chat.state is not State.DAMAGED):
                    yield file, row
        if made and stores:
            yield min(stores)[0], made

    def _made_record(self, chat: Conversation, result: Imported) -> Row | None:
        """A record for a chat whose own is gone, or is not a row of its own."""
        key = families.RECORD + chat.id
        has_own = (
            chat.record is not None and chat.record.key == key and chat.state is not State.DAMAGED
        )
        if has_own and chat.format is not Format.FALLBACK:
            return None
        if record := read_record(chat, self._source.reader.open):
            return text_row(key, {**record, "composerId": chat.id})
        present = self._profile.catalog.conversations.get(chat.id)
        if chat.row_store is None or (present and present.listed_messages):
            return None
        record, how = rebuilt_record(self._source, chat, {})
        result.notes.append(
            f"Chat {chat.id} has no readable record in the source. Its messages are listed {how}."
        )
        return text_row(key, record)

    @staticmethod
    def _relinked(row: Row, relinker: Relinker, result: Imported) -> Row:
        family = families.family_of(row.key)
        if row.key.startswith(families.ORIGINAL_FILE):
            return row._replace(key=relinker.content_key(row.key))
        try:
            value = relinker.data(row.data()) if family and family.has_links else row.data()
        except BadJsonError as error:
            result.notes.append(f"'{row.key}' is copied as it is: {error}.")
            return row
        return row._replace(value=value, size=len(value))

    def add_blobs(self) -> int:
        """Shared rows are named by their content, so one that is there is never touched."""
        added: set[str] = set()
        for file, closure in self._closures.items():
            for done, key in enumerate(sorted(closure.present - added), 1):
                self._profile.progress("Planning blobs", done, len(closure.present))
                existing = self._editor.get(DISK_KV, key)
                row = (
                    self._source.reader.open(file).get(DISK_KV, key)
                    if existing is None or existing.is_null
                    else None
                )
                if row and row.value is not None:
                    self._editor.put(DISK_KV, row, existing)
                    added.add(key)
        return len(added)


def _fills_gap(key: str, chat_id: str, listed: set[str | None]) -> bool:
    """Of an older copy we take only messages that the newer one lists: it dropped the others."""
    return key.removeprefix(f"{families.MESSAGE}{chat_id}:") in listed


def _is_damaged(row: Row) -> bool:
    family = families.family_of(row.key)
    return bool(family and family.has_links) and not isinstance(
        jsontext.try_parse(row.value), dict | list
    )


def _may_replace(existing: Row, row: Row, standing: Standing) -> bool:
    if existing.value is None or existing.value == row.value or _is_damaged(row):
        return False
    # With no record to date them by, the destination's readable messages may be the newer.
    is_record = row.key.startswith((families.RECORD, families.MESSAGE_PAGE))
    return (
        standing is Standing.NEWER
        or (standing is Standing.ONLY_COPY and is_record)
        or _is_damaged(existing)
    )
