"""Masks every secret in a result, for `--redact`."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cursorkit.chats.profile import Profile
from cursorkit.text.jsontext import dumps, try_parse

if TYPE_CHECKING:  # the rules take long to import, and most runs need none
    from cursorkit.secrets.masking import Masker

_Result = TypeVar("_Result")


class Redactor:
    """Without a masker, it leaves everything as it is."""

    def __init__(self, mask: "Masker | None" = None) -> None:
        self.mask = mask

    def __call__(self, value: _Result) -> _Result:
        result: _Result = _redacted(value, self.mask) if self.mask else value
        return result


def with_redactor(profile: Profile, redact: bool, work: Callable[[Redactor], _Result]) -> _Result:
    """A password that is recognised in one chat may stand bare in another, so all are read."""
    if not redact:
        return work(Redactor())
    from cursorkit.secrets.survey import survey_secrets

    with survey_secrets(profile) as survey:
        return work(Redactor(survey.mask))


def _redacted(value: Any, mask: "Masker") -> Any:
    if type(value) is str:
        # Escapes can hide a secret in JSON that is itself a string.
        inner = try_parse(value) if value[:1] in '{["' and "\\" in value else None
        masked = _redacted(inner, mask)
        return mask(value if masked == inner else dumps(masked))
    if isinstance(value, Path):
        return mask.path(value)
    if isinstance(value, dict):
        return {mask(name): _redacted(item, mask) for name, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, mask) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{f.name: _redacted(getattr(value, f.name), mask) for f in fields(value)}
        )
    return value
