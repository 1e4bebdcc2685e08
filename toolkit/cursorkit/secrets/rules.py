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

from cursorkit.secrets.plausible import CHECKS, is_harmless_in_context, is_in_base64, is_reference
from cursorkit.text.jsontext import to_text

_MAX_RE2_MEMORY = 32 << 20

# In rules.toml, `{name}` stands for the pattern of that name in the `parts` table.
_PART_REFERENCE = re.compile(r"\{([a-z]\w*)\}")


_TRAILING_PUNCTUATION = b".,;)"
_QUOTES = (b'"', b"'")
_CONTEXT_BYTES = 64
_NEXT_SETTING = re.compile(rb"[;&,](?=[A-Za-z_][\w.-]{0,40}[=:])")


class PatternError(ValueError):
    """Signals that the regex engine in use can't compile a pattern."""


class ByteMatch(Protocol):
    """Declares what the match objects of RE2 and of `re` have in common."""

    @property
    def lastindex(self) -> int | None:
        """Returns the number of the last group that matched, if any."""

    def span(self, group: int = 0, /) -> tuple[int, int]:
        """Returns where a group of the match starts and ends."""

    def group(self, group: int = 0, /) -> bytes:
        """Returns the bytes that a group matched."""


class BytePattern(Protocol):
    """Declares what the compiled patterns of RE2 and of `re` have in common."""

    @property
    def groups(self) -> int:
        """Returns how many groups the regular expression has."""

    def search(self, text: bytes, pos: int = 0, /) -> ByteMatch | None:
        """Returns the first match anywhere in the bytes, or None."""

    def match(self, text: bytes, pos: int = 0, /) -> ByteMatch | None:
        """Returns the match that begins at a position in the bytes, or None."""

    def finditer(self, text: bytes, /) -> Iterator[ByteMatch]:
        """Yields every match in the bytes."""


@cache
def _re2() -> Any:
    """Imports the `re2` module on first use. Returns None if it is not installed."""
    try:
        import re2  # type: ignore[import-untyped, import-not-found, unused-ignore]
    except ImportError:
        return None
    return re2


def lacks_re2() -> bool:
    """Returns True if RE2 is not installed, so that patterns run on Python's slower `re`."""
    return _re2() is None


def _re2_options(*, capture: bool) -> object:
    """Returns the RE2 options for matching raw bytes, with or without capturing groups."""
    options = _re2().Options()
    options.encoding = _re2().Options.Encoding.LATIN1  # so that any byte is a character
    options.max_mem = _MAX_RE2_MEMORY
    options.never_capture = not capture
    options.log_errors = False
    return options


def compile_bytes(pattern: str, *, capture: bool = True) -> BytePattern:
    """Compiles a pattern for searching bytes, with RE2 if it is installed and else with `re`.

    Raises `PatternError` if the engine refuses the pattern.
    """
    source = pattern.encode()
    engine = _re2() or re
    try:
        options = 0 if lacks_re2() else _re2_options(capture=capture)
        compiled_pattern = engine.compile(source, options)
    except (engine.error, OverflowError, RecursionError) as error:
        cause = error.args[0]
        raise PatternError(to_text(cause) if isinstance(cause, bytes) else cause) from error
    return cast(BytePattern, compiled_pattern)


compiled = lru_cache(maxsize=4096)(compile_bytes)
"""Compiles a pattern as `compile_bytes` does, and caches the result."""


def any_of(patterns: Iterable[str]) -> BytePattern:
    """Compiles several patterns into one that matches wherever any of them does."""
    return compile_bytes("|".join(f"(?:{pattern})" for pattern in patterns), capture=False)


class MatchEndFinder:
    """Finds where the first match of any of several patterns ends.

    To find the match's start, RE2 would run all the patterns backwards, which for hundreds of them
    can take half a second a match.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        alternation = "|".join(f"(?:{pattern})" for pattern in patterns)
        if lacks_re2():
            self._find = compile_bytes(alternation).search
        else:
            self._find = compile_bytes(f"(?s:.*?)(?:{alternation})", capture=False).match

    def __call__(self, text: bytes, position: int = 0) -> int | None:
        """Returns where the pattern's next match in a text ends, or None if there is none."""
        match = self._find(text, position)
        return match.span()[1] if match else None


def literal(text: bytes) -> str:
    """Returns a pattern that matches exactly these bytes."""
    return "".join(f"\\x{byte:02x}" for byte in text)


