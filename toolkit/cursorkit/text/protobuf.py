"""Reads protobuf's wire format without a schema."""

import base64
import binascii
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

DIGEST_BYTES = 32
_MAX_DEPTH = 12
_MOST_FIELDS = 200_000
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]")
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


def _each_field(data: bytes | memoryview) -> Iterator[tuple[int, memoryview | int]]:
    """Those of a fixed size are passed over."""
    view, position = memoryview(data), 0
    for _ in range(_MOST_FIELDS):
        if position == len(view):
            return
        tag, position = _varint(view, position)
        number, wire_type = tag >> 3, tag & 7
        value: memoryview | int | None = None
        if wire_type == 2:
            length, position = _varint(view, position)
            value, position = view[position : position + length], position + length
        elif wire_type == 0:
            value, position = _varint(view, position)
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
    """The number and content of each length-delimited field."""
    return [(number, each) for number, each in _each_field(data) if not isinstance(each, int)]


class Fields:
    """One message. Several numbers are a path: `text(2, 1)` is field 1 within field 2."""

    def __init__(self, data: bytes | memoryview = b"", *, may_be_cut: bool = False) -> None:
        """With `may_be_cut`, the fields before a flaw are kept, and `flaw` says what it is."""
        self.data = data
        self.flaw: str | None = None
        self._delimited: dict[int, list[memoryview]] = defaultdict(list)
        self._numbers: dict[int, int] = {}
        try:
            for number, value in _each_field(data):
                if isinstance(value, int):
                    self._numbers[number] = value - (value >> 63 << 64)
                else:
                    self._delimited[number].append(value)
        except NotProtobufError as error:
            if not may_be_cut:
                raise
            self.flaw = str(error)

    def __iter__(self) -> Iterator[int]:
        """The numbers of its length-delimited fields."""
        return iter(self._delimited)

    def all(self, number: int) -> list[memoryview]:
        return self._delimited.get(number, [])

    def raw(self, *path: int) -> bytes:
        found = self.inner(*path[:-1]).all(path[-1])
        return bytes(found[-1]) if found else b""

    def inner(self, *path: int) -> "Fields":
        message = self
        for number in path:
            message = Fields(found[-1]) if (found := message.all(number)) else Fields()
        return message

    def text(self, *path: int) -> str:
        return self.raw(*path).decode("utf-8", "replace")

    def number(self, number: int) -> int | None:
        return self._numbers.get(number)


def strings_in(data: bytes | memoryview, depth: int = 0) -> Iterator[str]:
    """The texts of a message whose schema is not known, in order."""
    for _, field in _fields_if_message(data) or ():
        text = bytes(field).decode("utf-8", "replace")
        is_text = _is_text(field) and not _CONTROL.search(text)
        # A message that begins with field 1 begins with a line feed.
        may_be_message = depth < _MAX_DEPTH and (not is_text or text[:1] == "\n")
        if may_be_message and (inner := list(strings_in(field, depth + 1))):
            yield from inner
        elif is_text and text:
            yield text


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


def _encoded_varint(value: int) -> bytes:
    groups = [(value >> shift) & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def rewritten(data: bytes, edits: Mapping[int, Callable[[bytes], bytes | None]]) -> bytes:
    """With those length-delimited fields changed, or dropped for None. No other byte changes."""
    view, start, pieces = memoryview(data), 0, []
    delimited_fields(data)  # raises unless it is well formed
    while start < len(data):
        tag, body = _varint(view, start)
        if (wire_type := tag & 7) in _FIXED_SIZES:
            content = end = body + _FIXED_SIZES[wire_type]
        else:
            length, content = _varint(view, body)
            end = content + length * (wire_type == 2)
        if wire_type != 2 or tag >> 3 not in edits:
            pieces.append(data[start:end])
        elif (changed := edits[tag >> 3](data[content:end])) is not None:
            pieces += [data[start:body], _encoded_varint(len(changed)), changed]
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
