"""The first line of an exported file, which proves that it is ours and that nobody changed it."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import folded

_STAMP = re.compile(
    rb"cursorkit-export/1 chat=([0-9a-f]{32}) messages=(\d{9}) check=([0-9a-f]{32})"
)
_LONGEST_LINE = 200


class ExportStamp(NamedTuple):
    chat: str
    messages: int
    """How many were readable."""
    check: str

    def __str__(self) -> str:
        """Always of one length, so that it can be filled in once the rest is written."""
        return f"cursorkit-export/1 chat={self.chat} messages={self.messages:09} check={self.check}"


BLANK = ExportStamp("0" * 32, 0, "0" * 32)


def _digest(text: str) -> str:
    return hashlib.sha256(to_bytes(text)).hexdigest()[:32]


def chat_key(chat_id: str) -> str:
    return _digest(chat_id)


def check_of(name: str, body_digest: str) -> str:
    """The name counts too: a file that was copied or renamed is its user's."""
    return _digest(f"{folded(name)}/{body_digest}")


def read_stamp(file: Path) -> ExportStamp | None:
    try:
        if file.is_symlink() or not file.is_file():
            return None
        with file.open("rb") as stream:
            match = _STAMP.search(stream.readline(_LONGEST_LINE))
    except OSError:
        return None
    return ExportStamp(match[1].decode(), int(match[2]), match[3].decode()) if match else None


def is_untouched(file: Path, stamp: ExportStamp, first_line: bytes) -> bool:
    try:
        with file.open("rb") as stream:
            if stream.readline(_LONGEST_LINE) != first_line:
                return False
            body_digest = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return False
    return check_of(file.name, body_digest) == stamp.check
