"""Undoes the encodings in which a text may hold a secret, and maps a match back to the text.

Decoding the text costs the same for any number of secrets. It also needs no list of each secret's
spellings, which differ with alignment, letter case and the places where lines are wrapped.
"""

import binascii
import html
import re
import string
from array import array
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import compress

Span = tuple[int, int]

# A line break, real or escaped, with the next line's indentation. In a JSON list of lines, the
# quotes and the comma between two lines are one too.
_LINE_BREAK = re.compile(rb'(?:\r|\n|\\{1,8}[rn]|\\{0,8}", ?\\{0,8}")[ \t]*')
# A terminal's colour code, an escape of JSON or of a shell, or one of HTML.
_COLOUR_CODE = rb"(?:\x1b|\\{1,8}(?:u001[bB]|x1[bB]|033|e))(?:\[[0-9;]*[mK]|\(B)"
_CHARACTER_ESCAPE = re.compile(
    _COLOUR_CODE + rb"|\\{1,8}u00(?P<code>[2-7][0-9A-Fa-f])|\\{1,8}(?P<sign>[^\w\\]|_)"
    rb"|(?P<entity>&(?:amp|lt|gt|quot|apos|#[0-9]{2}|#x[2-7][0-9A-Fa-f]);)"
)
_PERCENT_ESCAPE = re.compile(rb"%[0-9A-Fa-f]{2}")
_PERCENT_LAYERS = 2  # a URL may be a parameter of another URL
_URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")


class Decoding:
    """Holds a text as it is stored. Each subclass holds what one more encoding hid."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def stored_span(self, start: int, end: int) -> Span:
        """Returns which bytes of the stored text a span of `data` was decoded from."""
        return start, end


class _Unescaped(Decoding):
    """Holds a text in which each match of a pattern is replaced by one byte, or by none."""

    def __init__(
        self,
        outer: Decoding,
        escape: re.Pattern[bytes],
        replace: Callable[[re.Match[bytes]], bytes] | None = None,
    ) -> None:
        super().__init__(escape.sub(replace or b"", outer.data))
        self._outer = outer
        self._escape = escape
        self._replace = replace

    @cached_property
    def _origins(self) -> tuple["array[int]", "array[int]"]:
        """Returns where each byte of `data` starts in the outer text, and where each ends."""
        starts, ends = array("I"), array("I")
        position = 0
        for match in self._escape.finditer(self._outer.data):
            starts.extend(range(position, match.start()))
            ends.extend(range(position + 1, match.start() + 1))
            if self._replace and self._replace(match):
                starts.append(match.start())
                ends.append(match.end())
            position = match.end()
        starts.extend(range(position, len(self._outer.data)))
        ends.extend(range(position + 1, len(self._outer.data) + 1))
        return starts, ends

    def stored_span(self, start: int, end: int) -> Span:
        starts, ends = self._origins
        return self._outer.stored_span(starts[start], ends[end - 1])


class _Alphabet:
    """Holds the characters that an encoding is written in, as tables for `bytes.translate`."""

    def __init__(self, characters: str) -> None:
        members = characters.encode()
        self.others = bytes(byte for byte in range(256) if byte not in members)
        self.flags = bytes(byte in members for byte in range(256))


_BASE64 = _Alphabet(string.ascii_letters + string.digits + "+/-_")
_HEX = _Alphabet(string.hexdigits)


class _Digits(Decoding):
    """Holds only those characters of a text that belong to an alphabet."""

    def __init__(self, outer: Decoding, alphabet: _Alphabet) -> None:
        super().__init__(outer.data.translate(_URL_SAFE_TO_STANDARD, alphabet.others))
        self._outer = outer
        self._alphabet = alphabet

    @cached_property
    def _positions(self) -> "array[int]":
        """Returns where each of the characters stands in the outer text."""
        flags = self._outer.data.translate(self._alphabet.flags)
        return array("I", compress(range(len(flags)), flags))

    def stored_span(self, start: int, end: int) -> Span:
        last = min(end, len(self.data)) - 1
        return self._outer.stored_span(self._positions[start], self._positions[last] + 1)


class _FromBase64(Decoding):
    """Holds the bytes that base64 digits stand for, if the first `skipped` digits are left out."""

    def __init__(self, digits: _Digits, skipped: int) -> None:
        encoded = digits.data[skipped:]
        super().__init__(binascii.a2b_base64(encoded + b"AAA"[: -len(encoded) % 4]))
        self._digits = digits
        self._skipped = skipped

    def stored_span(self, start: int, end: int) -> Span:
        first_digit = start * 4 // 3
        end_digit = (end * 4 + 2) // 3
        return self._digits.stored_span(self._skipped + first_digit, self._skipped + end_digit)


class _FromHex(Decoding):
    """Holds the bytes that hex digits stand for, if the first `skipped` digits are left out."""

    def __init__(self, digits: _Digits, skipped: int) -> None:
        pairs = (len(digits.data) - skipped) // 2
        super().__init__(binascii.a2b_hex(digits.data[skipped : skipped + 2 * pairs]))
        self._digits = digits
        self._skipped = skipped

    def stored_span(self, start: int, end: int) -> Span:
        return self._digits.stored_span(self._skipped + 2 * start, self._skipped + 2 * end)


def _unescaped_character(escape: re.Match[bytes]) -> bytes:
    """Returns the character that an escape stands for, or nothing for a colour code."""
    if escape["code"]:
        return binascii.a2b_hex(escape["code"])
    if escape["entity"]:
        return html.unescape(escape["entity"].decode()).encode()[:1]
    return escape["sign"] or b""


def without_colours(text: bytes) -> bytes:
    """Returns a text without a terminal's colour codes."""
    return re.sub(_COLOUR_CODE, b"", text)


def unescaped(text: bytes) -> bytes:
    """Returns a text with the escapes of a shell, JSON and HTML undone."""
    return _CHARACTER_ESCAPE.sub(_unescaped_character, text)


def _percent_decoded(escape: re.Match[bytes]) -> bytes:
    """Returns the byte that an escape such as `%2F` stands for."""
    return binascii.a2b_hex(escape[0][1:])


def decodings_of(data: bytes) -> Iterator[Decoding]:
    """Yields a text without line breaks, without escapes, and read as base64 and as hex.

    An encoded part may begin anywhere, so each possible alignment is decoded. Most of the results
    are noise, in which no secret is found.
    """
    text = Decoding(data)
    unwrapped = _Unescaped(text, _LINE_BREAK)
    if len(unwrapped.data) < len(data):
        text = unwrapped
        yield text
    plain = _Unescaped(text, _CHARACTER_ESCAPE, _unescaped_character)
    if len(plain.data) < len(text.data):
        text = plain
        yield text
    for _ in range(_PERCENT_LAYERS):
        if b"%" in text.data:
            text = _Unescaped(text, _PERCENT_ESCAPE, _percent_decoded)
            yield text
    base64_digits = _Digits(text, _BASE64)
    for skipped in range(4):
        yield _FromBase64(base64_digits, skipped)
    hex_digits = _Digits(text, _HEX)
    for skipped in range(2):
        yield _FromHex(hex_digits, skipped)
