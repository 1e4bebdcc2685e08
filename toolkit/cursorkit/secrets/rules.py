"""Loads the rules that recognise secrets from rules.toml, and compiles their patterns.

RE2 takes linear time on any input, and tries many patterns in one pass. On a Python that it has
no wheel for, `re` gives the same answers more slowly.
"""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol, cast

from cursorkit.secrets.plausible import CHECKS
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


@dataclass(frozen=True)
class Rule:
    kind: str
    pattern: str
    """The last group that took part in a match is the secret."""
    cue: str
    """Matches wherever the pattern does, and may be cheaper to look for."""
    is_real: Callable[[bytes], bool]
    masks_doubtful: bool
    """What `is_real` rejects raises no alarm, but is masked all the same."""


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

    def rule(row: dict[str, Any], pattern: str, is_wary: bool) -> Rule:
        cue = expand(row["cue"]) if "cue" in row else pattern
        return Rule(row["kind"], pattern, cue, CHECKS[row.get("check", "token")], not is_wary)

    def section(name: str) -> tuple[Rule, ...]:
        return tuple(
            rule(row, expand(row["pattern"]), row.get("wary", False)) for row in data[name]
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
