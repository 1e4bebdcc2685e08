"""Grades the recovered rows and writes them to the destination, each chat with its workspace.

The codes are part of the stored format.
"""

from collections import Counter
from contextlib import ExitStack, suppress
from enum import StrEnum
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

import msgspec

from cursorkit.chats.profile import Subject
from cursorkit.format import indexes, keys
from cursorkit.format.indexes.header_table import DERIVED_COLUMNS, derived_columns
from cursorkit.format.indexes.headers import is_blanked, recency, with_workspace, workspace_id_in
from cursorkit.format.keys import HEADERS
from cursorkit.format.model import Workspace
from cursorkit.format.stores.raw_rows import RawRow
from cursorkit.format.stores.recovered import (
    FORMAT_VERSION,
    RecoveredDatabase,
    SetAsideDatabase,
    value_sha256,
)
from cursorkit.paths.location import Platform
from cursorkit.sources.outputs import require_empty
from cursorkit.sqlite.pages.record import Text, Value
from cursorkit.system import disk
from cursorkit.system.copying import create_private
from cursorkit.system.disk import make_private_directories
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json


class RowStatus(StrEnum):
    """Grades how far a recovered row can be trusted."""

    EXACT = "exact"  # whole, and the newest version that was found
    DERIVED = "derived"  # a chat's header, built from its entry in an index
    OLDER = "older"  # whole, but the key has a newer version
    DOUBTFUL = "doubtful"  # every byte was found, but some may not be the row's own
    PARTIAL = "partial"  # some of the bytes are missing


class Reason(StrEnum):
    """Says why a row is not graded exact."""

    NEWER_VERSION = "newer-version"
    MAYBE_REUSED = "pages-maybe-reused"  # its overflow pages may have served another row since
    BAD_CONTENT = "bad-content"  # its value fails the check for its kind, such as a hash
    UNVERIFIABLE = "unverifiable"  # nothing can confirm its bytes
    UNCOMMITTED = "uncommitted"  # its page is from a write that was not shown to be committed
    OVERWRITTEN = "overwritten"  # other data has replaced a part of it
    PAGES_MISSING = "pages-missing"  # its chain of overflow pages can't be followed to the end
    NO_KEY = "no-key"  # it is text from overflow pages whose cell is gone


PROVENANCE_NAME = "provenance.jsonl"
BEST_GUESS = "best_guess"
"""Marks in the provenance a set-aside row that is whole, fits its key, and is the best found."""
SET_ASIDE_NAME = "set-aside.sqlite"
INDEX_KEYS = (indexes.GLOBAL_LIST.key.encode(), indexes.WORKSPACE_LIST.key.encode())
"""The keys of the rows that hold a list of chats."""
_CONTENT_PREFIXES = (keys.MESSAGE.prefix.encode(), keys.RECORD.prefix.encode())
_UNFINISHED_SUFFIX = ".unfinished"

Origin = dict[str, Any]
"""The fields of the provenance file that say where a row was found."""

_encode_json = msgspec.json.Encoder().encode


def printable_path(path: Path | str) -> str:
    """Returns a path as text that JSON can hold, with anything that isn't valid Unicode escaped."""
    return str(path).encode("utf-8", "backslashreplace").decode()


class RecoveryOutput:
    """Writes a recovery's new databases, its set-aside rows and its provenance file.

    As a context manager, it removes all of them again if the block fails.
    """

    def __init__(self, directory: Path, subject: Subject) -> None:
        self.directory = directory
        self._subject = subject
        self.counts: Counter[RowStatus] = Counter()
        self.doubtful_included = 0
        self._databases: dict[Path, RecoveredDatabase] = {}
        self._open_files = ExitStack()

    def __enter__(self) -> Self:
        require_empty(self.directory)
        with ExitStack() as cleanup:
            cleanup.enter_context(disk.output_directory(self.directory, PROVENANCE_NAME))
            cleanup.push(self._close_files)
            provenance = create_private(self.directory / PROVENANCE_NAME)
            self._provenance = self._open_files.enter_context(provenance)
            names = {name: printable_path(text) for name, text in self._subject._asdict().items()}
            self._write_provenance(
                {"format": "cursorkit-recovery", "version": FORMAT_VERSION, **names}
            )
            self._set_aside = SetAsideDatabase(self.directory / SET_ASIDE_NAME)
            self._open_files.callback(self._set_aside.close)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if kind is not None:
            self._cleanup.__exit__(kind, error, trace)
            return
        with self._cleanup:
            self._set_aside.commit()
            self._open_files.close()
            disk.sync(self.directory / PROVENANCE_NAME)

    def _close_files(self, *error: object) -> None:
        """Closes the files that a failure has left open, so that they can be removed."""
        with suppress(OSError):
            self._open_files.close()

    def database(self, target: Path) -> RecoveredDatabase:
        """Returns the new database at a path within the directory, and creates it on first use."""
        if target not in self._databases:
            make_private_directories((self.directory / target).parent)
            # It gets its name only once verified, so a killed run leaves nothing that looks whole.
            database = RecoveredDatabase(self.directory / f"{target}{_UNFINISHED_SUFFIX}")
            self._open_files.callback(database.close)
            self._databases[target] = database
        return self._databases[target]

    def finish(self, target: Path) -> bool:
        """Verifies a new database and gives it its name. Returns False if it was never created."""
        database = self._databases.pop(target, None)
        if database:
            database.finish()
            database.path.replace(self.directory / target)
        return database is not None

    def add_row(
        self,
        target: Path,
        status: RowStatus,
        table: str,
        row: RawRow,
        origin: Origin,
        reason: Reason | None = None,
    ) -> bool:
        """Adds a row to a new database and logs its origin. Returns False if its key is taken."""
        sha256 = value_sha256(row.value)
        added = self.database(target).add(table, row, sha256)
        if added:
            stored = {"stored_in": target.as_posix(), "id": None}
            if status is RowStatus.DOUBTFUL:
                self.doubtful_included += 1
            self._record_row(status, reason, table, row.key, row.value, sha256, stored | origin)
        return added

    def set_aside(
        self,
        status: RowStatus,
        reason: Reason,
        table: str | None,
        key: Text | None,
        value: Value,
        origin: Origin,
    ) -> None:
        """Stores an older, doubtful or partial row in the set-aside file, and logs its origin."""
        row_id = self._set_aside.add(status, reason, origin["source"], table, key, value)
        stored = {"stored_in": SET_ASIDE_NAME, "id": row_id}
        self._record_row(status, reason, table, key, value, value_sha256(value), stored | origin)

    def _record_row(
        self,
        status: RowStatus,
        reason: Reason | None,
        table: str | None,
        key: bytes | None,
        value: Value,
        sha256: bytes,
        location_fields: Origin,
    ) -> None:
        """Counts a row under its grade, and writes its line of the provenance file."""
        self.counts[status] += 1
        self._write_provenance(
            {
                "status": status,
                "reason": reason,
                "table": table,
                "key": None if key is None else key.decode("utf-8", "backslashreplace"),
                "bytes": len(value) if isinstance(value, bytes) else 0,
                "sha256": sha256.hex(),
                **location_fields,
            }
        )

    def _write_provenance(self, line: dict[str, Any]) -> None:
        """Appends one line of JSON to the provenance file."""
        self._provenance.write(_encode_json(line) + b"\n")


