"""What must hold before anything is written."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cursorkit.change import disk
from cursorkit.change.builder import require_writable
from cursorkit.change.journal import journals_directory, make_private_directories
from cursorkit.change.merging import chat_lists_digest
from cursorkit.change.pending import Pending
from cursorkit.change.plan import Plan
from cursorkit.change.rows import PAYLOAD, damaged_journal, read_spool
from cursorkit.change.steps import AddFile, CreateDatabase, EditRows, Move, Step, WriteFile
from cursorkit.change.tables import changed_row, open_live
from cursorkit.errors import CursorkitError, CursorRunningError, StalePlanError
from cursorkit.storage.copying import content_stamps, require_space
from cursorkit.storage.hashing import hash_file
from cursorkit.storage.layout import Layout
from cursorkit.storage.locks import try_lock
from cursorkit.storage.running import running_cursor


def require_cursor_closed(layout: Layout) -> None:
    if evidence := running_cursor(layout):
        raise CursorRunningError(
            f"Cursor is running ({evidence}) and would write over the change. Quit Cursor; "
            "closing the window is not enough. If this terminal is inside Cursor, open another, "
            "and run there:"
        )


@contextmanager
def write_lock(layout: Layout) -> Iterator[None]:
    """Keeps out Cursor and a second cursorkit, even one run by another user."""
    require_writable(layout)
    require_cursor_closed(layout)
    journals = journals_directory(layout)
    make_private_directories(journals)
    locks = [journals / "lock"]
    if os.name != "nt" and layout.user_directory and layout.user_directory.is_dir():
        locks.append(layout.user_directory)
    with ExitStack() as stack:
        for path in locks:
            descriptor = try_lock(path)
            if descriptor is None:
                raise CursorkitError(
                    f"Another cursorkit is changing {layout.data_directory}. Wait for it to "
                    "finish, and run this command again."
                )
            stack.callback(os.close, descriptor)
        yield


def check_plan(plan: Plan, spool: Path, first: int = 0) -> None:
    """Fail unless the steps from `first` on will find what the plan expects."""
    stale = [path for path, stamps in plan.stamps.items() if content_stamps(path) != stamps]
    if plan.resumes:
        stale += _origins_used_since(plan)
    pending = Pending()
    for index, step in enumerate(plan.steps[first:], first):
        was_begun = plan.resumes is not None and index == first
        if isinstance(step, EditRows):
            _check_rows(step, pending.locate(step.path), spool, was_begun)
        elif not was_begun:
            _check_file(step, pending, spool)
            pending.record(step)
        elif os.path.lexists(step.path):  # a move that went through is no longer pending
            pending.record(step)
    if stale:
        raise StalePlanError(f"{stale[0]} changed after the preview.")
    for path in plan.stamps.keys() - {step.path for step in plan.row_steps}:
        if path.exists():
            with open_live(path, only_looking=True):  # fails if another program has it open
                pass


def _origins_used_since(plan: Plan) -> Iterator[Path]:
    """Cursor may have run since the interruption. Its new chats must not be set aside unmerged."""
    for step in plan.row_steps:
        for origin, digest in zip(step.origins, step.origin_digests, strict=False):
            if origin.exists():
                with open_live(origin, only_looking=True) as database:
                    is_changed = chat_lists_digest(database) != digest
                if is_changed:
                    yield origin


def _require_access(*paths: Path | None) -> None:
    for path in paths:
        if path and not os.access(path, os.W_OK):
            raise CursorkitError(
                f"{path}: permission to write is denied. Run as a user who has it, or fix the "
                "permissions."
            )


def _check_rows(step: EditRows, path: Path | None, spool: Path, was_begun: bool) -> None:
    changes = read_spool(spool, step.spool, step.count, with_payload=True)
    if path is None:
        if any(change.before for change in changes):
            raise StalePlanError(f"{step.path} is gone.")
        return
    _require_access(path, path.parent)
    require_space(path.parent, step.space_needed, f"changing {path}", "Free some space.")
    with open_live(path, only_looking=True) as database:
        for change in changes:
            _, is_before, is_after = change.find(database)
            if not is_before and not (was_begun and is_after):
                raise changed_row(database, change)


def _check_file(step: Step, pending: Pending, spool: Path) -> None:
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
            if pending.exists(step.target) and not disk.is_same_entry(step.path, step.target):
                raise StalePlanError(f"{step.target} appeared after the preview.")
    elif isinstance(step, AddFile | CreateDatabase) and found:
        raise StalePlanError(f"{step.path} appeared after the preview.")
    if isinstance(step, AddFile):
        staged = spool / PAYLOAD / step.payload
        if not staged.is_file() or hash_file(staged) != step.sha256:
            raise damaged_journal(staged, "it does not match its checksum")
