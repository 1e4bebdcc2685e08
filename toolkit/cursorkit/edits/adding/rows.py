"""Plans to import a chat's rows, never replacing newer content or an unsent draft."""

import sys
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.chats.blob_walk import BlobWalk
from cursorkit.chats.compare import Relation, compare
from cursorkit.chats.parts import RowPart, SharedRowPart
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import ChatStore
from cursorkit.edits.adding.source_rows import SourceRows
from cursorkit.format import keys
from cursorkit.format.blobs import citations
from cursorkit.format.indexes.headers import with_id
from cursorkit.format.keys import DISK_KV, Family
from cursorkit.format.links import Relinker
from cursorkit.format.messages import rebuilt, records
from cursorkit.format.messages.records import loses_draft, masked_mark, unsent_text, with_draft_of
from cursorkit.format.messages.renumbering import Renumbering
from cursorkit.format.model import Conversation, Message, Source, State
from cursorkit.sqlite.rows import Row, text_row
from cursorkit.text import jsontext, splicing
from cursorkit.text.jsontext import BadJsonError, Json, as_list, try_parse
from cursorkit.text.wording import count


class VersionComparison(NamedTuple):
    """Says how the source's version of an editor's chat stands to the destination's."""

    relation: Relation
    is_only_version: bool = False
    """The destination has no list of the chat's messages, though it may have rows of them."""

    @property
    def replaces(self) -> bool:
        """Returns True if the source's version takes the place of the destination's."""
        return self.relation is Relation.CONTINUES

    @property
    def is_outdated(self) -> bool:
        """Returns True if the destination's version has something that the source's lacks."""
        return self.relation in (Relation.IS_BEHIND, Relation.DIVERGED)


def compare_with_destination(
    source: ChatStore, chat: Conversation, destination: ChatStore, present: Conversation | None
) -> VersionComparison:
    """Compares the source's version of an editor's chat with the destination's, if any."""
    only_version = VersionComparison(Relation.CONTINUES, is_only_version=True)
    if present is None or present.record is None or not present.record.table:
        return only_version
    if chat.state is not State.ACTIVE:
        return (
            only_version if present.state is State.DELETED else VersionComparison(Relation.EQUALS)
        )
    if not destination.message_ids(present):
        return only_version
    if not source.message_ids(chat):
        return VersionComparison(Relation.EQUALS)
    if any(map(rebuilt.has_new_id, destination.message_list(present))):
        has_more = not source.message_ids(chat) <= destination.message_ids(present)
        return only_version if has_more else VersionComparison(Relation.EQUALS)
    return VersionComparison(compare(source.version(chat), destination.version(present)))


def replaced_rebuilt_ids(
    source: ChatStore, chat: Conversation, destination: ChatStore, present: Conversation
) -> set[str]:
    """Returns the ids of the messages that were rebuilt here, and that the source really has.

    A rebuilt prompt is replaced by the source's next one with the same text, and its answers only
    if that prompt has an answer.
    """
    shared_ids = destination.message_ids(present)
    unshared = (message for message in source.messages(chat) if message.id not in shared_ids)
    real_turns: list[list[Message]] = [[]]  # the first has the answers to a prompt that both have
    for message in unshared:
        if message.role == "user":
            real_turns.append([])
        if not message.gap:
            real_turns[-1].append(message)
    has_answer = bool(real_turns.pop(0))
    replaced = set()
    for message in destination.messages(present):
        if not (message.id and rebuilt.is_new_id(message.id)):
            continue
        is_replaced = has_answer
        if message.role == "user":
            same = (turn for turn in real_turns if rebuilt.is_same_text(turn[0].text, message.text))
            turn = next(same, [])
            is_replaced, has_answer = bool(turn), len(turn) > 1
            if turn:
                del real_turns[: real_turns.index(turn) + 1]
        if is_replaced:
            replaced.add(message.id)
    return replaced


