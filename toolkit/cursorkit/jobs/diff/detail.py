"""The field-level detail of one row that is known to differ."""

from contextlib import suppress

from cursorkit import jsontext
from cursorkit.history import fallback, records
from cursorkit.history.credentials import is_secret_key
from cursorkit.history.fields import FieldChange, field_changes
from cursorkit.jsontext import Json, as_dict
from cursorkit.storage.comparison import TABLES, other_columns
from cursorkit.storage.database import Database, Row
from cursorkit.wording import size


def row_fields(before: Database, after: Database, table: str, key: str) -> list[FieldChange]:
    if TABLES[table][0] not in ("key", "composerId"):
        return []
    old, new = before.get(table, key), after.get(table, key)
    if old is None or new is None:
        return []
    if any(row.value is None and not row.is_null for row in (old, new)):
        return [FieldChange("", f"({size(old.size)})", f"({size(new.size)})")]
    changes = field_changes(_content(old, table), _content(new, table), secret=is_secret_key(key))
    if old.storage != new.storage:
        changes.append(FieldChange("(storage class)", old.storage, new.storage))
    first, second = other_columns(before, table, key), other_columns(after, table, key)
    for name in first:
        if name in second and first[name] != second[name]:
            changes.append(
                FieldChange(f"(column {name})", *map(_cell, (first[name], second[name])))
            )
    return changes


def _cell(value: object) -> object:
    return jsontext.to_text(value) if isinstance(value, bytes) else value


def _content(row: Row, table: str) -> bytes | None:
    """A CLI chat keeps its description as the hex of JSON."""
    if table == "meta" and row.value:
        with suppress(ValueError):
            return bytes.fromhex(row.value.decode("ascii"))
    return row.value


def messages_in(record: Row | None) -> list[Json]:
    """The messages that an old record holds itself."""
    value = as_dict(jsontext.try_parse(record.value if record else None))
    return records.inline_messages(value) or fallback.message_list(value) or []
