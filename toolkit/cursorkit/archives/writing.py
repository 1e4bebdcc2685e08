"""Writes to an archive, so that it is whole whenever the process is killed.

Rows change in transactions. A file's new hash is committed beside its old one before the file is
replaced, and the old one is dropped afterwards.
"""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from cursorkit.archives.reading import ArchiveReader, content_files
from cursorkit.errors import CursorkitError
from cursorkit.format import indexes
from cursorkit.format.keys import HEADER_SCHEMA, HEADERS, KEY_VALUE_SCHEMA, KEY_VALUE_TABLES
from cursorkit.sources import archive
from cursorkit.sqlite.rows import Row, Scalar
from cursorkit.sqlite.writing import OwnDatabase
from cursorkit.system import disk
from cursorkit.system.background_runs import keeping_runs_out
from cursorkit.system.files import is_empty_but_for_litter, walk
from cursorkit.system.hashing import copy_and_hash, digest_of, hash_file
from cursorkit.system.locks import try_lock
from cursorkit.text.jsontext import as_text, to_bytes, to_text

_FILES_OF = "files of "
_LARGE_PAGE_BYTES = 16 * 1024
_EMPTY_DATABASE_BYTES = 25 * _LARGE_PAGE_BYTES

IndexKey = tuple[str, str]
"""Names one index of an archive: its kind, and its workspace's id, which is "" for a global one."""


@dataclass
class ArchivedChat:
    """Holds what an archive records about one of its chats."""

    fingerprint: bytes | None = None
    """The fingerprint of the chat in the source. None until all of the chat has been written."""
    lists: list[IndexKey] = field(default_factory=list)
    version_of: str | None = None


def _former_owner(chat_id: str) -> str:
    """Returns what an archive records as the owner of an earlier file that came from a chat."""
    return f"{archive.EARLIER_FILES}/{chat_id}"


@cache
def _placeholders(count: int) -> str:
    """Returns the SQL placeholders for a row of so many values."""
    return f"({','.join('?' * count)})"


def create_tables(database: OwnDatabase) -> None:
    """Creates Cursor's two key-value tables in a database of the archive."""
    schema = "; ".join(KEY_VALUE_SCHEMA.format(table) for table in KEY_VALUE_TABLES)
    database.define(f"PRAGMA user_version = 1; {schema}")


def is_unused(root: Path) -> bool:
    """Returns True if a new archive may be made at `root`.

    It must be absent, empty, or as a first run left it that was killed before it added anything.
    """
    if not os.path.lexists(root):
        return True
    if is_empty_but_for_litter(root):
        return True
    has_lock = os.path.lexists(root / archive.LOCK)
    is_begun = has_lock and not os.path.lexists(root / archive.MARKER)
    database = root / archive.DATABASE
    is_small = not database.exists() or database.stat().st_size < _EMPTY_DATABASE_BYTES
    return is_begun and is_small and not any(content_files(root))


