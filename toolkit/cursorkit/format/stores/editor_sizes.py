"""Counts the rows and bytes in an editor's database."""

from cursorkit.format.configuration.secret_members import printable_key
from cursorkit.format.keys import DISK_KV, KEY_VALUE_TABLES
from cursorkit.format.model import (
    Source,
)
from cursorkit.format.stores.base import DatabaseFile, Discovery, take_census
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.sources.archive import OWN_TABLES


def measure_database(discovery: Discovery, file: DatabaseFile) -> None:
    """Counts the rows and bytes of a database's tables into `file`, and warns about large rows.

    This takes a full pass over the tables.
    """
    database = discovery.open(file.path)
    for table in database.tables:
        if table.startswith(OWN_TABLES):
            continue
        if not (table in KEY_VALUE_TABLES and database.has(table)):
            file.other_tables[table] = database.measure(table)
            continue
        file.censuses[table] = take_census(database, table, discovery.progress)
        for key, size in file.censuses[table].large_rows.items():
            verdict = "past the size limit, so it is skipped" if size > MAX_VALUE_BYTES else "large"
            source = Source(file.path, table, printable_key(key))
            discovery.warnings.add(f"{source} is {verdict}: {size / 1e6:,.0f} MB.")


def count_rows(discovery: Discovery, rows: Source) -> int:
    """Counts a chat's message rows. `rows` names their table and the prefix of their keys."""
    return discovery.open(rows.file).count(rows.table or DISK_KV, rows.key or "")
