"""Checks what must hold before anything is written."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from cursorkit.change.apply.archiving import require_archived
from cursorkit.change.apply.crash_files import require_unused
from cursorkit.change.apply.live_database import open_unlocked, recover
from cursorkit.change.apply.replacing import pending_replacements
from cursorkit.change.apply.resuming import remaining_change, remaining_step
from cursorkit.change.apply.swapping import is_worth_swapping
from cursorkit.change.journal import Journal
from cursorkit.change.plan.builder import require_writable
from cursorkit.change.plan.conservation import check_conservation
from cursorkit.change.plan.model import ExpectedListings, Plan, RequiredParts
from cursorkit.change.plan.pending import PlannedFilesystem
from cursorkit.change.plan.spool import PAYLOAD, damaged_journal, read_with_values
from cursorkit.change.plan.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    EditSearchIndex,
    Move,
    RemoveFile,
    ReplaceDatabase,
    Shrink,
    Step,
    UntrackChats,
    WriteFile,
)
from cursorkit.change.state_directory import journals_directory
from cursorkit.errors import CursorkitError, CursorRunningError, StalePlanError, UnreadableError
from cursorkit.format import indexes, stores
from cursorkit.format.stores import cli
from cursorkit.reporting import no_progress
from cursorkit.sources import running
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.reader import DatabaseReader, ReadMode
from cursorkit.system import disk, host
from cursorkit.system.background_runs import keeping_runs_out
from cursorkit.system.copying import (
    content_stamps,
    pending_files,
    require_space,
    size_with_pending,
    stamp,
)
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import native_path, sidecar
from cursorkit.system.hashing import hash_file
from cursorkit.system.locks import try_lock
from cursorkit.system.processes import holders

_SECONDS_BETWEEN_LOOKS = 0.2


def require_cursor_closed(layout: Layout) -> None:
    """Raises `CursorRunningError`, with advice, if any program is using the data."""
    if evidence := running.find_running_cursor(layout):
        raise CursorRunningError(
            f"Cursor is running ({evidence}), so nothing was changed.\n"
            "Add --on-quit, and the change is made as soon as you quit Cursor.\n"
            "Or quit Cursor from its menu, and run this in another terminal:"
        )


class CursorWatch:
    """Watches for a Cursor that starts during a write: now and then, and when its lock changes."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._lock = layout.data_directory / running.LOCK_NAME
        self._seen, self._next_look = stamp(self._lock), 0.0

    def look(self, *, now: bool = False) -> None:
        """Raises `CursorRunningError` if Cursor has started.

        Without `now`, it may skip the check.
        """
        seen = stamp(self._lock)
        if now or seen != self._seen or time.monotonic() >= self._next_look:
            self._stop_for(running.find_running_cursor(self._layout, any_program=False))
            self._seen, self._next_look = seen, time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def require_closed(self, database: Path) -> None:
        """Raises if a program of any name has a database open. This is slower than `look`."""
        self._stop_for(running.find_running_cursor(self._layout))
        for pid in holders([database]).values():
            self._stop_for(f"process {pid} has {database} open")

    @staticmethod
    def _stop_for(evidence: str | None) -> None:
        """Raises `CursorRunningError` if there is any evidence that Cursor has started."""
        if evidence:
            raise CursorRunningError(
                f"Cursor has started ({evidence}), so the change stopped at a safe point. "
                "Quit Cursor, and run this again to finish:"
            )


@contextmanager
def write_lock(layout: Layout) -> Iterator[None]:
    """Holds the lock that keeps out a second cursorkit, and refuses if Cursor is running."""
    require_writable(layout)
    journals = journals_directory(layout)
    if host.is_redirected(journals) or host.is_redirected(layout.data_directory):
        raise CursorkitError(
            "This is the Microsoft Store's Python. Windows puts the files that it makes under "
            "AppData in a private cache, where Cursor would not find them. Nothing was changed. "
            "Install cursorkit with a Python from python.org, and run the command again."
        )
    locks = [journals / "lock"]
    if os.name != "nt" and layout.user_directory and layout.user_directory.is_dir():
        locks.append(layout.user_directory)
    with keeping_runs_out(), ExitStack() as stack:
        require_cursor_closed(layout)  # a scheduled run may have had a database open until now
        make_private_directories(journals)
        for path in locks:
            descriptor = try_lock(path)
            if descriptor is None:
                raise CursorkitError(
                    f"Another cursorkit is changing {layout.data_directory}. Wait for it to "
                    "finish, and run this command again."
                )
            stack.callback(os.close, descriptor)
        yield


def check_plan(plan: Plan, spool: Path) -> None:
    """Raises `StalePlanError` unless the data is still as the plan's steps expect."""
    relied_on = plan.stamps | plan.source_stamps
    stale = [path for path, stamps in relied_on.items() if content_stamps(path) != stamps]
    _check_steps(plan.profile.layout, plan.journalled_steps, spool, is_resumed=False)
    if stale:
        raise StalePlanError(f"{stale[0]} changed after the preview.")
    if plan.intent.archive:
        require_archived(native_path(plan.intent.archive), plan.steps, spool, plan.profile.progress)
    for path in filter(Path.exists, plan.stamps.keys() - {step.path for step in plan.row_steps}):
        with suppress(UnreadableError):
            require_unused(path)


