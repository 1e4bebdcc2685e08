"""Finds the texts that a person or a model saw, in messages, other rows and Cursor's files."""

import codecs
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
from cursorkit.text import bytesearch
from cursorkit.text.jsontext import Json, as_text, decode_file, to_bytes, try_parse
from cursorkit.text.protobuf import NotProtobufError, decode_base64, delimited_fields

_MIN_TEXT_LENGTH = 6
_MAX_LAYERS = 12
# A larger protobuf is searched as a whole, because its fields could fill memory.
_MAX_PROTOBUF_BYTES = 512 << 10
_SLICE_BYTES = 1 << 18
_MAX_NAMED_DEPTH = 6
_CHAT_ID_MEMBERS = ("composerId", "tabId", "conversationId", "chatId", "id", "uuid", "chat_id")
_SECRET_MEMBER_NAME = re.compile(
    r"(?i)(key(_?base)?|token|secret|pass\w*|pwd|auth(orization)?|credentials?|mnemonic|_pat)$"
)
_ESCAPED_ASCII = re.compile(rb"\\{1,8}(?:/|u00([2-7][0-9a-fA-F]))")


BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
ENCODED_MEMBER = "toolCallBinary"
"""The member that holds a second copy of a tool call, as a protobuf in base64."""

SEARCH_INDEX = "conversation-search.db"
# The tables of Cursor's search index.
_SEARCH_TEXT_TABLE = "conversation_fts_content"
_SEARCH_CHAT_TABLE = "conversations"

PLANS = "plans"
# What each kind of row or file is called in a result.
_ITEM_KINDS = {"aiService.": "prompt log", REGISTRY: "plan"}
_FOLDER_KINDS = {CHECKPOINTS: "file copy", PLANS: "plan", CANVASES: "canvas", "uploads": "upload"}
_FILE_COPY_FAMILIES = (
    "composer.content",
    "ofsContent",
    "checkpointId",
    "codeBlockDiff",
    "inlineDiff",
)
_FAMILY_KINDS = {"agentKv": "blob", "composerDraft": "draft", "bubbleId": "attachment"}


class TextPlace(NamedTuple):
    """Says where a text is within its row: in which chat, message and JSON members."""

    chat_id: str | None = None
    message_id: str | None = None
    time: datetime | None = None
    members: tuple[str, ...] = ()
    layers: int = 0
    """The number of encodings around the text, such as JSON in a string or a nested protobuf."""


def texts_in(
    data: bytes, place: TextPlace, chats: Container[str]
) -> Iterator[tuple[TextPlace, bytes]]:
    """Yields every string in a stored value, unescaped, with its place in the value.

    It looks inside JSON, JSON within strings, and protobufs. Any other value is yielded whole, and
    very short strings are skipped. `chats` holds the ids that are recognised as a chat's.
    """
    pending: list[tuple[TextPlace, Json]] = [(place, data)]
    while pending:
        place, value = pending.pop()
        if isinstance(value, dict):
            object_place = _place_of_object(value, place, chats)
            pending += reversed(list(_searchable_members(value, object_place)))
        elif isinstance(value, list):
            if all(isinstance(item, str) and not item.startswith("{") for item in value):
                value = ["\n".join(value)]  # files are often stored as lists of lines
            pending += [(place, item) for item in reversed(value)]
        elif isinstance(value, str | bytes) and len(value) >= _MIN_TEXT_LENGTH:
            inner = _decode_layer(value) if place.layers < _MAX_LAYERS else None
            if inner:
                pending.append((place._replace(layers=place.layers + 1), inner))
            else:
                text = to_bytes(value) if isinstance(value, str) else value
                if bytesearch.contains(text, b"\\/") or bytesearch.contains(text, b"\\u00"):
                    text = b"".join(_unescaped_slices(text))
                yield place, text


def _unescaped_slices(text: bytes) -> Iterator[bytes]:
    """Yields text with its JSON escapes of ASCII undone, for JSON that is cut off.

    It works in slices, because `re.sub` needs 100 bytes of memory for each replacement.
    """
    start = 0
    while start < len(text):
        end = text.find(b"\\", start + _SLICE_BYTES)
        if end < 0:
            end = len(text)
        yield _ESCAPED_ASCII.sub(_unescape, text[start:end])
        start = end


def _unescape(match: re.Match[bytes]) -> bytes:
    """Returns the character that one match of `_ESCAPED_ASCII` stands for."""
    return bytes.fromhex(match[1].decode()) if match[1] else b"/"


