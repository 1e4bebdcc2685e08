"""Gives a copy of a chat and its subagents new ids, as Cursor's Fork does.

Message ids and blobs stay as they are: hashed blobs hold the former, and are shared.

Cursor rewrites a record as it likes, so nothing that we might note there would last.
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
_ID_MEMBER = re.compile(r"agentId|AgentId|omposerId|ConversationId|tabId")
_HOLDS_JSON = ("result", "additionalData")
_TITLES = ("chatTitle", "title", "name")
_SESSION = "agentSessionId"
_INLINE_SUBAGENTS, _STORED_SUBAGENTS, _GOAL = 16, 31, 32


def names_a_chat(text: str) -> bool:
    """Whether a tool's result may hold a chat's id, which a copy of the chat changes."""
    return _ID_MEMBER.search(text) is not None


@dataclass(frozen=True)
class Renumbering:
    """Both mappings go by the old id. With neither, nothing changes."""

    ids: Mapping[str, str] = field(default_factory=dict)
    titles: Mapping[str, str] = field(default_factory=dict)

    def id_of(self, chat_id: str) -> str:
        return self.ids.get(chat_id, chat_id)

    def row(self, chat_id: str, family: Family, row: Row) -> Row | None:
        """None for a row that a copy is better without."""
        if not self.ids:
            return row
        own = family.key(chat_id)
        if family.is_cache or family is keys.DIAGNOSTIC or not row.key.startswith(own):
            return None
        value = row.value and self._data(chat_id, family, row.value)
        key = family.key(self.id_of(chat_id)) + row.key.removeprefix(own)
        return Row(key, row.storage, row.size if value is None else len(value), value)

    def _data(self, chat_id: str, family: Family, data: bytes) -> bytes:
        if family is keys.STATE:
            return self._state(data)
        is_record = family is keys.RECORD
        is_json = family.value is ValueKind.JSON or family not in keys.FAMILIES
        has_state = len(self.ids) > 1 and to_bytes(STATE_MEMBER) in data
        if is_json and (is_record or has_state or any(to_bytes(each) in data for each in self.ids)):
            with suppress(BadJsonError):  # whoever relinks it says that it is damaged
                value = jsontext.parse_faithfully(data)
                changed = self.header(chat_id, value) if is_record else self._value(value)
                return splicing.splice_bytes(data, value, changed)
        return data

    def header(self, chat_id: str, header: Json) -> Json:
        """Or a record, or an entry that holds messages. Work in progress does not go on in it."""
        if not self.ids or not isinstance(header, dict):
            return header
        changed = {name: item for name, item in self._value(header).items() if name != _SESSION}
        if changed.get("status") == "generating":
            changed["status"] = "aborted"
        if isinstance(state := changed.get(STATE_MEMBER), str):
            changed[STATE_MEMBER] = to_text(self._state(to_bytes(state), keeps_goal=False))
        if title := self.titles.get(chat_id):
            usual = _TITLES[0] if "tabId" in header else _TITLES[-1]
            changed |= dict.fromkeys([name for name in _TITLES if name in header] or [usual], title)
        return changed

    def path(self, relative: Path) -> Path:
        """Of a file that lies under its chat's id, and under its parent's."""
        parts = (each.partition(".") for each in relative.parts)
        return Path(*(self.id_of(stem) + dot + rest for stem, dot, rest in parts))

    def _value(self, value: Json, name: str = "", depth: int = 0) -> Json:
        """Returns the very same object where nothing in it changes."""
        if depth > MAX_NESTING:
            raise jsontext.too_deep()
        if isinstance(value, list):
            items = [self._value(item, name, depth + 1) for item in value]
            return value if all(map(is_, value, items)) else items
        if isinstance(value, dict):
            members = {n: self._value(item, n, depth + 1) for n, item in value.items()}
            if members.get("subagentComposerId") and members.get("status") in (
                "running",
                "loading",
            ):
                members["status"] = "cancelled"
            return value if all(map(is_, value.values(), members.values())) else members
        changed = self._string(value, name, depth) if isinstance(value, str) else value
        return value if changed == value else changed

    def _string(self, text: str, name: str, depth: int) -> str:
        if name in _ID_MEMBERS:
            return self.id_of(text)
        if name == STATE_MEMBER:
            return to_text(self._state(to_bytes(text)))
        if name == "contentKey" and keys.ORIGINAL_FILE.has(text):
            _, chat_id, uri = keys.parse(text)
            return keys.ORIGINAL_FILE.key(self.id_of(chat_id), uri)
        if name in _HOLDS_JSON and text[:1] == "{" and any(each in text for each in self.ids):
            with suppress(BadJsonError):
                inner = jsontext.parse_faithfully(text)
                return splicing.splice(text, inner, self._value(inner, "", depth + 1))
        return text

    def _state(self, stored: bytes, *, keeps_goal: bool = True) -> bytes:
        """In the encoding that it came in."""
        state, text = decode_state(stored), stored.strip(b'"')
        try:
            changed = self._with_subagents(state)
            changed = (
                changed if keeps_goal else protobuf.rewritten(changed, {_GOAL: lambda _: None})
            )
        except (protobuf.NotProtobufError, RecursionError):
            return stored
        if changed == state:
            return stored
        if state == stored:
            return changed
        encoded = b"~" + base64.b64encode(changed) if text[:1] == b"~" else changed.hex().encode()
        return stored.replace(text, encoded)

    def _with_subagents(self, state: bytes) -> bytes:
        def key(old: bytes) -> bytes:
            return to_bytes(self.id_of(to_text(old)))

        def inner(value: bytes) -> bytes:
            return protobuf.rewritten(value, {1: self._with_subagents})

        return protobuf.rewritten(
            state,
            {
                _INLINE_SUBAGENTS: lambda entry: protobuf.rewritten(entry, {1: key, 2: inner}),
                _STORED_SUBAGENTS: lambda entry: protobuf.rewritten(entry, {1: key}),
            },
        )


SAME_IDS = Renumbering()


_SUBAGENT = "task-"
# A UUID of version 4: 8 digits that tell copies apart, 15 of the origin, and 7 that check both.
_SHAPE = re.compile(r"(?:task-)?(\w{8})-(\w{4})-4(\w{3})-8(\w{3})-(\w{5})(\w{7})")


class CopyKind(StrEnum):
    FORK = "fork"  # a chat of its own from now on
    BRANCH = "branch"  # one way that the same chat went on


def _hash(*texts: str) -> str:
    return hashlib.sha256(to_bytes("\0".join(texts))).hexdigest()


def _origin(chat_id: str, kind: CopyKind) -> str | None:
    if match := _SHAPE.fullmatch(chat_id):
        head, origin = match[1], "".join(match.group(2, 3, 4, 5))
        return origin if _hash(kind, head, origin)[:7] == match[6] else None
    return None


def lineage(chat_id: str) -> str:
    """The same for a chat and all of its branches."""
    return _origin(chat_id, CopyKind.BRANCH) or _hash(chat_id)[:15]


def forked_from(chat_id: str) -> str | None:
    """For a fork, what `fork_origin` gives for the chat that it was made from."""
    return _origin(chat_id, CopyKind.FORK)


def fork_origin(chat_id: str) -> str:
    return _hash(chat_id)[:15]


def copy_id(chat_id: str, kind: CopyKind, *variant: str) -> str:
    origin = lineage(chat_id) if kind is CopyKind.BRANCH else fork_origin(chat_id)
    head = _hash(origin, *variant)[:8]
    tail = origin[10:] + _hash(kind, head, origin)[:7]
    prefix = _SUBAGENT if chat_id.startswith(_SUBAGENT) else ""
    return f"{prefix}{head}-{origin[:4]}-4{origin[4:7]}-8{origin[7:10]}-{tail}"
