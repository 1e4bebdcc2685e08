"""Counts the rows and bytes in the editor's databases."""

from cursorkit.format.census import take_census
from cursorkit.format.credentials import printable_key
from cursorkit.format.model import (
    Source,
)
from cursorkit.format.stores.base import DatabaseFile, Discovery
from cursorkit.format.tables import DISK_KV, KEY_VALUE_TABLES
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.sources.archive import OWN_TABLES


def measure_database(found: Discovery, file: DatabaseFile) -> None:
    """Count every row and byte, which takes a pass over the tables."""
    database = found.open(file.path)
    for table in (each for each in database.tables if not each.startswith(OWN_TABLES)):
        if not (table in KEY_VALUE_TABLES and database.has(table)):
            file.other_tables[table] = database.measure(table)
            continue
        file.censuses[table] = take_census(database, table, found.progress)
        for key, size in file.censuses[table].large_rows.items():
            fate = "past the size limit, so it is skipped" if size > MAX_VALUE_BYTES else "large"
            source = Source(file.path, table, printable_key(key))
            found.warnings.add(f"{source} is {fate}: {size / 1e6:,.0f} MB.")


def count_rows(found: Discovery, rows: Source) -> int:
    return found.open(rows.file).count(rows.table or DISK_KV, rows.key or "")
