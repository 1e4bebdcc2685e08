"""RE2 over bytes. It takes linear time on any input, and tries many patterns in one pass."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from cursorkit.errors import CursorkitError

_MOST_MEMORY = 32 << 20


class Match(Protocol):
    @property
    def lastindex(self) -> int | None: ...
    def span(self, group: int = 0) -> tuple[int, int]: ...
    def group(self, group: int = 0) -> bytes: ...


class Pattern(Protocol):
    def search(self, text: bytes, pos: int = 0) -> Match | None: ...
    def finditer(self, text: bytes) -> Iterator[Match]: ...


def _re2() -> Any:
    """Not installed with us on a Python that it has no wheels for. `re` could take hours."""
    try:
        import re2  # type: ignore[import-untyped]
    except ImportError as error:
        raise CursorkitError(
            f"Finding and masking secrets needs google-re2, which can't be loaded ({error}). "
            "Install it beside cursorkit, or install cursorkit with Python 3.11 to 3.14."
        ) from error
    return re2


def _options(*, capture: bool) -> object:
    re2 = _re2()
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # so that any byte is a character
    options.max_mem = _MOST_MEMORY
    options.never_capture = not capture
    options.log_errors = False
    return options


def compile_pattern(pattern: str) -> Pattern:
    compiled: Pattern = _re2().compile(pattern.encode("ascii"), _options(capture=True))
    return compiled


def any_of(patterns: Iterable[str]) -> Pattern:
    source = "|".join(f"(?:{pattern})" for pattern in patterns)
    compiled: Pattern = _re2().compile(source.encode("ascii"), _options(capture=False))
    return compiled


def literal(text: bytes) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text)


class PatternSet:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._set = _re2().Set.SearchSet(_options(capture=False))
        for pattern in patterns:
            self._set.Add(pattern.encode("ascii"))
        self._set.Compile()

    def matching(self, text: bytes) -> list[int]:
        """The positions, in order, of the patterns that occur in the text."""
        return sorted(self._set.Match(text) or ())
