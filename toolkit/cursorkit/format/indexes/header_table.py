"""From about Cursor 3.9: a table with a header in each row, and columns derived from it."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.indexes.base import Entry, HeaderEdit, Index, RowWriter
from cursorkit.format.indexes.headers import bound_to, number, parent_id, recency
from cursorkit.format.indexes.json_lists import GlobalList
from cursorkit.format.keys import HEADERS, KEY_VALUE_TABLES
from cursorkit.format.messages.records import check_value
from cursorkit.format.model import Attribution, Source
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Rows, Scalar, text_row
from cursorkit.text.jsontext import Json, as_dict, as_text, dig, try_parse

_GATE_FLAG = "composer.composerHeaders.tableGateEnabled"
_OWNER = "workspaceId"
DERIVED_COLUMNS = (
    "workspaceId",
    "createdAt",
    "lastUpdatedAt",
    "isArchived",
    "isSubagent",
    "recency",
    "checkpointAt",
    "subagentTypeName",
)


def derived_columns(chat_id: str, header: Json) -> dict[str, Scalar]:
    """The columns that Cursor computes from a header whenever it saves one."""
    is_child = chat_id.startswith("task-") or parent_id(header)
    return {
        "workspaceId": bound_to(header),
        "createdAt": number(header.get("createdAt")),
        "lastUpdatedAt": number(header.get("lastUpdatedAt")),
        "isArchived": int(bool(header.get("isArchived"))),
        "isSubagent": int(bool(is_child) and not header.get("isBestOfNSubcomposer")),
        "recency": recency(header),
        "checkpointAt": number(header.get("conversationCheckpointLastUpdatedAt")),
        "subagentTypeName": as_text(dig(header, "subagentInfo", "subagentTypeName")) or "",
    }


class HeaderTable(Index):
    attribution = Attribution.HEADER_TABLE
    is_global = True

    def holds(self, table: str, key: str) -> bool:
        return table == HEADERS

    def chat_of(self, key: str) -> str | None:
        return key

    def entries(
        self, rows: Rows, workspace_id: str | None = None, only: Collection[str] | None = None
    ) -> Iterator[Entry]:
        wanted = rows.scan(HEADERS) if only is None else (rows.get(HEADERS, each) for each in only)
        for row in filter(None, wanted):
            if row.key:
                header = as_dict(try_parse(row.value))
                try:
                    cells = rows.columns(HEADERS, row.key, [_OWNER])
                except UnreadableError:  # its text is not UTF-8
                    cells = {}
                column = as_text(cells[_OWNER]) or "" if cells else None
                source = Source(rows.path, HEADERS, row.key)
                yield Entry(row.key, header, bound_to(header) or column or None, source, column)

    def chats_beginning(self, rows: Rows, start: str) -> list[str]:
        return list(rows.keys(HEADERS, start))

    def note_skipped(self, rows: Rows, warnings: Warnings) -> None:
        for row in rows.scan(HEADERS):
            check_value(row, Source(rows.path, HEADERS, row.key), warnings)
            if not row.key:
                warnings.add(f"Skipped a row of {rows.path}, {HEADERS}: it has no chat id.")

    def exists(self, rows: Rows) -> bool:
        return rows.has(HEADERS)

    def is_active(self, rows: Rows) -> bool:
        def flag(key: str) -> bytes | None:
            found = (rows.get(table, key) for table in KEY_VALUE_TABLES)
            return next((row.value for row in found if row), None)

        if not self.exists(rows):
            return False
        gate, has_list = flag(_GATE_FLAG), GlobalList().is_active(rows)
        if flag(keys.TABLE_RULES_FLAG.key()) in (b"1", b"true") or gate == b"true" or not has_list:
            return True
        return gate != b"false" and next(rows.keys(HEADERS), None) is not None

    def put(self, editor: RowWriter, headers: Mapping[str, Json]) -> bool:
        for chat_id, header in headers.items():
            row = text_row(chat_id, header)  # Cursor drops a header that is stored as a BLOB
            editor.set_index_row(HEADERS, row, derived_columns(chat_id, header))
        return True

    def rebind(self, editor: RowWriter, chat_ids: Collection[str], edit: HeaderEdit) -> set[str]:
        """The JSON and its column change together, and no other byte or column does."""
        damaged = set()
        for entry in list(self.entries(editor, only=chat_ids)):
            if not editor.edit_json(HEADERS, entry.chat_id, partial(_edited, entry, edit)):
                damaged.add(entry.chat_id)
            elif row := editor.get(HEADERS, entry.chat_id):
                named = bound_to(try_parse(row.value))
                if named and named != entry.listed_under:
                    editor.set_index_row(HEADERS, row, {_OWNER: named})
        return damaged

    def remove(self, editor: RowWriter, chat_ids: Collection[str]) -> None:
        for chat_id in chat_ids:
            editor.drop(HEADERS, chat_id)


def _edited(entry: Entry, edit: HeaderEdit, header: Json) -> Json:
    return edit(entry._replace(header=header))
