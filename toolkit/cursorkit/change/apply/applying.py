"""Carries a plan out: checks it, journals it, writes it and reads it back."""

import json
import shutil
from collections.abc import Container, Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from cursorkit.change.apply import compacting, live_database
from cursorkit.change.apply.archiving import fill_archive
from cursorkit.change.apply.grouping import groups_of, is_long
from cursorkit.change.apply.guards import (
    CursorWatch,
    check_plan,
    check_resumption,
    require_cursor_closed,
    require_stores_closed,
    write_lock,
)
from cursorkit.change.apply.reading_back import first_differing_row
from cursorkit.change.apply.replacing import is_replaced, replace_database
from cursorkit.change.apply.resuming import remaining_step
from cursorkit.change.apply.swapping import is_worth_swapping, write_by_swapping
from cursorkit.change.journal import (
    Journal,
    Status,
    describe_unfinished,
    list_journals,
    naming_the_way_out,
    unfinished_journal,
)
from cursorkit.change.memory import remember
from cursorkit.change.perishable import keep_before_writing, keeping_before_advice
from cursorkit.change.plan.conservation import outcome_problems
from cursorkit.change.plan.model import ExpectedListings, Plan
from cursorkit.change.plan.pending import PlannedFilesystem
from cursorkit.change.plan.rows import RowChange
from cursorkit.change.plan.spool import PAYLOAD, read_with_values
from cursorkit.change.plan.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    EditSearchIndex,
    MakeDirectory,
    Move,
    RemoveDirectory,
    RemoveFile,
    ReplaceDatabase,
    Shrink,
    Step,
    UntrackChats,
    WriteArchive,
    WriteFile,
)
from cursorkit.change.waiting import cancel_waiting
from cursorkit.chats.profile import Profile
from cursorkit.errors import (
    ChatLossError,
    CursorkitError,
    CursorRunningError,
    StalePlanError,
    VerificationError,
)
from cursorkit.format.stores.deletion import (
    indexed_rows,
    remove_from_search_index,
    restore_to_search_index,
    tracks_any,
    untrack,
)
from cursorkit.reporting import Progress
from cursorkit.sources.layout import DATABASE_NAME, Layout
from cursorkit.sqlite.reader import DatabaseReader, ReadMode
from cursorkit.system import disk
from cursorkit.system.copying import size_with_pending
from cursorkit.system.files import SIDECARS, real_path, sidecar
from cursorkit.system.hashing import hash_file
from cursorkit.text.wording import count, first_few, size

_ROWS_PER_REPORT = 256


def verify(
    journal: Journal,
    profile: Profile,
    outcome: ExpectedListings,
    is_resumed: bool,
    read_back: Container[int] = (),
) -> None:
    """Reads the data back after a write, and raises `VerificationError` unless it is as planned.

    After an interruption Cursor may have changed our work, so then it need only not be undone.
    `read_back` are the numbers of the steps that have read their own rows back.
    """
    with closing(DatabaseReader(ReadMode.CLOSED)) as reader:
        problems = [
            *_step_problems(journal, reader, is_resumed, read_back, profile.progress),
            *outcome_problems(profile.layout, reader, outcome),
        ]
    if problems:
        raise VerificationError(f"The change did not read back as planned: {first_few(problems)}.")


def _step_problems(
    journal: Journal,
    reader: DatabaseReader,
    is_resumed: bool,
    read_back: Container[int],
    progress: Progress,
) -> Iterator[str]:
    """Names each step whose effect is not found on disk."""
    # Later steps may have moved what an earlier one made; going backwards tells where to.
    later = PlannedFilesystem()
    for number, step in reversed(journal.begun_steps()):
        if isinstance(step, Move):
            target = step.target or journal.displaced(number)
            if later.locate(target) is None and (not is_resumed or later.locate(step.path)):
                yield f"{target} is missing"
            later.record(Move(target, step.path))
        elif isinstance(step, ReplaceDatabase) and not is_replaced(step):
            yield f"{step.path} was not replaced"
        elif isinstance(step, RemoveFile) and step.path.exists():
            yield f"{step.path} is still there"
        elif isinstance(step, EditSearchIndex) and step.path.exists():
            indexed = indexed_rows(reader.open(step.path), step.chats)
            if len(indexed) != (len(step.chats) if step.payload else 0) and not is_resumed:
                yield f"{step.path} differs"
        elif isinstance(step, UntrackChats) and step.path.exists():
            if tracks_any(reader.open(step.path), set(step.chats)):
                yield f"{step.path} differs"
        elif isinstance(step, EditRows | WriteFile | AddFile):
            found = later.locate(step.path)
            if found is None:
                if not is_resumed:
                    yield f"{step.path} is missing"
            elif not isinstance(step, EditRows):
                yield from _file_problems(step, found, is_resumed)
            elif number not in read_back:
                rows = reader.open(found)
                if name := first_differing_row(rows, journal.directory, step, is_resumed, progress):
                    yield f"{name} in {found} differs"


