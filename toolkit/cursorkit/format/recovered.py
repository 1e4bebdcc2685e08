"""Creates the databases that hold recovered rows. It never opens one that exists."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from cursorkit.errors import CursorkitError, VerificationError
from cursorkit.format.raw_rows import RawRow
from cursorkit.format.tables import DISK_KV, HEADERS, ITEMS
from cursorkit.sqlite.pages.record import Text, Value
from cursorkit.system.copying import create_private

FORMAT_VERSION = 1

_CURSOR_SCHEMA = """
PRAGMA user_version = 1;
CREATE TABLE ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
CREATE TABLE cursorDiskKV (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
CREATE TABLE composerHeaders (composerId TEXT PRIMARY KEY, workspaceId TEXT, createdAt INTEGER,
  lastUpdatedAt INTEGER, isArchived INTEGER, isSubagent INTEGER, recency INTEGER,
  checkpointAt INTEGER, subagentTypeName TEXT, value TEXT);
"""
_SET_ASIDE_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE rows (id INTEGER PRIMARY KEY, status TEXT NOT NULL, reason TEXT NOT NULL,
  source TEXT NOT NULL, table_name TEXT, key TEXT, value BLOB);
"""
_STORED_VALUE = "iif(typeof(value) = 'text', CAST(value AS BLOB), value)"
_KEY_COLUMNS = {ITEMS: "key", DISK_KV: "key", HEADERS: "composerId"}


@contextmanager
def write_failures(place: Path) -> Iterator[None]:
    """Explain a failure to write, such as a full disk."""
    try:
        yield
    except (apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.ReadOnlyError) as error:
        raise _cannot_write(place, error) from error
    except OSError as error:
        if error.filename or error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise _cannot_write(place, error.strerror) from error


def _cannot_write(place: Path, cause: object) -> CursorkitError:
    return CursorkitError(
        f"Can't write to {place} or to the working directory: {cause}. Free some disk space, "
        "or set CURSORKIT_TMPDIR to another disk, and run the command again."
    )


def _placeholder(value: Value) -> str:
    # The cast keeps bytes that are not valid UTF-8, which a Python string could not.
    return "CAST(? AS TEXT)" if isinstance(value, Text) else "?"


class _NewDatabase:
    def __init__(self, path: Path, schema: str) -> None:
        self.path = path
        create_private(path).close()
        self._connection = apsw.Connection(os.fspath(path))
        # A run that fails removes the file, so there is nothing to roll back to.
        pragmas = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;"
        self._connection.execute(f"{pragmas} BEGIN; {schema}").fetchall()

    def _insert(self, table: str, values: tuple[Value, ...]) -> bool:
        marks = ", ".join(map(_placeholder, values))
        self._connection.execute(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", values)
        return self._connection.changes() == 1

    def commit(self) -> None:
        self._connection.execute("COMMIT")

    def close(self) -> None:
        self._connection.close(True)


class RecoveredDatabase(_NewDatabase):
    """A new `state.vscdb`, laid out as Cursor's own."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, _CURSOR_SCHEMA)
        self._expected = 0

    def add(self, table: str, row: RawRow, sha256: bytes) -> bool:
        """False, and nothing written, if the key is taken."""
        added = self._insert(table, (row.key, *row.columns, row.value))
        if added:
            self._expected ^= _fingerprint(table, row.key, sha256)
        return added

    def finish(self) -> None:
        """Commit, then read every row back from the file and compare it with what was found."""
        self.commit()
        self.close()
        self._connection = apsw.Connection(os.fspath(self.path), flags=apsw.SQLITE_OPEN_READONLY)
        found = 0
        for table, key_column in _KEY_COLUMNS.items():
            query = f"SELECT CAST({key_column} AS BLOB), {_STORED_VALUE} FROM {table}"
            for key, value in self._connection.execute(query):
                found ^= _fingerprint(table, key, value_sha256(value))
        self.close()
        if found != self._expected:
            raise VerificationError(
                f"{self.path} does not hold what was written to it. Try another disk."
            )


def value_sha256(value: Value) -> bytes:
    """Of a string's bytes; of a number's decimal spelling; of nothing for NULL."""
    data = value if isinstance(value, bytes) else b"" if value is None else repr(value).encode()
    return hashlib.sha256(data).digest()


def _fingerprint(table: str, key: bytes, sha256: bytes) -> int:
    return int.from_bytes(hashlib.sha256(table.encode() + sha256 + key).digest())


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return False
    return True


class SetAsideDatabase(_NewDatabase):
    """Older versions, doubtful rows and fragments, each with its label."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, _SET_ASIDE_SCHEMA)

    def add(
        self, status: str, reason: str, source: str, table: str | None, key: Value, value: Value
    ) -> int:
        """Returns the row's id."""
        if isinstance(value, Text) and not _is_utf8(value):
            value = bytes(value)  # most SQLite clients fail on such text
        labels = (
            Text(text.encode("utf-8", "backslashreplace")) for text in (status, reason, source)
        )
        self._insert("rows", (None, *labels, Text(table.encode()) if table else None, key, value))
        return self._connection.last_insert_rowid()
