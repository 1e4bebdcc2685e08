"""Finds the chats that survive only in a spare copy of a database."""

from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from cursorkit.change.perishable import kept_archive, kept_archives, kept_files
from cursorkit.chats.profile import Profile
from cursorkit.chats.spares import Surplus, chats_with_lost_parts, surplus_of
from cursorkit.errors import CursorkitError, DataChangedError
from cursorkit.format.model import Conversation, State
from cursorkit.sources.layout import BACKUP_NAME, spare_files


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
            return Survivors(file, chats, not all(_is_kept(spare, chat, kept) for chat in chats))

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
            is_needed = has_entry or chat.id in with_lost_parts
            if is_needed or surplus_of(spare, chat, self._live) is Surplus.LOST_MESSAGES:
                found.append(chat)
        return found


def _is_kept(spare: Profile, chat: Conversation, kept: Profile | None) -> bool:
    if kept is None or chat.id not in kept.catalog.conversations:
        return False
    return surplus_of(spare, chat, kept) is Surplus.NOTHING
