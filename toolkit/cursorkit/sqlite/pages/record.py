"""Decodes SQLite's varints and records: https://www.sqlite.org/fileformat2.html#record_format"""

import math
import struct

_FIXED_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)  # of the values of serial types 0 to 9
_MAX_HEADER_BYTES = 256  # far more than any of Cursor's tables needs


class MalformedError(Exception):
    """The bytes are not the structure that they were expected to be."""


class Text(bytes):
    """A TEXT value, left undecoded so that invalid UTF-8 survives. Plain bytes are a BLOB."""


Value = Text | bytes | int | float | None


def read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Decodes the unsigned varint at `offset`, and returns it with the offset after it."""
    try:
        byte = data[offset]
        if byte < 0x80:
            return byte, offset + 1
        value = byte & 0x7F
        for position in range(offset + 1, offset + 8):
            byte = data[position]
            if byte < 0x80:
                return value << 7 | byte, position + 1
            value = value << 7 | byte & 0x7F
        return value << 8 | data[offset + 8], offset + 9
    except IndexError:
        raise MalformedError("a number is cut off") from None


def encode_varint(value: int) -> bytes:
    """Encodes a number below 2**56, as every length is, as an SQLite varint."""
    groups = [value & 0x7F]
    while value := value >> 7:
        groups.append(value & 0x7F | 0x80)
    return bytes(reversed(groups))


def is_text(serial_type: int) -> bool:
    """Returns True if a serial type stands for a TEXT value."""
    return serial_type >= 13 and serial_type & 1 == 1


def value_size(serial_type: int) -> int:
    """Returns the number of bytes that a value of this serial type occupies."""
    if serial_type >= 12:
        return (serial_type - 12) >> 1
    if serial_type >= 10:
        raise MalformedError("a reserved serial type")
    return _FIXED_SIZES[serial_type]


def read_header(payload: bytes) -> tuple[list[int], int]:
    """Returns a record's serial types, and the offset of its first value."""
    header_size, offset = read_varint(payload, 0)
    if header_size > _MAX_HEADER_BYTES:
        raise MalformedError("a record header is too long")
    types = []
    while offset < header_size:
        serial_type, offset = read_varint(payload, offset)
        types.append(serial_type)
    if offset != header_size:
        raise MalformedError("a record header overruns its length")
    return types, header_size


def read_record(payload: bytes) -> list[Value]:
    """Decodes the values of a record.

    If the payload is truncated, so are its texts and BLOBs, and its incomplete numbers become None.
    """
    types, offset = read_header(payload)
    values: list[Value] = []
    for serial_type in types:
        size = value_size(serial_type)
        data = payload[offset : offset + size]
        offset += size
        if serial_type >= 12:
            values.append(Text(data) if serial_type & 1 else data)
        elif serial_type == 0 or len(data) < size:
            values.append(None)
        elif serial_type == 7:
            (number,) = struct.unpack(">d", data)
            values.append(None if math.isnan(number) else number)  # as SQLite reads it
        elif serial_type >= 8:  # types 8 and 9 are the constants 0 and 1
            values.append(serial_type - 8)
        else:
            values.append(int.from_bytes(data, signed=True))
    return values
