"""Keeps what only a `.backup` file holds, before any write and any advice to quit Cursor.

Cursor copies each database over its `.backup` whenever it closes. What is kept goes into an
archive in our state directory, one for each backup, which `import` and `doctor` then read.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cursorkit import limits
from cursorkit.archives.adding import Archiver, describe_archive
from cursorkit.archives.writing import write_archive
from cursorkit.change.free_pages import keep_lost_rows
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.change.removed_chats import read_chat_history
from cursorkit.change.state_directory import KEPT_SUFFIX, kept_directory
from cursorkit.chats.backups import (
    BackupExcess,
    chats_with_lost_parts,
    excess_in_backup,
    has_lost_draft,
    has_lost_entry,
)
from cursorkit.chats.profile import Profile
from cursorkit.errors import (
    BusyError,
    CursorkitError,
    CursorRunningError,
    DataChangedError,
    DataNotFoundError,
    UnreadableError,
    explain_os_error,
)
from cursorkit.format import keys
from cursorkit.format.indexes.pins import pinned_chats
from cursorkit.format.indexes.workspaces import is_plain_id
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Conversation, Format, State
from cursorkit.reporting import Warnings
from cursorkit.sources import archive
from cursorkit.sources.layout import BACKUP_NAME, DATABASE_NAME, Layout, backup_files
from cursorkit.sqlite.reader import DatabaseReader, ReadMode
from cursorkit.system import disk
from cursorkit.system.copying import content_stamps, copy_file, pending_files, stamp
from cursorkit.system.files import list_directory, real_path
from cursorkit.text.wording import count


def perishable_backups(layout: Layout) -> list[Path]:
    """Returns where Cursor puts the backup of each of this data's databases."""
    if layout.user_directory is None or layout.global_database is None:
        return []
    directories = [layout.global_database.parent, *layout.workspace_directories(Warnings())]
    return [directory / BACKUP_NAME for directory in directories]


def as_perishable_backup(layout: Layout, path: Path) -> Path | None:
    """Returns the backup of this data that `path` names, through whatever symlinks."""
    wanted = os.path.normcase(real_path(path))
    if not wanted.lower().endswith(BACKUP_NAME) and path.name.lower() != BACKUP_NAME:
        return None
    backups = perishable_backups(layout)
    return next((file for file in backups if os.path.normcase(real_path(file)) == wanted), None)


def kept_archive(layout: Layout, backup: Path) -> Path | None:
    """Returns the archive with what was kept of a backup, if anything was."""
    root = kept_directory(layout) / backup.parent.name
    return root if os.path.exists(root / archive.MARKER) else None


def is_own_backup(layout: Layout, path: Path) -> bool:
    """Returns True for a backup of this data, and for the archive of what was kept of one."""
    return path.parent == kept_directory(layout) or as_perishable_backup(layout, path) is not None


def kept_archives(layout: Layout) -> list[Path]:
    """Returns every archive that holds what was kept of this data's backups."""
    entries = list_directory(kept_directory(layout), Warnings())
    return [root for root in entries if os.path.exists(root / archive.MARKER)]


def kept_files(layout: Layout) -> list[Path]:
    """Returns the kept databases: whole copies of backups, and rows from free pages."""
    entries = list_directory(kept_directory(layout), Warnings())
    return [file for file in entries if file.suffix == KEPT_SUFFIX]


def pins_in_backups(profile: Profile, workspace_id: str) -> set[str]:
    """Returns the chats that a workspace's backups, or the kept copies of those, have pinned."""
    layout = profile.layout
    if layout.workspace_storage is None or not is_plain_id(workspace_id):
        return set()
    files = backup_files(layout.workspace_storage / workspace_id / DATABASE_NAME)
    files += [file for file in kept_files(layout) if file.name.startswith(workspace_id)]
    pinned: set[str] = set()
    for file in files:
        with suppress(UnreadableError):
            pinned.update(pinned_chats(profile.reader.open(file)))
    return pinned


