"""Loads the rules that recognise secrets from rules.toml, and compiles their patterns.

RE2 takes linear time on any input, and tries many patterns in one pass. On a Python that it has
no wheel for, `re` gives the same answers more slowly.
"""

import re
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Protocol, cast

from cursorkit.secrets.plausible import CHECKS, is_harmless, is_in_base64, is_reference
from cursorkit.text.jsontext import to_text

_MOST_MEMORY = 32 << 20


class PatternError(ValueError):
    """The engine in use can't compile a pattern."""


class ByteMatch(Protocol):
    @property
    def lastindex(self) -> int | None: ...
    def span(self, group: int = 0, /) -> tuple[int, int]: ...
    def group(self, group: int = 0, /) -> bytes: ...


class BytePattern(Protocol):
    @property
    def groups(self) -> int: ...
    def search(self, text: bytes, pos: int = 0, /) -> ByteMatch | None: ...
    def match(self, text: bytes, pos: int = 0, /) -> ByteMatch | None: ...
    def finditer(self, text: bytes, /) -> Iterator[ByteMatch]: ...


@cache
def _re2() -> Any:
    try:
        import re2  # type: ignore[import-untyped, import-not-found, unused-ignore]
    except ImportError:
        return None
    return re2


def is_slow() -> bool:
    return _re2() is None


def _options(*, capture: bool) -> object:
    options = _re2().Options()
    options.encoding = _re2().Options.Encoding.LATIN1  # so that any byte is a character
    options.max_mem = _MOST_MEMORY
    options.never_capture = not capture
    options.log_errors = False
    return options


def compile_bytes(pattern: str, *, capture: bool = True) -> BytePattern:
    source, engine = pattern.encode(), _re2() or re
    try:
        compiled = engine.compile(source, 0 if is_slow() else _options(capture=capture))
    except (engine.error, OverflowError, RecursionError) as error:
        cause = error.args[0]
        raise PatternError(to_text(cause) if isinstance(cause, bytes) else cause) from error
    return cast(BytePattern, compiled)


def any_of(patterns: Iterable[str]) -> BytePattern:
    return compile_bytes("|".join(f"(?:{pattern})" for pattern in patterns), capture=False)


class EndFinder:
    """Finds where the first match of any of the patterns ends.

    To find its start, RE2 would run all the patterns backwards, which for hundreds of them can
    take half a second a match.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        either = "|".join(f"(?:{pattern})" for pattern in patterns)
        if is_slow():
            self._find = compile_bytes(either).search
        else:
            self._find = compile_bytes(f"(?s:.*?)(?:{either})", capture=False).match

    def __call__(self, text: bytes, position: int = 0) -> int | None:
        match = self._find(text, position)
        return match.span()[1] if match else None


def literal(text: bytes) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text)


class PatternSet:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._singly = list(map(compile_bytes, patterns)) if is_slow() else []
        if not is_slow():
            self._set = _re2().Set.SearchSet(_options(capture=False))
            for pattern in patterns:
                self._set.Add(pattern.encode())
            self._set.Compile()

    def matching(self, text: bytes) -> list[int]:
        """The positions, in order, of the patterns that occur in the text."""
        if is_slow():
            return [number for number, pattern in enumerate(self._singly) if pattern.search(text)]
        return sorted(self._set.Match(text) or ())


_PART = re.compile(r"\{([a-z]\w*)\}")


_PUNCTUATION = b".,;)"
_QUOTES = (b'"', b"'")
_CONTEXT_BYTES = 64
_NEXT_SETTING = re.compile(rb"[;&,](?=[A-Za-z_][\w.-]{0,40}[=:])")

compiled = lru_cache(maxsize=4096)(compile_bytes)


@dataclass(frozen=True)
class Rule(ABC):
    """Recognises one kind of secret. It comes from rules.toml or from a user's own file."""

    kind: str
    pattern: str
    cue: str
    """A pattern that matches wherever `pattern` does, and may be cheaper to look for."""

    @abstractmethod
    def values(self, text: bytes) -> Iterator[tuple[int, bytes]]:
        """Yields the offset and the bytes of each value in a text that may be a secret."""

    def is_real(self, text: bytes, start: int, value: bytes) -> bool:
        """Returns True if one of those values is worth an alarm."""
        return True

    def is_masked(self, text: bytes, start: int, value: bytes) -> bool:
        """Returns True if one of those values must not be shown."""
        return True


