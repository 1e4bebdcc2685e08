"""Saves the chats of one of Cursor's own `.backup` files to an archive, for `import` to read.

Cursor overwrites that file when it quits, and an import can be applied only after that.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cursorkit.change.journal import list_journals
from cursorkit.change.perishable import (
    as_perishable_backup,
    keep_chats,
    kept_archive,
    kept_files,
    readable_or_none,
    telling_not_to_quit,
)
from cursorkit.chats.backups import has_part_missing_from
from cursorkit.chats.blob_walk import BlobWalk
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError
from cursorkit.format.model import Conversation, State
from cursorkit.sources.running import find_running_cursor
from cursorkit.system.files import absolute_path
from cursorkit.text.wording import command_line


@dataclass(frozen=True)
class KeptBackup:
    """Pairs a `.backup` file with the archive that is imported in its place."""

    backup: Path
    archive: Path
    withdrawn: set[str]
    """The ids of chats that were imported once and deleted since, and that the backup now lacks."""


def keep_backup(
    profile: Profile, source: str | os.PathLike[str], named: Sequence[str]
) -> KeptBackup | None:
    """Archives all that importing `source` could bring, if it is a backup that Cursor overwrites.

    Returns None if `source` itself is to be read: it is no such backup, or nothing was kept of it.
    """
    layout = profile.layout
    backup = as_perishable_backup(layout, absolute_path(source))
    if backup is None:
        return None
    if readable_or_none(profile) is None:
        # No import can be planned. The code that advises quitting Cursor keeps every chat first.
        return None
    for file in kept_files(layout):
        if file.name.startswith(backup.parent.name):
            salvage = command_line("recover", "recovered", "--data", file)
            profile.warnings.add(
                f"An earlier, damaged state of that backup was kept. Salvage it with: {salvage}"
            )
    withdrawn = _deleted_since_import(profile, backup)
    if not (find_running_cursor(layout) or _has_unimported_chats(profile, backup, withdrawn)):
        return None
    if os.path.exists(backup):
        with telling_not_to_quit(backup), profile.looking_at(backup) as backup_data:
            wanted = []
            if readable_or_none(backup_data):
                wanted = _chats_to_keep(profile, backup_data, named)
            withdrawn -= {chat.id for chat in wanted}
            if wanted:
                keep_chats(layout, backup_data, wanted)
            profile.warnings.update(backup_data.warnings)
    archive = kept_archive(layout, backup)
    return KeptBackup(backup, archive, withdrawn) if archive else None


def _has_unimported_chats(profile: Profile, backup: Path, withdrawn: set[str]) -> bool:
    """Returns True if an earlier run archived something of the backup that the data still lacks."""
    archive = kept_archive(profile.layout, backup)
    if archive is None:
        return False
    with profile.open_other(archive) as kept:
        return any(chat.id not in withdrawn for chat in _chats_to_keep(profile, kept, ()))


def _chats_to_keep(
    profile: Profile, backup_data: Profile, named: Sequence[str]
) -> list[Conversation]:
    """Returns the chats of a backup that have a part which the live data lacks, or are named."""
    walk = BlobWalk(backup_data.chats)
    chats = backup_data.catalog.conversations.values()
    wanted = []
    for done, chat in enumerate(chats, 1):
        profile.progress("Comparing chats", done, len(chats))
        if has_part_missing_from(profile, backup_data, chat, walk):
            wanted.append(chat)
    for name in named:
        with suppress(CursorkitError):  # the archive may have the chat; if not, the import says so
            wanted.append(backup_data.catalog.find_chat(name))
    return wanted


def _deleted_since_import(profile: Profile, backup: Path) -> set[str]:
    """Returns the ids of the chats that were imported from a backup and have been deleted since."""
    imported: set[str] = set()
    for journal in list_journals(profile.layout):
        if not journal.is_applied:
            continue
        intent = journal.intent
        is_import = intent.command == "import" and bool(intent.arguments)
        if is_import and as_perishable_backup(profile.layout, Path(intent.arguments[0])) == backup:
            imported.update(chat.id for chat in intent.chats)
    present = filter(None, map(profile.catalog.conversations.get, imported))
    return {chat.id for chat in present if chat.state is State.DELETED}
