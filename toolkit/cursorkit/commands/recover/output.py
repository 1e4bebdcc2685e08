"""Writes the recovered rows under the destination directory, each chat with its workspace."""

from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

import msgspec

from cursorkit.commands.recover.reasons import Reason, RowStatus
from cursorkit.format import indexes, keys
from cursorkit.format.indexes.header_table import DERIVED_COLUMNS, derived_columns
from cursorkit.format.indexes.headers import bound, bound_to, recency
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

PROVENANCE_NAME = "provenance.jsonl"
SET_ASIDE_NAME = "set-aside.sqlite"
_UNFINISHED = ".unfinished"

Origin = dict[str, Any]
"""Where a row was found, in the provenance file's fields."""

_encode = msgspec.json.Encoder().encode


def printable(path: Path) -> str:
    """A file name that is not valid Unicode can't go into JSON as it is."""
    return str(path).encode("utf-8", "backslashreplace").decode()


class RecoveryOutput:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.counts: Counter[RowStatus] = Counter()
        self.doubtful_included = 0
        self._databases: dict[Path, RecoveredDatabase] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        require_empty(self.directory)
        with ExitStack() as opening:
            opening.enter_context(disk.output_directory(self.directory, PROVENANCE_NAME))
            opening.push(self._close_files)
            provenance = create_private(self.directory / PROVENANCE_NAME)
            self._provenance = self._stack.enter_context(provenance)
            self._log({"format": "cursorkit-recovery", "version": FORMAT_VERSION})
            self._set_aside = SetAsideDatabase(self.directory / SET_ASIDE_NAME)
            self._stack.callback(self._set_aside.close)
            self._closing = opening.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if kind is not None:
            self._closing.__exit__(kind, error, trace)
            return
        with self._closing:
            self._set_aside.commit()
            self._stack.close()
            disk.sync(self.directory / PROVENANCE_NAME)

    def _close_files(self, *error: object) -> None:
        """Closes whatever a failure has left open, so that it can be removed."""
        with suppress(OSError):
            self._stack.close()

    def database(self, target: Path) -> RecoveredDatabase:
        """The new database at this path within the directory, made on first use."""
        if target not in self._databases:
            make_private_directories((self.directory / target).parent)
            # It gets its name only once verified, so a killed run leaves nothing that looks whole.
            database = RecoveredDatabase(self.directory / f"{target}{_UNFINISHED}")
            self._stack.callback(database.close)
            self._databases[target] = database
        return self._databases[target]

    def finish(self, target: Path) -> bool:
        """Verify the database and give it its name. False if it was never needed."""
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
        sha256 = value_sha256(row.value)
        added = self.database(target).add(table, row, sha256)
        if added:
            stored = {"stored_in": target.as_posix(), "id": None}
            self.doubtful_included += status is RowStatus.DOUBTFUL
            self._describe(status, reason, table, row.key, row.value, sha256, stored | origin)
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
        number = self._set_aside.add(status, reason, origin["source"], table, key, value)
        stored = {"stored_in": SET_ASIDE_NAME, "id": number}
        self._describe(status, reason, table, key, value, value_sha256(value), stored | origin)

    def _describe(
        self,
        status: RowStatus,
        reason: Reason | None,
        table: str | None,
        key: bytes | None,
        value: Value,
        sha256: bytes,
        whereabouts: Origin,
    ) -> None:
        self.counts[status] += 1
        self._log(
            {
                "status": status,
                "reason": reason,
                "table": table,
                "key": None if key is None else key.decode("utf-8", "backslashreplace"),
                "bytes": len(value) if isinstance(value, bytes) else 0,
                "sha256": sha256.hex(),
                **whereabouts,
            }
        )

    def _log(self, line: dict[str, Any]) -> None:
        self._provenance.write(_encode(line) + b"\n")


_CONTENT = (keys.MESSAGE.prefix.encode(), keys.RECORD.prefix.encode())
INDEX_KEYS = (indexes.GLOBAL_LIST.key.encode(), indexes.WORKSPACE_LIST.key.encode())


class _Entry(NamedTuple):
    rank: tuple[bool, float]
    header: dict[str, Json]
    origin: Origin


class RecoveredChats:
    """Watches the rows go by, and notes which chats came back and what lists them."""

    def __init__(self) -> None:
        self.messages: Counter[str] = Counter()  # by chat; 0 for a chat with only its record
        self.with_record: set[str] = set()
        self._with_header: set[str] = set()
        self._entries: dict[str, _Entry] = {}

    @property
    def without_header(self) -> list[str]:
        return [chat for chat in self.messages if chat not in self._with_header]

    def note_recovered(self, table: str, row: RawRow) -> None:
        """A row that went into the main new database."""
        if row.value is None:
            return
        if table == HEADERS:
            self._with_header.add(jsontext.to_text(row.key))
        elif row.key.startswith(_CONTENT):
            key = jsontext.to_text(row.key)
            if chat := keys.chat_of(key):
                is_message = keys.MESSAGE.has(key)
                self.messages[chat] += is_message
                if not is_message:
                    self.with_record.add(chat)
        elif row.key in INDEX_KEYS:
            self._with_header.update(chat for chat, _ in _listed(row))

    def note_index(
        self,
        table: str,
        row: RawRow,
        origin: Origin,
        workspace: tuple[Workspace, Platform] | None = None,
    ) -> None:
        """A whole row of any age, which may be a header or a list of them."""
        if table == HEADERS:
            header = jsontext.as_dict(jsontext.try_parse(row.value))
            listed = [(jsontext.to_text(row.key), header)] if header else []
        elif row.key in INDEX_KEYS:
            listed = _listed(row)
        else:
            return
        for chat, header in listed:
            if workspace:
                if chat not in self.messages:
                    continue
                header = header if bound_to(header) else bound(header, *workspace)
            rank = (bound_to(header) is not None, recency(header))
            if chat not in self._entries or rank > self._entries[chat].rank:
                self._entries[chat] = _Entry(rank, header, origin)

    def write_headers(self, output: RecoveryOutput, target: Path) -> None:
        for chat in self.without_header:
            if entry := self._entries.get(chat):
                columns = derived_columns(chat, entry.header)
                values = tuple(_stored(columns[name]) for name in DERIVED_COLUMNS)
                try:
                    value = _stored(jsontext.dumps(entry.header))
                except RecursionError:
                    continue
                row = RawRow(Text(jsontext.to_bytes(chat)), value, values)
                output.add_row(target, RowStatus.DERIVED, HEADERS, row, entry.origin)


def _listed(row: RawRow) -> list[tuple[str, dict[str, Json]]]:
    return list(indexes.GLOBAL_LIST.headers_in(jsontext.try_parse(row.value)))


def _stored(value: str | Value) -> Value:
    return Text(jsontext.to_bytes(value)) if isinstance(value, str) else value
