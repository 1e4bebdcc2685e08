"""Reads and edits protobuf's wire format without a schema, and decodes Cursor's base64."""

import base64
import binascii
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

DIGEST_BYTES = 32
_MAX_DEPTH = 12
_MAX_FIELDS = 200_000
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]")
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


class NotProtobufError(ValueError):
    """The bytes are not a well-formed message."""


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    """Decodes the varint at `position`, and returns it with the position after it."""
    if position < len(data) and data[position] < 0x80:  # most take one byte
        return data[position], position + 1
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise NotProtobufError("a number does not end")


def _iter_fields(data: bytes | memoryview) -> Iterator[tuple[int, memoryview | int]]:
    """Yields the number and value of each varint or length-delimited field of a message.

    Fixed-size fields are skipped. Raises `NotProtobufError` on reaching a malformed field.
    """
    view = memoryview(data)
    position = 0
    for _ in range(_MAX_FIELDS):
        if position == len(view):
            return
        tag, position = _read_varint(view, position)
        number = tag >> 3
        wire_type = tag & 7
        value: memoryview | int | None = None
        if wire_type == 2:  # length-delimited
            length, position = _read_varint(view, position)
            value = view[position : position + length]
            position += length
        elif wire_type == 0:  # varint
            value, position = _read_varint(view, position)
        elif wire_type in _FIXED_SIZES:
            position += _FIXED_SIZES[wire_type]
        else:
            raise NotProtobufError("a field is of no known type")
        if number == 0 or position > len(view):
            raise NotProtobufError("a field runs past the end")
        if value is not None:
            yield number, value
    raise NotProtobufError("it has too many fields")


def delimited_fields(data: bytes | memoryview) -> list[tuple[int, memoryview]]:
    """Returns the number and content of each length-delimited field of a message."""
    return [(number, value) for number, value in _iter_fields(data) if not isinstance(value, int)]


class Fields:
    """The fields of one protobuf message, looked up by number.

    Several numbers form a path: `text(2, 1)` is field 1 within field 2.
    """

    def __init__(self, data: bytes | memoryview = b"", *, may_be_cut: bool = False) -> None:
        """Parses a message, and raises `NotProtobufError` if it is malformed.

        With `may_be_cut`, it keeps the fields before the error instead, and `flaw` describes the
        error.
        """
        self.data = data
        self.flaw: str | None = None
        self._delimited: dict[int, list[memoryview]] = defaultdict(list)
        self._varints: dict[int, int] = {}
        try:
            for number, value in _iter_fields(data):
                if isinstance(value, int):
                    self._varints[number] = value - (value >> 63 << 64)  # two's complement
                else:
                    self._delimited[number].append(value)
        except NotProtobufError as error:
            if not may_be_cut:
                raise
            self.flaw = str(error)

    def __iter__(self) -> Iterator[int]:
        """Yields the numbers of the message's length-delimited fields."""
        return iter(self._delimited)

    def all(self, number: int) -> list[memoryview]:
        """Returns the content of every length-delimited field with this number, in order."""
        return self._delimited.get(number, [])

    def raw(self, *path: int) -> bytes:
        """Returns the bytes of the last field at a path of numbers, or none if it is absent."""
        occurrences = self.inner(*path[:-1]).all(path[-1])
        return bytes(occurrences[-1]) if occurrences else b""

    def inner(self, *path: int) -> "Fields":
        """Returns the nested message at a path of numbers, or an empty one if it is absent."""
        message = self
        for number in path:
            occurrences = message.all(number)
            message = Fields(occurrences[-1]) if occurrences else Fields()
        return message

    def text(self, *path: int) -> str:
        """Returns the field at a path of numbers as text, or an empty string if it is absent."""
        return self.raw(*path).decode("utf-8", "replace")

    def number(self, number: int) -> int | None:
        """Returns a varint field as a signed 64-bit integer, or None if it is absent."""
        return self._varints.get(number)


def strings_in(data: bytes | memoryview, depth: int = 0) -> Iterator[str]:
    """Yields the strings in a message of unknown schema and in its nested messages, in order."""
    fields = _fields_if_message(data)
    if fields is None:
        return
    for _, field in fields:
        text = bytes(field).decode("utf-8", "replace")
        is_text = _is_utf8(field) and not _CONTROL_CHARACTER.search(text)
        # A message that begins with field 1 begins with a line feed.
        may_be_message = depth < _MAX_DEPTH and (not is_text or text[:1] == "\n")
        nested_strings = list(strings_in(field, depth + 1)) if may_be_message else None
        if nested_strings:
            yield from nested_strings
        elif is_text and text:
            yield text


def _fields_if_message(data: bytes | memoryview) -> list[tuple[int, memoryview]] | None:
    """Returns the length-delimited fields of `data`, or None if it is not a valid message."""
    try:
        return delimited_fields(data)
    except NotProtobufError:
        return None


def _is_utf8(data: memoryview) -> bool:
    """Returns True if the bytes are valid UTF-8."""
    try:
        bytes(data).decode("utf-8")
    except UnicodeDecodeError:
        return False
    return True


def cited_digests(data: bytes, exists: Callable[[str], bool]) -> Iterator[str]:
    """Yields the hex digest of each blob that a message cites, at any depth.

    A citation is a 32-byte field. One that names no stored blob counts only if it is neither text
    nor a message itself, which a real digest almost never is.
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
            elif may_be_digest and not _is_utf8(field):
                yield field.hex()


def _encode_varint(value: int) -> bytes:
    """Encodes a non-negative number as a protobuf varint."""
    groups = [(value >> shift) & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def encode_field(number: int, content: bytes) -> bytes:
    """Encodes bytes or a nested message as one length-delimited field."""
    return _encode_varint(number << 3 | 2) + _encode_varint(len(content)) + content


def rewritten(data: bytes, edits: Mapping[int, Callable[[bytes], bytes | None]]) -> bytes:
    """Returns a message with some length-delimited fields edited, and all other bytes unchanged.

    `edits` maps a field's number to a function that returns its new content, or None to drop the
    field.
    """
    view = memoryview(data)
    start = 0
    pieces = []
    delimited_fields(data)  # raises unless it is well formed
    while start < len(data):
        tag, tag_end = _read_varint(view, start)
        number = tag >> 3
        wire_type = tag & 7
        if wire_type == 2:  # length-delimited
            length, content_start = _read_varint(view, tag_end)
            end = content_start + length
        elif wire_type in _FIXED_SIZES:
            end = tag_end + _FIXED_SIZES[wire_type]
        else:
            _, end = _read_varint(view, tag_end)
        if wire_type == 2 and number in edits:
            new_content = edits[number](data[content_start:end])
            if new_content is not None:
                pieces += [data[start:tag_end], _encode_varint(len(new_content)), new_content]
        else:
            pieces.append(data[start:end])
        start = end
    return b"".join(pieces)


def decode_base64(text: bytes, *, strict: bool = False) -> bytes:
    """Decodes base64 as Cursor writes it: in either alphabet, with or without padding.

    Returns no bytes if it can't be decoded. Unless `strict`, stray characters are skipped.
    """
    digits = text.rstrip(b"=")
    padding = b"=" * (-len(digits) % 4) if strict else b"=="
    try:
        return base64.b64decode(digits + padding, altchars=b"-_", validate=strict)
    except binascii.Error:
        return b""
