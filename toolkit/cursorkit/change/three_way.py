"""Makes a change to a value that Cursor has changed meanwhile, keeping Cursor's change too.

An undo goes from our version to the earlier one. A resumed run goes the other way.
"""

import json
from contextlib import suppress
from functools import partial

from cursorkit.change.plan.rows import Delta, RowValue
from cursorkit.format import indexes, keys
from cursorkit.format.links import LinkSwapper, Scope, scope_of
from cursorkit.format.messages import records
from cursorkit.format.messages.records import MESSAGE_ARRAYS, identity
from cursorkit.sqlite.rows import Row, Scalar
from cursorkit.text import jsontext, splicing
from cursorkit.text.jsontext import BadJsonError, Json, as_list, to_text, try_parse

ABSENT: Json = object()


def merge_value(base: Json, wanted: Json, current: Json) -> Json:
    """Returns `current` with the change from `base` to `wanted`. Any of them may be `ABSENT`."""
    if base == wanted:
        return current
    if current == base:
        return wanted
    for kind in (dict, list):
        if isinstance(current, kind) and isinstance(wanted if base is ABSENT else base, kind):
            old, new = (side if isinstance(side, kind) else kind() for side in (base, wanted))
            merge = _merge_members if kind is dict else _merge_entries
            merged = merge(old, new, current)
            return wanted if not merged and not isinstance(wanted, kind) else merged
    return current


def _merge_members(base: Json, wanted: Json, current: Json) -> Json:
    """Merges three JSON objects member by member."""
    merged = {}
    for name in {**current, **wanted}:
        sides = [side.get(name, ABSENT) for side in (base, wanted, current)]
        holds_messages = name in MESSAGE_ARRAYS and isinstance(sides[2], list)
        merged[name] = _merge_messages(*sides) if holds_messages else merge_value(*sides)
    return {name: value for name, value in merged.items() if value is not ABSENT}


def _merge_messages(base: Json, wanted: Json, current: list[Json]) -> list[Json]:
    """Merges three lists of messages, without adding, dropping or reordering any."""

    shared = [
        merge_value(*sides) if records.is_same_message(*sides) else sides[2]
        for sides in zip(as_list(base), as_list(wanted), current, strict=False)
    ]
    return shared + current[len(shared) :]


def _merge_entries(base: Json, wanted: Json, current: Json) -> Json:
    """Merges three lists whose entries are matched by their ids."""
    old, new = ({identity(entry): entry for entry in side} for side in (base, wanted))
    merged, seen = [], set()
    for entry in current:
        name = identity(entry)
        seen.add(name)
        if name in old and name in new:
            merged.append(merge_value(old[name], new[name], entry))
        elif entry != old.get(name, ABSENT):
            merged.append(entry)
    for position, (name, entry) in enumerate(new.items()):
        if name not in old and name not in seen:
            merged.insert(position, entry)
    return merged


def merge_row(
    base: RowValue | None, wanted: RowValue | None, row: Row, columns: dict[str, Scalar]
) -> tuple[Row | None, dict[str, Scalar]]:
    """Makes a journalled change to a row that Cursor has changed since. A damaged row stays."""
    sides = [ABSENT if side is None else try_parse(side.value) for side in (base, wanted)]
    if base and wanted:
        columns = merge_value(base.columns, wanted.columns, columns)
    with suppress(BadJsonError, RecursionError):
        current = jsontext.parse_faithfully(row.data())
        merged = merge_value(sides[0], sides[1], current)
        if merged is ABSENT:
            return None, columns
        row = row._replace(value=splicing.splice_bytes(row.data(), current, merged))
    return row, columns


def merge_file(base: bytes | None, wanted: bytes | None, current: bytes) -> bytes:
    """Makes a change to a JSON file that has changed since. Any other file stays as it is."""
    with suppress(ValueError, RecursionError):
        old, new = (json.loads(side or b"") for side in (base, wanted))
        return splicing.edit_file(current, partial(merge_value, old, new))
    return current


def replaced_strings(delta: Delta) -> dict[str, str]:
    """Maps each string that a delta changes to what it becomes."""
    pairs = ((_string_in(old), _string_in(new)) for _, old, new in delta)
    return {old: new for old, new in pairs if old and new}


def _string_in(piece: bytes) -> str | None:
    """Decodes a piece of a delta, however deep in nested JSON its string was escaped."""
    text = to_text(piece)
    with suppress(ValueError):
        while (len(text) - len(text.rstrip("\\"))) % 2:
            text = json.loads(f'"{text[:-1]}"', strict=False)
        return str(json.loads(f'"{text}"', strict=False))
    return None


def swap_links(table: str, row: Row, replacements: dict[str, str]) -> Row:
    """Replaces whole links in a row, and leaves its history alone as the first rewrite did."""
    is_known = keys.family_of(row.key) or indexes.index_of_row(table, row.key)
    with suppress(BadJsonError):
        if replacements:
            scope = scope_of(row.key) if is_known else Scope.LINKS
            return row._replace(value=LinkSwapper(replacements).data(row.data(), scope))
    return row
