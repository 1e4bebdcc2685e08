"""Checks the parts that chats share: none that is still cited may go, and all that are due come."""

import os
from collections.abc import Iterator
from pathlib import Path

from cursorkit.change.plan import RequiredParts
from cursorkit.change.views import PlannedData
from cursorkit.chats.citing import SharedParts, still_cited
from cursorkit.format import keys
from cursorkit.format.cited_files import (
    CitedFile,
    CitedFiles,
    directories_of,
    file_at,
    folder_kind,
)
from cursorkit.format.tables import DISK_KV
from cursorkit.reporting import Progress, Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.reader import Reader
from cursorkit.system import disk


def lost_shared_parts(layout: Layout, planned: PlannedData, progress: Progress) -> Iterator[str]:
    """Names each blob, file text, image, plan or canvas that would go while a chat cites it."""
    files = filter(None, (file_at(layout, path) for path in planned.removed_files))
    candidates = SharedParts(
        planned.removed_shared_rows.get(layout.global_database or Path(), set()),
        {file for file in files if not _has_a_twin(layout, planned, file)},
    )
    leaving, arriving = planned.leaving_rows, planned.arriving_rows()
    lost = still_cited(layout, planned.reader, candidates, leaving, arriving, progress)
    for key in sorted(lost.rows):
        what = "a blob" if keys.is_shared(key) else "a file's text"
        yield f"a row that stays has come to cite {what} that was to go ({key})"
    for file in sorted(lost.files):
        yield f"a chat that stays links to {file.path}, which would go"


def _has_a_twin(layout: Layout, planned: PlannedData, file: CitedFile) -> bool:
    """When two workspaces are merged, one of two equal files is enough."""
    for folder in CitedFiles(layout, Warnings()).folders():
        if folder_kind(folder) != folder_kind(file.folder):
            continue
        for twin in (directory / file.name for directory in directories_of(layout, folder)):
            is_left = twin != file.path and os.path.isfile(twin) and planned.exists(twin)
            if is_left and os.path.isfile(file.path) and disk.has_same_content(twin, file.path):
                return True
    return False


def unplanned_parts(layout: Layout, planned: PlannedData, required: RequiredParts) -> Iterator[str]:
    """Names each part of an arriving chat that the steps would not put in place."""
    database = layout.global_database or Path()
    staying = required.rows - planned.added_shared_rows.get(database, set())
    removed = staying & planned.removed_shared_rows.get(database, set())
    absent = [*sorted(removed), *_absent_rows(layout, planned.reader, staying)]
    absent += [str(path) for path in sorted(required.files) if not planned.exists(path)]
    return (f"a chat would come without {name}" for name in absent)


def absent_parts(layout: Layout, reader: Reader, required: RequiredParts) -> Iterator[str]:
    """Names each part of an arrived chat that is not there."""
    absent = list(_absent_rows(layout, reader, required.rows))
    absent += [str(path) for path in sorted(required.files) if not os.path.exists(path)]
    return (f"{name} is missing" for name in absent)


def _absent_rows(layout: Layout, reader: Reader, wanted: set[str]) -> Iterator[str]:
    path = layout.global_database
    database = reader.open(path) if wanted and path and os.path.exists(path) else None
    for key in sorted(wanted):
        if database is None or database.size_of(DISK_KV, key) is None:
            yield key
