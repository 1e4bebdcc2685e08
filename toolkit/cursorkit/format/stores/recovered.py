"""Writes the databases that hold recovered rows, and reads how sure `recover` was of each row."""

import errno
import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw

from cursorkit.errors import CursorkitError, UnreadableError, VerificationError, explain_os_error
from cursorkit.format.keys import DISK_KV, HEADERS, ITEMS
from cursorkit.format.model import Source
from cursorkit.format.stores.raw_rows import RawRow
from cursorkit.sources.layout import DATABASE_NAME, Layout
from cursorkit.sources.versioned import parse_versioned
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.pages.record import Text, Value
from cursorkit.system.copying import create_private
from cursorkit.system.files import list_directory, open_buffered
from cursorkit.text.jsontext import as_dict, as_text, try_parse

FORMAT_VERSION = 1
PROVENANCE_NAME = "provenance.jsonl"
MAX_HEADER_BYTES = 8_000
UNLISTED = "unlisted"
"""The status of a row that the provenance file does not list."""
ALTERED = "altered"
"""The status of a row that is no longer as `recover` wrote it."""

_FORMAT_NAME = "cursorkit-recovery"
_WORKSPACES_FOLDER = "workspaces"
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
_VALUE_WITH_TEXT_AS_BYTES = "iif(typeof(value) = 'text', CAST(value AS BLOB), value)"
_KEY_COLUMNS = {ITEMS: "key", DISK_KV: "key", HEADERS: "composerId"}


@contextmanager
def explaining_write_errors(place: Path) -> Iterator[None]:
    """Turns a failure to write to `place`, such as a full disk, into an error with advice."""
    try:
        yield
    except (apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.ReadOnlyError) as error:
        raise _write_error(place, error) from error
    except OSError as error:
        if error.filename or error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise _write_error(place, error.strerror) from error


def _write_error(path: Path, cause: object) -> CursorkitError:
    """Returns the error that tells the user why a write failed, and how to make room."""
    return CursorkitError(
        f"Can't write to {path} or to the working directory: {cause}. Free some disk space, "
        "or set CURSORKIT_TMPDIR to another disk, and run the command again."
    )


def _placeholder(value: Value) -> str:
    """Returns the SQL placeholder that stores a value under its original SQLite type."""
    # The cast keeps bytes that are not valid UTF-8, which a Python string could not.
    return "CAST(? AS TEXT)" if isinstance(value, Text) else "?"


class _NewDatabase:
    """Creates a database that only the user can read, and fills it in a single transaction."""

    def __init__(self, path: Path, schema: str) -> None:
        self.path = path
        create_private(path).close()
        self._connection = apsw.Connection(os.fspath(path))
        # A run that fails removes the file, so there is nothing to roll back to.
        pragmas = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;"
        self._connection.execute(f"{pragmas} BEGIN; {schema}").fetchall()

    def _insert(self, table: str, values: tuple[Value, ...]) -> bool:
        """Inserts a row and returns True, or returns False if a constraint rejects the row."""
        placeholders = ", ".join(map(_placeholder, values))
        self._connection.execute(f"INSERT OR IGNORE INTO {table} VALUES ({placeholders})", values)
        return self._connection.changes() == 1

    def commit(self) -> None:
        """Commits the transaction that holds the schema and all the rows."""
        self._connection.execute("COMMIT")

    def close(self) -> None:
        """Closes the connection without committing, and ignores any error in closing it."""
        self._connection.close(True)


class RecoveredDatabase(_NewDatabase):
    """Writes recovered rows to a new `state.vscdb` that has Cursor's own tables."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, _CURSOR_SCHEMA)
        self._expected_checksum = 0  # the XOR of the fingerprints of all the rows

    def add(self, table: str, row: RawRow, sha256: bytes) -> bool:
        """Inserts a recovered row. Returns False, and writes nothing, if its key is taken."""
        was_added = self._insert(table, (row.key, *row.columns, row.value))
        if was_added:
            self._expected_checksum ^= _fingerprint(table, row.key, sha256)
        return was_added

    def finish(self) -> None:
        """Commits the rows, then reads them all back and checks that they are what was added."""
        self.commit()
        self.close()
        self._connection = apsw.Connection(os.fspath(self.path), flags=apsw.SQLITE_OPEN_READONLY)
        checksum = 0
        for table, key_column in _KEY_COLUMNS.items():
            query = f"SELECT CAST({key_column} AS BLOB), {_VALUE_WITH_TEXT_AS_BYTES} FROM {table}"
            for key, value in self._connection.execute(query):
                checksum ^= _fingerprint(table, key, value_sha256(value))
        self.close()
        if checksum != self._expected_checksum:
            raise VerificationError(
                f"{self.path} does not hold what was written to it. Try another disk."
            )


def value_sha256(value: Value) -> bytes:
    """Returns the SHA-256 of an SQLite value.

    It hashes the bytes of a text or blob, the decimal spelling of a number, or nothing for NULL.
    """
    if isinstance(value, bytes):
        data = value
    elif value is None:
        data = b""
    else:
        data = repr(value).encode()
    return hashlib.sha256(data).digest()


def _fingerprint(table: str, key: bytes, sha256: bytes) -> int:
    """Hashes a row's table, key and value digest into a number that can go into a checksum."""
    return int.from_bytes(hashlib.sha256(table.encode() + sha256 + key).digest())


