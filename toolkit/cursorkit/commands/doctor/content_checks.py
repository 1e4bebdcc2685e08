"""Finds content that is gone or unreadable."""

from collections.abc import Iterator
from pathlib import Path

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.matching_rows import find_candidates
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format import keys, stores
from cursorkit.format.headers import is_expected_here
from cursorkit.format.model import Conversation, Format, State
from cursorkit.text.jsontext import BadJsonError, check_structure

_BLOBS_OPENED_WITHOUT_DEEP = 3_000
_CURRENT_STATE = [keys.RECORD, keys.STATE, keys.STATE_POINTER]


def is_intact(chat: Conversation) -> bool:
    """A transcript is only a part of a chat."""
    return chat.state is State.ACTIVE and chat.format is not Format.TRANSCRIPT


def without_content(profile: Profile) -> list[Conversation]:
    """Listed chats of which the database holds nothing. An untitled one was never saved."""
    if profile.layout.global_database in (None, *profile.warnings.unreadable):
        return []
    return [
        chat
        for chat in profile.catalog.conversations.values()
        if (chat.record is None or stores.file_store(chat.format))
        and chat.state is not State.DELETED
        and chat.is_indexed
        and chat.title
        and chat.is_named
        and not (chat.row_store or chat.parent_id)
        and is_expected_here(chat.id, profile.chats.stored_header(chat))
    ]


def with_broken_rows(profile: Profile) -> set[str]:
    """The chats with a message row that is not JSON. SQLite's own check can't see that."""
    chats = [chat for chat in profile.catalog.conversations.values() if chat.row_store]
    found = find_candidates(profile, chats, _is_broken).rows
    return {
        chat.id
        for chat in chats
        if chat.id in found
        and any(each.gap for each in profile.chats.messages(chat, found[chat.id]))
    }


def _is_broken(value: bytes) -> bool:
    try:
        check_structure(value)
    except BadJsonError:
        return True
    return False


def absent_blobs(profile: Profile, *, deep: bool) -> tuple[list[Conversation], int, bool]:
    """The chats that cite an absent blob, how many are absent, and whether all were followed."""
    if (database := profile.global_database) is None:
        return [], 0, True
    reached, affected, is_complete = profile.chats.reached(database.path), [], True
    most = _BLOBS_OPENED_WITHOUT_DEEP // (1 if database.is_small else 6)
    chats = ChatFilter(states=frozenset({State.ACTIVE})).select(profile.catalog)
    for done, chat in enumerate(chats, 1):
        follow = deep or len(reached.present) < most
        is_complete &= follow
        if not (follow or database.is_small):
            break
        families = None if deep else _CURRENT_STATE
        own = profile.catalog.conversations[chat.id]
        if profile.chats.absent_blobs(own, families, deep=follow, contents=False):
            affected.append(chat)
        profile.progress("Following blobs", done, len(chats))
    return affected, sum(len(each.absent) for each in profile.chats.closures.values()), is_complete


def integrity_problems(profile: Profile) -> Iterator[tuple[Path, str]]:
    """SQLite's own full check, of every database that could be opened."""
    files = [file for file in profile.catalog.databases if not file.error]
    for done, file in enumerate(files):
        profile.progress("Checking integrity", done, len(files))
        try:
            if first := profile.integrity_problem(file.path, deep=True):
                yield file.path, f"{file.path} fails SQLite's integrity check: {first}"
        except UnreadableError as error:
            yield file.path, f"The integrity check failed: {error}"
