"""Turns protection on and off, and reports on it."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from cursorkit.archives.adding import describe_archive
from cursorkit.archives.reading import archive_problems, archive_size
from cursorkit.change.journal import unfinished_journal
from cursorkit.change.perishable import warn_of_chats_in_backup
from cursorkit.change.plan.builder import require_writable
from cursorkit.change.state_directory import journals_directory, journals_directory_of
from cursorkit.change.waiting import cancel_automatic_change
from cursorkit.chats.profile import Profile, ReadMode
from cursorkit.commands.protect.backing_up import note_vanished_chats, update_archive
from cursorkit.commands.protect.scheduled_run import command_for, describe_vanished
from cursorkit.commands.protect.vanishing import gone_since, present_chats, vanished_among
from cursorkit.errors import CursorkitError, DataNotFoundError, UsageError, explain_os_error
from cursorkit.protection.health import find_problem, scheduler_of
from cursorkit.protection.schedulers import (
    SCHEDULERS,
    ScheduledJob,
    choose_scheduler,
    job_program,
)
from cursorkit.protection.settings import (
    DEFAULT_MINUTES,
    ProtectionFiles,
    ProtectionSettings,
    RunRecord,
    environment_to_keep,
    parse_interval,
)
from cursorkit.protection.signatures import (
    bytes_of_chats,
    data_signature,
    folders_signature,
    why_archive_is_absent,
)
from cursorkit.sources import archive
from cursorkit.sources.layout import Layout
from cursorkit.sources.locate import default_data_directories, locate
from cursorkit.system import host
from cursorkit.system.background_runs import allow_runs, keeping_runs_out
from cursorkit.system.copying import require_space
from cursorkit.system.files import absolute_path, native_path

_EMPTY_ARCHIVE_BYTES = 300_000


@dataclass(frozen=True)
class Protection:
    """Says whether and how the chats are protected, or how they would be."""

    enabled: bool
    archive: Path | None = None
    scheduler: str | None = None
    """One of `launchd`, `task-scheduler`, `systemd` and `cron`."""
    last_success: datetime | None = None
    problem: str | None = None
    """Why runs have failed or are overdue, or that chats have vanished."""
    fix: str | None = None
    """A command to paste, unless `problem` says what to do."""
    every_minutes: int | None = None
    follow_moves: bool = False
    conversations: int = 0
    """How many chats the archive held after the last run."""
    bytes: int = 0
    vanished: int = 0


@dataclass(frozen=True)
class ProtectionPlan:
    """Says what `start_protection` would set up, and how much room that takes."""

    archive: Path
    is_new: bool
    """True if there is no archive in that place yet."""
    scheduler: str
    every_minutes: int
    follow_moves: bool
    needed_bytes: int
    """About how much the archive grows by at most, with its first run."""
    free_bytes: int


def default_archive(layout: Layout) -> Path:
    """Returns the archive's place if the user names none: among the user's application data."""
    import platformdirs

    name = "archive" if layout.is_own else f"archive-{journals_directory(layout).name[:8]}"
    return absolute_path(platformdirs.user_data_path("cursorkit", appauthor=False) / name)


def plan_protection(
    profile: Profile,
    directory: str | os.PathLike[str] | None = None,
    *,
    every: str | None = None,
    follow_moves: bool | None = None,
) -> ProtectionPlan:
    """Plans archiving the chats into `directory` on a schedule. Nothing is written.

    `every` is an interval such as `15m` or `2h`. What is not given stays as it was set up before.
    """
    layout = profile.layout
    require_writable(layout)
    if layout.is_evidence:
        raise CursorkitError(
            f"{layout.given} is a copy of another machine's data, which does not change. Back it "
            "up once with `cursorkit archive`."
        )
    files = ProtectionFiles(journals_directory(layout))
    earlier = files.read_settings() if directory is None else _settings_if_readable(files)
    if directory == "":
        raise UsageError("DIR is empty. Give a path, or leave DIR out.")
    root = absolute_path(directory or (earlier.archive if earlier else default_archive(layout)))
    if root.suffix.lower() == ".zip" and not root.is_dir():
        raise UsageError(f"protect keeps a directory, and {root.name} is named as a zip file.")
    minutes = earlier.every_minutes if earlier else DEFAULT_MINUTES
    if every is not None:
        minutes = parse_interval(every)
    if follow_moves is None:
        follow_moves = earlier is not None and earlier.follows_moves
    if host.is_redirected(root) or host.is_redirected(files.directory):
        raise CursorkitError(
            "This is the Microsoft Store's Python, whose files under AppData are deleted with it. "
            "Install cursorkit with a Python from python.org, and run the command again."
        )
    scheduler = choose_scheduler(files)
    is_new = not os.path.lexists(root / archive.MARKER)
    if earlier and native_path(earlier.archive) == root:
        _require_usable(profile, root, files.read_record(), is_named=directory is not None)
    describe_archive(profile, root)  # it raises for a place that can't take the chats
    needed = bytes_of_chats(layout)
    if is_new:
        needed += _EMPTY_ARCHIVE_BYTES
    else:
        needed = max(0, needed - archive_size(root))
    free = shutil.disk_usage(_nearest_existing(root)).free
    if reason := scheduler.why_idle():
        profile.warnings.add(reason)
    return ProtectionPlan(root, is_new, scheduler.name, minutes, follow_moves, needed, free)


def _require_usable(profile: Profile, root: Path, record: RunRecord, *, is_named: bool) -> None:
    """Raises if setting protection up again would hide what is wrong with its present archive."""
    if absence := why_archive_is_absent(root):
        has_lost_chats = record.vanished or gone_since(record.chats, present_chats(profile))
        if has_lost_chats or not is_named:
            raise CursorkitError(absence)
    elif record.is_archive_damaged and archive_problems(root, profile.progress):
        raise CursorkitError(f"The archive {root} is damaged. Keep it, and name a new directory.")


def _nearest_existing(path: Path) -> Path:
    """Returns a path, or else the nearest folder above it that exists."""
    for place in (path, *path.parents):
        if os.path.exists(place):
            return place
    raise CursorkitError(f"The disk of {path} is not there. Connect it, or name another place.")


def _settings_if_readable(files: ProtectionFiles) -> ProtectionSettings | None:
    """Returns the settings, or None if they are absent or damaged."""
    with suppress(CursorkitError):
        return files.read_settings()
    return None


def start_protection(profile: Profile, plan: ProtectionPlan) -> Protection:
    """Makes or updates the archive, and installs the job in the place of any earlier one."""
    layout = profile.layout
    files = ProtectionFiles(journals_directory(layout))
    is_found_anew = layout.is_own and not os.path.exists(layout.root)
    settings = ProtectionSettings(
        archive=str(plan.archive),
        every_minutes=plan.every_minutes,
        follows_moves=plan.follow_moves,
        scheduler=plan.scheduler,
        program=job_program(),
        data=None if is_found_anew else str(layout.root),
        is_own_data=layout.is_own,
        environment=environment_to_keep(),
    )
    advice = "Free some space, or name a directory on another disk."
    require_space(_nearest_existing(plan.archive), plan.needed_bytes, "the archive", advice)
    allow_runs()
    with keeping_runs_out(profile.progress):
        record = _make_first_run(profile, plan.archive, files.read_record())
        files.save_record(record)
        _install(files, settings)
        if not plan.follow_moves:
            cancel_automatic_change(files.directory)
        return _describe(files, settings, record)


def _make_first_run(profile: Profile, root: Path, record: RunRecord) -> RunRecord:
    """Archives the data as it is now, and not as it was when the user was asked."""
    is_new = not os.path.lexists(root / archive.MARKER)
    profile.forget()
    if is_new:
        profile.expect_full_scan()
    signature = data_signature(profile.layout, record.folders)
    warn_of_chats_in_backup(profile)
    try:
        additions = update_archive(profile, root, record)
    except OSError as error:
        raise CursorkitError(f"Can't archive to {root}. {explain_os_error(error)}") from error
    if not unfinished_journal(profile.layout):
        note_vanished_chats(profile, record, additions.behind)
    catalog = profile.catalog
    has_stranded = any(map(catalog.is_stranded, catalog.workspaces.values()))
    profile.reader.check_unchanged()
    return replace(
        record,
        data_signature=None if record.problem else signature,
        folders_signature=None if has_stranded else folders_signature(record.folders),
        is_archive_damaged=False,
        notified=record.vanished,  # the user is reading our output
    )


def _install(files: ProtectionFiles, settings: ProtectionSettings) -> None:
    """Saves the settings and installs the job. If that fails, protection is left off."""
    earlier = _settings_if_readable(files)
    scheduler = scheduler_of(files, settings)
    if earlier and earlier.scheduler != settings.scheduler and earlier.scheduler in SCHEDULERS:
        scheduler_of(files, earlier).remove()
    files.save_settings(settings)
    try:
        scheduler.install(ScheduledJob(settings.program, files, settings.minutes_between_starts))
    except BaseException as error:
        with suppress(CursorkitError, OSError):
            scheduler.remove()
        files.remove()
        error.add_note(f"The chats are in {settings.archive} as of now, but protection is off.")
        raise


def _files_for(data: str | os.PathLike[str] | None) -> ProtectionFiles:
    """Returns the protection files of some data, even if that data is gone."""
    try:
        return ProtectionFiles(journals_directory(locate(data)))
    except DataNotFoundError:
        if data is None:
            places = default_data_directories(os.environ, Path.home())
        else:
            given = absolute_path(data)
            places = [given, given.parent, *default_data_directories({}, given)]
        for place in places:
            files = ProtectionFiles(journals_directory_of(place))
            if files.settings.exists():
                return files
        raise


def protection_status(data: str | os.PathLike[str] | None = None) -> Protection:
    """Says whether this user's Cursor data, or that at `data`, is protected, and how that goes."""
    files = _files_for(data)
    with keeping_runs_out():
        settings = files.read_settings()
        if settings is None:
            return Protection(enabled=False)
        record = files.read_record()
        if record.vanished:  # a repair since the last run may have brought them back
            with (
                suppress(CursorkitError),
                Profile(locate(settings.data), ReadMode.COPY_PAGES) as profile,
            ):
                record.vanished = vanished_among(profile, record.vanished)
        return _describe(files, settings, record)


