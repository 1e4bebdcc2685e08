"""Reads protobuf's wire format without a schema, to find which blobs a state cites."""

from collections.abc import Callable, Iterator

DIGEST_BYTES = 32
_MAX_DEPTH = 12
_FIXED_SIZES = {1: 8, 5: 4}


class NotProtobufError(ValueError):
    """The bytes are not a well-formed message."""


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise NotProtobufError("a number does not end")


def delimited_fields(data: bytes | memoryview) -> list[tuple[int, memoryview]]:
    """The number and content of each length-delimited field."""
    view, position, fields = memoryview(data), 0, []
    while position < len(view):
        tag, position = _varint(view, position)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == 2:
            length, position = _varint(view, position)
            fields.append((number, view[position : position + length]))
            position += length
        elif wire_type == 0:
            position = _varint(view, position)[1]
        elif wire_type in _FIXED_SIZES:
            position += _FIXED_SIZES[wire_type]
        else:
            raise NotProtobufError("unknown wire type")
        if number == 0 or position > len(view):
            raise NotProtobufError("a field runs past the end")
    return fields


def _fields_if_message(data: bytes | memoryview) -> list[tuple[int, memoryview]] | None:
    try:
        return delimited_fields(data)
    except NotProtobufError:
        return None


def _is_text(data: memoryview) -> bool:
    try:
        bytes(data).decode("utf-8")
    except UnicodeDecodeError:
        return False
    return True


def cited_digests(data: bytes, exists: Callable[[str], bool]) -> Iterator[str]:
    """Hex digests of the blobs that a message cites, at any depth.

    A citation is a 32-byte field. One that names no stored blob counts only if it is neither
    text nor a message itself, which a real digest almost never is.
    """
    pending = [(field, 0) for _, field in reversed(_fields_if_message(data) or [])]
    while pending:
        field, depth = pending.pop()
        may_be_digest = len(field) == DIGEST_BYTES
        if may_be_digest and exists(field.hex()):
            yield field.hex()
        elif len(field) >= DIGEST_BYTES:
            inner = _fields_if_message(field) if depth < _MAX_DEPTH else None
            if inner is not None:
                pending += [(child, depth + 1) for _, child in reversed(inner)]
            elif may_be_digest and not _is_text(field):
                yield field.hex()
