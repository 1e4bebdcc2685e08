"""Says whether the scheduled runs are working, for `protect --status` and `doctor`."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cursorkit.errors import CursorkitError
from cursorkit.protection.schedulers import SCHEDULERS, Scheduler
from cursorkit.protection.settings import ProtectionFiles, ProtectionSettings, RunRecord
from cursorkit.protection.signatures import why_archive_is_absent
from cursorkit.system.files import native_path
from cursorkit.text.dates import LOCAL_CLOCK

_SLACK = timedelta(minutes=2)
_USUAL_CAUSES = "None is made while the machine sleeps, or another cursorkit command is at work."


class RunProblem(NamedTuple):
    """Describes why the chats are not being backed up."""

    message: str
    is_fixed_by_setting_up: bool = True
    """If not, the message says what to do."""


def scheduler_of(files: ProtectionFiles, settings: ProtectionSettings) -> Scheduler:
    """Returns the scheduler with which a protection was set up."""
    if settings.scheduler not in SCHEDULERS:
        raise CursorkitError(
            f"{files.settings} names the unknown scheduler '{settings.scheduler}'. Run "
            "`cursorkit protect DIR` again, with your archive for DIR."
        )
    return SCHEDULERS[settings.scheduler](files)


def find_problem(
    files: ProtectionFiles, settings: ProtectionSettings, record: RunRecord
) -> RunProblem | None:
    """Returns the first reason to doubt that runs are being made. No run may be in progress."""
    if absence := why_archive_is_absent(native_path(settings.archive)):
        return RunProblem(absence, is_fixed_by_setting_up=False)
    if not os.path.exists(settings.program):
        return RunProblem(f"The job can't start, since {settings.program} is gone.")
    scheduler = scheduler_of(files, settings)
    with suppress(CursorkitError):  # if the scheduler won't say, the time of the last run does
        if not scheduler.is_installed():
            return RunProblem(f"The job, {scheduler.title}, has been removed.")
    if files.run_mark.exists():
        return RunProblem(
            "The last run did not finish: it was stopped, or the disk with "
            f"{files.directory} is full."
        )
    if record.problem:
        return RunProblem(record.problem, is_fixed_by_setting_up=False)
    if record.last_success is None:
        return RunProblem("No good run is on record.")
    if not _is_overdue(record.last_success, settings):
        return None
    cause = record.put_off or _last_error(files, record.last_success) or scheduler.why_idle()
    overdue = (
        f"A run is overdue: the last good one was at {LOCAL_CLOCK.with_zone(record.last_success)}."
    )
    return RunProblem(f"{overdue} {cause or _USUAL_CAUSES}")


def _is_overdue(last_success: datetime, settings: ProtectionSettings) -> bool:
    """Returns True if two runs have been missed, and a start has been since the machine came on."""
    import psutil

    now = datetime.now(UTC)
    if now - last_success <= 2 * timedelta(minutes=settings.every_minutes) + _SLACK:
        return False
    uptime = now - datetime.fromtimestamp(psutil.boot_time(), UTC)
    return uptime > timedelta(minutes=settings.minutes_between_starts) + _SLACK


def _last_error(files: ProtectionFiles, since: datetime) -> str | None:
    """Quotes the last line that the job has printed, if that was after the given time."""
    with suppress(OSError):
        lines = files.error_log.read_text(errors="replace").strip().splitlines()
        if lines and files.error_log.stat().st_mtime > since.timestamp():
            return f"The job said: {lines[-1]}"
    return None
