"""Finds chat content that is gone or unreadable, and the chats that only a backup still has."""

from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from cursorkit.change.perishable import kept_archive, kept_archives, kept_files
from cursorkit.chats.backups import (
    BackupExcess,
    chats_with_lost_parts,
    excess_in_backup,
    has_lost_draft,
)
from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import find_candidates
from cursorkit.errors import CursorkitError, DataChangedError, UnreadableError
from cursorkit.format import keys, stores
from cursorkit.format.indexes.headers import is_expected_here
from cursorkit.format.model import Conversation, Format, State
from cursorkit.sources.layout import BACKUP_NAME, all_backup_files
from cursorkit.text.jsontext import BadJsonError, check_structure

_BLOBS_OPENED_WITHOUT_DEEP = 3_000
_CURRENT_STATE_FAMILIES = [keys.RECORD, keys.STATE, keys.STATE_POINTER]


def is_intact(chat: Conversation) -> bool:
    """Returns True if a chat is active and is more than a transcript, which has only part of it."""
    return chat.state is State.ACTIVE and chat.format is not Format.TRANSCRIPT


def without_content(profile: Profile) -> list[Conversation]:
    """Returns the chats that an index lists, but of which the database holds nothing.

    An untitled chat does not count, because it was never saved.
    """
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
    """Returns the ids of the chats with a message row that is not valid JSON.

    SQLite's own integrity check can't see such damage.
    """
    chats = [chat for chat in profile.catalog.conversations.values() if chat.row_store]
    broken_rows = find_candidates(profile, chats, _is_broken).rows
    return {
        chat.id
        for chat in chats
        if chat.id in broken_rows
        and any(message.gap for message in profile.chats.messages(chat, broken_rows[chat.id]))
    }


def _is_broken(value: bytes) -> bool:
    """Returns True if a row's value is not well-formed JSON."""
    try:
        check_structure(value)
    except BadJsonError:
        return True
    return False


def absent_blobs(profile: Profile, *, deep: bool) -> tuple[list[Conversation], int, bool]:
    """Finds the active chats that cite a blob which is not stored.

    Returns those chats, the number of absent blobs, and whether the blobs of every chat were
    followed. Without `deep`, only each chat's current state is checked, up to a limit of blobs.
    """
    database = profile.global_database
    if database is None:
        return [], 0, True
    reached = profile.chats.reached(database.path)
    affected = []
    is_complete = True
    blob_limit = _BLOBS_OPENED_WITHOUT_DEEP
    if not database.is_small:
        blob_limit //= 6
    chats = ChatFilter(states=frozenset({State.ACTIVE})).select(profile.catalog)
    for done, chat in enumerate(chats, 1):
        follows_blobs = deep or len(reached.present) < blob_limit
        if not follows_blobs:
            is_complete = False
            if not database.is_small:
                break
        families = None if deep else _CURRENT_STATE_FAMILIES
        stored_chat = profile.catalog.conversations[chat.id]
        if profile.chats.absent_blobs(stored_chat, families, deep=follows_blobs, contents=False):
            affected.append(chat)
        profile.progress("Following blobs", done, len(chats))
    absent_count = sum(len(closure.absent) for closure in profile.chats.closures.values())
    return affected, absent_count, is_complete


def integrity_problems(profile: Profile) -> Iterator[tuple[Path, str]]:
    """Yields the path and a message for each opened database that fails SQLite's full check."""
    files = [file for file in profile.catalog.databases if not file.error]
    for done, file in enumerate(files):
        profile.progress("Checking integrity", done, len(files))
        try:
            if problem := profile.integrity_problem(file.path, deep=True):
                yield file.path, f"{file.path} fails SQLite's integrity check: {problem}"
        except UnreadableError as error:
            yield file.path, f"The integrity check failed: {error}"


@dataclass(frozen=True)
class RecoverableChats:
    """Holds the chats that need one backup, for some of their content or their index entry."""

    file: Path
    """The backup, or the archive in which cursorkit kept a backup's chats."""
    chats: list[Conversation]
    is_endangered: bool
    """Cursor overwrites the file when it next closes, and some of the chats have no kept copy."""