class PatternSet:
    """Tells which of many patterns occur in a text. With RE2, that takes a single pass."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._separate_patterns: list[BytePattern] = []
        if lacks_re2():
            self._separate_patterns = list(map(compile_bytes, patterns))
        else:
            self._set = _re2().Set.SearchSet(_re2_options(capture=False))
            for pattern in patterns:
                self._set.Add(pattern.encode())
            self._set.Compile()

    def matching(self, text: bytes) -> list[int]:
        """Returns the indexes, in ascending order, of the patterns that occur in a text."""
        if lacks_re2():
            return [
                index
                for index, pattern in enumerate(self._separate_patterns)
                if pattern.search(text)
            ]
        return sorted(self._set.Match(text) or ())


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
        """Returns True if a value that this rule matched is worth an alarm."""
        return True

    def is_masked(self, text: bytes, start: int, value: bytes) -> bool:
        """Returns True if a value that this rule matched must not be shown."""
        return True


@dataclass(frozen=True)
class BuiltInRule(Rule):
    """Applies one rule of rules.toml. The last group that takes part in a match is the secret."""

    check: Callable[[bytes], bool]
    """Tells a real secret from a placeholder."""
    masks_doubtful: bool
    """True if a value that is not worth an alarm is masked all the same."""
    is_placed: bool
    """True if the rule knows a secret by the text before it, and not by the secret's own shape."""

    def values(self, text: bytes) -> Iterator[tuple[int, bytes]]:
        """Yields each possible secret that this rule's pattern finds in a text."""
        return _matched_values(compiled(self.pattern), text, 0)

    def is_real(self, text: bytes, start: int, value: bytes) -> bool:
        """Returns True if a match looks like a real secret, and not like a placeholder."""
        before = text[max(0, start - _CONTEXT_BYTES) : start]
        is_false_alarm = is_harmless_in_context if self.is_placed else is_in_base64
        return self.check(value) and not is_false_alarm(before, value)

    def is_masked(self, text: bytes, start: int, value: bytes) -> bool:
        """Returns True if a match is to be masked, which some rules do even when in doubt."""
        if not value or is_reference(value):
            return False
        return self.masks_doubtful or self.is_real(text, start, value)


def _matched_values(pattern: BytePattern, text: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
    """Yields the offset and bytes of each value that a built-in pattern captures in a text.

    `offset` is where this text starts within a longer one, and is added to each offset.
    """
    for match in pattern.finditer(text):
        start, end = match.span(match.lastindex or 0)
        # A value in quotes, or before the `@` of a URL, is taken whole.
        if text[start - 1 : start] in _QUOTES or text[end : end + 1] == b"@":
            yield offset + start, text[start:end]
            continue
        # Outside quotes, a value ends where the sentence does, or the next setting begins.
        value, *later_settings = _NEXT_SETTING.split(text[start:end])
        yield offset + start, value.rstrip(_TRAILING_PUNCTUATION)
        position = offset + start + len(value) + 1
        for later_setting in later_settings:
            yield from _matched_values(pattern, later_setting, position)
            position += len(later_setting) + 1


@dataclass(frozen=True)
class RuleBook:
    """Holds the built-in rules, grouped as in rules.toml, and the patterns that they share."""

    marked: tuple[Rule, ...]
    """The rules that know a secret by a frame around it or a mark inside it."""
    tokens: tuple[Rule, ...]
    """The rules that know a secret by a prefix at the start of a word."""
    placed: tuple[Rule, ...]
    """The rules that know a secret by its position, such as after a name or in a URL."""
    word_start: str
    """The pattern for the start of a word, with which the token rules begin."""
    any_token: str
    """One pattern for all of `tokens`, so that their number costs a search nothing."""
    any_prefix: str
    """One pattern for the prefixes of all of `tokens`."""

    @property
    def rules(self) -> tuple[Rule, ...]:
        """Returns all the built-in rules, in their order of precedence."""
        return (*self.marked, *self.tokens, *self.placed)


@cache
def rule_book() -> RuleBook:
    """Loads the built-in rules from rules.toml, once."""
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

    @cache
    def expand(pattern: str) -> str:
        """Replaces each `{name}` in a pattern with the part of that name, recursively."""
        return _PART_REFERENCE.sub(lambda reference: expand(data["parts"][reference[1]]), pattern)

    def build_rule(
        row: dict[str, Any], pattern: str, is_wary: bool, is_placed: bool = False
    ) -> Rule:
        """Builds the rule for one row of rules.toml. A wary rule masks only real secrets."""
        cue = expand(row["cue"]) if "cue" in row else pattern
        check = CHECKS[row.get("check", "token")]
        return BuiltInRule(
            row["kind"], pattern, cue, check, masks_doubtful=not is_wary, is_placed=is_placed
        )

    def build_section(name: str) -> tuple[Rule, ...]:
        """Builds the rules of the `marked` or the `placed` section."""
        is_placed = name == "placed"
        return tuple(
            build_rule(row, expand(row["pattern"]), row.get("wary", False), is_placed)
            for row in data[name]
        )

    word_start = expand("{start}")
    prefixes = []
    token_patterns = []
    token_rules = []
    for row in data["tokens"]:
        prefix = expand(row["prefix"])
        token = f"(?:{prefix}){expand(row['rest'])}"
        rule = build_rule(row | {"cue": token}, f"{word_start}({token})", is_wary="check" in row)
        prefixes.append(prefix)
        token_patterns.append(token)
        token_rules.append(rule)
    return RuleBook(
        marked=build_section("marked"),
        tokens=tuple(token_rules),
        placed=build_section("placed"),
        word_start=word_start,
        any_token=f"{word_start}(?:{'|'.join(token_patterns)})",
        any_prefix=f"(?:{'|'.join(prefixes)})",
    )
