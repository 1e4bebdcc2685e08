"""Does the work of one run: archives what is new, looks for lost chats, and follows moves.

What only a loss or a move needs is imported then, as it would be a fifth of an ordinary run's time.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from cursorkit.archives.adding import ArchiveAdditions, Archiver, chats_to_archive, describe_archive
from cursorkit.archives.reading import archive_size
from cursorkit.archives.writing import write_archive
from cursorkit.change.journal import unfinished_journal
from cursorkit.change.memory import remember_archive
from cursorkit.chats.filter import EVERY_CHAT
from cursorkit.chats.profile import Profile, ReadMode
from cursorkit.commands.protect.vanishing import gone_since, present_chats, vanished_among
from cursorkit.errors import (
    BusyError,
    CursorkitError,
    DataChangedError,
    UnreadableError,
    explain_os_error,
)
from cursorkit.protection.settings import ProtectionSettings, RunRecord
from cursorkit.protection.signatures import (
    archive_signature,
    data_signature,
    folder_identity,
    folders_signature,
    why_archive_is_absent,
)
from cursorkit.sources import archive
from cursorkit.sources.layout import Layout
from cursorkit.system.files import native_path

if TYPE_CHECKING:
    from cursorkit.commands.protect.following import StartWaiter

_TRIES = 6
_SECONDS_BETWEEN_TRIES = 0.5


def _project_folders(profile: Profile, known: dict[str, str | None]) -> dict[str, str | None]:
    """Returns the path of each local project folder, with its identity now or when last seen."""
    catalog = profile.catalog
    folders: dict[str, str | None] = {}
    for workspace in catalog.workspaces.values():
        location = workspace.location
        if catalog.folders.is_local and location and not (location.is_remote or workspace.is_file):
            path = str(catalog.folders.native(location))
            folders[path] = folder_identity(path) or known.get(path)
    return folders


def update_archive(profile: Profile, root: Path, record: RunRecord) -> ArchiveAdditions:
    """Adds all that is new to the archive, and notes in `record` how that went."""
    chats = chats_to_archive(profile, EVERY_CHAT)
    description = describe_archive(profile, root)
    # It will grow. Small pages would also stay half empty, with one message in each.
    with write_archive(root, description, is_large=True) as writer:
        # An unfinished import may still need the archive's present values.
        archiver = Archiver(profile, writer, is_frequent=not unfinished_journal(profile.layout))
        additions = archiver.add_everything(chats, deep=False)
    remember_archive(profile, root, chats)
    record.archived_chats = additions.chats
    record.archive_bytes = archive_size(root)
    record.archive_signature = archive_signature(root)
    record.folders = _project_folders(profile, record.folders)
    record.put_off = None
    if unreadable := profile.warnings.serious:
        record.problem = f"The last run could not read everything. {unreadable[0]}"
    else:
        record.problem = None
        record.last_success = datetime.now(UTC)
    return additions


def note_vanished_chats(profile: Profile, record: RunRecord, behind: list[str]) -> None:
    """Updates the record's lists of present and vanished chats.

    `behind` are the chats of which the archive has just been found to hold more than Cursor does.
    """
    present = present_chats(profile)
    suspects = {*gone_since(record.chats, present), *behind, *record.vanished}
    vanished = vanished_among(profile, suspects)
    profile.reader.check_unchanged()
    record.chats, record.vanished = present, vanished


def make_run(
    layout: Layout, settings: ProtectionSettings, record: RunRecord, start_waiter: "StartWaiter"
) -> None:
    """Makes one run, and notes the outcome in `record`. It never copies a large database whole."""
    for _ in range(_TRIES):
        # The signature comes first, so that a later write makes the next run look again.
        signature = data_signature(layout, record.folders)
        try:
            with Profile(layout, ReadMode.COPY_PAGES) as profile:
                _back_up(profile, native_path(settings.archive), record)
            break
        except (DataChangedError, BusyError):
            time.sleep(_SECONDS_BETWEEN_TRIES)
    else:
        record.put_off = "Cursor kept changing its data while that was read."
        return
    if record.problem is None:
        record.data_signature = signature
    if set(record.vanished) - set(record.notified):
        from cursorkit.change.perishable import keep_endangered_chats

        # Cursor's own backup may have messages since the last run, until Cursor quits.
        with suppress(CursorkitError), Profile(layout, ReadMode.COPY_PAGES) as profile:
            keep_endangered_chats(profile)
    if settings.follows_moves and not (record.vanished or unfinished_journal(layout)):
        _follow_moves_if_folders_changed(layout, record, start_waiter)


def _back_up(profile: Profile, root: Path, record: RunRecord) -> None:
    """Updates the archive, and looks for vanished chats even if that fails."""
    behind = _update_or_note_failure(profile, root, record)
    try:
        if busy := [file for file in profile.catalog.databases if file.is_busy]:
            raise BusyError(busy[0].error)
        if not unfinished_journal(profile.layout):
            note_vanished_chats(profile, record, behind)
    except UnreadableError:
        from cursorkit.rescue.rebuilt_database import why_ruined

        database = profile.layout.global_database
        if database and database.is_file() and why_ruined(profile, database):
            record.vanished = sorted({*record.vanished, *record.chats})
        raise


def _update_or_note_failure(profile: Profile, root: Path, record: RunRecord) -> list[str]:
    """Updates the archive, or notes why that failed. Returns the chats that are behind it."""
    if absence := why_archive_is_absent(root):
        record.problem = absence
        return []
    last_success = record.last_success
    behind = []
    try:
        behind = update_archive(profile, root, record).behind
        failures = profile.warnings.serious
    except (DataChangedError, BusyError):
        raise
    except (CursorkitError, OSError) as error:
        failures = [explain_os_error(error) if isinstance(error, OSError) else str(error)]
        record.problem = f"The last run failed. {failures[0]}"
    # A later run may not touch the damaged page, so its success shows nothing.
    if any(f"{root / archive.DATABASE} is " in failure for failure in failures):
        record.is_archive_damaged = True
    if record.is_archive_damaged:
        record.last_success = last_success
        record.problem = (
            f"The archive {root} is damaged. Keep it, since `cursorkit repair` can still use most "
            "of it, and give `cursorkit protect` a new directory."
        )
    return behind


def _follow_moves_if_folders_changed(
    layout: Layout, record: RunRecord, start_waiter: "StartWaiter"
) -> None:
    """Follows the moves, which takes a search. A folder that stays lost is searched for once."""
    signature = folders_signature(record.folders)
    if signature == record.folders_signature:
        return
    from cursorkit.commands.protect.following import follow_moves

    try:
        with Profile(layout, ReadMode.COPY_PAGES) as profile:
            is_done = follow_moves(profile, record.folders, start_waiter)
    except (DataChangedError, BusyError):
        return
    except CursorkitError as error:
        record.problem = f"The last run could not make chats follow a moved folder. {error}"
        return
    if is_done:
        record.folders_signature = signature