def keep_chats(layout: Layout, backup_profile: Profile, chats: Iterable[Conversation]) -> Path:
    """Adds some chats of a backup, with their subagents, to its archive, and returns that."""
    root = kept_directory(layout) / backup_profile.layout.root.parent.name
    whole = backup_profile.catalog.with_families(chat.id for chat in chats)
    with write_archive(root, describe_archive(backup_profile, root)) as writer:
        Archiver(backup_profile, writer).add_chats(list(whole.values()))
    return root


@contextmanager
def telling_not_to_quit(backup: Path) -> Iterator[None]:
    """Turns any failure to keep a backup's chats into the advice that still saves them."""
    try:
        yield
    except DataChangedError:
        raise
    except (CursorkitError, OSError) as error:
        cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
        raise CursorkitError(
            f"Don't quit Cursor yet. Quitting overwrites {backup}, which may hold the only copy of "
            f"some chats, and they could not be kept: {cause}\nCopy that file to another folder "
            "first. Nothing was changed."
        ) from error


def keep_endangered_chats(profile: Profile, plan: Plan | None = None) -> list[str]:
    """Keeps what every backup has and the live data lacks. Returns what to tell the user of it."""
    layout = profile.layout
    backups = list(filter(may_have_more, perishable_backups(layout)))
    if not backups:
        return []
    unwanted = _UnwantedCopies(layout, plan)
    try:
        paged = Profile(layout, ReadMode.COPY_PAGES, progress=profile.progress)
        return _keep_from_backups(paged, backups, unwanted)
    except DataChangedError:
        return _keep_from_backups(Profile(layout, progress=profile.progress), backups, unwanted)


def keep_rows_in_free_pages(profile: Profile, plan: Plan, *, is_about_to_write: bool) -> list[str]:
    """Keeps lost rows that a write would overwrite. Returns what to tell the user of it.

    A failure is only something to tell, as it must not stop the change itself.
    """
    layout = profile.layout
    # The plan's own profile may have been narrowed, or may read a rebuilt database.
    mode = ReadMode.CLOSED if is_about_to_write else ReadMode.COPY_PAGES
    try:
        with Profile(layout, mode, progress=profile.progress) as live:
            if readable_or_none(live) is None:
                return []
            return keep_lost_rows(live, plan.intent, is_about_to_write=is_about_to_write)
    except (CursorkitError, OSError) as error:
        cause = explain_os_error(error) if isinstance(error, OSError) else error
        return [f"Lost rows that may lie in free pages could not be kept: {cause}"]


def keep_before_writing(plan: Plan) -> None:
    """Keeps what only free pages and backups have, which a write and then Cursor will overwrite.

    A failure is only a warning, as it must not stop the change itself.
    """
    warnings, kept = plan.profile.warnings, kept_directory(plan.profile.layout)
    unchanged_kept_sources = [
        path
        for path, stamps in plan.source_stamps.items()
        if path.is_relative_to(kept) and content_stamps(path) == stamps
    ]
    for news in keep_rows_in_free_pages(plan.profile, plan, is_about_to_write=True):
        warnings.add(news)
    try:
        for news in keep_endangered_chats(plan.profile, plan):
            warnings.add(news)
    except CursorkitError as error:
        cause = error.__cause__ or error
        warnings.add(
            "Before you start Cursor, copy its .backup files to another folder. It overwrites "
            f"them, and they may hold lost chats, which could not be kept: {cause}"
        )
    # Keeping takes nothing out of these, so what it adds does not make the plan stale.
    for path in unchanged_kept_sources:
        plan.source_stamps[path] = content_stamps(path)


@contextmanager
def keeping_before_advice(profile: Profile, plan: Plan | None = None) -> Iterator[None]:
    """Lets an error that says to quit Cursor pass only once quitting can lose nothing."""
    try:
        yield
    except CursorRunningError as error:
        for news in keep_endangered_chats(profile, plan):
            error.add_note(news)
        raise


