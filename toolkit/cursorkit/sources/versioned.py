"""Parses cursorkit's own JSON files, each of which states its format's name and version."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from cursorkit.errors import CursorkitError

_Document = TypeVar("_Document")


def parse_versioned(
    file: Path,
    content: bytes,
    kind: type[_Document],
    name: str,
    newest: int,
    too_new: type[CursorkitError] = CursorkitError,
) -> _Document:
    """Parses a JSON file's content into `kind`, after checking its format name and version.

    Raises `ValueError` with the cause if the file is damaged, and `too_new` if its version is
    above `newest`.
    """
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
