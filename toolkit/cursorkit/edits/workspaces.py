"""Carries a workspace's storage over to its new id, and renames the rows whose keys hold a path."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.merging import merge_files, merge_rows
from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.errors import CursorkitError
from cursorkit.format import indexes, keys
from cursorkit.format.blobs.cited_files import IMAGES
from cursorkit.format.indexes.base import RowWriter
from cursorkit.format.indexes.workspaces import description
from cursorkit.format.keys import KEY_VALUE_TABLES
from cursorkit.format.links import Relinker, Scope, scope_of
from cursorkit.format.model import Workspace
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.sources.layout import BACKUP_NAME, DATABASE_NAME, WORKSPACE_FILE_NAME
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import SIDECARS, list_directory
from cursorkit.text.jsontext import BadJsonError, to_text


def original_file_renames(
    editor: RowEditor,
    database: Database,
    relinker: Relinker,
    table: str,
    prefix: str,
    must_stay: Callable[[str], bool] = lambda key: False,
) -> dict[str, str]:
    """Returns the new key of each row that holds a moved file's original text.

    It leaves the keys that can't be renamed in `relinker.fixed_keys`.
    """
    relinker.fixed_keys = ()
    sizes = {to_text(key): size or 0 for key, size in database.sizes(table, prefix)}
    wanted = {key: new for key in sizes if (new := relinker.content_key(key)) != key}
    free = {key: new for key, new in wanted.items() if not must_stay(key)}
    renames = _renames_without_collision(editor, table, free, sizes)
    relinker.fixed_keys = wanted.keys() - renames.keys()
    return renames


def rename_original_files(
    editor: RowEditor, database: Database, table: str, renames: dict[str, str]
) -> None:
    """Plans to give the rows with files' original texts their new keys."""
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


def _renames_without_collision(
    editor: RowEditor, table: str, wanted: dict[str, str], sizes: dict[str, int]
) -> dict[str, str]:
    """Returns the renames that replace no row, and names the others in a note."""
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


# `obsolete` would mark the live workspace as discarded.
_NOT_CARRIED = {WORKSPACE_FILE_NAME, "obsolete", *(DATABASE_NAME + end for end in ("", *SIDECARS))}


def storage_directory(builder: PlanBuilder, workspace: Workspace) -> Path:
    """Returns a workspace's folder under `workspaceStorage`, whether or not it exists."""
    layout = builder.profile.layout
    return (layout.workspace_storage or layout.root) / workspace.id


def ensure_workspace(builder: PlanBuilder, workspace: Workspace) -> Path:
    """Plans to create the storage folder that Cursor would make for a workspace, and returns it."""
    directory = storage_directory(builder, workspace)
    if workspace.location and not builder.pending.exists(directory / WORKSPACE_FILE_NAME):
        builder.write_file(
            directory / WORKSPACE_FILE_NAME, description(workspace, workspace.location)
        )
    return directory


def workspace_rows(builder: PlanBuilder, workspace: Workspace) -> RowEditor | None:
    """Returns the editor of a workspace's database, or None and a note if it is unreadable."""
    database = storage_directory(builder, workspace) / DATABASE_NAME
    if cause := builder.profile.warnings.unreadable.get(database):
        builder.note(f"Its pins are left as they are: {cause}")
        return None
    return builder.rows(ensure_workspace(builder, workspace) / DATABASE_NAME)


def require_readable(builder: PlanBuilder, *databases: Path | None) -> None:
    """Raises `CursorkitError` if any of these databases could not be read."""
    builder.refuse_links_out()
    for database in databases:
        if database and (cause := builder.profile.warnings.unreadable.get(database)):
            raise CursorkitError(
                f"{cause} Nothing was changed, since the chats depend on it. To rebuild it first: "
                f"{builder.profile.layout.command('repair')}"
            )


def relink_row(relinker: Relinker, editor: RowWriter, table: str, row: Row) -> Row:
    """Returns a row with its links moved. A chat's damaged row is noted, and stays as it is."""
    family, scope = keys.family_of(row.key), scope_of(row.key)
    if row.is_null or not (family.has_links if family else indexes.index_of_row(table, row.key)):
        return row
    try:
        value = relinker.data(row.data(), scope)
    except BadJsonError as error:
        if scope is Scope.CHAT:
            editor.note_damaged(table, row.key, error)
        return row
    return row._replace(value=value, size=len(value))


def relink_in_place(builder: PlanBuilder, relinker: Relinker, path: Path) -> None:
    """Plans to rewrite the links in every row of a database that stays where it is."""
    editor = builder.rows(path)
    database = editor.database
    if database is None:
        return
    for table in KEY_VALUE_TABLES:
        renames = original_file_renames(
            editor, database, relinker, table, keys.ORIGINAL_FILE.prefix
        )
        rename_original_files(editor, database, table, renames)
        for stored in database.rows(table):
            row = editor.get(table, stored.key) or stored
            relinked = relink_row(relinker, editor, table, row)
            if relinked.value != row.value:
                editor.rewrite(table, row, relinked.value)


def open_destination(builder: PlanBuilder, source: Workspace, target: Workspace) -> None:
    """Plans to create the storage folder and database of the workspace that `source` moves to."""
    if source.directory:
        require_readable(builder, source.database, target.database)
        directory = ensure_workspace(builder, target)
        if source.database:
            digest = indexes.lists_digest(builder.profile.reader.open(source.database))
            builder.rows(directory / DATABASE_NAME).origins[source.database] = digest


def carry_files(builder: PlanBuilder, source: Workspace, target: Workspace) -> dict[str, str]:
    """Plans to move a workspace's stored files to its new id, and to set the old folder aside.

    Returns the new name of each place that a chat may link to, from `workspaceStorage/` on.
    """
    links = {f"workspaceStorage/{source.id}": f"workspaceStorage/{target.id}"}
    if source.directory is None:
        return links
    directory, root = storage_directory(builder, target), source.directory.parent.parent
    for entry in list_directory(source.directory):
        # Cursor may restore a backup, and with it the old index.
        if entry.name not in _NOT_CARRIED and not entry.name.startswith(BACKUP_NAME):
            is_irreplaceable = entry.name == IMAGES or entry.name.startswith(
                f"{DATABASE_NAME}.corrupted"
            )
            renamed = merge_files(
                builder,
                entry,
                directory / entry.name,
                keep_both=is_irreplaceable,
                by_file=is_irreplaceable,
            )
            for old, new in renamed.items():
                links[old.relative_to(root).as_posix()] = new.relative_to(root).as_posix()
    # Left in place, the old directory could claim its chats again.
    builder.displace(source.directory, last=True)
    return links


def carry_rows(
    builder: PlanBuilder, relinker: Relinker, source: Workspace, target: Workspace
) -> None:
    """Plans to merge a workspace's database into that of its new id, with links rewritten."""
    if source.database:
        editor = builder.rows(storage_directory(builder, target) / DATABASE_NAME)
        database = builder.profile.reader.open(source.database)
        merge_rows(builder, database, editor, partial(_carried_row, relinker, editor))


def _carried_row(relinker: Relinker, editor: RowEditor, table: str, row: Row) -> Row:
    """Returns a row as it goes into the new workspace: its key and its links follow the move."""
    if keys.ORIGINAL_FILE.has(row.key):
        return row._replace(key=relinker.content_key(row.key))
    return relink_row(relinker, editor, table, row)
