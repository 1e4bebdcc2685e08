"""Finds what Cursor's data shows to be lost: chats without content, messages and blobs.

It looks at the data alone. `rescue` compares the data with its backups and archives.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import find_candidates
from cursorkit.format import keys, stores
from cursorkit.format.indexes.headers import (
    DELETION_TIME,
    deletion_time,
    is_blanked,
    is_expected_here,
)
from cursorkit.format.messages import records
from cursorkit.format.model import Conversation, Format, Source, State
from cursorkit.format.stores.message_rows import MessageRows
from cursorkit.text.jsontext import BadJsonError, check_structure

_BLOBS_OPENED_WITHOUT_DEEP = 3_000
_CURRENT_STATE_FAMILIES = [keys.RECORD, keys.STATE, keys.STATE_POINTER]


@dataclass
class Losses:
    """Holds the editor's chats that lack something, by what they lack."""

    without_content: list[Conversation] = field(default_factory=list)
    """An index lists them, and the database holds nothing of them."""
    unreadable: list[Conversation] = field(default_factory=list)
    absent_messages: dict[str, int] = field(default_factory=dict)
    """By chat, how many of the messages that it lists are absent or unreadable."""
    without_blobs: list[Conversation] = field(default_factory=list)
    absent_blobs: int = 0
    followed_all_blobs: bool = True

    @property
    def chat_ids(self) -> set[str]:
        """Returns the ids of all the chats that lack something."""
        chats = (*self.without_content, *self.unreadable, *self.without_blobs)
        return {chat.id for chat in chats} | self.absent_messages.keys()


def find_losses(profile: Profile, *, deep: bool = False, suspects: Container[str] = ()) -> Losses:
    """Finds the editor's chats that lack something. `deep` reads every message and blob.

    Without that, it reads only the messages of a small database, and of the chats in `suspects`.
    """
    if profile.layout.global_database in (None, *profile.warnings.unreadable):
        return Losses()
    chats = profile.catalog.conversations.values()
    losses = Losses(_without_content(profile))
    losses.unreadable = [
        chat for chat in chats if chat.state is State.DAMAGED and not chat.is_outside_editor
    ]
    reads_all = deep or not profile.is_large
    broken = _broken_rows(profile, [chat for chat in chats if reads_all or chat.id in suspects])
    for chat in chats:
        if chat.state is State.DELETED or not chat.listed_messages:
            continue
        if absent := _count_absent_messages(profile, chat, broken.get(chat.id, set())):
            losses.absent_messages[chat.id] = absent
    _follow_blobs(profile, losses, deep)
    return losses


def _count_absent_messages(profile: Profile, chat: Conversation, broken_ids: set[str]) -> int:
    """Counts the messages that a chat lists and lacks, given the ids of its broken rows."""
    if broken_ids:
        listed_messages = (message for message in profile.chats.messages(chat) if message.listed)
        return sum(bool(message.gap) or message.id in broken_ids for message in listed_messages)
    if chat.row_store is None:
        return 0 if chat.has_messages else chat.listed_messages
    database = profile.chats.open(chat.row_store.file)
    # In a large database equal counts pass for the same messages, which saves parsing every list.
    if not database.is_small and profile.catalog.quick_count(chat) == chat.listed_messages:
        return 0
    table = chat.row_store.table or keys.DISK_KV
    held = set(map(records.message_id, records.embedded_messages(profile.chats.record(chat))))
    listed = set(map(records.message_id, profile.chats.message_list(chat))) - held
    listed_keys = (keys.MESSAGE.key(chat.id, name) for name in listed if name)
    return sum(database.size_of(table, key) is None for key in listed_keys)


def is_intact(chat: Conversation) -> bool:
    """Returns True if a chat is active and is more than a transcript, which has only part of it."""
    return chat.state is State.ACTIVE and chat.format is not Format.TRANSCRIPT