class BackupSearch:
    """Searches Cursor's backups, and what cursorkit kept of them, for what the live data lost."""

    def __init__(self, profile: Profile, live: Profile | None, ownerless: Container[str]) -> None:
        """Compares backups with `live`, which is None if the profile's chats can't be read.

        `ownerless` holds the ids of the chats that have no index entry.
        """
        self._profile = profile
        self._live = live
        self._ownerless = ownerless
        self._reported_ids: set[str] = set()

    def find(self, on_unreadable: Callable[[Path], None]) -> Iterator[RecoverableChats]:
        """Yields the recoverable chats of each backup. A chat is reported only for the first.

        Cursor's `.backup` and `.corrupted` files are searched newest first, and then the files and
        archives that cursorkit kept.
        """
        layout = self._profile.layout
        files = sorted(all_backup_files(layout), key=lambda path: -path.lstat().st_mtime)
        files += kept_files(layout)
        archives = kept_archives(layout)
        for search, paths in ((self._search_file, files), (self._search_kept_archive, archives)):
            for file in paths:
                try:
                    recoverable = search(file)
                except DataChangedError:
                    raise
                except CursorkitError as error:
                    self._profile.warnings.add(f"Not checked for lost chats: {error}")
                    on_unreadable(file)
                    continue
                self._reported_ids.update(chat.id for chat in recoverable.chats)
                if recoverable.chats:
                    yield recoverable

    def _search_file(self, file: Path) -> RecoverableChats:
        """Returns the chats that need one backup file, and whether they are about to be lost."""
        profile = self._profile
        with profile.looking_at(file) as backup, ExitStack() as stack:
            chats = self._chats_that_need(backup)
            if not chats or file.name != BACKUP_NAME:
                return RecoverableChats(file, chats, is_endangered=False)
            root = kept_archive(profile.layout, file)
            kept = stack.enter_context(profile.open_other(root)) if root else None
            are_safe = kept is not None and _are_kept(backup, chats, kept)
            return RecoverableChats(file, chats, is_endangered=not are_safe)

    def _search_kept_archive(self, root: Path) -> RecoverableChats:
        """Returns the chats that need an archive which cursorkit kept of a backup.

        The archive stays after an import, so a chat that was deleted since does not count.
        """
        present = self._live.catalog.conversations if self._live else {}
        deleted_ids = {chat.id for chat in present.values() if chat.state is State.DELETED}
        with self._profile.open_other(root) as kept:
            chats = [chat for chat in self._chats_that_need(kept) if chat.id not in deleted_ids]
        return RecoverableChats(root, chats, is_endangered=False)

    def _chats_that_need(self, backup: Profile) -> list[Conversation]:
        """Returns a backup's unreported chats whose messages, parts or entry the live data lost."""
        chats = []
        with_lost_parts = chats_with_lost_parts(backup, self._live) if self._live else set()
        for chat in backup.catalog.conversations.values():
            if chat.id in self._reported_ids:
                continue
            has_lost_entry = chat.id in self._ownerless and chat.is_indexed and chat.workspace_id
            has_lost_part = chat.id in with_lost_parts or has_lost_draft(backup, chat, self._live)
            is_needed = has_lost_entry or has_lost_part
            if (
                is_needed
                or excess_in_backup(backup, chat, self._live) is BackupExcess.LOST_MESSAGES
            ):
                chats.append(chat)
        return chats


def _are_kept(backup: Profile, chats: list[Conversation], kept: Profile) -> bool:
    """Returns True if the archive `kept` holds everything that a backup has of these chats."""
    complete_ids = kept.catalog.conversations.keys() - chats_with_lost_parts(backup, kept)
    return all(
        chat.id in complete_ids and excess_in_backup(backup, chat, kept) is BackupExcess.NOTHING
        for chat in chats
    )
