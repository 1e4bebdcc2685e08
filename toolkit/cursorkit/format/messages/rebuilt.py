"""Builds a chat's messages, record and agent state from plain text, and recognises the result.

Cursor has not been seen to continue a chat that was written in this way. Everything that is built
here carries a mark, so that a real copy which turns up later can take its place.
"""

import base64
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from cursorkit.format import keys
from cursorkit.format.blobs.agent_state import CONTEXT, TURNS, WORKSPACES
from cursorkit.format.blobs.completeness import decode_state
from cursorkit.format.messages.records import MESSAGE_LIST, STATE_MEMBER, message_id
from cursorkit.format.messages.tool_calls import command_of
from cursorkit.format.model import Message
from cursorkit.sqlite.rows import Row
from cursorkit.text import bytesearch
from cursorkit.text.jsontext import Json, as_list, as_text, dig, dumps, to_bytes, try_parse
from cursorkit.text.protobuf import Fields, encode_field

MARK = "cursorkitRebuilt"
"""The member that marks a rebuilt message or record. A record keeps its lost state there."""
TITLE_SUFFIX = " (rebuilt)"

_ID_PREFIX = "7eb0117d-0000-4000-8000-"
_PROMPT, _ANSWER = 1, 2
_SETTINGS = ("_v", "modelConfig", "unifiedMode", "forceMode", "agentBackend", "isAgentic", "isNAL")
_CAPABILITIES = (19, 33, 32, 23, 16, 24)
_ATTACHMENT_LISTS = (
    "composers", "selectedCommits", "selectedPullRequests", "selectedImages", "selectedDocuments",
    "selectedVideos", "folderSelections", "fileSelections", "terminalFiles", "selections",
    "terminalSelections", "selectedDocs", "externalLinks", "cursorRules", "cursorCommands",
    "gitPRDiffSelections", "subagentSelections", "browserSelections",
)  # fmt: skip
_MENTION_LISTS = (
    "gitDiff", "gitDiffFromBranchToMain", "diffHistory", "uiElementSelections", "consoleLogs",
    "ideEditorsState",
)  # fmt: skip
_RECORD_LISTS = (
    "generatingBubbleIds", "newlyCreatedFiles", "newlyCreatedFolders", "subComposerIds",
    "subagentComposerIds", "capabilityContexts", "todos",
)  # fmt: skip
_RECORD_MAPS = ("conversationMap", "codeBlockData", "originalFileStates", "usageData")


class PlainMessage(NamedTuple):
    """Holds what one prompt or answer says, as text alone."""

    id: str
    is_prompt: bool
    text: str
    created_at: str | None = None
    """The time in ISO 8601 form, if it is known."""


def new_id(position: int) -> str:
    """Returns the id for a rebuilt message that takes the place of no known message."""
    return f"{_ID_PREFIX}{position:012x}"


def is_new_id(name: str) -> bool:
    """Returns True for a message's id that `new_id` has made."""
    return name.startswith(_ID_PREFIX)


def is_same_text(stored: str, transcribed: str) -> bool:
    """Returns True if a transcript's text says what a stored message does, spacing aside."""
    return " ".join(stored.split()) in " ".join(transcribed.split())


def has_new_id(entry: Json) -> bool:
    """Returns True if a message, or its entry in a list, has an id that `new_id` gave it."""
    return is_new_id(message_id(entry) or "")


def is_rebuilt(value: Json) -> bool:
    """Returns True for a parsed message or record that cursorkit has rebuilt."""
    return dig(value, MARK) is not None or has_new_id(value)


def is_rebuilt_row(row: Row) -> bool:
    """Returns True if a row holds a rebuilt message or record. Most rows need no parsing."""
    value = row.value or b""
    may_be = bytesearch.contains(value, MARK.encode()) or _ID_PREFIX in row.key
    return may_be and is_rebuilt(try_parse(value))


def is_prompt_entry(entry: Json) -> bool:
    """Returns True if an entry of a message list stands for one of the user's prompts."""
    return bool(dig(entry, "type") == _PROMPT)


def as_plain(message: Message, message_id: str) -> PlainMessage | None:
    """Reduces a message to text, with its tool calls as prose. None if nothing is left of it."""
    if message.role not in ("user", "assistant"):
        return None
    calls = (call for call in message.tool_calls if not call.is_result)
    lines = [f"Used {call.name}: {command_of(call) or dumps(call.arguments)}" for call in calls]
    text = "\n\n".join(filter(None, [message.text, *lines]))
    if not text:
        return None
    time = None
    if message.created_at:
        time = message.created_at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return PlainMessage(message_id, message.role == "user", text, time)


def build_message(message: PlainMessage) -> dict[str, Json]:
    """Builds the value of a message row."""
    value: dict[str, Json] = {
        "_v": 3,
        "bubbleId": message.id,
        "type": _PROMPT if message.is_prompt else _ANSWER,
        "text": message.text,
        "unifiedMode": 2,
        "tokenCount": {"inputTokens": 0, "outputTokens": 0},
        MARK: True,
    }
    if message.created_at:
        value["createdAt"] = message.created_at
    if message.is_prompt:
        value["context"] = _empty_context()
    return value


def build_list(messages: Sequence[PlainMessage]) -> list[Json]:
    """Builds the list of messages for a record."""
    return [
        {
            "bubbleId": message.id,
            "type": _PROMPT if message.is_prompt else _ANSWER,
            "grouping": {"isRenderable": True, "hasText": True},
        }
        for message in messages
    ]


