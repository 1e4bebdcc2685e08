"""Renames the rows that hold a file's text before a chat edited it. Their keys hold its URI."""

from collections.abc import Callable

from cursorkit.change.editor import RowEditor
from cursorkit.format.links import Relinker
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import BadJsonError, to_text


def original_file_renames(
    editor: RowEditor,
    database: Database,
    relinker: Relinker,
    table: str,
    prefix: str,
    must_stay: Callable[[str], bool] = lambda key: False,
) -> dict[str, str]:
    """Leaves in `relinker.fixed_keys` the keys that can't be renamed."""
    relinker.fixed_keys = ()
    sizes = {to_text(key): size or 0 for key, size in database.sizes(table, prefix)}
    wanted = {key: new for key in sizes if (new := relinker.content_key(key)) != key}
    free = {key: new for key, new in wanted.items() if not must_stay(key)}
    renames = _possible(editor, table, free, sizes)
    relinker.fixed_keys = wanted.keys() - renames.keys()
    return renames


def rename_original_files(
    editor: RowEditor, database: Database, table: str, renames: dict[str, str]
) -> None:
    receiving = set(renames.values())
    for key, new_key in renames.items():
        row = database.get(table, key)
        if row is None:
            continue
        if key not in receiving and new_key not in renames:
            editor.rewrite(table, row, row.value, new_key)
            continue
        # Into or out of a subfolder, one row's new key can be another's old one. Shifting the
        # values along changes each key once, so that a resumed run can tell what is done.
        editor.put(table, row._replace(key=new_key), database.get(table, new_key))
        editor.reserve(table, new_key)
        if key not in receiving:
            editor.remove(table, row)


def _possible(
    editor: RowEditor, table: str, wanted: dict[str, str], sizes: dict[str, int]
) -> dict[str, str]:
    """The renames that replace no row. The others are named in a note."""
    by_target: dict[str, str] = {}
    for key, new_key in wanted.items():
        if sizes[key] > MAX_VALUE_BYTES:
            editor.note_damaged(table, key, BadJsonError("it is past the size limit"))
        elif by_target.setdefault(new_key, key) != key:
            editor.note_collision(table, key, new_key)
    renames = {key: new_key for new_key, key in by_target.items()}
    while blocked := [
        key for key, new in renames.items() if new not in renames and editor.is_taken(table, new)
    ]:
        for key in blocked:
            editor.note_collision(table, key, renames.pop(key))
    return renames
