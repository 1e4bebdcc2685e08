"""The shapes of Cursor's rows, by which a record is recognised without its table."""

import re
from typing import NamedTuple

from cursorkit.format.tables import DISK_KV, HEADERS, ITEMS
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
