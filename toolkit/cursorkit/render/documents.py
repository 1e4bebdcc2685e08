"""The JSON documents that commands print."""

import json
from pathlib import PurePath
from typing import Any

import msgspec


def _encode_other(value: object) -> object:
    if isinstance(value, PurePath):
        return str(value)
    raise NotImplementedError(type(value))


def plain(value: object) -> Any:
    """A typed result as dicts, lists and scalars. Times become RFC 3339."""
    return msgspec.to_builtins(value, enc_hook=_encode_other)


def schema_name(command: str) -> str:
    return f"cursorkit.{command}/1"


def document(command: str, result: object, warnings: list[str]) -> str:
    """ASCII only, so that it is valid in any console encoding and inert on a terminal."""
    members = {"schema": schema_name(command), **plain(result), "warnings": warnings}
    return json.dumps(members, indent=2).replace("\x7f", "\\u007f")