def is_deleted_in_editor(profile: Profile, chat: Conversation) -> bool:
    """Returns True if the user deleted a chat in the editor, even if another store still has it."""
    if chat.state is State.DELETED:
        return True
    return chat.is_outside_editor and is_blanked(profile.chats.stored_header(chat))


class Deletion(NamedTuple):
    """Says when a chat was deleted, and which row shows that."""

    chat: Conversation
    time: datetime | None
    """None if the deletion left only a record with no value, which has no time."""
    source: Source
    time_field: str | None


def deletions(profile: Profile, chats: Iterable[Conversation]) -> Iterator[Deletion]:
    """Yields the deletion of each chat that the user deleted in the editor.

    Cursor leaves a blank index entry, whose time of last change is that of the deletion.
    """
    for chat in chats:
        if not (chat.state is State.DELETED or chat.is_outside_editor):
            continue
        entries = (entry for _, entry in profile.chats.entries(chat))
        blank = next((entry for entry in entries if is_blanked(entry.header)), None)
        if blank:
            yield Deletion(chat, deletion_time(blank.header), blank.source, DELETION_TIME)
        elif chat.state is State.DELETED:
            yield Deletion(chat, None, chat.record or chat.sources[0], None)


def _without_content(profile: Profile) -> list[Conversation]:
    """Returns the chats that an index lists, but of which the database holds nothing.

    An untitled chat does not count, because it was never saved.
    """
    return [
        chat
        for chat in profile.catalog.conversations.values()
        if (chat.record is None or stores.file_store(chat.format))
        and chat.is_indexed
        and not is_deleted_in_editor(profile, chat)
        and chat.title
        and chat.is_named
        and not (chat.row_store or chat.parent_id)
        and is_expected_here(chat.id, profile.chats.stored_header(chat))
    ]


def _broken_rows(profile: Profile, chats: list[Conversation]) -> dict[str, set[str]]:
    """Returns, for each of some chats, the ids of its message rows that are not valid JSON.

    SQLite's own integrity check can't see such damage.
    """
    with_rows = [chat for chat in chats if chat.row_store]
    candidates = find_candidates(profile, with_rows, _is_broken).rows if with_rows else {}
    return {
        chat.id: {name for name in candidates[chat.id] if _has_broken_row(profile, chat, name)}
        for chat in with_rows
        if chat.id in candidates
    }


def _has_broken_row(profile: Profile, chat: Conversation, message_id: str) -> bool:
    """Reads the row of one message, and returns True if it is not valid JSON."""
    row = MessageRows.of(chat, profile.chats.open).get(message_id)
    return row is not None and records.is_damaged(row)


def _is_broken(value: bytes) -> bool:
    """Returns True if a row's value is not well-formed JSON."""
    try:
        check_structure(value)
    except BadJsonError:
        return True
    return False


def _follow_blobs(profile: Profile, losses: Losses, deep: bool) -> None:
    """Adds to `losses` the active chats that cite a blob which is not stored.

    Without `deep`, only each chat's current state is checked, up to a limit of blobs.
    """
    database = profile.global_database
    if database is None:
        return
    profile.chats.closures.clear()  # an earlier walk would hide what lies past the blobs it saw
    reached = profile.chats.reached(database.path)
    blob_limit = _BLOBS_OPENED_WITHOUT_DEEP
    if not database.is_small:
        blob_limit //= 6
    chats = ChatFilter(states=frozenset({State.ACTIVE})).select(profile.catalog)
    for done, chat in enumerate(chats, 1):
        follows_blobs = deep or len(reached.present) < blob_limit
        if not follows_blobs:
            losses.followed_all_blobs = False
            if not database.is_small:
                break
        families = None if deep else _CURRENT_STATE_FAMILIES
        stored_chat = profile.catalog.conversations[chat.id]
        if profile.chats.absent_blobs(stored_chat, families, deep=follows_blobs, contents=False):
            losses.without_blobs.append(chat)
        profile.progress("Checking the agent's memory", done, len(chats))
    losses.absent_blobs = sum(len(closure.absent) for closure in profile.chats.closures.values())
