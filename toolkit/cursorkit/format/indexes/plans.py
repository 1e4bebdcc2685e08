"""Reads and edits the registry that says which chats wrote, cited or built each plan.

A plan's text is a file, which its entry links to: see `cited_files`.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from cursorkit.format.indexes.base import RowWriter
from cursorkit.format.keys import ITEMS
from cursorkit.sqlite.rows import Rows
from cursorkit.text.jsontext import BadJsonError, Json, as_dict, as_list, as_text, dig, try_parse

REGISTRY = "composer.planRegistry"
REDIRECTS = "composer.planRedirects"
_AUTHOR, _CITERS, _BUILDERS = "createdBy", "referencedBy", "builtBy"
_ROLES = ("editedBy", _CITERS, _BUILDERS)


class RegisteredPlan(NamedTuple):
    """Holds one plan's entry in the plan registry."""

    id: str
    entry: dict[str, Json]
    former_ids: tuple[str, ...] = ()
    """The ids that the plan had before it was renamed, which still redirect to it."""

    @property
    def author(self) -> str | None:
        """Returns the id of the chat that created the plan."""
        return as_text(self.entry.get(_AUTHOR))

    @property
    def chat_ids(self) -> set[str]:
        """Returns the ids of all chats that created, edited, cited or built the plan."""
        stored_ids = [self.entry.get(_AUTHOR)]
        for role in _ROLES:
            stored_ids += _chats_in_role(self.entry, role)
        return set(filter(None, map(as_text, stored_ids)))


def _chats_in_role(entry: Json, role: str) -> list[Json]:
    """Returns the chat ids that a plan's entry lists under one role, such as `editedBy`.

    The builders are the keys of an object, or in older versions of Cursor a list like the other
    roles.
    """
    return [*as_list(dig(entry, role)), *as_dict(dig(entry, role))]


def _stored_object(rows: Rows, key: str) -> dict[str, Json]:
    """Returns the JSON object in an `ItemTable` row, or an empty one if there is none."""
    row = rows.get(ITEMS, key)
    return as_dict(try_parse(row and row.value))


def _stored_plan(rows: Rows, plan_id: str) -> RegisteredPlan:
    """Returns a plan as the registry has it now. Its entry is empty if it is not registered."""
    registry = _stored_object(rows, REGISTRY)
    return RegisteredPlan(plan_id, as_dict(registry.get(plan_id)))


def registered_plans(rows: Rows) -> Iterator[RegisteredPlan]:
    """Yields each plan in a database's plan registry."""
    registry = _stored_object(rows, REGISTRY)
    redirects = _stored_object(rows, REDIRECTS) if registry else {}
    for plan_id, entry in registry.items():
        if isinstance(entry, dict):
            former_ids = tuple(old_id for old_id, new_id in redirects.items() if new_id == plan_id)
            yield RegisteredPlan(plan_id, entry, former_ids)


def register(editor: RowWriter, plan: RegisteredPlan, chat_id: str, new_id: str) -> bool:
    """Gives the chat `new_id` the roles that `chat_id` has in a plan, and adds the plan if absent.

    Returns True if that changes the registry.
    """

    def with_plan(registry: Json) -> Json:
        """Returns the registry with the plan's entry added or updated."""
        if not isinstance(registry, dict):
            raise BadJsonError("it has a shape that cursorkit does not know")
        entry = as_dict(registry.get(plan.id)) or plan.entry
        return {**registry, plan.id: _with_roles(entry, plan.entry, chat_id, new_id)}

    if new_id in _stored_plan(editor, plan.id).chat_ids:
        return False
    _add_redirects(editor, plan)
    return editor.edit_json(ITEMS, REGISTRY, with_plan, create=True)


def follow(editor: RowWriter, plan: RegisteredPlan) -> bool:
    """Replaces a plan's registry entry with a newer one, keeping chats that only the old one lists.

    Returns True if that changes the registry.
    """
    stored = _stored_plan(editor, plan.id)
    entry = plan.entry
    for chat_id in sorted(stored.chat_ids - plan.chat_ids):
        entry = _with_roles(entry, stored.entry, chat_id, chat_id)
    if entry == stored.entry:
        return False
    _add_redirects(editor, plan)
    return editor.edit_json(
        ITEMS, REGISTRY, lambda registry: {**registry, plan.id: entry}, create=True
    )


def _add_redirects(editor: RowWriter, plan: RegisteredPlan) -> None:
    """Stores a redirect from each of a plan's former ids, unless that id already has one."""

    def with_redirects(redirects: Json) -> Json:
        if not isinstance(redirects, dict):
            return redirects
        return redirects | {
            old_id: plan.id for old_id in plan.former_ids if old_id not in redirects
        }

    if plan.former_ids:
        editor.edit_json(ITEMS, REDIRECTS, with_redirects, create=True)


def _with_roles(entry: Json, source: Json, chat_id: str, new_id: str) -> dict[str, Json]:
    """Returns a plan's `entry` with `new_id` added to each role that `chat_id` has in `source`."""
    result = dict(entry)
    roles = [role for role in _ROLES if chat_id in _chats_in_role(source, role)]
    if not roles and entry.get(_AUTHOR) != new_id:
        roles = [_CITERS]  # a plan has one author, so a copy of that chat cites it
    for role in roles:
        if new_id in _chats_in_role(entry, role):
            continue
        if isinstance(source.get(role), dict):
            result[role] = {**as_dict(entry.get(role)), new_id: source[role][chat_id]}
        else:
            result[role] = [*as_list(entry.get(role)), new_id]
    return result


def unregister(editor: RowWriter, plan_ids: Collection[str]) -> None:
    """Removes plans from the registry, along with the redirects to them."""

    def without_plans(registry: Json) -> Json:
        return {plan_id: entry for plan_id, entry in registry.items() if plan_id not in plan_ids}

    def without_redirects(redirects: Json) -> Json:
        return {
            old_id: new_id
            for old_id, new_id in redirects.items()
            if as_text(new_id) not in plan_ids
        }

    for key, edit in ((REGISTRY, without_plans), (REDIRECTS, without_redirects)):
        if plan_ids and _stored_object(editor, key):
            editor.edit_json(ITEMS, key, edit)
