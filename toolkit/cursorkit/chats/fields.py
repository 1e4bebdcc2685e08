"""Works out which fields differ between two versions of a row, with secrets hidden."""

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
    """Lists the fields that differ between two stored values.

    A value that is not a JSON object or array is described by its size alone.
    """
    if before == after:
        return []
    if secret:
        return [FieldChange("", before and HIDDEN, after and _CHANGED_SECRET)]
    old, new = _parsed_structure(before), _parsed_structure(after)
    if old is not None and new is not None:
        try:
            return _differences(*_without_common(old, new))
        except RecursionError:
            pass
    return [FieldChange("", _size_in_words(before), _size_in_words(after))]


def _size_in_words(data: bytes | None) -> str | None:
    """Returns a value's size for display, such as "(2 kB)", or None if there is no value."""
    return None if data is None else f"({size(len(data))})"


def _parsed_structure(value: Json) -> Json:
    """Parses a value that holds a JSON object or array. Anything else gives None."""
    parsed = jsontext.try_parse(value)
    return parsed if isinstance(parsed, dict | list) else None


class _ListKey(str):
    """Stands for a list's entry, by position or id, once the list has become a dict."""


def _lists_as_objects(old: list[Json], new: list[Json]) -> tuple[Json, Json]:
    """Turns two lists into objects keyed by their items' ids, or else by position."""
    old_ids, new_ids = list(map(entry_id, old)), list(map(entry_id, new))
    has_ids = all(None not in ids and len(set(ids)) == len(ids) for ids in (old_ids, new_ids))
    by_id = has_ids and (len(old) != len(new) or set(old_ids) == set(new_ids))
    first = dict(zip(map(_ListKey, old_ids if by_id else range(len(old))), old, strict=True))
    second = dict(zip(map(_ListKey, new_ids if by_id else range(len(new))), new, strict=True))
    if first == second:  # only the order differs
        return {"(order)": old_ids}, {"(order)": new_ids}
    return first, second


def _with_renames_paired(old: dict[str, Json], new: dict[str, Json]) -> tuple[Json, Json]:
    """Pairs the members that are named by a file's URI, before and after the file moved."""
    if len(old) != len(new):
        return old, new
    new_names = {
        old_name: new_name
        for old_name, new_name in zip(old, new, strict=True)
        if "/" in old_name and old_name not in new and new_name not in old
    }
    if not new_names:
        return old, new
    paired_old, paired_new = {}, dict(new)
    for name, value in old.items():
        if name in new_names:
            new_name = new_names[name]
            paired_old[new_name] = {"(name)": name, _SELF: value}
            paired_new[new_name] = {"(name)": new_name, _SELF: new[new_name]}
        else:
            paired_old[name] = value
    return paired_old, paired_new


def _without_common(old: Json, new: Json) -> tuple[Json, Json]:
    """Removes what two JSON values share, since deepdiff is slow on a large record."""
    if isinstance(old, str) and isinstance(new, str):
        inner = _parsed_structure(old), _parsed_structure(new)
        if None not in inner and inner[0] != inner[1]:
            return _without_common(*inner)
    if isinstance(old, list) and isinstance(new, list):
        old, new = _lists_as_objects(old, new)
        if "(order)" in old:
            return old, new
    if not isinstance(old, dict) or not isinstance(new, dict):
        return hide_secret_members(old), hide_secret_members(new)
    old, new = _with_renames_paired(old, new)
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
    """Asks deepdiff for the changed fields of two JSON values, sorted by path."""
    from deepdiff import DeepDiff
    from deepdiff.helper import notpresent

    tree = DeepDiff(
        old, new, view="tree", threshold_to_diff_deeper=0, ignore_private_variables=False
    )
    changes = [
        FieldChange(
            _field_path(level.path(output_format="list")),
            None if level.t1 is notpresent else level.t1,
            None if level.t2 is notpresent else level.t2,
        )
        for levels in tree.values()
        for level in levels
    ]
    return sorted(changes, key=lambda change: change.path)


def _field_path(parts: list[object]) -> str:
    """Spells the steps to a field as a path such as `context.files[0].uri`."""
    parts = [part for part in parts if part != _SELF]
    spelled = (
        f".{part}" if type(part) is str and part.strip("()").isidentifier() else f"[{part}]"
        for part in parts
    )
    return "".join(spelled).removeprefix(".")
