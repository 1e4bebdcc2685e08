"""Finds the texts that a person or a model saw, in messages and outside them."""

import re
from collections.abc import Container, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from cursorkit.format import keys
from cursorkit.format.blobs.cited_files import CANVASES, CHECKPOINTS, CitedFiles, folder_kind
from cursorkit.format.indexes.plans import REGISTRY
from cursorkit.format.keys import CLI_BLOBS, ITEMS
from cursorkit.format.messages.times import TIME_MEMBERS, first_time
from cursorkit.format.model import Source
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database
from cursorkit.system.files import may_exist
from cursorkit.text.jsontext import Json, as_text, to_bytes, try_parse
from cursorkit.text.protobuf import NotProtobufError, decode_base64, delimited_fields

_SHORTEST = 6
_MOST_LAYERS = 12
_LARGEST_PROTOBUF = 512 << 10  # a larger one is searched whole, as its fields could fill memory
_SLICE_BYTES = 1 << 18
_DEEPEST_NAMED = 6
_CHAT_IDS = ("composerId", "tabId", "conversationId", "chatId", "id", "uuid", "chat_id")
_NAMES_A_SECRET = re.compile(
    r"(?i)(key(_?base)?|token|secret|pass\w*|pwd|auth(orization)?|credentials?|mnemonic|_pat)$"
)
_ESCAPED_ASCII = re.compile(rb"\\{1,8}(?:/|u00([2-7][0-9a-fA-F]))")


ENCODED_MEMBER = "toolCallBinary"
"""A tool call again, as base64 of a protobuf."""


class TextPlace(NamedTuple):
    """Where a text is within its row."""

    chat_id: str | None = None
    message_id: str | None = None
    time: datetime | None = None
    members: tuple[str, ...] = ()
    layers: int = 0
    """How many encodings deep: JSON in a string, or a protobuf in a protobuf."""


def texts_in(
    data: bytes, place: TextPlace, chats: Container[str]
) -> Iterator[tuple[TextPlace, bytes]]:
    """Every string, unescaped, in JSON, in JSON within it, or in a protobuf. Else the whole."""
    pending: list[tuple[TextPlace, Json]] = [(place, data)]
    while pending:
        place, value = pending.pop()
        if isinstance(value, dict):
            pending += reversed(list(_members(value, _entering(value, place, chats))))
        elif isinstance(value, list):
            if all(isinstance(item, str) and not item.startswith("{") for item in value):
                value = ["\n".join(value)]  # files are often stored as lists of lines
            pending += [(place, item) for item in reversed(value)]
        elif isinstance(value, str | bytes) and len(value) >= _SHORTEST:
            inner = _unwrap(value) if place.layers < _MOST_LAYERS else None
            if inner:
                pending.append((place._replace(layers=place.layers + 1), inner))
            else:
                text = to_bytes(value) if isinstance(value, str) else value
                yield place, b"".join(_unescaped(text)) if b"\\" in text else text


def _unescaped(text: bytes) -> Iterator[bytes]:
    """For JSON that is cut off. In slices, since `sub` needs 100 bytes for each replacement."""
    start = 0
    while start < len(text):
        end = text.find(b"\\", start + _SLICE_BYTES)
        end = len(text) if end < 0 else end
        yield _ESCAPED_ASCII.sub(_unescape, text[start:end])
        start = end


def _unescape(match: re.Match[bytes]) -> bytes:
    return bytes.fromhex(match[1].decode()) if match[1] else b"/"


def _unwrap(value: str | bytes) -> Json:
    first = value[:1] if isinstance(value, str) else value[:1].decode("latin-1")
    if first in '{["' and (parsed := try_parse(value)):
        return parsed
    if isinstance(value, str) or (value.isascii() and min(value[:2]) >= ord(" ")):
        return None
    if len(value) > _LARGEST_PROTOBUF:
        return None
    try:
        fields = [bytes(field) for _, field in delimited_fields(value)]
    except NotProtobufError:
        return None
    # Text can parse as a protobuf by chance, and its "numbers" would then go unread.
    return fields if len(value) - sum(map(len, fields)) <= 12 * (len(fields) + 1) else None


