"""Keeps the chats that only a `.backup` file holds, before anyone is told to quit Cursor.

Cursor copies each database over its `.backup` whenever it closes. What is kept goes into an
archive in our state directory, one for each backup, which `import` and `doctor` then read.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cursorkit.archives.adding import Archiver, describe_archive
from cursorkit.archives.writing import write_archive
from cursorkit.change.state_directory import kept_directory
from cursorkit.chats.profile import Profile
from cursorkit.chats.spares import Surplus, has_lost_entry, surplus_of
from cursorkit.errors import (
    BusyError,
    CursorkitError,
    CursorRunningError,
    DataChangedError,
    DataNotFoundError,
    UnreadableError,
    explain_os_error,
)
from cursorkit.format.model import Conversation, State
from cursorkit.reporting import Warnings
from cursorkit.sources import archive
from cursorkit.sources.layout import BACKUP_NAME, Layout
from cursorkit.system import disk
from cursorkit.system.copying import copy_file, stamp
from cursorkit.system.files import list_directory
from cursorkit.system.native import real_path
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


def kept_archives(layout: Layout) -> list[Path]:
    entries = list_directory(kept_directory(layout), Warnings())
    return [root for root in entries if os.path.exists(root / archive.MARKER)]


def keep_chats(layout: Layout, spare: Profile, chats: Iterable[Conversation]) -> Path:
    """Adds some chats of a backup, with their subagents, to its archive. Returns that."""
    root = kept_directory(layout) / spare.layout.root.parent.name
    whole = spare.catalog.with_families(chat.id for chat in chats)
    with write_archive(root, describe_archive(spare, root)) as writer:
        Archiver(spare, writer).add_chats(list(whole.values()))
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


def keep_endangered_chats(profile: Profile) -> list[str]:
    """Keeps what every backup has and the live data lacks. Returns what to tell the user of it."""
    backups = [file for file in perishable_backups(profile.layout) if _has_content(file)]
    if not backups:
        return []
    try:
        return _keep_all(
            Profile(profile.layout, full_copy=False, progress=profile.progress), backups
        )
    except DataChangedError:
        return _keep_all(Profile(profile.layout, progress=profile.progress), backups)


@contextmanager
def keeping_before_advice(profile: Profile) -> Iterator[None]:
    """Lets an error that says to quit Cursor pass only once quitting can lose nothing."""
    try:
        yield
    except CursorRunningError as error:
        for news in keep_endangered_chats(profile):
            error.add_note(news)
        raise


def _has_content(file: Path) -> bool:
    found = stamp(file)
    return found is not None and found.size > 0


def _keep_all(profile: Profile, backups: list[Path]) -> list[str]:
    news = []
    with profile:
        with telling_not_to_quit(backups[0]):
            live = readable_or_none(profile)
        for backup in backups:
            with telling_not_to_quit(backup), profile.looking_at(backup) as spare:
                news += _keep_one(profile.layout, spare, live)
    return news


def readable_or_none(profile: Profile) -> Profile | None:
    """Returns None for data of which no chat can be read. A busy database is an error."""
    try:
        return profile if profile.catalog else None
    except BusyError:
        raise
    except (UnreadableError, DataNotFoundError):
        return None


def _keep_one(layout: Layout, spare: Profile, live: Profile | None) -> list[str]:
    backup, news = spare.layout.root, []
    chats = spare.catalog.conversations.values() if readable_or_none(spare) else None
    wanted, lost = [], 0
    for chat in chats or ():
        present = live.catalog.conversations.get(chat.id) if live else None
        if present and present.state is State.DELETED:
            continue
        surplus = surplus_of(spare, chat, live)
        lost += surplus is Surplus.LOST_MESSAGES
        is_lost_draft = present is None and spare.parts.of(chat).has_other_content
        if surplus is not Surplus.NOTHING or is_lost_draft or has_lost_entry(chat, live):
            wanted.append(chat)
    root = keep_chats(layout, spare, wanted) if wanted else None
    if lost:
        news.append(
            f"Only {backup} had all of {count(lost, 'chat')}, and quitting Cursor overwrites it, "
            f"so a copy is kept in {root}. To bring them back: {layout.command('import', backup)}"
        )
    if chats is None or spare.warnings.unreadable:
        news.append(
            f"{backup} is damaged, and quitting Cursor overwrites it. In case it holds lost chats, "
            f"a copy is kept as {_keep_whole_file(layout, backup)}."
        )
    return news


def _keep_whole_file(layout: Layout, backup: Path) -> Path:
    name = f"{backup.parent.name}-{backup.stat().st_mtime_ns}.vscdb"
    copy = kept_directory(layout) / name
    if not copy.exists():
        disk.make_private_directories(copy.parent)
        with disk.atomic_write(copy, private=True) as written:
            copy_file(backup, written.temporary)
    return copy
