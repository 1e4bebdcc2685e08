"""Finds content that is gone or unreadable, and the chats that only a spare database still has."""

from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from cursorkit.change.perishable import kept_archive, kept_archives, kept_files
from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.scan import find_candidates
from cursorkit.chats.spares import (
    BackupExcess,
    chats_with_lost_parts,
    excess_in_backup,
    has_lost_draft,
)
from cursorkit.errors import CursorkitError, DataChangedError, UnreadableError
from cursorkit.format import keys, stores
from cursorkit.format.indexes.headers import is_expected_here
from cursorkit.format.model import Conversation, Format, State
from cursorkit.sources.layout import BACKUP_NAME, spare_files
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


@dataclass(frozen=True)
class Survivors:
    """The chats that need one file: for their content, some part of it, or their entry."""

    file: Path
    """It may be an archive, of what was kept of a backup."""
    chats: list[Conversation]
    is_endangered: bool
    """Cursor overwrites the file when it next closes, and no copy of some of them is kept."""


class SurvivorSearch:
    def __init__(self, profile: Profile, live: Profile | None, ownerless: Container[str]) -> None:
        """`live` is None if the profile's chats can't be read. `ownerless` ones have no entry."""
        self._profile, self._live, self._ownerless = profile, live, ownerless
        self._accounted: set[str] = set()

    def find(self, on_unreadable: Callable[[Path], None]) -> Iterator[Survivors]:
        """Looks in each `.backup` and `.corrupted` file, newest first, and then in what we kept."""
        layout = self._profile.layout
        files = sorted(spare_files(layout), key=lambda path: -path.lstat().st_mtime)
        files, kept = files + kept_files(layout), kept_archives(layout)
        for look, places in ((self._in_file, files), (self._in_kept_archive, kept)):
            for file in places:
                try:
                    found = look(file)
                except DataChangedError:
                    raise
                except CursorkitError as error:
                    self._profile.warnings.add(f"Not checked for lost chats: {error}")
                    on_unreadable(file)
                    continue
                self._accounted.update(chat.id for chat in found.chats)
                if found.chats:
                    yield found

    def _in_file(self, file: Path) -> Survivors:
        profile = self._profile
        with profile.looking_at(file) as spare, ExitStack() as stack:
            chats = self._needing(spare)
            if not chats or file.name != BACKUP_NAME:
                return Survivors(file, chats, is_endangered=False)
            root = kept_archive(profile.layout, file)
            kept = stack.enter_context(profile.open_other(root)) if root else None
            return Survivors(file, chats, not (kept and _are_kept(spare, chats, kept)))

    def _in_kept_archive(self, root: Path) -> Survivors:
        """The archive stays after an import, so a chat that was deleted since does not count."""
        present = self._live.catalog.conversations if self._live else {}
        deleted = {chat.id for chat in present.values() if chat.state is State.DELETED}
        with self._profile.open_other(root) as kept:
            chats = [chat for chat in self._needing(kept) if chat.id not in deleted]
        return Survivors(root, chats, is_endangered=False)

    def _needing(self, spare: Profile) -> list[Conversation]:
        found = []
        with_lost_parts = chats_with_lost_parts(spare, self._live) if self._live else set()
        for chat in spare.catalog.conversations.values():
            if chat.id in self._accounted:
                continue
            has_entry = chat.id in self._ownerless and chat.is_indexed and chat.workspace_id
            has_part = chat.id in with_lost_parts or has_lost_draft(spare, chat, self._live)
            is_needed = has_entry or has_part
            if is_needed or excess_in_backup(spare, chat, self._live) is BackupExcess.LOST_MESSAGES:
                found.append(chat)
        return found


def _are_kept(spare: Profile, chats: list[Conversation], kept: Profile) -> bool:
    whole = kept.catalog.conversations.keys() - chats_with_lost_parts(spare, kept)
    return all(
        chat.id in whole and excess_in_backup(spare, chat, kept) is BackupExcess.NOTHING
        for chat in chats
    )