def _file_problems(step: WriteFile | AddFile, path: Path, is_resumed: bool) -> Iterator[str]:
    """Names a file that does not hold what a step wrote."""
    if isinstance(step, WriteFile):
        content = path.read_bytes()
        if content != step.after and (content == step.before or not is_resumed):
            yield f"{path} differs"
    elif not is_resumed and hash_file(path) != step.sha256:
        yield f"{path} differs"


def plan_resumption(profile: Profile, command: str, arguments: list[str]) -> Plan | None:
    """Returns the plan that finishes an interrupted run of this same command, if any.

    Any other unfinished operation is an error: it must be finished or undone first.
    """
    journal = unfinished_journal(profile.layout)
    if journal is None:
        return None
    with naming_the_way_out(journal, profile.layout):
        header = journal.header
        if header.command != command or arguments not in ([], header.arguments):
            raise CursorkitError(describe_unfinished(journal, profile.layout))
        return Plan(profile, journal.intent, journal.steps, journal.directory, resumes=journal.id)


def apply_plan(plan: Plan) -> str | None:
    """Makes the change and verifies it. Returns the operation's id, if there is one."""
    operation = None if plan.is_empty else _apply_steps(plan)
    if plan.learned:
        remember(plan.profile.layout, plan.learned, plan.profile.warnings)
    return operation


def _apply_steps(plan: Plan) -> str | None:
    """Carries out a plan that is not empty, and returns the id of its operation, if any."""
    layout = plan.profile.layout
    if plan.cancels:
        cancel_waiting(layout, plan.cancels)
        return None
    if plan.abandons:
        with write_lock(layout):
            for journal in list_journals(layout):
                if journal.id in plan.abandons:
                    if journal.is_readable and journal.is_unfinished:
                        _remove_unfinished_databases(journal)
                    journal.abandon()
        return plan.abandons[0]
    with keeping_before_advice(plan.profile, plan):
        return _apply_under_lock(plan, plan.require_spool())


def _apply_under_lock(plan: Plan, spool: Path) -> str:
    """Takes the write lock, fills any archive, journals the plan and runs its steps."""
    layout = plan.profile.layout
    archives = [step for step in plan.steps if isinstance(step, WriteArchive)]
    if not archives:
        plan.profile.forget()
    with write_lock(layout):
        if not plan.resumes:
            keep_before_writing(plan)
        for step in archives:
            fill_archive(plan, step)
            plan.profile.forget()
        journal, outcome = _resume(plan) if plan.resumes else _begin(plan, spool)
        try:
            _run_steps(journal, plan.profile, outcome, is_resumed=plan.resumes is not None)
        except VerificationError as error:
            undo = layout.command("undo")
            error.add_note(f"Run `{undo}` to roll operation {journal.id} back.")
            raise
        except BaseException as error:
            if Journal(journal.directory).is_unfinished:
                error.add_note(describe_unfinished(journal, layout))
            raise
    if plan.intent.bytes_before is not None and layout.global_database:
        plan.intent.bytes_after = size_with_pending(layout.global_database)
    return journal.id


def _begin(plan: Plan, spool: Path) -> tuple[Journal, ExpectedListings]:
    """Checks that the data is still as the plan found it, and creates the plan's journal."""
    layout = plan.profile.layout
    other = unfinished_journal(layout)
    if other and plan.intent.undoes not in (other.id, other.header.undoes or ""):
        raise CursorkitError(describe_unfinished(other, layout))
    try:
        check_plan(plan, spool)
    except StalePlanError as error:
        advice = "Nothing was changed. Run the command again for a new preview."
        raise StalePlanError(f"{error} {advice}") from None
    return Journal.create(plan), plan.outcome


def _resume(plan: Plan) -> tuple[Journal, ExpectedListings]:
    """Checks that an unfinished operation can still be finished, and returns its journal."""
    layout = plan.profile.layout
    journal = unfinished_journal(layout)
    if journal is None or journal.id != plan.resumes:
        raise StalePlanError(f"Operation {plan.resumes} is no longer unfinished.")
    try:
        with naming_the_way_out(journal, layout):
            _finish_swaps(journal, layout)
            outcome = check_resumption(layout, journal)
    except (StalePlanError, ChatLossError) as error:
        undo = layout.command("undo")
        advice = f"Roll the operation back with `{undo}`, and then start it afresh."
        raise StalePlanError(f"{error} {advice}") from None
    plan.intent.chats[:] = journal.intent.chats
    return journal, outcome