def _entering(value: dict[str, Json], place: TextPlace, chats: Container[str]) -> TextPlace:
    """Old formats keep many chats and messages in one row."""
    if place.layers > 1 or place.message_id or place.time:
        return place
    if "bubbleId" in value or "role" in value or value.get("type") in ("user", "ai", 1, 2):
        message_id = as_text(value.get("bubbleId")) or as_text(value.get("id"))
        return place._replace(message_id=message_id, time=first_time(value, TIME_MEMBERS)[0])
    if place.chat_id is None:
        ids = (as_text(value.get(name)) for name in _CHAT_IDS)
        return place._replace(chat_id=next((each for each in ids if each and each in chats), None))
    return place


def _members(value: dict[str, Json], place: TextPlace) -> Iterator[tuple[TextPlace, Json]]:
    for name, item in value.items():
        if len(name) >= 20:  # URIs and selections are used as names too
            yield place, name
        if not item or not isinstance(item, str | dict | list):
            continue
        if name == ENCODED_MEMBER and isinstance(item, str):
            item = decode_base64(to_bytes(item))
        elif isinstance(item, str) and _NAMES_A_SECRET.search(name[-16:]):
            item = item if item[:1] in "{[" else f'{name}": "{item}"'
        is_named = len(place.members) < _DEEPEST_NAMED and len(name) < 40 and name.isidentifier()
        yield place._replace(members=(*place.members, name)) if is_named else place, item


SEARCH_INDEX = "conversation-search.db"
PLANS = "plans"
_ITEMS = {"aiService.": "prompt log", REGISTRY: "plan"}
_DOCUMENTS = {CHECKPOINTS: "file copy", PLANS: "plan", CANVASES: "canvas", "uploads": "upload"}
_FILE_COPIES = ("composer.content", "ofsContent", "checkpointId", "codeBlockDiff", "inlineDiff")
_KINDS = {"agentKv": "blob", "composerDraft": "draft", "bubbleId": "attachment"}
_SEARCHED_TEXT, _SEARCHED_CHATS = "conversation_fts_content", "conversations"


def kind_of_row(table: str, key: str) -> str | None:
    """None for the editor's settings, which any extension may fill with anything."""
    if table == CLI_BLOBS:
        return "blob"
    if table == ITEMS:
        return next((kind for start, kind in _ITEMS.items() if key.startswith(start)), None)
    name = keys.family_name(key)
    return "file copy" if name in _FILE_COPIES else _KINDS.get(name, "other row")


def document_files(layout: Layout) -> Iterator[tuple[str, Path]]:
    """Yields each plan, canvas and uploaded file, with what people call it."""
    files = CitedFiles(layout, Warnings())
    for folder in files.folders():
        if kind := _DOCUMENTS.get(folder_kind(folder)):
            paths = (file.path for file in files.in_folder(folder))
            yield from ((kind, path) for path in paths if not path.is_symlink())


def search_index(layout: Layout) -> Path | None:
    path = layout.user_directory and layout.user_directory / "globalStorage" / SEARCH_INDEX
    return path if path and may_exist(path) else None


def indexed_texts(index: Database) -> Iterator[tuple[Source, str | None, bytes]]:
    """Each with its chat. That of a cloud agent is nowhere else on the machine."""
    owners = {row.get("fts_rowid"): row.get("id") for row in index.records(_SEARCHED_CHATS)}
    for row in index.records(_SEARCHED_TEXT):
        number = row.pop("id", None)
        text = "\n".join(filter(None, row.values()))
        yield Source(index.path, _SEARCHED_TEXT, number), owners.get(number), to_bytes(text)
