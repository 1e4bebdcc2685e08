"""Chats of the command-line agent: a directory each, with `store.db` and `meta.json`."""

from collections.abc import Container, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from cursorkit import jsontext
from cursorkit.errors import UnreadableError
from cursorkit.history.protobuf import DIGEST_BYTES, NotProtobufError, delimited_fields
from cursorkit.jsontext import BadJsonError, Json, as_dict, as_text, dig
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Warnings
from cursorkit.storage.database import Database
from cursorkit.storage.files import (
    ListDirectory,
    list_directory,
    may_exist,
    parts_under,
    read_object,
)
from cursorkit.storage.layout import Layout

STORE = "store.db"
META = "meta.json"
BLOBS = "blobs"
_MESSAGES_FIELD = 1
_DATA = f"CASE WHEN octet_length(data) <= {MAX_VALUE_BYTES} THEN CAST(data AS BLOB) END"


def chat_directories(
    layout: Layout, list_directory: ListDirectory, only: Container[str] | None = None
) -> Iterator[Path]:
    for root in layout.config_roots:
        for parent in [*list_directory(root / "chats"), root / "acp-sessions"]:
            yield from (d for d in list_directory(parent) if only is None or d.name in only)


def find_cli_chats(layout: Layout, warnings: Warnings) -> Iterator[Path]:
    for directory in chat_directories(layout, partial(list_directory, warnings=warnings)):
        if may_exist(directory / STORE) or may_exist(directory / META):
            yield directory


def chat_directory(root: Path, folder: str, chat_id: str) -> Path:
    """`folder` is the name of its parent: a hash of the working directory, or `acp-sessions`."""
    return (root if folder == "acp-sessions" else root / "chats") / folder / chat_id


def owner_of(layout: Layout, path: Path) -> str | None:
    """The chat whose directory this is, or lies in."""
    for root in layout.config_roots:
        match parts_under(path, root):
            case ("chats", _, chat_id, *_) | ("acp-sessions", chat_id, *_):
                return chat_id
    return None


def read_meta_file(directory: Path, warnings: Warnings) -> dict[str, Json]:
    try:
        return read_object(directory / META) if may_exist(directory / META) else {}
    except UnreadableError as error:
        warnings.add_unreadable(directory / META, str(error))
        return {}


def read_store_meta(store: Database) -> dict[str, Json]:
    """It holds an encryption key: take members by name, and never print it whole."""
    row = store.get("meta", "0")
    data = (row and row.value) or b""
    with suppress(ValueError):
        data = bytes.fromhex(data.decode("ascii"))
    return as_dict(jsontext.try_parse(data))


def _blob(store: Database, digest: str) -> bytes | None:
    data: bytes | None = store.scalar(f"SELECT {_DATA} FROM {BLOBS} WHERE id = ?", [digest])
    return data


def _ordered_digests(store: Database) -> list[str]:
    root_id = as_text(read_store_meta(store).get("latestRootBlobId"))
    root = _blob(store, root_id) if root_id and root_id.isascii() else None
    try:
        fields = delimited_fields(root or b"")
    except NotProtobufError:
        return []
    return [data.hex() for n, data in fields if n == _MESSAGES_FIELD and len(data) == DIGEST_BYTES]


def cli_messages(store: Database) -> Iterator[tuple[str, Json | BadJsonError]]:
    """Each message's blob id and JSON: in the root blob's order, else in the order written."""
    if BLOBS not in store.tables:
        return
    found = False
    digests = _ordered_digests(store)
    for digest in digests:
        data = _blob(store, digest)
        if data is None:
            yield digest, BadJsonError("its blob is absent")
        elif dig(value := jsontext.try_parse(data), "role"):
            found = True
            yield digest, value
    if not found:
        sql = f"SELECT CAST(id AS TEXT), {_DATA} FROM {BLOBS} ORDER BY rowid"
        for digest, data in store.query(sql):
            if data and data[:1] == b"{" and dig(value := jsontext.try_parse(data), "role"):
                yield digest, value


def message_digests(store: Database) -> list[str]:
    return [digest for digest, value in cli_messages(store) if isinstance(value, dict)]


def count_messages(store: Database) -> int:
    return len(message_digests(store))
