"""Masks a chat's title for the commands that must start fast, and so survey no secrets."""

import re
from collections.abc import Callable
from functools import cache

from cursorkit.format.credentials import HIDDEN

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
    from cursorkit.secrets.patterns import compile_bytes
    from cursorkit.secrets.plausible import is_random_token
    from cursorkit.secrets.rules import rule_book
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
