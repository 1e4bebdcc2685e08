"""Plans to write a source's rows, without a second copy of those that the source will keep."""

from pathlib import Path

from cursorkit.archives.reading import ArchiveReader
from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.chats.profile import Profile
from cursorkit.format.keys import DISK_KV
from cursorkit.format.model import Source
from cursorkit.sources.layout import DataKind, is_set_aside
from cursorkit.sqlite.rows import Row
from cursorkit.system.copying import pending_files

_BYTES_PER_LOOKUP = 4096
"""Looking a recorded digest up takes as long as hashing this many bytes."""


class SourceRows:
    """Puts the rows of one source into a plan.

    An interrupted operation is finished from its journal, so that holds the new values. A large
    archive, or a database that Cursor has set aside, stays as it is. Its rows are read from there.
    """

    def __init__(self, source: Profile, editor: RowEditor) -> None:
        self._editor = editor
        self._lasting = _lasting_database(source)
        layout = source.layout
        self.archive = None
        """The source's checksums, if it is an archive. The caller must check what it has taken."""
        if layout.kind is DataKind.ARCHIVE:
            self.archive = ArchiveReader(layout.root, source.global_database)

    def put(
        self, row: Row, existing: Row | None, chat_id: str | None, unchanged_in: Source | None
    ) -> None:
        """Plans to add a row, or to replace `existing`.

        `unchanged_in` says where the source has just this row, if it has.
        """
        is_lasting = (
            unchanged_in is not None
            and unchanged_in.table == DISK_KV
            and self._lasting is not None
            and unchanged_in.file == self._lasting
        )
        if not is_lasting:
            self._editor.put(DISK_KV, row, existing, chat_id)
            return
        digest = None
        if self.archive and row.size > _BYTES_PER_LOOKUP:
            digest = self.archive.recorded_digest(DISK_KV, row)
        self._editor.put(DISK_KV, row, existing, chat_id, self._lasting, digest)


def _lasting_database(source: Profile) -> Path | None:
    """Returns the source's global database, if it is large and nothing will overwrite its rows."""
    layout, path = source.layout, source.layout.global_database
    if path is None or layout.unpacked or not source.is_large or pending_files(path):
        return None
    if source.reader.has_stand_in(path):
        return None
    return path if layout.kind is DataKind.ARCHIVE or is_set_aside(path) else None