@dataclass
class RowImporter:
    """Plans to import the rows of one chat. Give it each with `take`, and then call `finish`."""

    source: ChatStore
    destination: ChatStore
    editor: RowEditor
    source_rows: SourceRows
    chat: Conversation
    comparison: VersionComparison
    relinker: Relinker
    renumbering: Renumbering

    record_members: Mapping[str, Json] = field(default_factory=dict)
    """Members that the record gets, if the source's record is taken."""
    passed_over: Container[str] = ()
    """The keys of rows that are not taken from this source."""
    written: set[str] = field(default_factory=set)
    differing: int = 0
    """Rows that both sides have in different forms, and that stay as they are."""
    edited_files: list[str] = field(default_factory=list)
    """The URIs that restoring one of its checkpoints would write to."""
    notes: list[str] = field(default_factory=list)
    may_be_masked: bool = False
    """True if the chat has been through a redacted archive. It is marked if any row is written."""

    def __post_init__(self) -> None:
        self._new_id = self.renumbering.id_of(self.chat.id)
        self._present = present = self.destination.catalog.conversations.get(self._new_id)
        self._seen: set[str] = set()
        self._new_record = self._record_to_make()
        self.replaced_ids: set[str] = set()
        """The ids of the rebuilt messages that the source's real ones take the place of."""
        if present and self.comparison.is_only_version:
            has_rebuilt = any(map(rebuilt.has_new_id, self.destination.message_list(present)))
            merge = self._in_place_of_rebuilt if has_rebuilt else self._with_later_messages
            self._new_record = merge(present) or self._new_record
        if self.record_members and self.comparison.replaces:
            record = self._new_record or self.source.record(self.chat)
            self._new_record = {**record, **self.record_members}

    def take(self, part: RowPart) -> None:
        """Plans to import one of the source's rows, unless it is too large or is superseded."""
        row = part.row
        if part.family is keys.MASKED:
            self.may_be_masked = True
            return
        if row.value is None and not row.is_null:
            self.notes.append(f"'{row.key}' is past the size limit, and is left out.")
        has_better_record = self._new_record or self.chat.state is State.DAMAGED or part.is_stale
        is_superseded = part.family is keys.RECORD and has_better_record
        # An edit that the destination has accepted since must not await review again.
        is_settled = part.family in keys.PENDING_EDITS and not self.comparison.replaces
        if row.value is not None and not (is_superseded or is_settled):
            self._add_row(part.family, row, part.source)

    def finish(self) -> None:
        """Plans to write any record that had to be made, and notes the rows that were there."""
        if self._new_record:
            self._add_row(keys.RECORD, text_row(keys.RECORD.key(self.chat.id), self._new_record))
        for name in sorted(self.replaced_ids):
            if row := self.editor.get(DISK_KV, keys.MESSAGE.key(self._new_id, name)):
                self.editor.remove(DISK_KV, row)
                self.written.add(row.key)
        if self.written and self.may_be_masked:
            self._add_row(keys.MASKED, masked_mark(self.chat.id))
        if self.written:
            self.editor.record_other_rows(self._new_id, self.written)

    def _add_row(self, family: Family, stored: Row, source: Source | None = None) -> None:
        """Plans to write a row with its new id and links, if it is absent or may be replaced."""
        renumbered = self.renumbering.row(self.chat.id, family, stored)
        if renumbered is None:
            return
        notes: list[str] = []
        row = relinked_row(renumbered, self.relinker, notes.append)
        if row.key in self.passed_over or not self._is_still_wanted(family, row.key):
            return
        if row.key in self._seen or self.editor.is_arriving(DISK_KV, row.key):
            return
        self._seen.add(row.key)
        existing = self.editor.get(DISK_KV, row.key)
        if existing and family is keys.RECORD:
            row = self._keeping_draft(existing, row)
        if existing is None or existing.is_null or self._may_replace(family, existing, row):
            self.source_rows.put(row, existing, self._new_id, source if row == stored else None)
            self.written.add(row.key)
            self.notes += notes
        elif existing.value != row.value:
            self.differing += family is not keys.DRAFT and not family.is_cache
            return
        if family is keys.ORIGINAL_FILE:
            self.editor.reserve(DISK_KV, row.key)  # a fork that comes later may cite it
            self.edited_files.append(keys.parse(row.key).rest)

    def _is_still_wanted(self, family: Family, key: str) -> bool:
        """Returns False for a row of an outdated version that the newer one has dropped."""
        if self._present is None or not self.comparison.is_outdated:
            return True
        if key not in self._named_keys:
            return False
        return family is keys.MESSAGE or self.editor.get(DISK_KV, key) is None

    @cached_property
    def _named_keys(self) -> set[str]:
        """Returns the keys of the rows that the destination's version of the chat refers to."""
        return self.destination.named_keys(self._present) if self._present else set()

    def _may_replace(self, family: Family, existing: Row, row: Row) -> bool:
        """Returns True if the source's row may overwrite the different one that is here."""
        if existing.value is None or existing.value == row.value or records.is_damaged(row):
            return False
        if family is keys.MESSAGE and rebuilt.is_rebuilt_row(existing):
            return not rebuilt.is_rebuilt_row(row)
        if family is keys.MESSAGE and rebuilt.is_rebuilt_row(row):
            return records.is_damaged(existing)
        if family is keys.DRAFT:
            return self._may_replace_draft(try_parse(existing.value), try_parse(row.value))
        if not self.comparison.is_only_version:
            return self.comparison.replaces or records.is_damaged(existing)
        # With no record to date them by, the destination's readable rows may be the newer.
        if family is keys.MESSAGE_PAGE:
            ours, theirs = as_list(try_parse(existing.value)), as_list(try_parse(row.value))
            return len(ours) < len(theirs)
        return family is keys.RECORD or records.is_damaged(existing)

    def _may_replace_draft(self, ours: Json, theirs: Json) -> bool:
        """Returns True if the source's draft can replace ours without losing typed words."""
        if loses_draft(ours, theirs):
            self._note_two_drafts(ours, theirs)
            return False
        return self.comparison.replaces or unsent_text(ours) != unsent_text(theirs)

    def _note_two_drafts(self, ours: Json, theirs: Json) -> None:
        """Notes in the preview that the source's unsent draft differs, and is not taken."""
        if loses_draft(theirs, ours):
            self.notes.append(
                f"Chat {self._new_id} has an unsent draft here and another in the source. It "
                "keeps the one that is here."
            )

    def _keeping_draft(self, existing: Row, row: Row) -> Row:
        """Returns the source's record, with the draft that the destination's holds, if any."""
        ours, theirs = try_parse(existing.value), try_parse(row.value)
        if not (isinstance(theirs, dict) and loses_draft(ours, theirs)):
            return row
        self._note_two_drafts(ours, theirs)
        theirs = jsontext.parse_faithfully(row.data())
        value = splicing.splice_bytes(row.data(), theirs, with_draft_of(theirs, ours))
        return row._replace(value=value, size=len(value))

    def _record_to_make(self) -> dict[str, Json] | None:
        """Makes a record for a chat whose own is gone, or is not a row of its own."""
        chat, present = self.chat, self._present
        has_own = chat.record is not None and chat.record.key == keys.RECORD.key(chat.id)
        is_readable = chat.state in (State.ACTIVE, State.EMPTY)
        if has_own and is_readable and not chat.has_nested_record:
            return None
        if record := self.source.record(chat):
            return with_id(record, chat.id)
        if chat.row_store is None or (present and self.destination.message_ids(present)):
            return None
        surviving = self.destination.record(present) if present else {}
        record, how = self.source.rebuilt_record(chat, surviving)
        self.notes.append(
            f"Chat {chat.id} has no readable record in the source. Its messages are listed {how}."
        )
        return record

    def _in_place_of_rebuilt(self, present: Conversation) -> dict[str, Json] | None:
        """Returns a record that lists the source's messages, and then those that only ours has."""
        theirs = self.source.message_list(self.chat)
        self.replaced_ids = replaced_rebuilt_ids(self.source, self.chat, self.destination, present)
        known = {*map(records.message_id, theirs), *self.replaced_ids}
        ours = self.destination.message_list(present)
        later: list[Json] = [entry for entry in ours if records.message_id(entry) not in known]
        if self.replaced_ids:
            replaced = count(len(self.replaced_ids), "rebuilt message")
            self.notes.append(f"In chat {self.chat.id}, real messages replace {replaced}.")
        if not later:
            return None
        record = self._new_record or self.source.record(self.chat)
        continued = rebuilt.continued_members(self.destination.record(present), later)
        return records.extended(record | continued, list(theirs), later)

    def _with_later_messages(self, present: Conversation) -> dict[str, Json] | None:
        """Returns a record that also lists the messages added here since our list was lost."""
        if present.row_store is None:
            return None
        chat = self.chat
        stored, _ = self.source.list_rows(chat)
        known = {*map(records.message_id, stored), *self.source.message_ids(chat)}
        later, how = self.destination.list_rows(present, but=known)
        if not later:
            return None
        self.notes.append(
            f"Chat {chat.id} has {count(len(later), 'message')} here that the source lacks. They "
            f"are listed after the source's, {how}."
        )
        record = self._new_record or self.source.record(chat)
        ours = self.destination.record(present)
        surviving = {name: value for name, value in ours.items() if value}
        return records.extended(record | surviving, self.source.message_list(chat) or stored, later)


