"""Takes secrets out of text that is about to be shown."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import overload

from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.model import Source
from cursorkit.secrets.matching import UserRules, spans_to_mask
from cursorkit.secrets.rules import any_of, literal
from cursorkit.text.jsontext import to_bytes, to_text

_SHORTEST_KNOWN = 4
_PREFIX_LENGTH = 12
_PREFIXES_PER_PATTERN = 2_000
_LONGEST_REMEMBERED = 500
_HIDDEN = HIDDEN.encode()


def _shared_length(value: bytes, data: bytes, start: int) -> int:
    """How much of the beginning of `value` stands at `start`."""
    lengths = range(1, len(value) + 1)
    return bisect_left(lengths, True, key=lambda length: not data.startswith(value[:length], start))


class Masker:
    """Masks what the rules match, and the known values wherever they stand.

    A password is recognised by its surroundings in one place, and then turns up bare in a title.
    The beginning of a known value is masked too, since Cursor cuts titles short.
    """

    def __init__(self, known: Iterable[bytes] = (), user_rules: UserRules | None = None) -> None:
        self._user_rules = user_rules
        self._by_prefix: dict[bytes, list[bytes]] = defaultdict(list)
        for value in known:
            if len(value) >= _SHORTEST_KNOWN:
                self._by_prefix[value[:_PREFIX_LENGTH]].append(value)
        prefixes = sorted(self._by_prefix, key=len, reverse=True)
        self._patterns = [
            any_of(map(literal, prefixes[start : start + _PREFIXES_PER_PATTERN]))
            for start in range(0, len(prefixes), _PREFIXES_PER_PATTERN)
        ]
        self._remembered = lru_cache(maxsize=8192)(self._mask)

    @overload
    def __call__(self, text: str) -> str: ...
    @overload
    def __call__(self, text: None) -> None: ...
    def __call__(self, text: str | None) -> str | None:
        if not text:
            return text
        return self._remembered(text) if len(text) <= _LONGEST_REMEMBERED else self._mask(text)

    def excerpt(self, text: str, most: int) -> str:
        """Masked first and cut afterwards, since half a secret would match no rule."""
        masked = self(text)
        return masked if len(masked) <= most else masked[: most - 3] + "..."

    def path(self, path: Path) -> Path:
        masked = self(str(path))
        return Path(masked) if HIDDEN in masked else path

    def source(self, source: Source) -> Source:
        return Source(self.path(source.file), self(source.table), self(source.key))

    def _known_spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        for pattern in self._patterns:
            for match in pattern.finditer(data):
                start = match.span()[0]
                values = self._by_prefix[match.group()]
                yield start, start + max(_shared_length(value, data, start) for value in values)

    def _mask(self, text: str) -> str:
        data = to_bytes(text)
        spans = sorted([*spans_to_mask(data, self._user_rules), *self._known_spans(data)])
        if not spans:
            return text
        parts: list[bytes] = []
        position = 0
        for start, end in spans:
            if start > position or not parts:
                parts += [data[position:start], _HIDDEN]
            position = max(position, end)
        return to_text(b"".join(parts) + data[position:])
