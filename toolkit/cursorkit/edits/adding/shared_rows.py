"""Plans the rows that chats cite and do not own: blobs, and file texts that a fork borrows."""

from collections.abc import Iterable

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.editor import RowEditor
from cursorkit.chats.parts import BlobWalk, RowPart, SharedRowPart
from cursorkit.chats.profile import Profile
from cursorkit.format import citations, keys
from cursorkit.format.links import Relinker
from cursorkit.format.model import Conversation
from cursorkit.format.renumbering import Renumbering
from cursorkit.format.tables import DISK_KV
from cursorkit.sqlite.rows import Row


class SharedRowImporter:
    def __init__(self, source: Profile, builder: PlanBuilder, editor: RowEditor) -> None:
        self._source, self._builder, self._editor = source, builder, editor
        self.walk = None if source is builder.profile else BlobWalk(source.chats)
        """None within one database, where a copy shares its original's blobs."""
        self.blobs: set[str] = set()
        """The keys of the blobs that are added."""

    def add(
        self, part: SharedRowPart, chat_id: str, relinker: Relinker, renumbering: Renumbering
    ) -> None:
        """`chat_id` is that of the chat which cites the row, in the destination."""
        if keys.is_shared(part.row.key):
            self._add_blob(part.row)
            return
        _, owner_id, uri = keys.parse(part.row.key)
        key = relinker.content_key(keys.ORIGINAL_FILE.key(renumbering.id_of(owner_id), uri))
        if part.row.value is not None and not self._editor.is_taken(DISK_KV, key):
            self._put(part.row._replace(key=key), None, chat_id)

    def add_cited_by(self, chat: Conversation, rows: Iterable[RowPart]) -> None:
        """Adds what the source has for some rows of the destination, which are kept."""
        if self.walk is None:
            return
        digests = set[bytes]().union(*(citations.cited_by(part.row) for part in rows))
        databases = [source.file for source in (chat.record, chat.row_store) if source]
        for blob in self.walk.follow(digests, databases if not chat.reader else ()):
            self._add_blob(blob.row)

    def add_every_blob(self) -> None:
        """Adds those that nothing is known to cite too: Cursor may have a use for them."""
        if self.walk and (database := self._source.global_database):
            for blob in self.walk.follow(set(citations.stored_digests(database))):
                self._add_blob(blob.row)

    def _add_blob(self, row: Row) -> None:
        """A blob is named by its content, so one that is there and sound is never touched."""
        if row.value is None or self._editor.is_arriving(DISK_KV, row.key):
            return
        self._builder.required.rows.add(row.key)
        existing = self._editor.get(DISK_KV, row.key)
        if existing is None or existing.is_null or _is_repaired_by(existing, row):
            self._put(row, existing)
            self.blobs.add(row.key)

    def _put(self, row: Row, existing: Row | None, chat_id: str | None = None) -> None:
        self._editor.put(DISK_KV, row, existing, chat_id)
        self._editor.reserve(DISK_KV, row.key)


def _is_repaired_by(existing: Row, row: Row) -> bool:
    if existing.value in (None, row.value):
        return False
    return citations.matches_its_hash(row) and not citations.matches_its_hash(existing)
