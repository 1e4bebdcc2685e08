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
from cursorkit.secrets.rules import PatternError, compile_bytes, lacks_re2, literal
from cursorkit.text.jsontext import decode_file
from cursorkit.text.wording import first_few

# One piece of a Go regex: quoted text, an escape, a character class, the start of a named group,
# inline flags, or any other single character.
_REGEX_PIECE = re.compile(
    r"\\Q.*?(?:\\E|$)|\\[Ppx]\{[^}]*\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]"
    r"|\(\?P?<\w+>|\(\?[a-zA-Z-]+\)|.",
    re.DOTALL,
)
_INLINE_FLAGS = re.compile(r"\(\?([a-zA-Z-]+)\)")
_SPECIAL_IN_CLASS = re.compile(r"\[:\^?\w+:\]|\\.|[\[&|~]")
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

_Value = TypeVar("_Value")
_DESCRIPTIVE_SETTINGS = ("title", "description")
_IGNORED_SETTING_NOTES = {
    "extend": "No other file is read, and cursorkit's own rules always apply.",
    "path": "Stored text has no path, so the rule is applied to all of it.",
    "paths": "Stored text has no path.",
    "commits": "Stored text has no commit.",
    "required": "The rule is applied alone.",
}


def for_python(pattern: str) -> str:
    """Translates a regex from Go's syntax, which gitleaks uses, to that of Python's `re`.

    What has no counterpart, such as `\\pL`, is left in for the compiler to refuse.
    """
    pieces = map(_translate_piece, _REGEX_PIECE.findall(pattern))
    return "".join(_scope_inline_flags(pieces))


def without_assertions(pattern: str) -> str:
    """Removes the anchors and word boundaries from a regex.

    The result matches at least what the original does, whatever text stands around the match.
    """
    pieces = _REGEX_PIECE.findall(pattern)
    return "".join("(?:)" if piece in _ASSERTIONS else piece for piece in pieces)


def _translate_piece(piece: str) -> str:
    """Translates one piece of a Go regex, such as an escape or a character class, for Python."""
    if piece.startswith(r"\Q"):
        return re.escape(piece[2:].removesuffix(r"\E"))
    if piece.startswith("[") and len(piece) > 1:
        return "[" + _SPECIAL_IN_CLASS.sub(_translate_class_member, piece[1:])
    if piece.startswith("(?") and piece.endswith(">"):
        return "("
    return r"\Z" if piece == r"\z" else piece


def _translate_class_member(match: re.Match[str]) -> str:
    """Spells out a POSIX class such as `[:digit:]`, or escapes a character, inside brackets.

    An unknown POSIX class becomes an escape that Python refuses to compile.
    """
    member = match[0]
    if member.startswith("[:"):
        return _NAMED_CLASSES.get(member, r"\p")
    return member if member.startswith("\\") else "\\" + member


def _scope_inline_flags(pieces: Iterator[str]) -> Iterator[str]:
    """Rewrites each inline flag of a regex, such as `(?i)`, as a group, such as `(?i:...)`.

    In Go, a flag holds to the end of the enclosing group. Python takes it only as a group of its
    own.
    """
    # For each enclosing group of the regex, the flag groups that have been opened inside it.
    flag_groups: list[list[str]] = [[]]
    for piece in pieces:
        if flags := _INLINE_FLAGS.fullmatch(piece):
            opening = f"(?{flags[1]}:"
            flag_groups[-1].append(opening)
            yield opening
        elif piece == "|":
            # The flag groups close before the bar and open again after it.
            yield ")" * len(flag_groups[-1]) + "|" + "".join(flag_groups[-1])
        elif piece == ")" and len(flag_groups) > 1:
            ending = flag_groups.pop()
            yield ")" * (len(ending) + 1)
        else:
            if piece == "(":
                flag_groups.append([])
            yield piece
    yield ")" * len(flag_groups[-1])


class _InvalidConfigurationError(Exception):
    """Signals that a gitleaks configuration has a missing or wrong setting."""


class _TomlTable:
    """Hands out the settings of one TOML table, and keeps the ones that nobody has taken.

    Names match in any letter case, as in gitleaks. The settings that remain are those we ignore.
    """

    def __init__(self, members: dict[str, Any], place: str) -> None:
        self.place = place  # what a message calls this table
        self.remaining = {name.lower(): (name, value) for name, value in members.items()}

    def take(self, name: str, kind: Any, default: _Value) -> _Value:
        """Removes a setting and returns its value, checked to be a `kind`, or else the default."""
        spelling, value = self.remaining.pop(name, (name, default))
        try:
            result: _Value = msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise _InvalidConfigurationError(
                f"`{spelling}` of {self.place} is wrong: {error}"
            ) from error
        return result

    def take_choice(self, name: str, *choices: str) -> str:
        """Removes and returns a setting that must be one of `choices`. The first is the default."""
        choice = self.take(name, str, "").lower() or choices[0]
        if choice not in choices:
            raise _InvalidConfigurationError(
                f"{self.place} has '{choice}' for one of {', '.join(choices)}"
            )
        return choice

    def take_allowlists(self, place: str) -> list["_TomlTable"]:
        """Removes the `allowlist` and `allowlists` settings, and returns the tables in them."""
        single: dict[str, Any] = self.take("allowlist", dict[str, Any], {})
        several: list[dict[str, Any]] = self.take("allowlists", list[dict[str, Any]], [])
        return [_TomlTable(members, place) for members in (single, *several) if members]

    def take_words(self, name: str) -> tuple[bytes, ...]:
        """Removes a setting that lists words, and returns the words as lower-case bytes."""
        words: list[str] = self.take(name, list[str], [])
        return tuple(word.encode().lower() for word in words)


