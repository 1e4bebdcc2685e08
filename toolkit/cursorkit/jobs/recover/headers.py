"""Gives recovered chats their workspace, from whatever index entry of theirs survives."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cursorkit import jsontext
from cursorkit.history import families, index
from cursorkit.history.model import Workspace
from cursorkit.history.workspaces import to_identifier
from cursorkit.jobs.recover.output import Origin, Output
from cursorkit.jobs.recover.reasons import Status
from cursorkit.jsontext import Json
from cursorkit.paths.platform import Platform
from cursorkit.storage.pages.record import Text, Value
from cursorkit.storage.pages.rows import HEADERS, Row

_CONTENT = (families.MESSAGE.encode(), families.RECORD.encode())
INDEX_KEYS = (families.GLOBAL_LIST.encode(), families.WORKSPACE_LIST.encode())


class _Entry(NamedTuple):
    rank: tuple[bool, float]
    header: dict[str, Json]
    origin: Origin


class ChatIndex:
    """Watches the rows go by, and notes which chats came back and what lists them."""

    def __init__(self) -> None:
        self.messages: Counter[str] = Counter()  # by chat; 0 for a chat with only its record
        self.with_record: set[str] = set()
        self._with_header: set[str] = set()
        self._entries: dict[str, _Entry] = {}

    @property
    def without_header(self) -> list[str]:
        return [chat for chat in self.messages if chat not in self._with_header]

    def note_recovered(self, table: str, row: Row) -> None:
        """A row that went into the main new database."""
        if row.value is None:
            return
        if table == HEADERS:
            self._with_header.add(jsontext.to_text(row.key))
        elif row.key.startswith(_CONTENT):
            key = jsontext.to_text(row.key)
            if chat := families.chat_of(key):
                is_message = key.startswith(families.MESSAGE)
                self.messages[chat] += is_message
                if not is_message:
                    self.with_record.add(chat)
        elif row.key in INDEX_KEYS:
            self._with_header.update(chat for chat, _ in _listed(row))

    def note_index(
        self,
        table: str,
        row: Row,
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
                header = {"workspaceIdentifier": to_identifier(*workspace)} | header
            rank = ("workspaceIdentifier" in header, index.recency(header))
            if chat not in self._entries or rank > self._entries[chat].rank:
                self._entries[chat] = _Entry(rank, header, origin)

    def write_headers(self, output: Output, target: Path) -> None:
        for chat in self.without_header:
            if entry := self._entries.get(chat):
                columns = index.derived_columns(chat, entry.header)
                values = tuple(_stored(columns[name]) for name in index.DERIVED_COLUMNS)
                try:
                    value = _stored(jsontext.dumps(entry.header))
                except RecursionError:
                    continue
                row = Row(Text(jsontext.to_bytes(chat)), value, values)
                output.add_row(target, Status.DERIVED, HEADERS, row, entry.origin)


def _listed(row: Row) -> list[tuple[str, dict[str, Json]]]:
    return list(index.listed_headers(jsontext.try_parse(row.value)))


def _stored(value: str | Value) -> Value:
    return Text(jsontext.to_bytes(value)) if isinstance(value, str) else value
