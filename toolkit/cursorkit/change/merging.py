"""Merges one workspace's storage into another's, losing nothing of either."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cursorkit import jsontext
from cursorkit.change import disk
from cursorkit.change.builder import PlanBuilder
from cursorkit.change.editor import RowEditor
from cursorkit.change.rows import digest_of
from cursorkit.change.three_way import identity
from cursorkit.errors import CursorkitError
from cursorkit.history import families, index, records
from cursorkit.history.credentials import printable_key
from cursorkit.jsontext import BadJsonError, Json
from cursorkit.storage.database import ITEMS, KEY_VALUE_TABLES, Database, Row
from cursorkit.storage.files import SIDECARS

CHAT_LISTS = {families.WORKSPACE_LIST: "allComposers", families.CHAT_TABS: "tabs"}
_LOGS = ("aiService.prompts", "aiService.generations")
_UNITED_MEMBERS = (*CHAT_LISTS.values(), "conversations", *index.POINTER_LISTS)


def chat_lists_digest(database: Database) -> str:
    rows = (database.get(ITEMS, key) for key in CHAT_LISTS)
    return digest_of(b"\0".join((row and row.value) or b"" for row in rows)).hex()


def unite(present: Json, incoming: Json) -> Json:
    """Lists are joined by id; of other members the destination's stand."""
    if isinstance(present, list) and isinstance(incoming, list):
        offered = {identity(entry): entry for entry in incoming}
        known = {identity(entry) for entry in present}
        kept = [_fuller(entry, offered.get(identity(entry), entry)) for entry in present]
        return kept + [entry for entry in incoming if identity(entry) not in known]
    if not isinstance(present, dict) or not isinstance(incoming, dict):
        return present
    united = dict(present)
    for name, value in incoming.items():
        if united.get(name) is None:
            united[name] = value
        elif name in _UNITED_MEMBERS or isinstance(jsontext.dig(value, "conversations"), list):
            united[name] = unite(united[name], value)
    return united


def _fuller(present: Json, incoming: Json) -> Json:
    """Of two copies of one chat, the one with more messages, and then the later one."""
    if not isinstance(present, dict) or not isinstance(incoming, dict):
        return present

    def fullness(entry: Json) -> tuple[int, float]:
        return len(records.held_messages(entry)), index.recency(entry)

    return max(present, incoming, key=fullness)


def merge_rows(
    builder: PlanBuilder,
    source: Database,
    editor: RowEditor,
    relink: Callable[[str, Row], Row] = lambda table, row: row,
) -> None:
    """Unite the chat lists, and carry over every other key that the destination lacks."""
    builder.rely_on(source.path)
    for table in KEY_VALUE_TABLES:
        for stored in source.rows(table):
            if stored.value is None and not stored.is_null:
                raise CursorkitError(
                    f"{source.path}, {table} '{printable_key(stored.key)}' is past the size limit "
                    "for one value, so that workspace can't be merged. Nothing was changed."
                )
            row = relink(table, stored)
            is_list = table == ITEMS and (row.key in CHAT_LISTS or row.key in _LOGS)
            if is_list or row.key.startswith(families.VIEW_PANE):
                _merge_list(builder, source, editor, table, row)
            elif not editor.is_taken(table, row.key):
                editor.put(table, row, None)
                editor.reserve(table, row.key)
            elif families.chat_of(row.key) and editor.get(table, row.key) not in (row, None):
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
    present = editor.get(table, row.key)
    if present is None or present.is_null:
        editor.hold(table, row)
        return
    try:
        incoming = jsontext.parse_faithfully(row.data())
    except BadJsonError as error:
        if not row.is_null:
            _note_kept_in_journal(builder, source, row, str(error))
        return
    held = jsontext.try_parse(present.value)
    if row.key in CHAT_LISTS and type(held) is not type(incoming):
        raise CursorkitError(
            f"{editor.path}, {table} '{row.key}' is damaged or of another shape, so the "
            "chats can't be added to it. Move that workspace's folder aside, and run the command "
            "again. Nothing was changed."
        )
    editor.edit_json(table, row.key, partial(unite, incoming=incoming))


def _note_kept_in_journal(builder: PlanBuilder, source: Database, row: Row, why: str) -> None:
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
    """Move `source` to `target`, or into it where it exists. Returns the files that were renamed.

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
    """A WAL beside another database than its own would corrupt that one."""
    name = source.name.rpartition("-")[0]
    if not name or not source.name.endswith(SIDECARS):
        return False
    return builder.pending.locate(target.with_name(name)) not in (None, source.with_name(name))


def free_name(builder: PlanBuilder, path: Path) -> Path:
    number = 1
    while builder.pending.exists(other := path.with_stem(f"{path.stem}.moved-{number}")):
        number += 1
    return other
