"""Writes JSON: ASCII only, so that it is valid in any console encoding and inert on a terminal."""

import json
from collections.abc import Iterator, Mapping
from pathlib import PurePath

import msgspec

_STRICT = json.JSONEncoder(allow_nan=False)


def schema_name(command: str) -> str:
    return f"cursorkit.{command}/1"


def _encode_other(value: object) -> object:
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, float):  # one that remembers its spelling
        return float(value)
    raise NotImplementedError(type(value))


def json_line(value: object) -> str:
    """Any typed result. Times become RFC 3339. JSON has no NaN, though a stored value may."""
    data = msgspec.to_builtins(value, enc_hook=_encode_other)
    try:
        text = _STRICT.encode(data)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(data), parse_constant=str))
    return text.replace("\x7f", "\\u007f")


def json_members(members: Mapping[str, object]) -> Iterator[str]:
    """With no braces around them. An array is written an item at a time, each on a line."""
    for number, (name, value) in enumerate(members.items()):
        yield ",\n" * bool(number) + f'  "{name}": '
        if not isinstance(value, list | Iterator):
            yield json_line(value)
            continue
        opening = "["
        for item in value:
            yield f"{opening}\n    {json_line(item)}"
            opening = ","
        yield "[]" if opening == "[" else "\n  ]"