def relinked_row(row: Row, relinker: Relinker, note: Callable[[str], None]) -> Row:
    """Returns a row with the paths in its key and value mapped to the destination's."""
    family = keys.family_of(row.key)
    if family is keys.ORIGINAL_FILE:
        return row._replace(key=relinker.content_key(row.key))
    if family is None or not family.has_links:
        return row
    try:
        value = relinker.data(row.data())
    except BadJsonError as error:
        note(f"'{row.key}' is copied as it is: {error}.")
        return row
    return Row(relinker.workspace_key(row.key), row.storage, len(value), value)


class SharedRowImporter:
    """Plans to import the rows that arriving chats cite and do not own: blobs, and files' texts."""

    def __init__(
        self, source: Profile, builder: PlanBuilder, editor: RowEditor, source_rows: SourceRows
    ) -> None:
        self._source, self._builder, self._editor = source, builder, editor
        self._source_rows = source_rows
        self.walk = None if source is builder.profile else BlobWalk(source.chats)
        """None within one database, where a copy shares its original's blobs."""
        self.blobs: set[str] = set()
        """The keys of the blobs that are added."""
        self.replacement_for: Callable[[Row], Row | None] = lambda blob: None
        """Returns a better copy of a blob than this source's, if the caller knows of one."""

    def add(
        self, part: SharedRowPart, chat_id: str, relinker: Relinker, renumbering: Renumbering
    ) -> None:
        """Plans to import a blob, or another chat's copy of a file, for the chat `chat_id`."""
        if keys.is_shared(part.row.key):
            self.add_blob(part.row, part.source)
            return
        _, owner_id, uri = keys.parse(part.row.key)
        key = relinker.content_key(keys.ORIGINAL_FILE.key(renumbering.id_of(owner_id), uri))
        if part.row.value is not None and not self._editor.is_taken(DISK_KV, key):
            self._put(part.row._replace(key=key), None, chat_id)

    def add_cited_by(self, chat: Conversation, rows: Iterable[RowPart]) -> None:
        """Plans to import those of the source's blobs that the destination's `rows` cite."""
        if self.walk is None:
            return
        digests = set[bytes]().union(*(citations.cited_by(part.row) for part in rows))
        databases = [source.file for source in (chat.record, chat.row_store) if source]
        for blob in self.walk.follow(digests, databases if not chat.is_outside_editor else ()):
            self.add_blob(blob.row, blob.source)

    def add_every_blob(self) -> None:
        """Plans to import all of the source's blobs, cited or not, as Cursor may need them."""
        for blob in self.walk.remaining() if self.walk else ():
            self.add_blob(blob.row, blob.source)

    def add_blob(self, row: Row, source: Source | None = None) -> None:
        """Plans to import a blob, unless the destination has it already and sound."""
        if row.value is None or self._editor.is_arriving(DISK_KV, row.key):
            return
        if replacement := self.replacement_for(row):
            row, source = replacement, None
        key = sys.intern(row.key)  # several large sets hold it
        self._builder.required.rows.add(key)
        existing = self._editor.get(DISK_KV, row.key)
        if existing is None or existing.is_null or _is_repaired_by(existing, row):
            self._put(row, existing, None, source)
            self.blobs.add(key)

    def _put(
        self, row: Row, existing: Row | None, chat_id: str | None, source: Source | None = None
    ) -> None:
        """Plans to write a shared row, and remembers its key so that it is written only once."""
        self._source_rows.put(row, existing, chat_id, source)
        self._editor.reserve(DISK_KV, row.key)


def _is_repaired_by(existing: Row, row: Row) -> bool:
    """Returns True if a blob here does not match its hash, and the source's does."""
    if existing.value in (None, row.value):
        return False
    return citations.matches_its_hash(row) and not citations.matches_its_hash(existing)
