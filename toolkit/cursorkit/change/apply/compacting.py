"""Gives a database's space back: by a new file that takes its place, or by incremental vacuum."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from cursorkit.change.apply import live_database
from cursorkit.change.apply.live_database import LiveDatabase
from cursorkit.change.apply.reading_back import RowSearch
from cursorkit.change.apply.resuming import remaining_change
from cursorkit.change.apply.swapping import replacing
from cursorkit.change.plan.rows import RowChange
from cursorkit.change.plan.spool import read_spool
from cursorkit.change.plan.steps import EditRows
from cursorkit.errors import StalePlanError, VerificationError
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database, quoted
from cursorkit.sqlite.reader import DatabaseReader, ReadMode, file_uri
from cursorkit.sqlite.rows import Row
from cursorkit.sqlite.writing import OwnDatabase, copy_of
from cursorkit.system.files import real_path
from cursorkit.text.jsontext import to_text

_SETTINGS = ("page_size", "auto_vacuum", "encoding", "user_version", "application_id")
_ROWS_AT_ONCE = 4096


def can_rebuild(database: Database) -> bool:
    """Returns True if plain inserts can copy every table, as they can in Cursor's schemas."""
    odd = (
        "SELECT count(*) FROM pragma_table_list WHERE schema = 'main' AND (type = 'virtual' OR wr)"
    )
    return not database.scalar(odd)


def can_shrink_in_place(database: Database) -> bool:
    """Returns True if a database has auto-vacuum, and so can give pages back in place."""
    return bool(database.scalar("PRAGMA auto_vacuum"))


def _require_sound(path: Path, new: Database) -> None:
    """Raises `VerificationError` unless the new file for `path` passes SQLite's full check."""
    if problems := new.integrity_problems(deep=True):
        raise VerificationError(
            f"The new {path} is not sound ({problems[0]}), so the old one stays."
        )


def replace_with_edited(live: LiveDatabase, edit: Callable[[OwnDatabase], None]) -> None:
    """Replaces a small database with an edited copy, in which no deleted text is left."""
    with (
        replacing(live, partial(_require_sound, live.path)) as file,
        live_database.open_unlocked(live.path) as old,
        closing(copy_of(old, file)) as new,
    ):
        new.run("PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON; BEGIN")
        edit(new)
        new.run("COMMIT; VACUUM")


def rebuild(live: LiveDatabase, directory: Path, step: EditRows, progress: Progress) -> None:
    """Replaces a database with a copy that lacks the removed rows, after comparing the two.

    `directory` has the step's spool.
    """
    with (
        replacing(live, partial(_require_sound, live.path)) as file,
        closing(DatabaseReader(ReadMode.CLOSED)) as reader,
        closing(OwnDatabase(file)) as new,
    ):
        old = reader.open(live.path)
        stale = None if live.is_resumed else RowSearch(_has_changed, old, directory, step)
        for name in _SETTINGS:
            new.run(f"PRAGMA {name} = '{old.scalar(f'PRAGMA {name}')}'")
        new.run(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; "
            "PRAGMA cache_size = -16000; PRAGMA temp_store = MEMORY; "
            "CREATE TEMP TABLE gone (name TEXT, id INTEGER, PRIMARY KEY (name, id)) WITHOUT ROWID"
        )
        new.run("ATTACH ? AS old; BEGIN", f"{file_uri(live.path)}?immutable=1")
        with closing(read_spool(directory, step)) as changes:
            nulls = _note_removals(old, new, changes, live.is_resumed)
        schema = list(old.query("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL"))
        for kind, name, sql in schema:
            if kind == "table" and not name.startswith("sqlite_"):
                new.define(sql)
        for table in new.tables:
            new.run(f"DELETE FROM main.{quoted(table)}")  # SQLite fills sqlite_sequence itself
            _for_each_rowid_range(
                old, new, table, _copy, live, lambda *done: progress("Compacting", *done)
            )
        for kind, _, sql in schema:
            if kind != "table":
                new.define(sql)
        new.run("COMMIT; PRAGMA shrink_memory")
        for table in new.tables:
            _for_each_rowid_range(
                old, new, table, _compare, live, lambda *done: progress("Comparing", *done)
            )
        if stale and (row := stale.first("Checking what goes", progress)):
            raise StalePlanError(f"{row} in {live.path} changed after the preview.")
        new.run("DETACH old; BEGIN")
        for change in nulls:
            new.put(change.table, Row(to_text(change.key), "null", 0, None))
        new.run("COMMIT")


