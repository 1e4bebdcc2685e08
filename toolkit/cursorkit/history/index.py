"""Reads the chat index in each form that Cursor has given it."""

from collections.abc import Iterator
from dataclasses import dataclass

from cursorkit.history import families
from cursorkit.history.model import Attribution, Claim, Source, Workspace
from cursorkit.history.workspaces import from_identifier
from cursorkit.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig, to_text
from cursorkit.reporting import Warnings
from cursorkit.storage.database import HEADERS, ITEMS, KEY_VALUE_TABLES, Database, Row, Scalar
from cursorkit.wording import count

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
POINTER_LISTS = ("selectedComposerIds", "lastFocusedComposerIds")
_VIEW_MEMBER = "workbench.panel.aichat.view."


@dataclass(frozen=True)
class Entry:
    """One chat's entry in one index."""

    chat_id: str
    header: dict[str, Json]
    claim: Claim
    workspace: Workspace | None = None
    """As the header describes it."""


def read_value(row: Row | None, source: Source, warnings: Warnings) -> Json:
    """The object or array in a row. Anything else is named in a warning, and gives None."""
    if row is None or row.is_null:
        return None
    try:
        value = row.json()
        if not isinstance(value, dict | list):
            raise BadJsonError("not a JSON object or array")
    except BadJsonError as error:
        warnings.add(f"Skipped {source}: {error}.")
        return None
    return value


def number(value: Json) -> int | float | None:
    return value if isinstance(value, int | float) and abs(value) < 2**63 else None


def recency(header: Json) -> int | float:
    times = (number(dig(header, name)) for name in ("lastUpdatedAt", "createdAt", "lastSendTime"))
    return next(filter(None, times), 0)


def derived_columns(chat_id: str, header: Json) -> dict[str, Scalar]:
    """The columns that Cursor computes from a header whenever it saves one."""
    is_child = chat_id.startswith("task-") or dig(header, "subagentInfo", "parentComposerId")
    return {
        "workspaceId": as_text(dig(header, "workspaceIdentifier", "id")),
        "createdAt": number(header.get("createdAt")),
        "lastUpdatedAt": number(header.get("lastUpdatedAt")),
        "isArchived": int(bool(header.get("isArchived"))),
        "isSubagent": int(bool(is_child) and not header.get("isBestOfNSubcomposer")),
        "recency": recency(header),
        "checkpointAt": number(header.get("conversationCheckpointLastUpdatedAt")),
        "subagentTypeName": as_text(dig(header, "subagentInfo", "subagentTypeName")) or "",
    }


def workspace_columns(database: Database) -> dict[str, str | None]:
    """The `workspaceId` column of each header row, which is what an editor window filters on."""
    if "workspaceId" not in database.tables.get(HEADERS, ()):
        return {}
    sql = f"SELECT CAST(composerId AS BLOB), CAST(workspaceId AS BLOB) FROM {HEADERS}"
    return {
        to_text(chat or b""): to_text(owner or b"") or None for chat, owner in database.query(sql)
    }


def global_entries(database: Database, warnings: Warnings) -> Iterator[Entry]:
    """The header table, then the JSON list. Either may be stale, so both count."""
    columns = workspace_columns(database)
    for row in database.scan(HEADERS):
        source = Source(database.path, HEADERS, row.key)
        header = as_dict(read_value(row, source, warnings))
        if row.key:
            yield _entry(row.key, header, Attribution.HEADER_TABLE, source, columns.get(row.key))
        else:
            warnings.add(f"Skipped a row of {database.path}, {HEADERS}: it has no chat id.")
    source = Source(database.path, ITEMS, families.GLOBAL_LIST)
    listing = read_value(database.get(ITEMS, families.GLOBAL_LIST), source, warnings)
    note_skipped_entries(listing, source, warnings)
    for chat_id, header in listed_headers(listing):
        yield _entry(chat_id, header, Attribution.GLOBAL_LIST, source, None)


def _entry(
    chat_id: str, header: Json, attribution: Attribution, source: Source, column: str | None
) -> Entry:
    workspace = from_identifier(header.get("workspaceIdentifier"))
    claim = Claim(attribution, workspace.id if workspace else column, source, recency(header))
    return Entry(chat_id, header, claim, workspace)


def listed_headers(
    listing: Json, member: str = "allComposers", id_member: str = "composerId"
) -> Iterator[tuple[str, dict[str, Json]]]:
    for header in as_list(dig(listing, member)):
        if chat_id := as_text(dig(header, id_member)):
            yield chat_id, header


def listed_tabs(value: Json) -> Iterator[tuple[str, dict[str, Json]]]:
    return listed_headers(value, "tabs", "tabId")


def note_skipped_entries(listing: Json, source: Source, warnings: Warnings) -> None:
    """Name what `listed_headers` and `listed_tabs` pass over."""
    for member, id_member in (("allComposers", "composerId"), ("tabs", "tabId")):
        entries = dig(listing, member)
        if entries and not isinstance(entries, list):
            warnings.add(f"Skipped '{member}' of {source}: not a JSON array.")
        elif skipped := sum(not as_text(dig(entry, id_member)) for entry in entries or ()):
            warnings.add(f"Skipped {count(skipped, 'entry', 'entries')} of {source}: no chat id.")


def pointed_chats(listing: Json) -> list[str]:
    pointers = [item for name in POINTER_LISTS for item in as_list(dig(listing, name))]
    return list(dict.fromkeys(filter(as_text, pointers)))


def open_tabs(database: Database, warnings: Warnings) -> Iterator[tuple[str, Source]]:
    """Chats that a workspace's panes show, which is weak evidence that it owns them."""
    for row in database.rows(ITEMS, families.VIEW_PANE):
        if not row.key.endswith(".hidden"):
            source = Source(database.path, ITEMS, row.key)
            for name in as_dict(read_value(row, source, warnings)):
                if name.startswith(_VIEW_MEMBER):
                    yield name.removeprefix(_VIEW_MEMBER), source


def ruling_index(database: Database) -> Attribution | None:
    """The global index that the Cursor which last wrote this database reads, if any."""

    def flag(key: str) -> bytes | None:
        rows = (database.get(table, key) for table in KEY_VALUE_TABLES)
        return next((row.value for row in rows if row), None)

    has_list = database.get(ITEMS, families.GLOBAL_LIST) is not None
    if database.has(HEADERS):
        gate = flag(families.TABLE_GATE_FLAG)
        if flag(families.TABLE_RULES_FLAG) in (b"1", b"true") or gate == b"true" or not has_list:
            return Attribution.HEADER_TABLE
        if gate != b"false" and next(database.keys(HEADERS), None) is not None:
            return Attribution.HEADER_TABLE
    return Attribution.GLOBAL_LIST if has_list else None
