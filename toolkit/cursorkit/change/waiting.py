"""Records the changes that have been confirmed, and that wait for Cursor to quit."""

import itertools
import json
import os
import re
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
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sources.running import CursorLock, read_lock
from cursorkit.sources.versioned import parse_versioned
from cursorkit.system import disk, host
from cursorkit.system.files import list_directory
from cursorkit.system.locks import try_lock
from cursorkit.system.processes import started_at
from cursorkit.text.wording import command_line, first_few

FORMAT = "cursorkit-waiting"
VERSION = 1
MAX_WAIT_HOURS = 24
_NAME = "waiting.json"
_NAMES = re.compile(r"waiting(-\d+)?\.json")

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
    """Returns the path of the file that records a data directory's first waiting change."""
    return journals_directory(layout) / _NAME


def _record_files(journals: Path) -> list[Path]:
    """Returns the files in a folder of journals that each record a waiting change."""
    return [file for file in list_directory(journals, Warnings()) if _NAMES.fullmatch(file.name)]


def recorded_changes(journals: Path) -> list[tuple[Path, WaitingChange]]:
    """Returns each change in a folder of journals with its file, in the order of confirmation."""
    changes = [(file, change) for file in _record_files(journals) if (change := read_waiting(file))]
    return sorted(changes, key=lambda recorded: recorded[1].confirmed_at)


def waiting_changes(layout: Layout) -> list[tuple[Path, WaitingChange]]:
    """Returns the changes whose process is still waiting, each with its file, the oldest first."""
    recorded = recorded_changes(journals_directory(layout))
    return [(file, change) for file, change in recorded if change.is_waiting]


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
    with _locking(file.with_suffix(".lock")):
        yield read_waiting(file)


@contextmanager
def _locking(lock: Path) -> Iterator[None]:
    """Holds a lock file, for which it waits up to two seconds."""
    disk.make_private_directories(lock.parent)
    for _ in range(40):
        if (descriptor := try_lock(lock)) is not None:
            try:
                yield
            finally:
                os.close(descriptor)
            return
        time.sleep(0.05)
    raise CursorkitError("The change that waited for Cursor is being made now. Try again soon.")


def _is_overtaken(other: WaitingChange, plan: Plan) -> bool:
    """Returns True if a waiting move's folder has been renamed again, and a plan follows that."""
    origins = {move.old_id for move in plan.intent.moves}
    moves = [move for move in other.intent.moves if move.chats]
    if not moves or "--move-folder" in other.intent.arguments:
        return False
    return all(move.old_id in origins and not os.path.exists(move.new or "") for move in moves)


def same_waiting_change(plan: Plan) -> tuple[Path, WaitingChange] | None:
    """Returns this plan's change if it waits already. Raises if another has the same chats."""
    layout = plan.profile.layout
    chat_ids = {chat.id for chat in plan.intent.chats}
    for file, other in waiting_changes(layout):
        if other.is_automatic or _is_overtaken(other, plan):
            continue
        if other.intent.arguments == plan.intent.arguments and other.covers(plan):
            return file, other
        is_undo = plan.intent.undoes or other.intent.undoes
        if is_undo or not chat_ids.isdisjoint(chat.id for chat in other.intent.chats):
            raise CursorkitError(
                f"A change to the same chats is waiting for Cursor to quit already: "
                f"{other.summary} Let it finish, or cancel it with: {layout.command('undo')}"
            )
    return None


def record_waiting(
    plan: Plan, words: list[str], *, is_automatic: bool = False
) -> tuple[Path, WaitingChange]:
    """Records a plan as waiting, after any others, unless it waits already. Returns its record."""
    layout, now = plan.profile.layout, datetime.now(UTC)
    journals = journals_directory(layout)
    with _locking(journals / "waiting-queue.lock"):
        if same := same_waiting_change(plan):
            return same
        for file, other in recorded_changes(journals):
            if other.is_automatic or not other.is_waiting or _is_overtaken(other, plan):
                with holding_waiting(file):
                    disk.remove(file)
        later_names = (f"waiting-{number}.json" for number in itertools.count(2))
        files = (journals / name for name in itertools.chain([_NAME], later_names))
        file = next(file for file in files if not os.path.lexists(file))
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
        save_waiting(file, change)
    return file, change


def update_waiting(file: Path, change_id: str, **members: Any) -> WaitingChange | None:
    """Changes some fields of a waiting change. Returns None if it has been cancelled."""
    with holding_waiting(file) as change:
        if change is None or change.id != change_id:
            return None
        save_waiting(file, change := replace(change, **members))
    return change


def outstanding_changes(layout: Layout) -> list[tuple[Path, WaitingChange]]:
    """Returns the changes that wait, or that failed and are among the user's latest requests."""
    recorded = recorded_changes(journals_directory(layout))
    journals = [journal for journal in list_journals(layout) if recorded and journal.is_readable]

    def is_outstanding(change: WaitingChange) -> bool:
        """Returns False for a change that was made, or that a later request has overtaken."""
        if change.is_waiting:
            return True
        if change.is_automatic or change.stage is Stage.APPLIED:
            return False  # the next run of `protect` takes an automatic one up again
        return not any(journal.header.started_at >= change.confirmed_at for journal in journals)

    return [(file, change) for file, change in recorded if is_outstanding(change)]


def plan_cancellation(profile: Profile) -> Plan | None:
    """Plans to cancel the last outstanding change, so that `undo` does not hit an earlier one."""
    changes = [change for _, change in outstanding_changes(profile.layout)]
    if not changes or any(change.pid == os.getpid() for change in changes):
        return None  # an undo that waits must not cancel itself
    change = changes[-1]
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
    with suppress(JournalError):
        for file, change in recorded_changes(journals):
            if change.is_automatic and change.stage is not Stage.APPLIED:
                with holding_waiting(file):
                    disk.remove(file)


def cancel_waiting(layout: Layout, change_id: str) -> None:
    """Cancels a waiting change by deleting its record, upon which its process ends."""
    recorded = recorded_changes(journals_directory(layout))
    file = next((file for file, change in recorded if change.id == change_id), waiting_file(layout))
    with holding_waiting(file) as change:
        if change is None or change.id != change_id or change.stage is Stage.APPLIED:
            raise StalePlanError(f"That change is no longer waiting. See: {layout.command('log')}")
        disk.remove(file)


def waiting_news(layout: Layout, *, is_shown: bool = False) -> list[str]:
    """Returns a message for each change that is waiting, or, once only, on how it ended.

    With `is_shown`, the command prints the waiting changes itself.
    """
    files = _record_files(journals_directory(layout))
    news = (_news_of(file, layout, is_shown) for file in sorted(files, key=lambda file: file.stem))
    return list(filter(None, news))


def _news_of(file: Path, layout: Layout, is_shown: bool) -> str | None:
    """Returns what there is to tell of the change in one record."""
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
