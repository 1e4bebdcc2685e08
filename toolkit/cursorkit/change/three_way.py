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
    """`current`, with the change from `base` to `wanted`. Any of them may be `ABSENT`."""
    if base == wanted:
        return current
    if current == base:
        return wanted
    for kind in (dict, list):
        if isinstance(current, kind) and isinstance(wanted if base is ABSENT else base, kind):
            old, new = (side if isinstance(side, kind) else kind() for side in (base, wanted))
            merged = (_merge_members if kind is dict else _merge_entries)(old, new, current)
            return wanted if not merged and not isinstance(wanted, kind) else merged
    return current


def _merge_members(base: Json, wanted: Json, current: Json) -> Json:
    merged = {}
    for name in {**current, **wanted}:
        sides = [side.get(name, ABSENT) for side in (base, wanted, current)]
        holds_messages = name in MESSAGE_ARRAYS and isinstance(sides[2], list)
        merged[name] = _merge_messages(*sides) if holds_messages else merge_value(*sides)
    return {name: value for name, value in merged.items() if value is not ABSENT}


def _merge_messages(base: Json, wanted: Json, current: list[Json]) -> list[Json]:
    """No message is added, dropped or reordered. Only those that all three share may change."""

    shared = [
        merge_value(*sides) if records.is_same_message(*sides) else sides[2]
        for sides in zip(as_list(base), as_list(wanted), current, strict=False)
    ]
    return shared + current[len(shared) :]


def _merge_entries(base: Json, wanted: Json, current: Json) -> Json:
    old, new = ({identity(entry): entry for entry in side} for side in (base, wanted))
    merged, seen = [], set()
    for entry in current:
        seen.add(name := identity(entry))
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
    """For a change that was journalled with whole values. A damaged row stays as it is."""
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
    """Only JSON can be merged. Any other file stays as it is."""
    with suppress(ValueError, RecursionError):
        old, new = (json.loads(side or b"") for side in (base, wanted))
        return splicing.edit_file(current, partial(merge_value, old, new))
    return current


def replaced_strings(delta: Delta) -> dict[str, str]:
    """What each string that a delta changes becomes."""
    pairs = ((_string_in(old), _string_in(new)) for _, old, new in delta)
    return {old: new for old, new in pairs if old and new}


def _string_in(piece: bytes) -> str | None:
    """Each level of JSON inside a string escapes the text again, and the quote that ends it."""
    text = to_text(piece)
    with suppress(ValueError):
        while (len(text) - len(text.rstrip("\\"))) % 2:
            text = json.loads(f'"{text[:-1]}"', strict=False)
        return str(json.loads(f'"{text}"', strict=False))
    return None


def swap_links(table: str, row: Row, replacements: dict[str, str]) -> Row:
    """The same members count as history here as when the links were first rewritten."""
    is_known = keys.family_of(row.key) or indexes.holding(table, row.key)
    with suppress(BadJsonError):
        if replacements:
            scope = scope_of(row.key) if is_known else Scope.LINKS
            return row._replace(value=LinkSwapper(replacements).data(row.data(), scope))
    return row
