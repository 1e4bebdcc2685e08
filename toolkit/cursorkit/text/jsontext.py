"""Parses and serialises the JSON that Cursor stores."""

import json
import re
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from cursorkit.limits import MAX_NESTING

Json = Any

PADDING = "\ufeff \t\r\n"
"""The characters that may surround a JSON text: a byte order mark and whitespace."""

_ABSENT = object()
_SURROGATE = re.compile("[\ud800-\udfff]")


class BadJsonError(ValueError):
    """A value is not JSON that we can use. The message never quotes the value."""


class _SpelledFloat(float):
    """A float that remembers its source text, so that `1.50` is written back as `1.50`."""

    spelling: str

    def __new__(cls, spelling: str) -> "_SpelledFloat":
        """Makes a float that remembers how it was written in the JSON text."""
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


class _Verbatim(str):
    """A string that is JSON text already, and that `dumps` outputs unchanged."""


_COMMA = _Verbatim(",")
_FAST_DECODER = msgspec.json.Decoder()
_FAST_FAITHFUL_DECODER = msgspec.json.Decoder(float_hook=_SpelledFloat)
_VALIDATING_DECODER = msgspec.json.Decoder(msgspec.Raw)
LENIENT_DECODER = json.JSONDecoder(parse_float=_SpelledFloat, strict=False)
"""Accepts lone surrogates and raw control characters, and keeps the spelling of floats."""


def to_text(data: bytes) -> str:
    """Decodes UTF-8 so that `to_bytes` gives the same bytes back, even if they are invalid."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    """Encodes text as UTF-8, restoring the bytes that `to_text` escaped.

    Other lone surrogates are encoded as they are.
    """
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def encoding_of_file(start: bytes) -> str:
    """Returns the Unicode encoding of a file that a person may have saved, from its first bytes."""
    return json.detect_encoding(start)


def decode_file(data: bytes) -> str:
    """Returns the text of a file that a person may have saved, in any Unicode encoding."""
    return data.decode(encoding_of_file(data), "replace")


def parse(data: bytes | str) -> Json:
    """Parses JSON that will only be read. Raises `BadJsonError`."""
    try:
        return _FAST_DECODER.decode(data)
    except (ValueError, RecursionError):
        # msgspec rejects the lone surrogates that Cursor does store.
        return _parse_leniently(data)


def parse_faithfully(data: bytes | str) -> Json:
    """Parses JSON that may be written back, so its floats keep their original spelling."""
    try:
        return _FAST_FAITHFUL_DECODER.decode(data)
    except (ValueError, RecursionError):
        return _parse_leniently(data)


def _parse_leniently(data: bytes | str) -> Json:
    """Parses JSON with the slower standard decoder, which accepts more than msgspec does."""
    text = data if isinstance(data, str) else to_text(data)
    try:
        return LENIENT_DECODER.decode(text.lstrip(PADDING))
    except (ValueError, RecursionError) as error:
        raise to_bad_json_error(error, is_empty=not text) from None


def to_bad_json_error(error: Exception, *, is_empty: bool) -> BadJsonError:
    """Turns an error of the standard JSON decoder into a `BadJsonError` that quotes no data."""
    if is_empty:
        return BadJsonError("the value has zero length")
    if isinstance(error, json.JSONDecodeError):
        return BadJsonError(f"not valid JSON (at character {error.pos})")
    if isinstance(error, RecursionError):
        return too_deep()
    return BadJsonError("it holds a number that is too long")


def parse_with_comments(text: str) -> Json:
    """Parses a JSON file that people edit, in which VS Code allows comments and trailing commas."""
    with suppress(BadJsonError):  # most have neither, and json5 reads only 40 kB a second
        return parse_faithfully(text)
    import json5

    try:
        # json5 leaves the halves of an escaped surrogate pair apart. A round trip joins them.
        return parse(json.dumps(json5.loads(text, strict=False)))
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        message = "not valid JSON"
        # Only the line number is taken, because the rest of json5's message quotes the text.
        if line := re.match(r"<string>:(\d+)", str(error)):
            message += f" (at line {line[1]})"
        raise BadJsonError(message) from None


def too_deep() -> BadJsonError:
    """Builds the error for JSON that is nested too deeply."""
    return BadJsonError(f"nested more than {MAX_NESTING} levels deep")


def parse_members(data: bytes, names: tuple[str, ...]) -> Json:
    """Parses only the named members of a JSON object, which is much faster than `parse`.

    If the fast decoder rejects the data, the whole value is parsed and returned.
    """
    try:
        members: Json = msgspec.structs.asdict(_members_decoder(names).decode(data))
    except (ValueError, RecursionError):
        return parse_faithfully(data)
    return {name: value for name, value in members.items() if value is not _ABSENT}


@cache
def _members_decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Returns a decoder for a struct with these members. It skips all others, even their names."""
    fields = [(name, Any, _ABSENT) for name in dict.fromkeys(names)]
    return msgspec.json.Decoder(msgspec.defstruct("Members", fields, gc=False))


