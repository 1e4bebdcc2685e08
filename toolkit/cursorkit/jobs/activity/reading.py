"""Reads the actions of many chats at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from cursorkit.errors import UnreadableError
from cursorkit.history import families, records
from cursorkit.history.bubbles import parse_message
from cursorkit.history.messages import stored_messages
from cursorkit.history.model import Conversation, Format, Message, Source
from cursorkit.history.times import TIME_MEMBERS
from cursorkit.jobs.activity.actions import Action, actions_of, paired_actions
from cursorkit.jsontext import BadJsonError, Json, as_dict, parse_faithfully, parse_members
from cursorkit.profile import Profile
from cursorkit.storage.database import DISK_KV, Database

_MEMBERS = (
    *("type", "role", "text", "rawText", "content", "message", "toolFormerData", "codeBlocks"),
    *("modelInfo", "modelType", "context"),
    *(name.partition(".")[0] for name in TIME_MEMBERS),
)
_DECODER = msgspec.json.Decoder(
    msgspec.defstruct("Needed", [(name, Json, None) for name in _MEMBERS], gc=False)
)
_ANSWER = 2
_SIGNS_OF_ACTION = (
    *("toolFormerData", "codeBlocks", "modelInfo", "modelType", "role", "content", "message"),
)
_MOST_CHATS_READ_BY_KEY = 8


def read_actions(profile: Profile, chats: Mapping[str, Conversation]) -> Iterator[Action]:
    """In no particular order: message rows are read as they lie in the file, which is fastest."""
    by_table: dict[tuple[Path, str], set[str]] = defaultdict(set)
    for chat in chats.values():
        if chat.row_store and _has_only_rows(profile, chat):
            by_table[chat.row_store.file, chat.row_store.table or DISK_KV].add(chat.id)
        elif chat.messages:
            yield from paired_actions(_messages(profile, chat))
    for (file, table), chat_ids in by_table.items():
        try:
            yield from _from_rows(profile, profile.reader.open(file), table, chat_ids)
        except UnreadableError as error:
            profile.warnings.add_unreadable(file, str(error))


def _has_only_rows(profile: Profile, chat: Conversation) -> bool:
    source = chat.record
    if chat.format not in (Format.MESSAGE_ROWS, Format.PAGED):
        return False
    if source is None or source.table is None or source.key is None:
        return True
    if chat.listed_messages > chat.messages:
        return False  # the slow way names the gaps
    try:
        row = profile.reader.open(source.file).get(source.table, source.key)
        record = parse_members(row.data(), ("conversation", "conversationMap")) if row else None
    except (BadJsonError, UnreadableError):
        return True
    return not records.inline_messages(as_dict(record))


def _messages(profile: Profile, chat: Conversation) -> Iterator[tuple[Message, Json]]:
    for message_id, value, source, _ in stored_messages(
        chat, profile.reader.open, profile.warnings
    ):
        if isinstance(value, BadJsonError):
            profile.warnings.add(f"Skipped {source}: {value}.")
        else:
            yield parse_message(value, chat.id, message_id, source), value


def _from_rows(
    profile: Profile, database: Database, table: str, chat_ids: set[str]
) -> Iterator[Action]:
    rows = database.scan(table, families.MESSAGE)
    if len(chat_ids) <= _MOST_CHATS_READ_BY_KEY:
        prefixes = (f"{families.MESSAGE}{chat_id}:" for chat_id in sorted(chat_ids))
        keys = (key for prefix in prefixes for key in database.keys_as_written(table, prefix))
        rows = filter(None, (database.get(table, key) for key in keys))
    chats = profile.catalog.conversations
    total, done = sum(chats[chat_id].messages for chat_id in chat_ids), 0
    for row in rows:
        chat_id, _, message_id = row.key[len(families.MESSAGE) :].partition(":")
        if chat_id not in chat_ids or row.is_null:
            continue
        done += 1
        if not done & 0xFF:
            profile.progress("Reading messages", done, total)
        source = Source(database.path, table, row.key)
        try:
            value = _needed_members(row.data())
        except BadJsonError as error:
            profile.warnings.add(f"Skipped {source}: {error}.")
            continue
        if value.get("type") != _ANSWER or any(map(value.get, _SIGNS_OF_ACTION)):
            message = parse_message(value, chats[chat_id].id, message_id, source)
            yield from actions_of(message, value)


def _needed_members(data: bytes) -> dict[str, Json]:
    """A message has some 70 members. A struct skips the others without building them."""
    try:
        return msgspec.structs.asdict(_DECODER.decode(data))
    except (ValueError, RecursionError):
        value = parse_faithfully(data)
    if not isinstance(value, dict):
        raise BadJsonError("not a JSON object")
    return value
