"""The field-level detail of one row that is known to differ."""

from cursorkit.chats.fields import FieldChange, field_changes
from cursorkit.format.credentials import is_secret_key
from cursorkit.format.stores import cli
from cursorkit.format.tables import CLI_BLOBS
from cursorkit.sqlite.database import Database
from cursorkit.text import jsontext
from cursorkit.text.wording import size


def row_fields(before: Database, after: Database, table: str, key: str) -> list[FieldChange]:
    if table == CLI_BLOBS:
        return []
    old, new = before.get(table, key), after.get(table, key)
    if old is None or new is None:
        return []
    if any(row.value is None and not row.is_null for row in (old, new)):
        return [FieldChange("", f"({size(old.size)})", f"({size(new.size)})")]
    changes = field_changes(
        cli.decoded(table, old.value), cli.decoded(table, new.value), secret=is_secret_key(key)
    )
    if old.storage != new.storage:
        changes.append(FieldChange("(storage class)", old.storage, new.storage))
    first, second = (
        each.columns(table, key, each.other_columns(table)) for each in (before, after)
    )
    for name in first:
        if name in second and first[name] != second[name]:
            changes.append(
                FieldChange(f"(column {name})", *map(_cell, (first[name], second[name])))
            )
    return changes


def _cell(value: object) -> object:
    return jsontext.to_text(value) if isinstance(value, bytes) else value
