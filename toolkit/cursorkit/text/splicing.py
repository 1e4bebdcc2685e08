"""Writes a changed JSON value back without disturbing the bytes around the change."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from cursorkit.text import jsontext
from cursorkit.text.jsontext import (
    FAITHFUL,
    PADDING,
    Json,
    dumps,
    to_bytes,
    to_text,
    too_deep,
    try_dump,
)

_SEPARATORS = re.compile(r"[ \t\r\n,:]*")


def splice(text: str, old: Json, new: Json) -> str:
    """Turn `text`, which parses to `old`, into text that parses to `new`.

    Whatever the two values share keeps its bytes: order, spacing, escapes, number spellings.
    """
    if quick := _respelled(to_bytes(text), old, new):
        return to_text(quick)
    return _splice_text(text, old, new)


def splice_bytes(data: bytes, old: Json, new: Json) -> bytes:
    return _respelled(data, old, new) or to_bytes(_splice_text(to_text(data), old, new))


def _respelled(data: bytes, old: Json, new: Json) -> bytes | None:
    """If we would spell the old value exactly as it is stored, we may just spell the new one."""
    return try_dump(new) if try_dump(old) == data else None


def _splice_text(text: str, old: Json, new: Json) -> str:
    start = len(text) - len(text.lstrip(PADDING))
    end = len(text.rstrip(PADDING))
    try:
        return text[:start] + _splice(text, start, end, old, new) + text[end:]
    except RecursionError:
        raise too_deep() from None


class _Child(NamedTuple):
    name: str | None
    start: int  # of the name, in an object
    name_end: int
    value_start: int
    end: int


def _children(text: str, start: int, end: int) -> Iterator[_Child]:
    is_object = text[start] == "{"
    position = _skip(text, start + 1)
    while position < end - 1:
        name, name_end, value_start = None, position, position
        if is_object:
            name, name_end = FAITHFUL.raw_decode(text, position)
            value_start = _skip(text, name_end)
        value_end = FAITHFUL.raw_decode(text, value_start)[1]
        yield _Child(name, position, name_end, value_start, value_end)
        position = _skip(text, value_end)


def _skip(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _is_same(old: Json, new: Json) -> bool:
    """Stricter than `==`, to which `[0]` and `[false]` are equal."""
    if old is new:
        return True
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_same(old[name], new[name]) for name in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


def _splice(text: str, start: int, end: int, old: Json, new: Json) -> str:
    if old is new or (old == new and _is_same(old, new)):
        return text[start:end]
    if not old or type(old) is not type(new) or not isinstance(old, dict | list):
        return dumps(new)
    children = list(_children(text, start, end))
    if isinstance(old, list):
        parts = _item_parts(text, children, old, new)
    elif len(old) == len(new) and all(
        before == after or (before not in new and after not in old)
        for before, after in zip(old, new, strict=True)
    ):
        return _splice_members_in_place(text, start, end, children, old, new)
    else:
        parts = _member_parts(text, children, old, new)
    gaps = [text[first.end : second.start] for first, second in pairwise(children)] or [","]
    body = "".join(
        (gaps[index - 1 if index else 0] if place else "") + part
        for place, (index, part) in enumerate(parts)
    )
    return text[start : children[0].start] + body + text[children[-1].end : end]


_Part = tuple[int | None, str]
"""Which child it was, if any, so that it keeps the separator before it; and its new text."""


def _item_parts(text: str, children: list[_Child], old: Json, new: Json) -> list[_Part]:
    """An item is the old one if it is that very object; failing that, the one it replaces."""
    places = defaultdict(list)
    for index in reversed(range(len(old))):
        places[id(old[index])].append(index)
    origins = [places[id(item)].pop() if places[id(item)] else None for item in new]
    taken = set(origins)
    parts: list[_Part] = []
    following = 0
    for origin, item in zip(origins, new, strict=True):
        if origin is None and following < len(old) and following not in taken:
            origin = following
        if origin is None:
            parts.append((None, dumps(item)))
        else:
            child, following = children[origin], origin + 1
            parts.append((origin, _splice(text, child.start, child.end, old[origin], item)))
    return parts


def _member_parts(text: str, children: list[_Child], old: Json, new: Json) -> list[_Part]:
    """Members were added, removed or reordered. Of two with one name, the last counts."""
    places = defaultdict(list)
    for index, child in enumerate(children):
        places[child.name].append(index)
    parts: list[_Part] = []
    for name, item in new.items():
        if name not in places:
            parts.append((None, f"{dumps(name)}:{dumps(item)}"))
            continue
        *shadowed, last = places[name]
        parts += [(index, text[children[index].start : children[index].end]) for index in shadowed]
        child = children[last]
        value = _splice(text, child.value_start, child.end, old[name], item)
        parts.append((last, text[child.start : child.value_start] + value))
    if [name for name in old if name in new] != [name for name in new if name in old]:
        return parts
    in_order = iter(sorted(part for part in parts if part[0] is not None))  # twins stay apart
    return [part if part[0] is None else next(in_order) for part in parts]


def _splice_members_in_place(
    text: str, start: int, end: int, children: list[_Child], old: Json, new: Json
) -> str:
    """The usual case: the same members in the same order, some perhaps under a new name."""
    last = {child.name: child for child in children}  # of two with one name, the last counts
    edits = []
    for (old_name, before), (new_name, after) in zip(old.items(), new.items(), strict=True):
        if old_name != new_name:
            same_name = (child for child in children if child.name == old_name)
            twins = same_name if len(last) < len(children) else [last[old_name]]
            edits += [(twin.start, twin.name_end, dumps(new_name)) for twin in twins]
        if before is not after:
            child = last[old_name]
            spliced = _splice(text, child.value_start, child.end, before, after)
            edits.append((child.value_start, child.end, spliced))
    pieces = []
    for edit_start, edit_end, replacement in sorted(edits):
        pieces += [text[start:edit_start], replacement]
        start = edit_end
    return "".join(pieces) + text[start:end]


def edit_file(data: bytes, edit: Callable[[Json], Json]) -> bytes:
    """A JSON file's bytes with `edit` made. Raises `BadJsonError`."""
    body = data.removeprefix(codecs.BOM_UTF8)
    value = jsontext.parse_faithfully(body)
    return data[: len(data) - len(body)] + splice_bytes(body, value, edit(value))
