"""Selects the rows that belong to one chat or one workspace, by key range."""

from collections.abc import Iterable, Iterator

from cursorkit.history.families import CHAT_FAMILIES, Family
from cursorkit.storage.database import Database, Row


def chat_rows(
    database: Database, table: str, chat_id: str, families: Iterable[Family] = CHAT_FAMILIES
) -> Iterator[tuple[Family, Row]]:
    """`c1` owns `…:c1` and `…:c1:…`, and never `…:c10`."""
    for family in families:
        if row := database.get(table, family.prefix + chat_id):
            yield family, row
        for row in database.rows(table, f"{family.prefix}{chat_id}:"):
            yield family, row
