"""Plans one chat's rows, never replacing newer content."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cursorkit.change.editor import RowEditor
from cursorkit.chats.profile import Profile
from cursorkit.chats.versions import VersionComparison
from cursorkit.format import citations, keys, records
from cursorkit.format.headers import with_id
from cursorkit.format.keys import Family, chat_rows
from cursorkit.format.links import Relinker
from cursorkit.format.model import Conversation, Format, State
from cursorkit.format.renumbering import Renumbering
from cursorkit.format.tables import DISK_KV
from cursorkit.format.workspaces import cited_images
from cursorkit.sqlite.rows import Row, text_row
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError, Json, as_list
from cursorkit.text.wording import count


@dataclass
class Imported:
    """What became of one chat's rows."""

    written: int = 0
    differing: int = 0
    """Rows that both sides have in different forms, and that stay as they are."""
    absent_blobs: set[str] = field(default_factory=set)
    images: set[tuple[str, str]] = field(default_factory=set)
    """The workspace id and file name of each image that it cites."""
    edited_files: list[str] = field(default_factory=list)
    """The URIs that restoring one of its checkpoints would write to."""
    notes: list[str] = field(default_factory=list)


class RowImporter:
    """Plans the rows and blobs that the source's chats bring."""

    def __init__(self, source: Profile, profile: Profile, editor: RowEditor) -> None:
        self._theirs, self._ours, self._editor = source.chats, profile.chats, editor
        self._progress, self._shares_blobs = profile.progress, source is profile
        self.blobs: set[str] = set()
        self._cited: dict[Path, set[bytes]] = defaultdict(set)

    def add_chat(
        self,
        chat: Conversation,
        comparison: VersionComparison,
        relinker: Relinker,
        renumbering: Renumbering,
    ) -> Imported:
        result, written, new_id = Imported(), set(), renumbering.id_of(chat.id)
        present = self._ours.catalog.conversations.get(new_id)
        wanted = self._ours.message_ids(present) if present and comparison.is_behind else None
        for file, family, stored in self._source_rows(chat, present, comparison, result):
            # Of an older copy we take only what the newer one lists: it dropped the rest.
            message_id = stored.key.removeprefix(keys.MESSAGE.under(chat.id))
            if wanted is not None and message_id not in wanted:
                continue
            renumbered = renumbering.row(chat.id, family, stored)
            row = renumbered and self._relinked(renumbered, relinker, result)
            if row is None or row.key in written:
                continue
            existing = self._editor.get(DISK_KV, row.key)
            if existing is None or existing.is_null or _may_replace(existing, row, comparison):
                self._editor.put(DISK_KV, row, existing, new_id)
                written.add(row.key)
            elif existing.value != row.value:
                result.differing += 1
                continue
            result.images |= cited_images(stored.value or b"")
            if keys.ORIGINAL_FILE.has(row.key):
                result.edited_files.append(keys.parse(row.key).rest)
            if not self._shares_blobs:
                result.absent_blobs |= self._theirs.reached(file).add([stored])
                self._cited[file] |= citations.cited_by(stored)
        database = self._editor.database
        for _, row in chat_rows(database, DISK_KV, new_id) if database and written else ():
            if row.key not in written:
                self._editor.record_existing(DISK_KV, row, new_id)
        if comparison.is_behind or result.differing:
            self._want_absent_blobs(chat, present)
        result.written = len(written)
        return result

    def _want_absent_blobs(self, chat: Conversation, present: Conversation | None) -> None:
        """The copy that is kept may cite blobs that only the source still has."""
        if present and chat.record and chat.record.table:
            self._theirs.reached(chat.record.file).follow(self._ours.parts(present).blobs())

    def _source_rows(
        self,
        chat: Conversation,
        present: Conversation | None,
        comparison: VersionComparison,
        result: Imported,
    ) -> Iterator[tuple[Path, Family, Row]]:
        record_key = keys.RECORD.key(chat.id)
        made = self._made_record(chat, present, result)
        if present and comparison is VersionComparison.ONLY_COPY:
            made = self._with_later_messages(chat, present, made, result) or made
        for source, family, row in self._theirs.parts(chat).rows():
            if row.value is None and not row.is_null:
                result.notes.append(f"'{row.key}' is past the size limit, and is left out.")
            is_superseded = row.key == record_key and (made or chat.state is State.DAMAGED)
            if row.value is not None and not is_superseded:
                yield source.file, family, row
        if made and (body := chat.record or chat.row_store):
            yield body.file, keys.RECORD, text_row(record_key, made)

    def _made_record(
        self, chat: Conversation, present: Conversation | None, result: Imported
    ) -> dict[str, Json] | None:
        """A record for a chat whose own is gone, or is not a row of its own."""
        has_own = chat.record is not None and chat.record.key == keys.RECORD.key(chat.id)
        if has_own and chat.state is State.ACTIVE and chat.format is not Format.FALLBACK:
            return None
        if record := self._theirs.record(chat):
            return with_id(record, chat.id)
        if chat.row_store is None or (present and self._ours.message_ids(present)):
            return None
        record, how = self._theirs.rebuilt_record(
            chat, self._ours.record(present) if present else {}
        )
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
        stored = self._theirs.list_rows(chat)[0]
        known = {*map(records.message_id, stored), *self._theirs.message_ids(chat)}
        later, how = self._ours.list_rows(present, but=known)
        if not later:
            return None
        result.notes.append(
            f"Chat {chat.id} has {count(len(later), 'message')} here that the source lacks. They "
            f"are listed after the source's, {how}."
        )
        record = made or self._theirs.record(chat)
        held = [records.list_entry(records.message_id(m), m) for m in records.held_messages(record)]
        earlier = self._theirs.message_list(chat) or stored or held
        surviving = {name: value for name, value in self._ours.record(present).items() if value}
        return records.with_list(record | surviving, [*earlier, *later])

    @staticmethod
    def _relinked(row: Row, relinker: Relinker, result: Imported) -> Row:
        family = keys.family_of(row.key)
        if keys.ORIGINAL_FILE.has(row.key):
            return row._replace(key=relinker.content_key(row.key))
        try:
            value = relinker.data(row.data()) if family and family.has_links else row.data()
        except BadJsonError as error:
            result.notes.append(f"'{row.key}' is copied as it is: {error}.")
            return row
        return row._replace(value=value, size=len(value))

    def add_blobs(self) -> int:
        """Shared rows are named by their content, so one that is there is never touched."""
        for file, closure in self._theirs.closures.items():
            cited = self._cited[file].union(filter(None, map(citations.digest_in, closure.present)))
            found = citations.reachable(
                database := self._theirs.open(file), cited, {*citations.stored_digests(database)}
            )
            for done, row in enumerate(found, 1):
                self._progress("Planning blobs", done, max(done, len(closure.present)))
                existing = self._editor.get(DISK_KV, row.key)
                is_absent = (existing is None or existing.is_null) and row.key not in self.blobs
                if is_absent and row.value is not None:
                    self._editor.put(DISK_KV, row, existing)
                    self.blobs.add(row.key)
        return len(self.blobs)


def _is_damaged(row: Row) -> bool:
    family = keys.family_of(row.key)
    return bool(family and family.has_links) and not isinstance(
        jsontext.try_parse(row.value), dict | list
    )


def _may_replace(existing: Row, row: Row, comparison: VersionComparison) -> bool:
    if existing.value is None or existing.value == row.value or _is_damaged(row):
        return False
    # With no record to date them by, the destination's readable rows may be the newer.
    if comparison is VersionComparison.ONLY_COPY and keys.MESSAGE_PAGE.has(row.key):
        return _is_older_page(existing, row)
    is_restored = comparison is VersionComparison.ONLY_COPY and keys.RECORD.has(row.key)
    return comparison is VersionComparison.NEWER or is_restored or _is_damaged(existing)


def _is_older_page(existing: Row, row: Row) -> bool:
    ours, theirs = (as_list(jsontext.try_parse(each.value)) for each in (existing, row))
    return len(ours) < len(theirs)
