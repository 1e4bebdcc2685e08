"""Salvages a database into scratch space, and opens what `recover` wrote as a source of chats."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format.keys import DISK_KV
from cursorkit.format.stores.recovered import recovery_directory
from cursorkit.salvage.job import recover_rows
from cursorkit.salvage.output import BEST_GUESS, PROVENANCE_NAME, SET_ASIDE_NAME, RowStatus
from cursorkit.salvage.scan import Area
from cursorkit.sources.layout import DATABASE_NAME
from cursorkit.sources.locate import layout_of_database, locate
from cursorkit.sqlite.rows import Row
from cursorkit.sqlite.writing import copy_of
from cursorkit.system.copying import open_source
from cursorkit.text.jsontext import Json, as_dict, as_text, try_parse

# A page that no table leads to any more is most often one whose parent page is ruined.
_AREAS_IN_USE = (Area.TABLE, Area.LOST_PAGE)


@dataclass
class Salvage:
    """Holds recovered rows, open for reading, and says which of them are less than certain."""

    profile: Profile
    doubtful_keys: set[str] = field(default_factory=set)
    """The rows that are whole and fit their key, but can't be proven exact."""
    former_rows: set[tuple[str, str]] = field(default_factory=set)
    """The table and key of each row that had been deleted, or that `recover` derived."""


def salvage_database(profile: Profile, file: Path) -> Salvage | None:
    """Recovers one database into the profile's scratch space, or returns None if it has no rows.

    A sound database gives the rows that it has lost, and a damaged one all that can be read.
    Raises `UnreadableError` if the file can't be opened at all.
    """
    try:
        open_source(file).close()
    except OSError as error:
        raise UnreadableError(explain_os_error(error, file)) from error
    directory = profile.reader.scratch.new_path("salvage")
    try:
        with profile.open_beside(layout_of_database(file)) as original:
            recover_rows(original, directory, include_doubtful=True)
    except UnreadableError:
        return None
    return open_recovered(profile.open_beside(locate(directory / DATABASE_NAME)))


def open_recovered(source: Profile) -> Salvage:
    """Makes a source that `recover` wrote also give the doubtful rows that fit their chats.

    Any other source is left as it is. Call this before the source's catalog is read.
    """
    salvage = Salvage(source)
    directory = recovery_directory(source.layout)
    database = source.layout.lone_database
    if directory is None or database is None or database.parent != directory:
        return salvage
    guessed_ids = []
    for row in _provenance_rows(directory):
        table, key = as_text(row.get("table")) or "", as_text(row.get("key")) or ""
        if row.get(BEST_GUESS) and table == DISK_KV:
            guessed_ids.append(row["id"])
        elif row.get("stored_in") != DATABASE_NAME:
            continue
        if row.get("status") == RowStatus.DOUBTFUL:
            salvage.doubtful_keys.add(key)
        if row.get("area") not in _AREAS_IN_USE or row.get("status") == RowStatus.DERIVED:
            salvage.former_rows.add((table, key))
    if guessed_ids:
        _add_set_aside_rows(source, database, guessed_ids)
    return salvage


def _provenance_rows(directory: Path) -> Iterator[dict[str, Json]]:
    """Yields what a recovery's provenance file says of each row."""
    file = directory / PROVENANCE_NAME
    try:
        with file.open("rb") as lines:
            yield from (as_dict(try_parse(line)) for line in lines)
    except OSError as error:
        raise UnreadableError(explain_os_error(error, file)) from error


def _add_set_aside_rows(source: Profile, database: Path, row_ids: list[int]) -> None:
    """Has a source read a copy of its database that also holds these set-aside rows."""
    set_aside = source.reader.open(database.with_name(SET_ASIDE_NAME))
    completed = source.reader.scratch.new_path(DATABASE_NAME)
    sql = "SELECT key, typeof(value), CAST(value AS BLOB) FROM rows WHERE id = ?"
    with closing(copy_of(source.reader.open(database), completed)) as copy:
        copy.run("BEGIN")
        for row_id in row_ids:
            for key, storage, value in set_aside.query(sql, [row_id]):
                copy.put(DISK_KV, Row(key, storage, len(value), value))
        copy.run("COMMIT")
    source.reader.substitute(database, completed)
