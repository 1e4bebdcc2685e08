"""Masks secrets in titles and in results. It loads the rules only when they are needed."""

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


# A secret comes with one of these, and few titles have any.
_SIGNS = (
    r"(?<!\S)(?=\S{16})(?:\S*[0-9]|(?:[^\sA-Z]*[A-Z]){5})|[A-Za-z]{32}|npg_",  # long, and no word
    r"=\s*\S{4}|:\S+[@:]|/\S+@|</|\s-\w+\s?\S{6}|\s--\w|hooks\.",  # a setting, a URL or a command
    r"(?i:pass|pwd|secret|token|key|credential|auth|login|phrase|mnemonic|basic|identified)(?s:.*)"
    r"(?:[\"']\S{4}|: [a-z ]{47}|(?:[a-z]+-){3}|(?=\S*[A-Za-z])(?=\S*[0-9!#$%^*@])\S{8})",
    r"(?s:(?:default\s+login|machine)\s.*\spassword\s)",
)
_LONGEST_TESTED = 200
_SHORTEST_PIECE = 12


@cache
def _any_sign() -> re.Pattern[str]:
    return re.compile("|".join(_SIGNS))


@cache
def _masker() -> Callable[[str], str]:
    from cursorkit.secrets.masking import Masker
    from cursorkit.secrets.plausible import is_random_token
    from cursorkit.secrets.rules import compile_bytes, rule_book
    from cursorkit.text.jsontext import to_bytes

    mask = Masker()

    def masked(title: str) -> str:
        # Cursor cuts a title short, and most of a token is still too much to print.
        title = mask(title)
        last = re.split(r"[^\w.-]", title.rstrip(".\u2026"))[-1]
        is_cut_token = is_random_token(to_bytes(last)) and compile_bytes(
            f"{rule_book().any_prefix}.{{{_SHORTEST_PIECE}}}"
        ).match(to_bytes(last))
        return title.replace(last, HIDDEN) if is_cut_token else title

    return masked


def masked_title(title: str | None) -> str | None:
    """The rules are loaded only once a title might need them."""
    if title and (len(title) > _LONGEST_TESTED or _any_sign().search(title)):
        return _masker()(title)
    return title


_Result = TypeVar("_Result")


class Redactor:
    """Without a masker, it leaves everything as it is."""

    def __init__(self, mask: "Masker | None" = None) -> None:
        self.mask = mask

    def __call__(self, value: _Result) -> _Result:
        result: _Result = SecretTreeMasker(self.mask).masked(value) if self.mask else value
        return result


def with_redactor(profile: Profile, redact: bool, work: Callable[[Redactor], _Result]) -> _Result:
    """A password that is recognised in one chat may stand bare in another, so all are read."""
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
            return replace(value, **{name: self.masked(item) for name, item in members.items()})
        return value
