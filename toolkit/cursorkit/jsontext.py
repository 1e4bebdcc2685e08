"""Parse stored JSON, and write a changed value back without disturbing the bytes around it."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from cursorkit.limits import MAX_NESTING

Json = Any


class BadJsonError(ValueError):
    """A value is not JSON that we can use. The message never quotes the value."""


class _SpelledFloat(float):
    """Remembers its text, so `1.50` survives a trip from one document into another."""

    spelling: str

    def __new__(cls, spelling: str) -> "_SpelledFloat":
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


class _Verbatim(str):
    """Text that is JSON already."""


_COMMA = _Verbatim(",")
_FAST = msgspec.json.Decoder()
_SHALLOW = msgspec.json.Decoder(dict[str, msgspec.Raw])
_SKIP = msgspec.json.Decoder(msgspec.Raw)
_FAITHFUL = json.JSONDecoder(parse_float=_SpelledFloat, strict=False)
_SEPARATORS = re.compile(r"[ \t\r\n,:]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING = r'("[^"\\]*+(?:\\.[^"\\]*+)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[\]}])", re.DOTALL)
_LEADING = "\ufeff \t\r\n"


def to_text(data: bytes) -> str:
    """Decode so that `to_bytes` gives the same bytes back, valid UTF-8 or not."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def parse(data: bytes | str) -> Json:
    """Parse for reading."""
    try:
        return _FAST.decode(data)
    except (ValueError, RecursionError):
        # msgspec rejects the lone surrogates that Cursor does store.
        return parse_faithfully(data)


def parse_faithfully(data: bytes | str) -> Json:
    """Parse a value that may be written again."""
    text = data if isinstance(data, str) else to_text(data)
    if not text:
        raise BadJsonError("the value has zero length")
    try:
        return _FAITHFUL.decode(text.lstrip(_LEADING))
    except json.JSONDecodeError as error:
        raise BadJsonError(f"not valid JSON (at character {error.pos})") from None
    except RecursionError:
        raise too_deep() from None
    except ValueError:
        raise BadJsonError("it holds a number that is too long") from None


def parse_with_comments(text: str) -> Json:
    """Parse a workspace file, in which VS Code allows comments and trailing commas."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or " ", text)
    return parse_faithfully(text)


def too_deep() -> BadJsonError:
    return BadJsonError(f"nested more than {MAX_NESTING} levels deep")


def parse_members(data: bytes, names: Collection[str]) -> Json:
    """Like `parse`, but an object may come back with only the named members. Much faster."""
    try:
        members = _SHALLOW.decode(data)
        return {name: _FAST.decode(members[name]) for name in names if name in members}
    except (ValueError, RecursionError):
        return parse_faithfully(data)


def check_structure(data: bytes) -> None:
    """Raise `BadJsonError` unless this is an object or array. It builds no value."""
    try:
        _SKIP.decode(data)
    except (ValueError, RecursionError):
        parse_faithfully(data)
    if to_text(data[:64]).lstrip(_LEADING)[:1] not in ("{", "[", ""):
        raise BadJsonError("not a JSON object or array")


def try_parse(data: Json) -> Json:
    """The parsed value of JSON text or bytes; None for anything else."""
    if not isinstance(data, str | bytes):
        return None
    try:
        return parse(data)
    except BadJsonError:
        return None


def as_dict(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def as_text(value: Json) -> str | None:
    """The value if it is a string with something in it."""
    return value if isinstance(value, str) and value else None


def dig(value: Json, *names: str) -> Json:
    """Follow member names, giving None as soon as one is missing."""
    for name in names:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def dumps(value: Json) -> str:
    """Spell a value as Cursor does: compact, non-ASCII raw, lone surrogates escaped."""
    pieces: list[str] = []
    pending = [value]  # not recursive, so that whatever could be parsed can be spelled
    while pending:
        item = pending.pop()
        if type(item) is _Verbatim:
            pieces.append(item)
        elif isinstance(item, dict):
            pieces.append("{")
            pending.append(_Verbatim("}"))
            for index, (name, member) in reversed([*enumerate(item.items())]):
                pending += [member, _Verbatim(f"{',' if index else ''}{_scalar(name)}:")]
        elif isinstance(item, list):
            pieces.append("[")
            pending.append(_Verbatim("]"))
            for index in reversed(range(len(item))):
                pending += [item[index], _COMMA] if index else [item[index]]
        else:
            pieces.append(_scalar(item))
    return "".join(pieces)


def _scalar(value: Json) -> str:
    if isinstance(value, str):
        quoted = json.encoder.encode_basestring(value)
        return _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)
    return value.spelling if isinstance(value, _SpelledFloat) else json.dumps(value)


def splice(text: str, old: Json, new: Json) -> str:
    """Turn `text`, which parses to `old`, into text that parses to `new`.

    Whatever the two values share keeps its bytes: order, spacing, escapes, number spellings.
    """
    start = len(text) - len(text.lstrip(_LEADING))
    end = len(text.rstrip(_LEADING))
    try:
        return text[:start] + _splice(text, start, end, old, new) + text[end:]
    except RecursionError:
        raise too_deep() from None


def splice_bytes(data: bytes, old: Json, new: Json) -> bytes:
    return to_bytes(splice(to_text(data), old, new))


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
            name, name_end = _FAITHFUL.raw_decode(text, position)
            value_start = _skip(text, name_end)
        value_end = _FAITHFUL.raw_decode(text, value_start)[1]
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
