"""Recognises Cursor's rows without their table, and judges whether their bytes are whole."""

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


class RawRow(NamedTuple):
    key: Text
    value: Value
    # Of a composerHeaders row: workspaceId to checkpointAt, then subagentTypeName.
    columns: tuple[Value, ...] = ()

    @property
    def evident_table(self) -> str | None:
        """The table that the row's shape or the form of its key gives away."""
        if self.columns:
            return HEADERS
        return DISK_KV if _DISK_KV_KEY.match(self.key) else None


def is_header_shape(types: list[int]) -> bool:
    return (
        len(types) in (9, 10)
        and all(serial_type <= 9 for serial_type in types[2:8])
        and all(not serial_type or serial_type >= 12 for serial_type in (types[1], *types[8:]))
    )


def read_row(payload: bytes, size: int) -> RawRow:
    """The row in a payload, or in the start of one, that has `size` bytes when it is whole."""
    types, body = read_header(payload)
    if not (len(types) == 2 or is_header_shape(types)) or not is_text(types[0]):
        raise MalformedError("not a row of Cursor's")
    if body + sum(map(value_size, types)) != size:
        raise MalformedError("a record's values don't fill it")
    key, *rest = read_record(payload)
    assert isinstance(key, Text)
    if len(types) == 2:
        return RawRow(key, rest[0])
    if len(types) == 9:
        return RawRow(key, rest[7], (*rest[:7], None))
    # subagentTypeName is before `value` in a fresh table and after it in an upgraded one.
    value, type_name = (rest[7], rest[8]) if types[8] > types[9] else (rest[8], rest[7])
    return RawRow(key, value, (*rest[:7], type_name))


_HASHED_KEY = re.compile(
    b"(?:%b)([0-9a-f]{64})"
    % b"|".join(re.escape(each.prefix.encode()) for each in keys.families(value=ValueKind.HASHED))
)
_JSON_FAMILIES = tuple(
    each.prefix.encode() for each in keys.families(value=ValueKind.JSON, is_setting=False)
)
_CONTROL_BYTES = bytes(set(range(0x20)) - set(b"\t\n\r\f\x1b"))


class RowEvidence(StrEnum):
    """From the strongest check that a value passed to the ways of failing one."""

    HASH = "hash"
    JSON = "json"
    TEXT = "text"
    OPAQUE = "opaque"
    BROKEN = "broken"


class RowVerdict(NamedTuple):
    evidence: RowEvidence
    names_other_key: bool = False
    updated: float | None = None


class _Identity(msgspec.Struct, rename="camel"):
    bubble_id: Any = None
    composer_id: Any = None
    last_updated_at: Any = None


_decode_identity = msgspec.json.Decoder(_Identity | list[msgspec.Raw]).decode


def examine(row: RawRow) -> RowVerdict:
    value = row.value
    if not isinstance(value, bytes):
        return RowVerdict(RowEvidence.OPAQUE)
    if hashed := _HASHED_KEY.fullmatch(row.key):
        return RowVerdict(
            RowEvidence.HASH if _has_hash(value, hashed[1].decode()) else RowEvidence.BROKEN
        )
    if value[:1] in (b"{", b"[") and (identity := _parse(value)):
        stamp = identity.last_updated_at
        updated = float(stamp) if isinstance(stamp, int) and abs(stamp) < 1 << 62 else None
        return RowVerdict(RowEvidence.JSON, _names_other_key(row, identity), updated)
    if value and (row.columns or row.key.startswith(_JSON_FAMILIES)):
        return RowVerdict(RowEvidence.BROKEN)
    if is_clean_text(value):
        return RowVerdict(RowEvidence.TEXT)
    return RowVerdict(RowEvidence.BROKEN if isinstance(value, Text) else RowEvidence.OPAQUE)


def _has_hash(value: bytes, expected: str) -> bool:
    if hashlib.sha256(value).hexdigest() == expected:
        return True
    try:  # some builds store a blob as hex text
        return hashlib.sha256(bytes.fromhex(value.decode("ascii"))).hexdigest() == expected
    except ValueError:
        return False


def _parse(value: bytes) -> _Identity | None:
    """Strictly, unlike the project's other JSON readers: a control byte marks an overwrite."""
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
    get = members.get if isinstance(members, dict) else {}.get
    return _Identity(get("bubbleId"), get("composerId"), get("lastUpdatedAt"))


def _names_other_key(row: RawRow, identity: _Identity) -> bool:
    if row.key.startswith(keys.MESSAGE.prefix.encode()):
        named = identity.bubble_id
    elif row.columns or row.key.startswith(keys.RECORD.prefix.encode()):
        named = identity.composer_id
    else:
        return False
    return isinstance(named, str) and not row.key.endswith(named.encode("utf-8", "replace"))


def is_clean_text(value: bytes) -> bool:
    try:
        value.decode("utf-8")
    except UnicodeDecodeError:
        return False
    return len(value.translate(None, _CONTROL_BYTES)) == len(value)
