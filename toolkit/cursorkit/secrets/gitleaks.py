"""Reads a user's gitleaks configuration, and names whatever in it has no effect here."""

import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cursorkit.errors import UsageError, explain_os_error
from cursorkit.reporting import Warnings
from cursorkit.secrets.matching import Allowlist, UserRule, UserRules
from cursorkit.secrets.rules import PatternError, compile_bytes, is_slow, literal
from cursorkit.text.wording import some

_PIECE = re.compile(
    r"\\Q.*?(?:\\E|$)|\\[Ppx]\{[^}]*\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]"
    r"|\(\?P?<\w+>|\(\?[a-zA-Z-]+\)|.",
    re.DOTALL,
)
_FLAGS = re.compile(r"\(\?([a-zA-Z-]+)\)")
_IN_CLASS = re.compile(r"\[:\^?\w+:\]|\\.|[\[&|~]")
_ASSERTIONS = frozenset(("^", "$", r"\A", r"\z", r"\b", r"\B"))
_NAMED_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": r" \t",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\t-\r ",
    "[:upper:]": "A-Z",
    "[:word:]": r"\w",
    "[:xdigit:]": "0-9A-Fa-f",
}


def for_python(pattern: str) -> str:
    """What has no counterpart, such as `\\pL`, is left in for the compiler to refuse."""
    return "".join(_scoped(map(_in_python, _PIECE.findall(pattern))))


def without_assertions(pattern: str) -> str:
    """A pattern that matches at least what this one does, whatever stands around it."""
    return "".join("(?:)" if each in _ASSERTIONS else each for each in _PIECE.findall(pattern))


def _in_python(piece: str) -> str:
    if piece.startswith(r"\Q"):
        return re.escape(piece[2:].removesuffix(r"\E"))
    if piece.startswith("[") and len(piece) > 1:
        return "[" + _IN_CLASS.sub(_class_member, piece[1:])
    if piece.startswith("(?") and piece.endswith(">"):
        return "("
    return r"\Z" if piece == r"\z" else piece


def _class_member(match: re.Match[str]) -> str:
    member = match[0]
    if member.startswith("[:"):
        return _NAMED_CLASSES.get(member, r"\p")
    return member if member.startswith("\\") else "\\" + member


def _scoped(pieces: Iterator[str]) -> Iterator[str]:
    """In Go, `(?i)` holds to the end of its group. Python takes it only as a group of its own."""
    opened: list[list[str]] = [[]]
    for piece in pieces:
        if flags := _FLAGS.fullmatch(piece):
            opened[-1].append(f"(?{flags[1]}:")
            yield opened[-1][-1]
        elif piece == "|":
            yield ")" * len(opened[-1]) + "|" + "".join(opened[-1])
        elif piece == ")" and len(opened) > 1:
            yield ")" * (len(opened.pop()) + 1)
        else:
            opened += [[]] if piece == "(" else []
            yield piece
    yield ")" * len(opened[-1])


_Value = TypeVar("_Value")
_LABELS = ("title", "description")
_EFFECTS = {
    "extend": "No other file is read, and cursorkit's own rules always apply.",
    "path": "Stored text has no path, so the rule is applied to all of it.",
    "paths": "Stored text has no path.",
    "commits": "Stored text has no commit.",
    "required": "The rule is applied alone.",
}


class _InvalidError(Exception):
    pass


class _Table:
    """gitleaks reads names in any case. Those that nobody took are the ones that we ignore."""

    def __init__(self, members: dict[str, Any], place: str) -> None:
        self.place = place
        self.left = {name.lower(): (name, value) for name, value in members.items()}

    def take(self, name: str, kind: Any, default: _Value) -> _Value:
        spelling, value = self.left.pop(name, (name, default))
        try:
            result: _Value = msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise _InvalidError(f"`{spelling}` of {self.place} is wrong: {error}") from error
        return result

    def take_choice(self, name: str, *choices: str) -> str:
        choice = self.take(name, str, "").lower() or choices[0]
        if choice not in choices:
            raise _InvalidError(f"{self.place} has '{choice}' for one of {', '.join(choices)}")
        return choice

    def take_allowlists(self, place: str) -> list["_Table"]:
        one: dict[str, Any] = self.take("allowlist", dict[str, Any], {})
        more: list[dict[str, Any]] = self.take("allowlists", list[dict[str, Any]], [])
        return [_Table(each, place) for each in (one, *more) if each]

    def take_words(self, name: str) -> tuple[bytes, ...]:
        words: list[str] = self.take(name, list[str], [])
        return tuple(word.encode().lower() for word in words)