class _GitleaksReader:
    """Turns a parsed gitleaks configuration into rules, and notes what it could not use."""

    def __init__(self) -> None:
        # For each setting that has no effect here, the tables that have that setting.
        self.ignored: dict[str, list[str]] = defaultdict(list)
        self.notes: list[str] = []

    def read(self, file: _TomlTable) -> list[UserRule]:
        """Returns a configuration's usable rules, each with the allowlists that apply to it."""
        shared_allowlists = []
        for table in file.take_allowlists("the file's allowlist"):
            targets: list[str] = table.take("targetrules", list[str], [])
            shared_allowlists.append((targets, self._read_allowlist(table)))
        rules = []
        rule_tables: list[dict[str, Any]] = file.take("rules", list[dict[str, Any]], [])
        for number, members in enumerate(rule_tables, 1):
            table = _TomlTable(members, f"rule {number}")
            kind = table.take("id", str, "").strip()
            if not kind:
                raise _InvalidConfigurationError(f"rule {number} has no `id`")
            table.place = f"rule '{kind}'"
            allowlists = [
                allowlist
                for targets, allowlist in shared_allowlists
                if not targets or kind in targets
            ]
            try:
                rules += self._read_rule(kind, table, allowlists)
            except PatternError as error:
                self.notes.append(f"{table.place} is not used: {_compile_failure(error)}")
        self._record_ignored(file)
        return rules

    def _read_rule(
        self, kind: str, table: _TomlTable, shared_allowlists: list[Allowlist]
    ) -> list[UserRule]:
        """Returns a list with the rule in one table, or an empty list if the rule is not used."""
        if table.take("skipreport", bool, False):
            return []
        source = table.take("regex", str, "")
        if not source:
            self.notes.append(f"{table.place} is not used: it has no `regex`.")
            return []
        pattern = _checked_pattern(source)
        group = table.take("secretgroup", int, 0)
        if not 0 <= group <= compile_bytes(pattern).groups:
            raise _InvalidConfigurationError(f"the `regex` of {table.place} has no group {group}")
        own_allowlists = list(map(self._read_allowlist, table.take_allowlists(table.place)))
        loose_pattern = _checked_pattern(without_assertions(source))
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
            allowlists=(*own_allowlists, *shared_allowlists),
        )
        self._record_ignored(table)
        return [rule]

    def _read_allowlist(self, table: _TomlTable) -> Allowlist:
        """Builds the allowlist in one table, leaving out the patterns that do not compile."""
        condition = table.take_choice("condition", "or", "||", "and", "&&")
        needs_all = condition in ("and", "&&")
        target = table.take_choice("regextarget", "secret", "match", "line")
        sources: list[str] = table.take("regexes", list[str], [])
        stop_words = table.take_words("stopwords")
        patterns = []
        for source in sources:
            try:
                patterns.append(_checked_pattern(source))
            except PatternError as error:
                self.notes.append(
                    f"an allowed pattern of {table.place} is not used: {_compile_failure(error)}"
                )
        self._record_ignored(table)
        tests_path_or_commit = "paths" in table.remaining or "commits" in table.remaining
        lost_all_patterns = bool(sources) and not patterns
        # An allowlist that requires a condition which can't be met allows nothing.
        if needs_all and (tests_path_or_commit or lost_all_patterns):
            return Allowlist((), target, (), needs_all)
        return Allowlist(tuple(patterns), target, stop_words, needs_all)

    def _record_ignored(self, table: _TomlTable) -> None:
        """Records a table's remaining settings as ignored, except titles and descriptions."""
        for name, (spelling, _) in table.remaining.items():
            if name not in _DESCRIPTIVE_SETTINGS and table.place not in self.ignored[spelling]:
                self.ignored[spelling].append(table.place)


def _checked_pattern(source: str) -> str:
    """Returns a gitleaks regex in the syntax of the engine in use, or raises `PatternError`."""
    pattern = for_python(source) if lacks_re2() else source
    compile_bytes(pattern)
    return pattern


def _compile_failure(error: PatternError) -> str:
    """Returns the part of a warning that says why a pattern could not be compiled."""
    if lacks_re2():
        return f"it does not compile without google-re2 ({error})."
    return f"it does not compile ({error})."


def read_gitleaks(file: str | os.PathLike[str], warnings: Warnings) -> UserRules | None:
    """Reads the rules in a gitleaks configuration file, and warns of each part that is not used.

    Returns None if the file has no rule that can be used. Raises `UsageError` if it is unreadable
    or invalid.
    """
    path = Path(file)
    reader = _GitleaksReader()
    try:
        members = tomllib.loads(decode_file(path.read_bytes()))
        rules = reader.read(_TomlTable(members, "the file"))
    except OSError as error:
        raise UsageError(explain_os_error(error, path)) from error
    except (ValueError, RecursionError, _InvalidConfigurationError) as error:
        raise UsageError(
            f"{path} is no gitleaks configuration: {error}. Correct it, or leave out --rules."
        ) from error
    for note in reader.notes:
        warnings.add(f"{path}: {note}")
    for name, places in reader.ignored.items():
        effect = _IGNORED_SETTING_NOTES.get(name.lower(), "")
        warnings.add(f"{path}: `{name}` is ignored, in {first_few(places)}. {effect}".rstrip())
    if not rules:
        warnings.add(f"{path} has no rule that can be used, so only cursorkit's own were.")
    return UserRules(rules) if rules else None
