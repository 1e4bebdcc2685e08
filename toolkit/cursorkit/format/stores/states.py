"""Finds the chats that survive only in an agent state, and reads such states for other stores.

An agent state is the protobuf that the agent saves so that it can continue a chat. It refers to
its messages by the hashes of their blobs.
"""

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

_MAX_SUBAGENT_DEPTH = 8


def digest_from_hex(stored: Json) -> bytes:
    """Decodes a blob's digest from a hex string. Returns empty bytes for any other value."""
    with suppress(binascii.Error):
        return binascii.unhexlify(to_bytes(as_text(stored) or ""))
    return b""


def state_messages(
    open_state: OpenState, source: Source, open_database: OpenDatabase
) -> Iterator[StoredMessage]:
    """Yields the messages of an agent state, or a single gap if the state can't be read."""
    try:
        state = open_state(open_database)
    except BadJsonError as error:
        yield StoredMessage(None, BadJsonError(f"its state can't be read: {error}"), source)
        return
    if state:
        yield from state.messages()


def add_state(
    discovery: Discovery, chat: Conversation, open_state: OpenState, source: Source
) -> AgentState | None:
    """Records a chat's agent state, with the state's times and subagents, and returns the state.

    Returns None if the state is absent or unreadable. Reading its messages reports any damage.
    """
    try:
        state = open_state(discovery.open)
    except (BadJsonError, UnreadableError):
        return None
    if state:
        discovery.states[chat.id].append(open_state)
        started, latest = state.times()
        chat.note_start(started, source, "conversation_started_timestamp_ms")
        chat.note_save(latest, source, "turn_timings")
        _add_subagents(discovery, [chat.id], state, open_state, source, {chat.id})
    return state


def _add_subagents(
    discovery: Discovery,
    lineage: list[str],
    state: AgentState,
    open_state: OpenState,
    source: Source,
    visited_ids: set[str],
) -> None:
    """Records the subagents inside an agent state, and their subagents in turn.

    `lineage` holds the chat ids from the top-level chat down to the owner of `state`.
    """
    if len(lineage) >= _MAX_SUBAGENT_DEPTH:
        return
    for child_id in state.subagents():
        if child_id in visited_ids:
            continue
        visited_ids.add(child_id)
        open_child = partial(_open_subagent_state, open_state, child_id)
        discovery.states[child_id].append(open_child)
        read = partial(state_messages, open_child, source)
        content = StoredContent(Format.AGENT_STATE, source, read)
        discovery.subagents.append((child_id, lineage[-1], content))
        with suppress(BadJsonError):
            child = state.subagent(child_id)
            _add_subagents(discovery, [*lineage, child_id], child, open_child, source, visited_ids)


def _open_subagent_state(
    open_parent: OpenState, chat_id: str, open_database: OpenDatabase
) -> AgentState | None:
    """Returns a subagent's state from inside its parent's, or None if the parent has no state."""
    parent = open_parent(open_database)
    return parent.subagent(chat_id) if parent else None


def _open_editor_state(
    record: Source, chat_id: str, open_database: OpenDatabase
) -> AgentState | None:
    """Returns the agent state of an editor chat, or None if the chat has none.

    The state is in the chat's record, in a row of its own, or in a blob that a pointer row names.
    """
    database = open_database(record.file)
    blobs = BlobSource(database, DISK_KV, keys.BLOB.prefix)
    record_row = database.get(record.table or DISK_KV, record.key or "")
    record_value = try_parse(record_row and record_row.value)
    inline_state = as_text(dig(record_value, records.STATE_MEMBER)) or ""
    if data := decode_state(to_bytes(inline_state)):
        return AgentState(data, blobs, record)
    state_row = database.get(DISK_KV, keys.STATE.key(chat_id))
    if state_row and state_row.value:
        source = Source(record.file, DISK_KV, state_row.key)
        return AgentState(decode_state(state_row.value), blobs, source)
    pointer_row = database.get(DISK_KV, keys.STATE_POINTER.key(chat_id))
    if pointer_row and pointer_row.value:
        return AgentState.at(decode_state(pointer_row.value), blobs)
    return None


class AgentStates(Store):
    """Finds the chats whose messages have to be read from an agent state.

    They are the editor's chats whose message rows are gone, and subagents with no store of their
    own.
    """

    def find(self, discovery: Discovery) -> None:
        """Uses agent states as the content of the chats and subagents that have no better copy."""
        for chat_id in sorted(discovery.chats_with_state):
            chat = discovery.conversations.get(chat_id)
            if not (chat and chat.record and chat.record.table):
                continue
            open_state = partial(_open_editor_state, chat.record, chat_id)
            discovery.states[chat_id].append(open_state)
            if not chat.messages:
                read = partial(state_messages, open_state, chat.record)
                content = StoredContent(Format.AGENT_STATE, chat.record, read)
                discovery.contents[chat_id].append(content)
        for chat_id, parent_id, content in discovery.subagents:
            known_chat = discovery.conversations.get(chat_id)
            if known_chat and known_chat.messages:
                continue
            # Only a copy with less detail than a state, such as a transcript, has `read_prompts`.
            if all(other.read_prompts for other in discovery.contents.get(chat_id, ())):
                chat = discovery.add_chat(chat_id, content.source)
                chat.parent_id = chat.parent_id or parent_id
                discovery.contents[chat_id].insert(0, content)
