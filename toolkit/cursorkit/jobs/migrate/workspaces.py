"""Carries a workspace's storage directory over to its new id."""

import json
from functools import partial
from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.editor import RowEditor
from cursorkit.change.merging import CHAT_LISTS, chat_lists_digest, merge_files, merge_rows
from cursorkit.errors import CursorkitError
from cursorkit.history import families
from cursorkit.history.model import Workspace
from cursorkit.history.relink import Relinker, Scope
from cursorkit.jobs.migrate.original_files import original_file_renames, rename_original_files
from cursorkit.jsontext import BadJsonError
from cursorkit.storage.database import KEY_VALUE_TABLES, Row
from cursorkit.storage.files import SIDECARS, list_directory
from cursorkit.storage.layout import DATABASE_NAME, WORKSPACE_FILE_NAME

IMAGES = "images"
# `obsolete` would mark the live workspace as discarded.
_NOT_CARRIED = {WORKSPACE_FILE_NAME, "obsolete", *(DATABASE_NAME + end for end in ("", *SIDECARS))}
_BACKUP = f"{DATABASE_NAME}.backup"  # Cursor may restore it, and with it the old index
_EDITOR_STATE = (
    "history.entries",
    "memento/workbench.",
    "workbench.explorer.treeViewState",
    "workbench.parts.embeddedAuxBarEditor.state",
    "workbench.backgroundComposer.workspacePersistentData",
    "debug.breakpoint",
)


def storage_directory(builder: PlanBuilder, workspace: Workspace) -> Path:
    layout = builder.profile.layout
    return (layout.workspace_storage or layout.root) / workspace.id


def ensure_workspace(builder: PlanBuilder, workspace: Workspace) -> Path:
    """Plan the storage directory that Cursor would make on opening it, if there is none."""
    directory = storage_directory(builder, workspace)
    description = directory / WORKSPACE_FILE_NAME
    if workspace.location and not builder.pending.exists(description):
        members = {"workspace" if workspace.is_file else "folder": workspace.location.uri()}
        builder.write_file(description, json.dumps(members, indent=2).encode())
    return directory


def require_readable(builder: PlanBuilder, *databases: Path | None) -> None:
    for database in databases:
        if database and (cause := builder.profile.warnings.unreadable.get(database)):
            raise CursorkitError(f"{cause} Nothing was changed, since the chats depend on it.")


def relink_row(relinker: Relinker, editor: RowEditor, table: str, row: Row) -> Row:
    """Any row of a workspace or project database, with its links moved."""
    family = families.family_of(row.key)
    is_state = row.key.startswith(_EDITOR_STATE)
    if row.is_null or not (is_state or row.key in CHAT_LISTS or (family and family.has_links)):
        return row
    try:
        value = relinker.data(row.data(), Scope.LINKS if is_state else Scope.CHAT)
    except BadJsonError as error:
        if not is_state:
            editor.note_damaged(table, row.key, error)
        return row
    return row._replace(value=value, size=len(value))


def relink_in_place(builder: PlanBuilder, relinker: Relinker, path: Path) -> None:
    editor = builder.rows(path)
    database = editor.database
    if database is None:
        return
    for table in KEY_VALUE_TABLES:
        renames = original_file_renames(editor, database, relinker, table, families.ORIGINAL_FILE)
        rename_original_files(editor, database, table, renames)
        for stored in database.rows(table):
            row = editor.get(table, stored.key) or stored
            relinked = relink_row(relinker, editor, table, row)
            if relinked.value != row.value:
                editor.rewrite(table, row, relinked.value)


def open_destination(builder: PlanBuilder, source: Workspace, target: Workspace) -> None:
    """Make the new directory and database."""
    if source.directory:
        require_readable(builder, source.database, target.database)
        directory = ensure_workspace(builder, target)
        if source.database:
            digest = chat_lists_digest(builder.profile.reader.open(source.database))
            builder.rows(directory / DATABASE_NAME).origins[source.database] = digest


def carry_files(builder: PlanBuilder, source: Workspace, target: Workspace) -> dict[str, str]:
    """Returns the new name of each place that a chat may link to, from `workspaceStorage/` on."""
    links = {f"workspaceStorage/{source.id}": f"workspaceStorage/{target.id}"}
    if source.directory is None:
        return links
    directory, root = storage_directory(builder, target), source.directory.parent.parent
    for entry in list_directory(source.directory):
        if entry.name not in _NOT_CARRIED and not entry.name.startswith(_BACKUP):
            is_precious = entry.name == IMAGES or entry.name.startswith(
                f"{DATABASE_NAME}.corrupted"
            )
            renamed = merge_files(
                builder, entry, directory / entry.name, keep_both=is_precious, by_file=is_precious
            )
            for old, new in renamed.items():
                links[old.relative_to(root).as_posix()] = new.relative_to(root).as_posix()
    # Left in place, the old directory could claim its chats again.
    builder.displace(source.directory, last=True)
    return links


def carry_rows(
    builder: PlanBuilder, relinker: Relinker, source: Workspace, target: Workspace
) -> None:
    if source.database:
        editor = builder.rows(storage_directory(builder, target) / DATABASE_NAME)
        database = builder.profile.reader.open(source.database)
        merge_rows(builder, database, editor, partial(_carried_row, relinker, editor))


def _carried_row(relinker: Relinker, editor: RowEditor, table: str, row: Row) -> Row:
    if row.key.startswith(families.ORIGINAL_FILE):
        return row._replace(key=relinker.content_key(row.key))
    return relink_row(relinker, editor, table, row)
