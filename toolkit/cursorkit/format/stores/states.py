"""Chats that only an agent's state holds, and what the stores of such states share."""

import binascii
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.blobs.agent_state import AgentState, OpenState
from cursorkit.format.blobs.completeness import decode_state
from cursorkit.format.blobs.fetching import BlobSource
from cursorkit.format.keys import DISK_KV
from cursorkit.format.messages import records
from cursorkit.format.model import Conversation, Format, OpenDatabase, Source, StoredMessage
from cursorkit.format.stores.base import Discovery, Store, StoredContent
from cursorkit.text.jsontext import BadJsonError, Json, as_text, dig, to_bytes, try_parse

_DEEPEST_SUBAGENT = 8


def root_digest(stored: Json) -> bytes:
    """From hex. Empty if it is anything else."""
    with suppress(binascii.Error):
        return binascii.unhexlify(to_bytes(as_text(stored) or ""))
    return b""


def state_messages(
    open_state: OpenState, source: Source, open_database: OpenDatabase
) -> Iterator[StoredMessage]:
    try:
        state = open_state(open_database)
    except BadJsonError as error:
        yield StoredMessage(None, BadJsonError(f"its state can't be read: {error}"), source)
    else:
        yield from state.messages() if state else ()


def note_state(
    found: Discovery, chat: Conversation, open_state: OpenState, source: Source
) -> AgentState | None:
    """Take a state's times and subagents. Reading its messages tells of any flaw."""
    try:
        state = open_state(found.open)
    except (BadJsonError, UnreadableError):
        return None
    if state:
        found.states[chat.id].append(open_state)
        started, latest = state.times()
        chat.note_start(started, source, "conversation_started_timestamp_ms")
        chat.note_save(latest, source, "turn_timings")
        _note_subagents(found, [chat.id], state, open_state, source, {chat.id})
    return state


def _note_subagents(
    found: Discovery,
    lineage: list[str],
    state: AgentState,
    open_state: OpenState,
    source: Source,
    seen: set[str],
) -> None:
    for child_id in state.subagents() if len(lineage) < _DEEPEST_SUBAGENT else ():
        if child_id in seen:
            continue
        seen.add(child_id)
        open_child = partial(_open_subagent, open_state, child_id)
        found.states[child_id].append(open_child)
        content = StoredContent(
            Format.AGENT_STATE, source, partial(state_messages, open_child, source)
        )
        found.subagents.append((child_id, lineage[-1], content))
        with suppress(BadJsonError):
            child = state.subagent(child_id)
            _note_subagents(found, [*lineage, child_id], child, open_child, source, seen)


def _open_subagent(open_parent: OpenState, chat_id: str, opener: OpenDatabase) -> AgentState | None:
    parent = open_parent(opener)
    return parent and parent.subagent(chat_id)


def _editor_state(record: Source, chat_id: str, open_database: OpenDatabase) -> AgentState | None:
    database = open_database(record.file)
    blobs = BlobSource(database, DISK_KV, keys.BLOB.prefix)
    row = database.get(record.table or DISK_KV, record.key or "")
    inline = as_text(dig(try_parse(row and row.value), records.STATE_MEMBER)) or ""
    if data := decode_state(to_bytes(inline)):
        return AgentState(data, blobs, record)
    if (row := database.get(DISK_KV, keys.STATE.key(chat_id))) and row.value:
        return AgentState(decode_state(row.value), blobs, Source(record.file, DISK_KV, row.key))
    row = database.get(DISK_KV, keys.STATE_POINTER.key(chat_id))
    return AgentState.at(decode_state(row.value), blobs) if row and row.value else None


class AgentStates(Store):
    """An editor's chat whose message rows are gone, or a subagent with no store of its own."""

    def find(self, found: Discovery) -> None:
        for chat_id in sorted(found.with_state):
            chat = found.conversations.get(chat_id)
            if not (chat and chat.record and chat.record.table):
                continue
            found.states[chat_id].append(open_state := partial(_editor_state, chat.record, chat_id))
            if not chat.messages:
                read = partial(state_messages, open_state, chat.record)
                found.contents[chat_id].append(StoredContent(Format.AGENT_STATE, chat.record, read))
        for chat_id, parent_id, content in found.subagents:
            known = found.conversations.get(chat_id)
            others = found.contents.get(chat_id, ())
            if not (known and known.messages) and all(each.read_prompts for each in others):
                chat = found.chat(chat_id, content.source)
                chat.parent_id = chat.parent_id or parent_id
                found.contents[chat_id].insert(0, content)
