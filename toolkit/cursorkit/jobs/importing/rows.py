"""Plans one chat's rows, never replacing newer content."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cursorkit import jsontext
from cursorkit.change.editor import RowEditor
from cursorkit.history import families
from cursorkit.history.blobs import BlobClosure
from cursorkit.history.messages import order_unlisted
from cursorkit.history.model import Conversation, Format, State
from cursorkit.history.owned import chat_rows
from cursorkit.history.records import MESSAGE_LIST, inline_messages
from cursorkit.history.relink import Relinker
from cursorkit.jobs.importing.standing import Records, Standing
from cursorkit.jobs.indexing import Headers, list_rows, rebuilt_record
from cursorkit.jsontext import BadJsonError, Json, as_dict, as_list
from cursorkit.storage.database import DISK_KV, Row, text_row
from cursorkit.wording import count

_IMAGE = re.compile(rb"workspaceStorage[/\\]+([\w-]+)[/\\]+images[/\\]+([^\"/\\]+)")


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
    def __init__(self, theirs: Records, headers: Headers, ours: Records, editor: RowEditor) -> None:
        """`headers` are the source's."""
        self._theirs, self._headers, self._ours, self._editor = theirs, headers, ours, editor
        self._source, self._profile = theirs.profile, ours.profile
        self._closures: dict[Path, BlobClosure] = {}
        self._own_blobs: set[str] = set()

    def add_chat(self, chat: Conversation, standing: Standing, relinker: Relinker) -> Imported:
        result, written = Imported(), set()
        present = self._profile.catalog.conversations.get(chat.id)
        wanted = self._ours.message_ids(present) if present and standing.is_behind else None
        for file, stored in self._source_rows(chat, present, standing, result):
            # Of an older copy we take only what the newer one lists: it dropped the rest.
            message_id = stored.key.removeprefix(f"{families.MESSAGE}{chat.id}:")
            if wanted is not None and message_id not in wanted:
                continue
            row = self._relinked(stored, relinker, result)
            if row.key in written:
                continue
            existing = self._editor.get(DISK_KV, row.key)
            if existing is None or existing.is_null or _may_replace(existing, row, standing):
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
        if standing.is_behind or result.differing:
            self._want_absent_blobs(chat)
        result.written = len(written)
        return result

    def _want_absent_blobs(self, chat: Conversation) -> None:
        """The copy that is kept may cite blobs that only the source still has."""
        if (database := self._editor.database) and chat.record and chat.record.table:
            rows = (row for _, row in chat_rows(database, DISK_KV, chat.id))
            absent = BlobClosure(database, self._own_blobs).add(rows)
            self._closure(chat.record.file).follow(absent)

    def _closure(self, file: Path) -> BlobClosure:
        closure = self._closures.setdefault(file, BlobClosure(self._source.reader.open(file)))
        closure.database = self._source.reader.open(file)  # the reader may have reopened it
        return closure

    def _source_rows(
        self, chat: Conversation, present: Conversation | None, standing: Standing, result: Imported
    ) -> Iterator[tuple[Path, Row]]:
        record_key = families.RECORD + chat.id
        stores = {
            (each.file, each.table) for each in (chat.record, chat.row_store) if each and each.table
        }
        made = self._made_record(chat, present, result)
        if present and standing is Standing.ONLY_COPY:
            made = self._with_later_messages(chat, present, made, result) or made
        for file, table in sorted(stores):
            for _, row in chat_rows(self._source.reader.open(file), table, chat.id):
                if row.value is None and not row.is_null:
                    result.notes.append(f"'{row.key}' is past the size limit, and is left out.")
                is_superseded = row.key == record_key and (made or chat.state is State.DAMAGED)
                if row.value is not None and not is_superseded:
                    yield file, row
        if made and stores:
            yield min(stores)[0], text_row(record_key, made)

    def _made_record(
        self, chat: Conversation, present: Conversation | None, result: Imported
    ) -> dict[str, Json] | None:
        """A record for a chat whose own is gone, or is not a row of its own."""
        has_own = chat.record is not None and chat.record.key == families.RECORD + chat.id
        if has_own and chat.state is State.ACTIVE and chat.format is not Format.FALLBACK:
            return None
        if record := self._theirs.of(chat):
            return {**record, "composerId": chat.id}
        if chat.row_store is None or (present and self._ours.message_ids(present)):
            return None
        record, how = rebuilt_record(self._headers, chat, self._ours.of(present) if present else {})
        result.notes.append(
            f"Chat {chat.id} has no readable record in the source. Its messages are listed {how}."
        )
        return record

    def _with_later_messages(
        self,
        chat: Conversation,
        present: Conversation,
        made: dict[str, Json] | None,
        result: Imported,
    ) -> dict[str, Json] | None:
        """The destination lost its list, and an older one would hide the messages added since."""
        if present.row_store is None:
            return None
        known = {*order_unlisted(chat, self._source.reader.open)[0]}
        later, how = list_rows(self._profile, present, but=known | self._theirs.message_ids(chat))
        if not later:
            return None
        result.notes.append(
            f"Chat {chat.id} has {count(len(later), 'message')} here that the source lacks. They "
            f"are listed after the source's, {how}."
        )
        record = made or self._theirs.of(chat)
        earlier = self._theirs.listing(chat) or list_rows(self._source, chat)[0]
        earlier = earlier or [
            {name: message.get(name) for name in ("bubbleId", "type")}
            for message in map(as_dict, inline_messages(record))
        ]
        surviving = {name: value for name, value in self._ours.of(present).items() if value}
        return record | surviving | {MESSAGE_LIST: [*earlier, *later]}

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


def _is_damaged(row: Row) -> bool:
    family = families.family_of(row.key)
    return bool(family and family.has_links) and not isinstance(
        jsontext.try_parse(row.value), dict | list
    )


def _may_replace(existing: Row, row: Row, standing: Standing) -> bool:
    if existing.value is None or existing.value == row.value or _is_damaged(row):
        return False
    # With no record to date them by, the destination's readable rows may be the newer.
    if standing is Standing.ONLY_COPY and row.key.startswith(families.MESSAGE_PAGE):
        return _is_older_page(existing, row)
    is_restored = standing is Standing.ONLY_COPY and row.key.startswith(families.RECORD)
    return standing is Standing.NEWER or is_restored or _is_damaged(existing)


def _is_older_page(existing: Row, row: Row) -> bool:
    ours, theirs = (as_list(jsontext.try_parse(each.value)) for each in (existing, row))
    return len(ours) < len(theirs)
