"""The members of a chat's JSON that hold a protobuf, in which no text can be changed."""

from collections.abc import Callable

from cursorkit.format.blobs import decode_state
from cursorkit.format.records import STATE_MEMBER
from cursorkit.format.texts import ENCODED_MEMBER, decode_member
from cursorkit.limits import MAX_NESTING
from cursorkit.text.jsontext import Json, to_bytes

_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    STATE_MEMBER: decode_state,
    ENCODED_MEMBER: decode_member,
}


def without_encoded(value: Json, must_go: Callable[[bytes], bool], depth: int = 0) -> Json:
    """Less each such member whose decoded bytes `must_go`."""
    if isinstance(value, list) and depth < MAX_NESTING:
        return [without_encoded(item, must_go, depth + 1) for item in value]
    if not isinstance(value, dict) or depth >= MAX_NESTING:
        return value
    return {
        name: without_encoded(item, must_go, depth + 1)
        for name, item in value.items()
        if not (
            name in _DECODERS and isinstance(item, str) and must_go(_DECODERS[name](to_bytes(item)))
        )
    }
