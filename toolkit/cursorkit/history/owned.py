"""Selects the rows that belong to one chat, by key range."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from cursorkit.history.families import CHAT_FAMILIES, FAMILIES, Family, Owner, family_of
from cursorkit.storage.database import Database, Row

_NESTED = {each.prefix.partition(":")[0] + ":" for each in FAMILIES if each.prefix.count(":") > 1}
_unknown: WeakKeyDictionary[Database, dict[str, list[Family]]] = WeakKeyDictionary()


def unknown_families(database: Database, table: str) -> list[Family]:
    """Each `<kind>:` that we have no name for. Any of them may carry a chat's id."""
    by_table = _unknown.setdefault(database, {})
    if table not in by_table:
        prefixes = (each for each in database.prefixes(table, _prefix_of) if each.endswith(":"))
        by_table[table] = [Family(each, Owner.CHAT) for each in prefixes if not family_of(each)]
    return by_table[table]


def _prefix_of(key: str) -> str | None:
    if family := family_of(key):
        return family.prefix
    end = key.find(":") + 1
    if key[:end] in _NESTED:
        end = key.find(":", end) + 1
    return key[:end] or None


def chat_rows(
    database: Database, table: str, chat_id: str, families: Iterable[Family] | None = None
) -> Iterator[tuple[Family, Row]]:
    """`c1` owns `…:c1` and `…:c1:…`, and never `…:c10`. By default, in any family at all."""
    for family in families or [*CHAT_FAMILIES, *unknown_families(database, table)]:
        if row := database.get(table, family.prefix + chat_id):
            yield family, row
        for row in database.rows(table, f"{family.prefix}{chat_id}:"):
            yield family, row