def _decode_layer(value: str | bytes) -> Json:
    """Decodes one layer: JSON text to its value, or a protobuf to its fields.

    None for plain text.
    """
    first = value[:1] if isinstance(value, str) else value[:1].decode("latin-1")
    if first in '{["':
        parsed = try_parse(value)
        if parsed:
            return parsed
    if isinstance(value, str):
        return None
    if value.startswith(BYTE_ORDER_MARKS):
        return [decode_file(value), value[2:]]  # it may also be data that only begins so
    looks_like_text = value.isascii() and min(value[:2]) >= ord(" ")
    if looks_like_text or len(value) > _MAX_PROTOBUF_BYTES:
        return None
    try:
        fields = [bytes(field) for _, field in delimited_fields(value)]
    except NotProtobufError:
        return None
    # Text can parse as a protobuf by chance, and the bytes taken for numbers would then go unread.
    bytes_outside_fields = len(value) - sum(map(len, fields))
    return fields if bytes_outside_fields <= 12 * (len(fields) + 1) else None


def _place_of_object(value: dict[str, Json], place: TextPlace, chats: Container[str]) -> TextPlace:
    """Returns `place` with the message or the chat that a JSON object stands for filled in.

    Old formats keep many chats and messages in one row, so the row's key does not identify them.
    """
    if place.layers > 1 or place.message_id or place.time:
        return place
    if "bubbleId" in value or "role" in value or value.get("type") in ("user", "ai", 1, 2):
        message_id = as_text(value.get("bubbleId")) or as_text(value.get("id"))
        time, _ = first_time(value, TIME_MEMBERS)
        return place._replace(message_id=message_id, time=time)
    if place.chat_id is None:
        for name in _CHAT_ID_MEMBERS:
            chat_id = as_text(value.get(name))
            if chat_id and chat_id in chats:
                return place._replace(chat_id=chat_id)
    return place


def _searchable_members(
    value: dict[str, Json], place: TextPlace
) -> Iterator[tuple[TextPlace, Json]]:
    """Yields an object's long member names and its values that may hold text, with their places."""
    for name, item in value.items():
        if len(name) >= 20:  # URIs and selections are used as names too
            yield place, name
        if not item or not isinstance(item, str | dict | list):
            continue
        if name == ENCODED_MEMBER and isinstance(item, str):
            item = decode_base64(to_bytes(item))
        elif isinstance(item, str) and _SECRET_MEMBER_NAME.search(name[-16:]):
            is_json = item[:1] in "{["
            if not is_json:  # keep the name beside the value, since it shows that this is a secret
                item = f'{name}": "{item}"'
        if len(place.members) < _MAX_NAMED_DEPTH and len(name) < 40 and name.isidentifier():
            yield place._replace(members=(*place.members, name)), item
        else:
            yield place, item


def kind_of_row(table: str, key: str) -> str | None:
    """Returns what to call a row's content in a result, such as "blob" or "draft".

    Returns None for the editor's settings, which any extension may fill with anything.
    """
    if table == CLI_BLOBS:
        return "blob"
    if table == ITEMS:
        return next((kind for prefix, kind in _ITEM_KINDS.items() if key.startswith(prefix)), None)
    name = keys.family_name(key)
    return "file copy" if name in _FILE_COPY_FAMILIES else _FAMILY_KINDS.get(name, "other row")


def document_files(layout: Layout) -> Iterator[tuple[str, Path]]:
    """Yields each plan, canvas, upload and checkpoint file, with what to call it in a result."""
    files = CitedFiles(layout, Warnings())
    for folder in files.folders():
        if kind := _FOLDER_KINDS.get(folder_kind(folder)):
            paths = (file.path for file in files.in_folder(folder))
            yield from ((kind, path) for path in paths if not path.is_symlink())


def search_index(layout: Layout) -> Path | None:
    """Returns the path of Cursor's own search index of chats, or None if there is none."""
    if layout.user_directory is None:
        return None
    path = layout.user_directory / "globalStorage" / SEARCH_INDEX
    return path if may_exist(path) else None


def indexed_texts(index: Database) -> Iterator[tuple[Source, str | None, bytes]]:
    """Yields each text in Cursor's search index, with its source and the id of its chat.

    The text of a cloud agent's chat is stored nowhere else on the machine.
    """
    chat_ids = {row.get("fts_rowid"): row.get("id") for row in index.records(_SEARCH_CHAT_TABLE)}
    for row in index.records(_SEARCH_TEXT_TABLE):
        rowid = row.pop("id", None)
        text = "\n".join(filter(None, row.values()))
        yield Source(index.path, _SEARCH_TEXT_TABLE, rowid), chat_ids.get(rowid), to_bytes(text)