class _UnwantedCopies:
    """Knows the chats that need no copy, because the user imports or removes them."""

    def __init__(self, layout: Layout, plan: Plan | None) -> None:
        intent = plan.intent if plan else Intent("")
        self.arriving = {chat.id for chat in intent.chats if chat.arrival}
        self._uncleaned = intent.uncleaned
        self._unwanted = _removed_on_purpose(layout)
        if intent.is_final:
            self._unwanted.update(chat.id for chat in intent.chats)
        self._source = as_perishable_backup(layout, plan.source) if plan and plan.source else None
        self._imported = self.arriving.difference(intent.conflicts)

    def holds_destroyed_text(self, backup: Path) -> bool:
        """Returns True if a copy of a whole backup would spread what is being destroyed."""
        return any(str(backup) in cause for cause in self._uncleaned)

    def covers(self, backup: Path, chat_id: str) -> bool:
        """Returns True if a chat of a backup needs no copy."""
        return chat_id in self._unwanted or (backup == self._source and chat_id in self._imported)


def may_have_more(backup: Path) -> bool:
    """Returns False if a backup is the copy that a clean close made of the present database."""
    database = backup.with_name(DATABASE_NAME)
    theirs, ours = stamp(backup), stamp(database)
    if theirs is None or not theirs.size:
        return False
    if ours is None or theirs.size != ours.size or theirs.modified_ns < ours.modified_ns:
        return True
    is_small = ours.size <= limits.SMALL_DATABASE_BYTES
    return bool(pending_files(database)) or (
        is_small and not disk.has_same_content(backup, database)
    )


def _removed_on_purpose(layout: Layout) -> set[str]:
    """Returns the ids of the chats that our own last operation on them took away."""
    history = read_chat_history(layout)
    return {*history.pruned, *history.withdrawn}


def _keep_from_backups(
    profile: Profile, backups: list[Path], unwanted: _UnwantedCopies
) -> list[str]:
    """Keeps what each backup alone has, and returns what to tell the user."""
    news = []
    with profile:
        with telling_not_to_quit(backups[0]):
            live = readable_or_none(profile)
        for backup in backups:
            with telling_not_to_quit(backup), profile.looking_at(backup) as backup_profile:
                news += _keep_from_backup(profile.layout, backup_profile, live, unwanted)
    return news


def readable_or_none(profile: Profile) -> Profile | None:
    """Returns the profile, or None if no chat of it can be read. A busy database raises."""
    try:
        return profile if profile.catalog else None
    except BusyError:
        raise
    except (UnreadableError, DataNotFoundError):
        return None


def _endangered_chats(
    backup_profile: Profile, live: Profile | None
) -> Iterator[tuple[Conversation, bool]]:
    """Yields each chat of a backup that is worth keeping, and whether some of it is surely lost."""
    with_lost_parts = chats_with_lost_parts(backup_profile, live) if live else set()
    for chat in backup_profile.catalog.conversations.values():
        present = live.catalog.conversations.get(chat.id) if live else None
        if present and present.state is State.DELETED:
            continue
        surplus = excess_in_backup(backup_profile, chat, live)
        has_lost_part = chat.id in with_lost_parts or has_lost_draft(backup_profile, chat, live)
        if surplus is BackupExcess.LOST_MESSAGES or has_lost_part:
            yield chat, True
        elif surplus is not BackupExcess.NOTHING or has_lost_entry(chat, live):
            yield chat, False