@dataclass(frozen=True)
class BuiltInRule(Rule):
    """A rule of rules.toml. The last group that takes part in a match is the secret."""

    check: Callable[[bytes], bool]
    """Tells a real secret from a placeholder."""
    masks_doubtful: bool
    """A value that is not worth an alarm is masked all the same."""
    is_placed: bool
    """It knows a secret by what stands before it, and not by the secret's own shape."""

    def values(self, text: bytes) -> Iterator[tuple[int, bytes]]:
        return _matched_values(compiled(self.pattern), text, 0)

    def is_real(self, text: bytes, start: int, value: bytes) -> bool:
        before = text[max(0, start - _CONTEXT_BYTES) : start]
        is_false_alarm = is_harmless if self.is_placed else is_in_base64
        return self.check(value) and not is_false_alarm(before, value)

    def is_masked(self, text: bytes, start: int, value: bytes) -> bool:
        if not value or is_reference(value):
            return False
        return self.masks_doubtful or self.is_real(text, start, value)


def _matched_values(pattern: BytePattern, text: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
    for match in pattern.finditer(text):
        start, end = match.span(match.lastindex or 0)
        if text[start - 1 : start] in _QUOTES or text[end : end + 1] == b"@":
            yield offset + start, text[start:end]
            continue
        # Outside quotes, a value ends where the sentence does, or the next setting begins.
        value, *others = _NEXT_SETTING.split(text[start:end])
        yield offset + start, value.rstrip(_PUNCTUATION)
        position = offset + start + len(value) + 1
        for other in others:
            yield from _matched_values(pattern, other, position)
            position += len(other) + 1


@dataclass(frozen=True)
class RuleBook:
    marked: tuple[Rule, ...]
    tokens: tuple[Rule, ...]
    placed: tuple[Rule, ...]
    word_start: str
    any_token: str
    """One pattern for all of `tokens`, so that their number costs a search nothing."""
    any_prefix: str

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.marked, *self.tokens, *self.placed)


@cache
def rule_book() -> RuleBook:
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

    @cache
    def expand(pattern: str) -> str:
        return _PART.sub(lambda part: expand(data["parts"][part[1]]), pattern)

    def rule(row: dict[str, Any], pattern: str, is_wary: bool, is_placed: bool = False) -> Rule:
        cue = expand(row["cue"]) if "cue" in row else pattern
        check = CHECKS[row.get("check", "token")]
        return BuiltInRule(row["kind"], pattern, cue, check, not is_wary, is_placed)

    def section(name: str) -> tuple[Rule, ...]:
        is_placed = name == "placed"
        return tuple(
            rule(row, expand(row["pattern"]), row.get("wary", False), is_placed)
            for row in data[name]
        )

    start, rows = expand("{start}"), data["tokens"]
    prefixes = [expand(row["prefix"]) for row in rows]
    shapes = [f"(?:{p}){expand(row['rest'])}" for p, row in zip(prefixes, rows, strict=True)]
    tokens = (
        rule(row | {"cue": shape}, f"{start}({shape})", "check" in row)
        for row, shape in zip(rows, shapes, strict=True)
    )
    return RuleBook(
        marked=section("marked"),
        tokens=tuple(tokens),
        placed=section("placed"),
        word_start=start,
        any_token=f"{start}(?:{'|'.join(shapes)})",
        any_prefix=f"(?:{'|'.join(prefixes)})",
    )
