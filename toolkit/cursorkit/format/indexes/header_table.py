"""Reads and edits the `composerHeaders` table, which is the chat index from about Cursor 3.9."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.indexes.base import Entry, HeaderEdit, Index, RowWriter
from cursorkit.format.indexes.headers import number, parent_id, recency, workspace_id_in
from cursorkit.format.indexes.json_lists import GlobalList
from cursorkit.format.keys import HEADERS, KEY_VALUE_TABLES
from cursorkit.format.messages.records import warn_if_damaged
from cursorkit.format.model import Attribution, Source
from cursorkit.reporting import Warnings
from cursorkit.sqlite.rows import Row, Rows, Scalar, text_row
from cursorkit.text.jsontext import Json, as_dict, as_text, dig, try_parse

_GATE_FLAG = "composer.composerHeaders.tableGateEnabled"
_WORKSPACE_COLUMN = "workspaceId"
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
    """Computes the table columns that Cursor derives from a chat's header whenever it saves one."""
    is_child = chat_id.startswith("task-") or parent_id(header) is not None
    is_subagent = is_child and not header.get("isBestOfNSubcomposer")
    return {
        "workspaceId": workspace_id_in(header),
        "createdAt": number(header.get("createdAt")),
        "lastUpdatedAt": number(header.get("lastUpdatedAt")),
        "isArchived": int(bool(header.get("isArchived"))),
        "isSubagent": int(is_subagent),
        "recency": recency(header),
        "checkpointAt": number(header.get("conversationCheckpointLastUpdatedAt")),
        "subagentTypeName": as_text(dig(header, "subagentInfo", "subagentTypeName")) or "",
    }


class HeaderTable(Index):
    """Implements the index that has a table row per chat: a JSON header and derived columns."""

    attribution = Attribution.HEADER_TABLE
    is_global = True

    def holds(self, table: str, key: str) -> bool:
        return table == HEADERS

    def chat_of(self, key: str) -> str | None:
        return key

    def entries(
        self, rows: Rows, workspace_id: str | None = None, only: Collection[str] | None = None
    ) -> Iterator[Entry]:
        candidates: Iterable[Row | None]
        if only is None:
            candidates = rows.scan(HEADERS)
        else:
            candidates = (rows.get(HEADERS, chat_id) for chat_id in only)
        for row in candidates:
            if row is None or not row.key:
                continue
            header = as_dict(try_parse(row.value))
            try:
                cells = rows.columns(HEADERS, row.key, [_WORKSPACE_COLUMN])
            except UnreadableError:  # the column's text is not UTF-8
                cells = {}
            listed_under = None
            if cells:
                listed_under = as_text(cells[_WORKSPACE_COLUMN]) or ""
            owner_id = workspace_id_in(header) or listed_under or None
            source = Source(rows.path, HEADERS, row.key)
            yield Entry(row.key, header, owner_id, source, listed_under)

    def chats_beginning(self, rows: Rows, start: str) -> list[str]:
        return list(rows.keys(HEADERS, start))

    def note_skipped(self, rows: Rows, warnings: Warnings) -> None:
        for row in rows.scan(HEADERS):
            warn_if_damaged(row, Source(rows.path, HEADERS, row.key), warnings)
            if not row.key:
                warnings.add(f"Skipped a row of {rows.path}, {HEADERS}: it has no chat id.")

    def exists(self, rows: Rows) -> bool:
        return rows.has(HEADERS)

    def is_active(self, rows: Rows) -> bool:
        def read_flag(key: str) -> bytes | None:
            """Returns a flag's value from the first key-value table that has it."""
            for table in KEY_VALUE_TABLES:
                if row := rows.get(table, key):
                    return row.value
            return None

        if not self.exists(rows):
            return False
        gate = read_flag(_GATE_FLAG)
        has_list = GlobalList().is_active(rows)
        is_migrated = read_flag(keys.TABLE_RULES_FLAG.key()) in (b"1", b"true")
        if is_migrated or gate == b"true" or not has_list:
            return True
        if gate == b"false":
            return False
        return next(rows.keys(HEADERS), None) is not None  # no flag decides: use it if it has rows

    def put(self, editor: RowWriter, headers: Mapping[str, Json]) -> bool:
        for chat_id, header in headers.items():
            row = text_row(chat_id, header)  # Cursor drops a header that is stored as a BLOB
            editor.set_index_row(HEADERS, row, derived_columns(chat_id, header))
        return True

    def rebind(self, editor: RowWriter, chat_ids: Collection[str], edit: HeaderEdit) -> set[str]:
        """Edits the chats' headers, and keeps the `workspaceId` column in step with them.

        No other byte or column changes. Returns the chats whose header is damaged.
        """
        damaged = set()
        for entry in list(self.entries(editor, only=chat_ids)):
            if not editor.edit_json(HEADERS, entry.chat_id, partial(_edit_header, entry, edit)):
                damaged.add(entry.chat_id)
            elif row := editor.get(HEADERS, entry.chat_id):
                workspace_id = workspace_id_in(try_parse(row.value))
                if workspace_id and workspace_id != entry.listed_under:
                    editor.set_index_row(HEADERS, row, {_WORKSPACE_COLUMN: workspace_id})
        return damaged

    def remove(self, editor: RowWriter, chat_ids: Collection[str]) -> None:
        for chat_id in chat_ids:
            editor.drop(HEADERS, chat_id)


def _edit_header(entry: Entry, edit: HeaderEdit, header: Json) -> Json:
    """Applies `edit` to an entry, with `header` in place of the entry's own header."""
    return edit(entry._replace(header=header))


def is_table_flag(key: str) -> bool:
    """Returns True for a setting that tells Cursor that its chats are listed in the table."""
    return key in (_GATE_FLAG, keys.TABLE_RULES_FLAG.key())
