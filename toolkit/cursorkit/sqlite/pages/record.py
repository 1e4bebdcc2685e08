"""Varints and records: https://www.sqlite.org/fileformat2.html#record_format"""

import math
import struct

_FIXED_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)
_MAX_HEADER_BYTES = 256  # far more than any of Cursor's tables needs


class MalformedError(Exception):
    """The bytes are not the structure that they were expected to be."""


class Text(bytes):
    """A TEXT value, left undecoded so that invalid UTF-8 survives. Plain bytes are a BLOB."""


Value = Text | bytes | int | float | None


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The unsigned number at `at`, and the offset after it."""
    try:
        byte = data[at]
        if byte < 0x80:
            return byte, at + 1
        value = byte & 0x7F
        for position in range(at + 1, at + 8):
            byte = data[position]
            if byte < 0x80:
                return value << 7 | byte, position + 1
            value = value << 7 | byte & 0x7F
        return value << 8 | data[at + 8], at + 9
    except IndexError:
        raise MalformedError("a number is cut off") from None


def encode_varint(value: int) -> bytes:
    """The varint of a length, which is always below 2**56."""
    groups = [value & 0x7F]
    while value := value >> 7:
        groups.append(value & 0x7F | 0x80)
    return bytes(reversed(groups))


def is_text(serial_type: int) -> bool:
    return serial_type >= 13 and serial_type & 1 == 1


def value_size(serial_type: int) -> int:
    if serial_type >= 12:
        return (serial_type - 12) >> 1
    if serial_type >= 10:
        raise MalformedError("a reserved serial type")
    return _FIXED_SIZES[serial_type]


def read_header(payload: bytes) -> tuple[list[int], int]:
    """A record's serial types, and the offset of its first value."""
    end, at = read_varint(payload, 0)
    if end > _MAX_HEADER_BYTES:
        raise MalformedError("a record header is too long")
    types = []
    while at < end:
        serial_type, at = read_varint(payload, at)
        types.append(serial_type)
    if at != end:
        raise MalformedError("a record header overruns its length")
    return types, end


def read_record(payload: bytes) -> list[Value]:
    """A record's values. If the payload is cut short, so are its strings; lost numbers are None."""
    types, at = read_header(payload)
    values: list[Value] = []
    for serial_type in types:
        size = value_size(serial_type)
        data = payload[at : at + size]
        at += size
        if serial_type >= 12:
            values.append(Text(data) if serial_type & 1 else data)
        elif serial_type == 0 or len(data) < size:
            values.append(None)
        elif serial_type == 7:
            (number,) = struct.unpack(">d", data)
            values.append(None if math.isnan(number) else number)  # as SQLite reads it
        elif serial_type >= 8:
            values.append(serial_type - 8)
        else:
            values.append(int.from_bytes(data, signed=True))
    return values