class _Reader:
    def __init__(self) -> None:
        self.ignored: dict[str, list[str]] = defaultdict(list)
        self.notes: list[str] = []

    def read(self, file: _Table) -> list[UserRule]:
        shared = []
        for table in file.take_allowlists("the file's allowlist"):
            targets: list[str] = table.take("targetrules", list[str], [])
            shared.append((targets, self._allowlist(table)))
        rules = []
        listed: list[dict[str, Any]] = file.take("rules", list[dict[str, Any]], [])
        for number, members in enumerate(listed, 1):
            table = _Table(members, f"rule {number}")
            if not (kind := table.take("id", str, "").strip()):
                raise _InvalidError(f"rule {number} has no `id`")
            table.place = f"rule '{kind}'"
            allowlists = [each for targets, each in shared if not targets or kind in targets]
            try:
                rules += self._rule(kind, table, allowlists)
            except PatternError as error:
                self.notes.append(f"{table.place} is not used: {_why(error)}")
        self._finish(file)
        return rules

    def _rule(self, kind: str, table: _Table, shared: list[Allowlist]) -> list[UserRule]:
        if table.take("skipreport", bool, False):
            return []
        if not (source := table.take("regex", str, "")):
            self.notes.append(f"{table.place} is not used: it has no `regex`.")
            return []
        pattern, group = _pattern(source), table.take("secretgroup", int, 0)
        if not 0 <= group <= compile_bytes(pattern).groups:
            raise _InvalidError(f"the `regex` of {table.place} has no group {group}")
        own = [self._allowlist(each) for each in table.take_allowlists(table.place)]
        loose_pattern = _pattern(without_assertions(source))
        keywords = table.take_words("keywords")
        any_keyword = "|".join(map(literal, keywords))
        rule = UserRule(
            kind=kind,
            pattern=pattern,
            cue=f"(?i:{any_keyword})" if any_keyword else loose_pattern,
            loose_pattern=loose_pattern,
            keywords=keywords,
            group=group,
            entropy=table.take("entropy", float, 0.0),
            allowlists=(*own, *shared),
        )
        self._finish(table)
        return [rule]

    def _allowlist(self, table: _Table) -> Allowlist:
        needs_all = table.take_choice("condition", "or", "||", "and", "&&") in ("and", "&&")
        target = table.take_choice("regextarget", "secret", "match", "line")
        sources: list[str] = table.take("regexes", list[str], [])
        patterns, stop_words = [], table.take_words("stopwords")
        for source in sources:
            try:
                patterns.append(_pattern(source))
            except PatternError as error:
                self.notes.append(f"an allowed pattern of {table.place} is not used: {_why(error)}")
        self._finish(table)
        # With a condition that can't be met, it allows nothing.
        if needs_all and (table.left.keys() & {"paths", "commits"} or (sources and not patterns)):
            return Allowlist((), target, (), needs_all)
        return Allowlist(tuple(patterns), target, stop_words, needs_all)

    def _finish(self, table: _Table) -> None:
        for name, (spelling, _) in table.left.items():
            if name not in _LABELS and table.place not in self.ignored[spelling]:
                self.ignored[spelling].append(table.place)


def _pattern(source: str) -> str:
    pattern = for_python(source) if is_slow() else source
    compile_bytes(pattern)
    return pattern


def _why(error: PatternError) -> str:
    return f"it does not compile{' without google-re2' * is_slow()} ({error})."


def read_gitleaks(file: str | os.PathLike[str], warnings: Warnings) -> UserRules | None:
    """None if it has no rule that can be used."""
    path, reader = Path(file), _Reader()
    try:
        rules = reader.read(_Table(tomllib.loads(path.read_text("utf-8-sig")), "the file"))
    except OSError as error:
        raise UsageError(explain_os_error(error, path)) from error
    except (ValueError, RecursionError, _InvalidError) as error:
        raise UsageError(
            f"{path} is no gitleaks configuration: {error}. Correct it, or leave out --rules."
        ) from error
    for note in reader.notes:
        warnings.add(f"{path}: {note}")
    for name, places in reader.ignored.items():
        effect = _EFFECTS.get(name.lower(), "")
        warnings.add(f"{path}: `{name}` is ignored, in {some(places)}. {effect}".rstrip())
    if not rules:
        warnings.add(f"{path} has no rule that can be used, so only cursorkit's own were.")
    return UserRules(rules) if rules else None
