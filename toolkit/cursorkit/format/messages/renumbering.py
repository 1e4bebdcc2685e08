"""Gives a copy of a chat and its subagents new ids, as Cursor's Fork does.

Message ids and blobs stay as they are, because blobs hold message ids, and are hashed and shared.

A copy's new id encodes which chat it was made from. Cursor rewrites a record as it likes, so a note
of that in the record would not last.
"""

import base64
import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from operator import is_
from pathlib import Path

from cursorkit.format import keys
from cursorkit.format.blobs.completeness import decode_state
from cursorkit.format.keys import Family, ValueKind
from cursorkit.format.messages.records import STATE_MEMBER
from cursorkit.limits import MAX_NESTING
from cursorkit.sqlite.rows import Row
from cursorkit.text import jsontext, protobuf, splicing
from cursorkit.text.jsontext import BadJsonError, Json, to_bytes, to_text

_ID_MEMBERS = frozenset(
    """composerId tabId agentId subagentComposerIds subComposerIds selectedSubComposerId
    parentComposerId parentAgentId subagentComposerId rootParentConversationId
    supersededSubagentComposerIds""".split()  # noqa: SIM905
)
_ID_MEMBER_PATTERN = re.compile(r"agentId|AgentId|omposerId|ConversationId|tabId")
_JSON_TEXT_MEMBERS = ("result", "additionalData")
_TITLE_MEMBERS = ("chatTitle", "title", "name")
_SESSION_MEMBER = "agentSessionId"
_INLINE_SUBAGENTS, _STORED_SUBAGENTS, _GOAL = 16, 31, 32  # fields of an agent state

_SUBAGENT_PREFIX = "task-"
# A copy's id looks like a version 4 UUID. It has 8 digits that tell copies apart, 15 that identify
# the original chat, and 7 that are a checksum of both and of the kind of copy.
_COPY_ID = re.compile(r"(?:task-)?(\w{8})-(\w{4})-4(\w{3})-8(\w{3})-(\w{5})(\w{7})")


def names_a_chat(text: str) -> bool:
    """Returns True if a tool's result may hold a chat's id, which would differ in a copy."""
    return _ID_MEMBER_PATTERN.search(text) is not None


