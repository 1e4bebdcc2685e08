"""Swaps a rebuilt database in for a ruined one, which stays beside it under another name."""

import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from cursorkit.change.plan.spool import PAYLOAD
from cursorkit.change.plan.steps import ReplaceDatabase, Step
from cursorkit.errors import VerificationError
from cursorkit.system import disk
from cursorkit.system.files import SIDECARS, sidecar
from cursorkit.system.hashing import hash_file


def is_replaced(step: ReplaceDatabase) -> bool:
    """Returns True if the ruined file has been set aside, and a database is in its place."""
    return os.path.lexists(step.kept) and os.path.lexists(step.path)


def pending_replacements(steps: Iterable[Step], spool: Path) -> dict[Path, Path]:
    """Maps each database that the steps have yet to replace to the file that will replace it."""
    return {
        step.path: spool / PAYLOAD / step.payload
        for step in steps
        if isinstance(step, ReplaceDatabase) and not is_replaced(step)
    }


def replace_database(
    step: ReplaceDatabase, rebuilt: Path, require_closed: Callable[[], None]
) -> None:
    """Renames the ruined database, and puts a copy of `rebuilt` in its place.

    The copy is complete and checked before anything is renamed. Running this again after an
    interruption at any point finishes it.
    """
    if is_replaced(step):
        return
    with disk.atomic_write(step.path) as file:
        shutil.copyfile(rebuilt, file.temporary)
        disk.sync(file.temporary)
        if hash_file(file.temporary) != step.sha256:
            raise VerificationError(f"The rebuilt {step.path} did not read back as it was written.")
        require_closed()
        # The old WAL goes first: beside the new database it would corrupt that.
        for suffix in (*SIDECARS, ""):
            if os.path.lexists(sidecar(step.path, suffix)):
                disk.rename(sidecar(step.path, suffix), sidecar(step.kept, suffix))
