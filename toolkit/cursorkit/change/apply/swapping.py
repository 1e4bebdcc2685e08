"""Makes a large change in a new file beside the live database, and then swaps the two.

That needs no lock, so no pause between locks, and only one sync. All of the change arrives at once.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from cursorkit import limits
from cursorkit.change.apply import live_database
from cursorkit.change.apply.crash_files import require_unused
from cursorkit.change.apply.live_database import LiveDatabase
from cursorkit.change.apply.reading_back import first_differing_row
from cursorkit.change.plan.rows import RowChange
from cursorkit.change.plan.steps import EditRows
from cursorkit.errors import StalePlanError, VerificationError
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.reader import DatabaseReader, ReadMode
from cursorkit.sqlite.writing import OwnDatabase
from cursorkit.system import disk
from cursorkit.system.copying import content_stamps, copy_file, open_source, size_with_pending
from cursorkit.system.files import SIDECARS, real_path, sidecar

_FORMAT_VERSIONS = slice(18, 20)  # in the header; they say whether it uses a WAL
COPIED_PER_BYTE_LOCKED = 12
"""How many bytes of a file can be copied in the time that one byte takes under short locks."""
_ROOM_MARGIN = 1.2


def is_worth_swapping(step: EditRows, database: Path) -> bool:
    """Returns True if a step is quicker in a copy of its database, and the disk has the room."""
    if step.shrink or step.row_bytes <= limits.SMALL_DATABASE_BYTES // 2:
        return False
    size = size_with_pending(database)
    free = shutil.disk_usage(real_path(database).parent).free
    has_room = (size + step.space_needed) * _ROOM_MARGIN < free
    return has_room and size < step.row_bytes * COPIED_PER_BYTE_LOCKED


@contextmanager
def replacing(live: LiveDatabase, check: Callable[[Database], None]) -> Iterator[Path]:
    """Yields a new file to fill, and swaps it in for the live database unless `check` raises.

    No lock is held meanwhile, so any change to the old file stops the swap.
    """
    live_database.recover(live.path, live.before_batch)
    stamps = content_stamps(live.path)
    with disk.atomic_write(live.path) as new:
        yield new.temporary
        with open_source(live.path) as old, new.temporary.open("r+b") as file:
            file.seek(_FORMAT_VERSIONS.start)
            file.write(old.read(100)[_FORMAT_VERSIONS])
        with (
            new.temporary.open("r+b") as file,
            ThreadPoolExecutor(1) as pool,
            closing(DatabaseReader(ReadMode.SNAPSHOT)) as reader,
        ):
            flushing = pool.submit(os.fsync, file.fileno())  # the disk works during the check
            check(reader.open(new.temporary))
            flushing.result()
        disk.sync(new.temporary, fully=True)
        live.before_swap()
        require_unused(live.path)
        if content_stamps(live.path) != stamps:
            raise StalePlanError(
                f"{live.path} changed while its new file was made, so it stays as it is."
            )
        for suffix in SIDECARS:  # they are empty, and must not be taken for the new file's
            disk.remove(sidecar(live.path, suffix))


def write_by_swapping(
    live: LiveDatabase,
    directory: Path,
    step: EditRows,
    changes: Iterable[RowChange],
    progress: Progress,
) -> None:
    """Writes a step's changes to a copy of the database, reads them back, and swaps it in.

    The copy is compared with the original before it is changed. `directory` has the step's spool.
    """

    def read_back(new: Database) -> None:
        """Raises unless every changed row of the new file is as planned."""
        if name := first_differing_row(new, directory, step, live.is_resumed, progress):
            raise VerificationError(
                f"{name} did not read back as planned, so {live.path} stays as it was."
            )

    with replacing(live, read_back) as file:
        copy_file(live.path, file, progress)
        if not disk.has_same_content(real_path(live.path), file):
            raise VerificationError(f"The copy of {live.path} differs from it, so it stays.")
        with closing(OwnDatabase(file)) as copy:
            copy.run("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF")
            copy.run("PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000")
            live_database.write_to_copy(copy, changes, live.is_resumed)
    live.is_read_back = True