def _is_utf8(data: bytes) -> bool:
    """Returns True if the bytes are valid UTF-8."""
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return False
    return True


class SetAsideDatabase(_NewDatabase):
    """Writes what `recover` sets aside: older versions, doubtful rows and fragments, labelled."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, _SET_ASIDE_SCHEMA)

    def add(
        self, status: str, reason: str, source: str, table: str | None, key: Value, value: Value
    ) -> int:
        """Stores one set-aside row with its status, reason and source, and returns its new id."""
        if isinstance(value, Text) and not _is_utf8(value):
            value = bytes(value)  # as a blob, since most SQLite clients fail on such text
        labels = [
            Text(label.encode("utf-8", "backslashreplace")) for label in (status, reason, source)
        ]
        table_name = Text(table.encode()) if table else None
        self._insert("rows", (None, *labels, table_name, key, value))
        return self._connection.last_insert_rowid()


def recovery_directory(layout: Layout) -> Path | None:
    """Returns the directory of a database that `recover` wrote, or None for any other data."""
    if layout.lone_database is None:
        return None
    directory = layout.lone_database.parent
    if directory.parent.name == _WORKSPACES_FOLDER:
        directory = directory.parents[1]
    return directory if (directory / PROVENANCE_NAME).is_file() else None


def recovered_subject(layout: Layout) -> tuple[str, str] | None:
    """Returns the user and the host whose data `recover` took a database's rows from, if known."""
    directory = recovery_directory(layout)
    if directory is None:
        return None
    with suppress(OSError), open_buffered(directory / PROVENANCE_NAME) as lines:
        header = as_dict(try_parse(lines.readline(MAX_HEADER_BYTES)))
        user, host = as_text(header.get("user")), as_text(header.get("host"))
        if user and host:
            return user, host
    return None


def provenance_of(layout: Layout) -> "Provenance | None":
    """Returns the provenance of a database that `recover` wrote, or None for any other data."""
    directory = recovery_directory(layout)
    return Provenance(directory) if directory else None


class Provenance:
    """Reads the provenance file of a `recover` directory, which gives each row's status."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        # The key is the hash of a row's file, table and key, as there may be millions of rows.
        self._statuses: dict[int, str] = {}
        self._digests: dict[int, int] = {}
        self._row_counts: Counter[str | None] = Counter()
        self.sources: set[str] = set()
        """The files that the recovered rows were found in."""
        file = directory / PROVENANCE_NAME
        if not file.is_file():
            raise CursorkitError(
                f"{directory} has no {PROVENANCE_NAME}. Give a directory made by "
                "`cursorkit recover`."
            )
        try:
            with open_buffered(file) as lines:
                header = lines.readline(MAX_HEADER_BYTES)
                _check_header(file, header)
                self.user = as_text(as_dict(try_parse(header)).get("user"))
                """The user whose data the rows were recovered from, if the file says."""
                for line in lines:
                    row = as_dict(try_parse(line))
                    address = tuple(
                        as_text(row.get(name)) for name in ("stored_in", "table", "key")
                    )
                    status = as_text(row.get("status"))
                    if status and row.get("id") is None:  # only a set-aside row has an id
                        self._statuses[hash(address)] = status
                        self._digests[hash(address)] = hash(as_text(row.get("sha256")))
                        self._row_counts[address[0]] += 1
                        self.sources.add(as_text(row.get("source")) or "")
        except OSError as error:
            raise UnreadableError(explain_os_error(error, file)) from error

    def databases(self) -> list[Path]:
        """Returns the recovered databases in the directory: the global one and each workspace's."""
        folders = [self._directory, *list_directory(self._directory / _WORKSPACES_FOLDER)]
        files = (folder / DATABASE_NAME for folder in folders)
        return [file for file in files if file.is_file()]

    def mark_altered(self, database: Database) -> int:
        """Gives the status `ALTERED` to each row that is not as `recover` wrote it.

        Returns how many rows of the database are altered, added or gone.
        """
        stored_in = database.path.relative_to(self._directory).as_posix()
        rows = as_written = 0
        for table, key_column in _KEY_COLUMNS.items():
            query = f"SELECT CAST({key_column} AS BLOB), {_VALUE_WITH_TEXT_AS_BYTES} FROM {table}"
            for key, value in database.query(query, ()) if database.has(table) else ():
                address = stored_in, table, key.decode("utf-8", "backslashreplace")
                rows += 1
                if self._digests.get(hash(address)) == hash(value_sha256(value).hex()):
                    as_written += 1
                elif hash(address) in self._statuses:
                    self._statuses[hash(address)] = ALTERED
        return max(rows, self._row_counts[stored_in]) - as_written

    def status_of(self, source: Source) -> str:
        """Returns the status that `recover` gave a row, or `UNLISTED` if it gave none."""
        if not source.file.is_relative_to(self._directory):
            return UNLISTED
        stored_in = source.file.relative_to(self._directory).as_posix()
        return self._statuses.get(hash((stored_in, source.table, source.key)), UNLISTED)


def _check_header(file: Path, line: bytes) -> None:
    """Raises unless the first line of a provenance file names a format that this version reads."""
    try:
        parse_versioned(file, line, dict, _FORMAT_NAME, FORMAT_VERSION)
    except ValueError:
        raise CursorkitError(f"{file} is damaged. Run `cursorkit recover` again.") from None
