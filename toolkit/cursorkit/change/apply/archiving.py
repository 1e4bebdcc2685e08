"""Puts what a plan removes into its archive, and proves that it can be read there."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from cursorkit.archives.adding import COMMIT_BYTES, Archiver, describe_archive
from cursorkit.archives.reading import ArchiveReader, open_archive
from cursorkit.archives.writing import ArchiveWriter, write_archive
from cursorkit.change.apply.reading_back import RowSearch
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.change.plan.rows import RowChange
from cursorkit.change.plan.spool import read_spool
from cursorkit.change.plan.steps import EditRows, EditSearchIndex, RemoveFile, Step, WriteArchive
from cursorkit.chats.profile import Profile
from cursorkit.errors import JournalError, StalePlanError, VerificationError
from cursorkit.format.model import Conversation, State
from cursorkit.reporting import Progress
from cursorkit.sources.locate import locate
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import to_text


def fill_archive(plan: Plan, step: WriteArchive) -> None:
    """Archives the chats that a plan removes, and every other row and file that it removes.

    Call it under the write lock.
    """
    profile = plan.profile
    chats = list(profile.catalog.with_families(step.chats).values())
    profile.reader.release()
    profile.reader.read_in_place()
    description = describe_archive(profile, step.path)
    with write_archive(step.path, description, is_large=profile.is_large) as archive:
        Archiver(profile, archive).add_chats(chats)
        _add_other_rows(plan, archive)
        for removal in plan.steps:
            if isinstance(removal, RemoveFile) and not archive.file(removal.sha256):
                archive.keep_file(removal.path, removal.chat)
        for file in step.other_files:
            archive.keep_file(file)
    _require_readable_there(profile, step.path, chats)


def _add_other_rows(plan: Plan, archive: ArchiveWriter) -> None:
    """Archives unreferenced blobs, and any removed value that the archive's chat lacks."""
    for path, change in _discarded_rows(plan.steps, plan.require_spool()):
        key, old = to_text(change.key), change.before
        if old is None or archive.has_row(change.table, key, old.storage, old.digest):
            continue
        if row := plan.profile.reader.open(path).get(change.table, key):
            if change.chat is None and not archive.has_key(change.table, key):
                archive.put_row(change.table, row)
            else:
                archive.keep_row(change.table, row)
        if archive.uncommitted_bytes > COMMIT_BYTES:
            archive.commit()


def _require_readable_there(profile: Profile, root: Path, chats: list[Conversation]) -> None:
    """Opens the archive as `show` would, and raises unless each chat has all its messages."""
    with Profile(locate(root), progress=profile.progress) as archived:
        for chat in chats:
            if chat.state is not State.ACTIVE or chat.is_outside_editor:
                continue
            found = archived.catalog.conversations.get(chat.id)
            is_readable = found is not None and found.state is State.ACTIVE
            kept = archived.catalog.quick_count(found) if found else 0
            if not is_readable or kept < profile.catalog.quick_count(chat):
                raise VerificationError(
                    f"Chat {chat.id} can't be read whole in the archive {root}, so nothing was "
                    "removed. Give --archive a new directory."
                )


def _discarded_rows(steps: Iterable[Step], spool: Path) -> Iterator[tuple[Path, RowChange]]:
    """Yields each removal of a row whose value only the archive will have, with its database."""
    for step in steps:
        if isinstance(step, EditRows) and step.shrink:
            changes = read_spool(spool, step)
            yield from ((step.path, change) for change in changes if change.is_archived)


def archived_row(archive: ArchiveReader, change: RowChange) -> Row | None:
    """Reads the old value of a removed row back from the archive, if it is there intact."""
    old = change.before
    return archive.row(change.table, to_text(change.key), old.storage, old.digest) if old else None


def require_archived(root: Path, steps: list[Step], spool: Path, progress: Progress) -> None:
    """Reads back from the archive each row and file that the steps remove, or raises."""

    def refusal(what: object) -> StalePlanError:
        return StalePlanError(f"The archive {root} does not have {what}, so that is not removed.")

    with open_archive(root) as archive:
        for step in steps:
            if name := _first_row_not_archived(archive, spool, step, progress):
                raise refusal(name)
            if isinstance(step, RemoveFile) and not archive.file(step.sha256):
                raise refusal(step.path)
            if isinstance(step, EditSearchIndex) and step.saved and not archive.file(step.saved):
                raise refusal(step.path)


def _first_row_not_archived(
    archive: ArchiveReader, spool: Path, step: Step, progress: Progress
) -> str | None:
    """Names a row that a step removes for good and that the archive lacks, if there is one."""
    if not (isinstance(step, EditRows) and step.shrink):
        return None
    if archive.database is None:
        return next((change.name for change in read_spool(spool, step) if change.is_archived), None)
    search = RowSearch(partial(_is_lacking, archive.root), archive.database, spool, step)
    return search.first("Reading the archive back", progress)


def _is_lacking(root: Path, database: Database, change: RowChange) -> bool:
    """Returns True if the archive with this database should have a row's old value, and has not."""
    return change.is_archived and archived_row(ArchiveReader(root, database), change) is None


def not_in_archive(intent: Intent, what: object) -> JournalError:
    """Builds the error for an undo that can't find something in the operation's archive."""
    if intent.archive is None:
        return JournalError(
            f"{what} is gone already, and no archive was kept. Nothing was changed."
        )
    return JournalError(
        f"The archive {intent.archive} is gone, or no longer has {what}. Nothing was changed. Put "
        "it back there, or bring the chats from wherever it is now with `cursorkit import`."
    )
