"""Finds characters that a model reads and a person does not see."""

import re
from typing import NamedTuple

_TAGS = "\U000e0000-\U000e007f"
_NEVER_SEEN = f"\u180e\u200b\u202a-\u202e\u2060-\u2064\u2066-\u2069\u3164\ufeff{_TAGS}"
_JOINERS = "\u200c-\u200f"
_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_FLAG = "\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f"
# Emoji and several scripts need one joiner or selector beside a letter of their own.
_INVISIBLE = re.compile(
    f"{_FLAG}|((?:[{_NEVER_SEEN}]|[{_JOINERS}]{{2,}}|[{_SELECTORS}]{{2,}}"
    f"|(?<![^\x00-\x7f])[{_JOINERS}](?![^\x00-\x7f]))+)"
)


class Invisible(NamedTuple):
    characters: int
    spelled: str
    """Each Unicode tag stands for an ASCII character."""


def find_invisible(text: str) -> Invisible:
    found = "" if text.isascii() else "".join(_INVISIBLE.findall(text))
    codes = (ord(each) - 0xE0000 for each in found)
    return Invisible(len(found), "".join(chr(code) for code in codes if 0x20 <= code < 0x7F))


def mark_invisible(text: str) -> str:
    """With each run of them replaced by its length."""
    return _INVISIBLE.sub(lambda m: f"<{len(m[1])} invisible>" if m[1] else m[0], text)
