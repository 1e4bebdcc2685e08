"""Takes our change out of a value that Cursor has changed since, keeping Cursor's."""

from collections.abc import Collection

from cursorkit import jsontext
from cursorkit.change.rows import Delta
from cursorkit.history.fields import entry_id
from cursorkit.jsontext import Json

ABSENT: Json = object()
_WORDS = (b"text", b"rawText", b"name", b"command", b"content")


def revert_value(before: Json, after: Json, current: Json, keep: Collection[str] = ()) -> Json:
    """A three-way merge. Any of the three may be `ABSENT`, and so may the result.

    List entries whose id is in `keep` stay even though we added them.
    """
    if before == after:
        return current
    if current == after and not keep:
        return before
    for kind in (dict, list):
        if isinstance(after, kind) and isinstance(current, kind):
            base = before if isinstance(before, kind) else kind()
            merge = _revert_members if kind is dict else _revert_entries
            merged = merge(base, after, current, keep)
            return before if not merged and not isinstance(before, kind) else merged
    return before if current == after else current


def _revert_members(before: Json, after: Json, current: Json, keep: Collection[str]) -> Json:
    merged = {
        name: revert_value(
            before.get(name, ABSENT), after.get(name, ABSENT), current.get(name, ABSENT), keep
        )
        for name in {**current, **before}
    }
    return {name: value for name, value in merged.items() if value is not ABSENT}


def identity(entry: Json) -> str:
    return entry_id(entry) or jsontext.dumps(entry)


def _revert_entries(before: Json, after: Json, current: Json, keep: Collection[str]) -> Json:
    old, new = ({identity(entry): entry for entry in side} for side in (before, after))
    merged, seen = [], set()
    for entry in current:
        seen.add(name := identity(entry))
        if name in keep or name not in new:
            merged.append(entry)
        elif name in old:
            merged.append(revert_value(old[name], new[name], entry))
        elif entry != new[name]:
            merged.append(entry)
    for position, (name, entry) in enumerate(old.items()):
        if name not in new and name not in seen:
            merged.insert(position, entry)
    return merged


def revert_strings(value: bytes, delta: Delta) -> bytes:
    """Put back each string that a delta replaced, wherever it now stands, but not in words."""
    originals = {new: old for _, old, new in delta}
    pieces = value.split(b'"')
    return b'"'.join(
        originals[piece]
        if piece in originals and not (n > 1 and pieces[n - 1] == b":" and pieces[n - 2] in _WORDS)
        else piece
        for n, piece in enumerate(pieces)
    )
