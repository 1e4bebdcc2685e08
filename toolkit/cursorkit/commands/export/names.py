"""File names that are valid on Windows, macOS and Linux, whatever a chat's title or id."""

import itertools
import re
import unicodedata
from collections.abc import Iterable

from cursorkit.chats.shown import ChatSummary
from cursorkit.text.wording import folded

_TITLE_BYTES = 60
_ID_LENGTH = 8
_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt).")


def _words(text: str) -> str:
    """Letters, their marks and digits, joined by hyphens."""
    kept = (each if unicodedata.category(each)[0] in "LMN" else " " for each in text)
    return "-".join("".join(kept).split())


def _short_words(text: str) -> str:
    words = _words(unicodedata.normalize("NFC", text[:500].lower()))
    return words.encode()[:_TITLE_BYTES].decode(errors="ignore").strip("-")


def stem_of(chat: ChatSummary) -> str:
    """It starts with a date, so it is never hidden, an option or a device such as `CON`."""
    time = chat.created_at or chat.updated_at
    short_id = re.sub("[^0-9a-z]", "", chat.id.lower())[:_ID_LENGTH]
    parts = (
        time.date().isoformat() if time else "undated",
        _short_words(chat.title or "") or "untitled",
        short_id,
        f"copy-{chat.copy}" * (chat.copy > 1),
    )
    return "-".join(filter(None, parts))


def folder_of(location: str | None, *, with_parent: bool = False) -> str:
    """A folder's name for a project."""
    names = re.split(r"[/\\]", (location or "").removesuffix(".code-workspace"))
    name = _short_words(" ".join(names[-2:] if with_parent else names[-1:])) or "no-project"
    return f"{name}-project" if _DEVICE.fullmatch(name) else name


class Names:
    """Hands out names that differ from all others even where case and accents don't count."""

    def __init__(self, existing: Iterable[str]) -> None:
        self._taken = set(map(folded, existing))
        self._numbers: dict[str, itertools.count[int]] = {}

    def fresh(self, stem: str, suffix: str) -> str:
        numbers = self._numbers.setdefault(stem, itertools.count(1))
        names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in numbers)
        name = next(each for each in names if folded(each) not in self._taken)
        self._taken.add(folded(name))
        return name
