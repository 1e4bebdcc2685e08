"""What the catalog needs of a chat's record. It is small, so another process can work it out."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cursorkit.errors import UnreadableError
from cursorkit.format import fallback, keys, records
from cursorkit.format.model import Format
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import is_worth_sharing, map_many
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import BadJsonError, Json, as_list, as_text, dig, parse_members

_LAST_MESSAGES = 2
_BULK = (records.MESSAGE_LIST, records.STATE_MEMBER)


class RecordSummary(NamedTuple):
    key: str
    header: dict[str, Json]
    """The record, less its message list and its state."""
    format: Format
    listed: int
    """Entries of its message list."""
    prompts: int | None
    """Among those. None if it has no list."""
    last_messages: list[str]
    inline: int
    has_state: bool
    has_container: bool
    problem: str | None


def parse_record(row: Row) -> Json:
    """Of Cursor's own, only `SUMMARY_MEMBERS`. Raises `BadJsonError`."""
    record = parse_members(row.data(), records.SUMMARY_MEMBERS)
    if not isinstance(record, dict | list):
        raise BadJsonError("not a JSON object or array")
    return record if records.is_cursors_own(record) else row.json()


def is_fallback_record(record: Json) -> bool:
    return not records.is_cursors_own(record) and fallback.is_fallback(record)


def summarise_record(database: Database, table: str, key: str, record: Json) -> RecordSummary:
    inline = len(records.held_messages(record)) if records.is_cursors_own(record) else 0
    entries = records.message_list(database, table, key.removeprefix(keys.RECORD.prefix), record)
    listed, form = len(entries), Format.MESSAGE_ROWS
    misshapen = records.misshapen_member(record)
    problem = misshapen and f"its '{misshapen}' has a shape that cursorkit does not know"
    if record.get("headerLog") is not None and not as_list(record.get(records.MESSAGE_LIST)):
        lost = [str(entry) for entry in entries if type(entry) is records.LostPage]
        listed, form, problem = listed - len(lost), Format.PAGED, lost[0] if lost else problem
        if not entries and dig(record, "headerLog", "count"):
            problem = "the pages of its message list are absent"
    if not listed and (inline or (records.MESSAGE_LIST not in record and "conversation" in record)):
        form = Format.INLINE
    return RecordSummary(
        key=key,
        header={name: value for name, value in record.items() if name not in _BULK},
        format=form,
        listed=listed,
        prompts=records.count_prompts(entries) if entries else None,
        last_messages=list(filter(None, map(records.message_id, entries[-_LAST_MESSAGES:]))),
        inline=inline,
        has_state=len(as_text(record.get(records.STATE_MEMBER)) or "") > 1,
        has_container=any(name in record for name in records.CONTAINERS),
        problem=problem,
    )


def stored_records(
    database: Database, table: str, prefix: str, count: int
) -> Iterator[Row | RecordSummary]:
    """In key order. Of very many, most come already summarised."""
    if not is_worth_sharing(database, count):
        yield from database.rows(table, prefix)
        return
    names = list(database.keys(table, prefix))
    summaries = map_many(database, partial(_summary_if_small, table), names)
    for key, summary in zip(names, summaries, strict=True):
        yield from filter(None, [summary or database.get(table, key)])


def _summary_if_small(table: str, database: Database, key: str) -> RecordSummary | None:
    """None also for whatever needs a warning."""
    with suppress(BadJsonError, UnreadableError):
        record = (row := database.get(table, key)) and parse_record(row)
        if records.is_cursors_own(record) and not records.held_messages(record):
            return summarise_record(database, table, key, record)
    return None
