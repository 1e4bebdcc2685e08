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

_MIN_KNOWN_LENGTH = 4
_PREFIX_LENGTH = 12
_PREFIXES_PER_PATTERN = 2_000
_MAX_CACHED_LENGTH = 500
_HIDDEN_BYTES = HIDDEN.encode()


def _common_prefix_length(value: bytes, data: bytes, start: int) -> int:
    """Returns how many leading bytes of `value` occur in `data` at the offset `start`."""
    lengths = range(1, len(value) + 1)
    return bisect_left(lengths, True, key=lambda length: not data.startswith(value[:length], start))


class Masker:
    """Masks what the rules match in a text, and known secret values wherever they stand.

    A password is recognised by its surroundings in one place, and then turns up bare in a title.
    The beginning of a known value is masked too, since Cursor cuts titles short.
    """

    def __init__(self, known: Iterable[bytes] = (), user_rules: UserRules | None = None) -> None:
        self._user_rules = user_rules
        self._known_by_prefix: dict[bytes, list[bytes]] = defaultdict(list)
        for value in known:
            if len(value) >= _MIN_KNOWN_LENGTH:
                self._known_by_prefix[value[:_PREFIX_LENGTH]].append(value)
        prefixes = sorted(self._known_by_prefix, key=len, reverse=True)
        self._prefix_patterns = [
            any_of(map(literal, prefixes[start : start + _PREFIXES_PER_PATTERN]))
            for start in range(0, len(prefixes), _PREFIXES_PER_PATTERN)
        ]
        self._mask_cached = lru_cache(maxsize=8192)(self._mask)

    @overload
    def __call__(self, text: str) -> str:
        """Returns a text with its secrets replaced by a marker. None stays None."""

    @overload
    def __call__(self, text: None) -> None:
        """Returns a text with its secrets replaced by a marker. None stays None."""

    def __call__(self, text: str | None) -> str | None:
        """Returns a text with its secrets replaced by a marker. None stays None."""
        if not text:
            return text
        return self._mask_cached(text) if len(text) <= _MAX_CACHED_LENGTH else self._mask(text)

    def excerpt(self, text: str, max_length: int) -> str:
        """Masks a text and then shortens it, in that order since half a secret matches no rule."""
        masked = self(text)
        return masked if len(masked) <= max_length else masked[: max_length - 3] + "..."

    def path(self, path: Path) -> Path:
        """Returns a path with any secret in it masked."""
        masked = self(str(path))
        return Path(masked) if HIDDEN in masked else path

    def source(self, source: Source) -> Source:
        """Returns a `Source` with any secret in its file, table or key masked."""
        return Source(self.path(source.file), self(source.table), self(source.key))

    def _known_spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Yields the start and end of each known secret in the data, even one that is cut short."""
        for pattern in self._prefix_patterns:
            for match in pattern.finditer(data):
                start = match.span()[0]
                values = self._known_by_prefix[match.group()]
                yield (
                    start,
                    start + max(_common_prefix_length(value, data, start) for value in values),
                )

    def _mask(self, text: str) -> str:
        """Replaces the secrets in a text, with one marker for those that touch or overlap."""
        data = to_bytes(text)
        spans = sorted([*spans_to_mask(data, self._user_rules), *self._known_spans(data)])
        if not spans:
            return text
        parts: list[bytes] = []
        position = 0
        for start, end in spans:
            if start > position or not parts:
                parts += [data[position:start], _HIDDEN_BYTES]
            position = max(position, end)
        return to_text(b"".join(parts) + data[position:])
