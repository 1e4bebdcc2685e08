"""Recognises Cursor's rows in raw SQLite pages, and checks whether their values are intact.

Such a row comes without the name of its table.
"""

import hashlib
import json
import re
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV, HEADERS, ITEMS, ValueKind
from cursorkit.sqlite.pages.record import (
    MalformedError,
    Text,
    Value,
    is_text,
    read_header,
    read_record,
    value_size,
)

TABLES = (ITEMS, DISK_KV, HEADERS)

_DISK_KV_KEY = re.compile(
    rb"(?!agentHostDaemon:)[A-Za-z-]+:(?!//)|composer\.content\.|composer\.autoAccept\.|inlineDiff"
    rb"|expectedContent-|composer\.composerHeaders\.migratedToTable"
)
# Matches a key that ends with the SHA-256 of its value.
_HASHED_KEY = re.compile(
    b"(?:%b)([0-9a-f]{64})"
    % b"|".join(
        re.escape(family.prefix.encode()) for family in keys.families(value=ValueKind.HASHED)
    )
)
_JSON_KEY_PREFIXES = tuple(
    family.prefix.encode() for family in keys.families(value=ValueKind.JSON, is_setting=False)
)
_CONTROL_BYTES = bytes(set(range(0x20)) - set(b"\t\n\r\f\x1b"))


class RawRow(NamedTuple):
    """Holds one of Cursor's rows as it was decoded from a page, without the name of its table."""

    key: Text
    value: Value
    columns: tuple[Value, ...] = ()
    """The other columns of a composerHeaders row: workspaceId to checkpointAt, and then
    subagentTypeName. Empty for a key-value row."""

    @property
    def evident_table(self) -> str | None:
        """Returns the table that the row's columns or the form of its key imply, if they do."""
        if self.columns:
            return HEADERS
        return DISK_KV if _DISK_KV_KEY.match(self.key) else None


def is_header_shape(types: list[int]) -> bool:
    """Returns True if a record's SQLite serial types fit a row of the composerHeaders table."""
    # Serial type 0 is NULL, 1 to 9 are numbers, and 12 and above are blobs and texts.
    return (
        len(types) in (9, 10)
        and all(serial_type <= 9 for serial_type in types[2:8])
        and all(not serial_type or serial_type >= 12 for serial_type in (types[1], *types[8:]))
    )


def read_row(payload: bytes, size: int) -> RawRow:
    """Decodes one of Cursor's rows from a cell's payload, or from just the start of the payload.

    `size` is the length of the whole payload. Raises `MalformedError` for any other record.
    """
    types, header_size = read_header(payload)
    if not (len(types) == 2 or is_header_shape(types)) or not is_text(types[0]):
        raise MalformedError("not a row of Cursor's")
    if header_size + sum(map(value_size, types)) != size:
        raise MalformedError("a record's values don't fill it")
    key, *rest = read_record(payload)
    assert isinstance(key, Text)
    if len(types) == 2:
        return RawRow(key, rest[0])
    if len(types) == 9:
        return RawRow(key, rest[7], (*rest[:7], None))
    # subagentTypeName is before `value` in a fresh table and after it in an upgraded one.
    # The longer of the two, which has the larger serial type, is taken to be the value.
    if types[8] > types[9]:
        value, subagent_type_name = rest[7], rest[8]
    else:
        subagent_type_name, value = rest[7], rest[8]
    return RawRow(key, value, (*rest[:7], subagent_type_name))


class RowEvidence(StrEnum):
    """Names the strongest check that a row's value passed, from the best result to the worst.

    No check applies to an `OPAQUE` value. A `BROKEN` value failed a check that it should pass.
    """

    HASH = "hash"
    JSON = "json"
    TEXT = "text"
    OPAQUE = "opaque"
    BROKEN = "broken"


class RowVerdict(NamedTuple):
    """Holds the result of checking a raw row's value."""

    evidence: RowEvidence
    names_other_key: bool = False
    """True if the value states a message id or chat id that is not the one in the row's key."""
    updated: float | None = None
    """The value's `lastUpdatedAt`, if it has one."""


class _Identity(msgspec.Struct, rename="camel"):
    """Holds the members of a JSON value that say which message or chat it is, and how recent."""

    bubble_id: Any = None
    composer_id: Any = None
    last_updated_at: Any = None


_decode_identity = msgspec.json.Decoder(_Identity | list[msgspec.Raw]).decode


def check_value(row: RawRow) -> RowVerdict:
    """Checks whether a raw row's value is intact: by its hash, as JSON, or as clean text."""
    value = row.value
    if not isinstance(value, bytes):
        return RowVerdict(RowEvidence.OPAQUE)
    if hashed_key := _HASHED_KEY.fullmatch(row.key):
        is_intact = _matches_hash(value, hashed_key[1].decode())
        return RowVerdict(RowEvidence.HASH if is_intact else RowEvidence.BROKEN)
    if value[:1] in (b"{", b"[") and (identity := _parse_identity(value)):
        timestamp = identity.last_updated_at
        is_plausible = isinstance(timestamp, int) and abs(timestamp) < 1 << 62
        updated = float(timestamp) if is_plausible else None
        return RowVerdict(RowEvidence.JSON, _names_other_key(row, identity), updated)
    if value and (row.columns or row.key.startswith(_JSON_KEY_PREFIXES)):
        return RowVerdict(RowEvidence.BROKEN)
    if is_clean_text(value):
        return RowVerdict(RowEvidence.TEXT)
    return RowVerdict(RowEvidence.BROKEN if isinstance(value, Text) else RowEvidence.OPAQUE)


def _matches_hash(value: bytes, expected: str) -> bool:
    """Returns True if a value has the expected SHA-256, as it is or once decoded from hex."""
    if hashlib.sha256(value).hexdigest() == expected:
        return True
    try:  # some builds store a blob as hex text
        return hashlib.sha256(bytes.fromhex(value.decode("ascii"))).hexdigest() == expected
    except ValueError:
        return False


def _parse_identity(value: bytes) -> _Identity | None:
    """Returns the ids and the update time in a JSON value, or None if it is not valid JSON.

    This is stricter than the project's other JSON readers, because a control byte is a sign that
    a part of the value was overwritten.
    """
    try:
        text = value if value.isascii() else value.decode("utf-8")
    except UnicodeDecodeError:
        return None
    with suppress(ValueError, RecursionError):
        parsed = _decode_identity(text)
        return parsed if isinstance(parsed, _Identity) else _Identity()
    try:  # msgspec rejects the lone surrogates that Cursor does store
        members = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(members, dict):
        return _Identity()
    return _Identity(
        members.get("bubbleId"), members.get("composerId"), members.get("lastUpdatedAt")
    )


def _names_other_key(row: RawRow, identity: _Identity) -> bool:
    """Returns True if the id inside a message, record or header is not the id in its row's key."""
    if row.key.startswith(keys.MESSAGE.prefix.encode()):
        stated_id = identity.bubble_id
    elif row.columns or row.key.startswith(keys.RECORD.prefix.encode()):
        stated_id = identity.composer_id
    else:
        return False
    if not isinstance(stated_id, str):
        return False
    return not row.key.endswith(stated_id.encode("utf-8", "replace"))


def is_clean_text(value: bytes) -> bool:
    """Returns True if bytes are valid UTF-8, with no control bytes that are unusual in text."""
    try:
        value.decode("utf-8")
    except UnicodeDecodeError:
        return False
    return len(value.translate(None, _CONTROL_BYTES)) == len(value)
