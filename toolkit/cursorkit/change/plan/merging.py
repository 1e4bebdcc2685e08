"""Merges one workspace's storage into another's, losing nothing of either."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.errors import CursorkitError
from cursorkit.format import indexes, keys
from cursorkit.format.configuration.secret_members import printable_key
from cursorkit.format.indexes.editor_state import is_united
from cursorkit.format.indexes.json_lists import unite
from cursorkit.format.keys import KEY_VALUE_TABLES
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system import disk
from cursorkit.system.files import SIDECARS
from cursorkit.text import jsontext
from cursorkit.text.jsontext import BadJsonError


def merge_rows(
    builder: PlanBuilder,
    source: Database,
    editor: RowEditor,
    relink: Callable[[str, Row], Row] = lambda table, row: row,
) -> None:
    """Plans to unite two databases' chat lists, and to carry over every key that one lacks."""
    builder.rely_on(source.path)
    for table in KEY_VALUE_TABLES:
        for stored in source.rows(table):
            if stored.value is None and not stored.is_null:
                raise CursorkitError(
                    f"{source.path}, {table} '{printable_key(stored.key)}' is past the size limit "
                    "for one value, so that workspace can't be merged. Nothing was changed."
                )
            row = relink(table, stored)
            if indexes.index_of_row(table, row.key) or is_united(row.key):
                _merge_list(builder, source, editor, table, row)
            elif not editor.is_taken(table, row.key):
                editor.put(table, row, None)
                editor.reserve(table, row.key)
            elif keys.chat_of(row.key) and editor.get(table, row.key) not in (row, None):
                _note_kept_in_journal(builder, source, row, "the destination has another version")
    for table in source.tables:
        if (
            table not in KEY_VALUE_TABLES
            and not table.startswith("sqlite_")
            and source.measure(table)[0]
        ):
            builder.note(f"Table {table} of {source.path} is not merged; the journal keeps it.")


def _merge_list(
    builder: PlanBuilder, source: Database, editor: RowEditor, table: str, row: Row
) -> None:
    """Plans to add the items of a list in `source` to the destination's list of the same key."""
    present = editor.get(table, row.key)
    if present is None or present.is_null:
        editor.set_index_row(table, row)
        return
    try:
        incoming = jsontext.parse_faithfully(row.data())
    except BadJsonError as error:
        if not row.is_null:
            _note_kept_in_journal(builder, source, row, str(error))
        return
    index = indexes.index_of_row(table, row.key)
    if index and type(jsontext.try_parse(present.value)) is not type(incoming):
        raise CursorkitError(
            f"{editor.path}, {table} '{row.key}' is damaged or of another shape, so the "
            "chats can't be added to it. Move that workspace's folder aside, and run the command "
            "again. Nothing was changed."
        )
    editor.edit_json(table, row.key, partial(index.unite if index else unite, incoming=incoming))


def _note_kept_in_journal(builder: PlanBuilder, source: Database, row: Row, why: str) -> None:
    """Notes that a row is not merged, and stays only in the journal."""
    builder.note(f"'{row.key}' of {source.path} is not merged ({why}); the journal keeps it.")


def merge_files(
    builder: PlanBuilder,
    source: Path,
    target: Path,
    *,
    keep_both: bool,
    by_file: bool = False,
    is_shared: bool = False,
) -> dict[Path, Path]:
    """Plans to move `source` to `target`, or into it. Returns the files that get a new name.

    Where two files differ, `keep_both` moves ours in under another name; otherwise it stays put.
    `by_file` moves no directory whole, so that an undo leaves behind the files added since.
    """
    if _would_join_another_database(builder, source, target):
        return {}
    present = builder.pending.locate(target)
    is_directory = source.is_dir() and not source.is_symlink()
    if not builder.pending.exists(target) and not (by_file and is_directory):
        builder.move(source, target, is_shared=is_directory and is_shared)
    elif is_directory and (present is None or present.is_dir()):
        builder.make_directory(target)
        renamed: dict[Path, Path] = {}
        for name in sorted(os.listdir(source)):
            renamed |= merge_files(
                builder,
                source / name,
                target / name,
                keep_both=keep_both,
                by_file=by_file,
                is_shared=is_shared,
            )
        builder.remove_if_emptied(source)
        return renamed
    elif present and disk.has_same_content(source, present):
        builder.displace(source)
    elif keep_both:
        other = free_name(builder, target)
        builder.move(source, other)
        builder.note(f"{target} exists and differs, so the other file becomes {other.name}.")
        return {source: other}
    return {}


def _would_join_another_database(builder: PlanBuilder, source: Path, target: Path) -> bool:
    """Returns True if moving a WAL would put it beside another database, and corrupt that."""
    name = source.name.rpartition("-")[0]
    if not name or not source.name.endswith(SIDECARS):
        return False
    return builder.pending.locate(target.with_name(name)) not in (None, source.with_name(name))


def free_name(builder: PlanBuilder, path: Path) -> Path:
    """Returns an unused name beside a path, such as `notes.moved-1.md`."""
    number = 1
    while builder.pending.exists(other := path.with_stem(f"{path.stem}.moved-{number}")):
        number += 1
    return other
