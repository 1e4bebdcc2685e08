"""Parses and spells the JSON that Cursor stores."""

import json
import re
from contextlib import suppress
from functools import cache
from typing import Any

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
_FAST_AND_FAITHFUL = msgspec.json.Decoder(float_hook=_SpelledFloat)
_ABSENT = object()
_SKIP = msgspec.json.Decoder(msgspec.Raw)
FAITHFUL = json.JSONDecoder(parse_float=_SpelledFloat, strict=False)
_SURROGATE = re.compile("[\ud800-\udfff]")
PADDING = "\ufeff \t\r\n"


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
        return _parse_leniently(data)


def parse_faithfully(data: bytes | str) -> Json:
    """Parse a value that may be written again."""
    try:
        return _FAST_AND_FAITHFUL.decode(data)
    except (ValueError, RecursionError):
        return _parse_leniently(data)


def _parse_leniently(data: bytes | str) -> Json:
    text = data if isinstance(data, str) else to_text(data)
    try:
        return FAITHFUL.decode(text.lstrip(PADDING))
    except (ValueError, RecursionError) as error:
        raise explain(error, is_empty=not text) from None


def explain(error: Exception, *, is_empty: bool) -> BadJsonError:
    """An error of the standard loader, in words that quote nothing of the value."""
    if is_empty:
        return BadJsonError("the value has zero length")
    if isinstance(error, json.JSONDecodeError):
        return BadJsonError(f"not valid JSON (at character {error.pos})")
    if isinstance(error, RecursionError):
        return too_deep()
    return BadJsonError("it holds a number that is too long")


def parse_with_comments(text: str) -> Json:
    """Parse a file that people edit, in which VS Code allows comments and trailing commas."""
    with suppress(BadJsonError):  # most have neither, and json5 reads only 40 kB a second
        return parse_faithfully(text)
    import json5

    try:
        # json5 leaves the halves of an escaped pair apart, and spelling them again joins them.
        return parse(json.dumps(json5.loads(text, strict=False)))
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        line = re.match(r"<string>:(\d+)", str(error))  # the rest quotes the text
        raise BadJsonError("not valid JSON" + (f" (at line {line[1]})" if line else "")) from None


def too_deep() -> BadJsonError:
    return BadJsonError(f"nested more than {MAX_NESTING} levels deep")


def parse_members(data: bytes, names: tuple[str, ...]) -> Json:
    """Like `parse`, but an object may come back with only the named members. Much faster."""
    try:
        members: Json = msgspec.structs.asdict(_decoder_of(names).decode(data))
    except (ValueError, RecursionError):
        return parse_faithfully(data)
    return {name: value for name, value in members.items() if value is not _ABSENT}


@cache
def _decoder_of(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """A struct skips the other members without building even their names."""
    fields = [(name, Any, _ABSENT) for name in dict.fromkeys(names)]
    return msgspec.json.Decoder(msgspec.defstruct("Members", fields, gc=False))


def check_structure(data: bytes) -> None:
    """Raise `BadJsonError` unless this is an object or array. It builds no value."""
    try:
        _SKIP.decode(data)
    except (ValueError, RecursionError):
        parse_faithfully(data)
    if to_text(data[:64]).lstrip(PADDING)[:1] not in ("{", "[", ""):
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


def _plain_float(value: object) -> float:
    """A number with an unusual spelling is left to `dumps`."""
    if isinstance(value, _SpelledFloat) and msgspec.json.encode(+value).decode() == value.spelling:
        return +value
    raise TypeError(type(value))


_QUICK = msgspec.json.Encoder(enc_hook=_plain_float)


def try_dump(value: Json) -> bytes | None:
    """What `dumps` gives, many times faster; None for the few values that need `dumps`."""
    try:
        return _QUICK.encode(value)
    except (ValueError, TypeError, RecursionError, OverflowError):
        return None
