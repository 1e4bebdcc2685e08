"""Keeps tokens and passwords that were pasted into chats or settings out of a diff."""

from collections.abc import Callable
from functools import cache

from cursorkit.chats.fields import FieldChange
from cursorkit.format.credentials import HIDDEN
from cursorkit.text.jsontext import Json


@cache
def _masker() -> Callable[[str], str]:
    from cursorkit.secrets.masking import Masker

    return Masker()


def masked_fields(changes: list[FieldChange]) -> list[FieldChange]:
    def masked(change: FieldChange) -> FieldChange:
        name = change.path.rpartition(".")[2]
        sides = (_masked(name, value) for value in (change.before, change.after))
        return FieldChange(_masker()(change.path), *sides)

    return list(map(masked, changes))


def _masked(name: str, value: Json) -> Json:
    mask = _masker()
    if isinstance(value, dict):
        return {mask(member): _masked(member, item) for member, item in value.items()}
    if isinstance(value, list):
        return [_masked(name, item) for item in value]
    if not isinstance(value, str):
        return value
    if (text := mask(value)) != value:
        return text
    member = f'"{name}": "{value}"'  # a password is known only by the name beside it
    return value if mask(member) == member else HIDDEN
