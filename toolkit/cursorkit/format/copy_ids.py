"""Ids for copies of a chat, from which alone it can be told what they are copies of.

Cursor rewrites a record as it likes, so nothing that we might note there would last.
"""

import hashlib
import re
from enum import StrEnum

from cursorkit.text.jsontext import to_bytes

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