def check_resumption(layout: Layout, journal: Journal) -> ExpectedListings:
    """Checks that a journal's remaining steps still lose nothing, after whatever Cursor did."""
    files, steps = PlannedFilesystem(), []
    for number in range(journal.steps_done, len(journal.steps)):
        step = remaining_step(journal.steps[number], journal.displaced(number), files)
        is_done = isinstance(step, Move) and not files.exists(step.path)
        if step and not is_done:
            steps.append(step)
            if not isinstance(step, EditRows):
                files.record(step)
    _check_steps(layout, steps, journal.directory, is_resumed=True)
    if journal.intent.archive:
        require_archived(native_path(journal.intent.archive), steps, journal.directory, no_progress)
    with closing(DatabaseReader(ReadMode.CLOSED)) as reader:
        for path, rebuilt in pending_replacements(steps, journal.directory).items():
            reader.substitute(path, rebuilt)
        # New chats in a workspace that has been merged must not be set aside with it.
        for origin, digest in journal.origins().items():
            if origin.exists() and digest not in (None, indexes.lists_digest(reader.open(origin))):
                raise StalePlanError(f"{origin} changed after the preview.")
        return check_conservation(
            layout,
            reader,
            journal.intent,
            steps,
            journal.directory,
            RequiredParts(),
            is_resumed=True,
        )


def _check_steps(layout: Layout, steps: list[Step], spool: Path, *, is_resumed: bool) -> None:
    """Checks each step against the data as the steps before it will leave it."""
    require_stores_closed(layout, steps)
    pending = PlannedFilesystem()
    rebuilt = pending_replacements(steps, spool)
    for step in steps:
        if isinstance(step, EditRows) and step.path in rebuilt:
            require_space(
                step.path.parent,
                rebuilt[step.path].stat().st_size + step.space_needed,
                f"rebuilding {step.path}",
                "Free some space.",
            )
        elif isinstance(step, EditRows):
            _check_rows(layout, step, pending, spool, is_resumed)
        else:
            _check_file(step, pending, spool, is_resumed)
            pending.record(step)


def require_stores_closed(layout: Layout, steps: Iterable[Step], *, quickly: bool = False) -> None:
    """Raises if the command-line agent has a chat open that the steps move or remove.

    The agent has no lock file, so an idle one shows only by its open files. `quickly` skips those.
    """
    chats = {}
    for step in steps:
        if not isinstance(step, Move | RemoveFile):
            continue
        if chat_id := stores.CLI.owner_of(layout, step.path):
            store = step.path if step.path.name == cli.STORE_FILE else step.path / cli.STORE_FILE
            if store.is_file():
                chats[store] = chat_id
    busy = [] if quickly else list(holders(chats))
    for store in chats:
        try:
            with suppress(UnreadableError):
                require_unused(store)
        except CursorRunningError:
            busy.append(store)
    if busy:
        raise CursorRunningError(
            f"The command-line chat {chats[busy[0]]} is open ({busy[0]}), so it can't be changed. "
            "Quit that agent, and run this again:"
        )


def _require_access(*paths: Path | None) -> None:
    """Raises `CursorkitError` unless each of the paths may be written."""
    for path in paths:
        if path and not os.access(path, os.W_OK):
            raise CursorkitError(
                f"{path}: permission to write is denied. Run as a user who has it, or fix the "
                "permissions."
            )


def _check_rows(
    layout: Layout, step: EditRows, pending: PlannedFilesystem, spool: Path, is_resumed: bool
) -> None:
    """Checks that a database can be written, has room, and holds the rows that a step expects."""
    changes = read_with_values(spool, step)
    path = pending.locate(step.path)
    if path is None:
        if not pending.exists(step.path) or any(change.before for change in changes):
            raise StalePlanError(f"{step.path} is gone.")
        return
    _require_access(path, path.parent)
    require_space(path.parent, step.space_needed, f"changing {path}", "Free some space.")
    require_unused(path)
    if sidecar(path, "-journal") in pending_files(path):  # no row can be read until it is undone
        recover(path, CursorWatch(layout).look)
    with open_unlocked(path) as database:
        # Whatever makes a new file checks each row itself, before the old one has changed at all.
        makes_new_file = step.shrink is Shrink.REBUILD or is_worth_swapping(step, path)
        if is_resumed or not makes_new_file:
            for change in changes:
                remaining_change(change, database, is_resumed=is_resumed)


def _check_file(step: Step, pending: PlannedFilesystem, spool: Path, is_resumed: bool) -> None:
    """Checks that the file of a step is as the plan found it, and that its target is free."""
    found = pending.locate(step.path)
    _require_access(pending.locate(step.path.parent))
    if isinstance(step, WriteFile):
        if (found.read_bytes() if found else None) != step.before:
            raise StalePlanError(f"{step.path} changed after the preview.")
    elif isinstance(step, Move):
        if not pending.exists(step.path):
            raise StalePlanError(f"{step.path} went away after the preview.")
        if step.target:
            _require_access(pending.locate(step.target.parent))
            is_taken = pending.exists(step.target) and (step.is_project or not is_resumed)
            if is_taken and not disk.is_same_entry(step.path, step.target):
                raise StalePlanError(f"{step.target} appeared after the preview.")
    elif isinstance(step, RemoveFile) and found and hash_file(found) != step.sha256:
        raise StalePlanError(f"{step.path} changed after the preview.")
    elif isinstance(step, EditSearchIndex | UntrackChats) and found:
        _require_access(found)
        require_space(
            found.parent, size_with_pending(found), f"changing {found}", "Free some space."
        )
        require_unused(found)
    elif isinstance(step, AddFile | CreateDatabase) and found and not is_resumed:
        raise StalePlanError(f"{step.path} appeared after the preview.")
    if isinstance(step, AddFile | ReplaceDatabase):
        staged = spool / PAYLOAD / step.payload
        if not staged.is_file() or hash_file(staged) != step.sha256:
            raise damaged_journal(staged, "it does not match its checksum")