class _IndexEntry(NamedTuple):
    """Holds a chat's header as some index had it, and where that index was found."""

    rank: tuple[bool, bool, float]
    """Whether it names a workspace, is from before any deletion, and its time. The highest wins."""
    header: dict[str, Json]
    origin: Origin


class RecoveredChats:
    """Tracks which chats the recovered rows belong to, and the best header found for each."""

    def __init__(self) -> None:
        self.message_counts: Counter[str] = Counter()  # by chat; 0 for a chat with only its record
        self.with_record: set[str] = set()
        self._with_header: set[str] = set()
        self._best_entries: dict[str, _IndexEntry] = {}

    @property
    def without_header(self) -> list[str]:
        """Returns the ids of the recovered chats that no recovered index lists."""
        return [chat_id for chat_id in self.message_counts if chat_id not in self._with_header]

    def note_recovered(self, table: str, row: RawRow) -> None:
        """Notes which chat a row in the new main database belongs to, or which chats it lists."""
        if row.value is None:
            return
        if table == HEADERS:
            self._with_header.add(jsontext.to_text(row.key))
        elif row.key.startswith(_CONTENT_PREFIXES):
            key = jsontext.to_text(row.key)
            if chat_id := keys.chat_of(key):
                if keys.MESSAGE.has(key):
                    self.message_counts[chat_id] += 1
                else:
                    self.message_counts.setdefault(chat_id, 0)
                    self.with_record.add(chat_id)
        elif row.key in INDEX_KEYS:
            self._with_header.update(chat_id for chat_id, _ in _headers_in_list(row))

    def note_headers(
        self,
        table: str,
        row: RawRow,
        origin: Origin,
        workspace: tuple[Workspace, Platform] | None = None,
    ) -> None:
        """Keeps the best header of each chat, from a whole row of any age that holds headers.

        For a row of a workspace's database, only recovered chats count, and a header that names
        no workspace is bound to `workspace`.
        """
        if table == HEADERS:
            header = jsontext.as_dict(jsontext.try_parse(row.value))
            headers = [(jsontext.to_text(row.key), header)] if header else []
        elif row.key in INDEX_KEYS:
            headers = _headers_in_list(row)
        else:
            return
        for chat_id, header in headers:
            if workspace:
                if chat_id not in self.message_counts:
                    continue
                if not workspace_id_in(header):
                    header = with_workspace(header, *workspace)
            rank = (workspace_id_in(header) is not None, not is_blanked(header), recency(header))
            if chat_id not in self._best_entries or rank > self._best_entries[chat_id].rank:
                self._best_entries[chat_id] = _IndexEntry(rank, header, origin)

    def write_headers(self, output: RecoveryOutput, target: Path) -> None:
        """Adds a derived header row for each recovered chat that lacks one, if an index had it."""
        for chat_id in self.without_header:
            if entry := self._best_entries.get(chat_id):
                columns = derived_columns(chat_id, entry.header)
                values = tuple(_as_sqlite_value(columns[name]) for name in DERIVED_COLUMNS)
                try:
                    value = _as_sqlite_value(jsontext.dumps(entry.header))
                except RecursionError:
                    continue
                row = RawRow(Text(jsontext.to_bytes(chat_id)), value, values)
                output.add_row(target, RowStatus.DERIVED, HEADERS, row, entry.origin)


def _headers_in_list(row: RawRow) -> list[tuple[str, dict[str, Json]]]:
    """Returns the id and the header of each chat in a row that holds a list of chats."""
    return list(indexes.GLOBAL_LIST.headers_in(jsontext.try_parse(row.value)))


def _as_sqlite_value(value: str | Value) -> Value:
    """Encodes a string as SQLite text, and returns any other value unchanged."""
    return Text(jsontext.to_bytes(value)) if isinstance(value, str) else value
