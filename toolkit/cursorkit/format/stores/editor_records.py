"""Parses chats' records in an editor's database, and summarises them for the catalog."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.messages import records
from cursorkit.format.model import (
    Format,
)
from cursorkit.format.stores import fallback
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import is_worth_sharing, map_many
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_list,
    as_text,
    dig,
    parse_members,
)

_LAST_MESSAGE_COUNT = 2
"""How many of a chat's last messages are searched for the time of its last activity."""
_BULKY_MEMBERS = (records.MESSAGE_LIST, records.STATE_MEMBER)


class RecordSummary(NamedTuple):
    """Holds what the catalog needs from a chat's record, without the record's bulky members."""

    key: str
    header: dict[str, Json]
    """The record without its message list and its agent state."""
    format: Format
    listed_count: int
    """The number of entries in the record's message list."""
    listed_prompt_count: int | None
    """The number of prompts in the message list. None if the record has no list."""
    last_message_ids: list[str]
    inline_count: int
    """The number of messages that are stored inside the record."""
    has_state: bool
    has_container: bool
    """True if the record has any of the members that list or hold messages, even an empty one."""
    problem: str | None


def parse_record(row: Row) -> Json:
    """Parses a chat's record: only its `SUMMARY_MEMBERS` if it is in one of Cursor's own formats.

    Any other record is parsed whole. Raises `BadJsonError` unless it is a JSON object or array.
    """
    record = parse_members(row.data(), records.SUMMARY_MEMBERS)
    if not isinstance(record, dict | list):
        raise BadJsonError("not a JSON object or array")
    return record if records.has_confirmed_format(record) else row.json()


def is_fallback_record(record: Json) -> bool:
    """Returns True if a record is in a fallback layout, and not in one of Cursor's own formats."""
    return not records.has_confirmed_format(record) and fallback.is_fallback(record)


def summarise_record(database: Database, table: str, key: str, record: Json) -> RecordSummary:
    """Returns the format, message counts and any damage of a chat's parsed record."""
    inline_count = (
        len(records.embedded_messages(record)) if records.has_confirmed_format(record) else 0
    )
    chat_id = key.removeprefix(keys.RECORD.prefix)
    entries = records.message_list(database, table, chat_id, record)
    listed_count = len(entries)
    chat_format = Format.MESSAGE_ROWS
    problem = None
    if misshapen := records.misshapen_member(record):
        problem = f"its '{misshapen}' has a shape that cursorkit does not know"
    if record.get("headerLog") is not None and not as_list(record.get(records.MESSAGE_LIST)):
        chat_format = Format.PAGED
        lost_pages = [str(entry) for entry in entries if type(entry) is records.LostPage]
        listed_count -= len(lost_pages)
        if lost_pages:
            problem = lost_pages[0]
        if not entries and dig(record, "headerLog", "count"):
            problem = "the pages of its message list are absent"
    has_inline_layout = records.MESSAGE_LIST not in record and "conversation" in record
    if not listed_count and (inline_count or has_inline_layout):
        chat_format = Format.INLINE
    last_ids = map(records.message_id, entries[-_LAST_MESSAGE_COUNT:])
    return RecordSummary(
        key=key,
        header={name: value for name, value in record.items() if name not in _BULKY_MEMBERS},
        format=chat_format,
        listed_count=listed_count,
        listed_prompt_count=records.count_prompts(entries) if entries else None,
        last_message_ids=list(filter(None, last_ids)),
        inline_count=inline_count,
        has_state=len(as_text(record.get(records.STATE_MEMBER)) or "") > 1,
        has_container=any(name in record for name in records.CONTAINERS),
        problem=problem,
    )


def stored_records(
    database: Database, table: str, prefix: str, count: int
) -> Iterator[Row | RecordSummary]:
    """Yields the chat records whose keys start with `prefix`, in key order.

    If there are very many, helper processes summarise most of them, and those come as summaries.
    """
    if not is_worth_sharing(database, count):
        yield from database.rows(table, prefix)
        return
    record_keys = list(database.keys(table, prefix))
    summaries = map_many(database, partial(_try_summarise_record, table), record_keys)
    for key, summary in zip(record_keys, summaries, strict=True):
        if summary:
            yield summary
        elif row := database.get(table, key):
            yield row


def _try_summarise_record(table: str, database: Database, key: str) -> RecordSummary | None:
    """Reads and summarises one chat record, or returns None if the caller has to read it itself.

    That is so for a record that holds its messages, is in a fallback layout or needs a warning.
    """
    with suppress(BadJsonError, UnreadableError):
        row = database.get(table, key)
        if row is None:
            return None
        record = parse_record(row)
        if records.has_confirmed_format(record) and not records.embedded_messages(record):
            return summarise_record(database, table, key, record)
    return None
