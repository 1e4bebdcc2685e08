"""Writes and reads the stamp that each exported file starts with.

A stamp identifies the file's chat and holds a checksum. A later export uses it to replace only the
files of an earlier export that nobody has touched since.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.system.copying import create_private
from cursorkit.text import bytesearch
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import folded

if TYPE_CHECKING:  # the rules take long to import, and a plain export needs none
    from cursorkit.secrets.leaks import LeakCheck

_STAMP = re.compile(
    rb"cursorkit-export/([123]) chat=([0-9a-f]{32}) messages=(\d{9}) check=([0-9a-f]{32})"
    rb"(?: redacted=([01]))?"
)
_STAMP_SEARCH_BYTES = 16 << 10  # the user's own front matter may have pushed the stamp down
MASK_MARKER = HIDDEN.encode()


class ExportStamp(NamedTuple):
    """Marks a file as an export of one chat, and shows whether the file was changed since."""

    chat: str
    """The chat's key, from `chat_key`."""
    messages: int
    """How many of the chat's messages were readable."""
    check: str
    """The checksum of the file's name and body, from `file_checksum`."""
    version: int = 3
    is_redacted: bool | None = False
    """None in a stamp before version 3, which does not say."""

    def __str__(self) -> str:
        """Formats the stamp at a fixed length, so it can be filled in after the body is written."""
        text = (
            f"cursorkit-export/{self.version} chat={self.chat} messages={self.messages:09} "
            f"check={self.check}"
        )
        return text if self.is_redacted is None else f"{text} redacted={self.is_redacted:d}"


BLANK_STAMP = ExportStamp("0" * 32, 0, "0" * 32)


def _digest(text: str) -> str:
    """Returns the first 32 hex digits of a text's SHA-256."""
    return hashlib.sha256(to_bytes(text)).hexdigest()[:32]


def chat_key(chat_id: str) -> str:
    """Returns the fixed-length key that identifies a chat in a stamp."""
    return _digest(chat_id)


def file_checksum(name: str, body_digest: str) -> str:
    """Returns the checksum for a stamp, which covers the file's name as well as its body.

    A file that was copied or renamed thus fails the check, and is left to its user.
    """
    return _digest(f"{folded(name)}/{body_digest}")


def read_stamp(file: Path) -> ExportStamp | None:
    """Returns the stamp near the start of a regular file, or None if none can be read there."""
    try:
        if file.is_symlink() or not file.is_file():
            return None
        with file.open("rb") as stream:
            match = _STAMP.search(stream.read(_STAMP_SEARCH_BYTES))
    except OSError:
        return None
    if match is None:
        return None
    version, chat, messages, check, redacted = match.groups()
    is_redacted = None if redacted is None else redacted == b"1"
    return ExportStamp(chat.decode(), int(messages), check.decode(), int(version), is_redacted)


def is_untouched(file: Path, stamp: ExportStamp, head: bytes) -> bool:
    """Returns True if an exported file still has the head, body and name that it was given."""
    try:
        with file.open("rb") as stream:
            if stream.read(len(head)) != head:
                return False
            body_digest = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return False
    return file_checksum(file.name, body_digest) == stamp.check


@dataclass(frozen=True)
class FileKind:
    """Describes a type of exported file: its suffix, and how its head holds the stamp."""

    suffix: str
    heads: dict[int, str]
    """How a file begins in each version of the stamp, with `%s` for the stamp."""

    def head(self, stamp: ExportStamp) -> bytes:
        """Returns the bytes that a file with this stamp begins with."""
        return f"{self.heads[stamp.version] % str(stamp)}\n".encode()

    def fill_in(self, draft: Path, stamp: ExportStamp) -> None:
        """Writes a stamp over the blank one that a draft begins with."""
        with draft.open("r+b") as file:
            file.write(self.head(stamp))


class Draft(NamedTuple):
    """Describes a file whose body is written, and which has yet to get its stamp and its name."""

    file: Path
    digest: str
    """The SHA-256 of its body."""
    markers: int
    """How often its body has the marker of a masked secret."""
    messages: int = 0
    gaps: int = 0


def write_draft(
    file: Path, kind: FileKind, body: Iterable[str], leaks: "LeakCheck | None"
) -> Draft:
    """Writes a blank stamp and a body to a file. With `leaks`, the body must pass that check."""
    digest = hashlib.sha256()
    markers = 0
    with create_private(file) as stream:
        stream.write(kind.head(BLANK_STAMP))
        for piece in body:
            data = piece.encode("utf-8", "backslashreplace")
            if leaks:
                leaks.require_none(data, f"a file in {file.parent.parent}")
            if bytesearch.contains(data, MASK_MARKER):
                markers += data.count(MASK_MARKER)
            digest.update(data)
            stream.write(data)
    return Draft(file, digest.hexdigest(), markers)
