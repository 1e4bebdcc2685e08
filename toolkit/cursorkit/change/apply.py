"""Carries a plan out: check, journal, write, verify."""

import os
import shutil
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from cursorkit.change import disk, tables
from cursorkit.change.guards import check_plan, write_lock
from cursorkit.change.journal import (
    Journal,
    Status,
    describe_unfinished,
    list_journals,
    unfinished_journal,
)
from cursorkit.change.plan import Plan
from cursorkit.change.rows import PAYLOAD, RowChange, read_spool
from cursorkit.change.steps import (
    AddFile,
    CreateDatabase,
    EditRows,
    MakeDirectory,
    Move,
    RemoveDirectory,
    WriteFile,
)
from cursorkit.change.verify import verify
from cursorkit.errors import CursorkitError, StalePlanError, VerificationError
from cursorkit.profile import Profile
from cursorkit.reporting import Progress
from cursorkit.storage.files import SIDECARS, sidecar
from cursorkit.storage.layout import DATABASE_NAME


def plan_resumption(profile: Profile, command: str, arguments: list[str]) -> Plan | None:
    """The plan that finishes an interrupted run of this same command, if there is one.

    Any other unfinished operation is an error: it must be finished or undone first.
    """
    journal = unfinished_journal(profile.layout)
    if journal is None:
        return None
    header = journal.header
    if header.command != command or arguments not in ([], header.arguments):
        raise CursorkitError(describe_unfinished(journal, profile.layout))
    return Plan(profile, journal.intent, journal.steps, journal.directory, resumes=journal.id)


def apply_plan(plan: Plan) -> str | None:
    """Make the change and verify it. Returns the operation's id, or None for an empty plan."""
    if plan.is_empty:
        return None
    layout = plan.profile.layout
    if plan.spool is None or not plan.spool.is_dir():
        raise StalePlanError("This plan has been applied, or its data was closed. Make a new plan.")
    plan.profile.forget()
    with write_lock(layout):
        journal = unfinished_journal(layout)
        if plan.resumes is None:
            if journal and plan.intent.undoes not in (journal.id, journal.header.undoes or ""):
                raise CursorkitError(describe_unfinished(journal, layout))
            _check(plan, 0, "Nothing was changed. Run the command again for a new preview.")
            journal = Journal.create(plan)
        elif journal is None or journal.id != plan.resumes:
            raise StalePlanError(f"Operation {plan.resumes} is no longer unfinished.")
        else:
            advice = "Roll the operation back with `cursorkit undo`, and then start it afresh."
            _check(plan, journal.steps_done, advice)
        try:
            _run(journal, plan.profile)
        except VerificationError as error:
            error.add_note(f"Run `cursorkit undo` to roll operation {journal.id} back.")
            raise
        except BaseException as error:
            if Journal(journal.directory).is_unfinished:
                error.add_note(describe_unfinished(journal, layout))
            raise
    return journal.id


def _check(plan: Plan, first: int, advice: str) -> None:
    try:
        if plan.spool:
            check_plan(plan, plan.spool, first)
    except StalePlanError as error:
        raise StalePlanError(f"{error} {advice}") from None


def _run(journal: Journal, profile: Profile) -> None:
    others = [each for each in list_journals(profile.layout) if each.id != journal.id]
    interrupted = [each for each in others if each.is_unfinished]
    for other in interrupted:
        _remove_temporaries(other)
    for number in range(journal.steps_done, len(journal.steps)):
        _run_step(journal, number, profile.progress)
        journal.record_step()
        profile.progress("Writing", number + 1, len(journal.steps))
    verify(journal, profile.layout)
    for other in others:
        if other.id == journal.header.undoes:
            other.set_status(Status.UNDONE)
        elif other in interrupted:
            other.set_status(Status.SUPERSEDED)
    journal.set_status(Status.APPLIED)


def _remove_temporaries(journal: Journal) -> None:
    for step in journal.steps[journal.steps_done : journal.steps_done + 1]:
        for path in (step.path, Path(os.path.realpath(step.path))):
            disk.remove(disk.partial_name(path))
        if isinstance(step, Move) and step.target:
            disk.remove(disk.partial_name(step.target))


def _run_step(journal: Journal, number: int, progress: Progress) -> None:
    match step := journal.steps[number]:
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
            disk.put_file(step.path, lambda file: shutil.copyfile(staged, file), modified_ns)
        case Move():
            target = step.target or journal.displaced(number)
            if step.target is None:
                disk.make_directory(target.parent)
                # An old WAL must never be left for a later database of the same name.
                for suffix in SIDECARS if step.path.name == DATABASE_NAME else ():
                    if sidecar(step.path, suffix).exists():
                        disk.move(sidecar(step.path, suffix), sidecar(target, suffix))
            disk.move(step.path, target, may_copy=not step.is_project)
        case CreateDatabase() if not step.path.exists():
            disk.put_file(step.path, tables.create_database)
        case EditRows():
            # A traceback would keep the journal's files open, and on Windows locked.
            changes = _reporting(journal, step, progress)
            with closing(changes), tables.open_live(step.path) as database:
                tables.write_changes(database, changes)


def _reporting(journal: Journal, step: EditRows, progress: Progress) -> Generator[RowChange]:
    changes = read_spool(journal.directory, step.spool, step.count, with_payload=True)
    for done, change in enumerate(changes, 1):
        progress("Writing rows", done, step.count)
        yield change