def _empty_context() -> dict[str, Json]:
    """Builds the attachments of a prompt that has none. Cursor expects every one of these lists."""
    mentions: dict[str, Json] = {name: {} for name in _ATTACHMENT_LISTS}
    mentions |= {name: [] for name in _MENTION_LISTS}
    return {**{name: [] for name in _ATTACHMENT_LISTS}, "extraContext": [], "mentions": mentions}


def build_record(header: dict[str, Json], model: Json, parent_id: str | None) -> dict[str, Json]:
    """Builds a record with no messages for the chat that `header` describes.

    `model` is another record of the user's Cursor, or None. Its settings and the names of its lists
    are taken over, and none of its content.
    """
    record: dict[str, Json] = {
        "_v": 17,
        "status": "completed",
        "text": "",
        "richText": "",
        "hasLoaded": True,
        "isDraft": False,
        "isAgentic": True,
        "isNAL": True,
        "agentBackend": "cursor-agent",
        "unifiedMode": "agent",
        "forceMode": "edit",
        "modelConfig": {
            "maxMode": False,
            "modelName": "default",
            "selectedModels": [{"modelId": "default", "parameters": []}],
        },
        **{name: [] for name in _RECORD_LISTS},
        **{name: {} for name in _RECORD_MAPS},
    }
    for name, value in (model or {}).items():
        if name in _SETTINGS:
            record[name] = value
        elif isinstance(value, list):
            record[name] = []
        elif value in (False, "", {}):
            record.setdefault(name, value)
    own_kinds = [dig(capability, "type") for capability in as_list(dig(model, "capabilities"))]
    record["capabilities"] = [
        {"type": kind, "data": {"bubbleDataMap": "{}"} if kind == 15 else {}}
        for kind in own_kinds or (15, *_CAPABILITIES)
    ]
    described = {name: value for name, value in header.items() if name != "type"}
    if parent_id:
        described.setdefault("subagentInfo", {"parentComposerId": parent_id})
    return {**record, **described, "context": _empty_context(), MESSAGE_LIST: []}


def rebuilt_title(title: str | None) -> str:
    """Returns a chat's title with the mark that it was rebuilt."""
    return (title or "Untitled chat").removesuffix(TITLE_SUFFIX) + TITLE_SUFFIX


def is_rebuilt_title(title: str | None) -> bool:
    """Returns True if a chat's title has the mark that `rebuilt_title` adds."""
    return (title or "").endswith(TITLE_SUFFIX)


def state_blobs(record: Json) -> set[str]:
    """Returns the keys of the blobs that a record's agent state can't be loaded without."""
    stored = dig(record, STATE_MEMBER)
    state = Fields(decode_state(to_bytes(as_text(stored) or "")), may_be_cut=True)
    digests = (bytes(digest) for number in (CONTEXT, TURNS) for digest in state.all(number))
    return {keys.BLOB.key(digest.hex()) for digest in digests if len(digest) == 32}


def build_state(
    messages: Sequence[PlainMessage], workspace_uri: str | None
) -> tuple[str, list[Row]]:
    """Builds an agent state that remembers some messages. Returns it as stored, and its blobs.

    Anything before the first prompt is left out, since a state must begin with one.
    """
    blobs: dict[bytes, bytes] = {}

    def store(data: bytes) -> bytes:
        """Keeps a blob, and returns the hash by which it is cited."""
        digest = hashlib.sha256(data).digest()
        blobs[digest] = data
        return digest

    context = b""
    turns: list[bytes] = []
    for message in messages:
        if not message.text or not (turns or message.is_prompt):
            continue
        role = "user" if message.is_prompt else "assistant"
        remembered = {"role": role, "content": [{"type": "text", "text": message.text}]}
        context += encode_field(CONTEXT, store(to_bytes(dumps(remembered))))
        text = encode_field(1, message.text.encode("utf-8", "replace"))
        if message.is_prompt:
            turns.append(encode_field(1, store(text + encode_field(2, to_bytes(message.id)))))
        else:
            turns[-1] += encode_field(2, store(encode_field(1, text)))
    state = context + b"".join(encode_field(TURNS, store(encode_field(1, turn))) for turn in turns)
    if workspace_uri:
        state += encode_field(WORKSPACES, to_bytes(workspace_uri))
    rows = [Row(keys.BLOB.key(name.hex()), "blob", len(data), data) for name, data in blobs.items()]
    return "~" + base64.b64encode(state).decode(), rows


def state_members(record: Json, state: str | None) -> dict[str, Json]:
    """Returns the members that mark a record as rebuilt, and give it a new `state` if there is one.

    The state that is replaced stays under the mark, so the blobs that are left of it stay cited.
    """
    mark = dig(record, MARK) or {}
    if state is None:
        return {MARK: mark}
    lost_state = as_text(dig(record, STATE_MEMBER))
    if lost_state:
        mark = {"lostState": lost_state, **mark}
    return {MARK: mark, STATE_MEMBER: state}


def continued_members(record: Json, later: Sequence[Json]) -> dict[str, Json]:
    """Returns what a rebuilt record keeps when real messages replace only the start of its chat.

    `later` are the entries that stay after those. If any is rebuilt, so does the mark.
    """
    names = [STATE_MEMBER, "lastUpdatedAt"]
    if any(map(has_new_id, later)):
        names.append(MARK)
    return {name: record[name] for name in names if name in record}
