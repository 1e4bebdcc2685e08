"""Names the files and folders of an export, so that they are safe on every system."""

import itertools
import re
import unicodedata
from collections.abc import Iterable

from cursorkit.chats.shown import ChatSummary
from cursorkit.text.wording import folded

_TITLE_BYTES = 60
_ID_LENGTH = 8
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt).")


def _hyphenate(text: str) -> str:
    """Keeps a text's letters, combining marks and digits, and joins the words with hyphens."""
    kept = (char if unicodedata.category(char)[0] in "LMN" else " " for char in text)
    return "-".join("".join(kept).split())


def _slug(text: str) -> str:
    """Turns a text into short, lower-case, hyphenated words that are safe in a file name."""
    words = _hyphenate(unicodedata.normalize("NFC", text[:500].lower()))
    return words.encode()[:_TITLE_BYTES].decode(errors="ignore").strip("-")


def file_stem(chat: ChatSummary) -> str:
    """Returns the name of a chat's file, without a suffix: its date, title and short id.

    The date comes first, so the name is never hidden, an option or a device such as `CON`.
    """
    time = chat.created_at or chat.updated_at
    short_id = re.sub("[^0-9a-z]", "", chat.id.lower())[:_ID_LENGTH]
    parts = [
        time.date().isoformat() if time else "undated",
        _slug(chat.title or "") or "untitled",
        short_id,
    ]
    if chat.copy > 1:
        parts.append(f"copy-{chat.copy}")
    return "-".join(filter(None, parts))


def project_folder_name(location: str | None, *, with_parent: bool = False) -> str:
    """Returns the name of the folder that a project's chats are exported to.

    `with_parent` includes the name of the project's parent folder.
    """
    segments = re.split(r"[/\\]", (location or "").removesuffix(".code-workspace"))
    last_segments = segments[-2:] if with_parent else segments[-1:]
    name = _slug(" ".join(last_segments)) or "no-project"
    return f"{name}-project" if _WINDOWS_DEVICE.fullmatch(name) else name


class UniqueNames:
    """Hands out file names that are unique even where case and Unicode form are ignored."""

    def __init__(self, existing: Iterable[str]) -> None:
        self._taken = set(map(folded, existing))
        self._numbers: dict[str, itertools.count[int]] = {}

    def claim(self, stem: str, suffix: str) -> str:
        """Reserves and returns an unused file name, adding a number to the stem if necessary."""
        numbers = self._numbers.setdefault(stem, itertools.count(1))
        candidates = (
            f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in numbers
        )
        name = next(candidate for candidate in candidates if folded(candidate) not in self._taken)
        self._taken.add(folded(name))
        return name