def _finish_swaps(journal: Journal, layout: Layout) -> None:
    """Puts a rebuilt database in place if the operation stopped just after renaming the old one."""
    for step in journal.steps:
        if isinstance(step, ReplaceDatabase) and step.kept.exists() and not step.path.exists():
            rebuilt = journal.directory / PAYLOAD / step.payload
            replace_database(step, rebuilt, partial(require_cursor_closed, layout))


def _run_steps(
    journal: Journal, profile: Profile, outcome: ExpectedListings, *, is_resumed: bool
) -> None:
    """Runs a journal's remaining steps, verifies them, and marks the operation as applied."""
    layout, watch = profile.layout, CursorWatch(profile.layout)
    others = [other for other in list_journals(layout) if other.id != journal.id]
    interrupted = [other for other in others if other.is_unfinished]
    for other in interrupted:
        _remove_temporaries(other, watch)
    if is_resumed:
        _remove_temporaries(journal, watch)
    runner = _StepRunner(journal, profile, watch, is_resumed)
    try:
        for numbers in groups_of(journal.steps, journal.steps_done, one_by_one=is_resumed):
            runner.run_group(numbers)
        watch.look()
        verify(journal, profile, outcome, is_resumed, runner.swapped)
    except CursorkitError as error:
        if not isinstance(error, CursorRunningError):
            watch.look(now=True)  # a Cursor that has just started explains any other failure
        raise
    for other in others:
        if other is others[-1] and other.is_readable:
            other.forget_rows()  # a kill may have come just before it did so itself
        if other.id == journal.header.undoes:
            other.set_status(Status.UNDONE)
        elif other in interrupted:
            other.set_status(Status.SUPERSEDED)
    journal.set_status(Status.APPLIED)


class _StepRunner:
    """Runs the steps of one operation, and records each group of them in its journal."""

    def __init__(
        self, journal: Journal, profile: Profile, watch: CursorWatch, is_resumed: bool
    ) -> None:
        self._journal, self._profile, self._watch = journal, profile, watch
        self._is_resumed = is_resumed
        self.swapped: set[int] = set()
        """The numbers of the steps that were made in a new file, and read back there."""

    def run_group(self, numbers: range) -> None:
        """Runs some steps, syncs what they did, and records them."""
        journal = self._journal
        if len(numbers) > 1:
            journal.begin_group(numbers.stop)
            with disk.syncing_together():
                for number in numbers:
                    self._run(number)
            journal.record_steps(len(numbers))
        elif self._run(numbers.start):
            journal.record_steps(1)
        else:
            journal.record_skipped_step()

    def _run(self, number: int) -> bool:
        """Runs one step. Returns False if a resumed operation has to pass it over."""
        journal, watch = self._journal, self._watch
        layout, progress = self._profile.layout, self._profile.progress
        watch.look()
        planned = journal.steps[number]
        step: Step | None = planned
        if self._is_resumed:
            step = remaining_step(planned, journal.displaced(number), PlannedFilesystem())
        if step is None:
            return False
        require_stores_closed(layout, [step], quickly=True)
        # A Cursor that starts opens the global database at once, and a workspace's much later.
        is_urgent = step.path == layout.global_database or not is_long(journal.steps)
        live = live_database.LiveDatabase(
            step.path,
            partial(watch.look, now=is_urgent),
            self._is_resumed,
            watch.look,
            partial(watch.require_closed, step.path),
        )
        _run_step(journal, number, step, live, progress)
        if live.is_read_back:
            self.swapped.add(number)
        progress("Writing", number + 1, len(journal.steps))
        return True


def _remove_unfinished_databases(journal: Journal) -> None:
    """Removes any new database that an interrupted operation had not yet swapped in."""
    for step in (journal.steps[number] for number in journal.steps_in_doubt):
        if isinstance(step, EditRows) and step.path.exists():
            disk.remove(disk.partial_name(real_path(step.path)))


def _remove_temporaries(journal: Journal, watch: CursorWatch) -> None:
    """Cleans up after the steps that an interrupted operation may have been in."""
    for step in (journal.steps[number] for number in journal.steps_in_doubt):
        for path in (step.path, real_path(step.path)):
            disk.remove(disk.partial_name(path))
        if isinstance(step, Move) and step.target:
            disk.remove(disk.partial_name(step.target))
        if isinstance(step, EditRows):
            live_database.recover(step.path, watch.look)