class ArchiveWriter(ArchiveReader):
    """Writes rows and files with their checksums. They count from the next `commit`."""

    database: OwnDatabase

    def __init__(self, root: Path, database: OwnDatabase, *, keeps_earlier: bool) -> None:
        super().__init__(root, database)
        self.keeps_earlier = keeps_earlier
        self.uncommitted_bytes = 0
        self._now = datetime.now(UTC).isoformat(timespec="seconds")
        self._arriving: dict[str, str] = {}
        self._leaving: set[str] = set()
        self._unsynced: set[Path] = set()
        any_record = " OR ".join(
            f"EXISTS (SELECT 1 FROM cursorkit_{name})" for name in ("rows", "chats", "files")
        )
        self._written: set[int] | None = None if database.scalar(f"SELECT {any_record}") else set()
        """In an archive that was empty, the hash of each key and chat id that it has been given."""

    def may_have(self, name: str | None) -> bool:
        """Returns False if the archive surely has no row of this key, or nothing of this chat.

        That spares a new archive the lookups, each of which would wait for the queued rows.
        """
        return self._written is None or hash(name) in self._written

    def _note_written(self, *names: str | None) -> None:
        """Records for `may_have` that the archive has been given these keys or chats."""
        if self._written is not None:
            self._written.update(map(hash, names))

    def present_row(self, table: str, key: str) -> Row | None:
        """Returns the row that the archive has under a key now, if any."""
        return self.database.get(table, key) if self.may_have(key) else None

    def _queue_record(self, table: str, *cells: Scalar) -> None:
        """Has a row put into one of the archive's own tables, in the background."""
        self.database.queue(f"REPLACE INTO {table} VALUES ", _placeholders(len(cells)), cells, 0)

    def chats(self) -> dict[str, ArchivedChat]:
        """Returns what the archive records about each of its chats, by id."""
        versions = self.earlier_versions()
        found = self._query("SELECT id, fingerprint, lists FROM cursorkit_chats")
        return {
            chat_id: ArchivedChat(
                fingerprint, [*map(tuple, json.loads(lists))], versions.get(chat_id)
            )
            for chat_id, fingerprint, lists in found
        }

    def put_chat(self, chat_id: str, chat: ArchivedChat) -> None:
        """Records in the archive's table of chats that it holds this version of a chat."""
        cells = chat.fingerprint, json.dumps(chat.lists), chat.version_of, self._now
        self._queue_record("cursorkit_chats", chat_id, *cells)

    def forget_chat(self, chat_id: str) -> None:
        """Deletes what the archive records about a chat, and the earlier values of its rows."""
        self.database.run("DELETE FROM cursorkit_chats WHERE id = ?", chat_id)
        earlier = list(self._query("SELECT rowid, name, key FROM cursorkit_earlier"))
        for rowid, table, key in earlier:
            if indexes.owner_of(table, to_text(key)) == chat_id:
                self.database.run("DELETE FROM cursorkit_earlier WHERE rowid = ?", rowid)

    def vacuum(self) -> None:
        """Commits, and rewrites the database so that its free pages keep nothing."""
        self.database.run("COMMIT; VACUUM; BEGIN IMMEDIATE")

    def checksums(self, table: str, chat_id: str) -> dict[str, tuple[str, bytes]]:
        """Returns the storage class and digest of each of a chat's rows, by key."""
        if not self.may_have(chat_id):
            return {}
        sql = "SELECT key, storage, digest FROM cursorkit_rows WHERE chat = ? AND +name = ?"
        return {
            to_text(key): (kind, digest) for key, kind, digest in self._query(sql, chat_id, table)
        }

    def has_key(self, table: str, key: str) -> bool:
        """Returns True if the archive has recorded a row under this table and key."""
        sql = "SELECT 1 FROM cursorkit_rows WHERE name = ? AND key = ?"
        return bool(self.database.scalar(sql, [table, to_bytes(key)]))

    def chat_of_row(self, table: str, key: str) -> str | None:
        """Returns the id of the chat that a row was archived for, if any."""
        sql = "SELECT chat FROM cursorkit_rows WHERE name = ? AND key = ?"
        return as_text(self.database.scalar(sql, [table, to_bytes(key)]))

    def unowned_fingerprint(self) -> bytes | None:
        """Returns what the last backup of everything noted of the rows that no chat owns."""
        if archive.UNOWNED_TABLE not in self.database.tables:
            return None
        return bytes(self.database.scalar(f"SELECT fingerprint FROM {archive.UNOWNED_TABLE}"))

    def set_unowned_fingerprint(self, fingerprint: bytes) -> None:
        """Records a hash of the rows that no chat owns, by which the next run sees a change."""
        if fingerprint != self.unowned_fingerprint():
            self.database.define(archive.UNOWNED_SCHEMA)
            self.database.run(f"REPLACE INTO {archive.UNOWNED_TABLE} VALUES (1, ?)", fingerprint)

    def put_row(
        self,
        table: str,
        row: Row,
        chat_id: str | None = None,
        columns: dict[str, Scalar] | None = None,
    ) -> None:
        """Stores a row and its checksum, replacing any row of that key."""
        if table == HEADERS and not self.database.has(table):
            self.database.define(HEADER_SCHEMA)
        key = to_bytes(row.key)
        self.database.queue_row(table, key, row.storage, row.value, columns)
        self._queue_record("cursorkit_rows", table, key, chat_id, row.storage, digest_of(row.value))
        self._note_written(row.key, chat_id)
        self.uncommitted_bytes += row.size

    def remove_row(self, table: str, key: str) -> None:
        """Deletes a row from the archive, and the checksum that was recorded for it."""
        self.database.delete(table, key)
        self.database.run(
            "DELETE FROM cursorkit_rows WHERE name = ? AND key = ?", table, to_bytes(key)
        )

    def keep_row(self, table: str, row: Row) -> None:
        """Saves a row's value among the earlier values, since no chat here has it or will."""
        if self.keeps_earlier:
            cells = (
                table,
                to_bytes(row.key),
                row.storage,
                digest_of(row.value),
                self._now,
                row.value,
            )
            self.database.run("REPLACE INTO cursorkit_earlier VALUES (?, ?, ?, ?, ?, ?)", *cells)
            self.uncommitted_bytes += row.size

    def has_kept_today(self, table: str, key: str) -> bool:
        """Returns True if an earlier value of a row was kept on this day, in UTC."""
        sql = "SELECT count(*) FROM cursorkit_earlier WHERE name = ? AND key = ? AND kept_at >= ?"
        today = self._now.partition("T")[0]
        return bool(self.database.scalar(sql, [table, to_bytes(key), today]))

    def files_of(self, chat_id: str) -> list[str]:
        """Returns the names of the files that the archive has of a chat."""
        if not self.may_have(f"{_FILES_OF}{chat_id}"):
            return []
        found = self._query("SELECT DISTINCT path FROM cursorkit_files WHERE chat = ?", chat_id)
        return [name for (path,) in found if os.path.isfile(self.root / (name := to_text(path)))]

    def put_file(self, name: str, source: Path, chat_id: str | None = None) -> bool:
        """Stages a copy of a file for the next commit. Returns False if it is there already."""
        target = self.root / name
        if (
            name not in self._arriving
            and target.is_file()
            and disk.has_same_content(source, target)
        ):
            return False
        disk.make_private_directories(target.parent)
        staged, status = disk.partial_name(target), source.stat()
        try:
            digest = copy_and_hash(source, staged, lambda length: None)
        except BaseException:
            staged.unlink(missing_ok=True)
            raise
        self._arriving[name] = digest
        os.utime(staged, ns=(status.st_atime_ns, status.st_mtime_ns))
        self._leaving.discard(name)
        self._queue_record("cursorkit_files", to_bytes(name), digest, chat_id, 1)
        self._queue_record(archive.SIZES_TABLE, digest, staged.stat().st_size)
        self._note_written(f"{_FILES_OF}{chat_id}")
        self.uncommitted_bytes += status.st_size
        return True

    def keep_file(self, source: Path, chat_id: str | None = None) -> None:
        """Saves a file's content among the earlier files, since no chat here has it or will.

        `chat_id` is the chat that it came from, if that is known.
        """
        if self.keeps_earlier:
            owner = chat_id and _former_owner(chat_id)
            self.put_file(f"{archive.EARLIER_FILES}/{hash_file(source)}", source, owner)

    def earlier_files_of(self, chat_id: str) -> list[str]:
        """Returns the names of the earlier files that are known to have come from a chat."""
        return self.files_of(_former_owner(chat_id))

    def remove_file(self, name: str) -> None:
        """Has the next commit delete a file."""
        self._leaving.add(name)
        self.database.run(
            "UPDATE cursorkit_files SET is_pending = 1 WHERE path = ?", to_bytes(name)
        )

    def commit(self) -> None:
        """Makes the rows durable, and then moves the staged files into place."""
        targets = [self.root / name for name in self._arriving]
        for target in targets:
            disk.sync(disk.partial_name(target))
        self.database.run("COMMIT; BEGIN IMMEDIATE")
        # What keeps a file's earlier content was put before the file that replaces it.
        for target in targets:
            if os.path.lexists(target):
                self._sync_directories()
            disk.rename(disk.partial_name(target), target, replacing=True)
            self._unsynced.add(target.parent)
        self._sync_directories()
        for name in self._leaving:
            disk.remove(self.root / name)
            disk.sync((self.root / name).parent)
        self.resolve_pending_hashes(self._arriving)
        self._arriving, self._leaving, self.uncommitted_bytes = {}, set(), 0

    def _sync_directories(self) -> None:
        """Flushes to disk each directory that has gained a file since the last commit."""
        while self._unsynced:
            disk.sync(self._unsynced.pop())

    def resolve_pending_hashes(self, known: dict[str, str]) -> None:
        """Keeps, of the hashes recorded for each file in transit, the one that it has now."""
        pending = list(self._query("SELECT DISTINCT path FROM cursorkit_files WHERE is_pending"))
        for (path,) in pending:
            file = self.root / to_text(path)
            digest = known.get(to_text(path)) or (hash_file(file) if file.is_file() else None)
            sql = "SELECT count(*) FROM cursorkit_files WHERE path = ? AND sha256 = ?"
            if digest is None or self.database.scalar(sql, [path, digest]):
                self.database.run(
                    "DELETE FROM cursorkit_files WHERE path = ? AND sha256 IS NOT ?", path, digest
                )
            self.database.run("UPDATE cursorkit_files SET is_pending = 0 WHERE path = ?", path)
        if pending:
            kept = "SELECT sha256 FROM cursorkit_files"
            self.database.run(f"DELETE FROM {archive.SIZES_TABLE} WHERE sha256 NOT IN ({kept})")
            self.database.run("COMMIT; BEGIN IMMEDIATE")


