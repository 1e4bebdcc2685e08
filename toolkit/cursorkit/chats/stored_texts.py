"""Every row and file that may hold a chat's text, whether or not it is a message."""

import binascii
import codecs
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.format import keys, stores
from cursorkit.format.credentials import is_secret_key
from cursorkit.format.model import Source
from cursorkit.format.stores.cli import PROMPT_HISTORY
from cursorkit.format.stores.transcripts import TOOL_OUTPUT_FOLDERS
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Topic, Warnings
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import Rowids

_CHUNK_BYTES = 4 << 20
_OVERLAP_BYTES = 16 << 10


def readable_databases(profile: Profile, *, in_part: bool = False) -> list[Path]:
    """With `in_part`, also those that are damaged."""
    files = profile.catalog.databases
    failed = {file.path for file in files if file.error and (file.is_busy or not in_part)}
    paths = dict.fromkeys([*(file.path for file in files), *profile.layout.agent_host_stores()])
    return [path for path in paths if path not in failed]


def plain_values(
    database: Database, table: str, warnings: Warnings, rowids: Rowids | None = None
) -> Iterator[tuple[str, bytes]]:
    """With blobs decoded, and never one of Cursor's own credentials.

    Within `rowids`, a damaged page is a warning and no error.
    """
    rows = (
        database.scan_past_damage(table, "", rowids, warnings) if rowids else database.scan(table)
    )
    for key, _, size, value in rows:
        if not keys.MESSAGE.has(key) and is_secret_key(key):
            continue
        if value is None:
            if size:
                warnings.add(
                    f"{Source(database.path, table, key)} was not searched: it is "
                    f"larger than {MAX_VALUE_BYTES >> 20} MiB.",
                    Topic.NOT_SEARCHED,
                )
            continue
        yield key, plain_value(key, value)


def plain_value(key: str, value: bytes) -> bytes:
    if value[:64].isalnum() and keys.BLOB.has(key):
        with suppress(binascii.Error):
            return binascii.unhexlify(value)
    return value


def chat_files(profile: Profile) -> Iterator[tuple[Path, str | None]]:
    """Transcripts and typed prompts with their chats, and the files with long tool output."""
    files = [
        (each.file if store.is_text else each.entry / PROMPT_HISTORY, each.chat_id)
        for chat in profile.catalog.conversations.values()
        for each in chat.copies
        if (store := stores.file_store(each.format))
    ]
    listed = partial(profile.layout.list_directory, warnings=profile.warnings)
    outputs = [
        (file, None)
        for project in stores.TRANSCRIPTS.folders(profile.layout, listed)
        for folder in TOOL_OUTPUT_FOLDERS
        for file in listed(project / folder)
        if not file.is_symlink()
    ]
    return (each for each in [*sorted(files), *outputs] if each[0].is_file())


def file_pieces(file: Path) -> Iterator[bytes]:
    """The lines of a JSONL file. Of any other, chunks that overlap so that no match is split."""
    with file.open("rb") as opened:
        if file.suffix == ".jsonl":
            yield from iter(lambda: opened.readline(MAX_VALUE_BYTES), b"")
            return
        tail = b""
        while chunk := opened.read(_CHUNK_BYTES) + opened.readline(_CHUNK_BYTES):
            yield tail + chunk
            tail = chunk[-_OVERLAP_BYTES:].partition(b"\n")[2]


def is_utf16(file: Path) -> bool:
    """Cursor writes UTF-8. A file that another program saved so is opaque to every search."""
    with file.open("rb") as opened:
        return opened.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
