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
    id: str
    entry: dict[str, Json]
    former_ids: tuple[str, ...] = ()
    """The ids that lead to it, since it was renamed."""

    @property
    def author(self) -> str | None:
        return as_text(self.entry.get(_AUTHOR))

    @property
    def chat_ids(self) -> set[str]:
        named = [self.entry.get(_AUTHOR)]
        for role in _ROLES:
            named += _chats_in_role(self.entry, role)
        return set(filter(None, map(as_text, named)))


def _chats_in_role(entry: Json, role: str) -> list[Json]:
    """The builders are the keys of an object, or in older builds a list like the other roles."""
    return [*as_list(dig(entry, role)), *as_dict(dig(entry, role))]


def _stored_object(rows: Rows, key: str) -> dict[str, Json]:
    row = rows.get(ITEMS, key)
    return as_dict(try_parse(row and row.value))


def registered_plans(rows: Rows) -> Iterator[RegisteredPlan]:
    registry = _stored_object(rows, REGISTRY)
    redirects = _stored_object(rows, REDIRECTS) if registry else {}
    for plan_id, entry in registry.items():
        if isinstance(entry, dict):
            former_ids = tuple(old for old, new in redirects.items() if new == plan_id)
            yield RegisteredPlan(plan_id, entry, former_ids)


def register(editor: RowWriter, plan: RegisteredPlan, chat_id: str, new_id: str) -> bool:
    """Gives the chat `new_id` the roles that `chat_id` has in a plan, which is added if absent.

    Returns whether that changes anything.
    """

    def with_plan(registry: Json) -> Json:
        if not isinstance(registry, dict):
            raise BadJsonError("it has a shape that cursorkit does not know")
        entry = as_dict(registry.get(plan.id)) or plan.entry
        return {**registry, plan.id: _with_roles(entry, plan.entry, chat_id, new_id)}

    present = RegisteredPlan(plan.id, as_dict(_stored_object(editor, REGISTRY).get(plan.id)))
    if new_id in present.chat_ids:
        return False
    _add_redirects(editor, plan)
    return editor.edit_json(ITEMS, REGISTRY, with_plan, create=True)


def follow(editor: RowWriter, plan: RegisteredPlan) -> bool:
    """Sets a plan's entry to a later state, in which no chat loses its role.

    Returns whether that changes anything.
    """
    present = RegisteredPlan(plan.id, as_dict(_stored_object(editor, REGISTRY).get(plan.id)))
    entry = plan.entry
    for chat_id in sorted(present.chat_ids - plan.chat_ids):
        entry = _with_roles(entry, present.entry, chat_id, chat_id)
    if entry == present.entry:
        return False
    _add_redirects(editor, plan)
    return editor.edit_json(ITEMS, REGISTRY, lambda old: {**old, plan.id: entry}, create=True)


def _add_redirects(editor: RowWriter, plan: RegisteredPlan) -> None:
    def with_redirects(redirects: Json) -> Json:
        if not isinstance(redirects, dict):
            return redirects
        return redirects | {old: plan.id for old in plan.former_ids if old not in redirects}

    if plan.former_ids:
        editor.edit_json(ITEMS, REDIRECTS, with_redirects, create=True)


def _with_roles(entry: Json, model: Json, chat_id: str, new_id: str) -> dict[str, Json]:
    result = dict(entry)
    roles = [role for role in _ROLES if chat_id in _chats_in_role(model, role)]
    if not roles and entry.get(_AUTHOR) != new_id:
        roles = [_CITERS]  # a plan has one author, so a copy of that chat cites it
    for role in roles:
        if new_id in _chats_in_role(entry, role):
            continue
        if isinstance(model.get(role), dict):
            result[role] = {**as_dict(entry.get(role)), new_id: model[role][chat_id]}
        else:
            result[role] = [*as_list(entry.get(role)), new_id]
    return result


def unregister(editor: RowWriter, plan_ids: Collection[str]) -> None:
    def without_plans(registry: Json) -> Json:
        return {name: entry for name, entry in registry.items() if name not in plan_ids}

    def without_redirects(redirects: Json) -> Json:
        return {old: new for old, new in redirects.items() if as_text(new) not in plan_ids}

    for key, edit in ((REGISTRY, without_plans), (REDIRECTS, without_redirects)):
        if plan_ids and _stored_object(editor, key):
            editor.edit_json(ITEMS, key, edit)
