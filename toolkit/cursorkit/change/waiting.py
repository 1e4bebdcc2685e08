"""Records a change that has been confirmed, and that waits for Cursor to quit."""

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec

from cursorkit.change.journal import list_journals
from cursorkit.change.memory import Memory, move_name
from cursorkit.change.plan.model import Arrival, Intent, Plan, PlannedChat
from cursorkit.change.state_directory import journals_directory
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError, CursorRunningError, JournalError, StalePlanError
from cursorkit.sources.layout import Layout
from cursorkit.sources.running import CursorLock, read_lock
from cursorkit.sources.versioned import parse_versioned
from cursorkit.system import disk, host
from cursorkit.system.locks import try_lock
from cursorkit.system.processes import started_at
from cursorkit.text.wording import command_line, first_few

FORMAT = "cursorkit-waiting"
VERSION = 1
MAX_WAIT_HOURS = 24
_NAME = "waiting.json"

Planner = Callable[[Profile], Plan]
"""A library call that plans a change, with its other arguments bound. It can be pickled."""


class Stage(StrEnum):
    """Says how far a waiting change has got."""

    STARTING = "starting"
    WAITING = "waiting"
    APPLIED = "applied"
    FAILED = "failed"


@dataclass
class WaitingChange:
    """Describes one confirmed change, and the process that waits to make it."""

    id: str
    intent: Intent
    words: list[str]
    """The command line, after the program's name."""
    directory: str | None
    confirmed_at: datetime
    gives_up_at: datetime
    lock: CursorLock
    """Cursor's, which goes before its process does."""
    stage: Stage = Stage.STARTING
    pid: int = 0
    pid_started: float = 0
    reopen: list[str] | None = None
    """What to start Cursor with afterwards."""
    result: str = ""
    is_reported: bool = False
    removals: list[str] = field(default_factory=list)
    """What it may remove for good, as `Plan.removals` names it."""
    is_automatic: bool = False
    """True if a run of `protect` left it. It then gives way to any change of the user's."""
    format: str = FORMAT
    version: int = VERSION

    @property
    def summary(self) -> str:
        """Returns one line that says what the waiting change will do."""
        return self.intent.summary[0] if self.intent.summary else self.intent.command

    @property
    def is_waiting(self) -> bool:
        """Returns True if the process that waits to make the change is still alive."""
        started = started_at(self.pid) if self.stage in (Stage.STARTING, Stage.WAITING) else None
        # Linux works a start time out from the clock, which may have been corrected since.
        return started is not None and abs(started - self.pid_started) < 60

    @property
    def why_not_made(self) -> str:
        """Explains to the user why the change was not made."""
        again = command_line(self.intent.command, *self.intent.arguments)
        return self.result or f"Its process was ended, as by a restart. Run it again: {again}"

    def covers(self, plan: Plan) -> bool:
        """Returns True if a new plan does nothing beyond what the user confirmed.

        A chat that was made since may go with its workspace.
        """
        confirmed, now = self.intent, plan.intent
        if (now.command, now.undoes) != (confirmed.command, confirmed.undoes):
            return False
        moves = {(move.old_id, move.new) for move in confirmed.moves}
        arrivals = {
            (move.old_id, move.new_id) for move in now.moves if (move.old_id, move.new) in moves
        }
        routes = set(map(_route, confirmed.chats))
        named = {(chat.id, chat.removes) for chat in confirmed.chats}
        workspaces = {chat.workspace_id for chat in confirmed.chats}
        folders = {move.new for move in confirmed.moves}
        folders.update(path for chat in confirmed.chats for path in chat.working_directories)

        def is_confirmed(chat: PlannedChat) -> bool:
            """Returns True if what the new plan does with a chat is within the confirmed change."""
            is_named = (chat.id, chat.removes) in named
            if not is_named and (chat.removes or chat.arrival is Arrival.RESTORED):
                return False
            if _route(chat) in routes:
                return True
            if not folders.issuperset(chat.working_directories):
                return False
            if now.brings_chats:
                return chat.workspace_id in (None, chat.old_workspace_id, *workspaces)
            return _route(chat)[:2] in arrivals

        has_same_paths = {*now.path_pairs} <= {*confirmed.path_pairs}
        removes_no_more = plan.removals.issubset(self.removals)
        return has_same_paths and removes_no_more and all(map(is_confirmed, now.chats))

    def chats_gone_from_source(self, plan: Plan | None) -> list[PlannedChat]:
        """Returns the chats that were to be brought and that `plan` lacks, or all with no plan."""
        if not self.intent.brings_chats or (plan and plan.resumes):
            return []
        originals = {copy["to"]: copy["from"] for copy in self.intent.copies}
        offered = plan.offered if plan else set()
        return [
            chat for chat in self.intent.chats if originals.get(chat.id, chat.id) not in offered
        ]