@dataclass(frozen=True)
class Renumbering:
    """Rewrites a chat's rows, header and file paths for a copy that has new ids and titles.

    `ids` and `titles` are both keyed by the old chat id. If `ids` is empty, nothing changes.
    """

    ids: Mapping[str, str] = field(default_factory=dict)
    titles: Mapping[str, str] = field(default_factory=dict)

    def id_of(self, chat_id: str) -> str:
        """Returns a chat's new id, or the same id if the chat is not being renumbered."""
        return self.ids.get(chat_id, chat_id)

    def row(self, chat_id: str, family: Family, row: Row) -> Row | None:
        """Returns one of a chat's rows with the new ids in its key and its value.

        Returns None for a row that a copy should not have, such as a cache or another chat's row.
        """
        if not self.ids:
            return row
        old_prefix = family.key(chat_id)
        if family.is_cache or family is keys.DIAGNOSTIC or not row.key.startswith(old_prefix):
            return None
        value = row.value
        if value:
            value = self._renumber_data(chat_id, family, value)
        key = family.key(self.id_of(chat_id)) + row.key.removeprefix(old_prefix)
        size = row.size if value is None else len(value)
        return Row(key, row.storage, size, value)

    def _renumber_data(self, chat_id: str, family: Family, data: bytes) -> bytes:
        """Replaces the chat ids in a row's stored value. Damaged JSON is returned unchanged."""
        if family is keys.STATE:
            return self._renumber_state(data)
        is_record = family is keys.RECORD
        is_json = family.value is ValueKind.JSON or family not in keys.FAMILIES
        has_state = len(self.ids) > 1 and to_bytes(STATE_MEMBER) in data
        if not is_json:
            return data
        if is_record or has_state or any(to_bytes(old_id) in data for old_id in self.ids):
            with suppress(BadJsonError):  # the code that relinks the row reports the damage
                value = jsontext.parse_faithfully(data)
                changed = self.header(chat_id, value) if is_record else self._renumber_value(value)
                return splicing.splice_bytes(data, value, changed)
        return data

    def header(self, chat_id: str, header: Json) -> Json:
        """Returns a chat's header, record or index entry with the copy's ids and title.

        Work in progress does not continue in the copy: it loses the agent's session and goal, and
        an answer that was being generated is marked as aborted.
        """
        if not self.ids or not isinstance(header, dict):
            return header
        changed = {
            name: item
            for name, item in self._renumber_value(header).items()
            if name != _SESSION_MEMBER
        }
        if changed.get("status") == "generating":
            changed["status"] = "aborted"
        state = changed.get(STATE_MEMBER)
        if isinstance(state, str):
            changed[STATE_MEMBER] = to_text(self._renumber_state(to_bytes(state), keeps_goal=False))
        if title := self.titles.get(chat_id):
            title_members = [name for name in _TITLE_MEMBERS if name in header]
            if not title_members:
                title_members = ["chatTitle" if "tabId" in header else "name"]
            changed |= dict.fromkeys(title_members, title)
        return changed

    def path(self, relative: Path) -> Path:
        """Returns a file's path with the new ids in the parts named after a chat or its parent."""
        split_parts = (part.partition(".") for part in relative.parts)
        return Path(*(self.id_of(stem) + dot + rest for stem, dot, rest in split_parts))

    def _renumber_value(self, value: Json, name: str = "", depth: int = 0) -> Json:
        """Replaces the chat ids in a parsed value, and marks running subagents as cancelled.

        `name` is the member that holds the value. Returns the same object if nothing changes.
        """
        if depth > MAX_NESTING:
            raise jsontext.too_deep()
        if isinstance(value, list):
            items = [self._renumber_value(item, name, depth + 1) for item in value]
            return value if all(map(is_, value, items)) else items
        if isinstance(value, dict):
            members = {
                member: self._renumber_value(item, member, depth + 1)
                for member, item in value.items()
            }
            is_subagent = members.get("subagentComposerId")
            if is_subagent and members.get("status") in ("running", "loading"):
                members["status"] = "cancelled"
            return value if all(map(is_, value.values(), members.values())) else members
        changed = self._renumber_string(value, name, depth) if isinstance(value, str) else value
        return value if changed == value else changed

    def _renumber_string(self, text: str, name: str, depth: int) -> str:
        """Replaces the chat ids in the string value of the member `name`, if it can hold any."""
        if name in _ID_MEMBERS:
            return self.id_of(text)
        if name == STATE_MEMBER:
            return to_text(self._renumber_state(to_bytes(text)))
        if name == "contentKey" and keys.ORIGINAL_FILE.has(text):
            _, chat_id, uri = keys.parse(text)
            return keys.ORIGINAL_FILE.key(self.id_of(chat_id), uri)
        if (
            name in _JSON_TEXT_MEMBERS
            and text[:1] == "{"
            and any(old_id in text for old_id in self.ids)
        ):
            with suppress(BadJsonError):
                inner = jsontext.parse_faithfully(text)
                return splicing.splice(text, inner, self._renumber_value(inner, "", depth + 1))
        return text

    def _renumber_state(self, stored: bytes, *, keeps_goal: bool = True) -> bytes:
        """Replaces the subagent ids in a stored agent state, and keeps the state's encoding."""
        state = decode_state(stored)
        try:
            changed = self._renumber_subagents(state)
            if not keeps_goal:
                changed = protobuf.rewritten(changed, {_GOAL: lambda _: None})
        except (protobuf.NotProtobufError, RecursionError):
            return stored
        if changed == state:
            return stored
        if state == stored:  # it was stored as a raw protobuf
            return changed
        text = stored.strip(b'"')
        encoded = b"~" + base64.b64encode(changed) if text[:1] == b"~" else changed.hex().encode()
        return stored.replace(text, encoded)

    def _renumber_subagents(self, state: bytes) -> bytes:
        """Replaces the ids that key a decoded state's maps of subagents, at any depth."""

        def new_id(old_id: bytes) -> bytes:
            """Returns the new id for the key of a map entry."""
            return to_bytes(self.id_of(to_text(old_id)))

        def renumber_inline_state(value: bytes) -> bytes:
            """Renumbers the subagents in the state that a map entry holds."""
            return protobuf.rewritten(value, {1: self._renumber_subagents})

        return protobuf.rewritten(
            state,
            {
                _INLINE_SUBAGENTS: lambda entry: protobuf.rewritten(
                    entry, {1: new_id, 2: renumber_inline_state}
                ),
                _STORED_SUBAGENTS: lambda entry: protobuf.rewritten(entry, {1: new_id}),
            },
        )


SAME_IDS = Renumbering()


class CopyKind(StrEnum):
    """Says how a copy of a chat relates to the original."""

    FORK = "fork"  # an independent chat from now on
    BRANCH = "branch"  # one of several diverging continuations of the same chat


def _hash(*texts: str) -> str:
    """Returns the hex SHA-256 of some texts, joined by null characters."""
    return hashlib.sha256(to_bytes("\0".join(texts))).hexdigest()


def _origin_in(chat_id: str, kind: CopyKind) -> str | None:
    """Returns the digits in a copy's id that identify the original chat.

    Returns None unless `copy_id` made the id for this kind of copy.
    """
    match = _COPY_ID.fullmatch(chat_id)
    if match is None:
        return None
    head = match[1]
    origin = "".join(match.group(2, 3, 4, 5))
    checksum = match[6]
    return origin if _hash(kind, head, origin)[:7] == checksum else None


def lineage(chat_id: str) -> str:
    """Returns an identifier that is the same for a chat and for all of its branches."""
    return _origin_in(chat_id, CopyKind.BRANCH) or _hash(chat_id)[:15]


def forked_from(chat_id: str) -> str | None:
    """Returns the `fork_origin` of the chat that a fork was made from, or None if it is no fork."""
    return _origin_in(chat_id, CopyKind.FORK)


def fork_origin(chat_id: str) -> str:
    """Returns the digits by which the id of a fork identifies this chat as its original."""
    return _hash(chat_id)[:15]


def copy_id(chat_id: str, kind: CopyKind, *variant: str) -> str:
    """Derives the id for a copy of a chat. The same arguments always give the same id.

    `variant` tells several copies of one chat apart.
    """
    origin = lineage(chat_id) if kind is CopyKind.BRANCH else fork_origin(chat_id)
    head = _hash(origin, *variant)[:8]
    tail = origin[10:] + _hash(kind, head, origin)[:7]
    prefix = _SUBAGENT_PREFIX if chat_id.startswith(_SUBAGENT_PREFIX) else ""
    return f"{prefix}{head}-{origin[:4]}-4{origin[4:7]}-8{origin[7:10]}-{tail}"