def _has_changed(database: Database, change: RowChange) -> bool:
    """Returns True if a row that is to go is neither as the plan found it, nor gone."""
    _, is_before, is_after = change.find(database)
    return not (is_before or is_after)


def _note_removals(
    old: Database, new: OwnDatabase, changes: Iterable[RowChange], is_resumed: bool
) -> list[RowChange]:
    """Marks the rows that are not to be copied. Returns those whose place a NULL is to take."""
    nulls = []
    new.run("CREATE TEMP TABLE gone_keys (name TEXT, key TEXT)")
    for change in changes:
        if is_resumed and remaining_change(change, old, is_resumed=True)[1] is None:
            continue
        new.queue(
            "INSERT INTO gone_keys VALUES ", "(?, CAST(? AS TEXT))", (change.table, change.key), 0
        )
        if change.after is not None:
            nulls.append(change)
    for table, (key_column, _) in old.key_value_columns.items():
        new.run(
            f"INSERT OR IGNORE INTO gone SELECT ?1, o.rowid FROM gone_keys g CROSS JOIN "
            f"old.{quoted(table)} o ON o.{quoted(key_column)} = g.key WHERE g.name = ?1",
            table,
        )
    new.run("DROP TABLE gone_keys")
    return nulls


_RowidRange = tuple[str, int, int]
_KEPT = (
    "o.rowid BETWEEN ?2 AND ?3 AND NOT EXISTS (SELECT 1 FROM gone WHERE name = ?1 AND id = o.rowid)"
)


def _for_each_rowid_range(
    old: Database,
    new: OwnDatabase,
    table: str,
    work: Callable[[OwnDatabase, _RowidRange], None],
    live: LiveDatabase,
    progress: Callable[[int, int], None],
) -> None:
    """Calls `work` on each few thousand rows of a table, and reports progress."""
    name, done = quoted(table), 0
    total, first = (
        old.scalar(f"SELECT count(*) FROM {name}"),
        old.scalar(f"SELECT min(rowid) FROM {name}"),
    )
    following = (
        f"SELECT rowid FROM {name} WHERE rowid >= ? ORDER BY rowid LIMIT 1 OFFSET {_ROWS_AT_ONCE}"
    )
    while first is not None:
        live.now_and_then()
        end = old.scalar(following, [first])
        work(new, (table, first, 2**63 - 1 if end is None else end - 1))
        first, done = end, min(done + _ROWS_AT_ONCE, total)
        progress(done, total)


def _copy(new: OwnDatabase, part: _RowidRange) -> None:
    """Copies the rows of one range that are kept from the old database into the new."""
    table, names = quoted(part[0]), ", ".join(map(quoted, new.tables[part[0]]))
    new.run(
        f"INSERT INTO main.{table} (rowid, {names}) SELECT rowid, {names} FROM old.{table} o WHERE "
        f"{_KEPT}",
        *part,
    )


def _compare(new: OwnDatabase, part: _RowidRange) -> None:
    """Raises `VerificationError` unless each kept row of a range is the same in both files."""
    table, names = quoted(part[0]), map(quoted, new.tables[part[0]])
    same = " AND ".join(
        f"n.{column} IS o.{column} AND typeof(n.{column}) = typeof(o.{column})" for column in names
    )
    twin = f"SELECT 1 FROM main.{table} n WHERE n.rowid = o.rowid AND {same}"
    if new.scalar(
        f"SELECT count(*) FROM old.{table} o WHERE {_KEPT} AND NOT EXISTS ({twin})", part
    ):
        raise VerificationError(
            f"The compacted copy of {part[0]} differs from the original, which stays."
        )


def vacuum_in_steps(live: LiveDatabase, progress: Progress) -> None:
    """Gives free pages back in short transactions, each of which needs little room."""
    with live_database.open_unlocked(live.path) as database:
        left = total = (
            database.scalar("PRAGMA freelist_count") if can_shrink_in_place(database) else 0
        )
        page_size = database.scalar("PRAGMA page_size")
    while left > 0:
        room = shutil.disk_usage(real_path(live.path).parent).free // 4
        pages = max(min(live.batch_bytes, room) // page_size, 1)
        with live.locked(pages * page_size) as database:
            database.connection.execute(f"PRAGMA incremental_vacuum({pages})").fetchall()
        left -= pages
        progress("Giving space back", total - max(left, 0), total)