def _route(chat: PlannedChat) -> tuple[str | None, ...]:
    """Returns where a chat comes from and goes to: its workspaces and command-line folders."""
    return chat.old_workspace_id, chat.workspace_id, chat.old_cli_folder, chat.cli_folder


def plan_again(change: WaitingChange, planner: Planner, profile: Profile) -> Plan:
    """Plans a confirmed change for the data as it is now, and raises unless it is the same."""
    try:
        plan = planner(profile)
    except CursorRunningError:
        raise
    except CursorkitError as error:
        if chats := change.chats_gone_from_source(None):
            error.add_note(f"So it did not bring {first_few(chat.name for chat in chats)}.")
        raise
    if gone := change.chats_gone_from_source(plan):
        raise StalePlanError(
            f"Its source no longer has {first_few(chat.name for chat in gone)}, so nothing "
            "was changed. Run the command again for a new preview."
        )
    if not (plan.is_empty or change.covers(plan)):
        raise StalePlanError(
            "It would no longer do just what you confirmed, so nothing was changed. Run the "
            "command again for a new preview."
        )
    return plan


def waiting_file(layout: Layout) -> Path:
    """Returns the path of the file that records a data directory's waiting change."""
    return journals_directory(layout) / _NAME


def read_waiting(file: Path) -> WaitingChange | None:
    """Reads the recorded change, or returns None if there is none."""
    if not os.path.exists(file):
        return None
    try:
        content = file.read_bytes()
        return parse_versioned(file, content, WaitingChange, FORMAT, VERSION, JournalError)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise JournalError(f"{file} can't be read ({error}). Delete it, and try again.") from error


def save_waiting(file: Path, change: WaitingChange) -> None:
    """Writes a change's record, atomically."""
    with disk.atomic_write(file, private=True) as written:
        written.temporary.write_bytes(json.dumps(msgspec.to_builtins(change), indent=1).encode())


@contextmanager
def holding_waiting(file: Path) -> Iterator[WaitingChange | None]:
    """Locks the record and yields its change. Only the holder may edit, cancel or apply it."""
    disk.make_private_directories(file.parent)
    for _ in range(40):
        if (descriptor := try_lock(file.with_suffix(".lock"))) is not None:
            try:
                yield read_waiting(file)
            finally:
                os.close(descriptor)
            return
        time.sleep(0.05)
    raise CursorkitError("The change that waited for Cursor is being made now. Try again soon.")


def same_waiting_change(plan: Plan) -> WaitingChange | None:
    """Returns the waiting change if it is this plan's, and raises if another is waiting."""
    layout = plan.profile.layout
    other = read_waiting(waiting_file(layout))
    if other is None or other.is_automatic or not other.is_waiting:
        return None
    if other.intent.arguments == plan.intent.arguments and other.covers(plan):
        return other
    raise CursorkitError(
        f"A change is waiting for Cursor to quit already: {other.summary} Let it finish, or "
        f"cancel it with: {layout.command('undo')}"
    )


