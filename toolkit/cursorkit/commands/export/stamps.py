"""The mark at the top of an exported file, which proves that it is ours, and unchanged."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import folded

_STAMP = re.compile(
    rb"cursorkit-export/([12]) chat=([0-9a-f]{32}) messages=(\d{9}) check=([0-9a-f]{32})"
)
_HEAD_BYTES = 16 << 10  # the user's own front matter may have pushed it down


class ExportStamp(NamedTuple):
    chat: str
    messages: int
    """How many were readable."""
    check: str
    version: int = 2

    def __str__(self) -> str:
        """Always of one length, so that it can be filled in once the rest is written."""
        return (
            f"cursorkit-export/{self.version} chat={self.chat} messages={self.messages:09} "
            f"check={self.check}"
        )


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
            match = _STAMP.search(stream.read(_HEAD_BYTES))
    except OSError:
        return None
    return match and ExportStamp(match[2].decode(), int(match[3]), match[4].decode(), int(match[1]))


def is_untouched(file: Path, stamp: ExportStamp, head: bytes) -> bool:
    try:
        with file.open("rb") as stream:
            if stream.read(len(head)) != head:
                return False
            body_digest = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return False
    return check_of(file.name, body_digest) == stamp.check
