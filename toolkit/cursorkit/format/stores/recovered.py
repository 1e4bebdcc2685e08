"""Writes the databases that hold recovered rows, and reads how sure `recover` was of each row."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from cursorkit.errors import CursorkitError, UnreadableError, VerificationError, explain_os_error
from cursorkit.format.keys import DISK_KV, HEADERS, ITEMS
from cursorkit.format.model import Source
from cursorkit.format.stores.raw_rows import RawRow
from cursorkit.sources.layout import DATABASE_NAME, Layout
from cursorkit.sources.versioned import parse_versioned
from cursorkit.sqlite.pages.record import Text, Value
from cursorkit.system.copying import create_private
from cursorkit.system.files import list_directory
from cursorkit.text.jsontext import as_dict, as_text, try_parse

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


PROVENANCE_NAME = "provenance.jsonl"
UNLISTED = "unlisted"
_FORMAT = "cursorkit-recovery"
_WORKSPACES = "workspaces"


def provenance_of(layout: Layout) -> "Provenance | None":
    """None unless the data is a database that `recover` wrote."""
    if layout.lone_database is None:
        return None
    directory = layout.lone_database.parent
    directory = directory.parents[1] if directory.parent.name == _WORKSPACES else directory
    return Provenance(directory) if (directory / PROVENANCE_NAME).is_file() else None


class Provenance:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._statuses: dict[int, str] = {}  # by hash, as there may be millions of keys
        self.sources: set[str] = set()
        """The files that the rows were found in."""
        file = directory / PROVENANCE_NAME
        if not file.is_file():
            raise CursorkitError(
                f"{directory} has no {PROVENANCE_NAME}. Give a directory made by "
                "`cursorkit recover`."
            )
        try:
            with file.open("rb") as lines:
                _check_header(file, lines.readline(1000))
                for row in (as_dict(try_parse(line)) for line in lines):
                    place = tuple(as_text(row.get(name)) for name in ("stored_in", "table", "key"))
                    if (status := as_text(row.get("status"))) and row.get("id") is None:
                        self._statuses[hash(place)] = status
                        self.sources.add(as_text(row.get("source")) or "")
        except OSError as error:
            raise UnreadableError(explain_os_error(error, file)) from error

    def databases(self) -> list[Path]:
        folders = [self._directory, *list_directory(self._directory / _WORKSPACES)]
        return [each / DATABASE_NAME for each in folders if (each / DATABASE_NAME).is_file()]

    def status_of(self, source: Source) -> str:
        if not source.file.is_relative_to(self._directory):
            return UNLISTED
        stored_in = source.file.relative_to(self._directory).as_posix()
        return self._statuses.get(hash((stored_in, source.table, source.key)), UNLISTED)


def _check_header(file: Path, line: bytes) -> None:
    try:
        parse_versioned(file, line, dict, _FORMAT, FORMAT_VERSION)
    except ValueError:
        raise CursorkitError(f"{file} is damaged. Run `cursorkit recover` again.") from None
