"""Nothing is removed for good unless its archive has it, and no row that stays needs it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cursorkit.archives.reading import ArchiveReader, open_archive
from cursorkit.change.plan import Intent
from cursorkit.change.rows import RowChange, read_spool
from cursorkit.change.steps import EditRows, EditSearchIndex, RemoveFile, Step
from cursorkit.errors import JournalError, StalePlanError
from cursorkit.format import citations
from cursorkit.reporting import Progress
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.reader import Reader
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import to_bytes, to_text


def discarded_rows(steps: Iterable[Step], spool: Path) -> Iterator[tuple[Path, RowChange]]:
    for step in steps:
        if isinstance(step, EditRows) and step.shrink:
            changes = read_spool(spool, step.spool, step.count)
            yield from ((step.path, each) for each in changes if each.is_archived)


def archived_row(archive: ArchiveReader, change: RowChange) -> Row | None:
    old = change.before
    return archive.row(change.table, to_text(change.key), old.storage, old.digest) if old else None


def require_archived(root: Path, steps: list[Step], spool: Path, progress: Progress) -> None:
    """Reads each row and file back from the archive."""
    total = sum(step.count for step in steps if isinstance(step, EditRows) and step.shrink)

    def absent(archive: ArchiveReader) -> Iterator[object]:
        for done, (_, change) in enumerate(discarded_rows(steps, spool), 1):
            progress("Reading the archive back", done, total)
            yield from () if archived_row(archive, change) else [change.name]
        for step in steps:
            digest = (
                step.sha256
                if isinstance(step, RemoveFile)
                else step.saved
                if isinstance(step, EditSearchIndex)
                else None
            )
            yield from [step.path] if digest and not archive.file(digest) else ()

    with open_archive(root) as archive:
        if (lacking := next(absent(archive), None)) is not None:
            raise StalePlanError(
                f"The archive {root} does not have {lacking}, so that is not removed."
            )


def require_uncited(layout: Layout, reader: Reader, steps: list[Step], spool: Path) -> None:
    """After an interruption, a chat may have come to cite a blob that was to go."""
    leaving = {
        (change.table, change.key)
        for path, change in discarded_rows(steps, spool)
        if path == layout.global_database
    }
    blobs = set(filter(None, (citations.digest_in(to_text(key)) for _, key in leaving)))
    paths = [layout.global_database, *layout.agent_host_stores()] if blobs else []
    for path in filter(None, paths):
        database = reader.open(path)
        for table in database.pairs:
            for row in database.scan(table):
                stays = path != layout.global_database or (table, to_bytes(row.key)) not in leaving
                if stays and not blobs.isdisjoint(citations.cited_by(row)):
                    raise StalePlanError(f"A row of {path} has come to cite a blob that was to go.")


def not_in_archive(intent: Intent, what: object) -> JournalError:
    if intent.archive is None:
        return JournalError(
            f"{what} is gone already, and no archive was kept. Nothing was changed."
        )
    return JournalError(
        f"The archive {intent.archive} is gone, or no longer has {what}. Nothing was changed. Put "
        "it back there, or bring the chats from wherever it is now with `cursorkit import`."
    )