@contextmanager
def write_archive(
    root: Path,
    description: archive.ArchiveDescription,
    *,
    keeps_earlier: bool = True,
    is_large: bool = False,
) -> Iterator[ArchiveWriter]:
    """Opens an archive for writing, under its lock, and makes it if there is none.

    With `keeps_earlier`, every value that is replaced is kept. A new archive that `is_large` gets
    larger pages, which are quicker to write and to read.
    """
    disk.make_private_directories(root)
    with keeping_runs_out(), ExitStack() as stack:
        if (lock := try_lock(root / archive.LOCK)) is None:
            raise CursorkitError(f"Another cursorkit is writing to {root}. Wait for it to finish.")
        stack.callback(os.close, lock)
        if not os.path.lexists(root / archive.MARKER):
            _create_archive(root, description, is_large)
        for path in [file for file in walk(root) if file.name.endswith(disk.PARTIAL_SUFFIX)]:
            disk.remove(path)
        database = stack.enter_context(closing(OwnDatabase(root / archive.DATABASE)))
        database.run(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -16000; "
            f"PRAGMA secure_delete = {int(not keeps_earlier)}; BEGIN IMMEDIATE"
        )
        database.write_back_early()
        if archive.SIZES_TABLE not in database.tables:
            database.define(archive.SIZES_SCHEMA)
        writer = ArchiveWriter(root, database, keeps_earlier=keeps_earlier)
        writer.resolve_pending_hashes({})
        yield writer
        writer.commit()


def _create_archive(root: Path, description: archive.ArchiveDescription, is_large: bool) -> None:
    """Creates an empty archive in a directory, which only its owner can read."""
    with suppress(OSError):  # some file systems have no modes
        root.chmod(0o700)
    disk.make_private_directories((root / archive.DATABASE).parent)
    with (
        disk.atomic_write(root / archive.DATABASE, private=True) as file,
        closing(OwnDatabase(file.temporary)) as database,
    ):
        if is_large:
            database.run(f"PRAGMA page_size = {_LARGE_PAGE_BYTES}")
        database.run("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        create_tables(database)
        database.define(archive.SCHEMA)
    with disk.atomic_write(root / archive.MARKER, private=True) as file:
        file.temporary.write_bytes(description.encode())