def _describe(
    files: ProtectionFiles, settings: ProtectionSettings, record: RunRecord
) -> Protection:
    """Returns the state of a protection that is on."""
    sentences = [describe_vanished(settings, len(record.vanished))] if record.vanished else []
    if record.vanished and settings.follows_moves:
        sentences.insert(0, "No moved folder is followed for now.")
    fix = None
    if problem := find_problem(files, settings, record):
        sentences.insert(0, problem.message)
        if problem.is_fixed_by_setting_up:
            fix = command_for(settings, "protect", settings.archive)
    return Protection(
        enabled=True,
        archive=native_path(settings.archive),
        scheduler=settings.scheduler,
        last_success=record.last_success,
        problem=" ".join(sentences) or None,
        fix=fix,
        every_minutes=settings.every_minutes,
        follow_moves=settings.follows_moves,
        conversations=record.archived_chats,
        bytes=record.archive_bytes,
        vanished=len(record.vanished),
    )


def stop_protection(data: str | os.PathLike[str] | None = None) -> Protection:
    """Removes the job, and any move that it left waiting. The archive stays, and stays known."""
    files = _files_for(data)
    with keeping_runs_out():
        if not files.settings.exists():
            return Protection(enabled=False)
        settings, record = _settings_if_readable(files), files.read_record()
        if settings and settings.scheduler in SCHEDULERS:
            scheduler_of(files, settings).remove()
        else:
            choose_scheduler(files).remove()
        files.remove()
        cancel_automatic_change(files.directory)
    return Protection(
        enabled=False,
        archive=native_path(settings.archive) if settings else None,
        last_success=record.last_success,
        conversations=record.archived_chats,
        bytes=record.archive_bytes,
    )
