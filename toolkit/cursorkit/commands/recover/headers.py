"""Gives recovered chats their workspace, from whatever index entry of theirs survives."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cursorkit.commands.recover.output import Origin, RecoveryOutput
from cursorkit.commands.recover.reasons import RowStatus
from cursorkit.format import indexes, keys
from cursorkit.format.headers import bound, bound_to, recency
from cursorkit.format.indexes.header_table import DERIVED_COLUMNS, derived_columns
from cursorkit.format.model import Workspace
from cursorkit.format.raw_rows import RawRow
from cursorkit.format.tables import HEADERS
from cursorkit.paths.platform import Platform
from cursorkit.sqlite.pages.record import Text, Value
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json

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
