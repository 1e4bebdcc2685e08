"""Masks secrets in titles and in results, loading the rules only when they are needed."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError, UsageError
from cursorkit.format.configuration.own_tokens import own_tokens
from cursorkit.format.configuration.secret_members import HIDDEN, TreeMasker
from cursorkit.text.jsontext import to_bytes

if TYPE_CHECKING:  # the rules take long to import, and most runs need none
    from cursorkit.secrets.leaks import LeakCheck
    from cursorkit.secrets.masking import Masker
    from cursorkit.secrets.survey import Rules


# A title with a secret in it matches one of these cheap patterns, and few other titles do.
_SECRET_HINTS = (
    r"(?<!\S)(?=\S{16})(?:\S*[0-9]|(?:[^\sA-Z]*[A-Z]){5})|[A-Za-z]{32}|npg_",  # a long non-word
    r"=\s*\S{4}|:\S+[@:]|/\S+@|</|\s-\w+\s?\S{6}|\s--\w|hooks\.",  # a setting, a URL or a command
    r"(?i:pass|pwd|secret|token|key|credential|auth|login|phrase|mnemonic|basic|identified)(?s:.*)"
    r"(?:[\"']\S{4}|: [a-z ]{47}|(?:[a-z]+-){3}|(?=\S*[A-Za-z])(?=\S*[0-9!#$%^*@])\S{8})",
    r"(?s:(?:default\s+login|machine)\s.*\spassword\s)",
)
_LIKE_A_PASSWORD = re.compile(r"(?<!\S)(?=\S{8})(?=\S*[A-Za-z])\S*[0-9!#$%^*@]")
# Unlike JSON, MessagePack stores a text as it is.
_BINARY_ENCODER = msgspec.msgpack.Encoder(enc_hook=str)
_LONGEST_MEMBER_NAME = 20
_MAX_PRECHECKED_LENGTH = 200
_MIN_BYTES_AFTER_PREFIX = 12

_Result = TypeVar("_Result")


@cache
def _secret_hint_pattern() -> re.Pattern[str]:
    """Compiles the cheap pattern that tells whether a title may hold a secret."""
    return re.compile("|".join(_SECRET_HINTS))


@cache
def _masker() -> Callable[[str], str]:
    """Loads the rules, and returns the function that masks the secrets in a chat's title."""
    from cursorkit.secrets.masking import Masker
    from cursorkit.secrets.plausible import is_random_token
    from cursorkit.secrets.rules import compile_bytes, rule_book

    mask = Masker()

    def mask_title(title: str) -> str:
        title = mask(title)
        # Cursor cuts a title short, and most of a token is still too much to print.
        last_word = re.split(r"[^\w.-]", title.rstrip(".\u2026"))[-1]
        if is_random_token(to_bytes(last_word)):
            token_start = compile_bytes(f"{rule_book().any_prefix}.{{{_MIN_BYTES_AFTER_PREFIX}}}")
            if token_start.match(to_bytes(last_word)):
                return title.replace(last_word, HIDDEN)
        return title

    return mask_title


def masked_title(title: str | None) -> str | None:
    """Masks the secrets in a chat's title, loading the rules only if the title may hold one."""
    if title and (len(title) > _MAX_PRECHECKED_LENGTH or _secret_hint_pattern().search(title)):
        return _masker()(title)
    return title


def may_hold_bare_secret(text: str | None) -> bool:
    """Returns True if a short text has a word that could be a password which stands alone."""
    return bool(text and _LIKE_A_PASSWORD.search(text))


class Redactor:
    """Masks the secrets throughout a result when called. Without a masker, it changes nothing."""

    def __init__(self, mask: "Masker | None" = None, leaks: "LeakCheck | None" = None) -> None:
        self.mask = mask
        self.leaks = leaks
        """The check that a file must pass once it has been masked."""

    def __getstate__(self) -> dict[str, Any]:
        """Gives pickle all but the check, since a helper process writes no file to hand over."""
        return {**vars(self), "leaks": None}

    def __call__(self, value: _Result) -> _Result:
        """Returns a value with the secrets in all its texts masked, if masking is on."""
        result: _Result = SecretTreeMasker(self.mask).masked(value) if self.mask else value
        return result


class OwnTokenRedactor(Redactor):
    """Hides the tokens and keys that Cursor itself stores, which no command prints."""

    def __init__(self, profile: Profile) -> None:
        super().__init__()
        self._tokens: set[bytes] = set()
        with suppress(UnreadableError):  # the command reports that, if it needs the database
            self._tokens = own_tokens(profile.layout, profile.global_database)

    def __call__(self, value: _Result) -> _Result:
        """Returns a value with those tokens masked. One that holds none costs little."""
        if not self._tokens:
            return value
        data = to_bytes(value) if isinstance(value, str) else _searchable(value)
        if data is not None and not any(token in data for token in self._tokens):
            return value
        if self.mask is None:
            from cursorkit.secrets.masking import Masker

            self.mask = Masker(self._tokens, applies_rules=False)
        return super().__call__(value)


def _searchable(value: object) -> bytes | None:
    """Returns bytes that hold every text in a value, or None if that would be slow."""
    try:
        return _BINARY_ENCODER.encode(value)
    except (ValueError, TypeError, RecursionError, OverflowError):
        return None


@contextmanager
def redacting(
    profile: Profile, redact: bool, rules: "Rules" = None, *, also: Iterable[Profile] = ()
) -> Iterator[Redactor]:
    """Gives a redactor that hides all secrets if `redact` is true, and else only Cursor's own.

    With `redact`, the whole profile and the `also` profiles are searched first, since a password
    that is recognised in one chat may stand bare in another.
    """
    if not redact:
        if rules is not None:
            raise UsageError("--rules says what to mask, so give --redact with it.")
        yield OwnTokenRedactor(profile)
        return
    from cursorkit.secrets.survey import survey_secrets

    with survey_secrets(profile, rules, also=also) as secrets:
        yield Redactor(secrets.mask, secrets.leaks)


class SecretTreeMasker(TreeMasker):
    """Masks every secret that a `Masker` recognises, in JSON, paths and dataclasses."""

    def __init__(self, mask: "Masker") -> None:
        self.mask = mask

    def looks_into(self, text: str) -> bool:
        # Only escapes can hide a secret from the masker in JSON that is itself a string.
        return text[:1] in '{["' and "\\" in text

    def masked_name(self, name: str) -> str:
        # A password may be a word that is also the name of one of Cursor's members.
        return name if name.isalpha() and len(name) < _LONGEST_MEMBER_NAME else self.mask(name)

    def masked_string(self, text: str, member: str) -> str:
        return self.mask(text)

    def masked_array(self, items: list[Any], member: str) -> list[Any]:
        if len(items) < 2 or not all(type(item) is str for item in items):
            return super().masked_array(items, member)
        # Files are often stored as lists of lines, and a secret may span several.
        return [
            self.masked(line, member) if self.looks_into(line) else line
            for line in self.mask.lines(items)
        ]

    def masked_object(self, value: Any) -> Any:
        if isinstance(value, tuple):
            items = [self.masked(item) for item in value]
            is_named = hasattr(value, "_fields")
            return type(value)(*items) if is_named else tuple(items)
        if isinstance(value, Path):
            return self.mask.path(value)
        if is_dataclass(value) and not isinstance(value, type):
            members = {field.name: getattr(value, field.name) for field in fields(value)}
            return replace(value, **{name: self.masked(member) for name, member in members.items()})
        return value
