"""Tells which chats a backup, or another spare copy of a database, has more of than Cursor."""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto

from cursorkit.chats.blob_walk import BlobWalk
from cursorkit.chats.compare import Relation, compare
from cursorkit.chats.parts import PinPart, PlanPart, RowPart, SharedRowPart
from cursorkit.chats.profile import Profile
from cursorkit.format import keys
from cursorkit.format.indexes.headers import is_blanked
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages.records import is_damaged, loses_draft
from cursorkit.format.model import Conversation, State
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import to_text, try_parse


class BackupExcess(Enum):
    """Says which messages of a chat a spare copy has, and the live data lacks."""

    NOTHING = auto()
    EARLIER_MESSAGES = auto()
    """Messages that the user may have dropped, by going back in the chat."""
    LOST_MESSAGES = auto()
    """The whole chat, its latest messages, or some that it lists and no longer has."""


def excess_in_backup(spare: Profile, chat: Conversation, live: Profile | None) -> BackupExcess:
    """Compares a chat in a spare copy with the live data, which is None if it is ruined.

    It reads the messages only of a chat whose times or counts differ.
    """
    present = live.catalog.conversations.get(chat.id) if live else None
    if chat.state is State.DAMAGED and chat.has_messages and present is None:
        return BackupExcess.LOST_MESSAGES
    if chat.state is not State.ACTIVE:
        return BackupExcess.NOTHING
    if live is None or present is None:
        return BackupExcess.LOST_MESSAGES
    if present.is_tombstone or (
        present.is_outside_editor and is_blanked(live.chats.stored_header(present))
    ):
        return BackupExcess.NOTHING
    if present.state is not State.ACTIVE or (
        present.is_outside_editor and not chat.is_outside_editor
    ):
        return BackupExcess.LOST_MESSAGES
    is_later = bool(chat.updated_at and present.updated_at and chat.updated_at > present.updated_at)
    if not is_later and spare.catalog.quick_count(chat) <= live.catalog.quick_count(present):
        return BackupExcess.NOTHING
    theirs, ours = spare.chats.version(chat), live.chats.version(present)
    if ours.holds_whole(theirs):
        return BackupExcess.NOTHING
    # Going back in a chat saves it again, so at the same moment it can't have fewer messages.
    is_as_late = chat.updated_at is not None and chat.updated_at == present.updated_at
    is_lost = is_later or is_as_late or theirs.fills_gaps_of(ours) or not ours.has_list
    return BackupExcess.LOST_MESSAGES if is_lost else BackupExcess.EARLIER_MESSAGES


def has_lost_draft(spare: Profile, chat: Conversation, live: Profile | None) -> bool:
    """Returns True if only a spare copy has a chat that holds a draft or the like."""
    is_in_live = live is not None and chat.id in live.catalog.conversations
    return not is_in_live and spare.parts.of(chat).has_other_content


def has_lost_entry(chat: Conversation, live: Profile | None) -> bool:
    """Returns True if a spare copy lists a chat that the live data lists nowhere."""
    present = live.catalog.conversations.get(chat.id) if live else None
    if present is None:  # its content may come back from the global backup
        return chat.is_indexed and chat.is_named and chat.record is None
    if present.state is not State.ACTIVE or present.is_indexed:
        return False
    return chat.is_indexed and chat.workspace_id is not None


def has_part_missing_from(
    live: Profile, spare: Profile, chat: Conversation, walk: BlobWalk
) -> bool:
    """Returns True if importing a spare copy's chat would bring anything. It reads every part."""
    present, database = live.catalog.conversations.get(chat.id), live.global_database
    if present is None or database is None or present.state is State.DELETED:
        return chat.state is State.ACTIVE or spare.parts.of(chat).has_other_content
    if (
        has_lost_entry(chat, live)
        or excess_in_backup(spare, chat, live) is not BackupExcess.NOTHING
    ):
        return True
    relation = compare(spare.chats.version(chat), live.chats.version(present))
    if chat.state is State.ACTIVE and relation in (Relation.CONTINUES, Relation.DIVERGED):
        return True
    ours = live.parts.of(present)
    for part in spare.parts.of(chat).stream(walk):
        if isinstance(part, RowPart | SharedRowPart) and part.source.table == DISK_KV:
            if _adds_to(database.get(DISK_KV, part.row.key), part.row):
                return True
        elif isinstance(part, PlanPart):
            if part.plan.id not in (own.plan.id for own in ours.plans()):
                return True
        elif isinstance(part, PinPart) and not ours.pins():
            return True
    return False


def _adds_to(present: Row | None, row: Row) -> bool:
    """Returns True if a spare copy's row has something that the live row, if any, lacks."""
    if row.is_null or keys.is_cache(row.key) or present == row:
        return False
    if present is None or present.is_null or keys.is_shared(row.key):
        return True
    if keys.DRAFT.has(row.key):
        return loses_draft(try_parse(row.value), try_parse(present.value))
    return is_damaged(present)


def chats_with_lost_parts(spare: Profile, live: Profile) -> set[str]:
    """Returns the living chats that need a row or a blob which only the spare copy has whole."""
    theirs, ours = spare.global_database, live.global_database
    if theirs is None or ours is None:
        return set()
    chats = live.catalog.conversations
    living = {chat.id for chat in chats.values() if chat.state is not State.DELETED}
    is_large = not ours.is_small
    found: set[str] = set()
    absent_blobs: set[str] = set()
    absent_rows: dict[str, set[str]] = defaultdict(set)
    for key, is_in_live in _keys_that_may_differ(theirs, ours):
        owner = keys.chat_of(key)
        if keys.is_shared(key) and not is_in_live:
            absent_blobs.add(key)
        elif owner is None or owner not in living or owner in found:
            continue
        elif not is_in_live:
            absent_rows[owner].add(key)
        elif is_large and ours.size_of(DISK_KV, key) == theirs.size_of(DISK_KV, key):
            continue  # as after a repair, which gives every row a new rowid
        elif _is_sound_only_in(theirs, ours, key):
            found.add(owner)
    for chat_id, absent in absent_rows.items():
        if absent & live.chats.named_keys(chats[chat_id]):
            found.add(chat_id)
    if absent_blobs:
        for chat_id in (living & spare.catalog.conversations.keys()) - found:
            if live.chats.absent_blobs(chats[chat_id]) & absent_blobs:
                found.add(chat_id)
    return found


def _is_sound_only_in(spare: Database, live: Database, key: str) -> bool:
    """Returns True if a row is damaged in the live database and sound in the spare copy."""
    present, row = live.get(DISK_KV, key), spare.get(DISK_KV, key)
    if present is None or row is None or present == row:
        return False
    return is_damaged(present) and not is_damaged(row)


def _keys_that_may_differ(spare: Database, live: Database) -> Iterator[tuple[str, bool]]:
    """Yields keys of the spare copy, each with whether the live database has it.

    Cursor saves a row by replacing it, so in a large database an equal rowid passes for an equal
    row, and only the two indexes are read.
    """
    is_thorough = live.is_small
    live_rows = live.rowids(DISK_KV, "")
    present = next(live_rows, None)
    for key, rowid in spare.rowids(DISK_KV, ""):
        while present and present[0] < key:
            present = next(live_rows, None)
        if is_thorough or present != (key, rowid):
            yield to_text(key), present is not None and present[0] == key
