"""Writes JSON: ASCII only, so that it is valid in any console encoding and inert on a terminal."""

import json
from collections.abc import Iterator, Mapping
from pathlib import PurePath

import msgspec

_STRICT_ENCODER = json.JSONEncoder(allow_nan=False)


def schema_name(command: str) -> str:
    """Returns the value of the `schema` field in a command's JSON document."""
    return f"cursorkit.{command}/1"


def _encode_unknown_type(value: object) -> object:
    """Converts the types that msgspec does not know, paths and float subclasses, for JSON."""
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, float):  # a subclass that remembers how the number was written
        return float(value)
    raise NotImplementedError(type(value))


def json_line(value: object) -> str:
    """Returns any typed result as one line of JSON, with times in RFC 3339.

    JSON has no NaN or infinity, though a stored value may, so those are written as strings.
    """
    data = msgspec.to_builtins(value, enc_hook=_encode_unknown_type)
    try:
        text = _STRICT_ENCODER.encode(data)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(data), parse_constant=str))
    return text.replace("\x7f", "\\u007f")


def json_members(members: Mapping[str, object]) -> Iterator[str]:
    """Yields the members of a JSON object piece by piece, without the braces around them.

    An array is written an item at a time, each on its own line.
    """
    for number, (name, value) in enumerate(members.items()):
        separator = ",\n" if number else ""
        yield f'{separator}  "{name}": '
        if not isinstance(value, list | Iterator):
            yield json_line(value)
            continue
        is_empty = True
        for item in value:
            punctuation = "[" if is_empty else ","
            yield f"{punctuation}\n    {json_line(item)}"
            is_empty = False
        yield "[]" if is_empty else "\n  ]"
