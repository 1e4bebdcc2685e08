"""Decides what to do when the scheduler starts the job, and records and reports the outcome.

Most starts find nothing to do, so the code that reads chats is imported only once it is needed.
"""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from cursorkit.errors import CursorkitError, DataNotFoundError, explain_os_error
from cursorkit.protection.settings import ProtectionFiles, ProtectionSettings, RunRecord
from cursorkit.protection.signatures import (
    archive_signature,
    data_signature,
    folders_signature,
)
from cursorkit.sources.layout import Layout
from cursorkit.sources.locate import locate
from cursorkit.system.background_runs import background_run
from cursorkit.system.files import native_path
from cursorkit.text.wording import command_line, count

if TYPE_CHECKING:
    from cursorkit.commands.protect.following import StartWaiter

_FAILING_UNTOLD = timedelta(days=1)


def run_on_schedule(files: ProtectionFiles, start_waiter: "StartWaiter") -> RunRecord | None:
    """Makes a run if one is due, and returns its record. Returns None if none was due.

    A failure is not raised, but recorded for `doctor` and `protect --status`.
    """
    with background_run() as may_run:
        settings, record = files.read_settings(), files.read_record()
        if settings is None or not (may_run and _is_due(settings, record)):
            return None
        files.mark_run()
        try:
            _run(settings, record, start_waiter)
        except Exception as error:
            record.problem = f"The last run failed. {_explain(error)}"
            record.data_signature = None
        try:
            files.save_record(record)
        except OSError:
            return record  # the mark stays, and says so
    # Outside the lock, since a desktop may be slow to answer.
    if _notify(settings, record):
        with background_run():
            if files.settings.exists():
                latest = files.read_record()
                latest.notified = record.notified
                latest.has_notified_failure = record.has_notified_failure
                files.save_record(latest)
    return record


def _is_due(settings: ProtectionSettings, record: RunRecord) -> bool:
    """Returns False for a start that falls between two runs of a long interval."""
    starts = settings.minutes_between_starts
    if settings.every_minutes == starts or record.last_success is None or record.problem:
        return True
    since = datetime.now(UTC) - record.last_success
    is_clock_set_back = since < timedelta(0)
    return is_clock_set_back or since >= timedelta(minutes=settings.every_minutes - starts / 2)


def _run(settings: ProtectionSettings, record: RunRecord, start_waiter: "StartWaiter") -> None:
    """Makes a run, or only notes the time if nothing has changed since the last one."""
    try:
        layout = locate(settings.data)
    except DataNotFoundError as error:
        record.vanished = sorted({*record.vanished, *record.chats})
        raise CursorkitError(
            f"Cursor's data is gone from {settings.data or 'its place'}. Start Cursor once and "
            "quit it, and then run `cursorkit repair`."
        ) from error
    if _is_up_to_date(layout, settings, record):
        record.last_success = datetime.now(UTC)
        return
    from cursorkit.commands.protect.backing_up import make_run

    record.data_signature = None
    make_run(layout, settings, record, start_waiter)


def _is_up_to_date(layout: Layout, settings: ProtectionSettings, record: RunRecord) -> bool:
    """Returns True if the last run left nothing to do, and no file or folder has changed since."""
    if record.problem or record.data_signature != data_signature(layout, record.folders):
        return False
    if settings.follows_moves and record.folders_signature != folders_signature(record.folders):
        return False
    return record.archive_signature == archive_signature(native_path(settings.archive))


def _explain(error: Exception) -> str:
    """Words the cause of a failed run. A bug's own text is left out: it could quote a chat."""
    if isinstance(error, CursorkitError):
        return str(error)
    if isinstance(error, OSError):
        return explain_os_error(error)
    return f"Unexpected {type(error).__name__}, which is a bug in cursorkit."


def command_for(settings: ProtectionSettings, *arguments: object) -> str:
    """Returns a cursorkit command to paste, which works on the protected data."""
    data = [] if settings.is_own_data else ["--data", settings.data]
    return command_line(*arguments, *data)


def describe_vanished(settings: ProtectionSettings, number: int) -> str:
    """Says that some chats have vanished, and how to get them back."""
    return (
        f"{count(number, 'chat has', 'chats have')} vanished from Cursor, in whole or in part. "
        f"The archive keeps what it had. Run: {command_for(settings, 'repair')}"
    )


def _notify(settings: ProtectionSettings, record: RunRecord) -> bool:
    """Tells the user once of vanished chats, and once of runs that have failed for a day.

    Returns True if the record's notes of what was told have changed.
    """
    before = record.notified, record.has_notified_failure
    now = datetime.now(UTC)
    has_failed_long = now - (record.last_success or now) > _FAILING_UNTOLD
    record.notified = sorted(set(record.notified) & set(record.vanished))
    if set(record.vanished) - set(record.notified):
        if _show(describe_vanished(settings, len(record.vanished))):
            record.notified = record.vanished
    elif record.problem is None:
        record.has_notified_failure = False
    elif has_failed_long and not record.has_notified_failure:
        status = command_for(settings, "protect", "--status")
        text = f"Cursor's chats have not been backed up for over a day. Run: {status}"
        record.has_notified_failure = _show(text)
    return before != (record.notified, record.has_notified_failure)


def _show(text: str) -> bool:
    """Shows a desktop notification, and returns whether that worked."""
    from cursorkit.protection.notifying import notify

    return notify(text)
