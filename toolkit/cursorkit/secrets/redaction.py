"""Masks secrets in titles and in results, loading the rules only when they are needed."""

import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cursorkit.chats.profile import Profile
from cursorkit.format.configuration.secret_members import HIDDEN, TreeMasker

if TYPE_CHECKING:  # the rules take long to import, and most runs need none
    from cursorkit.secrets.masking import Masker


# A title with a secret in it matches one of these cheap patterns, and few other titles do.
_SECRET_HINTS = (
    r"(?<!\S)(?=\S{16})(?:\S*[0-9]|(?:[^\sA-Z]*[A-Z]){5})|[A-Za-z]{32}|npg_",  # a long non-word
    r"=\s*\S{4}|:\S+[@:]|/\S+@|</|\s-\w+\s?\S{6}|\s--\w|hooks\.",  # a setting, a URL or a command
    r"(?i:pass|pwd|secret|token|key|credential|auth|login|phrase|mnemonic|basic|identified)(?s:.*)"
    r"(?:[\"']\S{4}|: [a-z ]{47}|(?:[a-z]+-){3}|(?=\S*[A-Za-z])(?=\S*[0-9!#$%^*@])\S{8})",
    r"(?s:(?:default\s+login|machine)\s.*\spassword\s)",
)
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
    from cursorkit.text.jsontext import to_bytes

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


class Redactor:
    """Masks the secrets throughout a result when called. Without a masker, it changes nothing."""

    def __init__(self, mask: "Masker | None" = None) -> None:
        self.mask = mask

    def __call__(self, value: _Result) -> _Result:
        """Returns a value with the secrets in all its texts masked, if masking is on."""
        result: _Result = SecretTreeMasker(self.mask).masked(value) if self.mask else value
        return result


def with_redactor(profile: Profile, redact: bool, work: Callable[[Redactor], _Result]) -> _Result:
    """Calls `work` with a redactor that hides the profile's secrets if `redact` is true.

    The whole profile is searched first, since a password that is recognised in one chat may stand
    bare in another.
    """
    if not redact:
        return work(Redactor())
    from cursorkit.secrets.survey import survey_secrets

    with survey_secrets(profile) as survey:
        return work(Redactor(survey.mask))


class SecretTreeMasker(TreeMasker):
    """Masks every secret that a `Masker` recognises, in JSON, paths and dataclasses."""

    def __init__(self, mask: "Masker") -> None:
        self.mask = mask

    def looks_into(self, text: str) -> bool:
        # Only escapes can hide a secret from the masker in JSON that is itself a string.
        return text[:1] in '{["' and "\\" in text

    def masked_name(self, name: str) -> str:
        return self.mask(name)

    def masked_string(self, text: str, member: str) -> str:
        return self.mask(text)

    def masked_object(self, value: Any) -> Any:
        if isinstance(value, Path):
            return self.mask.path(value)
        if is_dataclass(value) and not isinstance(value, type):
            members = {field.name: getattr(value, field.name) for field in fields(value)}
            return replace(value, **{name: self.masked(member) for name, member in members.items()})
        return value