def _keep_from_backup(
    layout: Layout, backup_profile: Profile, live: Profile | None, unwanted: _UnwantedCopies
) -> list[str]:
    """Keeps one backup's endangered chats, and all of its file if it is damaged."""
    backup, news = backup_profile.layout.root, []
    is_readable = readable_or_none(backup_profile) is not None
    try:
        wanted = _keep_wanted_chats(layout, backup_profile, live, unwanted) if is_readable else []
    except UnreadableError as error:
        if isinstance(error, BusyError) or not _is_unsound(backup_profile):
            raise
        wanted, is_readable = [], False
    if lost := sum(is_lost and chat.id not in unwanted.arriving for chat, is_lost in wanted):
        news.append(
            f"Only {backup} had all of {count(lost, 'chat')}, and Cursor overwrites that file when "
            f"it quits, so a copy is kept. To bring them back: {layout.command('repair')}"
        )
    if is_readable and _has_pin_of_lost_chat(backup_profile, live, unwanted):
        _keep_whole_file(layout, backup)
    is_damaged = not is_readable or bool(backup_profile.warnings.unreadable)
    if is_damaged and not unwanted.holds_destroyed_text(backup):
        news.append(
            f"{backup} is damaged, and Cursor overwrites it when it quits. In case it holds lost "
            f"chats, a copy is kept as {_keep_whole_file(layout, backup)}."
        )
    return news


def _keep_wanted_chats(
    layout: Layout, backup_profile: Profile, live: Profile | None, unwanted: _UnwantedCopies
) -> list[tuple[Conversation, bool]]:
    """Keeps those of a backup's endangered chats that need a copy, and returns them."""
    backup, found = backup_profile.layout.root, _endangered_chats(backup_profile, live)
    wanted = [(chat, is_lost) for chat, is_lost in found if not unwanted.covers(backup, chat.id)]
    if wanted:
        keep_chats(layout, backup_profile, (chat for chat, _ in wanted))
    return wanted


def _is_unsound(backup_profile: Profile) -> bool:
    """Returns True if a backup fails SQLite's own check, or is too damaged to be checked."""
    try:
        return bool(backup_profile.integrity_problem(backup_profile.layout.root, deep=False))
    except UnreadableError:
        return True


def _has_pin_of_lost_chat(
    backup_profile: Profile, live: Profile | None, unwanted: _UnwantedCopies
) -> bool:
    """Returns True if a workspace's backup pins a chat that only the global backup may have."""
    backup = backup_profile.layout.root
    if backup_profile.layout.global_database or live is None:
        return False
    pinned = set(backup_profile.parts.pins) - live.parts.pins.keys()
    chats = live.catalog.conversations
    return any(
        not unwanted.covers(backup, chat_id)
        and (chat_id not in chats or chats[chat_id].format is Format.TRANSCRIPT)
        for chat_id in pinned
    )


def kept_copy(layout: Layout, backup: Path) -> Path:
    """Returns where a whole copy of a backup goes. Each state of the file has its own."""
    return kept_directory(layout) / f"{backup.parent.name}-{backup.stat().st_mtime_ns}{KEPT_SUFFIX}"


def _keep_whole_file(layout: Layout, backup: Path) -> Path:
    """Copies a backup into the state directory, and returns the copy."""
    copy = kept_copy(layout, backup)
    if not copy.exists():
        disk.make_private_directories(copy.parent)
        with disk.atomic_write(copy, private=True) as written:
            copy_file(backup, written.temporary)
    return copy


def warn_of_chats_in_backup(profile: Profile) -> None:
    """Warns if the global backup has chats that the data lacks, reading only its key index."""
    layout = profile.layout
    backup = layout.global_database and layout.global_database.with_name(BACKUP_NAME)
    if not (backup and layout.user_directory and may_have_more(backup)):
        return
    known = {*profile.catalog.conversations, *_removed_on_purpose(layout)}
    with (
        suppress(CursorkitError),
        closing(
            DatabaseReader(ReadMode.SNAPSHOT if layout.is_frozen else ReadMode.COPY_PAGES)
        ) as reader,
    ):
        database = reader.open(backup)
        others = {
            keys.parse(key).owner_id for key in database.keys(DISK_KV, keys.RECORD.prefix)
        } - known
        counts = (database.count(DISK_KV, keys.MESSAGE.under(chat_id)) for chat_id in others)
        lost = sum(messages > 0 for messages in counts)
        if lost:
            profile.warnings.add(
                f"Left out: {count(lost, 'chat')} that only {backup} has. To bring them back: "
                f"{layout.command('repair')}"
            )
