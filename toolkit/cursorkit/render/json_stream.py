"""Writes a JSON object with one long array in it, an item at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping

from cursorkit.render.documents import plain


def member(name: str, value: object) -> str:
    return f'  "{name}": {_encoded(value)}'


def members_then_items(
    members: Mapping[str, object], name: str, items: Iterable[object]
) -> Iterator[str]:
    """Members with no braces around them; the last is the array, with an item on each line."""
    for each in members.items():
        yield member(*each) + ",\n"
    yield f'  "{name}": ['
    separator = ""
    for item in items:
        yield f"{separator}\n    {_encoded(item)}"
        separator = ","
    yield "\n  ]" if separator else "]"


def _encoded(value: object) -> str:
    """ASCII only, like every document. JSON has no NaN, though a stored value may."""
    data = plain(value)
    try:
        text = json.dumps(data, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(data), parse_constant=str))
    return text.replace("\x7f", "\\u007f")
