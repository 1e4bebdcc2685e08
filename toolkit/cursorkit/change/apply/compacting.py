"""Gives a database's space back: by a new file that takes its place, or by incremental vacuum."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cursorkit.change.apply import live_database
from cursorkit.change.apply.crash_files import require_unused
from cursorkit.change.apply.live_database import LiveDatabase
from cursorkit.change.apply.resuming import remaining_change
from cursorkit.change.plan.rows import RowChange
from cursorkit.errors import StalePlanError, VerificationError
from cursorkit.reporting import Progress
from cursorkit.sqlite.database import Database, quoted
from cursorkit.sqlite.reader import file_uri
from cursorkit.sqlite.rows import Row
from cursorkit.sqlite.writing import OwnDatabase, copy_of
from cursorkit.system import disk
from cursorkit.system.copying import content_stamps, open_source
from cursorkit.system.files import SIDECARS, real_path, sidecar
from cursorkit.text.jsontext import to_text

_SETTINGS = ("page_size", "auto_vacuum", "encoding", "user_version", "application_id")
_ROWS_AT_ONCE = 4096
_FORMAT_VERSIONS = slice(18, 20)  # in the header; they say whether it uses a WAL


def can_rebuild(database: Database) -> bool:
    """Returns True if plain inserts can copy every table, as they can in Cursor's schemas."""
    odd = (
        "SELECT count(*) FROM pragma_table_list WHERE schema = 'main' AND (type = 'virtual' OR wr)"
    )
    return not database.scalar(odd)


def can_shrink_in_place(database: Database) -> bool:
    """Returns True if a database has auto-vacuum, and so can give pages back in place."""
    return bool(database.scalar("PRAGMA auto_vacuum"))


@contextmanager
def _replacing(live: LiveDatabase) -> Iterator[Path]:
    """Yields a new file to fill, and then checks it and swaps it in for the live database.

    No lock is held meanwhile, so any change to the old file stops the swap.
    """
    live_database.recover(live.path, live.before_batch)
    stamps = content_stamps(live.path)
    with disk.atomic_write(live.path) as new:
        yield new.temporary
        with open_source(live.path) as old, new.temporary.open("r+b") as file:
            file.seek(_FORMAT_VERSIONS.start)
            file.write(old.read(100)[_FORMAT_VERSIONS])
        with live_database.open_unlocked(new.temporary) as database:
            if problems := database.integrity_problems(deep=True):
                raise VerificationError(
                    f"The new {live.path} is not sound ({problems[0]}), so the old one stays."
                )
        disk.sync(new.temporary, fully=True)
        live.before_swap()
        require_unused(live.path)
        if content_stamps(live.path) != stamps:
            raise StalePlanError(
                f"{live.path} changed while it was compacted, so it stays as it is."
            )
        for suffix in SIDECARS:  # they are empty, and must not be taken for the new file's
            disk.remove(sidecar(live.path, suffix))


def replace_with_edited(live: LiveDatabase, edit: Callable[[OwnDatabase], None]) -> None:
    """Replaces a small database with an edited copy, in which no deleted text is left."""
    with (
        _replacing(live) as file,
        live_database.open_unlocked(live.path) as old,
        closing(copy_of(old, file)) as new,
    ):
        new.run("PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON; BEGIN")
        edit(new)
        new.run("COMMIT; VACUUM")


def rebuild(live: LiveDatabase, changes: Iterable[RowChange], progress: Progress) -> None:
    """Replaces a database with a copy that lacks the removed rows, after comparing the two."""
    with (
        _replacing(live) as file,
        live_database.open_unlocked(live.path) as old,
        closing(OwnDatabase(file)) as new,
    ):
        for name in _SETTINGS:
            new.run(f"PRAGMA {name} = '{old.scalar(f'PRAGMA {name}')}'")
        new.run(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; "
            "PRAGMA cache_size = -48000; PRAGMA temp_store = MEMORY; "
            "CREATE TEMP TABLE gone (name TEXT, id INTEGER, PRIMARY KEY (name, id)) WITHOUT ROWID"
        )
        new.run("ATTACH ? AS old; BEGIN", f"{file_uri(live.path)}?immutable=1")
        nulls = []
        for change in changes:
            if _note_removal(old, new, change, live.is_resumed):
                nulls.append(change)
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
        new.run("DETACH old; BEGIN")
        for change in nulls:
            new.put(change.table, Row(to_text(change.key), "null", 0, None))
        new.run("COMMIT")


def _note_removal(old: Database, new: OwnDatabase, planned: RowChange, is_resumed: bool) -> bool:
    """Marks a row as not to be copied. Returns True if a NULL is to take its place."""
    if remaining_change(planned, old, is_resumed=is_resumed)[1]:
        where = f"{quoted(old.key_value_columns[planned.table][0])} = CAST(? AS TEXT)"
        new.run(
            f"INSERT INTO gone SELECT ?, rowid FROM old.{quoted(planned.table)} WHERE {where}",
            planned.table,
            planned.key,
        )
        return planned.after is not None
    return False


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