def _run_step(
    journal: Journal, number: int, step: Step, live: live_database.LiveDatabase, progress: Progress
) -> None:
    """Carries one step out. Running it again after an interruption does no harm."""
    match step:
        case MakeDirectory():
            disk.make_directory(step.path, step.mode)
        case RemoveDirectory():
            disk.remove_empty_directory(step.path)
        case WriteFile():
            present = step.path.read_bytes() if step.path.exists() else None
            if present not in (step.before, step.after):
                raise StalePlanError(f"{step.path} changed after the preview.")
            disk.write_file(step.path, step.after, step.after_modified_ns)
        case AddFile() if not step.path.exists():
            staged = journal.directory / PAYLOAD / step.payload
            modified_ns = staged.stat().st_mtime_ns
            with disk.atomic_write(step.path, modified_ns) as file:
                shutil.copyfile(staged, file.temporary)
        case Move() if step.target:
            disk.move(step.path, step.target, may_copy=not step.is_project)
        case Move():
            _displace(step.path, journal.displaced(number))
            journal.record_checksums(number)
        case CreateDatabase() if not step.path.exists():
            with disk.atomic_write(step.path) as file:
                live_database.create_database(file.temporary)
        case ReplaceDatabase():
            replace_database(step, journal.directory / PAYLOAD / step.payload, live.before_swap)
        case RemoveFile() if step.path.exists():
            if hash_file(step.path) != step.sha256:
                raise StalePlanError(f"{step.path} changed after the preview.")
            disk.remove(step.path)
            disk.sync_entries(step.path.parent)
        case EditSearchIndex() if step.path.exists():
            rows = step.payload and json.loads(
                (journal.directory / PAYLOAD / step.payload).read_bytes()
            )
            compacting.replace_with_edited(
                live,
                lambda index: (
                    restore_to_search_index(index, rows)
                    if rows
                    else remove_from_search_index(index, step.chats)
                ),
            )
        case UntrackChats() if step.path.exists():
            compacting.replace_with_edited(live, partial(untrack, chat_ids=step.chats))
        case EditRows(shrink=Shrink.REBUILD):
            compacting.rebuild(live, journal.directory, step, progress)
        case EditRows() if is_worth_swapping(step, step.path):
            _swap_in_rows(journal, step, live, progress)
        case EditRows():
            # A traceback would keep the journal's files open, and on Windows locked.
            with closing(_changes_with_progress(journal, step, live, progress)) as changes:
                live_database.write_changes(live, changes)
            if step.shrink is Shrink.IN_PLACE:
                compacting.vacuum_in_steps(live, progress)


def _displace(path: Path, target: Path) -> None:
    """Moves a file or a folder into the journal, a database with its WAL."""
    disk.make_directory(target.parent)
    # An old WAL must never be left for a later database of the same name.
    if path.name == DATABASE_NAME:
        for suffix in SIDECARS:
            if sidecar(path, suffix).exists():
                disk.move(sidecar(path, suffix), sidecar(target, suffix))
    disk.move(path, target)


def _swap_in_rows(
    journal: Journal, step: EditRows, live: live_database.LiveDatabase, progress: Progress
) -> None:
    """Carries a large row step out in a new file. Reading that back checks the new values."""
    changes = _changes_with_progress(journal, step, live, progress, is_checked=live.is_resumed)
    with closing(changes):
        write_by_swapping(live, journal.directory, step, changes, progress)


def _changes_with_progress(
    journal: Journal,
    step: EditRows,
    live: live_database.LiveDatabase,
    progress: Progress,
    *,
    is_checked: bool = True,
) -> Generator[RowChange]:
    """Yields a step's row changes with their new values, and reports progress."""
    changes = read_with_values(journal.directory, step, is_checked=is_checked)
    with closing(changes):
        for done, change in enumerate(changes, 1):
            if done % _ROWS_PER_REPORT == 1 or done == step.count:
                progress("Writing rows", done, step.count)
            if done % _ROWS_PER_REPORT == 0:
                live.now_and_then()
            yield change


def describe_applied(plan: Plan, undo_command: str) -> str:
    """Says what was checked after a plan was applied, and how to take it back."""
    intent = plan.intent
    if plan.abandons or plan.cancels:
        return "Done. No data of Cursor's was changed."
    if intent.uncleaned:
        places = count(len(intent.uncleaned), "place")
        return f"Done only in part: {places} could not be cleaned, and may still hold the chats."
    listed = sum(chat.listed or bool(chat.cli_folder) for chat in intent.chats)
    if intent.bytes_before is not None:
        sizes = f"from {size(intent.bytes_before)} to {size(intent.bytes_after or 0)}"
        text = f"Done, and checked: the database went {sizes}, and every other row is as it was."
        if any(step.shrink is Shrink.IN_PLACE for step in plan.row_steps):
            text = f"Done, and checked: the database went {sizes}."
    elif listed:
        text = f"Done, and checked: {count(listed, 'chat')} listed as planned."
    else:
        text = "Done. Every changed row and file was read back and is as planned."
    if intent.undoes or intent.is_final:
        return text
    return f"{text} To take it back: {undo_command}"
