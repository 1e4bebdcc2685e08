"""Field-level differences between two versions of a row, with secrets hidden."""

from dataclasses import dataclass

from cursorkit.format.configuration.secret_members import (
    HIDDEN,
    hide_secret_members,
    is_secret_member,
)
from cursorkit.format.messages.records import entry_id
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json
from cursorkit.text.wording import size

_SELF = "(value)"
_CHANGED_SECRET = "[hidden, changed]"


@dataclass(frozen=True)
class FieldChange:
    """One field of a row or file, before and after."""

    path: str
    """Like `context.fileSelections[0].uri.path`. Empty for the whole value."""
    before: Json
    """None for a field that was added."""
    after: Json


def field_changes(
    before: bytes | None, after: bytes | None, *, secret: bool = False
) -> list[FieldChange]:
    """A value that is not a JSON object or array is described by its size alone."""
    if before == after:
        return []
    if secret:
        return [FieldChange("", before and HIDDEN, after and _CHANGED_SECRET)]
    old, new = _structure(before), _structure(after)
    if old is not None and new is not None:
        try:
            return _differences(*_without_common(old, new))
        except RecursionError:
            pass
    return [FieldChange("", _sized(before), _sized(after))]


def _sized(data: bytes | None) -> str | None:
    return None if data is None else f"({size(len(data))})"


def _structure(value: Json) -> Json:
    parsed = jsontext.try_parse(value)
    return parsed if isinstance(parsed, dict | list) else None


class _Item(str):
    """Stands for a list's entry, by position or id, once the list has become a dict."""


def _keyed(old: list[Json], new: list[Json]) -> tuple[Json, Json]:
    ids = [[entry_id(item) for item in items] for items in (old, new)]
    by_id = all(None not in found and len(set(found)) == len(found) for found in ids)
    by_id = by_id and (len(old) != len(new) or set(ids[0]) == set(ids[1]))
    first, second = (
        {_Item(found[n] if by_id else n): item for n, item in enumerate(items)}
        for found, items in zip(ids, (old, new), strict=True)
    )
    if first == second:  # only the order differs
        return {"(order)": ids[0]}, {"(order)": ids[1]}
    return first, second


def _without_common(old: Json, new: Json) -> tuple[Json, Json]:
    """Cut away what both share, since deepdiff is slow on a large record."""
    if isinstance(old, str) and isinstance(new, str):
        inner = _structure(old), _structure(new)
        if None not in inner and inner[0] != inner[1]:
            return _without_common(*inner)
    if isinstance(old, list) and isinstance(new, list):
        old, new = _keyed(old, new)
        if "(order)" in old:
            return old, new
    if not isinstance(old, dict) or not isinstance(new, dict):
        return hide_secret_members(old), hide_secret_members(new)
    pairs = zip(old, new, strict=True) if len(old) == len(new) else ()
    renamed = {a: b for a, b in pairs if "/" in a and a not in new and b not in old}
    if renamed:  # a member named by a file's URI, after the file moved
        former = {b: a for a, b in renamed.items()}
        old = {
            renamed.get(a, a): {"(name)": a, _SELF: v} if a in renamed else v
            for a, v in old.items()
        }
        new = {b: {"(name)": b, _SELF: v} if b in former else v for b, v in new.items()}
    first = hide_secret_members({name: old[name] for name in old if name not in new})
    second = hide_secret_members({name: new[name] for name in new if name not in old})
    for name in old:
        if name in new and old[name] != new[name]:
            first[name], second[name] = (
                (HIDDEN, _CHANGED_SECRET)
                if is_secret_member(name)
                else _without_common(old[name], new[name])
            )
    return first, second


def _differences(old: Json, new: Json) -> list[FieldChange]:
    from deepdiff import DeepDiff
    from deepdiff.helper import notpresent

    tree = DeepDiff(
        old, new, view="tree", threshold_to_diff_deeper=0, ignore_private_variables=False
    )
    changes = [
        FieldChange(
            _path(level.path(output_format="list")),
            None if level.t1 is notpresent else level.t1,
            None if level.t2 is notpresent else level.t2,
        )
        for levels in tree.values()
        for level in levels
    ]
    return sorted(changes, key=lambda change: change.path)


def _path(parts: list[object]) -> str:
    parts = [part for part in parts if part != _SELF]
    spelled = (
        f".{part}" if type(part) is str and part.strip("()").isidentifier() else f"[{part}]"
        for part in parts
    )
    return "".join(spelled).removeprefix(".")
