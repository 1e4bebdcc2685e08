"""Takes secrets out of text that is about to be shown or handed over."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, overload

from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.model import Source
from cursorkit.secrets.decodings import Decoding, Span, decodings_of
from cursorkit.secrets.literals import LiteralSet, Occurrence, spellings_of
from cursorkit.secrets.matching import UserRules, spans_to_mask
from cursorkit.text.jsontext import to_bytes, to_text

# A shorter password turns up by chance in other text, and is masked only where a rule matches it.
_MIN_KNOWN_LENGTH = 6
_MIN_LENGTH_OF_A_WORD = 8
_MAX_LENGTH_OF_A_WORD = 19
_MAX_CACHED_LENGTH = 500
_HIDDEN_BYTES = HIDDEN.encode()


class Masker:
    """Masks what the rules match in a text, and known secrets wherever and however they stand.

    A password is recognised by its surroundings in one place, and then turns up bare in a title,
    or in base64 in a URL. The beginning of a known secret is masked too, since Cursor cuts titles
    short.
    """

    def __init__(
        self,
        known: Iterable[bytes] = (),
        user_rules: UserRules | None = None,
        *,
        applies_rules: bool = True,
    ) -> None:
        self._known = sorted(filter(_is_distinctive, set(known)))
        self._user_rules = user_rules
        self._applies_rules = applies_rules
        self._secret_by_spelling = {
            spelling: value for value in self._known for spelling in spellings_of(value)
        }
        self._secret_by_spelling.update((value, value) for value in self._known)
        self._spellings = LiteralSet(self._secret_by_spelling)
        self._mask_cached = lru_cache(maxsize=8192)(self._mask)

    def __getstate__(self) -> tuple[Any, ...]:
        """Gives pickle only the arguments, since a helper process compiles its own patterns."""
        return self._known, self._user_rules, self._applies_rules

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        known, user_rules, applies_rules = state
        Masker.__init__(self, known, user_rules, applies_rules=applies_rules)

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

    def lines(self, lines: Sequence[str]) -> list[str]:
        """Masks a text that is stored as a list of lines. The list keeps its length."""
        encoded = [to_bytes(line) for line in lines]
        spans = self._spans(b"\n".join(encoded))
        if not spans:
            return list(lines)
        masked = []
        line_start = 0
        first_span = 0  # the first one that ends after `line_start`
        for line, data in zip(lines, encoded, strict=True):
            line_end = line_start + len(data)
            while first_span < len(spans) and spans[first_span][1] <= line_start:
                first_span += 1
            in_line = []
            for index in range(first_span, len(spans)):
                start, end = spans[index]
                if start >= line_end:
                    break
                in_line.append((max(start - line_start, 0), end - line_start))
            masked.append(_with_markers(data, in_line) if in_line and data else line)
            line_start = line_end + 1
        return masked

    def known_in(self, text: str) -> list[bytes]:
        """Returns the known secrets that a text holds whole, in any spelling or encoding."""
        occurrences = self._known_occurrences(to_bytes(text))
        spellings = (found.string for found, _ in occurrences if found.is_whole)
        return list(dict.fromkeys(self._secret_by_spelling[spelling] for spelling in spellings))

    def _known_occurrences(self, data: bytes) -> Iterator[tuple[Occurrence, Span]]:
        """Yields each known secret in the data, even one cut short, with the bytes that hold it."""
        if not self._spellings:
            return
        decodings = list(decodings_of(data)) if len(data) > _MIN_KNOWN_LENGTH else []
        # Most texts hold none, and one search of everything is far cheaper than a search of each.
        everything = b"\n".join([data, *(decoding.data for decoding in decodings)])
        if not self._spellings.may_occur_in(everything):
            return
        for decoding in (Decoding(data), *decodings):
            for found in self._spellings.occurrences(decoding.data):
                span = decoding.stored_span(found.start, found.end)
                if not _is_part_of_a_word(found.string, data, span):
                    yield found, span

    def _spans(self, data: bytes) -> list[Span]:
        """Returns the spans to mask, in order. Those that touch or overlap are joined."""
        spans = [span for _, span in self._known_occurrences(data)]
        if self._applies_rules:
            spans += spans_to_mask(data, self._user_rules)
        joined: list[Span] = []
        for start, end in sorted(spans):
            if joined and start <= joined[-1][1]:
                earlier_start, earlier_end = joined.pop()
                joined.append((earlier_start, max(end, earlier_end)))
            else:
                joined.append((start, end))
        return joined

    def _mask(self, text: str) -> str:
        """Replaces the secrets in a text."""
        data = to_bytes(text)
        spans = self._spans(data)
        return _with_markers(data, spans) if spans else text


def _is_word(value: bytes) -> bool:
    """Returns True for a password that is a mere word or number, which other text may have too."""
    return len(value) <= _MAX_LENGTH_OF_A_WORD and (value.isalpha() or value.isdigit())


def _is_distinctive(value: bytes) -> bool:
    """Returns True if a secret is unusual enough to be masked wherever it stands."""
    return len(value) >= (_MIN_LENGTH_OF_A_WORD if _is_word(value) else _MIN_KNOWN_LENGTH)


def _is_part_of_a_word(secret: bytes, data: bytes, span: Span) -> bool:
    """Returns True if a password that is a word or a number stands inside a longer one."""
    start, end = span
    if not _is_word(secret) or data[start:end] != secret:
        return False
    before = data[max(start - 2, 0) : start]
    is_joined_before = before[-1:].isalnum() and before[:1] != b"\\"
    return is_joined_before or data[end : end + 1].isalnum()


def _with_markers(data: bytes, spans: Iterable[Span]) -> str:
    """Returns bytes as text, with a marker in place of each span. No two spans may overlap."""
    parts = []
    position = 0
    for start, end in spans:
        parts += [data[position:start], _HIDDEN_BYTES]
        position = end
    return to_text(b"".join(parts) + data[position:])