def check_structure(data: bytes) -> None:
    """Raises `BadJsonError` unless `data` is a JSON object or array. Avoids building the value.

    A zero byte, which JSON never holds and a failing disk often leaves, counts as damage.
    """
    if (position := data.find(0)) >= 0:
        raise BadJsonError(f"not valid JSON (a zero at byte {position})")
    try:
        _VALIDATING_DECODER.decode(data)
    except (ValueError, RecursionError):
        parse_faithfully(data)
    first_character = to_text(data[:64]).lstrip(PADDING)[:1]
    if first_character not in ("{", "[", ""):
        raise BadJsonError("not a JSON object or array")


def try_parse(data: Json) -> Json:
    """Parses JSON text or bytes. Returns None for invalid JSON and for any other type."""
    if not isinstance(data, str | bytes):
        return None
    try:
        return parse(data)
    except BadJsonError:
        return None


def as_dict(value: Json) -> dict[str, Json]:
    """Returns `value` if it is a dictionary, and an empty dictionary otherwise."""
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    """Returns `value` if it is a list, and an empty list otherwise."""
    return value if isinstance(value, list) else []


def as_text(value: Json) -> str | None:
    """Returns `value` if it is a non-empty string, and None otherwise."""
    return value if isinstance(value, str) and value else None


def dig(value: Json, *names: str) -> Json:
    """Looks up a path of member names in nested objects. Returns None if one is missing."""
    for name in names:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def dumps(value: Json) -> str:
    """Serialises a value as Cursor does: compact, non-ASCII unescaped, lone surrogates escaped."""
    pieces: list[str] = []
    pending = [value]  # a stack, not recursion, so that whatever could be parsed can be serialised
    while pending:
        item = pending.pop()
        if type(item) is _Verbatim:
            pieces.append(item)
        elif isinstance(item, dict):
            pieces.append("{")
            pending.append(_Verbatim("}"))
            for index, (name, member) in reversed([*enumerate(item.items())]):
                separator = "," if index else ""
                pending += [member, _Verbatim(f"{separator}{_dump_scalar(name)}:")]
        elif isinstance(item, list):
            pieces.append("[")
            pending.append(_Verbatim("]"))
            for index in reversed(range(len(item))):
                pending.append(item[index])
                if index:
                    pending.append(_COMMA)
        else:
            pieces.append(_dump_scalar(item))
    return "".join(pieces)


def _dump_scalar(value: Json) -> str:
    """Serialises a string, a number, a boolean or None as JSON."""
    if isinstance(value, str):
        quoted = json.encoder.encode_basestring(value)
        return _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)
    return value.spelling if isinstance(value, _SpelledFloat) else json.dumps(value)


def _plain_float(value: object) -> float:
    """Converts a `_SpelledFloat` to a plain float, if msgspec would spell it the same way.

    Otherwise it raises `TypeError`, which leaves the value to `dumps`.
    """
    if isinstance(value, _SpelledFloat):
        plain = +value  # the unary plus drops the subclass
        if msgspec.json.encode(plain).decode() == value.spelling:
            return plain
    raise TypeError(type(value))


_FAST_ENCODER = msgspec.json.Encoder(enc_hook=_plain_float)


def try_dump(value: Json) -> bytes | None:
    """Serialises a value like `dumps`, but as bytes and many times faster.

    Returns None for the few values that only `dumps` can handle.
    """
    try:
        return _FAST_ENCODER.encode(value)
    except (ValueError, TypeError, RecursionError, OverflowError):
        return None
