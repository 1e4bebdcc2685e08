"""Reads our own rules, which are in rules.toml."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cursorkit.secrets.plausible import CHECKS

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
