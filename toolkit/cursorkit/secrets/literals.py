"""Finds any of many exact byte strings in a text, and lists the ways to spell one secret."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cursorkit.secrets.decodings import without_colours
from cursorkit.secrets.rules import any_of, literal
from cursorkit.text.jsontext import to_bytes, to_text

_PREFIX_LENGTH = 12
_PREFIXES_PER_PATTERN = 2_000
_KEY_LINE = re.compile(rb"[A-Za-z0-9/][A-Za-z0-9+/=]{19,}")  # in a diff, a `+` begins a line
_KEY_LINE_END = re.compile(b"(" + _KEY_LINE.pattern + rb")[^A-Za-z0-9]*$")
_MIN_LINES_OF_A_BLOCK = 3
_MIN_LENGTH_INSIDE_A_LINE = 40
_ESCAPED_LINE_BREAK = re.compile(rb"\\+[rn]")
_MIN_LENGTH_IN_LOWER_CASE = 16
# Escapes that only some languages have, so that a text can't be decoded without knowing which.
_ESCAPES = (
    (re.compile(rb"'"), b"'\"'\"'"),  # a POSIX shell, as Python quotes for it
    (re.compile(rb"'"), rb"'\\''"),  # a POSIX shell
    (re.compile(rb"'"), b"''"),  # SQL, YAML and PowerShell
    (re.compile(rb"\$"), b"$$"),  # Docker Compose and make
    (re.compile(rb'[$"`]'), rb"`\g<0>"),  # PowerShell
    (re.compile(rb"[&|<>^()]"), rb"^\g<0>"),  # cmd.exe
)


class Occurrence(NamedTuple):
    """Says where a text holds one of the strings, or the beginning of one."""

    start: int
    end: int
    string: bytes

    @property
    def is_whole(self) -> bool:
        """Returns True if the string is not cut short."""
        return self.end - self.start == len(self.string)


class LiteralSet:
    """Searches for many byte strings in one pass, by their first few bytes."""

    def __init__(self, strings: Iterable[bytes]) -> None:
        self._by_prefix: dict[bytes, list[bytes]] = defaultdict(list)
        for string in strings:
            self._by_prefix[string[:_PREFIX_LENGTH]].append(string)
        prefixes = sorted(self._by_prefix, key=len, reverse=True)
        self._patterns = [
            any_of(map(literal, prefixes[start : start + _PREFIXES_PER_PATTERN]))
            for start in range(0, len(prefixes), _PREFIXES_PER_PATTERN)
        ]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def may_occur_in(self, data: bytes) -> bool:
        """Returns True if the data holds the beginning of any of the strings."""
        return any(pattern.search(data) for pattern in self._patterns)

    def occurrences(self, data: bytes) -> Iterator[Occurrence]:
        """Yields each place where a string begins, with the string that goes on longest there."""
        for pattern in self._patterns:
            position = 0
            while match := pattern.search(data, position):
                start = match.span()[0]
                candidates = (
                    Occurrence(start, start + _common_length(string, data, start), string)
                    for string in self._by_prefix[match.group()]
                )
                yield max(candidates, key=lambda found: (found.end, found.is_whole))
                position = start + 1  # another string may begin inside this one


def _common_length(string: bytes, data: bytes, start: int) -> int:
    """Returns how many leading bytes of `string` occur in `data` at the offset `start`."""
    if data.startswith(string, start):
        return len(string)
    lengths = range(1, len(string) + 1)
    return bisect_left(
        lengths, True, key=lambda length: not data.startswith(string[:length], start)
    )


def key_lines(secret: bytes) -> list[bytes]:
    """Returns the lines of key material in a secret that spans lines, such as a private key."""
    text = _ESCAPED_LINE_BREAK.sub(b"\n", without_colours(secret))
    if not (b"\n" in text or b'",' in text or text.startswith(b"-----")):
        return []
    lines = text.split(b"\n")
    if len(lines) < _MIN_LINES_OF_A_BLOCK:
        return _KEY_LINE.findall(text)
    found = (_key_material_in(line) for line in lines if b"-----" not in line)
    return [material for material in found if material]


def _key_material_in(line: bytes) -> bytes | None:
    """Returns the key material of one line, without what a log or a command has put around it."""
    if end := _KEY_LINE_END.search(line):
        return end[1]
    longest: bytes = max(_KEY_LINE.findall(line), key=len, default=b"")
    return longest if len(longest) >= _MIN_LENGTH_INSIDE_A_LINE else None


def spellings_of(secret: bytes) -> set[bytes]:
    """Returns the byte strings that give a secret away without any decoding of the text."""
    text = to_text(secret)
    spellings = {
        secret,
        to_bytes(json.dumps(text)[1:-1]),
        to_bytes(json.dumps(text, ensure_ascii=False)[1:-1]),
        secret.replace(b" ", b"+"),  # as in a web form
        text.encode("utf-16-le", "surrogatepass"),  # as PowerShell encodes a command
        text.encode("utf-32-le", "surrogatepass"),
    }
    spellings.update(character.sub(escaped, secret) for character, escaped in _ESCAPES)
    if len(secret) >= _MIN_LENGTH_IN_LOWER_CASE:
        spellings.add(secret.lower())  # as in a host name, or a file that is named after a title
    if lines := key_lines(secret):
        spellings.update([*lines, b"".join(lines)])
    return spellings