def record_waiting(plan: Plan, words: list[str], *, is_automatic: bool = False) -> WaitingChange:
    """Records a plan as waiting, or returns the record if the same change waits already."""
    layout, now = plan.profile.layout, datetime.now(UTC)
    with holding_waiting(waiting_file(layout)):
        if same := same_waiting_change(plan):
            return same
        change = WaitingChange(
            uuid.uuid4().hex,
            plan.intent,
            words,
            host.working_directory(),
            now,
            now + timedelta(hours=MAX_WAIT_HOURS),
            read_lock(layout.data_directory),
            pid=os.getpid(),
            pid_started=started_at(os.getpid()) or 0,
            removals=sorted(plan.removals),
            is_automatic=is_automatic,
        )
        save_waiting(waiting_file(layout), change)
    return change


def update_waiting(file: Path, change_id: str, **members: Any) -> WaitingChange | None:
    """Changes some fields of a waiting change. Returns None if it has been cancelled."""
    with holding_waiting(file) as change:
        if change is None or change.id != change_id:
            return None
        save_waiting(file, change := replace(change, **members))
    return change


def outstanding_change(layout: Layout) -> WaitingChange | None:
    """Returns the change that is waiting, or that failed and is the user's latest request."""
    change = read_waiting(waiting_file(layout))
    if change is None or change.is_waiting:
        return change
    if change.is_automatic:
        return None  # the next run takes it up again
    journals = (journal for journal in list_journals(layout) if journal.is_readable)
    is_past = any(journal.header.started_at >= change.confirmed_at for journal in journals)
    return None if is_past or change.stage is Stage.APPLIED else change


def plan_cancellation(profile: Profile) -> Plan | None:
    """Plans to cancel the outstanding change, so that `undo` does not hit the one before it."""
    change = outstanding_change(profile.layout)
    if change is None or change.pid == os.getpid():
        return None  # an undo that waits must not cancel itself
    summary = [f"Cancel the change that is waiting for Cursor to quit: {change.summary}"]
    if not change.is_waiting:
        summary = [
            f"Drop the change that was not made: {change.summary}",
            "To take back the one before it, run undo again.",
        ]
    plan = Plan(profile, Intent("undo", [], summary), cancels=change.id)
    if change.is_automatic:
        moves = (move_name(old, new) for old, new in change.intent.path_pairs)
        plan.learned = Memory(declined_moves=dict.fromkeys(moves, True))
    return plan


def cancel_automatic_change(journals: Path) -> None:
    """Cancels any move that a run of `protect` left waiting, given the folder of journals."""
    with suppress(JournalError), holding_waiting(journals / _NAME) as change:
        if change and change.is_automatic and change.stage is not Stage.APPLIED:
            disk.remove(journals / _NAME)


def cancel_waiting(layout: Layout, change_id: str) -> None:
    """Cancels a waiting change by deleting its record, upon which its process ends."""
    with holding_waiting(waiting_file(layout)) as change:
        if change is None or change.id != change_id or change.stage is Stage.APPLIED:
            raise StalePlanError(f"That change is no longer waiting. See: {layout.command('log')}")
        disk.remove(waiting_file(layout))


def waiting_news(layout: Layout, *, is_shown: bool = False) -> str | None:
    """Returns a message that a change is waiting, or, once only, how it ended.

    With `is_shown`, the command prints a waiting change itself.
    """
    file = waiting_file(layout)
    try:
        change = read_waiting(file)
        if change is None or change.is_reported or (is_shown and change.is_waiting):
            return None
        if change.is_waiting:
            return (
                f"Waiting for Cursor to quit: {change.summary} To cancel: {layout.command('undo')}"
            )
        if change.is_automatic and change.stage is not Stage.APPLIED:
            return None  # the next run takes it up again
        with holding_waiting(file) as held:
            if held != change:
                return None
            if change.stage is Stage.APPLIED:
                disk.remove(file)
            else:
                save_waiting(file, replace(change, is_reported=True))
    except JournalError as error:
        return str(error)
    except (OSError, CursorkitError):
        return None  # a state directory that we may not use must not stop a read
    if change.stage is Stage.APPLIED:
        return f"After Cursor quit: {change.summary} {change.result}"
    return f"A change that waited for Cursor was NOT made: {change.summary} {change.why_not_made}"
