"""Reads the JSON in which one of our own formats states its name and version."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from cursorkit.errors import CursorkitError

Described = TypeVar("Described")


def parse_versioned(
    file: Path,
    content: bytes,
    kind: type[Described],
    name: str,
    newest: int,
    too_new: type[CursorkitError] = CursorkitError,
) -> Described:
    """Raises `ValueError` with the cause if the file is damaged."""
    try:
        members = json.loads(content)
    except RecursionError as error:
        raise ValueError(error) from None
    if not isinstance(members, dict) or members.get("format") != name:
        raise ValueError(f"its format is not {name}")
    version = members.get("version")
    if type(version) is not int or version < 1:
        raise ValueError("it has no format version")
    if version > newest:
        raise too_new(
            f"{file} has format version {version}, which is newer than this cursorkit knows "
            f"({newest}). Upgrade cursorkit."
        )
    return msgspec.convert(members, kind)
