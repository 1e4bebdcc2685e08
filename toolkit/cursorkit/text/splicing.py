"""Writes a changed JSON value back without disturbing the bytes around the change."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from cursorkit.text import jsontext
from cursorkit.text.jsontext import (
    LENIENT_DECODER,
    PADDING,
    Json,
    dumps,
    to_bytes,
    to_text,
    too_deep,
    try_dump,
)

_SEPARATORS = re.compile(r"[ \t\r\n,:]*")

_Part = tuple[int | None, str]
"""Holds an item's or member's old index, or None if it is new, and then its new text.

The index lets it keep the separator that stood before it.
"""


def splice(text: str, old: Json, new: Json) -> str:
    """Turns `text`, which parses to `old`, into text that parses to `new`.

    Whatever the two values share keeps its bytes: order, spacing, escapes, number spellings.
    """
    if reserialised := _try_reserialise(to_bytes(text), old, new):
        return to_text(reserialised)
    return _splice_document(text, old, new)


def splice_bytes(data: bytes, old: Json, new: Json) -> bytes:
    """Turns JSON bytes that parse to `old` into bytes that parse to `new`, changing the least."""
    return _try_reserialise(data, old, new) or to_bytes(_splice_document(to_text(data), old, new))


def _try_reserialise(data: bytes, old: Json, new: Json) -> bytes | None:
    """Serialises `new` from scratch, provided that serialising `old` gives exactly `data`.

    In that case there is no unusual formatting to preserve. Otherwise it returns None.
    """
    return try_dump(new) if try_dump(old) == data else None


def _splice_document(text: str, old: Json, new: Json) -> str:
    """Splices a whole JSON document, keeping any byte order mark and whitespace around it."""
    start = len(text) - len(text.lstrip(PADDING))
    end = len(text.rstrip(PADDING))
    try:
        return text[:start] + _splice_value(text, start, end, old, new) + text[end:]
    except RecursionError:
        raise too_deep() from None


class _Child(NamedTuple):
    """The offsets of one array item or object member within a JSON text."""

    name: str | None
    start: int  # of the name, in an object
    name_end: int
    value_start: int
    end: int


def _children(text: str, start: int, end: int) -> Iterator[_Child]:
    """Yields the offsets of each item or member of the array or object in `text[start:end]`."""
    is_object = text[start] == "{"
    position = _skip_separators(text, start + 1)
    while position < end - 1:
        name = None
        name_end = value_start = position
        if is_object:
            name, name_end = LENIENT_DECODER.raw_decode(text, position)
            value_start = _skip_separators(text, name_end)
        value_end = LENIENT_DECODER.raw_decode(text, value_start)[1]
        yield _Child(name, position, name_end, value_start, value_end)
        position = _skip_separators(text, value_end)


def _skip_separators(text: str, position: int) -> int:
    """Returns the first position from `position` on that holds no whitespace, comma or colon."""
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _is_same(old: Json, new: Json) -> bool:
    """Compares two JSON values more strictly than `==`, to which `[0]` and `[false]` are equal."""
    if old is new:
        return True
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_same(old[name], new[name]) for name in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


def _splice_value(text: str, start: int, end: int, old: Json, new: Json) -> str:
    """Returns the text for `new`, reusing what it can of `text[start:end]`, which holds `old`."""
    if old is new or (old == new and _is_same(old, new)):
        return text[start:end]
    if not old or type(old) is not type(new) or not isinstance(old, dict | list):
        return dumps(new)
    children = list(_children(text, start, end))
    if isinstance(old, list):
        parts = _item_parts(text, children, old, new)
    elif len(old) == len(new) and all(  # each member has kept its place, and is at most renamed
        old_name == new_name or (old_name not in new and new_name not in old)
        for old_name, new_name in zip(old, new, strict=True)
    ):
        return _splice_members_in_place(text, start, end, children, old, new)
    else:
        parts = _member_parts(text, children, old, new)
    separators = [text[first.end : second.start] for first, second in pairwise(children)] or [","]
    pieces: list[str] = []
    for old_index, part in parts:
        if pieces:
            # A new part, or the one that used to come first, borrows the first separator.
            pieces.append(separators[old_index - 1 if old_index else 0])
        pieces.append(part)
    return text[start : children[0].start] + "".join(pieces) + text[children[-1].end : end]


def _item_parts(text: str, children: list[_Child], old: Json, new: Json) -> list[_Part]:
    """Returns the text of each item of a changed array, reusing the old items' text.

    A new item is matched with the old item that is the very same object, or failing that, with the
    old item whose place it takes.
    """
    indexes_by_id = defaultdict(list)
    for index in reversed(range(len(old))):
        indexes_by_id[id(old[index])].append(index)
    origins = [indexes_by_id[id(item)].pop() if indexes_by_id[id(item)] else None for item in new]
    taken = set(origins)
    parts: list[_Part] = []
    next_index = 0
    for origin, item in zip(origins, new, strict=True):
        if origin is None and next_index < len(old) and next_index not in taken:
            origin = next_index
        if origin is None:
            parts.append((None, dumps(item)))
        else:
            child = children[origin]
            next_index = origin + 1
            parts.append((origin, _splice_value(text, child.start, child.end, old[origin], item)))
    return parts


def _member_parts(text: str, children: list[_Child], old: Json, new: Json) -> list[_Part]:
    """Returns the text of each member of an object whose members were added, removed or reordered.

    Of two members with the same name, the last counts.
    """
    indexes_by_name = defaultdict(list)
    for index, child in enumerate(children):
        indexes_by_name[child.name].append(index)
    parts: list[_Part] = []
    for name, member in new.items():
        if name not in indexes_by_name:
            parts.append((None, f"{dumps(name)}:{dumps(member)}"))
            continue
        *shadowed, last = indexes_by_name[name]
        parts += [(index, text[children[index].start : children[index].end]) for index in shadowed]
        child = children[last]
        value = _splice_value(text, child.value_start, child.end, old[name], member)
        parts.append((last, text[child.start : child.value_start] + value))
    old_order = [name for name in old if name in new]
    new_order = [name for name in new if name in old]
    if old_order != new_order:
        return parts
    # Nothing was reordered, so members with the same name go back to their separate places.
    in_order = iter(sorted(part for part in parts if part[0] is not None))
    return [part if part[0] is None else next(in_order) for part in parts]


def _splice_members_in_place(
    text: str, start: int, end: int, children: list[_Child], old: Json, new: Json
) -> str:
    """Splices an object that has the same members in the same order, some perhaps renamed.

    This is the usual case.
    """
    # Of two members with the same name, the last counts.
    last_by_name = {child.name: child for child in children}
    edits = []
    for (old_name, before), (new_name, after) in zip(old.items(), new.items(), strict=True):
        if old_name != new_name:
            if len(last_by_name) < len(children):  # some name occurs more than once
                renamed = [child for child in children if child.name == old_name]
            else:
                renamed = [last_by_name[old_name]]
            edits += [(child.start, child.name_end, dumps(new_name)) for child in renamed]
        if before is not after:
            child = last_by_name[old_name]
            spliced = _splice_value(text, child.value_start, child.end, before, after)
            edits.append((child.value_start, child.end, spliced))
    pieces = []
    for edit_start, edit_end, replacement in sorted(edits):
        pieces += [text[start:edit_start], replacement]
        start = edit_end
    return "".join(pieces) + text[start:end]


def edit_file(data: bytes, edit: Callable[[Json], Json]) -> bytes:
    """Applies `edit` to the value in a JSON file's bytes, keeping the file's formatting.

    Raises `BadJsonError` if the bytes are not JSON.
    """
    body = data.removeprefix(codecs.BOM_UTF8)
    value = jsontext.parse_faithfully(body)
    byte_order_mark = data[: len(data) - len(body)]
    return byte_order_mark + splice_bytes(body, value, edit(value))
